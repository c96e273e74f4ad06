//! Local transactions, each a unit of work of the queue manager's.
//!
//! Once any part of a transaction has been refused it can only roll back. A client that sends
//! without waiting would otherwise commit a get whose matching put never happened.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::{Sections, TransactionRequest, Value, condition};
use highbar_queues::Lease;

use super::context::Context;
use super::numbered::Work;
use super::receipt::Receipt;
use super::refusal::Refusal;
use super::replies::{Settlement, Verdict};
use super::session::{Link, Session};
use super::settle::{Action, Parting};

pub type Sessions = BTreeMap<u16, Box<Session>>;

/// A serial number within the connection, big-endian.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionId([u8; 8]);

struct Transaction {
    /// The channel and handle of the link that declared it.
    coordinator: (u16, u32),
    work: Work,
    /// Messages that go back to their queues when it ends.
    returns: Vec<(Lease, Action)>,
    doom: Option<Refusal>,
    /// When it was first seen to hold a message.
    working_since_ns: Option<u64>,
}

/// A discharge under way. No input is taken until it is done.
struct Discharge {
    id: TransactionId,
    commits: bool,
    /// `None` if its coordinator link has gone.
    receipt: Option<Receipt>,
    /// What to tell consumers that have left its deliveries unsettled.
    settlements: Vec<Settlement>,
}

#[derive(Default)]
pub struct Transactions {
    open: BTreeMap<TransactionId, Box<Transaction>>,
    declared: u64,
    discharges: Vec<Discharge>,
}

impl TransactionId {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

fn unknown() -> Refusal {
    Refusal::new(condition::TRANSACTION_UNKNOWN_ID, "the connection has no such open transaction")
}

impl Transactions {
    pub fn find(&self, txn_id: &[u8]) -> Result<TransactionId, Refusal> {
        let id = txn_id.try_into().ok().map(TransactionId);
        id.filter(|id| self.open.contains_key(id)).ok_or_else(unknown)
    }

    pub fn work(&mut self, id: TransactionId) -> Result<&mut Work, Refusal> {
        Ok(&mut self.open.get_mut(&id).ok_or_else(unknown)?.work)
    }

    pub fn doom(&mut self, id: TransactionId, cause: &Refusal) {
        if let Some(transaction) = self.open.get_mut(&id) {
            transaction.doom.get_or_insert_with(|| cause.clone());
        }
    }

    /// Rolls back whatever a coordinator link that has ended left open.
    pub fn orphan(&mut self, coordinator: (u16, u32)) {
        for (&id, _) in self.open.iter().filter(|(_, it)| it.coordinator == coordinator) {
            let settlements = Vec::new();
            self.discharges.push(Discharge { id, commits: false, receipt: None, settlements });
        }
    }

    pub fn have_gets(&self) -> bool {
        self.open.values().any(|it| it.work.unit.has_gets() || !it.returns.is_empty())
    }

    pub fn is_discharging(&self) -> bool {
        !self.discharges.is_empty()
    }

    /// A transacted JMS session always has a transaction, so an empty one does not count.
    pub fn oldest_work_ns(&mut self, now_ns: u64) -> Option<u64> {
        let working = self.open.values_mut().filter(|it| it.has_work());
        working.map(|it| *it.working_since_ns.get_or_insert(now_ns)).min()
    }

    pub fn leases_held(&self) -> usize {
        self.open.values().map(|transaction| transaction.returns.len()).sum()
    }
}

impl Context {
    /// Makes a consumer's outcome part of a transaction.
    pub fn retire(&mut self, id: TransactionId, lease: Lease, action: Action) {
        match (self.transactions.open.get_mut(&id), action) {
            (None, _) => Action::BackOut.apply(lease, self),
            (Some(transaction), Action::Remove) => {
                if let Err(reason) = transaction.work.unit.add_get(lease) {
                    transaction.doom.get_or_insert(reason.into());
                }
            }
            (Some(transaction), _) => transaction.returns.push((lease, action)),
        }
    }

    /// Ends every transaction without committing it.
    pub fn roll_back_all(&mut self, parting: Parting) {
        let Transactions { open, .. } = core::mem::take(&mut self.transactions);
        for mut transaction in open.into_values() {
            if parting == Parting::Interrupted {
                transaction.excuse(self);
            }
            transaction.roll_back(self);
        }
        self.shares.units_of_work.set(0);
    }
}

impl Transaction {
    fn has_work(&self) -> bool {
        !self.work.unit.is_empty() || !self.returns.is_empty()
    }

    /// Gives back its messages with no backout counted.
    fn excuse(&mut self, context: &Context) {
        let returns = self.returns.drain(..).map(|(lease, _)| lease);
        for mut lease in self.work.unit.take_gets().into_iter().chain(returns) {
            context.system.qmgr.doubt(&mut lease, false);
        }
    }

