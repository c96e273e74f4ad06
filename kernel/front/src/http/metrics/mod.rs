//! `/metrics`: MQSC's displays in Prometheus's text format.

mod table;

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use super::limits::ROWS_PER_PART;
use super::overview::{queue_manager, replication};
use super::response::{Refusal, Response};
use super::slots::Permit;
use highbar_admin::{CopyStatus, Datum, Keyword, Object, survey};
use highbar_broker::channels;
use highbar_broker::registry::SenderStatus;
use highbar_broker::security::Caller;
use highbar_broker::system::System;
use highbar_store::layout::RECORD_BYTES;
use table::{Metric, Reading};

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn answer(system: &System, caller: &Caller, permit: Permit) -> Result<Response, Refusal> {
    let qmgr = queue_manager(system, caller).await?;
    let mut text = heading("info", "The queue manager's name and version.");
    let identity = [label_from("qmgr", &qmgr, "QMNAME"), label_from("version", &qmgr, "VERSION")];
    text += &sample("info", &[&identity[0], &identity[1]], 1);
    text += &of_objects(table::QUEUE_MANAGER, &[qmgr], |_| String::new());
    text += &of_connections(system);
    let senders: Vec<_> = channels::statuses(system).into_iter().map(sender_object).collect();
    text += &of_objects(table::SENDER, &senders, |it| label_from("channel", it, "CHANNEL"));
    let [ha, dr] = replication(system, caller).await?;
    text += &of_objects(table::HA, ha.as_slice(), |_| String::new());
    text += &of_objects(table::DR, dr.as_slice(), |_| String::new());
    let keywords: Vec<_> = table::QUEUE.iter().map(|it| it.keyword).chain(["QUEUE"]).collect();
    let rows = survey::queues(system, caller, &keywords).await;
    Ok(Response::in_parts(CONTENT_TYPE, [text].into_iter().chain(of_queues(rows)), permit))
}

/// DISPLAY CHSTATUS leaves out a sender that has never been started, and pages through every client.
fn sender_object(status: SenderStatus) -> Object {
    let number = |count: u64| Datum::Number(count.try_into().unwrap_or(i64::MAX));
    let items = [
        ("CHANNEL", Datum::Text(status.name)),
        ("STATUS", Datum::Text(status.state.keyword().into())),
        ("XQMSGSA", number(status.depth)),
        ("MSGS", number(status.messages)),
    ];
    Object(items.map(|(keyword, datum)| (keyword.into(), datum)).into())
}

/// Each row has a value for each metric, and then the queue's name.
fn of_queues(rows: Vec<Vec<Datum>>) -> impl Iterator<Item = String> {
    let firsts = (0..rows.len()).step_by(ROWS_PER_PART);
    let parts = table::QUEUE.iter().enumerate();
    let parts = parts.flat_map(move |column| firsts.clone().map(move |first| (column, first)));
    parts.map(move |((column, metric), first)| {
        let mut text = if first == 0 { heading(metric.name, metric.help) } else { String::new() };
        for row in rows[first..].iter().take(ROWS_PER_PART) {
            let queue = label("queue", &row[table::QUEUE.len()].to_string());
            text += &samples(metric, &queue, &row[column]);
        }
        text
    })
}

fn of_objects(metrics: &[Metric], objects: &[Object], name: impl Fn(&Object) -> String) -> String {
    let mut text = String::new();
    for metric in metrics.iter().filter(|_| !objects.is_empty()) {
        text += &heading(metric.name, metric.help);
        for object in objects {
            text.extend(object.get(metric.keyword).map(|it| samples(metric, &name(object), it)));
        }
    }
    text
}

fn of_connections(system: &System) -> String {
    let (totals, mut by_channel) = (system.registry.totals(), BTreeMap::new());
    for conn in system.registry.connections() {
        *by_channel.entry(conn.identity.origin.channel.clone()).or_insert(0_u64) += 1;
    }
    let mut text = String::new();
    for (name, help, count) in [
        ("connects_total", "AMQP connections that were let in.", totals.connects),
        ("connects_refused_total", "AMQP connections that a limit kept out.", totals.refusals),
    ] {
        text.extend([heading(name, help), sample(name, &[], count)]);
    }
    text += &heading("channel_connections", "Connections that have come in by the channel.");
    for (channel, count) in by_channel {
        text += &sample("channel_connections", &[&label("channel", &channel)], count);
    }
    text
}

/// A metric without help goes on with the one before.
fn heading(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    match help {
        "" => String::new(),
        _ => format!("# HELP highbar_{name} {help}\n# TYPE highbar_{name} {kind}\n"),
    }
}

/// A figure that is not known has no sample.
fn samples(metric: &Metric, subject: &str, datum: &Datum) -> String {
    let (name, labels) = (metric.name, [subject, metric.label]);
    let is = |word: &str| u8::from(matches!(datum, Datum::Text(text) if text == word));
    let state = |word: &str| {
        let state = label("state", &word.to_lowercase().replace(' ', "_"));
        sample(name, &[subject, &state], is(word))
    };
    match (metric.reading, datum) {
        (Reading::Is(word), _) => sample(name, &labels, is(word)),
        (Reading::States(words), _) => words.iter().copied().map(state).collect(),
        (Reading::CopyStates, _) => CopyStatus::WORDS.iter().map(|(_, word)| state(word)).collect(),
        (Reading::Number, Datum::Number(number)) => sample(name, &labels, number),
        (Reading::Records, Datum::Number(records)) => {
            sample(name, &labels, records.saturating_mul(RECORD_BYTES as i64))
        }
        (Reading::Percent, Datum::Number(percent)) => {
            sample(name, &labels, format_args!("{}.{:02}", percent / 100, percent % 100))
        }
        (Reading::Milliseconds, Datum::Number(ms)) => {
            sample(name, &labels, format_args!("{}.{:03}", ms / 1000, ms % 1000))
        }
        _ => String::new(),
    }
}

fn sample(name: &str, labels: &[&str], value: impl core::fmt::Display) -> String {
    let labels: Vec<_> = labels.iter().copied().filter(|label| !label.is_empty()).collect();
    match labels.is_empty() {
        true => format!("highbar_{name} {value}\n"),
        false => format!("highbar_{name}{{{}}} {value}\n", labels.join(",")),
    }
}

fn label(name: &str, value: &str) -> String {
    let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("{name}=\"{escaped}\"")
}

fn label_from(name: &str, object: &Object, keyword: &str) -> String {
    label(name, &object.get(keyword).map(Datum::to_string).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_itself_or_its_line() {
        assert_eq!(label("queue", "a\"} 1\nb\\"), r#"queue="a\"} 1\nb\\""#);
    }
}
