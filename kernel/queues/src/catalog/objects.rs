//! Every object, by ID and by name, and the sum of what their lanes leave for the checkpoint.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Bound;

use highbar_store::Volume;
use highbar_store::layout::definition::{Definition, Kind};
use highbar_store::layout::geometry::Term;
use highbar_store::layout::qccr::{BackoutSpan, LaneAnchor, Qccr, QccrFlags};
use highbar_store::layout::{LaneKey, ObjectId};
use highbar_store::memory::RangeSet;

use super::attribute::Settings;
use super::object::{Life, Object};
use super::queue::Queue;
use super::table::Table;
use super::template::Templates;
use super::width::Width;
use crate::lane::{Lane, Load};

/// It is in every volume, with the first QCCR.
pub const QMGR_OBJECT: ObjectId = ObjectId(0);

enum Member {
    Queue(Box<Queue>),
    Other(Box<Object>),
}

impl Member {
    fn object(&self) -> &Object {
        match self {
            Self::Queue(queue) => queue,
            Self::Other(object) => object,
        }
    }

    fn queue(&self) -> Option<&Queue> {
        if let Self::Queue(queue) = self { Some(queue) } else { None }
    }

    fn queue_mut(&mut self) -> Option<&mut Queue> {
        if let Self::Queue(queue) = self { Some(queue) } else { None }
    }
}

pub struct Catalog {
    volume: Rc<Volume>,
    objects: BTreeMap<ObjectId, Member>,
    names: BTreeMap<Kind, BTreeMap<Rc<str>, ObjectId>>,
    /// They are searched for each unknown address, which must not cost a visit to every queue.
    models: BTreeSet<ObjectId>,
    used_ordinals: RangeSet,
    changed: Vec<ObjectId>,
    load: Rc<Cell<Load>>,
    pub next_object: u64,
    pub table: Table,
    pub templates: Templates,
}

impl Catalog {
    pub fn new(volume: Rc<Volume>, load: Rc<Cell<Load>>, next_object: u64) -> Self {
        let (objects, names, models, used_ordinals, changed, table, templates) = Default::default();
        Self {
            volume,
            objects,
            names,
            models,
            used_ordinals,
            changed,
            load,
            next_object,
            table,
            templates,
        }
    }

    pub fn object(&self, id: ObjectId) -> Option<&Object> {
        self.objects.get(&id).map(Member::object)
    }

    pub fn object_mut(&mut self, id: ObjectId) -> Option<&mut Object> {
        Some(match self.objects.get_mut(&id)? {
            Member::Queue(queue) => &mut queue.object,
            Member::Other(object) => object,
        })
    }

    pub fn queue(&self, id: ObjectId) -> Option<&Queue> {
        self.objects.get(&id)?.queue()
    }

    pub fn queue_mut(&mut self, id: ObjectId) -> Option<&mut Queue> {
        self.objects.get_mut(&id)?.queue_mut()
    }

    /// `kind` picks only the set of names, so the object found may be another kind of queue.
    pub fn find(&self, kind: Kind, name: &str) -> Option<&Object> {
        self.object(*self.names.get(&kind.namespace())?.get(name)?)
    }

    pub fn find_queue(&self, name: &str) -> Option<&Queue> {
        self.queue(*self.names.get(&Kind::LocalQueue.namespace())?.get(name)?)
    }

    /// In order of name.
    pub fn named(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        let objects = self.names_after(kind, None).filter_map(|(_, id)| self.object(*id));
        objects.filter(move |object| object.definition.kind == kind)
    }

    /// In order. `kind` picks only the set of names.
    pub fn names_after(
        &self,
        kind: Kind,
        after: Option<&str>,
    ) -> impl Iterator<Item = (&Rc<str>, &ObjectId)> {
        let bounds = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let names = self.names.get(&kind.namespace());
        names.map(|names| names.range::<str, _>(bounds)).into_iter().flatten()
    }

