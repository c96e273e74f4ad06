//! Producers that number their messages. The simulator's scenarios cut the power under them.

use highbar_amqp::*;
use highbar_client::message;
use highbar_tests::{Host, Server, Setup};

use crate::peer::*;
use crate::relay::relay;
use crate::selectors::with_properties;
use crate::transactions::{accepted_in, coordinated, declare, discharge, within};
use crate::{start, start_with};

const ADDRESS: &str = "Q?producer=till-1";

fn numbered(number: i64, text: &str) -> Vec<u8> {
    with_properties(&[("highbar_sequence", Value::Long(number))], text)
}

/// With the message as it should be stored.
fn annotated(number: u64, to: &str) -> (Vec<u8>, Vec<u8>) {
    let mut bare = Properties { to: Some(to), ..Properties::default() }.to_bytes();
    Section::Data(number.to_string().as_bytes()).encode(&mut bare);
    let annotation = [("x-opt-highbar-sequence", Value::Ulong(number))];
    (Front::of(&bare, true).unwrap().unwrap().annotated(&bare, "x-", &annotation), bare)
}

fn producer(server: &Server, address: &str) -> Peer {
    let mut peer = coordinated(server);
    peer.attach(sender(0, address));
    peer
}

#[test]
fn a_number_is_stored_once_even_after_its_message_is_taken_and_the_server_killed() {
    let (setup, server) = start();
    let mut peer = producer(&server, ADDRESS);
    for (number, text, part_bytes) in
        [(2, "a", 1000), (2, "again", 3), (0, "b", 3), (0, "again", 1000)]
    {
        assert_eq!(peer.put_with(0, &numbered(number, text), None, part_bytes), ACCEPTED);
    }
    assert_eq!(server.client(&["get", "Q"], "").assert_success(), "a\nb\n");
    server.kill();

    let server = setup.start();
    for address in [ADDRESS, "Q?producer=other", "Q", "R?producer=till-1"] {
        let mut peer = producer(&server, address);
        for number in [0, 1] {
            assert_eq!(peer.put(0, &numbered(number, &number.to_string())), ACCEPTED);
        }
    }
    assert_eq!(contents(&server, "Q"), ["1:0", "0:0", "1:0", "0:0", "1:0"]);
    assert_eq!(contents(&server, "R"), ["0:0", "1:0"]);
    assert!(!server.mqsc("DISPLAY QUEUE(*)").contains("DUPLICATES"));
}

#[test]
fn a_refused_message_keeps_its_number_and_a_duplicate_needs_no_room() {
    let (_setup, server) = start();
    server.mqsc("ALTER QLOCAL(Q) MAXDEPTH(1)");
    let mut peer = producer(&server, ADDRESS);
    assert_eq!(peer.put(0, &numbered(0, "a")), ACCEPTED);
    assert_rejected(peer.put(0, &numbered(1, "b")), condition::RESOURCE_LIMIT_EXCEEDED, "2053");
    assert_eq!(peer.put(0, &numbered(0, "a")), ACCEPTED);
    server.mqsc("ALTER QLOCAL(Q) MAXDEPTH(9)");
    assert_eq!([peer.put(0, &numbered(2, "c")), peer.put(0, &numbered(1, "b"))], [ACCEPTED; 2]);
    assert_eq!(contents(&server, "Q"), ["a:0", "c:0", "b:0"]);
}

#[test]
fn what_cannot_be_told_apart_is_refused() {
    let (_setup, server) = start();
    let mut peer = producer(&server, ADDRESS);
    let wrong = [Value::Long(-1), Value::Ulong(1 << 63), Value::String("1")];
    let wrong = wrong.map(|number| with_properties(&[("highbar_sequence", number)], "a"));
    for message in wrong.into_iter().chain([message::persistent(b"a")]) {
        assert_rejected(peer.put(0, &message), condition::PRECONDITION_FAILED, "needs an integer");
    }
    for number in (0..=64).step_by(2) {
        assert_eq!(peer.put(0, &numbered(number, "a")), ACCEPTED);
    }
    assert_rejected(peer.put(0, &numbered(0, "a")), condition::PRECONDITION_FAILED, "too old");
    for number in [1, 2, i64::MAX, i64::MAX] {
        assert_eq!(peer.put(0, &numbered(number, "a")), ACCEPTED);
    }
    assert_eq!(server.depth("Q"), 35);
    for address in ["Q?producer=", "Q?producer=a b", "Q?colour=red"] {
        assert_error(peer.refusal_of(sender(1, address)), condition::INVALID_FIELD, "?producer=");
    }
}

