//! A lane's ID index, which leads from the hash of an ID to the numbers of the messages with it.
//!
//! A **table** is adjacent pages of keys, in order. It has the key of every message that is in its
//! range of numbers, is in its range of keys, and has not been removed. No two tables cover the
//! same key. The lane's **list** names them all, and is anchored in the lane's top index entry.

use alloc::vec::Vec;
use core::ops::Range;

use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::geometry::{Extent, FileAddress, ID_PAGE_KEYS_MAX, is_in_one_group};
use super::index::IndexEntry;
use super::kept::KeptLink;
use super::page::IdHash;
use super::position::COUNT_MAX;
use super::{Flaw, LaneKey, RECORD_BYTES, Record, RecordHeader, ensure, view, view_mut};

pub const LIST_TABLES_MAX: usize = 63;
pub const TABLE_PAGES_MAX: u64 = 512;
/// A page has its numbers in 32 bits, counted from the table's first.
pub const TABLE_NUMBERS_MAX: u64 = 1 << 32;

/// A hash and a message number. Keys sort by hash, and then by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub u128);

impl Key {
    /// No message has the last of these.
    pub const ALL: Range<Self> = Self(0)..Self((1 << 96) - 1);

    pub fn new(id: IdHash, number: u64) -> Self {
        Self::of_bits(id.bits(), number)
    }

    fn of_bits(hash: u32, number: u64) -> Self {
        Self(u128::from(hash) << 64 | u128::from(number))
    }

    pub fn hash(self) -> u32 {
        (self.0 >> 64) as u32
    }

    pub fn number(self) -> u64 {
        self.0 as u64
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct StoredKeys([StoredKey; 2]);

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct StoredKey {
    hash: be::U32,
    number: be::U64,
}

impl StoredKeys {
    fn of(keys: &Range<Key>) -> Self {
        let store = |key: Key| StoredKey { hash: key.hash().into(), number: key.number().into() };
        Self([keys.start, keys.end].map(store))
    }

    fn get(self) -> Range<Key> {
        let [start, end] = self.0.map(|key| Key::of_bits(key.hash.get(), key.number.get()));
        start..end
    }
}

/// All zeros for a lane that has no ID index.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct IdAnchor {
    /// Every message below this has its keys in the tables.
    pub end: be::U64,
    pub list: KeptLink,
    /// 1 if the next filing should read on from `end`.
    pub is_behind: u8,
}

/// In a node's entry, where it lies in the room that a run has for its removed bits.
const ANCHOR_OFFSET: usize = 16;

impl IndexEntry {
    /// Of a lane's top entry. A lane of one run needs none.
    pub fn ids(&self) -> IdAnchor {
        let stored = IdAnchor::read_from_prefix(&self.removed.as_bytes()[ANCHOR_OFFSET..]);
        stored.ok().filter(|_| !self.is_run()).map_or_else(IdAnchor::new_zeroed, |it| it.0)
    }

