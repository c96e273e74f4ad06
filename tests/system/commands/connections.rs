//! Who holds a queue: DISPLAY CONN, CHSTATUS and QSTATUS, STOP CONN, and MAXCHL.

use std::time::{Duration, Instant};

use highbar_client::{Connection, Error, Options, message};
use highbar_tests::{Host, Process, Server, python};
use serde_json::{Value, json};

use crate::{assert_fails, assert_shows, get, put, reply, setup};

pub fn options(server: &Server, application: &str) -> Options {
    Options { application: application.into(), ..server.url().parse().unwrap() }
}

pub fn connect(server: &Server, application: &str) -> Connection {
    Connection::connect(&options(server, application)).unwrap()
}

/// One keyword of each object that a display shows.
#[track_caller]
pub fn column(server: &Server, command: &str, keyword: &str) -> Vec<Value> {
    let reply = reply(server, command);
    assert_eq!(reply["outcome"], "ok", "{reply}");
    reply["objects"].as_array().unwrap().iter().map(|object| object[keyword].clone()).collect()
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "what was awaited never came");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn assert_turned_away(options: &Options, limit: &str) {
    let refused = Connection::connect(options).and_then(|mut it| it.sender("Q"));
    let Err(Error::Closed(Some(refusal))) = refused else { panic!("{refused:?}") };
    assert_eq!(refusal.reason(), Some(2537));
    assert!(refusal.description.contains(limit), "{refusal}");
}

fn id_of(server: &Server, application: &str) -> String {
    let command = format!("DISPLAY CONN(*) WHERE(APPLTAG EQ '{application}')");
    column(server, &command, "CONN")[0].as_str().unwrap().into()
}

fn watch_qpid_proton(host: Host) {
    let setup = setup().on(host);
    let server = setup.start();
    let mut script = python("tests/interop/python/diagnostics_test.py");
    script.env("HIGHBAR_URL", server.url());
    Process::run(script, "").assert_success();
}

#[test]
fn qpid_proton_is_seen_stopped_and_accounted_for_on_linux() {
    watch_qpid_proton(Host::Linux);
}

#[test]
fn qpid_proton_is_seen_stopped_and_accounted_for_on_bare_metal() {
    watch_qpid_proton(Host::Qemu);
}

#[test]
fn a_queues_handles_name_their_application_and_how_it_opened_them() {
    let setup = setup().queue("Q").at_start("DEF QA(A) TARGET(Q)").at_start("DEF QL(X) NOSHARE");
    let server = &setup.start();
    let (mut payroll, mut audit) = (connect(server, "payroll"), connect(server, "audit"));
    let sender = payroll.sender("A").unwrap();
    payroll.put(sender, &message::persistent(b"one")).unwrap();
    payroll.receiver("X").unwrap();
    audit.browser("Q").unwrap();
    audit.receiver("Q").unwrap();

    let handles = "DISPLAY QSTATUS(Q) TYPE(HANDLE)";
    assert_eq!(column(server, handles, "APPLTAG"), ["payroll", "audit", "audit"]);
    assert_eq!(column(server, handles, "INPUT"), ["NO", "NO", "SHARED"]);
    assert_eq!(column(server, handles, "BROWSE"), ["NO", "YES", "NO"]);
    let expected = json!({
        "QUEUE": "Q", "TYPE": "HANDLE", "OBJNAME": "A", "OUTPUT": "YES", "MSGS": 1,
        "PID": std::process::id(), "CONNAME": "127.0.0.1", "CONN": id_of(server, "payroll"),
    });
    assert_shows(server, &format!("{handles} OPENTYPE(OUTPUT)"), expected);
    assert_shows(server, "DIS QS(*) TYPE(HANDLE) WHERE(INPUT EQ EXCL)", json!({"QUEUE": "X"}));
    assert_shows(
        server,
        "DIS CONN(*) TYPE(ALL) APPLTAG WHERE(OPENOPTS CT MQOO_INPUT_EXCLUSIVE)",
        json!({"TYPE": "*", "APPLTAG": "payroll", "OBJNAME": "X"}),
    );
    assert_shows(
        server,
        "DIS CHSTATUS(*) CONNAME('127.0.0.1') ALL WHERE(RAPPLTAG LK 'pay*')",
        json!({"STATUS": "RUNNING", "MSGS": 1, "BYTSRCVD": message::persistent(b"one").len()}),
    );

    payroll.close_sender(sender).unwrap();
    audit.close().unwrap();
    assert!(column(server, handles, "APPLTAG").is_empty());
    assert_fails(server, "DISPLAY QSTATUS(NONE) TYPE(HANDLE)", "AMQ8147E");
    assert!(server.mqsc("DISPLAY CHSTATUS(NONE)").contains("AMQ8420I"));
}

