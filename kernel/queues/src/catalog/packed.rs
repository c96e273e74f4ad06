//! A sleeping queue's counts and lanes, in a few hundred bytes.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::OnceCell;
use core::ops::{Deref, DerefMut};

use highbar_runtime::ecb::WallTime;
use highbar_store::Volume;
use highbar_store::layout::ObjectId;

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
        for (id, lane) in lanes.iter() {
            match id.is_waiting() {
                true => sum.delayed_messages += lane.depth_to_come() + lane.damaged_messages(),
                false => sum.depth += lane.depth(),
            }
            sum.body_bytes += lane.body_bytes();
            sum.pool_records += lane.index.pool_records;
            sum.waste_bytes += lane.waste_bytes();
            if !id.is_persistent() {
                sum.nonpersistent_lanes += 1;
                sum.nonpersistent_messages += lane.depth();
            }
        }
        sum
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

/// A clone allocates nothing.
#[derive(Clone)]
pub struct Packed(Rc<[u8]>);

impl Packed {
    pub fn new(heading: &Heading, counts: QueueCounts, lanes: &Lanes) -> Self {
        let (Heading { summary, alarm, takeovers }, mut bytes) =
            (heading, Vec::with_capacity(1024));
        let Summary {
            depth,
            body_bytes,
            pool_records,
            waste_bytes: waste,
            delayed_messages: delayed,
            nonpersistent_lanes: others,
            nonpersistent_messages: on_others,
        } = *summary;
        let alarm = !alarm.millis();
        let words =
            [depth, body_bytes, pool_records, delayed, others, on_others, alarm, *takeovers, waste];
        pack(&words, &mut bytes);
        pack(&counts.to_words(), &mut bytes);
        pack(&[lanes.count() as u64], &mut bytes);
        let mut series = LaneSeries::default();
        lanes.values().for_each(|lane| series.pack(lane, &mut bytes));
        Self(bytes.into())
    }

    pub fn heading(&self) -> Heading {
        take_heading(&mut &*self.0)
    }

    pub fn counts(&self) -> QueueCounts {
        take_counts(&mut &*self.0)
    }

    /// In order, as they were when it fell asleep.
    pub fn lanes<'a>(
        &'a self,
        queue: ObjectId,
        volume: &'a Volume,
    ) -> impl Iterator<Item = Lane> + 'a {
        let (mut bytes, mut series) = (&*self.0, LaneSeries::default());
        take_counts(&mut bytes);
        let [count] = unpack(&mut bytes);
        (0..count as usize).map(move |_| series.unpack(&mut bytes, queue, volume))
    }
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
    QueueCounts::from_words(unpack(bytes))
}
