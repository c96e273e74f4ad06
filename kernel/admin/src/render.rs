//! Lays a reply out as runmqsc does, or as the z/TPF console does.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use highbar_hal::console::MessageId;

use super::fields;
use super::lexer::is_unprintable;
use super::reply::{Datum, Message, Object, Reply, View};

const INDENT: &str = "   ";
const COLUMN_WIDTH: usize = 40;
/// Any client chooses these values. With a parenthesis, one could pass for another keyword.
const CLIENTS_WORDS: [&str; 8] =
    ["APPLTAG", "CLIENTID", "LASTERR", "LASTPROG", "RAPPLTAG", "RPRODUCT", "RQMNAME", "RVERSION"];

/// The message number and title of a display in MQSC's layout, and then in z/TPF's.
#[rustfmt::skip]
fn headings(view: View) -> (MessageId, &'static str, MessageId, &'static str) {
    match view {
        View::Queue => (id!("AMQ8409I"), "Display Queue details.", id!("MQSC0282I"), "LOCAL QUEUE DISPLAY:"),
        View::QueueStatus => (id!("AMQ8450I"), "Display queue status details.", id!("MQSC0285I"), "LOCAL QUEUE STATISTICS DISPLAY:"),
        View::GetDiagnostics => (id!("MQSC0278I"), "Display get diagnostics.", id!("MQSC0278I"), "LOCAL QUEUE MQGET DIAGNOSTICS DISPLAY"),
        View::Process => (id!("AMQ8407I"), "Display Process details.", id!("MQSC8407I"), "PROCESS DISPLAY:"),
        View::QueueManager => (id!("AMQ8408I"), "Display Queue Manager details.", id!("MQSC0283I"), "QUEUE MANAGER DISPLAY"),
        View::QueueManagerStatus => (id!("AMQ8705I"), "Display Queue Manager Status details.", id!("MQSC8705I"), "QUEUE MANAGER STATUS DISPLAY"),
        View::HaStatus => (id!("MQSC9060I"), "Display high availability status.", id!("MQSC9060I"), "HIGH AVAILABILITY STATUS DISPLAY"),
        View::DrStatus => (id!("MQSC9061I"), "Display disaster recovery status.", id!("MQSC9061I"), "DISASTER RECOVERY STATUS DISPLAY"),
        View::Connection => (id!("AMQ8276I"), "Display Connection details.", id!("MQSC8276I"), "CONNECTION DISPLAY"),
        View::QueueHandle => (id!("AMQ8450I"), "Display queue status details.", id!("MQSC8450I"), "QUEUE HANDLE DISPLAY"),
        View::ChannelStatus => (id!("AMQ8417I"), "Display Channel Status details.", id!("MQSC8417I"), "CHANNEL STATUS DISPLAY"),
        View::Holding => (id!("MQSC9021I"), "Display handles by application.", id!("MQSC9021I"), "HANDLES BY APPLICATION DISPLAY"),
        View::Finding => (id!("MQSC9022I"), "Display a finding of the doctor.", id!("MQSC9022I"), "DOCTOR FINDING DISPLAY"),
        View::Wait => (id!("MQSC9029I"), "Display a call that waits.", id!("MQSC9029I"), "WAIT DISPLAY"),
        View::User => (id!("MQSC9042I"), "Display user details.", id!("MQSC9042I"), "USER DISPLAY"),
        View::Channel => (id!("AMQ8414I"), "Display Channel details.", id!("MQSC8414I"), "CHANNEL DISPLAY"),
        View::Authority => (id!("AMQ8864I"), "Display authority record details.", id!("MQSC8864I"), "AUTHORITY RECORD DISPLAY"),
        View::ChannelRule => (id!("AMQ8878I"), "Display channel authentication record details.", id!("MQSC8878I"), "CHANNEL AUTHENTICATION DISPLAY"),
        View::Usage => (id!("STAT9001I"), "Display memory and ECB use.", id!("STAT9001I"), "MEMORY AND ECB USE DISPLAY"),
        View::Keypoint => (id!("CTKA9001I"), "Display keypoint A.", id!("CTKA9001I"), "KEYPOINT A DISPLAY"),
        View::SystemState => (id!("DSYS0001I"), "Display system state.", id!("DSYS0001I"), "THE SYSTEM IS IN"),
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Numbered(MessageId, String),
    Plain(String),
}

/// runmqsc's layout. No line holds a control character, whoever made the reply.
pub fn mqsc_lines(reply: &Reply) -> Vec<String> {
    let text = |line| match line {
        Line::Numbered(id, text) => printable(&format!("{id}: {text}")),
        Line::Plain(text) => printable(&text),
    };
    mqsc_layout(reply).into_iter().map(text).collect()
}

pub fn mqsc_layout(reply: &Reply) -> Vec<Line> {
    let numbered = |message: &Message| Line::Numbered(message.id, message_text(reply, message));
    let mut lines: Vec<_> = reply.messages.iter().map(numbered).collect();
    let mut last_connection = None;
    for Object(items) in &reply.objects {
        // A connection is shown once, with its handles after it.
        let is_connection = reply.view == Some(View::Connection);
        let handle_at = items.iter().position(|(keyword, _)| is_connection && keyword == "OBJNAME");
        let (own, handle) = items.split_at(handle_at.unwrap_or(items.len()));
        if handle.is_empty() || last_connection.replace(own.first()) != Some(own.first()) {
            let heading = reply.view.map(headings);
            lines.extend(heading.map(|(id, title, ..)| Line::Numbered(id, title.into())));
            push_columns(own, &mut lines);
        }
        lines.extend((!handle.is_empty()).then(|| Line::Plain(String::new())));
        push_columns(handle, &mut lines);
    }
    lines.extend(reply.lines.iter().cloned().map(Line::Plain));
    lines
}

pub fn printable(text: &str) -> String {
    text.replace('\t', " ").replace(is_unprintable, "\u{FFFD}")
}

fn message_text(reply: &Reply, message: &Message) -> String {
    let Some(at) = reply.position else { return message.text.clone() };
    format!("Syntax error at line {}, column {}: {}.", at.line, at.column, message.text)
}

fn push_columns(items: &[(String, Datum)], lines: &mut Vec<Line>) {
    let indented = |text: String| Line::Plain(format!("{INDENT}{text}"));
    let mut left: Option<String> = None;
    for (keyword, datum) in items {
        let item = match datum {
            Datum::Flag(true) => keyword.clone(),
            Datum::Flag(false) => format!("NO{keyword}"),
            Datum::Text(text) if text.is_empty() => format!("{keyword}( )"),
            Datum::Text(text) if CLIENTS_WORDS.contains(&keyword.as_str()) => {
                format!("{keyword}({})", text.replace('(', "[").replace(')', "]"))
            }
            _ => format!("{keyword}({datum})"),
        };
        if item.chars().count() >= COLUMN_WIDTH {
            lines.extend(left.take().into_iter().chain([item]).map(indented));
        } else if let Some(left) = left.take() {
            lines.push(indented(format!("{left:COLUMN_WIDTH$}{item}")));
        } else {
            left = Some(item);
        }
    }
    lines.extend(left.map(indented));
}

/// z/TPF's layout. A display that comes in pages has its head on the first and its end on the last.
pub fn tpf_lines(reply: &Reply, is_first_page: bool) -> Vec<Line> {
    let mut lines = Vec::new();
    if is_first_page {
        lines.push(Line::Numbered(id!("CSMP0097I"), "CPU-A SS-BSS IS-01".into()));
    }
    for message in &reply.messages {
        let id = MessageId::parse(&message.id.as_str().replace("AMQ", "MQSC"));
        lines.push(Line::Numbered(id.unwrap_or(message.id), message_text(reply, message)));
    }
    lines.extend(reply.lines.iter().cloned().map(Line::Plain));
    let Some(view) = reply.view else { return lines };
    let (.., tpf_id, tpf_title) = headings(view);
    let heading = |title: String| Line::Numbered(tpf_id, title);
    if view == View::GetDiagnostics && is_first_page {
        lines.push(heading(tpf_title.into()));
        lines.push(diagnostics_row(["Queue Name", "SEARCH/BROWSE", "XMITQ GET", "LAST PROG"]));
    }
    for object in &reply.objects {
        let shown = |keyword: &str| object.get(keyword).map(Datum::to_string).unwrap_or_default();
        match view {
            View::SystemState => {
                lines.push(heading(format!("{tpf_title} {} STATE", shown("STATE"))));
                return lines;
            }
            View::GetDiagnostics => {
                let ways = shown("SEARCH");
                let search =
                    if ways == "NO" || ways.is_empty() { ways } else { format!("YES ({ways})") };
                let [name, transmission, program] = ["QUEUE", "XMITQGET", "LASTPROG"].map(shown);
                lines.push(diagnostics_row([&name, &search, &transmission, &program]));
            }
            _ => {
                let title = match (view, shown("TYPE").as_str()) {
                    (View::Queue, other @ ("QALIAS" | "QMODEL" | "QREMOTE")) => {
                        format!("{} QUEUE DISPLAY:", &other[1..])
                    }
                    (View::QueueStatus, _) => format!("{tpf_title} {}", shown("QUEUE")),
                    _ => tpf_title.into(),
                };
                lines.push(heading(title));
                push_labelled(view, object, &mut lines);
            }
        }
    }
    if reply.next.is_none() {
        lines.push(Line::Plain("END OF DISPLAY+".into()));
    }
    lines
}

fn diagnostics_row([name, search, transmission, program]: [&str; 4]) -> Line {
    Line::Plain(format!("{name:48} {search:13} {transmission:9} {program}").trim_end().into())
}

fn push_labelled(view: View, object: &Object, lines: &mut Vec<Line>) {
    let row = |(keyword, datum): &(String, Datum)| fields::tpf_row(view, object, keyword, datum);
    let rows: Vec<_> = object.0.iter().filter_map(row).collect();
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    for (label, value) in rows {
        lines.push(Line::Plain(format!("{label:width$} - {value}").trim_end().into()));
    }
}