#[test]
fn a_connection_is_laid_out_once_with_its_handles_after_it() {
    let setup = setup().queue("Q").queue("R").set("QMNAME=QM1");
    let mut server = setup.start();
    let mut payroll = connect(&server, "payroll");
    payroll.sender("Q").unwrap();
    payroll.sender("R").unwrap();
    let (id, pid) = (id_of(&server, "payroll"), std::process::id());
    let shown = server.mqsc(&format!("dis conn(*) type(handle) tid where(pid,eq,{pid})"));
    let expected = [
        "MQSC9002W: TID has no effect here.",
        "AMQ8276I: Display Connection details.",
        &format!("   CONN({id})"),
        "   EXTCONN(414D5143514D31202020202020202020)",
        &format!("   TYPE(HANDLE)                            PID({pid})"),
        "",
        "   OBJNAME(Q)                              OBJTYPE(QUEUE)",
        "",
        "   OBJNAME(R)                              OBJTYPE(QUEUE)",
    ];
    assert!(shown.contains(&expected.join("\n")), "{shown}");
    server.process.type_line(&format!("ZMQSC DISPLAY CONN-{id} APPLTAG"));
    server.process.wait_for("APPLTAG - payroll");
    assert!(server.mqsc("HELP CONN").contains("UOWSTATE"));
}

#[test]
fn a_long_display_comes_in_pages_that_miss_and_repeat_nothing() {
    let setup = setup().queue("Q").queue("Q.2");
    let server = &setup.start();
    let mut connections = [connect(server, "a"), connect(server, "b")];
    for index in 0..300 {
        connections[index % 2].sender(if index < 130 { "Q.2" } else { "Q" }).unwrap();
    }
    let queues = column(server, "DISPLAY QSTATUS(Q*) TYPE(HANDLE) PID", "QUEUE");
    assert_eq!(queues, [vec!["Q"; 170], vec!["Q.2"; 130]].concat());
    let tags = column(server, "DISPLAY CONN(*) TYPE(ALL) APPLTAG WHERE(QUEUE LK Q*)", "APPLTAG");
    assert_eq!(tags, [["a"; 150], ["b"; 150]].concat());
}

#[test]
fn stop_conn_backs_out_the_work_and_tells_the_client_why() {
    let setup = setup().queue("Q").queue("R");
    let server = &setup.start();
    put(server, "Q", "got\nheld\n");
    let (mut hung, mut other) = (connect(server, "hung"), connect(server, "other"));
    let (receiver, sender) = (hung.receiver("Q").unwrap(), hung.sender("R").unwrap());
    let id = id_of(server, "hung");
    let display = &format!("DISPLAY CONN({id})");
    hung.begin().unwrap();
    assert_shows(server, display, json!({"UOWSTATE": "NONE", "UOWSTDA": "", "HANDLES": 2}));
    let deliveries = hung.fetch(receiver, 2).unwrap();
    hung.accept(deliveries[0].id);
    hung.put(sender, &message::persistent(b"uncommitted")).unwrap();
    assert_shows(server, display, json!({"UOWSTATE": "ACTIVE", "UNSETTLED": 1}));
    assert_ne!(column(server, display, "UOWSTTI"), [""]);

    assert!(server.mqsc(&format!("STOP CONN({id})")).contains("AMQ8457I"));
    assert_shows(server, "DISPLAY QSTATUS(R)", json!({"CURDEPTH": 0, "UNCOM": 0, "OPPROCS": 0}));
    assert_eq!(get(server, "Q"), "got\nheld\n");
    let refused = hung.commit().unwrap_err().to_string();
    assert!(refused.contains("2009") && refused.contains("STOP CONN"), "{refused}");
    other.sender("Q").unwrap();
    assert_fails(server, &format!("STOP CONN({id})"), "AMQ8461E");
    assert_fails(server, display, "AMQ8461E");
    assert_fails(server, "STOP CONN(*)", "the 16 digits");
}

