//! The AMQP codec, and the server's connection on a real queue manager.

use std::task::Waker;

use highbar_amqp::frame::{self, AMQP_PROTOCOL, Frame, Layer, SASL_PROTOCOL};
use highbar_amqp::*;
use highbar_kernel::admin;
use highbar_kernel::front::amqp::{Connection, Interpreter, NextTurn, Shares};

use crate::{Rig, golden};

/// The input arrives in pieces of this length, so that frames are split.
const PIECE_BYTES: usize = 61;
const TURNS_MAX: usize = 400;

/// Whatever decodes encodes to something that is read back the same, and a message is judged the
/// same whole or in two parts.
pub fn codec(bytes: &[u8]) -> bool {
    let Ok(Some(frame)) = Frame::parse(bytes, u32::MAX) else { return false };
    let _ = frame.decode::<Sasl<'_>>();
    let Ok((performative, message)) = frame.decode::<Performative<'_>>() else { return false };
    let mut again = Vec::new();
    frame::write(&mut again, Layer::Amqp, frame.channel, &performative);
    let frame = Frame::parse(&again, u32::MAX).unwrap().unwrap();
    assert_eq!(frame.decode::<Performative<'_>>().unwrap().0.to_bytes(), frame.body);

    let is_message = Scanner::default().check(message).is_ok();
    let (mut scanner, (first, second)) = (Scanner::default(), message.split_at(message.len() / 2));
    let in_parts = scanner.feed(first).and_then(|()| scanner.feed(second));
    assert_eq!(in_parts.and_then(|()| scanner.finish()).is_ok(), is_message);
    let sections_decode = Sections::new(message).take(message.len()).all(|section| section.is_ok());
    assert!(sections_decode || !is_message);
    true
}

/// The server writes only whole frames, and a connection leaves no lease or unit of work behind.
pub fn connection(mut input: &[u8]) -> bool {
    let rig = Rig::ipl(golden::volume().mount()).unwrap();
    let (ecbs, mut output) = (&rig.system.ecbs, Vec::new());
    let interpreter: Interpreter = |system, caller, command| {
        Box::pin(async move { admin::answer(&system, &caller, &command).await })
    };
    let mut connection =
        Connection::new(rig.system.clone(), interpreter, Shares::default().another(), ecbs.now());
    let mut idle_turns = 0;
    for _ in 0..TURNS_MAX {
        connection.begin_turn(ecbs.now(), Waker::noop());
        let (piece, rest) =
            input.split_at(connection.input_room().min(PIECE_BYTES).min(input.len()));
        connection.receive(piece);
        connection.produce();
        output.extend_from_slice(connection.output());
        connection.take_output(connection.output().len());
        (input, idle_turns) = (rest, idle_turns + usize::from(rest.is_empty()));
        if connection.end_turn() == NextTurn::Never || idle_turns > 8 {
            break;
        }
        rig.machine.wake_at(ecbs.now().nanos() + 1_000_000);
        ecbs.turn();
    }
    drop(connection);

    let mut written = &output[..];
    while !written.is_empty() {
        let frame = || Frame::parse(written, u32::MAX).unwrap().expect("a whole frame").bytes;
        written = &written[if written.starts_with(b"AMQP") { 8 } else { frame() }..];
    }
    rig.run(crate::audit(rig.qmgr())).unwrap();
    // Every error condition starts so.
    !output.windows(5).any(|bytes| bytes == b"amqp:")
}

fn framed(performative: &impl Encode, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let start = frame::write(&mut bytes, Layer::Amqp, 0, performative);
    bytes.extend_from_slice(payload);
    frame::finish(&mut bytes, start);
    bytes
}

fn transfer(id: u32, payload: &[u8], more: bool, state: Option<DeliveryState<'_>>) -> Vec<u8> {
    let (delivery_id, delivery_tag) = (Some(id), Some(&b"tag"[..]));
    let handle = u32::from(state.is_some());
    framed(
        &Transfer { handle, delivery_id, delivery_tag, more, state, ..Default::default() },
        payload,
    )
}

fn sender(handle: u32, target: TargetKind<'_>) -> Vec<u8> {
    let (name, target, initial_delivery_count) = (&handle.to_string(), Some(target), Some(0));
    let role = Role::Sender;
    framed(
        &Attach { name, handle, role, target, initial_delivery_count, ..Default::default() },
        &[],
    )
}

fn node(address: &str) -> TargetKind<'_> {
    TargetKind::Node(Target { address: Some(address), ..Target::default() })
}

fn receiver(address: &str) -> [Vec<u8>; 2] {
    let source = Some(Source { address: Some(address), ..Source::default() });
    let attach =
        Attach { name: "r", handle: 2, role: Role::Receiver, source, ..Default::default() };
    let flow = Flow {
        handle: Some(2),
        link_credit: Some(3),
        next_incoming_id: Some(0),
        incoming_window: 99,
        ..Flow::default()
    };
    [framed(&attach, &[]), framed(&flow, &[])]
}

fn value(content: &impl Encode) -> Vec<u8> {
    let mut message = Vec::new();
    Section::encode_value(content, &mut message);
    message
}

/// What clients send between `begin` and `close`.
fn sessions() -> [Vec<Vec<u8>>; 5] {
    let header = Header { durable: true, ..Header::default() };
    let properties = Properties { message_id: Value::String("id"), ..Properties::default() };
    let message = [header.to_bytes(), properties.to_bytes(), value(&"text")].concat();
    let (start, rest) = message.split_at(9);
    let state = Some(Outcome::Accepted(Accepted {}).into());
    let (role, last) = (Role::Receiver, Some(1));
    let accept = Disposition { role, first: 0, last, settled: true, state, batchable: false };
    let detach = Detach { handle: 2, closed: true, error: None };
    let txn_id = &[0; 8][..];
    let in_unit = DeliveryState::Transactional(TransactionalState { txn_id, outcome: None });
    let puts = [(0, &message[..], false), (1, start, true), (1, rest, false)];
    let puts = puts.map(|(id, part, more)| transfer(id, part, more, None));
    let command = [sender(0, node("$admin")), transfer(0, &value(&"DIS QL(*)"), false, None)];
    [
        [&[sender(0, node("LATE"))], &puts[..]].concat(),
        [receiver("ORDERS"), [framed(&accept, &[]), framed(&detach, &[])]].concat(),
        [receiver("$admin"), command].concat(),
        receiver("$backup").into(),
        vec![
            sender(0, TargetKind::Coordinator(Coordinator::default())),
            sender(1, node("OLD")),
            transfer(0, &value(&Declare::default()), false, None),
            transfer(1, &message, false, Some(in_unit)),
            transfer(2, &value(&Discharge { txn_id, fail: false }), false, None),
        ],
    ]
}

pub fn frames() -> Vec<Vec<u8>> {
    sessions().concat()
}

pub fn conversations() -> Vec<Vec<u8>> {
    let open = framed(&Open { container_id: "fuzz", ..Open::default() }, &[]);
    let begin =
        framed(&Begin { incoming_window: 99, outgoing_window: 99, ..Begin::default() }, &[]);
    let start = [&AMQP_PROTOCOL[..], &open, &begin].concat();
    let mut signed_in = SASL_PROTOCOL.to_vec();
    let init = SaslInit { mechanism: Symbol("ANONYMOUS"), ..SaslInit::default() };
    frame::write(&mut signed_in, Layer::Sasl, 0, &init);
    signed_in.extend([start.clone(), framed(&Close { error: None }, &[])].concat());
    let plain = sessions().map(|frames| [start.clone(), frames.concat()].concat());
    plain.into_iter().chain([signed_in]).collect()
}
