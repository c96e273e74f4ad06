//! Carries out requests, from this node's commands and from the other node.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, bail, ensure};
use highbar_kernel::ctka::Setting;
use highbar_linux::Volume;

use super::manager::Manager;
use super::partner::{self, Listener};
use super::{lock, log};
use crate::keypoint::write_ctka;
use crate::node::addresses::{Wish, facing};
use crate::node::config::{Config, Displays, Dr, Group, Ha, Name};
use crate::node::folder::{self, CONFIG, DATA, DR_SECRET, Folder, HA_SECRET, SCRIPT};
use crate::node::protocol::{
    Action, Answer, DrPlan, HaPlan, Overview, Plan, Request, answer, is_portable,
};

const HA_MANAGERS_MAX: usize = 16;
/// Wrong secrets after which prepareha must be run again.
const GUESSES_MAX: u32 = 10;

pub struct Node {
    folder: Folder,
    /// As it was at the start, since an upgrade takes the running program's name from it.
    program: OsString,
    pub volume: Volume,
    /// Never held while waiting for a queue manager or for the other node.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    managers: BTreeMap<Name, Arc<Manager>>,
    group: Option<Group>,
    /// The group's, or the invitation's.
    secret: String,
    invitation: Option<Invitation>,
    listener: Option<Listener>,
    is_stopping: bool,
}

struct Invitation {
    group: Group,
    until: Instant,
    guesses_left: u32,
}

impl Node {
    pub fn open(folder: Folder, volume: Volume) -> anyhow::Result<Arc<Self>> {
        let mut state = State { group: folder.group()?, ..State::default() };
        if state.group.is_some() {
            let path = folder.group_secret_file();
            let secret = folder::read_text(&path)?.filter(|secret| !secret.is_empty());
            state.secret = secret.with_context(|| format!("{path:?} is missing or empty"))?;
        }
        for config in folder.configs()? {
            let (name, path) = (config.name.clone(), folder.manager(&config.name));
            state.managers.insert(name, Manager::new(path, config));
        }
        let program = crate::child::highbar()?.get_program().into();
        Ok(Arc::new(Self { folder, program, volume, state: state.into() }))
    }

    /// What fails here must not keep the rest from running.
    pub fn resume_work(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if let Some(group) = &state.group {
            state.listener = Some(Listener::start(self, group.listen.clone()));
        }
        for (name, manager) in state.managers.iter().filter(|it| it.1.config().is_started) {
            if let Err(cause) = manager.start(&self.program, state.group.as_ref(), false) {
                log("NODE0003E", format_args!("{name} cannot start: {cause:#}"));
            }
        }
    }

    /// All at once, so that each hands over without waiting for the others.
    pub fn stop(&self) {
        let managers: Vec<_> = {
            let mut state = lock(&self.state);
            state.is_stopping = true;
            state.managers.values().cloned().collect()
        };
        thread::scope(|scope| managers.iter().for_each(|it| drop(scope.spawn(|| it.stop()))));
    }

    pub fn serve(self: &Arc<Self>, request: Request) -> Answer {
        match request {
            Request::Describe => answer(lock(&self.state).overview()),
            Request::Create(plan) => answer(self.create(*plan)?),
            Request::Act { name, action, .. } => {
                let manager = lock(&self.state).managers.get(&name).cloned();
                self.act(&manager.with_context(|| format!("there is no {name}"))?, action)
            }
            Request::Prepare { group, secret, seconds } => {
                let mut state = self.vacate(&group)?;
                let until = Instant::now() + Duration::from_secs(seconds);
                state.listener = Some(Listener::start(self, group.listen.clone()));
                state.invitation = Some(Invitation { group, until, guesses_left: GUESSES_MAX });
                state.secret = secret;
                answer(())
            }
            Request::Join { group, secret: typed } => {
                drop(self.vacate(&group)?);
                let secret = folder::new_secret()?;
                let adopt = Request::Adopt { secret: secret.clone() };
                partner::ask(&self.volume, &group.peers, &typed, &adopt)
                    .context("the other node")?;
                let mut state = lock(&self.state);
                state.listener = Some(Listener::start(self, group.listen.clone()));
                answer(self.form_group(&mut state, group, secret)?)
            }
            Request::Ungroup => answer(self.ungroup()?),
            Request::MarkSuspended(is_suspended) => {
                let mut state = lock(&self.state);
                let group = Group { is_suspended, ..state.group()?.clone() };
                folder::write_json(&self.folder.group_file(), &group)?;
                state.group = Some(group);
                answer(())
            }
            Request::Partner(request) => {
                let state = lock(&self.state);
                let (peers, secret) = (state.group()?.peers.clone(), state.secret.clone());
                drop(state);
                partner::ask(&self.volume, &peers, &secret, &request)
            }
            Request::Adopt { .. } | Request::Stop => bail!("that request is out of place"),
        }
    }

