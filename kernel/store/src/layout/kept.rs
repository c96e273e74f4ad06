//! The kept list: what a clean stop leaves for the next IPL to find its nonpersistent messages by.
//!
//! Their pages and nodes stay short-term records, which no root owns. The list names those records
//! and anchors each nonpersistent lane. It is a chain of pool records, each stored twice.

use alloc::vec::Vec;

use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::geometry::{Extent, FileAddress};
use super::qccr::{BACKOUT_SPANS_MAX, BackoutSpan, LaneAnchor};
use super::{Flaw, HEADER_BYTES, LaneKey, ObjectId, PAYLOAD_BYTES, Record, RecordHeader};
use super::{ensure, take, view, view_mut};

/// So many lanes, each with one extent, always fit in a record.
pub const KEPT_LANES_PER_RECORD_MIN: usize = PAYLOAD_BYTES
    / (size_of::<LaneHeader>() + BACKOUT_SPANS_MAX * size_of::<BackoutSpan>() + EXTENT_BYTES);
const EXTENT_BYTES: usize = size_of::<[be::U64; 2]>();

/// Points to a record of the list. All zeros at its end.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct KeptLink {
    pub copies: [FileAddress; 2],
    pub checksum: be::U64,
}

impl KeptLink {
    pub fn exists(&self) -> bool {
        self.copies[0] != FileAddress::NONE
    }
}

/// The root's part.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct KeptAnchor {
    /// The list counts only while the root has this nonce, so any IPL that serves disowns it.
    pub ipl_nonce: be::U64,
    /// Of the pages and nodes.
    pub origin: be::U64,
    /// How many of those records hold nodes.
    pub index_records: be::U64,
    pub first: KeptLink,
}
const_assert_eq!(size_of::<KeptAnchor>(), 48);

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct KeptHeader {
    header: RecordHeader,
    lane_count: be::U16,
    extent_count: be::U16,
    next: KeptLink,
    reserved: [u8; 16],
}
const_assert_eq!(size_of::<KeptHeader>(), HEADER_BYTES);

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct LaneHeader {
    object: be::U64,
    backout_count: be::U64,
    anchor: LaneAnchor,
}

#[derive(Clone, Debug)]
pub struct KeptLane {
    pub queue: ObjectId,
    pub anchor: LaneAnchor,
    pub backouts: Vec<BackoutSpan>,
}

impl KeptLane {
    pub fn key(&self) -> LaneKey {
        LaneKey { queue: self.queue, lane: self.anchor.lane() }
    }

    fn stored_bytes(&self) -> usize {
        size_of::<LaneHeader>() + self.backouts.as_bytes().len()
    }

    fn decode(bytes: &mut &[u8]) -> Result<Self, Flaw> {
        let LaneHeader { object, backout_count, anchor } = take(bytes)?;
        anchor.check_of(false)?;
        let backouts = (0..backout_count.get()).map(|_| take(bytes)).collect::<Result<_, _>>()?;
        Ok(Self { queue: ObjectId(object.get()), anchor, backouts })
    }
}

/// The list, or a part of it.
#[derive(Debug, Default)]
pub struct KeptList {
    pub lanes: Vec<KeptLane>,
    /// The pool records of all the lanes.
    pub extents: Vec<Extent>,
}

impl KeptList {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty() && self.extents.is_empty()
    }

    /// Moves as much as fits into a zeroed record, leaving it to be sealed.
    pub fn move_into(&mut self, record: &mut Record, next: KeptLink) {
        let (mut payload, mut lane_count, mut extent_count) = (Vec::new(), 0, 0);
        while let Some(KeptLane { queue, anchor, backouts }) =
            self.lanes.pop_if(|lane| payload.len() + lane.stored_bytes() <= PAYLOAD_BYTES)
        {
            let (object, backout_count) = (queue.0.into(), (backouts.len() as u64).into());
            payload.extend_from_slice(LaneHeader { object, backout_count, anchor }.as_bytes());
            payload.extend_from_slice(backouts.as_bytes());
            lane_count += 1;
        }
        while let Some(extent) =
            self.extents.pop_if(|_| payload.len() + EXTENT_BYTES <= PAYLOAD_BYTES)
        {
            payload.extend_from_slice([extent.start, extent.end].map(be::U64::new).as_bytes());
            extent_count += 1;
        }
        let header: &mut KeptHeader = view_mut(record);
        (header.lane_count, header.extent_count) = (lane_count.into(), extent_count.into());
        header.next = next;
        record[HEADER_BYTES..][..payload.len()].copy_from_slice(&payload);
    }

    /// Adds what a whole record holds, and returns its link to the next.
    pub fn add_from(&mut self, record: &Record, pool_records: u64) -> Result<KeptLink, Flaw> {
        let (header, bytes) = (view::<KeptHeader>(record), &mut &record[HEADER_BYTES..]);
        for _ in 0..header.lane_count.get() {
            self.lanes.push(KeptLane::decode(bytes)?);
        }
        for _ in 0..header.extent_count.get() {
            let [start, end] = take::<[be::U64; 2]>(bytes)?.map(be::U64::get);
            ensure(start < end && end <= pool_records, Flaw::Malformed("an impossible extent"))?;
            self.extents.push(start..end);
        }
        Ok(header.next)
    }
}
