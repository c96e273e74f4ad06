//! `/api/overview`: all that the console redraws each second, under MQSC's own keywords.

use alloc::vec::Vec;

use highbar_admin::{Datum, Object, Reply, View, survey};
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

impl From<Reply> for Refusal {
    fn from(denial: Reply) -> Self {
        Self::new(Status::FORBIDDEN, highbar_admin::mqsc_lines(&denial).join(" "))
    }
}

/// The queue manager's status and its use of memory, as one object. It needs DSP on the QMGR.
pub async fn queue_manager(system: &System, caller: &Caller) -> Result<Object, Refusal> {
    let mut whole = Object::default();
    let (status, usage) = (View::QueueManagerStatus, View::Usage);
    for (view, keywords) in [(status, &[][..]), (usage, &[]), (View::QueueManager, &["VERSION"])] {
        let Object(items) =
            survey::whole(system, caller, view, keywords).await?.unwrap_or_default();
        for item in items {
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
    let ha = survey::whole(system, caller, View::HaStatus, &[]).await?;
    Ok([ha, survey::whole(system, caller, View::DrStatus, &[]).await?])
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
        time_ms: system.ecbs.wall().millis(),
        user: &caller.user,
        samples: system.qmgr.samples_after(samples_after_ms),
    });
    let keywords = to_json(&QUEUE_KEYWORDS);
    let start = format!("{{\"summary\":{summary},\"keywords\":{keywords},\"queues\":[");
    let (mut parts, mut rows) = (Vec::from([start]), 0_usize);
    let add = |row: &[Datum]| {
        let mut part = parts.pop_if(|_| !rows.is_multiple_of(ROWS_PER_PART)).unwrap_or_default();
        part.extend([if rows > 0 { "," } else { "" }, &to_json(&row)]);
        parts.push(part);
        rows += 1;
    };
    survey::queues(system, caller, QUEUE_KEYWORDS, add).await;
    Ok(Response::in_parts(JSON, parts.into_iter().chain(["]}".into()]), permit))
}
