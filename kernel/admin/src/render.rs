//! Lays a reply out as runmqsc does, or as the z/TPF console does.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use super::fields;
use super::lexer::is_unprintable;
use super::reply::{Datum, Message, Object, Reply, View};

const INDENT: &str = "   ";
const COLUMN_WIDTH: usize = 40;
/// Any client chooses these values. With a parenthesis, one could pass for another keyword.
const CLIENTS_WORDS: [&str; 8] =
    ["APPLTAG", "CLIENTID", "LASTERR", "LASTPROG", "RAPPLTAG", "RPRODUCT", "RQMNAME", "RVERSION"];

/// The message number and title of a display in each layout.
struct Headings {
    mqsc: &'static str,
    tpf_id: &'static str,
    tpf_title: &'static str,
}

#[rustfmt::skip]
fn headings(view: View) -> Headings {
    let (mqsc, tpf_id, tpf_title) = match view {
        View::Queue => ("AMQ8409I: Display Queue details.", "MQSC0282I", "LOCAL QUEUE DISPLAY:"),
        View::QueueStatus => ("AMQ8450I: Display queue status details.", "MQSC0285I", "LOCAL QUEUE STATISTICS DISPLAY:"),
        View::GetDiagnostics => ("MQSC0278I: Display get diagnostics.", "MQSC0278I", "LOCAL QUEUE MQGET DIAGNOSTICS DISPLAY"),
        View::Process => ("AMQ8407I: Display Process details.", "MQSC8407I", "PROCESS DISPLAY:"),
        View::QueueManager => ("AMQ8408I: Display Queue Manager details.", "MQSC0283I", "QUEUE MANAGER DISPLAY"),
        View::QueueManagerStatus => ("AMQ8705I: Display Queue Manager Status details.", "MQSC8705I", "QUEUE MANAGER STATUS DISPLAY"),
        View::HaStatus => ("MQSC9060I: Display high availability status.", "MQSC9060I", "HIGH AVAILABILITY STATUS DISPLAY"),
        View::DrStatus => ("MQSC9061I: Display disaster recovery status.", "MQSC9061I", "DISASTER RECOVERY STATUS DISPLAY"),
        View::Connection => ("AMQ8276I: Display Connection details.", "MQSC8276I", "CONNECTION DISPLAY"),
        View::QueueHandle => ("AMQ8450I: Display queue status details.", "MQSC8450I", "QUEUE HANDLE DISPLAY"),
        View::ChannelStatus => ("AMQ8417I: Display Channel Status details.", "MQSC8417I", "CHANNEL STATUS DISPLAY"),
        View::Holding => ("MQSC9021I: Display handles by application.", "MQSC9021I", "HANDLES BY APPLICATION DISPLAY"),
        View::Finding => ("MQSC9022I: Display a finding of the doctor.", "MQSC9022I", "DOCTOR FINDING DISPLAY"),
        View::User => ("MQSC9042I: Display user details.", "MQSC9042I", "USER DISPLAY"),
        View::Channel => ("AMQ8414I: Display Channel details.", "MQSC8414I", "CHANNEL DISPLAY"),
        View::Authority => ("AMQ8864I: Display authority record details.", "MQSC8864I", "AUTHORITY RECORD DISPLAY"),
        View::ChannelRule => ("AMQ8878I: Display channel authentication record details.", "MQSC8878I", "CHANNEL AUTHENTICATION DISPLAY"),
        View::Usage => ("STAT9001I: Display memory and ECB use.", "STAT9001I", "MEMORY AND ECB USE DISPLAY"),
        View::Keypoint => ("CTKA9001I: Display keypoint A.", "CTKA9001I", "KEYPOINT A DISPLAY"),
        View::SystemState => ("DSYS0001I: Display system state.", "DSYS0001I", "THE SYSTEM IS IN"),
    };
    Headings { mqsc, tpf_id, tpf_title }
}

