//! What a disk holds: the platter, and a volatile cache in front of it.

use std::collections::{BTreeMap, BTreeSet};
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
    pub(crate) provisioned_records: u64,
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
