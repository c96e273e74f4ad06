//! Between the MQI's 48-byte names and addresses, which may be longer and may name a queue manager.
//!
//! A name that was cut short could be another queue's. So a long one is given a stand-in, which
//! this process turns back into the original, and which names nothing in any other.

use ring::digest::{SHA256, digest};

use crate::field::{self, hex, padded};
use crate::remembered::Remembered;

pub type Name = [u8; 48];

/// No queue is made on demand under this prefix.
const STAND_IN_PREFIX: &str = "AMQ.LONG.";
const REMEMBERED_BYTES_LEAST: usize = 4 << 20;

static ORIGINALS: Remembered<String, String> = Remembered::new(REMEMBERED_BYTES_LEAST);

pub fn short(name: &str) -> Name {
    if name.len() <= size_of::<Name>() {
        return padded(name);
    }
    let hash = digest(&SHA256, name.as_bytes());
    let stand_in = format!("{STAND_IN_PREFIX}{}", hex(&hash.as_ref()[..16]));
    let short = padded(&stand_in);
    ORIGINALS.insert(stand_in, name.into(), short.len() + name.len());
    short
}

pub fn original(name: &Name) -> String {
    let name = field::text(name);
    if name.starts_with(STAND_IN_PREFIX) { ORIGINALS.get(&name).unwrap_or(name) } else { name }
}

/// `QUEUE`, or `QUEUE@QMGR` if the queue manager is not `local`.
pub fn address(queue: &Name, queue_manager: &Name, local: &str) -> String {
    let (queue, queue_manager) = (original(queue), field::text(queue_manager));
    let is_here = queue.is_empty() || queue_manager.is_empty() || queue_manager == local;
    if is_here { queue } else { format!("{queue}@{queue_manager}") }
}

/// Undoes [`address`]. The queue manager is blank if the address names none.
pub fn split(address: &str) -> (Name, Name) {
    let parts = address.rsplit_once('@').filter(|(_, qmgr)| field::is_name(qmgr));
    let (queue, queue_manager) = parts.unwrap_or((address, ""));
    (short(queue), padded(queue_manager))
}
