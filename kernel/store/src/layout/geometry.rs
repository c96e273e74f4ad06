//! Where each record is.
//!
//! ```text
//! CTKA x2 | root x2 | room for QCCRs | group 0 | group 1 | ...
//! group:  directory page | directory slot table | 32,256 pool records
//! ```
//!
//! A directory page or slot table takes four places: two slots, each a prime and a duplicate. So
//! did a QCCR in format 1. Pool ordinals skip the heads of the groups. The log is one extent of
//! the pool.

use core::fmt;
use core::ops::Range;

use highbar_hal::Proportions;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{LaneId, PAYLOAD_BYTES};

// As many as fit in a slot table, the root and an index node, whose sizes the build checks.
pub const SLOTS_PER_TABLE: usize = 336;
pub const QCCR_TABLES_MAX: usize = 48;
pub const DIRECTORY_TABLES_MAX: usize = 272;
pub const NODE_ENTRIES_MAX: usize = 31;
pub const ID_PAGE_KEYS_MAX: usize = PAYLOAD_BYTES / 8;

pub const CTKA_RECORDS: [u64; 2] = [0, 1];
pub const ROOT_RECORDS: [u64; 2] = [2, 3];
const FIXED_FILE_START: u64 = 4;
/// The places that one fixed-file record takes.
const PLACES: u64 = 4;
const GROUP_HEAD_RECORDS: u64 = 2 * PLACES;
/// One directory page has a bit for each.
pub const GROUP_RECORDS: u64 = PAYLOAD_BYTES as u64 * 8;
pub const POOL_RECORDS_MAX: u64 = (DIRECTORY_TABLES_MAX * SLOTS_PER_TABLE) as u64 * GROUP_RECORDS;
pub const FULL_SIZE: Proportions = Proportions {
    node_entries: NODE_ENTRIES_MAX,
    group_records: GROUP_RECORDS,
    pruned_nodes: 512,
    cached_pages: 64,
    id_page_keys: ID_PAGE_KEYS_MAX,
    awake_lanes: 12_288,
    sorted_pages: 32_768,
    set_aside_messages: 10_000,
    idle_ms: 15_000,
    idle_checkpoints: 3,
    spare_records: 512,
    fixed_qccrs: 16,
};
/// Format 1 had a place in the fixed file for each QCCR.
pub const FIXED_QCCRS_MAX: u32 = (QCCR_TABLES_MAX * SLOTS_PER_TABLE) as u32;

/// The two sets of records in the fixed file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FixedType {
    /// Only format 1 has these in slots.
    Qccr,
    Directory,
}

/// Adjacent pool ordinals.
pub type Extent = Range<u64>;

/// Whether a pointer that is read from a disk could have this extent, which is not empty.
pub fn is_in_one_group(extent: Extent) -> bool {
    extent.end <= POOL_RECORDS_MAX
        && extent.end <= (extent.start + 1).next_multiple_of(GROUP_RECORDS)
}

/// How long a pool record is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Term {
    /// Owned by the root.
    Long = 1,
    /// Known only in memory, and so free again after a crash.
    Short = 2,
}

impl Term {
    pub fn of(lane: LaneId) -> Self {
        if lane.is_persistent() { Self::Long } else { Self::Short }
    }
}

/// A pool address after FARF6: a byte of flags, a two-byte pool type and a five-byte ordinal.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct FileAddress(be::U64);

impl FileAddress {
    const ORDINAL_BITS: u32 = 40;
    const HAS_NO_IDS: u64 = 1 << 56;
    pub const NONE: Self = Self(be::U64::ZERO);

    pub fn new(term: Term, ordinal: u64) -> Self {
        assert!(ordinal < POOL_RECORDS_MAX);
        Self(((term as u64) << Self::ORDINAL_BITS | ordinal).into())
    }

    pub fn ordinal(self) -> u64 {
        self.0.get() & ((1 << Self::ORDINAL_BITS) - 1)
    }

    /// Of a run: whether a message that starts in it may have an ID.
    pub fn may_have_ids(self) -> bool {
        self.0.get() & Self::HAS_NO_IDS == 0
    }

    pub fn note_ids(&mut self, may_have_ids: bool) {
        self.0 |= if may_have_ids { 0 } else { Self::HAS_NO_IDS };
    }

    pub fn extent(self, records: u64) -> Extent {
        self.ordinal()..self.ordinal() + records
    }
}

impl fmt::Debug for FileAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016X}", self.0.get())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Geometry {
    /// For how many QCCRs the fixed file has room, as format 1 laid them out.
    pub qccrs: u32,
    pub group_records: u64,
}

impl Geometry {
    pub fn full_size(qccrs: u32) -> Self {
        Self { qccrs, group_records: GROUP_RECORDS }
    }

