//! A peer that sends exactly the frames it is told to.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use highbar_amqp::frame::{self, Frame, Layer};
use highbar_amqp::*;
use highbar_client::{Connection, Url, message};
use highbar_tests::Server;

/// Only there to turn a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(90);
pub const ACCEPTED: DeliveryState<'static> = DeliveryState::Accepted(Accepted {});
pub const WIDE: u32 = 1 << 30;

/// Takes the next frame, which must be of the named kind.
macro_rules! next_is {
    ($peer:expr, $kind:ident) => {
        match $peer.next().0 {
            highbar_amqp::Performative::$kind(it) => it,
            other => panic!("expected {}, got {other:?}", stringify!($kind)),
        }
    };
}
pub(crate) use next_is;

/// What it receives is leaked, so that tests can keep borrowed values without ceremony.
pub struct Peer {
    pub stream: TcpStream,
    /// A longer frame from the server fails the test.
    frame_bytes_max: u32,
    pub window: u32,
    pub transfers_received: u32,
    pub next_delivery_id: u32,
    /// For the one receiving link that most tests have.
    pub deliveries_received: u32,
}

pub struct Message {
    pub id: u32,
    pub settled: bool,
    pub bytes: Vec<u8>,
}

impl Message {
    pub fn text(&self) -> String {
        String::from_utf8(message::body(&self.bytes).unwrap().into()).unwrap()
    }

    pub fn delivery_count(&self) -> u32 {
        message::header(&self.bytes).unwrap().delivery_count
    }
}

pub fn framed(channel: u16, performative: &impl Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::write(&mut bytes, Layer::Amqp, channel, performative);
    bytes
}

pub fn sender(handle: u32, address: &str) -> Attach<'_> {
    let target = Some(TargetKind::Node(Target { address: Some(address), ..Target::default() }));
    Attach { name: "sender", handle, target, initial_delivery_count: Some(0), ..Attach::default() }
}

pub fn source(address: &str) -> Source<'_> {
    Source { address: Some(address), ..Source::default() }
}