    pub fn models(&self) -> impl Iterator<Item = Cow<'_, Definition>> {
        self.models.iter().filter_map(|id| Some(self.object(*id)?.definition.whole()))
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values().map(Member::object)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.objects.values().filter_map(Member::queue)
    }

    pub fn queues_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.objects.values_mut().filter_map(Member::queue_mut)
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.queues().flat_map(|queue| queue.lanes.values())
    }

    pub fn lane(&self, key: LaneKey) -> Option<&Lane> {
        self.queue(key.queue)?.lanes.get(&key.lane)
    }

    pub fn qmgr(&self) -> &Object {
        self.object(QMGR_OBJECT).expect("it is made at IPL and never deleted")
    }

    pub fn free_ordinal(&self) -> Option<usize> {
        let ordinal = self.used_ordinals.skip(0);
        (ordinal < self.volume.geometry.qccrs.into()).then_some(ordinal as usize)
    }

    /// Also keeps a QCCR that cannot be read from being written over.
    pub fn occupy(&mut self, ordinal: usize) {
        self.used_ordinals.insert(ordinal as u64..ordinal as u64 + 1);
    }

    pub fn vacate(&mut self, ordinal: usize) {
        self.used_ordinals.remove(ordinal as u64..ordinal as u64 + 1);
    }

    pub fn free_ordinals(&self) -> u64 {
        u64::from(self.volume.geometry.qccrs).saturating_sub(self.used_ordinals.count())
    }

    pub fn has_deleted_objects(&self) -> bool {
        self.objects().any(|object| object.life == Life::Deleted)
    }

    pub fn insert(&mut self, id: ObjectId, ordinal: usize, definition: Definition) {
        self.table.note_definition(id, &definition);
        let (settings, width) = (Settings::of(&definition), Width::of(&definition));
        let object = Object::new(id, ordinal, self.templates.share(definition), settings);
        self.occupy(ordinal);
        self.next_object = self.next_object.max(id.0 + 1);
        let names = self.names.entry(object.definition.kind.namespace()).or_default();
        names.entry(object.name.clone()).or_insert(id);
        if object.definition.kind == Kind::ModelQueue {
            self.models.insert(id);
        }
        let member = match object.definition.kind {
            Kind::LocalQueue => Member::Queue(Box::new(Queue::new(object, width))),
            _ => Member::Other(Box::new(object)),
        };
        assert!(self.objects.insert(id, member).is_none(), "an ID has one object");
    }

    pub fn restore(&mut self, ordinal: usize, qccr: Qccr) {
        let queue = qccr.object;
        self.insert(queue, ordinal, qccr.definition);
        for anchor in &qccr.lanes {
            self.restore_lane(queue, anchor, &qccr.backouts);
        }
        if qccr.flags.contains(QccrFlags::DELETED) {
            self.unname(queue);
            self.mark_changed(queue);
        }
    }

    pub fn restore_lane(&mut self, queue: ObjectId, anchor: &LaneAnchor, backouts: &[BackoutSpan]) {
        let key = LaneKey { queue, lane: anchor.lane() };
        let origin = self.volume.origin(Term::of(key.lane));
        self.change_lane(key, |lane| {
            *lane = Lane::from_anchor(key, origin, anchor);
            for backout in backouts.iter().filter(|backout| backout.lane == anchor.lane) {
                let numbers = backout.span.numbers(backout.first.get()).unwrap_or_default();
                lane.raise_backout_counts(numbers, backout.span.amount.get());
            }
        });
    }

    pub fn unname(&mut self, id: ObjectId) {
        let Some(object) = self.object_mut(id) else { return };
        object.life = Life::Deleted;
        let (kind, name) = (object.definition.kind, object.name.clone());
        self.models.remove(&id);
        // A resync replaces it.
        if self.table.lane.is_some_and(|lane| lane.queue == id) {
            self.table = Table::default();
        }
        let names = self.names.entry(kind.namespace()).or_default();
        if names.get(&name) == Some(&id) {
            names.remove(&name);
        }
    }

    /// Forgets a deleted object once no root has its QCCR.
    pub fn forget(&mut self, id: ObjectId) {
        let Some(member) = self.objects.remove(&id) else { return };
        assert_eq!(member.object().life, Life::Deleted);
        self.vacate(member.object().ordinal);
        for lane in member.queue().iter().flat_map(|queue| queue.lanes.values()) {
            self.load.update(|total| total.replaced(lane.load(), Load::default()));
        }
    }

    pub fn mark_changed(&mut self, id: ObjectId) {
        if let Some(object) = self.object_mut(id).filter(|object| !object.changed) {
            object.changed = true;
            self.changed.push(id);
        }
    }

    pub fn changed_count(&self) -> usize {
        self.changed.len()
    }

    pub fn take_changed(&mut self) -> Vec<ObjectId> {
        let changed = core::mem::take(&mut self.changed);
        for id in &changed {
            self.object_mut(*id).into_iter().for_each(|object| object.changed = false);
        }
        changed
    }

    /// For changes that leave a lane's [`Load`] as it is.
    pub fn lane_mut(&mut self, key: LaneKey) -> Option<&mut Lane> {
        self.queue_mut(key.queue)?.lanes.get_mut(&key.lane)
    }

    /// Makes the lane if need be. `None` if there is no such queue.
    pub fn change_lane<T>(
        &mut self,
        key: LaneKey,
        change: impl FnOnce(&mut Lane) -> T,
    ) -> Option<T> {
        let term = Term::of(key.lane);
        let lanes = &mut self.objects.get_mut(&key.queue)?.queue_mut()?.lanes;
        let lane = lanes.get_or_insert_with(key.lane, || Lane::new(key, self.volume.origin(term)));
        let before = lane.load();
        let outcome = change(lane);
        let after = lane.load();
        self.load.update(|total| total.replaced(before, after));
        if after.has_garbage() {
            self.mark_changed(key.queue);
        }
        Some(outcome)
    }

    pub fn lane_keys(&self, queue: ObjectId) -> Vec<LaneKey> {
        self.queue(queue).iter().flat_map(|it| it.lanes.values()).map(|lane| lane.key()).collect()
    }

    /// Whether any handle or unit of work needs the object.
    pub fn is_in_use(&self, object: &Object) -> bool {
        object.passing_handles > 0 || self.queue(object.id).is_some_and(Queue::is_in_use)
    }
}
