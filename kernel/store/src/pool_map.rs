//! What the pool knows in memory: which records are taken, and which freed ones a read still holds.
//!
//! Every group has a count of its busy records. Only a group whose directory page has been read has
//! bits, and only there can records change hands.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::ops::Range;

use super::directory::Bits;
use crate::layout::geometry::{Extent, Geometry, Term};
use crate::memory::RangeSet;

/// Within a group, smaller steps would take long to pass the records that are in use.
const SHUT_RECORDS_MIN: u64 = 32;
const UNDISCARDED_STRETCHES_MAX: usize = 16_384;

/// Each record is free, owned (both bits), or short-term or held (`busy` alone).
pub struct Page {
    /// What the next root will own.
    pub owned: Bits,
    /// What cannot be handed out.
    pub busy: Bits,
}

#[derive(Default)]
pub struct PoolMap {
    geometry: Geometry,
    pub records: u64,
    /// Every ordinal below this can be written. From here on the pool is shut: see `returning`.
    open_end: u64,
    /// The free records that are shut. Of a group that is partly open and whose page has not been
    /// read, it counts as many as there may be.
    pub shut_records: u64,
    shut_by_group: Vec<u64>,
    /// Those that may have such records, which have not been discarded.
    pub unreturned_groups: BTreeSet<usize>,
    /// Some that were freed while shut, and still have their place on the disk.
    undiscarded: RangeSet,
    pub busy_records: u64,
    busy_by_group: Vec<u64>,
    pub pages: BTreeMap<usize, Box<Page>>,
    pub changed_pages: BTreeSet<usize>,
    current_group: usize,
    /// Rises whenever records are retired.
    pub era: u64,
    pins_by_era: BTreeMap<u64, usize>,
    /// Pins from before this era hold nothing any more.
    pub unbroken_era: u64,
    pub held: VecDeque<(u64, Vec<Extent>)>,
    /// Short-term records from before the IPL, in groups whose pages have not been read yet.
    inherited: RangeSet,
}

impl PoolMap {
    pub fn new(geometry: Geometry, records: u64, owned_in: impl Fn(usize) -> u64) -> Self {
        let busy_by_group: Vec<_> =
            geometry.by_group(0..records).map(|it| owned_in(it.0)).collect();
        let busy_records = busy_by_group.iter().sum();
        let shut_by_group = alloc::vec![0; busy_by_group.len()];
        let empty = Self { geometry, records, open_end: records, ..Self::default() };
        Self { busy_records, busy_by_group, shut_by_group, ..empty }
    }

    pub fn grow_to(&mut self, records: u64) {
        assert!(records >= self.records, "the pool never shrinks");
        if self.is_all_open() {
            self.open_end = records;
        }
        let added = core::mem::replace(&mut self.records, records)..records;
        self.busy_by_group.resize(records.div_ceil(self.geometry.group_records) as usize, 0);
        self.shut_by_group.resize(self.busy_by_group.len(), 0);
        self.geometry.by_group(added).for_each(|(group, _)| self.count_shut(group));
    }

    pub fn is_all_open(&self) -> bool {
        self.open_end == self.records
    }

    pub fn partly_open_group(&self) -> Option<usize> {
        let (last, bit) = self.geometry.group_and_bit(self.open_end);
        Some(last).filter(|_| bit > 0 && !self.is_all_open())
    }

    /// Those that are in use, or open.
    pub fn usable(&self) -> u64 {
        self.records - self.shut_records
    }

    fn open_in(&self, group: usize) -> u64 {
        let start = self.geometry.extent(group, 0..0).start;
        self.open_end.saturating_sub(start).min(self.records_in(group))
    }

    /// Those that can be handed out.
    fn free_in(&self, group: usize) -> u64 {
        let unavailable = self.busy_by_group[group] + self.shut_by_group[group];
        self.records_in(group).saturating_sub(unavailable)
    }

    fn count_shut(&mut self, group: usize) {
        let (open, all) = (self.open_in(group), self.records_in(group));
        let page = (0 < open && open < all).then(|| self.pages.get(&group)).flatten();
        let shut = (all - open).saturating_sub(page.map_or(0, |page| page.busy.count_from(open)));
        let shut = shut.min(all.saturating_sub(self.busy_by_group[group]));
        let before = core::mem::replace(&mut self.shut_by_group[group], shut);
        self.shut_records = self.shut_records - before + shut;
        if shut > before {
            self.unreturned_groups.insert(group);
        }
    }

    pub fn move_open_end(&mut self, end: u64) {
        let before = core::mem::replace(&mut self.open_end, end);
        for (group, _) in self.geometry.by_group(before.min(end)..before.max(end)) {
            self.count_shut(group);
            if end < before && self.shut_by_group[group] > 0 {
                self.unreturned_groups.insert(group);
            }
        }
    }

