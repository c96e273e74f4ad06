//! The runs of a lane that are in MQM, and how far they have been filed.
//!
//! ```text
//!                    filed_end          cut_end
//!     | in the index     | being filed      | only in MQM     |
//! ```
//!
//! Runs after `filed_end` are resident until they are spent, except that replay does not read those
//! that were filed directly. Earlier ones may be swept. A resident run's removed bits are exact.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_runtime::ecb::{Duration, Instant, WallTime};
use highbar_store::RunImage;
use highbar_store::layout::Position;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::page::MessageHeader;

use super::run::{Phase, Run, Runs};
use super::writer::PageWriter;

/// Bounds the checksums that one lane can leave for a checkpoint's cut.
const UNSEALED_ENTRIES_MAX: usize = 2048;
/// A waiting lane's run that has not been used for this long is not being read.
const IN_USE_TIME: Duration = Duration::from_secs(2);

pub struct Pages {
    runs: Runs,
    pub(super) writer: PageWriter,
    /// Whether a message has been removed since the last filing began.
    has_been_read: bool,
    resident_entries: usize,
    unfiled_entries: usize,
    pub(super) filed_end: Position,
    pub(super) cut_end: Position,
}

impl Pages {
    pub fn new(writer: PageWriter, filed_end: Position) -> Self {
        let (runs, has_been_read, resident_entries, unfiled_entries) = Default::default();
        let cut_end = filed_end;
        Self { runs, writer, has_been_read, resident_entries, unfiled_entries, filed_end, cut_end }
    }

    pub fn resident_entries(&self) -> usize {
        self.resident_entries
    }

    pub fn unfiled_entries(&self) -> usize {
        self.unfiled_entries
    }

    pub fn are_all_filed(&self) -> bool {
        self.runs.last_key_value().is_none_or(|(start, _)| *start < self.filed_end)
    }

    /// Whether a filed run is being read, or has just been read for a getter.
    pub fn are_awaited(&self, now: Instant) -> bool {
        self.runs.range(..self.filed_end).any(|(_, run)| !run.can_be_swept(now))
    }

    pub fn run_at(&self, position: Position) -> Option<&Run> {
        // A getter is nearly always in the first.
        let first = self.runs.first_key_value().filter(|(_, run)| position < run.end);
        let (start, run) = first.or_else(|| self.runs.range(..=position).next_back())?;
        (*start..run.end).contains(&position).then_some(&**run)
    }

    pub fn filed_run_at(&self, number: u64) -> Option<&Run> {
        self.run_at(Position::start_of(number)).filter(|run| run.start < self.filed_end)
    }

    /// The first message that starts in a run after `position`.
    pub fn next_number(&self, position: Position) -> Option<u64> {
        self.runs.range(position..).next().map(|(start, _)| start.next_start())
    }

    /// Those that the index does not have yet, from the one in which this message starts.
    pub fn unfiled_runs_from(&self, number: u64) -> impl Iterator<Item = &Run> {
        let position = Position::start_of(number);
        let first = self.run_at(position).map_or(position, |run| run.start);
        self.runs.range(first.max(self.filed_end)..).map(|(_, run)| &**run)
    }

    /// Of the run that has just these messages, unless more have come to it.
    pub fn raise_earliest_expiry(&mut self, starts: &Range<u64>, earliest: WallTime) {
        let run = self.runs.range_mut(..=Position::start_of(starts.start)).next_back();
        if let Some((_, run)) = run.filter(|(_, run)| run.starts() == *starts) {
            run.earliest_expiry = run.earliest_expiry.max(earliest);
        }
    }

    /// How many messages are only here, and how many are in the pool too.
    pub fn message_counts(&self) -> [u64; 2] {
        let mut counts = [0; 2];
        for run in self.runs.values().filter(|run| run.phase != Phase::Loading) {
            let is_filed = run.start < self.filed_end || run.direct.is_some();
            counts[usize::from(is_filed)] += run.message_count();
        }
        counts
    }

