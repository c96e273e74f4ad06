//! Just enough of another project's broker to refuse a sender channel in each way.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use highbar_amqp::frame::{self, Frame, Layer};
use highbar_amqp::{
    Accepted, ApplicationProperties, Attach, Begin, Close, Detach, Disposition, Encode, End, Error,
    Flow, Front, Open, Outcome, Performative, Reader, Rejected, Released, Role, SaslMechanisms,
    SaslOutcome, Symbol, Symbols, TargetKind, Value, condition,
};
use highbar_client::message;

const CONNECTIONS_MAX: usize = 1000;
const WINDOW: u32 = 1_000_000;

/// The queue NOLINK does not exist, nor does NOSESSION, which ends the session too. A message that
/// says `bad` is rejected, and one that says `busy` is released once on each connection. As
/// RabbitMQ does, it ends the session over a message that is odd or says `fatal`, and the outcomes
/// that it has not sent yet are lost.
pub struct Mock {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Each as `QUEUE body`.
    pub arrivals: Vec<String>,
    /// NOLINK and NOSESSION exist after all.
    pub has_every_queue: bool,
    /// So many more messages are rejected as Azure throttles them.
    pub throttled: u32,
    /// Every message is rejected with this condition.
    pub rejects_with: Option<&'static str>,
    /// So many more messages end their link, for no known cause.
    pub detaches: u32,
    pub withholds_outcomes: bool,
    /// As Artemis does, it accepts and drops a message whose duplicate ID it has seen.
    pub repeats: usize,
    duplicate_ids: BTreeSet<String>,
}

struct Broker {
    socket: TcpStream,
    product: &'static str,
    addresses: BTreeMap<u32, String>,
    has_been_busy: bool,
    has_ended: bool,
    /// Sent when there is nothing more to read.
    outcomes: Vec<u8>,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub fn start(product: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = mock.state.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take(CONNECTIONS_MAX) {
                let (addresses, has_been_busy, has_ended, outcomes) = Default::default();
                let state = state.clone();
                Broker { socket, product, addresses, has_been_busy, has_ended, outcomes, state }
                    .serve();
            }
        });
        mock
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn fatal_flaw(
    front: &Front<'_>,
    has_body: bool,
    body: &str,
    product: &str,
) -> Option<Error<'static>> {
    let is_usual = |key| matches!(key, Value::Symbol(key) if key.starts_with("x-"));
    let (condition, description) = match body {
        "fatal" => (condition::DECODE_ERROR, "it is fatal"),
        _ if !has_body => (condition::DECODE_ERROR, "it has no body"),
        _ if front.user_id.is_some() && product == "RabbitMQ" => {
            (condition::UNAUTHORIZED_ACCESS, "it has another's user-id")
        }
        _ if front.annotations().all(|(key, _)| is_usual(key)) => return None,
        _ => (condition::INTERNAL_ERROR, "it has a strange annotation"),
    };
    Some(Error::new(condition, description))
}

impl Broker {
    fn serve(&mut self) -> Option<()> {
        loop {
            self.socket.set_nonblocking(true).unwrap();
            let is_idle = self.socket.peek(&mut [0]).is_err();
            self.socket.set_nonblocking(false).unwrap();
            if is_idle {
                self.socket.write_all(&std::mem::take(&mut self.outcomes)).ok()?;
            }
            let mut bytes = vec![0; 8];
            self.socket.read_exact(&mut bytes).ok()?;
            if bytes.starts_with(b"AMQP") {
                self.socket.write_all(&bytes).ok()?;
                if bytes == frame::SASL_PROTOCOL {
                    self.write(
                        Layer::Sasl,
                        &SaslMechanisms { mechanisms: Symbols::One("ANONYMOUS") },
                    );
                }
                continue;
            }
            bytes.resize(u32::from_be_bytes(*bytes.first_chunk()?) as usize, 0);
            self.socket.read_exact(&mut bytes[8..]).ok()?;
            let frame = Frame::parse(&bytes, u32::MAX).unwrap().unwrap();
            if frame.layer == Layer::Sasl {
                self.write(Layer::Sasl, &SaslOutcome::default());
            } else if !frame.body.is_empty() {
                let (performative, payload) = frame.decode().unwrap();
                self.answer(performative, payload);
            }
        }
    }

