//! The IDs and annotations at the front of a stored message.

use alloc::vec::Vec;
use core::task::{Poll, Waker, ready};

use highbar_amqp::{Front, Value};
use highbar_queues::{Destination, IdHash, Lease, Qmgr, Reason};

use super::transmission::{HOPS_ANNOTATION, hops};

/// The most that a message may have before its application properties.
pub const FRONT_BYTES_MAX: usize = 128 << 10;
/// That, and what a transmission or dead-letter queue adds.
const STORED_FRONT_BYTES_MAX: usize = 2 * FRONT_BYTES_MAX;
const FIRST_READ_BYTES: usize = 1024;

/// Clients leave the header's field out when they are asked for this.
pub const PRIORITY_IF_ABSENT: u8 = 4;

const REMOTE_PREFIX: &str = "x-opt-mq-remote-";
const REMOTE_QUEUE: &str = "x-opt-mq-remote-queue";
const REMOTE_QMGR: &str = "x-opt-mq-remote-qmgr";
/// Present if [`Destination::is_ad_hoc`].
pub const REMOTE_AD_HOC: &str = "x-opt-mq-remote-ad-hoc";

/// [`IdHash::NONE`] for what AMQP does not allow as an ID.
pub fn hash(id: Value<'_>) -> IdHash {
    match id {
        Value::Ulong(number) => IdHash::of(&number.to_be_bytes()),
        Value::Uuid(bytes) => IdHash::of(&bytes),
        Value::Binary(bytes) => IdHash::of(bytes),
        Value::String(text) => IdHash::of(text.as_bytes()),
        _ => IdHash::NONE,
    }
}

/// The start of a message for a transmission queue. This does the job of MQ's MQXQH.
pub fn bound_for(destination: &Destination, front: &Front<'_>, start: &[u8]) -> Vec<u8> {
    let annotations = [
        (REMOTE_QUEUE, Value::String(&destination.queue)),
        (REMOTE_QMGR, Value::String(&destination.qmgr)),
        (REMOTE_AD_HOC, Value::Boolean(true)),
    ];
    front.annotated(start, REMOTE_PREFIX, &annotations[..2 + usize::from(destination.is_ad_hoc)])
}

/// As [`bound_for`], for a message that a channel brought with the front `came`. It keeps its count
/// of hops, and a definition that vouched for its queue there still does.
pub fn passed_on(
    destination: &Destination,
    came: &Front<'_>,
    front: &Front<'_>,
    start: &[u8],
) -> Vec<u8> {
    let annotations = [
        (REMOTE_QUEUE, Value::String(&destination.queue)),
        (REMOTE_QMGR, Value::String(&destination.qmgr)),
        (HOPS_ANNOTATION, Value::Uint(hops(came))),
        (REMOTE_AD_HOC, Value::Boolean(true)),
    ];
    let is_ad_hoc = destination.is_ad_hoc && came.annotation(REMOTE_AD_HOC).is_some();
    front.annotated(start, REMOTE_PREFIX, &annotations[..3 + usize::from(is_ad_hoc)])
}

/// The queue and the queue manager that [`bound_for`] was given.
pub fn destination<'a>(front: &Front<'a>) -> Option<(&'a str, &'a str)> {
    match (front.annotation(REMOTE_QUEUE)?, front.annotation(REMOTE_QMGR)?) {
        (Value::String(queue), Value::String(qmgr)) => Some((queue, qmgr)),
        _ => None,
    }
}

/// Undoes [`bound_for`].
pub fn arrived(front: &Front<'_>, start: &[u8]) -> Vec<u8> {
    front.annotated(start, REMOTE_PREFIX, &[])
}

/// The first bytes of a stored message, up to its application properties at least.
#[derive(Default)]
pub struct Start(pub Vec<u8>);

impl Start {
    pub fn poll_read(
        &mut self,
        qmgr: &Qmgr,
        lease: &Lease,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        self.poll_read_while(
            |bytes| matches!(Front::of(bytes, false), Ok(None)),
            qmgr,
            lease,
            waker,
        )
    }

    /// Stops at the end of the message, or at a limit, even if what it has is still short.
    pub fn poll_read_while(
        &mut self,
        is_short: impl Fn(&[u8]) -> bool,
        qmgr: &Qmgr,
        lease: &Lease,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        while self.0.len() < (lease.length() as usize).min(STORED_FRONT_BYTES_MAX)
            && is_short(&self.0)
        {
            let (offset, more) = (self.0.len() as u32, self.0.len().max(FIRST_READ_BYTES));
            ready!(qmgr.read(lease, offset, more, &mut self.0, waker))?;
        }
        Poll::Ready(Ok(()))
    }

    /// `None` if it is not an AMQP message, which only an ECB of our own can have put.
    pub fn front(&self, lease: &Lease) -> Option<Front<'_>> {
        Front::of(&self.0, self.0.len() == lease.length() as usize).ok()?
    }
}
