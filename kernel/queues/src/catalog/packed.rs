//! A sleeping queue's counts and lanes, in a few hundred bytes.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::cell::OnceCell;
use core::ops::{Deref, DerefMut};

use highbar_runtime::ecb::WallTime;
use highbar_store::Volume;
use highbar_store::layout::ObjectId;
use highbar_store::layout::packed_lanes::PackedLanes;

use super::counts::QueueCounts;
use super::lanes::Lanes;
use crate::lane::{Lane, LaneSeries};
use crate::packing::{pack, unpack};

const LENT: &str = "the catalog unpacks a queue before it lends it";

/// A part of a queue that is absent while the queue sleeps.
pub struct Unpacked<T>(pub(super) OnceCell<Box<T>>);

impl<T: Default> Default for Unpacked<T> {
    fn default() -> Self {
        Self(Box::<T>::default().into())
    }
}

impl<T> Deref for Unpacked<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.get().expect(LENT)
    }
}

impl<T> DerefMut for Unpacked<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_mut().expect(LENT)
    }
}

/// What can be asked of a queue without unpacking its lanes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub depth: u64,
    pub body_bytes: u64,
    pub pool_records: u64,
    pub waste_bytes: u64,
    /// Damaged ones included.
    pub delayed_messages: u64,
    pub nonpersistent_lanes: u64,
    pub nonpersistent_messages: u64,
}

impl Summary {
    pub fn of(lanes: &Lanes) -> Self {
        let mut sum = Self::default();
        lanes.values().for_each(|lane| sum.add(lane));
        sum
    }

    pub fn add(&mut self, lane: &Lane) {
        let id = lane.key().lane;
        match id.is_waiting() {
            true => self.delayed_messages += lane.depth_to_come() + lane.damaged_messages(),
            false => self.depth += lane.depth(),
        }
        self.body_bytes += lane.body_bytes();
        self.pool_records += lane.index.pool_records;
        self.waste_bytes += lane.waste_bytes();
        if !id.is_persistent() {
            self.nonpersistent_lanes += 1;
            self.nonpersistent_messages += lane.depth();
        }
    }
}

/// What comes first in a [`Packed`].
pub struct Heading {
    pub summary: Summary,
    /// When it is to be woken.
    pub alarm: WallTime,
    /// How often the queue manager had begun to serve when it fell asleep.
    pub takeovers: u64,
}

pub struct Packed {
    /// As a QCCR would have them, and shared with the store's copy of that unless it has changed.
    pub persistent: PackedLanes,
    nonpersistent: PackedLanes,
    /// The heading, and then the counts and the rest of each lane, unless it has slept since IPL.
    rest: Box<[u8]>,
}

/// In the order of a checkpoint.
fn pack_anchors(lanes: &Lanes, persistent: bool) -> PackedLanes {
    let (mut anchors, mut backouts) = (Vec::with_capacity(lanes.count()), Vec::new());
    for (id, lane) in lanes.iter().rev().filter(|(id, _)| id.is_persistent() == persistent) {
        anchors.push(lane.anchor());
        lane.reader.add_backout_spans(*id, &mut backouts);
    }
    PackedLanes::new(&anchors, &backouts)
}

impl Packed {
    pub fn restored(heading: &Heading, persistent: PackedLanes) -> Self {
        Self {
            persistent,
            nonpersistent: PackedLanes::default(),
            rest: pack_heading(heading)[..].into(),
        }
    }

    pub fn new(
        heading: &Heading,
        counts: QueueCounts,
        lanes: &Lanes,
        filed: Option<PackedLanes>,
    ) -> Self {
        let (mut rest, mut series) = (pack_heading(heading), LaneSeries::default());
        pack(&counts.to_words(), &mut rest);
        lanes.values().for_each(|lane| series.pack(lane, &mut rest));
        let [own, nonpersistent] = [true, false].map(|persistent| pack_anchors(lanes, persistent));
        let persistent = filed.filter(|filed| *filed == own).unwrap_or(own);
        Self { persistent, nonpersistent, rest: rest[..].into() }
    }

    pub fn heading(&self) -> Heading {
        take_heading(&mut &*self.rest)
    }

    pub fn counts(&self) -> QueueCounts {
        take_counts(&mut &*self.rest)
    }

    /// As they were when it fell asleep.
    pub fn lanes(&self, queue: ObjectId, volume: &Volume) -> Lanes {
        let (mut bytes, mut series, mut lanes) =
            (&*self.rest, LaneSeries::default(), Lanes::default());
        let mut anchors =
            Vec::from_iter(self.persistent.anchors().chain(self.nonpersistent.anchors()));
        anchors.sort_by_key(|anchor| anchor.lane);
        anchors.dedup_by_key(|anchor| anchor.lane);
        lanes.reserve(anchors.len());
        take_counts(&mut bytes);
        for anchor in &anchors {
            let restore = || Lane::restore(queue, anchor, self.persistent.backouts(), volume);
            let lane = lanes.get_or_insert_with(anchor.lane(), restore);
            if !bytes.is_empty() {
                series.unpack(lane, &mut bytes);
            }
        }
        lanes
    }
}

fn pack_heading(Heading { summary, alarm, takeovers }: &Heading) -> Vec<u8> {
    let Summary {
        depth,
        body_bytes,
        pool_records,
        waste_bytes: waste,
        delayed_messages: delayed,
        nonpersistent_lanes: others,
        nonpersistent_messages: on_others,
    } = *summary;
    let (alarm, mut bytes) = (!alarm.millis(), Vec::with_capacity(1000));
    pack(
        &[depth, body_bytes, pool_records, delayed, others, on_others, alarm, *takeovers, waste],
        &mut bytes,
    );
    bytes
}

fn take_heading(bytes: &mut &[u8]) -> Heading {
    let [depth, body_bytes, pool_records, delayed, others, on_others, alarm, takeovers, waste] =
        unpack(bytes);
    let summary = Summary {
        depth,
        body_bytes,
        pool_records,
        waste_bytes: waste,
        delayed_messages: delayed,
        nonpersistent_lanes: others,
        nonpersistent_messages: on_others,
    };
    Heading { summary, alarm: WallTime::from_millis(!alarm), takeovers }
}

fn take_counts(bytes: &mut &[u8]) -> QueueCounts {
    take_heading(bytes);
    if bytes.is_empty() { QueueCounts::default() } else { QueueCounts::from_words(unpack(bytes)) }
}
