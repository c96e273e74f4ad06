//! The ECB that ends each rest on time, and the bound on how many messages rest.

use alloc::collections::BTreeSet;
use core::cell::{Cell, RefCell};
use core::task::Poll;

use highbar_runtime::ecb::{Instant, WaitList, defer, wait_for};
use highbar_store::Fault;
use highbar_store::layout::ObjectId;

use crate::{Place, Qmgr};

/// On all queues together. Past it, a message waits in its place.
const RESTING_MAX: usize = 65_536;

#[derive(Default)]
pub struct Rests {
    /// A rest that has been cut short stays here until its time.
    ends: RefCell<BTreeSet<(Instant, ObjectId, Place)>>,
    waker: WaitList,
    /// When the queue manager began to lead. No end of a rest is known from before then.
    pub since: Cell<Instant>,
}

impl Rests {
    pub fn have_room(&self) -> bool {
        self.ends.borrow().len() < RESTING_MAX
    }

    pub fn add(&self, end: Instant, queue: ObjectId, place: Place) {
        self.ends.borrow_mut().insert((end, queue, place));
        self.waker.wake_all();
    }
}

impl Qmgr {
    pub(crate) async fn end_rests(&self) -> Result<(), Fault> {
        let Rests { ends, waker: list, .. } = &self.0.rests;
        loop {
            let mut sleep = None;
            wait_for(|waker| {
                list.add(waker);
                let Some(&(end, ..)) = ends.borrow().first() else { return Poll::Pending };
                sleep.insert(self.0.ecbs.sleep_until(end)).poll_elapsed(waker)
            })
            .await;
            let now = self.0.ecbs.now();
            while ends.borrow().first().is_some_and(|(end, ..)| *end <= now) {
                let (_, id, _) = ends.borrow_mut().pop_first().expect("it was just seen");
                wait_for(|waker| self.poll_room_to_wake([id], waker)).await;
                if let Some(queue) = self.0.catalog.borrow_mut().queue_mut(id) {
                    queue.end_rests_due_by(now);
                }
            }
            defer().await;
        }
    }
}
