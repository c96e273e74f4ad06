//! What HELP says. The lists of attributes come from the tables that the parser reads.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_queues::Kind;

use super::command::Topic;
use super::foreign::Restriction;
use super::reply::{Reply, View};
use super::vocabulary::{Verb, object_type};
use super::{attributes, diagnostics, fields};

const LINE_WIDTH: usize = 78;

#[rustfmt::skip]
const USAGE: &[(Option<Verb>, &str)] = &[
    (Some(Verb::Define),     "DEFINE type(name) [LIKE(name)] [REPLACE] [attributes]"),
    (Some(Verb::Alter),      "ALTER type(name) [FORCE] attributes"),
    (Some(Verb::Alter),      "ALTER QMGR attributes"),
    (Some(Verb::Delete),     "DELETE type(name) [PURGE] [IGNSTATE(YES)]"),
    (Some(Verb::Clear),      "CLEAR QLOCAL(name)"),
    (Some(Verb::Move),       "MOVE QLOCAL(name) TOQLOCAL(name) [TYPE(ADD)]"),
    (Some(Verb::Replay),     "REPLAY QLOCAL(name) [TOQLOCAL(name)] [ORIGIN(name)] [REASON(code)]"),
    (Some(Verb::Display),    "DISPLAY type(name*) [WHERE(keyword operator value)] [ALL | keywords]"),
    (Some(Verb::Display),    "DISPLAY QUEUE(name*) | QSTATUS(name*) | QLOCAL(name*) GETDIAG"),
    (Some(Verb::Display),    "DISPLAY QMGR | QMSTATUS | HASTATUS | DRSTATUS | USAGE"),
    (Some(Verb::Display),    "DISPLAY CONN(id*) [TYPE(CONN | HANDLE | ALL)] | CHSTATUS(name*)"),
    (Some(Verb::Display),    "DISPLAY QSTATUS(name*) TYPE(HANDLE) [OPENTYPE(INPUT | OUTPUT)]"),
    (Some(Verb::Display),    "DISPLAY DOCTOR [STALLED(seconds) | TYPE(HANDLE|WAIT)]   findings, sums, waits"),
    (Some(Verb::Stop),       "STOP CONN(id)        end a connection and back out its work"),
    (Some(Verb::Reset),      "RESET QMGR TYPE(STATISTICS)   write the statistics now"),
    (Some(Verb::Reset),      "RESET QMGR TYPE(UNREADABLE)   pass over what the disk cannot read"),
    (Some(Verb::Define),     "DEFINE USER(name) [PASSWORD('text')] [GROUPS(names)] [DESCR] [REPLACE]"),
    (Some(Verb::Define),     "DEFINE CHANNEL(name) CHLTYPE(AMQP | SVRCONN) [MCAUSER] [MAXINST] [SSLCIPH]"),
    (Some(Verb::Define),     "DEFINE CHANNEL(name) CHLTYPE(SDR) CONNAME('host(port)') XMITQ(name) [USERID]"),
    (Some(Verb::Define),     "DEFINE CHANNEL(name) CHLTYPE(RCVR) [MCAUSER] [SSLCIPH] [USEDLQ]"),
    (Some(Verb::Start),      "START CHANNEL(name)"),
    (Some(Verb::Stop),       "STOP CHANNEL(name) [MODE(FORCE)] [STATUS(INACTIVE)]"),
    (Some(Verb::Ping),       "PING CHANNEL(name)   see that a sender can connect"),
    (Some(Verb::Reset),      "RESET CHANNEL(name)  start its counts and retries afresh"),
    (Some(Verb::Resolve),    "RESOLVE CHANNEL(name) ACTION(BACKOUT)   send again what is in doubt"),
    (Some(Verb::Swing),      "SWING QLOCAL(xmitq) TOQLOCAL(xmitq | ' ')   send its messages another way"),
    (Some(Verb::Set),        "SET AUTHREC PROFILE OBJTYPE PRINCIPAL | GROUP AUTHADD | AUTHRMV"),
    (Some(Verb::Set),        "SET CHLAUTH(name*) TYPE(ADDRESSMAP | USERMAP | SSLPEERMAP | BLOCKUSER | ...)"),
    (Some(Verb::Delete),     "DELETE USER(name) | CHANNEL(name) | AUTHREC PROFILE OBJTYPE PRINCIPAL"),
    (Some(Verb::Display),    "DISPLAY USER(name*) | CHANNEL(name*) | CHLAUTH(name*) | AUTHREC | ENTAUTH"),
    (Some(Verb::Reset),      "RESET SECURITY       give up security records that are damaged"),
    (Some(Verb::Suspend),    "SUSPEND HA           hand over, and take no part in the pair"),
    (Some(Verb::Resume),     "RESUME HA            take part again"),
    (Some(Verb::Set),        "SET HA PREFERRED(HERE | NONE) | ROLE(PRIMARY)"),
    (Some(Verb::Set),        "SET DR ROLE(PRIMARY | SECONDARY)"),
    (Some(Verb::Dump),       "DUMP                 every definition, as commands"),
    (Some(Verb::Checkpoint), "CHECKPOINT QMGR      take a checkpoint now"),
    (Some(Verb::Ping),       "PING QMGR            see that it answers"),
    (Some(Verb::Start),      "START QMGR           the same as ZCYCL NORM"),
    (Some(Verb::Stop),       "STOP QMGR            stop cleanly"),
    (None,                   "ZCTKA DISPLAY        keypoint A"),
    (None,                   "ZCTKA ALTER [configuration] KEY-value ..."),
    (None,                   "ZCTKA DEFINE configuration MQM-size SWB-count"),
    (None,                   "ZCTKA COPY configuration new"),
    (None,                   "ZCTKA DELETE configuration"),
    (None,                   "ZCTKA PREFER configuration|NONE"),
    (None,                   "ZCYCL 1052 | NORM    hold or resume applications' work"),
    (None,                   "ZDSYS                the system state"),
    (None,                   "ZSTAT                memory and ECB use"),
    (Some(Verb::Help),       "HELP [verb] [type]"),
    (Some(Verb::End),        "END                  end a script"),
];

