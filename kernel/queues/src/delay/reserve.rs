//! The pool that puts leave while any message is delayed, so that a full volume still drains.
//!
//! A move copies its message before the original's records can be freed. Any queue's moves may use
//! the first part of the reserve. The rest is for a queue whose getters would otherwise have too
//! little to take, since only their gets are sure to give it back.

use core::task::{Poll, Waker, ready};

use highbar_store::layout::ObjectId;
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::page::PAGE_FILL_BYTES;

use crate::admission::demand::Demand;
use crate::catalog::Queue;
use crate::lane::Lane;
use crate::{Qmgr, Reason};

/// In each part: enough to empty a run, which then comes back.
const STEP_RECORDS: u64 = 2 * RUN_PAGES_MAX as u64;
/// So many queues can each be given a first message, though nobody takes it.
const QUEUES_MAX: usize = 64;
/// A page, and what admission allows for the index of a lane that has one to file.
const FIRST_MESSAGE_RECORDS: u64 = 26;
/// A queue that has a getter, and fewer messages than this, may use all of the reserve.
const SUPPLY_MESSAGES: u64 = 256;

/// What to ask the pool for, so that so many records are left.
#[inline]
pub fn keeping(demand: Demand, records: u64) -> Demand {
    Demand { stored_bytes: demand.stored_bytes + records as usize * PAGE_FILL_BYTES, ..demand }
}

impl Qmgr {
    /// No message that can be moved is longer than a unit of work.
    fn records_to_move(&self, queue: &Queue, bytes: u64) -> u64 {
        let pages = bytes.min(self.0.limits.unit_bytes as u64) / PAGE_FILL_BYTES as u64 + 1;
        // What is in SWBs needs room for two checkpoints' copies besides.
        let pages = if queue.width.uses_swbs() { 4 * pages } else { pages };
        pages + self.0.store.indexes.records_above(pages)
    }

    /// For a waiting message of at most so many bytes.
    pub(super) fn keep_room_to_move(&self, queue: &Queue, bytes: u64) {
        let records = self.records_to_move(queue, bytes);
        self.0.delays.longest_records.update(|longest| longest.max(records));
    }

    #[inline]
    pub(crate) fn records_kept_for_moves(&self) -> u64 {
        let delays = &self.0.delays;
        if delays.longest_records.get() == 0 {
            return 0;
        }
        let queues = delays.schedules.borrow().queues.len();
        // A unit of work may hold a delayed message that no schedule has yet.
        if queues == 0 && self.0.admission.promised().lanes == 0 {
            delays.longest_records.set(0);
            return 0;
        }
        let first_messages = queues.min(QUEUES_MAX) as u64 * FIRST_MESSAGE_RECORDS;
        2 * STEP_RECORDS + first_messages + delays.longest_records.get()
    }

    /// A delayed put also needs whatever it adds to the reserve.
    pub(crate) fn poll_pool_for_delay(
        &self,
        queue: ObjectId,
        demand: Demand,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        let records = {
            let catalog = self.0.catalog.borrow();
            let queue = catalog.queue(queue).ok_or(Reason::QueueDeleted)?;
            self.records_to_move(queue, demand.stored_bytes as u64)
        };
        let longest = &self.0.delays.longest_records;
        let kept = match self.records_kept_for_moves() {
            0 => 2 * STEP_RECORDS + records,
            kept => kept + records.saturating_sub(longest.get()),
        };
        ready!(self.poll_pool(keeping(demand, kept), waker))?;
        longest.update(|longest| longest.max(records));
        Poll::Ready(Ok(()))
    }

    /// Nothing needs a sort, so it neither waits for room nor takes any of the reserve.
    pub(super) fn check_pool_for_sort(&self, demand: Demand) -> Result<(), Reason> {
        let has_room = self.pool_has_room(keeping(demand, self.records_kept_for_moves()));
        if has_room { Ok(()) } else { Err(Reason::StorageMediumFull) }
    }

    /// The part that only a queue whose getters have little left may use.
    pub(crate) fn records_kept_for_wanted_moves(&self) -> u64 {
        self.records_kept_for_moves().saturating_sub(STEP_RECORDS)
    }

    pub(super) fn poll_pool_for_move(
        &self,
        queue: ObjectId,
        demand: Demand,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        let is_wanting = |queue: &Queue| {
            let supply: u64 = queue.ready_lanes().map(Lane::depth_to_come).sum();
            supply < if queue.counts.input_handles > 0 { SUPPLY_MESSAGES } else { 1 }
        };
        let kept = match self.0.catalog.borrow().queue(queue).is_some_and(is_wanting) {
            true => 0,
            false => self.records_kept_for_wanted_moves(),
        };
        self.poll_pool(keeping(demand, kept), waker)
    }
}
