//! Commands to the system as a whole.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::system::System;
use highbar_runtime::ecb::{Class, Duration};
use highbar_store::ctka::configurations::BASE;
use highbar_store::ctka::{Ctka, Setting};

use super::fields;
use super::objects::refused;
use super::reply::{Datum, Message, Object, Reply, View, id};

/// A stop closes every connection, so the reply to the command is given time to leave first.
const STOP_DELAY: Duration = Duration::from_millis(100);

/// Shows the record on the volume, and says where the running system still differs from it.
pub async fn display_keypoint(system: &System) -> Result<Reply, Reply> {
    let stored = system.qmgr.alter_ctka(&[]).await;
    let stored = stored
        .map_err(|error| Reply::refusal(format_args!("Keypoint A cannot be read: {error}.")))?;
    let datum = |text: String| text.parse().map_or(Datum::Text(text), Datum::Number);
    let fields = stored.fields().map(|(key, value)| match key.as_str() {
        "QMNAME" => (key, Datum::Text(value)),
        _ => (key, datum(value)),
    });
    let in_use = system.qmgr.ctka().choice.as_ref().map_or(BASE, |choice| &choice.name);
    let fields = fields.chain([("INUSE".into(), Datum::Text(in_use.into()))]);
    Ok(Reply {
        messages: still_running_with(system, &stored).into_iter().collect(),
        view: Some(View::Keypoint),
        objects: [Object(fields.collect())].into(),
        ..Reply::default()
    })
}

pub async fn alter_keypoint(system: &System, settings: &[Setting]) -> Result<Reply, Reply> {
    let stored = system.qmgr.alter_ctka(settings).await;
    let stored = stored
        .map_err(|error| Reply::refusal(format_args!("Keypoint A was not changed: {error}.")))?;
    let mut reply = Reply::done(id!("CTKA9002I"), "Keypoint A changed.");
    reply.messages.extend(still_running_with(system, &stored));
    Ok(reply)
}

fn still_running_with(system: &System, stored: &Ctka) -> Option<Message> {
    let differing: Vec<String> = (system.qmgr.ctka().fields())
        .filter(|running| running.0 != "MAXQ" && !stored.fields().any(|stored| stored == *running))
        .map(|(key, value)| [&key, "=", &value].concat())
        .collect();
    let text = format!("Until the next IPL the system runs with {}.", differing.join(" "));
    (!differing.is_empty()).then(|| Message::new(id!("CTKA9003I"), text))
}

pub fn cycle(system: &System, to_norm: bool) -> Reply {
    let state = fields::state(to_norm);
    if system.qmgr.status().serving == to_norm {
        return Reply::done(id::CYCLED, format_args!("The system is already in {state} state."));
    }
    system.qmgr.set_serving(to_norm);
    Reply::done(id::CYCLED, format_args!("The system is now in {state} state."))
}

pub async fn checkpoint(system: &System) -> Result<Reply, Reply> {
    system.qmgr.checkpoint().await.map_err(|reason| refused("No checkpoint was taken", reason))?;
    Ok(Reply::done(id!("MQSC9005I"), "Checkpoint taken."))
}

pub fn stop(system: &System) -> Reply {
    let stopping = system.clone();
    let work = async move {
        stopping.ecbs.sleep_for(STOP_DELAY).await;
        stopping.request_stop();
    };
    if system.ecbs.create(Class::Background, "stop", work).is_err() {
        system.request_stop();
    }
    Reply::done(id!("MQSC9006I"), "The queue manager is stopping.")
}
