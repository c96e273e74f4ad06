//! Every stored byte. `docs/volume-format.md` is the same thing in tables.
//!
//! A volume is made of big-endian 4 KB records. Each starts with a [`RecordHeader`], whose
//! checksum covers the rest of the record. Bytes from a disk earn a type only through a function
//! here that returns a [`Flaw`] for anything that it would not have written itself.

pub mod definition;
pub mod fixed;
pub mod geometry;
pub mod ids;
pub mod index;
pub mod kept;
pub mod keypoint;
pub mod lineage;
pub mod log;
pub mod log_file;
pub mod packed_lanes;
pub mod packed_qccr;
pub mod page;
mod position;
pub mod qccr;
pub mod qccr_table;
pub mod template;

use highbar_hal::FRAME_BYTES;
use static_assertions::const_assert_eq;
use twox_hash::XxHash3_64;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub use position::COUNT_MAX;
pub use position::{LaneId, LaneKey, ObjectId, Position, StoredPosition};

pub const FORMAT_VERSION: u16 = 2;
pub const RECORD_BYTES: usize = FRAME_BYTES;
/// Every kind of record but the root fits its own header into this much.
pub const HEADER_BYTES: usize = 64;
pub const PAYLOAD_BYTES: usize = RECORD_BYTES - HEADER_BYTES;

pub type Record = [u8; RECORD_BYTES];

/// Two letters that say what a record holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct RecordId(pub [u8; 2]);

impl RecordId {
    pub const CTKA: Self = Self(*b"CK");
    pub const ROOT: Self = Self(*b"RT");
    pub const SLOT_TABLE: Self = Self(*b"ST");
    pub const QCCR: Self = Self(*b"QC");
    pub const QCCR_TABLE: Self = Self(*b"QT");
    pub const DIRECTORY: Self = Self(*b"PD");
    pub const INDEX: Self = Self(*b"IX");
    pub const PAGE: Self = Self(*b"MP");
    pub const ID_LIST: Self = Self(*b"IL");
    pub const ID_KEYS: Self = Self(*b"IK");
    pub const KEPT: Self = Self(*b"KP");
    /// Of work that is not committed. No IPL reads one.
    pub const SPILL: Self = Self(*b"SP");
    pub const LOG: Self = Self(*b"LG");
    /// Starts a log that has a file of its own.
    pub const LOG_STAMP: Self = Self(*b"LS");
    /// Starts a backup file. No volume has one.
    pub const BACKUP: Self = Self(*b"BK");
}

/// The same in every format version, so that a newer volume can be refused by name.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct RecordHeader {
    pub checksum: be::U64,
    /// The volume's ID. Short-term records have a nonce, which only a clean stop hands on.
    pub origin: be::U64,
    pub id: RecordId,
    pub version: be::U16,
}
const_assert_eq!(size_of::<RecordHeader>(), 20);

/// What is wrong with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    /// An I/O error, which may pass. The record may well be whole.
    #[error("the device cannot read it")]
    Unreadable,
    /// The same, once an operator has said not to wait for it.
    #[error("the device cannot read it, and it has been given up")]
    GivenUp,
    #[error("its checksum is wrong")]
    Checksum,
    /// Whole, but not the record that was written there: a lost or misdirected write.
    #[error("it is not the record that was written there")]
    Stranger,
    #[error("it {0}")]
    Newer(Newer),
    #[error("it holds {0}")]
    Malformed(&'static str),
}

/// What a later release has stored. It is not damage, and is refused by name. Its text follows the
/// name of whatever has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Newer {
    #[error(
        "has format version {0}, and this release reads only up to {FORMAT_VERSION}; use a newer \
         release"
    )]
    Version(u16),
    /// Room that this format version sets aside, and that this release does not use.
    #[error("holds {0}, which this release cannot read; use a newer release")]
    Feature(&'static str),
}

