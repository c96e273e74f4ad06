//! Disk requests as futures.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use highbar_hal::{DiskError, DiskRequest, DiskTag, Frame};

use super::{Duration, Ecbs, Instant};

type Outcome = Result<Vec<Frame>, DiskError>;

#[derive(Default)]
pub struct Requests {
    /// When each began, and whether it is a read.
    started: RefCell<BTreeMap<DiskTag, (Instant, bool)>>,
    awaited: RefCell<BTreeMap<DiskTag, Awaited>>,
    next_tag: Cell<u64>,
    failed_change: OnceCell<DiskError>,
}

enum Awaited {
    Running(Waker),
    Done(Outcome),
}

impl Requests {
    pub fn complete(&self, tag: DiskTag, outcome: Outcome) {
        if let (Some((_, false)), Err(error)) = (self.started.borrow_mut().remove(&tag), &outcome) {
            self.failed_change.get_or_init(|| error.clone());
        }
        if let Some(awaited) = self.awaited.borrow_mut().get_mut(&tag)
            && let Awaited::Running(waker) = core::mem::replace(awaited, Awaited::Done(outcome))
        {
            waker.wake();
        }
    }
}

/// A request that has started. Dropping this only discards its outcome.
pub struct DiskIo {
    ecbs: Ecbs,
    tag: DiskTag,
}

impl Ecbs {
    pub fn start_io(&self, request: DiskRequest) -> DiskIo {
        let requests = &self.0.disk;
        let tag = DiskTag(requests.next_tag.replace(requests.next_tag.get() + 1));
        let is_read = matches!(request, DiskRequest::Read { .. });
        requests.started.borrow_mut().insert(tag, (self.now(), is_read));
        requests.awaited.borrow_mut().insert(tag, Awaited::Running(Waker::noop().clone()));
        self.platform().submit(tag, request);
        DiskIo { ecbs: self.clone(), tag }
    }

    /// The first write or flush that failed, even if its own ECB has not looked yet.
    pub fn failed_change(&self) -> Option<&DiskError> {
        self.0.disk.failed_change.get()
    }

    pub fn ios_in_flight(&self) -> usize {
        self.0.disk.started.borrow().len()
    }

    /// How long the oldest unfinished request has been out.
    pub fn oldest_io_age(&self) -> Duration {
        let started = self.0.disk.started.borrow();
        started.first_key_value().map_or(Duration::ZERO, |(_, (since, _))| self.now() - *since)
    }
}

impl DiskIo {
    /// Only straight after its start.
    pub fn hasten(&self) {
        self.ecbs.platform().hasten(self.tag);
    }
}

impl Future for DiskIo {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let running = Awaited::Running(context.waker().clone());
        match self.ecbs.0.disk.awaited.borrow_mut().insert(self.tag, running) {
            Some(Awaited::Done(outcome)) => Poll::Ready(outcome),
            _ => Poll::Pending,
        }
    }
}

impl Drop for DiskIo {
    fn drop(&mut self) {
        self.ecbs.0.disk.awaited.borrow_mut().remove(&self.tag);
    }
}
