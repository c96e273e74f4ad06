//! Forms and dissolves an HA group, and decides what the other node may ask.

use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::{Listener, Node, State, lock, log, partner};
use crate::node::addresses::PortPlan;
use crate::node::config::Group;
use crate::node::folder::{self, GROUP, GROUP_SECRET};
use crate::node::protocol::{Action, Answer, Request, answer, is_portable};
use crate::replication::Policy;

/// Wrong secrets after which prepareha must be run again.
const GUESSES_MAX: u32 = 10;

pub struct Invitation {
    group: Group,
    until: Instant,
    guesses_left: u32,
}

impl Node {
    pub(super) fn invite(
        self: &Arc<Self>,
        group: Group,
        secret: String,
        seconds: u32,
    ) -> Result<()> {
        let mut state = self.vacate(&group)?;
        let until = Instant::now() + Duration::from_secs(seconds.into());
        state.listener = Some(Listener::start(self, group.listen.clone()));
        state.invitation = Some(Invitation { group, until, guesses_left: GUESSES_MAX });
        state.secret = secret;
        Ok(())
    }

    pub(super) fn join(self: &Arc<Self>, group: Group, typed_secret: &str) -> Result<()> {
        drop(self.vacate(&group)?);
        let secret = folder::new_secret()?;
        let adopt = Request::Adopt { secret: secret.clone() };
        partner::ask(&self.volume, &group.peers, typed_secret, &adopt).context("the other node")?;
        let mut state = lock(&self.state);
        state.listener = Some(Listener::start(self, group.listen.clone()));
        self.form_group(&mut state, group, secret)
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
            Request::Describe | Request::Ungroup | Request::SetPolicy(_) => true,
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
    fn vacate(&self, group: &Group) -> Result<MutexGuard<'_, State>> {
        let mut state = lock(&self.state);
        ensure!(state.group.is_none(), "this node is in an HA group already");
        state.invitation = None;
        let listener = state.listener.take();
        drop(state);
        listener.into_iter().for_each(Listener::finish);
        let state = lock(&self.state);
        for address in &group.listen {
            PortPlan::from(*address).address(address.ip(), &state.overview().addresses())?;
        }
        Ok(state)
    }

    fn form_group(&self, state: &mut State, group: Group, secret: String) -> Result<()> {
        folder::write(&self.folder.root.join(GROUP_SECRET), secret.as_bytes())?;
        folder::write_json(&self.folder.root.join(GROUP), &group)?;
        log(id!("NODE0004I"), format_args!("an HA group is formed with {:?}", group.peers));
        (state.group, state.secret) = (Some(group), secret);
        Ok(())
    }

    pub(super) fn change_group(
        &self,
        state: &mut State,
        change: impl FnOnce(&mut Group),
    ) -> Result<()> {
        let mut group = state.group()?.clone();
        change(&mut group);
        folder::write_json(&self.folder.root.join(GROUP), &group)?;
        state.group = Some(group);
        Ok(())
    }

    /// A pair that has a mode keeps it: its halves would differ until both had been restarted.
    pub(super) fn set_policy(&self, policy: &Policy) -> Result<()> {
        policy.read()?;
        let mut state = lock(&self.state);
        ensure!(!state.is_stopping, "the node is stopping");
        self.change_group(&mut state, |group| group.policy = policy.clone())?;
        for manager in state.managers.values().filter(|it| it.config().lacks_ha_mode()) {
            manager.change_ha(|ha| ha.policy = ha.policy.or(policy))?;
            state.resume(manager);
        }
        Ok(())
    }

    /// The listener stays, as it may have this request's answer to send. It lets nobody in.
    pub(super) fn ungroup(&self) -> Result<()> {
        let mut state = lock(&self.state);
        state.group()?;
        if let Some(config) = state.overview().configs.iter().find(|it| it.ha.is_some()) {
            bail!("{} is still an HA queue manager: use sethagrp -e or dltmqm", config.name);
        }
        folder::remove(&self.folder.root.join(GROUP))?;
        state.group = None;
        folder::remove(&self.folder.root.join(GROUP_SECRET))
    }
}
