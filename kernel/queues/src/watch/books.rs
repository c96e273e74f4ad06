//! What the queue manager believes that it holds, for an audit to check against memory and the pool.

use alloc::vec::Vec;

use highbar_store::layout::geometry::Extent;
use highbar_store::layout::index::IndexEntry;
use highbar_store::{Spill, Tree};

use crate::Qmgr;
use crate::admission::demand::Demand;
use crate::lane::Load;

#[derive(Default)]
pub struct Books {
    /// Each lane's index, and how many pool records it is said to have.
    pub indexes: Vec<(Tree, Option<IndexEntry>, u64)>,
    pub lane_loads: Vec<Load>,
    /// The running total of those.
    pub load: Load,
    pub uncommitted_puts: u64,
    pub resident_entries: usize,
    /// What open units of work and half-arrived messages have in MQM, and in the pool.
    pub staged_entries: usize,
    pub spills: Vec<Extent>,
    /// In use or promised.
    pub committed_entries: usize,
    pub promised_pool: Demand,
}

impl Qmgr {
    /// `None` while work is under way, as they need not balance then.
    pub fn books(&self) -> Option<Books> {
        let (ids, mut books) = (self.catalog().queue_ids(|_| true), Books::default());
        for id in ids {
            let catalog = self.catalog();
            let queue = catalog.queue(id).expect("it was just listed");
            books.uncommitted_puts += queue.counts.uncommitted_puts;
            books.resident_entries += queue.resident_entries();
            for lane in queue.lanes.values() {
                let tree = Tree { key: lane.key(), queue_name: queue.name.clone() };
                books.indexes.push((tree, lane.index.root, lane.index.pool_records));
                books.lane_loads.push(lane.load());
            }
        }
        let awake_lanes = self.catalog().queues().map(|queue| queue.weight()).sum::<usize>();
        assert_eq!(awake_lanes, self.0.sleep.crowd.lanes());
        for holder in self.0.staging.holders.borrow().iter() {
            books.staged_entries += holder.charge().entries;
            books.spills.extend(holder.spills.iter().map(Spill::extent));
        }
        let is_at_rest = self.0.commits.is_idle()
            && self.0.staging.spilling_entries.get().is_none()
            && self.tail().is_none()
            && self.0.ecbs.ios_in_flight() == 0
            && self.0.checkpoints.is_at_rest()
            && !self.catalog().lanes().any(|lane| lane.index.is_being_filed());
        let (load, promised_pool) = (self.0.load.get(), self.0.admission.promised());
        let committed_entries = self.0.mqm.committed();
        is_at_rest.then_some(Books { load, promised_pool, committed_entries, ..books })
    }
}
