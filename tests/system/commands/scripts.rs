//! `highbar mqsc` as a reader of scripts.

use std::fs;
use std::net::TcpListener;

use highbar_tests::{Process, highbar};
use serde_json::json;

use crate::{assert_shows, queue_names, setup};

#[test]
fn a_script_is_echoed_goes_on_after_failures_and_is_summed_up() {
    let setup = setup();
    let script =
        "* first\nDEF TOPIC(T)\nDEF QL(A) +\n  MAXDEPTH(x)\nDEF QL(B) CLUSTER(C)\nEND\nDEF QL(C)\n";
    let server = setup.start();
    let ended = server.client(&["mqsc"], script);
    let expected = [
        "       : * first",
        "     1 : DEF TOPIC(T)",
        "MQSC9001E: DEFINE TOPIC is not offered: there is no publish and subscribe.",
        "     2 : DEF QL(A) +",
        "       :   MAXDEPTH(x)",
        "AMQ8405E: Syntax error at line 4, column 12: expected a number from 0 to 999999999 for MAXDEPTH, found \"X\".",
        "     3 : DEF QL(B) CLUSTER(C)",
        "AMQ8006I: Local queue created: B",
        "MQSC9002W: CLUSTER has no effect here.",
        "     4 : END",
        "3 MQSC commands read.",
        "One command has a syntax error.",
        "One valid MQSC command could not be processed.",
    ];
    assert_eq!(Vec::from_iter(ended.output.lines()), expected);
    assert_eq!(ended.status.code(), Some(10));
    assert_eq!(queue_names(&server, "DIS QL(*) WHERE(QUEUE NL SYSTEM*)"), ["B"]);
}

#[test]
fn windows_files_give_the_same_queue_as_a_clean_one() {
    let setup = setup();
    let server = setup.start();
    let windows = "\u{FEFF}* ©\r\ndefine\tqlocal (q) +\r\n\tdescr ('é') replace";
    let files = [
        windows.as_bytes().to_vec(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for file in files {
        server.client(&["mqsc"], file).assert_success();
        assert_shows(&server, "DIS QL(Q)", json!({"DESCR": "é"}));
        server.mqsc("DELETE QL(Q)");
    }
}

#[test]
fn checking_needs_no_queue_manager() {
    let check = |script: &str| {
        let mut command = highbar();
        command.args(["mqsc", "--check", "--url", "not used"]);
        Process::run(command, script).status.code()
    };
    assert_eq!(check("DEF QL(A)\nDELETE QL(ABSENT)"), Some(0));
    assert_eq!(check("DEF QL(A) MAXDEPTH"), Some(10));
}

#[test]
fn what_cannot_run_at_all_exits_20_and_changes_nothing() {
    let setup = setup();
    let server = setup.start();
    let binary = setup.folder().join("binary.mqsc");
    fs::write(&binary, "DEF QL(A)\nDEF\0").unwrap();
    // The port of a connected socket is ours, and nothing listens on it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let held = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let nobody = format!("amqp://{}", held.local_addr().unwrap());
    for (arguments, cause) in [
        (vec!["--url", &nobody], "AMQ8146E"),
        (vec!["--url", "localhost"], "amqp[s]://"),
        (vec!["--bogus"], "--bogus"),
        (vec!["--url", &server.url(), "--file", "absent.mqsc"], "absent.mqsc"),
        (vec!["--url", &server.url(), "--file", binary.to_str().unwrap()], "line 2"),
    ] {
        let mut command = highbar();
        command.arg("mqsc").args(arguments);
        let ended = Process::run(command, "");
        assert!(ended.status.code() == Some(20) && ended.output.contains(cause), "{ended:#?}");
    }
    assert!(queue_names(&server, "DIS QL(A*)").is_empty());
}

#[test]
fn a_program_gets_each_reply_before_it_writes_the_next_command() {
    let setup = setup();
    let server = setup.start();
    let mut command = highbar();
    command.args(["mqsc", "--json"]).env("HIGHBAR_URL", server.url());
    let mut mqsc = Process::spawn(command);
    mqsc.type_line("PING QMGR");
    mqsc.wait_for("AMQ8415I");
    server.kill();
    mqsc.type_line("DEF QL(A)");
    let ended = mqsc.wait();
    assert!(ended.status.code() == Some(20) && ended.output.contains("at line 2"), "{ended:#?}");
}

#[test]
fn a_long_script_of_defines_has_each_reply_in_its_place_and_outlasts_a_kill() {
    let (setup, count) = (setup(), 5000);
    let server = setup.start();
    let script: String = (1..=count).map(|it| format!("DEF QL(Q{it})\n* after {it}\n")).collect();
    let ended = server.client(&["mqsc"], script + "DEF QL(Q7)\n");
    let lines = |it| {
        let reply = format!("AMQ8006I: Local queue created: Q{it}");
        [format!("{it:>6} : DEF QL(Q{it})"), reply, format!("       : * after {it}")]
    };
    assert!(ended.output.lines().take(3 * count).eq((1..=count).flat_map(lines)));
    assert!(ended.output.contains("Q7 already exists") && ended.status.code() == Some(10));
    server.kill();
    assert_eq!(queue_names(&setup.start(), "DIS QL(Q*) CURDEPTH").len(), count);
}
