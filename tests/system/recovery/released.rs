//! What release 0.1.0 stored opens whole. `tests/formats/record_release.py` says how it was made.

use std::fs;
use std::time::Duration;

use highbar_client::amqp::{Encode, Front, Header, Section, Sections, Value};
use highbar_client::{Connection, message};
use highbar_tests::{Host, Pair, Server, Setup, dr_sites, tool, unpack_released};

use crate::text;

const ADMIN: (&str, &str) = ("admin", "admin-s3cret");
const ORDERS: (&str, &str) = ("orders", "orders-s3cret");
const BANNED: (&str, &str) = ("banned", "banned-s3cret");

/// What to display, and part of what it must show.
const DEFINITIONS: &[(&str, &str)] = &[
    ("QMGR", "QMNAME(GOLDEN) DEADQ(DEAD) DESCR(Café) MAXUMSGS(5000)"),
    ("QLOCAL(WIDE)", "64BIT(YES) MAXDEPTH(77) DEFPSIST(YES) BOTHRESH(9) MAXMEM(512) FULLPOL(FAIL)"),
    ("QLOCAL(NARROW)", "64BIT(NO) DEFPSIST(NO) NOSHARE"),
    ("QLOCAL(FIFO)", "MSGDLVSQ(FIFO) DEFPRTY(2)"),
    ("QLOCAL(KEPT)", "STRMQOS(BESTEF) CAPEXPRY(NOLIMIT) CLUSTER(WEST)"),
    ("QLOCAL(TRIGGERED)", "TRIGTYPE(DEPTH) TRIGDPTH(5) INITQ(INITQ) PROCESS(SERVE)"),
    ("QLOCAL(SWUNG)", "USAGE(XMITQ) SWINGTO(SPARE)"),
    ("QLOCAL(AMQ.*)", "DEFTYPE(PERMDYN) CURDEPTH(1)"),
    ("QALIAS('Orders/in')", "TARGET(WIDE)"),
    ("QMODEL(MODEL)", "DEFTYPE(PERMDYN)"),
    ("PROCESS(SERVE)", "APPLICID(serve) USERDATA(tea)"),
    ("CHANNEL(APPS)", "CHLTYPE(SVRCONN) MCAUSER(orders) MAXINST(7)"),
    ("CHANNEL(SAFE)", "SSLCIPH(ANY_TLS13) SSLPEER(CN=app*)"),
];

fn signed_in(setup: &Setup) -> Server {
    Server { login: Some(ADMIN), ..setup.start() }
}

fn connect(server: &Server) -> Connection {
    Connection::open(&server.url().parse().unwrap()).unwrap()
}

/// Takes every message of the queue.
fn take(server: &Server, queue: &str) -> Vec<Vec<u8>> {
    let (mut connection, mut messages) = (connect(server), Vec::new());
    let receiver = connection.receiver(queue).unwrap();
    while let Some(delivery) = connection.fetch(receiver, 1).unwrap().pop() {
        connection.accept(delivery.id);
        messages.push(delivery.message);
    }
    connection.close().unwrap();
    messages
}

fn body(message: &[u8]) -> String {
    String::from_utf8(message::body(message).unwrap().into()).unwrap()
}

fn lines(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|number| format!("{number}\n")).collect()
}

#[track_caller]
fn get(server: &Server, queue: &str) -> String {
    server.client(&["get", queue], "").assert_success().into()
}

#[track_caller]
fn assert_shows(server: &Server, command: &str, expected: &str) {
    let shown = server.mqsc(command);
    for word in expected.split(' ') {
        assert!(shown.split_whitespace().any(|it| it == word), "no {word} in {shown}");
    }
}

fn assert_definitions(server: &Server) {
    for (object, expected) in DEFINITIONS {
        assert_shows(server, &format!("DISPLAY {object} ALL"), expected);
    }
    assert_shows(server, "DISPLAY QLOCAL(KEPT) NPMCLASS", "NPMCLASS(HIGH)");
    // That release stored nothing for NORMAL, its default.
    assert_shows(server, "DISPLAY QLOCAL(PASSING) NPMCLASS", "NPMCLASS(HIGH)");
    // Nobody had needed authority to set it.
    assert!(!server.mqsc("DISPLAY QLOCAL(KEPT) STREAMQ").contains("COPIES"));
    assert_shows(server, "DISPLAY USER('certified')", "HASPWD(NO)");
    assert_shows(server, "DISPLAY CHLAUTH(*)", "ADDRLIST(192.0.2.*) MCAUSER(certified)");
    assert!(server.mqsc("ZCTKA DISPLAY").contains("MQM.BIG"));
}

