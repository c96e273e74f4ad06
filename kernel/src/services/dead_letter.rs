//! The ECB that moves poison and rejected messages, and the annotations that do the job of MQDLH.

use alloc::format;
use alloc::string::String;
use core::task::Poll;

use highbar_amqp::Value;

use super::transfer::{Mover, Parcel};
use crate::ecb::{defer, wait_for};
use crate::qmgr::attribute::{DEADQ, DLQ64};
use crate::qmgr::{Cause, Diversion, Kind, Lease, OpenOptions, Reason};
use crate::system::System;

pub const PREFIX: &str = "x-opt-mq-dead-";
const REASON: &str = "x-opt-mq-dead-reason";
const QUEUE: &str = "x-opt-mq-dead-queue";

/// Why a message is where it is, and where it was.
pub struct DeadLetter {
    pub reason: u32,
    pub queue: String,
}

impl DeadLetter {
    pub fn of(parcel: &Parcel) -> Option<Self> {
        let front = parcel.front()?;
        match (front.annotation(REASON)?, front.annotation(QUEUE)?) {
            (Value::Uint(reason), Value::String(queue)) => {
                Some(Self { reason, queue: queue.into() })
            }
            _ => None,
        }
    }

    /// Makes the message again what it was on its own queue.
    pub fn strip(parcel: &mut Parcel) {
        parcel.annotate(PREFIX, &[]);
    }
}

/// Where channels put what is refused.
pub fn queue_name(system: &System) -> Option<String> {
    let own = system.qmgr.definition(Kind::QueueManager, "")?;
    own.text(DLQ64).or(own.text(DEADQ)).map(Into::into)
}

/// `queue` is where REPLAY will put it.
pub fn annotations<'a>(
    system: &'a System,
    (code, text): (u32, &'a str),
    queue: &'a str,
    lease: &Lease,
) -> [(&'static str, Value<'a>); 6] {
    [
        (REASON, Value::Uint(code)),
        ("x-opt-mq-dead-reason-text", Value::String(text)),
        (QUEUE, Value::String(queue)),
        ("x-opt-mq-dead-qmgr", Value::String(&system.qmgr.ctka().qmname)),
        ("x-opt-mq-dead-time", Value::Timestamp(system.ecbs.wall_ms().try_into().unwrap_or(0))),
        ("x-opt-mq-dead-backout-count", Value::Uint(lease.backout_count())),
    ]
}

pub(super) async fn serve(system: System) {
    loop {
        let mut mover = Mover::new(&system);
        // Those that come together share a flush.
        while let Some(diversion) = wait_for(|waker| match system.qmgr.poll_diversion(waker) {
            Poll::Pending if mover.has_uncommitted() => Poll::Ready(None),
            polled => polled.map(Some),
        })
        .await
        {
            divert(&system, &mut mover, diversion).await;
            defer().await;
        }
        // Only a failed volume refuses, and the operator is told of that.
        let _ = mover.commit().await;
    }
}

async fn divert(system: &System, mover: &mut Mover<'_>, diversion: Diversion) {
    let Diversion { lease, cause, origin, targets } = diversion;
    // One that cannot be read is damaged or cleared, and no getter will see it again.
    let Ok(mut parcel) = Parcel::open(system, lease).await else { return };
    let (code, text) = match cause {
        Cause::BackoutThreshold => (2362, "MQRC_BACKOUT_THRESHOLD_REACHED"),
        Cause::Rejected => (65_536, "MQFB_APPL_FIRST: a consumer rejected it"),
    };
    let annotations = annotations(system, (code, text), &origin, &parcel.lease);
    parcel.annotate(PREFIX, &annotations);

    let mut failure = (String::new(), Reason::UnknownObjectName);
    for name in targets {
        let reason = match system.qmgr.open(&name, OpenOptions::OUTPUT) {
            Ok(target) => match mover.add(parcel, &target).await {
                Ok(()) => return,
                Err((reason, returned)) => {
                    parcel = returned;
                    reason
                }
            },
            Err(reason) => reason,
        };
        failure = (name, reason);
    }
    if system.qmgr.give_up_diversion(parcel.lease, cause) {
        let (name, reason) = failure;
        let text =
            format!("a message stays on {origin}, as it cannot be moved to {name}: {reason}");
        system.console.say("HBAR0405W", text);
    }
}
