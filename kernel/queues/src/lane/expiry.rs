//! A lane's side of the search for expired messages.
//!
//! A **pass** goes through the lane in order of number, and visits only the runs whose earliest
//! expiry has come. Invariants:
//! - An index entry or a run shows no time later than the expiry of a message that starts in it and
//!   has not been removed, leased or not.
//! - Each message that is not leased lies ahead of a pass that is under way, or expires no earlier
//!   than `due`.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_runtime::ecb::WallTime;
use highbar_store::layout::Position;
use highbar_store::layout::index::{IndexEntry, RUN_MESSAGES_MAX};
use highbar_store::layout::page::MessageHeader;

use super::{Lane, Next};

pub struct Expiries {
    /// When the next pass may find something.
    due: WallTime,
    /// How far a pass has come.
    reached: Option<u64>,
    /// The last pass left expired messages leased, and they may come back.
    has_left_leases: bool,
}

impl Expiries {
    pub fn due_at(due: WallTime) -> Self {
        Self { due, reached: None, has_left_leases: false }
    }

    /// A pass keeps its place, since the queue may be made to sleep during each of its reads.
    pub(super) fn to_words(&self) -> [u64; 2] {
        let reached = self.reached.map_or(0, |reached| reached.min(u64::MAX >> 2) + 1);
        [!self.due.millis(), reached << 1 | u64::from(self.has_left_leases)]
    }

    pub(super) fn from_words([due, pass]: [u64; 2]) -> Self {
        let (due, reached) = (WallTime::from_millis(!due), (pass >> 1).checked_sub(1));
        Self { due, reached, has_left_leases: pass & 1 != 0 }
    }

    fn next_due(&self) -> WallTime {
        if self.reached.is_some() { WallTime::PAST } else { self.due }
    }

    pub fn begin_or_resume_pass(&mut self) {
        if self.reached.is_none() {
            *self = Self { reached: Some(0), ..Self::due_at(WallTime::NEVER) };
        }
    }

    /// The pass need not look before `end` again until `due`.
    pub fn pass(&mut self, end: u64, due: WallTime) {
        self.reached = self.reached.map(|reached| reached.max(end));
        self.note(due);
    }

    #[inline]
    pub(super) fn note(&mut self, expiry: WallTime) {
        self.due = self.due.min(expiry);
    }

    pub(super) fn note_release(&mut self) {
        if self.has_left_leases {
            self.due = WallTime::PAST;
        }
    }
}

/// Messages that have expired and are not leased. The caller must lease them in the same turn.
pub type Expired = Vec<(u64, MessageHeader)>;

impl Lane {
    /// When a pass may next find something. A delayed message joins its queue before it expires.
    pub fn next_expiry(&self) -> WallTime {
        if self.key().lane.is_waiting() { WallTime::NEVER } else { self.expiries.next_due() }
    }

    /// Takes the pass to the first of these entries, of the present index, that may hold an expired
    /// message, or else past them all.
    pub fn first_due_among(&mut self, entries: &[IndexEntry], now: WallTime) -> Option<IndexEntry> {
        for entry in entries {
            let end = entry.starts().end;
            if end <= self.skip_known_absent(self.expiries.reached?) {
                self.expiries.pass(end, WallTime::NEVER);
                continue;
            }
            match self.index.earliest_expiry_under(entry) {
                earliest if earliest > now => self.expiries.pass(end, earliest),
                _ if entry.is_run() && self.run_from(entry).is_spent() => {
                    self.expiries.pass(end, WallTime::NEVER);
                }
                _ => return Some(*entry),
            }
        }
        None
    }

    /// The same for the runs that follow the index. Returns the messages that start in the run.
    pub fn first_due_unfiled(&mut self, now: WallTime) -> Option<Range<u64>> {
        for run in self.pages.unfiled_runs_from(self.expiries.reached?) {
            let starts = run.starts();
            if run.earliest_expiry > now {
                self.expiries.pass(starts.end, run.earliest_expiry);
            } else if Some(starts.end) > self.expiries.reached && !starts.is_empty() {
                return Some(starts);
            }
        }
        None
    }

    /// Takes the pass over one run's messages. Also returns the earliest expiry of those that stay.
    /// `Err` has what must be unswept first, or `None` if that is being read.
    pub fn visit(
        &mut self,
        numbers: Range<u64>,
        now: WallTime,
    ) -> Result<(Expired, WallTime), Option<Position>> {
        let (mut expired, mut earliest, mut from) = (Vec::new(), WallTime::NEVER, numbers.start);
        loop {
            let (number, header) = match self.seek(from, None) {
                (reached, _) if reached >= numbers.end => break,
                (_, Next::Message { number, header }) => (number, header),
                (_, absent) => return Err(absent.swept_position()),
            };
            from = number + 1;
            if header.expiry() > now {
                self.expiries.note(header.expiry());
            } else {
                self.expiries.has_left_leases = true;
                if self.reader.skip(number) == number {
                    expired.push((number, header));
                    continue;
                }
            }
            earliest = earliest.min(header.expiry());
        }
        self.expiries.pass(numbers.end, WallTime::NEVER);
        // What is damaged now may be whole after the next IPL.
        let has_damage = self.quarantined.overlapping(&numbers).next().is_some();
        Ok((expired, if has_damage { WallTime::PAST } else { earliest }))
    }

    /// The last part of a pass, which ends when this finds no more.
    pub fn visit_swbs(&mut self, now: WallTime) -> Expired {
        let mut expired = Vec::new();
        for (number, header) in self.swbs.by_expiry() {
            if header.expiry() > now || expired.len() as u64 == RUN_MESSAGES_MAX {
                self.expiries.note(header.expiry());
                break;
            }
            self.expiries.has_left_leases = true;
            if self.reader.skip(number) == number {
                expired.push((number, header));
            }
        }
        self.expiries.reached.take_if(|_| expired.is_empty());
        expired
    }

    /// Call once the expired messages of a visit have been removed, or a crash could bring them back
    /// under an entry that hides them.
    pub fn raise_earliest_expiry(&mut self, numbers: Range<u64>, earliest: WallTime) {
        self.pages.raise_earliest_expiry(&numbers, earliest);
        let is_filed = Position::start_of(numbers.start) < self.pages.cut_end;
        if is_filed && self.skip_known_absent(numbers.start) < numbers.end {
            self.index.expiry_bounds.insert(numbers, earliest);
        }
    }
}
