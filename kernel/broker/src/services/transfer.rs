//! Moving messages between queues. Each one's get and put are in the same unit of work, so a
//! crash never loses or doubles it.

use alloc::vec::Vec;
use core::task::Poll;

use highbar_queues::{
    Body, Handle, Kind, Lease, PutOptions, Qmgr, Reason, Staged, Unit, attribute,
};
use highbar_runtime::ecb::{defer, wait_for};

use super::envelope::{self, Start};
use crate::system::System;

const UNIT_MESSAGES_MAX: u64 = 500;
const UNIT_BYTES_MAX: u64 = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// A message about to be moved, with what will stand in place of its first bytes.
pub struct Parcel {
    pub lease: Lease,
    pub start: Start,
    replaced_bytes: u32,
    expires: bool,
    if_unreadable: IfUnreadable,
}

/// What a move does while the disk fails to read its message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfUnreadable {
    Wait,
    /// As if it were damaged. [`Qmgr::is_unreadable`] tells the two apart.
    Fail,
}

impl IfUnreadable {
    fn apply<T>(
        self,
        read: Poll<Result<T, Reason>>,
        qmgr: &Qmgr,
        lease: &Lease,
    ) -> Poll<Result<T, Reason>> {
        let fails = self == Self::Fail && read.is_pending() && qmgr.is_unreadable(lease);
        if fails { Poll::Ready(Err(Reason::ObjectDamaged)) } else { read }
    }
}

impl Parcel {
    pub async fn open(system: &System, lease: Lease) -> Result<Self, Reason> {
        Self::open_with(system, lease, IfUnreadable::Wait).await.map_err(|(reason, _)| reason)
    }

    pub async fn open_with(
        System { qmgr, .. }: &System,
        lease: Lease,
        if_unreadable: IfUnreadable,
    ) -> Result<Self, (Reason, Lease)> {
        let mut start = Start::default();
        let read = wait_for(|waker| {
            if_unreadable.apply(start.poll_read(qmgr, &lease, waker), qmgr, &lease)
        });
        if let Err(reason) = read.await {
            return Err((reason, lease));
        }
        Ok(Self {
            replaced_bytes: start.0.len() as u32,
            start,
            lease,
            expires: true,
            if_unreadable,
        })
    }

    /// [`Start::front`] goes by the length of `start`, which [`Self::annotate`] changes.
    pub fn front(&self) -> Option<highbar_amqp::Front<'_>> {
        let is_whole = self.replaced_bytes == self.lease.length();
        highbar_amqp::Front::of(&self.start.0, is_whole).ok()?
    }

    /// Replaces the annotations whose keys begin with `prefix`.
    pub fn annotate(&mut self, prefix: &str, added: &[(&str, highbar_amqp::Value<'_>)]) {
        if let Some(start) = self.front().map(|front| front.annotated(&self.start.0, prefix, added))
        {
            self.start.0 = start;
        }
    }

    /// Its own fields go too, or a JMS client would drop it on arrival.
    pub fn cancel_expiry(&mut self) {
        self.expires = false;
        if let Some(start) = self.front().map(|front| front.without_expiry(&self.start.0)) {
            self.start.0 = start;
        }
    }
}

/// Gathers moves into units of work of a modest size.
pub struct Mover<'a> {
    system: &'a System,
    unit: Unit,
    unit_messages: u64,
    unit_bytes: u64,
    messages_max: u64,
    /// Committed and flushed.
    pub moved: u64,
}

impl<'a> Mover<'a> {
    pub fn new(system: &'a System) -> Self {
        let own = system.qmgr.definition(Kind::QueueManager, "");
        let allowed = own.and_then(|own| own.number(attribute::MAXUMSGS));
        let messages_max =
            allowed.map_or(u64::MAX, |count| count.unsigned_abs() / 2).min(UNIT_MESSAGES_MAX);
        Self {
            system,
            unit: Unit::default(),
            unit_messages: 0,
            unit_bytes: 0,
            messages_max,
            moved: 0,
        }
    }

    pub fn has_uncommitted(&self) -> bool {
        self.unit_messages > 0
    }

    /// After `Err` the caller has the message back, and the earlier moves stand.
    pub async fn add(&mut self, parcel: Parcel, target: &Handle) -> Result<(), (Reason, Parcel)> {
        if let Err(reason) = self.put(&parcel, target).await {
            return Err((reason, parcel));
        }
        self.unit_messages += 1;
        self.unit_bytes += u64::from(parcel.lease.length());
        self.unit.add_reserved_get(parcel.lease);
        Ok(())
    }

    async fn put(&mut self, parcel: &Parcel, target: &Handle) -> Result<(), Reason> {
        let (System { ecbs, qmgr, .. }, lease) = (self.system, &parcel.lease);
        if lease.persistent() && target.is_temporary() {
            return Err(Reason::PersistentNotAllowed);
        }
        let bytes_max = UNIT_BYTES_MAX.min(u64::from(qmgr.message_bytes_max()) / 2);
        if self.unit_messages >= self.messages_max
            || self.unit_bytes + u64::from(lease.length()) > bytes_max
        {
            self.commit().await?;
        }
        let mut chunk: Vec<u8> = match (target.destination(), parcel.front()) {
            (Some(destination), Some(front)) => {
                envelope::bound_for(destination, &front, &parcel.start.0)
            }
            _ => parcel.start.0.clone(),
        };
        let options = lease.put_options(ecbs.wall_ms());
        let envelope_bytes =
            (options.envelope_bytes + chunk.len() as u32).saturating_sub(parcel.replaced_bytes);
        let time_to_live_ms = options.time_to_live_ms.filter(|_| parcel.expires);
        let options = PutOptions { envelope_bytes, time_to_live_ms, ..options };

        let (mut staged, mut offset) = (Staged::default(), parcel.replaced_bytes);
        while offset < lease.length() {
            offset += wait_for(|waker| {
                let read = qmgr.read(lease, offset, CHUNK_BYTES, &mut chunk, waker);
                parcel.if_unreadable.apply(read, qmgr, lease)
            })
            .await? as u32;
            if offset < lease.length() || !staged.is_empty() {
                wait_for(|waker| qmgr.stage(&mut staged, &chunk, waker)).await?;
                chunk.clear();
                defer().await;
            }
        }
        wait_for(|waker| {
            let body =
                if staged.is_empty() { Body::Bytes(&chunk) } else { Body::Staged(&mut staged) };
            qmgr.put_in(&mut self.unit, target, &options, body, waker)
        })
        .await
    }

    pub async fn commit(&mut self) -> Result<(), Reason> {
        let qmgr = &self.system.qmgr;
        if self.has_uncommitted() {
            let ticket = wait_for(|waker| qmgr.commit(&mut self.unit, waker)).await?;
            qmgr.wait_for_ticket(ticket).await?;
        }
        self.moved += core::mem::take(&mut self.unit_messages);
        self.unit_bytes = 0;
        Ok(())
    }
}
