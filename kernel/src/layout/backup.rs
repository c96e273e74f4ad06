//! A backup file: this header, then log blocks from position 0 that make one batch.
//!
//! The first block follows the header's checksum, so the chain covers the whole file.

use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::keypoint::Keypoint;

#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct BackupHeader {
    /// Its origin is a nonce, which every block of the file has too.
    pub keypoint: Keypoint,
    pub taken_ms: be::U64,
    /// An estimate, for showing progress.
    pub expected_blocks: be::U64,
}
