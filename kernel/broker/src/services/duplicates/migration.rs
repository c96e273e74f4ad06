//! Format 1 kept each series as messages on a private queue. The last with its name counted.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_queues::migration::{self as queues, give_up, remove, store};
use highbar_queues::{Qmgr, Reason, TableChange, TableKind};
use highbar_store::layout::take;
use zerocopy::byteorder::big_endian as be;

use super::Series;
use crate::security::Caller;
use crate::system::System;

const SERIES: &str = "SYSTEM.PRIVATE.DUPLICATES";

/// How many old messages are given up together. A full volume must have room for that many records
/// besides those of a whole run, which is freed only when its last message has gone.
const MESSAGES_PER_STEP: usize = 32;

/// The user under which 0.1.0 stored a sender's series: its channel's MCAUSER, even if it signed in.
/// The record cannot be renamed beforehand, as nothing says who that was.
pub fn former_user(system: &System, caller: &Caller) -> String {
    let channel = system.security.rules().channel(&caller.channel);
    channel.map(|it| it.agent_user.clone()).unwrap_or_default()
}

/// Oldest first, so that each series ends as its last message has it.
pub async fn move_series(qmgr: &Qmgr) -> Result<(), Reason> {
    let mut number = 0;
    loop {
        let (mut leases, mut records) = (Vec::new(), Vec::new());
        while leases.len() < MESSAGES_PER_STEP
            && let Some((lease, body)) = queues::read_next(qmgr, SERIES, number).await?
        {
            number = lease.place().number + 1;
            leases.push(lease);
            records.extend(series_record(&body));
        }
        if leases.is_empty() {
            return give_up(qmgr, SERIES).await;
        }
        store(qmgr, records).await?;
        for lease in leases {
            remove(qmgr, lease).await;
        }
    }
}

/// `version u8 | runs u8 | serial | floor | each run's start and end | position, in version 2 | name`
fn series_record(mut body: &[u8]) -> Option<TableChange> {
    let body = &mut body;
    let [version, run_count] = take::<[u8; 2]>(body).ok()?;
    let [serial, floor] = take::<[be::U64; 2]>(body).ok()?.map(be::U64::get);
    let mut series = Series { floor, ..Series::default() };
    for _ in 0..run_count {
        let [start, end] = take::<[be::U64; 2]>(body).ok()?.map(be::U64::get);
        series.numbers.insert(start..end);
    }
    series.position = match version {
        1 => None,
        2 => Some(Box::new(take(body).ok()?)),
        _ => return None,
    };
    let key = (*body).into();
    Some(TableChange { kind: TableKind::Series, key, value: Some(series.encode(serial)) })
}
