//! When a queue's trigger fires, and when its depth deserves a warning.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::format;
use core::cell::{Cell, RefCell};
use core::task::{Poll, Waker};

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::ObjectId;

use super::attribute::{INITQ, PROCESS, TriggerType};
use super::catalog::Catalog;
use super::object::{Life, Object};
use super::{Definition, Kind, Qmgr, Ticket};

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
    pub any_defined: Cell<bool>,
    service: WaitList,
}

/// What may set a trigger off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Arrival {
        priority: u8,
    },
    /// Triggering was switched on, the last getter left, or a trigger monitor started.
    Review,
}

fn depth_from(queue: &Object, least_priority: u8) -> u64 {
    let lanes = queue.lanes.iter().filter(|(id, _)| id.priority() >= least_priority);
    lanes.map(|(_, lane)| lane.depth()).sum()
}

fn fires(queue: &Object, occasion: Occasion, interval_has_passed: bool) -> bool {
    let Some(rule) = queue.settings.trigger.filter(|_| queue.settings.get_enabled) else {
        return false;
    };
    let depth = depth_from(queue, rule.least_priority);
    let unserved = queue.counts.input_handles == 0;
    match (rule.kind, occasion) {
        (_, Occasion::Arrival { priority }) if priority < rule.least_priority => false,
        (TriggerType::Every, Occasion::Arrival { .. }) => true,
        (TriggerType::First, Occasion::Arrival { .. }) => {
            unserved && (depth == 1 || interval_has_passed)
        }
        (TriggerType::First | TriggerType::Every, Occasion::Review) => unserved && depth > 0,
        (TriggerType::Depth, _) => unserved && depth >= rule.depth && !queue.depth_trigger_spent,
    }
}

impl Qmgr {
    /// How many of a queue's messages have at least this priority.
    pub fn depth_from_priority(&self, name: &str, least_priority: u8) -> u64 {
        let catalog = self.0.catalog.borrow();
        catalog.find(super::Kind::LocalQueue, name).map_or(0, |it| depth_from(it, least_priority))
    }

    pub(super) fn consider_trigger(&self, catalog: &mut Catalog, id: ObjectId, occasion: Occasion) {
        if !self.0.triggers.any_defined.get() || self.is_passive() {
            return;
        }
        let (now_ns, interval_ms) =
            (self.0.ecbs.now_ns(), catalog.qmgr().settings.trigger_interval_ms);
        let Some(queue) = catalog.get_mut(id) else { return };
        let interval_has_passed = (now_ns - queue.triggered_ns) / 1_000_000 >= interval_ms;
        if fires(queue, occasion, interval_has_passed) {
            let is_every =
                queue.settings.trigger.is_some_and(|rule| rule.kind == TriggerType::Every);
            queue.triggers_due = if is_every && occasion != Occasion::Review {
                queue.triggers_due + 1
            } else {
                queue.triggers_due.max(1)
            };
            queue.triggered_ns = now_ns;
            self.0.triggers.due.borrow_mut().insert(id);
            self.0.triggers.service.wake_all();
        }
    }

    pub(super) fn review_trigger_later(&self, id: ObjectId) {
        self.0.triggers.reviews.borrow_mut().push_back((self.0.commits.last_ticket(), id));
        self.0.triggers.service.wake_all();
    }

    pub(super) fn note_first_getter(&self, id: ObjectId) {
        if self.0.triggers.any_defined.get() {
            self.0.triggers.newly_open.borrow_mut().insert(id);
            self.0.triggers.service.wake_all();
        }
    }

    /// A trigger that fires while no monitor has its INITQ open is dropped. The queue is looked at
    /// again when one opens it.
    pub fn poll_trigger(&self, waker: &Waker) -> Poll<Trigger> {
        let (triggers, catalog) = (&self.0.triggers, &mut *self.0.catalog.borrow_mut());
        let newly_open = triggers.newly_open.take();
        if !newly_open.is_empty() {
            let is_monitored = |queue: &&Object| {
                initiation_queue(catalog, queue).is_some_and(|initq| newly_open.contains(&initq.id))
            };
            catalog
                .iter()
                .filter(is_monitored)
                .for_each(|queue| self.review_trigger_later(queue.id));
        }
        let is_due = |(ticket, _): &mut (Ticket, _)| self.poll_ticket(*ticket, waker).is_ready();
        while let Some((_, id)) = { triggers.reviews.borrow_mut().pop_front_if(is_due) } {
            self.consider_trigger(catalog, id, Occasion::Review);
        }
        while let Some(id) = { triggers.due.borrow_mut().pop_first() } {
            let trigger = catalog.get(id).and_then(|queue| trigger_of(catalog, queue));
            let Some(queue) = catalog.get_mut(id) else { continue };
            let left = core::mem::take(&mut queue.triggers_due).saturating_sub(1);
            let Some(trigger) = trigger else { continue };
            (queue.triggers_due, queue.depth_trigger_spent) = (left, trigger.switches_off);
            if left > 0 {
                triggers.due.borrow_mut().insert(id);
            }
            return Poll::Ready(trigger);
        }
        triggers.service.wait(waker)
    }

    /// Warns once at QDEPTHHI and once at MAXDEPTH, and again only after QDEPTHLO.
    pub(super) fn review_depth(&self, queue: &mut Object) {
        let (settings, name) = (&queue.settings, &queue.name);
        let (depth, depth_max) = (queue.depth(), settings.depth_max);
        let percent = |percent: u64| depth_max.saturating_mul(percent).div_ceil(100);
        if settings.high_percent == 0 || depth_max == 0 {
            return;
        }
        let high = percent(settings.high_percent);
        let level = if depth >= depth_max { 2 } else { u8::from(depth >= high) };
        if level > queue.depth_alarm {
            let (id, state) = if level == 2 {
                ("HBAR0403W", "is full")
            } else {
                ("HBAR0402W", "has reached QDEPTHHI")
            };
            self.0.console.say(id, format!("queue {name} {state}: depth {depth} of {depth_max}"));
            queue.depth_alarm = level;
        } else if queue.depth_alarm > 0 && depth <= percent(settings.low_percent).min(high - 1) {
            self.0.console.say(
                "HBAR0404I",
                format!("queue {name} is down to QDEPTHLO: depth {depth} of {depth_max}"),
            );
            queue.depth_alarm = 0;
        }
    }
}

fn initiation_queue<'a>(catalog: &'a Catalog, queue: &Object) -> Option<&'a Object> {
    queue.settings.trigger?;
    let initq = catalog.find(Kind::LocalQueue, queue.definition.text(INITQ)?);
    initq.filter(|initq| initq.definition.kind == Kind::LocalQueue)
}

fn trigger_of(catalog: &Catalog, queue: &Object) -> Option<Trigger> {
    let initq = initiation_queue(catalog, queue).filter(|initq| initq.counts.input_handles > 0)?;
    // Trigger messages that fired triggers could go round for ever.
    if initq.settings.trigger.is_some() || queue.life != Life::Defined {
        return None;
    }
    let process = queue.definition.text(PROCESS).and_then(|name| catalog.find(Kind::Process, name));
    (process.is_some() || queue.settings.is_transmission_queue).then(|| Trigger {
        queue: queue.definition.clone(),
        process: process.map(|process| process.definition.clone()),
        switches_off: queue.settings.trigger.is_some_and(|rule| rule.kind == TriggerType::Depth),
    })
}
