//! Corners of the standard that everyday clients stay out of.

use highbar_amqp::*;
use highbar_client::message;

use crate::peer::*;
use crate::relay::relay;
use crate::start;
use crate::transactions::{accepted_in, coordinated, declare, discharge, within};

fn to_nowhere() -> Vec<u8> {
    let mut message = Properties { to: Some(&"\n".repeat(99)), ..Properties::default() }.to_bytes();
    Section::Data(b"a").encode(&mut message);
    message
}

#[test]
fn a_frame_for_no_link_ends_only_its_session() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a"]);
    let mut peer = Peer::open(&server);
    let frames = [
        Performative::Flow(Flow { handle: Some(7), ..Flow::default() }),
        Performative::Transfer(Transfer { handle: 7, ..Transfer::default() }),
        Performative::Detach(Detach { handle: 7, ..Detach::default() }),
    ];
    for (earlier, frame) in frames.iter().enumerate() {
        peer.attach(receiver(0, source("Q")));
        assert_eq!(peer.drain(0, 1)[0].delivery_count(), u32::from(earlier > 0));
        peer.send(frame);
        assert_error(next_is!(peer, End).error, condition::UNATTACHED_HANDLE, "handle 7");
        peer.send(frame);
        peer.send(&End::default());
        (peer.transfers_received, peer.deliveries_received) = (0, 0);
        peer.begin(0);
        next_is!(peer, Begin);
    }
    peer.close();
}

#[test]
fn an_open_on_another_channel_is_refused() {
    let (_setup, server) = start();
    let mut peer = Peer::connect(&server);
    peer.write(&[&frame::AMQP_PROTOCOL[..], &framed(1, &Open::default())].concat());
    peer.read_header();
    next_is!(peer, Open);
    peer.assert_closed_with(condition::FRAMING_ERROR, "channel 0");
}

#[test]
fn a_transfer_with_an_illegal_field_ends_its_link() {
    let (_setup, server) = start();
    let (mut peer, message) = (Peer::open(&server), message::persistent(b"a"));
    (0..3).for_each(|handle| _ = peer.attach(sender(handle, "Q")));
    let untagged = Transfer { delivery_tag: None, ..peer.first_transfer(0) };
    let second =
        Transfer { rcv_settle_mode: Some(ReceiverSettleMode::Second), ..peer.first_transfer(1) };
    let begun = Transfer { more: true, ..peer.first_transfer(2) };
    peer.send_on(0, &begun, &[]);
    let changed = Transfer { handle: 2, message_format: Some(1), ..Transfer::default() };
    for (transfer, cause) in
        [(untagged, "delivery-tag"), (second, "rcv-settle-mode"), (changed, "message-format")]
    {
        peer.send_on(0, &transfer, &message);
        assert_error(next_is!(peer, Detach).error, condition::INVALID_FIELD, cause);
    }
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn a_relay_names_the_message_that_it_refuses_by_whatever_means_the_sender_understands() {
    let (_setup, server) = start();
    let mut peer = Peer::open_with(&server, 512, WIDE);
    let only_accepted =
        Source { outcomes: Symbols::One("amqp:accepted:list"), ..Source::default() };
    let tag = [7; 32];
    for (handle, source, settled, more) in [
        (0, None, false, false),
        (1, Some(only_accepted), false, false),
        (2, None, true, false),
        // It does not wait for the rest of a message that has ended its link.
        (3, None, true, true),
    ] {
        peer.attach(Attach { source, ..relay(handle) });
        let first =
            Transfer { delivery_tag: Some(&tag), settled, more, ..peer.first_transfer(handle) };
        peer.transfer(first, &to_nowhere(), if handle % 2 == 0 { 1000 } else { 50 });
        let error = match (handle, peer.next().0) {
            (
                0,
                Performative::Disposition(Disposition {
                    state: Some(DeliveryState::Rejected(it)),
                    ..
                }),
            ) => it.error,
            (1.., Performative::Detach(detach)) => detach.error,
            other => panic!("{other:?}"),
        };
        assert_error(error, condition::NOT_FOUND, "2085");
        let info: Vec<_> = error.unwrap().info.unwrap().flatten().collect();
        let reason = (Value::Symbol("highbar:reason"), Value::Uint(2085));
        assert_eq!(info, [(Value::Symbol("delivery-tag"), Value::Binary(&tag)), reason]);
    }
}

#[test]
fn a_presettled_message_that_is_refused_in_a_transaction_fails_the_commit_and_not_the_link() {
    let (_setup, server) = start();
    let mut peer = coordinated(&server);
    peer.attach(relay(0));
    let txn_id = declare(&mut peer);
    let first = Transfer { settled: true, state: within(txn_id), ..peer.first_transfer(0) };
    peer.transfer(first, &to_nowhere(), 50);
    assert_rejected(discharge(&mut peer, txn_id, false), condition::TRANSACTION_ROLLBACK, "2085");
    peer.detach(0);
}

#[test]
fn a_transaction_cannot_accept_a_message_that_went_back_when_the_peer_detached() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a"]);
    let mut peer = coordinated(&server);
    peer.attach(receiver(0, source("Q")));
    let (txn_id, received) = (declare(&mut peer), peer.drain(0, 1).remove(0));
    peer.detach(0);
    peer.settle(received.id, accepted_in(txn_id));
    assert_rejected(
        discharge(&mut peer, txn_id, false),
        condition::TRANSACTION_ROLLBACK,
        "detached",
    );
    assert_eq!(contents(&server, "Q"), ["a:0"]);
    peer.settle(received.id, accepted_in(txn_id));
    peer.close();
}

#[test]
fn a_dynamic_queue_is_made_only_with_the_lifetime_that_was_asked_for() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    let asking = |key, value: &'static [u8]| {
        let properties = [(Symbol(key), Reader::new(value).value().unwrap())].to_bytes();
        let dynamic_node_properties = Reader::new(properties.leak()).read().ok();
        receiver(0, Source { dynamic: true, dynamic_node_properties, ..Source::default() })
    };
    for (key, value, condition) in [
        ("lifetime-policy", &b"\x00\x53\x2d\x45"[..], condition::NOT_IMPLEMENTED),
        ("lifetime-policy", b"\x43", condition::INVALID_FIELD),
        ("supported-dist-modes", b"\x43", condition::INVALID_FIELD),
    ] {
        assert_error(peer.refusal_of(asking(key, value)), condition, &key[..8]);
    }
    assert!(!server.mqsc("DISPLAY QLOCAL(*)").contains("AMQ."));
    let made = peer.attach(asking("lifetime-policy", b"\x00\x53\x2b\x45")).source.unwrap();
    assert!(made.address.unwrap().starts_with("AMQ."));
}

#[test]
fn a_frame_that_is_no_attempt_to_sign_in_gets_no_sasl_outcome() {
    let (_setup, server) = start();
    let mut out_of_place = Vec::new();
    frame::write(&mut out_of_place, frame::Layer::Sasl, 0, &SaslOutcome::default());
    for frame in [&out_of_place[..], b"\0\0\0\x08\x02\x01\0\0"] {
        let mut peer = Peer::connect(&server);
        peer.write(&frame::SASL_PROTOCOL);
        peer.read_header();
        peer.read_frame();
        peer.write(frame);
        peer.assert_hung_up();
    }
}
