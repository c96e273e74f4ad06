//! Bad input gets an error that names the cause, and costs nothing else.

use std::io::Write;

use highbar_amqp::frame::{self, Layer};
use highbar_amqp::*;
use highbar_client::message;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::peer::*;
use crate::start;

#[test]
fn a_malformed_message_is_rejected_and_the_link_goes_on() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "Q"));
    let too_deep = [&b"\x00\x53\x77"[..], &b"\x00\x40".repeat(101), b"\x40"].concat();
    for (bytes, cause) in [
        (&b""[..], "no sections"),
        (b"plain text", "wrong type"),
        (b"\x00\x53\x75\xa0\x09short", "cut short"),
        (b"\x00\x53\x77\xa1\x02\xc3\x28", "UTF-8"),
        (b"\x00\x53\x77\xf0\0\0\0\x05\xff\xff\xff\xff\x40", "zero-width"),
        (b"\x00\x53\x70\xc0\x02\x01\x43", "header.durable"),
        (&too_deep, "nested more than 100 deep"),
    ] {
        for part_bytes in [1000, 3] {
            assert_rejected(
                peer.put_with(0, bytes, None, part_bytes),
                condition::DECODE_ERROR,
                cause,
            );
        }
    }
    let batch = Transfer { message_format: Some(0x8001_3700), ..peer.first_transfer(0) };
    peer.transfer(batch, &message::persistent(b"a"), 100);
    assert_rejected(
        next_is!(peer, Disposition).state.unwrap(),
        condition::NOT_IMPLEMENTED,
        "message formats",
    );
    assert_eq!(peer.put(0, &message::persistent(b"good")), ACCEPTED);
    assert_eq!(contents(&server, "Q"), ["good:0"]);
}

#[test]
fn a_bad_frame_closes_the_connection_with_the_cause() {
    let (_setup, mut server) = start();
    fill(&server, "Q", &["a"]);
    let cases = [
        (b"\0\0\0\x04\x02\0\0\0".to_vec(), condition::FRAMING_ERROR, "size, data offset or type"),
        (
            b"\0\x01\0\x01\x02\0\0\0".to_vec(),
            condition::FRAMING_ERROR,
            "65537 bytes is over the limit of 65536",
        ),
        (b"\0\0\0\x08\x02\x01\0\0".to_vec(), condition::FRAMING_ERROR, "SASL"),
        (
            b"\0\0\0\x0c\x02\0\0\0\x00\x53\x14\x45".to_vec(),
            condition::DECODE_ERROR,
            "transfer.handle",
        ),
        (framed(0, &Accepted {}), condition::DECODE_ERROR, "descriptor"),
        (framed(0, &Open::default()), condition::ILLEGAL_STATE, "already open"),
        (framed(0, &Begin::default()), condition::ILLEGAL_STATE, "already has a session"),
        (framed(5, &End::default()), condition::ILLEGAL_STATE, "channel 5 has no session"),
        (framed(0, &Transfer::default()), condition::ILLEGAL_STATE, "a receiver sent a transfer"),
        (framed(0, &sender(0, "Q")), condition::HANDLE_IN_USE, "handle 0"),
    ];
    for (bytes, condition, cause) in &cases {
        let mut peer = Peer::open(&server);
        peer.attach(receiver(0, source("Q")));
        assert_eq!(peer.drain(0, 1).len(), 1);
        peer.write(bytes);
        peer.assert_closed_with(condition, cause);
    }
    assert_eq!(contents(&server, "Q"), ["a:1"]);
    assert!(server.process.wait_for("AMQP0001W").contains("data offset"));
}

#[test]
fn a_transfer_out_of_turn_ends_only_its_link() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "Q"));
    peer.attach(sender(1, "Q"));
    peer.send_on(0, &Transfer::default(), &message::persistent(b"a"));
    assert_error(next_is!(peer, Detach).error, condition::INVALID_FIELD, "no delivery-id");
    for _ in 0..2 {
        let first = Transfer { more: true, ..peer.first_transfer(1) };
        peer.transfer(first, &message::persistent(b"b"), 100);
    }
    assert_error(
        next_is!(peer, Detach).error,
        condition::ILLEGAL_STATE,
        "before the last one ended",
    );
    peer.close();
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn another_protocol_is_told_which_one_we_speak() {
    let (_setup, server) = start();
    for greeting in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"AMQP\0\0\x09\x01", b"AMQP\x02\x01\0\0"] {
        let mut peer = Peer::connect(&server);
        peer.write(greeting);
        assert_eq!(peer.read_header(), frame::SASL_PROTOCOL);
        peer.vanish();
    }
}