const FOOTNOTE: [&str; 2] = [
    "A type is QLOCAL, QALIAS, QMODEL, QREMOTE or PROCESS; HELP QLOCAL lists attributes.",
    "After ZMQSC, write KEYWORD-value: ZMQSC DEFINE QL-'name' MAXDEPTH-1000",
];

pub fn help(topic: &Topic) -> Reply {
    let mut lines: Vec<String> = Vec::new();
    if topic.verb.is_some() || topic.view.is_none() {
        let has_usage = topic.verb.is_some() && USAGE.iter().any(|(verb, _)| *verb == topic.verb);
        let wanted = USAGE.iter().filter(|(verb, _)| !has_usage || *verb == topic.verb);
        lines.extend(wanted.map(|(_, usage)| String::from(*usage)));
    }
    if let Some(kind) = topic.kind {
        push_attributes(kind, &mut lines);
    }
    match topic.view {
        Some(view) => push_fields(view, &mut lines),
        None => lines.extend(FOOTNOTE.map(String::from)),
    }
    Reply { lines, ..Reply::default() }
}

fn push_attributes(kind: Kind, lines: &mut Vec<String>) {
    lines.push(format!("Attributes of {}, with their defaults:", object_type(kind).keyword));
    for attribute in attributes::of_kind(kind).filter(|attribute| attribute.has_effect) {
        lines.push(format!("   {:9} {:10} {}", attribute.name, attribute.default, attribute.shape));
    }
    for (title, is_restricted) in [
        ("Kept, and without effect:", false),
        ("Refused, unless the value asks for nothing:", true),
    ] {
        let kept = attributes::of_kind(kind).filter(|it| !it.has_effect).map(|it| it.name);
        let names = kept.filter(|it| Restriction::of(it).is_some() == is_restricted);
        push_wrapped(title, names, lines);
    }
}

fn push_fields(view: View, lines: &mut Vec<String>) {
    let shown = fields::of_view(view).map(|field| field.keyword).chain(diagnostics::keywords(view));
    push_wrapped("Shown by DISPLAY, and never set:", shown, lines);
    let of_handles = match view {
        View::QueueStatus => View::QueueHandle,
        View::Finding => View::Holding,
        _ => return,
    };
    push_wrapped("With TYPE(HANDLE):", diagnostics::keywords(of_handles), lines);
    if view == View::Finding {
        push_wrapped("With TYPE(WAIT):", diagnostics::keywords(View::Wait), lines);
    }
}

fn push_wrapped<'a>(title: &str, words: impl Iterator<Item = &'a str>, lines: &mut Vec<String>) {
    for (index, word) in words.enumerate() {
        match lines.last_mut() {
            _ if index == 0 => lines.extend([title.into(), format!("   {word}")]),
            Some(line) if line.len() + word.len() < LINE_WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("   {word}")),
        }
    }
}