    /// They can have no holes. Returns where the pool is shut now.
    pub fn open_full_groups(&mut self) -> u64 {
        let group = |map: &Self| map.geometry.group_and_bit(map.open_end).0;
        while !self.is_all_open() && self.shut_by_group[group(self)] == 0 {
            let end = self.open_end + self.geometry.adjacent_from(self.open_end);
            self.move_open_end(end.min(self.records));
        }
        self.open_end
    }

    /// Shuts the pool from the top, and leaves at least so many records usable.
    pub fn shut_down_to(&mut self, usable: u64) {
        while let Some(last) = self.open_end.checked_sub(1)
            && let excess @ 1.. = self.usable().saturating_sub(usable)
        {
            let (group, bit) = self.geometry.group_and_bit(last);
            match self.free_in(group) <= excess {
                true => self.move_open_end(last - bit),
                // With a lost page, a group may count more as free than it has open.
                false if excess >= SHUT_RECORDS_MIN => {
                    self.move_open_end(self.open_end - excess.min(bit + 1));
                }
                false => break,
            }
        }
    }

    /// The free records of a group that are shut. `owned` is its page as the volume has it.
    pub fn shut_stretches(&self, group: usize, owned: Bits) -> Vec<Extent> {
        let busy = match self.pages.get(&group) {
            Some(page) => page.busy.clone(),
            None => self.page_from(group, owned).busy,
        };
        let free = busy.stretches(self.open_in(group)..self.records_in(group), false);
        free.map(|bits| self.geometry.extent(group, bits)).collect()
    }

    /// Call before a discard. Returns which records to spare, which are up to so many.
    pub fn keep_undiscarded(&mut self, mut records: u64) -> Vec<Extent> {
        let mut kept = Vec::new();
        let before = core::mem::take(&mut self.undiscarded);
        for Extent { start, end } in before.overlapping(&(self.open_end..u64::MAX)) {
            let end = end.min(start.saturating_add(records));
            if end > start {
                self.undiscarded.insert(start..end);
                kept.push(start..end);
                records -= end - start;
            }
        }
        kept
    }

    /// Up to `wanted` such records, of one group. They may have been used again since.
    pub fn pop_undiscarded(&mut self, wanted: u64) -> Option<(usize, Range<u64>)> {
        let Extent { start, end } = self.undiscarded.overlapping(&(0..u64::MAX)).next()?;
        let (group, bits) = self.geometry.by_group(start..end.min(start + wanted)).next()?;
        self.undiscarded.remove(self.geometry.extent(group, bits.clone()));
        Some((group, bits))
    }

    /// The first of them that are free, open or not. The group's page has been read.
    pub fn take_among(&mut self, group: usize, bits: Range<u64>, term: Term) -> Option<Extent> {
        let hole = self.page(group).busy.stretches(bits, false).next()?;
        Some(self.hand_out(group, hole, term))
    }

    fn hand_out(&mut self, group: usize, hole: Range<u64>, term: Term) -> Extent {
        self.set_busy(group, hole.clone(), true);
        if term == Term::Long {
            self.set_owned(group, hole.clone(), true);
        }
        self.geometry.extent(group, hole)
    }

    fn records_in(&self, group: usize) -> u64 {
        let whole = self.geometry.extent(group, 0..self.geometry.group_records);
        self.records.min(whole.end).saturating_sub(whole.start)
    }

    pub fn page(&mut self, group: usize) -> &mut Page {
        self.pages.get_mut(&group).expect("a page with work under way is kept")
    }

    fn set_count(&mut self, group: usize, busy: u64) {
        self.busy_records = self.busy_records - self.busy_by_group[group] + busy;
        self.busy_by_group[group] = busy;
        self.count_shut(group);
    }

    /// A damaged volume may have a record freed twice, or one that the count never had.
    pub fn set_busy(&mut self, group: usize, bits: Range<u64>, busy: bool) {
        let (changed, count) =
            (self.page(group).busy.assign(bits, busy), self.busy_by_group[group]);
        self.set_count(group, if busy { count + changed } else { count.saturating_sub(changed) });
    }

    pub fn set_owned(&mut self, group: usize, bits: Range<u64>, owned: bool) {
        self.page(group).owned.assign(bits, owned);
        self.changed_pages.insert(group);
    }

    fn page_from(&self, group: usize, owned: Bits) -> Page {
        let mut page = Page { busy: owned.clone(), owned };
        let whole = self.geometry.extent(group, 0..self.geometry.group_records);
        for extent in self.inherited.overlapping(&whole) {
            let bits = extent.start.max(whole.start) - whole.start
                ..extent.end.min(whole.end) - whole.start;
            page.busy.assign(bits.clone(), true);
            page.owned.assign(bits, false);
        }
        page
    }

