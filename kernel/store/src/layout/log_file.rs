//! A log in a file of its own: two stamps, each kept twice, and then the ring.

use highbar_hal::LOG_FILE_FIRST_RECORD;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::RecordHeader;

pub const STAMP_COPIES: usize = 2;
pub const STAMP_RECORDS: u64 = 2 * STAMP_COPIES as u64;
pub const RING_FIRST_RECORD: u64 = LOG_FILE_FIRST_RECORD + STAMP_RECORDS;

/// Written before each root, so that the file shows which state of the volume it goes with.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Stamp {
    pub header: RecordHeader,
    padding: [u8; 4],
    pub file_id: be::U64,
    pub generation: be::U64,
    pub ipl_nonce: be::U64,
}

/// Generations take turns, so the stamp of the root in force is never the one being written.
pub fn stamp_record(generation: u64) -> u64 {
    LOG_FILE_FIRST_RECORD + generation % 2 * STAMP_COPIES as u64
}
