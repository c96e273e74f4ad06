//! The commands of an HA group, and of the queue managers in it.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use highbar_kernel::admin::CopyStatus;
use highbar_kernel::replica::{HaRole, Mode};

use super::create::{OtherHalf, say_addresses};
use super::{Named, sides};
use crate::node::addresses::{facing, with_default_port};
use crate::node::config::{Config, Displays, Group, Name};
use crate::node::protocol::{Action, Overview, Report, Request};
use crate::node::say;
use crate::node::session::{Session, Side};
use crate::replication::{LINKS_MAX, Policy, read_secret};

/// The queue managers' links have the ports after it.
const NODE_PORT: u16 = 5700;

#[derive(clap::Args)]
pub struct Nothing {}

// It has no `Debug`, as it may hold a secret.
#[derive(clap::Args)]
pub struct Pairing {
    /// A secret, the same on both nodes; it is used once, to agree on a random one
    #[arg(short = 's', value_name = "SECRET", required_unless_present = "secret_file")]
    secret: Option<String>,

    /// A file that holds the secret, which other users of the machine then cannot see
    #[arg(long, value_name = "FILE", conflicts_with = "secret")]
    secret_file: Option<PathBuf>,

    /// The other node's address, with port 5700 unless one is given; twice for two heartbeat links
    #[arg(short = 'a', value_name = "HOST[:PORT]", required = true, value_delimiter = ',')]
    peers: Vec<String>,

    /// This node's address on each link [default: the one that faces the other node, port 5700]
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    listen: Vec<String>,
}

#[derive(clap::Args)]
pub struct Prepareha {
    #[command(flatten)]
    pairing: Pairing,

    /// For how long crthagrp is accepted
    #[arg(short = 't', value_name = "SECONDS", default_value_t = 600)]
    seconds: u32,
}

#[derive(clap::Args)]
#[command(after_help = "The --ha options are for each pair that the group makes.")]
pub struct Crthagrp {
    #[command(flatten)]
    pairing: Pairing,

    #[command(flatten)]
    policy: Policy,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change"))]
#[command(after_help = "Without -i, the --ha options are for the group's pairs from now on.")]
pub struct Sethagrp {
    /// Suspend this node: its HA queue managers hand over, and take no part
    #[arg(short = 's', group = "change")]
    suspend: bool,

    /// Resume this node
    #[arg(short = 'r', group = "change")]
    resume: bool,

    /// Make this queue manager an HA one
    #[arg(short = 'i', value_name = "QMNAME", group = "change")]
    include: Option<Name>,

    /// Make this HA queue manager a plain one on this node, and delete its other half
    #[arg(short = 'e', value_name = "QMNAME", group = "change")]
    exclude: Option<Name>,

    /// With -e, keep this half whatever its role, and leave the other node alone
    #[arg(long, requires = "exclude", conflicts_with_all = ["suspend", "resume", "include"])]
    force: bool,

