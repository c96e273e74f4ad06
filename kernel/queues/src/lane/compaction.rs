//! A lane's side of a compaction: a filing that changes where some messages lie, and nothing else.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_store::layout::Position;
use highbar_store::layout::index::{IndexEntry, waste_of};
use highbar_store::{Filed, LaneChanges, Repacked, Tree};

use super::Lane;

impl Lane {
    /// About what compaction would give back.
    pub fn waste_bytes(&self) -> u64 {
        self.index.root.as_ref().filter(|_| !self.key().lane.is_waiting()).map_or(0, waste_of)
    }

    /// Whether a filing to come will change the run's entry, or a getter has met damage in it.
    pub fn is_unsettled(&self, run: &IndexEntry) -> bool {
        let numbers = run.numbers();
        let mut sets = self.index.unfiled_removals().chain([&self.quarantined]);
        numbers.start < self.floor || sets.any(|set| set.overlapping(&numbers).next().is_some())
    }

    pub fn has_leases_in(&self, run: &IndexEntry) -> bool {
        let mut live = (0..).zip(run.numbers()).filter(|(bit, _)| !run.removed.get(*bit));
        live.any(|(_, number)| self.reader.skip(number) > number)
    }

    /// Messages in SWBs are filed again under their own numbers, so no new run may span those.
    pub fn has_swbs_in(&self, positions: &Range<Position>) -> bool {
        let numbers = positions.start.numbers_until(positions.end);
        self.swbs.claimed.overlapping(&numbers).next().is_some()
    }

    /// It leaves the removals so far to the next filing, so it copies one path of the index.
    pub fn begin_compaction(&mut self, queue_name: Rc<str>, repacked: Repacked) -> LaneChanges {
        LaneChanges {
            tree: Tree { key: self.key(), queue_name },
            index: self.index.root,
            floor: 0,
            removals: self.index.begin_compaction(),
            expiry_bounds: Default::default(),
            runs: Vec::new(),
            ids: self.unchanged_ids(),
            packed: Some(Box::new(repacked.runs.into_iter())),
            verdicts: repacked.verdicts,
        }
    }

    /// The runs in memory at these `positions` may end elsewhere than the new ones, so they go.
    pub fn finish_compaction(&mut self, filed: &Filed, positions: &Range<Position>) {
        self.index.finish_filing(filed);
        self.pages.drop_filed(positions);
    }
}
