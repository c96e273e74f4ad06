//! Sender and receiver channels between real processes.

mod brokers;
mod refusals;
mod routing;

use std::time::{Duration, Instant};

use highbar_client::amqp::Header;
use highbar_client::{Connection, message};
use highbar_tests::{Host, MIB, Pair, Process, Server, Setup, highbar, reserved_address};
use serde_json::json;

use crate::connections::{connect, eventually};
use crate::doctor::{assert_says, findings};
use crate::{assert_fails, assert_shows, dump, get, put, reply, setup};

const ROUND: u64 = 3000;
const PATIENCE: Duration = Duration::from_secs(90);

/// It comes back at the same address, and has a queue Q.
fn far_end(name: &str) -> Setup {
    setup().option("--listen", reserved_address()).set(&format!("QMNAME={name}")).queue("Q")
}

fn conname(address: std::net::SocketAddr) -> String {
    format!("{}({})", address.ip(), address.port())
}

/// The remote queue R leads to Q there, by the channel OUT.
fn define_route(server: &Server, conname: &str, attributes: &str) {
    server.mqsc(&format!(
        "DEFINE QLOCAL(X) USAGE(XMITQ)\nDEFINE QREMOTE(R) RNAME(Q) RQMNAME(FAR) XMITQ(X)\n\
         DEFINE CHANNEL(OUT) CHLTYPE(SDR) CONNAME('{conname}') XMITQ(X) {attributes}"
    ));
}

fn start_route(server: &Server, conname: &str, attributes: &str) {
    define_route(server, conname, attributes);
    server.mqsc("START CHANNEL(OUT)");
}

