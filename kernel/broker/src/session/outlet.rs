//! Which queue a producer's message goes to: the one that its link names or, on a link without an
//! address (anonymous relay), the one in the message's `to`.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::condition;
use highbar_queues::OpenOptions;
use highbar_runtime::ecb::Instant;

use super::limits::{RELAY_IDLE_TIME, RELAY_QUEUES_MAX};
use super::{Made, Refusal, Session, no_topics};
use crate::message::{Front, arrival};
use crate::registry::OpenQueue;

/// What an open queue takes on the heap, near enough, with its address.
const RELAYED_BYTES: usize = 512;

pub enum Outlet {
    Fixed(Target),
    Relay {
        /// The queues that are being kept open, with the latest used last.
        open: Vec<Relayed>,
        /// If the link has one, it stands in place of any that a `to` names.
        series: Option<Rc<str>>,
        /// Its messages are a sender channel's, and name their queues in annotations.
        is_channel: bool,
    },
}

pub struct Target {
    pub(super) queue: OpenQueue,
    /// The series that its messages are numbered in, for duplicate detection.
    pub(super) series: Option<Rc<str>>,
}

pub struct Relayed {
    address: Box<str>,
    target: Target,
    last_used: Instant,
}

impl From<OpenQueue> for Outlet {
    fn from(queue: OpenQueue) -> Self {
        Self::Fixed(Target { queue, series: None })
    }
}

impl Outlet {
    pub fn open(address: &str, made: Made, session: &Session) -> Result<Self, Refusal> {
        Ok(match session.split_series(address)? {
            ("", series) => Self::Relay { open: Vec::new(), series, is_channel: false },
            (name, series) => Self::Fixed(Target {
                queue: session.open(name, OpenOptions::OUTPUT, made)?,
                series,
            }),
        })
    }

    /// The queue for the message that has this front. It is the current one until the next call.
    #[inline]
    pub(super) fn choose(
        &mut self,
        front: &Front<'_>,
        session: &mut Session,
    ) -> Poll<Result<&Target, Refusal>> {
        match self {
            Self::Fixed(target) => Poll::Ready(Ok(target)),
            Self::Relay { .. } => self.choose_by_name(addressee(front)?, session),
        }
    }

    pub(super) fn choose_by_name(
        &mut self,
        name: &str,
        session: &mut Session,
    ) -> Poll<Result<&Target, Refusal>> {
        if let Self::Relay { open, series, .. } = self {
            ready!(relay(open, series.as_ref(), name, session))?;
        }
        Poll::Ready(Ok(self.current()))
    }

    #[inline]
    pub(super) fn current(&self) -> &Target {
        match self {
            Self::Fixed(target) => target,
            Self::Relay { open, .. } => &open.last().expect("a message has chosen it").target,
        }
    }

    /// Of a relay, the one that its latest message was for.
    pub fn queue(&self) -> Option<&OpenQueue> {
        match self {
            Self::Fixed(target) => Some(&target.queue),
            Self::Relay { open, .. } => open.last().map(|it| &it.target.queue),
        }
    }

    /// How much credit the link may have, by what is known of where its messages go.
    pub fn credit_allowed(&self, Session { system, waker, .. }: &Session) -> u32 {
        let is_relay = matches!(self, Self::Relay { .. });
        system.qmgr.credit_allowed(self.queue().map(|queue| &**queue), is_relay, waker)
    }

    /// An open queue cannot be deleted, and pooled producers live for ever, so a relay lets go of
    /// what it is not using. Only between messages. Returns when to call again.
    pub fn close_idle(&mut self, now: Instant) -> Instant {
        let Self::Relay { open, .. } = self else { return Instant::NEVER };
        open.retain(|it| now < it.last_used + RELAY_IDLE_TIME);
        if open.is_empty() {
            open.shrink_to_fit();
        }
        open.first().map_or(Instant::NEVER, |it| it.last_used + RELAY_IDLE_TIME)
    }

    /// A link may have one queue open for nothing.
    pub fn buffer_bytes(&self) -> usize {
        let Self::Relay { open, .. } = self else { return 0 };
        open.len().saturating_sub(1) * RELAYED_BYTES
    }
}

fn addressee<'a>(front: &Front<'a>) -> Result<&'a str, Refusal> {
    let Some(address) = front.to.filter(|to| !to.is_empty()) else {
        let cause = "a message on a link without an address must name its queue in `to`";
        return Err(Refusal::new(condition::PRECONDITION_FAILED, cause));
    };
    if arrival::is_for_topic(front) {
        return Err(no_topics());
    }
    Ok(address)
}

fn relay(
    open: &mut Vec<Relayed>,
    series: Option<&Rc<str>>,
    address: &str,
    session: &mut Session,
) -> Poll<Result<(), Refusal>> {
    let relayed = match open.iter().rposition(|it| *it.address == *address) {
        Some(index) => Relayed { last_used: session.now, ..open.remove(index) },
        None => {
            let (name, own_series) = session.split_series(address)?;
            let made = ready!(session.make_on_demand(name, OpenOptions::OUTPUT));
            let mut queue = session.open(name, OpenOptions::OUTPUT, made)?;
            queue.excuse();
            let has_room =
                open.len() < RELAY_QUEUES_MAX && session.shares.buffer_bytes.room() > RELAYED_BYTES;
            if has_room {
                session.shares.buffer_bytes.add(RELAYED_BYTES);
            } else if !open.is_empty() {
                open.remove(0);
            }
            let target = Target { queue, series: series.cloned().or(own_series) };
            Relayed { address: address.into(), target, last_used: session.now }
        }
    };
    open.push(relayed);
    Poll::Ready(Ok(()))
}
