//! Messages that must leave their queue for another: those backed out BOTHRESH times, those that
//! a consumer rejects, and those for an expiry queue. They stay leased until a service ECB has moved
//! them. One that has nowhere to go stays, and unless it has expired it rests between deliveries.

use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::task::{Poll, Waker};

use highbar_runtime::ecb::{Duration, WaitList};

use super::lease::Held;
use crate::catalog::attribute::{BOQNAME, DEADQ, DLQ64};
use crate::catalog::returns::FIRST_RESTING_FAILURE;
use crate::catalog::width::Width;
use crate::catalog::{Catalog, Queue};
use crate::{Kind, Lease, Qmgr, QueueCounts};

/// It serves when the queue manager names no other that exists.
pub const SYSTEM_DEAD_LETTER_QUEUE: &str = "SYSTEM.DEAD.LETTER.QUEUE";
/// Gets wait while this many messages do.
const DIVERSIONS_WAITING_MAX: usize = 1024;
/// After a move has failed, a queue's messages are not moved at BOTHRESH or expiry for this long.
pub(super) const RETRY_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    BackoutThreshold,
    /// With the consumer's own words, if it gave any.
    Rejected(Option<Rc<str>>),
    Expired,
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
    mover: WaitList,
    getters: WaitList,
}

impl Diversions {
    pub fn poll_room(&self, waker: &Waker) -> Poll<()> {
        self.poll_fewer_than(DIVERSIONS_WAITING_MAX, waker)
    }

    /// For background work, which may add a run's messages and must still leave room for gets.
    pub fn poll_spare_room(&self, waker: &Waker) -> Poll<()> {
        self.poll_fewer_than(DIVERSIONS_WAITING_MAX / 4, waker)
    }

    fn poll_fewer_than(&self, messages: usize, waker: &Waker) -> Poll<()> {
        let has_room = self.waiting.borrow().len() < messages;
        if has_room { Poll::Ready(()) } else { self.getters.wait(waker) }
    }
}

fn dead_letter_queue(catalog: &Catalog, width: Width) -> &str {
    let choices = width.dead_letter_queues();
    let mut names = choices.into_iter().filter_map(|id| catalog.qmgr().definition.text(id));
    let is_own = |name: &&str| {
        *name != SYSTEM_DEAD_LETTER_QUEUE && catalog.find(Kind::LocalQueue, name).is_some()
    };
    names.find(is_own).unwrap_or(SYSTEM_DEAD_LETTER_QUEUE)
}

fn is_dead_letter_queue(catalog: &Catalog, name: &str) -> bool {
    name == SYSTEM_DEAD_LETTER_QUEUE
        || [DEADQ, DLQ64].iter().any(|id| catalog.qmgr().definition.text(*id) == Some(name))
}

/// The queue's `own` choice, and then the dead-letter queue.
fn targets<'a>(
    catalog: &'a Catalog,
    queue: &'a Queue,
    own: Option<&'a str>,
) -> impl Iterator<Item = &'a str> {
    // What is already a dead letter has nowhere further to go.
    let dead = (!is_dead_letter_queue(catalog, &queue.name))
        .then(|| dead_letter_queue(catalog, queue.width));
    own.into_iter().chain(dead).filter(|name| **name != *queue.name)
}

impl Qmgr {
    /// The one for messages that come from no queue, or from a 64-bit one.
    pub fn dead_letter_queue(&self) -> String {
        dead_letter_queue(&self.0.catalog.borrow(), Width::default()).into()
    }

    pub fn is_dead_letter_queue(&self, name: &str) -> bool {
        is_dead_letter_queue(&self.0.catalog.borrow(), name)
    }

    pub(crate) fn is_past_threshold(&self, lease: &Lease) -> bool {
        let catalog = self.0.catalog.borrow();
        catalog.queue(lease.key.queue).is_some_and(|queue| {
            (1..=u64::from(lease.backout_count())).contains(&queue.settings.backout_threshold)
        })
    }

