//! A lane's side of a checkpoint or a sweep to the pool.

use alloc::boxed::Box;
use alloc::rc::Rc;

use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::layout::{COUNT_MAX, Position};
use highbar_store::{Filed, LaneChanges, Tree};
use zerocopy::FromZeros;

use super::Lane;
use super::packer::pack_swbs;
use super::writer::PageWriter;

impl Lane {
    /// As of now, except for the index and its size, which are as last filed.
    pub fn anchor(&self) -> LaneAnchor {
        let [_, offered @ ..] = self.offers.logged_end.min(COUNT_MAX - 1).to_be_bytes();
        LaneAnchor {
            lane: self.key().lane.byte(),
            offered,
            end: self.end.into(),
            floor: self.floor.into(),
            depth: self.depth.into(),
            body_bytes: self.body_bytes.into(),
            pool_records: self.index.pool_records.into(),
            index: self.index.root.unwrap_or_else(FromZeros::new_zeroed),
        }
    }

    /// Fixes what the next index will hold: the removals so far, and about `entries` of the
    /// oldest unfiled pages. Puts and gets go on while it is written.
    pub fn begin_filing(&mut self, queue_name: Rc<str>, entries: usize) -> LaneChanges {
        let runs = self.pages.begin_filing(entries.max(self.crowding_entries()));
        let ids = self.id_changes(&runs);
        // The removals must cover the last checkpoint's copy of what is in SWBs.
        for claim in self.swbs.claimed.overlapping(&(0..self.pages.cut_end.next_start())) {
            self.index.removals.insert(claim);
        }
        self.swbs.trim_claims();
        let (removals, expiry_bounds) = self.index.begin_filing();
        let (tree, index, floor) =
            (Tree { key: self.key(), queue_name }, self.index.root, self.floor);
        let (packed, verdicts) = Default::default();
        LaneChanges { tree, index, floor, removals, expiry_bounds, runs, ids, packed, verdicts }
    }

    /// Starts to file the newest `swbs` SWBs' worth of messages, and everything in MQM.
    pub fn begin_swb_sweep(&mut self, queue_name: Rc<str>, swbs: usize) -> LaneChanges {
        let from = if swbs == 0 { self.end } else { self.swbs.start_of_newest(swbs) };
        self.swbs.begin_sweep(from);
        self.begin_filing_from(queue_name, from)
    }

    /// Files everything in MQM, and the messages in SWBs from `from` on. From 0, that is the cut of a
    /// full-replace checkpoint if the lane has any in SWBs, or else of an incremental one.
    pub fn begin_filing_from(&mut self, queue_name: Rc<str>, from: u64) -> LaneChanges {
        let mut changes = self.begin_filing(queue_name, usize::MAX);
        let stretches = self.swbs.stretches_from(from);
        if !stretches.is_empty() {
            self.pages.cut_end = Position::start_of(self.end);
            let writer = PageWriter::new(self.key(), self.pages.writer.origin, 0);
            changes.packed = Some(Box::new(pack_swbs(writer, stretches)));
        }
        changes
    }

    pub fn finish_filing(&mut self, filed: &Filed) {
        self.index.finish_filing(filed);
        self.pages.finish_filing();
        self.finish_filing_ids();
        // They may be about to go to a part of the index that a pass has left behind.
        self.swbs.by_expiry().take(1).for_each(|(_, header)| self.expiries.note(header.expiry()));
        self.swbs.finish_sweep();
    }
}
