//! Backups of a running queue manager.

use std::fs;
use std::time::Duration;

use highbar_client::Connection;
use highbar_tests::Host;

use crate::{RECORD_BYTES, setup, text, tool};

fn a_backup_under_load_restores_to_a_prefix(host: Host) {
    let original = setup(host).at_start("DEFINE QLOCAL(Q) DESCR('kept')");
    let (server, file) = (original.start(), original.folder().join("backup"));
    server.load("Q").size(2000).send(0..5000).assert_exactly(0..5000);
    let sending = server.load("Q").size(2000).window(8).start_sending(5000..6000);
    server.client(&["backup", text(&file)], "").assert_success();
    sending.finish().assert_exactly(5000..6000);
    assert_eq!(server.depth("Q"), 6000);

    let new = setup(Host::Linux);
    tool(&["restore", text(&file)], &new.data()).assert_success();
    tool(&["verify"], &new.data()).assert_success();
    let restored = new.start();
    assert!(restored.mqsc("DISPLAY QLOCAL(Q) DESCR").contains("DESCR(kept)"));
    let depth = restored.depth("Q");
    assert!((5000..=6000).contains(&depth));
    restored.load("Q").size(2000).drain().assert_exactly(0..depth);
}

#[test]
fn a_backup_on_linux_restores() {
    a_backup_under_load_restores_to_a_prefix(Host::Linux);
}

#[test]
fn a_backup_on_bare_metal_restores_on_linux() {
    a_backup_under_load_restores_to_a_prefix(Host::Qemu);
}

#[test]
fn a_volume_that_is_stopped_under_load_is_shrunk_with_all_that_it_confirmed() {
    let (original, new) = (setup(Host::Linux).queue("Q").queue("PAST"), setup(Host::Linux));
    let server = original.start();
    server.load("PAST").size(100_000).send(0..300).assert_exactly(0..300);
    server.mqsc("CHECKPOINT QMGR\nCLEAR QLOCAL(PAST)");
    let sending = server.load("Q").size(100).window(1).start_sending(0..20_000);
    server.wait_until_shown("DISPLAY QLOCAL(Q) WHERE(CURDEPTH GT 10)", "QUEUE(Q)");
    server.stop();
    let confirmed = sending.finish().count();

    let data = new.data();
    let smaller = ["--set", "VOLUME=16M", "--set", "LOG=2M", "--set", "MAXQ=32"];
    let salvaged =
        tool(&[&["salvage", "--to", text(&data)], &smaller[..]].concat(), &original.data());
    assert!(salvaged.assert_success().contains("lost 0, possible duplicates 0"));
    let [before, after] =
        [original.data(), data].map(|it| it.join("volume").metadata().unwrap().len());
    assert!(after <= 16 << 20 && before > 30_000_000, "from {before} to {after}");
    let server = new.start();
    let depth = server.depth("Q");
    assert!(depth >= confirmed && confirmed >= 10, "{depth} of {confirmed}");
    server.load("Q").size(100).drain().assert_exactly(0..depth);
}

#[test]
fn nothing_is_overwritten_and_a_bad_file_leaves_no_volume() {
    let original = setup(Host::Linux).queue("Q");
    let (server, file) = (original.start(), original.folder().join("backup"));
    server.load("Q").send(0..100).assert_exactly(0..100);
    fs::write(&file, "precious").unwrap();
    server.client(&["backup", text(&file)], "").assert_refusal("--force");
    assert_eq!(fs::read(&file).unwrap(), b"precious");
    server.client(&["backup", "--force", text(&file)], "").assert_success();
    tool(&["restore", text(&file)], &original.data()).assert_refusal("already has a volume");

    let (whole, new) = (fs::read(&file).unwrap(), original.folder().join("new"));
    let mut damaged = whole.clone();
    damaged[3 * RECORD_BYTES + 99] ^= 1;
    for (bytes, cause) in [
        (&whole[..whole.len() - RECORD_BYTES], "cut short"),
        (&whole[..whole.len() - 1], "cut short"),
        (&damaged, "the record at byte 12288 is damaged"),
        (&whole[RECORD_BYTES..], "not a Highbar backup"),
        (&[], "empty"),
    ] {
        fs::write(&file, bytes).unwrap();
        tool(&["restore", text(&file)], &new).assert_refusal(cause);
        assert_eq!(fs::read_dir(&new).map_or(0, Iterator::count), 0);
    }
}

#[test]
fn a_stalled_backup_holds_up_nobody_and_is_ended() {
    let setup = setup(Host::Linux).queue("Q");
    let (mut server, file) = (setup.start(), setup.folder().join("backup"));
    server.load("Q").size(4000).send(0..1000).assert_exactly(0..1000);
    let mut stalled = Connection::open(&server.url().parse().unwrap()).unwrap();
    let link = stalled.receiver("$backup").unwrap();
    stalled.grant(link, 1);
    assert!(stalled.receive(link, Duration::from_secs(60)).unwrap().is_some());
    server.client(&["backup", text(&file)], "").assert_refusal("another backup is under way");
    assert!(!file.exists());
    server.load("Q").size(4000).drain().assert_exactly(0..1000);

    server.process.wait_for("its client took nothing for 30 s");
    server.client(&["backup", text(&file)], "").assert_success();
    stalled.grant(link, 9);
    let error = (0..9).find_map(|_| stalled.receive(link, Duration::from_secs(60)).err());
    assert!(error.unwrap().to_string().contains("took nothing"));
}
