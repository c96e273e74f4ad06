//! Links, credit, drain, windows and multi-frame transfers.

use highbar_amqp::frame::{self, Layer};
use highbar_amqp::*;
use highbar_client::message;
use highbar_tests::{Host, Setup};

use crate::peer::*;
use crate::{start, start_with};

fn patterned(bytes: usize) -> Vec<u8> {
    message::persistent(&(0..bytes).map(|index| (index % 251) as u8).collect::<Vec<_>>())
}

#[test]
fn a_drain_of_an_empty_queue_is_always_answered() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(receiver(0, source("Q")));
    for credit in [0, 1, 1000] {
        (0..1000).for_each(|_| assert!(peer.drain(0, credit).is_empty()));
    }
    peer.window = 0;
    assert!(peer.drain(0, 1).is_empty(), "a closed window holds back only transfers");
}

#[test]
fn a_swept_queue_never_looks_empty_to_a_drain() {
    let (setup, server) = start_with(Setup::new(Host::Linux).set("MQM=8M"));
    server.load("Q").size(7168).send(0..4000).assert_exactly(0..4000);
    server.stop();
    let server = setup.start();
    let mut peer = Peer::open(&server);
    peer.attach(receiver(0, source("Q")));
    let mut next_number = 0_u64;
    for credit in [1; 1000].into_iter().chain([1000; 3]) {
        let messages = peer.drain(0, credit);
        assert_eq!(messages.len(), credit as usize);
        for received in &messages {
            assert_eq!(message::body(&received.bytes).unwrap()[..8], next_number.to_ne_bytes());
            next_number += 1;
        }
        peer.dispose(messages[0].id, messages[0].id + credit - 1, true, Some(ACCEPTED));
    }
    assert!(peer.drain(0, 1).is_empty());
}

#[test]
fn messages_either_side_of_the_frame_size_come_back_whole() {
    let (_setup, server) = start();
    for frame_bytes in [512, 65_536] {
        let mut peer = Peer::open_with(&server, frame_bytes as u32, WIDE);
        peer.attach(sender(0, "Q"));
        peer.attach(receiver(1, source("Q")));
        for bytes in (frame_bytes - 70..frame_bytes + 2).chain([0, 4 << 20]) {
            let sent = patterned(bytes);
            assert_eq!(peer.put_with(0, &sent, None, frame_bytes - 40), ACCEPTED);
            let received = peer.drain(1, 2);
            assert!(received.len() == 1 && received[0].bytes == sent, "{bytes} in {frame_bytes}");
            peer.settle(received[0].id, ACCEPTED);
        }
        peer.close();
    }
}

#[test]
fn a_message_may_come_a_byte_at_a_time_and_between_the_frames_of_another() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "Q"));
    peer.attach(sender(1, "Q"));
    let first = Transfer { more: true, ..peer.first_transfer(0) };
    peer.transfer(first, &message::persistent(b"slow"), 1);
    assert_eq!(peer.put(1, &message::persistent(b"quick")), ACCEPTED);
    let mut last = Vec::new();
    frame::write(&mut last, Layer::Amqp, 0, &Transfer::default());
    last.chunks(1).for_each(|byte| peer.write(byte));
    assert_eq!(next_is!(peer, Disposition).first, 0);
    assert_eq!(contents(&server, "Q"), ["quick:0", "slow:0"]);
}

#[test]
fn an_aborted_transfer_leaves_nothing_behind() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "Q"));
    let large = patterned(3 << 20);
    // Together these are several times MQM.
    for _ in 0..80 {
        let first = Transfer { more: true, ..peer.first_transfer(0) };
        peer.transfer(first, &large, 60_000);
        peer.send(&Transfer { aborted: true, ..Transfer::default() });
    }
    let whole = Transfer { aborted: true, ..peer.first_transfer(0) };
    peer.send_on(0, &whole, &message::persistent(b"aborted"));
    assert_eq!(peer.put(0, &message::persistent(b"kept")), ACCEPTED);
    assert_eq!(contents(&server, "Q"), ["kept:0"]);
}

#[test]
fn the_peers_session_window_and_credit_are_respected() {
    let (_setup, server) = start();
    fill(&server, "Q", &[&"a".repeat(1200), "b", "c"]);
    let mut peer = Peer::open_with(&server, 512, 2);
    peer.attach(receiver(0, source("Q")));
    peer.grant(0, 2, false);
    assert!(next_is!(peer, Transfer).more && next_is!(peer, Transfer).more);
    peer.window = 0;
    peer.assert_quiet();
    peer.window = 100;
    peer.send(&peer.session_flow());
    assert!(!next_is!(peer, Transfer).more);
    assert_eq!(peer.receive().text(), "b");
    peer.assert_quiet();

    peer.send(&Flow { handle: Some(0), echo: true, ..peer.session_flow() });
    let state = next_is!(peer, Flow);
    assert_eq!(
        (state.delivery_count, state.link_credit, state.next_outgoing_id),
        (Some(2), Some(0), 4)
    );
}

#[test]
fn a_waiting_receiver_gets_a_message_as_soon_as_it_is_put() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(receiver(0, source("Q")));
    peer.grant(0, 1, false);
    peer.assert_quiet();
    fill(&server, "Q", &["a"]);
    assert_eq!(peer.receive().text(), "a");
}

