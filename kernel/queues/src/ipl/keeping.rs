//! NPMCLASS(HIGH): nonpersistent messages outlast a clean stop.
//!
//! The stop files those that are in memory, as a sweep would, and lists the lanes. It reads and
//! writes nothing of what is swept already, and the next IPL reads only the list.

use alloc::format;
use alloc::vec::Vec;

use highbar_runtime::ecb::{Duration, race};
use highbar_store::layout::LaneKey;
use highbar_store::layout::geometry::Term;
use highbar_store::layout::kept::KeptLane;
use highbar_store::{Damage, Fault, Filing, Kept};

use crate::catalog::{Life, Queue};
use crate::lane::Lane;
use crate::{Qmgr, Role};

const REST_CHECK: Duration = Duration::from_millis(1);

fn keeps(queue: &Queue) -> bool {
    queue.settings.keeps_nonpersistent && queue.life != Life::Deleted
}

fn nonpersistent_depth(queue: &Queue) -> u64 {
    queue.lanes.iter().filter(|(id, _)| !id.is_persistent()).map(|(_, lane)| lane.depth()).sum()
}

impl Qmgr {
    /// It changes whenever the nonpersistent lanes are numbered afresh.
    pub fn nonpersistent_numbering(&self) -> u64 {
        self.0.store.volume.origin(Term::Short)
    }

    fn nonpersistent_lanes(&self) -> Vec<LaneKey> {
        let catalog = self.0.catalog.borrow();
        catalog.lanes().map(|lane| lane.key()).filter(|key| !key.lane.is_persistent()).collect()
    }

    /// The last thing that an IPL does, once it no longer serves. It ends every other ECB, since a
    /// message that was got after the count would come back, and one that was committed be lost.
    pub async fn keep_nonpersistent(&self) -> Result<(), Fault> {
        self.wait_for_rest().await?;
        self.0.role.update(|role| if role == Role::Active { Role::Copy } else { role });
        self.0.ecbs.end_others();
        let messages: u64 =
            self.0.catalog.borrow().queues().filter(|it| keeps(it)).map(nonpersistent_depth).sum();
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
        let (store, keys) = (&self.0.store, self.nonpersistent_lanes());
        let (mut filing, mut lanes) = (Filing::new(store), Vec::new());
        for key in keys {
            let changes = {
                let catalog = &mut *self.0.catalog.borrow_mut();
                let queue = catalog.queue(key.queue).expect("nothing else runs");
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
            lanes.extend(self.0.catalog.borrow_mut().change_lane(key, |lane| {
                lane.finish_filing(&filed);
                let mut backouts = Vec::new();
                lane.reader.add_backout_spans(key.lane, &mut backouts);
                KeptLane { queue: key.queue, anchor: lane.anchor(), backouts }
            }));
        }
        store.retire(filing.finish().await?);
        store.keep(lanes, self.0.commits.next_stamp()).await
    }

    /// At the start of an IPL. A damaged list costs what a crash would.
    pub(crate) async fn find_kept(&self) -> Result<Kept, Damage> {
        self.0.store.take_up_kept().await.or_else(|damage| {
            if damage.may_pass() {
                return Err(damage);
            }
            let cost = "so is its duplicate; the nonpersistent messages of the last IPL are lost";
            self.0.store.volume.report(&damage, cost);
            Ok(Kept::default())
        })
    }

    /// At its end, so that an IPL that stops early leaves them for the next.
    pub(crate) async fn restore_kept(&self, Kept { list, links }: Kept) -> Result<(), Fault> {
        self.0.store.disown_kept(&links).await?;
        let catalog = &mut *self.0.catalog.borrow_mut();
        for KeptLane { queue, anchor, backouts } in &list.lanes {
            catalog.restore_lane(*queue, anchor, backouts);
            if catalog.queue(*queue).is_some_and(|queue| queue.life == Life::Deleted) {
                catalog.change_lane(LaneKey { queue: *queue, lane: anchor.lane() }, Lane::clear);
            }
        }
        Ok(())
    }

    /// For one that steps down, or a copy whose partner has served or may have.
    pub fn drop_nonpersistent(&self) {
        if self.0.load.get().nonpersistent_lanes == 0 {
            return;
        }
        let mut messages = 0;
        for key in self.nonpersistent_lanes() {
            self.0.catalog.borrow_mut().change_lane(key, |lane| {
                if lane.depth() + lane.damaged_messages() > 0 {
                    messages += lane.depth();
                    lane.clear();
                }
            });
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
