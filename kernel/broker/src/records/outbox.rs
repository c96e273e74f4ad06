//! Puts records on a queue, and discards the oldest so that it never outgrows its bounds.

use alloc::string::String;
use core::ops::Range;

use highbar_queues::attribute::{ALTERED_MS, CREATED_MS, DEFPSIST, MAXDEPTH, QDEPTHHI};
use highbar_queues::{Body, Definition, Kind, OpenOptions, PutOptions, Reason, Ticket, Value};
use highbar_runtime::ecb::{Duration, WallTime, defer, wait_for};
use serde::Serialize;

use super::timestamp;
use crate::message::{Properties, Symbol, compose};
use crate::session::LocalSession;
use crate::system::System;

/// As MQ defines these queues.
const USUAL_DEPTH_MAX: i64 = 3000;
/// Whatever MAXDEPTH is, records take no more than this, or than this part of VOLUME.
const BYTES_MAX: u64 = 8 << 20;
const VOLUME_PARTS: u64 = 64;
/// Room is made for many records at once, as making it waits for the log.
const DISCARDED_PARTS: u64 = 32;

pub struct Outbox {
    system: System,
    queue: &'static str,
    /// Of the last record, written or not. A reader knows a loss by the gap.
    sequence: u64,
    /// Until it completes, the queue's depth and size are behind.
    last_change: Option<Ticket>,
    is_failing: bool,
}

#[derive(Serialize)]
struct Framed<'a, R> {
    r#type: &'a str,
    qmgr: &'a str,
    sequence: u64,
    start: String,
    end: String,
    #[serde(flatten)]
    record: &'a R,
}

/// Makes the queue, unless its name is taken.
pub async fn define(system: &System, name: &str) -> Result<(), Reason> {
    let now = Value::Number(system.ecbs.wall().timestamp());
    let queue = Definition::new(Kind::LocalQueue, name)
        .with(MAXDEPTH, Value::Number(USUAL_DEPTH_MAX))
        .with(QDEPTHHI, Value::Number(0))
        .with(CREATED_MS, now.clone())
        .with(ALTERED_MS, now);
    match system.qmgr.create(queue).await {
        Err(Reason::ObjectAlreadyExists) => Ok(()),
        made => made,
    }
}

impl Outbox {
    pub fn new(system: &System, queue: &'static str) -> Self {
        Self { system: system.clone(), queue, sequence: 0, last_change: None, is_failing: false }
    }

    /// Leaves a gap for records that were never made.
    pub fn skip(&mut self, records: u64) {
        self.sequence += records;
    }

    pub async fn send(&mut self, kind: &str, times: Range<WallTime>, record: &impl Serialize) {
        self.sequence += 1;
        let framed = Framed {
            r#type: kind,
            qmgr: &self.system.qmgr.ctka().qmname,
            sequence: self.sequence,
            start: timestamp(times.start),
            end: timestamp(times.end),
            record,
        };
        let json = serde_json::to_vec(&framed).expect("every key of a record is a string");
        let sent = self.put(kind, &json).await;
        if let (Err(reason), false) =
            (sent, core::mem::replace(&mut self.is_failing, sent.is_err()))
        {
            let text = format!("records for {} are being lost: {reason}", self.queue);
            self.system.console.say_of_queue(id!("HBAR0701W"), self.queue, text);
        }
    }

    async fn put(&mut self, kind: &str, json: &[u8]) -> Result<(), Reason> {
        let qmgr = self.system.qmgr.clone();
        if qmgr.queue_id(self.queue).is_none() {
            define(&self.system, self.queue).await?;
        }
        // Through an alias, the bounds would be checked on the wrong queue.
        let queue = qmgr.definition(Kind::LocalQueue, self.queue).ok_or(Reason::ObjectTypeError)?;
        let output = qmgr.open(self.queue, OpenOptions::OUTPUT)?;
        let durable = queue.number(DEFPSIST) == Some(1);
        let content_type = Some(Symbol("application/json"));
        let properties = Properties { subject: Some(kind), content_type, ..Properties::default() };
        let message = compose(durable, properties, &[], json);

        let depth_max = queue.number(MAXDEPTH).map_or(u64::MAX, i64::unsigned_abs);
        while self.is_full(depth_max, message.len() as u64) {
            match self.last_change.take() {
                Some(ticket) => qmgr.wait_for_ticket(ticket).await?,
                None => self.discard_oldest().await?,
            }
        }
        let envelope_bytes = (message.len() - json.len()) as u32;
        let options =
            PutOptions { persistent: Some(durable), envelope_bytes, ..PutOptions::default() };
        let put = wait_for(|waker| qmgr.put(&output, &options, Body::Bytes(&message), waker));
        self.last_change = Some(put.await?);
        Ok(())
    }

    fn is_full(&self, depth_max: u64, more_bytes: u64) -> bool {
        let qmgr = &self.system.qmgr;
        let of_volume = qmgr.ctka().volume_bytes.map_or(BYTES_MAX, |bytes| bytes / VOLUME_PARTS);
        let depth = |it: highbar_queues::QueueStatus| it.depth + it.counts.uncommitted_puts;
        qmgr.queue_status(self.queue).map_or(0, depth) >= depth_max
            || qmgr.body_bytes(self.queue) + more_bytes > of_volume.min(BYTES_MAX)
    }

    /// Fails if there is none to discard, as when a consumer sits on them all.
    async fn discard_oldest(&mut self) -> Result<(), Reason> {
        let (qmgr, session) = (&self.system.qmgr, LocalSession::own(&self.system));
        let mut input = session.open(self.queue, OpenOptions::INPUT | OpenOptions::SHARED)??;
        input.set_internal();
        let depth = qmgr.queue_status(self.queue).map_or(0, |status| status.depth);
        for _ in 0..=depth / DISCARDED_PARTS {
            let Some(lease) = session.get(&input, Duration::ZERO).await? else { break };
            self.last_change = Some(qmgr.remove(lease));
            defer().await;
        }
        self.last_change.map(drop).ok_or(Reason::QueueFull)
    }
}
