//! What an application may ask about the one object that it opens: MQOPEN's defaults, MQINQ,
//! MQSET, and the deletion of a dynamic queue. A request is JSON, and the reply is a command's.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use highbar_broker::security::Authority;
use highbar_broker::services::dynamic;
use highbar_broker::session::{ContextUse, LocalSession};
use highbar_queues::attribute::{DEFTYPE, TEMPDYN};
use highbar_queues::{Definition, Kind, Withheld};
use serde::Deserialize;

use super::authority::Gate;
use super::objects::{Change, Target};
use super::query::{Pattern, Query};
use super::reply::{Datum, Object, Reply, View};
use super::vocabulary::QUEUE_KINDS;
use super::{attributes, display, objects};

/// What any program that may open a queue must know to use it.
const SHOWN_AT_OPEN: &[&str] = &["TYPE", "DEFTYPE", "DEFPSIST", "PROPCTL"];
const SETTABLE: &[&str] =
    &["PUT", "GET", "TRIGGER", "TRIGTYPE", "TRIGDPTH", "TRIGMPRI", "TRIGDATA", "DISTL"];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Request {
    Connect {},
    Open {
        queue: String,
        #[serde(default)]
        context: Vec<ContextUse>,
    },
    Inquire {
        queue: String,
    },
    /// For `highbar get`, which must tell a queue that is empty from one that only looks so.
    Withheld {
        queue: String,
    },
    InquireProcess {
        process: String,
    },
    InquireQmgr {},
    Set {
        queue: String,
        attributes: Object,
    },
    Delete {
        queue: String,
        purge: bool,
    },
}

pub fn is_request(text: &str) -> bool {
    text.starts_with('{')
}

pub async fn answer(gate: Gate<'_>, request: &str) -> Reply {
    let result = match serde_json::from_str(request) {
        Ok(request) => run(gate, request).await,
        Err(error) => Err(Reply::refusal(format_args!("Bad MQI request: {error}."))),
    };
    result.unwrap_or_else(|failure| failure)
}

/// The link that follows says why an address leads nowhere.
async fn open(
    gate @ Gate(system, caller): Gate<'_>,
    session: &LocalSession,
    address: &str,
    context: &[ContextUse],
) -> Result<Reply, Reply> {
    let (qmgr, name) = (&system.qmgr, &*system.qmgr.queue_name(address));
    let (names, far) = session.resolve(name, context)?;
    let on_demand = dynamic::model_on_demand(system, name);
    let shown = if on_demand.is_some() { &SHOWN_AT_OPEN[1..] } else { SHOWN_AT_OPEN };
    let defined = |name: &str| {
        let found = QUEUE_KINDS.iter().find_map(|&kind| qmgr.definition(kind, name));
        found.ok_or_else(|| objects::not_found(name))
    };
    let first = on_demand.map(Ok).or_else(|| Some(defined(names.first()?)));
    let mut facts = match first.transpose()? {
        Some(first) => only(shown, show(gate, View::Queue, &first).await).objects.pop(),
        None => None,
    }
    .unwrap_or_default();
    let (queue, queue_manager) = match &far {
        Some(far) => (&*far.queue, &*far.qmgr),
        None => (names.last().map_or(name, |last| last), &*qmgr.ctka().qmname),
    };
    let more =
        [("QUEUE", name), ("RNAME", queue), ("RQMNAME", queue_manager), ("USERID", &caller.user)];
    facts.0.extend(more.map(|(keyword, text)| (keyword.into(), Datum::Text(text.into()))));
    facts.0.push(("REMOTE".into(), Datum::Flag(far.is_some())));
    Ok(Reply { objects: [facts].into(), ..Reply::default() })
}

