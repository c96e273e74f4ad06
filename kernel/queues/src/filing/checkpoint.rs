//! The incremental checkpoint.
//!
//! The cut is taken in one turn. Then only what changed since the last cut is written, with no
//! queue held: new runs, the index nodes above them or above removals, and the QCCRs. A 31-bit
//! queue is the exception: all that it has in SWBs is written again, and it is held meanwhile.
//!
//! During a resync a checkpoint files pages and indexes, but writes no QCCR and no root.

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::{WaitList, defer, wait_for};
use highbar_store::layout::definition::Definition;
use highbar_store::layout::packed_lanes::PackedLanes;
use highbar_store::layout::packed_qccr::PackedQccr;
use highbar_store::layout::qccr::{Qccr, QccrFlags};
use highbar_store::layout::template::SharedDefinition;
use highbar_store::layout::{LaneKey, ObjectId};
use highbar_store::{Cut, Fault, Filed, Filing, Freed, LaneChanges};

use super::swbs::SwbSweeper;
use crate::catalog::{Catalog, Life, QMGR_OBJECT};
use crate::{CheckpointCounts, Qmgr, Reason, Role, Wait};

/// This much backlog in the log starts a checkpoint, which keeps a restart short: 16 MB.
const REPLAY_BLOCKS: u64 = 4096;
/// Unless so many objects have changed that their QCCRs and nodes would be a large part of that.
const LOG_BLOCKS_PER_OBJECT: u64 = 128;
/// So much for new definitions starts a checkpoint. They then need far less room, and no replay.
const EXPECTED_BYTES_MAX: u64 = 8 << 20;
/// This many scattered removals start a checkpoint, and four times as many hold gets until it ends.
const REMOVAL_RANGES_MAX: usize = 16_384;

#[derive(Default)]
pub struct Checkpoints {
    requested: Cell<bool>,
    /// Not while IPL writes the root itself, or does not yet know which records are free.
    are_allowed: Cell<bool>,
    started: Cell<u64>,
    finished: Cell<u64>,
    counts: Cell<CheckpointCounts>,
    /// What has been freed, and the published root still reaches.
    awaiting_root: RefCell<Vec<Freed>>,
    /// For the next root: see [`Cut::starts_history`].
    starts_history: Cell<bool>,
    taker: WaitList,
    watchers: WaitList,
}

impl Checkpoints {
    pub fn is_running(&self) -> bool {
        self.started != self.finished
    }

    /// Also, the root reaches nothing that has been freed.
    pub fn is_at_rest(&self) -> bool {
        !self.is_running() && self.awaiting_root.borrow().is_empty()
    }

    pub fn counts(&self) -> CheckpointCounts {
        self.counts.get()
    }

    pub fn request(&self) {
        self.requested.set(true);
        self.taker.wake_all();
    }

    pub fn request_unless_running(&self) {
        if !self.is_running() {
            self.request();
        }
    }

    pub fn wait_for_end<T>(&self, waker: &Waker) -> Poll<T> {
        self.watchers.wait(waker)
    }

    pub fn request_and_wait<T>(&self, waker: &Waker) -> Poll<T> {
        self.request();
        self.wait_for_end(waker)
    }

    pub fn are_allowed(&self) -> bool {
        self.are_allowed.get()
    }

    pub fn allow(&self) {
        self.are_allowed.set(true);
        self.taker.wake_all();
    }

    pub fn retire_with_next_root(&self, freed: Freed) {
        self.awaiting_root.borrow_mut().push(freed);
    }

    pub fn start_history(&self) {
        self.starts_history.set(true);
    }
}

/// One object at the cut.
struct ObjectCut {
    /// Its definition is left blank.
    qccr: Qccr,
    definition: SharedDefinition,
    lanes: Vec<LaneChanges>,
    /// A queue that sleeps has nothing to file, and has its anchors here.
    packed: Option<PackedLanes>,
    /// It is deleted, and no lane but those in `lanes` has anything filed.
    may_vanish: bool,
    held: bool,
}

/// One object as it was filed.
struct ObjectFiled {
    id: ObjectId,
    lanes: Vec<(LaneKey, Filed)>,
    vanished: bool,
    was_asleep: bool,
    records_written: u64,
}