#[test]
fn maxchl_refuses_by_name_and_leaves_the_operator_a_way_in() {
    let setup = setup().queue("Q").at_start("ALTER QMGR MAXCHL(2)");
    let server = &setup.start();
    let (first, _second) = (connect(server, "app"), connect(server, "app"));
    assert_turned_away(&options(server, "late"), "MAXCHL(2)");
    assert_eq!(server.number("DISPLAY QMSTATUS", "CONNS"), 3);

    let operator = Options { commands_only: true, ..options(server, "operator") };
    let mut operators: Vec<_> = (0..7).map(|_| Connection::connect(&operator).unwrap()).collect();
    let refused = operators[0].sender("Q").unwrap_err().to_string();
    assert!(refused.contains("commands-only"), "{refused}");
    let _eighth = eventually(|| Connection::connect(&operator).ok());
    assert_turned_away(&operator, "MAXCHL(2)");

    first.close().unwrap();
    let _third = connect(server, "late");
    operators[0].command("ALTER QMGR MAXCHL(3)").unwrap();
    connect(server, "later").sender("Q").unwrap();
}

#[test]
fn msgage_is_that_of_the_oldest_message_even_if_it_is_swept_or_held() {
    let setup = setup().queue("Q").at_start("DEFINE QALIAS(URGENT) TARGET(Q) DEFPRTY(9) REPLACE");
    let server = setup.start();
    let age = |server: &Server| server.number("DISPLAY QSTATUS(Q) MSGAGE", "MSGAGE");
    assert_eq!(age(&server), 0);
    let before_old = Instant::now();
    put(&server, "Q", "old\n");
    std::thread::sleep(Duration::from_secs(2));
    let before_new = Instant::now();
    server.load("Q").size(7168).send(0..200).assert_exactly(0..200);
    put(&server, "URGENT", "urgent\n");
    server.stop();

    let server = &setup.start();
    assert_eq!(server.number("DISPLAY QSTATUS(Q) MQMS", "MQMS"), 0);
    let assert_is_old = || {
        let least = before_new.elapsed().as_secs() + 2;
        assert!((least..=before_old.elapsed().as_secs() + 1).contains(&age(server)));
    };
    assert_is_old();
    let mut consumer = connect(server, "consumer");
    let receiver = consumer.receiver("Q").unwrap();
    let held = consumer.fetch(receiver, 2).unwrap();
    assert_is_old();
    held.iter().for_each(|delivery| consumer.accept(delivery.id));
    consumer.close().unwrap();
    assert!(age(server) <= before_new.elapsed().as_secs());
}

#[test]
fn a_clients_name_stays_text() {
    let setup = setup().queue("Q");
    let server = &setup.start();
    let name = "x) USERID(root)\n\u{1B}[2J'\"";
    let mut client = connect(server, name);
    client.sender("Q").unwrap();
    assert_eq!(column(server, "DISPLAY QSTATUS(Q) TYPE(HANDLE)", "APPLTAG"), [name]);
    let displays = "DIS CONN(*) ALL\nDIS CHSTATUS(*) ALL\nDIS DOCTOR TYPE(HANDLE)";
    let shown = server.mqsc(displays);
    assert!(shown.contains("(x] USERID[root]\u{FFFD}\u{FFFD}[2J'\")"), "{shown}");
    assert!(!shown.contains("USERID(root") && !shown.contains('\u{1B}'), "{shown}");
    let report = server.client(&["doctor"], "").output;
    assert!(report.contains("x) USERID(root)\u{FFFD}\u{FFFD}[2J"), "{report}");
}
