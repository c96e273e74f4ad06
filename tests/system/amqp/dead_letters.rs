//! No outcome destroys a message.

use highbar_amqp::*;
use highbar_client::message;
use highbar_tests::{Host, Setup};

use crate::peer::*;
use crate::{start, start_with};

const DEAD: &str = "SYSTEM.DEAD.LETTER.QUEUE";

#[test]
fn a_rejected_message_is_kept_counted_and_announced_on_default_settings() {
    let (_setup, mut server) = start();
    assert!(server.mqsc("DISPLAY QMGR DEADQ").contains(DEAD));
    fill(&server, "Q", &["order"; 200]);
    let mut peer = holding(&server, receiver(0, source("Q")), 200);
    let error = Some(Error::new("app:bad-order", "no such tea"));
    for id in 0..200 {
        peer.settle(id, DeliveryState::Rejected(Rejected { error }));
    }
    await_depth(&server, DEAD, 200);
    assert_eq!(
        (server.depth("Q"), server.number("DISPLAY QSTATUS(Q) DEADMSGS", "DEADMSGS")),
        (0, 200)
    );
    let line = server.process.wait_for("HBAR0407W");
    assert!(line.contains(&format!("from Q to {DEAD}")) && line.contains("no such tea"), "{line}");
}

#[test]
fn a_rejection_goes_to_the_backout_queue_and_then_to_the_dead_letter_queue_and_stays() {
    let setup = Setup::new(Host::Linux).at_start("DEFINE QLOCAL(JOBS) BOQNAME(R)");
    let (_setup, mut server) = start_with(setup);
    // It is made again when it is needed.
    server.mqsc(&format!("DELETE QLOCAL({DEAD})\nALTER QMGR DEADQ(MISSING)"));
    fill(&server, "JOBS", &["order"]);
    for queue in ["JOBS", "R", DEAD] {
        let mut peer = Peer::open(&server);
        peer.attach(receiver(0, source(queue)));
        peer.grant(0, 1, false);
        assert_eq!(peer.receive().text(), "order");
        peer.settle(0, REJECTED);
        peer.close();
        if queue != DEAD {
            await_depth(&server, queue, 0);
        }
    }
    server.process.wait_for("HBAR0405W");
    assert_eq!(server.depth(DEAD), 1);
}

#[test]
fn a_dead_letter_does_not_expire_by_either_field() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(1, "Q"));
    peer.attach(receiver(0, source("Q")));
    let expiry = Timestamp(now_ms() + 3_600_000);
    let properties = Properties { subject: Some("tea"), ..Properties::default() };
    let sent = [
        Header { durable: true, ttl_ms: Some(7_200_000), ..Header::default() }.to_bytes(),
        Properties { absolute_expiry_time: Some(expiry), ..properties }.to_bytes(),
        Section::Data(b"order").to_bytes(),
    ];
    assert_eq!(peer.put(1, &sent.concat()), ACCEPTED);
    assert_eq!(peer.drain(0, 1).len(), 1);
    peer.settle(0, REJECTED);
    await_depth(&server, DEAD, 1);

    let mut reader = Peer::open(&server);
    reader.attach(receiver(0, source(DEAD)));
    let letter = reader.drain(0, 1).remove(0).bytes;
    assert_eq!(message::header(&letter).unwrap(), Header { durable: true, ..Header::default() });
    assert_eq!(Sections::new(&letter).properties().unwrap(), properties);
    let front = Front::of(&letter, true).unwrap().unwrap();
    let Some(Value::Timestamp(was_ms)) = front.annotation("x-opt-mq-dead-expiry-time") else {
        panic!("{front:?}")
    };
    assert!((0..60_000).contains(&(was_ms - expiry.0)));
}

#[test]
fn poison_that_a_full_volume_cannot_move_does_not_hold_up_the_rest() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=32M").set("MAXQ=64");
    let (_setup, server) = start_with(setup.at_start("DEFINE QLOCAL(JOBS) BOTHRESH(3)"));
    let (poison, good) = ("p".repeat(100_000), message::persistent(&[b'g'; 100_000]));
    fill(&server, "JOBS", &[&poison, &poison]);
    let mut peer = Peer::open(&server);
    peer.attach(sender(1, "JOBS"));
    while peer.put(1, &good) == ACCEPTED {}
    peer.attach(receiver(0, source("JOBS")));
    let (mut good_count, mut poison_count) = (0, 0);
    while good_count < 100 {
        peer.grant(0, 1, false);
        let message = peer.receive();
        let is_poison = message.text() == poison;
        *(if is_poison { &mut poison_count } else { &mut good_count }) += 1;
        peer.settle(message.id, if is_poison { modified(true, false) } else { ACCEPTED });
        assert!(poison_count < 50, "it spins");
    }
}
