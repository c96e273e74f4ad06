//! Taking a stretch of a waiting lane in order of due time, whatever order it is in.
//!
//! An agenda begins as one closed stretch. The soonest stretch is divided, as the index divides it,
//! until it is one run. That run is then opened: its messages are listed one by one.
//!
//! Invariant: each message in `numbers` that is still to be taken is either listed, or is in a
//! closed stretch and due no sooner than that shows.

use alloc::collections::BinaryHeap;
use alloc::collections::binary_heap::PeekMut;
use alloc::vec::Vec;
use core::cmp::{Ordering, Reverse};
use core::ops::Range;

use highbar_runtime::ecb::WallTime;
use highbar_store::layout::LaneId;

use crate::lane::{Appointment, Stretch};

struct OpenRun {
    first: Appointment,
    /// The soonest is last.
    rest: Vec<Appointment>,
    numbers: Range<u64>,
    /// Whether the lane has been told when `first` is due.
    is_noted: bool,
}

impl Ord for OpenRun {
    fn cmp(&self, other: &Self) -> Ordering {
        other.first.cmp(&self.first)
    }
}

impl PartialOrd for OpenRun {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for OpenRun {
    fn eq(&self, other: &Self) -> bool {
        self.first == other.first
    }
}

impl Eq for OpenRun {}

pub enum Step {
    /// It may hold the soonest message.
    Open(Stretch),
    Take(Appointment),
}

pub struct Agenda {
    pub lane: LaneId,
    pub numbers: Range<u64>,
    /// Its messages are on their way to the next lane, due or not.
    pub is_being_sorted: bool,
    /// The soonest is last.
    closed: Vec<Stretch>,
    open: BinaryHeap<OpenRun>,
    listed: usize,
}

fn order(stretch: &Stretch) -> (WallTime, u64) {
    (stretch.due, stretch.numbers.start)
}

impl Agenda {
    pub fn new(lane: LaneId, stretch: Stretch) -> Self {
        let (numbers, open) = (stretch.numbers.clone(), BinaryHeap::new());
        Self { lane, numbers, is_being_sorted: false, closed: [stretch].into(), open, listed: 0 }
    }

    /// For messages that follow its last.
    pub fn extend(&mut self, stretch: Stretch) {
        self.numbers.end = stretch.numbers.end;
        let at = self.closed.partition_point(|other| order(other) > order(&stretch));
        self.closed.insert(at, stretch);
    }

    /// What it takes of the heap, in units of about 24 bytes.
    pub fn entries(&self) -> usize {
        self.listed + 3 * self.open.len() + 2 * self.closed.len()
    }

    pub fn next(&self) -> Option<Step> {
        let first = self.open.peek().map(|run| run.first);
        let is_sooner =
            |stretch: &&Stretch| first.is_none_or(|it| order(stretch) <= (it.due, it.number));
        self.closed.last().filter(is_sooner).cloned().map(Step::Open).or(first.map(Step::Take))
    }

    /// Orders it among a queue's agendas: by due time, and then by commit if that is known.
    pub fn rank(&self) -> Option<(WallTime, Option<u64>)> {
        Some(match self.next()? {
            Step::Open(stretch) => (stretch.due, None),
            Step::Take(message) => (message.due, Some(message.stamp)),
        })
    }

    pub fn due(&self) -> WallTime {
        self.rank().map_or(WallTime::NEVER, |(due, _)| due)
    }

    /// The soonest first.
    pub fn closed(&self) -> impl Iterator<Item = &Stretch> {
        self.closed.iter().rev()
    }

    /// Replaces the stretch of [`Step::Open`] by its parts.
    pub fn divide(&mut self, parts: Vec<Stretch>) {
        self.closed.pop();
        if !parts.is_empty() {
            self.closed.extend(parts);
            self.closed.sort_by_key(|stretch| Reverse(order(stretch)));
        }
    }

    /// Replaces it by the messages that it has below `end`, and by the rest.
    pub fn open(&mut self, mut rest: Vec<Appointment>, end: u64) {
        let Stretch { due, numbers, .. } = self.closed.last().expect("it was the next").clone();
        let beyond = (end < numbers.end).then(|| Stretch::new(due, end..numbers.end));
        self.divide(beyond.into_iter().collect());
        rest.sort_unstable_by_key(|message| Reverse(*message));
        if let Some(first) = rest.pop() {
            rest.shrink_to_fit();
            self.listed += rest.capacity();
            let (numbers, is_noted) = (numbers.start..end, false);
            self.open.push(OpenRun { first, rest, numbers, is_noted });
        }
    }

