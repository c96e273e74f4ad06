//! Acts on what the far end says of messages and links.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::task::Poll;

use highbar_amqp::client::Refusal;
use highbar_amqp::client::protocol::{DeliveryId, Event, LinkId, Outcome};
use highbar_amqp::condition;

use super::{Conveyor, Retry, Sent, Setback, window_max};
use crate::qmgr::Lease;
use crate::sender::outgoing::Outgoing;
use crate::sender::refusals::{self, Letter, Outlook};
use crate::sender::{End, MILLISECOND_NS, report};
use crate::services::transmission::SUPERSEDED;

/// The wait after a passing refusal doubles from this up to MRTMR.
const FIRST_WAIT_MS: u64 = 20;

impl Conveyor<'_> {
    pub(super) fn on_event(&mut self, event: Event) -> Result<(), End> {
        match event {
            Event::Outcome { delivery, outcome, .. } => return self.on_outcome(delivery, outcome),
            Event::Detached { refusal, .. } if self.epoch.is_some() => {
                return Err(End::Failed(refusal.unwrap_or_default().to_string()));
            }
            Event::Detached { link, refusal } => self.on_detached(link, refusal),
            Event::Attached(attached) => {
                let links = self.links.values_mut();
                links.for_each(|(link, is_answered)| *is_answered |= *link == attached);
            }
            _ => {}
        }
        Ok(())
    }

    fn land(&mut self, id: DeliveryId) -> Option<Sent> {
        self.active_ns = self.system.ecbs.now_ns();
        self.flight.remove(&id).inspect(|sent| self.flight_bytes -= u64::from(sent.lease.length()))
    }

    fn on_outcome(&mut self, id: DeliveryId, outcome: Outcome) -> Result<(), End> {
        let refusal = match outcome {
            Outcome::Accepted => None,
            Outcome::Rejected(refusal) => Some(refusal),
            Outcome::NotTaken | Outcome::Declared(_) => Some(refusals::not_taken()),
        };
        if self.unfinished.as_ref().is_some_and(|it| it.id == id) {
            let cause = refusal.map_or("it was accepted".into(), |it| it.to_string());
            return Err(End::Failed(format!("a message had its outcome when half sent: {cause}")));
        }
        let Some(sent) = self.land(id) else { return Ok(()) };
        match refusal {
            None => self.on_accepted(sent),
            Some(refusal) if refusal.condition == SUPERSEDED => {
                return Err(End::Failed(refusal.to_string()));
            }
            Some(refusal) => {
                self.set_back(refusal, (self.window == 1).then_some((sent.lease, sent.letter)))
            }
        }
        Ok(())
    }

    fn on_accepted(&mut self, Sent { lease, ends_batch, letter, .. }: Sent) {
        if let Some(letter) = letter {
            let partner = &self.plan.partner.name;
            self.note_dead_letter(&format!("the dead-letter queue of {partner}"), &letter);
        }
        let status = &mut *self.sender.status.borrow_mut();
        status.messages += 1;
        status.bytes += u64::from(lease.length());
        status.batches += u64::from(ends_batch);
        (status.failures, status.last_message_ms) = (0, Some(self.system.ecbs.wall_ms()));
        self.system.qmgr.remove(lease);
        self.retry = None;
        self.window = window_max(self.plan.channel).min(self.window + 1);
    }

    /// What was on the link may or may not have been taken, and is sent again.
    fn on_detached(&mut self, link: LinkId, refusal: Option<Refusal>) {
        let Some((address, _)) = self.links.extract_if(.., |_, it| it.0 == link).next() else {
            return;
        };
        let refusal = refusal.unwrap_or_default();
        let wanted = self.current.as_ref().and_then(|it| it.address(self.plan.partner));
        if self.flight.is_empty() && wanted == Some(address) {
            let _ = self.refuse_current(refusal);
            return;
        }
        let on_link = self.flight.iter().filter(|(_, sent)| sent.link == link);
        for id in on_link.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.unfinished.take_if(|it| it.id == id);
            let culprit = self.land(id).filter(|_| self.window == 1).map(|it| (it.lease, None));
            self.set_back(refusal.clone(), culprit);
        }
    }

    /// Some brokers answer an attach to no queue by ending the session.
    pub(super) fn blame_address(&mut self) -> Option<Setback> {
        let refusal =
            self.wire.last_words.take().filter(|it| it.condition == condition::NOT_FOUND)?;
        let address = self.current.as_ref()?.address(self.plan.partner)?;
        self.links.get(&address).filter(|(_, is_answered)| !is_answered)?;
        Some(Setback { refusal, culprit: self.current.take().map(|it| (it.lease, None)) })
    }

    /// For a message that cannot even be sent. It waits until those before it have their outcomes.
    pub(super) fn refuse_current(&mut self, refusal: Refusal) -> Poll<()> {
        let Some(current) = self.current.take_if(|_| self.flight.is_empty()) else {
            return Poll::Pending;
        };
        self.set_back(refusal, Some((current.lease, current.letter)));
        Poll::Ready(())
    }

    /// Messages that have been taken but not begun go back to their places.
    fn set_back(&mut self, refusal: Refusal, culprit: Option<(Lease, Option<Letter>)>) {
        self.setback.get_or_insert(Setback { refusal, culprit });
        (self.current, self.next, self.batch) = (None, None, (0, 0));
    }

    /// Nothing is on its way.
    pub(super) async fn recover(
        &mut self,
        Setback { refusal, culprit }: Setback,
    ) -> Result<(), End> {
        self.window = 1;
        let (lease, letter) = match culprit {
            Some((lease, Some(letter))) => return self.post_here(lease, &letter).await,
            Some((lease, None)) => (lease, Letter::of(&refusal)),
            None => return Ok(()),
        };
        let (sending, place) = (&self.plan.channel.sending, lease.place());
        let attempts = self.retry.take().filter(|it| it.place == place).map_or(0, |it| it.attempts);
        let wait_ms = match refusals::outlook(&refusal, self.plan.partner) {
            Outlook::Passing => {
                (FIRST_WAIT_MS << attempts.min(32)).min(sending.message_wait_ms.into())
            }
            Outlook::Unknown if attempts < sending.message_retries => {
                sending.message_wait_ms.into()
            }
            _ if self.plan.channel.spares_dead_letter_queue => {
                let text = letter.text;
                return Err(End::Stuck(format!(
                    "it has USEDLQ(NO), and a message was refused with {text}"
                )));
            }
            _ if self.epoch.is_some() && refusal.reason() != Some(2260) => {
                self.current = Some(Outgoing { letter: Some(letter), ..Outgoing::new(lease) });
                return Ok(());
            }
            _ => return self.post_here(lease, &letter).await,
        };
        report(
            self.system,
            self.sender,
            ("CHNL0006W", "is paused, and will try again"),
            &letter.text,
        );
        let wait = self.system.ecbs.sleep_for(wait_ms.max(FIRST_WAIT_MS) * MILLISECOND_NS);
        self.retry = Some(Retry { place, attempts: attempts.saturating_add(1), wait });
        Ok(())
    }

    async fn post_here(&mut self, lease: Lease, letter: &Letter) -> Result<(), End> {
        let queue = letter.post(self.system, self.plan.xmitq, lease).await?;
        self.note_dead_letter(&queue, letter);
        Ok(())
    }

    fn note_dead_letter(&self, queue: &str, letter: &Letter) {
        self.sender.status.borrow_mut().dead_letters += 1;
        let deed = format!("has put a message on {queue}");
        report(self.system, self.sender, ("CHNL0007W", &deed), &letter.text);
    }
}
