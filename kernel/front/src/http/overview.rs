//! `/api/overview`: all that the console redraws each second, under MQSC's own keywords.

use alloc::format;
use alloc::vec::Vec;

use highbar_admin::{Object, survey};
use highbar_broker::security::Caller;
use highbar_broker::system::System;
use highbar_queues::Sample;
use serde::Serialize;

use super::limits::ROWS_PER_PART;
use super::response::{JSON, Refusal, Response, Status, to_json};
use super::slots::Permit;

#[rustfmt::skip]
const QUEUE_KEYWORDS: &[&str] = &[
    "QUEUE", "CURDEPTH", "MAXDEPTH", "CURBYTES", "RESMSGS", "CHKMSGS", "SWPMSGS", "PUTRATE",
    "GETRATE", "FULLIN", "EMPTYIN", "IPPROCS", "OPPROCS", "MSGAGE",
];

#[derive(Serialize)]
struct Summary<'a> {
    time_ms: u64,
    user: &'a str,
    qmgr: Object,
    ha: Option<Object>,
    dr: Option<Object>,
    samples: Vec<Sample>,
}

/// The object of a display that has at most one.
async fn display(
    system: &System,
    caller: &Caller,
    command: &str,
) -> Result<Option<Object>, Refusal> {
    let mut reply = highbar_admin::execute_for(system, caller, command).await;
    match reply.is_ok() {
        true => Ok(reply.objects.pop()),
        false => Err(Refusal::new(Status::FORBIDDEN, highbar_admin::mqsc_lines(&reply).join(" "))),
    }
}

/// The queue manager's status and its use of memory, as one object. It needs DSP on the QMGR.
pub async fn queue_manager(system: &System, caller: &Caller) -> Result<Object, Refusal> {
    let mut whole = Object::default();
    for command in ["DISPLAY QMSTATUS ALL", "DISPLAY USAGE ALL", "DISPLAY QMGR VERSION"] {
        for item in display(system, caller, command).await?.into_iter().flat_map(|it| it.0) {
            if whole.get(&item.0).is_none() {
                whole.0.push(item);
            }
        }
    }
    Ok(whole)
}

/// The status of HA and of DR, where they are set up.
pub async fn replication(system: &System, caller: &Caller) -> Result<[Option<Object>; 2], Refusal> {
    if !system.replica.is_replicated() {
        return Ok([None, None]);
    }
    let ha = display(system, caller, "DISPLAY HASTATUS").await?;
    Ok([ha, display(system, caller, "DISPLAY DRSTATUS").await?])
}

pub async fn answer(
    system: &System,
    caller: &Caller,
    samples_after_ms: u64,
    permit: Permit,
) -> Result<Response, Refusal> {
    let qmgr = queue_manager(system, caller).await?;
    let [ha, dr] = replication(system, caller).await?;
    let summary = to_json(&Summary {
        qmgr,
        ha,
        dr,
        time_ms: system.ecbs.wall_ms(),
        user: &caller.user,
        samples: system.qmgr.samples_after(samples_after_ms),
    });
    let keywords = to_json(&QUEUE_KEYWORDS);
    let start = format!("{{\"summary\":{summary},\"keywords\":{keywords},\"queues\":[");
    let rows = survey::queues(system, caller, QUEUE_KEYWORDS).await;
    let parts = (0..rows.len()).step_by(ROWS_PER_PART).map(move |first| {
        let part: Vec<_> = rows[first..].iter().take(ROWS_PER_PART).map(to_json).collect();
        format!("{}{}", if first > 0 { "," } else { "" }, part.join(","))
    });
    Ok(Response::in_parts(JSON, [start].into_iter().chain(parts).chain(["]}".into()]), permit))
}
