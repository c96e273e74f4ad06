//! Message IDs, the JSON form of the console, and progress.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use highbar_hal::console::{Message, MessageId};
use highbar_tests::{Host, Process, Setup, highbar, repository};
use serde_json::Value;

/// IDs that are written, or looked for, in more than one place, each time for the same thing.
const SAID_IN_SEVERAL_PLACES: &[&str] =
    &["AMQ8146", "AMQ8450", "CIPL0003", "CIPL0009", "HBAR0104", "SECU0002"];

/// Where each ID, less its severity, starts a string in the product's sources.
fn find_ids(path: &Path, places: &mut BTreeMap<String, Vec<String>>) {
    if path.ends_with("tests") || path.ends_with("tests.rs") {
        return;
    }
    if let Ok(entries) = fs::read_dir(path) {
        entries.for_each(|entry| find_ids(&entry.unwrap().path(), places));
    } else if path.extension().is_some_and(|it| it == "rs") {
        let source = fs::read_to_string(path).unwrap();
        let lines = source.lines().take_while(|line| *line != "mod tests {").zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.contains("starts_with(")) {
            let starts = line.split('"').filter_map(|text| text.split([' ', ':']).next());
            for id in starts.filter(|word| MessageId::parse(word).is_some()) {
                let found = places.entry(id[..id.len() - 1].into()).or_default();
                found.push(format!("{}:{number}", path.display()));
                found.dedup();
            }
        }
    }
}

#[test]
fn no_message_id_has_two_meanings() {
    let mut places = BTreeMap::new();
    for folder in ["bench", "cli", "emu", "hal", "kernel"] {
        find_ids(&repository().join(folder), &mut places);
    }
    assert!(places.len() > 100, "the search works");
    places.retain(|id, found| found.len() > 1 && !SAID_IN_SEVERAL_PLACES.contains(&id.as_str()));
    assert!(places.is_empty(), "give each meaning an ID of its own: {places:#?}");
}

#[test]
fn every_line_from_a_start_to_a_stop_has_an_id() {
    let setup = Setup::new(Host::Linux).set("VOLUME=32M").set("SYNCTX=NO").queue("Q");
    let output = setup.start().stop();
    assert!(output.lines().all(|line| Message::read(line).id.is_some()), "{output}");
}

#[test]
fn the_json_console_is_one_object_a_line_whatever_users_write() {
    let setup = Setup::new(Host::Linux).set("VOLUME=32M").argument("--log-format=json");
    let mut process = Process::spawn(setup.command());
    let ready: Value = serde_json::from_str(&process.wait_for("READY amqp://127.0.0.1:")).unwrap();
    assert_eq!([&ready["id"], &ready["severity"]], ["HBAR0100I", "info"]);
    let second = Process::run(setup.command(), "");
    second.assert_refusal(r#""id":"HBAR0142E","severity":"error","text":"the volume \""#);

    for line in [r#"DEFINE QL(Q) DESCR('"}\')"#, "DISPLAY QL(Q) DESCR", "NONSENSE"] {
        process.type_line(line);
    }
    process.type_line("ALTER QL(Q) 64BIT(NO)");
    process.wait_for("HBAR0401I");
    process.type_line("STOP QMGR");
    let ended = process.wait();
    let entries = ended.assert_success().lines().map(|line| serde_json::from_str(line).unwrap());
    let entries: Vec<BTreeMap<String, String>> = entries.collect();
    let (of_queues, others): (Vec<_>, Vec<_>) =
        entries.iter().partition(|it| it["id"] == "HBAR0401I");
    assert_eq!(of_queues[0]["queue"], "Q");
    assert!(others.iter().all(|it| it.keys().eq(["id", "severity", "text", "time"])));
    assert!(entries.iter().any(|it| it["text"].contains(r#"DESCR("}\)"#)));
    assert!(entries.iter().any(|it| it["id"] == "AMQ8405E" && it["severity"] == "error"));
    assert_eq!(entries.last().unwrap()["text"], "queue manager stopped");
}

#[test]
fn a_long_unload_shows_its_progress_off_a_terminal() {
    let setup = Setup::new(Host::Linux).set("VOLUME=32M").queue("Q");
    let (server, mut command) = (setup.start(), highbar());
    command.args(["unload", "Q", "--remove", "--wait=60", "--count=1000", "--url", &server.url()]);
    command.arg(setup.folder().join("unloaded"));
    let mut unloading = Process::spawn(command);
    let _slowly = server.load("Q").window(1).pause_us(100_000).start_sending(0..600);
    assert!(unloading.wait_for("unload: ").ends_with(" of 1,000 messages"));
}
