//! What each way of settling, or of not settling, does to a message.

use highbar_amqp::*;
use highbar_client::message;
use highbar_tests::{Host, Setup};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::peer::*;
use crate::{start, start_with};

#[test]
fn every_outcome_has_its_effect_in_any_order() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a", "b", "c", "d", "e", "f", "g", "h"]);
    let mut peer = holding(&server, receiver(0, source("Q")), 8);
    peer.dispose(6, 9000, true, Some(ACCEPTED));
    peer.settle(4, modified(true, false));
    peer.settle(1, RELEASED);
    peer.settle(3, modified(false, false));
    peer.settle(2, REJECTED);
    peer.dispose(5, 5, true, None);
    peer.dispose(0, 0, false, Some(DeliveryState::Received(Received::default())));
    peer.assert_quiet();
    assert_eq!(contents(&server, "Q"), ["b:0", "d:0", "e:1", "f:1"]);
    peer.dispose(u32::MAX - 5, 0, true, Some(ACCEPTED));
    peer.close();
    await_depth(&server, "Q", 4);
}

#[test]
fn a_redelivery_changes_only_the_delivery_count() {
    let (_setup, server) = start();
    let mut peer = Peer::open_with(&server, 512, WIDE);
    peer.attach(sender(0, "Q"));
    peer.attach(receiver(1, source("Q")));
    // Long forms and a descriptor by name, which re-encoding would not reproduce.
    let rest = [
        &b"\x00\x53\x73\xd0\0\0\0\x04\0\0\0\0\x00\xa3\x10amqp:data:binary\xb0\0\0\x04\0"[..],
        &[9; 1024],
    ]
    .concat();
    let full = Header {
        durable: true,
        priority: Some(7),
        ttl_ms: None,
        first_acquirer: true,
        delivery_count: 255,
    };
    for header in [None, Some(full)] {
        let sent = [header.map_or(Vec::new(), |it| it.to_bytes()), rest.clone()].concat();
        assert_eq!(peer.put(0, &sent), ACCEPTED);
        let first = peer.drain(1, 1).remove(0);
        assert_eq!(first.bytes, sent);
        peer.settle(first.id, modified(true, false));
        let second = peer.drain(1, 1).remove(0);
        let header = header.unwrap_or_default();
        let header =
            Header { first_acquirer: false, delivery_count: header.delivery_count + 1, ..header };
        assert_eq!(second.bytes, [header.to_bytes(), rest.clone()].concat());
        peer.settle(second.id, ACCEPTED);
    }
}

#[test]
fn a_settlement_that_has_been_answered_survives_a_crash() {
    let (setup, mut server) = start();
    fill(&server, "Q", &["a", "b", "c", "d", "e"]);
    for way in 0..4 {
        let attach =
            Attach { rcv_settle_mode: ReceiverSettleMode::Second, ..receiver(0, source("Q")) };
        let mut peer = holding(&server, attach, 1);
        peer.dispose(0, 0, way > 0, Some(ACCEPTED));
        match way {
            0 => assert!(matches!(
                next_is!(peer, Disposition),
                Disposition { role: Role::Sender, first: 0, settled: true, .. }
            )),
            1 => peer.detach(0),
            2 => {
                peer.send(&End::default());
                next_is!(peer, End);
            }
            _ => peer.close(),
        }
        server.kill();
        server = setup.start();
        assert_eq!(server.depth("Q"), 4 - way);
    }
}

#[test]
fn only_a_durable_message_survives_a_restart() {
    let (setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "Q"));
    for sent in [
        Section::Data(b"bare").to_bytes(),
        message::nonpersistent(b"no"),
        message::persistent(b"yes"),
    ] {
        assert_eq!(peer.put(0, &sent), ACCEPTED);
    }
    assert_eq!(contents(&server, "Q"), ["bare:0", "no:0", "yes:0"]);
    server.kill();
    assert_eq!(contents(&setup.start(), "Q"), ["yes:0"]);
}

#[test]
fn presettled_messages_need_no_answer_either_way() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "Q"));
    let first = Transfer { settled: true, ..peer.first_transfer(0) };
    peer.transfer(first, &message::persistent(b"a"), 5);
    peer.detach(0);
    peer.attach(Attach { snd_settle_mode: SenderSettleMode::Settled, ..receiver(0, source("Q")) });
    let received = peer.drain(0, 2);
    assert!(received.len() == 1 && received[0].settled);
    peer.vanish();
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn a_browser_sees_each_message_once_and_takes_none() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a", "b"]);
    let mut peer = holding(
        &server,
        receiver(0, Source { distribution_mode: Some(Symbol("copy")), ..source("Q") }),
        2,
    );
    peer.dispose(0, 1, true, Some(ACCEPTED));
    fill(&server, "Q", &["c"]);
    assert_eq!(peer.drain(0, 5).iter().map(Message::text).collect::<Vec<_>>(), ["c"]);
    assert_eq!(contents(&server, "Q"), ["a:0", "b:0", "c:0"]);
}

#[test]
fn a_refused_put_carries_its_reason_code() {
    let setup = Setup::new(Host::Linux).at_start("DEFINE QLOCAL(SMALL) MAXDEPTH(1) MAXMSGL(100)");
    let (_setup, server) = start_with(setup);
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "SMALL"));
    assert_rejected(
        peer.put(0, &message::persistent(&[0; 101])),
        condition::MESSAGE_SIZE_EXCEEDED,
        "2030",
    );
    assert_eq!(peer.put(0, &message::persistent(&[b'a'; 100])), ACCEPTED);
    assert_rejected(
        peer.put(0, &message::persistent(b"b")),
        condition::RESOURCE_LIMIT_EXCEEDED,
        "2053",
    );
    let first = Transfer { settled: true, ..peer.first_transfer(0) };
    peer.transfer(first, &message::persistent(b"c"), 100);
    assert_error(next_is!(peer, Detach).error, condition::RESOURCE_LIMIT_EXCEEDED, "2053");
    assert_eq!(contents(&server, "SMALL"), ["a".repeat(100) + ":0"]);
}

#[test]
fn a_clean_stop_confirms_exactly_what_it_keeps() {
    let (setup, server) = start();
    let mut idle = Peer::open(&server);
    let producer = server.load("Q").start_sending(0..10_000_000);
    while server.depth("Q") == 0 {}
    server.stop();
    assert_error(next_is!(idle, Close).error, condition::CONNECTION_FORCED, "stopping");
    let report = producer.finish();
    assert!(report.error.contains(condition::CONNECTION_FORCED), "{report:?}");
    setup.start().load("Q").drain().assert_exactly(0..report.count());
}

#[test]
fn a_failed_volume_confirms_nothing_and_clients_are_told() {
    let (setup, server) = start();
    let (mut producer, mut idle) = (Peer::open(&server), Peer::open(&server));
    producer.attach(sender(0, "Q"));
    idle.attach(sender(0, "R"));
    assert_eq!(producer.put(0, &message::persistent(b"a")), ACCEPTED);
    let no_more_writes = Rlimit { current: Some(0), maximum: Some(0) };
    prlimit(Pid::from_raw(server.process.id() as i32), Resource::Fsize, no_more_writes).unwrap();
    let first = producer.first_transfer(0);
    producer.transfer(first, &message::persistent(b"b"), 100);
    producer.assert_closed_with(condition::INTERNAL_ERROR, "in doubt");
    idle.assert_closed_with(condition::INTERNAL_ERROR, "2102");
    assert_eq!(server.depth("Q"), 1, "commands still work");
    drop(server);
    assert_eq!(contents(&setup.start(), "Q"), ["a:0"]);
}
