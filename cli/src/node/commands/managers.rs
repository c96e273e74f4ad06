//! `strmqm`, `endmqm`, `dltmqm` and `runmqsc`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::display::summary;
use super::{Named, sides};
use crate::mqsc::Script;
use crate::node::config::Config;
use crate::node::protocol::Action;
use crate::node::say;
use crate::node::session::{Session, Side};

#[derive(clap::Args)]
pub struct Strmqm {
    #[command(flatten)]
    named: Named,

    /// After --, options of highbar run to replace those that it has on this node
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<String>,

    /// Forget the options of highbar run that it has on this node
    #[arg(long, conflicts_with = "options")]
    no_options: bool,
}

#[derive(clap::Args)]
pub struct Endmqm {
    #[command(flatten)]
    named: Named,

    /// End only this node's half of an HA queue manager, so that the other takes over
    #[arg(short = 's')]
    switch_over: bool,

    /// Accepted for MQ's sake, as are -c and -i: every end is clean, prompt and waited for
    #[arg(short = 'w', short_aliases = ['c', 'i'], action = clap::ArgAction::Count)]
    manner: u8,
}

#[derive(clap::Args)]
pub struct Dltmqm {
    #[command(flatten)]
    named: Named,

    /// Delete only what is on this node, whatever its HA partner and its DR site are left with
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 all succeeded, 10 some failed, 20 could not run.")]
pub struct Runmqsc {
    #[command(flatten)]
    named: Named,

    #[command(flatten)]
    script: Script,
}

pub fn strmqm(session: &Session, args: Strmqm) -> Result<()> {
    let (name, config) = (&args.named.name, session.config(&args.named.name)?);
    if args.no_options || !args.options.is_empty() {
        let is_running = session.inspect(Side::Here, &config)?.is_kept;
        ensure!(!is_running, "{name} is running: end it before changing its options");
        session.act::<Config>(Side::Here, &config, Action::SetOptions(args.options))?;
    }
    let so = format!("If this half waits for it, makehaprimary {name} takes over.");
    let report = session.start(&config, session.reachable(&config, &so)?, false)?;
    say(format!("{name} listens at amqp://{}. Its status: {}.", config.listen, summary(&report)))
}

pub fn endmqm(session: &Session, args: Endmqm) -> Result<()> {
    let (name, config) = (&args.named.name, session.config(&args.named.name)?);
    ensure!(config.ha.is_some() || !args.switch_over, "{name} is not an HA queue manager");
    let sides = match args.switch_over {
        true => &[Side::Here],
        false => session.reachable(&config, "Only this half is ended.")?,
    };
    let was_running = session.end(&config, sides)?;
    let note = if config.dr.is_some() { " Nothing is replicated until it starts." } else { "" };
    match (was_running, args.switch_over) {
        (false, _) => say(format!("{name} was not running.")),
        (true, true) => say(format!("{name} is ended on this node.")),
        (true, false) => say(format!("{name} is ended.{note}")),
    }
}

pub fn dltmqm(session: &Session, Dltmqm { named, force }: Dltmqm) -> Result<()> {
    let (name, config) = (&named.name, session.config(&named.name)?);
    ensure!(
        force || config.dr.is_none(),
        "{name} has disaster recovery: use dltdrprimary or dltdrsecondary, or pass --force"
    );
    ensure!(!session.inspect(Side::Here, &config)?.is_kept, "{name} is running: end it first");
    let hint = "nothing was deleted here (--force deletes this half alone)";
    match force || config.ha.is_none() {
        true => session.delete(&config, &[Side::Here])?,
        false => session.delete(&config, sides(&config)).context(hint)?,
    }
    say(format!("{name} is deleted."))
}

pub fn runmqsc(session: Session, Runmqsc { named, script }: Runmqsc) -> ExitCode {
    script.run(|| {
        let config = session.config(&named.name)?;
        let is_running = session.inspect(Side::Here, &config)?.is_kept;
        ensure!(is_running, "AMQ8146E: {} is not running", named.name);
        Ok(Box::new(move |text| session.act(Side::Here, &config, Action::Command(text.into()))))
    })
}
