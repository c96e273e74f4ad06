//! The receiving end of another Highbar's sender channel. See `services::transmission`.
//!
//! A batch is a unit of work with one outcome. Once one is refused, the messages that were already
//! on their way are released, so that none overtakes it.

use alloc::boxed::Box;
use alloc::string::String;
use core::task::{Poll, Waker, ready};

use highbar_amqp::condition;
use highbar_queues::attribute::USAGE;
use highbar_queues::{Kind, NAMESAKE, Reason, Ticket, Unit};
use twox_hash::XxHash3_64;

use super::{Quoted, Refusal, Session};
use crate::message::{Front, routing};
use crate::services::duplicates::{Failure, Tenancy};
use crate::services::transmission::{self, Introduction, Position, SUPERSEDED, Tag};
use crate::system::System;

/// A message that has crossed so many channels is taken to be going round in a circle.
const HOPS_MAX: u32 = 16;

/// A session has one at most.
pub struct Receiver {
    tenancy: Tenancy,
    /// What the sender knows this queue manager by.
    pub own_id: u64,
    /// How far the epoch before came.
    pub found: Position,
    committed: Position,
    /// With the open batch.
    reached: Position,
    unit: Unit,
    /// The batch's last message is in the unit, and the commit waits.
    is_committing: bool,
    has_refused: bool,
}

/// The queue here that a message is put on.
pub struct Route {
    pub queue: String,
    /// It is a transmission queue, and the message keeps its destination.
    pub goes_further: bool,
}

impl Receiver {
    pub fn new(introduction: Introduction, session: &Session) -> Poll<Result<Box<Self>, Refusal>> {
        let Session { system, shares, caller, waker, .. } = session;
        session.check_may_open()?;
        if session.receiver.is_some() {
            let cause = "the connection already has a sender channel's link";
            return Poll::Ready(Err(Refusal::new(condition::RESOURCE_LOCKED, cause)));
        }
        if !system.replica.is_serving() {
            return Poll::Ready(Err(Reason::Standby.into()));
        }
        if !system.qmgr.status().serving {
            return Poll::Ready(Err(Reason::Quiescing.into()));
        }
        let own_id = ready!(transmission::poll_own_id(system, waker))?;
        let (tenancy, found) =
            ready!(shares.duplicates.take_over(system, introduction, caller, waker))?;
        // Positions are kept for each user, so to another user this is another partner.
        let own_id = XxHash3_64::oneshot_with_seed(own_id, caller.user.as_bytes());
        let committed = Position { epoch: introduction.epoch, ..Position::default() };
        Poll::Ready(Ok(Box::new(Self {
            tenancy,
            own_id,
            found,
            committed,
            reached: committed,
            unit: Unit::default(),
            is_committing: false,
            has_refused: false,
        })))
    }

    /// Whether its sender is a channel of this very queue manager.
    fn is_looped_back(&self, system: &System) -> bool {
        let ledgers = system.registry.senders().ledgers.borrow();
        ledgers.values().any(|ledger| self.committed.epoch == ledger.epoch)
    }

    pub fn passes_over(&self, tag: Tag) -> bool {
        self.has_refused && !tag.resumes
    }

    /// After each message. A refusal backs the batch out.
    pub fn conclude(&mut self, tag: Tag, is_refused: bool) {
        if is_refused && !self.passes_over(tag) {
            (self.unit, self.reached) = (Unit::default(), self.committed);
        }
        (self.has_refused, self.is_committing) = (is_refused, false);
    }

    /// Adds a message to the open batch with `put`, and commits that if it is the last.
    pub(super) fn add(
        &mut self,
        tag: Tag,
        put: impl FnOnce(&mut Unit) -> Poll<Result<(), Reason>>,
        (system, waker): (&System, &Waker),
    ) -> Poll<Result<Option<Ticket>, Refusal>> {
        if !self.is_committing {
            ready!(put(&mut self.unit))?;
            self.reached.pass(tag.place);
            self.is_committing = tag.ends_batch;
        }
        if !tag.ends_batch {
            return Poll::Ready(Ok(None));
        }
        let ticket = ready!(self.tenancy.commit(system, &mut self.unit, &self.reached, waker));
        let ticket = ticket.map_err(|failure| match failure {
            Failure::Overtaken => {
                Refusal::new(SUPERSEDED, "a later connection sends from this transmission queue")
            }
            Failure::Refused(reason) => reason.into(),
        })?;
        self.committed = self.reached;
        Poll::Ready(Ok(Some(ticket)))
    }
}

/// A message is for this queue manager, whatever name it gives, unless a transmission queue or a
/// queue manager alias here has that name.
pub fn route(front: &Front<'_>, session: &Session) -> Result<Route, Refusal> {
    let Session { system, caller, .. } = session;
    if routing::is_dead(front) {
        let channel = system.security.rules().channel(&caller.channel);
        let is_allowed = channel.is_none_or(|channel| !channel.spares_dead_letter_queue);
        let queue = is_allowed.then(|| system.qmgr.dead_letter_queue());
        return Ok(Route { queue: queue.ok_or(Reason::UnknownObjectName)?, goes_further: false });
    }
    let (queue, qmgr) = routing::destination(front).ok_or(Reason::NoDestination)?;
    let is_alias = system.qmgr.is_qmgr_alias(qmgr);
    let is_xmitq = || {
        let named = system.qmgr.definition(Kind::LocalQueue, qmgr);
        named.is_some_and(|it| it.number(USAGE) == Some(1))
    };
    // What we have sent to ourselves would go round for ever.
    let is_looped_back = || session.receiver.as_ref().is_some_and(|it| it.is_looped_back(system));
    let is_own = qmgr == system.qmgr.ctka().qmname || qmgr == NAMESAKE;
    if is_own || !(is_alias || is_xmitq()) || is_looped_back() {
        return Ok(Route { queue: queue.into(), goes_further: false });
    }
    if is_alias {
        return Ok(Route { queue: format!("{queue}@{qmgr}"), goes_further: false });
    }
    check_hops(front)?;
    Ok(Route { queue: qmgr.into(), goes_further: true })
}

/// For a message that is to cross yet another channel.
pub fn check_hops(front: &Front<'_>) -> Result<(), Refusal> {
    if routing::hops(front) < HOPS_MAX {
        return Ok(());
    }
    let (_, qmgr) = routing::destination(front).unwrap_or_default();
    let cause = format_args!("the message has crossed {HOPS_MAX} channels in search of");
    Err(Refusal::new(condition::INVALID_FIELD, cause).and(Quoted(qmgr)))
}