    /// Takes a group's page as the volume has it.
    pub fn add_page(&mut self, group: usize, owned: Bits) {
        let page = self.page_from(group, owned);
        let busy = page.busy.count().min(self.records_in(group));
        self.inherited.remove(self.geometry.extent(group, 0..self.geometry.group_records));
        assert!(self.pages.insert(group, Box::new(page)).is_none(), "that would undo allocations");
        self.set_count(group, busy);
    }

    /// Only just after a root is published are these pages the same as on the volume.
    pub fn drop_clean_pages(&mut self) {
        assert!(self.changed_pages.is_empty(), "ownership has changed under a checkpoint");
        // Without its page, a group that is partly open would seem to have less room than it had.
        let partly_open = self.partly_open_group();
        self.pages.retain(|group, page| page.busy != page.owned || Some(*group) == partly_open);
    }

    /// Takes records to be short-term ones, with no read. It comes before any other use.
    pub fn inherit(&mut self, extents: impl Iterator<Item = Extent>) {
        assert!(self.pages.is_empty());
        extents.for_each(|extent| self.inherited.insert(extent));
        let (geometry, inherited) = (self.geometry, self.inherited.clone());
        let extents = inherited.overlapping(&(0..u64::MAX));
        for (group, bits) in extents.flat_map(|extent| geometry.by_group(extent)) {
            self.set_count(group, self.busy_by_group[group] + bits.end - bits.start);
        }
    }

    /// What is busy and will not be owned by the next root.
    pub fn short_term_extents(&self) -> Vec<Extent> {
        assert!(self.held.is_empty());
        let mut found = self.inherited.clone();
        for (group, page) in &self.pages {
            let busy = page.busy.stretches(0..self.records_in(*group), true);
            for bits in busy.flat_map(|bits| page.owned.stretches(bits, false)) {
                found.insert(self.geometry.extent(*group, bits));
            }
        }
        found.overlapping(&(0..u64::MAX)).collect()
    }

    fn best_hole(&self, group: usize, wanted: u64) -> Option<Range<u64>> {
        Some(self.pages.get(&group)?.busy.best_hole(self.open_in(group), wanted))
    }

    /// Stays in one group while it has whole runs to give, so that writes are sequential.
    pub fn choose_group(&mut self, wanted: u64) -> usize {
        let hole = self.best_hole(self.current_group, wanted);
        if hole.is_none_or(|hole| hole.end - hole.start < wanted) {
            let free = |group: &usize| self.free_in(*group);
            self.current_group = (0..self.busy_by_group.len()).rev().max_by_key(free).unwrap_or(0);
        }
        self.current_group
    }

    /// Up to `wanted` adjacent records of a group whose page has been read.
    pub fn take(&mut self, group: usize, term: Term, wanted: u64) -> Option<Extent> {
        assert!(wanted > 0, "the group would be taken for full");
        let hole = self.best_hole(group, wanted).expect("its page has been read");
        if hole.is_empty() {
            // Another ECB took it meanwhile, or the page was damaged.
            self.set_count(group, self.records_in(group) - self.shut_by_group[group]);
            return None;
        }
        Some(self.hand_out(group, hole, term))
    }

    /// They are free once every pin that exists now has gone.
    pub fn retire(&mut self, extents: Vec<Extent>) {
        if !extents.is_empty() {
            self.held.push_back((self.era, extents));
        }
        self.era += 1;
        self.release_unpinned();
    }

    /// Returns the pin's era.
    pub fn pin(&mut self) -> u64 {
        *self.pins_by_era.entry(self.era).or_default() += 1;
        self.era
    }

    pub fn unpin(&mut self, era: u64) {
        let count = self.pins_by_era.remove(&era);
        assert_eq!(count.is_none(), era < self.unbroken_era, "only broken pins go uncounted");
        self.pins_by_era.extend(count.filter(|count| *count > 1).map(|count| (era, count - 1)));
        self.release_unpinned();
    }

    /// Returns whether that freed anything.
    pub fn break_pins(&mut self) -> bool {
        let held = !self.held.is_empty();
        self.unbroken_era = self.era;
        self.pins_by_era = self.pins_by_era.split_off(&self.era);
        self.release_unpinned();
        held
    }

