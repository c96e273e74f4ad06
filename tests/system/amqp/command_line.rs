//! `highbar put`, `get` and `browse`.

use std::fs::{self, File};
use std::process::Stdio;

use highbar_tests::{Host, Setup, highbar};

use crate::peer::{contents, fill};
use crate::{start, start_with};

#[test]
fn raw_lines_go_in_and_come_out_unchanged() {
    let (_setup, server) = start();
    let lines: String = (0..3000).map(|number| format!("é {number}\r\n\n")).collect();
    server.client(&["put", "Q", "--raw"], lines.clone() + "last").assert_success();
    assert_eq!(server.client(&["browse", "Q", "-n", "1"], "").assert_success(), "é 0\r\n");
    assert_eq!(server.client(&["get", "Q", "--count", "6000"], "").assert_success(), lines);
    assert_eq!(server.client(&["get", "Q", "--wait", "0.05"], "").assert_success(), "last\n");
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn files_go_in_and_come_out_unchanged_and_none_is_overwritten() {
    let (setup, server) = start();
    let (input, folder) = (setup.folder().join("in"), setup.folder().join("out"));
    let bytes: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    fs::write(&input, &bytes).unwrap();
    server.client(&["put", "Q", input.to_str().unwrap()], "").assert_success();
    for verb in ["browse", "get"] {
        server.client(&[verb, "Q", "--to", folder.to_str().unwrap()], "").assert_success();
    }
    for name in ["0000000001.msg", "0000000002.msg"] {
        assert!(fs::read(folder.join(name)).unwrap() == bytes);
    }
    server
        .client(&["put", "Q", input.to_str().unwrap(), "missing"], "")
        .assert_refusal("\"missing\"");
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn a_get_that_cannot_write_takes_nothing() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a", "b"]);
    let (reader, closed_pipe) = std::io::pipe().unwrap();
    drop(reader);
    for output in [Stdio::from(File::create("/dev/full").unwrap()), closed_pipe.into()] {
        let ended =
            highbar().args(["get", "Q", "--url", &server.url()]).stdout(output).output().unwrap();
        assert_eq!(ended.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&ended.stderr).contains("still on the queue"));
    }
    assert_eq!(contents(&server, "Q"), ["a:0", "b:0"]);
}

#[test]
fn a_put_that_fails_says_where_and_why() {
    let (_setup, server) =
        start_with(Setup::new(Host::Linux).at_start("DEFINE QLOCAL(TWO) MAXDEPTH(2)"));
    let ended = server.client(&["put", "TWO"], "a\nb\nc\nd\n");
    ended.assert_refusal("line 3: 2053 MQRC_Q_FULL");
    ended.assert_refusal("; 2 put");
    server.client(&["put", "NOPE"], "a\n").assert_refusal("2085");
    server.client(&["get", "NOPE"], "").assert_refusal("2085");
}

#[test]
fn a_tls_option_is_refused_with_an_address_that_is_not_encrypted() {
    let (_setup, server) = start();
    server.client(&["put", "Q", "--tls-ca", "ca.pem"], "secret\n").assert_refusal("use amqps://");
    assert_eq!(server.depth("Q"), 0);
}
