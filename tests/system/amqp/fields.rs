//! Each field of a message or a link that asks for something is honoured, or refused by name.

use highbar_amqp::*;
use highbar_client::message;
use highbar_tests::{Host, Server, Setup};

use crate::peer::*;
use crate::{start, start_with};

const EMPTY_HEADER: &[u8] = b"\x00\x53\x70\x45";

fn both_ways(server: &Server, queue: &str) -> Peer {
    let mut peer = Peer::open(server);
    peer.attach(receiver(0, source(queue)));
    peer.attach(sender(1, queue));
    peer
}

fn with_body(front: &[u8], text: &str) -> Vec<u8> {
    [front, &Section::Data(text.as_bytes()).to_bytes()].concat()
}

fn map_of(key: &str, value: Value<'_>) -> Map<'static> {
    Reader::new([(Symbol(key), value)].to_bytes().leak()).read().unwrap()
}

#[test]
fn a_message_that_says_nothing_of_durability_follows_defpsist() {
    let setup = Setup::new(Host::Linux).at_start("DEFINE QLOCAL(KEPT) DEFPSIST(YES)");
    let (setup, server) = start_with(setup);
    let mut peer = both_ways(&server, "KEPT");
    let jms = Section::MessageAnnotations(map_of("x-opt-jms-msg-type", Value::Byte(3)));
    for sent in [
        with_body(&[], "no header"),
        with_body(EMPTY_HEADER, "no field"),
        message::nonpersistent(b"false"),
        with_body(&jms.to_bytes(), "NON_PERSISTENT"),
    ] {
        assert_eq!(peer.put(1, &sent), ACCEPTED);
    }
    server.kill();
    let kept = both_ways(&setup.start(), "KEPT").drain(0, 5);
    let kept = kept.iter().map(|it| (it.text(), message::header(&it.bytes).unwrap().durable));
    assert_eq!(Vec::from_iter(kept), [("no header".into(), true), ("no field".into(), true)]);
}

#[test]
fn the_earlier_of_the_two_expiry_fields_counts_and_ttl_is_reduced_by_the_wait() {
    let (_setup, server) = start();
    let mut peer = both_ways(&server, "Q");
    for (ttl_ms, expiry_ms, text) in [
        (None, now_ms() - 1, "past"),
        (Some(3_600_000), now_ms() + 20, "absolute"),
        (Some(20), now_ms() + 3_600_000, "ttl"),
        (Some(3_600_000), 0, "live"),
    ] {
        let absolute_expiry_time = Some(Timestamp(expiry_ms));
        let front = [
            Header { ttl_ms, ..Header::default() }.to_bytes(),
            Properties { absolute_expiry_time, ..Properties::default() }.to_bytes(),
        ];
        assert_eq!(peer.put(1, &with_body(&front.concat(), text)), ACCEPTED);
    }
    await_depth(&server, "Q", 1);
    let live = peer.drain(0, 5).remove(0);
    assert_eq!(live.text(), "live");
    assert!((1..=3_599_980).contains(&message::header(&live.bytes).unwrap().ttl_ms.unwrap()));
}

#[test]
fn a_message_that_expires_in_the_prefetch_is_dropped_when_it_is_declined() {
    let setup = Setup::new(Host::Linux).at_start("DEFINE QLOCAL(TICKS) BOTHRESH(1) BOQNAME(R)");
    let (_setup, server) = start_with(setup);
    let mut peer = both_ways(&server, "TICKS");
    let sent = message::data(Header { ttl_ms: Some(1500), ..Header::default() }, b"tick");
    assert_eq!(peer.put(1, &sent), ACCEPTED);
    assert_eq!(peer.drain(0, 1).len(), 1);
    std::thread::sleep(std::time::Duration::from_millis(1600));
    peer.settle(0, modified(true, true));
    peer.assert_quiet();
    assert_eq!(
        (server.number("DISPLAY QSTATUS(TICKS) EXPIRED", "EXPIRED"), server.depth("R")),
        (1, 0)
    );
}

#[test]
fn first_acquirer_is_true_only_once_and_delivery_annotations_go_no_further() {
    let (_setup, server) = start();
    let mut peer = both_ways(&server, "Q");
    let header = |first_acquirer| Header { first_acquirer, ..Header::default() }.to_bytes();
    let hop = Section::DeliveryAnnotations(map_of("x-opt-hop", Value::Uint(1))).to_bytes();
    assert_eq!(peer.put(1, &with_body(&[header(true), hop].concat(), "a")), ACCEPTED);
    for is_first in [true, false] {
        let message = peer.drain(0, 1).remove(0);
        assert_eq!(message.bytes, with_body(&header(is_first), "a"));
        peer.settle(message.id, RELEASED);
    }
}

#[test]
fn a_sender_that_asks_for_settle_mode_second_is_told_first_and_gets_settled_outcomes() {
    let (_setup, server) = start();
    let (mut peer, rcv_settle_mode) = (Peer::open(&server), ReceiverSettleMode::Second);
    let answer = peer.attach(Attach { rcv_settle_mode, ..sender(0, "Q") });
    assert_eq!(answer.rcv_settle_mode, ReceiverSettleMode::First);
    let first = Transfer { rcv_settle_mode: Some(rcv_settle_mode), ..peer.first_transfer(0) };
    peer.transfer(first, &message::persistent(b"a"), 100);
    let outcome = next_is!(peer, Disposition);
    assert_eq!((outcome.settled, outcome.state), (true, Some(ACCEPTED)));
}

#[test]
fn a_group_id_or_a_consumers_priority_is_honoured_unless_it_is_malformed() {
    let (_setup, server) = start();
    let mut peer = both_ways(&server, "Q");
    // Properties whose eleventh field is the `uint` 0.
    let numbered = [&b"\x00\x53\x73\xc0\x0c\x0b"[..], &[0x40; 10], &[0x43]].concat();
    assert_rejected(peer.put(1, &with_body(&numbered, "a")), condition::INVALID_FIELD, "group-id");
    assert_eq!(server.depth("Q"), 0);

    let with = |handle, address, priority| Attach {
        properties: Some(map_of("priority", priority)),
        ..receiver(handle, source(address))
    };
    peer.attach(with(2, "Q?consumer-priority=-5", Value::Byte(5)));
    assert!(server.mqsc("DISPLAY QSTATUS(Q) TYPE(HANDLE) CONSPRTY").contains("CONSPRTY(5)"));
    for attach in [
        with(3, "Q", Value::String("5")),
        with(4, "Q", Value::Long(1 << 31)),
        with(5, "Q?consumer-priority=high", Value::Null),
    ] {
        assert_error(peer.refusal_of(attach), condition::INVALID_FIELD, "priority");
    }
}

#[test]
fn what_is_not_offered_is_refused_by_name() {
    let (_setup, server) = start();
    let mut peer = both_ways(&server, "Q");
    assert_eq!(peer.put(1, &message::persistent(b"a")), ACCEPTED);

    assert_eq!(peer.drain(0, 5).len(), 1);
    let message_annotations = Some(map_of("x-opt-why", Value::Uint(1)));
    peer.settle(
        0,
        DeliveryState::Modified(Modified { message_annotations, ..Modified::default() }),
    );
    assert_error(next_is!(peer, Detach).error, condition::NOT_IMPLEMENTED, "message-annotations");
    assert_eq!(contents(&server, "Q"), ["a:0"]);
}
