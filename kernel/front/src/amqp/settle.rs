//! What becomes of a message once a consumer has it.

use alloc::format;
use alloc::rc::Rc;
use alloc::vec::Vec;

use highbar_amqp::{
    Accepted, DeliveryState, Disposition, Error, Modified, Outcome, Rejected, Released, Role,
};
use highbar_queues::Lease;

use super::context::Context;
use super::limits::DECLINES_COUNTED_MAX;
use super::refusal::Refusal;
use super::replies::{Settlement, Verdict};
use super::session::{Link, Session};
use super::transaction::TransactionId;

/// Of a consumer's error, in a dead letter.
const WORDS_BYTES_MAX: usize = 400;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Remove,
    /// To the backout queue, or the dead-letter queue.
    Reject,
    /// Back to its place, as though it had not been delivered.
    Release,
    /// Back to its place, with one more failed delivery.
    BackOut,
}

/// Why deliveries will get no outcome.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parting {
    /// The peer leaves in good order, so it had only prefetched them.
    Orderly,
    /// We end the link, whatever the peer was doing.
    Interrupted,
    /// The peer has died, hung or reported an error. One of them may be the cause.
    Lost,
}

impl Parting {
    pub fn by_peer(error: Option<Error<'_>>) -> Self {
        if error.is_some() { Self::Lost } else { Self::Orderly }
    }
}

pub struct Unsettled {
    pub handle: u32,
    lease: Lease,
    default_action: Action,
    /// What the peer has asked for if a transaction commits.
    retirement: Option<(TransactionId, Action)>,
    /// If it comes back, nothing is counted or remembered.
    is_excused: bool,
}

impl Action {
    pub fn of(outcome: Outcome<'_>) -> Self {
        match outcome {
            Outcome::Accepted(_) => Self::Remove,
            Outcome::Rejected(_) => Self::Reject,
            Outcome::Modified(Modified { delivery_failed: true, .. }) => Self::BackOut,
            Outcome::Modified(_) | Outcome::Released(_) => Self::Release,
        }
    }

    pub fn outcome(self) -> Outcome<'static> {
        match self {
            Self::Remove => Outcome::Accepted(Accepted {}),
            Self::Reject => Outcome::Rejected(Rejected { error: None }),
            Self::Release => Outcome::Released(Released {}),
            Self::BackOut => {
                Outcome::Modified(Modified { delivery_failed: true, ..Modified::default() })
            }
        }
    }

    #[inline]
    pub fn apply(self, lease: Lease, context: &mut Context) {
        match self {
            Self::Remove => context.replies.after(context.system.qmgr.remove(lease)),
            // Qpid JMS fails each message that has expired in its prefetch.
            Self::BackOut if context.system.qmgr.has_expired(&lease) => {
                context.system.qmgr.expire(lease);
            }
            Self::Reject => context.system.qmgr.reject(lease, None),
            Self::Release => drop(lease),
            Self::BackOut => context.system.qmgr.back_out(lease),
        }
    }
}

impl Verdict {
    fn of(outcome: Outcome<'_>) -> Self {
        match outcome {
            Outcome::Accepted(_) => Self::Accepted,
            Outcome::Rejected(_) => Self::Rejected(None),
            Outcome::Released(_) => Self::Released,
            Outcome::Modified(_) => Self::Modified,
        }
    }
}

impl Unsettled {
    pub fn new(handle: u32, lease: Lease, default_action: Action) -> Self {
        Self { handle, lease, default_action, retirement: None, is_excused: false }
    }

    /// The peer will say no more about it: it has settled without an outcome, or is gone.
    pub fn abandon(self, context: &mut Context) {
        match self.retirement {
            Some((id, action)) => context.retire(id, self.lease, action),
            None => self.default_action.apply(self.lease, context),
        }
    }

    /// A default outcome that counts a failure is held against a message only if it `is_blamed`.
    fn part(mut self, parting: Parting, is_blamed: bool, context: &mut Context) {
        if self.retirement.is_none() && self.default_action == Action::BackOut {
            if parting != Parting::Orderly {
                context.system.qmgr.doubt(&mut self.lease, parting == Parting::Lost);
            }
            if !is_blamed {
                return;
            }
        }
        self.abandon(context);
    }
}

impl Session {
    pub fn on_disposition(
        &mut self,
        disposition: &Disposition<'_>,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        // We keep nothing about a message of the peer's once it has its outcome.
        if disposition.role == Role::Sender {
            return Ok(());
        }
        let outcome = disposition.state.and_then(DeliveryState::outcome);
        let refused_links = match outcome {
            Some(Outcome::Modified(modified)) => self.modify(disposition, modified, context),
            _ => Vec::new(),
        };
        match (disposition.state, outcome) {
            (Some(DeliveryState::Transactional(state)), Some(outcome)) => {
                self.enlist(disposition, state.txn_id, Action::of(outcome), context)?;
            }
            (_, Some(outcome)) => self.conclude(disposition, outcome, context),
            (_, None) => {}
        }
        for ids in disposition.ranges().filter(|_| disposition.settled) {
            for (_, unsettled) in self.unsettled.extract_if(ids, |_, _| true) {
                context.spend(1);
                unsettled.abandon(context);
            }
        }
        for handle in refused_links {
            let refusal = Refusal::not_offered("message-annotations in a modified outcome");
            self.detach_with(handle, refusal.and("the message went back as it was"), context);
        }
        Ok(())
    }

