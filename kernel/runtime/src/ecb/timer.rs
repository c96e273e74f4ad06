//! Deadlines.

use alloc::collections::BTreeMap;
use core::cell::{Cell, RefCell};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::{Duration, Ecbs, Instant, race};

/// The deadline, then a serial number that tells equal deadlines apart.
type Key = (Instant, u64);

#[derive(Default)]
pub struct Timers {
    armed: RefCell<BTreeMap<Key, Waker>>,
    serial: Cell<u64>,
}

impl Timers {
    pub fn next_deadline(&self) -> Instant {
        self.armed.borrow().first_key_value().map_or(Instant::NEVER, |(key, _)| key.0)
    }

    pub fn fire(&self, now: Instant) {
        let mut armed = self.armed.borrow_mut();
        while let Some(timer) = armed.first_entry().filter(|timer| timer.key().0 <= now) {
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
    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        let serial = self.0.timers.serial.replace(self.0.timers.serial.get() + 1);
        Sleep { ecbs: self.clone(), key: (deadline, serial) }
    }

    pub fn sleep_for(&self, duration: Duration) -> Sleep {
        self.sleep_until(self.now() + duration)
    }

    /// `None` if `work` has not ended in time. It is then dropped.
    pub async fn within<T>(&self, duration: Duration, work: impl Future<Output = T>) -> Option<T> {
        let limit = self.sleep_for(duration);
        let time_out = async {
            limit.await;
            None
        };
        race(async { Some(work.await) }, time_out).await
    }
}

impl Sleep {
    pub fn deadline(&self) -> Instant {
        self.key.0
    }

    pub fn poll_elapsed(&self, waker: &Waker) -> Poll<()> {
        if self.ecbs.now() >= self.deadline() {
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
