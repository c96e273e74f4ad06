//! `/api/overview`: all that the console redraws each second, under MQSC's own keywords.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use serde::Serialize;

use super::limits::ROWS_PER_PART;
use super::response::{JSON, Refusal, Response, Status, to_json};
use super::seats::Permit;
use crate::admin::{self, Object, survey};
use crate::qmgr::Sample;
use crate::security::Caller;
use crate::system::System;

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

/// The objects of a display, from all of its pages.
pub async fn display(
    system: &System,
    caller: &Caller,
    command: &str,
) -> Result<Vec<Object>, Refusal> {
    let (mut objects, mut next) = (Vec::new(), Some(String::from(command)));
    while let Some(command) = next {
        let reply = admin::execute_for(system, caller, &command).await;
        if !reply.is_ok() {
            return Err(Refusal::new(Status::FORBIDDEN, admin::mqsc_lines(&reply).join(" ")));
        }
        objects.extend(reply.objects);
        next = reply.next;
        crate::ecb::defer().await;
    }
    Ok(objects)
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
    let ha = display(system, caller, "DISPLAY HASTATUS").await?.pop();
    Ok([ha, display(system, caller, "DISPLAY DRSTATUS").await?.pop()])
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
