//! A message's group, which is its `group-id` and JMS's `JMSXGroupID`.

use highbar_amqp::{Front, Value};
use highbar_queues::GroupTag;

use super::reading::STORED_FRONT_BYTES_MAX;

pub const ID_BYTES_MAX: usize = 1024;
/// A `JMSXGroupSeq` of -1.
const CLOSING_SEQUENCE: u32 = u32::MAX;

/// Whether an application may put a message with this `group-id`.
#[inline]
pub fn is_allowed(front: &Front<'_>) -> bool {
    match front.group_id {
        Value::Null => true,
        Value::String(id) | Value::Symbol(id) => id.len() <= ID_BYTES_MAX,
        _ => false,
    }
}

#[inline]
pub fn tag(front: &Front<'_>) -> GroupTag {
    match front.group_id {
        Value::String(id) | Value::Symbol(id) if !id.is_empty() => {
            GroupTag::of(id.as_bytes(), front.group_sequence == Some(CLOSING_SEQUENCE))
        }
        _ => GroupTag::NONE,
    }
}

/// A [`highbar_queues::ReadGroup`].
pub fn read(start: &[u8], is_whole: bool) -> GroupTag {
    match Front::of(start, is_whole) {
        Ok(Some(front)) => tag(&front),
        Ok(None) if start.len() < STORED_FRONT_BYTES_MAX => GroupTag::UNKNOWN,
        _ => GroupTag::NONE,
    }
}
