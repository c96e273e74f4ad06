//! Which messages may have been sent to a consumer, so that after a crash or a takeover they come
//! back as redelivered.
//!
//! The log holds one number for each persistent lane: no message from it on has been sent. It is
//! raised ahead of the consumers, so that a busy one does not wait for the log, and lowered when
//! the last consumer leaves. A crash can therefore mark a message that was only about to be sent,
//! but never miss one that was.

use core::task::{Poll, Waker, ready};

use highbar_store::layout::LaneKey;
use highbar_store::layout::log::RecordKind;

use super::{Handle, Lease, Qmgr, Reason, Ticket};

/// How far a consumer's credit can take the number ahead.
const CREDIT_MAX: u32 = 16_384;
/// It also keeps this part of a queue's recent offers ahead, which is about an eighth of a second.
const RECENT_OFFERS_PER_LEAD: u64 = 16;

/// Each `_end` is the number after the last message that it covers.
#[derive(Default)]
pub struct Offers {
    /// As the log has it, and so what a checkpoint stores.
    pub logged_end: u64,
    /// What may be sent without waiting for the log.
    safe_end: u64,
    raising: Option<(u64, Ticket)>,
    sent_end: u64,
    /// What an earlier IPL, or a partner, may have sent.
    inherited_end: u64,
    /// What has been sent and may have been seen, but has had no outcome.
    pub doubtful_end: u64,
}

impl Offers {
    pub fn logged_to(logged_end: u64) -> Self {
        Self { logged_end, ..Self::default() }
    }

    pub fn is_inherited(&self, number: u64) -> bool {
        number < self.inherited_end
    }

    pub fn may_have_sent(&self, number: u64) -> bool {
        number < self.sent_end
    }
}

impl Qmgr {
    /// Ready once a leased message may be sent to a consumer that has so much credit.
    pub fn poll_offer(
        &self,
        lease: &Lease,
        credit: u32,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        let (Lease { key, number, .. }, catalog) = (lease, &mut *self.0.catalog.borrow_mut());
        let queue = catalog.get_mut(key.queue).ok_or(Reason::QueueDeleted)?;
        let offers = &mut queue.lanes.get_mut(&key.lane).ok_or(Reason::MessageGone)?.offers;
        if !lease.persistent() || queue.settings.is_temporary {
            offers.logged_end = offers.logged_end.max(number + 1);
        } else {
            let lead = u64::from(credit.clamp(1, CREDIT_MAX))
                .max(queue.returns.recent_offers / RECENT_OFFERS_PER_LEAD);
            while offers.safe_end < number + lead.div_ceil(2) {
                let raise = || (number + lead, self.log_offers(*key, number + lead));
                let (end, ticket) = *offers.raising.get_or_insert_with(raise);
                if *number < offers.safe_end && !self.is_complete(ticket) {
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
        let (mut catalog, mut ticket) = (self.0.catalog.borrow_mut(), Ticket::default());
        let Some(queue) = catalog.get_mut(handle.route.queue) else { return ticket };
        if queue.counts.input_handles > 1 || queue.counts.leased_messages > 0 || self.has_failed() {
            return ticket;
        }
        for (&lane, offers) in queue.lanes.iter_mut().map(|(id, lane)| (id, &mut lane.offers)) {
            let end = offers.inherited_end.max(offers.doubtful_end);
            if !lane.is_persistent() {
                offers.logged_end = end;
            } else if offers.raising.take().is_some() || offers.safe_end > end {
                offers.safe_end = end;
                ticket = self.log_offers(LaneKey { queue: queue.id, lane }, end);
            }
        }
        ticket
    }

    fn log_offers(&self, key: LaneKey, end: u64) -> Ticket {
        let mut batch = self.open_batch();
        batch.note(RecordKind::Offered, key, 0, end);
        batch.ticket
    }

    /// When this queue manager begins to serve.
    pub(super) fn inherit_offers(&self) {
        let catalog = &mut *self.0.catalog.borrow_mut();
        for lane in catalog.iter_mut().flat_map(|queue| queue.lanes.values_mut()) {
            let end = lane.offers.logged_end.min(lane.end());
            let (safe_end, sent_end, inherited_end) = (end, end, end);
            lane.offers = Offers { safe_end, sent_end, inherited_end, ..Offers::logged_to(end) };
        }
    }
}