    pub fn replace_ids(&mut self, anchor: IdAnchor) -> IdAnchor {
        let former = self.ids();
        if !self.is_run() {
            let room = &mut self.removed.as_mut_bytes()[ANCHOR_OFFSET..];
            anchor.write_to_prefix(room).expect("it has room");
        }
        former
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub numbers: Range<u64>,
    /// Its first page may begin earlier.
    pub keys: Range<Key>,
    pub address: FileAddress,
    pub pages: u64,
    /// Each of its pages has it, so one page can be checked without the others.
    pub nonce: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct StoredTable {
    numbers: [be::U64; 2],
    keys: StoredKeys,
    address: FileAddress,
    nonce: be::U64,
    pages: be::U16,
    reserved: [u8; 6],
}

impl Table {
    pub fn extent(&self) -> Extent {
        self.address.extent(self.pages)
    }

    /// The numbers from `from` on for which it tells whether they have this hash.
    pub fn numbers_for(&self, id: IdHash, from: u64) -> Option<Range<u64>> {
        let start = Key::new(id, from.max(self.numbers.start)).max(self.keys.start);
        let end = Key::new(id, self.numbers.end).min(self.keys.end);
        (start < end).then(|| start.number()..end.number())
    }

    fn stored(&self) -> StoredTable {
        StoredTable {
            numbers: [self.numbers.start, self.numbers.end].map(be::U64::new),
            keys: StoredKeys::of(&self.keys),
            address: self.address,
            nonce: self.nonce.into(),
            pages: (self.pages as u16).into(),
            reserved: [0; _],
        }
    }

    fn check(stored: &StoredTable) -> Result<Self, Flaw> {
        let [start, end] = stored.numbers.map(be::U64::get);
        let table = Self {
            numbers: start..end,
            keys: stored.keys.get(),
            address: stored.address,
            pages: stored.pages.get().into(),
            nonce: stored.nonce.get(),
        };
        let possible = start < end
            && end < COUNT_MAX
            && end - start <= TABLE_NUMBERS_MAX
            && !table.keys.is_empty()
            && (1..=TABLE_PAGES_MAX).contains(&table.pages)
            && is_in_one_group(table.extent());
        ensure(possible, Flaw::Malformed("an impossible table of IDs")).map(|()| table)
    }
}

/// What both kinds of record begin with.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct IdHeader {
    header: RecordHeader,
    count: be::U16,
    reserved: u8,
    pub lane: u8,
    pub queue: be::U64,
}

impl IdHeader {
    fn fill(&mut self, key: LaneKey, count: usize) {
        (self.queue, self.lane) = (key.queue.0.into(), key.lane.byte());
        self.count = (count as u16).into();
    }
}

/// One record of a list.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct ListRecord {
    header: IdHeader,
    pub next: KeptLink,
    reserved: [u8; 8],
    tables: [StoredTable; LIST_TABLES_MAX],
}
const_assert_eq!(size_of::<ListRecord>(), RECORD_BYTES);

impl ListRecord {
    /// Fills a zeroed record, leaving it to be sealed.
    pub fn encode(record: &mut Record, key: LaneKey, tables: &[Table], next: KeptLink) {
        let list: &mut Self = view_mut(record);
        list.header.fill(key, tables.len());
        list.next = next;
        list.tables.iter_mut().zip(tables).for_each(|(stored, table)| *stored = table.stored());
    }

    pub fn tables(&self) -> Result<Vec<Table>, Flaw> {
        self.tables.iter().take(self.header.count.get().into()).map(Table::check).collect()
    }
}

/// One page of a table.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct KeyPage {
    header: IdHeader,
    pub nonce: be::U64,
    range: StoredKeys,
    /// A hash, and a number less the table's first.
    keys: [[be::U32; 2]; ID_PAGE_KEYS_MAX],
}
const_assert_eq!(size_of::<KeyPage>(), RECORD_BYTES);

impl KeyPage {
    /// Fills a zeroed record, leaving it to be sealed.
    pub fn encode(record: &mut Record, of: (LaneKey, &Table), range: Range<Key>, keys: &[Key]) {
        let (page, (lane, table)): (&mut Self, _) = (view_mut(record), of);
        page.header.fill(lane, keys.len());
        (page.nonce, page.range) = (table.nonce.into(), StoredKeys::of(&range));
        for (stored, key) in page.keys.iter_mut().zip(keys) {
            *stored = [key.hash(), (key.number() - table.numbers.start) as u32].map(be::U32::new);
        }
    }

    pub fn of(record: &Record) -> &Self {
        view(record)
    }

    /// It has all of its table's keys within this.
    pub fn range(&self) -> Range<Key> {
        self.range.get()
    }

    pub fn key_count(&self) -> usize {
        usize::from(self.header.count.get()).min(ID_PAGE_KEYS_MAX)
    }

    /// Those that are `within`, in order.
    pub fn keys(&self, table: &Table, within: Range<Key>) -> impl Iterator<Item = Key> {
        let (first, stored) = (table.numbers.start, &self.keys[..self.key_count()]);
        let key = move |[hash, offset]: &[be::U32; 2]| {
            Key::of_bits(hash.get(), first + u64::from(offset.get()))
        };
        let skipped = stored.partition_point(|stored| key(stored) < within.start);
        stored[skipped..].iter().map(key).take_while(move |key| within.contains(key))
    }
}
