//! Swept messages that the disk will not give back for now.
//!
//! They keep their place, so a getter that comes to them waits. No ECB or memory is held meanwhile:
//! the monitor has each read made again once a second. Only an operator has them passed over.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ops::Range;

use highbar_runtime::console::Console;
use highbar_runtime::ecb::{Duration, Instant};
use highbar_store::layout::{LaneId, LaneKey, ObjectId, Position};
use highbar_store::{BRIEF_PATIENCE, Damage};

use crate::calls::route::Route;
use crate::catalog::{Life, Queue};
use crate::lane::Lane;
use crate::{Lease, OpenOptions, Qmgr};

/// The command that gives up.
pub const GIVE_UP: &str = "RESET QMGR TYPE(UNREADABLE)";
const UNATTENDED_PATIENCE: Duration = Duration::from_secs(60);

/// A run or an index node whose read has failed.
pub struct Failure {
    pub positions: Range<Position>,
    /// Where to try again.
    pub from: Position,
    pub first: Damage,
    pub records: Vec<u64>,
    /// Under a node, the most that there can be.
    pub messages: u64,
}

struct Stall {
    failure: Failure,
    since: Instant,
    is_being_retried: bool,
    has_failed_again: bool,
}

/// By lane and first position.
#[derive(Default)]
pub struct Stalls(RefCell<BTreeMap<StallKey, Stall>>);

pub type StallKey = (LaneKey, Position);

impl Stalls {
    pub fn covers(&self, key: LaneKey, position: Position) -> bool {
        let stalls = self.0.borrow();
        let mut earlier = stalls.range((key, Position::default())..=(key, position));
        earlier.any(|(_, stall)| position < stall.failure.positions.end)
    }

    pub fn has_any_on(&self, queue: ObjectId) -> bool {
        let first = (LaneKey { queue, lane: LaneId::new(0, false) }, Position::default());
        self.0.borrow().range(first..).next().is_some_and(|((key, _), _)| key.queue == queue)
    }

    fn messages_of(&self, queue: ObjectId) -> u64 {
        let stalls = self.0.borrow();
        let of_queue = stalls.iter().filter(|((key, _), _)| key.queue == queue);
        of_queue.map(|(_, stall)| stall.failure.messages).sum()
    }

    /// Whether a partner's copy of the lane would serve better than more waiting.
    pub fn is_long_unreadable(&self, lane: LaneKey, now: Instant) -> bool {
        let stalls = self.0.borrow();
        let mut of_lane = stalls.iter().filter(|((key, _), _)| *key == lane);
        of_lane.any(|(_, stall)| now - stall.since >= BRIEF_PATIENCE)
    }

    /// If it has not failed again, it has been read or given up, or its messages have gone.
    pub fn end_retry(&self, key: StallKey, console: &Console) {
        let stalls = &mut *self.0.borrow_mut();
        let stall = stalls.get_mut(&key).expect("only its retry ends it");
        stall.is_being_retried = false;
        if !stall.has_failed_again {
            let record = stall.failure.first.record;
            console.say(id!("HBAR0205I"), format!("gets no longer wait for record {record}"));
            stalls.remove(&key);
        }
    }
}

/// Messages that no getter can have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Withheld {
    /// They are in the depth, and getters wait for them.
    pub unreadable: u64,
    /// They are not, and getters pass over them.
    pub damaged: u64,
}

impl Qmgr {
    pub(crate) fn note_failed_read(&self, lane: LaneKey, failure: Failure) {
        let (stalls, key) = (&mut *self.0.stalls.0.borrow_mut(), (lane, failure.positions.start));
        let known = stalls.get(&key).map(|known| (known.since, known.is_being_retried));
        if known.is_none() {
            let text = format!(
                "{}. It is tried again every second, and gets wait for it. If it never reads \
                 again, {GIVE_UP} passes over its messages",
                failure.first
            );
            self.0.console.say(id!("HBAR0204E"), text);
        }
        let (since, is_being_retried) = known.unwrap_or((self.0.ecbs.now(), false));
        stalls.insert(key, Stall { failure, since, is_being_retried, has_failed_again: true });
    }

