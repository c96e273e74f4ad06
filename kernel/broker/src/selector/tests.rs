use alloc::string::String;
use alloc::vec::Vec;
use core::cell::Cell;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use highbar_amqp::{Encode, Header, Properties, Reader, Section, Timestamp, Value};

use super::{Id, Message, NESTING_MAX, SELECTOR_BYTES_MAX, Selector};
use crate::message::id;
use crate::message::window::{WINDOW_BYTES, WORK_PER_TURN};

fn parse(text: &str) -> Selector {
    Selector::parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).unwrap()
}

fn message(properties: Properties<'_>, application_properties: &[u8]) -> Vec<u8> {
    let mut message = Header { durable: true, delivery_count: 1, ..Header::default() }.to_bytes();
    properties.encode(&mut message);
    let map = Reader::new(application_properties).read().unwrap();
    Section::ApplicationProperties(map).encode(&mut message);
    Section::Data(b"body").encode(&mut message);
    message
}

/// For a message that is all in memory.
fn selects_whole(selector: &Selector, bytes: &[u8], delivery_count: u32) -> bool {
    let (length, work) = (bytes.len() as u32, &Cell::new(0));
    let read = &|_, _, _: &mut _, _: &_| unreachable!("all of it is here");
    let message = Message { start: bytes, length, read, delivery_count, work };
    let mut judging = pin!(selector.judge(&message));
    loop {
        if let Poll::Ready(verdict) = judging.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            return verdict == Ok(true);
        }
        work.set(0);
    }
}

/// With only the message's first 32 bytes at hand, and the rest read a little at a time. Also
/// returns how many turns that took.
fn selects_in_pieces(text: &str, bytes: &[u8]) -> (bool, usize) {
    let read = &|offset: u32, max: usize, into: &mut Vec<u8>, _: &_| {
        let rest = &bytes[offset as usize..];
        let part = &rest[..rest.len().min(max).min(1001)];
        into.extend_from_slice(part);
        assert!(into.capacity() <= WINDOW_BYTES);
        Poll::Ready(Ok(part.len()))
    };
    let (selector, length, work) = (parse(text), bytes.len() as u32, &Cell::new(0));
    let message = Message { start: &bytes[..32], length, read, delivery_count: 0, work };
    let mut judging = pin!(selector.judge(&message));
    let turn = |turns| {
        let polled = judging.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        assert!(work.take() <= WORK_PER_TURN + 2 * WINDOW_BYTES);
        if let Poll::Ready(verdict) = polled { Some((verdict.unwrap(), turns)) } else { None }
    };
    (1..).find_map(turn).unwrap()
}

/// Tells false from unknown by asking for the opposite too.
fn truth(text: &str) -> Option<bool> {
    let properties = [
        ("colour", Value::String("red")),
        ("odd name", Value::Symbol("it's 100%_é")),
        ("größe", Value::Byte(-3)),
        ("n", Value::Int(7)),
        ("huge", Value::Ulong(u64::MAX)),
        ("price", Value::Float(0.1)),
        ("nan", Value::Double(f64::NAN)),
        ("yes", Value::Boolean(true)),
        ("bytes", Value::Binary(b"red")),
        ("nothing", Value::Null),
    ]
    .to_bytes();
    let message = message(
        Properties {
            message_id: Value::String("plain"),
            correlation_id: Value::Binary(&[10, 255]),
            subject: Some("order"),
            creation_time: Some(Timestamp(1000)),
            group_sequence: Some(u32::MAX),
            user_id: Some(b"app"),
            ..Properties::default()
        },
        &properties,
    );
    let selects = |text: &str| selects_whole(&parse(text), &message, 2);
    let (is_true, is_false) = (selects(text), selects(&format!("NOT ({text})")));
    assert!(!(is_true && is_false));
    (is_true || is_false).then_some(is_true)
}

#[track_caller]
fn assert_all(expected: Option<bool>, lines: &str) {
    for text in lines.split([';', '\n']).filter(|text| !text.trim().is_empty()) {
        assert_eq!(truth(text), expected, "{text}");
    }
}