/// runmqsc's layout. No line holds a control character, whoever made the reply.
pub fn mqsc_lines(reply: &Reply) -> Vec<String> {
    let mut lines: Vec<String> = reply
        .messages
        .iter()
        .map(|message| format!("{}: {}", message.id, message_text(reply, message)))
        .collect();
    let mut last_connection = None;
    for Object(items) in &reply.objects {
        // A connection is shown once, with its handles after it.
        let is_connection = reply.view == Some(View::Connection);
        let handle_at = items.iter().position(|(keyword, _)| is_connection && keyword == "OBJNAME");
        let (own, handle) = items.split_at(handle_at.unwrap_or(items.len()));
        if handle.is_empty() || last_connection.replace(own.first()) != Some(own.first()) {
            lines.extend(reply.view.map(|view| headings(view).mqsc.into()));
            push_columns(own, &mut lines);
        }
        lines.extend((!handle.is_empty()).then(String::new));
        push_columns(handle, &mut lines);
    }
    lines.extend(reply.lines.iter().cloned());
    lines.iter().map(|line| printable(line)).collect()
}

pub fn printable(text: &str) -> String {
    text.replace('\t', " ").replace(is_unprintable, "\u{FFFD}")
}

fn message_text(reply: &Reply, message: &Message) -> String {
    match reply.position {
        Some(at) => {
            format!("Syntax error at line {}, column {}: {}.", at.line, at.column, message.text)
        }
        None => message.text.clone(),
    }
}

fn push_columns(items: &[(String, Datum)], lines: &mut Vec<String>) {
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
            lines.extend(
                left.take().into_iter().chain([item]).map(|item| format!("{INDENT}{item}")),
            );
        } else if let Some(left) = left.take() {
            lines.push(format!("{INDENT}{left:COLUMN_WIDTH$}{item}"));
        } else {
            left = Some(item);
        }
    }
    lines.extend(left.map(|item| format!("{INDENT}{item}")));
}

/// A console line. One that has a message number is stamped with the time.
#[derive(Debug, PartialEq, Eq)]
pub enum TpfLine {
    Numbered(String, String),
    Plain(String),
}

/// z/TPF's layout. A display that comes in pages has its head on the first and its end on the last.
pub fn tpf_lines(reply: &Reply, is_first_page: bool) -> Vec<TpfLine> {
    let mut lines = Vec::new();
    if is_first_page {
        lines.push(TpfLine::Numbered("CSMP0097I".into(), "CPU-A SS-BSS IS-01".into()));
    }
    for message in &reply.messages {
        lines.push(TpfLine::Numbered(
            message.id.replace("AMQ", "MQSC"),
            message_text(reply, message),
        ));
    }
    lines.extend(reply.lines.iter().cloned().map(TpfLine::Plain));
    let Some(view) = reply.view else { return lines };
    let Headings { tpf_id, tpf_title, .. } = headings(view);
    let heading = |title: String| TpfLine::Numbered(tpf_id.into(), title);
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
                lines.push(diagnostics_row([
                    &shown("QUEUE"),
                    &search,
                    &shown("XMITQGET"),
                    &shown("LASTPROG"),
                ]));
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
        lines.push(TpfLine::Plain("END OF DISPLAY+".into()));
    }
    lines
}

fn diagnostics_row([name, search, transmission, program]: [&str; 4]) -> TpfLine {
    TpfLine::Plain(format!("{name:48} {search:13} {transmission:9} {program}").trim_end().into())
}

fn push_labelled(view: View, object: &Object, lines: &mut Vec<TpfLine>) {
    let rows: Vec<_> = object
        .0
        .iter()
        .filter_map(|(keyword, datum)| fields::tpf_row(view, object, keyword, datum))
        .collect();
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    for (label, value) in rows {
        lines.push(TpfLine::Plain(format!("{label:width$} - {value}").trim_end().into()));
    }
}
