//! The work that one flush of the log commits.

use alloc::vec::Vec;

use bitflags::bitflags;
use highbar_store::LogBatch;
use highbar_store::layout::LaneKey;
use highbar_store::layout::log::{LogRecord, RecordKind, Span};

use crate::admission::demand::Demand;
use crate::ticket::Ticket;

pub const OURS: &str = "we wrote these records";
pub const NOTE_BYTES: usize = size_of::<LogRecord>() + size_of::<Span>();

bitflags! {
    /// What a batch holds.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Contents: u8 {
        const SINGLE_CALLS = 1;
        const UNITS = 2;
        /// This and the next have no switch.
        const DEFINITIONS = 4;
        /// A channel names a message by its place. If the put were lost after it was sent, the
        /// partner would take the next message in that place for a duplicate.
        const PUTS_FOR_CHANNELS = 8;
    }
}

/// A removal, a backout or an offer. It stays unencoded so that the next message's can join it.
pub struct Note {
    pub kind: RecordKind,
    pub key: LaneKey,
    pub first: u64,
    pub span: Span,
}

#[derive(Default)]
pub struct Batch {
    pub ticket: Ticket,
    pub persistent: LogBatch,
    pub nonpersistent: LogBatch,
    pub notes: Vec<Note>,
    pub contents: Contents,
    /// What its puts will take when they are applied. That much MQM and pool is promised.
    pub demand: Demand,
    /// The lane of its puts, if that is one and the same backlog.
    pub backlog: Option<LaneKey>,
    /// How much of that MQM direct filing has taken already.
    pub redeemed_entries: usize,
    /// It is logged even if it is empty, for the sake of its mark.
    pub needs_mark: bool,
}

impl Batch {
    pub fn bytes(&self) -> usize {
        self.persistent.bytes() + self.nonpersistent.bytes() + self.notes.len() * NOTE_BYTES
    }

    pub fn has_only_notes(&self) -> bool {
        self.persistent.is_empty() && self.nonpersistent.is_empty() && !self.needs_mark
    }

    /// `amount` is a removed body's length, a new backout count, or where the offers end.
    pub fn note(&mut self, kind: RecordKind, key: LaneKey, number: u64, amount: u64) {
        match self.notes.last_mut() {
            Some(last)
                if (last.kind, last.key) == (kind, key)
                    && last.span.extends(last.first, number)
                    && (kind == RecordKind::Remove || last.span.amount == amount) =>
            {
                last.span.count += 1;
                if kind == RecordKind::Remove {
                    last.span.amount += amount;
                }
            }
            _ => {
                let span = Span { count: 1.into(), amount: amount.into() };
                self.notes.push(Note { kind, key, first: number, span });
            }
        }
    }
}
