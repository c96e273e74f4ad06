//! Keeps the ledger ahead of the messages that one epoch sends.

use alloc::boxed::Box;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use highbar_queues::{Handle, Place, Qmgr, Reason};
use highbar_store::layout::LaneId;

use super::ledger::{Claim, lanes};
use crate::registry::Ledger;

/// How far ahead in each lane, so that a backlog's messages do not wait for the log. After a crash
/// this many are in doubt although they were never sent.
const AHEAD_MESSAGES: u64 = 4096;

type Numbers = [u64; LaneId::COUNT];
type Storing = Pin<Box<dyn Future<Output = Result<(), Reason>>>>;

pub enum Leave {
    Granted,
    Awaited,
    /// A mark past this message would pass one that has not been sent.
    NeedsNewEpoch,
}

pub struct Reservation<'a> {
    claim: &'a Claim,
    ledger: Ledger,
    /// The number after the highest that has been asked about.
    reached: Numbers,
    /// The ends of the spans that are flushed, and of those on their way.
    stored: Numbers,
    storing: Option<(Storing, Numbers)>,
}

impl<'a> Reservation<'a> {
    /// `ledger` has the new epoch, and no spans.
    pub fn new(claim: &'a Claim, ledger: Ledger) -> Self {
        let (reached, stored) = Default::default();
        Self { claim, ledger, reached, stored, storing: None }
    }

    pub fn poll(&mut self, waker: &Waker) -> Result<(), Reason> {
        if let Some((storing, ends)) = &mut self.storing
            && let Poll::Ready(stored) = storing.as_mut().poll(&mut Context::from_waker(waker))
        {
            let ends = *ends;
            self.storing = None;
            self.stored = stored.map(|()| ends)?;
        }
        Ok(())
    }

    /// Whether the message that is next in its lane may be sent.
    pub fn ask(&mut self, place: Place, qmgr: &Qmgr, queue: &Handle, waker: &Waker) -> Leave {
        let (Place { lane, number }, index) = (place, place.lane_index());
        let span = &mut self.ledger.spans[index];
        if span.is_empty() {
            *span = number..number;
        } else if number < span.start
            // What is damaged now may be repaired from an HA partner later.
            || (number > self.reached[index] && qmgr.lane_has_damage(queue, lane))
        {
            return Leave::NeedsNewEpoch;
        }
        self.reached[index] = self.reached[index].max(number + 1);
        let is_short = number + AHEAD_MESSAGES / 2 >= span.end;
        if !lane.is_persistent() {
            if is_short && self.extend(lane, qmgr, queue) {
                self.claim.publish(&self.ledger);
            }
            return Leave::Granted;
        }
        if is_short && self.storing.is_none() && self.extend(lane, qmgr, queue) {
            // So that messages of mixed priorities share a flush.
            lanes().for_each(|other| _ = self.extend(other, qmgr, queue));
            self.claim.publish(&self.ledger);
            let ends = self.ledger.spans.each_ref().map(|span| span.end);
            self.storing = Some((Box::pin(self.claim.store(&self.ledger)), ends));
            waker.wake_by_ref();
        }
        if number < self.stored[index] { Leave::Granted } else { Leave::Awaited }
    }

    /// Never past the lane's end: on a volume that is put back to this moment, later numbers will
    /// belong to other messages.
    fn extend(&mut self, lane: LaneId, qmgr: &Qmgr, queue: &Handle) -> bool {
        let index = usize::from(lane.byte());
        let (reached, span) = (self.reached[index], &mut self.ledger.spans[index]);
        let end = qmgr.lane_end(queue, lane).min(reached + AHEAD_MESSAGES);
        let grows = reached > 0 && end > span.end;
        if grows {
            span.end = end;
        }
        grows
    }

    /// The ledger in which only these messages, and any between them, are in doubt.
    pub fn narrowed_to(self, unanswered: impl Iterator<Item = Place>) -> Ledger {
        let mut ledger = Ledger { spans: Default::default(), ..self.ledger };
        for place in unanswered {
            let span = &mut ledger.spans[place.lane_index()];
            let start = if span.is_empty() { place.number } else { span.start.min(place.number) };
            *span = start..span.end.max(place.number + 1);
        }
        ledger
    }
}
