use alloc::string::String;
use alloc::vec::Vec;

use crate::render::{Line, tpf_lines};
use crate::{Datum, Object, Outcome, Reply, Summary, View, mqsc_lines};

fn display(view: View, items: &[(&str, Datum)]) -> Reply {
    let object = items.iter().map(|(keyword, datum)| (String::from(*keyword), datum.clone()));
    Reply { view: Some(view), objects: [Object(object.collect())].into(), ..Reply::default() }
}

fn queue() -> Reply {
    display(
        View::Queue,
        &[
            ("QUEUE", Datum::Text("Q".into())),
            ("TYPE", Datum::Text("QLOCAL".into())),
            ("BOQNAME", Datum::Text("".into())),
            ("DESCR", Datum::Text("a description that takes a whole line".into())),
            ("MAXDEPTH", Datum::Number(5)),
            ("SHARE", Datum::Flag(false)),
        ],
    )
}

fn console(reply: &Reply) -> Vec<String> {
    let text = |line| match line {
        Line::Numbered(id, text) => alloc::format!("{id} {text}"),
        Line::Plain(text) => text,
    };
    tpf_lines(reply, true).into_iter().map(text).collect()
}

#[test]
fn attributes_stand_in_two_columns() {
    assert_eq!(
        mqsc_lines(&queue()),
        [
            "AMQ8409I: Display Queue details.",
            "   QUEUE(Q)                                TYPE(QLOCAL)",
            "   BOQNAME( )",
            "   DESCR(a description that takes a whole line)",
            "   MAXDEPTH(5)                             NOSHARE",
        ]
    );
}

#[test]
fn the_console_shows_statistics_as_z_tpf_does() {
    let items = [
        ("QUEUE", Datum::Text("Q".into())),
        ("PMSGS", Datum::Number(45)),
        ("PBYTES", Datum::Number(3 << 20)),
        ("SWBS", Datum::Number(0)),
        ("CHKPTHI", Datum::Number(65)),
    ];
    assert_eq!(
        console(&display(View::QueueStatus, &items))[1..],
        [
            "MQSC0285I LOCAL QUEUE STATISTICS DISPLAY: Q",
            "Persistent Msgs    - 45 (3 megabytes)",
            "Num of SWBs in use - NONE",
            "Checkpoint High    - 0.065 seconds",
            "END OF DISPLAY+",
        ]
    );
}

#[test]
fn json_keeps_the_order_and_the_types_of_attributes() {
    let json = queue().to_json();
    assert!(
        json.starts_with(
            r#"{"outcome":"ok","messages":[],"view":"queue","objects":[{"QUEUE":"Q","#
        )
    );
    assert!(json.ends_with(r#""MAXDEPTH":5,"SHARE":false}]}"#));
    assert_eq!(Reply::from_json(&json).unwrap(), queue());
}

#[test]
fn no_reply_can_drive_a_terminal_or_forge_a_line() {
    assert_eq!(
        mqsc_lines(&Reply::done(crate::id::REFUSED, "a\nb\u{1B}")),
        ["MQSC9003E: a\u{FFFD}b\u{FFFD}"]
    );
}

#[test]
fn the_summary_spells_none_and_one() {
    let mut summary = Summary::default();
    summary.count(Outcome::Ok);
    assert_eq!(
        summary.lines(),
        [
            "One MQSC command read.",
            "No commands have a syntax error.",
            "All valid MQSC commands were processed."
        ]
    );
    [Outcome::SyntaxError, Outcome::Failed, Outcome::Failed]
        .into_iter()
        .for_each(|outcome| summary.count(outcome));
    assert_eq!(
        summary.lines(),
        [
            "4 MQSC commands read.",
            "One command has a syntax error.",
            "2 valid MQSC commands could not be processed."
        ]
    );
}
