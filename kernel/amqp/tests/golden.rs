//! Literal bytes, worked out from the standard, and Qpid Proton's.

use highbar_amqp::frame::{self, Frame, Layer};
use highbar_amqp::*;

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

fn fault_of(message: &str) -> String {
    Scanner::default().check(&hex(message)).unwrap_err().to_string()
}

#[test]
fn primitives_take_their_shortest_form() {
    let cases = [
        (Value::Null, "40"),
        (Value::Boolean(true), "41"),
        (Value::Ubyte(200), "50 c8"),
        (Value::Ushort(0x1234), "60 1234"),
        (Value::Uint(0), "43"),
        (Value::Uint(255), "52 ff"),
        (Value::Uint(256), "70 00000100"),
        (Value::Ulong(0), "44"),
        (Value::Ulong(1 << 32), "80 0000000100000000"),
        (Value::Byte(-1), "51 ff"),
        (Value::Short(-2), "61 fffe"),
        (Value::Int(-128), "54 80"),
        (Value::Int(128), "71 00000080"),
        (Value::Long(-129), "81 ffffffffffffff7f"),
        (Value::Float(1.0), "72 3f800000"),
        (Value::Double(-2.0), "82 c000000000000000"),
        (Value::Char(0x20ac), "73 000020ac"),
        (Value::Timestamp(1_311_704_463_521), "83 0000013167adb8a1"),
        (Value::Binary(&[0, 1]), "a0 02 0001"),
        (Value::String("é"), "a1 02 c3a9"),
        (Value::Symbol("q"), "a3 01 71"),
        (Value::List(List::default()), "45"),
        (Value::Map(Map::default()), "c1 01 00"),
    ];
    for (value, bytes) in cases {
        assert_eq!(value.to_bytes(), hex(bytes), "{value:?}");
        assert_eq!(Reader::new(&hex(bytes)).value(), Ok(value));
    }
}

#[test]
fn performatives_match_the_standard() {
    let accepted = Some(DeliveryState::Accepted(Accepted {}));
    let target =
        Target { address: Some("Q"), capabilities: Symbols::One("queue"), ..Target::default() };
    let cases = [
        (
            Performative::Open(Open { container_id: "c", max_frame_size: 512, ..Open::default() }),
            "005310 c00a03 a10163 40 7000000200",
        ),
        (
            Performative::Attach(Attach {
                name: "n",
                target: Some(TargetKind::Node(target)),
                ..Attach::default()
            }),
            "005312 c02107 a1016e 43 42 40 40 40 005329 c01307 a10151 4040404040 e00801a3057175657565",
        ),
        (
            Performative::Transfer(Transfer {
                handle: 1,
                delivery_id: Some(0),
                delivery_tag: Some(&[7]),
                more: true,
                ..Transfer::default()
            }),
            "005314 c00a06 5201 43 a00107 40 40 41",
        ),
        (
            Performative::Disposition(Disposition {
                role: Role::Receiver,
                first: 1,
                last: Some(300),
                settled: true,
                state: accepted,
                batchable: false,
            }),
            "005315 c00e05 41 5201 700000012c 41 00532445",
        ),
        (Performative::Close(Close::default()), "005318 45"),
    ];
    for (performative, bytes) in cases {
        assert_eq!(performative.to_bytes(), hex(bytes), "{performative:?}");
        assert_eq!(Reader::new(&hex(bytes)).read(), Ok(performative));
    }
}

#[test]
fn descriptors_may_be_names_or_long_numbers() {
    let by_name = [&hex("00a30f")[..], b"amqp:close:list", &[0x45]].concat();
    for bytes in [by_name, hex("00 800000000000000018 d0 00000005 00000001 40")] {
        assert_eq!(Reader::new(&bytes).read(), Ok(Performative::Close(Close::default())));
    }
}

