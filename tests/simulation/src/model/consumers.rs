//! Groups, a single active consumer and consumer priorities: who must not get a message, and who
//! surely could have.
//!
//! An ECB's leases are known exactly, so they bind every getter. What an AMQP client holds is known
//! only roughly, so it can excuse a getter and cannot convict one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use highbar_sim::MILLISECOND_NS;

use super::{Fate, Getter, Id, Message, Model, NEVER, Tick};
use crate::plan::GROUPS;

/// A consumer that has asked this lately is still waited for by those of a lower priority.
const PRIORITY_PATIENCE_NS: u64 = 900 * MILLISECOND_NS;

/// When it was attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerId(Tick);

/// A set of groups, in which the messages that have none count as one more.
#[derive(Clone, Copy, Default)]
pub(super) struct Groups(u16);

impl Groups {
    const ALL: Self = Self(u16::MAX);

    fn of(group: Option<u8>) -> Self {
        Self(1 << group.unwrap_or(GROUPS))
    }

    pub fn have(self, message: &Message) -> bool {
        self.0 & Self::of(message.draft.group).0 != 0
    }
}

struct Consumer {
    priority: i32,
    may_own: Groups,
    credit_until: Tick,
    /// When the get that it is making last found nothing.
    waiting_since: Tick,
}

#[derive(Default)]
pub(super) struct Sharing {
    consumers: BTreeMap<ConsumerId, Consumer>,
    last_departure: Tick,
    /// The single active one, if it is known, and since when.
    active: Option<(ConsumerId, Tick)>,
    /// What consumers hold, or may.
    out: BTreeSet<Id>,
    pub resting: Vec<Id>,
    /// When a message was last settled or back in its place: of each group, and of any.
    freed: [Tick; GROUPS as usize],
    last_freed: Tick,
}

impl Sharing {
    /// After each change to a message.
    pub fn review(&mut self, id: Id, message: &Message, now: Tick) {
        let is_removed = matches!(message.gone, Some((_, Fate::Removed)));
        if message.holder.is_some() && message.claims > 0 && !is_removed {
            self.out.insert(id);
        } else if self.out.remove(&id) {
            self.last_freed = now;
            if let Some(group) = message.draft.group {
                let freed = &mut self.freed[usize::from(group)];
                *freed = message.is_back_by(now).max(*freed);
            }
        }
    }
}

impl Model {
    pub fn attach(&mut self, queue: usize, priority: i32) -> ConsumerId {
        let id = ConsumerId(self.tick());
        self.simulator.trace(format_args!("model: {id:?} of priority {priority} joins {queue}"));
        // It takes the group of each message that it finds expired or owed a pause, and says nothing.
        let takes_silently = self.plan.has_expiry() || self.may_inherit_rests(queue);
        let may_own = if takes_silently { Groups::ALL } else { Groups::default() };
        let consumer = Consumer { priority, may_own, credit_until: 0, waiting_since: NEVER };
        self.queues[queue].sharing.consumers.insert(id, consumer);
        self.elect(queue);
        id
    }

    pub fn detach(&mut self, queue: usize, id: ConsumerId) {
        self.simulator.trace(format_args!("model: {id:?} leaves"));
        let (now, sharing) = (self.tick(), &mut self.queues[queue].sharing);
        sharing.consumers.remove(&id);
        sharing.active.take_if(|(active, _)| *active == id);
        sharing.last_departure = now;
        self.elect(queue);
    }

    /// Nobody knows just when the server sees an AMQP consumer come or go.
    fn elect(&mut self, queue: usize) {
        let sharing = &mut self.queues[queue].sharing;
        let first = sharing.consumers.iter().min_by_key(|(_, it)| Reverse(it.priority));
        let first = first.filter(|_| !self.plan.amqp).map(|(id, _)| (*id, self.clock));
        sharing.active = sharing.active.or(first);
    }

    fn consumer(&mut self, getter: Getter) -> Option<&mut Consumer> {
        self.queues[getter.queue].sharing.consumers.get_mut(&getter.consumer?)
    }

    pub fn note_credit(&mut self, getter: Getter, has_credit: bool) {
        let until = if has_credit { NEVER } else { self.tick() };
        if let Some(consumer) = self.consumer(getter) {
            (consumer.credit_until, consumer.waiting_since) = (until, NEVER);
        }
    }

    pub fn note_waiting(&mut self, getter: Getter) {
        if let Some(consumer) = self.consumer(getter).filter(|it| it.credit_until == NEVER) {
            consumer.waiting_since = getter.asked;
        }
    }

    /// It has had a message that the model will not hear of.
    pub fn note_unknown_get(&mut self, getter: Getter) {
        self.consumer(getter).into_iter().for_each(|it| it.may_own = Groups::ALL);
    }

