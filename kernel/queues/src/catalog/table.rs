//! The table in memory: each record by its key, and the message that stores it.
//!
//! ```text
//! a message's body:  kind u8 | key length u32 | key | value
//! ```

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_store::layout::definition::AttributeId;
use highbar_store::layout::page::MESSAGE_HEADER_BYTES;
use highbar_store::layout::template::SharedDefinition;
use highbar_store::layout::{self, Flaw, LaneId, LaneKey, Newer, ObjectId, take, take_bytes};
use zerocopy::byteorder::big_endian as be;

use crate::ticket::Ticket;

/// The private queue that has this attribute stores the table.
pub const HOLDS_TABLE: AttributeId = AttributeId(1200);
const LANE_PRIORITY: u8 = 1;
const HEAD_BYTES: usize = 1 + size_of::<u32>();

/// Each kind has keys of its own. Stored, so never renumbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TableKind {
    User,
    Grant,
    Channel,
    ChannelRule,
    Ledger,
    Series,
}

impl TableKind {
    pub const ALL: [Self; 6] =
        [Self::User, Self::Grant, Self::Channel, Self::ChannelRule, Self::Ledger, Self::Series];

    /// Whether the loss of one such record, or its return, must be noticed.
    pub fn is_security(self) -> bool {
        self <= Self::ChannelRule
    }
}

#[derive(Clone)]
pub struct TableChange {
    pub kind: TableKind,
    pub key: Rc<[u8]>,
    /// `None` deletes.
    pub value: Option<Vec<u8>>,
}

impl TableChange {
    /// Of the message that it adds, if it adds one.
    pub(crate) fn stored_bytes(&self) -> usize {
        self.value.as_ref().map_or(0, |value| MESSAGE_HEADER_BYTES + body_bytes(&self.key, value))
    }
}

pub struct TableRecord {
    pub value: Vec<u8>,
    /// The table is ahead of the log. Whoever acts on the value waits for this.
    pub ticket: Ticket,
    pub(crate) number: u64,
}

#[derive(Default)]
pub struct Table {
    /// `None` until the first record is stored.
    pub(crate) lane: Option<LaneKey>,
    records: [BTreeMap<Rc<[u8]>, TableRecord>; TableKind::ALL.len()],
    /// By the number of the message.
    keys: BTreeMap<u64, (TableKind, Rc<[u8]>)>,
    /// The lengths of messages that a later one has replaced, until they are removed.
    pub(crate) superseded: BTreeMap<u64, u64>,
    pub(crate) stored_bytes: usize,
    /// The sum of the checksums of the security records.
    pub(crate) digest: u64,
    /// Of each kind, since IPL.
    pub(crate) deletions: [u64; TableKind::ALL.len()],
}

pub fn head(kind: TableKind, key: &[u8]) -> [u8; HEAD_BYTES] {
    let mut head = [kind as u8; HEAD_BYTES];
    head[1..].copy_from_slice(&(key.len() as u32).to_be_bytes());
    head
}

pub fn body_bytes(key: &[u8], value: &[u8]) -> usize {
    HEAD_BYTES + key.len() + value.len()
}

fn digest(kind: TableKind, key: &[u8], value: &[u8]) -> u64 {
    if kind.is_security() { layout::checksum(&[&head(kind, key), key, value].concat()) } else { 0 }
}

impl Table {
    pub fn get(&self, kind: TableKind, key: &[u8]) -> Option<&TableRecord> {
        self.records[kind as usize].get(key)
    }

    /// In order of key.
    pub fn iter(&self, kind: TableKind) -> impl ExactSizeIterator<Item = (&Rc<[u8]>, &[u8])> {
        self.records[kind as usize].iter().map(|(key, record)| (key, &record.value[..]))
    }

    pub fn deletions(&self, kind: TableKind) -> u64 {
        self.deletions[kind as usize]
    }

    pub(crate) fn note_definition(&mut self, queue: ObjectId, definition: &SharedDefinition) {
        if definition.number(HOLDS_TABLE).is_some() {
            self.lane = Some(LaneKey { queue, lane: LaneId::new(LANE_PRIORITY, true) });
        }
    }

