//! Ends transactions, whose deliveries may be in any of the connection's link groups.

use core::task::Poll;

use highbar_amqp::condition;
use highbar_broker::registry::Call;
use highbar_broker::session::{Code, Refusal};

use crate::amqp::context::{Context, Discharge};
use crate::amqp::link_group::{Link, LinkGroups};
use crate::amqp::replies::{Settlement, Verdict};

/// Carries out the discharges that have been asked for, as far as the queue manager has room.
pub fn carry_out(groups: &mut LinkGroups, context: &mut Context) -> Poll<()> {
    while let Some(mut discharge) = context.discharges.pop() {
        context.session.spend(
            groups.values().map(|it| it.links.len() + it.unsettled.len()).sum::<usize>() / 16,
        );
        let outcome = match discharge.commits.then(|| discharge.commit(groups, context)) {
            Some(Poll::Pending) => {
                context.discharges.push(discharge);
                context.session.note_wait(&mut context.waiters.commit, Call::Commit, None);
                return Poll::Pending;
            }
            Some(Poll::Ready(outcome)) => outcome,
            None => Ok(()),
        };
        discharge.finish(outcome, groups, context);
    }
    context.waiters.commit.end();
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
            Refusal::coded(condition::TRANSACTION_ROLLBACK, Code::BACKED_OUT, cause)
        });
        if let Some(receipt) = self.receipt
            && let Err(refusal) = receipt.answer(answer, &mut context.session, &mut context.replies)
            && let Some(group) = groups.get_mut(&receipt.channel)
        {
            group.detach_with(receipt.terms.handle, refusal, context);
        }
    }
}
