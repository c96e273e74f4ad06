//! What diagnostics ask about handles and about a queue's oldest message.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Bound;
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::WallTime;

use crate::catalog::Queue;
use crate::lane::Lane;
use crate::{Handle, Kind, OpenOptions, Qmgr, QueueCounts, is_private};

/// A display that will not wait asks about every queue, and must not wake them all.
const AWAITED_READS_MAX: usize = 256;

/// What an open came to.
pub struct Opened {
    /// The local queue that holds the messages.
    pub queue: Rc<str>,
    pub options: OpenOptions,
    pub is_exclusive: bool,
}

impl Qmgr {
    pub fn opened(&self, handle: &Handle) -> Opened {
        let catalog = self.0.catalog.borrow();
        let queue = catalog.queue(handle.route.queue);
        Opened {
            queue: queue.map(|queue| queue.name.clone()).unwrap_or_default(),
            options: handle.options,
            is_exclusive: handle.options.contains(OpenOptions::INPUT)
                && queue.is_some_and(|queue| queue.input_is_exclusive),
        }
    }

    /// It differs for a queue that is deleted and defined again.
    pub fn queue_id(&self, name: &str) -> Option<u64> {
        Some(self.0.catalog.borrow().find(Kind::LocalQueue, name)?.id.0)
    }

    /// Of all the messages on a local queue.
    pub fn body_bytes(&self, name: &str) -> u64 {
        self.with_queue(name, Queue::body_bytes).unwrap_or(0)
    }

    /// When the oldest message on a local queue was put, be it leased or swept. `None` if there
    /// is none. It may wait for an unsweep.
    pub fn poll_oldest_put(&self, name: &str, waker: &Waker) -> Poll<Option<WallTime>> {
        let ask = |queue: &Queue| {
            let times: Option<Vec<_>> = queue.ready_lanes().map(Lane::known_first_put).collect();
            (queue.id, times.map(|times| times.into_iter().flatten().min()))
        };
        let id = match self.with_queue(name, ask) {
            None => return Poll::Ready(None),
            Some((_, Some(known))) => return Poll::Ready(known),
            Some((id, None)) => id,
        };
        let catalog = &mut *self.0.catalog.borrow_mut();
        if catalog.awake_queue(id).is_none() {
            if self.0.unsweeper.awaited_count() >= AWAITED_READS_MAX {
                return self.0.sleep.waiting.wait(waker);
            }
            ready!(self.poll_awake_room(waker));
        }
        let (keys, mut oldest) = (catalog.lane_keys(id), Poll::Ready(None));
        let queue = catalog.queue_mut(id).expect("it was just found");
        for key in keys.into_iter().filter(|key| !key.lane.is_waiting()) {
            match queue.lanes.get_mut(&key.lane).expect("it was just listed").find_first_put() {
                Ok(time) => oldest = oldest.map(|other| time.into_iter().chain(other).min()),
                Err(swept) => {
                    self.wait_for_unsweep(queue, key, swept, waker);
                    oldest = Poll::Pending;
                }
            }
        }
        oldest
    }

    /// Gives `visit` the ID, name, depth and counts of each local queue, in order of name.
    pub fn visit_counts(&self, mut visit: impl FnMut(u64, &Rc<str>, u64, &QueueCounts)) {
        let catalog = self.0.catalog.borrow();
        let names = catalog.names_from(Kind::LocalQueue, Bound::Unbounded);
        for (name, id) in names.filter(|(name, _)| !is_private(name)) {
            if let Some(packed) = catalog.sleepers.packed(*id) {
                visit(id.0, name, packed.heading().summary.depth, &packed.counts());
            } else if let Some(queue) = catalog.awake_queue(*id) {
                visit(id.0, name, queue.depth(), &queue.counts);
            }
        }
    }
}