#[test]
fn what_holds_is_true() {
    assert_all(
        Some(true),
        r#"colour = 'red'; 'blue' <> colour; colour in ('a', 'red'); colour NOT IN ('Red')
        n = 7.0; n > 6 AND n >= 7 AND n < 8 AND n <= 7; größe = -3; -größe = +3; n--1 = 8
        1 + 2 * 3 = n; (1 + 2) * 3 = 9; 10 - 2 - 1 = n; n / 2 = 3; n / 2. = 3.5; n % 4 = 3
        n = 0x7 AND 010 = 8 AND n = 7L AND 7E0 = n AND .7e+1 = n AND 0xE-7 = n AND 7d = n
        0xFFFFFFFFFFFFFFFF = -1; -9223372036854775808 < 0; huge > 9223372036854775807
        price = 0.1f; price <> 0.1; nan <> nan; 1 / 0.0 > huge
        n BETWEEN 7 AND 7; n NOT BETWEEN 8 AND 9; n BETWEEN 1 AND 9 AND yes
        yes; yes = TRUE; yes <> false; NOT n = 8; TRUE OR FALSE AND FALSE; (n = 7) = yes
        "odd name" LIKE 'it''s 100\%\__' ESCAPE '\'; colour LIKE '%e%'; colour NOT LIKE 'r_'
        absent IS NULL; nothing IS NULL; Colour IS NULL; bytes IS NOT NULL
        absent = 1 OR yes; n NOT BETWEEN absent AND 6"#,
    );
}

#[test]
fn unlike_types_compare_as_false() {
    assert_all(
        Some(false),
        "n = '7'; n <> '7'; colour > n; colour >= colour; yes = 1; bytes = 'red'; bytes = bytes
        n LIKE '7'; n IN ('7'); colour BETWEEN 1 AND 2; colour NOT BETWEEN 1 AND 2; nan = nan
        n NOT LIKE '8'; n NOT IN ('8'); yes NOT IN ('a'); bytes NOT LIKE 'a'; bytes NOT IN ('a')
        yes NOT BETWEEN 2 AND 3; n NOT BETWEEN colour AND colour; JMSPriority NOT IN ('a')
        absent = 1 AND FALSE; n BETWEEN absent AND 6",
    );
}

#[test]
fn what_is_absent_is_unknown() {
    assert_all(
        None,
        "absent; absent = 1; absent <> 1; absent = absent; absent + 1 = 1; colour + 1 = 1; n / 0 = 0
        absent IN ('a'); absent NOT IN ('a'); absent LIKE '%'; absent NOT LIKE '%'
        absent BETWEEN 1 AND 2; absent AND yes; absent OR FALSE; NOT absent; JMSXGroupID = 'a'
        huge * huge * huge > 0",
    );
}

#[test]
fn header_fields_read_as_they_do_in_jms() {
    assert_all(
        Some(true),
        "JMSDeliveryMode = 'PERSISTENT'; JMSPriority = 4; JMSType = 'order'; JMSTimestamp = 1000
        JMSExpiration = 0; JMSRedelivered; JMSXDeliveryCount = 4; JMSXGroupSeq = -1
        JMSXUserID = 'app'; JMSReplyTo IS NULL; JMSMessageID = 'plain'; JMSMessageID <> 'other'
        JMSMessageID = 'ID:AMQP_NO_PREFIX:plain'; JMSMessageID LIKE 'ID:%:plain'
        JMSCorrelationID IN ('a', 'ID:AMQP_BINARY:0aff'); JMSCorrelationID LIKE '%:0AFF'",
    );
}

#[test]
fn an_id_is_found_by_its_own_spelling() {
    let strings = ["plain", "ID:1", "ID:AMQP_ULONG:7", "ID:AMQP_OTHER:7"].map(Value::String);
    for id in
        strings.into_iter().chain([Value::Ulong(7), Value::Binary(&[]), Value::Uuid([171; 16])])
    {
        for needs_prefix in [false, true] {
            assert_eq!(Id::parse(&id::spelling(id, needs_prefix).unwrap()).value(), id);
        }
    }
    let spelt = id::spelling(Value::Uuid([171; 16]), true).unwrap();
    assert_eq!(spelt, "ID:AMQP_UUID:abababab-abab-abab-abab-abababababab");
}

#[test]
fn only_an_id_that_every_match_has_narrows_the_search() {
    let both =
        parse("(n = 1 AND 'ID:AMQP_ULONG:7' = JMSMessageID) and JMSCorrelationID IN ('a', 'b')");
    assert_eq!(both.required_ids(), [&[Value::Ulong(7)][..], &["a", "b"].map(Value::String)]);
    for text in ["JMSMessageID = 'a' OR n = 1", "JMSMessageID <> 'a'", "NOT JMSMessageID = 'a'"] {
        assert_eq!(parse(text).required_ids(), [[], []], "{text}");
    }
}

