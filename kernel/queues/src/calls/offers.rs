//! Raising and lowering each lane's logged number of messages that may have been sent.

use core::task::{Poll, Waker, ready};

use highbar_store::layout::LaneKey;
use highbar_store::layout::log::RecordKind;

use crate::{Handle, Lease, Qmgr, Reason, Ticket};

/// How far a consumer's credit can take the number ahead.
const CREDIT_MAX: u32 = 16_384;
/// It also keeps this part of a queue's recent offers ahead, which is about an eighth of a second.
const RECENT_OFFERS_PER_LEAD: u64 = 16;

impl Qmgr {
    /// Ready once a leased message may be sent to a consumer that has so much credit.
    pub fn poll_offer(
        &self,
        lease: &Lease,
        credit: u32,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        let (Lease { key, number, .. }, catalog) = (lease, &mut *self.0.catalog.borrow_mut());
        let queue = catalog.queue_mut(key.queue).ok_or(Reason::QueueDeleted)?;
        let is_logged = lease.persistent() && !queue.settings.is_temporary;
        let offers = &mut queue.lanes.get_mut(&key.lane).ok_or(Reason::MessageGone)?.offers;
        if !is_logged {
            offers.logged_end = offers.logged_end.max(number + 1);
        } else {
            let lead = u64::from(credit.clamp(1, CREDIT_MAX))
                .max(queue.returns.recent_offers / RECENT_OFFERS_PER_LEAD);
            while offers.safe_end < number + lead.div_ceil(2) {
                let raise = || (number + lead, self.log_offers(*key, number + lead));
                let (end, ticket) = *offers.raising.get_or_insert_with(raise);
                if *number < offers.safe_end && !self.0.commits.is_complete(ticket) {
                    break;
                }
                ready!(self.poll_ticket(ticket, waker))?;
                (offers.safe_end, offers.raising) = (end, None);
            }
        }
        offers.sent_end = offers.sent_end.max(number + 1);
        queue.returns.recent_offers += 1;
        Poll::Ready(Ok(()))
    }

    /// Call before a consumer's handle is closed, once it has given its messages back.
    pub fn withdraw_offers(&self, handle: &Handle) -> Ticket {
        let mut ticket = Ticket::default();
        self.in_passing(handle.route.queue, |catalog| {
            let Some(queue) = catalog.queue_mut(handle.route.queue) else { return };
            if queue.counts.input_handles > 1
                || queue.counts.leased_messages > 0
                || self.has_failed()
            {
                return;
            }
            for lane in queue.lanes.values_mut() {
                let lowered = lane.offers.withdraw(lane.key().lane.is_persistent());
                ticket = lowered.map_or(ticket, |end| self.log_offers(lane.key(), end));
            }
        });
        ticket
    }

    fn log_offers(&self, key: LaneKey, end: u64) -> Ticket {
        let mut batch = self.0.commits.open_batch();
        batch.note(RecordKind::Offered, key, 0, end);
        batch.ticket
    }
}
