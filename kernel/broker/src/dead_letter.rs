//! The ECB that moves poison, rejected and expired messages, and the annotations that do the job of
//! MQDLH.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::task::Poll;

use highbar_amqp::mq::DATA_BYTES_MAX;
use highbar_queues::attribute::{ALTERED_MS, CREATED_MS, DEADQ, DLQ64, MAXMSGL};
use highbar_queues::{
    Cause, Definition, Diversion, Kind, Lease, OpenOptions, Reason, SYSTEM_DEAD_LETTER_QUEUE,
};
use highbar_runtime::ecb::{Class, Duration, EcbLimit, Instant, WallTime, defer, wait_for};

use crate::message::{Parcel, Value};
use crate::registry::OpenQueue;
use crate::session::{LocalSession, Mover};
use crate::system::System;

pub const PREFIX: &str = "x-opt-mq-dead-";
const REASON: &str = "x-opt-mq-dead-reason";
const QUEUE: &str = "x-opt-mq-dead-queue";
/// MQFB_APPL_FIRST: the reason for a message that an application or another broker rejects.
pub const REJECTED: u32 = 65_536;
/// MQFB_EXPIRATION.
const EXPIRED: u32 = 258;
/// The console hears of moves at most this often.
const QUIET_TIME: Duration = Duration::from_secs(10);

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

    /// Makes a dead letter of the message, with what [`annotations`] gave. It will not expire.
    pub fn mark(parcel: &mut Parcel, annotations: &[(&str, Value<'_>)]) {
        parcel.annotate(PREFIX, annotations, false);
    }

    /// Makes the message again what it was on its own queue, but for its expiry.
    pub fn strip(parcel: &mut Parcel) {
        parcel.annotate(PREFIX, &[], true);
    }
}

/// `queue` is where REPLAY will put it.
pub fn annotations<'a>(
    system: &'a System,
    (code, text): (u32, &'a str),
    queue: &'a str,
    lease: &Lease,
) -> [(&'static str, Value<'a>); 7] {
    let time = |time: WallTime| Value::Timestamp(time.timestamp());
    [
        (REASON, Value::Uint(code)),
        ("x-opt-mq-dead-reason-text", Value::String(text)),
        (QUEUE, Value::String(queue)),
        ("x-opt-mq-dead-qmgr", Value::String(&system.qmgr.ctka().qmname)),
        ("x-opt-mq-dead-time", time(system.ecbs.wall())),
        ("x-opt-mq-dead-backout-count", Value::Uint(lease.backout_count())),
        ("x-opt-mq-dead-expiry-time", lease.expiry().map_or(Value::Null, time)),
    ]
}

/// Makes the system's dead-letter queue if it is missing, and names it in DEADQ if no other is
/// named.
pub async fn provide_queue(system: &System) -> Result<(), Reason> {
    let qmgr = &system.qmgr;
    if qmgr.queue_status(SYSTEM_DEAD_LETTER_QUEUE).is_some() {
        return Ok(());
    }
    let _turn = qmgr.admin_turn().await;
    // The name comes first: after a crash, only a missing queue brings a start back here.
    let own = qmgr.definition(Kind::QueueManager, "");
    if let Some(own) = own.filter(|own| own.text(DEADQ).or(own.text(DLQ64)).is_none()) {
        let name = highbar_queues::Value::Text(SYSTEM_DEAD_LETTER_QUEUE.into());
        qmgr.define(own.with(DEADQ, name)).await?;
    }
    let now = highbar_queues::Value::Number(system.ecbs.wall().timestamp());
    let queue = Definition::new(Kind::LocalQueue, SYSTEM_DEAD_LETTER_QUEUE)
        .with(MAXMSGL, highbar_queues::Value::Number(DATA_BYTES_MAX.into()))
        .with(CREATED_MS, now.clone())
        .with(ALTERED_MS, now);
    match qmgr.create(queue).await {
        Err(Reason::ObjectAlreadyExists) => Ok(()),
        created => created,
    }
}

/// Opens a queue for dead letters. The system's own is made again if it has been deleted.
pub async fn open(system: &System, mover: &Mover, name: &str) -> Result<OpenQueue, Reason> {
    if name == SYSTEM_DEAD_LETTER_QUEUE {
        provide_queue(system).await?;
    }
    mover.session.open(name, OpenOptions::OUTPUT)?
}

/// The moves that the operator has not been told of.
#[derive(Default)]
struct News {
    count: u64,
    latest: String,
    quiet_until: Instant,
}

impl News {
    fn tell_if_due(&mut self, system: &System) {
        let now = system.ecbs.now();
        let text = match self.count {
            _ if now < self.quiet_until => return,
            0 => return,
            1 => format!("a message was moved {}", self.latest),
            count => format!("{count} messages were moved, the last {}", self.latest),
        };
        system.console.say(id!("HBAR0407W"), text);
        (self.count, self.quiet_until) = (0, now + QUIET_TIME);
    }
}

pub fn start(system: &System) -> Result<(), EcbLimit> {
    system.ecbs.create(Class::Background, "DEADLETTER", serve(system.clone()))
}

async fn serve(system: System) {
    let mut news = News::default();
    loop {
        let (mut mover, mut origins) = (Mover::new(LocalSession::own(&system)), Vec::new());
        let quiet = (news.count > 0).then(|| system.ecbs.sleep_until(news.quiet_until));
        // Those that come together share a flush.
        while mover.moved == 0
            && let Some(diversion) = wait_for(|waker| match system.qmgr.poll_diversion(waker) {
                Poll::Ready(diversion) => Poll::Ready(Some(diversion)),
                Poll::Pending if mover.has_uncommitted() => Poll::Ready(None),
                Poll::Pending => {
                    quiet.as_ref().map_or(Poll::Pending, |it| it.poll_elapsed(waker)).map(|()| None)
                }
            })
            .await
        {
            let (origin, cause) = (diversion.origin.clone(), diversion.cause.clone());
            if let Some(description) = divert(&system, &mut mover, diversion).await {
                // Expiry is routine, so the console does not hear of it.
                if cause != Cause::Expired {
                    news.latest = description;
                }
                origins.push((origin, cause));
            }
            defer().await;
        }
        // Only a failing disk refuses, and the operator is told of that.
        if mover.commit().await.is_ok() {
            for (origin, cause) in origins {
                if cause == Cause::Expired {
                    system.qmgr.count_expired(&origin);
                } else {
                    system.qmgr.count_dead_letter(&origin);
                    news.count += 1;
                }
            }
        }
        news.tell_if_due(&system);
    }
}

/// Says where the message is going and why, unless it stays.
async fn divert(system: &System, mover: &mut Mover, diversion: Diversion) -> Option<String> {
    let Diversion { lease, cause, origin, targets } = diversion;
    let leave = |lease: Lease, failure: &str| {
        let failure =
            if system.qmgr.is_unreadable(&lease) { "the disk fails to read it" } else { failure };
        if system.qmgr.give_up_diversion(lease, &cause) {
            let text = format!("a message stays on {origin}, as {failure}");
            system.console.say_of_queue(id!("HBAR0405W"), &origin, text);
        }
        None
    };
    // Every queue's diversions are behind this one, so it must not wait for the disk to mend.
    let mut parcel = Parcel::new(lease, true);
    if let Err(reason) = parcel.read_start(&system.qmgr).await {
        // Otherwise it is damaged or cleared, and no getter will see it again.
        let stays = system.qmgr.is_unreadable(&parcel.lease);
        return if stays { leave(parcel.lease, &reason.to_string()) } else { None };
    }
    // With CAPEXPRY it could otherwise go from one expiry queue to another for ever.
    if cause == Cause::Expired && DeadLetter::of(&parcel).is_some() {
        system.qmgr.discard_expired(parcel.lease);
        return None;
    }
    const REJECTION: &str = "MQFB_APPL_FIRST: a consumer rejected it";
    let (code, text) = match &cause {
        Cause::BackoutThreshold => (2362, "MQRC_BACKOUT_THRESHOLD_REACHED".into()),
        Cause::Expired => (EXPIRED, "MQFB_EXPIRATION: it has expired".into()),
        Cause::Rejected(None) => (REJECTED, REJECTION.into()),
        Cause::Rejected(Some(words)) => (REJECTED, format!("{REJECTION} with {words}")),
    };
    let annotations = annotations(system, (code, &text), &origin, &parcel.lease);
    DeadLetter::mark(&mut parcel, &annotations);

    let mut failure = String::from("it is a dead-letter queue");
    for (choice, name) in targets.into_iter().enumerate() {
        let mut opened = open(system, mover, &name).await;
        if let (Ok(target), true) =
            (&mut opened, cause == Cause::Expired && parcel.front().is_none())
        {
            system.qmgr.spare_unmarked(target);
        }
        let reason = match opened {
            Ok(target) => match mover.add(parcel, &target).await {
                Ok(()) => return Some(format!("from {origin} to {name}: {code} {text}")),
                Err((reason, returned)) => {
                    parcel = returned;
                    reason
                }
            },
            Err(reason) => reason,
        };
        if cause == Cause::Expired && choice == 0 {
            system.qmgr.note_expiry_refusal(&parcel.lease, reason);
        }
        failure = format!("it cannot be moved to {name}: {reason}");
    }
    leave(parcel.lease, &failure)
}
