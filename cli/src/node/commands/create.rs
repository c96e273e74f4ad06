//! `crtmqm`, and the making of an HA queue manager's other half.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use highbar_kernel::admin::CopyStatus;
use highbar_kernel::ctka::Setting;

use super::sides;
use crate::node::addresses::{PortPlan, listen_address};
use crate::node::config::{Config, Name};
use crate::node::folder::{self, SCRIPT};
use crate::node::protocol::{Action, DrPlan, HaPlan, Plan, Request, is_portable};
use crate::node::say;
use crate::node::session::{Session, Side};
use crate::replication::Policy;
use crate::small_file::read_file;

const AMQP_PORT: u16 = 5672;

#[derive(clap::Args, Debug)]
pub struct Crtmqm {
    /// The queue manager
    #[arg(value_name = "QMNAME")]
    name: Name,

    /// As -sx: make it an HA queue manager, and start both of its halves
    #[arg(short = 's', value_name = "x", value_parser = ["x"], hide_possible_values = true)]
    shared: Option<String>,

    /// The port for AMQP clients, on loopback [default: the first free one from 5672]
    #[arg(short = 'p', value_name = "PORT", conflicts_with = "listen")]
    port: Option<std::num::NonZeroU16>,

    #[command(flatten)]
    creation: Creation,
}

#[derive(clap::Args, Debug)]
pub struct Creation {
    /// Where AMQP clients connect
    #[arg(long, value_name = "HOST:PORT", value_parser = listen_address)]
    listen: Option<SocketAddr>,

    /// A keypoint A setting, such as MQM=64M
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,

    /// Commands to run each time that it begins to serve; the node keeps a copy
    #[arg(long, value_name = "FILE")]
    mqsc: Option<PathBuf>,

    /// Let --listen be other than loopback with no user defined: anyone then has full control
    #[arg(long)]
    allow_anonymous_remote: bool,

    #[command(flatten)]
    other_half: OtherHalf,

    /// After --, further options of highbar run, such as --http, for this node only
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<String>,
}

#[derive(clap::Args, Debug, Default, PartialEq)]
pub struct OtherHalf {
    /// Where AMQP clients connect on the other node of the HA group [default: the like of --listen]
    #[arg(long, value_name = "HOST:PORT", value_parser = listen_address)]
    pub partner_listen: Option<SocketAddr>,

    #[command(flatten)]
    pub policy: Policy,
}

pub fn crtmqm(session: &Session, args: Crtmqm) -> Result<()> {
    let Crtmqm { name, shared, port, creation } = args;
    let mut plan = creation.plan(session, name)?;
    if let Some(port) = port {
        plan.listen = PortPlan { host: None, port: port.get(), is_firm: true };
    }
    for address in creation.listen.iter().chain(&creation.other_half.partner_listen) {
        ensure!(
            address.ip().is_loopback() || plan.script.is_some() || plan.allows_anonymous,
            "{address} is not a loopback address: put DEFINE USER in a --mqsc file or, to let \
             anyone in, pass --allow-anonymous-remote"
        );
    }
    let config = creation.create(session, plan, shared.is_some(), None)?;
    let name = &config.name;
    if shared.is_none() {
        return say(format!("{name} is created. strmqm {name} starts it."));
    }
    session.start(&config, sides(&config), false)?;
    session.wait(&config, "in sync", |it| it.serves() && it.displays.ha_is(CopyStatus::Normal))?;
    say(format!("{name} is created, and is running on this node."))
}

impl Creation {
    pub fn plan(&self, session: &Session, name: Name) -> Result<Plan> {
        for setting in &self.settings {
            let is_name = matches!(setting.parse()?, Setting::Qmname(_));
            ensure!(!is_name, "QMNAME is the name that the command is given");
        }
        let script = self.mqsc.as_deref().map(|path| {
            let text = highbar_text::decode(&read_file("--mqsc", path)?);
            text.with_context(|| format!("the --mqsc file {path:?}"))
        });
        let first_free = PortPlan { host: None, port: AMQP_PORT, is_firm: false };
        Ok(Plan {
            name,
            listen: self.listen.map_or(first_free, PortPlan::from),
            settings: self.settings.iter().map(|it| it.trim().to_owned()).collect(),
            script: script.transpose()?,
            allows_anonymous: self.allow_anonymous_remote,
            ha: None,
            dr: None,
            taken: session.taken_beside(Side::Here)?,
        })
    }

