//! Reports of records that are not as they were written.

use alloc::rc::Rc;
use core::fmt;

use crate::layout::Flaw;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// Its place on the volume, as `highbar dump` takes it.
    pub record: u64,
    pub place: Place,
    pub flaw: Flaw,
}

/// What a damaged record was for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Ctka,
    Root,
    SlotTable,
    /// In a slot of format 1.
    Qccr {
        ordinal: usize,
    },
    Qccrs {
        first: u64,
    },
    QccrTable,
    Directory {
        group: usize,
    },
    Index {
        queue: Rc<str>,
    },
    Page {
        queue: Rc<str>,
    },
    Ids {
        queue: Rc<str>,
    },
    Kept,
    Spill,
    Log {
        position: u64,
    },
}

impl Damage {
    /// Whether it is only that a read has failed.
    pub fn may_pass(&self) -> bool {
        self.flaw == Flaw::Unreadable
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} (", self.record)?;
        match &self.place {
            Place::Ctka => f.write_str("CTKA"),
            Place::Root => f.write_str("root"),
            Place::SlotTable => f.write_str("slot table"),
            Place::Qccr { ordinal } => write!(f, "QCCR {ordinal}"),
            Place::Qccrs { first } => write!(f, "QCCRs from object {first}"),
            Place::QccrTable => f.write_str("table of QCCRs"),
            Place::Directory { group } => write!(f, "pool directory page {group}"),
            Place::Index { queue } => write!(f, "index of queue {queue}"),
            Place::Page { queue } => write!(f, "messages of queue {queue}"),
            Place::Ids { queue } => write!(f, "ID index of queue {queue}"),
            Place::Kept => f.write_str("kept list"),
            Place::Spill => f.write_str("uncommitted messages"),
            Place::Log { position } => write!(f, "log block {position}"),
        }?;
        match self.may_pass() {
            true => f.write_str(") cannot be read"),
            false => write!(f, ") is damaged: {}", self.flaw),
        }
    }
}

impl core::error::Error for Damage {}
