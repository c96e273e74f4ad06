//! The controls on syncing, on a queue's memory and on disk use, as clients and operators see them.

use std::time::Duration;

use highbar_client::{Connection, message};
use highbar_tests::{Host, Pair, Server, Setup};

fn small() -> Setup {
    Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=32M").queue("Q")
}

fn doctor(server: &Server) -> String {
    let said = server.client(&["doctor"], "").output;
    said.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_sync_switch_that_is_off_shows_everywhere_and_a_kill_loses_nothing() {
    let setup = small().set("DATASYNC=NO");
    let server = setup.start();
    let warning = "SYNCING IS OFF (DATASYNC=NO)";
    assert!(server.process.transcript().iter().any(|line| line.contains(warning)));
    assert!(doctor(&server).contains(warning));
    assert!(server.mqsc("DISPLAY QMSTATUS ALL").contains("SYNC(OFF: DATASYNC"));
    assert!(server.mqsc("ZCTKA ALTER DATASYNC-YES").contains("runs with DATASYNC=NO"));
    server.load("Q").window(3).send(0..500).assert_exactly(0..500);
    server.kill();
    setup.start().load("Q").drain().assert_exactly(0..500);
}

#[test]
fn a_queue_that_fails_when_full_rejects_with_2053() {
    let server_setup = small().at_start("ALTER QLOCAL(Q) MAXMEM(100) FULLPOL(FAIL)");
    let server = server_setup.start();
    let report = server.load("Q").send(0..1000);
    assert!(report.error.contains("2053") && report.error.contains("MAXMEM"), "{report:?}");
    assert!((90..=100).contains(&report.count()), "{report:?}");
    assert!(doctor(&server).contains("at its memory limit of 100K"));
}

#[test]
fn a_queue_that_blocks_holds_its_producer_but_not_the_gets_on_the_same_connection() {
    let setup = small().set("QMAXMEM=64K").set("QFULL=BLOCK");
    let mut server = setup.start();
    for load in [server.load("Q"), server.load("Q").nonpersistent()] {
        let sending = load.start_sending(0..1000);
        server.process.wait_for("queue Q has reached its 64K: puts are held");
        assert!((60..=70).contains(&server.depth("Q")));
        load.receive(1000).assert_exactly(0..1000);
        sending.finish().assert_exactly(0..1000);
        server.process.wait_for("queue Q has room again");
    }

    let mut connection = Connection::open(&server.url().parse().unwrap()).unwrap();
    let (sender, receiver) = (connection.sender("Q").unwrap(), connection.receiver("Q").unwrap());
    for byte in 0..3 {
        connection.put(sender, &message::persistent(&vec![byte; 100_000])).unwrap();
        connection.grant(receiver, 1);
        let got = connection.receive(receiver, Duration::from_secs(60)).unwrap().unwrap();
        assert_eq!(message::body(&got.message).unwrap()[0], byte);
        connection.accept(got.id);
    }
}

/// A disk that holds this project's build usually is.
fn is_above_one_percent(server: &Server) -> bool {
    let is_above = server.number("DISPLAY QMSTATUS ALL", "DISKUSE") >= 3;
    if !is_above {
        highbar_tests::skip("the scratch disk is nearly empty");
    }
    is_above
}

#[test]
fn above_diskmax_puts_are_refused_by_name_and_gets_go_on() {
    let setup = small();
    let server = setup.start();
    server.load("Q").send(0..10).assert_exactly(0..10);
    if !is_above_one_percent(&server) {
        return;
    }
    server.mqsc("ZCTKA ALTER DISKMAX-1");
    server.stop();

    let server = setup.start();
    let report = server.load("Q").send(10..11);
    assert!(report.error.contains("2192") && report.error.contains("DISKMAX"), "{report:?}");
    assert!(doctor(&server).contains("DISKMAX is 1%"));
    server.load("Q").drain().assert_exactly(0..10);
}

#[test]
fn a_standby_ignores_queue_limits_and_sync_switches_but_falls_out_of_sync_at_diskmax() {
    let logs = highbar_tests::scratch_folder();
    let half = || small().set("DATASYNC=NO").set(&format!("LOGDIR={}", logs.path().display()));
    let limited = half().set("QMAXMEM=64K").set("QFULL=FAIL");
    let mut pair = Pair::of([half().argument("--ha-preferred"), limited]);
    let (active, standby) = pair.start();
    assert!(active.process.transcript().iter().any(|line| line.starts_with("HBAR0134W")));
    active.load("Q").send(0..500).assert_exactly(0..500);
    standby.wait_until_shown("DISPLAY QLOCAL(Q) CURDEPTH", "CURDEPTH(500)");
    if !is_above_one_percent(&standby) {
        return;
    }

    standby.mqsc("ZCTKA ALTER DISKMAX-1");
    standby.kill();
    let standby = pair.second.spawn();
    active.load("Q").send(500..1000).assert_exactly(500..1000);
    standby.wait_for_ha("DISKMAX");
    assert_eq!((active.depth("Q"), standby.depth("Q")), (1000, 500));
}

#[test]
fn the_file_grows_before_the_pool_needs_it() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("LOG=4M").set("MAXQ=16").queue("Q");
    let server = setup.start();
    let pool_records = || server.number("DISPLAY QMSTATUS ALL", "POOLSIZE");
    let file_bytes = || setup.data().join("volume").metadata().unwrap().len();
    let (pool_before, file_before) = (pool_records(), file_bytes());
    // Two thirds of the pool's first 64 MB.
    server.load("Q").size(100_000).send(0..400).assert_exactly(0..400);
    server.mqsc("CHECKPOINT QMGR");
    assert_eq!(pool_records(), pool_before);
    assert!(file_bytes() >= file_before + (64 << 20));
}