#[test]
fn a_bad_selector_is_refused_with_the_position_and_the_cause() {
    for (text, position, cause) in [
        ("é = 'red", 5, "not closed"),
        ("a = ", 5, "a name or a value"),
        ("a = 1 b", 7, "an operator or the end"),
        ("(a = 1", 7, "or )"),
        ("a != 1", 3, "<>"),
        ("a ? 1", 3, "no meaning"),
        ("a = NULL", 5, "IS"),
        ("a > 'b'", 5, "a number"),
        ("1 + 1", 1, "a condition"),
        ("a AND 'b'", 7, "a condition"),
        ("a NOT 1", 7, "BETWEEN, IN or LIKE"),
        ("a IN (1)", 7, "a string"),
        ("a BETWEEN 1 OR 2", 13, "AND"),
        ("a LIKE 'b' ESCAPE 'cd'", 19, "one character"),
        ("a LIKE 'b!' ESCAPE '!'", 8, "ends in its escape"),
        ("a = 9223372036854775808", 5, "out of range"),
        ("a = 09", 5, "malformed"),
        ("a = 1e999", 5, "out of range"),
        (&"(".repeat(5000), NESTING_MAX + 2, "32 deep"),
        (&"-".repeat(5000), NESTING_MAX + 2, "32 deep"),
        (&"NOT ".repeat(2000), 4 * NESTING_MAX + 5, "32 deep"),
        (&"a".repeat(SELECTOR_BYTES_MAX + 1), SELECTOR_BYTES_MAX + 1, "10,240 bytes"),
    ] {
        let error = Selector::parse(text).err().unwrap();
        assert!(error.position == position && error.cause.contains(cause), "{text}: {error}");
    }
    assert!(Selector::parse(" \t").unwrap().is_none());
}

#[test]
fn like_agrees_with_trying_every_way() {
    fn tries(pattern: &[char], text: &[char]) -> bool {
        match (pattern, text) {
            (['%', rest @ ..], _) => (0..=text.len()).any(|taken| tries(rest, &text[taken..])),
            ([wanted, rest @ ..], [found, after @ ..]) => {
                ['_', *found].contains(wanted) && tries(rest, after)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }
    let words = |letters: &str| {
        let mut words = Vec::from([String::new()]);
        for shorter in 0.. {
            let Some(word) = words.get(shorter).filter(|it| it.chars().count() < 4).cloned() else {
                break;
            };
            words.extend(letters.chars().map(|letter| format!("{word}{letter}")));
        }
        words
    };
    let letters = |word: &str| Vec::from_iter(word.chars());
    let of_text = |text: String| {
        (message(Properties::default(), &[("p", Value::String(&text))].to_bytes()), text)
    };
    let texts = Vec::from_iter(words("aéè").into_iter().map(of_text));
    for pattern in words("aé%_") {
        let selector = parse(&format!("p LIKE '{pattern}'"));
        for (message, text) in &texts {
            let expected = tries(&letters(&pattern), &letters(text));
            assert_eq!(selects_whole(&selector, message, 0), expected, "{text} LIKE {pattern}");
        }
    }
}

#[test]
fn long_chains_need_no_stack() {
    assert_eq!(truth(&format!("{}1 = 4001", "1+".repeat(4000))), Some(true));
}

#[test]
fn long_properties_are_seen_through_a_window_and_costly_matches_take_turns() {
    let long = format!("{}needle{}", "é".repeat(300_000), "a".repeat(20_000));
    let other = format!("{}b", &long[..long.len() - 1]);
    let described = Reader::new(b"\x00\x00\x53\x01\x53\x02\xa1\x01x").value().unwrap();
    let properties = [
        (&*"k".repeat(20_000), Value::Int(1)),
        ("long", Value::String(&long)),
        ("described", described),
        ("same", Value::String(&long)),
        ("other", Value::String(&other)),
        ("short", Value::String("red")),
        ("last", Value::Int(7)),
    ];
    let message = message(Properties::default(), &properties.to_bytes());
    for text in [
        "last = 7 AND short IN ('blue', 'red') AND absent IS NULL AND described IS NOT NULL",
        "long = same AND long <> other AND long <> short AND long NOT IN ('é')",
        "long LIKE '_é%é_eedle%a' AND long NOT LIKE '%needle' AND other LIKE '%ab'",
    ] {
        assert!(selects_in_pieces(text, &message).0, "{text}");
        assert!(!selects_in_pieces(&format!("NOT ({text})"), &message).0, "{text}");
    }
    let (is_selected, turns) =
        selects_in_pieces(&format!("other LIKE '%{}b'", "a".repeat(300)), &message);
    assert!(is_selected && turns > 20, "{turns} turns");
}

#[test]
fn and_or_and_not_mean_the_same_at_every_depth() {
    for (core, mut expected) in
        [("colour = 'red'", Some(true)), ("colour = 'blue'", Some(false)), ("absent = 1", None)]
    {
        let mut text = String::from(core);
        for _ in 0..6 {
            text = format!("1 = 2 OR 1 = 1 AND NOT ({text})");
            expected = expected.map(|truth| !truth);
            assert_eq!(truth(&text), expected, "{text}");
        }
    }
}
