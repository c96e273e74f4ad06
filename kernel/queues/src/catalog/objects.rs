//! Every object, by ID and by name, and the sum of what their lanes leave for the checkpoint.
//!
//! Asking for a queue by ID or name finds it whether or not it sleeps, and asking to change it wakes
//! it. Going through the queues or the lanes meets only those that are awake.

use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Bound;

use highbar_runtime::ecb::{Instant, WallTime};
use highbar_store::Volume;
use highbar_store::ctka::controls::{Controls, FullPolicy};
use highbar_store::layout::definition::{Definition, Kind};
use highbar_store::layout::geometry::Term;
use highbar_store::layout::packed_lanes::PackedLanes;
use highbar_store::layout::packed_qccr::PackedQccr;
use highbar_store::layout::qccr::{BackoutSpan, LaneAnchor};
use highbar_store::layout::template::{SharedDefinition, Templates};
use highbar_store::layout::{LaneKey, ObjectId};

use super::attribute::Settings;
use super::counts::QueueCounts;
use super::crowd::Crowd;
use super::lookups::Lookups;
use super::object::{Life, Object, is_private};
use super::packed::Summary;
use super::queue::Queue;
use super::sleepers::Sleepers;
use super::table::Table;
use super::thresholds::DepthAlarm;
use super::width::Width;
use crate::lane::{Lane, Load, Readiness};

/// It is in every volume, with the first QCCR.
pub const QMGR_OBJECT: ObjectId = ObjectId(0);
/// How many kinds of settings a new object is compared with.
const SHARED_SETTINGS_MAX: usize = 16;

pub struct Catalog {
    volume: Rc<Volume>,
    awake: BTreeMap<ObjectId, Box<Queue>>,
    pub sleepers: Sleepers,
    /// Those that are not local queues.
    others: BTreeMap<ObjectId, Box<Object>>,
    names: BTreeMap<Kind, BTreeMap<Rc<str>, ObjectId>>,
    pub lookups: Lookups,
    changed: Vec<ObjectId>,
    load: Rc<Cell<Load>>,
    crowd: Rc<Crowd>,
    /// Of the monitor.
    pub tick: u32,
    pub next_object: u64,
    pub table: Table,
    templates: Templates,
    shared_settings: VecDeque<Rc<Settings>>,
}

/// Wakes it if need be.
#[inline]
fn rouse<'a>(
    awake: &'a mut BTreeMap<ObjectId, Box<Queue>>,
    sleepers: &mut Sleepers,
    id: ObjectId,
) -> Option<&'a mut Queue> {
    Some(match awake.entry(id) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(sleepers.wake(id)?),
    })
}

impl Catalog {
    pub fn new(
        volume: Rc<Volume>,
        (load, crowd): (Rc<Cell<Load>>, Rc<Crowd>),
        controls: Controls,
        next_object: u64,
    ) -> Self {
        Self {
            sleepers: Sleepers::new(volume.clone(), crowd.clone()),
            volume,
            awake: BTreeMap::new(),
            others: BTreeMap::new(),
            names: BTreeMap::new(),
            lookups: Lookups::new(controls),
            changed: Vec::new(),
            load,
            crowd,
            tick: 0,
            next_object,
            table: Table::default(),
            templates: Templates::default(),
            shared_settings: VecDeque::new(),
        }
    }

    pub fn object(&self, id: ObjectId) -> Option<&Object> {
        let other = || self.others.get(&id).map(Box::as_ref);
        self.shell(id).map(|queue| &queue.object).or_else(other)
    }

    pub fn object_mut(&mut self, id: ObjectId) -> Option<&mut Object> {
        let Self { awake, sleepers, others, .. } = self;
        let queue =
            awake.get_mut(&id).map(|it| &mut it.object).or_else(move || sleepers.object_mut(id));
        queue.or_else(move || others.get_mut(&id).map(Box::as_mut))
    }

    pub fn awake_queue(&self, id: ObjectId) -> Option<&Queue> {
        self.awake.get(&id).map(Box::as_ref)
    }

    pub fn queue(&self, id: ObjectId) -> Option<&Queue> {
        self.awake_queue(id).or_else(|| self.sleepers.glance(id))
    }

    pub fn queue_mut(&mut self, id: ObjectId) -> Option<&mut Queue> {
        let queue = rouse(&mut self.awake, &mut self.sleepers, id)?;
        queue.activity.note_change(self.tick);
        Some(queue)
    }

    /// The same, but it does not count as a change.
    pub fn wake(&mut self, id: ObjectId) -> Option<&mut Queue> {
        rouse(&mut self.awake, &mut self.sleepers, id)
    }

    /// It unpacks nothing, so the caller must leave the queue's lanes and counts alone.
    pub fn shell(&self, id: ObjectId) -> Option<&Queue> {
        self.awake_queue(id).or_else(|| self.sleepers.shell(id))
    }

