//! The tables that lead from the root to the records of QCCRs, in order of object ID.

use static_assertions::const_assert;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::geometry::NODE_ENTRIES_MAX;
use super::{Flaw, RECORD_BYTES, Record, RecordHeader, ensure, view};

/// Far more than the most objects need; it bounds the recursion.
const LEVEL_MAX: u8 = 32;

/// Points to a table, or to a record of QCCRs. All zeros for none.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct QccrLink {
    /// Records of the volume, as they may be in the fixed file or in the pool.
    pub copies: [be::U64; 2],
    pub checksum: be::U64,
}

impl QccrLink {
    pub fn new(records: [u64; 2], checksum: u64) -> Self {
        Self { copies: records.map(Into::into), checksum: checksum.into() }
    }

    pub fn exists(&self) -> bool {
        self.copies[0] != 0
    }

    pub fn records(&self) -> [u64; 2] {
        self.copies.map(be::U64::get)
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct TableEntry {
    /// No object under it has a lower ID.
    pub first: be::U64,
    pub link: QccrLink,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct QccrTable {
    pub header: RecordHeader,
    pub entry_count: be::U16,
    /// The entries of level 1 point to QCCRs.
    pub level: u8,
    reserved: [u8; 41],
    pub entries: [TableEntry; NODE_ENTRIES_MAX],
}
const_assert!(size_of::<QccrTable>() <= RECORD_BYTES);

impl QccrTable {
    /// The level and the entries of a record that is known to be whole.
    pub fn decode(record: &Record) -> Result<(u8, &[TableEntry]), Flaw> {
        const IMPOSSIBLE: Flaw = Flaw::Malformed("an impossible table of QCCRs");
        let Self { entry_count, level, entries, .. } = view(record);
        let entries = entries.get(..entry_count.get().into()).ok_or(IMPOSSIBLE)?;
        let is_possible = (1..=LEVEL_MAX).contains(level) && (*level == 1 || !entries.is_empty());
        ensure(is_possible, IMPOSSIBLE).map(|()| (*level, entries))
    }
}
