//! Which pool records are free.
//!
//! Allocation is never logged: whatever the root does not own is free after a crash, so there is
//! nothing to scan and nothing can leak. The pool grows only when what it has is too little.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;

use highbar_hal::Frame;
use highbar_runtime::ecb::WaitList;

use super::directory::{Bits, DirectoryImage};
use super::volume::Writes;
use super::{Fault, FixedFile, Patience, Volume};
use crate::layout::fixed::Root;
use crate::layout::geometry::{Extent, GROUP_RECORDS, Term};
use crate::memory::RangeSet;

/// Asking the host for space holds up its writes, so the pool grows by an eighth: 64 MB to 1 GB.
const GROWTH_RECORDS_MIN: u64 = 16_384;
const GROWTH_RECORDS_MAX: u64 = 262_144;
const CLEAN_PAGES_MAX: usize = 64;

pub struct Pool {
    volume: Rc<Volume>,
    pub directory: FixedFile,
    records_max: u64,
    /// Beyond this it grows by no more than it must.
    spare_records_max: Cell<u64>,
    /// The size for which the disk was last told to get ready.
    foretold_records: Cell<u64>,
    state: RefCell<State>,
    /// One at a time, so that a page cannot change while it is being read.
    reading_page: Cell<bool>,
    page_readers: WaitList,
}

#[derive(Default)]
struct State {
    /// Every ordinal below this can be written.
    records: u64,
    busy_records: u64,
    busy_by_group: Vec<u64>,
    pages: BTreeMap<usize, Box<DirectoryImage>>,
    changed_pages: BTreeSet<usize>,
    current_group: usize,
    /// Rises whenever records are retired.
    era: u64,
    pins_by_era: BTreeMap<u64, usize>,
    /// Pins from before this era hold nothing any more.
    unbroken_era: u64,
    held: VecDeque<(u64, Vec<Extent>)>,
    /// Short-term records from before the IPL, in groups whose pages have not been read yet.
    inherited: RangeSet,
}

/// Keeps every record that is in use now from being used again.
pub struct Pin<'a> {
    pool: &'a Pool,
    era: u64,
}

impl Pin<'_> {
    /// The pool ran out, and took back what this held. What was read under it may be anything.
    pub fn is_broken(&self) -> bool {
        self.era < self.pool.state.borrow().unbroken_era
    }

    /// Whether nothing has been retired since it was taken.
    pub fn is_current(&self) -> bool {
        self.era == self.pool.state.borrow().era
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state.borrow_mut();
        if let Some(count) = state.pins_by_era.remove(&self.era).filter(|count| *count > 1) {
            state.pins_by_era.insert(self.era, count - 1);
        }
        state.release_unpinned();
    }
}

/// An extent's bits, group by group.
fn by_group(extent: Extent) -> impl Iterator<Item = (usize, Range<u64>)> {
    let groups = extent.start / GROUP_RECORDS..extent.end.div_ceil(GROUP_RECORDS);
    groups.map(move |group| {
        let base = group * GROUP_RECORDS;
        (group as usize, extent.start.max(base) - base..(extent.end - base).min(GROUP_RECORDS))
    })
}

impl State {
    fn set_records(&mut self, records: u64) {
        self.records = records;
        self.busy_by_group.resize(records.div_ceil(GROUP_RECORDS) as usize, 0);
    }

    fn group_records(&self, group: usize) -> u64 {
        self.records.saturating_sub(group as u64 * GROUP_RECORDS).min(GROUP_RECORDS)
    }

    fn free_in(&self, group: usize) -> u64 {
        self.group_records(group).saturating_sub(self.busy_by_group[group])
    }

    fn page(&mut self, group: usize) -> &mut DirectoryImage {
        self.pages.get_mut(&group).expect("a page with work under way is kept")
    }

    fn set_busy(&mut self, group: usize, bits: Range<u64>, busy: bool) {
        let changed = self.page(group).busy.assign(bits, busy);
        for count in [&mut self.busy_records, &mut self.busy_by_group[group]] {
            *count = if busy { *count + changed } else { count.saturating_sub(changed) };
        }
    }