fn assert_access(server: &mut Server) {
    let mut put = |login, queue: &str, channel: &str| {
        server.login = login;
        let ended = server.client(&["put", queue, "--channel", channel], "");
        server.login = Some(ADMIN);
        ended
    };
    let usual = "SYSTEM.DEF.AMQP";
    put(Some(ORDERS), "NARROW", usual).assert_success();
    put(Some(ORDERS), "WIDE", usual).assert_refusal("2035");
    // A rule makes the administrator `orders` on this channel, and keeps all others out.
    put(Some(ADMIN), "NARROW", "FENCED").assert_success();
    put(Some(ADMIN), "WIDE", "FENCED").assert_refusal("2035");
    put(Some(ORDERS), "NARROW", "FENCED").assert_refusal("2035");
    put(Some(ADMIN), "NARROW", "HALTED").assert_refusal("stopped");
    for login in [None, Some(BANNED), Some(("orders", "forgotten")), Some(("gone", "gone-s3cret"))]
    {
        let ended = put(login, "NARROW", usual);
        assert!(ended.output.contains("2035") || ended.output.contains("credentials"), "{ended:?}");
    }
}

/// Each user has a series named `till`.
fn assert_duplicates_are_dropped(server: &mut Server) {
    for (login, numbers) in [(ORDERS, &[100, 2][..]), (ADMIN, &[0, 1, 2, 3, 5, 6])] {
        server.login = Some(login);
        let mut connection = connect(server);
        let sender = connection.sender("NUMBERED?producer=till").unwrap();
        for number in numbers {
            let mut message = Header { durable: true, ..Header::default() }.to_bytes();
            // Application properties: a map of one name and a small long.
            message.extend(b"\x00\x53\x74\xc1\x15\x02\xa1\x10highbar_sequence\x55");
            message.push(*number);
            Section::Value(Value::String(&number.to_string())).encode(&mut message);
            connection.put(sender, &message).unwrap();
        }
        connection.close().unwrap();
    }
    assert_eq!(get(server, "NUMBERED"), lines([0, 1, 2, 5, 100, 2, 3, 6]));
}

/// The messages that were unloaded too. A file keeps each count that a browser was shown.
fn assert_unloaded_messages(server: &Server) {
    assert_priorities_and_backouts(server, "WIDE");
    let letters = take(server, "DEAD");
    assert_eq!(Vec::from_iter(letters.iter().map(|it| body(it))), ["0", "1"]);
    for (letter, reason) in letters.iter().zip([65536, 2362]) {
        let front = Front::of(letter, true).unwrap().unwrap();
        assert_eq!(front.annotation("x-opt-mq-dead-reason"), Some(Value::Uint(reason)));
        assert_eq!(front.annotation("x-opt-mq-dead-queue"), Some(Value::String("FAILING")));
    }
    let selected = server.client(&["browse", "RICH", "--selector", "region = 'EU'"], "");
    assert_eq!(selected.assert_success(), "thé\n");
    let rich = take(server, "RICH").remove(0);
    let properties = Sections::new(&rich).properties().unwrap();
    assert_eq!((properties.message_id, properties.subject), (Value::String("id-1"), Some("order")));
    assert_eq!(properties.correlation_id, Value::Binary(b"\x00\xff"));
}

fn assert_priorities_and_backouts(server: &Server, queue: &str) {
    let read = |message: &Vec<u8>| {
        let header = message::header(message).unwrap();
        assert!(header.durable);
        (body(message).parse().unwrap(), header.priority.unwrap_or(4), header.delivery_count)
    };
    let expected = [(8, 9, 0), (1, 4, 2), (2, 4, 1), (4, 4, 0), (5, 4, 0), (6, 4, 0), (7, 4, 0)];
    assert_eq!(Vec::from_iter(take(server, queue).iter().map(read)), expected, "{queue}");
}

/// It is looked at after a crash of today's binary, so what that wrote at its first IPL counts too.
fn assert_whole(setup: &Setup) {
    tool(&["verify"], &setup.data()).assert_success();
    setup.start().kill();
    let mut server = signed_in(setup);
    assert_definitions(&server);
    assert_access(&mut server);
    assert_duplicates_are_dropped(&mut server);
    assert_unloaded_messages(&server);
    assert_priorities_and_backouts(&server, "NARROW");
    assert_eq!(get(&server, "BACKLOG"), lines(0..4).replace('\n', &(".".repeat(70_000) + "\n")));
    // CAPEXPRY did nothing when those of KEPT were put, so they have no expiry.
    let rest = ["FIFO", "KEPT", "FAILING", "COPIES"].map(|queue| get(&server, queue));
    assert_eq!(rest, ["0\n1\n", "0\n1\n", "2\n", ""]);
    server.stop();
    tool(&["verify"], &setup.data()).assert_success();
}

