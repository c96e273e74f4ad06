//! The ECB that writes trigger messages.

use alloc::vec::Vec;

use highbar_queues::attribute::{APPLICID, APPLTYPE, ENVRDATA, INITQ, TRIGDATA, TRIGGER, USERDATA};
use highbar_queues::{Body, Kind, OpenOptions, PutOptions, Reason, Trigger};
use highbar_runtime::ecb::{defer, wait_for};

use crate::message::{Properties, Value, compose};
use crate::system::System;

pub(super) async fn serve(system: System) {
    loop {
        let trigger = wait_for(|waker| system.qmgr.poll_trigger(waker)).await;
        if let Err(reason) = fire(&system, &trigger).await {
            let text = format!("the trigger of queue {} was lost: {reason}", trigger.queue.name);
            system.console.say_of_queue(id!("HBAR0406W"), &trigger.queue.name, text);
        }
        defer().await;
    }
}

async fn fire(system: &System, trigger: &Trigger) -> Result<(), Reason> {
    let qmgr = &system.qmgr;
    // First, so that the program that is started can switch it on again.
    if trigger.switches_off {
        let _turn = qmgr.admin_turn().await;
        if let Some(queue) = qmgr.definition(Kind::LocalQueue, &trigger.queue.name) {
            qmgr.define(queue.with(TRIGGER, highbar_queues::Value::Number(0))).await?;
        }
    }
    let initq = qmgr.open(trigger.queue.text(INITQ).unwrap_or_default(), OpenOptions::OUTPUT)?;
    let message = message(trigger, &qmgr.ctka().qmname);
    let envelope_bytes = (message.len() - MQTM_BYTES) as u32;
    let options = PutOptions { persistent: Some(false), envelope_bytes, ..PutOptions::default() };
    wait_for(|waker| qmgr.put(&initq, &options, Body::Bytes(&message), waker)).await.map(drop)
}

const MQTM_BYTES: usize = 684;

/// The fields as application properties, and as MQ's own MQTM, big-endian, in the body.
fn message(Trigger { queue, process, .. }: &Trigger, qmname: &str) -> Vec<u8> {
    let of_process = |id| process.as_ref().and_then(|process| process.text(id)).unwrap_or_default();
    let process_name = process.as_ref().map_or("", |process| &process.name);
    let before_type = [
        ("QName", queue.name.as_str(), 48),
        ("ProcessName", process_name, 48),
        ("TriggerData", queue.text(TRIGDATA).unwrap_or_default(), 64),
    ];
    let after_type = [
        ("ApplId", of_process(APPLICID), 256),
        ("EnvData", of_process(ENVRDATA), 128),
        ("UserData", of_process(USERDATA), 128),
    ];
    let application_type = application_type(of_process(APPLTYPE));

    let padded = |(_, text, width): (&str, &str, usize)| -> Vec<u8> {
        // A name that was cut short could be another queue's. The properties hold it whole.
        let text = if text.len() <= width { text } else { "" };
        text.bytes().chain(core::iter::repeat(b' ')).take(width).collect()
    };
    let mut mqtm = [*b"TM  ", 1_i32.to_be_bytes()].concat();
    mqtm.extend(before_type.into_iter().flat_map(padded));
    mqtm.extend(application_type.to_be_bytes());
    mqtm.extend(after_type.into_iter().flat_map(padded));

    let texts = before_type
        .into_iter()
        .chain(after_type)
        .map(|(name, text, _)| (name, Value::String(text)));
    let others = [("ApplType", Value::Int(application_type)), ("QMgrName", Value::String(qmname))];
    let properties = Properties { subject: Some("MQTRIG"), ..Properties::default() };
    compose(false, properties, &texts.chain(others).collect::<Vec<_>>(), &mqtm)
}

/// The MQAT value. DEF is UNIX, as in IBM MQ on Linux.
fn application_type(word: &str) -> i32 {
    match word {
        "CICS" => 1,
        "MVS" => 2,
        "IMS" => 3,
        "" | "DEF" | "UNIX" => 6,
        "OS400" => 8,
        "WINDOWSNT" => 11,
        "TPF" => 23,
        other => other.parse().unwrap_or(-1),
    }
}