    fn release_unpinned(&mut self) {
        let oldest_pin = self.pins_by_era.keys().next().copied().unwrap_or(u64::MAX);
        let geometry = self.geometry;
        while let Some((_, extents)) = self.held.pop_front_if(|(era, _)| *era < oldest_pin) {
            for (group, bits) in extents.into_iter().flat_map(|it| geometry.by_group(it)) {
                self.set_busy(group, bits.clone(), false);
                let Extent { start, end } = geometry.extent(group, bits);
                if end > self.open_end && self.undiscarded.range_count() < UNDISCARDED_STRETCHES_MAX
                {
                    self.undiscarded.insert(start.max(self.open_end)..end);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GEOMETRY: Geometry = Geometry { qccrs: 16, group_records: 8 };

    fn empty(records: u64) -> PoolMap {
        PoolMap::new(GEOMETRY, records, |_| 0)
    }

    fn allocate(map: &mut PoolMap, term: Term, wanted: u64) -> Option<Extent> {
        let group = map.choose_group(wanted);
        if !map.pages.contains_key(&group) {
            map.add_page(group, Bits::NONE);
        }
        map.take(group, term, wanted)
    }

    fn retire(map: &mut PoolMap, extent: Extent) {
        map.retire(Vec::from([extent]));
    }

    #[test]
    fn whole_runs_come_first_and_no_extent_leaves_its_group_or_the_pool() {
        let mut map = empty(20);
        let taken = Vec::from_iter(core::iter::from_fn(|| allocate(&mut map, Term::Long, 3)));
        assert_eq!(taken, [0..3, 3..6, 8..11, 11..14, 16..19, 6..8, 14..16, 19..20]);
        assert_eq!(map.busy_records, 20);
        map.grow_to(26);
        assert_eq!(allocate(&mut map, Term::Long, 8), Some(20..24));
        assert_eq!(allocate(&mut map, Term::Long, 8), Some(24..26));
    }

    #[test]
    fn a_retired_record_waits_for_every_earlier_pin_and_for_no_later_one() {
        let mut map = empty(8);
        let extent = allocate(&mut map, Term::Short, 8).unwrap();
        let earlier = [map.pin(), map.pin()];
        retire(&mut map, extent.clone());
        map.pin();
        for era in earlier {
            assert_eq!(allocate(&mut map, Term::Short, 1), None);
            map.unpin(era);
        }
        assert_eq!(allocate(&mut map, Term::Short, 8), Some(extent));
    }

    #[test]
    fn breaking_pins_frees_what_they_held_and_spares_those_that_held_nothing() {
        let mut map = empty(8);
        allocate(&mut map, Term::Short, 8);
        let broken = map.pin();
        retire(&mut map, 0..5);
        let spared = map.pin();
        assert!(map.break_pins());
        assert!(!map.break_pins());
        retire(&mut map, 5..8);
        map.unpin(broken);
        assert_eq!(map.busy_records, 3);
        map.unpin(spared);
        assert_eq!(map.busy_records, 0);
    }

    #[test]
    fn inherited_records_are_busy_before_and_after_their_page_is_read() {
        let mut map = empty(24);
        map.inherit([6..10, 20..21].into_iter());
        assert_eq!(map.busy_records, 5);
        map.add_page(1, Bits::NONE);
        assert_eq!(map.busy_records, 5);
        assert_eq!(map.take(1, Term::Long, 8), Some(10..16));
        assert_eq!(map.short_term_extents(), [6..10, 20..21]);
    }

    #[test]
    fn a_page_stays_in_memory_while_it_knows_more_than_the_volume() {
        let mut map = empty(24);
        for term in [Term::Long, Term::Short, Term::Long] {
            allocate(&mut map, term, 8);
        }
        // Freed by this checkpoint, and not yet retired.
        map.set_owned(2, 0..1, false);
        assert!(core::mem::take(&mut map.changed_pages).into_iter().eq([0, 2]));
        map.drop_clean_pages();
        assert!(map.pages.keys().eq(&[1, 2]));
        assert_eq!(map.busy_records, 24);
    }

    #[test]
    fn what_is_shut_is_not_handed_out_and_only_its_free_records_are_discarded() {
        let mut map = empty(24);
        (0..3).for_each(|_| _ = allocate(&mut map, Term::Short, 8));
        [2..8, 9..12, 20..24].into_iter().for_each(|extent| retire(&mut map, extent));
        map.shut_down_to(map.busy_records + 6);
        assert_eq!((map.open_end, map.shut_records), (8, 7));
        assert_eq!(allocate(&mut map, Term::Short, 8), Some(2..8));
        assert_eq!(allocate(&mut map, Term::Short, 1), None);
        retire(&mut map, 14..16);
        assert_eq!(map.shut_stretches(1, Bits::NONE), [9..12, 14..16]);
        map.move_open_end(11);
        assert_eq!((map.shut_records, allocate(&mut map, Term::Short, 8)), (7, Some(9..11)));
    }

    #[test]
    fn a_wrong_count_on_the_volume_gives_way_to_the_page() {
        let mut map = PoolMap::new(GEOMETRY, 12, |group| [60_000, 0][group]);
        let mut full = Bits::NONE;
        full.assign(0..8, true);
        map.add_page(0, Bits::NONE);
        map.add_page(1, full);
        assert_eq!(map.busy_records, 4);
        retire(&mut map, 8..16);
        assert_eq!(map.busy_records, 0);
    }
}
