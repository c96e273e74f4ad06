//! What a backup or a salvaged volume must, may and must not hold.

use std::collections::BTreeSet;

use super::{Fate, Id, Model, NEVER, Tick};

/// A backup is of some moment between these two.
pub struct Snapshot {
    started: Tick,
    ended: Tick,
    /// On their queues all that while.
    sure: Vec<Id>,
}

impl Model {
    pub fn begin_snapshot(&mut self) -> Snapshot {
        let available = self.queues.iter().flat_map(|queue| &queue.available).map(|(.., id)| *id);
        let lasts =
            |id: &Id| self.draft_of(*id).persistent && self.draft_of(*id).time_to_live_ms.is_none();
        Snapshot { sure: available.filter(lasts).collect(), started: self.tick(), ended: NEVER }
    }

    pub fn end_snapshot(&mut self, snapshot: &mut Snapshot) {
        snapshot.ended = self.tick();
        snapshot.sure.retain(|id| self.message(*id).available != NEVER);
    }

    pub fn check_restored(&self, snapshot: &Snapshot, queue: usize, found: &[Id]) {
        let distinct: BTreeSet<_> = found.iter().collect();
        assert!(distinct.len() == found.len(), "backup: a message is restored twice");
        for id in snapshot.sure.iter().filter(|id| self.draft_of(**id).queue == queue) {
            assert!(distinct.contains(id), "backup: {id:?} is missing");
        }
        for id in found {
            let message = self.message(*id);
            let possible = message.draft.persistent
                && message.draft.queue == queue
                && message.offered < snapshot.ended
                && message.gone.is_none_or(|(when, _)| when > snapshot.started);
            assert!(possible, "backup: {id:?} was not on its queue then");
        }
        for [earlier, later] in found.array_windows() {
            let swapped = self.message(*later).surely_precedes(self.message(*earlier));
            assert!(!swapped, "backup: {earlier:?} is restored before {later:?}");
        }
    }

    /// Salvage takes messages from batches that were never finished, so whatever was unconfirmed
    /// stays in doubt. If the record of a removal may be lost, so does whatever was removed.
    pub fn salvaged(&mut self, removals_may_be_lost: bool) {
        let in_units: BTreeSet<Id> =
            std::mem::take(&mut self.units).into_values().flat_map(|work| work.gets).collect();
        for id in (0..self.messages.len() as u32).map(Id) {
            let message = self.message(id);
            let in_doubt = match message.gone {
                None => in_units.contains(&id),
                Some((_, Fate::Refused | Fate::Nonpersistent)) => false,
                Some(_) => removals_may_be_lost,
            };
            if in_doubt {
                self.revive(id);
            }
        }
    }

    /// Damage has been done that can undo any confirmed work. What is delivered must still be
    /// something that was put, whole and on its own queue.
    pub fn doubt_everything(&mut self) {
        self.salvaged(true);
        for queue in 0..self.queues.len() {
            self.live(queue).into_iter().for_each(|id| self.revive(id));
        }
    }

    fn revive(&mut self, id: Id) {
        let message = self.message(id);
        if message.draft.persistent && message.offered != NEVER {
            let queue = message.draft.queue;
            self.queues[queue].live.insert(id);
            self.change(id, "is in doubt", |message, now| {
                (message.gone, message.doubt, message.claims) = (None, Some(now), 0);
                (message.locked, message.backouts_min) = (NEVER, 0);
            });
        }
    }
}
