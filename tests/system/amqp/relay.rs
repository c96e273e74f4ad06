//! Links without an address, whose messages each name their queue.

use std::thread::sleep;
use std::time::{Duration, Instant};

use highbar_amqp::*;
use highbar_tests::{Host, Setup};

use crate::peer::*;
use crate::transactions::{accepted_in, coordinated, declare, discharge, within};
use crate::{start, start_with};

pub fn relay(handle: u32) -> Attach<'static> {
    Attach { target: Some(TargetKind::Node(Target::default())), ..sender(handle, "") }
}

pub fn addressed(to: Option<&str>, text: &str) -> Vec<u8> {
    let mut message = Header { durable: true, ..Header::default() }.to_bytes();
    Properties { to, ..Properties::default() }.encode(&mut message);
    Section::Data(text.as_bytes()).encode(&mut message);
    message
}

#[test]
fn each_message_goes_to_the_queue_that_it_names_however_it_is_framed() {
    let names: Vec<_> = (0..20).map(|number| format!("Q{number}")).collect();
    let (_setup, server) =
        start_with(names.iter().fold(Setup::new(Host::Linux), |setup, name| setup.queue(name)));
    let mut peer = Peer::open(&server);
    peer.attach(relay(0));
    for (text, part_bytes) in [("whole", 1000), ("in parts", 3)] {
        for name in &names {
            let message = addressed(Some(name), &format!("{name} {text}"));
            assert_eq!(peer.put_with(0, &message, None, part_bytes), ACCEPTED);
        }
    }
    for name in &names {
        let expected = [format!("{name} whole:0"), format!("{name} in parts:0")];
        assert_eq!(contents(&server, name), expected);
    }
}

#[test]
fn a_bad_address_refuses_only_its_own_message() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(relay(0));
    let mut for_a_topic = Vec::new();
    let annotations = [(Symbol("x-opt-jms-dest"), Value::Byte(1))].to_bytes();
    Section::MessageAnnotations(Reader::new(&annotations).read().unwrap()).encode(&mut for_a_topic);
    Properties { to: Some("Q"), ..Properties::default() }.encode(&mut for_a_topic);
    for (message, condition, cause) in [
        (addressed(None, "a"), condition::PRECONDITION_FAILED, "`to`"),
        (addressed(Some("NOPE"), "a"), condition::NOT_FOUND, "'NOPE'"),
        (addressed(Some("$admin"), "a"), condition::NOT_FOUND, "2085"),
        (addressed(Some("topic://Q"), "a"), condition::NOT_IMPLEMENTED, "topics"),
        (for_a_topic, condition::NOT_IMPLEMENTED, "topics"),
    ] {
        for part_bytes in [1000, 3] {
            assert_rejected(peer.put_with(0, &message, None, part_bytes), condition, cause);
        }
    }
    assert_eq!(peer.put(0, &addressed(Some("Q"), "b")), ACCEPTED);
    assert_eq!(contents(&server, "Q"), ["b:0"]);
}

#[test]
fn relayed_messages_commit_and_roll_back_together() {
    let (_setup, server) = start();
    let mut peer = coordinated(&server);
    peer.attach(relay(0));
    for (text, fail) in [("rolled back", true), ("committed", false)] {
        let txn_id = declare(&mut peer);
        for queue in ["Q", "R"] {
            let message = addressed(Some(queue), text);
            assert_eq!(peer.put_with(0, &message, within(txn_id), 9), accepted_in(txn_id));
        }
        assert!(contents(&server, "Q").is_empty());
        assert_eq!(discharge(&mut peer, txn_id, fail), ACCEPTED);
    }
    assert_eq!([contents(&server, "Q"), contents(&server, "R")], [["committed:0"]; 2]);
}

#[test]
fn an_idle_relay_lets_go_of_its_queues() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(relay(0));
    let message = addressed(Some("Q"), "a");
    assert_eq!(peer.put(0, &message), ACCEPTED);
    let began = Instant::now();
    while !server.client(&["mqsc"], "DELETE QLOCAL(Q) PURGE").status.success() {
        assert!(began.elapsed() < PATIENCE, "the queue is still open");
        sleep(Duration::from_millis(500));
    }
    assert_rejected(peer.put(0, &message), condition::NOT_FOUND, "2085");
}
