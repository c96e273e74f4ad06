//! Just enough of another project's broker to refuse a sender channel in each way.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;

use highbar_amqp::frame::{self, Frame, Layer};
use highbar_amqp::{
    Accepted, Attach, Begin, Close, Detach, Disposition, Encode, End, Error, Flow, Open, Outcome,
    Performative, Rejected, Released, Role, SaslMechanisms, SaslOutcome, Symbols, TargetKind,
    condition,
};
use highbar_client::message;

const CONNECTIONS_MAX: usize = 16;
const WINDOW: u32 = 1000;

struct Broker {
    socket: TcpStream,
    addresses: BTreeMap<u32, String>,
    has_been_busy: bool,
    accepted: mpsc::Sender<String>,
}

/// The queue NOLINK does not exist, nor does NOSESSION, which ends the session too. A message that
/// says `bad` is rejected, and one that says `busy` is released once on each connection.
/// Each that is accepted comes out as `QUEUE body`.
pub fn start() -> (SocketAddr, mpsc::Receiver<String>) {
    let (listener, (accepted, arrivals)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten().take(CONNECTIONS_MAX) {
            let (addresses, accepted) = (BTreeMap::new(), accepted.clone());
            Broker { socket, addresses, has_been_busy: false, accepted }.serve();
        }
    });
    (address, arrivals)
}

impl Broker {
    fn serve(&mut self) -> Option<()> {
        loop {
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
                self.write(Layer::Amqp, &Open { container_id: "mock", ..Open::default() });
                let begin =
                    Begin { remote_channel: Some(0), incoming_window: WINDOW, ..Begin::default() };
                self.write(Layer::Amqp, &begin);
            }
            Performative::Attach(attach) => self.attach(attach),
            Performative::Transfer(transfer) => {
                let body = String::from_utf8(message::body(payload).unwrap().into()).unwrap();
                let outcome = match body.as_str() {
                    "bad" => Outcome::Rejected(Rejected::default()),
                    "busy" if !std::mem::replace(&mut self.has_been_busy, true) => {
                        Outcome::Released(Released {})
                    }
                    _ => {
                        let _ = self
                            .accepted
                            .send(format!("{} {body}", self.addresses[&transfer.handle]));
                        Outcome::Accepted(Accepted {})
                    }
                };
                let (first, state) = (transfer.delivery_id.unwrap(), Some(outcome.into()));
                let settled =
                    Disposition { role: Role::Receiver, settled: true, ..Disposition::default() };
                self.write(Layer::Amqp, &Disposition { first, state, ..settled });
            }
            Performative::Close(_) => self.write(Layer::Amqp, &Close::default()),
            _ => {}
        }
    }

    fn attach(&mut self, attach: Attach<'_>) {
        let Some(TargetKind::Node(target)) = attach.target else { panic!("it has no target") };
        assert!(target.capabilities.contains("queue"));
        let (handle, answer) = (attach.handle, Attach { role: Role::Receiver, ..attach });
        let error = Some(Error::new(condition::NOT_FOUND, "no such queue"));
        match target.address.unwrap() {
            "NOSESSION" => self.write(Layer::Amqp, &End { error }),
            "NOLINK" => {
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