    #[command(flatten)]
    other_half: OtherHalf,
}

/// From the command line, or else from a file.
pub fn secret_of(typed: Option<String>, file: Option<PathBuf>) -> Result<String> {
    let read = file.map(|path| read_secret("secret", &path)).transpose()?;
    let secret = typed.or(read.map(|bytes| bytes.escape_ascii().to_string())).unwrap_or_default();
    ensure!(!secret.trim().is_empty(), "the secret is empty");
    Ok(secret.trim().into())
}

impl Pairing {
    fn read(self) -> Result<(Group, String)> {
        let addresses = |texts: &[String]| -> Result<Vec<SocketAddr>> {
            let read = texts.iter().map(|text| with_default_port(text, NODE_PORT));
            let all = read.collect::<Result<Vec<_>>>()?;
            ensure!(all.len() <= LINKS_MAX, "a group has at most {LINKS_MAX} links");
            Ok(all)
        };
        let (peers, mut listen) = (addresses(&self.peers)?, addresses(&self.listen)?);
        if listen.is_empty() {
            let own = peers.iter().map(|peer| Ok((facing(*peer)?, NODE_PORT).into()));
            listen = own.collect::<Result<_>>()?;
            listen.dedup();
        }
        for side in [&listen, &peers] {
            let is_twice = matches!(side[..], [one, other] if one.ip() == other.ip());
            ensure!(!is_twice, "a node's two links need two addresses, not two ports of one");
        }
        if let Some(own) = listen.iter().find(|own| peers.contains(own)) {
            bail!("both nodes would be at {own}: give this one another with --listen");
        }
        let secret = secret_of(self.secret, self.secret_file)?;
        Ok((Group { listen, peers, is_suspended: false, policy: Policy::default() }, secret))
    }
}

pub fn listed(addresses: &[SocketAddr]) -> String {
    addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

pub fn prepareha(session: &Session, args: Prepareha) -> Result<()> {
    let ((group, secret), seconds) = (args.pairing.read()?, args.seconds);
    let own = listed(&group.listen);
    session.ask::<()>(Side::Here, Request::Prepare { group, secret, seconds })?;
    say(format!("Within {seconds} s, run on the other node: crthagrp -s SECRET -a {own}"))
}

pub fn crthagrp(session: &Session, args: Crthagrp) -> Result<()> {
    let (group, secret) = args.pairing.read()?;
    let policy = Some(args.policy).filter(|policy| *policy != Policy::default());
    policy.iter().try_for_each(|policy| policy.read().map(drop))?;
    let joined = session.ask::<()>(Side::Here, Request::Join { group, secret });
    joined.context("no HA group was formed (prepareha on the other node comes first)")?;
    say("The HA group is formed.")?;
    policy.iter().try_for_each(|policy| tell_group(session, policy))?;
    dsphagrp(session, Nothing {})
}

pub fn dsphagrp(session: &Session, _: Nothing) -> Result<()> {
    let word = |group: &Group| if group.is_suspended { "Standby" } else { "Online" }.to_owned();
    let group = session.group()?;
    let (here, there) = match session.is_supervised()? {
        false => ("Offline".into(), "Unknown".into()),
        true => match session.ask(Side::Partner, Request::Describe) {
            Ok(Overview { group: Some(theirs), .. }) => (word(&group), word(&theirs)),
            Ok(_) => (word(&group), "Offline".into()),
            Err(cause) => (word(&group), format!("Offline ({})", cause.root_cause())),
        },
    };
    say(format!("This appliance ({}): {here}", listed(&group.listen)))?;
    say(format!("Other appliance ({}): {there}", listed(&group.peers)))?;
    say(match group.policy.has_mode() {
        true => format!("New pairs have: {}", group.policy.arguments().join(" ")),
        false => "New pairs need --ha-witness or --ha-mode; sethagrp takes one for all.".into(),
    })
}

pub fn dlthagrp(session: &Session, _: Nothing) -> Result<()> {
    session.group()?;
    // With an HA queue manager here, this node refuses below, and the other must stay too.
    if session.overview()?.configs.iter().all(|config| config.ha.is_none()) {
        match session.ask::<Overview>(Side::Partner, Request::Describe) {
            Ok(_) => session.ask(Side::Partner, Request::Ungroup)?,
            Err(cause) => say(format!("Warning: {cause:#}. Run dlthagrp there too."))?,
        }
    }
    session.ask::<()>(Side::Here, Request::Ungroup)?;
    say("The HA group is deleted.")
}

pub fn sethagrp(session: &Session, args: Sethagrp) -> Result<()> {
    let group = session.group()?;
    if let Some(name) = args.include {
        return include(session, &session.config(&name)?, &args.other_half);
    }
    let OtherHalf { partner_listen, policy } = args.other_half;
    ensure!(partner_listen.is_none(), "--partner-listen needs -i");
    match (args.exclude, args.suspend || args.resume, policy != Policy::default()) {
        (Some(name), _, false) => exclude(session, &ha_config(session, &name)?, args.force),
        (None, true, false) => suspend(session, args.suspend),
        (None, false, true) => {
            let policy = policy.or(&group.policy);
            tell_group(session, &policy)?;
            let arguments = policy.arguments().join(" ");
            say(format!("New pairs, and any that had no mode, have: {arguments}"))
        }
        (None, false, false) => bail!("sethagrp needs -s, -r, -i, -e, --ha-witness or --ha-mode"),
        (_, _, true) => bail!("the --ha options go alone, or with -i"),
    }
}

fn tell_group(session: &Session, policy: &Policy) -> Result<()> {
    let (mode, _) = policy.read()?;
    let tell = |side| session.ask::<()>(side, Request::SetPolicy(policy.clone()));
    if let Err(cause) = tell(Side::Partner) {
        // A node that still runs 0.1.0 has such pairs in pair mode, and unlike halves do not link.
        let is_waiting = session.overview()?.configs.iter().any(Config::lacks_ha_mode);
        ensure!(
            mode == Mode::Pair || !is_waiting,
            "nothing was changed: {cause:#}. Until both nodes can be told, a pair that has no \
             mode can only be given --ha-mode pair"
        );
        say(format!("Warning: {cause:#}. Run the same sethagrp there too."))?;
    }
    tell(Side::Here)
}

fn suspend(session: &Session, suspends: bool) -> Result<()> {
    let change = |config: &Config| {
        session.act::<()>(Side::Here, config, Action::Suspend(suspends))?;
        if suspends && session.inspect(Side::Here, config)?.is_kept {
            session
                .wait(config, "handed over", |it| it.displays.ha_role() == Some(HaRole::Standby))?;
        }
        anyhow::Ok(())
    };
    let configs = session.overview()?.configs;
    let failures: Vec<_> = (configs.iter().filter(|config| config.ha.is_some()))
        .filter_map(|config| change(config).err().map(|it| format!("{}: {it:#}", config.name)))
        .collect();
    ensure!(failures.is_empty(), "that was not done for {}", failures.join("; nor for "));
    session.ask::<()>(Side::Here, Request::MarkSuspended(suspends))?;
    say(if suspends { "This node is suspended." } else { "This node is resumed." })
}

fn include(session: &Session, config: &Config, other_half: &OtherHalf) -> Result<()> {
    let name = &config.name;
    ensure!(config.ha.is_none(), "{name} is an HA queue manager already");
    ensure!(config.dr.is_none(), "{name} has disaster recovery: use dltdrprimary first");
    other_half.policy_in(session)?;
    session.ask::<Overview>(Side::Partner, Request::Describe)?;
    let create = || other_half.create(session, config, None);
    say_addresses(config, Some(&session.while_ended(config, &[Side::Here], create)?))?;
    // As after crtmqm -sx, it runs: otherwise its messages would still have only one copy.
    let config = session.config(name)?;
    session.start(&config, sides(&config), false)?;
    say(format!("{name} is an HA queue manager. status {name} shows its synchronization."))
}

fn exclude(session: &Session, config: &Config, force: bool) -> Result<()> {
    let name = &config.name;
    ensure!(config.dr.is_none(), "{name} has disaster recovery: use dltdrprimary first");
    if !force {
        let there = session.inspect(Side::Partner, config);
        let there = there.context("nothing was changed (--force leaves the other node alone)")?;
        ensure!(
            has_everything(&session.inspect(Side::Here, config)?, &there),
            "the other half of {name} may have messages that this one lacks: run this on the \
             primary, or pass --force to keep both halves"
        );
    }
    session.while_ended(config, if force { &[Side::Here] } else { sides(config) }, || {
        if !force {
            session.delete(config, &[Side::Partner])?;
        }
        session.act::<Config>(Side::Here, config, Action::RemoveHa)
    })?;
    say(format!("{name} is no longer an HA queue manager."))
}

fn has_everything(here: &Report, there: &Report) -> bool {
    let halves = [here.last_known(), there.last_known()];
    let [own, other] = halves.map(|half| half.ha("EPOCH").parse::<u64>().ok());
    halves.map(Displays::ha_role) == [Some(HaRole::Active), Some(HaRole::Standby)]
        && halves.iter().all(|half| !half.ha_is(CopyStatus::Partitioned))
        && own >= other
}

fn ha_config(session: &Session, name: &Name) -> Result<Config> {
    let config = Some(session.config(name)?).filter(|config| config.ha.is_some());
    config.with_context(|| format!("{name} is not an HA queue manager"))
}

fn order(session: &Session, name: &Name, command: &str) -> Result<Config> {
    let config = ha_config(session, name)?;
    session.act::<()>(Side::Here, &config, Action::Order(command.into()))?;
    Ok(config)
}

pub fn sethapreferred(session: &Session, Named { name }: Named) -> Result<()> {
    order(session, &name, "SET HA PREFERRED(HERE)")?;
    say(format!("{name} will run on this node whenever it can."))
}

pub fn clearhapreferred(session: &Session, Named { name }: Named) -> Result<()> {
    order(session, &name, "SET HA PREFERRED(NONE)")?;
    say(format!("{name} has no preferred location."))
}

pub fn makehaprimary(session: &Session, Named { name }: Named) -> Result<()> {
    session.start(&ha_config(session, &name)?, &[Side::Here], false)?;
    let config = order(session, &name, "SET HA ROLE(PRIMARY)")?;
    // Once the other half is in sync, it takes the work back if it is the preferred one.
    let is_settled =
        |it: &Report| it.displays.is_ha_primary() || it.displays.ha_is(CopyStatus::Normal);
    session.wait(&config, "the primary", is_settled)?;
    say(format!("This node is the HA primary of {name}."))
}
