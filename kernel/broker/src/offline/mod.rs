//! Tools that work on a whole volume that no queue manager is using.
//!
//! None of them writes to the volume that it reads. Each runs a dispatcher of its own, and returns
//! when it is done.

mod dump;
mod loader;
mod restore;
mod salvage;
mod stream;
mod verify;

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::task::Wake;
use core::fmt;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, Ordering};
use core::task::{Context, Poll, Waker};

pub use dump::{Secret, describe_record, dump_map, dump_record, secret_in};
pub use loader::Loaded;
pub use restore::Restore;
pub use salvage::{SalvageReport, SalvagedQueue, salvage};
pub use stream::BackupReader;
pub use verify::{Finding, QueueSummary, Remnant, Report, verify};

use highbar_runtime::ecb::Ecbs;

/// Why a tool gave up, for the operator.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ToolError(pub String);

impl ToolError {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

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
