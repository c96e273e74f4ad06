//! What a queue's status may show, and what follows from it.

use highbar_hal::Clock;
use highbar_kernel::qmgr::QueueStatus;

use super::{Message, Model, NEVER, Queue};

impl Model {
    /// Panics unless a queue can have this status. `None` if it is not defined.
    pub fn check_depth(&mut self, queue: usize, status: Option<QueueStatus>) {
        self.tick();
        let figures = |it: QueueStatus| (it.depth, it.delayed_messages, it.counts.uncommitted_puts);
        let (depth, delayed, uncommitted) = status.map(figures).unwrap_or_default();
        let Queue { live, plan, has_strays, .. } = &self.queues[queue];
        let is_counted = |message: &&Message| {
            let kept = message.claims == 0 || message.locked != NEVER;
            message.arrived && kept && self.is_safe(message)
        };
        let (name, mut sure, mut joined, mut not_due) = (&plan.name, 0, 0, 0);
        for message in live.iter().map(|id| self.message(*id)).filter(is_counted) {
            sure += 1;
            joined += u64::from(message.joined != NEVER);
            not_due += u64::from(!self.may_be_due(message));
        }
        // A nonpersistent message is in neither count while it is being moved.
        let (held, most) = (depth + delayed, live.len() as u64);
        let is_short = held + uncommitted < sure || depth < joined;
        if !self.excuses.is_harmed() {
            assert!(!is_short, "depth: {name} has {depth} and {delayed} delayed, not {sure}");
            assert!(delayed >= not_due, "early: {name} has {delayed} delayed, not {not_due}");
        }
        assert!(held <= most || *has_strays, "depth: {name} has {held}, not {most} at most");
        self.check_not_late(queue, delayed);
        if delayed + uncommitted == 0 {
            self.join_all(queue);
        }
    }

    /// Whether a queue of this depth must hold a message that has expired.
    pub fn holds_expired(&self, queue: usize, depth: u64) -> bool {
        let Queue { live, has_strays, .. } = &self.queues[queue];
        let now_ms = self.simulator.wall_ms();
        let may_live = live.iter().filter(|id| self.message(**id).latest_expiry_ms >= now_ms);
        !has_strays && depth > may_live.count() as u64
    }

    /// Every queue is empty. Panics if a message is not accounted for.
    pub fn check_drained(&mut self) {
        self.tick();
        for queue in 0..self.queues.len() {
            self.join_all(queue);
            for (.., id) in self.queues[queue].available.clone() {
                self.account_for(id, None);
            }
            self.queues[queue].live.iter().for_each(|id| self.check_moved(*id));
        }
    }
}
