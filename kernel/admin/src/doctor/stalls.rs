//! Findings on queues and units of work that have stopped moving.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::string::String;

use highbar_broker::records::is_record_queue;
use highbar_broker::registry::ConnRecord;
use highbar_broker::system::System;
use highbar_queues::{Definition, Kind, Obstacle, OpenOptions, Poison, QueueStatus, attribute};
use highbar_runtime::ecb::defer;

use super::limits::QUEUES_PER_TURN;
use super::{Finding, FindingKind, Findings};
use crate::diagnostics::AgeFinder;
use crate::lexer::quote;

pub async fn examine(system: &System, stalled_after_s: u64, findings: &mut Findings) {
    // Of each queue's readers, the one that is most likely to be sitting on its messages.
    let mut readers = BTreeMap::<Rc<str>, Rc<ConnRecord>>::new();
    let holds = |conn: &ConnRecord| (conn.work().unsettled, conn.work().unit_started.is_some());
    for conn in system.registry.connections() {
        long_unit(system, &conn, stalled_after_s).into_iter().for_each(|it| findings.add(it));
        for handle in conn.handles().iter().filter(|it| it.options.contains(OpenOptions::INPUT)) {
            if handle.standing().is_some_and(|standing| standing.is_standby) {
                continue;
            }
            let reader = readers.entry(handle.queue.clone()).or_insert_with(|| conn.clone());
            if holds(&conn) > holds(reader) {
                *reader = conn.clone();
            }
        }
    }
    let (ages, is_explained) = (AgeFinder::new(system), super::channels::explained(system));
    for (count, name) in (1..).zip(system.qmgr.names_after(Kind::LocalQueue, None)) {
        overdue(system, &name).into_iter().for_each(|it| findings.add(it));
        if !is_record_queue(&name) && !is_explained(&name) {
            let reader = readers.get(name.as_str()).map(Rc::as_ref);
            let finding = stalled(system, &name, reader, stalled_after_s, &ages).await;
            poisoned(system, &name).or(finding).into_iter().for_each(|it| findings.add(it));
        }
        if usize::is_multiple_of(count, QUEUES_PER_TURN) {
            defer().await;
        }
    }
}

fn long_unit(system: &System, conn: &ConnRecord, stalled_after_s: u64) -> Option<Finding> {
    let age_s = (system.ecbs.now() - conn.work().unit_started?).as_secs();
    let (id, appltag) = (conn.id, &conn.identity.appltag);
    (age_s >= stalled_after_s).then(|| {
        let text = format!(
            "Connection {id} of {} has had a unit of work open for {age_s} s, with {} KB of puts.",
            quote(appltag),
            conn.work().unit_bytes.div_ceil(1024)
        );
        let advice = format!(
            "Nobody else can have its messages until it commits. Commit more often, or if the \
             application has hung, STOP CONN({id}) backs the work out."
        );
        let finding = Finding::new(FindingKind::LongUnit, age_s, text, advice);
        Finding { appltag: Some(appltag.clone()), ..finding }
    })
}

fn overdue(system: &System, name: &str) -> Option<Finding> {
    let (cause, advice) = match system.qmgr.delay_obstacle(name)? {
        Obstacle::FullVolume => {
            ("the volume is full", "Get messages, from this queue or any other, and they follow.")
        }
        Obstacle::Unreadable => ("the disk fails to read some", "See the finding UNREADABLE."),
        Obstacle::HungDisk => (
            "the disk has not answered for seconds",
            "Look at the disk. If it stays silent for a minute, the queue manager stops.",
        ),
        Obstacle::Memory => (
            "the next is too long for the memory that is free",
            "If MQM or LOG has been lowered since it was put, raise it again. Otherwise end the \
             units of work that hold the memory.",
        ),
        Obstacle::Interruption => return None,
    };
    let text = format!("The delayed messages of {name} cannot join it, as {cause}.");
    let finding = Finding::new(FindingKind::Overdue, system.qmgr.delayed_on(name), text, advice);
    Some(Finding { queue: Some(name.into()), ..finding })
}

