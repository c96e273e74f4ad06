//! What an application may learn of an object, or do to it, other than put and get.

use alloc::rc::Rc;
use alloc::vec::Vec;

use highbar_queues::{Definition, Destination, Kind, OpenOptions};
use serde::Deserialize;

use super::{LocalSession, Session};
use crate::security::{Authority, Denial, ObjectType};

/// What a program means to do with the context of its messages.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ContextUse {
    PassId,
    PassAll,
    SetId,
    SetAll,
}

impl ContextUse {
    /// The authority for it, and the greater ones that will also do.
    fn authorities(self) -> (Authority, Authority) {
        match self {
            Self::PassId => {
                (Authority::PASSID, Authority::PASSALL | Authority::SETID | Authority::SETALL)
            }
            Self::PassAll => (Authority::PASSALL, Authority::SETALL),
            Self::SetId => (Authority::SETID, Authority::SETALL),
            Self::SetAll => (Authority::SETALL, Authority::empty()),
        }
    }
}

impl LocalSession {
    /// The object, of one of these `kinds`, that an MQINQ, an MQSET or a deletion is for.
    pub fn object(
        &self,
        kinds: &[Kind],
        name: &str,
        needed: Authority,
    ) -> Result<Option<Definition>, Denial> {
        let Session { system, caller, .. } = &self.session;
        system.security.check(caller, ObjectType::of(kinds[0]), name, needed)?;
        Ok(kinds.iter().find_map(|&kind| system.qmgr.definition(kind, name)))
    }

    /// Any authority with which a program could open the queue.
    pub fn check_any_use(&self, queue: &str) -> Result<(), Denial> {
        let Session { system, caller, .. } = &self.session;
        let any = Authority::PUT | Authority::GET | Authority::BROWSE | Authority::SET;
        if system.security.authority(caller, ObjectType::Queue, queue).intersects(any) {
            return Ok(());
        }
        system.security.check(caller, ObjectType::Queue, queue, Authority::INQ)
    }

    /// For an MQOPEN: the queues that a name leads through, and where it leads if that is remote.
    pub fn resolve(
        &self,
        name: &str,
        uses: &[ContextUse],
    ) -> Result<(Vec<Rc<str>>, Option<Destination>), Denial> {
        let Session { system, caller, .. } = &self.session;
        let names = system.qmgr.guarded_names(name);
        names.first().map_or(Ok(()), |name| self.check_any_use(name))?;
        for name in &names {
            let held = system.security.authority(caller, ObjectType::Queue, name);
            let wanted = uses.iter().map(|it| it.authorities());
            let lacked = wanted.filter(|(_, greater)| !held.intersects(*greater));
            let needed = lacked.map(|(needed, _)| needed).collect();
            system.security.check(caller, ObjectType::Queue, name, needed)?;
        }
        let opened = system.qmgr.open(name, OpenOptions::OUTPUT);
        Ok((names, opened.ok().and_then(|it| it.destination().cloned())))
    }
}
