//! Where a replicated volume's contents came from.
//!
//! Its batches are numbered, and each belongs to an epoch: one spell of one leader, who never uses
//! a number twice in it. So two volumes that have the same batch of the same epoch agree on
//! everything up to it.

use alloc::vec::Vec;

use bitflags::bitflags;
use static_assertions::const_assert_eq;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use super::{COUNT_MAX, Flaw, ensure, take};

/// A copy that has missed more than these cannot be told from a stranger.
pub const EPOCHS_MAX: usize = 72;
pub const LINEAGE_BYTES_MAX: usize = size_of::<Summary>() + EPOCHS_MAX * size_of::<Epoch>();
const IMPOSSIBLE: Flaw = Flaw::Malformed("an impossible epoch");

/// A place between two batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Point {
    /// How many came before it.
    pub sequence: be::U64,
    /// The bytes of their records, marks apart. Where two points have the same, no work lies between.
    pub work_bytes: be::U64,
}

impl Point {
    fn is_possible(self) -> bool {
        self.sequence < COUNT_MAX && self.work_bytes < u64::MAX / 2
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Epoch {
    pub counter: be::U64,
    /// Random, as both sides of a split may take the same counter.
    pub id: be::U64,
    pub start: Point,
}

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MarkFlags: u16 {
        /// This volume wrote the batch as the leader.
        const OWN = 1;
        /// The batch is committed only once both halves of the pair have it.
        const AWAITED = 2;
        /// It stands for work that was logged with no marks.
        const OPAQUE = 4;
    }
}

/// Ends each batch of a replicated volume.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Mark {
    pub epoch: Epoch,
    /// The sequence before the batch.
    pub follows: be::U64,
    pub reaches: Point,
    pub flags: be::U16,
    pub reserved: [u8; 6],
}
const_assert_eq!(size_of::<Mark>(), 64);

impl Mark {
    pub fn check(&self) -> Result<(), Flaw> {
        let possible = self.reaches.is_possible()
            && self.epoch.is_possible()
            && self.follows <= self.reaches.sequence
            && self.epoch.start.sequence < self.reaches.sequence;
        ensure(possible, IMPOSSIBLE)
    }

    pub fn has(&self, flags: MarkFlags) -> bool {
        MarkFlags::from_bits_retain(self.flags.get()).contains(flags)
    }
}

impl Epoch {
    fn is_possible(&self) -> bool {
        self.counter < COUNT_MAX && self.start.is_possible()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Summary {
    reached: Point,
    awaited_counter: be::U64,
    flags: be::U16,
    epoch_count: be::U16,
    reserved: [u8; 4],
}
const_assert_eq!(size_of::<Summary>(), 32);

/// What a volume's marks add up to. It is empty if the volume was never replicated.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage {
    summary: Summary,
    /// The oldest is first.
    epochs: Vec<Epoch>,
}

impl Lineage {
    pub fn reached(&self) -> Point {
        self.summary.reached
    }

    pub fn epoch(&self) -> Option<Epoch> {
        self.epochs.last().copied()
    }

    pub fn counter(&self) -> u64 {
        self.epoch().map_or(0, |epoch| epoch.counter.get())
    }

    /// The latest epoch in which the pair was in sync. This volume has all that it confirmed.
    pub fn awaited_counter(&self) -> u64 {
        self.summary.awaited_counter.get()
    }

    /// Of the last mark.
    pub fn flags(&self) -> MarkFlags {
        MarkFlags::from_bits_retain(self.summary.flags.get())
    }

    /// A mark may take back epochs that held no work.
    pub fn advance(&mut self, mark: &Mark) {
        if self.epoch() != Some(mark.epoch) {
            self.epochs.retain(|epoch| epoch.start.sequence < mark.epoch.start.sequence);
            self.epochs.push(mark.epoch);
            self.epochs.drain(..self.epochs.len().saturating_sub(EPOCHS_MAX));
        }
        (self.summary.reached, self.summary.flags) = (mark.reaches, mark.flags);
    }

    /// Call for the last mark of a batch: those before it speak of the volumes that it came through.
    pub fn note_own_copy(&mut self, mark: &Mark) {
        if mark.has(MarkFlags::AWAITED) {
            self.summary.awaited_counter = mark.epoch.counter;
        }
    }

    /// As it is on a volume that has been given this one's contents.
    pub fn copied(&self) -> Self {
        let summary = Summary { reached: self.reached(), ..Summary::default() };
        Self { summary, epochs: self.epochs.clone() }
    }

