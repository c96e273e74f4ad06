//! Checks what a connected client asks for against the authority records.

use alloc::rc::Rc;
use alloc::string::String;
use core::fmt::{self, Display};
use core::net::SocketAddr;

use highbar_queues::attribute::is_temporary;
use highbar_queues::{AttributeId, Definition, Kind, OpenOptions, Reason, Value};
use highbar_store::layout::definition::NAME_BYTES_MAX;

use super::{Authority, ObjectType, Security};

/// Of a dynamic queue: the user who made it.
const CREATOR: AttributeId = AttributeId(71);

/// Whose authority a connection or a command has.
#[derive(Clone, Debug)]
pub struct Caller {
    pub user: Rc<str>,
    pub channel: Rc<str>,
    pub address: Option<SocketAddr>,
    /// It is the console, or it connected while no user was defined.
    pub(super) is_trusted: bool,
}

impl Caller {
    pub fn console() -> Self {
        Self { user: "console".into(), is_trusted: true, ..Self::nobody() }
    }

    /// Of a connection that has not been admitted. No record can name it.
    pub fn nobody() -> Self {
        Self { user: Rc::default(), channel: Rc::default(), address: None, is_trusted: false }
    }

    /// Marks a model, so that the queue made from it is this user's own.
    pub fn own(&self, model: Definition) -> Definition {
        if self.is_trusted { model } else { model.with(CREATOR, Value::Text((*self.user).into())) }
    }
}

impl Display for Caller {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.address {
            Some(address) => write!(out, "user {} at {address} on {}", self.user, self.channel),
            None => out.write_str("the console"),
        }
    }
}

/// Why something was refused. It has been logged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code} MQRC_NOT_AUTHORIZED: {0}", code = Self::REASON)]
pub struct Denial(pub(super) String);

impl Denial {
    pub const REASON: u32 = 2035;
}

impl Security {
    pub fn is_administrator(&self, who: &Caller) -> bool {
        who.is_trusted || self.rules().is_administrator(&who.user)
    }

    pub fn authority(&self, who: &Caller, object_type: ObjectType, name: &str) -> Authority {
        if self.is_administrator(who) {
            return Authority::all();
        }
        // No object has so long a name, and a client's could make each profile slow to match.
        let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
        let granted = self.rules().authority(&who.user, object_type, name);
        let queue = self.0.qmgr.definition(Kind::LocalQueue, name);
        let is_creator = object_type == ObjectType::Queue
            && queue.is_some_and(|queue| queue.text(CREATOR) == Some(&who.user));
        if is_creator { granted | Authority::ALLMQI | Authority::ALLADM } else { granted }
    }

    /// `name` is empty for the queue manager. The object need not exist.
    pub fn check(
        &self,
        who: &Caller,
        object_type: ObjectType,
        name: &str,
        needed: Authority,
    ) -> Result<(), Denial> {
        // Such a queue would get the messages of clients that spell another queue's name so.
        if needed.contains(Authority::CRT) && self.0.qmgr.queue_name(name) != name {
            self.check_administrator(who, "make an object whose name is an address of another")?;
        }
        let missing = needed - self.authority(who, object_type, name);
        if missing.is_empty() {
            return Ok(());
        }
        let name = name[..name.floor_char_boundary(NAME_BYTES_MAX)].escape_debug();
        let object = match object_type {
            ObjectType::QueueManager => "QMGR".into(),
            _ => format!("{}({name})", object_type.keyword()),
        };
        Err(self.deny(who, format_args!("lacks {missing} authority on {object}")))
    }

    /// For what would let anyone who may do it gain any other authority.
    pub fn check_administrator(&self, who: &Caller, deed: &str) -> Result<(), Denial> {
        match self.is_administrator(who) {
            true => Ok(()),
            false => Err(self.deny(who, format_args!("must be in group mqm to {deed}"))),
        }
    }

    pub fn check_open(&self, who: &Caller, name: &str, how: OpenOptions) -> Result<(), Denial> {
        if self.is_administrator(who) {
            return Ok(());
        }
        let (names, needed) = (self.0.qmgr.guarded_names(name), Authority::to_open(how));
        names.iter().try_for_each(|name| self.check(who, ObjectType::Queue, name, needed))
    }

    /// Takes a deleted user's permanent dynamic queues from it, so that a later user of the same
    /// name does not own them. Temporary ones end with their connections.
    pub(super) async fn disown(&self, user: &str) -> Result<(), Reason> {
        let qmgr = &self.0.qmgr;
        for name in qmgr.queues_with(CREATOR, |creator| creator.text() == Some(user)) {
            let is_owned = |it: &Definition| it.text(CREATOR) == Some(user) && !is_temporary(it);
            if let Some(mut queue) = qmgr.definition(Kind::LocalQueue, &name).filter(is_owned) {
                queue.attributes.remove(&CREATOR);
                qmgr.define(queue).await?;
            }
        }
        Ok(())
    }

    fn deny(&self, who: &Caller, lack: impl Display) -> Denial {
        let text = format_args!("{} MQRC_NOT_AUTHORIZED: {who} {lack}", Denial::REASON);
        self.log(id!("SECU0003W"), text);
        Denial(format!("user {} {lack}", who.user))
    }
}
