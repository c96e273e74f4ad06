//! What diagnostics ask about handles and about a queue's oldest message.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use core::cell::RefCell;
use core::task::{Poll, Waker};

use highbar_runtime::ecb::WallTime;
use highbar_store::layout::LaneKey;

use crate::catalog::Queue;
use crate::lane::Next;
use crate::{Handle, Kind, OpenOptions, Qmgr};

/// What an open came to.
pub struct Opened {
    /// The local queue that holds the messages.
    pub queue: Rc<str>,
    pub options: OpenOptions,
    pub is_exclusive: bool,
}

/// The put time of each lane's first message, with how many had left the lane by then. It spares
/// a stalled queue from being unswept for every display.
#[derive(Default)]
pub struct Ages(RefCell<BTreeMap<LaneKey, (u64, WallTime)>>);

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
    pub fn poll_oldest_put(
        &self,
        name: &str,
        ages: &Ages,
        waker: &Waker,
    ) -> Poll<Option<WallTime>> {
        let (catalog, known) = (&mut *self.0.catalog.borrow_mut(), &mut *ages.0.borrow_mut());
        let Some(queue) = catalog.find_queue(name) else { return Poll::Ready(None) };
        let (id, mut oldest) = (queue.id, None);
        for key in catalog.lane_keys(id).into_iter().filter(|key| !key.lane.is_waiting()) {
            let queue = catalog.queue_mut(id).expect("it was just found");
            let lane = queue.lanes.get_mut(&key.lane).expect("it was just listed");
            let gone = lane.end() - lane.depth();
            let put_time = match known.get(&key) {
                _ if lane.depth() == 0 => continue,
                Some(&(gone_then, put_time)) if gone_then == gone => put_time,
                _ => match lane.first() {
                    Next::Message { header, .. } => header.put_time(),
                    Next::End => continue,
                    absent => {
                        self.wait_for_unsweep(queue, key, absent.swept_position(), waker);
                        return Poll::Pending;
                    }
                },
            };
            // Often enough to bound what deleted queues leave here.
            if known.insert(key, (gone, put_time)).is_none() && known.len().is_power_of_two() {
                known.retain(|key, _| catalog.queue(key.queue).is_some());
            }
            oldest = Some(put_time.min(oldest.unwrap_or(WallTime::NEVER)));
        }
        Poll::Ready(oldest)
    }
}
