//! Damage in each kind of record.

use std::fs;

use highbar_tests::{Host, Setup};

use crate::{RECORD_BYTES, setup, text, tool};

/// Queue Q with messages 100 to 2,999 checkpointed, and then 50 more puts, each a batch.
fn killed_with_a_backlog() -> Setup {
    let setup = setup(Host::Linux).queue("Q");
    let server = setup.start();
    server.load("Q").size(4000).send(0..3000).assert_exactly(0..3000);
    server.load("Q").size(4000).receive(100).assert_exactly(0..100);
    server.stop();
    // The next checkpoint may come at any time, so no test counts on these being only in the log.
    let server = setup.start();
    server.load("Q").size(4000).window(1).send(3000..3050).assert_exactly(3000..3050);
    server.kill();
    setup
}

/// The first number on the line of `highbar dump`'s map that has `what`, after `after`.
fn place(map: &str, what: &str, after: &str) -> usize {
    let line = map.lines().find(|line| line.contains(what)).unwrap_or_else(|| panic!("{map}"));
    let rest = line.split_once(after).unwrap().1.trim_start();
    rest.split(|it: char| !it.is_ascii_digit()).next().unwrap().parse().unwrap()
}

fn flip(volume: &[u8], records: &[usize]) -> Vec<u8> {
    let mut volume = volume.to_vec();
    records.iter().for_each(|record| volume[record * RECORD_BYTES + 70] ^= 1);
    volume
}

/// Returns its record.
pub fn flip_page_of_message_1000(setup: &Setup) -> usize {
    let (data, path) = (setup.data(), setup.data().join("volume"));
    let whole = fs::read(&path).unwrap();
    let starts_in_1000 = |record: &[u8]| {
        record[16..18] == *b"MP"
            && record[32..40] == 1000_u64.to_be_bytes()
            && record[44..52] > record[32..40]
    };
    let page = whole.chunks(RECORD_BYTES).position(starts_in_1000).unwrap();
    assert!(tool(&["dump", &page.to_string()], &data).assert_success().contains("message 1000"));
    fs::write(&path, flip(&whole, &[page])).unwrap();
    page
}

#[test]
fn a_lost_control_record_is_named_and_costs_no_message() {
    let original = killed_with_a_backlog();
    let (data, path) = (original.data(), original.data().join("volume"));
    let whole = fs::read(&path).unwrap();
    assert!(tool(&["verify"], &data).assert_success().contains("messages 2950"));
    let map = tool(&["dump"], &data).assert_success().to_owned();
    let pair = |what| [0, 1].map(|copy| place(&map, what, "") + copy);
    let copies = |what| ["", ","].map(|after| place(&map, what, after));
    let node = ["in record", "and record"].map(|after| place(&map, "depth", after));
    for (records, kind) in [
        (pair("CTKA"), "(CTKA)"),
        (pair("root"), "(root)"),
        (copies("table of QCCRs"), "(table of QCCRs)"),
        (pair("directory slot table"), "(slot table)"),
        (copies("\"Q\""), "(QCCRs from "),
        (pair("directory page"), "(pool directory page 0)"),
        (node, "(index of queue Q)"),
    ] {
        let damaged = flip(&whole, &records);
        fs::write(&path, &damaged).unwrap();
        tool(&["verify"], &data).assert_refusal(&format!("record {} {kind}", records[0]));
        assert!(
            tool(&["dump", &records[1].to_string()], &data).assert_success().contains("DAMAGED")
        );

        let new = setup(Host::Linux);
        let new_data = new.data();
        let settings = ["--set", "VOLUME=48M", "--set", "LOG=2M"];
        tool(&[&["salvage", "--to", text(&new_data)], &settings[..]].concat(), &data)
            .assert_success();
        assert!(fs::read(&path).unwrap() == damaged, "salvage changed the damaged volume");
        tool(&["verify"], &new_data).assert_success();
        new.start().load("Q").size(4000).drain().assert_exactly(100..3050);
    }
}

#[test]
fn a_bad_page_costs_only_its_messages_and_salvage_says_which() {
    let setup = killed_with_a_backlog();
    let (data, page) = (setup.data(), flip_page_of_message_1000(&setup));
    tool(&["verify"], &data).assert_refusal(&format!("record {page} (messages of queue Q)"));

    let salvaged = tool(&["salvage"], &data);
    assert!(
        salvaged.assert_success().contains("lost at priority 4: messages 1000 to"),
        "{salvaged:?}"
    );
    tool(&["salvage"], &data).assert_refusal("already has a volume");
    fs::rename(&data, setup.folder().join("damaged")).unwrap();
    fs::rename(setup.folder().join("data.salvaged"), &data).unwrap();
    let runs = setup.start().load("Q").size(4000).drain().runs;
    assert!(runs == [100..1000, 1001..3050] || runs == [100..1000, 1002..3050], "{runs:?}");
}

#[test]
fn a_bad_block_in_the_log_stops_ipl_and_salvage_reads_past_it() {
    let setup = setup(Host::Linux).queue("Q");
    let (data, path) = (setup.data(), setup.data().join("volume"));
    setup.start().stop();
    // Putting the roots back undoes any checkpoint, as long as there was at most one.
    let server = setup.start();
    let roots = fs::read(&path).unwrap()[..4 * RECORD_BYTES].to_vec();
    let lines: String = (0..3).map(|number| format!("\x1b[2Jline {number}\n")).collect();
    for line in lines.split_inclusive('\n') {
        server.client(&["put", "Q"], line).assert_success();
    }
    tool(&["verify"], &data).assert_refusal("in use");
    server.kill();
    let mut whole = fs::read(&path).unwrap();
    whole[..roots.len()].copy_from_slice(&roots);
    let holds_line_1 = |it: &[u8]| it[16..18] == *b"LG" && it.windows(6).any(|it| it == b"line 1");
    let block = whole.chunks(RECORD_BYTES).position(holds_line_1).unwrap();
    fs::write(&path, flip(&whole, &[block])).unwrap();
    let dumped =
        tool(&["dump", "--hex", &(block + 1).to_string()], &data).assert_success().to_owned();
    assert!(dumped.contains(r"\x1b[2Jline 2") && !dumped.contains('\x1b'), "{dumped}");

    highbar_tests::Process::run(setup.command(), "").assert_refusal("highbar salvage");
    tool(&["verify"], &data).assert_refusal(&format!("record {block} (log block"));
    let new = crate::setup(Host::Linux);
    let salvaged = tool(&["salvage", "--to", text(&new.data())], &data);
    assert!(salvaged.assert_success().contains("recovered 2, lost 1, possible duplicates 1"));
    let got = new.start().client(&["get", "Q"], "").assert_success().to_owned();
    assert!(got.contains("line 0") && got.contains("line 2") && !got.contains("line 1"), "{got}");
}

#[test]
fn what_is_no_volume_is_refused_and_left_alone() {
    let setup = setup(Host::Linux);
    let (data, path) = (setup.data(), setup.data().join("volume"));
    for command in ["verify", "dump", "salvage"] {
        tool(&[command], &data).assert_refusal("cannot open the volume");
    }
    fs::create_dir(&data).unwrap();
    fs::write(&path, "not a volume\n".repeat(5000)).unwrap();
    tool(&["verify"], &data).assert_refusal("no Highbar CTKA record");
    tool(&["dump", "16"], &data).assert_refusal("there is no record 16");
    tool(&["salvage"], &data).assert_refusal("no whole record of a Highbar volume");
    assert!(!setup.folder().join("data.salvaged/volume").exists());
}