#[test]
fn numbers_in_a_transaction_count_only_if_it_commits() {
    let (_setup, server) = start();
    let send = |peer: &mut Peer, numbers: &[i64], text| {
        let txn_id = declare(peer);
        for number in numbers {
            let message = numbered(*number, text);
            assert_eq!(peer.put_with(0, &message, within(txn_id), 1000), accepted_in(txn_id));
        }
        txn_id
    };
    let (mut peer, mut twin) = (producer(&server, ADDRESS), producer(&server, ADDRESS));
    let slow = send(&mut twin, &[1, 5], "overtaken");
    for (numbers, text, fail) in
        [(&[0, 1][..], "rolled back", true), (&[0, 1, 1], "a", false), (&[0, 1, 2], "b", false)]
    {
        let txn_id = send(&mut peer, numbers, text);
        assert_eq!(discharge(&mut peer, txn_id, fail), ACCEPTED);
    }
    let outcome = discharge(&mut twin, slow, false);
    assert_rejected(outcome, condition::TRANSACTION_ROLLBACK, "sequence numbers");
    assert_eq!(contents(&server, "Q"), ["a:0", "a:0", "b:0"]);
}

#[test]
fn a_relay_has_a_series_for_each_address_or_one_for_all_and_the_annotation_is_not_stored() {
    let setup = Setup::new(Host::Linux).at_start("DEFINE QLOCAL(FAR) USAGE(XMITQ) REPLACE");
    let (_setup, server) =
        start_with(setup.at_start("DEFINE QREMOTE(X) RNAME(Y) RQMNAME(FAR) REPLACE"));
    let mut peer = producer(&server, "?producer=channel");
    peer.attach(relay(1));
    let for_all = [(0, 7, "Q"), (0, 7, "R"), (0, 8, "X")];
    let for_each = [(1, 7, ADDRESS), (1, 7, ADDRESS), (1, 7, "R?producer=till-1")];
    for (handle, number, to) in for_all.into_iter().chain(for_each) {
        assert_eq!(peer.put_with(handle, &annotated(number, to).0, None, 5), ACCEPTED);
    }
    let stored = |queue| {
        let mut peer = Peer::open(&server);
        peer.attach(receiver(0, source(queue)));
        peer.drain(0, 9).into_iter().map(|message| message.bytes).collect::<Vec<_>>()
    };
    assert_eq!(stored("Q"), [annotated(7, "Q").1, annotated(7, ADDRESS).1]);
    assert_eq!(stored("R"), [annotated(7, "R?producer=till-1").1]);
    let [bound] = &stored("FAR")[..] else { panic!("one message is expected") };
    let front = Front::of(bound, true).unwrap().unwrap();
    let annotations = ["x-opt-mq-remote-queue", "x-opt-highbar-sequence"];
    assert_eq!(annotations.map(|key| front.annotation(key)), [Some(Value::String("Y")), None]);
}

#[test]
fn dropped_duplicates_and_forgotten_series_are_counted_and_shown() {
    let (_setup, mut server) = start();
    let mut peer = producer(&server, ADDRESS);
    (0..3).for_each(|_| assert_eq!(peer.put(0, &numbered(0, "a")), ACCEPTED));
    assert_eq!(server.number("DISPLAY QSTATUS(Q) DUPMSGS", "DUPMSGS"), 2);
    assert!(server.process.wait_for("HBAR0408W").contains("till-1"));

    let mut peer = Peer::open(&server);
    peer.attach(relay(0));
    for till in 0..4096 {
        assert_eq!(peer.put(0, &annotated(0, &format!("R?producer={till}")).0), ACCEPTED);
    }
    server.wait_until_shown("DISPLAY QMSTATUS DUPFORGT", "DUPFORGT(1)");
}
