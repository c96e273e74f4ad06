//! Dynamic queues: local queues made from a model when it is opened, or when a client first uses a
//! name that the model's ONDEMAND matches.
//!
//! Both kinds are defined through the log like any other queue. A temporary one is deleted when
//! its creator closes it, or else at the next IPL.

use alloc::string::String;

use highbar_queues::attribute::{
    ALTERED_MS, CREATED_MS, DEFTYPE, GET, ONDEMAND, PUT, TEMPDYN, is_temporary,
};
use highbar_queues::{Definition, Handle, Kind, OpenOptions, Reason, Value};
use highbar_runtime::ecb::wait_for;
use highbar_store::layout::definition::is_name;

use crate::security::generic;
use crate::system::System;

/// The model for a client that asks for a dynamic node without naming one.
pub const DEFAULT_MODEL: &str = "SYSTEM.DEFAULT.MODEL.QUEUE";
pub const DEFAULT_PATTERN: &str = "AMQ.*";
/// The queue manager's own names, and those of temporary queues, to which a reply may come late.
const NEVER_ON_DEMAND: [&str; 2] = ["SYSTEM.", "AMQ."];

/// The new queue's name and the creator's handle, unless the queue was made on demand.
pub type Opened = Result<Option<(String, Handle)>, Reason>;

pub async fn make_on_demand(system: System, model: Definition, name: String) -> Opened {
    match create(&system, from_model(&system, model, &name)).await {
        // Another client may have asked at the same time.
        Ok(()) | Err(Reason::ObjectAlreadyExists) => Ok(None),
        Err(reason) => Err(reason),
    }
}

/// The model from which a queue of this name is to be made, if there is no such queue. The most
/// specific pattern decides, so a model that allows neither puts nor gets makes an exception.
pub fn model_on_demand(System { qmgr, .. }: &System, name: &str) -> Option<Definition> {
    // A client that writes `ADDRESS::QUEUE` would wait for ever on a queue of that whole name.
    let is_reserved =
        NEVER_ON_DEMAND.iter().any(|prefix| name.starts_with(prefix)) || name.contains("::");
    if is_reserved || !is_name(name) || qmgr.has_queue(name) || qmgr.queue_name(name) != name {
        return None;
    }
    let model = qmgr.best_model(|model| {
        let pattern = model.text(ONDEMAND)?;
        generic::profile_matches(pattern, name).then(|| generic::vagueness(pattern))
    });
    model.filter(|model| [PUT, GET].map(|id| model.number(id)) != [Some(0); 2])
}

fn from_model(system: &System, mut model: Definition, name: &str) -> Definition {
    let now = Value::Number(system.ecbs.wall().timestamp());
    let definition_type = Value::Number(model.number(DEFTYPE).unwrap_or(TEMPDYN));
    model.attributes.remove(&ONDEMAND);
    let queue = Definition { kind: Kind::LocalQueue, name: name.into(), ..model };
    queue.with(DEFTYPE, definition_type).with(CREATED_MS, now.clone()).with(ALTERED_MS, now)
}

async fn create(system: &System, queue: Definition) -> Result<(), Reason> {
    // Clients must not be able to stop an administrator from defining anything.
    if system.qmgr.object_count() >= system.qmgr.objects_max() / 8 * 7 {
        return Err(Reason::TooManyDynamicQueues);
    }
    system.qmgr.create(queue).await
}

/// Makes a queue from a model, and opens it. A final `*` in `name` is replaced to make it unique.
pub async fn make(system: System, model: Definition, name: String, options: OpenOptions) -> Opened {
    let unique = |prefix| format!("{prefix}{:016X}", system.ecbs.platform().nonce());
    let name = name.strip_suffix('*').map(unique).unwrap_or(name);
    let queue = from_model(&system, model, &name);
    let temporary = is_temporary(&queue);
    create(&system, queue).await?;
    match system.qmgr.open(&name, options) {
        Ok(handle) if temporary => Ok(Some((name, handle.into_creator()))),
        Ok(handle) => Ok(Some((name, handle))),
        Err(reason) => system.qmgr.delete_regardless(&name).await.and(Err(reason)),
    }
}

/// Before any client is served.
pub async fn delete_leftovers(system: &System) -> Result<(), Reason> {
    for name in system.qmgr.queues_with(DEFTYPE, |kind| kind.number() == Some(TEMPDYN)) {
        system.qmgr.delete_regardless(&name).await?;
    }
    Ok(())
}

pub(super) async fn serve(system: System) {
    loop {
        let name = wait_for(|waker| system.qmgr.poll_abandoned(waker)).await;
        // If the volume has failed, the next IPL deletes it.
        let _ = system.qmgr.delete_regardless(&name).await;
    }
}
