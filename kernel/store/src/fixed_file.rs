//! Records at fixed addresses, found by type and ordinal.
//!
//! A checkpoint writes a record's spare slot, at most once, and the new root makes it the live
//! one. Each slot is a prime and a duplicate, so one damaged record costs nothing.

use alloc::collections::BTreeSet;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::cell::RefCell;

use highbar_hal::{Frame, SharedFrames};

use super::volume::Writes;
use super::{Copies, Damage, Expected, Fault, Patience, Place, Volume};
use crate::layout::fixed::{LiveSlot, Root, SlotTable};
use crate::layout::geometry::{FixedType, SLOTS_PER_TABLE};
use crate::layout::{self, Flaw, Record, RecordId};

/// The records of one type.
pub struct FixedFile {
    volume: Rc<Volume>,
    kind: FixedType,
    /// A whole number of tables.
    slots: RefCell<Vec<LiveSlot>>,
    changed_tables: RefCell<BTreeSet<usize>>,
    /// The ordinals whose spare slots the next root will make live.
    written: RefCell<BTreeSet<usize>>,
}

impl FixedFile {
    pub async fn load(volume: Rc<Volume>, root: &Root, kind: FixedType) -> Result<Self, Damage> {
        let mut slots = Vec::new();
        for (table, copies) in Self::locate_tables(&volume, root, kind) {
            let decode = |record: &Record| Ok(layout::view::<SlotTable>(record).slots.to_vec());
            let read = volume.read_duplicated(copies, Patience::Brief, decode);
            slots.resize(table * SLOTS_PER_TABLE, LiveSlot::default());
            slots.extend(read.await?);
        }
        let (changed_tables, written) = Default::default();
        Ok(Self { volume, kind, slots: RefCell::new(slots), changed_tables, written })
    }

    /// The slot tables that exist, each with its number.
    pub fn locate_tables(
        volume: &Volume,
        root: &Root,
        kind: FixedType,
    ) -> impl Iterator<Item = (usize, Copies)> {
        root.tables(kind).iter().enumerate().filter(|it| it.1.exists()).map(move |(table, live)| {
            let prime = volume.geometry.table_record(kind, table, live.live());
            let expected = expectation(volume, RecordId::SLOT_TABLE, *live);
            (table, ([prime, prime + 1], expected, Place::SlotTable))
        })
    }

    pub fn slot(&self, ordinal: usize) -> LiveSlot {
        self.slots.borrow().get(ordinal).copied().unwrap_or_default()
    }

    /// Of the records that exist.
    pub fn ordinals(&self) -> Vec<usize> {
        let slots = self.slots.borrow();
        (0..slots.len()).filter(|ordinal| slots[*ordinal].exists()).collect()
    }

    pub fn locate(&self, ordinal: usize) -> Copies {
        let live = self.slot(ordinal);
        let prime = self.volume.geometry.fixed_record(self.kind, ordinal, live.live());
        let place = match self.kind {
            FixedType::Qccr => Place::Qccr { ordinal },
            FixedType::Directory => Place::Directory { group: ordinal },
        };
        ([prime, prime + 1], expectation(&self.volume, self.record_id(), live), place)
    }

    pub async fn read<T>(
        &self,
        ordinal: usize,
        decode: impl FnOnce(&Record) -> Result<T, Flaw>,
    ) -> Result<T, Damage> {
        self.volume.read_duplicated(self.locate(ordinal), Patience::Brief, decode).await
    }

    fn record_id(&self) -> RecordId {
        match self.kind {
            FixedType::Qccr => RecordId::QCCR,
            FixedType::Directory => RecordId::DIRECTORY,
        }
    }

    pub(super) async fn write(
        &self,
        writes: &mut Writes<'_>,
        ordinal: usize,
        frame: Frame,
        owned_records: u16,
    ) -> Result<(), Fault> {
        let slot = self.slot(ordinal).spare();
        let prime = self.volume.geometry.fixed_record(self.kind, ordinal, slot);
        let live = self.write_pair(writes, prime, slot, self.record_id(), frame).await?;
        assert!(self.written.borrow_mut().insert(ordinal), "the root's own slot is overwritten");
        self.set_slot(ordinal, LiveSlot { owned_records: owned_records.into(), ..live });
        Ok(())
    }

    fn set_slot(&self, ordinal: usize, live: LiveSlot) {
        let (mut slots, table) = (self.slots.borrow_mut(), ordinal / SLOTS_PER_TABLE);
        let length = slots.len().max((table + 1) * SLOTS_PER_TABLE);
        slots.resize(length, LiveSlot::default());
        slots[ordinal] = live;
        self.changed_tables.borrow_mut().insert(table);
    }

    pub(super) async fn write_tables(
        &self,
        writes: &mut Writes<'_>,
        root: &mut Root,
    ) -> Result<(), Fault> {
        self.written.take();
        for table in self.changed_tables.take() {
            let mut frame = Frame::on_heap();
            let slots = &mut layout::view_mut::<SlotTable>(&mut frame).slots;
            slots.copy_from_slice(
                &self.slots.borrow()[table * SLOTS_PER_TABLE..][..SLOTS_PER_TABLE],
            );
            let live = &mut root.tables_mut(self.kind)[table];
            let prime = self.volume.geometry.table_record(self.kind, table, live.spare());
            *live =
                self.write_pair(writes, prime, live.spare(), RecordId::SLOT_TABLE, frame).await?;
        }
        Ok(())
    }

    async fn write_pair(
        &self,
        writes: &mut Writes<'_>,
        prime: u64,
        slot: u8,
        id: RecordId,
        mut frame: Frame,
    ) -> Result<LiveSlot, Fault> {
        let checksum = layout::seal(&mut frame, id, self.volume.id);
        // Apart, so that one write that is lost or misdirected cannot take both.
        let frames = SharedFrames::from(vec![frame]);
        writes.start(prime, frames.clone()).await?;
        writes.start(prime + 1, frames).await?;
        Ok(LiveSlot { checksum: checksum.into(), present: 1, slot, owned_records: 0.into() })
    }
}

fn expectation(volume: &Volume, id: RecordId, live: LiveSlot) -> Expected {
    Expected { id, origin: volume.id, checksum: live.checksum.get() }
}