    /// The last point that both have passed. If `other_leads`, its last epoch may have gone on.
    pub fn common(&self, other: &Self, other_leads: bool) -> Point {
        let shared = self.ends().rev().find_map(|(id, end)| {
            let (_, other_end) = other.ends().find(|(other_id, _)| *other_id == id)?;
            let is_open = other_leads && other.epoch().is_some_and(|last| last.id == id);
            Some(if is_open || end.sequence <= other_end.sequence { end } else { other_end })
        });
        shared.unwrap_or_default()
    }

    fn ends(&self) -> impl DoubleEndedIterator<Item = (be::U64, Point)> {
        let end = |index: usize| self.epochs.get(index + 1).map_or(self.reached(), |it| it.start);
        self.epochs.iter().enumerate().map(move |(index, epoch)| (epoch.id, end(index)))
    }

    pub fn work_bytes_since(&self, point: Point) -> u64 {
        self.reached().work_bytes.get().saturating_sub(point.work_bytes.get())
    }

    pub fn encode(&self) -> Vec<u8> {
        let summary = Summary { epoch_count: (self.epochs.len() as u16).into(), ..self.summary };
        [summary.as_bytes(), self.epochs.as_bytes()].concat()
    }

    /// Takes one off the front of `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Result<Self, Flaw> {
        let summary: Summary = take(bytes)?;
        let count = usize::from(summary.epoch_count.get());
        ensure(count <= EPOCHS_MAX && summary.reached.is_possible(), IMPOSSIBLE)?;
        let epochs: Vec<Epoch> = (0..count).map(|_| take(bytes)).collect::<Result<_, _>>()?;
        ensure(epochs.iter().all(Epoch::is_possible), IMPOSSIBLE)?;
        Ok(Self { summary: Summary { epoch_count: 0.into(), ..summary }, epochs })
    }
}

/// Something that either half of a pair may set for both. The later setting counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Shared {
    /// 0 until it is first set.
    pub version: be::U64,
    pub value: be::U64,
}

impl Shared {
    pub fn get(self) -> Option<u64> {
        (self.version != 0).then(|| self.value.get())
    }

    pub fn set(&mut self, value: u64) {
        *self = Self { version: self.version.get().saturating_add(1).into(), value: value.into() };
    }

    pub fn merge(&mut self, other: Self) {
        if (other.version, other.value) > (self.version, self.value) {
            *self = other;
        }
    }
}

/// What operators have decided. It is in the root, as it must change while the log cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Standing {
    /// The ID of a volume, or 0 for neither.
    pub preferred: Shared,
    /// 1 or 0.
    pub is_dr_secondary: Shared,
    pub is_suspended: u8,
    pub reserved: [u8; 7],
}
const_assert_eq!(size_of::<Standing>(), 40);

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds batches of these sizes in a new epoch.
    fn lead(mut lineage: Lineage, id: u64, batches: &[u64]) -> Lineage {
        let counter = (lineage.counter() + 1).into();
        let epoch = Epoch { counter, id: id.into(), start: lineage.reached() };
        for bytes in batches {
            let Point { sequence, work_bytes } = lineage.reached();
            let reaches = Point { sequence: sequence + 1, work_bytes: work_bytes + *bytes };
            lineage.advance(&Mark { epoch, follows: sequence, reaches, ..Mark::default() });
        }
        lineage
    }

    fn split(one: &Lineage, other: &Lineage) -> (u64, u64) {
        let common = one.common(other, false);
        assert_eq!(common, other.common(one, false));
        (one.work_bytes_since(common), other.work_bytes_since(common))
    }

    #[test]
    fn a_split_is_measured_from_the_last_shared_batch() {
        let (behind, base) = (lead(<_>::default(), 1, &[5]), lead(<_>::default(), 1, &[5, 7]));
        assert_eq!(split(&behind, &base), (0, 7));
        assert_eq!(split(&lead(behind.clone(), 2, &[0, 3]), &lead(base.clone(), 3, &[1])), (3, 8));
        assert_eq!(split(&lead(base.clone(), 2, &[0]), &lead(base.clone(), 3, &[0, 4])), (0, 4));
        assert_eq!(split(&lead(<_>::default(), 9, &[2]), &base), (2, 12));
        assert_eq!(base.work_bytes_since(base.common(&behind, true)), 0, "a report may be old");
    }

    #[test]
    fn only_the_latest_epochs_are_kept_and_stored() {
        let old = lead(Lineage::default(), 0, &[1]);
        let new = (1..=EPOCHS_MAX as u64).fold(old.clone(), |it, id| lead(it, id, &[1]));
        assert_eq!(split(&old, &new), (1, EPOCHS_MAX as u64 + 1));
        assert_eq!(new.encode().len(), LINEAGE_BYTES_MAX);
        assert_eq!(Lineage::decode(&mut &new.encode()[..]), Ok(new));
    }
}