    fn write(&mut self, layer: Layer, body: &impl Encode) {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, layer, 0, body);
        let _ = self.socket.write_all(&bytes);
    }

    fn answer(&mut self, performative: Performative<'_>, payload: &[u8]) {
        match performative {
            Performative::Open(_) => {
                let properties = [(Symbol("product"), Value::String(self.product))].to_bytes();
                let properties = Reader::new(&properties).read().ok();
                self.write(
                    Layer::Amqp,
                    &Open { container_id: "mock", properties, ..Open::default() },
                );
                let begin =
                    Begin { remote_channel: Some(0), incoming_window: WINDOW, ..Begin::default() };
                self.write(Layer::Amqp, &begin);
            }
            Performative::Attach(attach) => self.attach(attach),
            Performative::Transfer(_) if self.has_ended => {}
            Performative::Transfer(transfer) => {
                let Some(outcome) = self.take(transfer.handle, payload) else { return };
                let (first, state) = (transfer.delivery_id.unwrap(), Some(outcome.into()));
                let settled =
                    Disposition { role: Role::Receiver, settled: true, ..Disposition::default() };
                let disposition = Disposition { first, state, ..settled };
                frame::write(&mut self.outcomes, Layer::Amqp, 0, &disposition);
            }
            Performative::Detach(Detach { handle, .. })
                if self.addresses.remove(&handle).is_some() =>
            {
                self.write(Layer::Amqp, &Detach { handle, closed: true, error: None });
            }
            Performative::Close(_) => self.write(Layer::Amqp, &Close::default()),
            _ => {}
        }
    }

    fn take(&mut self, handle: u32, payload: &[u8]) -> Option<Outcome<'static>> {
        let (front, shared) = (Front::of(payload, true).unwrap().unwrap(), self.state.clone());
        let properties = ApplicationProperties::of(&front, payload, true).unwrap().unwrap();
        let body = String::from_utf8(message::body(payload).unwrap_or_default().into()).unwrap();
        if let error @ Some(_) = fatal_flaw(&front, properties.precede_body, &body, self.product) {
            (self.has_ended, self.outcomes) = (true, Vec::new());
            self.write(Layer::Amqp, &End { error });
            let error = Some(Error::new(condition::ILLEGAL_STATE, "a later complaint"));
            self.write(Layer::Amqp, &Close { error });
            return None;
        }
        let state = &mut *shared.lock().unwrap();
        let duplicate_id = properties.entries().find_map(|entry| match entry {
            (Value::String("_AMQ_DUPL_ID"), Value::String(id)) => Some(id),
            _ => None,
        });
        match body.as_str() {
            "bad" => return Some(Outcome::Rejected(Rejected::default())),
            "busy" if !std::mem::replace(&mut self.has_been_busy, true) => {
                return Some(Outcome::Released(Released {}));
            }
            _ if state.rejects_with.is_some() => {
                let error = state.rejects_with.map(|condition| Error::new(condition, "refused"));
                return Some(Outcome::Rejected(Rejected { error }));
            }
            _ if state.detaches > 0 => {
                state.detaches -= 1;
                self.addresses.remove(&handle);
                let error = Some(Error::new(condition::INTERNAL_ERROR, "a hiccup"));
                self.write(Layer::Amqp, &Detach { handle, closed: true, error });
                return None;
            }
            _ if state.throttled > 0 => {
                state.throttled -= 1;
                let error = Some(Error::new("com.microsoft:server-busy", "wait"));
                return Some(Outcome::Rejected(Rejected { error }));
            }
            _ if duplicate_id.is_some_and(|id| !state.duplicate_ids.insert(id.into())) => {
                state.repeats += 1;
            }
            _ => state.arrivals.push(format!("{} {body}", self.addresses[&handle])),
        }
        (!state.withholds_outcomes).then_some(Outcome::Accepted(Accepted {}))
    }

    fn attach(&mut self, attach: Attach<'_>) {
        let Some(TargetKind::Node(target)) = attach.target else { panic!("it has no target") };
        assert!(target.capabilities.contains("queue"));
        let (handle, answer) = (attach.handle, Attach { role: Role::Receiver, ..attach });
        let error = Some(Error::new(condition::NOT_FOUND, "no such queue"));
        let lacks_queues = !self.state.lock().unwrap().has_every_queue;
        match target.address.unwrap() {
            "NOSESSION" if lacks_queues => self.write(Layer::Amqp, &End { error }),
            "NOLINK" if lacks_queues => {
                self.write(Layer::Amqp, &Attach { target: None, ..answer });
                self.write(Layer::Amqp, &Detach { handle, closed: true, error });
            }
            address => {
                self.addresses.insert(handle, address.into());
                self.write(Layer::Amqp, &answer);
                let window =
                    Flow { next_incoming_id: Some(0), incoming_window: WINDOW, ..Flow::default() };
                let (handle, delivery_count, link_credit) = (Some(handle), Some(0), Some(WINDOW));
                self.write(Layer::Amqp, &Flow { handle, delivery_count, link_credit, ..window });
            }
        }
    }
}
