//! Local transactions, each a unit of work of the queue manager's.
//!
//! Once any part of a transaction has been refused it can only roll back. A client that sends
//! without waiting would otherwise commit a get whose matching put never happened.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::condition;
use highbar_queues::Lease;
use highbar_runtime::ecb::Instant;

use super::{Action, NumberedUnit, Parting, Probation, Refusal, Session};

/// A serial number within the session, big-endian.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TransactionId([u8; 8]);

#[derive(Default)]
struct Transaction {
    /// Whatever the protocol knows its beginner by.
    owner: u64,
    work: NumberedUnit,
    /// Messages that go back to their queues when it ends.
    returns: Vec<(Lease, Action)>,
    doom: Option<Refusal>,
    /// When it was first seen to hold a message.
    working_since: Option<Instant>,
}

#[derive(Default)]
pub struct Transactions {
    open: BTreeMap<TransactionId, Box<Transaction>>,
    declared: u64,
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

    pub(super) fn work(&mut self, id: TransactionId) -> Result<&mut NumberedUnit, Refusal> {
        Ok(&mut self.open.get_mut(&id).ok_or_else(unknown)?.work)
    }

    pub fn doom(&mut self, id: TransactionId, cause: &Refusal) {
        if let Some(transaction) = self.open.get_mut(&id) {
            transaction.doom.get_or_insert_with(|| cause.clone());
        }
    }

    pub fn begun_by(&self, owner: u64) -> impl Iterator<Item = TransactionId> {
        self.open.iter().filter(move |(_, it)| it.owner == owner).map(|(id, _)| *id)
    }

    pub(super) fn have_gets(&self) -> bool {
        self.open.values().any(|it| it.work.unit.has_gets() || !it.returns.is_empty())
    }

    /// A transacted JMS session always has a transaction, so an empty one does not count.
    pub(super) fn oldest_work_since(&mut self, now: Instant) -> Option<Instant> {
        let working = self.open.values_mut().filter(|it| it.has_work());
        working.map(|it| *it.working_since.get_or_insert(now)).min()
    }

    pub(super) fn staged_bytes(&self) -> usize {
        self.open.values().map(|it| it.work.unit.staged_bytes()).sum()
    }

    pub fn leases_held(&self) -> usize {
        self.open.values().map(|transaction| transaction.returns.len()).sum()
    }
}

impl Session {
    /// Makes a consumer's outcome part of a transaction.
    pub(super) fn retire(&mut self, id: TransactionId, lease: Lease, action: Action) {
        match (self.transactions.open.get_mut(&id), action) {
            (None, _) => self.apply(Action::BackOut, lease),
            (Some(transaction), Action::Remove) => {
                if let Err(reason) = transaction.work.unit.add_get(lease) {
                    transaction.doom.get_or_insert(reason.into());
                }
            }
            (Some(transaction), _) => transaction.returns.push((lease, action)),
        }
    }

    pub fn begin(&mut self, owner: u64) -> Result<TransactionId, Refusal> {
        let Self { transactions, shares, .. } = self;
        if shares.units_of_work.room() == 0 {
            return Err(Refusal::too_many("units of work", &shares.units_of_work));
        }
        transactions.declared += 1;
        let id = TransactionId(transactions.declared.to_be_bytes());
        transactions.open.insert(id, Box::new(Transaction { owner, ..Transaction::default() }));
        shares.units_of_work.add(1);
        Ok(id)
    }

    /// After `Err` the transaction is still open, and can only be backed out.
    pub fn commit(&mut self, id: TransactionId) -> Poll<Result<(), Refusal>> {
        let transaction = self.transactions.open.get_mut(&id).ok_or_else(unknown)?;
        transaction.doom.clone().map_or(Ok(()), Err)?;
        let (NumberedUnit { unit, claims }, qmgr) = (&mut transaction.work, &self.system.qmgr);
        let ticket = ready!(self.shares.duplicates.commit(qmgr, unit, claims, &self.waker))?;
        self.draw(ticket);
        self.conn.count_commit();
        for (lease, action) in self.end(id).into_iter().flat_map(|it| it.returns) {
            self.apply(action, lease);
        }
        Poll::Ready(Ok(()))
    }

    pub fn back_out(&mut self, id: TransactionId) {
        let Some(transaction) = self.end(id) else { return };
        if transaction.has_work() {
            self.conn.count_backout();
        }
        drop(transaction.work);
        transaction.returns.into_iter().for_each(|(lease, _)| self.apply(Action::BackOut, lease));
    }

    /// For a session that is ending, and has given its deliveries back.
    pub fn back_out_all(&mut self, parting: Parting) {
        self.probation = Probation::Idle;
        while let Some((&id, transaction)) = self.transactions.open.iter_mut().next() {
            // No backout is counted against its messages.
            if parting == Parting::Interrupted {
                let returns = transaction.returns.drain(..).map(|(lease, _)| lease);
                for mut lease in transaction.work.unit.take_gets().into_iter().chain(returns) {
                    self.system.qmgr.doubt(&mut lease, false);
                }
            }
            self.back_out(id);
        }
    }

    fn end(&mut self, id: TransactionId) -> Option<Box<Transaction>> {
        let transaction = self.transactions.open.remove(&id);
        self.shares.units_of_work.set(self.transactions.open.len());
        transaction
    }
}

impl Transaction {
    fn has_work(&self) -> bool {
        !self.work.unit.is_empty() || !self.returns.is_empty()
    }
}
