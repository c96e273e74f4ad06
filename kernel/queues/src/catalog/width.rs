//! What sets a 31-bit queue apart from a 64-bit one. No other file knows which a queue is.

use highbar_store::layout::definition::AttributeId;
use highbar_store::layout::template::SharedDefinition;

use super::attribute::{BIT64, DEADQ, DLQ64};
use crate::lane::Lane;

/// 32 MB: enough to keep any disk busy.
const READ_AHEAD_ENTRIES_MAX: usize = 8192;

#[derive(Clone, Copy, Default)]
pub struct Width {
    is_31_bit: bool,
    /// Some of its messages are still in the other kind of memory.
    is_migrating: bool,
    /// Its SWBs are being checkpointed, and puts and gets must wait.
    pub is_held: bool,
}

impl Width {
    pub fn of(definition: &SharedDefinition) -> Self {
        Self { is_31_bit: definition.number(BIT64).is_some_and(|it| it <= 0), ..Self::default() }
    }

    /// Returns whether that begins a migration.
    pub fn redefine(&mut self, definition: &SharedDefinition) -> bool {
        let migrates = self.is_31_bit != Self::of(definition).is_31_bit;
        self.is_31_bit ^= migrates;
        self.is_migrating |= migrates;
        migrates
    }

    /// Returns how many bits it now has, if it was migrating.
    pub fn end_migration(&mut self) -> Option<u8> {
        core::mem::take(&mut self.is_migrating).then_some(if self.is_31_bit { 31 } else { 64 })
    }

    /// For displays. During a migration it still gives the old kind.
    pub fn shows_as_64_bit(self) -> bool {
        self.is_31_bit == self.is_migrating
    }

    /// Where its new messages belong. What follows from that is all in `filing/swbs.rs`.
    pub fn uses_swbs(self) -> bool {
        self.is_31_bit
    }

    /// Whether the lane has messages in the wrong kind of memory. Delayed ones always wait in MQM.
    pub fn misplaces(self, lane: &Lane) -> bool {
        let uses_swbs = self.is_31_bit && !lane.key().lane.is_waiting();
        if uses_swbs { lane.pages.unfiled_entries() > 0 } else { lane.swbs.in_use > 0 }
    }

    /// A 31-bit queue's swept messages are searched one by one.
    pub fn indexes_ids(self) -> bool {
        !self.is_31_bit
    }

    pub fn may_file_directly(self) -> bool {
        !self.is_31_bit
    }

    /// A 31-bit queue is unswept only on demand, a run at a time.
    pub fn read_ahead_entries_max(self) -> usize {
        if self.is_31_bit { 0 } else { READ_AHEAD_ENTRIES_MAX }
    }

    /// The queue manager's attributes that name one, the better first.
    pub fn dead_letter_queues(self) -> [AttributeId; 2] {
        if self.is_31_bit { [DEADQ, DLQ64] } else { [DLQ64, DEADQ] }
    }
}
