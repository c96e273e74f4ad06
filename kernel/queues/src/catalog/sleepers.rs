//! The queues that sleep. Each keeps its definition, consumers and trigger as they were, and its
//! counts and lanes [`Packed`]. Waking one needs no I/O and cannot fail.
//!
//! Invariants:
//! - A sleeper's lanes and counts do not change. A **glance** unpacks a copy, only to be read.
//! - Its lanes leave nothing for a checkpoint or a sweep.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;

use highbar_runtime::ecb::WallTime;
use highbar_store::Volume;
use highbar_store::layout::ObjectId;
use highbar_store::layout::packed_lanes::PackedLanes;

use super::crowd::Crowd;
use super::object::Object;
use super::packed::{Heading, Packed, Summary};
use super::queue::Queue;

struct Sleeper {
    queue: Box<Queue>,
    /// Boxed, as half of a B-tree is empty.
    packed: Box<Packed>,
}

pub struct Sleepers {
    volume: Rc<Volume>,
    crowd: Rc<Crowd>,
    all: BTreeMap<ObjectId, Sleeper>,
    alarms: BTreeSet<(WallTime, ObjectId)>,
    /// How often the queue manager has begun to serve.
    takeovers: u64,
    /// Of them all.
    pub depth: u64,
    pub body_bytes: u64,
}

impl Sleepers {
    pub fn new(volume: Rc<Volume>, crowd: Rc<Crowd>) -> Self {
        let (all, alarms, takeovers, depth, body_bytes) = Default::default();
        Self { volume, crowd, all, alarms, takeovers, depth, body_bytes }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn packed(&self, id: ObjectId) -> Option<&Packed> {
        Some(&self.all.get(&id)?.packed)
    }

    pub fn first_due_by(&self, time: WallTime) -> Option<ObjectId> {
        self.alarms.first().filter(|(alarm, _)| *alarm <= time).map(|(_, id)| *id)
    }

    pub fn end_glances(&mut self) {
        for id in self.crowd.glances.borrow_mut().drain(..) {
            self.all.get_mut(&id).into_iter().for_each(|it| drop_unpacked(&mut it.queue));
        }
    }

    /// Each lane inherits its offers when it is next unpacked.
    pub fn note_takeover(&mut self) {
        self.end_glances();
        self.takeovers += 1;
    }

    /// Its lanes and counts may be absent.
    pub fn shell(&self, id: ObjectId) -> Option<&Queue> {
        Some(&self.all.get(&id)?.queue)
    }

    pub(super) fn object_mut(&mut self, id: ObjectId) -> Option<&mut Object> {
        Some(&mut self.all.get_mut(&id)?.queue.object)
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = (&Object, &Packed)> {
        self.all.values().map(|it| (&it.queue.object, &*it.packed))
    }

    #[cold]
    pub(super) fn glance(&self, id: ObjectId) -> Option<&Queue> {
        let sleeper = self.all.get(&id)?;
        if sleeper.queue.lanes.0.get().is_none() {
            self.unpack(sleeper);
            self.crowd.note_glance(id);
        }
        Some(&sleeper.queue)
    }

    #[cold]
    pub(super) fn wake(&mut self, id: ObjectId) -> Option<Box<Queue>> {
        let sleeper = self.all.remove(&id)?;
        self.unpack(&sleeper);
        let Heading { summary, alarm, .. } = sleeper.packed.heading();
        self.alarms.remove(&(alarm, id));
        self.depth = self.depth.wrapping_sub(summary.depth);
        self.body_bytes = self.body_bytes.wrapping_sub(summary.body_bytes);
        self.crowd.add(sleeper.queue.weight());
        Some(sleeper.queue)
    }

    pub(super) fn add(
        &mut self,
        mut queue: Box<Queue>,
        alarm: WallTime,
        filed: Option<PackedLanes>,
    ) {
        self.crowd.remove(queue.weight());
        queue.lanes.values_mut().for_each(|lane| _ = lane.find_first_put());
        let heading =
            Heading { summary: Summary::of(&queue.lanes), alarm, takeovers: self.takeovers };
        let packed = Packed::new(&heading, *queue.counts, &queue.lanes, filed);
        self.insert(queue, heading, packed);
    }

    /// For a queue that IPL has just made.
    pub(super) fn restore(
        &mut self,
        mut queue: Box<Queue>,
        summary: Summary,
        alarm: WallTime,
        lanes: &PackedLanes,
    ) {
        queue.trend_seen = Some([0, 0, summary.depth]);
        let heading = Heading { summary, alarm, takeovers: self.takeovers };
        let packed = Packed::restored(&heading, lanes.clone());
        self.insert(queue, heading, packed);
    }

    fn insert(
        &mut self,
        mut queue: Box<Queue>,
        Heading { summary, alarm, .. }: Heading,
        packed: Packed,
    ) {
        drop_unpacked(&mut queue);
        queue.returns.trim();
        queue.getters.trim();
        self.alarms.extend((alarm != WallTime::NEVER).then_some((alarm, queue.id)));
        // A damaged volume may claim any depth.
        self.depth = self.depth.wrapping_add(summary.depth);
        self.body_bytes = self.body_bytes.wrapping_add(summary.body_bytes);
        self.all.insert(queue.id, Sleeper { queue, packed: Box::new(packed) });
    }

    fn unpack(&self, Sleeper { queue, packed }: &Sleeper) {
        queue.counts.0.get_or_init(|| Box::new(packed.counts()));
        queue.lanes.0.get_or_init(|| {
            let mut lanes = packed.lanes(queue.id, &self.volume);
            if packed.heading().takeovers != self.takeovers {
                lanes.values_mut().for_each(|lane| lane.offers.inherit(lane.end()));
            }
            Box::new(lanes)
        });
    }
}

fn drop_unpacked(queue: &mut Queue) {
    queue.lanes.0.take();
    queue.counts.0.take();
}
