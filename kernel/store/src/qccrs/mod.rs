//! The QCCRs of all objects. They are read once, at IPL, and stay in memory.
//!
//! A checkpoint writes the records that have changed to new places: in the fixed file while that has
//! room, and then in the pool. What the tree does not reach of the fixed file's room is free.
//!
//! Invariants:
//! - A record is used again only once both roots are past it.
//! - Admission leaves the pool [`Qccrs::pool_reserve`], so a checkpoint finds its places.

mod reading;
mod tree;

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use highbar_hal::SharedFrames;

pub use reading::{StoredLeaf, StoredQccrs, StoredRecord};
use tree::Tree;

use crate::layout::definition::{Definition, Kind};
use crate::layout::fixed::Root;
use crate::layout::geometry::{Extent, FixedType, Term};
use crate::layout::packed_lanes::PackedLanes;
use crate::layout::packed_qccr::PackedQccr;
use crate::layout::{ObjectId, PAYLOAD_BYTES};
use crate::memory::RangeSet;
use crate::{Damage, Fault, Filing, Store, Volume};

/// What puts leave, so that some objects can be defined on a full volume.
const HEADROOM_BYTES: u64 = 2 * PAYLOAD_BYTES as u64;
const WRITE_RECORDS_MAX: usize = 64;
/// Sealed records are on the heap until they are written.
const RECORDS_IN_FLIGHT_MAX: usize = 2048;

pub struct Qccrs {
    volume: Rc<Volume>,
    tree: RefCell<Tree>,
    /// Records of QCCRs that have no good copy.
    lost: RefCell<Vec<Damage>>,
    mended_records: usize,
    free_in_fixed_file: RefCell<RangeSet>,
    /// As of the last checkpoint.
    room: Cell<Room>,
    /// For the definitions since then.
    expected_bytes: Cell<u64>,
    /// Every put asks for these two.
    pool_reserve: Cell<u64>,
    pool_headroom: Cell<u64>,
}

#[derive(Clone, Copy, Default)]
struct Room {
    grown_bytes: u64,
    /// Those that the root reaches.
    held_records: u64,
    free_fixed_records: u64,
}

impl Qccrs {
    pub(super) async fn load(volume: Rc<Volume>, root: &Root) -> Result<Self, Damage> {
        let (stored, mut free) = (StoredQccrs::read(&volume, root).await?, RangeSet::default());
        free.insert(volume.geometry.qccr_area());
        stored.copies().flat_map(|copies| copies.0).for_each(|at| free.remove(at..at + 1));
        let leaves = stored.leaves.iter();
        let lost: Vec<_> =
            leaves.filter_map(|it| it.contents.qccrs.as_ref().err().cloned()).collect();
        let mended_records = stored.tables.iter().filter(|it| !it.is_sound).count()
            + stored.leaves.iter().filter(|it| !it.is_sound && it.contents.qccrs.is_ok()).count();
        let held_records = 2 * stored.copies().count() as u64;
        let tree = Tree::new(stored, root.qccr_top.exists(), volume.proportions.node_entries);
        let qccrs = Self {
            volume,
            tree: RefCell::new(tree),
            lost: RefCell::new(lost),
            mended_records,
            free_in_fixed_file: RefCell::new(free),
            room: Cell::new(Room { held_records, ..Room::default() }),
            expected_bytes: Cell::new(0),
            pool_reserve: Cell::new(0),
            pool_headroom: Cell::new(0),
        };
        qccrs.settle(0);
        Ok(qccrs)
    }

    /// In order of object ID.
    pub fn for_each(&self, visit: impl FnMut(&PackedQccr)) {
        self.tree.borrow().for_each(visit);
    }

    pub fn lanes(&self, id: ObjectId) -> Option<PackedLanes> {
        self.tree.borrow().find(id).map(|qccr| qccr.lanes.clone())
    }

    /// For the next root, like the next two.
    pub fn replace(&self, qccr: PackedQccr) {
        self.tree.borrow_mut().replace(qccr);
    }

    pub fn erase(&self, id: ObjectId) {
        self.tree.borrow_mut().erase(id);
    }

    pub fn forget_lost(&self) {
        if !self.lost.take().is_empty() {
            self.tree.borrow_mut().forget_lost();
        }
    }

    /// The records that have no good copy. Their objects are left out.
    pub fn lost(&self) -> Vec<Damage> {
        self.lost.borrow().clone()
    }

    pub fn has_lost_any(&self) -> bool {
        !self.lost.borrow().is_empty()
    }

    /// How many the IPL read with trouble. The next checkpoint writes them again.
    pub fn mended_records(&self) -> usize {
        self.mended_records
    }

    /// Whether the next checkpoint has work here, even if no object has changed.
    pub fn await_checkpoint(&self) -> bool {
        self.tree.borrow().link().is_none() || self.expected_bytes() > 0
    }

    /// For an audit: what the root owns of the pool for them.
    pub fn pool_extents(&self) -> Vec<Extent> {
        let records = self.tree.borrow().links().into_iter().flat_map(|link| link.records());
        let ordinals = records.filter_map(|record| self.volume.geometry.pool_ordinal(record));
        ordinals.map(|ordinal| ordinal..ordinal + 1).collect()
    }

    /// The most that a definition adds to the QCCRs. The queue manager's has a whole record anyway.
    pub fn bytes_for(definition: &Definition) -> u64 {
        const BESIDE_DEFINITION_BYTES: usize = 160;
        let bytes = definition.encoded_bytes() + BESIDE_DEFINITION_BYTES;
        if definition.kind == Kind::QueueManager { 0 } else { bytes as u64 }
    }

