//! How a message that the peer sends is answered.

use alloc::boxed::Box;

use highbar_amqp::{
    Attach, DeliveryState, ReceiverSettleMode, Role, Transfer, condition, extension,
};
use highbar_broker::services::transmission::Tag;
use highbar_broker::session::{Refusal, Session, Syncpoint, TransactionId};

use super::replies::{Replies, Settlement, Verdict};

/// `None` if the answer comes later.
pub type Answer = Result<Option<Verdict>, Refusal>;

/// What a sending link has agreed to.
#[derive(Clone, Copy)]
pub struct Terms {
    pub handle: u32,
    /// What it asked for. We settle each outcome at once all the same, as our attach says.
    settle_mode: ReceiverSettleMode,
    checks_outcomes: bool,
    knows_rejected: bool,
    pub is_channel: bool,
}

#[derive(Clone, Copy)]
pub struct Receipt {
    pub channel: u16,
    pub terms: Terms,
    id: u32,
    format: u32,
    presettled: bool,
    pub transaction: Option<TransactionId>,
    /// On a sender channel's link.
    pub tag: Option<Tag>,
}

fn invalid(cause: &str) -> Refusal {
    Refusal::new(condition::INVALID_FIELD, cause)
}

impl Terms {
    pub fn of(attach: &Attach<'_>) -> Self {
        // Most clients name no outcomes, and understand them all.
        let outcomes = attach.source.unwrap_or_default().outcomes;
        Self {
            handle: attach.handle,
            settle_mode: attach.rcv_settle_mode,
            checks_outcomes: extension::is_set(attach.properties, extension::CHECKS_OUTCOMES),
            knows_rejected: outcomes.count() == 0 || outcomes.contains("amqp:rejected:list"),
            is_channel: false,
        }
    }
}

impl Receipt {
    /// From a delivery's first frame. An error ends the link.
    #[inline]
    pub fn new(channel: u16, terms: Terms, first: &Transfer<'_>) -> Result<Self, Refusal> {
        let id = first.delivery_id.ok_or_else(|| invalid("a message began with no delivery-id"))?;
        if first.delivery_tag.is_none() && !first.settled {
            return Err(invalid("an unsettled message began with no delivery-tag"));
        }
        if first.rcv_settle_mode.filter(|_| !first.settled) == Some(ReceiverSettleMode::Second)
            && terms.settle_mode == ReceiverSettleMode::First
        {
            return Err(invalid("a transfer's rcv-settle-mode is second, but its link's is first"));
        }
        let tag = || Tag::from_bytes(first.delivery_tag?).filter(|_| first.state.is_none());
        let untagged = || invalid("a sender channel's message needs its place as its delivery-tag");
        let tag = terms.is_channel.then(|| tag().ok_or_else(untagged)).transpose()?;
        let format = first.message_format.unwrap_or(0);
        Ok(Self { channel, terms, id, format, presettled: first.settled, transaction: None, tag })
    }

    /// Checks that a frame goes on with this delivery. An error ends the link.
    pub fn follow(&mut self, transfer: &Transfer<'_>) -> Result<(), Refusal> {
        if transfer.delivery_id.is_some_and(|id| id != self.id) {
            return Err(Refusal::illegal("a message began before the last one ended"));
        }
        if transfer.message_format.is_some_and(|format| format != self.format) {
            return Err(invalid("the message-format changed in the middle of a message"));
        }
        self.presettled |= transfer.settled;
        Ok(())
    }

    /// Takes note of a frame's transaction. An error refuses only this message.
    #[inline]
    pub fn admit(&mut self, transfer: &Transfer<'_>, session: &Session) -> Result<(), Refusal> {
        let receiver = session.receiver.as_ref();
        if self.tag.zip(receiver).is_some_and(|(tag, it)| it.passes_over(tag)) {
            return Err(Refusal::illegal("an earlier message was refused"));
        }
        if let Some(DeliveryState::Transactional(state)) = &transfer.state {
            self.transaction = Some(session.transactions.find(state.txn_id)?);
        }
        match self.format {
            _ if transfer.resume => Err(Refusal::not_offered("resumed deliveries")),
            0 => Ok(()),
            other => Err(Refusal::not_offered("message formats other than 0").and(other)),
        }
    }

    pub fn syncpoint(&self) -> Syncpoint {
        let transaction = self.transaction.map_or(Syncpoint::None, Syncpoint::Transaction);
        self.tag.map_or(transaction, Syncpoint::Batch)
    }

    /// Whether a refusal has neither an outcome nor a failed commit to travel in.
    pub fn refusal_ends_link(&self) -> bool {
        let is_unanswerable =
            if self.presettled { self.transaction.is_none() } else { !self.terms.knows_rejected };
        is_unanswerable && self.tag.is_none()
    }

    /// Returns a refusal that must end the link.
    #[inline]
    pub fn answer(
        self,
        answer: Answer,
        session: &mut Session,
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        if let Some((tag, receiver)) = self.tag.zip(session.receiver.as_mut()) {
            let first = *replies.batch_start.get_or_insert(self.id);
            let is_passed_over = receiver.passes_over(tag);
            receiver.conclude(tag, answer.is_err());
            let verdict = match answer {
                Ok(_) if !tag.ends_batch => return Ok(()),
                Ok(_) => Verdict::Accepted,
                Err(_) if is_passed_over => Verdict::Released,
                Err(refusal) => Verdict::Rejected(Some(Box::new(refusal))),
            };
            replies.batch_start = None;
            replies.settle(session.ticket, self.settlement(first, verdict));
            return Ok(());
        }
        if let (Err(refusal), Some(id)) = (&answer, self.transaction)
            && (self.presettled || !self.terms.checks_outcomes)
        {
            session.transactions.doom(id, refusal);
        }
        let verdict = match answer {
            Err(refusal) if self.refusal_ends_link() => return Err(refusal),
            _ if self.presettled => return Ok(()),
            Ok(None) => return Ok(()),
            Ok(Some(verdict)) => verdict,
            Err(refusal) => Verdict::Rejected(Some(Box::new(refusal))),
        };
        replies.settle(session.ticket, self.settlement(self.id, verdict));
        Ok(())
    }

    #[inline]
    fn settlement(self, first: u32, verdict: Verdict) -> Settlement {
        Settlement {
            channel: self.channel,
            role: Role::Receiver,
            first,
            last: self.id,
            settled: true,
            verdict,
            transaction: self.transaction,
        }
    }
}
