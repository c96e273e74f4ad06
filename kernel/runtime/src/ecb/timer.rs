//! Deadlines.

use alloc::collections::BTreeMap;
use core::cell::{Cell, RefCell};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::{Ecbs, race};

/// The deadline, then a serial number that tells equal deadlines apart.
type Key = (u64, u64);

#[derive(Default)]
pub struct Timers {
    armed: RefCell<BTreeMap<Key, Waker>>,
    serial: Cell<u64>,
}

impl Timers {
    pub fn next_deadline_ns(&self) -> u64 {
        self.armed.borrow().first_key_value().map_or(u64::MAX, |(key, _)| key.0)
    }

    pub fn fire(&self, now_ns: u64) {
        let mut armed = self.armed.borrow_mut();
        while let Some(timer) = armed.first_entry().filter(|timer| timer.key().0 <= now_ns) {
            timer.remove().wake();
        }
    }
}

/// Ready at its deadline. Dropping it cancels the timer.
pub struct Sleep {
    ecbs: Ecbs,
    key: Key,
}

impl Ecbs {
    pub fn sleep_until(&self, deadline_ns: u64) -> Sleep {
        let serial = self.0.timers.serial.replace(self.0.timers.serial.get() + 1);
        Sleep { ecbs: self.clone(), key: (deadline_ns, serial) }
    }

    pub fn sleep_for(&self, duration_ns: u64) -> Sleep {
        self.sleep_until(self.now_ns().saturating_add(duration_ns))
    }

    /// `None` if `work` has not ended in time. It is then dropped.
    pub async fn within<T>(&self, duration_ns: u64, work: impl Future<Output = T>) -> Option<T> {
        let limit = self.sleep_for(duration_ns);
        let time_out = async {
            limit.await;
            None
        };
        race(async { Some(work.await) }, time_out).await
    }
}

impl Sleep {
    pub fn deadline_ns(&self) -> u64 {
        self.key.0
    }

    pub fn poll_elapsed(&self, waker: &Waker) -> Poll<()> {
        if self.ecbs.now_ns() >= self.deadline_ns() {
            return Poll::Ready(());
        }
        let mut armed = self.ecbs.0.timers.armed.borrow_mut();
        armed.entry(self.key).or_insert_with(|| waker.clone()).clone_from(waker);
        Poll::Pending
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.poll_elapsed(context.waker())
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        self.ecbs.0.timers.armed.borrow_mut().remove(&self.key);
    }
}