    /// The message of [`Step::Take`] has been taken, or never can be.
    pub fn pass(&mut self) {
        let mut run = self.open.peek_mut().expect("it was the next");
        match run.rest.pop() {
            Some(next) => (run.first, run.is_noted) = (next, false),
            None => self.listed -= PeekMut::pop(run).rest.capacity(),
        }
    }

    /// Tells `note` of each open run whose soonest message has changed.
    pub fn note_progress(&mut self, mut note: impl FnMut(Range<u64>, WallTime)) {
        let mut runs = core::mem::take(&mut self.open).into_vec();
        for run in runs.iter_mut().filter(|run| !run.is_noted) {
            note(run.numbers.clone(), run.first.due);
            run.is_noted = true;
        }
        self.open = runs.into();
    }

    /// Forgets all but when its next message is due. Those that were taken must have left the lane.
    pub fn close(&mut self) {
        if let Some((due, _)) = self.rank() {
            let closed = Self::new(self.lane, Stretch::new(due, self.numbers.clone()));
            *self = Self { is_being_sorted: self.is_being_sorted, ..closed };
        }
    }

    /// Closes it, and gives its messages from `number` on to another.
    pub fn split_off(&mut self, number: u64) -> Option<Self> {
        let later = number..core::mem::replace(&mut self.numbers.end, number);
        self.close();
        (!later.is_empty()).then(|| Self::new(self.lane, Stretch::new(self.due(), later)))
    }
}

#[cfg(test)]
mod tests {
    use alloc::collections::BTreeMap;

    use super::*;

    const COUNT: u64 = 2000;
    const RUN: u64 = 50;

    /// Takes the soonest message from a lane whose index is exact. Counts the runs that it opens.
    fn take(agenda: &mut Agenda, lane: &mut BTreeMap<u64, WallTime>, opened: &mut u64) -> u64 {
        loop {
            match agenda.next().unwrap() {
                Step::Take(Appointment { number, .. }) => {
                    agenda.pass();
                    lane.remove(&number).unwrap();
                    return number;
                }
                Step::Open(Stretch { numbers, run_pages: 0, .. }) => {
                    let runs = numbers.step_by(RUN as usize).map(|start| start..start + RUN);
                    let parts = runs.filter_map(|numbers| {
                        let due = lane.range(numbers.clone()).map(|(_, due)| *due).min()?;
                        Some(Stretch { due, numbers, run_pages: 1 })
                    });
                    agenda.divide(parts.collect());
                }
                Step::Open(Stretch { numbers, .. }) => {
                    let found = lane.range(numbers.clone());
                    let found = found.map(|(&number, &due)| Appointment { due, number, stamp: 0 });
                    agenda.open(found.collect(), numbers.end);
                    *opened += 1;
                }
            }
        }
    }

    #[test]
    fn messages_come_by_due_time_and_then_by_number_and_open_no_run_before_its_turn() {
        let orders: [fn(u64) -> u64; 4] = [|n| n * 7919 % 1009, |n| COUNT - n, |_| 5, |n| n ^ 3];
        for (due_ms, closes) in orders.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let due = |number| (number, WallTime::from_millis(due_ms(number)));
            let (mut lane, mut opened) = (BTreeMap::from_iter((0..COUNT).map(due)), 0);
            let mut expected = Vec::from_iter(0..COUNT);
            expected.sort_by_key(|number| due_ms(*number));
            let all = Stretch::new(WallTime::PAST, 0..COUNT);
            let mut agenda = Agenda::new(LaneId::unsorted(true), all);
            for (count, number) in (1..).zip(expected) {
                assert_eq!(take(&mut agenda, &mut lane, &mut opened), number);
                assert!(opened <= count && (closes || opened <= COUNT / RUN));
                if closes && count % 300 == 0 {
                    agenda.close();
                }
            }
            assert_eq!((agenda.due(), agenda.entries()), (WallTime::NEVER, 0));
        }
    }
}
