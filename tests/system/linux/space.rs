//! A volume, or the file system under it, that has no more room.

use std::fs;
use std::process::Command;

use highbar_tests::{Host, MIB, Process, Server, Setup, skip};

use crate::after_script;

const BODY_BYTES: u64 = 7168;
const MORE_THAN_FITS: u64 = 100_000;

/// Puts until refused, and returns how many were confirmed.
fn fill(server: &Server) -> u64 {
    let report = server.load("Q").size(BODY_BYTES).window(50).send(0..MORE_THAN_FITS);
    assert!(report.refused > 0 && report.error.contains("MQRC_"), "{report:?}");
    report.count()
}

/// Fills up, crashes, restarts while full, drains, and does it again in the space set free.
fn outlive_being_full(start: impl Fn() -> Server, body_bytes_min: u64) {
    let mut server = start();
    for _ in 0..2 {
        let confirmed = fill(&server);
        assert!(confirmed * BODY_BYTES > body_bytes_min, "only {confirmed} messages fitted");
        server.kill();

        server = start();
        assert_eq!(server.depth("Q"), confirmed);
        let drained = server.load("Q").size(BODY_BYTES).drain();
        assert_eq!((drained.count(), drained.corrupt, &*drained.error), (confirmed, 0, ""));
        assert!(drained.runs.is_sorted_by(|earlier, later| earlier.end <= later.start));
    }
    server.stop();
}

#[test]
fn a_full_volume_refuses_puts_and_still_restarts_and_drains() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=128M").queue("Q");
    outlive_being_full(|| setup.start(), 48 * MIB);
    assert!(fs::metadata(setup.data().join("volume")).unwrap().len() <= 128 * MIB);
}

#[test]
fn a_full_volume_takes_as_much_again_once_199_of_every_200_messages_have_gone() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=48M").queue("Q");
    let server = setup.start();
    let load = server.load("Q").size(2000).window(50).marking_one_in(200);
    let full = load.send(0..MORE_THAN_FITS).count();
    let others = full - full.div_ceil(200);
    assert!(full < MORE_THAN_FITS && others > 5000, "{full}");
    assert_eq!(load.clone().selecting_unmarked().receive(others).count(), others);
    let again = MORE_THAN_FITS..MORE_THAN_FITS + full / 10 * 9;
    load.send(again.clone()).assert_exactly(again.clone());
    let survivors = (0..full).step_by(200).map(|number| number..number + 1);
    assert!(load.drain().runs.into_iter().eq(survivors.chain([again])));
}

#[test]
fn a_small_volume_passes_many_times_its_size() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=128M").queue("Q");
    let server = setup.start();
    let load = server.load("Q").size(BODY_BYTES);
    for first in (0..60_000).step_by(5000) {
        load.send(first..first + 5000).assert_exactly(first..first + 5000);
        load.drain().assert_exactly(first..first + 5000);
    }
}

#[test]
fn a_message_too_large_for_a_small_system_gets_reason_2031() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=128M").queue("Q");
    let server = setup.start();
    let report = server.load("Q").size(4_000_000).send(0..1);
    assert!(report.count() == 0 && report.error.contains("2031"), "{report:?}");
    server.load("Q").send(0..1).assert_exactly(0..1);
}

#[test]
fn a_file_size_limit_refuses_puts_and_does_not_end_the_process() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("LOG=8M").set("MAXQ=64").queue("Q");
    let limited = || after_script(&[], &format!("ulimit -f {}", 64 * 1024), &setup.command());
    outlive_being_full(|| Server::start(limited()), 24 * MIB);
}

#[test]
fn a_full_host_file_system_refuses_puts_and_still_restarts_and_drains() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("LOG=8M").set("MAXQ=64").queue("Q");
    fs::create_dir(setup.data()).unwrap();
    // The mount is seen only in this process's namespace, and goes when it does.
    let mut holder = Command::new("unshare");
    holder.args(["--map-root-user", "--mount", "sh", "-c"]);
    holder.arg("mount -t tmpfs -o size=64m small \"$0\" 2>&1; echo \"mount status $?\"; exec cat");
    holder.arg(setup.data());
    let allowed = Command::new("unshare").args(["--map-root-user", "--mount", "true"]).output();
    if !allowed.is_ok_and(|output| output.status.success()) {
        return skip("this user may not make a mount namespace");
    }
    let mut holder = Process::spawn(holder);
    assert_eq!(holder.wait_for("mount status"), "mount status 0");

    let target = format!("--target={}", holder.id());
    let enter = ["nsenter", &target, "--user", "--mount", "--preserve-credentials"];
    outlive_being_full(|| Server::start(after_script(&enter, ":", &setup.command())), 24 * MIB);
}

#[test]
fn a_disk_too_small_for_the_log_is_refused_at_start_and_a_smaller_log_then_works() {
    let setup = Setup::new(Host::Linux).queue("Q");
    let limited = |setup: &Setup| after_script(&[], "ulimit -f 204800", &setup.command());
    Process::run(limited(&setup), "").assert_refusal("LOG");
    let setup = setup.set("LOG=8M");
    Server::start(limited(&setup)).load("Q").send(0..10).assert_exactly(0..10);
}
