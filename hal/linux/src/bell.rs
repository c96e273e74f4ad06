//! How other threads get the dispatcher's attention, at no system call unless it sleeps.

use std::io;
use std::sync::atomic::{AtomicU8, Ordering};

use mio::{Registry, Token, Waker};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const RUNG: u8 = 2;

pub struct Bell {
    state: AtomicU8,
    waker: Waker,
}

impl Bell {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        Ok(Self { state: AtomicU8::new(AWAKE), waker: Waker::new(registry, token)? })
    }

    /// Call it after putting the news where the dispatcher will look.
    pub fn ring(&self) {
        if self.state.swap(RUNG, Ordering::AcqRel) == ASLEEP {
            self.waker.wake().expect("a write to our own eventfd");
        }
    }

    /// False if there is news already. If true, the next ring interrupts `epoll`.
    pub fn may_sleep(&self) -> bool {
        self.state.compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    /// Whether it has rung since the last call. Look for the news afterwards.
    pub fn answer(&self) -> bool {
        self.state.swap(AWAKE, Ordering::AcqRel) == RUNG
    }
}