    fn qccrs_start(self) -> u64 {
        FIXED_FILE_START + u64::from(self.qccrs).div_ceil(SLOTS_PER_TABLE as u64) * PLACES
    }

    fn group_start(self, group: u64) -> u64 {
        let first = self.qccrs_start() + u64::from(self.qccrs) * PLACES;
        first + group * (GROUP_HEAD_RECORDS + self.group_records)
    }

    /// The records of the fixed file that QCCRs and their tables may use.
    pub fn qccr_area(self) -> Range<u64> {
        FIXED_FILE_START..self.group_start(0)
    }

    /// `None` if the record is not one of the pool's.
    pub fn pool_ordinal(self, record: u64) -> Option<u64> {
        Some(self.pool_records(record)).filter(|ordinal| self.pool_record(*ordinal) == record)
    }

    /// The prime of a fixed-file record's slot. Its duplicate is the next record.
    pub fn fixed_record(self, kind: FixedType, ordinal: usize, slot: u8) -> u64 {
        let first = match kind {
            FixedType::Qccr => self.qccrs_start() + ordinal as u64 * PLACES,
            FixedType::Directory => self.group_start(ordinal as u64),
        };
        first + u64::from(slot) * 2
    }

    /// The same for the table that names the live slots of those records.
    pub fn table_record(self, kind: FixedType, table: usize, slot: u8) -> u64 {
        let first = match kind {
            FixedType::Qccr => FIXED_FILE_START + table as u64 * PLACES,
            FixedType::Directory => self.group_start((table * SLOTS_PER_TABLE) as u64) + PLACES,
        };
        first + u64::from(slot) * 2
    }

    pub fn pool_record(self, ordinal: u64) -> u64 {
        let (group, bit) = self.group_and_bit(ordinal);
        self.group_start(group as u64) + GROUP_HEAD_RECORDS + bit
    }

    /// How long a volume with this many pool records is.
    pub fn volume_records(self, pool_records: u64) -> u64 {
        pool_records.checked_sub(1).map_or(self.group_start(0), |last| self.pool_record(last) + 1)
    }

    /// How many pool records a volume of this length has.
    pub fn pool_records(self, volume_records: u64) -> u64 {
        let records = volume_records.saturating_sub(self.group_start(0));
        let stride = GROUP_HEAD_RECORDS + self.group_records;
        let in_last_group = (records % stride).saturating_sub(GROUP_HEAD_RECORDS);
        (records / stride * self.group_records + in_last_group).min(POOL_RECORDS_MAX)
    }

    /// Where the pool directory has a record.
    pub fn group_and_bit(self, ordinal: u64) -> (usize, u64) {
        ((ordinal / self.group_records) as usize, ordinal % self.group_records)
    }

    /// The same for an extent, group by group.
    pub fn by_group(
        self,
        Range { start, end }: Extent,
    ) -> impl Iterator<Item = (usize, Range<u64>)> {
        (start / self.group_records..end.div_ceil(self.group_records)).map(move |group| {
            let base = group * self.group_records;
            (group as usize, start.max(base) - base..(end - base).min(self.group_records))
        })
    }

    /// The records that some bits of a group's page stand for.
    pub fn extent(self, group: usize, bits: Range<u64>) -> Extent {
        let base = group as u64 * self.group_records;
        base + bits.start..base + bits.end
    }

    /// How many records, from this ordinal on, lie side by side on the volume.
    pub fn adjacent_from(self, ordinal: u64) -> u64 {
        self.group_records - ordinal % self.group_records
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    #[test]
    fn pool_ordinals_step_over_the_head_of_each_group() {
        let geometry = Geometry::full_size(337);
        assert_eq!(geometry.fixed_record(FixedType::Qccr, 0, 0), 12);
        assert_eq!(geometry.fixed_record(FixedType::Directory, 0, 0), 1360);
        assert_eq!(geometry.table_record(FixedType::Directory, 0, 1), 1366);
        assert_eq!(geometry.pool_record(0), 1368);
        assert_eq!(geometry.pool_record(GROUP_RECORDS), 1368 + GROUP_RECORDS + 8);
        for pool in [0, 1, GROUP_RECORDS - 1, GROUP_RECORDS, GROUP_RECORDS + 1, POOL_RECORDS_MAX] {
            assert_eq!(geometry.pool_records(geometry.volume_records(pool)), pool);
        }
    }

    #[test]
    fn an_extent_splits_at_the_end_of_each_group() {
        let geometry = Geometry { qccrs: 16, group_records: 8 };
        assert_eq!(Vec::from_iter(geometry.by_group(6..17)), [(0, 6..8), (1, 0..8), (2, 0..1)]);
        assert_eq!(Vec::from_iter(geometry.by_group(8..16)), [(1, 0..8)]);
        assert_eq!(geometry.extent(2, 3..5), 19..21);
    }
}