    pub fn append<'a>(
        &mut self,
        message: (u64, &MessageHeader),
        body: impl Iterator<Item = &'a [u8]>,
        new_frame: impl FnMut() -> Frame,
    ) {
        let lazy_pages = self.lazy_pages();
        let added = self.writer.append(&mut self.runs, message, body, lazy_pages, new_frame);
        self.resident_entries += added;
        self.unfiled_entries += added;
    }

    /// A page is checksummed at once, while it is in the processor's cache, unless a getter is
    /// likely to take its messages before they are filed.
    fn lazy_pages(&self) -> usize {
        let most = if self.has_been_read { UNSEALED_ENTRIES_MAX } else { 0 };
        most.saturating_sub(self.resident_entries)
    }

    pub fn close_page(&mut self) {
        let seals = self.lazy_pages() == 0;
        self.writer.close(&mut self.runs, seals);
    }

    /// A run without pages is left unread, and must be checkpointed before any get.
    pub fn append_filed(&mut self, runs: impl Iterator<Item = (IndexEntry, Option<Vec<Frame>>)>) {
        self.close_page();
        for (entry, pages) in runs {
            let mut run = Run::loading(&entry);
            run.direct = Some(Box::new(entry));
            if let Some(pages) = pages {
                run.loaded(pages, Instant::PAST);
            }
            self.resident_entries += run.entries();
            self.unfiled_entries += run.entries();
            self.runs.insert(run.start, Box::new(run));
        }
    }

    /// Frees the runs that this leaves spent. `end` is the lane's.
    pub fn remove(&mut self, numbers: &Range<u64>, end: u64) {
        self.has_been_read = true;
        let (from, to) = (Position::start_of(numbers.start), Position::start_of(numbers.end));
        let first = self.runs.range(..=from).next_back().map_or(from, |(start, _)| *start);
        let spent = self.runs.extract_if(first..to, |_, run| {
            run.mark_removed(numbers);
            run.is_spent()
        });
        for (_, run) in spent {
            self.writer.is_open &= run.end < Position::start_of(end);
            self.resident_entries -= run.entries();
            if run.start >= self.filed_end {
                self.unfiled_entries -= run.entries();
            }
            self.writer.spare = run.into_spare();
        }
    }

    /// Gives back what only a lane that is in use needs. An emptied B-tree keeps its last node.
    pub fn trim(&mut self) {
        self.writer.spare = None;
        if self.runs.is_empty() {
            self.runs = Runs::new();
        }
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        (self.writer.is_open, self.resident_entries, self.unfiled_entries) = (false, 0, 0);
    }

    /// Cuts after about `entries` of the oldest unfiled pages, and returns them.
    pub fn begin_filing(&mut self, entries: usize) -> Vec<RunImage> {
        assert_eq!(self.cut_end, self.filed_end);
        let last_entries = self.runs.last_key_value().map_or(0, |(_, run)| run.entries());
        if entries > self.unfiled_entries.saturating_sub(last_entries) {
            self.close_page();
        }
        let (mut runs, mut taken) = (Vec::new(), 0);
        for (_, run) in self.runs.range_mut(self.filed_end..) {
            if taken >= entries {
                break;
            }
            taken += run.entries();
            self.cut_end = run.end;
            run.seal_pages(self.writer.origin);
            runs.push(run.image());
        }
        self.has_been_read = false;
        runs.shrink_to_fit();
        runs
    }

    pub fn finish_filing(&mut self) {
        let now_filed = self.runs.extract_if(self.filed_end..self.cut_end, |_, run| {
            self.unfiled_entries -= run.entries();
            // Getters find through the index what replay has left unread.
            run.direct.take().is_some() && run.phase == Phase::Loading
        });
        now_filed.for_each(drop);
        self.filed_end = self.cut_end;
    }

    /// Returns whether a getter has come to this run for the first time.
    pub fn enter(&mut self, position: Position) -> bool {
        if self.run_at(position).is_none_or(|run| run.phase == Phase::Read) {
            return false;
        }
        let run = self.runs.range_mut(..=position).next_back().map(|(_, run)| run);
        let run = run.filter(|run| position < run.end && matches!(run.phase, Phase::Unread { .. }));
        run.map(|run| run.phase = Phase::Read).is_some()
    }

    /// Drops filed runs, with no I/O, until `wanted` entries are free or only the `kept` entries
    /// from the reader on are left. Returns how many it freed.
    pub fn sweep(&mut self, reader: Position, wanted: usize, kept: usize, now: Instant) -> usize {
        let reader = self.run_at(reader).map_or(reader, |run| run.start);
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
        for (start, run) in behind.chain(farthest_first).filter(|(_, run)| run.can_be_swept(now)) {
            if freed >= wanted {
                break;
            }
            freed += run.entries();
            victims.push(*start);
        }
        victims.iter().for_each(|start| drop(self.runs.remove(start)));
        self.resident_entries -= freed;
        self.trim();
        freed
    }

    /// For [`Self::sweep_least_used`].
    pub fn note_use(&mut self, position: Position, now: Instant) {
        let run = self.runs.range_mut(..=position).next_back().map(|(_, run)| run);
        if let Some(run) = run.filter(|run| position < run.end && run.phase != Phase::Loading) {
            run.phase = Phase::Unread { spared_until: now };
        }
    }

    /// The sweep of a waiting lane, which is read in many places at once. It keeps up to `kept`
    /// entries of the runs that are in use, and takes those off.
    pub fn sweep_least_used(&mut self, wanted: usize, kept: &mut usize, now: Instant) -> usize {
        let filed = self.runs.range(..self.filed_end).take_while(|_| wanted > 0);
        let runs = filed.filter(|(_, run)| run.can_be_swept(now)).map(|(start, run)| {
            let used = match run.phase {
                Phase::Unread { spared_until } => spared_until,
                _ => Instant::PAST,
            };
            (used, Reverse(*start), run.entries())
        });
        let mut runs = Vec::from_iter(runs);
        runs.sort_unstable();
        let is_in_use = |used| used > Instant::PAST && now - used < IN_USE_TIME;
        while let Some((.., entries)) = runs.pop_if(|(used, ..)| *kept > 0 && is_in_use(*used)) {
            *kept = kept.saturating_sub(entries);
        }
        let mut freed = 0;
        for (_, Reverse(start), entries) in runs {
            if freed < wanted {
                self.runs.remove(&start);
                freed += entries;
            }
        }
        self.resident_entries -= freed;
        self.trim();
        freed
    }

    pub fn take_filed_run(&mut self, number: u64) -> Run {
        let start = self.filed_run_at(number).expect("the caller has seen it").start;
        let run = self.runs.remove(&start).expect("it was just found");
        self.resident_entries -= run.entries();
        *run
    }

    /// Sweeps the filed run in which this message starts, unless a getter has come to it.
    pub fn drop_if_unread(&mut self, number: u64) {
        if self.filed_run_at(number).is_some_and(|run| matches!(run.phase, Phase::Unread { .. })) {
            self.take_filed_run(number);
        }
    }

    /// Sweeps every run that has any of these positions of the index, even one that is being read.
    pub fn drop_filed(&mut self, positions: &Range<Position>) {
        assert!(positions.end <= self.filed_end);
        let first = self.run_at(positions.start).map_or(positions.start, |run| run.start);
        let dropped = self.runs.extract_if(first..positions.end, |_, _| true);
        self.resident_entries -= dropped.map(|(_, run)| run.entries()).sum::<usize>();
    }

    pub fn begin_loading(&mut self, run: Run) {
        assert!(self.runs.insert(run.start, Box::new(run)).is_none());
    }

    pub fn abandon_loading(&mut self, entry: &IndexEntry) {
        let start = entry.start.get();
        self.runs.extract_if(start..=start, |_, run| run.phase == Phase::Loading).for_each(drop);
    }

    /// After a compaction, another run may start where the entry's did.
    pub fn run_of(&self, entry: &IndexEntry) -> Option<&Run> {
        self.runs.get(&entry.start.get()).map(Box::as_ref).filter(|run| run.end == entry.end.get())
    }

    /// `None` if the run has gone meanwhile.
    pub fn load(
        &mut self,
        entry: &IndexEntry,
        pages: Vec<Frame>,
        spared_until: Instant,
    ) -> Option<&Run> {
        self.run_of(entry).filter(|run| run.phase == Phase::Loading)?;
        let run = self.runs.get_mut(&entry.start.get())?;
        self.resident_entries += pages.len();
        run.loaded(pages, spared_until);
        Some(run)
    }
}
