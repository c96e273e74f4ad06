//! What getters have done to a lane: its leases, its backouts, and how far they have come.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_store::layout::log::Span;
use highbar_store::layout::qccr::{BACKOUT_SPANS_MAX, BackoutSpan};
use highbar_store::layout::{LaneId, Position};
use highbar_store::memory::RangeSet;

use crate::packing::{pack, unpack};

#[derive(Default)]
pub struct Reader {
    /// What a getter need not look at: leased messages, and removed ones behind `frontier`.
    passed: RangeSet,
    frontier: u64,
    backout_counts: BTreeMap<u64, u32>,
    /// Where the last get or read was. The sweeper spares what follows.
    pub at: Position,
    /// Set while the lane waits for an unsweep ECB to read ahead.
    pub read_ahead_asked: bool,
}

impl Reader {
    /// The first number from `from` on that a getter must look at.
    pub fn skip(&self, from: u64) -> u64 {
        self.passed.skip(from)
    }

    /// A search from the head has found nothing in `numbers`.
    pub fn pass(&mut self, numbers: Range<u64>) {
        self.frontier = self.frontier.max(numbers.end);
        self.passed.insert(numbers);
    }

    pub fn lease(&mut self, number: u64) {
        debug_assert!(!self.passed.contains(number), "a second lease would be a second removal");
        self.passed.insert(number..number + 1);
        self.frontier = self.frontier.max(self.passed.skip(0));
    }

    pub(super) fn release(&mut self, number: u64) {
        self.passed.remove(number..number + 1);
    }

    pub(super) fn remove(&mut self, numbers: &Range<u64>) {
        self.passed.remove(numbers.start.max(self.frontier)..numbers.end);
        self.forget_backouts(numbers.clone());
    }

    pub(super) fn forget_backouts(&mut self, numbers: Range<u64>) {
        self.backout_counts.extract_if(numbers, |_, _| true).for_each(drop);
    }

    pub fn backout_count(&self, number: u64) -> u32 {
        self.backout_counts.get(&number).copied().unwrap_or(0)
    }

    pub(super) fn raise_backout_count(&mut self, number: u64, count: u64) {
        let stored = self.backout_counts.entry(number).or_default();
        *stored = u32::try_from(count).unwrap_or(u32::MAX).max(*stored);
    }

    /// How many ranges and counts [`Self::pack`] would list.
    pub(super) fn items(&self) -> usize {
        self.passed.range_count() + self.backout_counts.len()
    }

    pub(super) fn pack(&self, out: &mut Vec<u8>) {
        let (ranges, backouts) = (self.passed.range_count(), self.backout_counts.len());
        pack(&[self.frontier, ranges as u64, backouts as u64], out);
        self.passed.overlapping(&(0..u64::MAX)).for_each(|it| pack(&[it.start, it.end], out));
        self.backout_counts
            .iter()
            .for_each(|(number, count)| pack(&[*number, (*count).into()], out));
    }

    pub(super) fn unpack(bytes: &mut &[u8]) -> Self {
        let [frontier, ranges, backouts] = unpack(bytes);
        let mut reader = Self { frontier, ..Self::default() };
        (0..ranges)
            .map(|_| unpack(bytes))
            .for_each(|[start, end]| reader.passed.insert(start..end));
        (0..backouts)
            .map(|_| unpack(bytes))
            .for_each(|[it, count]| reader.raise_backout_count(it, count));
        reader
    }

    /// Adds the backout counts, from the head, for as long as a QCCR has room.
    pub fn add_backout_spans(&self, lane: LaneId, spans: &mut Vec<BackoutSpan>) {
        let lane = lane.byte();
        for (&number, &count) in &self.backout_counts {
            let full = spans.len() == BACKOUT_SPANS_MAX;
            match spans.last_mut() {
                Some(last)
                    if last.lane == lane
                        && last.span.extends(last.first.get(), number)
                        && last.span.amount == u64::from(count) =>
                {
                    last.span.count += 1;
                }
                _ if full => return,
                _ => {
                    let span = Span { count: 1.into(), amount: u64::from(count).into() };
                    spans.push(BackoutSpan { first: number.into(), span, lane, reserved: [0; _] });
                }
            }
        }
    }
}
