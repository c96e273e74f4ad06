//! A set of message numbers, kept as ranges. A queue that is read in order needs one.

use alloc::collections::BTreeMap;
use core::ops::Range;

/// No two ranges touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RangeSet {
    start_to_end: BTreeMap<u64, u64>,
}

impl RangeSet {
    pub fn is_empty(&self) -> bool {
        self.start_to_end.is_empty()
    }

    pub fn range_count(&self) -> usize {
        self.start_to_end.len()
    }

    /// How many numbers it holds. Takes time in proportion to its ranges.
    pub fn count(&self) -> u64 {
        self.start_to_end.iter().map(|(start, end)| end - start).sum()
    }

    /// The first number from `from` on that is not in the set.
    pub fn skip(&self, from: u64) -> u64 {
        match self.start_to_end.last_key_value() {
            None => from,
            // Far quicker than a search, and nearly always enough.
            Some((start, end)) if *start <= from => from.max(*end),
            Some(_) => {
                let before = self.start_to_end.range(..=from).next_back();
                before.map_or(from, |(_, end)| from.max(*end))
            }
        }
    }

    pub fn contains(&self, number: u64) -> bool {
        self.skip(number) != number
    }

    /// The ranges that share a number with `within`, uncut.
    pub fn overlapping(&self, within: &Range<u64>) -> impl Iterator<Item = Range<u64>> + use<'_> {
        let before = self.start_to_end.range(..within.start).next_back();
        let first = before
            .filter(|(_, end)| **end > within.start)
            .map_or(within.start, |(start, _)| *start);
        self.start_to_end.range(first..within.end.max(first)).map(|(start, end)| *start..*end)
    }

    pub fn insert(&mut self, Range { start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        if let Some(mut last) = self.start_to_end.last_entry()
            && (*last.key()..=*last.get()).contains(&start)
        {
            *last.get_mut() = end.max(*last.get());
            return;
        }
        while let Some((&later, &later_end)) = self.start_to_end.range(start + 1..=end).next() {
            self.start_to_end.remove(&later);
            end = end.max(later_end);
        }
        match self.start_to_end.range_mut(..=start).next_back() {
            Some((_, earlier_end)) if *earlier_end >= start => *earlier_end = end.max(*earlier_end),
            _ => _ = self.start_to_end.insert(start, end),
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        while let Some(held) = { self.overlapping(&range).next().filter(|_| !range.is_empty()) } {
            self.start_to_end.remove(&held.start);
            for rest in [held.start..range.start, range.end..held.end] {
                if !rest.is_empty() {
                    self.start_to_end.insert(rest.start, rest.end);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_bitmap_after_any_three_changes() {
        let ranges = || (0..6).flat_map(|start| (start..=6).map(move |end| start..end));
        let bits = |range: &Range<u64>| range.clone().fold(0_u64, |bits, n| bits | 1 << n);
        for (first, second) in ranges().flat_map(|a| ranges().map(move |b| (a.clone(), b))) {
            for hole in ranges() {
                let mut set = RangeSet::default();
                set.insert(first.clone());
                set.insert(second.clone());
                set.remove(hole.clone());
                let expected = (bits(&first) | bits(&second)) & !bits(&hole);
                assert!(
                    (0..7).all(|n| set.skip(n) == n + u64::from((expected >> n).trailing_ones()))
                );
                assert_eq!(set.count(), u64::from(expected.count_ones()));
                assert_eq!(set.range_count(), (expected & !(expected << 1)).count_ones() as usize);
            }
        }
    }
}
