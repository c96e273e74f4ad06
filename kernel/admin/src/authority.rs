//! What authority each command needs. The match has no default arm, so that a new command does not
//! compile until it has been given some.

use highbar_broker::security::{Authority, CHLAUTH, Caller, Denial, ObjectType};
use highbar_broker::system::System;
use highbar_queues::attribute::{
    BOQNAME, DEADQ, DEFXMITQ, DLQ64, EXPIRYQ, INITQ, ONDEMAND, PROCESS, STREAMQ, SWINGTO, TARGET,
};
use highbar_queues::{AttributeId, Kind, OpenOptions, Value, is_private};

use super::channels::{self, Action};
use super::command::{Command, Replay};
use super::diagnostics;
use super::objects::{Change, Target};
use super::query::Query;
use super::reply::{Reply, View};
use super::security::Request;

/// They name queues that the queue manager puts to for whoever set them. TARGET is here because
/// any of the others may name an alias that is defined, or altered, afterwards.
const OUTLETS: [AttributeId; 9] =
    [BOQNAME, EXPIRYQ, INITQ, DEADQ, DLQ64, DEFXMITQ, TARGET, STREAMQ, SWINGTO];

impl From<Denial> for Reply {
    fn from(denial: Denial) -> Self {
        let reply = Self::failed(id!("AMQ8135E"), format_args!("{denial}."));
        Self { reason: Some(Denial::REASON), ..reply }
    }
}

/// One caller's view of the system.
#[derive(Clone, Copy)]
pub struct Gate<'a>(pub &'a System, pub &'a Caller);

