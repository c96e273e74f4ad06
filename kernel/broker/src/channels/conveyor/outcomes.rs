//! Acts on what the far end says of messages and links.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::task::Poll;

use highbar_amqp::client::Refusal;
use highbar_amqp::client::protocol::{DeliveryId, Event, LinkId, Outcome};
use highbar_amqp::condition;
use highbar_queues::Lease;
use highbar_runtime::ecb::{Duration, wait_for};

use super::{Conveyor, Retry, Sent, Setback, window_max};
use crate::channels::outgoing::Outgoing;
use crate::channels::outlook::{self, Letter, Outlook, Stage};
use crate::channels::{End, report, set_state};
use crate::dead_letter::{self, DeadLetter};
use crate::message::{Parcel, routing};
use crate::registry::SenderState;
use crate::services::transmission::SUPERSEDED;
use crate::session::{Action, LocalSession, Mover};

/// The wait after a passing refusal doubles from this up to MRTMR.
const FIRST_WAIT: Duration = Duration::from_millis(20);
const DEAD_LETTERS_QUIET_TIME: Duration = Duration::from_secs(10);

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
        self.last_active = self.system.ecbs.now();
        self.flight.remove(&id).inspect(|sent| self.flight_bytes -= u64::from(sent.lease.length()))
    }

    fn on_outcome(&mut self, id: DeliveryId, outcome: Outcome) -> Result<(), End> {
        let refusal = match outcome {
            Outcome::Accepted => None,
            Outcome::Rejected(refusal) => Some(refusal),
            Outcome::NotTaken | Outcome::Declared(_) => {
                Some(Refusal::new("", None, "the message was not taken"))
            }
        };
        if self.unfinished.as_ref().is_some_and(|it| it.id == id) {
            let cause = refusal.as_ref().map_or("it was accepted".into(), |it| it.to_string());
            self.wire.last_words = refusal;
            return Err(End::Failed(format!("a message had its outcome when half sent: {cause}")));
        }
        let Some(sent) = self.land(id) else { return Ok(()) };
        match refusal {
            None => self.on_accepted(sent),
            Some(refusal) if refusal.condition == SUPERSEDED => {
                return Err(End::Failed(refusal.to_string()));
            }
            Some(refusal) => {
                let culprit = (self.window == 1).then_some((sent.lease, sent.letter));
                self.set_back(refusal, Stage::Outcome, culprit);
            }
        }
        Ok(())
    }

    fn on_accepted(&mut self, Sent { lease, ends_batch, oddities, letter, .. }: Sent) {
        if let Some(letter) = letter {
            let partner = &self.plan.partner.name;
            self.system.qmgr.count_dead_letter(self.plan.xmitq);
            self.note_dead_letter(&format!("the dead-letter queue of {partner}"), &letter);
        }
        let status = &mut *self.sender.status.borrow_mut();
        status.messages += 1;
        status.bytes += u64::from(lease.length());
        status.batches += u64::from(ends_batch);
        (status.failures, status.last_message) = (0, Some(self.system.ecbs.wall()));
        self.session.settle(lease, Action::Remove);
        self.caution.retry = None;
        self.caution.tolerated |= oddities;
        self.caution.suspects = self.caution.suspects.saturating_sub(1);
        if self.caution.suspects == 0 {
            self.window = window_max(self.plan.channel).min(self.window + 1);
        }
    }

    /// What was on the link may or may not have been taken, and is sent again.
    fn on_detached(&mut self, link: LinkId, refusal: Option<Refusal>) {
        let Some((address, _)) = self.links.extract_if(.., |_, it| it.0 == link).next() else {
            return;
        };
        let refusal = refusal.unwrap_or_default();
        let wanted = self.current.as_ref().and_then(|it| self.plan.address(&it.departure()));
        if self.flight.is_empty() && wanted == Some(address) {
            let _ = self.refuse_current(refusal, Stage::Attach);
            return;
        }
        let on_link = self.flight.iter().filter(|(_, sent)| sent.link == link);
        let unanswered: Vec<_> = on_link.map(|(id, _)| *id).collect();
        self.caution.suspects = self.caution.suspects.max(unanswered.len());
        for id in unanswered {
            self.unfinished.take_if(|it| it.id == id);
            let culprit = self.land(id).filter(|_| self.window == 1).map(|it| (it.lease, None));
            self.set_back(refusal.clone(), Stage::Ending, culprit);
        }
    }

    /// Some brokers refuse an address or a message by ending the session. Of several messages on
    /// their way the culprit is not known, so the next connection sends those one at a time.
    pub(super) fn blame_for_hanging_up(&mut self) -> Option<Setback> {
        if self.epoch.is_some() {
            return None;
        }
        // What we sent after a refusal may have given the broker a second complaint.
        if self.setback.is_some() {
            return self.setback.take();
        }
        let refusal = self.wire.last_words.take();
        let refusal = refusal.filter(|it| it.condition != condition::CONNECTION_FORCED)?;
        self.caution.suspects = self.caution.suspects.max(self.flight.len());
        let (lease, stage) = match self.flight.len() {
            0 => {
                let address = self.plan.address(&self.current.as_ref()?.departure())?;
                self.links.get(&address).filter(|(_, is_answered)| !is_answered)?;
                (self.current.take()?.lease, Stage::Attach)
            }
            1 => (self.flight.pop_first()?.1.lease, Stage::Ending),
            _ => return None,
        };
        Some(Setback { refusal, stage, culprit: Some((lease, None)) })
    }

    /// For a message that cannot even be sent. It waits until those before it have their outcomes.
    pub(super) fn refuse_current(&mut self, refusal: Refusal, stage: Stage) -> Poll<()> {
        let Some(current) = self.current.take_if(|_| self.flight.is_empty()) else {
            return Poll::Pending;
        };
        self.set_back(refusal, stage, Some((current.lease, current.letter)));
        Poll::Ready(())
    }

    /// Messages that have been taken but not begun go back to their places.
    fn set_back(
        &mut self,
        refusal: Refusal,
        stage: Stage,
        culprit: Option<(Lease, Option<Letter>)>,
    ) {
        self.setback.get_or_insert(Setback { refusal, stage, culprit });
        (self.current, self.next, self.batch) = (None, None, (0, 0));
    }

    /// Nothing is on its way.
    pub(super) async fn recover(&mut self, setback: Setback) -> Result<(), End> {
        let Setback { refusal, stage, culprit } = setback;
        self.window = 1;
        let (mut culprit, letter) = match culprit {
            Some((lease, Some(letter))) => return self.post_here(lease, &letter).await,
            Some((lease, None)) => (Outgoing::new(lease), Letter::of(&refusal)),
            None => return Ok(()),
        };
        wait_for(|waker| culprit.poll_read(&self.system.qmgr, waker)).await?;
        let (channel, place) = (self.plan.channel, culprit.lease.place());
        let retry = self.caution.retry.take().filter(|it| it.place == place);
        let attempts = retry.map_or(0, |it| it.attempts);
        let most = Duration::from_millis(channel.sending.message_wait_ms.into());
        let doubling = (FIRST_WAIT * (1 << attempts.min(31))).min(most);
        let message = culprit.departure();
        let oddities = self.plan.oddities(&message) - self.caution.tolerated;
        let outlook = outlook::outlook(&refusal, stage, oddities, self.plan.partner);
        // Artemis says only `failed` if the address of an open link is deleted. A new attach is told why.
        if outlook == Outlook::Unknown
            && let Some((link, _)) =
                self.plan.address(&message).and_then(|it| self.links.remove(&it))
        {
            self.wire.protocol.detach(link);
        }
        // A reply to a queue that has gone with its program must not hold up the others. Without
        // SETID, a reply to any other queue would be refused too.
        let is_stray = routing::is_ad_hoc(&message.front) && !refusal.lacks_setid;
        let (pause, unusable_queue) = match outlook {
            Outlook::Passing => (doubling, None),
            Outlook::UnusableQueue if !channel.sending.gives_up_on_queue && !is_stray => {
                (doubling, message.queue().map(Into::into))
            }
            Outlook::Unknown if attempts < channel.sending.message_retries => (most, None),
            _ => return self.give_up(culprit, letter).await,
        };
        let paused = (id!("CHNL0006W"), "is paused, and will try again");
        report(self.system, self.sender, paused, &letter.text);
        let wait = self.system.ecbs.sleep_for(pause.max(FIRST_WAIT));
        let attempts = attempts.saturating_add(1);
        self.caution.retry = Some(Retry { place, attempts, wait });
        self.sender.status.borrow_mut().unusable_queue = unusable_queue;
        set_state(self.system, self.sender, SenderState::Paused);
        Ok(())
    }

    async fn give_up(&mut self, culprit: Outgoing, letter: Letter) -> Result<(), End> {
        if self.plan.channel.spares_dead_letter_queue {
            let cause = "it has USEDLQ(NO), and a message was refused with";
            return Err(End::Stuck(format!("{cause} {}", letter.text)));
        }
        if self.epoch.is_none() || culprit.departure().queue().is_none() {
            return self.post_here(culprit.lease, &letter).await;
        }
        self.current = Some(Outgoing { letter: Some(letter), ..culprit });
        Ok(())
    }

    /// Moves a message to our own dead-letter queue. It keeps its destination, so REPLAY sends it
    /// on its way again.
    async fn post_here(&mut self, lease: Lease, letter: &Letter) -> Result<(), End> {
        let (system, xmitq, Letter { code, text }) = (self.system, self.plan.xmitq, letter);
        let stuck = |cause: &str| End::Stuck(format!("{cause}, for a message refused with {text}"));
        let name = system.qmgr.dead_letter_queue();
        if name == xmitq {
            return Err(stuck("its XMITQ is the dead-letter queue"));
        }
        let unusable = |reason| stuck(&format!("{name} cannot be used ({reason})"));
        let mut mover = Mover::new(LocalSession::own(system));
        let target = dead_letter::open(system, &mover, &name).await.map_err(unusable)?;
        let added = dead_letter::annotations(system, (*code, text), xmitq, &lease);
        let mut parcel = Parcel::open(&system.qmgr, lease).await?;
        DeadLetter::mark(&mut parcel, &added);
        mover.add(parcel, &target).await.map_err(|(reason, _)| unusable(reason))?;
        mover.commit().await?;
        system.qmgr.count_dead_letter(xmitq);
        self.note_dead_letter(&name, letter);
        Ok(())
    }

    fn note_dead_letter(&mut self, queue: &str, letter: &Letter) {
        self.sender.status.borrow_mut().dead_letters += 1;
        let now = self.system.ecbs.now();
        if now < self.caution.quiet_until {
            return self.sender.status.borrow_mut().last_error.clone_from(&letter.text);
        }
        self.caution.quiet_until = now + DEAD_LETTERS_QUIET_TIME;
        let deed = format!("has put a message on {queue}");
        report(self.system, self.sender, (id!("CHNL0007W"), &deed), &letter.text);
    }
}
