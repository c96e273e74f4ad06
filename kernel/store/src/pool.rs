//! Which pool records are free.
//!
//! Allocation is never logged: whatever the root does not own is free after a crash, so there is
//! nothing to scan and nothing can leak. The pool grows only when what it has is too little.

use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use highbar_hal::Frame;
use highbar_runtime::ecb::WaitList;

use super::directory::Bits;
use super::pool_map::PoolMap;
use super::volume::Writes;
use super::{Fault, FixedFile, Patience, Volume};
use crate::layout::fixed::Root;
use crate::layout::geometry::{Extent, Term};
use crate::memory::RangeSet;

/// What [`Pool::take_peak`] returns if the pool has had to open or grow.
pub const HAS_RUN_SHORT: u64 = u64::MAX;
/// Asking the host for space holds up its writes, so the pool grows by an eighth: 64 MB to 1 GB.
pub(super) const GROWTH_RECORDS_MIN: u64 = 16_384;
const GROWTH_RECORDS_MAX: u64 = 262_144;

pub struct Pool {
    pub(super) volume: Rc<Volume>,
    pub directory: FixedFile,
    records_max: u64,
    /// Beyond this it grows by no more than it must.
    pub(super) spare_records_max: Cell<u64>,
    /// The size for which the disk was last told to get ready.
    pub(super) foretold_records: Cell<u64>,
    /// See [`Self::take_peak`].
    pub(super) peak_records: Cell<u64>,
    pub(super) map: RefCell<PoolMap>,
    /// One at a time, so that a page cannot change while it is being read.
    reading_page: Cell<bool>,
    page_readers: WaitList,
}

/// Keeps every record that is in use now from being used again.
pub struct Pin<'a> {
    pool: &'a Pool,
    era: u64,
}

impl Pin<'_> {
    /// The pool ran out, and took back what this held. What was read under it may be anything.
    pub fn is_broken(&self) -> bool {
        self.era < self.pool.map.borrow().unbroken_era
    }

    /// Whether nothing has been retired since it was taken.
    pub fn is_current(&self) -> bool {
        self.era == self.pool.map.borrow().era
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        self.pool.map.borrow_mut().unpin(self.era);
    }
}

impl Pool {
    pub(super) fn new(
        volume: Rc<Volume>,
        directory: FixedFile,
        root: &Root,
        records_max: u64,
    ) -> Self {
        let owned_in = |group| directory.slot(group).owned_records.get().into();
        let map = RefCell::new(PoolMap::new(volume.geometry, root.pool_records.get(), owned_in));
        Self {
            volume,
            directory,
            records_max,
            spare_records_max: Cell::new(u64::MAX),
            foretold_records: Cell::new(0),
            peak_records: Cell::new(0),
            map,
            reading_page: Cell::new(false),
            page_readers: WaitList::default(),
        }
    }

    pub fn records(&self) -> u64 {
        self.map.borrow().records
    }

    /// Owned, short-term or held. The log is among them.
    pub fn busy_records(&self) -> u64 {
        self.map.borrow().busy_records
    }

    /// Those that are sure of their place on the disk.
    pub fn free_records(&self) -> u64 {
        let map = self.map.borrow();
        map.usable().saturating_sub(map.busy_records)
    }

    pub fn holds_retired_records(&self) -> bool {
        !self.map.borrow().held.is_empty()
    }

    /// Opens or grows the pool if it must, and can. Returns whether that many records are now free.
    pub fn ensure_free(&self, wanted: u64) -> bool {
        self.peak_records.update(|peak| peak.max(self.busy_records().saturating_add(wanted)));
        if let Some(spare_records) = self.free_records().checked_sub(wanted) {
            self.foretell_growth(spare_records + self.shut_records());
            return true;
        }
        let shortfall = || wanted.saturating_sub(self.free_records());
        while shortfall() > 0 && self.open_more(shortfall()) {}
        let is_all_open = self.map.borrow().is_all_open();
        shortfall() == 0 || is_all_open && self.grow_to(self.records() + shortfall())
    }

