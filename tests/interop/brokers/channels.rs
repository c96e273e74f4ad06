//! Sender channels into other brokers.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use highbar_client::amqp::{Encode, Front, Properties, Section, Value};
use highbar_client::{Connection, Options, Url, message};
use highbar_tests::{Host, MIB, Server, Setup};

use crate::brokers::{ALL, Instance};

const COUNT: u64 = 30_000;
const PATIENCE: Duration = Duration::from_secs(300);

#[track_caller]
fn await_status(server: &Server, is_reached: impl Fn(&str) -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while let shown = server.mqsc("DISPLAY CHSTATUS(OUT) ALL")
        && !is_reached(&shown)
    {
        assert!(Instant::now() < deadline && !shown.contains("STOPPED"), "{shown}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn await_empty(server: &Server) {
    await_status(server, |shown| shown.contains("XQMSGSA(0)"));
}

fn route_to(key: &str) -> (Instance, Setup, Server) {
    let broker = ALL.iter().find(|broker| broker.key == key).unwrap();
    let (broker, setup) = (broker.start(&["A".into(), "B".into()], None), Setup::new(Host::Linux));
    let server = setup.start();
    server.mqsc(&format!(
        "DEFINE QLOCAL(DEAD) MAXMSGL(104857600)\nALTER QMGR DEADQ(DEAD) MAXMSGL(104857600)\n\
         DEFINE QLOCAL(FAR) USAGE(XMITQ) MAXMSGL(104857600)\n\
         DEFINE QREMOTE(A) RNAME(A) RQMNAME(FAR)\nDEFINE QREMOTE(B) RNAME(B) RQMNAME(FAR)\n\
         DEFINE QREMOTE(C) RNAME(C) RQMNAME(FAR)\n\
         DEFINE CHANNEL(OUT) CHLTYPE(SDR) XMITQ(FAR) CONNAME('127.0.0.1({})') +\n\
         USERID('bench') PASSWORD('bench')\nSTART CHANNEL(OUT)",
        broker.port
    ));
    (broker, setup, server)
}

/// Returns them, running and with empty queues, and how many messages came twice.
fn every_message_arrives_across_kill_9_of_either_end(key: &str) -> (Instance, Setup, Server, u64) {
    let (mut broker, setup, mut server) = route_to(key);
    server.load("A").send(0..1000).assert_exactly(0..1000);
    server.load("B").size(3 * MIB).send(0..3).assert_exactly(0..3);
    broker.load("A").receive(1000).assert_exactly(0..1000);
    broker.load("B").size(3 * MIB).receive(3).assert_exactly(0..3);

    server.mqsc("STOP CHANNEL(OUT)");
    server.load("B").send(0..COUNT).assert_exactly(0..COUNT);
    server.mqsc("START CHANNEL(OUT)");
    let await_progress = |server: &Server| {
        let depth = server.depth("FAR");
        await_status(server, |shown| !shown.contains(&format!("XQMSGSA({depth})")));
    };
    await_progress(&server);
    broker.kill();
    await_status(&server, |shown| shown.contains("RETRYING"));
    assert!(server.depth("FAR") > 0, "the broker was killed too late");
    broker.restart();
    await_progress(&server);
    server.kill();
    server = setup.start();
    await_empty(&server);

    // A broker may call a queue drained while it is still reading it in.
    let (mut arrived, mut count, deadline) = (BTreeSet::new(), 0, Instant::now() + PATIENCE);
    while arrived.len() < COUNT as usize {
        let report = broker.load("B").drain();
        assert!(report.corrupt == 0 && Instant::now() < deadline, "{} arrived", arrived.len());
        count += report.count();
        arrived.extend(report.runs.into_iter().flatten());
    }
    assert_eq!(server.depth("DEAD"), 0);
    println!("{key}: {COUNT} messages arrived, and {} came twice", count - COUNT);
    (broker, setup, server, count - COUNT)
}

/// RabbitMQ ends the session over each.
fn odd_messages() -> [Vec<u8>; 3] {
    let mut signed = Properties { user_id: Some(b"other"), ..Properties::default() }.to_bytes();
    Section::Data(b"signed").encode(&mut signed);
    let (plain, strange) = (message::nonpersistent(b"annotated"), [("strange", Value::Int(1))]);
    let annotated = Front::of(&plain, true).unwrap().unwrap().annotated(&plain, "x-", &strange);
    [Properties::default().to_bytes(), signed, annotated]
}

#[test]
fn rabbitmq_gets_every_message_and_what_it_refuses_is_a_dead_letter() {
    let (broker, _setup, server, _) = every_message_arrives_across_kill_9_of_either_end("quorum");
    let mut connection =
        Connection::connect(&Options::new(vec![Url::from(server.address)])).unwrap();
    let sender = connection.sender("A").unwrap();
    for (odd, cause) in odd_messages().iter().zip(["decode-error", "user_id", "annotation_key"]) {
        server.mqsc("STOP CHANNEL(OUT)");
        server.load("A").send(0..200).assert_exactly(0..200);
        connection.put(sender, odd).unwrap();
        server.load("A").send(200..220).assert_exactly(200..220);
        server.mqsc("START CHANNEL(OUT)");
        await_empty(&server);
        let status = server.mqsc("DISPLAY CHSTATUS(OUT) LASTERR");
        assert!(status.contains(cause), "{status}");
        broker.load("A").receive(220).assert_exactly(0..220);
    }

    server.load("C").send(0..2).assert_exactly(0..2);
    server.load("A").size(20 * MIB).send(0..1).assert_exactly(0..1);
    server.load("A").send(0..10).assert_exactly(0..10);
    await_status(&server, |shown| shown.contains("STATUS(PAUSED)") && shown.contains("not-found"));
    assert_eq!([server.depth("FAR"), server.depth("DEAD")], [13, 3]);
    server.mqsc("ALTER CHANNEL(OUT) CHLTYPE(SDR) DESTERR(DEADQ)");
    broker.load("A").receive(10).assert_exactly(0..10);
    assert_eq!(server.depth("DEAD"), 6);
}

#[test]
fn artemis_gets_every_message_once_and_makes_a_queue_for_a_new_name() {
    let (broker, _setup, server, doubled) =
        every_message_arrives_across_kill_9_of_either_end("artemis");
    assert_eq!(doubled, 0);
    server.mqsc("ALTER QREMOTE(C) RNAME('new-name:1')");
    server.load("C").send(0..10).assert_exactly(0..10);
    await_empty(&server);
    broker.load("new-name:1").receive(10).assert_exactly(0..10);
}
