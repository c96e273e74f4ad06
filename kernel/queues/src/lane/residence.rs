//! Which of a lane's filed runs are in MQM: a lane's side of sweep and unsweep.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_store::layout::Position;
use highbar_store::layout::index::{IndexEntry, RUN_PAGES_MAX};
use highbar_store::memory::RangeSet;

use super::Lane;
use super::run::{Phase, Run};

const GAPS_MAX: usize = 1024;

impl Lane {
    pub fn index(&self) -> Option<IndexEntry> {
        self.index
    }

    pub fn reader_at(&self) -> Position {
        self.reader_at
    }

    /// Drops filed runs, with no I/O, until `wanted` entries are free or only the `kept` entries
    /// from the reader on are left. Returns how many it freed.
    pub fn sweep(&mut self, wanted: usize, kept: usize, now_ns: u64) -> usize {
        let reader = self.run_at(self.reader_at).map_or(self.reader_at, |run| run.start);
        let reader = reader.min(self.filed_end);
        let mut ahead = 0;
        let beyond_kept = self.runs.range(reader..self.filed_end).find(|(_, run)| {
            let is_beyond = ahead >= kept;
            ahead += run.entries();
            is_beyond
        });
        let surplus_start = beyond_kept.map_or(self.filed_end, |(start, _)| *start);

        // What the reader has passed is needed again only after a backout.
        let behind = self.runs.range(..reader);
        let farthest_first = self.runs.range(surplus_start..self.filed_end).rev();
        let (mut victims, mut freed) = (Vec::new(), 0);
        for (start, run) in behind.chain(farthest_first).filter(|(_, run)| run.can_be_swept(now_ns))
        {
            if freed >= wanted {
                break;
            }
            freed += run.entries();
            victims.push(*start);
        }
        victims.iter().for_each(|start| drop(self.runs.remove(start)));
        self.resident_entries -= freed;
        freed
    }

    /// The first swept position within `entries` of `from`, and how many of those are left.
    pub fn first_swept(&self, from: Position, mut entries: usize) -> Option<(Position, usize)> {
        let mut position = from;
        while entries > 0 && self.index_reaches(position) {
            if let Some(run) = self.run_at(position) {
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
            self.note_gap(after.numbers_until(entry.start.get()));
        }
        if self.run_at(entry.start.get()).is_some() {
            return false;
        }
        let spent = self.run_from(entry).is_spent();
        if spent {
            self.note_gap(entry.numbers());
        }
        !spent
    }

    fn note_gap(&mut self, numbers: Range<u64>) {
        if self.gaps.range_count() >= GAPS_MAX {
            self.gaps = RangeSet::default();
        }
        self.gaps.insert(numbers);
    }

    /// The entry must come from the index as it is now, which lacks only these removals.
    fn run_from(&self, entry: &IndexEntry) -> Run {
        let (mut run, numbers) = (Run::loading(entry), entry.numbers());
        run.mark_removed(&(0..self.floor));
        for removals in
            [&self.removals, &self.below.claimed].into_iter().chain(self.filing.as_deref())
        {
            removals.overlapping(&numbers).for_each(|removed| run.mark_removed(&removed));
        }
        run
    }

    pub fn begin_loading(&mut self, entry: &IndexEntry) {
        assert!(self.runs.insert(entry.start.get(), self.run_from(entry)).is_none());
    }

    pub fn abandon_loading(&mut self, entry: &IndexEntry) {
        let start = entry.start.get();
        self.runs.extract_if(start..=start, |_, run| run.phase == Phase::Loading).for_each(drop);
    }

    /// How many messages that a getter could have are not whole in these pages of a loading run.
    pub fn messages_missing_from(&self, entry: &IndexEntry, pages: &[Frame]) -> u64 {
        let (run, mut missing) = (self.runs.get(&entry.start.get()), RangeSet::default());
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
        spared_until_ns: u64,
    ) -> u64 {
        let run = self.runs.get_mut(&entry.start.get());
        let Some(run) = run.filter(|run| run.phase == Phase::Loading) else { return 0 };
        self.resident_entries += pages.len();
        run.loaded(pages, spared_until_ns);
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
            self.note_gap(from.numbers_until(node.start.get()));
        }
        let from = from.max(node.start.get());
        let end = node.numbers().end.min(self.next_resident_number(from));
        self.quarantined.insert(from.number..end.max(from.number + 1));
        from.number..end
    }
}
