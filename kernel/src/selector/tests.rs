use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_amqp::{Encode, Head, Header, Properties, Reader, Timestamp, Value};

use super::{Id, NESTING_MAX, Pattern, SELECTOR_BYTES_MAX, Selector, WORK_MAX, id};

fn parse(text: &str) -> Selector {
    Selector::parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).unwrap()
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
    let head = Head {
        header: Header { durable: true, delivery_count: 1, ..Header::default() },
        properties: Properties {
            message_id: Value::String("plain"),
            correlation_id: Value::Binary(&[10, 255]),
            subject: Some("order"),
            creation_time: Some(Timestamp(1000)),
            group_sequence: Some(u32::MAX),
            user_id: Some(b"app"),
            ..Properties::default()
        },
        application_properties: Reader::new(&properties).read().unwrap(),
    };
    let selects = |text: &str| parse(text).judge(&head, 2).is_selected;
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
    fn tries(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'%', rest @ ..], _) => (0..=text.len()).any(|taken| tries(rest, &text[taken..])),
            ([wanted, rest @ ..], [found, after @ ..]) => {
                [b'_', *found].contains(wanted) && tries(rest, after)
            }
            _ => pattern.is_empty() && text.is_empty(),
        }
    }
    let words = |letters: &str| {
        let mut words = Vec::from([String::new()]);
        for shorter in 0.. {
            let Some(word) = words.get(shorter).filter(|it| it.len() < 5).cloned() else { break };
            words.extend(letters.chars().map(|letter| format!("{word}{letter}")));
        }
        words
    };
    let texts = words("ab");
    for pattern in words("ab%_") {
        let compiled = Pattern::new(&pattern, None).unwrap();
        for text in &texts {
            let expected = tries(pattern.as_bytes(), text.as_bytes());
            assert_eq!(compiled.matches(text, &mut 0), expected, "{text} LIKE {pattern}");
        }
    }
}

#[test]
fn long_chains_need_no_stack_and_costly_matches_are_given_up() {
    assert_eq!(truth(&format!("{}1 = 4001", "1+".repeat(4000))), Some(true));
    let subject = "a".repeat(100_000);
    let properties = Properties { subject: Some(&subject), ..Properties::default() };
    let selector = parse(&format!("JMSType NOT LIKE '%{}b'", "a".repeat(5000)));
    let verdict = selector.judge(&Head { properties, ..Head::default() }, 0);
    assert_eq!((verdict.is_selected, verdict.work), (false, WORK_MAX));
}
