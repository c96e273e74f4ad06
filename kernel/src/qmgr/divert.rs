//! Messages that must leave their queue for another: those backed out BOTHRESH times, and those
//! that a consumer rejects. They stay leased until a service ECB has moved them.

use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::task::{Poll, Waker};

use super::attribute::{BOQNAME, DEADQ, DLQ64};
use super::catalog::Catalog;
use super::lease::Held;
use super::object::Object;
use super::{Lease, Qmgr, Ticket};
use crate::ecb::WaitList;

/// Gets wait while this many messages do.
const DIVERSIONS_WAITING_MAX: usize = 1024;
/// After a move has failed, a queue's poison messages are delivered as usual for this long.
const RETRY_NS: u64 = 10_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    BackoutThreshold,
    Rejected,
}

pub struct Diversion {
    pub lease: Lease,
    pub cause: Cause,
    pub origin: Rc<str>,
    /// To be tried in this order.
    pub targets: Vec<String>,
}

#[derive(Default)]
pub struct Diversions {
    waiting: RefCell<VecDeque<(Held, Cause)>>,
    /// Rejected messages with nowhere to go, and when each may be delivered again.
    parked: RefCell<VecDeque<(u64, Held)>>,
    mover: WaitList,
    pub getters: WaitList,
}

fn targets<'a>(
    catalog: &'a Catalog,
    queue: &'a Object,
    cause: Cause,
) -> impl Iterator<Item = &'a str> {
    let (deadq, dlq64) =
        (catalog.qmgr().definition.text(DEADQ), catalog.qmgr().definition.text(DLQ64));
    let dead = if queue.settings.is_64_bit { dlq64.or(deadq) } else { deadq.or(dlq64) };
    // What is already a dead letter has nowhere further to go.
    let dead = dead.filter(|_| ![deadq, dlq64].contains(&Some(&queue.name)));
    let backout = queue.definition.text(BOQNAME).filter(|_| cause == Cause::BackoutThreshold);
    backout.into_iter().chain(dead).filter(|name| **name != *queue.name)
}

impl Qmgr {
    pub(super) fn is_poison(&self, lease: &Lease) -> bool {
        let catalog = (lease.backout_count() > 0 && lease.locks()).then(|| self.0.catalog.borrow());
        let Some(catalog) = catalog else { return false };
        catalog.get(lease.queue()).is_some_and(|queue| {
            (1..=u64::from(lease.backout_count())).contains(&queue.settings.backout_threshold)
                && queue.divert_again_ns <= self.0.ecbs.now_ns()
                && targets(&catalog, queue, Cause::BackoutThreshold).next().is_some()
        })
    }

    /// Whether [`Qmgr::reject`] would keep the message.
    pub fn has_dead_letter_queue(&self, lease: &Lease) -> bool {
        let catalog = self.0.catalog.borrow();
        let queue = catalog.get(lease.queue());
        queue.is_some_and(|queue| targets(&catalog, queue, Cause::Rejected).next().is_some())
    }

    /// Sends a message to the dead-letter queue, or removes it if there is none. The ticket does
    /// not cover the move: a crash before that leaves the message where it was.
    pub fn reject(&self, lease: Lease) -> Ticket {
        if !lease.locks() || !self.has_dead_letter_queue(&lease) {
            return self.remove(lease);
        }
        self.divert(lease, Cause::Rejected);
        Ticket::default()
    }

    pub(super) fn divert(&self, lease: Lease, cause: Cause) {
        self.0.diversions.waiting.borrow_mut().push_back((lease.into_held(), cause));
        self.0.diversions.mover.wake_all();
    }

    pub(super) fn poll_diversion_room(&self, waker: &Waker) -> Poll<()> {
        let Diversions { waiting, getters, .. } = &self.0.diversions;
        if waiting.borrow().len() < DIVERSIONS_WAITING_MAX {
            Poll::Ready(())
        } else {
            getters.wait(waker)
        }
    }

    pub fn poll_diversion(&self, waker: &Waker) -> Poll<Diversion> {
        let diversions = &self.0.diversions;
        let Some((held, cause)) = diversions.waiting.borrow_mut().pop_front() else {
            return diversions.mover.wait(waker);
        };
        diversions.getters.wake_all();
        let lease = Lease::from_held(self, held);
        let catalog = self.0.catalog.borrow();
        let queue = catalog.get(lease.queue());
        let targets =
            queue.into_iter().flat_map(|queue| targets(&catalog, queue, cause)).map(String::from);
        let origin = queue.map(|queue| queue.name.clone()).unwrap_or_default();
        Poll::Ready(Diversion { targets: targets.collect(), lease, cause, origin })
    }

    /// The message stays on its queue. True the first time in a while, for the operator's sake.
    pub fn give_up_diversion(&self, mut lease: Lease, cause: Cause) -> bool {
        let (mut catalog, now_ns) = (self.0.catalog.borrow_mut(), self.0.ecbs.now_ns());
        let queue = catalog.get_mut(lease.queue()).filter(|queue| queue.divert_again_ns <= now_ns);
        let is_news = queue.map(|queue| queue.divert_again_ns = now_ns + RETRY_NS).is_some();
        drop(catalog);
        if cause == Cause::Rejected {
            // Delivered again at once, it would be rejected again at once.
            self.count_backout(&mut lease);
            let mut parked = self.0.diversions.parked.borrow_mut();
            if parked.len() < DIVERSIONS_WAITING_MAX {
                parked.push_back((now_ns + RETRY_NS, lease.into_held()));
            }
        }
        is_news
    }

    pub(super) fn release_parked(&self) {
        let (mut parked, now_ns) = (self.0.diversions.parked.borrow_mut(), self.0.ecbs.now_ns());
        while let Some((_, held)) = parked.pop_front_if(|(due_ns, _)| *due_ns <= now_ns) {
            drop(Lease::from_held(self, held));
        }
    }
}
