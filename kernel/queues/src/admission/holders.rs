//! Where the bytes of each open unit of work and each half-arrived message are.
//!
//! Invariants:
//! - A holder's bytes are its spills in order, and then its tail.
//! - Only the first in the line has spills read back, and no more of it is spilled meanwhile.
//! - Spills stay in the pool until the bytes are used, so a turn can be taken away at no cost.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::cmp::Reverse;

use highbar_runtime::ecb::Instant;
use highbar_store::Spill;
use highbar_store::memory::Chain;

use crate::totals::running_total;

/// Whoever is in the line is woken at each tick of the monitor. One that has not asked again for
/// so many is held up by its client, and must not hold up the rest.
const UNASKED_TICKS_MAX: u8 = 2;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HolderId(u64);

#[derive(Default)]
pub struct Holder {
    pub spills: Vec<Spill>,
    spilled_records: usize,
    pub tail: Chain,
    /// A copy of the first `restored_spills`.
    pub restored: Chain,
    pub restored_spills: usize,
    /// The pool records that are promised for its puts. It spills into those first.
    pub covered_records: usize,
    pub is_being_written: bool,
    /// Its owner has gone, and only a write keeps it.
    pub is_abandoned: bool,
    /// A spill could not be read back.
    pub is_lost: bool,
    /// `None` unless it is in the line.
    unasked_ticks: Option<u8>,
}

/// What holders take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    pub entries: usize,
    pub spills: usize,
    pub spilled_records: usize,
    /// What they would take of the pool if all were spilled, beyond what is promised already.
    pub uncovered_records: usize,
}

running_total!(Charge: entries, spills, spilled_records, uncovered_records);

impl Holder {
    pub fn charge(&self) -> Charge {
        let records = self.spilled_records + self.tail.frame_count();
        Charge {
            entries: self.restored.frame_count() + self.tail.frame_count(),
            spills: self.spills.len(),
            spilled_records: self.spilled_records,
            uncovered_records: records.saturating_sub(self.covered_records),
        }
    }

    pub fn begin_writing(&mut self, spill: Spill) {
        self.spills.push(spill);
        self.spilled_records += spill.records();
        self.is_being_written = true;
    }

    pub fn is_whole(&self) -> bool {
        self.restored_spills == self.spills.len()
    }

    /// Returns the spills to free.
    pub fn lose(&mut self) -> Vec<Spill> {
        core::mem::replace(self, Self { is_lost: true, ..Self::default() }).spills
    }

    fn leave_line(&mut self) {
        (self.restored, self.restored_spills, self.unasked_ticks) = Default::default();
    }
}

#[derive(Default)]
pub struct Holders {
    all: BTreeMap<HolderId, Holder>,
    created: u64,
    total: Charge,
    /// Those that want their spills back, and since when.
    line: VecDeque<(HolderId, Instant)>,
}

impl Holders {
    pub fn total(&self) -> Charge {
        self.total
    }

    pub fn get(&self, id: HolderId) -> Option<&Holder> {
        self.all.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Holder> {
        self.all.values()
    }

    pub fn create(&mut self) -> HolderId {
        self.created += 1;
        self.all.insert(HolderId(self.created), Holder::default());
        HolderId(self.created)
    }

    /// `None` if it has gone.
    pub fn change<T>(&mut self, id: HolderId, change: impl FnOnce(&mut Holder) -> T) -> Option<T> {
        let holder = self.all.get_mut(&id)?;
        let (before, was_in_line) = (holder.charge(), holder.unasked_ticks.is_some());
        let outcome = change(holder);
        self.total = self.total.replaced(before, holder.charge());
        if was_in_line && holder.unasked_ticks.is_none() {
            self.line.retain(|(other, _)| *other != id);
        }
        Some(outcome)
    }

    /// Returns the spills to free. While some are being written there are none: call it again then.
    pub fn remove(&mut self, id: HolderId) -> Vec<Spill> {
        let spills = self.change(id, |holder| {
            holder.leave_line();
            (holder.tail, holder.covered_records, holder.is_abandoned) =
                (Chain::default(), 0, true);
            (!holder.is_being_written).then(|| core::mem::take(holder).spills)
        });
        let Some(spills) = spills.flatten() else { return Vec::new() };
        self.all.remove(&id);
        assert!(!self.all.is_empty() || self.total == Charge::default());
        spills
    }

    pub fn first_in_line(&self) -> Option<(HolderId, Instant)> {
        self.line.front().copied()
    }

    pub fn has_turn(&self, id: HolderId) -> bool {
        self.line.front().is_some_and(|(first, _)| *first == id)
    }

    /// Joins the line, or keeps its place there.
    pub fn ask(&mut self, id: HolderId, now: Instant) {
        if self.change(id, |holder| holder.unasked_ticks.replace(0)) == Some(None) {
            self.line.push_back((id, now));
        }
    }

    /// The first in the line, and its next spill with that spill's index.
    pub fn next_to_restore(&self) -> Option<(HolderId, usize, Spill)> {
        let (id, _) = self.first_in_line()?;
        let holder = self.get(id).filter(|holder| !holder.is_being_written)?;
        Some((id, holder.restored_spills, *holder.spills.get(holder.restored_spills)?))
    }

    pub fn tick(&mut self) {
        for (id, _) in self.line.clone() {
            self.change(id, |holder| match &mut holder.unasked_ticks {
                Some(ticks) if *ticks < UNASKED_TICKS_MAX => *ticks += 1,
                _ => holder.leave_line(),
            });
        }
    }

    /// How many of its entries can be spilled now.
    pub fn spillable_entries(&self, id: HolderId) -> usize {
        self.get(id).filter(|_| !self.has_turn(id)).map_or(0, |holder| holder.tail.frame_count())
    }

    /// Those that hold most, each with its part of `entries`.
    pub fn largest(&self, mut entries: usize) -> Vec<(HolderId, usize)> {
        let sizes = self.all.iter().map(|(id, holder)| (*id, holder.tail.frame_count()));
        let mut sizes: Vec<_> =
            sizes.filter(|(id, size)| *size > 0 && !self.has_turn(*id)).collect();
        sizes.sort_unstable_by_key(|(id, size)| (Reverse(*size), *id));
        sizes.retain_mut(|(_, size)| {
            *size = entries.min(*size);
            entries -= *size;
            *size > 0
        });
        sizes
    }
}
