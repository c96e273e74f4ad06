//! The ready lists, and the wakers that feed them.
//!
//! There is one thread. The atomics are here only because a `Waker` must be `Sync`.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::task::Wake;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

/// ECB slots, first in, first out. It cannot overflow, as a slot is on it at most once.
pub struct ReadyList {
    ring: Box<[AtomicU32]>,
    first: AtomicUsize,
    len: AtomicUsize,
}

impl ReadyList {
    pub fn new(slots: usize) -> Self {
        let ring = (0..slots).map(|_| AtomicU32::new(0)).collect();
        Self { ring, first: AtomicUsize::new(0), len: AtomicUsize::new(0) }
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    fn push(&self, slot: u32) {
        let len = self.len();
        assert!(len < self.ring.len());
        self.ring[(self.first.load(Relaxed) + len) % self.ring.len()].store(slot, Relaxed);
        self.len.store(len + 1, Relaxed);
    }

    pub fn pop(&self) -> u32 {
        let (first, len) = (self.first.load(Relaxed), self.len());
        assert!(len > 0);
        self.first.store((first + 1) % self.ring.len(), Relaxed);
        self.len.store(len - 1, Relaxed);
        self.ring[first].load(Relaxed)
    }
}

pub struct Signal {
    slot: u32,
    list: Arc<ReadyList>,
    raised: AtomicBool,
}

impl Signal {
    pub fn new(slot: u32, list: Arc<ReadyList>) -> Self {
        Self { slot, list, raised: AtomicBool::new(false) }
    }

    pub fn rearm(&self) {
        self.raised.store(false, Relaxed);
    }

    /// Ignores wakes until it is rearmed. Returns whether it had been raised already.
    pub fn silence(&self) -> bool {
        let raised = self.raised.load(Relaxed);
        self.raised.store(true, Relaxed);
        raised
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.silence() {
            self.list.push(self.slot);
        }
    }
}
