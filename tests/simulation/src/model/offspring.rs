//! The messages that the queue manager makes of others: a copy for a stream queue, and a dead letter
//! for an expiry queue. Each is a message of the model's from the start, with its original's body.

use super::{Draft, Fate, Getter, Id, Message, Model};

/// What a message's fate says of its stream copy's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bond {
    /// Salvage may have kept either alone.
    Broken,
    /// The original may come without it.
    Optional,
    Required,
}

impl Message {
    /// A dead letter that may come at any time, or never.
    pub(super) fn is_unborn(&self) -> bool {
        self.is_dead_letter && !self.arrived
    }
}

impl Model {
    pub(super) fn draft_offspring(&mut self, id: Id) {
        let draft = Draft { time_to_live_ms: None, ..self.draft_of(id) };
        let plan = &self.plan.queues[draft.queue];
        let (stream, expiry_queue) = (plan.stream, plan.expiry_queue);
        let expiry_queue = expiry_queue.filter(|_| self.message(id).life_ms.is_some());
        if let Some(stream) = stream {
            let copy = self.add_message(Draft { queue: stream.queue, ..draft }, id, false);
            let bond = if stream.is_required { Bond::Required } else { Bond::Optional };
            self.messages[id.0 as usize].copy = Some((copy, bond));
        }
        if let Some(queue) = expiry_queue {
            let letter = self.add_message(Draft { queue, due_ms: None, ..draft }, id, true);
            self.messages[id.0 as usize].dead_letter = Some(letter);
        }
    }

    pub(super) fn offspring(&self, id: Id) -> impl Iterator<Item = Id> + use<> {
        let Message { copy, dead_letter, .. } = *self.message(id);
        copy.map(|(id, _)| id).into_iter().chain(dead_letter)
    }

    /// STRMMISS has not risen since before its put.
    pub fn require_copy(&mut self, id: Id) {
        self.messages[id.0 as usize].copy.iter_mut().for_each(|(_, bond)| *bond = Bond::Required);
    }

    /// The other of an original and its copy, and whether that is the original.
    fn partner(&self, id: Id) -> Option<(Id, Bond, bool)> {
        let original = self.message(id).original;
        match self.message(original).copy.filter(|(_, bond)| *bond != Bond::Broken)? {
            (copy, bond) if id == copy => Some((original, bond, true)),
            (copy, bond) => (id == original).then_some((copy, bond, false)),
        }
    }

    /// For a message that has just arrived.
    pub(super) fn confirm_partner(&mut self, id: Id) {
        match self.partner(id) {
            Some((original, _, true)) if !self.message(original).arrived => {
                let is_undone = matches!(
                    self.message(original).gone,
                    Some((_, Fate::Refused | Fate::BackedOut))
                );
                assert!(!is_undone, "atomicity: {id:?} is the copy of a put that never happened");
                self.learn_from_presence(original, 0);
                self.confirm(original);
            }
            Some((copy, Bond::Required, false)) => self.confirm(copy),
            _ => {}
        }
    }

    /// For a message whose put has been found not to have happened.
    pub(super) fn back_out_partner(&mut self, id: Id) {
        if let Some((partner, bond, is_original)) = self.partner(id)
            && (bond == Bond::Required || !is_original)
        {
            self.end(partner, Fate::BackedOut);
        }
    }

    /// For a message that has just met this fate.
    pub(super) fn end_offspring(&mut self, id: Id, fate: Fate) {
        match (fate, self.message(id).dead_letter) {
            (Fate::Refused | Fate::BackedOut, _) => {
                self.offspring(id).for_each(|it| self.end(it, fate));
            }
            (Fate::Removed | Fate::MissingAfterIpl, Some(letter)) => {
                let is_moved = matches!(self.message(id).gone, Some((_, Fate::Moved)));
                assert!(!is_moved, "expiry: {id:?} is both got and moved");
                self.end(letter, Fate::Forestalled);
            }
            _ => {}
        }
    }

    /// A getter has found a dead letter that nobody had seen.
    pub(super) fn learn_of_move(&mut self, letter: Id, asked: super::Tick) {
        let id = self.message(letter).original;
        let message = self.message(id);
        assert!(self.may_have_expired(message), "expiry: {id:?} is moved before its time");
        let is_got = matches!(message.gone, Some((_, Fate::Removed)));
        assert!(!is_got && message.locked == super::NEVER, "expiry: {id:?} is both got and moved");
        self.learn_from_presence(id, asked);
        self.confirm(id);
        self.end(id, Fate::Moved);
        self.tally.add("expired messages moved", 1);
    }

    /// What the expiry queue has refused. They stay on the dead-letter queue until it is cleared.
    pub fn find_refused(&mut self, queue: usize, letters: &[Id]) {
        for (index, id) in letters.iter().enumerate() {
            let is_known = matches!(self.message(*id).gone, Some((_, Fate::Diverted)));
            let is_twice =
                letters[..index].contains(id) || (self.message(*id).arrived && !is_known);
            assert!(!is_twice, "duplicate: {id:?} is a dead letter twice");
            if !is_known {
                let getter = Getter { asked: self.tick(), ..Getter::new(queue) };
                self.observe(getter, *id);
                self.end(*id, Fate::Diverted);
                self.tally.add("expired messages refused by their queue", 1);
            }
        }
    }

    /// For a message whose queue is empty, as is its expiry queue.
    pub(super) fn check_moved(&self, id: Id) {
        let message = self.message(id);
        let has_expired = message.arrived
            && message.claims == 0
            && message.doubt.is_none()
            && !self.excuses.is_harmed();
        let letter = message.dead_letter.map(|id| self.message(id));
        let is_lost = has_expired && letter.is_some_and(|it| it.is_unborn() && self.is_safe(it));
        assert!(!is_lost, "loss: {id:?} has expired, and never came to its expiry queue");
    }
}
