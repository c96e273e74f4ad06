//! A consumer's dispositions, as outcomes for the session.

use alloc::rc::Rc;
use alloc::vec::Vec;

use highbar_amqp::{
    Accepted, DeliveryState, Disposition, Error, Modified, Outcome, Rejected, Released, Role,
};
use highbar_broker::session::{Action, Delivery, Parting, Refusal, TransactionId};

use super::context::Context;
use super::link_group::{Link, LinkGroup};
use super::replies::{Settlement, Verdict};

/// Of a consumer's error, in a dead letter.
const WORDS_BYTES_MAX: usize = 400;

pub fn action_of(outcome: Outcome<'_>) -> Action {
    match outcome {
        Outcome::Accepted(_) => Action::Remove,
        Outcome::Rejected(_) => Action::Reject,
        Outcome::Modified(Modified { delivery_failed: true, .. }) => Action::BackOut,
        Outcome::Modified(_) | Outcome::Released(_) => Action::Release,
    }
}

pub fn outcome_of(action: Action) -> Outcome<'static> {
    match action {
        Action::Remove => Outcome::Accepted(Accepted {}),
        Action::Reject => Outcome::Rejected(Rejected { error: None }),
        Action::Release => Outcome::Released(Released {}),
        Action::BackOut => {
            Outcome::Modified(Modified { delivery_failed: true, ..Modified::default() })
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

impl LinkGroup {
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
                self.enlist(disposition, state.txn_id, action_of(outcome), context)?;
            }
            (_, Some(outcome)) => self.conclude(disposition, outcome, context),
            (_, None) => {}
        }
        for ids in disposition.ranges().filter(|_| disposition.settled) {
            for (_, unsettled) in self.unsettled.extract_if(ids, |_, _| true) {
                context.session.spend(1);
                context.session.abandon(unsettled);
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
                    && let Some(getter) = consumer.getter()
                {
                    context.session.decline(getter, unsettled, modified.delivery_failed);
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
        let action = action_of(outcome);
        let words = match outcome {
            Outcome::Rejected(Rejected { error: Some(error) }) => Some(words_of(&error)),
            _ => None,
        };
        for ids in disposition.ranges() {
            for (_, unsettled) in self.unsettled.extract_if(ids, |_, _| true) {
                let handle = unsettled.handle;
                // A transacted session shows failure by rolling back, and Qpid JMS then releases
                // all that it has prefetched. The MQI releases what a program has only peeked at.
                let may_be_failure = || {
                    !self.is_transacted
                        && !matches!(self.links.get(&handle), Some(Link::Consumer(it)) if it.keeps_link)
                };
                context.session.spend(1);
                context.session.settle(unsettled, (action, words.as_ref()), may_be_failure);
            }
        }
        if !disposition.settled {
            let (first, last) = (disposition.first, disposition.last.unwrap_or(disposition.first));
            context.reply(settlement(self.window.channel, first, last, Verdict::of(outcome)));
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
                && let Ok(id) = context.session.transactions.find(txn_id)
            {
                let cause =
                    Refusal::illegal("a message went back to its queue when its link was detached");
                context.session.transactions.doom(id, &cause);
            }
            for (_, unsettled) in self.unsettled.range_mut(ids) {
                context.session.spend(1);
                unsettled.retirement = Some((context.session.transactions.find(txn_id)?, action));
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
            |_: &u32, it: &mut Delivery| it.retirement.is_some_and(|(id, _)| id == transaction);
        for (id, unsettled) in self.unsettled.extract_if(.., belongs) {
            let (_, action) = unsettled.retirement.expect("it belongs to the transaction");
            settled(settlement(self.window.channel, id, id, Verdict::of(outcome_of(action))));
            context.session.abandon(unsettled);
        }
    }

    /// Gives back the deliveries of one link, or of all.
    /// `held` counts this group's deliveries, or the connection's if that is ending.
    pub fn give_back(
        &mut self,
        link: Option<u32>,
        held: usize,
        parting: Parting,
        context: &mut Context,
    ) {
        context.session.spend(self.unsettled.len());
        let is_leaving = |_: &u32, it: &mut Delivery| link.is_none_or(|link| it.handle == link);
        for (_, unsettled) in self.unsettled.extract_if(.., is_leaving) {
            self.has_revoked = true;
            context.session.give_back(unsettled, held, parting);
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