impl Qmgr {
    /// Waits for a checkpoint that starts after this call.
    pub(crate) async fn next_checkpoint(&self) {
        let checkpoints = &self.0.checkpoints;
        let wanted = checkpoints.started.get() + 1;
        self.0.checkpoints.request();
        let over = || checkpoints.finished.get() >= wanted || self.0.store.volume.has_failed();
        checkpoints.watchers.until(|| over().then_some(())).await;
    }

    /// Returns once everything committed so far is in the pool, and the log holds none of it.
    pub async fn checkpoint(&self) -> Result<(), Reason> {
        self.wait_for_commits().await?;
        self.awaiting(Wait::Checkpoint, self.next_checkpoint()).await;
        self.check_volume()
    }

    /// What follows from each batch that is applied, and from each checkpoint.
    pub(crate) fn review_all(&self) {
        self.wake_held_producers();
        self.review_checkpoint();
        self.review_memory();
    }

    /// Starts a checkpoint early if the log, MQM or the removal sets are filling.
    pub(crate) fn review_checkpoint(&self) {
        let (load, store) = (self.0.load.get(), &self.0.store);
        let log_blocks = store.log_blocks_in_use(self.0.commits.log_end());
        // A backlog must be filed anyway. What getters are about to take, or a 31-bit queue that is
        // written whole each time, would pay dearly for a short replay.
        let changed_objects = self.0.catalog.borrow().changed_count() as u64;
        let backlog_blocks = log_blocks.min(load.unfiled_persistent_entries as u64);
        let shortens_replay = load.swbs == 0
            && backlog_blocks >= REPLAY_BLOCKS.max(changed_objects * LOG_BLOCKS_PER_OBJECT);
        let due = shortens_replay
            || log_blocks >= store.log_blocks() / 2
            || load.unfiled_persistent_entries >= self.0.mqm.capacity() / 4
            || load.removal_ranges >= REMOVAL_RANGES_MAX
            || store.qccrs.expected_bytes() >= EXPECTED_BYTES_MAX
            || load.unpruned_lanes > 0;
        // Replay checkpoints only for want of memory: the log keeps the rest safe.
        if due && self.0.role.get() != Role::Recovering {
            self.0.checkpoints.request_unless_running();
        }
    }

    pub(crate) fn poll_removal_room(&self, waker: &Waker) -> Poll<()> {
        self.poll_removals_below(4 * REMOVAL_RANGES_MAX, waker)
    }

    /// For background work, which must leave room for gets.
    pub(crate) fn poll_spare_removal_room(&self, waker: &Waker) -> Poll<()> {
        ready!(self.poll_awake_room(waker));
        self.poll_removals_below(2 * REMOVAL_RANGES_MAX, waker)
    }

    fn poll_removals_below(&self, ranges: usize, waker: &Waker) -> Poll<()> {
        if self.0.load.get().removal_ranges < ranges {
            return Poll::Ready(());
        }
        self.0.checkpoints.request_and_wait(waker)
    }

    /// The checkpoint's ECB.
    pub(crate) async fn take_checkpoints(&self) -> Result<(), Fault> {
        let checkpoints = &self.0.checkpoints;
        let period = self.ctka().controls.checkpoint_interval;
        let mut interval = self.0.ecbs.sleep_for(period);
        loop {
            wait_for(|waker| {
                checkpoints.taker.add(waker);
                if !checkpoints.are_allowed() {
                    Poll::Pending
                } else if checkpoints.requested.get() {
                    Poll::Ready(())
                } else if self.0.role.get() == Role::Recovering {
                    Poll::Pending
                } else {
                    interval.poll_elapsed(waker)
                }
            })
            .await;
            interval = self.0.ecbs.sleep_for(period);
            if self.0.admission.is_short_of_pool() && !self.0.commits.is_idle() {
                self.let_removals_land().await;
            }
            if self.0.admission.is_short_of_pool() {
                self.0.store.pool.recount().await;
            }
            let turn = self.filing_turn().await;
            checkpoints.requested.set(false);
            checkpoints.started.update(|count| count + 1);
            self.take_checkpoint().await?;
            checkpoints.finished.update(|count| count + 1);
            drop(turn);
            checkpoints.watchers.wake_all();
            self.review_pool();
            self.review_all();
            // The 31-bit sweeper may be waiting for its turn.
            defer().await;
        }
    }

