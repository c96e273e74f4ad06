//! Reading all that a root has of QCCRs, a level at a time and with many reads in flight.

use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;

use crate::layout::fixed::Root;
use crate::layout::geometry::FixedType;
use crate::layout::packed_qccr::{PackedQccr, Unpacker};
use crate::layout::qccr_table::{QccrTable, TableEntry};
use crate::layout::{self, Flaw, ObjectId, Record, RecordId, ensure};
use crate::memory::RangeSet;
use crate::{Copies, Damage, Expected, FixedFile, Patience, Place, Volume, heap_frames};

const READ_RECORDS_MAX: usize = 64;
const READS_IN_FLIGHT_MAX: usize = 32;

/// A record, as it was found.
pub struct StoredRecord<T> {
    pub copies: Copies,
    /// Whether the first read of its prime gave it.
    pub is_sound: bool,
    pub contents: T,
}

pub struct StoredLeaf {
    /// No object in it has a lower ID.
    pub first: ObjectId,
    pub qccrs: Result<Vec<PackedQccr>, Damage>,
}

/// The tables and the records of QCCRs that a root reaches.
#[derive(Default)]
pub struct StoredQccrs {
    /// Level by level from the top, each with the count of its entries. Those of format 1 are slot
    /// tables, and make no tree.
    pub tables: Vec<StoredRecord<usize>>,
    /// In order of object ID.
    pub leaves: Vec<StoredRecord<StoredLeaf>>,
}

impl StoredQccrs {
    /// Fails only if a table is lost.
    pub async fn read(volume: &Rc<Volume>, root: &Root) -> Result<Self, Damage> {
        let mut stored = Self::default();
        if root.qccr_top.exists() {
            let entries = stored.read_tables(volume, root).await?;
            let firsts = entries.iter().map(|entry| ObjectId(entry.first.get()));
            let place = |entry: &TableEntry| Place::Qccrs { first: entry.first.get() };
            let copies = entries.iter().map(|it| locate(volume, it, RecordId::QCCR, place(it)));
            stored.read_leaves(volume, copies.collect()).await;
            stored.leaves.iter_mut().zip(firsts).for_each(|(it, first)| it.contents.first = first);
        } else {
            stored.read_slots(volume, root).await?;
        }
        stored.check_order();
        Ok(stored)
    }

    /// Both copies of every record.
    pub fn copies(&self) -> impl Iterator<Item = &Copies> {
        self.tables.iter().map(|it| &it.copies).chain(self.leaves.iter().map(|it| &it.copies))
    }

    /// Returns the entries of the lowest level.
    async fn read_tables(
        &mut self,
        volume: &Volume,
        root: &Root,
    ) -> Result<Vec<TableEntry>, Damage> {
        let (geometry, mut taken) = (volume.geometry, RangeSet::default());
        // No root reaches a record twice, so what is read is bounded by the volume.
        let mut claim = |entry: &TableEntry| {
            entry.link.records().into_iter().try_for_each(|record| {
                let ordinal = geometry.pool_ordinal(record);
                let exists = geometry.qccr_area().contains(&record)
                    || ordinal.is_some_and(|it| it < root.pool_records.get());
                let is_possible = exists && !taken.contains(record);
                ensure(is_possible, Flaw::Malformed("an impossible link to QCCRs"))
                    .map(|()| taken.insert(record..record + 1))
            })
        };
        let mut entries = vec![TableEntry { first: 0.into(), link: root.qccr_top }];
        let record = crate::layout::geometry::ROOT_RECORDS[0];
        claim(&entries[0]).map_err(|flaw| Damage { record, place: Place::Root, flaw })?;
        let mut level = None;
        while level != Some(0) {
            let above = core::mem::take(&mut entries);
            let locate = |entry| locate(volume, entry, RecordId::QCCR_TABLE, Place::QccrTable);
            let decode = |record: &Record| {
                let (own_level, own) = QccrTable::decode(record)?;
                let is_in_place = *level.get_or_insert(own_level) == own_level;
                ensure(is_in_place, Flaw::Malformed("a table of the wrong level"))?;
                own.iter().try_for_each(&mut claim)?;
                entries.extend_from_slice(own);
                Ok(own.len())
            };
            for table in read_all(volume, above.iter().map(locate).collect(), decode).await {
                let StoredRecord { copies, is_sound, contents } = table;
                self.tables.push(StoredRecord { copies, is_sound, contents: contents? });
            }
            level = level.map(|level| level - 1);
        }
        Ok(entries)
    }

