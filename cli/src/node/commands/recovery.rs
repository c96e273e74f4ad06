//! The commands of disaster recovery. Two sites share nothing but what an operator pastes.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use highbar_kernel::admin::Keyword;
use highbar_kernel::replica::DrRole;

use super::create::Creation;
use super::group::{listed, secret_of};
use super::{NamedByOption, sides};
use crate::node::addresses::{PortPlan, listen_address, with_default_port};
use crate::node::config::{Config, Name};
use crate::node::folder;
use crate::node::protocol::{Action, DrPlan, Plan, Report, is_portable};
use crate::node::session::{Session, Side};
use crate::node::{link_name, say};

#[derive(clap::Args, Debug)]
pub struct Crtdrprimary {
    #[command(flatten)]
    named: NamedByOption,

    /// What to call the recovery node in this command's output
    #[arg(short = 'r', value_name = "NAME", default_value = "the recovery node")]
    recovery: String,

    /// The recovery node's address; two, with a comma between, if it is to be an HA pair
    #[arg(short = 'i', value_name = "HOST[:PORT]", required = true, value_delimiter = ',')]
    peers: Vec<String>,

    /// The port of this queue manager's DR link, at both sites unless -i gives another
    #[arg(short = 'p', value_name = "PORT")]
    port: NonZeroU16,

    /// This node's address on the link [default: the one that faces the recovery node]
    #[arg(short = 'l', value_name = "ADDRESS")]
    host: Option<IpAddr>,

    /// Accepted for the appliance's sake: the recovery node finds the active half by itself
    #[arg(short = 'f', value_name = "ADDRESS")]
    floating: Option<String>,
}

// It has no `Debug`, as it may hold a secret.
#[derive(clap::Args)]
pub struct Crtdrsecondary {
    #[command(flatten)]
    named: NamedByOption,

    /// The main site's addresses
    #[arg(short = 'i', value_name = "HOST:PORT", required = true, value_delimiter = ',')]
    #[arg(value_parser = listen_address)]
    peers: Vec<SocketAddr>,

    /// This node's address on the link; then, for an HA pair, that of the other node of its group
    #[arg(short = 'l', value_name = "HOST:PORT", required = true, value_delimiter = ',')]
    #[arg(value_parser = listen_address)]
    own: Vec<SocketAddr>,

    /// The link's secret
    #[arg(short = 'k', value_name = "SECRET", required_unless_present = "secret_file")]
    secret: Option<String>,

    /// A file that holds the secret, which other users of the machine then cannot see
    #[arg(long, value_name = "FILE", conflicts_with = "secret")]
    secret_file: Option<PathBuf>,

    #[command(flatten)]
    creation: Creation,
}

fn check_site(addresses: &[SocketAddr]) -> Result<()> {
    let is_site = matches!(addresses, [_]) || matches!(addresses, [one, other] if one != other);
    ensure!(is_site, "a site has one address, or two different ones if it is an HA pair");
    Ok(())
}

pub fn crtdrprimary(session: &Session, args: Crtdrprimary) -> Result<()> {
    let (name, config) = (&args.named.name, session.config(&args.named.name)?);
    ensure!(config.dr.is_none(), "{name} has disaster recovery already");
    let (port, secret) = (args.port.get(), folder::new_secret()?);
    let peers = args.peers.iter().map(|text| with_default_port(text, port));
    let peers = peers.collect::<Result<Vec<_>>>()?;
    check_site(&peers)?;
    let add = |side: &Side| {
        let is_here = *side == Side::Here;
        let plan = DrPlan {
            listen: PortPlan { host: args.host.filter(|_| is_here), port, is_firm: is_here },
            peers: peers.clone(),
            secret: secret.clone(),
            is_secondary: false,
            taken: session.taken_beside(*side)?,
        };
        let half: Config = session.act(*side, &config, Action::AddDr(plan))?;
        half.dr.map(|dr| dr.listen).context("it took no address")
    };
    session.while_ended(&config, sides(&config), || {
        let own = sides(&config).iter().map(add).collect::<Result<Vec<_>>>();
        let own = own.inspect_err(|_| drop(remove_dr(session, &config, sides(&config))))?;
        let settings = config.settings.iter().filter(|setting| is_portable(setting));
        let settings: String = settings.map(|setting| format!(" --set {setting}")).collect();
        let program = if link_name().is_some() { "" } else { "highbar " };
        let [own, peers] = [&own, &peers].map(|addresses| listed(addresses));
        let quote = if own.contains('[') || peers.contains('[') { "'" } else { "" };
        say(format!(
            "{name} is a DR primary. Run this on {}, and keep it secret:\n{program}crtdrsecondary \
             -m {name} -i {quote}{own}{quote} -l {quote}{peers}{quote} -k {secret}{settings}",
            args.recovery
        ))
    })
}