#[test]
fn an_impossible_open_or_attach_is_refused() {
    let (_setup, server) = start();
    let greet = |open| Peer::greet(&server, open);
    greet(Open { max_frame_size: 511, ..Open::default() })
        .assert_closed_with(condition::INVALID_FIELD, "at least 512");
    greet(Open { idle_time_out_ms: 1, ..Open::default() })
        .assert_closed_with(condition::INVALID_FIELD, "at least 100 ms");
    let mut peer = Peer::open_with(&server, 512, WIDE);
    peer.send(&Attach { name: &"n".repeat(600), ..sender(0, "Q") });
    peer.assert_closed_with(condition::FRAME_SIZE_TOO_SMALL, "max-frame-size");
}

/// Frames that are each well formed, with few enough handles and IDs that they often make sense.
fn random_frame(random: &mut ChaCha8Rng, out: &mut Vec<u8>) {
    let mut below = |bound: u32| random.next_u32() % bound;
    let (handle, small, flag, rare) = (below(4), below(6), below(2) == 0, below(8) == 0);
    let txn_id = &u64::from(below(3)).to_be_bytes();
    let failed =
        Modified { delivery_failed: flag, undeliverable_here: rare, ..Modified::default() };
    let outcome = [None, ACCEPTED.outcome(), Some(Outcome::Modified(failed))][below(3) as usize];
    let transactional = DeliveryState::Transactional(TransactionalState { txn_id, outcome });
    let state = if below(4) == 0 { Some(transactional) } else { outcome.map(Into::into) };
    let (mut payload, start) = (Vec::new(), out.len());
    let performative = match below(16) {
        0..=6 => {
            let handle = [1, 2, 3][below(3) as usize];
            match handle {
                1 => payload = message::persistent(b"m"),
                2 if flag => Section::encode_value(&Declare::default(), &mut payload),
                2 => Section::encode_value(&Discharge { txn_id, fail: rare }, &mut payload),
                _ => Section::encode_value(&"DISPLAY QLOCAL(Q)", &mut payload),
            }
            let (delivery_id, state) = (Some(below(2)), state.filter(|_| handle == 1));
            let (more, settled, aborted) = (below(8) == 0, below(16) == 0, below(16) == 0);
            Performative::Transfer(Transfer {
                handle,
                delivery_id,
                more,
                settled,
                aborted,
                state,
                ..Transfer::default()
            })
        }
        7..=10 => Performative::Flow(Flow {
            incoming_window: [0, 3, u32::MAX][below(3) as usize],
            handle: Some(below(5)),
            link_credit: Some([0, small, u32::MAX][below(3) as usize]),
            delivery_count: rare.then_some(u32::MAX - small),
            drain: flag,
            ..Flow::default()
        }),
        11..=14 => Performative::Disposition(Disposition {
            role: Role::Receiver,
            first: small,
            last: Some(below(8)),
            settled: flag,
            state,
            batchable: false,
        }),
        _ => Performative::Detach(Detach { handle, ..Detach::default() }),
    };
    frame::write(out, Layer::Amqp, 0, &performative);
    out.extend(payload);
    frame::finish(out, start);
    if below(100) == 0 {
        let at = start + below((out.len() - start) as u32) as usize;
        out[at] = below(256) as u8;
    }
}

#[test]
fn random_conversations_harm_nothing() {
    let (_setup, server) = start();
    fill(&server, "R", &["bystander"]);
    let coordinator = Some(TargetKind::Coordinator(Coordinator::default()));
    let links = [
        receiver(0, source("Q")),
        sender(1, "Q"),
        Attach { target: coordinator, ..sender(2, "") },
        sender(3, "$admin"),
        receiver(4, source("$admin")),
    ];
    for seed in 0..400 {
        println!("seed {seed}");
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut peer = Peer::open(&server);
        let mut bytes: Vec<u8> = links.iter().flat_map(|attach| framed(0, attach)).collect();
        for _ in 0..12 {
            (0..5).for_each(|_| random_frame(&mut random, &mut bytes));
            peer.stream.write_all(&std::mem::take(&mut bytes)).unwrap();
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        peer.vanish();
    }
    assert_eq!(contents(&server, "R"), ["bystander:0"]);
    let mut connection = connect(&server);
    let receiver = connection.receiver("Q").unwrap();
    let available = connection.fetch(receiver, 10_000).unwrap().len() as u64;
    assert_eq!(available, server.depth("Q"), "nothing is left locked");
    server.stop();
}
