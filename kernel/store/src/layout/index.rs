//! The index of a lane: a copy-on-write B+tree of runs, in order of position.

use core::ops::Range;

use highbar_runtime::ecb::WallTime;
use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::geometry::{Extent, FileAddress, NODE_ENTRIES_MAX, POOL_RECORDS_MAX, is_in_one_group};
use super::position::COUNT_MAX;
use super::{Flaw, PAYLOAD_BYTES, Position, Record, RecordHeader, StoredPosition, ensure, view};

pub const RUN_PAGES_MAX: usize = 64;
pub const RUN_MESSAGES_MAX: u64 = 512;
/// Far more than a pool can fill; it bounds the recursion.
pub const LEVEL_MAX: u8 = 16;
/// A run is sparse once one in so many of its messages is left.
const SPARSE_RATIO: u64 = 4;
/// Where in its removed bits a node has its waste.
const WASTE_BYTES: Range<usize> = 8..16;

/// A bit for each message of a run, counting from its first. Bit 0 is the low bit of byte 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct RemovedBits([u8; RUN_MESSAGES_MAX as usize / 8]);

impl RemovedBits {
    pub const NONE: Self = Self([0; _]);

    pub fn get(&self, bit: u64) -> bool {
        self.0[bit as usize / 8] & (1 << (bit % 8)) != 0
    }

    pub fn set(&mut self, bit: u64) {
        self.0[bit as usize / 8] |= 1 << (bit % 8);
    }

    /// Marks those of `removed` that are in a run of the messages `run`.
    pub fn mark(&mut self, run: &Range<u64>, removed: &Range<u64>) {
        for number in removed.start.max(run.start)..removed.end.min(run.end) {
            self.set(number - run.start);
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|byte| u64::from(byte.count_ones())).sum()
    }
}

/// A pointer to a run (level 0) or to a node, with the positions found under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct IndexEntry {
    pub start: StoredPosition,
    pub end: StoredPosition,
    pub address: FileAddress,
    /// A node's second copy. A run has its earliest expiry here.
    pub duplicate: FileAddress,
    /// A node's checksum, or the checksum of the checksums of a run's pages.
    pub checksum: be::U64,
    pub latest_expiry_ms: be::U64,
    pub record_count: be::U16,
    pub level: u8,
    /// Of a run that compaction has written or kept, how many messages it had then. Otherwise 0.
    pub packed_messages: u8,
    /// What a run's pages have.
    pub ipl_tag: be::U32,
    /// Of a run. A node has its earliest expiry here, and then its waste.
    pub removed: RemovedBits,
}
const_assert_eq!(size_of::<IndexEntry>(), 128);

impl IndexEntry {
    pub fn numbers(&self) -> Range<u64> {
        self.start.get().numbers_until(self.end.get())
    }

    /// The messages whose headers are under it.
    pub fn starts(&self) -> Range<u64> {
        self.start.get().next_start()..self.end.get().next_start()
    }

    /// No message that starts under it, and is not removed, expires sooner. An earlier release wrote
    /// zeros, which promise nothing.
    pub fn earliest_expiry(&self) -> WallTime {
        let field = if self.is_run() { self.duplicate.as_bytes() } else { &self.removed.0 };
        let (stored_ms, _) = be::U64::read_from_prefix(field).expect("both have room");
        if self.starts().is_empty() { WallTime::NEVER } else { stored_ms.into() }
    }

    pub fn set_earliest_expiry(&mut self, time: WallTime) {
        let field = if self.is_run() { self.duplicate.as_mut_bytes() } else { &mut self.removed.0 };
        be::U64::from(time).write_to_prefix(field).expect("both have room");
    }

    /// Of a run, how many messages have a byte in it and have not been removed.
    fn live_messages(&self) -> u64 {
        (self.numbers().end - self.start.get().number).saturating_sub(self.removed.count())
    }

    /// For a run that compaction can do no more for, until most of what it has now has gone.
    pub fn note_packed(&mut self) {
        self.packed_messages = self.live_messages().try_into().unwrap_or(u8::MAX);
    }

