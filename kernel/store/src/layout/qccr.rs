//! The queue checkpoint control record: an object's definition and the anchor of each lane.
//!
//! This is its plain form, in a record of its own. After the header come the lanes, the backout
//! counts and the definition, with no gaps. The queue manager has neither lanes nor counts, and its
//! lineage follows its definition.

use alloc::vec::Vec;

use bitflags::bitflags;
use static_assertions::{const_assert, const_assert_eq};
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::definition::{DEFINITION_BYTES_MAX, Definition};
use super::index::IndexEntry;
use super::lineage::{LINEAGE_BYTES_MAX, Lineage};
use super::log::Span;
use super::position::COUNT_MAX;
use super::{Flaw, HEADER_BYTES, LaneId, ObjectId, PAYLOAD_BYTES, Position, Record, RecordHeader};
use super::{ensure, take, take_bytes, view, view_mut};

/// Counts beyond these, which are those farthest from the head, last only until the next IPL.
/// So do those for which a long definition and more than ten lanes leave no room.
pub const BACKOUT_SPANS_MAX: usize = 32;
pub(super) const LANES_MAX: usize = LaneId::COUNT / 2 + LaneId::WAITING_COUNT;

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct QccrFlags: u16 {
        /// Gone for applications; its pool records are still being freed.
        const DELETED = 1;
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct QccrHeader {
    header: RecordHeader,
    flags: be::U16,
    definition_bytes: be::U16,
    object: be::U64,
    lane_count: u8,
    backout_count: u8,
    has_lineage: u8,
    reserved: [u8; 29],
}
const_assert_eq!(size_of::<QccrHeader>(), HEADER_BYTES);

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct LaneAnchor {
    pub lane: u8,
    /// See [`Self::offered_end`]. It is big-endian, and every count fits in seven bytes.
    pub offered: [u8; 7],
    /// The number that the next message will get.
    pub end: be::U64,
    /// Every message below this has been cleared, whatever the index says.
    pub floor: be::U64,
    pub depth: be::U64,
    pub body_bytes: be::U64,
    pub pool_records: be::U64,
    /// All zeros if nothing is filed.
    pub index: IndexEntry,
}
const_assert_eq!(size_of::<LaneAnchor>(), 176);

impl LaneAnchor {
    pub fn lane(&self) -> LaneId {
        LaneId::from_byte(self.lane).expect("it was checked when it was read")
    }

    /// No message from this one on has been sent to a consumer.
    pub fn offered_end(&self) -> u64 {
        let [a, b, c, d, e, f, g] = self.offered;
        u64::from_be_bytes([0, a, b, c, d, e, f, g])
    }

    pub fn index(&self) -> Option<IndexEntry> {
        (self.index.record_count != 0).then_some(self.index)
    }

    /// Brings the index up to date with the rest.
    pub fn refile(&mut self, index: Option<IndexEntry>, records_change: i64) {
        self.index = index.unwrap_or_else(FromZeros::new_zeroed);
        self.pool_records = self.pool_records.get().saturating_add_signed(records_change).into();
    }

    pub fn check(&self) -> Result<(), Flaw> {
        self.check_of(true)
    }

    pub(super) fn check_of(&self, is_persistent: bool) -> Result<(), Flaw> {
        self.index().as_ref().map_or(Ok(()), IndexEntry::check)?;
        let possible = LaneId::from_byte(self.lane)?.is_persistent() == is_persistent
            && [self.end, self.body_bytes, self.pool_records].iter().all(|n| *n < COUNT_MAX)
            && self.floor <= self.end
            && self.depth <= self.end
            && self.index.end.get() <= Position::start_of(self.end.get());
        ensure(possible, Flaw::Malformed("an impossible lane"))
    }
}

/// Consecutive messages that have been backed out equally often.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BackoutSpan {
    pub first: be::U64,
    pub span: Span,
    pub lane: u8,
    pub reserved: [u8; 3],
}
const_assert_eq!(size_of::<BackoutSpan>(), 24);

const_assert!(LANES_MAX * size_of::<LaneAnchor>() + DEFINITION_BYTES_MAX <= PAYLOAD_BYTES);

const_assert!(DEFINITION_BYTES_MAX + LINEAGE_BYTES_MAX <= PAYLOAD_BYTES);

#[derive(Clone, Debug)]
pub struct Qccr {
    pub object: ObjectId,
    pub flags: QccrFlags,
    /// Persistent lanes only.
    pub lanes: Vec<LaneAnchor>,
    pub backouts: Vec<BackoutSpan>,
    pub definition: Definition,
    pub lineage: Option<Lineage>,
}

impl Qccr {
    /// Fills a zeroed record, leaving it to be sealed.
    pub fn encode(&self, record: &mut Record) {
        let definition = self.definition.encode().expect("it fitted when it was defined");
        let room_bytes = PAYLOAD_BYTES - self.lanes.as_bytes().len() - definition.len();
        let backouts = self.backouts.len().min(room_bytes / size_of::<BackoutSpan>());
        let backouts = &self.backouts[..backouts];
        let header: &mut QccrHeader = view_mut(record);
        header.flags = self.flags.bits().into();
        header.definition_bytes = (definition.len() as u16).into();
        header.object = self.object.0.into();
        header.lane_count = self.lanes.len() as u8;
        header.backout_count = backouts.len() as u8;
        header.has_lineage = self.lineage.is_some().into();
        let lineage = self.lineage.as_ref().map(Lineage::encode).unwrap_or_default();
        let payload = [self.lanes.as_bytes(), backouts.as_bytes(), &definition, &lineage].concat();
        record[HEADER_BYTES..][..payload.len()].copy_from_slice(&payload);
    }

    /// Reads a record that is known to be whole.
    pub fn decode(record: &Record) -> Result<Self, Flaw> {
        let header: &QccrHeader = view(record);
        ensure(header.object < COUNT_MAX, Flaw::Malformed("an impossible number"))?;
        let bytes = &mut &record[HEADER_BYTES..];
        let lanes: Vec<LaneAnchor> =
            (0..header.lane_count).map(|_| take(bytes)).collect::<Result<_, _>>()?;
        let backouts: Vec<BackoutSpan> =
            (0..header.backout_count).map(|_| take(bytes)).collect::<Result<_, _>>()?;
        lanes.iter().try_for_each(LaneAnchor::check)?;
        for backout in &backouts {
            backout.span.numbers(backout.first.get())?;
        }
        let is_possible = header.has_lineage == 0 || header.object == 0;
        ensure(is_possible, Flaw::Malformed("a queue with a lineage"))?;
        let definition = take_bytes(bytes, header.definition_bytes.get().into())?;
        Ok(Self {
            object: ObjectId(header.object.get()),
            flags: QccrFlags::from_bits_retain(header.flags.get()),
            lanes,
            backouts,
            definition: Definition::decode(definition)?,
            lineage: (header.has_lineage != 0).then(|| Lineage::decode(bytes)).transpose()?,
        })
    }
}