impl Gate<'_> {
    pub fn check(self, command: &Command) -> Result<(), Reply> {
        let local_queue = |name, needed| self.object(Kind::LocalQueue, name, needed);
        match command {
            Command::Help(_) | Command::End => Ok(()),
            Command::Define { target, like, replace, change } => {
                self.define(target, like.as_deref(), *replace)?;
                self.change(target, change)
            }
            Command::Alter { target, change, .. } => {
                self.object(target.kind, &target.name, Authority::CHG)?;
                self.change(target, change)
            }
            Command::Delete { target, .. } => {
                self.object(target.kind, &target.name, Authority::DLT)
            }
            Command::Clear { queue } => local_queue(queue, Authority::CLR),
            Command::Move { from, to, .. } => {
                local_queue(from, Authority::GET | Authority::CLR).and_then(|()| self.put(to))
            }
            Command::Replay(Replay { from, to, origin, .. }) => {
                local_queue(from, Authority::GET | Authority::CLR)?;
                match to.as_ref().or(origin.as_ref()) {
                    Some(name) => self.put(name),
                    None => self.administrator("replay without TOQLOCAL or ORIGIN"),
                }
            }
            Command::Display(query) => self.display(query),
            Command::Diagnose(diagnostics::Request::Display(_)) => self.qmgr(Authority::DSP),
            Command::Diagnose(_) => self.qmgr(Authority::CTRL),
            Command::Ping | Command::DisplayKeypoint => self.qmgr(Authority::DSP),
            Command::AlterKeypoint(_) => self.qmgr(Authority::CHG),
            Command::Cycle { .. } | Command::Checkpoint | Command::Stop => {
                self.qmgr(Authority::CTRL)
            }
            Command::Channel(channels::Request::Swing { from, to }) => {
                let (target, change) = channels::swing_change(from, to);
                local_queue(from, Authority::CHG).and_then(|()| self.change(&target, &change))
            }
            Command::Channel(channels::Request::Control { name, action }) => {
                let is_repair = matches!(action, Action::Reset | Action::BackOut);
                let needed = if is_repair { Authority::CTRLX } else { Authority::CTRL };
                self.channel(name, needed)
            }
            Command::Replicate(_) => self.qmgr(Authority::CTRL),
            Command::Dump { .. } => self.administrator("dump every definition"),
            Command::Security(Request::Display(listing)) if listing.view == View::Channel => {
                match listing.pattern.is_generic {
                    true => self.qmgr(Authority::DSP),
                    false => self.channel(&listing.pattern.stem, Authority::DSP),
                }
            }
            Command::Security(_) => self.administrator("see or change users, channels and rules"),
        }
    }

    /// Whether a display may look at the object. One that names it has been checked already.
    pub fn may_list(self, query: &Query, kind: Kind, name: &str) -> bool {
        let held = || self.0.security.authority(self.1, ObjectType::of(kind), name);
        query.kinds.is_empty() || !query.pattern.is_generic || held().contains(Authority::DSP)
    }

    fn object(self, kind: Kind, name: &str, needed: Authority) -> Result<(), Reply> {
        Ok(self.0.security.check(self.1, ObjectType::of(kind), name, needed)?)
    }

    fn channel(self, name: &str, needed: Authority) -> Result<(), Reply> {
        Ok(self.0.security.check(self.1, ObjectType::Channel, name, needed)?)
    }

    fn qmgr(self, needed: Authority) -> Result<(), Reply> {
        self.object(Kind::QueueManager, "", needed)
    }

    fn administrator(self, deed: &str) -> Result<(), Reply> {
        Ok(self.0.security.check_administrator(self.1, deed)?)
    }

    fn put(self, queue: &str) -> Result<(), Reply> {
        Ok(self.0.security.check_open(self.1, queue, OpenOptions::OUTPUT)?)
    }

    fn display(self, query: &Query) -> Result<(), Reply> {
        match query.kinds.first() {
            Some(&kind) if !query.pattern.is_generic => {
                self.object(kind, &query.pattern.stem, Authority::DSP)
            }
            _ => self.qmgr(Authority::DSP),
        }
    }

    fn define(self, target: &Target, like: Option<&str>, replace: bool) -> Result<(), Reply> {
        let (Target { kind, name }, qmgr) = (target, &self.0.qmgr);
        if is_private(name) {
            let text = "Names that start with SYSTEM.PRIVATE. are the queue manager's own.";
            return Err(Reply::refusal(text));
        }
        let is_replaced = replace && qmgr.definition(*kind, name).is_some();
        self.object(*kind, name, if is_replaced { Authority::CHG } else { Authority::CRT })?;
        let Some(like) = like else { return Ok(()) };
        self.object(*kind, like, Authority::DSP)?;
        let mut copied = qmgr.definition(*kind, like).into_iter().flat_map(|it| it.attributes);
        copied.try_for_each(|(id, value)| self.attribute(target, id, &value))
    }

    fn change(self, target: &Target, change: &Change) -> Result<(), Reply> {
        // It sends to any destination by a transmission queue on which its users need nothing.
        if target.kind == Kind::RemoteQueue {
            self.qmgr(Authority::CHG)?;
        }
        change.values.iter().try_for_each(|(attribute, value)| match attribute.id {
            CHLAUTH => self.administrator("switch channel rules on or off"),
            // It decides the attributes of other users' queues.
            ONDEMAND => self.administrator("choose which queues are made on demand"),
            id => self.attribute(target, id, value),
        })
    }

    fn attribute(self, target: &Target, id: AttributeId, value: &Value) -> Result<(), Reply> {
        let is_set = *value != Value::Text(Default::default());
        let is_inherited =
            target.kind == Kind::ModelQueue || target.name.starts_with("SYSTEM.DEFAULT.");
        if is_set && is_inherited && [STREAMQ, EXPIRYQ].contains(&id) {
            self.administrator("send elsewhere the messages of queues that others will make")?;
        }
        // A swing takes the queue's messages. With CAPEXPRY, so does an expiry queue.
        let takes = id == SWINGTO || (id == EXPIRYQ && target.kind != Kind::QueueManager);
        if takes && is_set {
            self.object(target.kind, &target.name, Authority::GET)?;
        }
        if let (STREAMQ, Value::Text(name)) = (id, value)
            && !name.is_empty()
        {
            // The copies are as good as a browse. IBM MQ asks only for the CHG.
            self.object(target.kind, &target.name, Authority::BROWSE)?;
            self.object(Kind::LocalQueue, name, Authority::CHG)?;
        }
        // Some name another object, which the queue manager will then use.
        match value {
            Value::Text(name) if name.is_empty() => Ok(()),
            Value::Text(name) if OUTLETS.contains(&id) => self.put(name),
            // A trigger message carries the process's attributes.
            Value::Text(name) if id == PROCESS => self.object(Kind::Process, name, Authority::INQ),
            _ => Ok(()),
        }
    }
}
