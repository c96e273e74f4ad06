//! The only source of chance. It draws no `usize` and no float, so a seed replays on any machine.

use std::ops::RangeInclusive;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

pub struct Random(ChaCha8Rng);

impl Default for Random {
    fn default() -> Self {
        Self::new(0)
    }
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// An independent stream, so that one user's draws do not shift another's.
    pub fn fork(&mut self) -> Self {
        Self::new(self.any())
    }

    pub fn any(&mut self) -> u64 {
        self.0.next_u64()
    }

    pub fn below(&mut self, end: u64) -> u64 {
        assert!(end > 0);
        ((u128::from(self.any()) * u128::from(end)) >> 64) as u64
    }

    pub fn within(&mut self, range: RangeInclusive<u64>) -> u64 {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    /// Every order of magnitude in the range is about as likely.
    pub fn skewed(&mut self, range: RangeInclusive<u64>) -> u64 {
        let bits = |number: u64| u64::from(u64::BITS - number.leading_zeros());
        let (least, most) = range.into_inner();
        let ceiling = (1 << self.within(bits(least)..=bits(most))) - 1_u64;
        self.within(least.max(ceiling.div_ceil(2))..=most.min(ceiling))
    }

    pub fn percent(&mut self, percent: u64) -> bool {
        self.below(100) < percent
    }

    pub fn index(&mut self, length: usize) -> usize {
        self.below(length as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())]
    }

    /// Picks in proportion to the weights, which must not all be zero.
    pub fn weighted<T: Copy>(&mut self, choices: &[(T, u64)]) -> T {
        let mut point = self.below(choices.iter().map(|(_, weight)| weight).sum());
        for (choice, weight) in choices {
            match point.checked_sub(*weight) {
                Some(rest) => point = rest,
                None => return *choice,
            }
        }
        unreachable!("the point is below the sum")
    }
}