    /// The other node may make and manage the halves of HA pairs, and do nothing else.
    /// `secret` is the one that it has proved that it has.
    pub fn serve_partner(self: &Arc<Self>, secret: &str, request: Request) -> Answer {
        use Action::*;
        ensure!(self.secret().as_deref() == Some(secret), "it is no longer in that HA group");
        let mut state = lock(&self.state);
        let is_allowed = match &request {
            Request::Adopt { secret } => {
                let invitation = state.invitation.take().context("it is in an HA group already")?;
                return answer(self.form_group(&mut state, invitation.group, secret.clone())?);
            }
            _ if state.group.is_none() => false,
            Request::Describe | Request::Ungroup => true,
            Request::Create(plan) => {
                plan.ha.is_some() && plan.settings.iter().all(|it| is_portable(it))
            }
            Request::Act { name, pair, action } => {
                let own = state.managers.get(name).and_then(|manager| manager.config().ha);
                let is_half = own.is_some_and(|ha| Some(&ha.pair) == pair.as_ref());
                match action {
                    Delete if !is_half => return answer(()),
                    _ if !is_half => bail!("it has no half of {name}"),
                    Inspect | Start { .. } | End | Delete => true,
                    SetDrRole { .. } | AddDr(_) | RemoveDr => true,
                    _ => false,
                }
            }
            _ => false,
        };
        drop(state);
        ensure!(is_allowed, "it does not take that request from another node");
        self.serve(request)
    }

    /// What the other node must have, if one is expected.
    pub fn secret(&self) -> Option<String> {
        let state = lock(&self.state);
        let is_open = |it: &Invitation| it.guesses_left > 0 && Instant::now() < it.until;
        let is_expected = state.group.is_some() || state.invitation.as_ref().is_some_and(is_open);
        is_expected.then(|| state.secret.clone())
    }

    pub fn count_wrong_secret(&self) {
        if let Some(invitation) = &mut lock(&self.state).invitation {
            invitation.guesses_left = invitation.guesses_left.saturating_sub(1);
        }
    }

