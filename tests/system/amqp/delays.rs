//! The annotations that delay a message, and what operators see of it meanwhile.

use std::time::{Duration, Instant};

use highbar_amqp::*;

use crate::peer::*;
use crate::start;

const DELAY: &str = "x-opt-delivery-delay";
const TIME: &str = "x-opt-delivery-time";

fn annotated(key: &str, value: Value<'_>, text: &str) -> Vec<u8> {
    let map = [(Symbol(key), value)].to_bytes();
    let annotations = Section::MessageAnnotations(Reader::new(&map).read().unwrap());
    [annotations.to_bytes(), Section::Data(text.as_bytes()).to_bytes()].concat()
}

#[test]
fn a_message_is_held_until_its_time_and_a_bad_time_is_refused() {
    let (setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "Q"));
    for (key, value) in [
        (TIME, Value::String("soon")),
        (TIME, Value::Long(i64::MAX)),
        (DELAY, Value::Boolean(true)),
        (DELAY, Value::Timestamp(5)),
        (DELAY, Value::Ulong(u64::MAX)),
    ] {
        assert_rejected(peer.put(0, &annotated(key, value, "bad")), condition::INVALID_FIELD, key);
    }
    let started = Instant::now();
    for (key, value, text) in [
        (DELAY, Value::Int(3_600_000), "far"),
        (TIME, Value::Long(now_ms() + 3_600_000), "far"),
        ("x-opt-scheduled-enqueue-time", Value::Timestamp(now_ms() + 3_600_000), "far"),
        (TIME, Value::Long(1), "past"),
        (DELAY, Value::Long(300), "near"),
    ] {
        assert_eq!(peer.put(0, &annotated(key, value, text)), ACCEPTED);
    }
    let got = server.client(&["get", "Q", "--count", "2", "--wait", "30"], "");
    assert!(got.assert_success().starts_with("past\nnear\n"));
    assert!(started.elapsed() >= Duration::from_millis(300));
    assert_eq!((server.depth("Q"), server.number("DISPLAY QSTATUS(Q) DELAYED", "DELAYED")), (0, 3));

    let file = setup.folder().join("file");
    server.client(&["unload", "Q", file.to_str().unwrap()], "").assert_refusal("3 delayed");
}