    /// Does what the outcome asks of a link. Returns the links for which it asks too much.
    fn modify(
        &mut self,
        disposition: &Disposition<'_>,
        modified: Modified<'_>,
        context: &mut Context,
    ) -> Vec<u32> {
        let annotates = modified.message_annotations.is_some_and(|mut map| map.next().is_some());
        let mut refused = Vec::new();
        for ids in disposition.ranges() {
            for (_, unsettled) in self.unsettled.range_mut(ids) {
                if let Some(Link::Consumer(consumer)) = self.links.get_mut(&unsettled.handle)
                    && modified.undeliverable_here
                    && !context.system.qmgr.has_expired(&unsettled.lease)
                {
                    let declines = consumer.decline(&unsettled.lease);
                    unsettled.is_excused =
                        !modified.delivery_failed || declines > DECLINES_COUNTED_MAX;
                }
                refused.extend(annotates.then_some(unsettled.handle));
            }
        }
        refused.sort_unstable();
        refused.dedup();
        refused
    }

    fn conclude(
        &mut self,
        disposition: &Disposition<'_>,
        outcome: Outcome<'_>,
        context: &mut Context,
    ) {
        let action = Action::of(outcome);
        let words = match outcome {
            Outcome::Rejected(Rejected { error: Some(error) }) => Some(words_of(&error)),
            _ => None,
        };
        for ids in disposition.ranges() {
            for (_, unsettled) in self.unsettled.extract_if(ids, |_, _| true) {
                let Unsettled { handle, lease, is_excused, .. } = unsettled;
                // A transacted session shows failure by rolling back, and Qpid JMS then releases
                // all that it has prefetched. The MQI releases what a program has only peeked at.
                let may_be_failure = || {
                    !self.is_transacted
                        && !matches!(self.links.get(&handle), Some(Link::Consumer(it)) if it.keeps_link)
                };
                context.spend(1);
                match action {
                    Action::Release | Action::BackOut if is_excused => drop(lease),
                    Action::Release if may_be_failure() => context.system.qmgr.release(lease),
                    Action::Reject => context.system.qmgr.reject(lease, words.clone()),
                    _ => action.apply(lease, context),
                }
            }
        }
        if !disposition.settled {
            let (first, last) = (disposition.first, disposition.last.unwrap_or(disposition.first));
            context.replies.settle(settlement(
                self.window.channel,
                first,
                last,
                Verdict::of(outcome),
            ));
        }
    }

    fn enlist(
        &mut self,
        disposition: &Disposition<'_>,
        txn_id: &[u8],
        action: Action,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        self.is_transacted = true;
        for ids in disposition.ranges() {
            // Otherwise a transaction's puts would commit without the get that they answer.
            if self.has_revoked
                && self.unsettled.range(ids.clone()).count() <= (ids.end() - ids.start()) as usize
                // A peer may repeat an outcome after the commit that has settled its delivery.
                && let Ok(id) = context.transactions.find(txn_id)
            {
                let cause =
                    Refusal::illegal("a message went back to its queue when its link was detached");
                context.transactions.doom(id, &cause);
            }
            for (_, unsettled) in self.unsettled.range_mut(ids) {
                context.spend(1);
                unsettled.retirement = Some((context.transactions.find(txn_id)?, action));
            }
        }
        Ok(())
    }

    /// Hands a transaction that is about to commit its deliveries that are still unsettled.
    /// `settled` is told the ID of each.
    pub fn retire_unsettled(
        &mut self,
        transaction: TransactionId,
        context: &mut Context,
        mut settled: impl FnMut(Settlement),
    ) {
        let belongs =
            |_: &u32, it: &mut Unsettled| it.retirement.is_some_and(|(id, _)| id == transaction);
        for (id, unsettled) in self.unsettled.extract_if(.., belongs) {
            let action =
                unsettled.retirement.map_or(unsettled.default_action, |(_, action)| action);
            settled(settlement(self.window.channel, id, id, Verdict::of(action.outcome())));
            unsettled.abandon(context);
        }
    }

    /// Gives back the deliveries of one link, or of all.
    ///
    /// A lost peer does not say which of the `held` its application saw. One is blamed only if it
    /// was alone, and if no transaction shows what the application was working on.
    pub fn give_back(
        &mut self,
        link: Option<u32>,
        held: usize,
        parting: Parting,
        context: &mut Context,
    ) {
        context.spend(self.unsettled.len());
        let is_blamed = parting == Parting::Lost && held == 1 && !context.transactions.have_gets();
        let is_leaving = |_: &u32, it: &mut Unsettled| link.is_none_or(|link| it.handle == link);
        for (_, unsettled) in self.unsettled.extract_if(.., is_leaving) {
            self.has_revoked = true;
            unsettled.part(parting, is_blamed, context);
        }
    }

    /// After a rollback, a delivery that is unsettled stays with its consumer.
    pub fn forget_retirements(&mut self, transaction: TransactionId) {
        for unsettled in self.unsettled.values_mut() {
            unsettled.retirement.take_if(|(id, _)| *id == transaction);
        }
    }
}

fn words_of(error: &Error<'_>) -> Rc<str> {
    let words = format!("{}: {}", error.condition.0, error.description.unwrap_or_default());
    words[..words.floor_char_boundary(WORDS_BYTES_MAX)].trim_end_matches([':', ' ']).into()
}

fn settlement(channel: u16, first: u32, last: u32, verdict: Verdict) -> Settlement {
    Settlement {
        channel,
        role: Role::Sender,
        first,
        last,
        settled: true,
        verdict,
        transaction: None,
    }
}