    fn set_owned(&mut self, group: usize, bits: Range<u64>, owned: bool) {
        self.page(group).owned.assign(bits, owned);
        self.changed_pages.insert(group);
    }

    fn release_unpinned(&mut self) {
        let oldest_pin = self.pins_by_era.keys().next().copied().unwrap_or(u64::MAX);
        while let Some((_, extents)) = self.held.pop_front_if(|(era, _)| *era < oldest_pin) {
            for (group, bits) in extents.into_iter().flat_map(by_group) {
                self.set_busy(group, bits, false);
            }
        }
    }

    fn best_hole(&mut self, group: usize, wanted: u64) -> Range<u64> {
        let limit = self.group_records(group);
        self.page(group).busy.best_hole(limit, wanted)
    }
}

impl Pool {
    pub(super) fn new(
        volume: Rc<Volume>,
        directory: FixedFile,
        root: &Root,
        records_max: u64,
    ) -> Self {
        let mut state = State::default();
        state.set_records(root.pool_records.get());
        for (group, busy) in state.busy_by_group.iter_mut().enumerate() {
            *busy = directory.slot(group).owned_records.get().into();
        }
        state.busy_records = state.busy_by_group.iter().sum();
        let (state, reading_page) = (RefCell::new(state), Cell::new(false));
        Self {
            volume,
            directory,
            records_max,
            spare_records_max: Cell::new(u64::MAX),
            foretold_records: Cell::new(0),
            state,
            reading_page,
            page_readers: WaitList::default(),
        }
    }

    pub fn records(&self) -> u64 {
        self.state.borrow().records
    }

    /// Owned, short-term or held. The log is among them.
    pub fn busy_records(&self) -> u64 {
        self.state.borrow().busy_records
    }

    pub fn free_records(&self) -> u64 {
        self.records().saturating_sub(self.busy_records())
    }

    pub fn holds_retired_records(&self) -> bool {
        !self.state.borrow().held.is_empty()
    }

    /// Grows the pool if it must, and can. Returns whether that many records are now free.
    pub fn ensure_free(&self, wanted: u64) -> bool {
        let shortfall = wanted.saturating_sub(self.free_records());
        if shortfall == 0 {
            self.foretell_growth(self.free_records() - wanted);
        }
        shortfall == 0 || self.grow_to(self.records() + shortfall)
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
            self.state.borrow_mut().set_records(self.provision(asked).clamp(before, asked));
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
        let is_loaded = || self.state.borrow().pages.contains_key(&group);
        let my_turn = || {
            if is_loaded() {
                Some(false)
            } else {
                (!self.reading_page.replace(true)).then_some(true)
            }
        };
        if !self.page_readers.until(my_turn).await {
            return;
        }
        let mut owned = Bits::NONE;
        if self.directory.slot(group).exists() {
            let (copies, decode) = (self.directory.locate(group), |it: &_| Ok(Bits::decode(it)));
            let read = self.volume.read_duplicated(copies, Patience::Long, decode).await;
            owned = read.unwrap_or_else(|damage| {
                self.volume.report(&damage, "so is its duplicate; its records count as in use");
                Bits::ALL
            });
        }
        let mut state = self.state.borrow_mut();
        let (mut image, base) =
            (DirectoryImage { busy: owned.clone(), owned }, group as u64 * GROUP_RECORDS);
        let whole_group = base..base + GROUP_RECORDS;
        for extent in state.inherited.overlapping(&whole_group) {
            let bits = extent.start.max(base) - base..extent.end.min(whole_group.end) - base;
            image.busy.assign(bits.clone(), true);
            image.owned.assign(bits, false);
        }
        state.inherited.remove(whole_group);
        let busy = image.busy.count().min(state.group_records(group));
        state.busy_records = state.busy_records - state.busy_by_group[group] + busy;
        state.busy_by_group[group] = busy;
        state.pages.insert(group, Box::new(image));
        self.reading_page.set(false);
        self.page_readers.wake_all();
    }