fn remove_dr(session: &Session, config: &Config, sides: &[Side]) -> Result<()> {
    let remove = |side: &Side| session.act::<Config>(*side, config, Action::RemoveDr).map(drop);
    sides.iter().map(remove).fold(Ok(()), Result::and)
}

pub fn crtdrsecondary(session: &Session, args: Crtdrsecondary) -> Result<()> {
    check_site(&args.peers).and(check_site(&args.own))?;
    let secret = secret_of(args.secret, args.secret_file)?;
    let dr = |own: &SocketAddr| DrPlan {
        listen: (*own).into(),
        peers: args.peers.clone(),
        secret: secret.clone(),
        is_secondary: true,
        taken: Vec::new(),
    };
    let mut plan = args.creation.plan(session, args.named.name)?;
    plan.taken.extend(args.own.iter().chain(&args.peers));
    let (plan, partner_dr) =
        (Plan { dr: args.own.first().map(dr), ..plan }, args.own.get(1).map(dr));
    let config = args.creation.create(session, plan, partner_dr.is_some(), partner_dr)?;
    session.start(&config, sides(&config), false)?;
    say(format!("{0} is a DR secondary. status {0} shows its synchronization.", config.name))
}

fn dr_config(session: &Session, name: &Name) -> Result<Config> {
    let config = Some(session.config(name)?).filter(|config| config.dr.is_some());
    config.with_context(|| format!("{name} has no disaster recovery"))
}

/// Which half that is may change under the command, which then goes to the other.
fn on_active_half(
    session: &Session,
    config: &Config,
    sides: &[Side],
    action: Action,
) -> Result<()> {
    let active = || {
        let is_there = sides.contains(&Side::Partner)
            && !session.wait_for_leader(config)?.displays.is_ha_primary();
        anyhow::Ok(if is_there { Side::Partner } else { Side::Here })
    };
    let first = active()?;
    session.act(first, config, action.clone()).or_else(|refusal| match active()? {
        side if side == first => Err(refusal),
        side => session.act(side, config, action),
    })
}

pub fn set_role(session: &Session, named: NamedByOption, role: DrRole) -> Result<()> {
    let name = &named.name;
    let (config, is_primary) = (dr_config(session, name)?, role == DrRole::Primary);
    let sides = session.reachable(&config, "Going on with this half.")?;
    let is_ended = |side: &Side| session.inspect(*side, &config).is_ok_and(|it| !it.is_kept);
    // One that is to lose its own messages must not take more on its way to becoming a secondary.
    let is_hidden = !is_primary && sides.iter().all(is_ended);
    let started = session.start(&config, sides, is_hidden);
    // A new primary may at once hand over to its preferred half.
    let has_role = |report: &Report| {
        let is_ready = report.serves() == is_primary || report.displays.partner_is_primary();
        report.displays.dr_role() == Some(role) && is_ready
    };
    let changed = started
        .and_then(|_| on_active_half(session, &config, sides, Action::SetDrRole { is_primary }))
        .and_then(|()| session.wait(&config, &format!("the DR {}", role.keyword()), has_role));
    if is_hidden {
        session.end(&config, sides)?;
    }
    changed?;
    if is_hidden {
        session.start(&config, sides, false)?;
    }
    say(format!("{name} is the DR {} here.", role.keyword().to_lowercase()))
}

/// The halves that a command to remove DR can reach, if they have the role.
fn with_role(session: &Session, config: &Config, role: DrRole) -> Result<&'static [Side]> {
    let (name, sides) = (&config.name, session.reachable(config, "Run this there too.")?);
    for side in sides {
        let report = session.inspect(*side, config)?;
        if report.config.dr.is_some() {
            let unknown = || format!("the DR role of {name} is not known: start it first");
            let known = report.last_known().dr_role().with_context(unknown)?;
            ensure!(known == role, "{name} is the DR {} here", known.keyword().to_lowercase());
        }
    }
    Ok(sides)
}

pub fn dltdrprimary(session: &Session, named: NamedByOption) -> Result<()> {
    let (name, config) = (&named.name, dr_config(session, &named.name)?);
    let sides = with_role(session, &config, DrRole::Primary)?;
    session.while_ended(&config, sides, || remove_dr(session, &config, sides))?;
    say(format!("{name} has no disaster recovery now. dltdrsecondary deletes the other copy."))
}

pub fn dltdrsecondary(session: &Session, named: NamedByOption) -> Result<()> {
    let config = dr_config(session, &named.name)?;
    let sides = with_role(session, &config, DrRole::Secondary)?;
    // It may have taken over, and given up DR, while this half was away.
    ensure!(
        !sides.contains(&Side::Partner)
            || session.inspect(Side::Partner, &config)?.config.dr.is_some(),
        "the other half of {0} is no DR secondary, so nothing was deleted: endmqm -s {0} and \
         dltmqm --force {0} delete this half alone",
        named.name
    );
    session.end(&config, sides)?;
    session.delete(&config, sides)?;
    say(format!("The DR secondary {} is deleted.", named.name))
}
