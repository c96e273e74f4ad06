//! NPMCLASS(HIGH): nonpersistent messages outlast a clean stop.
//!
//! The stop files those that are in memory, as a sweep would, and lists the lanes. It reads and
//! writes nothing of what is swept already, and the next IPL reads only the list.

use alloc::format;
use alloc::vec::Vec;

use highbar_runtime::ecb::{Duration, race};
use highbar_store::layout::geometry::Term;
use highbar_store::layout::{LaneKey, ObjectId};
use highbar_store::{Damage, Fault, Filing, Kept};

use crate::catalog::packed::Summary;
use crate::catalog::{Life, Object};
use crate::lane::{KeptLanes, Lane};
use crate::{Qmgr, Role};

const REST_CHECK: Duration = Duration::from_millis(1);

fn keeps(queue: &Object) -> bool {
    queue.settings.keeps_nonpersistent && queue.life != Life::Deleted
}

impl Qmgr {
    /// It changes whenever the nonpersistent lanes are numbered afresh.
    pub fn nonpersistent_numbering(&self) -> u64 {
        self.0.store.volume.origin(Term::Short)
    }

    fn nonpersistent_lanes(&self, queue: ObjectId) -> Vec<LaneKey> {
        let mut keys = self.catalog().lane_keys(queue);
        keys.retain(|key| !key.lane.is_persistent());
        keys
    }

    fn queues_with_nonpersistent_lanes(&self) -> Vec<ObjectId> {
        self.catalog().queue_ids(|summary| summary.nonpersistent_lanes > 0)
    }

    /// The last thing that an IPL does, once it no longer serves. It ends every other ECB, since a
    /// message that was got after the count would come back, and one that was committed be lost.
    pub async fn keep_nonpersistent(&self) -> Result<(), Fault> {
        self.wait_for_rest().await?;
        self.0.role.update(|role| if role == Role::Active { Role::Copy } else { role });
        self.0.ecbs.end_others();
        let kept =
            |(queue, its): (_, Summary)| u64::from(keeps(queue)) * its.nonpersistent_messages;
        let messages: u64 = self.catalog().summaries().map(kept).sum();
        if messages == 0 || self.is_resyncing() {
            return Ok(());
        }
        // The monitor stops the volume if the disk hangs.
        race(self.file_nonpersistent(), self.monitor()).await?;
        let unless = if self.is_replicated() { ", unless a partner serves first" } else { "" };
        let text = format!("{messages} nonpersistent messages are kept for the next IPL{unless}");
        self.0.console.say(id!("HBAR0107I"), text);
        Ok(())
    }

    /// Returns in a turn in which nothing is half filed. A leader that has left commits no more.
    async fn wait_for_rest(&self) -> Result<(), Fault> {
        loop {
            let turn = self.filing_turn().await;
            self.0.store.volume.fault().map_or(Ok(()), Err)?;
            let is_filing = |lane: &Lane| lane.index.is_being_filed();
            let is_logging = !self.0.commits.is_idle() && !self.is_replicated();
            let is_spilling = self.0.staging.spilling_entries.get().is_some();
            if !is_logging && !is_spilling && !self.0.catalog.borrow().lanes().any(is_filing) {
                return Ok(());
            }
            drop(turn);
            self.0.ecbs.sleep_for(REST_CHECK).await;
        }
    }

    async fn file_nonpersistent(&self) -> Result<(), Fault> {
        self.take_checkpoint().await?;
        let (store, queues) = (&self.0.store, self.queues_with_nonpersistent_lanes());
        let mut filing = Filing::new(store);
        for id in &queues {
            for key in self.nonpersistent_lanes(*id) {
                self.file_for_keeping(&mut filing, key).await?;
            }
            self.sleep_if_crowded(&mut self.0.catalog.borrow_mut(), *id);
        }
        store.retire(filing.finish().await?);
        let keys = queues.into_iter().flat_map(|id| self.nonpersistent_lanes(id));
        let lanes = keys.filter_map(|key| self.catalog().lane(key).map(Lane::kept));
        store.keep(lanes, self.0.commits.next_stamp()).await
    }

    async fn file_for_keeping(&self, filing: &mut Filing<'_>, key: LaneKey) -> Result<(), Fault> {
        let changes = {
            let catalog = &mut *self.0.catalog.borrow_mut();
            let queue = catalog.object(key.queue).expect("nothing else runs");
            let (name, keeps) = (queue.name.clone(), keeps(queue));
            catalog.change_lane(key, |lane| {
                // The others are listed too, so that the next IPL frees their records.
                if !keeps {
                    lane.clear();
                }
                lane.begin_swb_sweep(name, usize::MAX)
            })
        };
        let filed = filing.file_lane(changes.expect("it was just found")).await?;
        self.0.catalog.borrow_mut().change_lane(key, |lane| lane.finish_filing(&filed));
        Ok(())
    }

    /// At the start of an IPL. A damaged list costs what a crash would.
    pub(crate) async fn find_kept(&self) -> Result<(Kept, KeptLanes), Damage> {
        let mut packed = KeptLanes::default();
        match self.0.store.take_up_kept(|lanes| packed.take_from(lanes)).await {
            Ok(kept) => Ok((kept, packed)),
            Err(damage) if damage.may_pass() => Err(damage),
            Err(damage) => {
                let cost =
                    "so is its duplicate; the nonpersistent messages of the last IPL are lost";
                self.0.store.volume.report(&damage, cost);
                Ok(Default::default())
            }
        }
    }

    /// At its end, so that an IPL that stops early leaves them for the next.
    pub(crate) async fn restore_kept(&self, (kept, lanes): (Kept, KeptLanes)) -> Result<(), Fault> {
        self.0.store.disown_kept(&kept.links).await?;
        let catalog = &mut *self.0.catalog.borrow_mut();
        for (queue, lanes) in lanes.0 {
            for anchor in lanes.anchors() {
                catalog.restore_lane(queue, &anchor, lanes.backouts());
                if catalog.object(queue).is_some_and(|queue| queue.life == Life::Deleted) {
                    catalog.change_lane(LaneKey { queue, lane: anchor.lane() }, Lane::clear);
                }
            }
            self.sleep_if_crowded(catalog, queue);
        }
        Ok(())
    }

    /// For one that steps down, or a copy whose partner has served or may have.
    pub fn drop_nonpersistent(&self) {
        if self.0.load.get().nonpersistent_lanes == 0 {
            return;
        }
        let mut messages = 0;
        // One that is awake may have nothing but damaged ones.
        let mut ids = self.catalog().queue_ids(|summary| summary.nonpersistent_messages > 0);
        ids.extend(self.catalog().queues().map(|queue| queue.id));
        for id in ids {
            let (before, keys) = (messages, self.nonpersistent_lanes(id));
            let catalog = &mut *self.0.catalog.borrow_mut();
            for key in keys {
                catalog.change_lane(key, |lane| {
                    if lane.depth() + lane.damaged_messages() > 0 {
                        messages += lane.depth();
                        lane.clear();
                    }
                });
            }
            if messages > before {
                self.sleep_unpruned_if_crowded(catalog, id);
            }
        }
        if messages > 0 {
            let text = format!(
                "{messages} nonpersistent messages are dropped: they are not replicated, and a \
                 partner may have gone on without them"
            );
            self.0.console.say(id!("HBAR0108W"), text);
        }
    }
}
