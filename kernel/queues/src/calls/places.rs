//! Messages by their places, for a sender channel, which must name them across restarts.
//!
//! A persistent message keeps its place for as long as its queue has the same ID. A restore or a
//! salvage gives new places, and so leaves out the senders' ledgers.

use core::task::{Poll, Waker, ready};

use highbar_store::layout::{LaneId, LaneKey};

use crate::catalog::attribute::SWINGTO;
use crate::lane::{Lane, Next};
use crate::{Handle, Kind, Lease, Place, Qmgr, Reason};

/// What a transmission queue's attributes let its channel do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outflow {
    Open,
    Inhibited,
    Swung,
}

impl Qmgr {
    pub fn outflow(&self, name: &str) -> Outflow {
        match self.0.catalog.borrow().find(Kind::LocalQueue, name) {
            Some(queue) if queue.definition.text(SWINGTO).is_some() => Outflow::Swung,
            Some(queue) if !queue.settings.get_enabled => Outflow::Inhibited,
            _ => Outflow::Open,
        }
    }

    /// The number after the lane's last message that is flushed.
    pub fn lane_end(&self, handle: &Handle, lane: LaneId) -> u64 {
        let key = LaneKey { queue: handle.route.queue, lane };
        self.0.catalog.borrow().lane(key).map_or(0, Lane::end)
    }

    pub fn lane_has_damage(&self, handle: &Handle, lane: LaneId) -> bool {
        let key = LaneKey { queue: handle.route.queue, lane };
        self.0.catalog.borrow().lane(key).is_some_and(|lane| lane.damaged_messages() > 0)
    }

    /// Offers a lane's first message at or after a place, as a browse would.
    pub fn offer_from(
        &self,
        handle: &Handle,
        Place { lane, number }: Place,
        waker: &Waker,
    ) -> Poll<Result<Option<Lease>, Reason>> {
        self.check_serving()?;
        ready!(self.poll_get_room(waker));
        self.offer_in(LaneKey { queue: handle.route.queue, lane }, number, waker)
    }

    pub(crate) fn offer_in(
        &self,
        key: LaneKey,
        number: u64,
        waker: &Waker,
    ) -> Poll<Result<Option<Lease>, Reason>> {
        self.check_volume()?;
        let catalog = &mut *self.0.catalog.borrow_mut();
        let queue = catalog.queue_mut(key.queue).ok_or(Reason::QueueDeleted)?;
        match queue.lanes.get_mut(&key.lane).map(|lane| lane.next_available(number, None)) {
            Some(Next::Message { number, header }) => {
                Poll::Ready(Ok(Some(Lease::offer(self, key, number, header))))
            }
            Some(Next::End) | None => Poll::Ready(Ok(None)),
            Some(absent) => {
                self.wait_for_unsweep(queue, key, absent.swept_position(), waker);
                Poll::Pending
            }
        }
    }
}