    pub fn grow_sparingly_beyond(&self, records: u64) {
        self.spare_records_max.set(records);
    }

    /// What the next growth makes of the pool, unless more is needed at once.
    fn next_records(&self) -> u64 {
        let growth = (self.records() / 8).clamp(GROWTH_RECORDS_MIN, GROWTH_RECORDS_MAX);
        (self.records() + growth).min(self.records_max).min(self.spare_records_max.get())
    }

    /// Lets the host find the space while there is still some left, so that no turn waits for it.
    fn foretell_growth(&self, spare_records: u64) {
        let next = self.next_records();
        let is_near = spare_records < next.saturating_sub(self.records()) / 2;
        if is_near && self.foretold_records.replace(next) != next {
            let platform = self.volume.ecbs.platform();
            platform.provision_ahead(self.volume.geometry.volume_records(next));
        }
    }

    fn grow_to(&self, wanted: u64) -> bool {
        let before = self.records();
        if wanted > before && wanted <= self.records_max {
            let asked = wanted.max(self.next_records());
            self.map.borrow_mut().grow_to(self.provision(asked).clamp(before, asked));
        }
        if self.records() > before {
            self.peak_records.set(HAS_RUN_SHORT);
        }
        self.records() >= wanted
    }

    /// Returns how many pool records the disk has promised room for.
    pub fn provision(&self, records: u64) -> u64 {
        let geometry = self.volume.geometry;
        geometry
            .pool_records(self.volume.ecbs.platform().provision(geometry.volume_records(records)))
    }

    async fn load(&self, group: usize) {
        let is_loaded = || self.map.borrow().pages.contains_key(&group);
        let may_go_on = || (is_loaded() || !self.reading_page.get()).then_some(());
        self.page_readers.until(may_go_on).await;
        if is_loaded() {
            return;
        }
        self.reading_page.set(true);
        let mut owned = Bits::NONE;
        if self.directory.slot(group).exists() {
            let (copies, decode) = (self.directory.locate(group), |it: &_| Ok(Bits::decode(it)));
            let read = self.volume.read_duplicated(copies, Patience::Long, decode).await;
            owned = read.unwrap_or_else(|damage| {
                self.volume.report(&damage, "so is its duplicate; its records count as in use");
                let mut all = Bits::NONE;
                all.assign(0..self.volume.geometry.group_records, true);
                all
            });
        }
        self.map.borrow_mut().add_page(group, owned);
        self.reading_page.set(false);
        self.page_readers.wake_all();
    }

    /// Records can be retired only from groups that have been read.
    pub(super) async fn load_groups(&self, extent: Extent) {
        for (group, _) in self.volume.geometry.by_group(extent) {
            self.load(group).await;
        }
    }

    /// Between one and `wanted` adjacent records. Only the checkpoint asks for long-term ones.
    pub async fn allocate(&self, term: Term, wanted: u64) -> Result<Extent, Fault> {
        loop {
            let is_stuck = !self.ensure_free(1) && !self.break_pins();
            if is_stuck && let Some(extent) = self.take_undiscarded(term, wanted).await {
                return Ok(extent);
            }
            if is_stuck && !self.open_regardless().await {
                let mut cause = String::from("the pool has no record left for a checkpoint");
                if self.volume.counts().damaged_records > 0 {
                    cause += "; the volume is damaged, and highbar salvage recovers its messages";
                } else if self.records() >= self.records_max {
                    cause += "; if VOLUME was made smaller, IPL with the former one";
                }
                return Err(self.volume.fail(cause));
            }
            let group = self.map.borrow_mut().choose_group(wanted);
            self.load(group).await;
            if let Some(extent) = self.map.borrow_mut().take(group, term, wanted) {
                return Ok(extent);
            }
        }
    }

    /// A checkpoint or a put matters more than a read. Returns whether that freed anything.
    pub fn break_pins(&self) -> bool {
        self.map.borrow_mut().break_pins()
    }

