//! Each text file gives the same result however an editor saved it, or an error with the true cause.

use std::fs;
use std::path::Path;

use highbar_tests::{ADMINISTRATOR, Pair, Process, SECRET, Server, highbar};
use serde_json::json;

use crate::{assert_shows, get, setup};

/// As Notepad and PowerShell do: UTF-8, UTF-16LE and UTF-16BE, each with a mark and CR LF.
fn as_windows_saves(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    let wide = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    [text.clone().into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
}

fn save_again(path: &Path, form: usize) {
    fs::write(path, &as_windows_saves(&fs::read_to_string(path).unwrap())[form]).unwrap();
}

#[test]
fn put_takes_the_same_lines_from_every_editor() {
    // Long enough for a read to end inside a character.
    let lines = format!("tea\n\nthé \u{1F375}\n8=FIX\x01\t \n{}\nbun\n", "é".repeat(20_000));
    let setup = setup().queue("Q");
    let server = setup.start();
    let joined = lines.replace("bun\n", "\u{FEFF}bun\r\r\n\x1A");
    for file in as_windows_saves(&lines).into_iter().chain([joined.into(), lines.trim().into()]) {
        server.client(&["put", "Q"], file).assert_success();
        assert!(get(&server, "Q") == lines);
    }
}

#[test]
fn put_stops_at_a_line_that_it_would_have_to_guess_at_unless_it_is_raw() {
    let setup = setup().queue("Q");
    let server = setup.start();
    for (file, cause) in [
        (&b"tea\ncaf\xE9\nbun\n"[..], "line 2: it is not valid UTF-8"),
        (b"tea\nMSH\rPID\n", "line 2: it has a carriage return"),
        (b"tea\nb\0u\0n\0\n\0", "UTF-16 with no byte-order mark"),
    ] {
        let ended = server.client(&["put", "Q"], file);
        [cause, "--raw", "1 put"].iter().for_each(|phrase| ended.assert_refusal(phrase));
        assert_eq!(get(&server, "Q"), "tea\n");
    }
    server.client(&["put", "Q", "--raw"], b"\xFF\xFEcaf\xE9\r\0\r\n").assert_success();
    let folder = setup.folder().join("got");
    server.client(&["get", "Q", "--to", folder.to_str().unwrap()], "").assert_success();
    assert_eq!(fs::read(folder.join("0000000001.msg")).unwrap(), b"\xFF\xFEcaf\xE9\r\0\r");
}

#[test]
fn a_script_or_settings_in_a_code_page_are_refused_with_the_line() {
    let (setup, latin_1) = (setup(), b"* one\n* caf\xE9\n");
    let (file, cause) = (setup.folder().join("file"), "line 2: it is not valid UTF-8");
    fs::write(&file, latin_1).unwrap();
    for option in ["--mqsc", "--ctka"] {
        let mut command = setup.command();
        command.arg(option).arg(&file);
        Process::run(command, "").assert_refusal(cause);
    }
    let server = setup.start();
    server.client(&["mqsc"], latin_1).assert_refusal(cause);
    server.client(&["mqsc", "--file", file.to_str().unwrap()], "").assert_refusal(cause);
}

#[test]
fn the_console_takes_a_file_that_starts_with_a_byte_order_mark() {
    let [file, ..] = as_windows_saves("PING QMGR\nSTOP QMGR\n");
    assert!(Process::run(setup().command(), file).assert_success().contains("AMQ8415I"));
}

#[test]
fn a_queue_manager_and_its_client_read_their_files_from_every_editor() {
    for form in 0..3 {
        let setup = setup().tls_only().user("ann", "s3cret");
        let write = |name: &str, text: &str| {
            let path = setup.folder().join(name);
            fs::write(&path, &as_windows_saves(text)[form]).unwrap();
            path
        };
        let certificates = setup.certificates();
        let (ca, own) = (certificates.ca(), certificates.server());
        let client = certificates.client("a");
        for file in [&ca, &own.certificate, &own.key, &client.certificate, &client.key] {
            save_again(file, form);
        }
        let mut command = setup.command();
        command.arg("--ctka").arg(write("ctka", "# café\nQMNAME=SAVED\n"));
        let server = Server::start(command);
        let table = write("table", &format!("# café\nSAVED amqps://{}\n", server.address));
        let mut mqsc = highbar();
        mqsc.args(["mqsc", "--url", &format!("file:{}#SAVED", table.display())]);
        mqsc.args(["--user", ADMINISTRATOR.0, "--tls-server-name", "localhost"]);
        mqsc.arg("--password-file").arg(write("password", &format!("{}\n", ADMINISTRATOR.1)));
        mqsc.arg("--tls-ca").arg(ca).arg("--tls-cert").arg(client.certificate);
        mqsc.arg("--tls-key").arg(client.key);
        mqsc.arg("--file")
            .arg(write("script", "ALTER QMGR +\n DESCR('thé')\nDISPLAY QMGR DESCR\n"));
        assert!(Process::run(mqsc, "").assert_success().contains("DESCR(thé)"));
    }
}

#[test]
fn the_halves_of_a_pair_agree_on_a_secret_from_two_editors_and_on_one_that_is_not_text() {
    let text = format!("{SECRET}\nand its second line\n");
    let [_, wide, _] = as_windows_saves(&text);
    let key = Vec::from_iter(0xC0..0xE0);
    for files in [[text.into(), wide], [key.clone(), key]] {
        let mut pair = Pair::new(setup);
        for (half, file) in [&pair.first, &pair.second].iter().zip(files) {
            fs::write(half.folder().join("ha-secret-file"), file).unwrap();
        }
        assert_shows(&pair.start().0, "DISPLAY HASTATUS", json!({"HASTATUS": "Normal"}));
    }
}
