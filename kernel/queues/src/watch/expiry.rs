//! Dropping expired messages that no getter comes for, from the head of each lane.

use alloc::vec::Vec;
use core::task::{Poll, Waker};

use highbar_runtime::ecb::{Duration, WallTime, defer, wait_for};
use highbar_store::Fault;
use highbar_store::layout::LaneKey;

use crate::lane::Next;
use crate::{Lease, Qmgr};

const INTERVAL: Duration = Duration::from_secs(1);
/// From one lane in one turn.
const STEP_MESSAGES_MAX: usize = 1024;

impl Qmgr {
    /// The expiry ECB.
    pub(crate) async fn drop_expired(&self) -> Result<(), Fault> {
        loop {
            self.0.ecbs.sleep_for(INTERVAL).await;
            while let due = self.lanes_due_to_expire()
                && !due.is_empty()
            {
                for key in due {
                    wait_for(|waker| self.poll_expire_head(key, waker)).await;
                    defer().await;
                }
            }
        }
    }

    fn lanes_due_to_expire(&self) -> Vec<LaneKey> {
        let (catalog, now) = (self.0.catalog.borrow(), self.0.ecbs.wall());
        let is_running = self.check_serving().is_ok() && !self.is_copy();
        let lanes = is_running.then(|| catalog.lanes()).into_iter().flatten();
        let keys = lanes.filter(|lane| lane.expiry_check <= now).map(|lane| lane.key());
        keys.filter(|key| !key.lane.is_waiting()).collect()
    }

    fn poll_expire_head(&self, key: LaneKey, waker: &Waker) -> Poll<()> {
        for _ in 0..STEP_MESSAGES_MAX {
            core::task::ready!(self.poll_get_room(waker));
            let mut catalog = self.0.catalog.borrow_mut();
            let Some(queue) = catalog.queue_mut(key.queue) else { break };
            let Some(lane) = queue.lanes.get_mut(&key.lane) else { break };
            let next_check = match lane.next_available(0, None) {
                Next::Message { number, header } if header.expiry() <= self.0.ecbs.wall() => {
                    drop(catalog);
                    self.expire(Lease::offer(self, key, number, header));
                    continue;
                }
                Next::Message { header, .. } => header.expiry(),
                Next::End => WallTime::NEVER,
                // The other lanes must not wait for this one's disk.
                Next::Swept(position) if self.0.stalls.covers(key, position) => {
                    self.0.ecbs.wall() + INTERVAL
                }
                absent => {
                    self.wait_for_unsweep(queue, key, absent.swept_position(), waker);
                    return Poll::Pending;
                }
            };
            lane.expiry_check = next_check;
            break;
        }
        Poll::Ready(())
    }
}
