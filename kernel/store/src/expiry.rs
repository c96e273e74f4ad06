//! The earliest expiry that an index entry shows. It may be too early, but is never too late.

use alloc::collections::BTreeMap;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_runtime::ecb::WallTime;
use zerocopy::FromBytes;

use crate::layout::index::IndexEntry;
use crate::layout::page::MessageHeader;
use crate::walk::live_pieces;

/// What has been learnt since the entries were written: for some ranges of numbers, a time before
/// which no message that is left in them expires.
#[derive(Clone, Default)]
pub struct ExpiryBounds(BTreeMap<u64, (u64, WallTime)>);

impl ExpiryBounds {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn insert(&mut self, numbers: Range<u64>, earliest: WallTime) {
        self.0.insert(numbers.start, (numbers.end, earliest));
    }

    pub fn touch(&self, numbers: &Range<u64>) -> bool {
        self.0.range(..numbers.end).next_back().is_some_and(|(_, (end, _))| *end > numbers.start)
    }

    /// What the entry shows, or a later time if one is known.
    pub fn earliest_under(&self, entry: &IndexEntry) -> WallTime {
        let starts = entry.starts();
        match self.0.range(..=starts.start).next_back() {
            Some((_, &(end, known))) if starts.end <= end => known.max(entry.earliest_expiry()),
            _ => entry.earliest_expiry(),
        }
    }
}

impl IndexEntry {
    /// For a new run. No message in its `pages` expires before `bound`, so a plain backlog's are not
    /// looked at.
    pub fn find_earliest_expiry(&mut self, pages: &[Frame], bound: WallTime) {
        let pages = if bound == WallTime::NEVER { &[] } else { pages };
        let starts = live_pieces(self, pages, 0).filter(|(at, _)| at.offset == 0);
        let headers = starts.filter_map(|(_, bytes)| MessageHeader::read_from_prefix(bytes).ok());
        let earliest = headers.map(|(header, _)| header.expiry()).min();
        self.set_earliest_expiry(earliest.unwrap_or(WallTime::NEVER));
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;
    use crate::layout::Position;

    #[test]
    fn zeros_mean_unknown_and_a_bound_counts_only_if_it_covers_the_whole_entry() {
        let later = WallTime::from_millis(7);
        for level in [0, 1] {
            let [start, end] = [10, 20].map(|number| Position::start_of(number).into());
            let mut entry = IndexEntry { start, end, level, ..IndexEntry::new_zeroed() };
            for (numbers, expected) in
                [(10..19, WallTime::PAST), (11..20, WallTime::PAST), (9..20, later)]
            {
                let mut bounds = ExpiryBounds::default();
                bounds.insert(numbers, later);
                assert_eq!(bounds.earliest_under(&entry), expected);
            }
            entry.set_earliest_expiry(later);
            assert_eq!(entry.earliest_expiry(), later);
        }
    }
}
