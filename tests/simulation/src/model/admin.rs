//! What the administrator tells the model. Commands on one queue never overlap.

use highbar_kernel::qmgr::Definition;

use super::{Fate, Model, NEVER};

impl Model {
    pub fn definition(&self, queue: usize) -> Option<&Definition> {
        self.queues[queue].definition.as_ref()
    }

    /// `None` is a deletion.
    pub fn propose(&mut self, queue: usize, definition: Option<Definition>) {
        self.simulator.trace(format_args!("model: queue {queue} is to be {definition:?}"));
        self.queues[queue].proposed = Some(definition);
    }

    pub fn answer_proposal(&mut self, queue: usize, accepted: bool) {
        let queue = &mut self.queues[queue];
        if let Some(definition) = queue.proposed.take().filter(|_| accepted) {
            queue.definition = definition;
        }
    }

    /// A CLEAR, or a DELETE that may succeed.
    pub fn begin_purge(&mut self, queue: usize) {
        self.queues[queue].purging = Some(self.tick());
        for id in self.live(queue) {
            self.change(id, "may be cleared", |message, _| message.doubt = Some(NEVER));
        }
    }

    pub fn end_purge(&mut self, queue: usize, done: bool) {
        let started = self.queues[queue].purging.take().expect("a purge was begun");
        for id in self.live(queue) {
            if done && self.message(id).placed < started {
                self.end(id, Fate::Cleared);
            } else if self.message(id).claims == 0 {
                self.change(id, "may survive", |message, now| message.doubt = Some(now));
            }
        }
    }

    /// After an IPL, a queue is as last confirmed or as last proposed.
    pub fn check_definition(&mut self, index: usize, found: Option<Definition>, in_doubt: bool) {
        let queue = &mut self.queues[index];
        let as_proposed = queue.proposed.take().is_some_and(|proposed| proposed == found);
        let expected = std::mem::replace(&mut queue.definition, found);
        let (name, found) = (&queue.plan.name, &queue.definition);
        let explained = in_doubt || as_proposed || *found == expected;
        assert!(explained, "definition: {name} is {found:?}, not {expected:?}");
        if found.is_none() {
            for id in self.live(index) {
                match self.message(id).is_unborn() {
                    true => self.change(id, "may be lost", |it, now| it.doubt = Some(now)),
                    false => self.end(id, Fate::Cleared),
                }
            }
        }
    }
}
