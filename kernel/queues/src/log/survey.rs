//! What applying a batch will take, found before any of it is applied.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_store::layout::definition::Definition;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::lineage::Mark;
use highbar_store::layout::{Flaw, LaneKey, ObjectId};
use highbar_store::memory::ChainReader;

use super::entry::Entry;
use crate::admission::demand::Demand;

#[derive(Default)]
pub struct Survey {
    pub demand: Demand,
    /// From each lane's first put to its last.
    pub puts: BTreeMap<LaneKey, Range<u64>>,
    /// Whether some lane's numbers do not follow one another.
    pub has_gaps: bool,
    pub runs: Vec<IndexEntry>,
    pub defined: Vec<(ObjectId, Definition)>,
    pub first_mark: Option<Mark>,
    /// If the batch ends with one.
    pub last_mark: Option<Mark>,
}

impl Survey {
    /// Also checks that every record decodes.
    pub fn of(mut records: ChainReader<'_>) -> Result<Self, Flaw> {
        let mut survey = Self::default();
        while records.remaining() > 0 {
            survey.last_mark = None;
            match Entry::decode(&mut records)? {
                Entry::Put { key, number, header, .. } => {
                    let numbers = survey.puts.entry(key).or_insert(number..number);
                    // Each of these starts a page.
                    survey.demand.lanes += usize::from(numbers.is_empty() || numbers.end != number);
                    survey.demand.stored_bytes += header.stored_bytes();
                    survey.has_gaps |= numbers.end != number;
                    numbers.end = number + 1;
                }
                Entry::Filed { runs, .. } => survey.runs.extend(runs),
                Entry::Define { id, definition } => survey.defined.push((id, definition)),
                Entry::Mark(mark) => {
                    survey.first_mark.get_or_insert(mark);
                    survey.last_mark = Some(mark);
                }
                _ => {}
            }
        }
        Ok(survey)
    }
}
