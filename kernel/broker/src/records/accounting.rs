//! What one connection did: at its end, and every ACCTINT until then.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use highbar_queues::attribute::{ACCTINT, ACCTMQI, ACCTQ};
use highbar_runtime::ecb::{defer, millis};
use serde::Serialize;

use super::outbox::Outbox;
use super::{Switches, timestamp};
use crate::registry::{Account, ConnRecord, Counts, Identity, Usage};

#[derive(Serialize)]
struct Record<'a> {
    conn: String,
    appltag: &'a str,
    pid: u32,
    userid: &'a str,
    channel: &'a str,
    conname: String,
    clientid: &'a str,
    connected: String,
    connected_for_ms: u64,
    disconnected: bool,
    #[serde(flatten)]
    usage: Usage,
    queues: Vec<QueueRecord<'a>>,
}

#[derive(Serialize)]
struct QueueRecord<'a> {
    queue: &'a str,
    #[serde(flatten)]
    counts: Counts,
}

pub async fn write(conn: &ConnRecord, is_last: bool, switches: &Switches<'_>, outbox: &mut Outbox) {
    let now = switches.system.ecbs.wall();
    let Account { since, usage, queues } = conn.take_account(now);
    let covered = queues.iter().filter(|(queue, _)| switches.covers(queue, ACCTQ));
    let queues: Vec<_> = covered.map(|(queue, &counts)| QueueRecord { queue, counts }).collect();
    if queues.is_empty() && !switches.is_on(ACCTMQI) {
        return;
    }
    let Identity { origin, appltag, pid, client_id, .. } = &conn.identity;
    let record = Record {
        conn: conn.id.to_string(),
        appltag,
        pid: *pid,
        userid: &origin.user,
        channel: &origin.channel,
        conname: origin.host().map(|host| host.to_string()).unwrap_or_default(),
        clientid: client_id,
        connected: timestamp(conn.connected_wall),
        connected_for_ms: millis(now - conn.connected_wall),
        disconnected: is_last,
        usage,
        queues,
    };
    outbox.send("accounting", since..now, &record).await;
}

pub async fn write_intermediate(switches: &Switches<'_>, outbox: &mut Outbox) {
    let mut connections = switches.system.registry.connections();
    connections.retain(|conn| switches.has_passed(ACCTINT, conn.accounted_until()));
    for conn in connections {
        write(&conn, false, switches, outbox).await;
        defer().await;
    }
}
