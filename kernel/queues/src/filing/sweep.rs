//! The sweeper: it frees MQM from MQMSWPL down to MQMSWPT, or further for someone who waits.
//!
//! Checkpointed persistent messages are dropped with no I/O, as the checkpoint's copy is also the
//! swept copy. Newer ones wait for a checkpoint. Nonpersistent ones are filed first.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::task::{Poll, Waker};

use highbar_runtime::ecb::{WaitList, defer, wait_for};
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::{LaneKey, ObjectId, RECORD_BYTES};
use highbar_store::{Fault, Filing, LaneChanges};

use crate::Qmgr;
use crate::catalog::{Catalog, Queue};

pub const SWEEP_ECBS: usize = 4;
/// How many seconds of gets a queue keeps in memory.
const KEEP_S: u64 = 10;
/// What a queue keeps for a reader whose rate is not known yet.
const KEPT_ENTRIES_MIN: usize = 4 * RUN_PAGES_MAX;
/// How much one ECB frees or files before it looks at the other queues again.
const STEP_ENTRIES_MAX: usize = 32 * RUN_PAGES_MAX;
/// A longer round is seen through, since a plan visits every queue and a step may free one entry.
const REPLANNED_QUEUES_MAX: usize = 64;

#[derive(Default)]
pub struct Sweeper {
    active: Cell<bool>,
    /// The queues still to visit in this round, largest surplus last.
    round: RefCell<Vec<ObjectId>>,
    /// Being filed, and so as good as free.
    filing_entries: Cell<usize>,
    /// Queues whose getters were busy at the monitor's last tick.
    busy_queues: Cell<usize>,
    /// Queues that must be brought down to their own limits.
    overweight: RefCell<BTreeSet<ObjectId>>,
    idle_ecbs: WaitList,
}

impl Sweeper {
    pub fn note_busy_queues(&self, count: usize) {
        self.busy_queues.set(count);
    }
}

enum Step {
    Dropped,
    File { changes: Box<LaneChanges>, entries: usize },
}

/// Depth alone would sweep a busy queue and then read the same messages straight back.
fn kept_entries(get_bytes_per_s: u64, has_readers: bool, share_entries: usize) -> usize {
    let for_rate = (get_bytes_per_s.saturating_mul(KEEP_S) / RECORD_BYTES as u64) as usize;
    for_rate.max(if has_readers { KEPT_ENTRIES_MIN } else { 0 }).min(share_entries)
}

impl Qmgr {
    /// All queues together keep at most half of MQMSWPT, so that the sweeper can reach it.
    pub(crate) fn kept_entries(&self, queue: &Queue) -> usize {
        let share =
            self.0.limits.sweep_target_entries / 2 / self.0.sweeper.busy_queues.get().max(1);
        let share = self.paging_entries_max(queue).map_or(share, |most| share.min(most / 2));
        kept_entries(queue.get_bytes_per_s(), queue.has_readers(), share)
    }

    pub(crate) fn review_weight(&self, queue: &Queue) {
        if self.paging_entries_max(queue).is_some_and(|most| queue.resident_entries() > most) {
            self.0.sweeper.overweight.borrow_mut().insert(queue.id);
            self.review_sweep();
        }
    }

    pub(crate) fn review_sweep(&self) {
        let sweeper = &self.0.sweeper;
        let pressed = self.0.mqm.committed() > self.0.limits.sweep_level_entries
            || self.0.admission.shortage_entries() > 0;
        sweeper.active.update(|active| active || pressed);
        if sweeper.active.get() || !self.0.sweeper.overweight.borrow().is_empty() {
            sweeper.idle_ecbs.wake_all();
        }
    }

    /// One of the sweeper's ECBs.
    pub(crate) async fn sweep(&self) -> Result<(), Fault> {
        let (store, sweeper) = (&self.0.store, &self.0.sweeper);
        loop {
            if let Step::File { changes, entries } =
                wait_for(|waker| self.poll_sweep_step(waker)).await
            {
                let (key, mut filing) = (changes.tree.key, Filing::new(store));
                let filed = filing.file_lane(*changes).await?;
                let freed = filing.finish().await?;
                let catalog = &mut *self.0.catalog.borrow_mut();
                catalog.change_lane(key, |lane| lane.finish_filing(&filed));
                store.retire(freed);
                self.0.compactor.consider(key, filed.index);
                sweeper.filing_entries.update(|filing| filing - entries);
                if let Some(queue) = catalog.queue_mut(key.queue).filter(|queue| queue.depth() == 0)
                {
                    queue.counts.aborted_sweeps += 1;
                }
                if sweeper.active.get() {
                    sweeper.round.borrow_mut().push(key.queue);
                }
            }
            self.review_memory();
            defer().await;
        }
    }

    fn excess_entries(&self) -> usize {
        let for_waiters = self.0.mqm.capacity().saturating_sub(self.0.admission.shortage_entries());
        self.0.mqm.committed().saturating_sub(self.0.limits.sweep_target_entries.min(for_waiters))
    }

    fn poll_sweep_step(&self, waker: &Waker) -> Poll<Step> {
        if let Some(step) = self.sweep_overweight() {
            return Poll::Ready(step);
        }
        let sweeper = &self.0.sweeper;
        sweeper.active.set(sweeper.active.get() && self.excess_entries() > 0);
        let wanted = self.excess_entries().saturating_sub(sweeper.filing_entries.get());
        if !sweeper.active.get() || wanted == 0 {
            return sweeper.idle_ecbs.wait(waker);
        }
        let catalog = &mut *self.0.catalog.borrow_mut();
        let mut step = self.continue_round(catalog, wanted, true);
        if step.is_none() {
            self.plan_round(catalog, true);
            step = self.continue_round(catalog, wanted, true);
        }
        if step.is_none() && sweeper.filing_entries.get() == 0 {
            if self.0.load.get().unfiled_persistent_entries > 0 {
                self.0.checkpoints.request_unless_running();
            } else if self.0.admission.shortage_entries() > 0 {
                step = self.take_what_readers_keep(catalog, wanted);
            } else {
                sweeper.active.set(false);
            }
        }
        step.map_or_else(|| sweeper.idle_ecbs.wait(waker), Poll::Ready)
    }

