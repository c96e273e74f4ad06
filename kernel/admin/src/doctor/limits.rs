//! Findings on limits that are reached, or nearly.

use alloc::collections::BTreeMap;
use alloc::string::String;

use highbar_broker::records::is_record_queue;
use highbar_broker::registry::{HANDLES_MAX, Limit, Scope};
use highbar_broker::system::System;
use highbar_queues::{Kind, attribute};
use highbar_runtime::ecb::defer;

use super::{Finding, Findings};
use crate::lexer::quote;

pub const QUEUES_PER_TURN: usize = 64;

pub async fn examine(system: &System, findings: &mut Findings) {
    connections(system, findings);
    [objects(system), volume(system)].into_iter().flatten().for_each(|it| findings.add(it));
    for conn in system.registry.connections() {
        let (handles, appltag) = (conn.handle_count(), &conn.identity.appltag);
        let Some(finding) = Finding::if_near(handles as u64, HANDLES_MAX as u64) else { continue };
        let (id, name) = (conn.id, quote(appltag));
        let text = format!(
            "Connection {id} of {name} has {handles} of the {HANDLES_MAX} handles that one may have."
        );
        let advice = format!(
            "Close producers and consumers that are done with. DISPLAY CONN({id}) TYPE(HANDLE) \
             lists them."
        );
        findings.add(Finding { appltag: Some(appltag.clone()), text, advice, ..finding });
    }
    for (count, name) in (1..).zip(system.qmgr.names_after(Kind::LocalQueue, None)) {
        let of_queue = [depth(system, &name), super::controls::memory(system, &name)];
        of_queue.into_iter().flatten().for_each(|it| findings.add(it));
        if usize::is_multiple_of(count, QUEUES_PER_TURN) {
            defer().await;
        }
    }
}

fn connections(system: &System, findings: &mut Findings) {
    let registry = &system.registry;
    let refusals = registry.habits().refusals.sums();
    let in_use = registry.limits_in_use().into_iter();
    let mut in_use: BTreeMap<_, _> = in_use.map(|(limit, used)| (limit.scope, used)).collect();
    refusals.keys().for_each(|scope| _ = in_use.entry(scope.clone()).or_default());
    for (scope, used) in in_use {
        let limit = registry.limit(scope);
        let (used, most) = (used as u64, limit.connections_max as u64);
        let refused =
            refusals.get(&limit.scope).map(|count| format!(" It has lately refused {count}."));
        if Finding::if_near(used, most).is_some() || refused.is_some() {
            let text =
                format!("{used} connections count against {limit}.{}", refused.unwrap_or_default());
            let advice = connection_advice(system, &limit);
            findings.add(Finding { text, advice, ..Finding::of_limit(used, most) });
        }
    }
}

fn connection_advice(system: &System, limit: &Limit) -> String {
    let alter = |name: &str| {
        format!("ALTER CHANNEL({}) CHLTYPE({})", quote(name), system.channel_type(name))
    };
    let (who, raise) = match &limit.scope {
        Scope::QueueManager => (String::new(), "ALTER QMGR MAXCHL(n)".into()),
        Scope::Channel(channel) => (
            format!(" WHERE(CHANNEL EQ {})", quote(channel)),
            format!("{} MAXINST(n)", alter(channel)),
        ),
        Scope::Client(channel, host) => {
            (format!(" WHERE(CONNAME EQ '{host}')"), format!("{} MAXINSTC(n)", alter(channel)))
        }
    };
    let remedy = match limit.can_be_raised {
        true => format!("raise the limit with {raise}"),
        false => "move applications to another queue manager".into(),
    };
    format!(
        "DISPLAY CONN(*){who} APPLTAG shows who has them. Close those that leak, make pools \
         smaller, or {remedy}."
    )
}

fn objects(system: &System) -> Option<Finding> {
    let (used, most) = (system.qmgr.object_count() as u64, system.qmgr.objects_max() as u64);
    let text = format!("{used} objects are defined, and MAXQ allows {most}.");
    let advice = "Raise it with ZCTKA ALTER MAXQ-n, or delete what is no longer used, permanent \
                  dynamic queues above all: DISPLAY QLOCAL(*) WHERE(DEFTYPE EQ PERMDYN). No \
                  dynamic queue is made once seven eighths of MAXQ are in use.";
    Some(Finding { text, advice: advice.into(), ..Finding::if_near(used, most)? })
}

fn volume(system: &System) -> Option<Finding> {
    let (used, ctka) = (system.qmgr.status().pool_records_in_use, system.qmgr.ctka());
    let most = ctka.pool_records_max().saturating_sub(system.qmgr.store().log_pool_records());
    let text = format!("{used} of the {most} pool records that VOLUME allows are in use.");
    let advice = "Drain the largest queues, which DISPLAY QSTATUS(*) POOLS shows, or raise \
                  the limit with ZCTKA ALTER VOLUME-size and IPL. On a full volume puts \
                  fail with reason 2192.";
    Some(Finding { text, advice: advice.into(), ..Finding::if_near(used, most)? })
}

fn depth(system: &System, name: &str) -> Option<Finding> {
    let status = system.qmgr.queue_status(name).filter(|_| !is_record_queue(name))?;
    let depth = Some(status.depth + status.delayed_messages).filter(|depth| *depth > 0)?;
    let most = system.qmgr.queue_number(name, attribute::MAXDEPTH)?;
    let finding = Finding::if_near(depth, most.try_into().ok()?)?;
    let text = format!("{name} holds {depth} messages, and its MAXDEPTH is {most}.");
    let advice = format!(
        "Add consumers, or ALTER QLOCAL({}) MAXDEPTH(n): a deep queue costs disk, not memory. At \
         the limit puts fail with reason 2053.",
        quote(name)
    );
    Some(Finding { queue: Some(name.into()), text, advice, ..finding })
}
