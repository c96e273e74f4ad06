//! Firing triggers, and warning the operator of a queue's depth.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::format;
use core::cell::{Cell, RefCell};
use core::task::{Poll, Waker};

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{LaneKey, ObjectId};

use crate::catalog::attribute::{INITQ, PROCESS, Settings, TriggerRule, TriggerType};
use crate::catalog::thresholds::{DepthAlarm, Occasion};
use crate::catalog::{Catalog, Life, Queue};
use crate::{Definition, Kind, Qmgr, Ticket};

/// A queue that has fired, with what its trigger message needs.
pub struct Trigger {
    pub queue: Definition,
    /// A transmission queue needs none.
    pub process: Option<Definition>,
    /// A depth trigger fires once, and must then be switched off.
    pub switches_off: bool,
}

#[derive(Default)]
pub struct Triggers {
    due: RefCell<BTreeSet<ObjectId>>,
    /// Queues that have got their first getter, which may be a trigger monitor.
    newly_open: RefCell<BTreeSet<ObjectId>>,
    /// Queues to look at once the gets before that ticket have left their depth.
    reviews: RefCell<VecDeque<(Ticket, ObjectId)>>,
    /// Spares a system without triggers a search on each open.
    any_defined: Cell<bool>,
    service: WaitList,
}

impl Triggers {
    pub fn note_defined(&self, settings: &Settings) {
        self.any_defined.update(|any| any || settings.trigger.is_some());
    }

    pub fn note_first_getter(&self, id: ObjectId) {
        if self.any_defined.get() {
            self.newly_open.borrow_mut().insert(id);
            self.service.wake_all();
        }
    }
}

fn fires(queue: &Queue, rule: TriggerRule, occasion: Occasion, interval_has_passed: bool) -> bool {
    let depth = queue.depth_from(rule.least_priority);
    let unserved = queue.counts.input_handles == 0;
    match (rule.kind, occasion) {
        (_, Occasion::Arrival { priority }) if priority < rule.least_priority => false,
        (TriggerType::Every, Occasion::Arrival { .. }) => true,
        (TriggerType::First, Occasion::Arrival { .. }) => {
            unserved && (depth == 1 || queue.triggering.first_has_expired || interval_has_passed)
        }
        (TriggerType::First | TriggerType::Every, Occasion::Review) => unserved && depth > 0,
        (TriggerType::Depth, _) => unserved && depth >= rule.depth && !queue.triggering.is_spent,
    }
}

impl Qmgr {
    /// How many of a queue's messages have at least this priority.
    pub fn depth_from_priority(&self, name: &str, least_priority: u8) -> u64 {
        self.with_queue(name, |queue| queue.depth_from(least_priority)).unwrap_or(0)
    }

    /// Puts that were filed directly come with no header.
    #[inline]
    pub(crate) fn consider_arrival(
        &self,
        catalog: &mut Catalog,
        key: LaneKey,
        header: Option<&MessageHeader>,
    ) {
        if !self.0.triggers.any_defined.get() || key.lane.is_waiting() {
            return;
        }
        let priority = key.lane.priority();
        if header.is_none_or(|header| header.put_time() < header.expiry()) {
            self.consider_trigger(catalog, key.queue, Occasion::Arrival { priority });
        } else if let Some(queue) = catalog.queue_mut(key.queue) {
            let is_first = |rule: TriggerRule| queue.depth_from(rule.least_priority) <= 1;
            queue.triggering.first_has_expired |= queue.settings.trigger.is_some_and(is_first);
        }
    }

    pub(crate) fn consider_trigger(&self, catalog: &mut Catalog, id: ObjectId, occasion: Occasion) {
        if !self.0.triggers.any_defined.get() || self.is_copy() {
            return;
        }
        let (now, interval) = (self.0.ecbs.now(), catalog.qmgr().settings.trigger_interval);
        let Some(queue) = catalog.queue_mut(id) else { return };
        let interval_has_passed = now - queue.triggering.fired >= interval;
        let Some(rule) = queue.settings.trigger else { return };
        if queue.settings.get_enabled && fires(queue, rule, occasion, interval_has_passed) {
            queue.triggering.fire(rule.kind, occasion, now);
            self.0.triggers.due.borrow_mut().insert(id);
            self.0.triggers.service.wake_all();
        }
    }

