//! A follower's side of a resync.
//!
//! The difference is applied with no log, and checkpoints publish no root until all of it is there.
//! Meanwhile nothing that the old root reaches is written over, so an IPL goes back to the old copy.
//! Nothing else does: after an error here, the caller must have one.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_runtime::ecb::Duration;
use highbar_store::ctka::Size;
use highbar_store::layout::lineage::Lineage;
use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::layout::{Flaw, LaneId, LaneKey, ObjectId, ensure};
use highbar_store::memory::Chain;

use super::following::FollowError::{self, Malformed};
use super::following::Follower;
use crate::Role;
use crate::admission::demand::Demand;
use crate::catalog::{Catalog, Life, QMGR_OBJECT, Queue};
use crate::log::apply::{change_queue, delete};
use crate::log::survey::Survey;

/// How long those who browse an object have to notice that it is going.
const BROWSERS_GRACE: Duration = Duration::from_secs(2);
const BROWSERS_CHECK: Duration = Duration::from_millis(10);
/// A deleted queue is awake until a checkpoint has freed its records.
const DELETIONS_PER_CHECKPOINT: usize = 1024;

/// An object, and the end of each of its lanes.
pub type Holding = (ObjectId, Vec<(LaneId, u64)>);

impl Follower {
    pub fn holdings(&self) -> Vec<Holding> {
        let ends = |it: &Queue| it.lanes.iter().map(|(id, lane)| (*id, lane.end())).collect();
        let holding = |id| (id, self.qmgr.catalog().queue(id).map(ends).unwrap_or_default());
        self.object_ids().into_iter().map(holding).collect()
    }

    /// Of those that are not deleted, in order.
    fn object_ids(&self) -> Vec<ObjectId> {
        let catalog = self.qmgr.0.catalog.borrow();
        let objects = catalog.objects().filter(|object| object.life != Life::Deleted);
        let mut ids: Vec<_> = objects.map(|object| object.id).collect();
        ids.sort_unstable();
        ids
    }

    /// The queues in which damage has been met since IPL, or a read that keeps failing.
    pub fn damaged_queues(&self) -> Vec<ObjectId> {
        let (catalog, stalls, now) =
            (self.qmgr.0.catalog.borrow(), &self.qmgr.0.stalls, self.qmgr.0.ecbs.now());
        let is_damaged = |queue: &&Queue| {
            let mut lanes = queue.lanes.values().filter(|lane| lane.key().lane.is_persistent());
            lanes.any(|lane| {
                lane.damaged_messages() > 0 || stalls.is_long_unreadable(lane.key(), now)
            })
        };
        catalog.queues().filter(is_damaged).map(|it| it.id).collect()
    }

    /// Changes nothing, so it may fail with no IPL.
    pub async fn prepare_resync(&self, stored_bytes: u64) -> Result<(), FollowError> {
        self.qmgr.checkpoint().await?;
        let demand = Demand { stored_bytes: stored_bytes as usize, lanes: 1, swbs: 0 };
        let no_room = FollowError::NoRoomForResync(Size::rounded_up(stored_bytes));
        self.qmgr.pool_has_room(demand).then_some(()).ok_or(no_room)
    }

    /// Every object but those in `kept` goes, so that its ID can be given to another.
    pub async fn begin_resync(&self, kept: &BTreeSet<ObjectId>) -> Result<(), FollowError> {
        let turn = self.qmgr.filing_turn().await;
        assert!(self.qmgr.is_copy() && !self.qmgr.leads(), "a volume has one writer");
        self.qmgr.0.role.set(Role::Resyncing);
        drop(turn);
        self.qmgr.drop_nonpersistent();
        self.qmgr.0.shipping.forget_landmarks();
        self.qmgr.0.ecbs.wake_all();

        let is_going = |id: &ObjectId| *id != QMGR_OBJECT && !kept.contains(id);
        let deadline = self.qmgr.0.ecbs.now() + BROWSERS_GRACE;
        let is_browsed =
            |all: &Catalog| all.objects().any(|it| is_going(&it.id) && all.is_in_use(it));
        while is_browsed(&self.qmgr.0.catalog.borrow()) {
            if self.qmgr.0.ecbs.now() >= deadline {
                return Err(FollowError::Browsed);
            }
            self.qmgr.0.ecbs.sleep_for(BROWSERS_CHECK).await;
        }
        for (count, id) in (1_usize..).zip(self.object_ids().into_iter().filter(is_going)) {
            delete(&mut self.qmgr.0.catalog.borrow_mut(), id);
            if count.is_multiple_of(DELETIONS_PER_CHECKPOINT) {
                self.qmgr.checkpoint().await?;
            }
        }
        self.qmgr.0.store.qccrs.forget_lost();
        while self.qmgr.0.catalog.borrow().has_deleted_objects() {
            self.qmgr.checkpoint().await?;
        }
        Ok(())
    }

    /// Puts may skip numbers.
    pub async fn resync_records(&self, mut records: Chain) -> Result<(), FollowError> {
        let survey = Survey::of(records.reader()).map_err(Malformed)?;
        let is_plain = survey.runs.is_empty()
            && survey.first_mark.is_none()
            && survey.puts.keys().all(|key| key.lane.is_persistent());
        ensure(is_plain, Flaw::Malformed("a record that no resync has")).map_err(Malformed)?;
        let demand = self.make_room(&survey, records.frame_count()).await?;
        let apply = move || self.qmgr.apply(records.reader(), Vec::new());
        self.qmgr.apply_promised(demand, 0, apply).map_err(Malformed)
    }

    /// Some of the messages may have gone already.
    pub async fn resync_gap(&self, key: LaneKey, numbers: Range<u64>) -> Result<(), FollowError> {
        self.wait_for_removal_room().await?;
        let catalog = &mut *self.qmgr.0.catalog.borrow_mut();
        catalog.table.note_removal(key, &numbers);
        change_queue(catalog, key, |lane| lane.remove(numbers, 0));
        Ok(())
    }

    /// Comes after the lane's gaps and puts.
    pub fn resync_anchor(&self, queue: ObjectId, anchor: &LaneAnchor) {
        let key = LaneKey { queue, lane: anchor.lane() };
        change_queue(&mut self.qmgr.0.catalog.borrow_mut(), key, |lane| {
            lane.skip_to(anchor.end.get());
            lane.recount(anchor.depth.get(), anchor.body_bytes.get());
        });
    }

    /// Replaces the old copy, at one stroke.
    pub async fn publish_resync(
        &self,
        lineage: &Lineage,
        next_object: u64,
    ) -> Result<(), FollowError> {
        let turn = self.qmgr.filing_turn().await;
        {
            let catalog = &mut *self.qmgr.0.catalog.borrow_mut();
            let last = catalog.objects().map(|object| object.id).max();
            catalog.next_object = last.map_or(0, |last| last.0 + 1).max(next_object);
            catalog.mark_changed(QMGR_OBJECT);
        }
        self.qmgr.0.checkpoints.start_history();
        assert!(self.qmgr.0.role.replace(Role::Copy) == Role::Resyncing);
        self.qmgr.0.shipping.restore(lineage.copied());
        drop(turn);
        Ok(self.qmgr.checkpoint().await?)
    }
}