    fn roll_back(self, context: &mut Context) {
        if self.has_work() {
            context.conn.count_backout();
        }
        drop(self.work);
        self.returns.into_iter().for_each(|(lease, _)| Action::BackOut.apply(lease, context));
    }
}

/// A discharge is answered later, by [`discharge`].
pub fn on_request(
    message: &[u8],
    receipt: Receipt,
    context: &mut Context,
) -> Result<Option<Verdict>, Refusal> {
    let Context { transactions, shares, .. } = context;
    match Sections::new(message).value().map_err(Refusal::malformed_message)? {
        TransactionRequest::Declare(declare) if declare.global_id != Value::Null => {
            Err(Refusal::not_offered("distributed (XA) transactions"))
        }
        TransactionRequest::Declare(_) if shares.units_of_work.room() == 0 => {
            Err(Refusal::too_many("units of work", &shares.units_of_work))
        }
        TransactionRequest::Declare(_) => {
            transactions.declared += 1;
            let id = TransactionId(transactions.declared.to_be_bytes());
            let coordinator = (receipt.channel, receipt.terms.handle);
            let (work, returns, doom, working_since_ns) = Default::default();
            transactions.open.insert(
                id,
                Box::new(Transaction { coordinator, work, returns, doom, working_since_ns }),
            );
            shares.units_of_work.add(1);
            Ok(Some(Verdict::Declared(id)))
        }
        TransactionRequest::Discharge(request) => {
            transactions.discharges.push(Discharge {
                id: transactions.find(request.txn_id)?,
                commits: !request.fail,
                receipt: Some(receipt),
                settlements: Vec::new(),
            });
            Ok(None)
        }
    }
}

/// Carries out the discharges that have been asked for, as far as the queue manager has room.
pub fn discharge(sessions: &mut Sessions, context: &mut Context) -> Poll<()> {
    while let Some(mut discharge) = context.transactions.discharges.pop() {
        context.spend(
            sessions.values().map(|it| it.links.len() + it.unsettled.len()).sum::<usize>() / 16,
        );
        let outcome = match discharge.commits.then(|| discharge.commit(sessions, context)) {
            Some(Poll::Pending) => {
                context.transactions.discharges.push(discharge);
                return Poll::Pending;
            }
            Some(Poll::Ready(outcome)) => outcome,
            None => Ok(()),
        };
        discharge.finish(outcome, sessions, context);
    }
    Poll::Ready(())
}

impl Discharge {
    fn commit(
        &mut self,
        sessions: &mut Sessions,
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        for session in sessions.values_mut() {
            session
                .retire_unsettled(self.id, context, |settlement| self.settlements.push(settlement));
            let is_unfinished = |link: &Link| matches!(link, Link::Producer(it) if it.unfinished_in() == Some(self.id));
            if session.links.values().any(is_unfinished) {
                context
                    .transactions
                    .doom(self.id, &Refusal::illegal("a message was still half sent"));
            }
        }
        let transaction = context.transactions.open.get_mut(&self.id).ok_or_else(unknown)?;
        if let Some(cause) = transaction.doom.take() {
            return Poll::Ready(Err(cause));
        }
        let (Work { unit, claims }, qmgr) = (&mut transaction.work, &context.system.qmgr);
        let ticket = ready!(context.shares.duplicates.commit(qmgr, unit, claims, &context.waker))?;
        context.replies.after(ticket);
        Poll::Ready(Ok(()))
    }

    fn finish(self, outcome: Result<(), Refusal>, sessions: &mut Sessions, context: &mut Context) {
        let committed = self.commits && outcome.is_ok();
        match context.transactions.open.remove(&self.id) {
            Some(transaction) if committed => {
                context.conn.count_commit();
                transaction
                    .returns
                    .into_iter()
                    .for_each(|(lease, action)| action.apply(lease, context));
            }
            Some(transaction) => {
                sessions.values_mut().for_each(|session| session.forget_retirements(self.id));
                transaction.roll_back(context);
            }
            None => {}
        }
        context.shares.units_of_work.set(context.transactions.open.len());
        for settlement in self.settlements {
            let verdict = if committed { settlement.verdict } else { Verdict::Modified };
            context.replies.settle(Settlement { verdict, ..settlement });
        }
        let answer = outcome.map(|()| Some(Verdict::Accepted)).map_err(|cause| {
            Refusal::new(condition::TRANSACTION_ROLLBACK, "2003 MQRC_BACKED_OUT").and(cause)
        });
        if let Some(receipt) = self.receipt
            && let Err(refusal) = receipt.answer(answer, context)
            && let Some(session) = sessions.get_mut(&receipt.channel)
        {
            session.detach_with(receipt.terms.handle, refusal, context);
        }
    }
}
