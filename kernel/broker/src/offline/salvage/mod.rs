//! `highbar salvage`: every undamaged message of a volume, copied to a new one.
//!
//! It depends on no one record. Three things hold of a whole record of the volume, however old:
//! - what is committed at a position of a lane never changes, unless to a filler;
//! - a message that a checkpoint or the log shows as removed stays removed;
//! - no object ID is used twice.
//!
//! So it gathers what every record says (`survey`, `history`), and then copies, lane by lane, each
//! message that a page or the log has and that nothing shows to be gone (`copy`). Where the root
//! and what it points to are whole, they say which of that is certain.

mod copy;
mod history;
mod knowledge;
mod source;
mod survey;

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Platform;
use highbar_store::ctka::Setting;

use super::loader::Loader;
use super::{Loaded, ToolError, Watcher};
use knowledge::{Knowledge, KnownLane};
use source::Source;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SalvageReport {
    pub loaded: Loaded,
    /// What was lost beside messages, and what salvage did about it.
    pub notes: Vec<String>,
    /// In order of name.
    pub queues: Vec<SalvagedQueue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SalvagedQueue {
    pub name: String,
    pub recovered: u64,
    /// Of those recovered: a get of theirs may have been lost, or their put never confirmed.
    pub doubtful: u64,
    /// Known to have been put, not known to have been removed, and not found whole.
    pub lost: u64,
    /// The first few stretches of those, as the lane's priority and the numbers in it.
    pub lost_numbers: Vec<(u8, Range<u64>)>,
}

/// Reads the first `damaged_records` records of `damaged`, and fills the blank volume of `blank`.
/// That gets the old CTKA, except where `changes` say otherwise.
pub fn salvage(
    damaged: Rc<dyn Platform>,
    damaged_records: u64,
    blank: Rc<dyn Platform>,
    changes: &[Setting],
    watcher: Watcher<'_>,
) -> Result<SalvageReport, ToolError> {
    let mut known = Knowledge::default();
    let source = Source::open(damaged, damaged_records, &mut known)?;
    let mut loader = Loader::new(blank, &source.ctka, changes)?;
    survey::read_every_record(&source, &mut known, watcher);
    history::read_log(&source, &mut known, watcher);
    if known.lacks_recent_log || known.ends_in_bad_block {
        survey::read_unowned_pages(&source, &mut known);
    }
    known.lanes.values_mut().for_each(KnownLane::settle_pages);
    for (id, definition) in known.settle_definitions() {
        loader.define(id, definition)?;
    }
    let queues = copy::copy_messages(&source, &known, &mut loader, watcher)?;
    if known.notes_left_out > 0 {
        known.notes.push(format!("{} more notes are left out", known.notes_left_out));
    }
    Ok(SalvageReport { loaded: loader.finish()?, notes: known.notes, queues })
}
