//! Finding the one page of an extent that holds a value, in few reads. The pages are in order, and
//! each tells the range of values that it holds.

use core::ops::Range;

/// Values that are spread evenly are found within this many. After that each read halves the rest.
const GUESSES_MAX: u32 = 3;

pub struct Hunt {
    /// The one to read next.
    pub page: u64,
    left: Range<u64>,
    target: u128,
    mean_width: u128,
    guesses: u32,
}

impl Hunt {
    pub fn new(pages: u64, all: Range<u128>, target: u128) -> Self {
        let mean_width = all.end.saturating_sub(all.start) / u128::from(pages) + 1;
        let page = (target.saturating_sub(all.start) / mean_width).min((pages - 1).into()) as u64;
        Self { page, left: 0..pages, target, mean_width, guesses: 1 }
    }

    /// The page holds `found`, and so not the target. Returns false if no other can hold it.
    pub fn go_on(&mut self, found: Range<u128>) -> bool {
        let width = found.end.saturating_sub(found.start).max(self.mean_width);
        let pages = |distance: u128| u64::try_from(distance / width + 1).unwrap_or(u64::MAX);
        let guess = if self.target < found.start {
            self.left.end = self.page;
            self.page.saturating_sub(pages(found.start - self.target))
        } else {
            self.left.start = self.page + 1;
            self.page.saturating_add(pages(self.target.saturating_sub(found.end)))
        };
        if self.left.is_empty() {
            return false;
        }
        self.guesses += 1;
        self.page = match self.guesses {
            ..=GUESSES_MAX => guess.clamp(self.left.start, self.left.end - 1),
            _ => self.left.start.midpoint(self.left.end),
        };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For any target, among 256 pages that start at these values.
    fn most_reads(start_of: fn(u128) -> u128) -> Option<u32> {
        let reads = |target| {
            let (mut hunt, mut reads) = (Hunt::new(256, start_of(0)..start_of(256), target), 1);
            loop {
                let found = start_of(hunt.page.into())..start_of(u128::from(hunt.page) + 1);
                if found.contains(&target) {
                    return reads;
                }
                assert!(hunt.go_on(found));
                reads += 1;
            }
        };
        (0..256).flat_map(|page| [start_of(page), start_of(page + 1) - 1]).map(reads).max()
    }

    #[test]
    fn even_values_take_two_reads_at_most_and_any_others_few() {
        assert_eq!(most_reads(|page| page * 1000), Some(2));
        assert!(most_reads(|page| page.pow(9)) <= Some(GUESSES_MAX + 8));
    }
}