#[test]
fn a_killed_volume_is_whole() {
    assert_whole(&Setup::released("killed"));
}

#[test]
fn a_stopped_volume_is_whole() {
    assert_whole(&Setup::released("stopped"));
}

#[test]
fn a_salvage_of_it_is_whole() {
    let (old, new) = (Setup::released("killed"), Setup::new(Host::Linux));
    tool(&["salvage", "--to", text(&new.data())], &old.data()).assert_success();
    assert_whole(&new);
}

#[test]
fn a_backup_restores_whole() {
    let setup = Setup::released("files");
    tool(&["restore", text(&setup.folder().join("backup"))], &setup.data()).assert_success();
    assert_whole(&setup);
}

#[test]
fn unloaded_files_reload_whole() {
    let setup = crate::setup(Host::Linux).queue("WIDE").queue("DEAD").queue("RICH");
    unpack_released("files", setup.folder());
    let server = setup.start();
    for queue in ["WIDE", "DEAD", "RICH"] {
        let file = setup.folder().join(format!("{queue}.unloaded"));
        server.client(&["reload", queue, text(&file)], "").assert_success();
    }
    assert_unloaded_messages(&server);
}

#[test]
fn dead_letters_go_back_where_they_came_from() {
    let setup = Setup::released("killed");
    let server = signed_in(&setup);
    server.mqsc("REPLAY QLOCAL(DEAD) ORIGIN(FAILING)");
    assert_eq!(get(&server, "FAILING"), lines([2, 0, 1]));
}

#[test]
fn a_separate_log_is_replayed() {
    let setup = Setup::released("separate-log");
    let folder = setup.folder().join("log");
    let setup = setup.set(&format!("LOGDIR={}", folder.display()));
    assert_eq!(get(&setup.start(), "Q"), lines(0..10));
}

#[test]
fn a_volume_with_no_room_for_a_message_or_an_object_drains() {
    let setup = Setup::released("full");
    let server = setup.start();
    for queue in ["Q0", "Q1"] {
        let expected = fs::read_to_string(setup.folder().join(format!("{queue}.bodies"))).unwrap();
        assert!(!expected.is_empty() && get(&server, queue) == expected, "{queue}");
    }
}

#[test]
fn a_sender_signs_in_with_its_password_and_what_was_in_doubt_arrives_once() {
    let (near_setup, far_setup) = (Setup::released("sender"), Setup::released("receiver"));
    near_setup.start().kill();
    let (near, far) = (near_setup.start(), signed_in(&far_setup));
    assert_eq!((near.depth("X"), far.depth("Q")), (6, 6));
    assert_shows(&near, "DISPLAY CHSTATUS(OUT) ALL", "INDOUBT(YES)");
    near.mqsc(&format!(
        "ALTER CHANNEL(OUT) CHLTYPE(SDR) CONNAME('{}({})')\nALTER QLOCAL(X) GET(ENABLED)",
        far.address.ip(),
        far.address.port()
    ));
    near.client(&["put", "R"], "9\n").assert_success();
    near.wait_until_shown("DISPLAY QLOCAL(X) CURDEPTH", "CURDEPTH(0)");
    assert_shows(&far, "DISPLAY CHSTATUS(OUT) ALL", "MCAUSER(link)");
    assert_eq!(get(&far, "Q"), lines(0..10));
}

#[test]
fn a_killed_pair_and_its_recovery_site_go_on_replicating() {
    let half = |part| Setup::released(part).option("--ha-mode", "manual");
    let (halves, [recovery], _wires) =
        dr_sites([half("active"), half("standby")], [Setup::released("recovery")], Duration::ZERO);
    let (mut pair, recovery) = (Pair::of(halves), recovery.spawn());
    let (active, standby) = pair.start();
    active.wait_for_dr("DRSTATUS(Normal)");
    active.client(&["put", "Q"], "10\n").assert_success();
    for copy in [&active, &standby, &recovery] {
        copy.wait_until_shown("DISPLAY QLOCAL(Q) CURDEPTH", "CURDEPTH(11)");
        assert_eq!(copy.client(&["browse", "Q"], "").assert_success(), lines(0..11));
    }
}
