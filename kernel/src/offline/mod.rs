//! Tools that work on a whole volume.
//!
//! None of them writes to the volume that it reads. Each runs a dispatcher of its own and returns
//! when it is done.

mod verify;
mod walk;

use alloc::sync::Arc;
use alloc::task::Wake;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, Ordering};
use core::task::{Context, Poll, Waker};

pub use verify::{Finding, QueueSummary, Remnant, Report, verify};

use crate::ecb::Ecbs;

/// How far one stage of a tool has come, in records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub stage: &'static str,
    pub done: u64,
    pub total: u64,
}

/// Told of progress often; showing it is the caller's business.
pub type Watcher<'a> = &'a mut dyn FnMut(Progress);

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Turns the dispatcher until `work` is done. Unlike an ECB, `work` may borrow.
fn block_on<T>(ecbs: &Ecbs, work: impl Future<Output = T>) -> T {
    let woken = Arc::new(Woken::default());
    let (waker, mut work) = (Waker::from(woken.clone()), pin!(work));
    loop {
        if let Poll::Ready(outcome) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return outcome;
        }
        while !woken.0.swap(false, Ordering::Relaxed) {
            ecbs.turn();
        }
    }
}
