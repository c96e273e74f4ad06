//! What a sender channel and a receiving Highbar tell each other, beyond plain AMQP.
//!
//! Each connection is an epoch. With each batch the receiver commits how far the epoch has come in
//! each lane of the sender's transmission queue, and it tells the next epoch. It never drops a
//! message as a duplicate, so no mistake about numbers can lose one.

use core::task::{Poll, Waker};

use highbar_queues::{AttributeId, Kind, Place, Reason, Value, Wait};
use highbar_runtime::ecb::Class;
use highbar_store::layout::LaneId;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::system::System;

/// The condition of a batch whose epoch a later connection has ended.
pub const SUPERSEDED: &str = "amqp:link:stolen";

/// Of the queue manager's definition, and out of the range of the attributes that commands know.
const OWN_ID: AttributeId = AttributeId(1100);

const ENDS_BATCH: u8 = 1;
const RESUMES: u8 = 2;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Introduction {
    /// Of the transmission queue. Both are random.
    pub identity: be::U64,
    pub epoch: be::U64,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Position {
    pub epoch: be::U64,
    /// For each lane, the number after the last that was committed.
    pub marks: [be::U64; LaneId::COUNT],
}

/// A message's delivery tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub place: Place,
    pub ends_batch: bool,
    /// The sender has every earlier outcome. After a refusal, nothing is taken until this.
    pub resumes: bool,
}

/// What senders know this queue manager by. It is logged, so HA and DR copies have the same.
///
/// It is made when the first sender asks: two new copies that each made one as they started would
/// count as having diverged.
pub fn poll_own_id(system: &System, waker: &Waker) -> Poll<Result<u64, Reason>> {
    let (own, senders) =
        (system.qmgr.definition(Kind::QueueManager, ""), system.registry.senders());
    if let Some(id) = own.and_then(|own| own.number(OWN_ID)) {
        return Poll::Ready(Ok(id.cast_unsigned()));
    }
    if let Some(reason) = senders.own_id_failure.take() {
        return Poll::Ready(Err(reason));
    }
    if !senders.is_making_own_id.get() {
        let making = make_own_id(system.clone());
        system.ecbs.create(Class::Background, "QMID", making).or(Err(Reason::NoEcb))?;
        senders.is_making_own_id.set(true);
    }
    system.qmgr.because(Wait::Command, senders.watchers.wait(waker))
}

async fn make_own_id(system: System) {
    let (_turn, senders) = (system.qmgr.admin_turn().await, system.registry.senders());
    let id = Value::Number(system.ecbs.platform().nonce().cast_signed());
    let stored = match system.qmgr.definition(Kind::QueueManager, "") {
        Some(own) => system.qmgr.define(own.with(OWN_ID, id)).await,
        None => Err(Reason::ObjectDamaged),
    };
    senders.own_id_failure.set(stored.err());
    senders.is_making_own_id.set(false);
    senders.watchers.wake_all();
}

impl Position {
    pub fn has(&self, place: Place) -> bool {
        place.number < self.marks[place.lane_index()].get()
    }

    pub fn pass(&mut self, place: Place) {
        self.marks[place.lane_index()] = place.number.saturating_add(1).into();
    }
}

impl Tag {
    pub fn to_bytes(self) -> [u8; 10] {
        let flags = u8::from(self.ends_batch) * ENDS_BATCH + u8::from(self.resumes) * RESUMES;
        let mut bytes = [flags, self.place.lane.byte(), 0, 0, 0, 0, 0, 0, 0, 0];
        bytes[2..].copy_from_slice(&self.place.number.to_be_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[flags, lane], number) = bytes.split_first_chunk()?;
        let (lane, number) =
            (LaneId::from_byte(lane).ok()?, u64::from_be_bytes(number.try_into().ok()?));
        let (ends_batch, resumes) = (flags & ENDS_BATCH != 0, flags & RESUMES != 0);
        (!lane.is_waiting()).then_some(Self { place: Place { lane, number }, ends_batch, resumes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_has_the_same_bytes_on_every_machine() {
        let place = Place { lane: LaneId::new(4, true), number: 0x0102 };
        let (tag, bytes) =
            (Tag { place, ends_batch: true, resumes: false }, *b"\x01\x09\0\0\0\0\0\0\x01\x02");
        assert_eq!((tag.to_bytes(), Tag::from_bytes(&bytes)), (bytes, Some(tag)));
        assert_eq!([Tag::from_bytes(&bytes[..9]), Tag::from_bytes(&[20; 10])], [None, None]);
    }
}
