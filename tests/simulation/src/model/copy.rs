//! What a backup or a salvaged volume must, may and must not hold.

use std::collections::BTreeSet;

use super::offspring::Bond;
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
        let live = self.queues.iter().flat_map(|queue| &queue.live).copied();
        let lasts = |id: &Id| {
            let message = self.message(*id);
            message.draft.persistent && message.life_ms.is_none() && self.is_at_rest(message)
        };
        Snapshot { sure: live.filter(lasts).collect(), started: self.tick(), ended: NEVER }
    }

    pub fn end_snapshot(&mut self, snapshot: &mut Snapshot) {
        snapshot.ended = self.tick();
        snapshot.sure.retain(|id| self.is_at_rest(self.message(*id)));
    }

    /// Panics unless those that are not due by then can be among so many `delayed`.
    pub fn check_restored_delays(
        &mut self,
        snapshot: &Snapshot,
        queue: usize,
        delayed: u64,
        wall_ms: u64,
    ) {
        let drafts = snapshot.sure.iter().map(|id| self.draft_of(*id));
        let now_ms = Some(wall_ms.max(self.wall_high_ms));
        let least = drafts.filter(|it| it.queue == queue && it.due_ms > now_ms).count() as u64;
        assert!(delayed >= least, "backup: {delayed} are restored as delayed, not {least}");
        self.tally.add("delayed messages restored", least);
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
        // More of these may come while the queue is browsed.
        let found = Vec::from_iter(found.iter().filter(|id| !self.message(**id).is_dead_letter));
        for &[earlier, later] in found.array_windows() {
            let swapped = self.message(*later).surely_precedes(self.message(*earlier));
            assert!(!swapped, "backup: {earlier:?} is restored before {later:?}");
        }
    }

    /// Salvage takes messages from batches that were never finished, so whatever was unconfirmed
    /// stays in doubt. If the record of a removal may be lost, so does whatever was removed.
    /// `doubted` tells whether the report has possible duplicates for a queue of this name.
    pub fn salvaged(&mut self, removals_may_be_lost: bool, doubted: impl Fn(&str) -> bool) {
        let in_units: BTreeSet<Id> =
            std::mem::take(&mut self.units).into_values().flat_map(|work| work.gets).collect();
        for id in (0..self.messages.len() as u32).map(Id) {
            self.messages[id.0 as usize].copy.iter_mut().for_each(|(_, bond)| *bond = Bond::Broken);
            let message = self.message(id);
            let in_doubt = match message.gone {
                None => in_units.contains(&id),
                Some((_, Fate::Refused | Fate::Nonpersistent | Fate::Stray)) => false,
                Some(_) => removals_may_be_lost,
            };
            if in_doubt {
                self.revive(id);
            }
            let is_doubted = doubted(&self.queues[self.draft_of(id).queue].plan.name);
            self.review_move(id, removals_may_be_lost, is_doubted);
        }
    }

    /// A move is a put and a removal, of which salvage may have kept only the first. A sort moves
    /// a message at any time before it is due.
    fn review_move(&mut self, id: Id, removals_may_be_lost: bool, is_doubted: bool) {
        let message = self.message(id);
        if !self.queues[message.draft.queue].live.contains(&id) {
            return;
        }
        let may_have_expired = self.may_have_expired(message);
        let may_join = message.draft.due_ms.is_some()
            && (message.joined == NEVER || removals_may_be_lost)
            && (self.may_be_due(message) || may_have_expired || is_doubted);
        if !(may_join || (may_have_expired && message.dead_letter.is_some())) {
            let waits = message.draft.due_ms.is_some() && !self.may_be_due(message);
            return self.tally.add("delayed messages salvaged", waits.into());
        }
        for id in message.dead_letter.into_iter().chain([id]) {
            let queue = self.draft_of(id).queue;
            self.queues[queue].has_strays = true;
            self.change(id, Fate::Stray.name(), |it, now| it.gone = Some((now, Fate::Stray)));
        }
    }

    /// Damage has been done that can undo any confirmed work. What is delivered must still be
    /// something that was put, whole and on its own queue.
    pub fn doubt_everything(&mut self) {
        self.salvaged(true, |_| true);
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