    /// Records can be retired only from groups that have been read.
    pub(super) async fn load_groups(&self, extent: Extent) {
        for (group, _) in by_group(extent) {
            self.load(group).await;
        }
    }

    /// Takes records to be short-term ones, with no read. It comes before any other use.
    pub(super) fn inherit(&self, extents: impl Iterator<Item = Extent>) {
        let state = &mut *self.state.borrow_mut();
        assert!(state.pages.is_empty());
        extents.for_each(|extent| state.inherited.insert(extent));
        for (group, bits) in state.inherited.overlapping(&(0..u64::MAX)).flat_map(by_group) {
            state.busy_by_group[group] += bits.end - bits.start;
            state.busy_records += bits.end - bits.start;
        }
    }

    /// What is busy and will not be owned by the next root.
    pub(super) fn short_term_extents(&self) -> Vec<Extent> {
        let state = self.state.borrow();
        assert!(state.held.is_empty());
        let mut found = state.inherited.clone();
        for (group, page) in &state.pages {
            let base = *group as u64 * GROUP_RECORDS;
            let busy = page.busy.stretches(0..state.group_records(*group), true);
            for bits in busy.flat_map(|bits| page.owned.stretches(bits, false)) {
                found.insert(base + bits.start..base + bits.end);
            }
        }
        found.overlapping(&(0..u64::MAX)).collect()
    }

    /// Between one and `wanted` adjacent records. Only the checkpoint asks for long-term ones.
    pub async fn allocate(&self, term: Term, wanted: u64) -> Result<Extent, Fault> {
        loop {
            if !self.ensure_free(1) && !self.break_pins() {
                let mut cause = String::from("the pool has no record left for a checkpoint");
                if self.volume.counts().damaged_records > 0 {
                    cause += "; the volume is damaged, and highbar salvage recovers its messages";
                } else if self.records() >= self.records_max {
                    cause += "; if VOLUME was made smaller, IPL with the former one";
                }
                return Err(self.volume.fail(cause));
            }
            let group = self.choose_group(wanted);
            self.load(group).await;
            let mut state = self.state.borrow_mut();
            let hole = state.best_hole(group, wanted);
            if hole.is_empty() {
                // Another ECB took it meanwhile, or the page was damaged.
                let full = state.group_records(group);
                state.busy_records = state.busy_records - state.busy_by_group[group] + full;
                state.busy_by_group[group] = full;
                continue;
            }
            state.set_busy(group, hole.clone(), true);
            if term == Term::Long {
                state.set_owned(group, hole.clone(), true);
            }
            let base = group as u64 * GROUP_RECORDS;
            return Ok(base + hole.start..base + hole.end);
        }
    }

    /// Stays in one group while it has whole runs to give, so that writes are sequential.
    fn choose_group(&self, wanted: u64) -> usize {
        let mut state = self.state.borrow_mut();
        let current = state.current_group;
        let hole = state.pages.contains_key(&current).then(|| state.best_hole(current, wanted));
        if hole.is_none_or(|hole| hole.end - hole.start < wanted) {
            let groups = (0..state.busy_by_group.len()).rev();
            state.current_group = groups.max_by_key(|group| state.free_in(*group)).unwrap_or(0);
        }
        state.current_group
    }

    /// A checkpoint or a put matters more than a read. Returns whether that freed anything.
    pub fn break_pins(&self) -> bool {
        let mut state = self.state.borrow_mut();
        let held = !state.held.is_empty();
        state.unbroken_era = state.era;
        state.pins_by_era = {
            let era = state.era;
            state.pins_by_era.split_off(&era)
        };
        state.release_unpinned();
        held
    }

    /// Keeps records that the root does not own from being handed out. They may lie in a part of
    /// the pool that is newer than the root. Returns false if the disk has no such part.
    pub(super) async fn reserve(&self, extent: Extent) -> bool {
        if extent.end > self.records() {
            if self.provision(extent.end) < extent.end {
                return false;
            }
            self.state.borrow_mut().set_records(extent.end);
        }
        for (group, bits) in by_group(extent) {
            self.load(group).await;
            self.state.borrow_mut().set_busy(group, bits, true);
        }
        true
    }

