//! Delayed messages: never early, in order of due time, and late only for a reason.

use highbar_hal::Clock;
use highbar_sim::MILLISECOND_NS;

use super::{Getter, Id, Message, Model, NEVER, Tick};

/// A move may wait for memory, and so for several checkpoints.
const LATE_IOS_MAX: u64 = 5000;
const LATE_NS_MAX: u64 = 100 * MILLISECOND_NS;

impl Model {
    /// The wall clock may be set back, but what has joined its queue stays there.
    pub(super) fn may_be_due(&self, message: &Message) -> bool {
        message.draft.due_ms.is_none_or(|due_ms| due_ms <= self.wall_high_ms)
    }

    pub fn last_due_ms(&self) -> u64 {
        self.messages.iter().filter_map(|message| message.draft.due_ms).max().unwrap_or(0)
    }

    fn join(&mut self, id: Id) {
        self.change(id, "has joined its queue", |message, now| message.joined = now);
    }

    /// The queue has no delayed message, and none on its way.
    pub(super) fn join_all(&mut self, queue: usize) {
        for (_, id) in self.queues[queue].waiting.clone() {
            if self.message(id).placed != NEVER {
                self.join(id);
            }
        }
    }

    /// Those that were due before the one that a getter has had must have joined ahead of it. After
    /// an IPL some may not have been found yet, so it holds only for those that were put since.
    pub(super) fn check_turn(&mut self, getter: Getter, chosen: Id) {
        let Message { draft, has_waited: true, place, .. } = *self.message(chosen) else { return };
        let waiting = &self.queues[getter.queue].waiting;
        let earlier = waiting.range(..(draft.due_ms.unwrap_or(0), Id(0))).map(|(_, id)| *id);
        let is_known = |id: &Id| {
            let message = self.message(*id);
            message.has_waited && message.offered > self.last_outage
        };
        let (earlier, open) =
            (Vec::from_iter(earlier.filter(is_known)), self.open_groups(getter, Some(chosen)));
        for id in earlier {
            self.join(id);
            let message = self.message(id);
            let is_passed = message.available != NEVER && message.place >= place;
            if is_passed && getter.wants(message) && open.have(message) && self.sees_all(getter) {
                self.account_for(id, Some(chosen));
            }
        }
    }

    /// Panics if more are delayed than can be, in a life that nothing troubles.
    pub(super) fn check_not_late(&mut self, queue: usize, delayed: u64) {
        let disk = self.plan.disk;
        let late_ns = LATE_NS_MAX + LATE_IOS_MAX * disk.latency_ns * (1 + disk.slow_percent);
        let is_recent = |tick: Tick| tick.saturating_add(late_ns) > self.clock;
        let super::Queue { waiting, has_strays, plan, .. } = &self.queues[queue];
        if is_recent(self.calm_since) || *has_strays || waiting.is_empty() {
            return;
        }
        let overdue_ms = self.simulator.wall_ms() - late_ns / MILLISECOND_NS;
        let may_wait =
            |(due_ms, id): &&(u64, Id)| *due_ms > overdue_ms || is_recent(self.message(*id).placed);
        let most = waiting.iter().filter(may_wait).count();
        assert!(delayed <= most as u64, "late: {} has {delayed} delayed, not {most}", plan.name);
        self.tally.add("delayed messages found on time", (waiting.len() - most) as u64);
    }
}
