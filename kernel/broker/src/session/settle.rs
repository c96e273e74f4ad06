//! What becomes of a message once a client has it.

use alloc::rc::Rc;

use highbar_queues::Lease;

use super::limits::DECLINES_COUNTED_MAX;
use super::{Getter, Session, TransactionId};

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

/// A message that has been sent, and awaits the client's outcome.
pub struct Delivery {
    /// What the client calls its getter.
    pub handle: u32,
    lease: Lease,
    default_action: Action,
    /// What the client has asked for if a transaction commits.
    pub retirement: Option<(TransactionId, Action)>,
    /// If it comes back, nothing is counted or remembered.
    is_excused: bool,
}

impl Delivery {
    pub(super) fn new(handle: u32, lease: Lease, default_action: Action) -> Self {
        Self { handle, lease, default_action, retirement: None, is_excused: false }
    }
}

impl Session {
    /// The `words` are those of a rejection. A release counts as a failure only if it may be one.
    #[inline]
    pub fn settle(
        &mut self,
        Delivery { lease, is_excused, .. }: Delivery,
        (action, words): (Action, Option<&Rc<str>>),
        may_be_failure: impl FnOnce() -> bool,
    ) {
        match action {
            Action::Release | Action::BackOut if is_excused => drop(lease),
            Action::Release if may_be_failure() => self.system.qmgr.release(lease),
            Action::Reject => self.system.qmgr.reject(lease, words.cloned()),
            _ => self.apply(action, lease),
        }
    }

    /// The getter never wants this message again.
    pub fn decline(&self, getter: &mut Getter, delivery: &mut Delivery, has_failed: bool) {
        if !self.system.qmgr.has_expired(&delivery.lease) {
            getter.queue.decline(&delivery.lease);
            getter.declines = getter.declines.saturating_add(1);
            delivery.is_excused = !has_failed || getter.declines > DECLINES_COUNTED_MAX;
        }
    }

    /// The client will say no more about it: it has settled without an outcome, or is gone.
    pub fn abandon(&mut self, delivery: Delivery) {
        match delivery.retirement {
            Some((id, action)) => self.retire(id, delivery.lease, action),
            None => self.apply(delivery.default_action, delivery.lease),
        }
    }

    /// A lost client does not say which of the `held` its application saw. One is blamed only if it
    /// was alone, and if no transaction shows what the application was working on.
    pub fn give_back(&mut self, mut delivery: Delivery, held: usize, parting: Parting) {
        if delivery.retirement.is_none() && delivery.default_action == Action::BackOut {
            if parting != Parting::Orderly {
                self.system.qmgr.doubt(&mut delivery.lease, parting == Parting::Lost);
            }
            if parting != Parting::Lost || held != 1 || self.transactions.have_gets() {
                return;
            }
        }
        self.abandon(delivery);
    }

    #[inline]
    pub(super) fn apply(&mut self, action: Action, lease: Lease) {
        let qmgr = &self.system.qmgr;
        match action {
            Action::Remove => self.draw(qmgr.remove(lease)),
            // Qpid JMS fails each message that has expired in its prefetch.
            Action::BackOut if qmgr.has_expired(&lease) => qmgr.expire(lease),
            Action::Reject => qmgr.reject(lease, None),
            Action::Release => drop(lease),
            Action::BackOut => qmgr.back_out(lease),
        }
    }
}
