//! Admission: a put gets its worst-case MQM and pool before it is accepted.
//!
//! Short of memory a producer waits, since checkpoint and sweep can always make more without a
//! consumer's help. Short of pool it is refused, once checkpoints and compaction have freed what
//! they can. Puts never take the reserves that let a full system drain.

use core::cell::Cell;
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::WaitList;
use highbar_store::Store;
use highbar_store::layout::geometry::Term;
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::kept::KEPT_LANES_PER_RECORD_MIN;

use super::demand::Demand;
use crate::{Qmgr, Reason, Wait};

/// Two copies of a new node at each level of a tall index, and as much again to copy them.
const PATH_RECORDS: u64 = 24;
/// What puts leave: for replay, which does not cut runs where the first run of the same work did,
/// and for changes to the table.
const SPARE_RECORDS: u64 = 2 * RUN_PAGES_MAX as u64;
/// A put is refused when this many checkpoints in a row have not made room for it.
const FRUITLESS_CHECKPOINTS_MAX: u32 = 3;

#[derive(Default)]
pub struct Admission {
    /// Of batches and of units of work.
    promised_pool: Cell<Demand>,
    /// How many entries must be available before those who wait can go on. Until then no put is
    /// admitted, or small ones would starve a large one.
    shortage_entries: Cell<usize>,
    waiting_for_memory: WaitList,
    /// What puts leave besides for a large table.
    table_records: Cell<u64>,
    largest_unmet: Cell<Option<Demand>>,
    fruitless_checkpoints: Cell<u32>,
    waiting_for_pool: WaitList,
}

impl Admission {
    pub fn shortage_entries(&self) -> usize {
        self.shortage_entries.get()
    }

    /// Whoever asked for the most may have gone; those who have not will ask again.
    pub fn forget_shortage(&self) {
        self.shortage_entries.set(0);
    }

    pub fn promised(&self) -> Demand {
        self.promised_pool.get()
    }

    pub fn is_short_of_pool(&self) -> bool {
        self.largest_unmet.get().is_some()
    }

    pub fn promise_pool(&self, demand: Demand) {
        self.promised_pool.update(|promised| promised.plus(demand));
    }

    pub fn release_pool(&self, demand: Demand) {
        self.promised_pool.update(|promised| promised.minus(demand));
    }

    /// Wakes when a sweep or a checkpoint may have made some.
    pub fn wait_for_memory<T>(&self, waker: &Waker) -> Poll<T> {
        self.waiting_for_memory.wait(waker)
    }

    pub fn wake_those_short_of_pool(&self) {
        self.waiting_for_pool.wake_all();
    }

    /// Records have been freed, or the next checkpoint will free some.
    pub fn expect_room(&self) {
        self.fruitless_checkpoints.set(0);
        self.wake_those_short_of_pool();
    }

    /// What a definition that adds to the QCCRs must leave of the pool.
    pub fn left_by_definitions(&self) -> u64 {
        SPARE_RECORDS + self.table_records.get()
    }

    pub fn leave_for_table(&self, records: u64) {
        self.table_records.set(records);
    }
}

impl Qmgr {
    /// Ready once the caller may take `entries` of MQM for a put.
    pub(crate) fn poll_memory_for_put(&self, entries: usize, waker: &Waker) -> Poll<()> {
        let needed = entries + self.0.limits.reserve_entries;
        if self.0.admission.shortage_entries() > 0 {
            return self.wait_for_memory(needed, waker);
        }
        self.poll_memory(needed, waker)
    }

    /// The same for unsweep and replay, which may use the reserve.
    pub(crate) fn poll_memory(&self, entries: usize, waker: &Waker) -> Poll<()> {
        if self.0.mqm.available() >= entries {
            Poll::Ready(())
        } else {
            self.wait_for_memory(entries, waker)
        }
    }

    fn wait_for_memory(&self, entries: usize, waker: &Waker) -> Poll<()> {
        self.0.admission.shortage_entries.update(|shortage| shortage.max(entries));
        self.0.admission.waiting_for_memory.add(waker);
        self.review_memory();
        self.because(Wait::Memory, Poll::Pending)
    }

    /// Call whenever entries have been freed, taken, or made sweepable.
    pub(crate) fn review_memory(&self) {
        let admission = &self.0.admission;
        if self.0.mqm.available() >= admission.shortage_entries() {
            admission.shortage_entries.set(0);
            admission.waiting_for_memory.wake_all();
        }
        self.note_high_water();
        self.review_staging();
        self.review_sweep();
        self.review_swbs();
    }

    /// Ready once the open batch can take puts that need `entries` of MQM in all.
    pub(crate) fn poll_batch(&self, entries: usize, waker: &Waker) -> Poll<()> {
        ready!(self.because(Wait::Log, self.0.commits.poll_room_for_puts(waker)));
        self.poll_memory_for_put(entries, waker)
    }

