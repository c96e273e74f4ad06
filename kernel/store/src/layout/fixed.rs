//! The root, the slot tables under it, and the pool directory.

use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::geometry::{DIRECTORY_TABLES_MAX, QCCR_TABLES_MAX, SLOTS_PER_TABLE};
use super::geometry::{Extent, FixedType, Geometry, POOL_RECORDS_MAX};
use super::kept::KeptAnchor;
use super::lineage::Standing;
use super::log::LogMark;
use super::log_file::RING_FIRST_RECORD;
use super::position::COUNT_MAX;
use super::qccr_table::QccrLink;
use super::{Flaw, PAYLOAD_BYTES, RECORD_BYTES, Record, RecordHeader, RecordId};
use super::{check, ensure, view};

pub const DIRECTORY_WORDS: usize = PAYLOAD_BYTES / size_of::<u64>();

/// Which slot of a fixed-file record is live. It carries the checksum because the newer slot may
/// belong to a checkpoint that never finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct LiveSlot {
    pub checksum: be::U64,
    /// 1 if the record exists.
    pub present: u8,
    pub slot: u8,
    /// For a directory page, how many of its bits are set.
    pub owned_records: be::U16,
}
const_assert_eq!(size_of::<LiveSlot>(), 12);

impl LiveSlot {
    pub fn exists(self) -> bool {
        self.present != 0
    }

    pub fn live(self) -> u8 {
        self.slot & 1
    }

    pub fn spare(self) -> u8 {
        self.live() ^ 1
    }
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct SlotTable {
    pub header: RecordHeader,
    reserved: [u8; 44],
    pub slots: [LiveSlot; SLOTS_PER_TABLE],
}
const_assert_eq!(size_of::<SlotTable>(), RECORD_BYTES);

/// Bit `n % 64` of word `n / 64` is set if the root owns record `n` of the group.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct DirectoryPage {
    pub header: RecordHeader,
    reserved: [u8; 44],
    pub words: [be::U64; DIRECTORY_WORDS],
}
const_assert_eq!(size_of::<DirectoryPage>(), RECORD_BYTES);

/// A checkpoint. The state of the queue manager is this plus the log after `cut`.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Root {
    pub header: RecordHeader,
    padding: [u8; 4],
    pub generation: be::U64,
    /// The log before this position does not lead to the queues: a resync has replaced them.
    pub history_start: be::U64,
    pub cut: LogMark,
    /// Where the latest IPL began to write. All before it is known to have been flushed.
    pub ipl_start: LogMark,
    /// In every log block from `ipl_start` on.
    pub ipl_nonce: be::U64,
    pub log_first_ordinal: be::U64,
    pub log_records: be::U64,
    pub pool_records: be::U64,
    pub index_records: be::U64,
    pub next_object: be::U64,
    pub next_stamp: be::U64,
    pub standing: Standing,
    pub kept_anchor: KeptAnchor,
    /// Until a checkpoint has written it, the QCCRs are those of `qccr_tables`, from format 1.
    pub qccr_top: QccrLink,
    /// Zero if the log is in the pool.
    pub log_file_id: be::U64,
    /// 1 if the whole ring has been written since it was placed.
    pub log_is_zeroed: u8,
    reserved_for_log: [u8; 3],
    /// In every page that the latest IPL has filed directly. A later IPL has a higher one.
    pub ipl_tag: be::U32,
    qccr_tables: [LiveSlot; QCCR_TABLES_MAX],
    directory_tables: [LiveSlot; DIRECTORY_TABLES_MAX],
}
const_assert_eq!(size_of::<Root>(), RECORD_BYTES);

impl Root {
    pub fn check(record: &Record, volume_id: u64) -> Result<&Self, Flaw> {
        check(record, RecordId::ROOT, volume_id)?;
        let root: &Self = view(record);
        let counters = [
            root.generation,
            root.cut.position,
            root.ipl_start.position,
            root.log_first_ordinal,
            root.log_records,
            root.index_records,
            root.kept_anchor.index_records,
            root.next_object,
            root.next_stamp,
        ];
        let possible = counters.iter().all(|counter| *counter < COUNT_MAX)
            && root.pool_records <= POOL_RECORDS_MAX
            && root.log_extent().end <= root.pool_records.get();
        ensure(possible, Flaw::Malformed("an impossible size"))?;
        Ok(root)
    }

    /// What the last clean stop kept, unless an IPL has served since.
    pub fn kept(&self) -> Option<KeptAnchor> {
        Some(self.kept_anchor)
            .filter(|kept| kept.first.exists() && kept.ipl_nonce == self.ipl_nonce)
    }

    /// What the log takes of the pool: nothing, if it has a file of its own.
    pub fn log_extent(&self) -> Extent {
        let first = self.log_first_ordinal.get();
        first..first + if self.log_file_id == 0 { self.log_records.get() } else { 0 }
    }

    /// The record that holds a block, and how many blocks from there on lie side by side.
    /// `None` until the first IPL has made a log.
    pub fn locate_block(&self, geometry: Geometry, position: u64) -> Option<(u64, u64)> {
        let offset = position.checked_rem(self.log_records.get())?;
        let (ordinal, to_end) =
            (self.log_first_ordinal.get() + offset, self.log_records.get() - offset);
        Some(match self.log_file_id.get() {
            0 => (geometry.pool_record(ordinal), to_end.min(geometry.adjacent_from(ordinal))),
            _ => (RING_FIRST_RECORD + offset, to_end),
        })
    }

    pub fn tables(&self, kind: FixedType) -> &[LiveSlot] {
        match kind {
            FixedType::Qccr => &self.qccr_tables,
            FixedType::Directory => &self.directory_tables,
        }
    }

    pub fn tables_mut(&mut self, kind: FixedType) -> &mut [LiveSlot] {
        match kind {
            FixedType::Qccr => &mut self.qccr_tables,
            FixedType::Directory => &mut self.directory_tables,
        }
    }
}