#[track_caller]
fn await_status(server: &Server, phrases: &[&str]) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let shown = server.mqsc("DISPLAY CHSTATUS(OUT) ALL");
        if phrases.iter().all(|phrase| shown.contains(phrase)) {
            return;
        }
        assert!(Instant::now() < deadline, "no {phrases:?} in {shown}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

#[track_caller]
fn await_depth(server: &Server, queue: &str, depth: u64) {
    eventually(|| (server.depth(queue) == depth).then_some(()));
}

fn first_message(server: &Server, queue: &str) -> Vec<u8> {
    let mut connection: Connection = connect(server, "reader");
    let browser = connection.browser(queue).unwrap();
    connection.fetch(browser, 1).unwrap().remove(0).message
}

/// Returns as soon as the first of the round's messages have arrived.
fn set_a_backlog_moving(near: &Server, far: &Server, round: u64) {
    let numbers = round * ROUND..(round + 1) * ROUND;
    near.mqsc("ALTER QLOCAL(X) GET(DISABLED)");
    near.load("R").size(300).send(numbers.clone()).assert_exactly(numbers.clone());
    let (mut watcher, deadline) = (connect(far, "watcher"), Instant::now() + PATIENCE);
    near.mqsc("ALTER QLOCAL(X) GET(ENABLED)");
    let moving = format!("DISPLAY QLOCAL(Q) WHERE(CURDEPTH GT {})", numbers.start);
    while !watcher.command(&moving).unwrap().contains("\"CURDEPTH\"") {
        assert!(Instant::now() < deadline, "{}", near.mqsc("DISPLAY CHSTATUS(OUT) ALL"));
    }
}

#[test]
fn the_plainest_script_works_and_a_message_arrives_as_it_was_put() {
    let (near, far) = (setup(), setup().queue("Q"));
    let (near, far) = (near.start(), far.start());
    define_route(&near, &conname(far.address), "");
    assert!(near.mqsc("PING CHANNEL(OUT)").contains("(Highbar) answers"));
    assert!(near.mqsc("DISPLAY CHSTATUS(OUT)").contains("not found"));
    let mut connection = connect(&near, "writer");
    let sender = connection.sender("R").unwrap();
    let header =
        Header { durable: true, priority: Some(7), ttl_ms: Some(900_000), ..Header::default() };
    connection.put(sender, &message::data(header, b"urgent")).unwrap();
    connection.put(sender, &message::nonpersistent(b"passing")).unwrap();
    connection.close().unwrap();
    near.mqsc("ZMQSC START CHL-OUT");
    await_status(&near, &["STATUS(RUNNING)", " MSGS(2)", "XQMSGSA(0)", "INDOUBT(NO)"]);

    let arrived = first_message(&far, "Q");
    let ttl_ms = message::header(&arrived).unwrap().ttl_ms;
    assert!(ttl_ms < header.ttl_ms && ttl_ms > Some(600_000));
    assert_eq!(arrived, message::data(Header { ttl_ms, ..header }, b"urgent"));
    assert_eq!(get(&far, "Q"), "urgent\npassing\n");
    assert_shows(&near, "DISPLAY QLOCAL(X) GETDIAG", json!({"XMITQGET": "NO"}));
    assert_fails(&near, "DELETE CHANNEL(OUT)", "STOP it first");
    near.mqsc("STOP CHANNEL(OUT)\nDELETE CHANNEL(OUT)\nDELETE QLOCAL(X)");
    assert!(!far.stop().contains("disconnected"));
}

#[test]
fn kill_9_of_either_end_under_load_neither_loses_nor_doubles_nor_reorders() {
    let (near_setup, far_setup) = (setup(), far_end("FAR"));
    let (mut near, mut far) = (near_setup.start(), far_setup.start());
    start_route(&near, &conname(far.address), "BATCHSZ(10)");
    for round in 0..6 {
        set_a_backlog_moving(&near, &far, round);
        if round % 2 == 0 {
            far.kill();
            far = far_setup.start();
        } else {
            near.kill();
            near = near_setup.start();
        }
    }
    await_depth(&near, "X", 0);
    far.load("Q").size(300).drain().assert_exactly(0..6 * ROUND);
}

#[test]
fn an_ha_failover_of_either_end_under_load_neither_loses_nor_doubles_nor_reorders() {
    let half = |name: &str| setup().set(&format!("QMNAME={name}")).queue("Q");
    let pair = |name| Pair::new(|| half(name).option("--ha-detection-ms", 1000));
    let (mut near_pair, mut far_pair) = (pair("NEAR"), pair("FAR"));
    let ((near, mut next_near), (far, mut next_far)) = (near_pair.start(), far_pair.start());
    start_route(&near, &format!("{},{}", conname(next_far.address), conname(far.address)), "");
    set_a_backlog_moving(&near, &far, 0);
    far.kill();
    next_far.wait_until_ready();
    set_a_backlog_moving(&near, &next_far, 1);
    near.kill();
    next_near.wait_until_ready();
    await_depth(&next_near, "X", 0);
    next_far.load("Q").size(300).drain().assert_exactly(0..2 * ROUND);
}

#[test]
fn a_channel_retries_down_its_list_and_the_doctor_sees_the_backlog_grow() {
    let (near_setup, far) = (setup(), far_end("FAR"));
    let near = near_setup.start();
    start_route(&near, &format!("{},{}", conname(reserved_address()), conname(far.address())), "");
    await_status(&near, &["STATUS(RETRYING)", "refused"]);
    assert_fails(&near, "PING CHANNEL(OUT)", "refused");
    assert!(findings(&near, &[]).is_empty());
    put(&near, "R", "one\ntwo\n");
    assert_says(&findings(&near, &[])[0], &["CHANNEL", "RETRYING", "depth of 2, up from 0"]);

    let far = far.start();
    await_status(&near, &["STATUS(RUNNING)", "RQMNAME(FAR)", &conname(far.address), "XQMSGSA(0)"]);
    near.mqsc("STOP CHANNEL(OUT)");
    put(&near, "R", "three\n");
    near.kill();
    let near = near_setup.start();
    assert_shows(&near, "DISPLAY CHSTATUS(OUT) ALL", json!({"STATUS": "STOPPED", "XQMSGSA": 1}));
    assert_eq!(get(&far, "Q"), "one\ntwo\n");

    far.kill();
    near.mqsc(
        "ALTER CHANNEL(OUT) CHLTYPE(SDR) SHORTRTY(2) SHORTTMR(0) LONGRTY(0)\nSTART CHANNEL(OUT)",
    );
    await_status(&near, &["STATUS(STOPPED)", "used up", "XQMSGSA(1)"]);
}

#[test]
fn a_full_queue_is_waited_for_and_nothing_overtakes() {
    let (near, far) = (setup(), far_end("FAR").at_start("ALTER QLOCAL(Q) MAXDEPTH(20)"));
    let (near, far) = (near.start(), far.start());
    define_route(&near, &conname(far.address), "MRRTY(0) MRTMR(20)");
    near.load("R").send(0..300).assert_exactly(0..300);
    near.mqsc("DEFINE QLOCAL(DEAD)\nALTER QMGR DEADQ(DEAD)\nSTART CHANNEL(OUT)");
    await_status(&near, &["STATUS(PAUSED)", "2053", "XQMSGSA(280)"]);
    far.load("Q").receive(300).assert_exactly(0..300);
    await_status(&near, &["STATUS(RUNNING)", "DEADMSGS(0)", "XQMSGSA(0)"]);
}

#[test]
fn only_a_message_of_trigmpri_starts_a_channel() {
    let (near, far) = (setup(), far_end("FAR"));
    let (near, far) = (near.start(), far.start());
    define_route(&near, &conname(far.address), "");
    near.mqsc("ALTER QLOCAL(X) TRIGGER TRIGMPRI(5)");
    put(&near, "R", "ordinary\n");
    // An inactive channel looks at its queue twice a second.
    std::thread::sleep(Duration::from_millis(1200));
    assert_eq!(near.depth("X"), 1);
    near.mqsc("ALTER QREMOTE(R) DEFPRTY(5)");
    put(&near, "R", "urgent\n");
    await_depth(&far, "Q", 2);
}

#[test]
fn a_swing_moves_what_waits_and_what_follows_and_outlasts_a_restart() {
    let (near_setup, spare) = (setup(), far_end("SPARE"));
    let (near, spare) = (near_setup.start(), spare.start());
    start_route(&near, &conname(reserved_address()), "");
    near.mqsc(&format!(
        "DEFINE QLOCAL(Y) USAGE(XMITQ) TRIGGER TRIGDATA(OTHER) INITQ(SYSTEM.CHANNEL.INITQ)\n\
         DEFINE CHANNEL(OTHER) CHLTYPE(SDR) CONNAME('{}') XMITQ(Y)\nDEFINE QLOCAL(PLAIN)",
        conname(spare.address)
    ));
    near.load("R").send(0..2000).assert_exactly(0..2000);
    assert_fails(&near, "SWING QLOCAL(X) TOQLOCAL(PLAIN)", "USAGE(XMITQ)");
    near.mqsc("ZMQSC SWQ QL-X TOQLOCAL-Y");
    assert_fails(&near, "SWING QLOCAL(Y) TOQLOCAL(X)", "circle");
    near.load("R").send(2000..3000).assert_exactly(2000..3000);
    near.kill();
    let near = near_setup.start();
    near.load("R").send(3000..3010).assert_exactly(3000..3010);
    spare.load("Q").receive(3010).assert_exactly(0..3010);

    near.mqsc("SWING QLOCAL(X) TOQLOCAL(' ')");
    put(&near, "R", "stays\n");
    await_status(&near, &["STATUS(RETRYING)", "XQMSGSA(1)"]);
    assert_eq!(spare.depth("Q"), 0);
}

#[test]
fn what_is_in_doubt_goes_to_another_queue_manager_only_when_the_operator_says_so() {
    let (near, far, spare) = (setup(), far_end("FAR"), far_end("SPARE"));
    let (near, far, spare) = (near.start(), far.start(), spare.start());
    start_route(&near, &format!("{},{}", conname(far.address), conname(spare.address)), "");
    await_status(&near, &["STATUS(RUNNING)", "RQMNAME(FAR)"]);
    far.process.signal(rustix::process::Signal::STOP);
    put(&near, "R", "doubtful\n");
    await_status(&near, &["INDOUBT(YES)"]);
    assert_fails(&near, "RESOLVE CHANNEL(OUT) ACTION(BACKOUT)", "in use");
    far.kill();
    await_status(&near, &["STATUS(RETRYING)", "1 messages are in doubt with FAR", "CURMSGS(1)"]);
    assert_fails(&near, "RESOLVE CHANNEL(OUT) ACTION(COMMIT)", "not offered");
    near.mqsc("STOP CHANNEL(OUT)\nRESOLVE CHANNEL(OUT) ACTION(BACKOUT)\nSTART CHANNEL(OUT)");
    await_status(&near, &["STATUS(RUNNING)", "RQMNAME(SPARE)", "XQMSGSA(0)"]);
    assert_eq!(get(&spare, "Q"), "doubtful\n");
}

#[test]
fn a_sender_restored_from_a_backup_loses_nothing_to_its_old_numbers() {
    let (original, far) = (setup(), far_end("FAR"));
    let (near, far, file) = (original.start(), far.start(), original.folder().join("backup"));
    start_route(&near, &conname(far.address), "");
    put(&near, "R", "1\n2\n3\n");
    await_depth(&near, "X", 0);
    near.mqsc("ALTER QLOCAL(X) GET(DISABLED)");
    put(&near, "R", "4\n");
    near.client(&["backup", file.to_str().unwrap()], "").assert_success();
    near.kill();

    let (copy, mut restore) = (setup(), highbar());
    restore.arg("restore").arg(file).arg("--data").arg(copy.data());
    Process::run(restore, "").assert_success();
    let near = copy.start();
    put(&near, "R", "5\n");
    near.mqsc("ALTER QLOCAL(X) GET(ENABLED)");
    await_depth(&near, "X", 0);
    assert_eq!(get(&far, "Q"), "1\n2\n3\n4\n5\n");
}

#[test]
fn tls_and_a_password_admit_a_sender_to_its_receiver() {
    let far = setup().tls().queue("Q").plain_user("link", "s3cret").at_start(
        "DEFINE CHANNEL(OUT) CHLTYPE(RCVR) SSLCIPH(ANY_TLS13) SSLCAUTH(OPTIONAL)\n\
         SET AUTHREC OBJTYPE(QMGR) PRINCIPAL('link') AUTHADD(CONNECT)\n\
         SET AUTHREC OBJTYPE(QUEUE) PROFILE(Q) PRINCIPAL('link') AUTHADD(PUT)",
    );
    let near = setup().argument("--tls-trust").argument(far.certificates().ca().to_str().unwrap());
    let (near, far) = (near.start(), far.start());
    define_route(&near, &conname(far.address), "USERID('link') PASSWORD('s3cret')");
    for (change, cause) in [
        ("DESCR(PLAIN)", "needs TLS"),
        ("SSLCIPH(ANY) SSLPEER('CN=other')", "does not match SSLPEER"),
        ("SSLPEER('CN=localhost') PASSWORD('wrong')", "refused the credentials"),
    ] {
        near.mqsc(&format!("ALTER CHANNEL(OUT) CHLTYPE(SDR) {change}"));
        assert_fails(&near, "PING CHANNEL(OUT)", cause);
    }
    near.mqsc("ALTER CHANNEL(OUT) CHLTYPE(SDR) PASSWORD('s3cret')\nSTART CHANNEL(OUT)");
    near.load("R").size(100_000).send(0..20).assert_exactly(0..20);
    far.load("Q").size(100_000).receive(20).assert_exactly(0..20);
    await_status(&near, &["SSLCIPH(TLS", "SSLPEER(CN=localhost)"]);
    let running = json!({"CHLTYPE": "RCVR", "STATUS": "RUNNING", "MCAUSER": "link", "MSGS": 20});
    assert_shows(&far, "DISPLAY CHSTATUS(OUT) ALL", running);

    far.mqsc("STOP CHANNEL(OUT)");
    await_status(&near, &["STATUS(RETRYING)", "channel OUT is stopped"]);
    assert_shows(&far, "DISPLAY CHSTATUS(OUT)", json!({"STATUS": "STOPPED"}));
    far.mqsc("START CHANNEL(OUT)");
    await_status(&near, &["STATUS(RUNNING)"]);
    let shown = dump(&near) + &reply(&near, "DISPLAY CHANNEL(OUT)").to_string() + &near.stop();
    assert!(shown.contains("USERID('link')") && !shown.contains("s3cret"), "{shown}");
}

#[test]
fn a_long_message_goes_by_way_of_a_third_queue_manager_in_little_memory() {
    const BYTES: u64 = 24 * MIB;
    let roomy = |name: &str| {
        let setup = Setup::new(Host::Linux).set("MQM=128M").set(&format!("QMNAME={name}"));
        let long = "MAXMSGL(104857600)";
        setup.at_start(&format!(
            "ALTER QMGR {long}\nALTER QLOCAL(SYSTEM.DEFAULT.LOCAL.QUEUE) {long}"
        ))
    };
    let (near_setup, hub, far) = (roomy("NEAR"), roomy("HUB"), roomy("FAR").queue("Q"));
    let (near, hub, far) = (near_setup.start(), hub.start(), far.start());
    hub.mqsc(&format!(
        "DEFINE QLOCAL(FAR) USAGE(XMITQ)\n\
         DEFINE CHANNEL(ON) CHLTYPE(SDR) CONNAME('{}') XMITQ(FAR)\nSTART CHANNEL(ON)",
        conname(far.address)
    ));
    define_route(&near, &conname(hub.address), "");
    near.load("R").size(BYTES).send(0..1).assert_exactly(0..1);
    near.stop();
    let near_setup = near_setup.set("MQM=8M");
    let near = near_setup.start();
    let before = near.process.usage().resident_peak_bytes;
    near.mqsc("START CHANNEL(OUT)");
    far.load("Q").size(BYTES).receive(1).assert_exactly(0..1);
    let growth = near.process.usage().resident_peak_bytes - before;
    assert!(growth < BYTES / 2, "the sender grew by {growth} bytes");
}

#[test]
fn an_idle_channel_hangs_up_and_a_silent_far_end_is_given_up() {
    let (near, far) = (setup(), far_end("FAR"));
    let (near, far) = (near.start(), far.start());
    start_route(&near, &conname(far.address), "DISCINT(1) HBINT(1)");
    await_status(&near, &["STATUS(INACTIVE)", "RQMNAME(FAR)"]);
    far.process.signal(rustix::process::Signal::STOP);
    put(&near, "R", "late\n");
    await_status(&near, &["STATUS(RETRYING)", "any sign of the server"]);
    far.process.signal(rustix::process::Signal::CONT);
    await_depth(&near, "X", 0);
    assert_eq!(get(&far, "Q"), "late\n");
}

#[test]
fn a_definition_is_checked_shown_and_dumped() {
    let (first, second) = (setup(), setup());
    let (first, second) = (first.start(), second.start());
    for (operands, cause) in [
        ("CHLTYPE(SDR) XMITQ(X)", "needs a CONNAME"),
        ("CHLTYPE(SDR) XMITQ(X) CONNAME('127.0.0.1:1')", "up to 16 addresses"),
        ("CHLTYPE(SDR) BATCHSZ(0)", "from 1 to 9999"),
        ("CHLTYPE(SDR) MSGEXIT(E)", "not offered"),
        ("CHLTYPE(RCVR) XMITQ(X)", "CHLTYPE(RCVR)"),
    ] {
        assert_fails(&first, &format!("DEFINE CHANNEL(C) {operands}"), cause);
    }
    first.mqsc(
        "ZMQSC DEF CHL-C CHLTYPE-SDR CONNAME-'127.0.0.1(1)' XMITQ-X BATCHSZ-7 TRPTYPE-TCP\n\
         DEFINE CHANNEL(D) CHLTYPE(RCVR) BATCHSZ(7) USEDLQ(NO)",
    );
    assert_fails(&first, "START CHANNEL(C)", "no local queue X");
    assert_fails(&first, "PING CHANNEL(D)", "not SDR");
    second.mqsc(&dump(&first));
    let expected = json!({"CHANNEL": "C", "CONNAME": "127.0.0.1(1)", "BATCHSZ": 7, "SHORTTMR": 1});
    assert_shows(&second, "DISPLAY CHANNEL(*) WHERE(XMITQ EQ X)", expected);
    assert_shows(&second, "DISPLAY CHANNEL(D)", json!({"USEDLQ": "NO"}));
}
