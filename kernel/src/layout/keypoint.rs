//! Keypoint A, as stored. `crate::ctka` says what the values may be.

use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::RecordHeader;

pub const QMNAME_BYTES: usize = 48;

/// The header's origin is where the volume's ID comes from.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Keypoint {
    pub header: RecordHeader,
    pub qccrs: be::U32,
    pub generation: be::U64,
    /// ASCII, padded with zeros.
    pub qmname: [u8; QMNAME_BYTES],
    pub mqm_bytes: be::U64,
    /// Zero: it follows `volume_bytes`.
    pub log_bytes: be::U64,
    /// Zero: as much as the disk allows.
    pub volume_bytes: be::U64,
    pub swb_count: be::U32,
    pub sweep_level_percent: u8,
    pub sweep_target_percent: u8,
}
const_assert_eq!(size_of::<Keypoint>(), 110);
