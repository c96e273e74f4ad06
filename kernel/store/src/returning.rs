//! Giving free records back to the file system, and claiming them again before they are promised.
//!
//! The pool is **open** below one ordinal and **shut** from there on. Invariants:
//! - Every open record has its place on the disk. Only those count as free.
//! - A free record that is shut may be a hole. One that is in use is never discarded.
//! - None of this is stored. An IPL finds all of the pool shut, and opens what it needs, lowest
//!   first, so on a full disk it finds the room that the IPL before it had kept.

use alloc::vec::Vec;

use highbar_hal::Holes;
use highbar_runtime::ecb::{Duration, defer};

use super::directory::Bits;
use super::pool::{GROWTH_RECORDS_MIN, HAS_RUN_SHORT};
use super::{Pool, Store};
use crate::layout::geometry::{Extent, FixedType, Term};
use crate::memory::RangeSet;

/// Near DISKMAX. Otherwise the pool opens by as much as it would first grow by.
const OPENED_RECORDS_MIN: u64 = 256;
/// A shorter hole costs the file system more than it gives.
const HOLE_RECORDS_MIN: u64 = 4;
const DISCARD_CHECK: Duration = Duration::from_millis(5);

impl Pool {
    fn holes(&self) -> Option<&dyn Holes> {
        self.volume.ecbs.platform().holes()
    }

    /// How many of its records take room on the disk.
    pub fn allocated_records(&self) -> u64 {
        match self.holes() {
            Some(holes) => self.volume.geometry.pool_records(holes.allocated_records()),
            None => self.provision(0).max(self.records()),
        }
    }

    /// The free records that the file system has back, or soon will.
    pub fn shut_records(&self) -> u64 {
        self.map.borrow().shut_records
    }

    /// Whether it may have more free records than it counts, until [`Self::recount`].
    pub fn may_undercount(&self) -> bool {
        let map = self.map.borrow();
        map.partly_open_group().is_some_and(|group| !map.pages.contains_key(&group))
    }

    pub async fn recount(&self) {
        let group = self.map.borrow().partly_open_group();
        if let Some(group) = group {
            self.load_groups(self.volume.geometry.extent(group, 0..1)).await;
        }
    }

    /// The most records that have been in use or promised since the last call.
    pub fn take_peak(&self) -> u64 {
        self.peak_records.take()
    }

    /// Returns whether all of it now has its place on the disk.
    pub(super) fn claim(&self, extent: Extent) -> bool {
        let geometry = self.volume.geometry;
        let mut parts = geometry.by_group(extent).map(|(group, bits)| geometry.extent(group, bits));
        parts.all(|part| self.claim_in_group(part.clone()) == part.end)
    }

    /// Returns where the part of it that has its place ends.
    fn claim_in_group(&self, Extent { start, end }: Extent) -> u64 {
        let first = self.volume.geometry.pool_record(start);
        self.holes().map_or(end, |holes| start + holes.claim(first..first + end - start) - first)
    }

    /// The next records to open, all in one group. Empty once all are open.
    fn next_to_open(&self, records: u64) -> Extent {
        let from = self.map.borrow_mut().open_full_groups();
        from..self.records().min(from + records.min(self.volume.geometry.adjacent_from(from)))
    }

    /// Returns false if all is open already, or the disk has no room.
    pub(super) fn open_more(&self, shortfall: u64) -> bool {
        let allowed = self.spare_records_max.get().saturating_sub(self.map.borrow().usable());
        let step = allowed.clamp(OPENED_RECORDS_MIN, GROWTH_RECORDS_MIN).max(shortfall);
        let extent = self.next_to_open(step);
        if extent.is_empty() {
            return false;
        }
        let end = self.claim_in_group(extent.clone());
        if end > extent.start {
            self.map.borrow_mut().move_open_end(end);
            self.peak_records.set(HAS_RUN_SHORT);
        }
        end == extent.end
    }

    /// On a full disk, what one checkpoint frees must serve the next, though it is shut.
    pub(super) async fn take_undiscarded(&self, term: Term, wanted: u64) -> Option<Extent> {
        loop {
            let (group, bits) = self.map.borrow_mut().pop_undiscarded(wanted)?;
            let extent = self.volume.geometry.extent(group, bits.clone());
            if !self.map.borrow().pages.contains_key(&group) {
                self.load_groups(extent.clone()).await;
                // They may have been discarded meanwhile.
                if !self.claim(extent) {
                    continue;
                }
            }
            if let Some(extent) = self.map.borrow_mut().take_among(group, bits, term) {
                return Some(extent);
            }
        }
    }

