//! ECBs waiting for the same thing.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::future::poll_fn;
use core::task::{Poll, Waker};

use super::ECBS_MAX;

const UNTIDY_WAITERS_MAX: usize = 64;

/// Wakes in order of arrival. A waiter must check again what it waited for.
#[derive(Default)]
pub struct WaitList(RefCell<Vec<Waker>>);

impl WaitList {
    pub fn add(&self, waker: &Waker) {
        let mut wakers = self.0.borrow_mut();
        if wakers.last().is_some_and(|last| last.data() == waker.data()) {
            return;
        }
        // Searching on every add would cost the square of the number of connections.
        if wakers.len() >= UNTIDY_WAITERS_MAX && wakers.len() == wakers.capacity() {
            let mut seen = BTreeSet::new();
            wakers.retain(|waker| seen.insert(waker.data()));
            if wakers.len() > ECBS_MAX {
                // Some have ended. Those that have not will come back.
                wakers.drain(..).for_each(Waker::wake);
            }
            let len = wakers.len();
            wakers.reserve(len);
        }
        wakers.push(waker.clone());
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn wake_all(&self) {
        self.0.borrow_mut().drain(..).for_each(Waker::wake);
    }

    /// Lets the second waiter go first, so that rivals for one message take turns.
    pub fn wake_in_rotation(&self) {
        if let wakers @ [_, _, ..] = &mut self.0.borrow_mut()[..] {
            wakers.rotate_left(1);
        }
        self.wake_all();
    }

    /// Joins the list and returns `Pending`.
    pub fn wait<T>(&self, waker: &Waker) -> Poll<T> {
        self.add(waker);
        Poll::Pending
    }

    pub async fn until<T>(&self, mut outcome: impl FnMut() -> Option<T>) -> T {
        wait_for(|waker| outcome().map_or_else(|| self.wait(waker), Poll::Ready)).await
    }
}

/// Awaits one of the core's `poll` calls, which take a bare waker.
pub async fn wait_for<T>(mut poll: impl FnMut(&Waker) -> Poll<T>) -> T {
    poll_fn(|context| poll(context.waker())).await
}
