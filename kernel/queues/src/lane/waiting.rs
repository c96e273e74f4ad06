//! A lane's side of the search for delayed messages that are due.
//!
//! A waiting message has its due time in place of its expiry. So each run and each index entry of a
//! waiting lane shows a time before which nothing under it is due.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_runtime::ecb::{Instant, WallTime};
use highbar_store::layout::Position;
use highbar_store::layout::index::{IndexEntry, RUN_MESSAGES_MAX};

use super::{Lane, Next};

/// Waiting messages that have not been looked at.
#[derive(Clone)]
pub struct Stretch {
    /// None of them is due sooner.
    pub due: WallTime,
    pub numbers: Range<u64>,
    /// The size of the one run in which they start, or 0 if there may be several.
    pub run_pages: usize,
}

impl Stretch {
    pub fn new(due: WallTime, numbers: Range<u64>) -> Self {
        Self { due, numbers, run_pages: 0 }
    }

    fn part(&self, starts: Range<u64>, earliest: WallTime, run_pages: usize) -> Option<Self> {
        let numbers = starts.start.max(self.numbers.start)..starts.end.min(self.numbers.end);
        (!numbers.is_empty()).then(|| Self { due: earliest.max(self.due), numbers, run_pages })
    }
}

/// One waiting message. They sort as a lane's messages must join their queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Appointment {
    pub due: WallTime,
    pub number: u64,
    pub stamp: u64,
}

impl Lane {
    /// The whole lane.
    pub fn as_stretch(&self) -> Stretch {
        let all = Stretch::new(WallTime::PAST, 0..self.next_number);
        let filed = self.index.root.and_then(|root| self.filed_part(&all, &root));
        let parts = filed.into_iter().chain(self.unfiled_parts(&all));
        Stretch { due: parts.map(|part| part.due).min().unwrap_or(all.due), ..all }
    }

    pub fn filed_part(&self, whole: &Stretch, entry: &IndexEntry) -> Option<Stretch> {
        let run_pages = if entry.is_run() { entry.record_count.get().into() } else { 0 };
        whole.part(entry.starts(), self.index.earliest_expiry_under(entry), run_pages)
    }

    /// What is in each of the runs that follow the index.
    pub fn unfiled_parts(&self, whole: &Stretch) -> impl Iterator<Item = Stretch> {
        let runs = self.pages.unfiled_runs_from(whole.numbers.start);
        runs.take_while(|run| run.start.number < whole.numbers.end)
            .filter_map(|run| whole.part(run.starts(), run.earliest_expiry, run.entries().max(1)))
    }

    /// No message is left below it.
    pub fn first_number(&self) -> u64 {
        let first = match self.index.root {
            Some(root) => root.start.get().number,
            None => self.pages.next_number(Position::default()).unwrap_or(self.end),
        };
        first.max(self.floor)
    }

    pub fn has_cleared(&self, numbers: &Range<u64>) -> bool {
        numbers.end <= self.floor
    }

    /// Takes messages off the front of `numbers`, until `found` has a run's worth. `Err` has what
    /// must be unswept first, or `None` if that is being read.
    pub fn list(
        &mut self,
        numbers: &mut Range<u64>,
        found: &mut Vec<Appointment>,
        now: Instant,
    ) -> Result<(), Option<Position>> {
        while !numbers.is_empty() && (found.len() as u64) < RUN_MESSAGES_MAX {
            numbers.start = match self.seek(numbers.start, None) {
                (reached, _) if reached >= numbers.end => numbers.end,
                (_, Next::End) => numbers.end,
                (_, Next::Message { number, header }) => {
                    let (due, stamp) = (header.expiry(), header.stamp.get());
                    found.push(Appointment { due, number, stamp });
                    number + 1
                }
                (_, absent) => return Err(absent.swept_position()),
            };
        }
        if let Some(last) = found.last() {
            self.pages.note_use(Position::start_of(last.number), now);
        }
        Ok(())
    }

    /// Call once the messages that were due sooner have been removed.
    pub fn raise_earliest_due(&mut self, numbers: Range<u64>, earliest: WallTime) {
        // What is damaged now may be whole after the next IPL.
        if self.quarantined.overlapping(&numbers).next().is_none() {
            self.raise_earliest_expiry(numbers, earliest);
        }
    }
}
