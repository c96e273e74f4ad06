//! What the commands do to objects and their messages.

use serde_json::json;

use crate::{assert_fails, assert_shows, dump, queue_names, reply, setup};

#[test]
fn a_new_queue_is_64_bit_and_unbounded_in_either_spelling() {
    let setup = setup();
    let shown =
        setup.start().mqsc("ZMQSC DEFINE QL-'q1'\nZMQSC DISPLAY QL-'q1'\nDEF QL(q2)\nDIS QL(Q2)");
    for item in ["64BIT(YES)", "MQM(YES)", "MAXDEPTH(999999999)", "CURDEPTH(0)"] {
        assert_eq!(shown.matches(item).count(), 2, "{item} in {shown}");
    }
}

#[test]
fn omitted_attributes_come_from_like_or_the_default_queue_and_survive_a_kill() {
    let setup = setup();
    let server = setup.start();
    server.mqsc(
        "DEFINE QL(A) MAXDEPTH(7) DESCR('Zoë''s')\n\
         ALTER QL(SYSTEM.DEFAULT.LOCAL.QUEUE) DEFPSIST(YES)\n\
         DEFINE QL(B) LIKE(A) DEFPRTY(3)\n\
         DEFINE QL(C)\n\
         ALTER QL(A) NOSHARE",
    );
    server.kill();
    let server = setup.start();
    assert_shows(&server, "DIS QL(A)", json!({"MAXDEPTH": 7, "SHARE": false, "DEFPSIST": "NO"}));
    assert_shows(&server, "DIS QL(B)", json!({"DESCR": "Zoë's", "DEFPRTY": 3, "DEFPSIST": "NO"}));
    assert_shows(&server, "DIS QL(C)", json!({"MAXDEPTH": 999_999_999, "DEFPSIST": "YES"}));
    assert_fails(&server, "DELETE QL(SYSTEM.DEFAULT.LOCAL.QUEUE)", "only be altered");
}

#[test]
fn replace_resets_attributes_and_keeps_messages() {
    let setup = setup().at_start("DEFINE QL(Q) MAXDEPTH(5) CLUSTER(C)");
    let server = setup.start();
    server.load("Q").send(0..5).assert_exactly(0..5);
    assert!(server.load("Q").send(5..6).error.contains("2053"));
    assert_fails(&server, "DEFINE QL(Q)", "AMQ8150E");
    assert_fails(&server, "DEFINE QA(Q) REPLACE", "Q is a QLOCAL, not a QALIAS");
    server.mqsc("DEFINE QL(Q) REPLACE");
    assert_shows(&server, "DIS QL(Q) ALL CLUSTER", json!({"MAXDEPTH": 999_999_999, "CLUSTER": ""}));
    server.load("Q").send(5..6).assert_exactly(5..6);
    server.load("Q").drain().assert_exactly(0..6);
}

#[test]
fn put_and_get_can_be_inhibited() {
    let setup = setup().queue("Q");
    let server = setup.start();
    server.load("Q").send(0..1).assert_exactly(0..1);
    server.mqsc("ALTER QL(Q) PUT(DISABLED) GET(DISABLED)");
    assert!(server.load("Q").send(1..2).error.contains("2051"));
    assert_eq!(server.load("Q").drain().count(), 0);
    server.mqsc("ALTER QL(Q) GET(ENABLED)");
    server.load("Q").drain().assert_exactly(0..1);
}

#[test]
fn messages_go_only_when_a_command_says_so() {
    let setup = setup().queue("Q").queue("R");
    let server = setup.start();
    server.load("Q").send(0..9).assert_exactly(0..9);
    server.load("R").send(0..9).assert_exactly(0..9);
    assert_fails(&server, "DELETE QL(Q)", "AMQ8143E");
    assert_fails(&server, "DELETE QA(Q)", "AMQ8151E");
    server.mqsc("DEFINE PROCESS(Q)\nDELETE PROCESS(Q)");
    assert_eq!(server.depth("Q"), 9);
    server.mqsc("CLEAR QL(R)\nDELETE QL(Q) PURGE\nDELETE QL(Q) IGNSTATE(YES)");
    assert_eq!(server.depth("R"), 0);
    assert_eq!(reply(&server, "DIS QL(Q)")["reason"], 2085);
}

