//! Showing CAPEXPRY in a message's own fields. The queue manager enforces it in any case.

use highbar_amqp::{Edit, Front, Timestamp};
use highbar_runtime::ecb::{Duration, WallTime, millis};

/// Adds to `edit` whatever the message needs so as to claim no longer a life than `most`. `None` if
/// that is nothing.
pub fn capped(edit: Edit, front: &Front<'_>, most: Duration, now: WallTime) -> Option<Edit> {
    // In either field, zero means never.
    let own_ttl_ms = front.ttl_ms().filter(|ms| *ms > 0 && !edit.drops_ttl);
    let own_end_ms = front.absolute_expiry_time.map(|Timestamp(ms)| ms);
    let own_end_ms = own_end_ms.filter(|ms| *ms != 0 && !edit.drops_absolute_expiry);
    let end_ms = (now + most).timestamp();
    if own_ttl_ms.is_some_and(|ms| u64::from(ms) <= millis(most))
        || own_end_ms.is_some_and(|ms| ms <= end_ms)
    {
        return None;
    }
    // A `ttl` reaches only 49 days.
    let ttl_ms = u32::try_from(millis(most)).ok();
    let absolute_expiry = (own_end_ms.is_some() || ttl_ms.is_none()).then_some(Timestamp(end_ms));
    Some(Edit { ttl_ms, absolute_expiry, ..edit })
}