    pub fn summary(&self, id: ObjectId) -> Option<Summary> {
        let awake = self.awake_queue(id).map(|queue| Summary::of(&queue.lanes));
        awake.or_else(|| Some(self.sleepers.packed(id)?.heading().summary))
    }

    /// The caller has seen that it is ready. `alarm` is when it is next to be woken.
    /// `filed` is what its QCCR has.
    pub fn put_to_sleep(&mut self, id: ObjectId, alarm: WallTime, filed: Option<PackedLanes>) {
        let queue = self.awake.remove(&id).expect("it is awake");
        // Those of messages that were got before they were filed.
        let lost_ids: usize = queue.lanes.values().map(|lane| lane.load().recent_ids).sum();
        self.load.update(|load| Load { recent_ids: load.recent_ids - lost_ids, ..load });
        self.sleepers.add(queue, alarm, filed);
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
        let objects =
            self.names_from(kind, Bound::Unbounded).filter_map(|(_, id)| self.object(*id));
        objects.filter(move |object| object.definition.kind == kind)
    }

    /// In order. `kind` picks only the set of names.
    pub fn names_from(
        &self,
        kind: Kind,
        from: Bound<&str>,
    ) -> impl Iterator<Item = (&Rc<str>, &ObjectId)> {
        let names = self.names.get(&kind.namespace());
        names.map(|names| names.range::<str, _>((from, Bound::Unbounded))).into_iter().flatten()
    }

