//! The receiving end of another Highbar's sender channel. See `services::transmission`.
//!
//! A batch is a unit of work with one outcome. Once one is refused, the messages that were already
//! on their way are released, so that none overtakes it.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::{Attach, Encode, Front, Symbol, Value, condition, extension};
use highbar_broker::registry::OpenQueue;
use highbar_broker::services::duplicates::{Failure, Tenancy};
use highbar_broker::services::envelope;
use highbar_broker::services::transmission::{
    self, DEAD_ANNOTATION, Introduction, Position, SUPERSEDED, Tag,
};
use highbar_broker::system::System;
use highbar_queues::attribute::USAGE;
use highbar_queues::{Body, Kind, NAMESAKE, PutOptions, Reason, Unit};
use twox_hash::XxHash3_64;
use zerocopy::{FromBytes, IntoBytes};

use super::context::Context;
use super::receipt::Answer;
use super::refusal::{Quoted, Refusal};
use super::replies::Verdict;

/// A message that has crossed so many channels is taken to be going round in a circle.
const HOPS_MAX: u32 = 16;

/// A connection has one at most.
pub struct Receiver {
    tenancy: Tenancy,
    own_id: u64,
    /// How far the epoch before came.
    found: Position,
    committed: Position,
    /// With the open batch.
    reached: Position,
    unit: Unit,
    /// The open batch's first delivery.
    first: Option<u32>,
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

/// `None` if the link is not a sender channel's.
pub fn introduced(
    attach: &Attach<'_>,
    context: &Context,
) -> Poll<Option<Result<Box<Receiver>, Refusal>>> {
    match extension::find(attach.properties, extension::INTRODUCTION) {
        Some(introduction) => Receiver::new(introduction, context).map(Some),
        None => Poll::Ready(None),
    }
}

impl Receiver {
    fn new(introduction: Value<'_>, context: &Context) -> Poll<Result<Box<Self>, Refusal>> {
        let Context { system, shares, caller, waker, .. } = context;
        let bytes = if let Value::Binary(bytes) = introduction { bytes } else { &[] };
        let introduction = Introduction::read_from_bytes(bytes).map_err(|_| {
            let cause = format_args!("{} must be 16 bytes", extension::INTRODUCTION);
            Refusal::new(condition::INVALID_FIELD, cause)
        })?;
        context.check_may_open()?;
        if context.receiver.is_some() {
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
        let channel = system.security.rules().channel(&caller.channel);
        let users = (&*caller.user, channel.as_ref().map_or("", |it| &it.agent_user));
        let (tenancy, found) =
            ready!(shares.duplicates.take_over(system, introduction, users, waker))?;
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
            first: None,
            is_committing: false,
            has_refused: false,
        })))
    }

    /// An encoded map, for the answer to the attach.
    pub fn answer_properties(&self) -> Vec<u8> {
        let position = (Symbol(extension::POSITION), Value::Binary(self.found.as_bytes()));
        [position, (Symbol(extension::QUEUE_MANAGER_ID), Value::Ulong(self.own_id))].to_bytes()
    }

    /// Whether its sender is a channel of this very queue manager.
    fn is_looped_back(&self, system: &System) -> bool {
        let ledgers = system.registry.senders().ledgers.borrow();
        ledgers.values().any(|ledger| self.committed.epoch == ledger.epoch)
    }

    pub fn passes_over(&self, tag: Tag) -> bool {
        self.has_refused && !tag.resumes
    }

    /// Returns the verdict on the deliveries from the one that it names to this, if it is time.
    pub fn answer(&mut self, id: u32, tag: Tag, answer: Answer) -> Option<(u32, Verdict)> {
        let (first, is_passed_over) = (*self.first.get_or_insert(id), self.passes_over(tag));
        (self.has_refused, self.is_committing) = (answer.is_err(), false);
        let verdict = match answer {
            Ok(_) if !tag.ends_batch => return None,
            Ok(_) => Verdict::Accepted,
            Err(_) if is_passed_over => Verdict::Released,
            Err(refusal) => {
                (self.unit, self.reached) = (Unit::default(), self.committed);
                self.tenancy.back_out();
                Verdict::Rejected(Some(Box::new(refusal)))
            }
        };
        self.first = None;
        Some((first, verdict))
    }
}

/// Adds a message to the open batch, and commits that if it is the last.
pub fn put(
    tag: Tag,
    (queue, options): (&OpenQueue, &PutOptions),
    body: Body<'_>,
    context: &mut Context,
) -> Poll<Result<(), Refusal>> {
    let Context { system, receiver, replies, shares, conn, waker, now_ns, .. } = context;
    let receiver = receiver.as_mut().expect("it lasts as long as its link");
    if !receiver.is_committing {
        let bytes = body.len();
        let put = system.qmgr.put_in(&mut receiver.unit, queue, options, body, waker);
        ready!(shares.note_if_waiting(put, *now_ns))?;
        queue.count_put(bytes, *now_ns);
        receiver.reached.pass(tag.place);
        receiver.is_committing = tag.ends_batch;
    }
    if tag.ends_batch {
        let Receiver { tenancy, unit, reached, committed, .. } = &mut **receiver;
        let ticket = ready!(tenancy.commit(system, unit, reached, waker));
        replies.after(ticket.map_err(|failure| match failure {
            Failure::Overtaken => {
                Refusal::new(SUPERSEDED, "a later connection sends from this transmission queue")
            }
            Failure::Refused(reason) => reason.into(),
        })?);
        *committed = *reached;
        conn.count_commit();
    }
    Poll::Ready(Ok(()))
}

/// A message is for this queue manager, whatever name it gives, unless a transmission queue or a
/// queue manager alias here has that name.
pub fn route(front: &Front<'_>, context: &Context) -> Result<Route, Refusal> {
    let Context { system, caller, .. } = context;
    if front.annotation(DEAD_ANNOTATION).is_some() {
        let channel = system.security.rules().channel(&caller.channel);
        let is_allowed = channel.is_none_or(|channel| !channel.spares_dead_letter_queue);
        let queue = is_allowed.then(|| system.qmgr.dead_letter_queue());
        return Ok(Route { queue: queue.ok_or(Reason::UnknownObjectName)?, goes_further: false });
    }
    let (queue, qmgr) = envelope::destination(front).ok_or(Reason::NoDestination)?;
    let is_alias = system.qmgr.is_qmgr_alias(qmgr);
    let is_xmitq = || {
        let named = system.qmgr.definition(Kind::LocalQueue, qmgr);
        named.is_some_and(|it| it.number(USAGE) == Some(1))
    };
    // What we have sent to ourselves would go round for ever.
    let is_looped_back = || context.receiver.as_ref().is_some_and(|it| it.is_looped_back(system));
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
    if transmission::hops(front) < HOPS_MAX {
        return Ok(());
    }
    let (_, qmgr) = envelope::destination(front).unwrap_or_default();
    let cause = format_args!("the message has crossed {HOPS_MAX} channels in search of");
    Err(Refusal::new(condition::INVALID_FIELD, cause).and(Quoted(qmgr)))
}
