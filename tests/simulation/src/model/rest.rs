//! When a queue is keeping back a message that has failed, and when it may be.

use highbar_hal::Clock;
use highbar_sim::{MILLISECOND_NS, SECOND_NS};

use super::{Getter, Id, Message, Model, NEVER, Tick};

/// With no BODELAY, a message may rest from this failure on, for up to 10 s and a tick.
const FIRST_RESTING_FAILURE: u32 = 10;
const REST_NS: u64 = 12 * SECOND_NS;
/// How far the end of a pause may be from its time.
const EARLY_NS_MAX: u64 = MILLISECOND_NS;
const LATE_NS_MAX: u64 = 50 * MILLISECOND_NS;

#[derive(Default)]
pub(super) struct Rests {
    /// Each may have been blamed on a message that its client never saw.
    links_lost: u32,
    returns_max: u32,
    last_return: Tick,
    /// By then, any pause from before the last IPL is over.
    inherited_end: Tick,
}

impl Message {
    /// When a message that has just been given back is surely in its place.
    pub(super) fn is_back_by(&self, now: Tick) -> Tick {
        if self.rest.is_empty() { now } else { now.max(self.rest.end + LATE_NS_MAX) }
    }
}

impl Model {
    pub(super) fn note_return(&mut self, id: Id) {
        let message = &mut self.messages[id.0 as usize];
        message.returns += 1;
        let rests = &mut self.queues[message.draft.queue].rests;
        rests.returns_max = rests.returns_max.max(message.returns);
        if message.returns + rests.links_lost >= FIRST_RESTING_FAILURE {
            rests.last_return = self.clock;
        }
    }

    /// For a message that an ECB has backed out for this time.
    pub(super) fn begin_pause(&mut self, id: Id, backouts: u32) {
        let message = &mut self.messages[id.0 as usize];
        let queue = &mut self.queues[message.draft.queue];
        if let Some(pause) = queue.plan.pause {
            message.rest = self.clock..self.clock + pause.after_ns(backouts);
            queue.sharing.resting.push(id);
        }
    }

    /// Whether it has surely rested ever since the getter asked.
    pub(super) fn rests(&self, message: &Message, getter: Getter) -> bool {
        message.rest.start < getter.asked && self.clock + EARLY_NS_MAX < message.rest.end
    }

    pub(super) fn inherit_rests(&mut self, queue: usize) {
        let set_back_ns = (self.wall_high_ms - self.simulator.wall_ms()) * MILLISECOND_NS;
        let super::Queue { plan, rests, .. } = &mut self.queues[queue];
        if let Some(pause) = plan.pause.filter(|_| rests.returns_max > 0 || self.plan.amqp) {
            rests.inherited_end = self.clock + set_back_ns + pause.after_ns(u32::MAX) + LATE_NS_MAX;
        }
    }

    pub(super) fn may_inherit_rests(&self, queue: usize) -> bool {
        self.clock < self.queues[queue].rests.inherited_end
    }

    pub fn lose_link(&mut self, queue: usize) {
        self.queues[queue].rests.links_lost += 1;
    }

    /// After this, only those messages of the queue rest whose pauses the model knows.
    pub fn rests_end(&self, queue: usize) -> Tick {
        let queue = &self.queues[queue];
        let Rests { links_lost, returns_max, last_return, inherited_end } = queue.rests;
        let rest_ns = match queue.plan.pause {
            _ if returns_max + links_lost >= FIRST_RESTING_FAILURE => REST_NS,
            Some(pause) if self.plan.amqp => pause.after_ns(u32::MAX) + LATE_NS_MAX,
            _ => return inherited_end,
        };
        // The server hears of a connection's returns some time after the model does.
        let last =
            if queue.hidden_getters > 0 { NEVER } else { last_return.max(queue.last_hidden) };
        inherited_end.max(last.saturating_add(rest_ns))
    }
}