pub fn receiver(handle: u32, source: Source<'_>) -> Attach<'_> {
    Attach {
        name: "receiver",
        handle,
        role: Role::Receiver,
        source: Some(source),
        ..Attach::default()
    }
}

#[track_caller]
pub fn assert_error(error: Option<Error<'_>>, condition: &str, cause: &str) {
    let error = error.expect("an error");
    let matches = error.condition.0 == condition && error.description.unwrap().contains(cause);
    assert!(matches, "expected {condition} with {cause:?}, got {error:?}");
}

#[track_caller]
pub fn assert_rejected(state: DeliveryState<'_>, condition: &str, cause: &str) {
    let Some(Outcome::Rejected(rejected)) = state.outcome() else { panic!("{state:?}") };
    assert_error(rejected.error, condition, cause);
}

pub fn connect(server: &Server) -> Connection {
    Connection::open(&Url::from(server.address)).unwrap()
}

pub fn fill(server: &Server, queue: &str, texts: &[&str]) {
    let mut connection = connect(server);
    let sender = connection.sender(queue).unwrap();
    texts
        .iter()
        .for_each(|text| connection.put(sender, &message::persistent(text.as_bytes())).unwrap());
    connection.close().unwrap();
}

/// Each available message as `text:delivery-count`, in order. They stay on the queue.
pub fn contents(server: &Server, queue: &str) -> Vec<String> {
    let mut peer = Peer::open(server);
    let default_outcome = Some(Outcome::Released(Released {}));
    peer.attach(receiver(0, Source { default_outcome, ..source(queue) }));
    let messages = peer.drain(0, 1000);
    peer.close();
    messages.iter().map(|it| format!("{}:{}", it.text(), it.delivery_count())).collect()
}

impl Peer {
    pub fn connect(server: &Server) -> Self {
        let stream = TcpStream::connect(server.address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let (transfers_received, next_delivery_id, deliveries_received) = (0, 0, 0);
        Self {
            stream,
            frame_bytes_max: 512,
            window: WIDE,
            transfers_received,
            next_delivery_id,
            deliveries_received,
        }
    }

    /// Up to and including the server's `open`.
    pub fn greet(server: &Server, open: Open<'_>) -> Self {
        let mut peer = Self::connect(server);
        peer.write(&frame::AMQP_PROTOCOL);
        peer.send(&open);
        assert_eq!(peer.read_header(), frame::AMQP_PROTOCOL);
        next_is!(peer, Open);
        peer.frame_bytes_max = open.max_frame_size.max(512);
        peer
    }

    /// With a session on channel 0.
    pub fn open(server: &Server) -> Self {
        Self::open_with(server, u32::MAX, WIDE)
    }

    pub fn open_with(server: &Server, max_frame_size: u32, window: u32) -> Self {
        let mut peer = Self::greet(server, Open { max_frame_size, ..Open::default() });
        peer.window = window;
        peer.begin(0);
        next_is!(peer, Begin);
        peer
    }

    pub fn begin(&mut self, channel: u16) {
        let begin =
            Begin { incoming_window: self.window, outgoing_window: WIDE, ..Begin::default() };
        self.send_on(channel, &begin, &[]);
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    pub fn send(&mut self, performative: &impl Encode) {
        self.send_on(0, performative, &[]);
    }

    pub fn send_on(&mut self, channel: u16, performative: &impl Encode, payload: &[u8]) {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, Layer::Amqp, channel, performative);
        bytes.extend_from_slice(payload);
        frame::finish(&mut bytes, 0);
        self.write(&bytes);
    }

    pub fn read_header(&mut self) -> [u8; 8] {
        let mut header = [0; 8];
        self.stream.read_exact(&mut header).unwrap();
        header
    }

    pub fn read_frame(&mut self) -> Frame<'static> {
        let mut bytes = self.read_header().to_vec();
        Frame::parse(&bytes, self.frame_bytes_max).unwrap();
        bytes.resize(u32::from_be_bytes(*bytes.first_chunk().unwrap()) as usize, 0);
        self.stream.read_exact(&mut bytes[8..]).unwrap();
        Frame::parse(bytes.leak(), self.frame_bytes_max).unwrap().unwrap()
    }

    pub fn next(&mut self) -> (Performative<'static>, &'static [u8]) {
        let (performative, payload) = self.read_frame().decode().unwrap();
        self.transfers_received += u32::from(matches!(performative, Performative::Transfer(_)));
        (performative, payload)
    }

    /// Attaches a link that must be granted. A sender is left with its credit.
    #[track_caller]
    pub fn attach(&mut self, attach: Attach<'_>) -> Attach<'static> {
        self.send(&attach);
        let answer = next_is!(self, Attach);
        match attach.role {
            Role::Sender => assert!(next_is!(self, Flow).link_credit > Some(0)),
            Role::Receiver => assert!(answer.source.is_some(), "{:?}", self.next()),
        }
        answer
    }

    /// Attaches a link that must be refused, and returns why.
    #[track_caller]
    pub fn refusal_of(&mut self, attach: Attach<'_>) -> Option<Error<'static>> {
        self.send(&attach);
        let answer = next_is!(self, Attach);
        assert!(if attach.role == Role::Sender {
            answer.target.is_none()
        } else {
            answer.source.is_none()
        });
        let detach = next_is!(self, Detach);
        self.send(&Detach { error: None, ..detach });
        detach.error
    }

    pub fn session_flow(&self) -> Flow<'static> {
        let next_incoming_id = Some(self.transfers_received);
        Flow {
            next_incoming_id,
            incoming_window: self.window,
            outgoing_window: WIDE,
            ..Flow::default()
        }
    }

    pub fn grant(&mut self, handle: u32, credit: u32, drain: bool) {
        let (handle, link_credit) = (Some(handle), Some(credit));
        let delivery_count = Some(self.deliveries_received);
        self.send(&Flow { handle, delivery_count, link_credit, drain, ..self.session_flow() });
    }

    /// Fails if the server has anything to say before it answers an echo.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        // Twice, since what the first one's turn produced comes after its answer.
        for _ in 0..2 {
            self.send(&Flow { echo: true, ..self.session_flow() });
            assert_eq!(next_is!(self, Flow).handle, None);
        }
    }

    /// The first frame's fields for the next delivery.
    pub fn first_transfer(&mut self, handle: u32) -> Transfer<'static> {
        self.next_delivery_id = self.next_delivery_id.wrapping_add(1);
        let delivery_id = Some(self.next_delivery_id.wrapping_sub(1));
        Transfer {
            handle,
            delivery_id,
            delivery_tag: Some(b"t"),
            message_format: Some(0),
            ..Transfer::default()
        }
    }

    /// Later frames carry only the handle.
    pub fn transfer(&mut self, first: Transfer<'_>, message: &[u8], part_bytes: usize) {
        let parts = message.len().div_ceil(part_bytes).max(1);
        for index in 0..parts {
            let fields = if index == 0 {
                first
            } else {
                Transfer { handle: first.handle, ..Transfer::default() }
            };
            let part = &message[index * part_bytes..message.len().min((index + 1) * part_bytes)];
            self.send_on(0, &Transfer { more: index + 1 < parts || first.more, ..fields }, part);
        }
    }

    #[track_caller]
    pub fn put(&mut self, handle: u32, message: &[u8]) -> DeliveryState<'static> {
        self.put_with(handle, message, None, 60_000)
    }

    #[track_caller]
    pub fn put_with(
        &mut self,
        handle: u32,
        message: &[u8],
        state: Option<DeliveryState<'_>>,
        part_bytes: usize,
    ) -> DeliveryState<'static> {
        let first = Transfer { state, ..self.first_transfer(handle) };
        self.transfer(first, message, part_bytes);
        loop {
            match self.next().0 {
                Performative::Flow(_) => {}
                Performative::Disposition(it) if it.role == Role::Receiver => {
                    assert_eq!((Some(it.first), it.last), (first.delivery_id, first.delivery_id));
                    return it.state.unwrap();
                }
                other => panic!("expected an outcome, got {other:?}"),
            }
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> Message {
        self.receive_or_flow().expect("a message")
    }

    fn receive_or_flow(&mut self) -> Result<Message, Flow<'static>> {
        let mut bytes = Vec::new();
        loop {
            match self.next() {
                (Performative::Transfer(transfer), payload) => {
                    bytes.extend_from_slice(payload);
                    if !transfer.more {
                        self.deliveries_received += 1;
                        return Ok(Message {
                            id: transfer.delivery_id.unwrap(),
                            settled: transfer.settled,
                            bytes,
                        });
                    }
                }
                (Performative::Flow(flow), _) if bytes.is_empty() => return Err(flow),
                (other, _) => panic!("expected a transfer, got {other:?}"),
            }
        }
    }

    pub fn drain(&mut self, handle: u32, credit: u32) -> Vec<Message> {
        let (mut messages, end) = (Vec::new(), self.deliveries_received + credit);
        self.grant(handle, credit, true);
        loop {
            match self.receive_or_flow() {
                Ok(message) => messages.push(message),
                Err(flow) => {
                    assert_eq!(
                        (flow.link_credit, flow.delivery_count, flow.drain),
                        (Some(0), Some(end), true)
                    );
                    self.deliveries_received = end;
                    return messages;
                }
            }
        }
    }

    pub fn dispose(
        &mut self,
        first: u32,
        last: u32,
        settled: bool,
        state: Option<DeliveryState<'_>>,
    ) {
        self.send(&Disposition {
            role: Role::Receiver,
            first,
            last: Some(last),
            settled,
            state,
            batchable: false,
        });
    }

    pub fn settle(&mut self, id: u32, state: DeliveryState<'_>) {
        self.dispose(id, id, true, Some(state));
    }

    #[track_caller]
    pub fn detach(&mut self, handle: u32) {
        let detach = Detach { handle, closed: true, error: None };
        self.send(&detach);
        assert_eq!(next_is!(self, Detach), detach);
    }

    #[track_caller]
    pub fn close(mut self) {
        self.send(&Close::default());
        assert_eq!(next_is!(self, Close).error, None);
        self.assert_hung_up();
    }

    /// Ends the stream without a `close`, and waits until the server has noticed.
    pub fn vanish(mut self) {
        self.stream.shutdown(std::net::Shutdown::Write).unwrap();
        std::io::copy(&mut self.stream, &mut std::io::sink()).unwrap();
    }

    #[track_caller]
    pub fn assert_closed_with(mut self, condition: &str, cause: &str) {
        assert_error(next_is!(self, Close).error, condition, cause);
    }

    #[track_caller]
    pub fn assert_hung_up(&mut self) {
        let read = self.stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)), "{read:?}");
    }
}

pub const RELEASED: DeliveryState<'static> = DeliveryState::Released(Released {});
pub const REJECTED: DeliveryState<'static> = DeliveryState::Rejected(Rejected { error: None });

pub fn modified(delivery_failed: bool, undeliverable_here: bool) -> DeliveryState<'static> {
    DeliveryState::Modified(Modified {
        delivery_failed,
        undeliverable_here,
        message_annotations: None,
    })
}

/// A peer that has been sent `count` messages, numbered from 0.
pub fn holding(server: &Server, attach: Attach<'_>, count: u32) -> Peer {
    let mut peer = Peer::open(server);
    peer.attach(attach);
    assert_eq!(peer.drain(0, count).len(), count as usize);
    peer
}

/// For what the server does just after it has answered.
#[track_caller]
pub fn await_depth(server: &Server, queue: &str, depth: u64) {
    let deadline = std::time::Instant::now() + PATIENCE;
    while server.depth(queue) != depth {
        assert!(std::time::Instant::now() < deadline, "{queue} never had a depth of {depth}");
    }
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis().try_into().unwrap()
}
