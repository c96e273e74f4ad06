//! 31-bit and 64-bit queues, and migration between them.

use highbar_tests::{Host, Setup};
use serde_json::json;

use crate::{assert_fails, assert_shows, get, put, setup};

const SIZE: u64 = 7168;

fn with_31_bit_queue(setup: Setup) -> Setup {
    setup.set("SWB=4096").at_start("DEFINE QLOCAL(Q) 64BIT(NO)")
}

#[test]
fn a_31_bit_queue_is_in_swbs_and_checkpoints_all_of_them_each_time() {
    let setup = with_31_bit_queue(setup());
    let server = &setup.start();
    server.load("Q").size(SIZE).send(0..100).assert_exactly(0..100);
    assert_shows(server, "DISPLAY QLOCAL(Q)", json!({"64BIT": "NO", "MQM": "NO"}));
    assert_shows(server, "DISPLAY QSTATUS(Q)", json!({"SWBS": 800, "MQMS": 0}));

    server.mqsc("CHECKPOINT QMGR");
    let written = || server.number("DISPLAY QMSTATUS", "RECWRITE");
    let before = written();
    put(server, "Q", "one more\n");
    server.mqsc("CHECKPOINT QMGR");
    assert!(written() - before >= 100 * SIZE / 4096);
}

#[test]
fn a_31_bit_backlog_is_swept_survives_a_crash_and_is_unswept_only_on_demand() {
    let setup = with_31_bit_queue(setup());
    let server = setup.start();
    server.load("Q").size(SIZE).send(0..5000).assert_exactly(0..5000);
    assert!(server.number("DISPLAY QSTATUS(Q)", "SWEEPS") > 0);
    server.kill();

    let server = setup.start();
    server.load("Q").size(SIZE).drain().assert_exactly(0..5000);
    assert_shows(&server, "DISPLAY QSTATUS(Q)", json!({"PROUNSWP": 0, "SWBS": 0}));
    assert!(server.number("DISPLAY QSTATUS(Q)", "REAUNSWP") > 0);
}

#[test]
fn a_busy_queue_migrates_to_and_fro_unseen_by_its_applications() {
    for host in [Host::Linux, Host::Qemu] {
        let setup = with_31_bit_queue(setup().on(host));
        let mut server = setup.start();
        let load = server.load("Q").size(SIZE);
        load.send(0..1000).assert_exactly(0..1000);
        let (sending, receiving) = (load.start_sending(1000..4000), load.start_receiving(4000));
        for (answer, bits) in [("YES", 64), ("NO", 31), ("YES", 64)] {
            server.process.type_line(&format!("ZMQSC ALTER QL-Q 64BIT-{answer}"));
            server.process.wait_for(&format!("queue Q is now a {bits}-bit queue"));
            assert_shows(&server, "DISPLAY QLOCAL(Q)", json!({"64BIT": answer, "MQM": answer}));
        }
        sending.finish().assert_exactly(1000..4000);
        receiving.finish().assert_exactly(0..4000);
    }
}

#[test]
fn a_queue_that_is_searched_or_browsed_migrates_only_by_force() {
    let setup = with_31_bit_queue(setup());
    let server = &setup.start();
    put(server, "Q", "kept\n");
    let diagnostics = "DISPLAY QLOCAL(Q) GETDIAG";
    assert_shows(server, diagnostics, json!({"SEARCH": "NO", "XMITQGET": "N/A", "LASTPROG": ""}));
    for (arguments, letters) in [
        (&["get", "Q", "--message-id", "it's"][..], "M"),
        (&["browse", "Q"], "MB"),
        (&["get", "Q", "--correlation-id", "x"], "CMB"),
    ] {
        server.client(arguments, "").assert_success();
        assert_shows(server, diagnostics, json!({"SEARCH": letters}));
    }
    assert!(server.mqsc(diagnostics).contains("LASTPROG(highbar"));

    for command in ["ALTER QLOCAL(Q) 64BIT(YES)", "DEFINE QLOCAL(Q) REPLACE"] {
        assert_fails(
            server,
            command,
            "searched by correlation ID, searched by message ID, browsed",
        );
    }
    assert_shows(server, "DISPLAY QLOCAL(Q)", json!({"64BIT": "NO"}));
    server.mqsc("ALTER QLOCAL(Q) 64BIT(YES) FORCE");
    assert_eq!(get(server, "Q"), "kept\n");
}

#[test]
fn a_message_of_100_mb_needs_only_maxmsgl_on_either_kind_of_queue() {
    const BYTES: u64 = 100 << 20;
    let setup = Setup::new(Host::Linux)
        .at_start("ALTER QMGR MAXMSGL(104857600)")
        .at_start("DEFINE QLOCAL(A) MAXMSGL(104857600)")
        .at_start("DEFINE QLOCAL(B) MAXMSGL(104857600) 64BIT(NO)");
    let server = setup.start();
    server.load("A").size(BYTES).send(0..1).assert_exactly(0..1);
    server.mqsc("MOVE QLOCAL(A) TOQLOCAL(B)");
    server.kill();
    setup.start().load("B").size(BYTES).drain().assert_exactly(0..1);
}
