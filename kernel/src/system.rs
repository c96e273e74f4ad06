//! What every ECB above the queue manager is given.

use core::task::{Poll, Waker};

use crate::console::Console;
use crate::ecb::Ecbs;
use crate::qmgr::Qmgr;

#[derive(Clone)]
pub struct System {
    pub ecbs: Ecbs,
    pub qmgr: Qmgr,
    pub console: Console,
}

impl System {
    /// Begins a clean stop. Client ECBs get a few seconds to end; then a checkpoint is taken.
    pub fn request_stop(&self) {
        self.ecbs.request_stop();
    }

    pub fn poll_stopping(&self, waker: &Waker) -> Poll<()> {
        self.ecbs.poll_stopping(waker)
    }
}
