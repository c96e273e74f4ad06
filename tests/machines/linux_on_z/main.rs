//! Tests that need the build for Linux on Z. `tests/run big-endian` makes it and runs them.

mod hardware;
mod sshd;

use std::process::Command;

use highbar_tests::{Host, Process, Server, Setup, highbar, repository};

/// The same arguments for the s390x program.
fn on_z(command: &Command) -> Command {
    let mut emulated = Command::new(repository().join("tests/machines/highbar-on-z"));
    emulated.args(command.get_args());
    emulated
}

#[test]
fn one_volume_moves_between_this_host_linux_on_z_and_qemu() {
    const BODY_BYTES: u64 = 5000;
    const BATCH: u64 = 1000;
    const HOPS: [(Host, bool); 5] = [
        (Host::Linux, false),
        (Host::Linux, true),
        (Host::Qemu, false),
        (Host::Linux, true),
        (Host::Linux, false),
    ];
    let mut setup = Setup::new(Host::Linux).set("MQM=4M").set("VOLUME=64M").queue("Q");
    // Each is killed, so the next replays its log as well as reading what it filed.
    for (hop, (host, is_on_z)) in (0..).zip(HOPS) {
        setup = setup.on(host);
        let server = Server::start(if is_on_z { on_z(&setup.command()) } else { setup.command() });
        let load = server.load("Q").size(BODY_BYTES);
        if hop > 0 {
            load.receive(BATCH).assert_exactly((hop - 1) * BATCH..hop * BATCH);
        }
        let numbers = hop * BATCH..(hop + 1) * BATCH;
        load.send(numbers.clone()).assert_exactly(numbers);
        server.kill();
    }
    let mut verify = highbar();
    verify.arg("verify").arg("--data").arg(setup.data());
    Process::run(on_z(&verify), "").assert_success();
    setup.start().load("Q").size(BODY_BYTES).drain().assert_exactly(4 * BATCH..5 * BATCH);
}
