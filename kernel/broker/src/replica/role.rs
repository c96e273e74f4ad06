//! The states that a machine goes through in one IPL. Nothing here does I/O.

use core::cell::Cell;

use super::report::{Stage, Tier};

#[derive(Default)]
pub struct Role {
    pub stage: Cell<Stage>,
    pub intake: Cell<Intake>,
    service: Cell<Service>,
    pub standby: Cell<Standby>,
    pub ticks_without_stream: Cell<u64>,
    pub ticks_without_flush: Cell<u64>,
    /// What the partner last said of this volume, as the leader.
    pub was_in_sync: Cell<bool>,
    pub wants_dr_secondary: Cell<bool>,
    /// A stream cannot begin until the leader has given the standby up, and begun an epoch.
    pub wants_new_epoch: Cell<bool>,
    pub wants_ipl: Cell<bool>,
}

impl Role {
    pub fn service(&self) -> Service {
        self.service.get()
    }

    /// Never back: a stop may overtake the governor at any await, and must not be undone.
    pub fn advance(&self, service: Service) {
        self.service.update(|before| before.max(service));
    }
}

/// Whether this machine takes a stream. A takeover bars streams, so that its log stands still.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intake {
    #[default]
    Idle,
    Following(Tier),
    /// A takeover is waiting for the stream to end.
    Ending(Tier),
    Barred,
}

impl Intake {
    pub fn tier(self) -> Option<Tier> {
        if let Self::Following(tier) | Self::Ending(tier) = self { Some(tier) } else { None }
    }

    pub fn bar(self) -> Self {
        self.tier().map_or(Self::Barred, Self::Ending)
    }

    pub fn end_stream(self) -> Self {
        if matches!(self, Self::Following(_)) { Self::Idle } else { Self::Barred }
    }
}

/// Whether applications are welcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    #[default]
    Withheld,
    /// A new leader serves from this tick on, or sooner if its standby is in sync.
    DueBy(u64),
    /// IPL is readying the machine.
    Starting,
    Open,
    Closed,
    /// Closed so that the partner may lead.
    HandedOver,
}

/// The leader's view of it, with its volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standby {
    /// The leader confirms alone.
    #[default]
    Absent,
    /// Commits wait for its flushes. The witness may or may not name it.
    Awaited(u64),
    /// It also has all that was confirmed, and the witness knows.
    InSync(u64),
}

impl Standby {
    pub fn awaited(self) -> Option<u64> {
        if let Self::Awaited(volume) | Self::InSync(volume) = self { Some(volume) } else { None }
    }

    pub fn is_in_sync(self) -> bool {
        matches!(self, Self::InSync(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_takeover_waits_for_the_stream_and_lets_no_other_begin() {
        let following = Intake::Following(Tier::Dr);
        assert_eq!(following.end_stream(), Intake::Idle);
        assert_eq!(following.bar().tier(), Some(Tier::Dr));
        assert_eq!([following.bar().end_stream(), Intake::Idle.bar()], [Intake::Barred; 2]);
    }

    #[test]
    fn a_takeover_that_ends_after_a_stop_opens_no_doors() {
        let role = Role::default();
        for service in [Service::Closed, Service::DueBy(7), Service::Starting, Service::Open] {
            role.advance(service);
            assert_eq!(role.service(), Service::Closed);
        }
    }
}