async fn run(gate @ Gate(system, caller): Gate<'_>, request: Request) -> Result<Reply, Reply> {
    let session = LocalSession::new(system, caller.clone(), "");
    let object = |kinds, name: &str, needed| {
        session.object(kinds, name, needed)?.ok_or_else(|| objects::not_found(name))
    };
    match request {
        Request::Connect {} => {
            let qmgr = objects::existing(&system.qmgr, Kind::QueueManager, "")?;
            Ok(only(&["MAXUMSGS"], show(gate, View::QueueManager, &qmgr).await))
        }
        Request::Open { queue, context } => open(gate, &session, &queue, &context).await,
        Request::Inquire { queue } => {
            Ok(show(gate, View::Queue, &object(QUEUE_KINDS, &queue, Authority::INQ)?).await)
        }
        Request::Withheld { queue } => {
            let name = system.qmgr.queue_name(&queue);
            session.check_any_use(&name)?;
            let Withheld { unreadable, damaged } = system.qmgr.withheld_from(&name);
            let delayed = system.qmgr.delayed_on(&name);
            let counts = [("UNREAD", unreadable), ("DAMAGED", damaged), ("DELAYED", delayed)];
            let fields =
                counts.map(|(keyword, count)| (keyword.into(), Datum::Number(count as i64)));
            Ok(Reply { objects: [Object(fields.into())].into(), ..Reply::default() })
        }
        Request::InquireProcess { process } => {
            Ok(show(gate, View::Process, &object(&[Kind::Process], &process, Authority::INQ)?)
                .await)
        }
        Request::InquireQmgr {} => {
            let qmgr = object(&[Kind::QueueManager], "", Authority::INQ)?;
            Ok(show(gate, View::QueueManager, &qmgr).await)
        }
        // MQOPEN asks so, only to have its authority checked.
        Request::Set { queue, attributes } if attributes.0.is_empty() => {
            Ok(session.object(QUEUE_KINDS, &queue, Authority::SET).map(|_| Reply::default())?)
        }
        Request::Set { queue, attributes } => {
            let Definition { kind, name, .. } = object(QUEUE_KINDS, &queue, Authority::SET)?;
            objects::alter(system, &Target { kind, name }, false, &change(kind, attributes)?).await
        }
        Request::Delete { queue, purge } => {
            let queue = object(QUEUE_KINDS, &queue, Authority::DLT)?;
            if queue.kind != Kind::LocalQueue || !matches!(queue.number(DEFTYPE), Some(1..TEMPDYN))
            {
                return Err(refused(2045, "Only a permanent dynamic queue is deleted by a close."));
            }
            let target = Target { kind: queue.kind, name: queue.name };
            objects::delete(system, &target, purge, false).await
        }
    }
}

fn only(keywords: &[&str], mut reply: Reply) -> Reply {
    for Object(fields) in &mut reply.objects {
        fields.retain(|(keyword, _)| keywords.contains(&keyword.as_str()));
    }
    reply
}

fn refused(reason: u32, text: impl core::fmt::Display) -> Reply {
    Reply { reason: Some(reason), ..Reply::refusal(text) }
}

/// Every attribute, even one that has no effect and so is left out of `ALL`.
async fn show(gate: Gate<'_>, view: View, object: &Definition) -> Reply {
    let query = Query {
        kinds: [object.kind].into(),
        pattern: Pattern { stem: object.name.clone(), is_generic: false },
        keywords: attributes::of_kind(object.kind).map(|it| it.name.into()).collect(),
        ..Query::everything(view)
    };
    display::display(gate, &query).await
}

fn change(kind: Kind, Object(attributes): Object) -> Result<Change, Reply> {
    let mut change = Change::default();
    for (keyword, datum) in attributes {
        let attribute = attributes::find(kind, &keyword).filter(|it| SETTABLE.contains(&it.name));
        let attribute = attribute.ok_or_else(|| {
            refused(2067, format_args!("MQSET cannot set {keyword:?} on this queue."))
        })?;
        let value = attribute
            .shape
            .read(&datum.to_string())
            .ok_or_else(|| refused(2067, format_args!("{keyword} must be {}.", attribute.shape)))?;
        change.values.push((attribute, value));
    }
    Ok(change)
}
