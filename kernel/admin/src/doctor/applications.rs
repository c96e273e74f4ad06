//! Findings on how applications use connections and handles.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::registry::{Application, BRIEF_TIME, REMEMBERED_TIME};
use highbar_broker::system::System;

use super::{Finding, FindingKind, Findings};
use crate::lexer::quote;

const REMEMBERED_MINUTES: u64 = REMEMBERED_TIME.as_secs() / 60;
/// More than a person at a keyboard, or a job that runs each minute, would make.
const BRIEF_CONNECTIONS_LEAST: u64 = 20;
const REOPENS_LEAST: u64 = 50;
const USERS_NAMED_MAX: usize = 4;

pub fn examine(system: &System, findings: &mut Findings) {
    let habits = system.registry.habits();
    for (application, count) in habits.brief_connections.sums() {
        if count >= BRIEF_CONNECTIONS_LEAST {
            findings.add(not_pooled(&application, count));
        }
    }
    for ((application, queue), count) in habits.reopens.sums() {
        if count >= REOPENS_LEAST {
            let finding = reopened(&application, &queue, count);
            findings.add(Finding { queue: Some(queue), ..finding });
        }
    }

    // One pool has one tag and lives in one process.
    let connections = system.registry.connections();
    let named = connections.iter().filter(|it| it.identity.is_named && it.handle_count() > 0);
    let live = named.map(|conn| (Application::of(&conn.identity), conn.identity.pid));
    let mut pools = BTreeMap::<_, BTreeSet<_>>::new();
    for (application, pid) in live.chain(habits.named_disconnects.sums().into_keys()) {
        let Application { appltag, host, user } = application;
        pools.entry((appltag, host, pid)).or_default().insert(user);
    }
    for ((appltag, host, pid), users) in pools.into_iter().filter(|(_, users)| users.len() > 1) {
        let named: Vec<_> = users.iter().take(USERS_NAMED_MAX).map(|user| quote(user)).collect();
        let text = format!(
            "{}{}{} connects as {} users ({}{}), so several applications seem to share one pool.",
            quote(&appltag),
            if pid == 0 { String::new() } else { format!(", process {pid},") },
            host.map(|host| format!(" at {host}")).unwrap_or_default(),
            users.len(),
            named.join(", "),
            if users.len() > named.len() { ", ..." } else { "" },
        );
        let advice = "Give each application its own connection factory, with its own name and \
                      user. In a shared pool one can take every connection while the others \
                      wait, and each change of user costs a new connection.";
        let finding = Finding::new(FindingKind::SharedPool, users.len() as u64, text, advice);
        findings.add(Finding { appltag: Some(appltag), ..finding });
    }
}

fn describe(Application { appltag, host, user }: &Application) -> String {
    let host = host.map(|host| format!(" at {host}")).unwrap_or_default();
    format!("{} (user {}{host})", quote(appltag), quote(user))
}

fn not_pooled(application: &Application, count: u64) -> Finding {
    let text = format!(
        "{} made {count} connections in the last {REMEMBERED_MINUTES} minutes that each did \
         little and ended within {} s.",
        describe(application),
        BRIEF_TIME.as_secs(),
    );
    let advice = "Connect once and keep the connection. With JMS, wrap the connection factory in \
                  a pool such as JmsPoolConnectionFactory, or use the application server's own; \
                  if there is a pool, raise its size and its idle time-out.";
    let finding = Finding::new(FindingKind::NotPooled, count, text, advice);
    Finding { appltag: Some(application.appltag.clone()), ..finding }
}

fn reopened(application: &Application, queue: &str, count: u64) -> Finding {
    let text = format!(
        "{} closed {queue} and opened it again {count} times in the last {REMEMBERED_MINUTES} \
         minutes, each time only briefly.",
        describe(application),
    );
    let advice = "Keep the queue open: make the producer or consumer once, or with the MQI call \
                  MQOPEN once and MQPUT in place of MQPUT1. A sender without an address can put \
                  to any queue, and one temporary queue can take all of a program's replies.";
    let finding = Finding::new(FindingKind::Reopened, count, text, advice);
    Finding { appltag: Some(application.appltag.clone()), ..finding }
}