#[test]
fn an_error_names_its_field() {
    let error = |bytes| Reader::new(&hex(bytes)).read::<Performative>().unwrap_err().to_string();
    assert_eq!(error("005310 45"), "open.container_id: a mandatory value is missing");
    assert_eq!(error("005314 c00301 5401"), "transfer.handle: wrong type (format code 0x54)");
    assert_eq!(
        error("005312 c00704 a100 43 42 5003"),
        "attach.snd_settle_mode: a value is out of range"
    );
}

#[test]
fn a_frame_is_judged_by_its_first_eight_bytes() {
    let mut bytes = Vec::new();
    frame::write(&mut bytes, Layer::Amqp, 0x0102, &End::default());
    assert_eq!(bytes, hex("0000000c 02 00 0102 00531745"));
    let frame = Frame { layer: Layer::Amqp, channel: 0x0102, body: &bytes[8..], bytes: 12 };
    assert_eq!(Frame::parse(&bytes, 512), Ok(Some(frame)));
    assert_eq!(Frame::parse(&bytes[..11], 512), Ok(None));
    let too_long = Fault::FrameTooLong { bytes: 513, bytes_max: 512 };
    assert_eq!(Frame::parse(&hex("00000201 02000000"), 512), Err(too_long));
    for head in ["00000007 02000000", "00000008 01000000", "00000008 03000000", "00000008 02020000"]
    {
        assert_eq!(Frame::parse(&hex(head), 512), Err(Fault::FrameHeader), "{head}");
    }
}

#[test]
fn a_malformed_message_is_refused_with_the_cause() {
    assert_eq!(fault_of(""), "the message has no sections");
    assert_eq!(fault_of("a10161"), "message: wrong type (format code 0xa1)");
    assert_eq!(fault_of("005375 a003 00"), "amqp:data:binary: a value is cut short");
    assert_eq!(fault_of("005375 a100"), "amqp:data:binary: wrong type (format code 0xa1)");
    assert_eq!(fault_of("005377 a101 c3"), "amqp:amqp-value:*: a string is not valid UTF-8");
    assert_eq!(fault_of("005377 40 005370 45"), "message: a section is repeated or out of order");
    assert_eq!(
        fault_of("005374 c10201 40"),
        "amqp:application-properties:map: a map has a key without a value"
    );
    assert_eq!(fault_of("005370 c00201 43"), "header.durable: wrong type (format code 0x43)");
    let long_header = format!("005370 c04746 {}", "40".repeat(70));
    assert_eq!(fault_of(&long_header), "header: the section is longer than 64 bytes");
}

#[test]
fn the_envelope_is_all_but_the_content_of_the_body() {
    let mut scanner = Scanner::default();
    for (message, envelope_bytes) in [
        ("005370 c0020141 005375 a002 0102 005375 a001 03 005378 c1030240 40", 25),
        ("005377 a103 616263", 5),
        ("005376 c00302 4040", 6),
    ] {
        scanner.check(&hex(message)).unwrap();
        assert_eq!(scanner.envelope_bytes(), envelope_bytes, "{message}");
    }
}

#[test]
fn huge_counts_cost_nothing() {
    assert!(fault_of("005377 f0 00000005 ffffffff 40").ends_with("65536 zero-width elements"));
    assert!(fault_of("005377 f0 00000005 ffffffff 50").ends_with("disagrees with its contents"));
    assert!(fault_of("005377 d0 00000004 ffffffff 40").ends_with("disagrees with its contents"));
    assert!(Scanner::default().check(&hex("005377 f0 00000005 00010000 40")).is_ok());
    let nulls = hex("f0 00000005 ffffffff 40");
    assert_eq!(Reader::new(&nulls).value(), Err(Fault::TooManyZeroWidthElements));
}

#[test]
fn nesting_is_bounded_and_never_recursive() {
    let nested = |depth| format!("005377 {}40", "0040".repeat(depth));
    assert!(Scanner::default().check(&hex(&nested(NESTING_MAX))).is_ok());
    assert!(fault_of(&nested(NESTING_MAX + 1)).ends_with("nested more than 100 deep"));
    assert_eq!(Reader::new(&vec![0; 1_000_000]).value(), Err(Fault::Truncated));
}