    pub(crate) fn review_trigger_later(&self, id: ObjectId) {
        self.0.triggers.reviews.borrow_mut().push_back((self.0.commits.last_ticket(), id));
        self.0.triggers.service.wake_all();
    }

    /// A trigger that fires while no monitor has its INITQ open is dropped. The queue is looked at
    /// again when one opens it.
    pub fn poll_trigger(&self, waker: &Waker) -> Poll<Trigger> {
        let (triggers, catalog) = (&self.0.triggers, &mut *self.0.catalog.borrow_mut());
        for initq in triggers.newly_open.take().into_iter().filter_map(|id| catalog.object(id)) {
            let is_monitored = |id: &ObjectId| {
                catalog.object(*id).is_some_and(|it| it.definition.text(INITQ) == Some(&initq.name))
            };
            let monitored = catalog.lookups.triggered_through(&initq.name).filter(is_monitored);
            monitored.for_each(|id| self.review_trigger_later(id));
        }
        // One INITQ may serve every queue, and each that is looked at wakes.
        let poll_room = |catalog: &Catalog, id| match catalog.awake_queue(id) {
            Some(_) => Poll::Ready(()),
            None => self.poll_awake_room(waker),
        };
        while let Some((ticket, id)) = { triggers.reviews.borrow().front().copied() }
            && self.poll_ticket(ticket, waker).is_ready()
            && poll_room(catalog, id).is_ready()
        {
            triggers.reviews.borrow_mut().pop_front();
            self.consider_trigger(catalog, id, Occasion::Review);
        }
        while let Some(id) = { triggers.due.borrow().first().copied() }
            && poll_room(catalog, id).is_ready()
        {
            triggers.due.borrow_mut().remove(&id);
            let trigger = catalog.queue(id).and_then(|queue| trigger_of(catalog, queue));
            let Some(queue) = catalog.queue_mut(id) else { continue };
            let left = core::mem::take(&mut queue.triggering.due).saturating_sub(1);
            let Some(trigger) = trigger else { continue };
            (queue.triggering.due, queue.triggering.is_spent) = (left, trigger.switches_off);
            if left > 0 {
                triggers.due.borrow_mut().insert(id);
            }
            return Poll::Ready(trigger);
        }
        triggers.service.wait(waker)
    }

    fn is_counted_twice(&self, queue: &Queue, alarm: DepthAlarm) -> bool {
        let least = queue.held_messages().saturating_sub(self.moves_under_way(queue.id));
        alarm > queue.depth_alarm.at(least, &queue.settings)
    }

    pub(crate) fn review_depth(&self, queue: &mut Queue) {
        let (name, depth, depth_max) =
            (&queue.name, queue.held_messages(), queue.settings.depth_max);
        let alarm = queue.depth_alarm.at(depth, &queue.settings);
        let (id, state) = match alarm {
            _ if alarm == queue.depth_alarm => return,
            // A delayed message counts twice between its copy and its removal.
            _ if self.is_counted_twice(queue, alarm) => return,
            DepthAlarm::Quiet => (id!("HBAR0404I"), "is down to QDEPTHLO"),
            DepthAlarm::High => (id!("HBAR0402W"), "has reached QDEPTHHI"),
            DepthAlarm::Full => (id!("HBAR0403W"), "is full"),
        };
        let text = format!("queue {name} {state}: depth {depth} of {depth_max}");
        self.0.console.say_of_queue(id, name, text);
        queue.depth_alarm = alarm;
    }
}

fn initiation_queue<'a>(catalog: &'a Catalog, queue: &Queue) -> Option<&'a Queue> {
    queue.settings.trigger?;
    catalog.find_queue(queue.definition.text(INITQ)?)
}

fn trigger_of(catalog: &Catalog, queue: &Queue) -> Option<Trigger> {
    let initq = initiation_queue(catalog, queue).filter(|initq| initq.counts.input_handles > 0)?;
    // Trigger messages that fired triggers could go round for ever.
    if initq.settings.trigger.is_some() || queue.life != Life::Defined {
        return None;
    }
    let process = queue.definition.text(PROCESS).and_then(|name| catalog.find(Kind::Process, name));
    (process.is_some() || queue.settings.is_transmission_queue).then(|| Trigger {
        queue: queue.definition.to_definition(),
        process: process.map(|process| process.definition.to_definition()),
        switches_off: queue.settings.trigger.is_some_and(|rule| rule.kind == TriggerType::Depth),
    })
}