    /// All of it, or nothing.
    pub fn create(
        &self,
        session: &Session,
        plan: Plan,
        is_ha: bool,
        partner_dr: Option<DrPlan>,
    ) -> Result<Config> {
        let is_plain = self.other_half == OtherHalf::default();
        ensure!(is_ha || is_plain, "--partner-listen and the --ha options are for an HA pair");
        if is_ha {
            self.other_half.policy_in(session)?;
        }
        let config: Config = session.ask(Side::Here, Request::Create(plan.into()))?;
        let complete = || {
            session.act::<Config>(Side::Here, &config, Action::SetOptions(self.options.clone()))?;
            match is_ha {
                true => self.other_half.create(session, &config, partner_dr).map(Some),
                false => Ok(None),
            }
        };
        let partner = complete().inspect_err(|_| drop(session.delete(&config, &[Side::Here])))?;
        say_addresses(&config, partner.as_ref())?;
        session.config(&config.name)
    }
}

pub fn say_addresses(here: &Config, partner: Option<&Config>) -> Result<()> {
    let urls = [here].into_iter().chain(partner).map(|it| format!("amqp://{}", it.listen));
    say(format!("Clients of {} connect to {}", here.name, urls.collect::<Vec<_>>().join(",")))
}

impl OtherHalf {
    /// What the command says, and for the rest what the group has been told.
    pub fn policy_in(&self, session: &Session) -> Result<Policy> {
        let policy = self.policy.or(&session.group()?.policy);
        policy.check_in_group().map(|()| policy)
    }

    /// Makes an ended queue manager the preferred half of a new pair, or leaves it as it was.
    /// Returns the other half.
    pub fn create(&self, session: &Session, config: &Config, dr: Option<DrPlan>) -> Result<Config> {
        let ha = HaPlan {
            pair: folder::new_secret()?[..16].into(),
            secret: folder::new_secret()?,
            policy: self.policy_in(session)?,
            is_preferred: true,
            partner_port: None,
            taken: session.taken_beside(Side::Here)?,
        };
        let config: Config = session.act(Side::Here, config, Action::AddHa(ha.clone()))?;
        let port_of = |config: &Config| config.ha.as_ref().map(|ha| ha.port);
        let pair_up = || {
            let (taken, partner_port) = (session.taken_beside(Side::Partner)?, port_of(&config));
            let plan = Plan {
                name: config.name.clone(),
                listen: self.listen_there(session, config.listen)?,
                settings: config.settings.iter().filter(|it| is_portable(it)).cloned().collect(),
                script: folder::read_text(&session.folder.manager(&config.name).join(SCRIPT))?,
                allows_anonymous: config.allows_anonymous,
                ha: Some(HaPlan { is_preferred: false, partner_port, taken: taken.clone(), ..ha }),
                dr,
                taken,
            };
            let partner: Config = session.ask(Side::Partner, Request::Create(plan.into()))?;
            let port = port_of(&partner).context("the other node made no HA queue manager")?;
            session.act::<Config>(Side::Here, &config, Action::SetPartnerPort(port))?;
            Ok(partner)
        };
        pair_up().inspect_err(|_| {
            let _ = session.act::<()>(Side::Partner, &config, Action::Delete);
            let _ = session.act::<Config>(Side::Here, &config, Action::RemoveHa);
        })
    }

    /// For one address of this machine, the other node's own on the first link.
    fn listen_there(&self, session: &Session, here: SocketAddr) -> Result<PortPlan> {
        let host = match here.ip() {
            host if host.is_unspecified() => Some(host),
            host if host.is_loopback() => None,
            _ => session.folder.group()?.and_then(|group| Some(group.peers.first()?.ip())),
        };
        Ok(self
            .partner_listen
            .map_or(PortPlan { host, port: here.port(), is_firm: false }, PortPlan::from))
    }
}
