//! Finding the next message that is due in a lane whose due times are in no order.
//!
//! It knows the soonest messages one by one, and of the rest only the soonest in each stretch of
//! numbers. A stretch is read again when its turn nears. Both parts are bounded, whatever the depth.
//!
//! Invariant: each message is among `soonest`, or is no sooner than what is noted for its stretch,
//! or for the search that has yet to reach it.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;

use highbar_runtime::ecb::WallTime;

/// A message's due time and number.
pub type Appointment = (WallTime, u64);

const UNKNOWN: Appointment = (WallTime::PAST, 0);
const NONE: Appointment = (WallTime::NEVER, u64::MAX);
/// A stretch is at least as long as a run can be.
const STRETCH_BITS_MIN: u32 = 9;
const ENTRIES_PER_STRETCH: usize = 64;
/// How long before its soonest message a stretch may be read.
const LEAD_MS: u64 = 10_000;

struct Search {
    numbers: Range<u64>,
    soonest: Appointment,
}

pub struct Agenda {
    soonest: BTreeSet<Appointment>,
    entries_max: usize,
    /// By a message's number without its low `stretch_bits`.
    stretches: BTreeMap<u64, Appointment>,
    stretch_bits: u32,
    /// The soonest of those.
    horizon: Appointment,
    search: Option<Search>,
}

impl Agenda {
    /// Nothing is known of the messages below `unread_end`.
    pub fn new(unread_end: u64, entries_max: usize) -> Self {
        Self {
            soonest: BTreeSet::new(),
            entries_max,
            stretches: BTreeMap::new(),
            stretch_bits: STRETCH_BITS_MIN,
            horizon: NONE,
            search: (unread_end > 0).then_some(Search { numbers: 0..unread_end, soonest: UNKNOWN }),
        }
    }

    pub fn limit_to(&mut self, entries_max: usize) {
        self.entries_max = entries_max;
        while self.soonest.len() > entries_max
            && let Some(latest) = self.soonest.pop_last()
        {
            self.leave_to_stretch(latest);
        }
    }

    pub fn note_put(&mut self, message: Appointment) {
        if message > self.horizon { self.leave_to_stretch(message) } else { self.add(message) }
    }

    fn add(&mut self, message: Appointment) {
        self.soonest.insert(message);
        self.limit_to(self.entries_max);
    }

    fn leave_to_stretch(&mut self, message: Appointment) {
        self.horizon = self.horizon.min(message);
        self.note_in_stretch(message);
        while self.stretches.len() > (self.entries_max / ENTRIES_PER_STRETCH).max(2) {
            self.stretch_bits += 1;
            let shorter = core::mem::take(&mut self.stretches);
            shorter.into_values().for_each(|soonest| self.note_in_stretch(soonest));
        }
    }

    fn note_in_stretch(&mut self, message: Appointment) {
        let soonest = self.stretches.entry(message.1 >> self.stretch_bits).or_insert(message);
        *soonest = message.min(*soonest);
    }

    /// The soonest that it knows.
    pub fn first(&self) -> Option<Appointment> {
        self.soonest.first().copied()
    }

    pub fn remove(&mut self, message: Appointment) {
        self.soonest.remove(&message);
    }

    /// Whether a message that is due by `time` may come before [`Self::first`].
    pub fn hides_any_due_by(&self, time: WallTime) -> bool {
        let hidden = self.search.as_ref().map_or(NONE, |search| search.soonest).min(self.horizon);
        hidden.0 <= time && hidden <= self.first().unwrap_or(NONE)
    }

    /// From now on the messages that were there at the start hold up none until they are read.
    pub fn stop_awaiting_unread(&mut self) {
        if let Some(search) = self.search.as_mut().filter(|search| search.soonest == UNKNOWN) {
            search.soonest = NONE;
        }
    }

    /// When there is next something to read, unless messages are put or removed before then.
    pub fn search_time(&self, now: WallTime) -> WallTime {
        let near = WallTime::from_millis(self.horizon.0.millis().saturating_sub(LEAD_MS));
        let has_enough = || self.soonest.range(..self.horizon).nth(self.entries_max / 8).is_some();
        match self.search {
            Some(_) => WallTime::PAST,
            None if self.horizon == NONE || near <= now && has_enough() => WallTime::NEVER,
            None => near,
        }
    }

    /// The numbers of which [`Self::note_found`] is to be given the first message.
    pub fn wanted(&mut self, now: WallTime) -> Option<Range<u64>> {
        if self.search.is_none() && self.search_time(now) <= now {
            let (soonest, bits) = (self.horizon, self.stretch_bits);
            let stretch = soonest.1 >> bits;
            self.stretches.remove(&stretch);
            self.horizon = self.stretches.values().copied().min().unwrap_or(NONE);
            self.search = Some(Search { numbers: stretch << bits..(stretch + 1) << bits, soonest });
        }
        self.search.as_ref().map(|search| search.numbers.clone())
    }

    pub fn note_found(&mut self, found: Option<Appointment>) {
        match (found, &mut self.search) {
            (Some(message), Some(search)) => {
                search.numbers.start = message.1 + 1;
                self.add(message);
            }
            _ => self.search = None,
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    const COUNT: u64 = 5000;

    /// Takes every message as it falls due. Returns how many it had to read.
    fn drain(mut agenda: Agenda, mut lane: BTreeMap<u64, WallTime>) -> u64 {
        let mut expected: Vec<_> = lane.iter().map(|(number, due)| (*due, *number)).collect();
        expected.sort_unstable();
        let mut reads = 0;
        for message @ (now, number) in expected {
            while agenda.hides_any_due_by(now) {
                let found = lane.range(agenda.wanted(now).unwrap()).next();
                agenda.note_found(found.map(|(number, due)| (*due, *number)));
                assert!(agenda.soonest.len() <= 256 && agenda.stretches.len() <= 4);
                reads += 1;
            }
            assert_eq!(agenda.first(), Some(message));
            agenda.remove(message);
            lane.remove(&number);
        }
        reads
    }

    fn lane_of(due_ms: fn(u64) -> u64) -> BTreeMap<u64, WallTime> {
        (0..COUNT).map(|number| (number, WallTime::from_millis(1 + due_ms(number)))).collect()
    }

    #[test]
    fn messages_come_by_due_time_and_then_by_number_within_a_bound_on_memory() {
        for due_ms in [|n| n * 7919 % 1009 * 100, |n| COUNT - n, |_| 5, |n| n ^ 3] {
            let (lane, mut agenda) = (lane_of(due_ms), Agenda::new(0, 1024));
            lane.iter().for_each(|(number, due)| agenda.note_put((*due, *number)));
            agenda.limit_to(256);
            drain(agenda, lane.clone());
            drain(Agenda::new(COUNT, 256), lane);
        }
    }

    #[test]
    fn a_lane_that_fits_is_never_searched() {
        let (mut lane, mut agenda) = (lane_of(|n| COUNT - n), Agenda::new(0, 256));
        lane.retain(|number, _| *number < 256);
        lane.iter().for_each(|(number, due)| agenda.note_put((*due, *number)));
        assert_eq!(drain(agenda, lane), 0);
    }
}
