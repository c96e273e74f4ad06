//! Where some messages lie, in a size that does not grow with their number.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_store::layout::LaneId;

use super::cursor::Place;

/// In each lane, from the first of them to the last. None is empty.
#[derive(Clone, Default)]
pub struct Spans(Vec<(LaneId, Range<u64>)>);

impl Spans {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (LaneId, Range<u64>)> {
        self.0.iter().cloned()
    }

    pub fn add(&mut self, Place { lane, number }: Place) {
        self.cover(lane, number..number + 1);
    }

    pub fn join(&mut self, other: &Self) {
        other.iter().for_each(|(lane, numbers)| self.cover(lane, numbers));
    }

    fn cover(&mut self, lane: LaneId, numbers: Range<u64>) {
        match self.0.iter_mut().find(|(its, _)| *its == lane) {
            Some((_, span)) => *span = span.start.min(numbers.start)..span.end.max(numbers.end),
            None => self.0.push((lane, numbers)),
        }
    }

    /// Where to look in a lane. It is beyond every message if none of them is there.
    #[inline]
    pub fn from(&self, lane: LaneId) -> u64 {
        self.0.iter().find(|(its, _)| *its == lane).map_or(u64::MAX, |(_, span)| span.start)
    }

    pub fn contains(&self, Place { lane, number }: Place) -> bool {
        self.0.iter().any(|(its, span)| *its == lane && span.contains(&number))
    }

    /// Leaves out this message, and those before it in its lane.
    #[inline]
    pub fn pass(&mut self, Place { lane, number }: Place) {
        self.0.retain_mut(|(its, span)| {
            if *its == lane {
                span.start = span.start.max(number + 1);
            }
            !span.is_empty()
        });
    }
}
