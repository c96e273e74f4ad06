//! When a queue may be keeping back a message that has failed too often.

use highbar_sim::SECOND_NS;

use super::{Id, Model, NEVER, Tick};

/// A message may rest from this failure on, for up to 10 s and a tick.
const FIRST_RESTING_FAILURE: u32 = 10;
const REST_NS: u64 = 12 * SECOND_NS;

#[derive(Default)]
pub(super) struct Rests {
    /// Each may have been blamed on a message that its client never saw.
    links_lost: u32,
    returns_max: u32,
    last_return: Tick,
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

    pub fn lose_link(&mut self, queue: usize) {
        self.queues[queue].rests.links_lost += 1;
    }

    /// After this, no message of the queue rests.
    pub fn rests_end(&self, queue: usize) -> Tick {
        let queue = &self.queues[queue];
        let Rests { links_lost, returns_max, last_return } = queue.rests;
        match returns_max + links_lost >= FIRST_RESTING_FAILURE {
            // The server hears of a connection's returns some time after the model does.
            true if queue.hidden_getters > 0 => NEVER,
            true => last_return.max(queue.last_hidden) + REST_NS,
            false => 0,
        }
    }
}
