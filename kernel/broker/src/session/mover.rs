//! Moving messages between queues. Each one's get and put are in the same unit of work, so a
//! crash never loses or doubles it.

use core::task::Poll;

use highbar_amqp::Edit;
use highbar_queues::{
    Body, Got, Kind, Lease, PutOptions, Reason, Staged, UNIT_ITEMS_MAX, Unit, attribute,
};
use highbar_runtime::ecb::{Duration, defer, wait_for};

use super::LocalSession;
use crate::message::{Parcel, copy, routing};
use crate::registry::OpenQueue;
use crate::system::System;

const UNIT_MESSAGES_MAX: u64 = 500;
const UNIT_BYTES_MAX: u64 = 1 << 20;
const CHUNK_BYTES: usize = 64 << 10;

/// Gathers moves into units of work of a modest size.
pub struct Mover {
    /// It opens the queues.
    pub session: LocalSession,
    unit: Unit,
    unit_messages: u64,
    unit_bytes: u64,
    messages_max: u64,
    /// Committed and flushed.
    pub moved: u64,
}

/// With its copy, if it has one.
fn weight(lease: &Lease, target: &OpenQueue) -> u64 {
    u64::from(lease.length()) * (1 + u64::from(target.is_streamed()))
}

impl Mover {
    pub fn new(session: LocalSession) -> Self {
        let own = session.system().qmgr.definition(Kind::QueueManager, "");
        let allowed = own.and_then(|own| own.number(attribute::MAXUMSGS));
        let messages_max =
            allowed.map_or(u64::MAX, |count| count.unsigned_abs() / 2).min(UNIT_MESSAGES_MAX);
        let (unit, unit_messages, unit_bytes, moved) = Default::default();
        Self { session, unit, unit_messages, unit_bytes, messages_max, moved }
    }

    pub fn has_uncommitted(&self) -> bool {
        self.unit_messages > 0
    }

    /// `None` if the queue has no more.
    pub async fn next(&mut self, source: &OpenQueue) -> Result<Option<Lease>, Reason> {
        if self.has_uncommitted() {
            match wait_for(|waker| Poll::Ready(self.session.try_get(source, waker))).await? {
                Got::Message(lease) => return Ok(Some(lease)),
                // It may be our own leases that are in the way.
                Got::NotYet => self.commit().await?,
                Got::Empty => return Ok(None),
            }
        }
        self.session.get(source, Duration::ZERO).await
    }

    pub async fn add_unchanged(&mut self, lease: Lease, target: &OpenQueue) -> Result<(), Reason> {
        let parcel = Parcel::open(&self.session.system().qmgr, lease).await?;
        self.add(parcel, target).await.map_err(|(reason, _)| reason)
    }

    /// After `Err` the caller has the message back, and the earlier moves stand.
    pub async fn add(
        &mut self,
        parcel: Parcel,
        target: &OpenQueue,
    ) -> Result<(), (Reason, Parcel)> {
        if let Err(reason) = self.put(&parcel, target).await {
            return Err((reason, parcel));
        }
        self.unit_messages += 1;
        self.unit_bytes += weight(&parcel.lease, target);
        self.unit.add_reserved_get(parcel.lease);
        Ok(())
    }

    async fn put(&mut self, parcel: &Parcel, target: &OpenQueue) -> Result<(), Reason> {
        let lease = &parcel.lease;
        if lease.persistent() && target.is_temporary() {
            return Err(Reason::PersistentNotAllowed);
        }
        let bytes_max =
            UNIT_BYTES_MAX.min(u64::from(self.session.system().qmgr.message_bytes_max()) / 2);
        // While clients' open units hold all that they may, only a small unit is sure of room.
        let is_crowded =
            self.session.system().qmgr.staging_use().unit_items >= UNIT_ITEMS_MAX as u64;
        if is_crowded
            || self.unit_messages >= self.messages_max
            || self.unit_bytes + weight(lease, target) > bytes_max
        {
            self.commit().await?;
        }
        let System { ecbs, qmgr, .. } = self.session.system();
        let is_rewritten = target.destination().is_some() || target.life_max().is_some();
        let mut chunk = is_rewritten.then(|| parcel.front()).flatten().map_or_else(
            || parcel.start.0.clone(),
            |front| {
                routing::bound_for(target, Edit::default(), (&front, &parcel.start.0), ecbs.wall())
            },
        );
        let is_whole = parcel.replaced_bytes == lease.length();
        let front = target.is_streamed().then(|| copy::front_of(&chunk, is_whole));
        let copy = front.and_then(|it| copy::for_stream(qmgr, target, it, ecbs.wall()));
        let options = lease.put_options(ecbs.wall());
        let envelope_bytes =
            (options.envelope_bytes + chunk.len() as u32).saturating_sub(parcel.replaced_bytes);
        let time_to_live = options.time_to_live.filter(|_| parcel.expires);
        let options = PutOptions { envelope_bytes, time_to_live, ..options };

        let (mut staged, mut offset) = (Staged::default(), parcel.replaced_bytes);
        while offset < lease.length() {
            offset += wait_for(|waker| {
                let read = qmgr.read(lease, offset, CHUNK_BYTES, &mut chunk, waker);
                if read.is_pending() { parcel.wait(qmgr) } else { read }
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
            let bytes = body.len();
            let put =
                qmgr.put_with_copy(&mut self.unit, target, &options, (body, copy.as_ref()), waker);
            put.map_ok(|()| target.count_put(bytes, ecbs.now()))
        })
        .await
    }

    pub async fn commit(&mut self) -> Result<(), Reason> {
        let qmgr = &self.session.system().qmgr;
        if self.has_uncommitted() {
            let ticket = wait_for(|waker| qmgr.commit(&mut self.unit, waker)).await?;
            qmgr.wait_for_ticket(ticket).await?;
        }
        self.moved += core::mem::take(&mut self.unit_messages);
        self.unit_bytes = 0;
        Ok(())
    }
}
