//! What an application may ask about the one object that it opens: MQOPEN's defaults, MQINQ,
//! MQSET, and the deletion of a dynamic queue. A request is JSON, and the reply is a command's.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use highbar_broker::security::{Authority, ObjectType};
use highbar_broker::services::dynamic;
use highbar_broker::system::System;
use highbar_queues::attribute::{DEFTYPE, TEMPDYN};
use highbar_queues::{Definition, Kind, OpenOptions, Withheld};
use serde::Deserialize;

use super::authority::Gate;
use super::command::{Change, Query, Target};
use super::filter::Pattern;
use super::reply::{Datum, Object, Reply, View, id};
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
        context: Vec<Context>,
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

/// What a program means to do with the context of its messages.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Context {
    PassId,
    PassAll,
    SetId,
    SetAll,
}

impl Context {
    /// The authority for it, and the greater ones that will also do.
    fn authorities(self) -> (Authority, Authority) {
        match self {
            Self::PassId => {
                (Authority::PASSID, Authority::PASSALL | Authority::SETID | Authority::SETALL)
            }
            Self::PassAll => (Authority::PASSALL, Authority::SETALL),
            Self::SetId => (Authority::SETID, Authority::SETALL),
            Self::SetAll => (Authority::SETALL, Authority::empty()),
        }
    }
}

pub fn is_request(text: &str) -> bool {
    text.starts_with('{')
}

pub async fn answer(gate: Gate<'_>, request: &str) -> Reply {
    let result = match serde_json::from_str(request) {
        Ok(request) => run(gate, request).await,
        Err(error) => Err(Reply::failed(id::REFUSED, format_args!("Bad MQI request: {error}."))),
    };
    result.unwrap_or_else(|failure| failure)
}

fn check(gate: Gate<'_>, request: &Request) -> Result<(), Reply> {
    match request {
        Request::Connect {} => Ok(()),
        Request::Open { queue, context } => check_open(gate, queue, context),
        Request::Withheld { queue } => gate.may_open(&gate.0.qmgr.queue_name(queue)),
        Request::Inquire { queue } => gate.object(Kind::LocalQueue, queue, Authority::INQ),
        Request::InquireProcess { process } => gate.object(Kind::Process, process, Authority::INQ),
        Request::InquireQmgr {} => gate.qmgr(Authority::INQ),
        Request::Set { queue, .. } => gate.object(Kind::LocalQueue, queue, Authority::SET),
        Request::Delete { queue, .. } => gate.object(Kind::LocalQueue, queue, Authority::DLT),
    }
}

fn check_open(
    gate @ Gate(system, caller): Gate<'_>,
    address: &str,
    context: &[Context],
) -> Result<(), Reply> {
    let names = system.qmgr.guarded_names(&system.qmgr.queue_name(address));
    names.first().map_or(Ok(()), |name| gate.may_open(name))?;
    for name in &names {
        let held = system.security.authority(caller, ObjectType::Queue, name);
        let wanted = context.iter().map(|context| context.authorities());
        let lacked = wanted.filter(|(_, greater)| !held.intersects(*greater));
        gate.object(Kind::LocalQueue, name, lacked.map(|(needed, _)| needed).collect())?;
    }
    Ok(())
}

/// The link that follows says why an address leads nowhere.
async fn open(gate @ Gate(system, caller): Gate<'_>, address: &str) -> Result<Reply, Reply> {
    let (qmgr, name) = (&system.qmgr, &*system.qmgr.queue_name(address));
    let names = qmgr.guarded_names(name);
    let on_demand = dynamic::model_on_demand(system, name);
    let shown = if on_demand.is_some() { &SHOWN_AT_OPEN[1..] } else { SHOWN_AT_OPEN };
    let first = on_demand.map(Ok).or_else(|| Some(find_queue(system, names.first()?)));
    let mut facts = match first.transpose()? {
        Some(first) => only(shown, show(gate, View::Queue, &first).await).objects.pop(),
        None => None,
    }
    .unwrap_or_default();
    let far = qmgr.open(name, OpenOptions::OUTPUT).ok().and_then(|it| it.destination().cloned());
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

async fn run(gate @ Gate(system, _): Gate<'_>, request: Request) -> Result<Reply, Reply> {
    check(gate, &request)?;
    match request {
        Request::Connect {} => {
            let qmgr = objects::existing(&system.qmgr, Kind::QueueManager, "")?;
            Ok(only(&["MAXUMSGS"], show(gate, View::QueueManager, &qmgr).await))
        }
        Request::Open { queue, .. } => open(gate, &queue).await,
        Request::Inquire { queue } => {
            Ok(show(gate, View::Queue, &find_queue(system, &queue)?).await)
        }
        Request::Withheld { queue } => {
            let Withheld { unreadable, damaged } =
                system.qmgr.withheld_from(&system.qmgr.queue_name(&queue));
            let counts = [("UNREAD", unreadable), ("DAMAGED", damaged)];
            let fields =
                counts.map(|(keyword, count)| (keyword.into(), Datum::Number(count as i64)));
            Ok(Reply { objects: [Object(fields.into())].into(), ..Reply::default() })
        }
        Request::InquireProcess { process } => {
            let process = objects::existing(&system.qmgr, Kind::Process, &process)?;
            Ok(show(gate, View::Process, &process).await)
        }
        Request::InquireQmgr {} => {
            let qmgr = objects::existing(&system.qmgr, Kind::QueueManager, "")?;
            Ok(show(gate, View::QueueManager, &qmgr).await)
        }
        // MQOPEN asks so, only to have its authority checked.
        Request::Set { attributes, .. } if attributes.0.is_empty() => Ok(Reply::default()),
        Request::Set { queue, attributes } => {
            let Definition { kind, name, .. } = find_queue(system, &queue)?;
            objects::alter(system, &Target { kind, name }, false, change(kind, attributes)?).await
        }
        Request::Delete { queue, purge } => {
            let queue = find_queue(system, &queue)?;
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
    Reply { reason: Some(reason), ..Reply::failed(id::REFUSED, text) }
}

fn find_queue(system: &System, name: &str) -> Result<Definition, Reply> {
    let found = QUEUE_KINDS.iter().find_map(|&kind| system.qmgr.definition(kind, name));
    found.ok_or_else(|| objects::not_found(name))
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