    /// For a node.
    pub fn set_waste(&mut self, children: &[Self]) {
        let bytes = wastes(children).fold(0, u64::saturating_add);
        self.removed.0[WASTE_BYTES].copy_from_slice(be::U64::new(bytes).as_bytes());
    }

    /// It takes all of a run's messages to be equally long. `next` is the entry after it.
    fn waste_bytes(&self, next: Option<&Self>) -> u64 {
        if !self.is_run() {
            let stored = be::U64::read_from_bytes(&self.removed.0[WASTE_BYTES]);
            return stored.map_or(0, be::U64::get).min(POOL_RECORDS_MAX * PAYLOAD_BYTES as u64);
        }
        let (live, pages) = (self.live_messages(), u64::from(self.record_count.get()));
        let messages = match self.packed_messages {
            0 => live + self.removed.count(),
            _ if pages == 1 => return 0,
            packed => packed.into(),
        };
        // So the head of a queue that is drained in order has none.
        let is_being_drained = || {
            (0..self.removed.count()).all(|bit| self.removed.get(bit))
                && next.is_none_or(|next| next.start == self.end && !next.removed.get(0))
        };
        if live * SPARSE_RATIO > messages || is_being_drained() {
            return 0;
        }
        pages * PAYLOAD_BYTES as u64 * (messages - live) / messages.max(1)
    }

    pub fn is_run(&self) -> bool {
        self.level == 0
    }

    /// The pool records that it points to.
    pub fn extents(&self) -> impl Iterator<Item = Extent> + use<> {
        let duplicate = (!self.is_run()).then(|| self.duplicate.extent(1));
        [self.address.extent(self.record_count.get().into())].into_iter().chain(duplicate)
    }

    pub fn check(&self) -> Result<(), Flaw> {
        let (start, end) = (self.start.get(), self.end.get());
        let records_max = if self.is_run() { RUN_PAGES_MAX as u16 } else { 1 };
        let possible = start < end
            && end.number < COUNT_MAX
            && self.level <= LEVEL_MAX
            && (1..=records_max).contains(&self.record_count.get())
            && self.extents().all(is_in_one_group)
            && (!self.is_run() || self.numbers().end - start.number <= RUN_MESSAGES_MAX);
        ensure(possible, Flaw::Malformed("an impossible index entry"))
    }
}

/// For each of a node's entries, about how many bytes compaction would give back under it.
pub fn wastes(entries: &[IndexEntry]) -> impl Iterator<Item = u64> {
    entries.iter().enumerate().map(|(index, entry)| entry.waste_bytes(entries.get(index + 1)))
}

/// The same for a node, or for the top of an index.
pub fn waste_of(top: &IndexEntry) -> u64 {
    top.waste_bytes(None)
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct IndexNode {
    pub header: RecordHeader,
    pub entry_count: be::U16,
    pub level: u8,
    pub lane: u8,
    pub queue: be::U64,
    reserved: [u8; 32],
    pub entries: [IndexEntry; NODE_ENTRIES_MAX],
}
const_assert_eq!(size_of::<IndexNode>(), 4032);

impl IndexNode {
    /// The entries of a whole record, if they are in order and span exactly what `parent` says.
    pub fn children<'a>(record: &'a Record, parent: &IndexEntry) -> Result<&'a [IndexEntry], Flaw> {
        const DISORDER: Flaw = Flaw::Malformed("index entries out of order");
        let node: &Self = view(record);
        let children = node.entries.get(..node.entry_count.get().into()).ok_or(DISORDER)?;
        ensure(children.first().is_some_and(|first| first.start == parent.start), DISORDER)?;
        let mut reached = Position::default();
        for child in children {
            child.check()?;
            ensure(child.level + 1 == parent.level && reached <= child.start.get(), DISORDER)?;
            reached = child.end.get();
        }
        ensure(reached == parent.end.get(), DISORDER)?;
        Ok(children)
    }
}
