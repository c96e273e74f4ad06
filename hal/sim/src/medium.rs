//! What a disk holds: the platter, and a volatile cache in front of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use highbar_hal::{FRAME_BYTES, Proportions};

use crate::Random;

pub const SECTOR_BYTES: usize = 512;

pub type Contents = Rc<[u8; FRAME_BYTES]>;

/// A write of one record that has completed and is not durable.
#[derive(Clone)]
struct Cached {
    serial: u64,
    contents: Contents,
}

/// Cloning one is cheap, and copies a volume.
#[derive(Clone, Default)]
pub struct Medium {
    platter: Vec<Option<Contents>>,
    /// Oldest first.
    cache: BTreeMap<u64, Vec<Cached>>,
    next_serial: u64,
    /// A flush failed for the writes before this, and no later flush will save them.
    doomed_before: u64,
    pub(crate) unreadable: BTreeSet<u64>,
    /// The length of the file, and how much of that `provision` has answered for.
    pub(crate) provisioned_records: u64,
    pub(crate) promised_records: u64,
    /// Where each starts and ends.
    holes: BTreeMap<u64, u64>,
    hole_records: u64,
    pub(crate) proportions: Option<Proportions>,
}

impl Medium {
    /// What a read would return. `None` for a record never written, which reads as zeros.
    pub fn get(&self, record: u64) -> Option<&Contents> {
        let cached = self.cache.get(&record).and_then(|versions| versions.last());
        cached
            .map(|cached| &cached.contents)
            .or_else(|| self.platter.get(record as usize)?.as_ref())
    }

    /// Every record that has been written, in order.
    pub fn records(&self) -> impl Iterator<Item = (u64, &Contents)> {
        let cached_end = self.cache.last_key_value().map_or(0, |(record, _)| record + 1);
        (0..cached_end.max(self.platter.len() as u64))
            .filter_map(|record| Some((record, self.get(record)?)))
    }

    fn slot(&mut self, record: u64) -> &mut Option<Contents> {
        self.platter.resize(self.platter.len().max(record as usize + 1), None);
        &mut self.platter[record as usize]
    }

    /// Writing a bad sector makes the disk replace it.
    pub(crate) fn write(&mut self, record: u64, contents: Contents, durably: bool) {
        self.unreadable.remove(&record);
        if durably {
            self.cache.remove(&record);
            *self.slot(record) = Some(contents);
        } else {
            let cached = Cached { serial: self.next_serial, contents };
            self.cache.entry(record).or_default().push(cached);
            self.next_serial += 1;
        }
    }

    /// Puts earlier contents back, as a disk does that loses a write.
    pub fn revert(&mut self, record: u64, contents: Contents) {
        self.write(record, contents, true);
    }

    /// How many records' room it takes in its file system.
    pub fn allocated_records(&self) -> u64 {
        self.provisioned_records - self.hole_records
    }

    /// Those that have any of these records, uncut.
    pub(crate) fn holes_in(&self, records: &Range<u64>) -> Vec<Range<u64>> {
        let earlier = self.holes.range(..records.end).rev().map(|(start, end)| *start..*end);
        let mut holes = Vec::from_iter(earlier.take_while(|hole| hole.end > records.start));
        holes.reverse();
        holes
    }

    pub(crate) fn fill(&mut self, records: Range<u64>) {
        for hole in self.holes_in(&records) {
            self.holes.remove(&hole.start);
            let rests = [hole.start..records.start, records.end..hole.end];
            self.holes
                .extend(rests.iter().filter(|it| !it.is_empty()).map(|it| (it.start, it.end)));
            self.hole_records -= hole.end.min(records.end) - hole.start.max(records.start);
        }
    }

    pub(crate) fn punch(&mut self, Range { start, end }: Range<u64>) {
        let records = start..end.min(self.provisioned_records);
        if records.is_empty() {
            return;
        }
        self.fill(records.clone());
        self.holes.insert(start, records.end);
        self.hole_records += records.end - start;
        self.cache.extract_if(records.clone(), |_, _| true).for_each(drop);
        self.unreadable.extract_if(records, |_| true).for_each(drop);
        self.platter.iter_mut().take(end as usize).skip(start as usize).for_each(|it| *it = None);
    }

    /// Stands for every write so far.
    pub(crate) fn barrier(&self) -> u64 {
        self.next_serial
    }

    pub(crate) fn flush(&mut self, barrier: u64) {
        let flushed = self.doomed_before..barrier;
        for (record, mut versions) in std::mem::take(&mut self.cache) {
            if let Some(last) = versions.iter().rposition(|it| flushed.contains(&it.serial)) {
                *self.slot(record) = versions.drain(..=last).next_back().map(|it| it.contents);
            }
            if !versions.is_empty() {
                self.cache.insert(record, versions);
            }
        }
    }

    pub(crate) fn doom_cache(&mut self) {
        self.doomed_before = self.next_serial;
    }

    pub(crate) fn is_cache_doomed(&self) -> bool {
        self.cache.values().flatten().any(|cached| cached.serial < self.doomed_before)
    }

    /// Each cached write reaches the platter whole, in part or not at all, in any order.
    /// Returns how many were torn.
    pub(crate) fn lose_cache(&mut self, random: &mut Random) -> u64 {
        // Some bugs need nearly everything to survive, and others nearly nothing.
        let kept_percent = random.pick(&[0, 10, 50, 50, 90, 97, 100]);
        let torn_percent = random.pick(&[0, 10, 50, 100]);
        let mut torn = 0;
        for (record, mut versions) in std::mem::take(&mut self.cache) {
            while !versions.is_empty() {
                let Cached { contents, .. } = versions.swap_remove(random.index(versions.len()));
                if random.percent(kept_percent) {
                    *self.slot(record) = Some(contents);
                } else if random.percent(torn_percent) {
                    let old = self.slot(record).get_or_insert_with(|| Rc::new([0; FRAME_BYTES]));
                    let sectors = Rc::make_mut(old).chunks_mut(SECTOR_BYTES);
                    for (old, new) in sectors.zip(contents.chunks(SECTOR_BYTES)) {
                        if random.percent(50) {
                            old.copy_from_slice(new);
                        }
                    }
                    torn += 1;
                }
            }
        }
        torn
    }
}