    /// Takes a step for a queue that is above its own limit, however much of MQM is free.
    fn sweep_overweight(&self) -> Option<Step> {
        let (catalog, mut step) = (&mut *self.0.catalog.borrow_mut(), None);
        self.0.sweeper.overweight.borrow_mut().retain(|&id| {
            let queue = catalog.awake_queue(id);
            let most = queue.and_then(|queue| self.paging_entries_max(queue));
            let Some((queue, most)) = queue.zip(most) else { return false };
            let excess = queue.resident_entries().saturating_sub(most);
            if step.is_some() || excess == 0 {
                return excess > 0;
            }
            let has_unfiled = queue.unfiled_entries() > 0;
            let needs_checkpoint =
                queue.lanes.values().any(|lane| lane.load().unfiled_persistent_entries > 0);
            step = self.sweep_queue(catalog, id, excess, true);
            if step.is_none() && needs_checkpoint {
                self.0.checkpoints.request_unless_running();
            }
            step.is_some() || has_unfiled
        });
        step
    }

    /// The last resort, when someone waits and no queue has a surplus.
    fn take_what_readers_keep(&self, catalog: &mut Catalog, wanted: usize) -> Option<Step> {
        self.plan_round(catalog, false);
        self.continue_round(catalog, wanted, false).or_else(|| {
            let indexes = &self.0.store.indexes;
            (indexes.cached_entries() > 0).then(|| {
                indexes.evict_all();
                Step::Dropped
            })
        })
    }

    fn surplus_entries(&self, queue: &Queue, spare_readers: bool) -> usize {
        let kept = if spare_readers { self.kept_entries(queue) } else { 0 };
        queue.resident_entries().saturating_sub(kept)
    }

    fn plan_round(&self, catalog: &Catalog, spare_readers: bool) {
        let surpluses =
            catalog.queues().map(|queue| (self.surplus_entries(queue, spare_readers), queue.id));
        let mut surpluses: Vec<_> = surpluses.filter(|(surplus, _)| *surplus > 0).collect();
        surpluses.sort_unstable();
        *self.0.sweeper.round.borrow_mut() = surpluses.into_iter().map(|(_, id)| id).collect();
    }

    /// Stays with a queue for as long as it yields something.
    fn continue_round(
        &self,
        catalog: &mut Catalog,
        wanted: usize,
        spare_readers: bool,
    ) -> Option<Step> {
        let mut round = self.0.sweeper.round.borrow_mut();
        loop {
            let step = self.sweep_queue(catalog, *round.last()?, wanted, spare_readers);
            if step.is_some() {
                if wanted <= STEP_ENTRIES_MAX && round.len() <= REPLANNED_QUEUES_MAX {
                    // This sweep is nearly over, and by the next the surpluses will have changed.
                    round.clear();
                }
                return step;
            }
            round.pop();
        }
    }

    fn sweep_queue(
        &self,
        catalog: &mut Catalog,
        id: ObjectId,
        wanted: usize,
        spare_readers: bool,
    ) -> Option<Step> {
        // One that has fallen asleep since the round was planned has no pages.
        catalog.awake_queue(id)?;
        let queue = catalog.queue_mut(id)?;
        let wanted = wanted.min(self.surplus_entries(queue, spare_readers)).min(STEP_ENTRIES_MAX);
        let kept = if spare_readers { self.kept_entries(queue) } else { 0 };
        let kept_waiting = &mut if spare_readers { self.kept_waiting_entries(queue) } else { 0 };
        let now = self.0.ecbs.now();
        let mut freed = 0;
        for lane in queue.lanes.values_mut() {
            let wanted = wanted.saturating_sub(freed);
            freed += match lane.key().lane.is_waiting() {
                true => lane.pages.sweep_least_used(wanted, kept_waiting, now),
                false => lane.pages.sweep(lane.reader.at, wanted, kept, now),
            };
        }
        if freed > 0 {
            queue.counts.sweeps.record(freed, self.0.ecbs.wall());
            return Some(Step::Dropped);
        }

        let (&lane, _) = queue.lanes.iter().find(|(_, lane)| {
            let has_unfiled = lane.load().unfiled_nonpersistent_entries > 0;
            wanted > 0 && has_unfiled && !lane.index.is_being_filed()
        })?;
        let (key, name) = (LaneKey { queue: id, lane }, queue.name.clone());
        let changes = catalog.change_lane(key, |lane| lane.begin_filing(name, wanted))?;
        let entries = changes.runs.iter().map(|run| run.pages.len()).sum();
        self.0.sweeper.filing_entries.update(|filing| filing + entries);
        Some(Step::File { changes: Box::new(changes), entries })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example in IBM's description of the 64-bit sweeper, with one entry a message.
    #[test]
    fn a_shallow_slow_queue_has_more_surplus_than_a_deep_fast_one() {
        let surplus = |depth: usize, gets_per_s: u64| {
            depth.saturating_sub(kept_entries(gets_per_s * RECORD_BYTES as u64, true, usize::MAX))
        };
        assert_eq!(surplus(10_000, 1000), 0);
        assert_eq!(surplus(1000, 50), 500);
    }
}
