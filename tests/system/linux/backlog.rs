//! Backlogs far larger than memory, across crashes.

use std::time::Duration;

use highbar_tests::{AmqpLoad, Host, MIB, Setup, crash_repeatedly, shared_folder};

const BESIDE_MQM_BYTES: u64 = 64 * MIB;

#[test]
fn a_backlog_35_times_mqm_survives_kill_9_in_bounded_memory_and_is_not_read_at_restart() {
    const MESSAGES: u64 = 325_000;
    const BODY_BYTES: u64 = 7168;
    let resident_bytes_max = 64 * MIB + BESIDE_MQM_BYTES;
    let setup = Setup::new(Host::Linux).set("MQM=64M").queue("Q");

    let server = setup.start();
    server.load("Q").size(BODY_BYTES).send(0..MESSAGES).assert_exactly(0..MESSAGES);
    let filling = server.process.usage();
    assert!(filling.resident_peak_bytes < resident_bytes_max, "{filling:?}");
    server.kill();

    let server = setup.start();
    assert_eq!(server.depth("Q"), MESSAGES);
    server.mqsc("CHECKPOINT QMGR");
    let recovering = server.process.usage();
    assert!(recovering.resident_peak_bytes < resident_bytes_max, "{recovering:?}");
    server.kill();

    let server = setup.start();
    let restarting = server.process.usage();
    assert!(restarting.read_bytes < MESSAGES * BODY_BYTES / 50, "{restarting:?}");
    server.load("Q").size(BODY_BYTES).drain().assert_exactly(0..MESSAGES);
    let draining = server.process.usage();
    assert!(draining.resident_peak_bytes < resident_bytes_max, "{draining:?}");
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn a_client_that_others_wrote_gets_its_backlog_back_after_kill_9() {
    let Some(shared) = shared_folder() else { return };
    let client = AmqpLoad::compile(&shared.join("tools/amqp-load.c"));
    let setup = Setup::new(Host::Linux).set("MQM=8M").queue("Q");
    let server = setup.start();
    client.send(&server.load("Q").size(7168), 0..20_000).assert_exactly(0..20_000);
    server.kill();

    let server = setup.start();
    client.receive(&server.load("Q").size(7168), 0..20_000).assert_exactly(0..20_000);
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn nine_terabytes_of_mqm_cost_nothing_until_they_are_used() {
    let setup = Setup::new(Host::Linux).set("MQM=9T").queue("Q");
    let server = setup.start();
    server.load("Q").send(0..1000).assert_exactly(0..1000);
    server.load("Q").drain().assert_exactly(0..1000);
    let usage = server.process.usage();
    assert!(usage.resident_peak_bytes < BESIDE_MQM_BYTES, "{usage:?}");
}

#[test]
fn a_restart_with_less_mqm_replays_a_log_larger_than_it() {
    let setup = Setup::new(Host::Linux).queue("Q");
    let server = setup.start();
    server.load("Q").send(0..50_000).assert_exactly(0..50_000);
    server.kill();
    let setup = setup.set("MQM=8M");
    setup.start().load("Q").drain().assert_exactly(0..50_000);
}

#[test]
fn four_megabyte_messages_survive_kill_9() {
    let setup = Setup::new(Host::Linux).set("MQM=32M").queue("Q");
    let server = setup.start();
    server.load("Q").size(4_000_000).window(8).send(0..30).assert_exactly(0..30);
    server.kill();
    setup.start().load("Q").size(4_000_000).drain().assert_exactly(0..30);
}

#[test]
fn a_burst_of_large_nonpersistent_messages_is_slowed_and_not_dropped() {
    let setup = Setup::new(Host::Linux).set("MQM=32M").queue("Q");
    let server = setup.start();
    let load = server.load("Q").size(4_000_000).nonpersistent();
    load.send(0..200).assert_exactly(0..200);
    load.drain().assert_exactly(0..200);
    let usage = server.process.usage();
    assert!(usage.resident_peak_bytes < 32 * MIB + BESIDE_MQM_BYTES, "{usage:?}");
}

#[test]
fn repeated_kills_under_load_lose_nothing_confirmed() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("LOG=16M");
    let tally = crash_repeatedly(setup, 10, Duration::from_secs(1), |_| ());
    assert!(tally.confirmed > 0);
}
