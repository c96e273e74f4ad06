//! The recovery log: blocks in a ring, whose payloads make a stream of logical records.
//!
//! A batch starts on a new block and is applied whole or not at all. It is written in flushes of
//! at most [`FLUSH_BLOCKS_MAX`] blocks, one after another, which bounds what a power cut can tear.

use core::ops::Range;

use bitflags::bitflags;
use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned};

use super::position::COUNT_MAX;
use super::{Flaw, HEADER_BYTES, LaneId, LaneKey, ObjectId, PAYLOAD_BYTES, Record, RecordHeader};
use super::{RecordId, check, ensure, view};

pub const FLUSH_BLOCKS_MAX: usize = 256;

/// A place between two blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct LogMark {
    /// How many blocks were ever written before it.
    pub position: be::U64,
    /// The checksum of the block before it.
    pub checksum: be::U64,
}

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct BlockFlags: u16 {
        const ENDS_BATCH = 1;
        /// Its batch has a [`RecordKind::Filed`].
        const NAMES_RUNS = 2;
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct LogBlock {
    pub header: RecordHeader,
    pub used_bytes: be::U16,
    /// Where the first record that starts here starts, so that salvage can pick up the stream.
    pub first_record_at: be::U16,
    pub follows: LogMark,
    /// The counter in its batch's mark, or 0.
    pub epoch: be::U64,
    pub ipl_nonce: be::U64,
    /// How many blocks before this one were written in the same flush.
    pub unflushed_before: be::U16,
    pub flags: be::U16,
    pub reserved: [u8; 4],
}
const_assert_eq!(size_of::<LogBlock>(), HEADER_BYTES);

impl LogBlock {
    pub const NO_RECORD_STARTS: u16 = u16::MAX;

    /// Checks that a record is the block at `position`, of this lap of the ring.
    pub fn check(record: &Record, volume_id: u64, position: u64) -> Result<&Self, Flaw> {
        check(record, RecordId::LOG, volume_id)?;
        let block: &Self = view(record);
        ensure(block.follows.position == position, Flaw::Stranger)?;
        let used = usize::from(block.used_bytes.get());
        let possible = used == PAYLOAD_BYTES || (used < PAYLOAD_BYTES && block.ends_batch());
        ensure(possible, Flaw::Malformed("an impossible length"))?;
        Ok(block)
    }

    pub fn ends_batch(&self) -> bool {
        BlockFlags::from_bits_retain(self.flags.get()).contains(BlockFlags::ENDS_BATCH)
    }

    pub fn names_runs(&self) -> bool {
        BlockFlags::from_bits_retain(self.flags.get()).contains(BlockFlags::NAMES_RUNS)
    }

    /// Every block before this position had been flushed when this one was written.
    pub fn durable_position(&self) -> u64 {
        self.follows.position.get().saturating_sub(self.unflushed_before.get().into())
    }

    pub fn mark_after(&self) -> LogMark {
        LogMark { position: self.follows.position + 1, checksum: self.header.checksum }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum RecordKind {
    /// Then a message header and the body.
    Put = 1,
    /// Then a [`Span`] whose amount is the bytes of the bodies.
    Remove = 2,
    /// Then a [`Span`] whose amount is the new backout count.
    Backout = 3,
    /// Then a definition. It creates the object or replaces its attributes.
    Define = 4,
    Delete = 5,
    Clear = 6,
    /// As a put, for a message of a 31-bit queue that has come back from the pool.
    Unswept = 7,
    /// Puts whose messages are already in the pool: [`FiledPuts`], then an index entry for each run.
    Filed = 8,
    /// Then a [`super::lineage::Mark`].
    Mark = 9,
    /// Then a [`Span`] whose amount is the number from which no message has been sent to a consumer.
    Offered = 10,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct LogRecord {
    pub kind: u8,
    pub lane: u8,
    reserved: [u8; 2],
    pub payload_bytes: be::U32,
    pub object: be::U64,
    /// The first message that it is about.
    pub number: be::U64,
}
const_assert_eq!(size_of::<LogRecord>(), 24);

impl LogRecord {
    pub fn for_object(kind: RecordKind, object: ObjectId, payload_bytes: usize) -> Self {
        let (payload_bytes, object) = ((payload_bytes as u32).into(), object.0.into());
        Self { kind: kind as u8, payload_bytes, object, ..Self::new_zeroed() }
    }

    pub fn for_lane(kind: RecordKind, key: LaneKey, number: u64, payload_bytes: usize) -> Self {
        let record = Self::for_object(kind, key.queue, payload_bytes);
        Self { lane: key.lane.byte(), number: number.into(), ..record }
    }

    pub fn check(&self) -> Result<(RecordKind, LaneKey), Flaw> {
        let kind = RecordKind::try_read_from_bytes(&[self.kind]).ok();
        let kind = kind.ok_or(Flaw::Malformed("an unknown kind of log record"))?;
        let possible = self.object < COUNT_MAX && self.number < COUNT_MAX;
        ensure(possible, Flaw::Malformed("an impossible number"))?;
        let lane = LaneId::from_byte(self.lane)?;
        Ok((kind, LaneKey { queue: ObjectId(self.object.get()), lane }))
    }
}

/// What replay would otherwise have to read the messages for.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct FiledPuts {
    pub body_bytes: be::U64,
    pub last_stamp: be::U64,
    pub earliest_expiry_ms: be::U64,
}
const_assert_eq!(size_of::<FiledPuts>(), 24);

/// Messages with consecutive numbers.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Span {
    pub count: be::U32,
    pub amount: be::U64,
}
const_assert_eq!(size_of::<Span>(), 12);

impl Span {
    pub const COUNT_MAX: u32 = 1 << 16;

    /// Whether `number` can be counted in as the next.
    pub fn extends(&self, first: u64, number: u64) -> bool {
        self.count < Self::COUNT_MAX && first + u64::from(self.count.get()) == number
    }

    pub fn numbers(&self, first: u64) -> Result<Range<u64>, Flaw> {
        let possible = (1..=Self::COUNT_MAX).contains(&self.count.get()) && first < COUNT_MAX;
        ensure(possible, Flaw::Malformed("an impossible count"))?;
        Ok(first..first + u64::from(self.count.get()))
    }
}