    /// IPL is about to write the root itself, which only one ECB at a time may do.
    pub(crate) async fn wait_for_checkpoint_to_rest(&self) -> Result<(), Fault> {
        let (checkpoints, volume) = (&self.0.checkpoints, &self.0.store.volume);
        checkpoints.are_allowed.set(false);
        let rests = || !checkpoints.is_running() || volume.has_failed();
        checkpoints.watchers.until(|| rests().then_some(())).await;
        volume.fault().map_or(Ok(()), Err)
    }

    pub(crate) async fn checkpoint_once(&self) -> Result<(), Fault> {
        self.0.checkpoints.are_allowed.set(true);
        self.next_checkpoint().await;
        self.wait_for_checkpoint_to_rest().await
    }

    /// A put must not be refused for space that a get has already given up. The log may itself be
    /// waiting for this checkpoint, and then cannot be waited for.
    async fn let_removals_land(&self) {
        let ticket = self.0.commits.last_ticket();
        wait_for(|waker| {
            self.0.checkpoints.taker.add(waker);
            if self.0.commits.waits_for_log_space() {
                return Poll::Ready(());
            }
            self.poll_ticket(ticket, waker).map(drop)
        })
        .await;
    }

    pub(crate) async fn take_checkpoint(&self) -> Result<(), Fault> {
        let (store, started) = (&self.0.store, self.0.ecbs.now());
        // A sweep that met the fault has left its lane half filed.
        store.volume.fault().map_or(Ok(()), Err)?;
        let is_resyncing = self.is_resyncing();
        let (cut, objects) = self.cut();
        if objects.is_empty() && cut.log == store.root().cut && !store.qccrs.await_checkpoint() {
            return Ok(());
        }
        let (checkpoints, counts) = (&self.0.checkpoints, &self.0.checkpoints.counts);
        counts.update(|counts| CheckpointCounts { in_progress: true, ..counts });

        let mut filing = Filing::new(store);
        let mut filed = Vec::new();
        for object in objects {
            filed.push(self.file_object(&mut filing, object).await?);
        }
        let records_written = filing.records_written();
        let freed = if is_resyncing {
            store.qccrs.settle(cut.expected_bytes);
            filing.finish().await?
        } else {
            store.publish(filing, cut).await?
        };

        let duration = self.0.ecbs.now() - started;
        let catalog = &mut *self.0.catalog.borrow_mut();
        for object in filed {
            for (key, lane_filed) in &object.lanes {
                catalog.change_lane(*key, |lane| lane.finish_filing(lane_filed));
                self.0.compactor.consider(*key, lane_filed.index);
            }
            if object.vanished {
                catalog.forget(object.id);
            } else if catalog.object(object.id).is_some_and(|it| it.life == Life::Deleted) {
                catalog.mark_changed(object.id);
            } else if !object.was_asleep
                && let Some(queue) = catalog.queue_mut(object.id)
            {
                queue.counts.checkpoints.record(duration, object.records_written);
            }
        }
        checkpoints.retire_with_next_root(freed);
        if !is_resyncing {
            checkpoints.awaiting_root.take().into_iter().for_each(|freed| store.retire(freed));
        }
        let mut total = counts.get();
        total.record(duration, records_written);
        counts.set(total);
        Ok(())
    }

    /// For what a filing of one lane has freed, apart from any checkpoint.
    pub(crate) fn free_after_filing(&self, catalog: &mut Catalog, key: LaneKey, freed: Freed) {
        if key.lane.is_persistent() {
            catalog.mark_changed(key.queue);
            self.0.checkpoints.retire_with_next_root(freed);
        } else {
            self.0.store.retire(freed);
        }
    }