    /// Reserves room for definitions, until a checkpoint whose cut comes after this call.
    pub fn expect(&self, bytes: u64) {
        self.set_expected(self.expected_bytes() + bytes);
    }

    pub fn expected_bytes(&self) -> u64 {
        self.expected_bytes.get()
    }

    /// How many pool records must stay free for checkpoints of the QCCRs.
    pub fn pool_reserve(&self) -> u64 {
        self.pool_reserve.get()
    }

    /// How many more puts must leave, for definitions.
    pub fn pool_headroom(&self) -> u64 {
        self.pool_headroom.get()
    }

    /// What expecting so many more bytes would add to the reserve.
    pub fn pool_cost(&self, bytes: u64) -> u64 {
        self.reserve_with(bytes) - self.pool_reserve()
    }

    fn reserve_with(&self, more_bytes: u64) -> u64 {
        let Room { grown_bytes, held_records, free_fixed_records } = self.room.get();
        // No two neighbours would fit in one record, so records are half full on average.
        let bytes = grown_bytes + self.expected_bytes() + more_bytes;
        let leaves = 2 * bytes / PAYLOAD_BYTES as u64 + 1;
        let tables = 2 * leaves / (self.volume.proportions.node_entries as u64 - 1) + 1;
        let records = 2 * (leaves + tables);
        // To write all of them at their largest, and then to do so again.
        (records + records.saturating_sub(held_records)).saturating_sub(free_fixed_records)
    }

    fn set_expected(&self, bytes: u64) {
        self.expected_bytes.set(bytes);
        self.pool_reserve.set(self.reserve_with(0));
        self.pool_headroom.set(self.pool_cost(HEADROOM_BYTES));
    }

    /// Brings the reserve up to date, once the QCCRs have all that was expected at a cut.
    pub fn settle(&self, expected_at_cut: u64) {
        let tree = &mut *self.tree.borrow_mut();
        tree.repack();
        let grown_bytes = tree.grown_bytes();
        let free_fixed_records = self.free_in_fixed_file.borrow().count();
        self.room.update(|room| Room { grown_bytes, free_fixed_records, ..room });
        self.set_expected(self.expected_bytes() - expected_at_cut);
    }
}

/// What a checkpoint has done to the QCCRs' records, which counts once its root is written.
pub(super) struct Rewritten {
    taken_records: u64,
    released_records: u64,
    released_in_fixed_file: Vec<u64>,
}

impl Store {
    /// Writes what has changed, and has `root` point to it. That ends format 1's slots.
    pub(super) async fn write_qccrs(
        &self,
        filing: &mut Filing<'_>,
        root: &mut Root,
    ) -> Result<Rewritten, Fault> {
        let (tree, geometry) = (&self.qccrs.tree, self.volume.geometry);
        tree.borrow_mut().repack();
        let (nodes, generation) = (tree.borrow().unwritten(), root.generation.get() + 1);
        for done in (0..nodes).step_by(WRITE_RECORDS_MAX) {
            let count = (nodes - done).min(WRITE_RECORDS_MAX);
            let (primes, duplicates) = (self.places(count).await?, self.places(count).await?);
            let places = primes.iter().zip(&duplicates).map(|(one, other)| [*one, *other]);
            let frames = tree.borrow_mut().seal(places, self.volume.id, generation);
            let frames = SharedFrames::from(frames);
            for records in [primes, duplicates] {
                let mut next = 0;
                for stretch in records.chunk_by(|one, other| one + 1 == *other) {
                    filing
                        .writes
                        .start(stretch[0], frames.slice(next..next + stretch.len()))
                        .await?;
                    next += stretch.len();
                }
            }
            filing.writes.wait_until_at_most(usize::MAX, RECORDS_IN_FLIGHT_MAX).await?;
        }
        root.qccr_top = tree.borrow().link().expect("every node has been sealed");
        root.tables_mut(FixedType::Qccr).fill(Default::default());

        let released = tree.borrow_mut().take_released();
        let mut released_in_fixed_file = Vec::new();
        for record in released.iter().flat_map(|link| link.records()) {
            match geometry.pool_ordinal(record) {
                Some(ordinal) => filing.free_long_term(ordinal..ordinal + 1).await,
                None => released_in_fixed_file.push(record),
            }
        }
        let [taken_records, released_records] = [nodes, released.len()].map(|it| 2 * it as u64);
        Ok(Rewritten { taken_records, released_records, released_in_fixed_file })
    }

    /// Call once both roots are written. Nothing but an IPL reads these records, so no pin holds them.
    pub(super) fn finish_qccrs(&self, rewritten: Rewritten, expected_at_cut: u64) {
        let Qccrs { free_in_fixed_file: free, room, .. } = &self.qccrs;
        let Rewritten { taken_records, released_records, released_in_fixed_file } = rewritten;
        released_in_fixed_file.into_iter().for_each(|at| free.borrow_mut().insert(at..at + 1));
        let held_records = room.get().held_records + taken_records - released_records;
        room.update(|room| Room { held_records, ..room });
        self.qccrs.settle(expected_at_cut);
    }

    /// Free records of the volume, adjacent as far as can be.
    async fn places(&self, count: usize) -> Result<Vec<u64>, Fault> {
        let free = &self.qccrs.free_in_fixed_file;
        let mut records: Vec<u64> =
            free.borrow().overlapping(&(0..u64::MAX)).flatten().take(count).collect();
        free.borrow_mut().remove(0..records.last().map_or(0, |last| last + 1));
        while records.len() < count {
            let extent = self.pool.allocate(Term::Long, (count - records.len()) as u64).await?;
            records.extend(extent.map(|ordinal| self.volume.geometry.pool_record(ordinal)));
        }
        Ok(records)
    }
}
