//! How many connections there may be: MAXCHL, and a channel's MAXINST and MAXINSTC.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::fmt;
use core::net::IpAddr;

use highbar_queues::{Kind, attribute};

use super::{CONNECTIONS_MAX, Identity, Origin, Registry};

/// So many connections that only give commands are let in whatever the limits say, because the
/// operator must be able to see who has used them up.
const RESERVED_MAX: usize = 8;

/// The connections that one limit counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    QueueManager,
    Channel(Rc<str>),
    Client(Rc<str>, IpAddr),
}

impl Scope {
    fn all_of(origin: &Origin) -> impl Iterator<Item = Self> + use<> {
        let client = origin.host().map(|host| Self::Client(origin.channel.clone(), host));
        [Self::QueueManager, Self::Channel(origin.channel.clone())].into_iter().chain(client)
    }

    fn covers(&self, origin: &Origin) -> bool {
        match self {
            Self::QueueManager => true,
            Self::Channel(channel) => *channel == origin.channel,
            Self::Client(channel, host) => {
                *channel == origin.channel && Some(*host) == origin.host()
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub scope: Scope,
    pub connections_max: usize,
    /// False if it is all that the machine has room for.
    pub can_be_raised: bool,
}

impl fmt::Display for Limit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let most = self.connections_max;
        match &self.scope {
            Scope::QueueManager if !self.can_be_raised => {
                write!(out, "this machine's limit of {most} connections")
            }
            Scope::QueueManager => write!(out, "the queue manager's MAXCHL({most}) (MaxChannels)"),
            Scope::Channel(channel) => write!(out, "MAXINST({most}) of channel {channel}"),
            Scope::Client(channel, host) => {
                write!(out, "MAXINSTC({most}) of channel {channel} for {host}")
            }
        }
    }
}

impl Registry {
    /// As the definitions are now.
    pub fn limit(&self, scope: Scope) -> Limit {
        let channel = |name| self.0.security.rules().channel(name);
        let set = match &scope {
            Scope::QueueManager => (self.0.qmgr.definition(Kind::QueueManager, ""))
                .and_then(|qmgr| qmgr.number(attribute::MAXCHL)?.try_into().ok()),
            Scope::Channel(name) => channel(name).map(|it| it.instances_max as usize),
            Scope::Client(name, _) => channel(name).map(|it| it.instances_per_client_max as usize),
        };
        let capacity = self.0.capacity.get().min(CONNECTIONS_MAX);
        let set = set.filter(|set| *set < capacity);
        Limit { scope, connections_max: set.unwrap_or(capacity), can_be_raised: set.is_some() }
    }

    /// The queue manager's limit and every other that is set and counts a connection, with how
    /// many it counts.
    pub fn limits_in_use(&self) -> Vec<(Limit, usize)> {
        let mut counts = BTreeMap::from([(Scope::QueueManager, 0)]);
        for record in self.0.connections.borrow().values().filter(|record| !record.is_reserved) {
            Scope::all_of(&record.identity.origin)
                .for_each(|scope| *counts.entry(scope).or_default() += 1);
        }
        let limits = counts.into_iter().map(|(scope, count)| (self.limit(scope), count));
        limits
            .filter(|(limit, _)| limit.can_be_raised || limit.scope == Scope::QueueManager)
            .collect()
    }

    /// Returns whether the connection takes a reserved place.
    pub(super) fn admit(&self, identity: &Identity) -> Result<bool, Limit> {
        let connections = self.0.connections.borrow();
        let is_reserved = identity.is_commands_only
            && identity.origin.is_operator
            && self.0.reserved.get() < RESERVED_MAX;
        for limit in Scope::all_of(&identity.origin).map(|scope| self.limit(scope)) {
            let counted = || {
                let ordinary = connections.values().filter(|record| !record.is_reserved);
                ordinary.filter(|record| limit.scope.covers(&record.identity.origin)).count()
            };
            // A limit of zero closes a channel to everybody, as in MQ.
            if limit.connections_max == 0
                || !is_reserved
                    && connections.len() >= limit.connections_max
                    && counted() >= limit.connections_max
            {
                return Err(limit);
            }
        }
        Ok(is_reserved)
    }
}
