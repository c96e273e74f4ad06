//! `/metrics`: MQSC's displays in Prometheus's text format.

mod table;

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Write;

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
    let mut columns = Columns::default();
    survey::queues(system, caller, &keywords, |row| columns.add(row)).await;
    Ok(Response::in_parts(CONTENT_TYPE, [text].into_iter().chain(columns.into_parts()), permit))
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

/// The format wants one metric of all the queues before the next, so every figure must be held.
/// As text it takes a few bytes, where its sample takes sixty.
#[derive(Default)]
struct Columns {
    /// For each [`ROWS_PER_PART`] queues, a column for each metric and then one of names. Each cell
    /// ends with a newline, and is empty if its figure is not known.
    blocks: Vec<[String; table::QUEUE.len() + 1]>,
    rows: usize,
}

impl Columns {
    fn add(&mut self, row: &[Datum]) {
        if self.rows.is_multiple_of(ROWS_PER_PART) {
            self.blocks.last_mut().into_iter().flatten().for_each(String::shrink_to_fit);
            self.blocks.push(core::array::from_fn(|_| String::new()));
        }
        self.rows += 1;
        for (column, datum) in self.blocks.last_mut().into_iter().flatten().zip(row) {
            _ = match datum {
                Datum::Text(name) => writeln!(column, "{}", escape(name)),
                other => writeln!(column, "{other}"),
            };
        }
    }

    fn into_parts(self) -> impl Iterator<Item = String> {
        let blocks = self.blocks.len();
        (0..table::QUEUE.len() * blocks).map(move |part| {
            let (column, block) = (part / blocks, &self.blocks[part % blocks]);
            let Metric { name, label, reading, help, .. } = &table::QUEUE[column];
            let mut text = if part % blocks == 0 { heading(name, help) } else { String::new() };
            let comma = if label.is_empty() { "" } else { "," };
            let (start, end) =
                (format!("highbar_{name}{{queue=\""), format!("\"{comma}{label}}} "));
            let scale = if matches!(reading, Reading::Records) { RECORD_BYTES as i64 } else { 1 };
            for (queue, cell) in block[table::QUEUE.len()].lines().zip(block[column].lines()) {
                if let Ok(number) = cell.parse::<i64>() {
                    text.extend([start.as_str(), queue, &end]);
                    _ = writeln!(text, "{}", number.saturating_mul(scale));
                }
            }
            text
        })
    }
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

fn escape(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", escape(value))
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