    pub(crate) fn retry_failed_reads(&self) {
        for (key, stall) in self.0.stalls.0.borrow_mut().iter_mut() {
            if !core::mem::replace(&mut stall.is_being_retried, true) {
                stall.has_failed_again = false;
                self.0.unsweeper.request_retry(*key, stall.failure.from);
            }
        }
    }

    /// Whether a read of some part of the message has failed, and is being tried again.
    pub fn is_unreadable(&self, lease: &Lease) -> bool {
        let (stalls, key) = (self.0.stalls.0.borrow(), lease.key);
        let [start, end] = [lease.number, lease.number + 1].map(Position::start_of);
        let mut earlier = stalls.range((key, Position::default())..(key, end));
        earlier.any(|(_, stall)| start < stall.failure.positions.end)
    }

    /// Those for which gets now wait.
    pub fn unreadable_records(&self) -> Vec<u64> {
        let stalls = self.0.stalls.0.borrow();
        stalls.values().flat_map(|stall| stall.failure.records.iter().copied()).collect()
    }

    /// Until the next IPL, those of them that still cannot be read count as damaged. Returns how
    /// many there are.
    pub fn give_up_unreadable(&self) -> usize {
        let records = self.unreadable_records();
        records.iter().for_each(|record| self.0.store.volume.give_up(*record));
        self.retry_failed_reads();
        records.len()
    }

    /// To run beside reads that IPL makes before an operator can enter a command.
    pub async fn give_up_unattended<T>(&self) -> T {
        loop {
            self.0.ecbs.sleep_for(UNATTENDED_PATIENCE).await;
            self.give_up_unreadable();
        }
    }

    pub(crate) fn withheld_on(&self, queue: &Queue) -> Withheld {
        Withheld {
            unreadable: self.0.stalls.messages_of(queue.id).min(queue.held_messages()),
            damaged: queue.lanes.values().map(Lane::damaged_messages).sum(),
        }
    }

    /// Of the queue that a getter of this name would have.
    pub fn withheld_from(&self, name: &str) -> Withheld {
        let catalog = self.0.catalog.borrow();
        let route = Route::resolve(&catalog, &self.ctka().qmname, name, OpenOptions::BROWSE);
        let queue = route.ok().and_then(|route| catalog.queue(route.queue));
        queue.map(|queue| self.withheld_on(queue)).unwrap_or_default()
    }

    /// How many records of the table IPL has left out, at most. Nothing waits for them, and only a
    /// salvage takes them off the volume.
    pub fn damaged_records(&self) -> u64 {
        let catalog = self.0.catalog.borrow();
        catalog.table.lane.and_then(|key| catalog.lane(key)).map_or(0, Lane::damaged_messages)
    }

    /// Each queue that has any, private ones too. No such queue sleeps. The table's
    /// damage is left to [`Self::damaged_records`].
    pub fn withheld(&self) -> Vec<(Rc<str>, Withheld)> {
        let catalog = self.0.catalog.borrow();
        let queues = catalog.queues().filter(|queue| queue.life != Life::Deleted);
        let table = catalog.table.lane.map(|lane| lane.queue);
        let counted = queues.map(|queue| match self.withheld_on(queue) {
            withheld if Some(queue.id) == table => (queue, Withheld { damaged: 0, ..withheld }),
            withheld => (queue, withheld),
        });
        let some = counted.filter(|(_, withheld)| *withheld != Withheld::default());
        some.map(|(queue, withheld)| (queue.name.clone(), withheld)).collect()
    }

    /// Whether a checkpoint or a sweep waits for a record that cannot be read.
    pub fn filing_awaits_read(&self) -> bool {
        self.0.store.volume.holds_up_filing()
    }

    /// In a word, why some message cannot be had.
    pub fn media_trouble(&self) -> Option<&'static str> {
        if self.filing_awaits_read() || !self.0.stalls.0.borrow().is_empty() {
            return Some("UNREADABLE");
        }
        let closes_security = self.damaged_records() > 0 && self.security_digest().is_none();
        (closes_security || self.has_lost_objects() || !self.withheld().is_empty())
            .then_some("DAMAGED")
    }
}