    /// Format 1 has each QCCR in a slot of the fixed file, in no order.
    async fn read_slots(&mut self, volume: &Rc<Volume>, root: &Root) -> Result<(), Damage> {
        let slots = FixedFile::load(volume.clone(), root, FixedType::Qccr).await?;
        for (_, copies) in FixedFile::locate_tables(volume, root, FixedType::Qccr) {
            self.tables.push(StoredRecord { copies, is_sound: true, contents: 0 });
        }
        let ordinals = slots.ordinals().into_iter();
        let ordinals = ordinals.filter(|ordinal| *ordinal < volume.geometry.qccrs as usize);
        self.read_leaves(volume, ordinals.map(|ordinal| slots.locate(ordinal)).collect()).await;
        self.leaves.sort_by_key(|leaf| (leaf.contents.qccrs.is_ok(), leaf.contents.first));
        Ok(())
    }

    async fn read_leaves(&mut self, volume: &Volume, copies: Vec<Copies>) {
        let mut unpacker = Unpacker::default();
        for record in read_all(volume, copies, |record| unpacker.decode(record)).await {
            let StoredRecord { copies, is_sound, contents: qccrs } = record;
            let first = qccrs.as_ref().map_or(ObjectId(0), |qccrs| qccrs[0].object);
            let contents = StoredLeaf { first, qccrs };
            self.leaves.push(StoredRecord { copies, is_sound, contents });
        }
    }

    fn check_order(&mut self) {
        let mut reached = ObjectId(0);
        for StoredRecord { copies: (records, _, place), contents: leaf, .. } in &mut self.leaves {
            let ids = || leaf.qccrs.iter().flatten().map(|qccr| qccr.object);
            let is_in_order = reached <= leaf.first
                && ids().all(|id| leaf.first <= id)
                && ids().is_sorted_by(|one, next| one < next);
            let after = ids().next_back().filter(|_| is_in_order).map(|last| ObjectId(last.0 + 1));
            if !is_in_order && leaf.qccrs.is_ok() {
                let flaw = Flaw::Malformed("QCCRs out of order");
                leaf.qccrs = Err(Damage { record: records[0], place: place.clone(), flaw });
            }
            leaf.first = leaf.first.max(reached);
            reached = after.unwrap_or(leaf.first);
        }
    }
}

fn locate(volume: &Volume, entry: &TableEntry, id: RecordId, place: Place) -> Copies {
    let checksum = entry.link.checksum.get();
    (entry.link.records(), Expected { id, origin: volume.id, checksum }, place)
}

/// Adjacent primes are read together. A record that fails so is read again by itself.
async fn read_all<T>(
    volume: &Volume,
    copies: Vec<Copies>,
    mut decode: impl FnMut(&Record) -> Result<T, Flaw>,
) -> Vec<StoredRecord<Result<T, Damage>>> {
    let adjacent = copies.chunk_by(|one, next| one.0[0] + 1 == next.0[0]);
    let mut stretches = adjacent.flat_map(|stretch| stretch.chunks(READ_RECORDS_MAX));
    let (mut in_flight, mut found) = (VecDeque::new(), Vec::with_capacity(copies.len()));
    loop {
        for stretch in stretches.by_ref().take(READS_IN_FLIGHT_MAX - in_flight.len()) {
            let read = volume.read(stretch[0].0[0], heap_frames(stretch.len()));
            in_flight.push_back((stretch, read));
        }
        let Some((stretch, read)) = in_flight.pop_front() else { return found };
        let mut frames = read.await.unwrap_or_default().into_iter();
        for copies in stretch {
            let ([record, _], Expected { id, origin, checksum }, place) = copies.clone();
            let prime = frames.next().filter(|it| layout::check(it, id, origin) == Ok(checksum));
            let contents = match &prime {
                Some(frame) => decode(frame).map_err(|flaw| Damage { record, place, flaw }),
                None => volume.read_duplicated(copies.clone(), Patience::Brief, &mut decode).await,
            };
            found.push(StoredRecord {
                copies: copies.clone(),
                is_sound: prime.is_some(),
                contents,
            });
        }
    }
}