    /// Keeps records that the root does not own from being handed out. They may lie in a part of
    /// the pool that is newer than the root. Returns false if the disk has no such part.
    pub(super) async fn reserve(&self, extent: Extent) -> bool {
        if extent.end > self.records() {
            if self.provision(extent.end) < extent.end {
                return false;
            }
            self.map.borrow_mut().grow_to(extent.end);
        }
        for (group, bits) in self.volume.geometry.by_group(extent) {
            self.load(group).await;
            self.map.borrow_mut().set_busy(group, bits, true);
        }
        true
    }

    /// Leaves records out of the next root. They stay busy until they are retired.
    pub(super) async fn disown(&self, extent: Extent) {
        for (group, bits) in self.volume.geometry.by_group(extent) {
            self.load(group).await;
            self.map.borrow_mut().set_owned(group, bits, false);
        }
    }

    pub(super) fn retire(&self, extents: Vec<Extent>) {
        self.map.borrow_mut().retire(extents);
    }

    pub fn pin(&self) -> Pin<'_> {
        Pin { pool: self, era: self.map.borrow_mut().pin() }
    }

    /// Gives up one extent for another of `records`, which may overlap it. Nothing else may be
    /// allocating. After `None` the pool must not be published.
    pub(super) async fn reallocate(&self, old: Extent, records: u64) -> Option<Extent> {
        self.assign(old, false).await;
        let mut free = 0..0;
        for (group, bits) in self.volume.geometry.by_group(0..self.records()) {
            self.load(group).await;
            for hole in self.map.borrow_mut().page(group).busy.stretches(bits, false) {
                let hole = self.volume.geometry.extent(group, hole);
                if free.end - free.start < records {
                    free = if free.end == hole.start { free.start..hole.end } else { hole };
                }
            }
            if free.end - free.start >= records {
                break;
            }
        }
        let usable = free.end - free.start >= records || free.end == self.records();
        let start = if usable { free.start } else { self.records() };
        (self.grow_to(start + records) && self.claim(start..start + records)).then_some(())?;
        self.assign(start..start + records, true).await;
        Some(start..start + records)
    }

    pub(super) async fn assign(&self, extent: Extent, in_use: bool) {
        for (group, bits) in self.volume.geometry.by_group(extent) {
            self.load(group).await;
            let mut map = self.map.borrow_mut();
            map.set_busy(group, bits.clone(), in_use);
            map.set_owned(group, bits, in_use);
        }
    }

    pub(super) async fn write_directory(
        &self,
        writes: &mut Writes<'_>,
        root: &mut Root,
    ) -> Result<(), Fault> {
        let changed = core::mem::take(&mut self.map.borrow_mut().changed_pages);
        for group in changed {
            let mut frame = Frame::on_heap();
            let owned = self.map.borrow_mut().page(group).owned.clone();
            owned.encode(&mut frame);
            self.directory.write(writes, group, frame, owned.count() as u16).await?;
        }
        root.pool_records = self.records().into();
        self.directory.write_tables(writes, root).await
    }

    /// Call just after a root is published.
    pub(super) fn trim_directory_cache(&self) {
        let mut map = self.map.borrow_mut();
        if map.pages.len() > self.volume.proportions.cached_pages {
            map.drop_clean_pages();
        }
    }

    /// For an audit: the busy records, and those that the next root will own.
    pub async fn list(&self) -> (RangeSet, RangeSet) {
        let (geometry, (mut busy, mut owned)) = (self.volume.geometry, Default::default());
        for (group, _) in geometry.by_group(0..self.records()) {
            self.load(group).await;
            let mut map = self.map.borrow_mut();
            let page = map.page(group);
            for (bits, set) in [(&page.busy, &mut busy), (&page.owned, &mut owned)] {
                for stretch in bits.stretches(0..geometry.group_records, true) {
                    RangeSet::insert(set, geometry.extent(group, stretch));
                }
            }
        }
        (busy, owned)
    }
}
