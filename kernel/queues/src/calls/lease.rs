//! A getter's claim on one message.
//!
//! A lease holds no MQM. Its message is read piece by piece, and may be swept in between, so
//! neither a slow consumer nor a very long message can pin memory.

use highbar_runtime::ecb::{WallTime, millis};
use highbar_store::layout::LaneKey;
use highbar_store::layout::page::MessageHeader;

use crate::{Place, Qmgr};

/// A message that no other getter can have. Dropping it returns the message to its place.
pub struct Lease {
    pub(crate) qmgr: Qmgr,
    pub(crate) key: LaneKey,
    pub(crate) number: u64,
    pub(crate) header: MessageHeader,
    pub(crate) backout_count: u32,
    /// A consumer may have seen it without giving it an outcome.
    pub(crate) is_doubtful: bool,
    /// False for a browse, and once the outcome is decided.
    pub(crate) locks: bool,
}

/// A lease that the queue manager itself keeps. As a [`Lease`] it would keep the queue manager.
pub struct Held(LaneKey, u64, MessageHeader, u32);

impl Lease {
    pub fn place(&self) -> Place {
        Place { lane: self.key.lane, number: self.number }
    }

    pub fn length(&self) -> u32 {
        self.header.body_bytes.get()
    }

    pub fn backout_count(&self) -> u32 {
        self.backout_count
    }

    /// The failed deliveries that a consumer is told of. One that may have happened shows, so that
    /// the message is marked as redelivered, but it does not count toward BOTHRESH.
    pub fn delivery_count(&self) -> u32 {
        self.backout_count.max(self.is_doubtful.into())
    }

    pub fn persistent(&self) -> bool {
        self.key.lane.is_persistent()
    }

    pub fn priority(&self) -> u8 {
        self.header.priority
    }

    pub fn put_time(&self) -> WallTime {
        self.header.put_time()
    }

    pub fn expiry(&self) -> Option<WallTime> {
        Some(self.header.expiry()).filter(|expiry| *expiry != WallTime::NEVER)
    }

    /// As AMQP's `ttl`, in which zero would mean for ever.
    pub fn time_left_ms(&self, now: WallTime) -> Option<u32> {
        self.expiry().map(|expiry| millis(expiry - now).try_into().unwrap_or(u32::MAX).max(1))
    }

    /// One that locks nothing.
    pub(crate) fn offer(qmgr: &Qmgr, key: LaneKey, number: u64, header: MessageHeader) -> Self {
        let qmgr = qmgr.clone();
        Self { qmgr, key, number, header, backout_count: 0, is_doubtful: false, locks: false }
    }

    pub(crate) fn into_held(mut self) -> Held {
        assert!(core::mem::take(&mut self.locks));
        Held(self.key, self.number, self.header, self.backout_count)
    }

    pub(crate) fn from_held(qmgr: &Qmgr, held: Held) -> Self {
        let (qmgr, Held(key, number, header, backout_count)) = (qmgr.clone(), held);
        Self { qmgr, key, number, header, backout_count, is_doubtful: false, locks: true }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.locks {
            self.qmgr.in_passing(self.key.queue, |catalog| {
                let Some(queue) = catalog.queue_mut(self.key.queue) else { return };
                queue.counts.leased_messages -= 1;
                queue.give_back(self.place(), &self.header);
            });
        }
    }
}
