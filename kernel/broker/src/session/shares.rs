//! What all connections share, divided so that none can take what another needs to make progress.

use alloc::rc::Rc;
use core::cell::Cell;

use super::limits::{self, Allowance, BATCH_BYTES_MAX};
use super::probation::SuspectSlot;
use crate::services::duplicates::Duplicates;

/// One connection's part of an [`Allowance`]. It is given back when dropped.
pub struct Share {
    pub(super) limit: Allowance,
    drawn_by_all: Rc<Cell<usize>>,
    held: usize,
}

impl Share {
    fn new(limit: Allowance) -> Self {
        Self { limit, drawn_by_all: Rc::default(), held: 0 }
    }

    pub fn another(&self) -> Self {
        Self { limit: self.limit, drawn_by_all: self.drawn_by_all.clone(), held: 0 }
    }

    fn drawn(&self) -> usize {
        self.held.saturating_sub(self.limit.assured)
    }

    fn undrawn(&self) -> usize {
        self.limit.shared.saturating_sub(self.drawn_by_all.get())
    }

    pub fn held(&self) -> usize {
        self.held
    }

    pub fn set(&mut self, held: usize) {
        let drawn_by_others = self.drawn_by_all.get() - self.drawn();
        self.held = held;
        self.drawn_by_all.set(drawn_by_others + self.drawn());
    }

    pub fn add(&mut self, more: usize) {
        self.set(self.held + more);
    }

    /// How much more this connection may take now.
    pub fn room(&self) -> usize {
        let available = self.limit.assured.saturating_sub(self.held) + self.undrawn();
        available.min(self.limit.each.saturating_sub(self.held))
    }

    /// Whether it is this connection's own limit that leaves it no room.
    pub fn is_at_own_limit(&self) -> bool {
        self.held >= self.limit.each
    }

    pub fn is_overdrawn(&self) -> bool {
        self.drawn_by_all.get() > self.limit.shared
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// One connection's part of everything.
pub struct Shares {
    pub link_groups: Share,
    pub links: Share,
    pub units_of_work: Share,
    pub unsettled: Share,
    pub replies: Share,
    pub buffer_bytes: Share,
    pub selector_bytes: Share,
    pub(super) duplicates: Duplicates,
    pub(super) suspect_slot: Rc<SuspectSlot>,
}

impl Default for Shares {
    fn default() -> Self {
        Self {
            link_groups: Share::new(limits::LINK_GROUPS),
            links: Share::new(limits::LINKS),
            units_of_work: Share::new(limits::UNITS_OF_WORK),
            unsettled: Share::new(limits::UNSETTLED),
            replies: Share::new(limits::REPLIES),
            buffer_bytes: Share::new(limits::BUFFER_BYTES),
            selector_bytes: Share::new(limits::SELECTOR_BYTES),
            duplicates: Duplicates::default(),
            suspect_slot: Rc::default(),
        }
    }
}

impl Shares {
    /// Empty shares of the same whole, for another connection.
    pub fn another(&self) -> Self {
        Self {
            link_groups: self.link_groups.another(),
            links: self.links.another(),
            units_of_work: self.units_of_work.another(),
            unsettled: self.unsettled.another(),
            replies: self.replies.another(),
            buffer_bytes: self.buffer_bytes.another(),
            selector_bytes: self.selector_bytes.another(),
            duplicates: self.duplicates.clone(),
            suspect_slot: self.suspect_slot.clone(),
        }
    }

    /// How much to read or to write at once. Any batch may get stuck in its buffer, so batches
    /// shrink with what is left, and it takes hundreds of stuck ones to use that up.
    pub fn batch_bytes(&self) -> usize {
        let Allowance { assured, shared, .. } = self.buffer_bytes.limit;
        (self.buffer_bytes.undrawn() / (shared / BATCH_BYTES_MAX)).max(assured / 2)
    }

    pub fn buffers_are_short(&self) -> bool {
        self.buffer_bytes.undrawn() < self.buffer_bytes.limit.shared / 8
    }

    pub fn holds_shared_buffers(&self) -> bool {
        self.buffer_bytes.drawn() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_connections_leave_another_its_assured_amount() {
        let mut first = Share::new(Allowance { assured: 2, each: 10, shared: 12 });
        let (mut second, third) = (first.another(), first.another());
        first.add(first.room());
        second.add(second.room());
        assert_eq!((first.held(), second.held(), third.room()), (10, 6, 2));
        drop(first);
        assert_eq!((second.room(), third.room()), (4, 10));
    }

    #[test]
    fn stuck_batches_never_outgrow_the_budget() {
        let whole = Shares::default();
        let mut stuck = alloc::vec::Vec::new();
        assert_eq!(whole.batch_bytes(), BATCH_BYTES_MAX);
        for _ in 0..crate::registry::CONNECTIONS_MAX {
            let mut shares = whole.another();
            shares.buffer_bytes.add(2 * shares.batch_bytes());
            stuck.push(shares);
        }
        assert!(whole.buffers_are_short());
        assert!(whole.buffer_bytes.drawn_by_all.get() <= limits::BUFFER_BYTES.shared);
    }
}
