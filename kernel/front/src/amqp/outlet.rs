//! Which queue a producer's message goes to: the one that its link names or, on a link without an
//! address (anonymous relay), the one in the message's `to`.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::{Front, Value, condition};
use highbar_broker::registry::OpenQueue;
use highbar_queues::OpenOptions;

use super::context::Context;
use super::limits::{RELAY_IDLE_NS, RELAY_QUEUES_MAX};
use super::numbered;
use super::open::{Made, no_topics};
use super::refusal::Refusal;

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
    pub queue: OpenQueue,
    /// The series that its messages are numbered in, for duplicate detection.
    pub series: Option<Rc<str>>,
}

pub struct Relayed {
    address: Box<str>,
    target: Target,
    used_ns: u64,
}

impl Outlet {
    pub fn open(address: &str, made: Made, context: &mut Context) -> Result<Self, Refusal> {
        Ok(match numbered::split(address, context)? {
            ("", series) => Self::Relay { open: Vec::new(), series, is_channel: false },
            (name, series) => Self::Fixed(Target {
                queue: context.open_queue(name, OpenOptions::OUTPUT, made)?,
                series,
            }),
        })
    }

    /// The queue for the message that has this front. It is the current one until the next call.
    #[inline]
    pub fn choose(
        &mut self,
        front: &Front<'_>,
        context: &mut Context,
    ) -> Poll<Result<&Target, Refusal>> {
        match self {
            Self::Fixed(target) => Poll::Ready(Ok(target)),
            Self::Relay { .. } => self.choose_by_name(addressee(front)?, context),
        }
    }

    pub fn choose_by_name(
        &mut self,
        name: &str,
        context: &mut Context,
    ) -> Poll<Result<&Target, Refusal>> {
        if let Self::Relay { open, series, .. } = self {
            ready!(relay(open, series.as_ref(), name, context))?;
        }
        Poll::Ready(Ok(self.current()))
    }

    #[inline]
    pub fn current(&self) -> &Target {
        match self {
            Self::Fixed(target) => target,
            Self::Relay { open, .. } => &open.last().expect("a message has chosen it").target,
        }
    }

    /// How much credit the link may have, by what is known of where its messages go.
    pub fn credit_allowed(&self, Context { system, waker, .. }: &Context) -> u32 {
        let (target, is_relay) = match self {
            Self::Fixed(target) => (Some(target), false),
            Self::Relay { open, .. } => (open.last().map(|it| &it.target), true),
        };
        system.qmgr.credit_allowed(target.map(|target| &*target.queue), is_relay, waker)
    }

    /// An open queue cannot be deleted, and pooled producers live for ever, so a relay lets go of
    /// what it is not using. Only between messages. Returns when to call again.
    pub fn close_idle(&mut self, now_ns: u64) -> u64 {
        let Self::Relay { open, .. } = self else { return u64::MAX };
        open.retain(|it| now_ns < it.used_ns + RELAY_IDLE_NS);
        if open.is_empty() {
            open.shrink_to_fit();
        }
        open.first().map_or(u64::MAX, |it| it.used_ns + RELAY_IDLE_NS)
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
    // How JMS marks a topic, or a temporary one, which may share its name with a queue.
    if let Some(Value::Byte(1 | 3)) = front.annotation("x-opt-jms-dest") {
        return Err(no_topics());
    }
    Ok(address)
}

fn relay(
    open: &mut Vec<Relayed>,
    series: Option<&Rc<str>>,
    address: &str,
    context: &mut Context,
) -> Poll<Result<(), Refusal>> {
    let relayed = match open.iter().rposition(|it| *it.address == *address) {
        Some(index) => Relayed { used_ns: context.now_ns, ..open.remove(index) },
        None => {
            let (name, own_series) = numbered::split(address, context)?;
            let made = ready!(context.make_on_demand(name, OpenOptions::OUTPUT));
            let mut queue = context.open_queue(name, OpenOptions::OUTPUT, made)?;
            queue.excuse();
            let has_room =
                open.len() < RELAY_QUEUES_MAX && context.shares.buffer_bytes.room() > RELAYED_BYTES;
            if has_room {
                context.shares.buffer_bytes.add(RELAYED_BYTES);
            } else if !open.is_empty() {
                open.remove(0);
            }
            let target = Target { queue, series: series.cloned().or(own_series) };
            Relayed { address: address.into(), target, used_ns: context.now_ns }
        }
    };
    open.push(relayed);
    Poll::Ready(Ok(()))
}