    /// Withdraws any invitation, and checks that the new group's addresses can be had.
    fn vacate(&self, group: &Group) -> anyhow::Result<std::sync::MutexGuard<'_, State>> {
        let mut state = lock(&self.state);
        ensure!(state.group.is_none(), "this node is in an HA group already");
        state.invitation = None;
        let listener = state.listener.take();
        drop(state);
        listener.into_iter().for_each(Listener::finish);
        let state = lock(&self.state);
        for address in &group.listen {
            Wish::from(*address).address(address.ip(), &state.overview().addresses())?;
        }
        Ok(state)
    }

    fn form_group(&self, state: &mut State, group: Group, secret: String) -> anyhow::Result<()> {
        folder::write(&self.folder.group_secret_file(), secret.as_bytes())?;
        folder::write_json(&self.folder.group_file(), &group)?;
        log("NODE0004I", format_args!("an HA group is formed with {:?}", group.peers));
        (state.group, state.secret) = (Some(group), secret);
        Ok(())
    }

    /// The listener stays, as it may have this request's answer to send. It lets nobody in.
    fn ungroup(&self) -> anyhow::Result<()> {
        let mut state = lock(&self.state);
        state.group()?;
        if let Some(config) = state.overview().configs.iter().find(|it| it.ha.is_some()) {
            bail!("{} is still an HA queue manager: use sethagrp -e or dltmqm", config.name);
        }
        folder::remove(&self.folder.group_file())?;
        state.group = None;
        folder::remove(&self.folder.group_secret_file())
    }

    fn create(&self, plan: Plan) -> anyhow::Result<Config> {
        let mut state = lock(&self.state);
        let (name, path) = (plan.name.clone(), self.folder.manager(&plan.name));
        ensure!(!state.managers.contains_key(&name), "{name} exists already");
        ensure!(!path.exists(), "{path:?} is in the way: move it or delete it");
        folder::create_private(&path).with_context(|| format!("cannot make {path:?}"))?;
        let furnish = || {
            let taken = [plan.taken.clone(), state.overview().addresses()].concat();
            let host = state.loopback_host().unwrap_or(Ipv4Addr::LOCALHOST.into());
            let mut config = Config {
                name: name.clone(),
                listen: plan.listen.address(host, &taken)?,
                settings: plan.settings.clone(),
                allows_anonymous: plan.allows_anonymous,
                options: Vec::new(),
                is_started: false,
                ended_as: Displays::default(),
                ha: None,
                dr: None,
            };
            plan.dr.iter().try_for_each(|dr| self.add_dr(&state, &mut config, dr))?;
            plan.ha.iter().try_for_each(|ha| self.add_ha(&state, &mut config, ha))?;
            let settings = plan.settings.iter().cloned().chain([format!("QMNAME={name}")]);
            let settings: Result<Vec<Setting>, _> = settings.map(|text| text.parse()).collect();
            write_ctka(&Volume::open_or_create(&path.join(DATA))?, &settings?)?;
            plan.script
                .iter()
                .try_for_each(|it| folder::write(&path.join(SCRIPT), it.as_bytes()))?;
            folder::write_json(&path.join(CONFIG), &config).map(|()| config)
        };
        let config = furnish().inspect_err(|_| drop(fs::remove_dir_all(&path)))?;
        state.managers.insert(name, Manager::new(path, config.clone()));
        Ok(config)
    }

    fn act(&self, manager: &Arc<Manager>, action: Action) -> Answer {
        let edit = |edit: &dyn Fn(&State, &mut Config) -> anyhow::Result<()>| {
            let (state, mut config) = (lock(&self.state), manager.config());
            edit(&state, &mut config)?;
            let Config { options, ha, dr, .. } = config;
            answer(manager.change(|it| (it.options, it.ha, it.dr) = (options, ha, dr))?)
        };
        match action {
            Action::Inspect => answer(manager.inspect()),
            Action::Start { is_hidden } => {
                let state = lock(&self.state);
                ensure!(!state.is_stopping, "the node is stopping");
                answer(manager.start(&self.program, state.group.as_ref(), is_hidden)?)
            }
            Action::End => answer(manager.end()?),
            Action::Delete => {
                let mut state = lock(&self.state);
                manager.delete()?;
                answer(drop(state.managers.remove(&manager.config().name)))
            }
            Action::Command(command) => answer(manager.command(&command, Duration::MAX)?),
            Action::Order(command) => answer(manager.order(&command)?),
            Action::SetDrRole { is_primary: true } => {
                answer(manager.order("SET DR ROLE(PRIMARY)")?)
            }
            Action::SetDrRole { .. } => answer(manager.order("SET DR ROLE(SECONDARY)")?),
            Action::Suspend(suspends) => answer(manager.suspend(suspends)?),
            Action::SetOptions(options) => answer(manager.change(|it| it.options = options)?),
            Action::AddHa(plan) => edit(&|state, config| self.add_ha(state, config, &plan)),
            Action::AddDr(plan) => edit(&|state, config| self.add_dr(state, config, &plan)),
            Action::SetPartnerPort(port) => answer(manager.change(|config| {
                config.ha.iter_mut().for_each(|ha| ha.partner_port = Some(port));
            })?),
            Action::RemoveHa => answer(manager.change(|config| config.ha = None)?),
            Action::RemoveDr => answer(manager.change(|config| config.dr = None)?),
        }
    }

    fn add_ha(&self, state: &State, config: &mut Config, plan: &HaPlan) -> anyhow::Result<()> {
        let (group, overview) = (state.group()?, state.overview());
        ensure!(config.ha.is_none(), "{} is an HA queue manager already", config.name);
        ensure!(!group.is_suspended, "it is suspended: run sethagrp -r on it first");
        let count = overview.configs.iter().filter(|it| it.ha.is_some()).count();
        ensure!(count < HA_MANAGERS_MAX, "a node has at most {HA_MANAGERS_MAX} HA queue managers");
        plan.policy.witnesses()?;
        let taken = [plan.taken.clone(), overview.addresses(), config.addresses(None)].concat();
        let hosts: Vec<_> = group.listen.iter().map(SocketAddr::ip).collect();
        let after_ours = group.listen.first().map_or(0, |own| own.port().saturating_add(1));
        let port = Wish { host: None, port: after_ours, is_firm: false }.port_on(&hosts, &taken)?;
        folder::write(&self.folder.manager(&config.name).join(HA_SECRET), plan.secret.as_bytes())?;
        let HaPlan { pair, policy, is_preferred, partner_port, .. } = plan.clone();
        config.ha =
            Some(Ha { pair, port, partner_port, policy, is_preferred, suspend_at_start: None });
        Ok(())
    }

    fn add_dr(&self, state: &State, config: &mut Config, plan: &DrPlan) -> anyhow::Result<()> {
        ensure!(config.dr.is_none(), "{} has disaster recovery already", config.name);
        let peer = *plan.peers.first().context("the other site has no address")?;
        let host = match plan.listen.host.or(state.loopback_host()) {
            Some(host) => host,
            None => facing(peer)?,
        };
        let own = [state.overview().addresses(), config.addresses(None)].concat();
        let listen = plan.listen.address(host, &[&own[..], &plan.taken, &plan.peers].concat())?;
        folder::write(&self.folder.manager(&config.name).join(DR_SECRET), plan.secret.as_bytes())?;
        let (peers, starts_as_secondary) = (plan.peers.clone(), plan.is_secondary);
        config.dr = Some(Dr { listen, peers, starts_as_secondary });
        Ok(())
    }
}

impl State {
    fn group(&self) -> anyhow::Result<&Group> {
        self.group.as_ref().context("this node is in no HA group: see prepareha and crthagrp")
    }

    fn overview(&self) -> Overview {
        let configs = self.managers.values().map(|manager| manager.config()).collect();
        Overview { group: self.group.clone(), configs }
    }

    /// Nodes that share a machine can each have a loopback address, and the same ports.
    fn loopback_host(&self) -> Option<IpAddr> {
        Some(self.group.as_ref()?.listen.first()?.ip()).filter(IpAddr::is_loopback)
    }
}
