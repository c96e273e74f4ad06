//! The copy of a message that goes to a stream queue.

use highbar_amqp::{Edit, Front};
use highbar_queues::{Handle, Qmgr, StreamCopy};
use highbar_runtime::ecb::WallTime;

use super::routing;

/// The part of a message's first bytes that [`for_stream`] needs. Empty if it is not AMQP.
pub fn front_of(start: &[u8], is_whole: bool) -> &[u8] {
    &start[..Front::of(start, is_whole).ok().flatten().map_or(0, |front| front.end())]
}

/// As in IBM MQ, it expires only by the stream queue's CAPEXPRY.
pub fn for_stream(
    qmgr: &Qmgr,
    queue: &Handle,
    front_bytes: &[u8],
    now: WallTime,
) -> Option<StreamCopy> {
    qmgr.stream_copy(queue, |target| {
        let front = Front::of(front_bytes, true).ok().flatten().unwrap_or_default();
        let edit = Edit { drops_ttl: true, drops_absolute_expiry: true, ..Edit::default() };
        (routing::bound_for(target, edit, (&front, front_bytes), now), front_bytes.len())
    })
}
