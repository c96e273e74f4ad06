//! One group's page of the pool directory, as it is held in memory.

use core::ops::Range;

use crate::layout::fixed::{DIRECTORY_WORDS, DirectoryPage};
use crate::layout::{self, Record};

/// A bit for each record of a group.
#[derive(Clone, PartialEq, Eq)]
pub struct Bits([u64; DIRECTORY_WORDS]);

impl Bits {
    pub const NONE: Self = Self([0; _]);

    pub fn decode(record: &Record) -> Self {
        Self(layout::view::<DirectoryPage>(record).words.map(|word| word.get()))
    }

    pub fn encode(&self, record: &mut Record) {
        layout::view_mut::<DirectoryPage>(record).words = self.0.map(Into::into);
    }

    pub fn get(&self, bit: u64) -> bool {
        self.0[bit as usize / 64] & (1 << (bit % 64)) != 0
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|word| u64::from(word.count_ones())).sum()
    }

    pub fn count_from(&self, bit: u64) -> u64 {
        let Some((first, rest)) = self.0[bit as usize / 64..].split_first() else { return 0 };
        let words = rest.iter().copied().chain([first >> (bit % 64)]);
        words.map(|word| u64::from(word.count_ones())).sum()
    }

    /// Returns how many bits it changed.
    pub fn assign(&mut self, bits: Range<u64>, value: bool) -> u64 {
        let mut changed = 0;
        for bit in bits {
            let (word, mask) = (&mut self.0[bit as usize / 64], 1 << (bit % 64));
            if (*word & mask != 0) != value {
                *word ^= mask;
                changed += 1;
            }
        }
        changed
    }

    /// The first bit in `within` that has this value, or the end of `within`.
    fn find(&self, within: Range<u64>, value: bool) -> u64 {
        let mut bit = within.start;
        while bit < within.end {
            let word = self.0[bit as usize / 64];
            let matches = (if value { word } else { !word }) >> (bit % 64);
            if matches != 0 {
                return (bit + u64::from(matches.trailing_zeros())).min(within.end);
            }
            bit = (bit + 1).next_multiple_of(64);
        }
        within.end
    }

    /// The stretches of bits in `within` that have this value.
    pub fn stretches(&self, within: Range<u64>, value: bool) -> impl Iterator<Item = Range<u64>> {
        let mut from = within.start;
        core::iter::from_fn(move || {
            let start = self.find(from..within.end, value);
            from = self.find(start..within.end, !value);
            (start < from).then_some(start..from)
        })
    }

    /// The first `wanted` clear bits in a row below `limit`, or else the longest row there is.
    pub fn best_hole(&self, limit: u64, wanted: u64) -> Range<u64> {
        let mut longest = 0..0;
        for hole in self.stretches(0..limit, false) {
            if hole.end - hole.start >= wanted {
                return hole.start..hole.start + wanted;
            }
            if hole.end - hole.start > longest.end - longest.start {
                longest = hole;
            }
        }
        longest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fragmented_group_gives_its_longest_hole() {
        let mut bits = Bits::NONE;
        bits.assign(0..200, true);
        for hole in [3..5, 60..70, 128..131] {
            bits.assign(hole, false);
        }
        assert_eq!(bits.best_hole(200, 2), 3..5);
        assert_eq!(bits.best_hole(200, 3), 60..63);
        assert_eq!(bits.best_hole(200, 64), 60..70);
        assert_eq!(bits.best_hole(61, 64), 3..5);
        assert!(bits.best_hole(3, 1).is_empty());
    }
}