fn show(value: Result<Value<'_>, Fault>) -> String {
    fn join(items: impl Iterator<Item = String>) -> String {
        items.collect::<Vec<_>>().join(" ")
    }
    match value.unwrap() {
        Value::List(list) => format!("[{}]", join(list.map(show))),
        Value::Array(array) => format!("<{}>", join(array.map(show))),
        Value::Map(map) => {
            let entries =
                map.map(|entry| show(entry.map(|e| e.0)) + ":" + &show(entry.map(|e| e.1)));
            format!("{{{}}}", join(entries))
        }
        Value::Described(it) => format!("{}@{}", show(it.descriptor()), show(it.value())),
        other => format!("{other:?}").replace('"', ""),
    }
}

#[test]
fn protons_vectors_decode_as_proton_decodes_them() {
    let Some(shared) = std::env::var_os("HIGHBAR_SHARED") else {
        // Unlike `eprintln!`, this gets past the harness's capture, so that CI sees it.
        let line = b"SKIPPED Proton's vectors: HIGHBAR_SHARED is not set\n";
        return std::io::Write::write_all(&mut std::io::stderr(), line).unwrap();
    };
    let read = |name| {
        std::fs::read(std::path::Path::new(&shared).join(format!("amqp-vectors/{name}.amqp")))
            .unwrap()
    };
    let integers = |prefix, count| {
        (0..count).map(|number| format!("{prefix}Int({number})")).collect::<Vec<_>>().join(" ")
    };
    let cases: [(_, &str); 8] = [
        ("null", "Null"),
        (
            "primitives",
            "Boolean(true) Boolean(false) Ubyte(42) Ushort(42) Short(-42) Uint(12345) Int(-12345) \
             Ulong(12345) Long(-12345) Float(0.125) Double(0.125)",
        ),
        (
            "strings",
            "Binary([97, 98, 99, 0, 100, 101, 102, 103]) String(abcdefg) Symbol(abcdefg) \
             Binary([]) String() Symbol()",
        ),
        ("described", "Symbol(foo-descriptor)@String(foo-value) Int(12)@Int(13)"),
        ("described_array", &format!("<{}>", integers("Symbol(int-array)@", 10))),
        ("arrays", &format!("<{}> <String(a) String(b) String(c)> <>", integers("", 100))),
        ("lists", "[Int(32) String(foo) Boolean(true)] []"),
        (
            "maps",
            "{String(three):Int(3) String(two):Int(2) String(one):Int(1)} \
             {Int(1):String(one) Int(2):String(two) Int(3):String(three)} {}",
        ),
    ];
    for (name, expected) in cases {
        let bytes = read(name);
        let (mut reader, mut shown) = (Reader::new(&bytes), Vec::new());
        while !reader.rest().is_empty() {
            let value = reader.value().unwrap();
            Scanner::default().check(&Section::Value(value).to_bytes()).unwrap();
            shown.push(show(Reader::new(&value.to_bytes()).value()));
        }
        assert_eq!(shown.join(" "), expected, "{name}");
    }

    let message = read("message");
    let header = Header { priority: Some(4), ..Header::default() };
    assert_eq!(Scanner::default().check(&message), Ok(header));
    assert_eq!(Sections::new(&message).properties().unwrap().group_sequence, Some(0));
    assert_eq!(Sections::new(&message).value(), Ok(&b"\xa1\x05hello"[..]));
}

#[test]
fn sequence_numbers_wrap_round() {
    let ranges = |first, last| {
        Disposition { first, last, ..Disposition::default() }.ranges().collect::<Vec<_>>()
    };
    assert_eq!(ranges(5, None), [5..=5]);
    assert_eq!(ranges(u32::MAX - 1, Some(1)), [u32::MAX - 1..=u32::MAX, 0..=1]);
    assert_eq!(ranges(5, Some(4)), []);
    let flow = Flow { delivery_count: Some(u32::MAX), link_credit: Some(10), ..Flow::default() };
    assert_eq!((flow.credit_left(2), flow.credit_left(20)), (Some(7), Some(0)));
}