    fn cut(&self) -> (Cut, Vec<ObjectCut>) {
        let (catalog, commits) = (&mut *self.0.catalog.borrow_mut(), &self.0.commits);
        let (next_object, next_stamp) = (catalog.next_object, commits.next_stamp());
        let mut objects: Vec<_> = catalog
            .take_changed()
            .into_iter()
            .filter_map(|id| cut_object(catalog, id, &self.0.swb_sweeper))
            .collect();
        if let Some(own) = objects.iter_mut().find(|it| it.qccr.object == QMGR_OBJECT) {
            own.qccr.lineage = Some(self.lineage()).filter(|it| it.epoch().is_some());
        }
        let (log, logged_records) = (commits.log_end(), self.0.store.logged_records());
        let starts_history = self.0.checkpoints.starts_history.take();
        let expected_bytes = self.0.store.qccrs.expected_bytes();
        (
            Cut { log, logged_records, expected_bytes, next_object, next_stamp, starts_history },
            objects,
        )
    }

    async fn file_object(
        &self,
        filing: &mut Filing<'_>,
        cut: ObjectCut,
    ) -> Result<ObjectFiled, Fault> {
        let ObjectCut { mut qccr, may_vanish, .. } = cut;
        let (mut lanes, written_before) =
            (Vec::with_capacity(cut.lanes.len()), filing.records_written());
        for changes in cut.lanes {
            let key = changes.tree.key;
            let filed = filing.file_lane(changes).await?;
            if let Some(anchor) = qccr.lanes.iter_mut().find(|anchor| anchor.lane() == key.lane) {
                anchor.refile(filed.index, filed.records_change);
            }
            lanes.push((key, filed));
        }
        if cut.held {
            filing.wait_for_writes().await?;
            let catalog = &mut *self.0.catalog.borrow_mut();
            let queue = catalog.queue_mut(qccr.object).expect("only a checkpoint forgets it");
            self.0.swb_sweeper.release(queue);
        }
        // While there is a kept list, it may have lanes of this queue.
        let may_vanish = may_vanish && self.0.store.root().kept().is_none();
        let vanished = may_vanish && lanes.iter().all(|(_, filed)| filed.index.is_none());
        let id = qccr.object;
        if vanished {
            self.0.store.qccrs.erase(id);
        } else {
            let mut qccr = PackedQccr::new(qccr, cut.definition);
            qccr.lanes = cut.packed.clone().unwrap_or(qccr.lanes);
            self.0.store.qccrs.replace(qccr);
        }
        let records_written = filing.records_written() - written_before;
        Ok(ObjectFiled { id, lanes, vanished, was_asleep: cut.packed.is_some(), records_written })
    }
}

fn cut_object(catalog: &mut Catalog, id: ObjectId, swbs: &SwbSweeper) -> Option<ObjectCut> {
    let (mut held, mut uncommitted_puts) = (false, 0);
    let packed = catalog.sleepers.packed(id).map(|it| it.persistent.clone());
    if packed.is_none()
        && let Some(queue) = catalog.queue_mut(id)
    {
        queue.counts.checkpoints.in_progress = true;
        (held, uncommitted_puts) = (swbs.hold(queue), queue.counts.uncommitted_puts);
    }
    let object = catalog.object(id)?;
    let name = object.name.clone();
    let (definition, deleted) = (object.definition.clone(), object.life == Life::Deleted);
    let mut qccr = Qccr {
        object: id,
        flags: if deleted { QccrFlags::DELETED } else { QccrFlags::empty() },
        lanes: Vec::new(),
        backouts: Vec::new(),
        definition: Definition::new(definition.kind, ""),
        lineage: None,
    };
    // A unit of work may still hold puts for a temporary queue that has gone.
    let (mut lanes, mut may_vanish) = (Vec::new(), deleted && uncommitted_puts == 0);
    let keys = if packed.is_none() { catalog.lane_keys(id) } else { Vec::new() };
    for key in keys.into_iter().rev() {
        catalog.change_lane(key, |lane| {
            if key.lane.is_persistent() {
                qccr.lanes.push(lane.anchor());
                lane.reader.add_backout_spans(key.lane, &mut qccr.backouts);
                lanes.push(lane.begin_filing_from(name.clone(), 0));
            } else if lane.load().has_garbage() && !lane.index.is_being_filed() {
                // This frees records. It files nonpersistent messages only for their IDs' sake.
                lanes.push(lane.begin_filing(name.clone(), 0));
            } else {
                may_vanish &= lane.index.is_empty();
            }
        });
    }
    lanes.shrink_to_fit();
    qccr.lanes.shrink_to_fit();
    Some(ObjectCut { qccr, definition, lanes, packed, may_vanish, held })
}
