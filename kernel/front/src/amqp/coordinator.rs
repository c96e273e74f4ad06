//! The transaction coordinator: declares and discharges, as begins and ends for the session.

use alloc::vec::Vec;
use core::task::Poll;

use highbar_amqp::{Sections, TransactionRequest, Value, condition};
use highbar_broker::session::{Refusal, TransactionId};

use super::context::Context;
use super::link_group::{Link, LinkGroups};
use super::receipt::{Answer, Receipt};
use super::replies::{Settlement, Verdict};

/// A discharge under way. No input is taken until it is done.
pub struct Discharge {
    id: TransactionId,
    commits: bool,
    /// `None` if its coordinator link has gone.
    receipt: Option<Receipt>,
    /// What to tell consumers that have left its deliveries unsettled.
    settlements: Vec<Settlement>,
}

fn owner(channel: u16, handle: u32) -> u64 {
    u64::from(channel) << 32 | u64::from(handle)
}

/// Rolls back whatever a coordinator link that has ended left open.
pub fn orphan(channel: u16, handle: u32, context: &mut Context) {
    let discharge = |id| Discharge { id, commits: false, receipt: None, settlements: Vec::new() };
    let open = context.session.transactions.begun_by(owner(channel, handle));
    context.discharges.extend(open.map(discharge));
}

/// A discharge is answered later, by [`discharge`].
pub fn on_request(message: &[u8], receipt: Receipt, context: &mut Context) -> Answer {
    match Sections::new(message).value().map_err(Refusal::malformed_message)? {
        TransactionRequest::Declare(declare) if declare.global_id != Value::Null => {
            Err(Refusal::not_offered("distributed (XA) transactions"))
        }
        TransactionRequest::Declare(_) => {
            let id = context.session.begin(owner(receipt.channel, receipt.terms.handle))?;
            Ok(Some(Verdict::Declared(id)))
        }
        TransactionRequest::Discharge(request) => {
            context.discharges.push(Discharge {
                id: context.session.transactions.find(request.txn_id)?,
                commits: !request.fail,
                receipt: Some(receipt),
                settlements: Vec::new(),
            });
            Ok(None)
        }
    }
}

/// Carries out the discharges that have been asked for, as far as the queue manager has room.
pub fn discharge(groups: &mut LinkGroups, context: &mut Context) -> Poll<()> {
    while let Some(mut discharge) = context.discharges.pop() {
        context.session.spend(
            groups.values().map(|it| it.links.len() + it.unsettled.len()).sum::<usize>() / 16,
        );
        let outcome = match discharge.commits.then(|| discharge.commit(groups, context)) {
            Some(Poll::Pending) => {
                context.discharges.push(discharge);
                return Poll::Pending;
            }
            Some(Poll::Ready(outcome)) => outcome,
            None => Ok(()),
        };
        discharge.finish(outcome, groups, context);
    }
    Poll::Ready(())
}

impl Discharge {
    fn commit(
        &mut self,
        groups: &mut LinkGroups,
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        for group in groups.values_mut() {
            group
                .retire_unsettled(self.id, context, |settlement| self.settlements.push(settlement));
            let is_unfinished = |link: &Link| matches!(link, Link::Producer(it) if it.unfinished_in() == Some(self.id));
            if group.links.values().any(is_unfinished) {
                let cause = Refusal::illegal("a message was still half sent");
                context.session.transactions.doom(self.id, &cause);
            }
        }
        context.session.commit(self.id)
    }

    fn finish(self, outcome: Result<(), Refusal>, groups: &mut LinkGroups, context: &mut Context) {
        let committed = self.commits && outcome.is_ok();
        if !committed {
            groups.values_mut().for_each(|group| group.forget_retirements(self.id));
            context.session.back_out(self.id);
        }
        for settlement in self.settlements {
            let verdict = if committed { settlement.verdict } else { Verdict::Modified };
            context.reply(Settlement { verdict, ..settlement });
        }
        let answer = outcome.map(|()| Some(Verdict::Accepted)).map_err(|cause| {
            Refusal::new(condition::TRANSACTION_ROLLBACK, "2003 MQRC_BACKED_OUT").and(cause)
        });
        if let Some(receipt) = self.receipt
            && let Err(refusal) = receipt.answer(answer, context)
            && let Some(group) = groups.get_mut(&receipt.channel)
        {
            group.detach_with(receipt.terms.handle, refusal, context);
        }
    }
}