#[test]
fn move_keeps_order_and_leaves_what_does_not_fit() {
    let setup = setup().queue("FROM").at_start("DEFINE QL(TO) MAXDEPTH(1000)");
    let server = setup.start();
    server.load("FROM").size(7168).send(0..3000).assert_exactly(0..3000);
    assert_fails(&server, "MOVE QL(FROM) TOQLOCAL(TO)", "2053");
    assert_eq!((server.depth("FROM"), server.depth("TO")), (2000, 1000));
    server.mqsc("ALTER QL(TO) MAXDEPTH(5000)");
    assert_fails(&server, "MOVE QL(FROM) TOQLOCAL(TO)", "TYPE(ADD)");
    assert_fails(&server, "MOVE QL(TO) TOQLOCAL(TO) TYPE(ADD)", "itself");
    server.mqsc("MOVE QL(FROM) TOQLOCAL(TO) TYPE(ADD)");
    server.kill();
    let server = setup.start();
    assert_eq!(server.depth("FROM"), 0);
    server.load("TO").size(7168).drain().assert_exactly(0..3000);
}

#[test]
fn generic_names_and_where_choose_the_queues() {
    let setup = setup().queue("A.1").queue("A.2").queue("B").at_start("DEF QA(A.3) TARGET(B)");
    let server = setup.start();
    server.load("A.2").send(0..12).assert_exactly(0..12);
    assert_eq!(queue_names(&server, "DIS Q(A*)"), ["A.1", "A.2", "A.3"]);
    assert_eq!(queue_names(&server, "DIS Q(A*) TYPE(QALIAS)"), ["A.3"]);
    assert_eq!(queue_names(&server, "DIS QS(*) WHERE(CURDEPTH GT 9)"), ["A.2"]);
    let brief = reply(&server, "DIS QL(*) WHERE(CURDEPTH GT 9)");
    assert_eq!(brief["objects"], json!([{"QUEUE": "A.2", "TYPE": "QLOCAL", "CURDEPTH": 12}]));
    assert_fails(&server, "DIS QL(C*)", "AMQ8147E");
}

#[test]
fn displays_follow_the_real_counters() {
    let setup = setup().set("QMNAME=TPFQM").set("MQMSWPL=70").queue("Q");
    let server = setup.start();
    server.load("Q").size(7168).send(0..100).assert_exactly(0..100);
    server.load("Q").size(7168).receive(10).assert_exactly(0..10);
    server.mqsc("CHECKPOINT QMGR");
    assert_shows(&server, "DIS QSTATUS(Q)", json!({"CURDEPTH": 90, "PMSGS": 100, "SWBS": 0}));
    assert!(server.number("ZMQSC DIS QL-Q STATS", "POOLS") >= 90 * 7168 / 4096);
    assert_shows(&server, "DIS QMGR", json!({"QMNAME": "TPFQM", "MQMTOTAL": 2048, "MQMSWPL": 70}));
    assert!(server.number("DIS QMGR", "MQMHW") >= 100 * 7168 / 4096);
    assert_shows(&server, "DIS QMSTATUS", json!({"STATUS": "RUNNING", "VOLUME": "OK"}));
    assert!(server.number("ZSTAT", "ECBS") >= 2);
}

#[test]
fn a_dump_of_many_pages_loads_again_unchanged() {
    let (first, second) = (setup(), setup());
    let (first, second) = (first.start(), second.start());
    first.mqsc(
        "DEF QL(EARLY)\nDEF QL('zlate')\n\
         ALTER QL(SYSTEM.DEFAULT.LOCAL.QUEUE) DEFBIND(NOTFIXED) MAXDEPTH(9)\n\
         ALTER QMGR DEADQ('dead') DESCR('a + b -')\n\
         DEF QA(A) TARGET('b')\nDEF QR(R) RNAME(X) RQMNAME(Y)\nDEF QM(M) DEFTYPE(PERMDYN)\n\
         DEF PROCESS(P) APPLICID('/bin/x ''y''')",
    );
    first.mqsc(&String::from_iter((0..230).map(|n| format!("DEF QL(N{n}) MAXDEPTH({n})\n"))));
    assert_eq!(queue_names(&first, "DIS QL(N*) WHERE(MAXDEPTH GE 10);").len(), 220);
    let script = dump(&first);
    assert_eq!(script.matches("DEFINE QLOCAL").count(), 234);
    second.mqsc(&script);
    assert_eq!(dump(&second), script);
    assert_shows(&second, "DIS QL('zlate') DEFBIND", json!({"DEFBIND": "OPEN"}));
}