    /// For a filing that finds no record on a full disk. Some file systems then refuse even what
    /// the file has already, so its write is tried. Returns false if all is open already.
    pub(super) async fn open_regardless(&self) -> bool {
        let extent = self.next_to_open(1);
        if extent.is_empty() {
            return false;
        }
        // Until its page has been read, the group is taken to have as little open as it may.
        self.load_groups(extent).await;
        let extent = self.next_to_open(1);
        if self.free_records() == 0 && !extent.is_empty() {
            self.claim(extent.clone());
            self.map.borrow_mut().move_open_end(extent.end);
        }
        true
    }

    /// The free stretches of a group that are shut. It does not keep the group's page, and gives up
    /// if that cannot be read.
    async fn shut_stretches(&self, group: usize) -> Option<Vec<Extent>> {
        let (slot, mut owned) = (self.directory.slot(group), Bits::NONE);
        if slot.exists() && !self.map.borrow().pages.contains_key(&group) {
            let ([prime, duplicate], expected, _) = self.directory.locate(group);
            let page = match self.volume.read_copy(prime, expected).await {
                Err(_) => self.volume.read_copy(duplicate, expected).await,
                read => read,
            };
            if self.directory.slot(group) != slot {
                self.map.borrow_mut().unreturned_groups.insert(group);
                return None;
            }
            owned = Bits::decode(&*page.ok()?);
        }
        Some(self.map.borrow().shut_stretches(group, owned))
    }
}

impl Store {
    /// At IPL, before any record is handed out. Returns whether the disk has room for all that may
    /// be written without being handed out first.
    pub fn claim_at_ipl(&self) -> bool {
        let (pool, geometry) = (&self.pool, self.volume.geometry);
        let is_long_enough = || pool.provision(pool.records()) >= pool.records();
        let Some(holes) = pool.holes() else { return is_long_enough() };
        holes.keep_holes_in(geometry.volume_records(pool.records()));
        pool.map.borrow_mut().move_open_end(0);
        // A sparse copy of the file has holes wherever nothing has been written yet.
        let heads = geometry.by_group(0..pool.records()).map(|(group, bits)| {
            let first = geometry.pool_record(geometry.extent(group, bits).start);
            geometry.fixed_record(FixedType::Directory, group, 0)..first
        });
        let mut fixed = core::iter::once(0..geometry.volume_records(0)).chain(heads);
        is_long_enough()
            && pool.claim(self.root().log_extent())
            && fixed.all(|records| holes.claim(records.clone()) == records.end)
    }

    /// Keeps open a little more than `peak_records`, which must cover all that is in use or
    /// promised now, and discards the rest. It stops if the pool runs short meanwhile.
    pub async fn return_space(&self, peak_records: u64) {
        let (pool, volume) = (&self.pool, &self.volume);
        let Some(holes) = pool.holes() else { return };
        let margin = volume.proportions.spare_records
            + peak_records.saturating_sub(self.log_pool_records()) / 16;
        // The second margin keeps a flow that varies a little from being followed up and down.
        if pool.map.borrow().usable() > peak_records.saturating_add(2 * margin) {
            pool.map.borrow_mut().shut_down_to(peak_records + margin);
        }
        if pool.shut_records() > 0 {
            pool.foretold_records.set(0);
            holes.truncate(volume.geometry.volume_records(pool.records()));
        }
        let mut spared_groups = Vec::new();
        while pool.peak_records.get() != HAS_RUN_SHORT
            && !volume.has_failed()
            && let Some(group) = { pool.map.borrow_mut().unreturned_groups.pop_last() }
        {
            let mut free = RangeSet::default();
            pool.shut_stretches(group).await.into_iter().flatten().for_each(|it| free.insert(it));
            // If the disk is too full to open what is needed, others would take these too.
            let (shortfall, all) =
                (peak_records.saturating_sub(pool.map.borrow().usable()), free.count());
            let kept = pool.map.borrow_mut().keep_undiscarded(shortfall);
            kept.into_iter().for_each(|extent| free.remove(extent));
            spared_groups.extend((free.count() < all).then_some(group));
            for Extent { start, end } in free.overlapping(&(0..u64::MAX)) {
                let first = volume.geometry.pool_record(start);
                if end - start >= HOLE_RECORDS_MIN {
                    holes.discard(first..first + end - start);
                }
            }
            defer().await;
            while holes.is_discarding() {
                volume.ecbs.sleep_for(DISCARD_CHECK).await;
            }
        }
        pool.map.borrow_mut().unreturned_groups.extend(spared_groups);
    }
}
