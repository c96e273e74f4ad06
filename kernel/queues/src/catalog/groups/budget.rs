//! How much one queue, and all queues together, may remember of their groups.

use alloc::rc::Rc;
use core::cell::Cell;

/// Messages set aside, of all queues. One that comes back from a taker is set aside whatever the
/// limits.
const SET_ASIDE_SHARED: usize = 40_000;
/// Groups that keep their owners while none of their messages is out or waits. It is half of the
/// buckets, so that a taker that comes late still finds new groups free.
const REMEMBERED: Limit = Limit { each: 16_384, shared: 65_536 };
/// Groups that lag. One queue's may be all of its buckets.
const LAGGING: Limit = Limit { each: 32_768, shared: 49_152 };
/// A queue can have this much of each, whatever the others have.
pub const ASSURED: usize = 16;
/// When all queues together near their limit, each that has more than this should make room.
const FAIR_PART: usize = 1024;

#[derive(Clone, Copy)]
struct Limit {
    each: usize,
    shared: usize,
}

/// What all queues together have.
#[derive(Clone)]
pub struct GroupTotals([(Limit, Rc<Cell<usize>>); 3]);

impl GroupTotals {
    /// Given how many messages one queue may set aside.
    pub fn new(set_aside_max: usize) -> Self {
        let set_aside = Limit { each: set_aside_max, shared: SET_ASIDE_SHARED };
        Self([set_aside, REMEMBERED, LAGGING].map(|limit| (limit, Rc::default())))
    }

    /// A queue's parts of the messages set aside, the groups remembered and those that lag.
    pub(super) fn parts(&self) -> [Part; 3] {
        self.0.clone().map(|(limit, total)| Part { limit, total, own: 0 })
    }
}

/// One queue's part of a total. It is given back when dropped.
pub struct Part {
    limit: Limit,
    total: Rc<Cell<usize>>,
    own: usize,
}

impl Part {
    pub fn own(&self) -> usize {
        self.own
    }

    pub fn set(&mut self, own: usize) {
        self.total.update(|total| total - self.own + own);
        self.own = own;
    }

    pub fn room(&self) -> usize {
        let shared = self.limit.shared.saturating_sub(self.total.get());
        let room = self.limit.each.saturating_sub(self.own).min(shared);
        room.max(ASSURED.min(self.limit.each).saturating_sub(self.own))
    }

    pub fn crowds_others(&self) -> bool {
        self.total.get() > self.limit.shared * 7 / 8 && self.own > FAIR_PART
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.set(0);
    }
}
