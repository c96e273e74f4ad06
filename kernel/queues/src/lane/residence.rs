//! Which of a lane's filed runs are in memory: a lane's side of sweep and unsweep.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_runtime::ecb::Instant;
use highbar_store::layout::Position;
use highbar_store::layout::index::{IndexEntry, RUN_PAGES_MAX};
use highbar_store::layout::page::MESSAGE_HEADER_BYTES;
use highbar_store::memory::{RangeSet, SwbPool};

use super::Lane;
use super::run::{Phase, Run};
use super::swb_messages::{SwbMessage, swbs_for};

impl Lane {
    /// The first swept position within `entries` of `from`, and how many of those are left.
    pub fn first_swept(&self, from: Position, mut entries: usize) -> Option<(Position, usize)> {
        let mut position = from;
        while entries > 0 && self.index.reaches(position) {
            if let Some(run) = self.pages.run_at(position) {
                let size = if run.phase == Phase::Loading { RUN_PAGES_MAX } else { run.entries() };
                (position, entries) = (run.end, entries.saturating_sub(size.max(1)));
                continue;
            }
            match self.skip_known_absent(position.number) {
                further if further > position.number => position = Position::start_of(further),
                _ => return Some((position, entries)),
            }
        }
        None
    }

    /// Learns from the index that nothing lies between `after` and `entry`. Returns whether the
    /// entry's run must be read.
    pub fn note_run(&mut self, after: Position, entry: &IndexEntry) -> bool {
        if after < entry.start.get() {
            self.index.note_gap(after.numbers_until(entry.start.get()));
        }
        if self.pages.run_at(entry.start.get()).is_some() {
            return false;
        }
        let spent = self.run_from(entry).is_spent();
        if spent {
            self.index.note_gap(entry.numbers());
        }
        !spent
    }

    /// The entry must come from the index as it is now, which lacks only these removals.
    pub(super) fn run_from(&self, entry: &IndexEntry) -> Run {
        let (mut run, numbers) = (Run::loading(entry), entry.numbers());
        run.mark_removed(&(0..self.floor));
        for removals in self.index.unfiled_removals().chain([&self.swbs.claimed]) {
            removals.overlapping(&numbers).for_each(|removed| run.mark_removed(&removed));
        }
        run
    }

    pub fn begin_loading(&mut self, entry: &IndexEntry) {
        self.pages.begin_loading(self.run_from(entry));
    }

    /// How many messages that a getter could have are not whole in these pages of a loading run.
    pub fn messages_missing_from(&self, entry: &IndexEntry, pages: &[Frame]) -> u64 {
        let (run, mut missing) = (self.pages.run_of(entry), RangeSet::default());
        for number in run.into_iter().flat_map(|run| run.numbers_missing_from(pages)) {
            missing.insert(number..number + u64::from(!self.quarantined.contains(number)));
        }
        missing.count()
    }

    /// Returns how many messages turned out to be in pages that are missing.
    pub fn finish_loading(
        &mut self,
        entry: &IndexEntry,
        pages: Vec<Frame>,
        spared_until: Instant,
    ) -> u64 {
        let Some(run) = self.pages.load(entry, pages, spared_until) else {
            return 0;
        };
        let mut lost = 0;
        for number in run.missing_numbers() {
            lost += u64::from(!self.quarantined.contains(number));
            self.quarantined.insert(number..number + 1);
        }
        lost
    }

    /// Passes over the swept messages from `from` on under a damaged node.
    pub fn quarantine_under(&mut self, node: &IndexEntry, from: Position) -> Range<u64> {
        if from < node.start.get() {
            self.index.note_gap(from.numbers_until(node.start.get()));
        }
        let from = from.max(node.start.get());
        let end = node.numbers().end.min(self.pages.next_number(from).unwrap_or(self.end));
        self.quarantined.insert(from.number..end.max(from.number + 1));
        from.number..end
    }

    /// How many SWBs the resident run at `number` would take, if it can move to them. It cannot
    /// if it is not in the pool, is damaged, or shares a message with another run. Nor can it
    /// during a filing, which may be a compaction that joins it to its neighbours.
    pub fn swbs_to_unsweep(&self, number: u64) -> Option<usize> {
        let run = self.pages.filed_run_at(number).filter(|_| !self.index.is_being_filed())?;
        let is_shared = |edge: Position| edge.offset > 0 && !run.is_removed(edge.number);
        if is_shared(run.start) || is_shared(run.end) || run.missing_numbers().next().is_some() {
            return None;
        }
        run.live_numbers()
            .map(|number| run.whole_message(number).map(|header| swbs_for(&header)))
            .sum()
    }

    /// Moves that run's messages to SWBs, and detaches them from the index. Returns their numbers.
    pub fn unsweep_to_swbs(&mut self, number: u64, swbs: &SwbPool) -> Vec<u64> {
        let run = self.pages.take_filed_run(number);
        for number in run.live_numbers() {
            let header = run.whole_message(number).expect("it was just measured");
            let body = run.bytes_from(Position { number, offset: MESSAGE_HEADER_BYTES as u32 });
            self.swbs.insert(number, SwbMessage::new(header, body, swbs));
        }
        self.swbs.claimed.insert(run.numbers());
        self.index.removals.insert(run.numbers());
        run.live_numbers().collect()
    }
}
