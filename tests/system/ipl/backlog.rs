//! Confirmed messages outlive the machine.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use highbar_tests::{Host, MIB, Setup, crash_repeatedly};
use rustix::process::Signal;

use crate::{signal_emulator, small};

#[test]
fn a_backlog_far_larger_than_mqm_survives_a_killed_emulator_and_drains_on_either_host() {
    const MESSAGES: u64 = 20_000;
    const BYTES: u64 = 7168;
    let setup = Setup::new(Host::Qemu).set("MQM=8M").queue("Q");
    let server = setup.start();
    server.load("Q").size(BYTES).send(0..MESSAGES).assert_exactly(0..MESSAGES);
    signal_emulator(&server, Signal::KILL);
    server.process.wait().assert_refusal("qemu-system-s390x ended");

    let on_linux = Setup::new(Host::Linux);
    let mut copy = std::process::Command::new("cp");
    copy.args(["-r", "--sparse=always"]).arg(setup.data()).arg(on_linux.data());
    assert!(copy.status().unwrap().success());

    for setup in [setup, on_linux] {
        let server = setup.start();
        server.load("Q").size(BYTES).drain().assert_exactly(0..MESSAGES);
        assert_eq!(server.depth("Q"), 0);
        server.stop();
        let occupied = setup.data().join("volume").metadata().unwrap().blocks() * 512;
        assert!(occupied < 2048 * MIB, "the holes were filled: {occupied} bytes");
    }
}

#[test]
fn a_volume_written_on_linux_drains_on_s390x() {
    let setup = small().on(Host::Linux);
    let server = setup.start();
    server.load("Q").size(5000).send(0..4000).assert_exactly(0..4000);
    server.kill();
    setup.on(Host::Qemu).start().load("Q").size(5000).drain().assert_exactly(0..4000);
}

#[test]
fn the_largest_messages_pass_through() {
    let setup = Setup::new(Host::Qemu).set("MQM=64M").set("VOLUME=256M").queue("Q");
    let server = setup.start();
    let load = server.load("Q").size(4 * MIB - 1024).window(4);
    load.send(0..8).assert_exactly(0..8);
    load.drain().assert_exactly(0..8);
}

#[test]
fn a_full_volume_refuses_puts_and_still_drains() {
    let setup = Setup::new(Host::Qemu).set("MQM=8M").set("VOLUME=32M").queue("Q");
    let server = setup.start();
    let sent = server.load("Q").size(20_000).window(1).send(0..10_000);
    assert!(sent.refused == 1 && sent.count() > 500, "{sent:?}");
    server.kill();
    assert!(setup.data().join("volume").metadata().unwrap().len() <= 32 * MIB);
    setup.start().load("Q").size(20_000).drain().assert_exactly(0..sent.count());
}

#[test]
fn kills_under_load_lose_nothing_that_was_confirmed() {
    let setup = Setup::new(Host::Qemu).set("MQM=8M").set("LOG=16M");
    assert!(crash_repeatedly(setup, 3, Duration::from_secs(3), |_| {}).confirmed > 0);
}
