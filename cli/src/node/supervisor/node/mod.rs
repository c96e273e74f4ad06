//! Carries out requests, and keeps the list of a node's queue managers.

mod creation;
mod group;
mod listener;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use highbar_linux::Volume;

use super::manager::Manager;
use super::{lock, log, partner};
use crate::node::config::{Config, DR_SECRET, Group, HA_SECRET, NO_GROUP, Name};
use crate::node::folder::{self, Folder};
use crate::node::protocol::{Action, Answer, Overview, Request, answer};
use group::Invitation;
use listener::Listener;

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

impl Node {
    pub fn open(folder: Folder, volume: Volume) -> Result<Arc<Self>> {
        let mut state = State { group: folder.group()?, ..State::default() };
        if state.group.is_some() {
            let path = folder.root.join(folder::GROUP_SECRET);
            state.secret = folder::read_text(&path)?.unwrap_or_default().trim().into();
            ensure!(!state.secret.is_empty(), "{path:?} is missing or empty");
        }
        let program: OsString = highbar_linux::own_command()?.get_program().into();
        for config in folder.configs()? {
            let (name, path) = (config.name.clone(), folder.manager(&config.name));
            state.managers.insert(name, Manager::new(path, config, &program));
        }
        Ok(Arc::new(Self { folder, program, volume, state: state.into() }))
    }

    /// What fails here must not keep the rest from running.
    pub fn resume_work(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if let Some(group) = &state.group {
            state.listener = Some(Listener::start(self, group.listen.clone()));
        }
        state.managers.values().for_each(|manager| state.resume(manager));
    }

    /// All at once, so that each hands over without waiting for the others.
    pub fn stop(&self) {
        lock(&self.state).is_stopping = true;
        let managers: Vec<_> = lock(&self.state).managers.values().cloned().collect();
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
                answer(self.invite(group, secret, seconds)?)
            }
            Request::Join { group, secret } => answer(self.join(group, &secret)?),
            Request::Ungroup => answer(self.ungroup()?),
            Request::MarkSuspended(is_suspended) => {
                let mut state = lock(&self.state);
                answer(self.change_group(&mut state, |group| group.is_suspended = is_suspended)?)
            }
            Request::SetPolicy(policy) => answer(self.set_policy(&policy)?),
            Request::Partner(request) => {
                let state = lock(&self.state);
                let (peers, secret) = (state.group()?.peers.clone(), state.secret.clone());
                drop(state);
                partner::ask(&self.volume, &peers, &secret, &request)
            }
            Request::Adopt { .. } | Request::Stop => bail!("that request is out of place"),
        }
    }

    fn act(&self, manager: &Arc<Manager>, action: Action) -> Answer {
        let edit = |edit: &dyn Fn(&State, &mut Config) -> Result<()>| {
            let (state, mut config) = (lock(&self.state), manager.config());
            edit(&state, &mut config)?;
            let Config { options, ha, dr, .. } = config;
            answer(manager.change(|it| (it.options, it.ha, it.dr) = (options, ha, dr))?)
        };
        let forget = |config: Config, secret| {
            folder::remove(&manager.folder.join(secret)).and(answer(config))
        };
        match action {
            Action::Inspect => answer(manager.inspect()),
            Action::Start { is_hidden } => {
                let state = lock(&self.state);
                ensure!(!state.is_stopping, "the node is stopping");
                answer(manager.start(state.group.as_ref(), is_hidden)?)
            }
            Action::End => answer(manager.end()?),
            Action::Delete => {
                let mut state = lock(&self.state);
                manager.delete()?;
                state.managers.remove(&manager.config().name);
                answer(())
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
            Action::SetPartnerPort(port) => {
                answer(manager.change_ha(|ha| ha.partner_port = Some(port))?)
            }
            Action::RemoveHa => forget(manager.change(|config| config.ha = None)?, HA_SECRET),
            Action::RemoveDr => forget(manager.change(|config| config.dr = None)?, DR_SECRET),
        }
    }
}

impl State {
    /// Starts it if it was left started.
    fn resume(&self, manager: &Arc<Manager>) {
        let Config { name, is_started, .. } = manager.config();
        if is_started && let Err(cause) = manager.start(self.group.as_ref(), false) {
            log(id!("NODE0003E"), format_args!("{name} cannot start: {cause:#}"));
        }
    }

    fn group(&self) -> Result<&Group> {
        self.group.as_ref().context(NO_GROUP)
    }

    fn overview(&self) -> Overview {
        let configs = self.managers.values().map(|manager| manager.config()).collect();
        Overview { group: self.group.clone(), configs }
    }
}