    /// How much more the table would hold after the change.
    pub(crate) fn growth_bytes(&self, change: &TableChange) -> isize {
        let old = self.get(change.kind, &change.key);
        let old = old.map_or(0, |old| MESSAGE_HEADER_BYTES + body_bytes(&change.key, &old.value));
        change.stored_bytes().cast_signed() - old.cast_signed()
    }

    /// Changes that would store the records in messages below `end` again, oldest first.
    pub(crate) fn rewrites(&self, end: u64) -> impl Iterator<Item = TableChange> {
        self.keys.range(..end).map(|(_, (kind, key))| {
            let value = Some(self.records[*kind as usize][key].value.clone());
            TableChange { kind: *kind, key: key.clone(), value }
        })
    }

    /// Returns the number and the length of the record's message.
    pub(crate) fn remove(&mut self, kind: TableKind, key: &[u8]) -> Option<(u64, u64)> {
        let TableRecord { value, number, .. } = self.records[kind as usize].remove(key)?;
        self.keys.remove(&number).expect("each record has its message");
        self.stored_bytes -= MESSAGE_HEADER_BYTES + body_bytes(key, &value);
        self.digest = self.digest.wrapping_sub(digest(kind, key, &value));
        Some((number, body_bytes(key, &value) as u64))
    }

    pub(crate) fn insert(&mut self, kind: TableKind, key: Rc<[u8]>, record: TableRecord) {
        self.stored_bytes += MESSAGE_HEADER_BYTES + body_bytes(&key, &record.value);
        self.digest = self.digest.wrapping_add(digest(kind, &key, &record.value));
        self.keys.insert(record.number, (kind, key.clone()));
        assert!(self.records[kind as usize].insert(key, record).is_none(), "the old one has gone");
    }

    /// Takes up a message that IPL has read, or a leader has sent. They come in order.
    pub(crate) fn note_put(&mut self, number: u64, mut body: &[u8]) -> Result<(), Flaw> {
        let kind = TableKind::ALL.get(usize::from(take::<u8>(&mut body)?));
        let kind = *kind.ok_or(Flaw::Newer(Newer::Feature("a new kind of table record")))?;
        let key_bytes = take::<be::U32>(&mut body)?.get() as usize;
        let key = take_bytes(&mut body, key_bytes)?;
        let superseded = self.remove(kind, key);
        self.superseded.extend(superseded);
        let record = TableRecord { value: body.into(), ticket: Ticket::default(), number };
        self.insert(kind, key.into(), record);
        Ok(())
    }

    /// For messages of any lane. A leader's own have gone from here already.
    #[inline]
    pub(crate) fn note_removal(&mut self, lane: LaneKey, numbers: &Range<u64>) {
        if self.lane == Some(lane) && !numbers.is_empty() {
            self.superseded.extract_if(numbers.clone(), |_, _| true).for_each(drop);
            while let Some((_, (kind, key))) = self.keys.range(numbers.clone()).next() {
                self.remove(*kind, &key.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_message_of_a_key_counts_and_a_removal_undoes_all_that_it_added() {
        let lane = LaneKey { queue: ObjectId(1), lane: LaneId::new(LANE_PRIORITY, true) };
        let mut table = Table { lane: Some(lane), ..Table::default() };
        table.note_put(3, b"\x01\0\0\0\x03keyold").unwrap();
        table.note_put(5, b"\x01\0\0\0\x03keynewer").unwrap();
        assert_eq!(table.get(TableKind::Grant, b"key").unwrap().value, b"newer");
        assert_eq!(table.digest, layout::checksum(b"\x01\0\0\0\x03keynewer"));
        assert_eq!(table.superseded, [(3, 11)].into());
        table.note_removal(lane, &(3..4));
        assert_eq!((table.superseded.len(), table.iter(TableKind::Grant).len()), (0, 1));
        table.note_removal(lane, &(0..9));
        assert_eq!((table.digest, table.stored_bytes, table.keys.len()), (0, 0, 0));
    }

    #[test]
    fn a_record_that_is_cut_short_or_of_a_later_kind_is_refused() {
        assert!(Table::default().note_put(0, b"\x01\0\0\0\x03ke").is_err());
        assert!(matches!(Table::default().note_put(0, b"\x06\0\0\0\0"), Err(Flaw::Newer(_))));
    }
}