    pub(super) fn forget_consumers(&mut self, queue: usize) {
        for id in std::mem::take(&mut self.queues[queue].sharing).out {
            self.messages[id.0 as usize].holder = None;
        }
    }

    /// Panics if the message should have gone to another consumer, or waited.
    pub(super) fn check_right(&mut self, getter: Getter, id: Id, is_lease: bool) {
        let (Some(own), group) = (getter.consumer, self.draft_of(id).group) else { return };
        let Some(consumer) = self.consumer(getter) else { return };
        consumer.may_own.0 |= Groups::of(group).0;
        let (priority, now) = (consumer.priority, self.clock);
        let messages = &self.messages;
        let resting = &mut self.queues[getter.queue].sharing.resting;
        resting.retain(|id| messages[id.0 as usize].rest.end > now);

        let super::Queue { sharing, plan, .. } = &self.queues[getter.queue];
        let is_kin = |other: &Message| group.is_some() && other.draft.group == group;
        let (mut has_neighbours, is_single) = (false, plan.has_single_consumer);
        for other_id in sharing.out.iter().filter(|_| is_single || group.is_some()) {
            let other = self.message(*other_id);
            if other.holder != Some(own) && other.locked < getter.asked && self.is_safe(other) {
                assert!(!is_single, "consumer: {id:?} and {other_id:?} are with two at once");
                assert!(!is_kin(other), "group: {id:?} and {other_id:?} are with two consumers");
                has_neighbours = true;
            }
        }
        for other_id in &sharing.resting {
            let other = self.message(*other_id);
            let holds_up = is_kin(other) && self.is_safe(other) && self.rests(other, getter);
            assert!(!holds_up, "group: {id:?} is delivered while {other_id:?} rests");
        }
        let is_standby =
            sharing.active.is_some_and(|(it, since)| it != own && since < getter.asked);
        assert!(!(is_single && is_standby), "consumer: {id:?} goes to a standby");
        // One that has passed over an expired message searches, and is not always waited for.
        if group.is_none() && !is_single && plan.expiry_queue.is_none() {
            let is_senior = |it: &Consumer| {
                it.priority > priority
                    && it.waiting_since < getter.asked
                    && now - it.waiting_since < PRIORITY_PATIENCE_NS
            };
            let is_early = sharing.consumers.values().any(is_senior);
            assert!(!is_early, "consumer: {id:?} goes past one of a higher priority");
        }

        let has_standbys = is_single && sharing.consumers.len() > 1;
        let outranks = sharing.consumers.values().any(|it| it.priority < priority);
        self.tally.add("gets beside another consumer's group", has_neighbours.into());
        self.tally.add("gets while a standby waited", has_standbys.into());
        self.tally.add("gets ahead of a lower priority", outranks.into());
        if is_lease {
            self.queues[getter.queue].sharing.active.get_or_insert((own, now));
        }
    }

    /// The groups that no other consumer can have kept from the getter since it asked.
    pub(super) fn open_groups(&self, getter: Getter, chosen: Option<Id>) -> Groups {
        let super::Queue { sharing, plan, .. } = &self.queues[getter.queue];
        let own = getter.consumer.filter(|_| self.plan.is_shared(getter.queue));
        let Some((own, consumer)) = own.and_then(|it| sharing.consumers.get_key_value(&it)) else {
            return Groups::ALL;
        };
        let in_order = chosen.map_or(Groups::default(), |id| Groups::of(self.draft_of(id).group));
        let others = || sharing.consumers.iter().filter(|(id, _)| *id != own).map(|(_, it)| it);
        let held = sharing.out.iter().map(|id| self.message(*id));
        let held = held.filter(|message| message.holder != Some(*own));
        // An expired message is held, and its group with it, until it has been moved.
        let may_divert = plan.expiry_queue.is_some();

        let is_active =
            sharing.active.is_some_and(|(it, since)| it == *own && since < getter.asked);
        let has_its_turn = (is_active || others().next().is_none())
            && !may_divert
            && sharing.last_freed < getter.asked
            && held.clone().next().is_none();
        if sharing.last_departure >= getter.asked
            || others().any(|it| it.priority > consumer.priority && it.credit_until >= getter.asked)
            || (plan.has_single_consumer && chosen.is_none() && !has_its_turn)
        {
            return in_order;
        }
        let is_late = |group: &u8| may_divert || sharing.freed[usize::from(*group)] >= getter.asked;
        let busy =
            held.map(|message| message.draft.group).chain((0..GROUPS).filter(is_late).map(Some));
        let barred = busy.map(Groups::of).chain(others().map(|it| it.may_own));
        Groups(!barred.fold(0, |all, it| all | it.0) | Groups::of(None).0 | in_order.0)
    }
}