pub fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// The start of a record as `T`. Any bytes make a `T`; whether they mean anything is not checked.
pub fn view<T: FromBytes + Immutable + KnownLayout + Unaligned>(record: &Record) -> &T {
    const { assert!(size_of::<T>() <= RECORD_BYTES) };
    T::ref_from_prefix(record).expect("it fits and needs no alignment").0
}

pub fn view_mut<T: FromBytes + IntoBytes + KnownLayout + Unaligned>(record: &mut Record) -> &mut T {
    const { assert!(size_of::<T>() <= RECORD_BYTES) };
    T::mut_from_prefix(record).expect("it fits and needs no alignment").0
}

pub fn header(record: &Record) -> &RecordHeader {
    view(record)
}

/// Completes a record's header and returns its checksum.
pub fn seal(record: &mut Record, id: RecordId, origin: u64) -> u64 {
    let version = FORMAT_VERSION.into();
    *view_mut(record) = RecordHeader { checksum: 0.into(), origin: origin.into(), id, version };
    let checksum = checksum(&record[size_of::<u64>()..]);
    view_mut::<RecordHeader>(record).checksum = checksum.into();
    checksum
}

/// Checks that a record is whole, whatever it is and whoever wrote it.
pub fn check_whole(record: &Record) -> Result<&RecordHeader, Flaw> {
    let header = header(record);
    if checksum(&record[size_of::<u64>()..]) != header.checksum.get() {
        return Err(Flaw::Checksum);
    }
    match header.version.get() {
        version if version > FORMAT_VERSION => Err(Flaw::Newer(Newer::Version(version))),
        _ => Ok(header),
    }
}

/// Checks that a record is whole and of the right kind and origin. Returns its checksum.
pub fn check(record: &Record, id: RecordId, origin: u64) -> Result<u64, Flaw> {
    let header = check_whole(record)?;
    ensure(header.id == id && header.origin == origin, Flaw::Stranger)?;
    Ok(header.checksum.get())
}

pub fn ensure(fact: bool, otherwise: Flaw) -> Result<(), Flaw> {
    if fact { Ok(()) } else { Err(otherwise) }
}

/// Splits a `T` off the front of `bytes`.
pub fn take<T: FromBytes>(bytes: &mut &[u8]) -> Result<T, Flaw> {
    let (value, rest) = T::read_from_prefix(bytes).map_err(|_| CUT_SHORT)?;
    *bytes = rest;
    Ok(value)
}

pub fn take_bytes<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8], Flaw> {
    bytes.split_off(..count).ok_or(CUT_SHORT)
}

pub const CUT_SHORT: Flaw = Flaw::Malformed("a field that is cut short");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_record_has_the_same_bytes_in_either_byte_order() {
        let mut record = [0; RECORD_BYTES];
        record[100] = 1;
        let checksum = seal(&mut record, RecordId::LOG, 0x0102_0304_0506_0708);
        assert_eq!(record[..8], checksum.to_be_bytes());
        assert_eq!(record[8..20], *b"\x01\x02\x03\x04\x05\x06\x07\x08LG\x00\x02");
        record[19] = 1;
        let known = 16_276_672_860_834_958_743;
        assert_eq!(super::checksum(&record[8..]), known, "as the reference XXH3 gives it");
    }

    #[test]
    fn any_flipped_bit_or_other_owner_is_a_flaw() {
        let mut record = [7; RECORD_BYTES];
        let checksum = seal(&mut record, RecordId::PAGE, 1);
        assert_eq!(check(&record, RecordId::PAGE, 1), Ok(checksum));
        assert_eq!(check(&record, RecordId::PAGE, 2), Err(Flaw::Stranger));
        assert_eq!(check(&record, RecordId::LOG, 1), Err(Flaw::Stranger));
        for byte in 0..RECORD_BYTES {
            let mut damaged = record;
            damaged[byte] ^= 1 << (byte % 8);
            assert_eq!(check(&damaged, RecordId::PAGE, 1), Err(Flaw::Checksum));
        }
    }
}
