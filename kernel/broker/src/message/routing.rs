//! The annotations that lead a message through transmission queues and channels.

use alloc::vec::Vec;

use highbar_amqp::{Front, Value};
use highbar_queues::Destination;

/// On a message that its destination has refused: it is for the receiver's dead-letter queue.
pub const DEAD_ANNOTATION: &str = "x-opt-mq-remote-dead";
/// How many channels a message has crossed to reach a queue manager that passes it on.
pub const HOPS_ANNOTATION: &str = "x-opt-mq-remote-hops";
/// On a message with a `reply-to`: the name of the queue manager that it first left. It stays.
pub const ORIGIN_ANNOTATION: &str = "x-opt-mq-reply-to-qmgr";
const REMOTE_PREFIX: &str = "x-opt-mq-remote-";
const REMOTE_QUEUE: &str = "x-opt-mq-remote-queue";
const REMOTE_QMGR: &str = "x-opt-mq-remote-qmgr";
/// Present if [`Destination::is_ad_hoc`].
pub const REMOTE_AD_HOC: &str = "x-opt-mq-remote-ad-hoc";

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

pub fn hops(front: &Front<'_>) -> u32 {
    let hops = front.annotation(HOPS_ANNOTATION).and_then(|value| value.integer());
    hops.and_then(|hops| hops.try_into().ok()).unwrap_or(0)
}

/// Whether a channel brings it for the dead-letter queue.
pub fn is_dead(front: &Front<'_>) -> bool {
    front.annotation(DEAD_ANNOTATION).is_some()
}
