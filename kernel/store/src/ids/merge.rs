//! Merging segments, a step at a time.
//!
//! A step gathers the lowest keys that its inputs have left, and those become tables of the output.
//! The inputs then begin where the output ends. So the list is whole after every step, and itself
//! tells which merges are under way.

use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::Range;

use crate::layout::Flaw;
use crate::layout::ids::{Key, KeyPage, TABLE_NUMBERS_MAX, Table};
use crate::{Damage, Indexes, Tree};

/// A segment is merged with all those after it once they have this many times its pages. More would
/// write each key less often, and make a lookup read more pages.
const GROWTH: u64 = 3;
const READS_PER_STEP: usize = 16;

fn pages_of(tables: &[Table]) -> u64 {
    tables.iter().map(|table| table.pages).sum()
}

/// The numbers of the output that most needs a step: the newest, which is the smallest.
pub fn next_merge(tables: &mut [Table]) -> Option<Range<u64>> {
    // An output comes before its inputs.
    tables.sort_unstable_by_key(|it| (it.numbers.start, Reverse(it.numbers.end), it.keys.start));
    let segments = || tables.chunk_by(|one, other| one.numbers == other.numbers).rev();
    let is_unfinished = |segment: &[Table]| segment[segment.len() - 1].keys.end != Key::ALL.end;
    let is_whole = |it: &&[Table]| it[0].keys.start == Key::ALL.start && !is_unfinished(it);

    let (end, mut later_pages, mut output) = (tables.last()?.numbers.end, 0, None);
    for segment in segments().take_while(is_whole) {
        let start = segment[0].numbers.start;
        if later_pages >= GROWTH * pages_of(segment)
            && end.saturating_sub(start) <= TABLE_NUMBERS_MAX
        {
            output = Some(start..end);
        }
        later_pages += pages_of(segment);
    }
    output.or_else(|| segments().find(|it| is_unfinished(it)).map(|it| it[0].numbers.clone()))
}

pub fn is_input(table: &Table, output: &Range<u64>) -> bool {
    table.numbers != *output
        && output.start <= table.numbers.start
        && table.numbers.end <= output.end
}

/// A table of a step, and where each of the pages that have been read from it ends.
pub struct Input {
    pub table: Table,
    page_ends: Vec<Key>,
}

impl Input {
    pub fn new(table: Table) -> Self {
        Self { table, page_ends: Vec::new() }
    }

    /// Its first key that has not been read, unless all have.
    fn unread(&self) -> Option<Key> {
        let first = self.page_ends.last().map_or(self.table.keys.start, |end| *end);
        ((self.page_ends.len() as u64) < self.table.pages).then_some(first)
    }

    /// How many of its pages have no key from `end` on.
    pub fn pages_before(&self, end: Key) -> u64 {
        self.page_ends.partition_point(|page_end| *page_end <= end) as u64
    }
}

impl Indexes {
    /// About `pages` pages' worth of the lowest keys of the `wanted` numbers, and the range of
    /// which they are all.
    pub(super) async fn gather(
        &self,
        tree: &Tree,
        inputs: &mut [Input],
        wanted: Range<u64>,
        pages: usize,
    ) -> Result<(Range<Key>, Vec<Key>), Damage> {
        let start = inputs.iter().filter_map(Input::unread).min().unwrap_or(Key::ALL.start);
        let pages_per_read = pages.div_ceil(READS_PER_STEP);
        // The last read of each segment may be mostly of keys that are left for the next step.
        let segments = inputs.iter().filter(|input| input.table.keys.start == start).count();
        let (mut reads_left, mut keys) = (pages / pages_per_read + segments, Vec::new());
        let end = loop {
            let unread = inputs.iter_mut().filter_map(|input| Some((input.unread()?, input)));
            let Some((mut reached, input)) = unread.min_by_key(|(first, _)| *first) else {
                break Key::ALL.end;
            };
            if reached > start && reads_left == 0 {
                break reached;
            }
            reads_left = reads_left.saturating_sub(1);
            let (table, first) = (&input.table, input.page_ends.len() as u64);
            let read = first..table.pages.min(first + pages_per_read as u64);
            for (place, frame) in read.clone().zip(self.read_keys(tree, table, read).await?) {
                let page = KeyPage::of(&frame);
                if !page.range().contains(&reached) {
                    return Err(self.key_damage(tree, table, place, Flaw::Stranger));
                }
                let within = reached..page.range().end;
                keys.extend(page.keys(table, within).filter(|key| wanted.contains(&key.number())));
                reached = page.range().end;
                input.page_ends.push(reached);
            }
        };
        keys.retain(|key| *key < end);
        // This sort makes use of stretches that are in order.
        keys.sort();
        Ok((start..end, keys))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::geometry::FileAddress;

    #[test]
    fn ten_thousand_filings_leave_few_segments_and_write_each_key_a_few_times() {
        let table = |numbers, pages| Table {
            numbers,
            keys: Key::ALL,
            address: FileAddress::NONE,
            pages,
            nonce: 0,
        };
        let (mut tables, mut written) = (Vec::new(), 0);
        for filing in 0..10_000 {
            tables.push(table(filing..filing + 1, 1));
            while let Some(output) = next_merge(&mut tables) {
                let inputs = Vec::from_iter(tables.extract_if(.., |it| is_input(it, &output)));
                written += pages_of(&inputs);
                tables.push(table(output, pages_of(&inputs)));
            }
            assert!(tables.len() <= 20);
        }
        assert_eq!(pages_of(&tables), 10_000);
        assert!(written <= 5 * 10_000, "{written}");
    }
}