    #[inline]
    pub(crate) fn is_due_to_move(&self, lease: &Lease) -> bool {
        if lease.backout_count() == 0 || !lease.locks || !self.is_past_threshold(lease) {
            return false;
        }
        let catalog = self.0.catalog.borrow();
        catalog.queue(lease.key.queue).is_some_and(|queue| {
            queue.returns.divert_again_at <= self.0.ecbs.now()
                && targets(&catalog, queue, queue.definition.text(BOQNAME)).next().is_some()
        })
    }

    /// Has a message moved to its backout queue, or to the dead-letter queue. A crash before the
    /// move leaves it where it was.
    pub fn reject(&self, lease: Lease, words: Option<Rc<str>>) {
        if lease.locks {
            self.divert(lease, Cause::Rejected(words));
        }
    }

    pub(crate) fn divert(&self, lease: Lease, cause: Cause) {
        self.0.diversions.waiting.borrow_mut().push_back((lease.into_held(), cause));
        self.0.diversions.mover.wake_all();
    }

    pub fn poll_diversion(&self, waker: &Waker) -> Poll<Diversion> {
        let diversions = &self.0.diversions;
        let (lease, cause) = loop {
            let Some((held, cause)) = diversions.waiting.borrow_mut().pop_front() else {
                return diversions.mover.wait(waker);
            };
            diversions.getters.wake_all();
            let lease = Lease::from_held(self, held);
            match cause {
                // EXPIRYQ has changed meanwhile.
                Cause::Expired if !self.keeps_expired(lease.key.queue) => self.expire(lease),
                // Each failure may take checkpoints, for which other queues' messages would wait.
                Cause::Expired if self.is_expiry_stuck(lease.key.queue) => drop(lease),
                _ => break (lease, cause),
            }
        };
        let catalog = self.0.catalog.borrow();
        let queue = catalog.queue(lease.key.queue);
        let own = match cause {
            Cause::Expired => self.expiry_queue(&catalog, lease.key.queue),
            _ => queue.and_then(|queue| queue.definition.text(BOQNAME)),
        };
        let targets =
            queue.into_iter().flat_map(|queue| targets(&catalog, queue, own)).map(String::from);
        let origin = queue.map(|queue| queue.name.clone()).unwrap_or_default();
        Poll::Ready(Diversion { targets: targets.collect(), lease, cause, origin })
    }

    /// The message stays on its queue. True the first time in a while, for the operator's sake.
    pub fn give_up_diversion(&self, mut lease: Lease, cause: &Cause) -> bool {
        if *cause == Cause::Expired {
            self.note_expiry_stuck(lease.key.queue);
            return true;
        }
        let (mut catalog, now) = (self.0.catalog.borrow_mut(), self.0.ecbs.now());
        let returns = catalog.queue_mut(lease.key.queue).map(|queue| &mut queue.returns);
        let returns = returns.filter(|it| it.divert_again_at <= now);
        let is_news = returns.map(|it| it.divert_again_at = now + RETRY_PAUSE).is_some();
        drop(catalog);
        if let Cause::Rejected(_) = cause {
            self.count_backout(&mut lease);
        }
        let failures = lease.backout_count().max(FIRST_RESTING_FAILURE);
        self.pace(lease, failures);
        is_news
    }

    pub fn count_dead_letter(&self, origin: &str) {
        self.count_on(origin, |counts| &mut counts.dead_letters);
    }

    /// For one that has been moved. One that is dropped counts itself.
    pub fn count_expired(&self, origin: &str) {
        self.count_on(origin, |counts| &mut counts.expired_messages);
    }

    fn count_on(&self, origin: &str, count: impl FnOnce(&mut QueueCounts) -> &mut u64) {
        let catalog = &mut *self.0.catalog.borrow_mut();
        let id = catalog.find_queue(origin).map(|queue| queue.id);
        if let Some(queue) = id.and_then(|id| catalog.queue_mut(id)) {
            *count(&mut queue.counts) += 1;
        }
    }
}
