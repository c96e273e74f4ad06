//! What a definition does to messages. `client/queueing_test.py` has the cases that need more of
//! AMQP than the command line gives.

use std::process::Command;

use highbar_tests::{Host, Process, repository};
use serde_json::json;

use crate::{assert_fails, assert_shows, get, put, setup};

#[test]
fn qpid_proton_meets_mq_queueing_on_linux_and_on_bare_metal() {
    for host in [Host::Linux, Host::Qemu] {
        let setup = setup().on(host).set("SWB=2048").set("QMNAME=HOME");
        let server = setup.start();
        let mut python = Command::new("/usr/bin/python3");
        python.arg("-B").arg(repository().join("tests/interop/python/queueing_test.py"));
        python.env("HIGHBAR_URL", server.url());
        Process::run(python, "").assert_success();
    }
}

#[test]
fn an_alias_reaches_its_target_and_either_can_inhibit() {
    let setup = setup().queue("Q").at_start("DEFINE QALIAS(A) TARGET(Q) DEFPRTY(9)");
    let server = &setup.start();
    put(server, "Q", "plain\n");
    put(server, "A", "urgent\n");
    assert_eq!(get(server, "A"), "urgent\nplain\n");
    for object in ["QALIAS(A)", "QLOCAL(Q)"] {
        server.mqsc(&format!("ALTER {object} PUT(DISABLED) GET(DISABLED)"));
        server.client(&["put", "A"], "x\n").assert_refusal("2051");
        server.client(&["get", "A"], "").assert_refusal("2016");
        server.mqsc(&format!("ALTER {object} PUT(ENABLED) GET(ENABLED)"));
    }
}

#[test]
fn a_name_that_leads_nowhere_is_refused_with_mqs_reason() {
    let setup = setup().queue("Q").at_start("DEFINE QALIAS(A) TARGET(Q)");
    let server = &setup.start();
    for (definition, reason) in [
        ("QALIAS(X) TARGET(NONE)", "2082"),
        ("QALIAS(X) TARGET(A)", "2001"),
        ("QREMOTE(X) RNAME(R) RQMNAME(FAR)", "2087"),
        ("QREMOTE(X) RNAME(R) RQMNAME(FAR) XMITQ(NONE)", "2196"),
        ("QREMOTE(X) RNAME(R) RQMNAME(FAR) XMITQ(Q)", "2092"),
        ("QREMOTE(X) RQMNAME(FAR)", "2184"),
    ] {
        server.mqsc(&format!("DEFINE {definition}"));
        server.client(&["put", "X"], "x\n").assert_refusal(reason);
        server.mqsc(&format!("DELETE {}", definition.split(' ').next().unwrap()));
    }
}

#[test]
fn a_remote_queue_finds_its_transmission_queue_in_mqs_order() {
    let setup = setup();
    let server = &setup.start();
    server.mqsc("DEFINE QREMOTE(R) RNAME(THERE) RQMNAME(FAR)");
    for (queue, command) in [
        ("DEFAULT", "ALTER QMGR DEFXMITQ(DEFAULT)"),
        ("FAR", "PING QMGR"),
        ("OWN", "ALTER QREMOTE(R) XMITQ(OWN)"),
    ] {
        server.mqsc(&format!("DEFINE QLOCAL({queue}) USAGE(XMITQ)\n{command}"));
        put(server, "R", "x\n");
        assert_eq!(server.depth(queue), 1, "{queue}");
    }
    server.client(&["get", "R"], "").assert_refusal("2045");
    assert_shows(server, "DISPLAY QLOCAL(OWN) GETDIAG", json!({"XMITQGET": "NO"}));
    assert_eq!(get(server, "OWN"), "x\n");
    assert_shows(server, "DISPLAY QLOCAL(OWN) GETDIAG", json!({"XMITQGET": "YES"}));
}

#[test]
fn the_operator_is_warned_once_at_each_depth() {
    let setup = setup().at_start("DEFINE QLOCAL(Q) MAXDEPTH(4) QDEPTHHI(50)");
    let mut server = setup.start();
    put(&server, "Q", "1\n2\n3\n4\n");
    server.process.wait_for("queue Q has reached QDEPTHHI: depth 2 of 4");
    server.process.wait_for("queue Q is full: depth 4 of 4");
    get(&server, "Q");
    server.process.wait_for("queue Q is down to QDEPTHLO");
    assert_eq!(server.stop().matches("QDEPTHHI:").count(), 1);
}

#[test]
fn a_crash_takes_temporary_queues_and_leaves_permanent_ones() {
    let setup = setup().at_start("DEFINE QMODEL(TEMP)\nDEFINE QMODEL(PERM) DEFTYPE(PERMDYN)");
    let server = setup.start();
    put(&server, "PERM", "kept\n");
    let mut connection = highbar_client::Connection::open(&server.url().parse().unwrap()).unwrap();
    connection.sender("TEMP").unwrap();
    assert_eq!(crate::queue_names(&server, "DISPLAY QLOCAL(AMQ.*)").len(), 2);
    assert_eq!(crate::dump(&server).matches("AMQ.").count(), 1);
    server.kill();

    let server = setup.start();
    assert_shows(
        &server,
        "DISPLAY QLOCAL(AMQ.*) ALL",
        json!({"DEFTYPE": "PERMDYN", "CURDEPTH": 1}),
    );
}

#[test]
fn a_replay_leaves_what_is_not_a_dead_letter() {
    let setup = setup().queue("DLQ");
    let server = &setup.start();
    put(server, "DLQ", "stranger\n");
    assert!(server.mqsc("REPLAY QLOCAL(DLQ)").contains("0 replayed from DLQ; 1 that are not dead"));
    assert_fails(server, "REPLAY QLOCAL(DLQ) REASON(X)", "a whole number");
    assert_eq!(get(server, "DLQ"), "stranger\n");
}
