//! A follower's side of a resync.
//!
//! The difference is applied with no log, and checkpoints publish no root until all of it is there.
//! Meanwhile nothing that the old root reaches is written over, so an IPL goes back to the old copy.
//! Nothing else does: after an error here, the caller must have one.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use highbar_store::ctka::Size;
use highbar_store::layout::lineage::Lineage;
use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::layout::{Flaw, LaneId, LaneKey, ObjectId, ensure};
use highbar_store::memory::Chain;

use super::following::malformed;
use crate::admission::demand::Demand;
use crate::catalog::{Life, Object, QMGR_OBJECT};
use crate::log::apply::{change_queue, delete};
use crate::log::survey::Survey;
use crate::{Qmgr, Role};

/// How long those who browse an object have to notice that it is going.
const BROWSERS_GRACE_NS: u64 = 2_000_000_000;
const BROWSERS_CHECK_NS: u64 = 10_000_000;

/// An object, and the end of each of its lanes.
pub type Holding = (ObjectId, Vec<(LaneId, u64)>);

impl Qmgr {
    pub fn holdings(&self) -> Vec<Holding> {
        let catalog = self.0.catalog.borrow();
        let objects = catalog.iter().filter(|object| object.life != Life::Deleted);
        let ends = |it: &Object| it.lanes.iter().map(|(id, lane)| (*id, lane.end())).collect();
        objects.map(|it| (it.id, ends(it))).collect()
    }

    /// The queues in which damage has been met since IPL, or a read that keeps failing.
    pub fn damaged_queues(&self) -> Vec<ObjectId> {
        let catalog = self.0.catalog.borrow();
        let is_damaged = |queue: &&Object| {
            let mut lanes = queue.lanes.values().filter(|lane| lane.key.lane.is_persistent());
            lanes.any(|lane| lane.damaged_messages() > 0 || self.is_long_unreadable(lane.key))
        };
        catalog.iter().filter(is_damaged).map(|it| it.id).collect()
    }

    pub fn has_lost_objects(&self) -> bool {
        !self.0.following.lost_ordinals.borrow().is_empty()
    }

    /// Changes nothing, so it may fail with no IPL.
    pub async fn prepare_resync(&self, stored_bytes: u64) -> Result<(), String> {
        self.checkpoint().await.map_err(|reason| reason.to_string())?;
        let demand = Demand { stored_bytes: stored_bytes as usize, lanes: 1, swbs: 0 };
        self.pool_has_room(demand).then_some(()).ok_or_else(|| {
            let more = Size::rounded_up(stored_bytes);
            format!("the volume has no room for {more} beside the copy that it keeps meanwhile")
        })
    }

    /// Every object but those in `kept` goes, so that its ID can be given to another.
    pub async fn begin_resync(&self, kept: &BTreeSet<ObjectId>) -> Result<(), String> {
        let turn = self.filing_turn().await;
        self.0.role.set(Role::Resyncing);
        drop(turn);
        self.drop_nonpersistent();
        self.0.shipping.forget_landmarks();
        self.wake_everyone();

        let is_going = |id: &ObjectId| *id != QMGR_OBJECT && !kept.contains(id);
        let deadline_ns = self.0.ecbs.now_ns() + BROWSERS_GRACE_NS;
        while self.0.catalog.borrow().iter().any(|it| is_going(&it.id) && it.is_in_use()) {
            if self.0.ecbs.now_ns() >= deadline_ns {
                return Err("a queue that must be replaced is being browsed".into());
            }
            self.0.ecbs.sleep_for(BROWSERS_CHECK_NS).await;
        }
        for id in self.holdings().into_iter().map(|(id, _)| id).filter(is_going) {
            delete(&mut self.0.catalog.borrow_mut(), id);
        }
        for ordinal in self.0.following.lost_ordinals.take() {
            self.0.store.qccrs.erase(ordinal);
            self.0.catalog.borrow_mut().vacate(ordinal);
        }
        while self.0.catalog.borrow().has_deleted_objects() {
            self.checkpoint().await.map_err(|reason| reason.to_string())?;
        }
        Ok(())
    }

    /// Puts may skip numbers.
    pub async fn resync_records(&self, mut records: Chain) -> Result<(), String> {
        let survey = Survey::of(records.reader()).map_err(malformed)?;
        let is_plain = survey.runs.is_empty()
            && survey.first_mark.is_none()
            && survey.puts.keys().all(|key| key.lane.is_persistent());
        ensure(is_plain, Flaw::Malformed("a record that no resync has")).map_err(malformed)?;
        let demand = self.make_room(&survey, records.frame_count()).await?;
        self.redeem(demand, 0);
        self.apply(records.reader(), Vec::new()).map_err(malformed)?;
        drop(records);
        self.review_checkpoint();
        self.review_memory();
        Ok(())
    }

    /// Some of the messages may have gone already.
    pub async fn resync_gap(&self, key: LaneKey, numbers: Range<u64>) -> Result<(), String> {
        self.wait_for_removal_room().await?;
        let catalog = &mut *self.0.catalog.borrow_mut();
        catalog.table.note_removal(key, &numbers);
        change_queue(catalog, key, |lane| lane.remove(numbers, 0));
        Ok(())
    }

    /// Comes after the lane's gaps and puts.
    pub fn resync_anchor(&self, queue: ObjectId, anchor: &LaneAnchor) {
        let key = LaneKey { queue, lane: anchor.lane() };
        change_queue(&mut self.0.catalog.borrow_mut(), key, |lane| {
            lane.skip_to(anchor.end.get());
            lane.recount(anchor.depth.get(), anchor.body_bytes.get());
        });
    }

    /// Replaces the old copy, at one stroke.
    pub async fn publish_resync(&self, lineage: &Lineage, next_object: u64) -> Result<(), String> {
        let turn = self.filing_turn().await;
        let ids: Vec<_> = self.0.catalog.borrow().iter().map(|object| object.id).collect();
        {
            let catalog = &mut *self.0.catalog.borrow_mut();
            catalog.next_object = ids.last().map_or(0, |last| last.0 + 1).max(next_object);
            ids.into_iter().for_each(|id| catalog.mark_changed(id));
        }
        self.0.checkpoints.starts_history.set(true);
        self.0.role.set(Role::Copy);
        self.0.shipping.lineage.replace(lineage.copied());
        drop(turn);
        self.checkpoint().await.map_err(|reason| reason.to_string())
    }
}
