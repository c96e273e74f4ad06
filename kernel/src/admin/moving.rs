//! MOVE. Each message's get and put are in one unit of work, so a crash never loses or doubles one.

use alloc::format;
use alloc::vec::Vec;
use core::task::Poll;

use super::lexer::quote;
use super::objects::{existing, refused};
use super::reply::{Reply, id};
use crate::ecb::{defer, wait_for};
use crate::qmgr::{
    Body, Got, Handle, Kind, Lease, OpenOptions, PutOptions, Reason, Staged, Unit, attribute,
};
use crate::system::System;

const UNIT_MESSAGES_MAX: u64 = 500;
const UNIT_BYTES_MAX: u64 = 1 << 20;
const CHUNK_BYTES: usize = 64 * 1024;
/// A longer move goes on in the next reply, so that the client does not time out.
const REPLY_NS_MAX: u64 = 5_000_000_000;

pub async fn move_messages(
    system: &System,
    from: &str,
    to: &str,
    add: bool,
) -> Result<Reply, Reply> {
    let qmgr = &system.qmgr;
    existing(qmgr, Kind::LocalQueue, from)?;
    existing(qmgr, Kind::LocalQueue, to)?;
    let not_moved = |reason| refused("Nothing was moved", reason);
    if from == to {
        return Err(Reply::failed(id::REFUSED, "A queue cannot be moved to itself."));
    }
    // A reader would take messages out of order, and a writer could keep the move going for ever.
    if qmgr
        .queue_status(from)
        .is_some_and(|queue| queue.counts.input_handles + queue.counts.output_handles > 0)
    {
        return Err(not_moved(Reason::ObjectInUse));
    }
    if !add && qmgr.queue_status(to).is_some_and(|queue| queue.depth > 0) {
        return Err(Reply::failed(
            id::NOT_EMPTY,
            format_args!("{to} holds messages. Add TYPE(ADD) to move these behind them."),
        ));
    }
    let source = qmgr.open(from, OpenOptions::INPUT).map_err(not_moved)?;
    let target = qmgr.open(to, OpenOptions::OUTPUT).map_err(not_moved)?;
    let mut mover = Mover {
        system,
        source,
        target,
        unit: Unit::default(),
        unit_messages: 0,
        unit_bytes: 0,
        moved: 0,
    };
    let ran = mover.run().await;
    let committed = mover.commit().await;
    let text = format!("{} moved from {from} to {to}", mover.moved);
    let is_finished = committed
        .and(ran)
        .map_err(|reason| refused(format_args!("{text}, and the rest stay"), reason))?;
    let next = format!("MOVE QLOCAL({}) TOQLOCAL({}) TYPE(ADD)", quote(from), quote(to));
    Ok(Reply {
        next: (!is_finished).then_some(next),
        ..Reply::done(id::MOVED, format_args!("{text}."))
    })
}

struct Mover<'a> {
    system: &'a System,
    source: Handle,
    target: Handle,
    unit: Unit,
    unit_messages: u64,
    unit_bytes: u64,
    moved: u64,
}

impl Mover<'_> {
    /// Returns whether the source is empty.
    async fn run(&mut self) -> Result<bool, Reason> {
        let System { ecbs, qmgr, .. } = self.system;
        let allowed =
            qmgr.definition(Kind::QueueManager, "").and_then(|own| own.number(attribute::MAXUMSGS));
        let messages_max = allowed
            .map_or(UNIT_MESSAGES_MAX, |count| (count.unsigned_abs() / 2).min(UNIT_MESSAGES_MAX));
        let bytes_max = UNIT_BYTES_MAX.min(u64::from(qmgr.message_bytes_max()) / 2);
        let deadline_ns = ecbs.now_ns() + REPLY_NS_MAX;
        while ecbs.now_ns() < deadline_ns {
            let Some(lease) = self.next_message().await? else { return Ok(true) };
            if self.unit_messages >= messages_max
                || self.unit_bytes + u64::from(lease.length()) > bytes_max
            {
                self.commit().await?;
            }
            self.add(lease).await?;
        }
        Ok(false)
    }

    async fn next_message(&mut self) -> Result<Option<Lease>, Reason> {
        loop {
            let may_wait = self.unit.is_empty();
            let got = wait_for(|waker| match self.system.qmgr.get(&self.source, waker) {
                Ok(Got::NotYet) if may_wait => Poll::Pending,
                got => Poll::Ready(got),
            });
            match got.await? {
                Got::Message(lease) => return Ok(Some(lease)),
                Got::Empty => return Ok(None),
                // It may be our own leases that are in the way.
                Got::NotYet => self.commit().await?,
            }
        }
    }

    async fn add(&mut self, lease: Lease) -> Result<(), Reason> {
        let System { ecbs, qmgr, .. } = self.system;
        let (mut staged, mut chunk, mut offset) = (Staged::default(), Vec::new(), 0);
        while offset < lease.length() {
            chunk.clear();
            offset += wait_for(|waker| qmgr.read(&lease, offset, CHUNK_BYTES, &mut chunk, waker))
                .await? as u32;
            if chunk.len() < lease.length() as usize {
                wait_for(|waker| qmgr.stage(&mut staged, &chunk, waker)).await?;
                defer().await;
            }
        }
        let options = PutOptions {
            persistent: Some(lease.persistent()),
            priority: Some(lease.priority()),
            time_to_live_ms: lease.expiry_ms().map(|at_ms| at_ms.saturating_sub(ecbs.wall_ms())),
            ..PutOptions::default()
        };
        let is_whole = chunk.len() == lease.length() as usize;
        wait_for(|waker| {
            let body = if is_whole { Body::Bytes(&chunk) } else { Body::Staged(&mut staged) };
            qmgr.put_in(&mut self.unit, &self.target, &options, body, waker)
        })
        .await?;
        self.unit_messages += 1;
        self.unit_bytes += u64::from(lease.length());
        self.unit.add_get(lease).inspect_err(|_| {
            // The put must not commit without its get.
            (self.unit, self.unit_messages) = (Unit::default(), 0);
        })
    }

    async fn commit(&mut self) -> Result<(), Reason> {
        let qmgr = &self.system.qmgr;
        if !self.unit.is_empty() {
            let ticket = wait_for(|waker| qmgr.commit(&mut self.unit, waker)).await?;
            wait_for(|waker| qmgr.poll_ticket(ticket, waker)).await?;
        }
        self.moved += core::mem::take(&mut self.unit_messages);
        self.unit_bytes = 0;
        Ok(())
    }
}