    pub(crate) fn pool_has_room(&self, demand: Demand) -> bool {
        let for_definitions = self.0.store.qccrs.pool_headroom();
        self.pool_has_room_leaving(demand, self.0.admission.left_by_definitions() + for_definitions)
    }

    /// Reserves the room for what definitions add to the QCCRs, or refuses them.
    pub(crate) async fn admit_definitions(&self, bytes: u64, spare: u64) -> Result<(), Reason> {
        let Store { qccrs, pool, .. } = &self.0.store;
        let has_room = || match qccrs.pool_cost(bytes) {
            0 => true,
            records => self.pool_has_room_leaving(Demand::default(), spare + records),
        };
        if !has_room() {
            self.checkpoint().await?;
        }
        // No definition is refused for the sake of a backup.
        if !(has_room() || pool.break_pins() && has_room()) {
            return Err(Reason::StorageMediumFull);
        }
        qccrs.expect(bytes);
        Ok(())
    }

    /// Whether everything accepted so far, and `demand` too, could be filed in the worst case:
    /// every run a single record, and every index node copied.
    pub(crate) fn pool_has_room_leaving(&self, demand: Demand, spare_records: u64) -> bool {
        let (load, store) = (self.0.load.get(), &self.0.store);
        let promised = self.0.admission.promised().plus(demand);
        let unfiled = load.unfiled_persistent_entries + load.unfiled_nonpersistent_entries;
        // A full-replace checkpoint writes a new copy before it frees the last. A promised put has
        // one copy among its entries already.
        let copies = 2 * load.swb_pages + promised.swbs / 2;
        let pages = (unfiled + promised.entries() + copies) as u64;
        let paths = (load.unfiled_lanes + promised.lanes) as u64 * PATH_RECORDS;
        let nodes = store.indexes.records(Term::Long) + store.indexes.records(Term::Short);
        // The 31-bit sweeper copies nodes too, and its old ones are kept until the checkpoint.
        let nodes = if load.swbs + promised.swbs > 0 { 2 * nodes } else { nodes };
        // The kept list's extents take far less than the nodes that point to them.
        let kept_list = (2 * load.nonpersistent_lanes / KEPT_LANES_PER_RECORD_MIN) as u64;
        let new_nodes = store.indexes.records_above(pages) + store.indexes.planned_records.get();
        let records = pages + new_nodes + paths + nodes + kept_list + spare_records;
        let records = records + store.qccrs.pool_reserve();
        store.pool.ensure_free(self.0.staging.pool_needed_with(records))
    }

    pub(crate) fn poll_pool(&self, demand: Demand, waker: &Waker) -> Poll<Result<(), Reason>> {
        if self.pool_has_room(demand) {
            return Poll::Ready(Ok(()));
        }
        let (admission, load) = (&self.0.admission, self.0.load.get());
        let checkpoint_may_help = load.has_garbage()
            || load.unfiled_persistent_entries + load.swbs > 0
            || !self.0.commits.is_idle()
            || !self.0.checkpoints.is_at_rest()
            || self.0.store.has_logged_records()
            || self.0.store.pool.may_undercount()
            || self.0.store.qccrs.expected_bytes() > 0
            || self.0.store.pool.holds_retired_records();
        let checkpoint_may_help = checkpoint_may_help
            && admission.fruitless_checkpoints.get() < FRUITLESS_CHECKPOINTS_MAX;
        let compaction_may_help = self.await_compaction();
        if !checkpoint_may_help && !compaction_may_help {
            admission.fruitless_checkpoints.set(0);
            return Poll::Ready(Err(Reason::StorageMediumFull));
        }
        let larger =
            admission.largest_unmet.get().filter(|unmet| unmet.entries() > demand.entries());
        admission.largest_unmet.set(Some(larger.unwrap_or(demand)));
        if checkpoint_may_help {
            self.review_swbs();
            self.0.checkpoints.request();
        }
        let cause = if compaction_may_help { Wait::Compaction } else { Wait::Pool };
        self.because(cause, admission.waiting_for_pool.wait(waker))
    }

    /// Call after each checkpoint.
    pub(crate) fn review_pool(&self) {
        let admission = &self.0.admission;
        let fruitless =
            admission.largest_unmet.take().is_some_and(|unmet| !self.pool_has_room(unmet));
        // No put is refused for the sake of a backup.
        let fruitless = fruitless && !self.0.store.pool.break_pins();
        admission.fruitless_checkpoints.update(|count| if fruitless { count + 1 } else { 0 });
        admission.waiting_for_pool.wake_all();
    }

    /// Adds a put to what a batch has been promised.
    pub(crate) fn promise(&self, batch: &mut Demand, put: Demand) {
        self.0.mqm.promise(batch.plus(put).entries() - batch.entries());
        self.0.admission.promise_pool(put);
        *batch = batch.plus(put);
    }

    /// Just before a batch is applied.
    pub(crate) fn redeem(&self, batch: Demand, redeemed_entries: usize) {
        self.0.mqm.redeem(batch.entries() - redeemed_entries);
        self.0.admission.release_pool(batch);
    }
}