#[test]
fn a_busy_link_does_not_starve_another_on_its_connection() {
    let (_setup, server) = start();
    server.load("Q").size(7168).send(0..3000).assert_exactly(0..3000);
    fill(&server, "R", &["r"]);
    let mut peer = Peer::open(&server);
    peer.attach(receiver(0, source("Q")));
    peer.attach(receiver(1, source("R")));
    peer.window = 0;
    peer.grant(0, 3000, false);
    peer.grant(1, 1, false);
    peer.window = WIDE;
    peer.send(&peer.session_flow());
    assert!((0..100).any(|_| next_is!(peer, Transfer).handle == 1));
}

#[test]
fn a_message_over_the_receivers_limit_ends_the_link_and_stays() {
    let (_setup, server) = start();
    let text = "a".repeat(200);
    fill(&server, "Q", &[&text]);
    let mut peer = Peer::open(&server);
    peer.attach(Attach { max_message_size: 100, ..receiver(0, source("Q")) });
    peer.grant(0, 1, false);
    assert_error(
        next_is!(peer, Detach).error,
        condition::MESSAGE_SIZE_EXCEEDED,
        "max-message-size of 100",
    );
    assert_eq!(contents(&server, "Q"), [format!("{text}:0")]);
}

#[test]
fn an_address_is_a_queue_and_everything_else_is_refused_by_name() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    let to = |target| Attach { target: Some(TargetKind::Node(target)), ..sender(0, "") };
    let named = |capability| Target {
        address: Some("Q"),
        capabilities: Symbols::One(capability),
        ..Target::default()
    };
    let filter = [(Symbol("jms-selector"), "colour = 'red'")].to_bytes();
    let filter = Reader::new(&filter).read().ok();

    assert_error(peer.refusal_of(sender(0, "q")), condition::NOT_FOUND, "2085");
    assert_error(peer.refusal_of(receiver(0, source("NO\nPE"))), condition::NOT_FOUND, "'NO\\nPE'");
    for (attach, name) in [
        (to(named("topic")), "topics"),
        (receiver(0, source("topic://prices")), "topics"),
        (
            receiver(0, Source { filter, ..source("Q") }),
            "filters other than selectors are not offered: 'jms-selector'",
        ),
        (receiver(0, Source { distribution_mode: Some(Symbol("fan")), ..source("Q") }), "'fan'"),
    ] {
        assert_error(peer.refusal_of(attach), condition::NOT_IMPLEMENTED, name);
    }
    assert_eq!(peer.attach(to(named("queue"))).target, Some(TargetKind::Node(named("queue"))));
    assert_eq!(peer.put(0, &message::persistent(b"a")), ACCEPTED);
}

#[test]
fn a_handle_and_a_channel_can_be_used_again_without_waiting() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "Q"));
    let first = peer.first_transfer(0);
    peer.transfer(first, &message::persistent(b"a"), 100);
    peer.send(&Detach::default());
    peer.send(&receiver(0, source("R")));
    peer.send(&End::default());
    peer.begin(0);
    assert_eq!(next_is!(peer, Disposition).state, Some(ACCEPTED));
    assert!(!next_is!(peer, Detach).closed);
    next_is!(peer, Attach);
    next_is!(peer, End);
    next_is!(peer, Begin);
}

#[test]
fn an_idle_peer_gets_heartbeats() {
    let (_setup, server) = start();
    let mut peer = Peer::greet(&server, Open { idle_time_out_ms: 100, ..Open::default() });
    (0..3).for_each(|_| assert_eq!(peer.read_header(), frame::HEARTBEAT));
}

#[test]
fn sasl_plain_may_wait_for_a_challenge_and_other_mechanisms_fail() {
    let (_setup, server) = start();
    let exchange = |peer: &mut Peer, sasl: Sasl<'_>| {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, Layer::Sasl, 0, &sasl);
        peer.write(&bytes);
        peer.read_frame().decode::<Sasl>().unwrap().0
    };
    let begin = |mechanism| {
        let mut peer = Peer::connect(&server);
        peer.write(&frame::SASL_PROTOCOL);
        assert_eq!(peer.read_header(), frame::SASL_PROTOCOL);
        let mechanisms = Symbols::Slice(&["ANONYMOUS", "PLAIN"]);
        assert_eq!(
            peer.read_frame().decode::<SaslMechanisms>().unwrap().0,
            SaslMechanisms { mechanisms }
        );
        let init = SaslInit { mechanism: Symbol(mechanism), ..SaslInit::default() };
        (exchange(&mut peer, Sasl::Init(init)), peer)
    };
    let outcome = |code| Sasl::Outcome(SaslOutcome { code, additional_data: None });
    assert_eq!(begin("GSSAPI").0, outcome(1));
    for (response, code) in [(&b"\0ann\0secret"[..], 0), (b"ann", 1)] {
        let (challenge, mut peer) = begin("PLAIN");
        assert_eq!(challenge, Sasl::Challenge(SaslChallenge::default()));
        assert_eq!(exchange(&mut peer, Sasl::Response(SaslResponse { response })), outcome(code));
    }
}
