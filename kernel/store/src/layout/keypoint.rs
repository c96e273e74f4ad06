//! Keypoint A, as stored. `crate::ctka` says what the values may be.
//!
//! It is also the header of a backup file, where log blocks from position 0 follow it as one
//! batch. The first of them follows the header's checksum, so the chain covers the whole file.

use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Flaw, Newer, Record, RecordHeader, RecordId, check, view};

pub const QMNAME_BYTES: usize = 48;
pub const CONFIGURATION_NAME_BYTES: usize = 8;
/// With the base one that makes eight, as on z/TPF.
pub const NAMED_CONFIGURATIONS_MAX: usize = 7;
pub const FOLDER_BYTES: usize = 255;
/// What the bits of [`Keypoint::features`] stand for, from the lowest.
const FEATURES: [&str; 2] = ["subscriptions", "in-doubt units"];

/// The header's origin is where the volume's ID comes from. In a backup it is a nonce, which every
/// block of the file has too.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Keypoint {
    pub header: RecordHeader,
    /// For how many the fixed file has room. In format 1 it was also `MAXQ`.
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
    /// Only in a backup.
    pub taken_ms: be::U64,
    /// Only in a backup: an estimate, for showing progress.
    pub expected_blocks: be::U64,
    /// ASCII, padded with zeros. Empty: the best fit is taken.
    pub preferred: [u8; CONFIGURATION_NAME_BYTES],
    pub configurations: [Configuration; NAMED_CONFIGURATIONS_MAX],
    pub controls: StoredControls,
    /// The separate log as the last IPL left it; zero if there was none. The root has the last word.
    pub log_file_id: be::U64,
    /// UTF-8, padded with zeros.
    pub log_file_folder: [u8; FOLDER_BYTES],
    /// A release that uses room which the format sets aside first says so here, in both copies.
    pub features: be::U64,
    /// `MAXQ`. Zero for the default.
    pub objects_max: be::U32,
}
const_assert_eq!(size_of::<Keypoint>(), 860);

impl Keypoint {
    /// Every IPL and tool starts here, so none of them meets a feature that it would misread.
    pub fn check(record: &Record, id: RecordId) -> Result<&Self, Flaw> {
        let keypoint: &Self = view(record);
        check(record, id, keypoint.header.origin.get())?;
        if keypoint.features == 0 {
            return Ok(keypoint);
        }
        let name = FEATURES.get(keypoint.features.get().trailing_zeros() as usize);
        Err(Flaw::Newer(Newer::Feature(name.unwrap_or(&"a new kind of record"))))
    }
}

/// Zero is the default of every field.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct StoredControls {
    pub batch_wait_ns: be::U64,
    pub batch_bytes: be::U64,
    pub io_depth: be::U64,
    pub checkpoint_interval_ns: be::U64,
    pub queue_bytes_max: be::U64,
    pub disk_scan_ns: be::U64,
    /// What DISKMAX leaves of 100.
    pub disk_percent_spared: u8,
    pub disk_blocks: u8,
    pub queue_policy: u8,
    pub zeroes_log: u8,
    pub skips_unit_syncs: u8,
    pub skips_single_call_syncs: u8,
    pub skips_data_syncs: u8,
    pub reserved: u8,
    /// UTF-8, padded with zeros.
    pub log_folder: [u8; FOLDER_BYTES],
}

/// A size of zero is that of the base configuration.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Configuration {
    /// ASCII, padded with zeros. Empty: this entry is not in use.
    pub name: [u8; CONFIGURATION_NAME_BYTES],
    pub mqm_bytes: be::U64,
    pub swb_count: be::U32,
}
