//! The annotations that lead a message through transmission queues and channels.

use alloc::vec::Vec;

use highbar_amqp::{Edit, Front, Value};
use highbar_queues::{Destination, Handle};
use highbar_runtime::ecb::WallTime;

use super::lifetime;

/// On a message that its destination has refused: it is for the receiver's dead-letter queue.
pub(super) const DEAD_ANNOTATION: &str = "x-opt-mq-remote-dead";
/// How many channels a message has crossed to reach a queue manager that passes it on.
pub const HOPS_ANNOTATION: &str = "x-opt-mq-remote-hops";
pub(super) const REMOTE_PREFIX: &str = "x-opt-mq-remote-";
const REMOTE_QUEUE: &str = "x-opt-mq-remote-queue";
const REMOTE_QMGR: &str = "x-opt-mq-remote-qmgr";
/// Present if [`Destination::is_ad_hoc`].
pub const REMOTE_AD_HOC: &str = "x-opt-mq-remote-ad-hoc";

/// The start of a stored message as another queue must have it, after `edit`. For a transmission
/// queue, this does the job of MQ's MQXQH.
pub fn bound_for(
    queue: &Handle,
    edit: Edit,
    (front, start): (&Front<'_>, &[u8]),
    now: WallTime,
) -> Vec<u8> {
    let capped = queue.life_max().and_then(|most| lifetime::capped(edit, front, most, now));
    let is_replaced = |key: &str| queue.destination().is_some() && key.starts_with(REMOTE_PREFIX);
    let added = queue.destination().into_iter().flat_map(|it| annotations(it, None));
    front.edited(start, capped.unwrap_or(edit), is_replaced, added)
}

/// A message that a channel brought, with the front `came`, keeps its count of hops, and a
/// definition that vouched for its queue there still does.
pub(super) fn annotations<'a>(
    destination: &'a Destination,
    came: Option<&Front<'_>>,
) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
    let is_ad_hoc = destination.is_ad_hoc && came.is_none_or(is_ad_hoc);
    let annotations = [
        Some((REMOTE_QUEUE, Value::String(&destination.queue))),
        Some((REMOTE_QMGR, Value::String(&destination.qmgr))),
        came.map(|came| (HOPS_ANNOTATION, Value::Uint(hops(came)))),
        is_ad_hoc.then_some((REMOTE_AD_HOC, Value::Boolean(true))),
    ];
    annotations.into_iter().flatten()
}

/// The queue and the queue manager that [`bound_for`] was given.
pub fn destination<'a>(front: &Front<'a>) -> Option<(&'a str, &'a str)> {
    match (front.annotation(REMOTE_QUEUE)?, front.annotation(REMOTE_QMGR)?) {
        (Value::String(queue), Value::String(qmgr)) => Some((queue, qmgr)),
        _ => None,
    }
}

/// Whether an application named its queue, and not a definition.
pub fn is_ad_hoc(front: &Front<'_>) -> bool {
    front.annotation(REMOTE_AD_HOC).is_some()
}

pub fn hops(front: &Front<'_>) -> u32 {
    let hops = front.annotation(HOPS_ANNOTATION).and_then(|value| value.integer());
    hops.and_then(|hops| hops.try_into().ok()).unwrap_or(0)
}

/// Whether a channel brings it for the dead-letter queue.
pub fn is_dead(front: &Front<'_>) -> bool {
    front.annotation(DEAD_ANNOTATION).is_some()
}