fn poisoned(system: &System, name: &str) -> Option<Finding> {
    let Poison { messages: messages @ 1.., failures_max } = system.qmgr.poison(name) else {
        return None;
    };
    let text = format!(
        "Consumers of {name} keep failing on {messages} of its messages, up to {failures_max} \
         times on one. Each is delivered again after a growing pause."
    );
    let has_threshold = system.qmgr.queue_number(name, attribute::BOTHRESH);
    let advice = match has_threshold {
        _ if system.qmgr.is_dead_letter_queue(name) => {
            "A dead letter has nowhere further to go. Mend the consumer.".into()
        }
        Some(1..) => "If the console has HBAR0405W, make room for them where they should be \
                      moved. Otherwise mend the consumer: a release does not count toward BOTHRESH."
            .into(),
        _ => format!(
            "Mend the consumer, or have those that it backs out moved to the dead-letter queue: \
             ALTER QLOCAL({}) BOTHRESH(5)",
            quote(name)
        ),
    };
    let finding = Finding::new(FindingKind::Poison, messages, text, advice);
    Some(Finding { queue: Some(name.into()), ..finding })
}

async fn stalled(
    system: &System,
    name: &str,
    reader: Option<&ConnRecord>,
    stalled_after_s: u64,
    ages: &AgeFinder<'_>,
) -> Option<Finding> {
    let status = system.qmgr.queue_status(name).filter(|status| status.depth > 0)?;
    if status.unreadable_messages > 0 {
        // Another finding has the cause, and the oldest message may be one of those.
        return None;
    }
    // Consumers get their time to come back after an IPL.
    let moved = status.counts.last_get.unwrap_or(system.qmgr.status().restart.finished);
    let still_s = (system.ecbs.wall() - moved).as_secs();
    if still_s < stalled_after_s {
        return None;
    }
    let age_s = ages.oldest_age_s(name).await.filter(|age_s| *age_s >= stalled_after_s)?;
    let definition = system.qmgr.definition(Kind::LocalQueue, name)?;
    let (cause, advice) = cause_and_advice(system, &definition, &status, reader);
    let text = format!(
        "{name} has a depth of {}, its oldest message is {age_s} s old, and none has been got \
         for {} s. {cause}",
        status.depth,
        still_s.min(age_s),
    );
    Some(Finding {
        queue: Some(name.into()),
        appltag: reader.map(|reader| reader.identity.appltag.clone()),
        ..Finding::new(FindingKind::StalledQueue, age_s, text, advice)
    })
}

fn cause_and_advice(
    system: &System,
    queue: &Definition,
    status: &QueueStatus,
    reader: Option<&ConnRecord>,
) -> (String, String) {
    let name = quote(&queue.name);
    let leased = status.counts.leased_messages;
    match reader {
        _ if !system.qmgr.status().serving => {
            ("The system is in 1052 state.".into(), "ZCYCL NORM lets applications work.".into())
        }
        _ if queue.number(attribute::GET) == Some(0) => {
            ("It has GET(DISABLED).".into(), format!("ALTER QLOCAL({name}) GET(ENABLED)"))
        }
        None if system.qmgr.is_dead_letter_queue(&queue.name) => (
            "It is a dead-letter queue.".into(),
            format!("Browse it for the reasons, mend the cause, then REPLAY QLOCAL({name})."),
        ),
        None if queue.number(attribute::TRIGGER) == Some(1) => (
            "It is triggered, but nobody has it open for input.".into(),
            format!("See that a trigger monitor reads its INITQ: DISPLAY QLOCAL({name}) INITQ."),
        ),
        None => (
            "Nobody has it open for input.".into(),
            format!(
                "Start its consumer. If the messages are meant for another queue, MOVE \
                 QLOCAL({name}) TOQLOCAL(name) TYPE(ADD) takes them there."
            ),
        ),
        Some(reader) if leased > 0 => (
            format!("Consumers hold {leased} and neither acknowledge nor commit them."),
            format!(
                "Look at {}. If it has hung, STOP CONN({}) gives its messages to other consumers.",
                quote(&reader.identity.appltag),
                reader.id
            ),
        ),
        Some(_) if status.counts.resting_messages > 0 => (
            format!(
                "{} rest after a backout, and hold up their groups.",
                status.counts.resting_messages
            ),
            format!(
                "Mend the consumer, or shorten the pause: DISPLAY QLOCAL({name}) BODELAY BOMAXDLY."
            ),
        ),
        Some(reader) => (
            format!("{} has it open, but takes nothing.", quote(&reader.identity.appltag)),
            "See that the consumer asks for messages (a JMS connection must be started), that its \
             selector matches them, and that it has not declined them as undeliverable."
                .into(),
        ),
    }
}
