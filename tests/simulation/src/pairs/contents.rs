//! The persistent state of a queue manager, as a client can see it.

use std::task::Poll;

use highbar_kernel::ecb::wait_for;
use highbar_kernel::qmgr::{
    AttributeId, Got, Handle, Kind, Lease, OpenOptions, Qmgr, Reason, Value,
};

use crate::Body;

/// The last holds no messages. Its version tells the spell that made the latest change.
pub const QUEUES: [&str; 4] = ["A", "B", "C", "SPELL"];
pub const SPELL: usize = QUEUES.len() - 1;
/// The first has the second as its STREAMQ, with STRMQOS(MUSTDUP).
pub const STREAMED: [usize; 2] = [1, 2];
/// Messages are put on the first with a delay or a time to live, and the second is its EXPIRYQ.
pub const TIMED_QUEUES: [&str; 2] = ["LATER", "EXPIRED"];
/// Only stored. It tells every version of a definition from every other.
pub const VERSION: AttributeId = AttributeId(60_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub id: u32,
    pub priority: u8,
    pub length: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    pub version: u32,
    /// In the order of delivery.
    pub messages: Vec<Message>,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Put(Message),
    Remove {
        id: u32,
    },
    Define {
        version: u32,
    },
    Clear,
    Delete,
    /// These two are for [`TIMED_QUEUES`], whichever queue they name.
    PutTimed {
        length: u32,
    },
    RemoveTimed {
        length: u32,
    },
}

/// What [`TIMED_QUEUES`] hold between them, delayed or not. No move may change it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Timed {
    messages: u64,
    bytes: u64,
}

/// It leaves out messages that are nonpersistent or that expire.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Contents(pub(super) [Option<Queue>; QUEUES.len()], Timed);

impl Contents {
    pub fn ids(&self, queue: usize) -> Vec<u32> {
        self.0[queue].iter().flat_map(|queue| &queue.messages).map(|it| it.id).collect()
    }

    pub(super) fn apply(&mut self, queue: usize, change: Change) {
        let Timed { messages, bytes } = self.1;
        match (change, &mut self.0[queue]) {
            (Change::PutTimed { length }, _) => {
                self.1 = Timed { messages: messages + 1, bytes: bytes + u64::from(length) };
            }
            (Change::RemoveTimed { length }, _) => {
                let left = messages.checked_sub(1).zip(bytes.checked_sub(length.into()));
                let (messages, bytes) = left.expect("duplicate: more have been moved than put");
                self.1 = Timed { messages, bytes };
            }
            (Change::Define { version }, slot) => slot.get_or_insert_default().version = version,
            (Change::Delete, slot) => *slot = None,
            (_, None) => unreachable!("clients use only queues that are defined"),
            (Change::Clear, Some(queue)) => queue.messages.clear(),
            (Change::Remove { id }, Some(queue)) => queue.messages.retain(|it| it.id != id),
            (Change::Put(message), Some(Queue { messages, .. })) => {
                let place = messages.partition_point(|it| it.priority >= message.priority);
                messages.insert(place, message);
            }
        }
    }

    /// It is of one moment only if nothing changes meanwhile.
    pub(super) async fn browse(qmgr: &Qmgr) -> Result<Self, Reason> {
        let mut contents = Self::default();
        for name in TIMED_QUEUES {
            let Some(status) = qmgr.queue_status(name) else { continue };
            contents.1.messages += status.depth + status.delayed_messages;
            contents.1.bytes += qmgr.body_bytes(name);
        }
        for (name, slot) in QUEUES.iter().zip(&mut contents.0) {
            let Some(definition) = qmgr.definition(Kind::LocalQueue, name) else { continue };
            let queue = slot.insert(Queue::default());
            if let Some(Value::Number(version)) = definition.attributes.get(&VERSION) {
                queue.version = *version as u32;
            }
            let handle = qmgr.open(name, OpenOptions::BROWSE)?;
            while let Some(lease) = next(qmgr, &handle).await? {
                queue.messages.extend(read(qmgr, &lease).await?);
            }
            if qmgr.queue_status(name).is_some_and(|status| status.damaged_messages > 0) {
                return Err(Reason::ObjectDamaged);
            }
        }
        Ok(contents)
    }
}

impl std::fmt::Debug for Contents {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let defined = self.0.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?)));
        let entries = defined.map(|(at, queue)| ((QUEUES[at], queue.version), self.ids(at)));
        f.debug_map().entries(entries).entry(&TIMED_QUEUES, &self.1).finish()
    }
}

pub async fn next(qmgr: &Qmgr, handle: &Handle) -> Result<Option<Lease>, Reason> {
    wait_for(|waker| match qmgr.get(handle, waker)? {
        Got::Message(lease) => Poll::Ready(Ok(Some(lease))),
        Got::Empty => Poll::Ready(Ok(None)),
        Got::NotYet => Poll::Pending,
    })
    .await
}

/// Checks every byte. `None` for a message that [`Contents`] leaves out.
pub async fn read(qmgr: &Qmgr, lease: &Lease) -> Result<Option<Message>, Reason> {
    if !lease.persistent() || lease.expiry().is_some() {
        return Ok(None);
    }
    read_any(qmgr, lease).await.map(Some)
}

pub async fn read_any(qmgr: &Qmgr, lease: &Lease) -> Result<Message, Reason> {
    let mut bytes = Vec::with_capacity(lease.length() as usize);
    while let offset = bytes.len() as u32
        && offset < lease.length()
    {
        wait_for(|waker| qmgr.read(lease, offset, usize::MAX, &mut bytes, waker)).await?;
    }
    let body = Body::claimed_by(&bytes).filter(|body| body.bytes() == bytes);
    let Body { id, .. } = body.expect("content: a message is not as it was put");
    Ok(Message { id, priority: lease.priority(), length: lease.length() })
}