    pub fn models(&self) -> impl Iterator<Item = Cow<'_, Definition>> {
        self.lookups.models.iter().filter_map(|id| Some(self.object(*id)?.definition.whole()))
    }

    /// All of them, in no useful order.
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        let awake = self.queues().map(|queue| &queue.object);
        let asleep = self.sleepers.objects().map(|(object, _)| object);
        self.others.values().map(Box::as_ref).chain(awake).chain(asleep)
    }

    /// Of every queue, awake or not, in no useful order.
    pub fn summaries(&self) -> impl Iterator<Item = (&Object, Summary)> {
        let awake = self.queues().map(|queue| (&queue.object, Summary::of(&queue.lanes)));
        awake.chain(self.sleepers.objects().map(|(it, packed)| (it, packed.heading().summary)))
    }

    /// Of those queues, in order.
    pub fn queue_ids(&self, is_wanted: impl Fn(&Summary) -> bool) -> Vec<ObjectId> {
        let wanted = self.summaries().filter(|(_, summary)| is_wanted(summary));
        let mut ids: Vec<_> = wanted.map(|(object, _)| object.id).collect();
        ids.sort_unstable();
        ids
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.awake.values().map(Box::as_ref)
    }

    pub fn queues_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.awake.values_mut().map(Box::as_mut)
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.queues().flat_map(|queue| queue.lanes.values())
    }

    pub fn lane(&self, key: LaneKey) -> Option<&Lane> {
        self.queue(key.queue)?.lanes.get(&key.lane)
    }

    pub fn qmgr(&self) -> &Object {
        self.others.get(&QMGR_OBJECT).expect("it is made at IPL and never deleted")
    }

    pub fn has_deleted_objects(&self) -> bool {
        self.awake.len() + self.sleepers.count() + self.others.len() > self.lookups.objects
    }

    fn share_settings(&mut self, definition: &SharedDefinition) -> Rc<Settings> {
        let (own, shared) = (Settings::of(definition), &mut self.shared_settings);
        shared.iter().find(|it| ***it == own).cloned().unwrap_or_else(|| {
            shared.truncate(SHARED_SETTINGS_MAX - 1);
            shared.push_front(Rc::new(own));
            shared[0].clone()
        })
    }

    pub fn insert(&mut self, id: ObjectId, definition: Definition) {
        let definition = self.templates.share(definition);
        if let Some(queue) = self.register(id, definition) {
            self.add_awake(queue);
        }
    }

    fn add_awake(&mut self, mut queue: Box<Queue>) {
        queue.activity.note_change(self.tick);
        self.awake.insert(queue.id, queue);
        self.crowd.add(1);
    }

    /// A local queue is left for the caller to add, awake or asleep.
    fn register(&mut self, id: ObjectId, definition: SharedDefinition) -> Option<Box<Queue>> {
        assert!(self.object(id).is_none(), "an ID has one object");
        self.table.note_definition(id, &definition);
        let (settings, width) = (self.share_settings(&definition), Width::of(&definition));
        let object = Object::new(id, definition, settings);
        self.next_object = self.next_object.max(id.0 + 1);
        let names = self.names.entry(object.definition.kind.namespace()).or_default();
        names.entry(object.name.clone()).or_insert(id);
        self.lookups.add(&object);
        // A damaged volume may give the queue manager's ID to anything.
        if object.definition.kind == Kind::LocalQueue && id != QMGR_OBJECT {
            return Some(Box::new(Queue::new(object, width)));
        }
        self.others.insert(id, Box::new(object));
        None
    }

    /// Replaces an object's attributes, and returns its former settings.
    pub fn redefine(&mut self, id: ObjectId, definition: Definition) -> Option<Rc<Settings>> {
        let known = &self.object(id)?.definition;
        let attributes = definition.attributes;
        let definition = Definition { attributes, ..Definition::new(known.kind, &known.name) };
        let definition = self.templates.share(definition);
        let settings = self.share_settings(&definition);
        self.table.note_definition(id, &definition);
        self.change_object(id, |object| {
            object.definition = definition;
            core::mem::replace(&mut object.settings, settings)
        })
    }

    fn change_object<T>(
        &mut self,
        id: ObjectId,
        change: impl FnOnce(&mut Object) -> T,
    ) -> Option<T> {
        let object = match rouse(&mut self.awake, &mut self.sleepers, id) {
            Some(queue) => &mut queue.object,
            None => &mut **self.others.get_mut(&id)?,
        };
        self.lookups.remove(object);
        let outcome = change(object);
        self.lookups.add(object);
        Some(outcome)
    }

    /// A queue that `may_sleep` does so at once, unless a checkpoint has work to do on it.
    pub fn restore(&mut self, qccr: &PackedQccr, may_sleep: bool) {
        let queue = qccr.object;
        if let Some(new) = self.register(queue, qccr.definition.clone()) {
            let may_sleep = may_sleep && !qccr.is_deleted() && !is_private(&new.name);
            match may_sleep.then(|| self.heading_of(&new, &qccr.lanes)).flatten() {
                Some((summary, alarm)) => {
                    return self.sleepers.restore(new, summary, alarm, &qccr.lanes);
                }
                None => self.add_awake(new),
            }
        }
        let lanes = qccr.lanes.anchors().count();
        self.queue_mut(queue).into_iter().for_each(|queue| queue.lanes.reserve(lanes));
        for anchor in qccr.lanes.anchors() {
            self.restore_lane(queue, &anchor, qccr.lanes.backouts());
        }
        if qccr.is_deleted() {
            self.unname(queue);
            self.mark_changed(queue);
        }
    }

    /// The summary and alarm with which a queue that has these lanes can sleep.
    fn heading_of(&self, queue: &Object, lanes: &PackedLanes) -> Option<(Summary, WallTime)> {
        let (mut summary, mut alarm) = (Summary::default(), WallTime::NEVER);
        for anchor in lanes.anchors() {
            let lane = Lane::restore(queue.id, &anchor, lanes.backouts(), &self.volume);
            if lane.readiness(Instant::PAST) != Readiness::Ready {
                return None;
            }
            summary.add(&lane);
            alarm = alarm.min(lane.next_expiry());
        }
        // The monitor has something to tell the operator, and must see it once.
        let held = summary.depth + summary.delayed_messages;
        let is_full = self
            .lookups
            .limit_of(queue)
            .is_some_and(|(most, policy)| policy != FullPolicy::Page && summary.body_bytes >= most);
        let is_news = is_full || DepthAlarm::Quiet.at(held, &queue.settings) != DepthAlarm::Quiet;
        Some((summary, if is_news { WallTime::PAST } else { alarm }))
    }

    pub fn restore_lane(&mut self, queue: ObjectId, anchor: &LaneAnchor, backouts: &[BackoutSpan]) {
        let restored = Lane::restore(queue, anchor, backouts, &self.volume);
        self.change_lane(restored.key(), |lane| *lane = restored);
    }

    pub fn unname(&mut self, id: ObjectId) {
        let deleted = self.change_object(id, |object| {
            object.life = Life::Deleted;
            (object.definition.kind, object.name.clone())
        });
        let Some((kind, name)) = deleted else { return };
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
        let Some(&Object { life, .. }) = self.object(id) else { return };
        assert_eq!(life, Life::Deleted);
        self.others.remove(&id);
        let Some(queue) = self.awake.remove(&id) else { return };
        self.crowd.remove(queue.weight());
        for lane in queue.lanes.values() {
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
        let queue = rouse(&mut self.awake, &mut self.sleepers, key.queue)?;
        queue.activity.note_change(self.tick);
        let lanes = &mut *queue.lanes;
        let is_first = lanes.count() == 0;
        let lane = lanes.get_or_insert_with(key.lane, || {
            self.crowd.add(usize::from(!is_first));
            Lane::new(key, self.volume.origin(term))
        });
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
        object.passing_handles > 0 || self.counts(object.id).is_some_and(|it| it.is_in_use())
    }

    /// It unpacks no lane.
    pub fn counts(&self, id: ObjectId) -> Option<QueueCounts> {
        let awake = self.awake_queue(id).map(|queue| *queue.counts);
        awake.or_else(|| Some(self.sleepers.packed(id)?.counts()))
    }
}