    pub(super) async fn own(&self, extent: Extent) {
        self.assign(extent, true).await;
    }

    /// Leaves records out of the next root. They stay busy until they are retired.
    pub(super) async fn disown(&self, extent: Extent) {
        for (group, bits) in by_group(extent) {
            self.load(group).await;
            self.state.borrow_mut().set_owned(group, bits, false);
        }
    }

    pub(super) fn retire(&self, extents: Vec<Extent>) {
        let mut state = self.state.borrow_mut();
        let era = state.era;
        state.era += 1;
        if !extents.is_empty() {
            state.held.push_back((era, extents));
        }
        state.release_unpinned();
    }

    pub fn pin(&self) -> Pin<'_> {
        let mut state = self.state.borrow_mut();
        let era = state.era;
        *state.pins_by_era.entry(era).or_default() += 1;
        Pin { pool: self, era }
    }

    /// Gives up one extent for another of `records`, which may overlap it. Nothing else may be
    /// allocating. After `None` the pool must not be published.
    pub(super) async fn reallocate(&self, old: Extent, records: u64) -> Option<Extent> {
        self.assign(old, false).await;
        let mut free = 0..0;
        for (group, bits) in by_group(0..self.records()) {
            self.load(group).await;
            let base = group as u64 * GROUP_RECORDS;
            for hole in self.state.borrow_mut().page(group).busy.stretches(bits, false) {
                if free.end - free.start < records {
                    let start =
                        if free.end == base + hole.start { free.start } else { base + hole.start };
                    free = start..base + hole.end;
                }
            }
            if free.end - free.start >= records {
                break;
            }
        }
        let usable = free.end - free.start >= records || free.end == self.records();
        let start = if usable { free.start } else { self.records() };
        self.grow_to(start + records).then_some(())?;
        self.assign(start..start + records, true).await;
        Some(start..start + records)
    }

    async fn assign(&self, extent: Extent, in_use: bool) {
        for (group, bits) in by_group(extent) {
            self.load(group).await;
            let mut state = self.state.borrow_mut();
            state.set_busy(group, bits.clone(), in_use);
            state.set_owned(group, bits, in_use);
        }
    }

    pub(super) async fn write_directory(
        &self,
        writes: &mut Writes<'_>,
        root: &mut Root,
    ) -> Result<(), Fault> {
        let changed = core::mem::take(&mut self.state.borrow_mut().changed_pages);
        for group in changed {
            let mut frame = Frame::on_heap();
            let owned = self.state.borrow_mut().page(group).owned.clone();
            owned.encode(&mut frame);
            self.directory.write(writes, group, frame, owned.count() as u16).await?;
        }
        root.pool_records = self.records().into();
        self.directory.write_tables(writes, root).await
    }

    /// Only after a root is published are pages without short-term or held records the same as
    /// on the volume.
    pub(super) fn trim_directory_cache(&self) {
        let mut state = self.state.borrow_mut();
        if state.pages.len() > CLEAN_PAGES_MAX {
            state.pages.retain(|_, page| page.busy != page.owned);
        }
    }

    /// For an audit: adds one group's busy records, and those that the next root will own.
    pub async fn list(&self, group: usize, busy: &mut RangeSet, owned: &mut RangeSet) {
        self.load(group).await;
        let (mut state, base) = (self.state.borrow_mut(), group as u64 * GROUP_RECORDS);
        let page = state.page(group);
        for (bits, set) in [(&page.busy, busy), (&page.owned, owned)] {
            for stretch in bits.stretches(0..GROUP_RECORDS, true) {
                set.insert(base + stretch.start..base + stretch.end);
            }
        }
    }

    /// The extents that the volume's directory says the root owns in one group.
    pub async fn owned_extents(&self, group: usize) -> Result<Vec<Extent>, super::Damage> {
        let bits = self.directory.read(group, |record| Ok(Bits::decode(record))).await?;
        let base = group as u64 * GROUP_RECORDS;
        Ok(bits
            .stretches(0..GROUP_RECORDS, true)
            .map(|bits| base + bits.start..base + bits.end)
            .collect())
    }
}
