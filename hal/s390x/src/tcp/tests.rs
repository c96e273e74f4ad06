use highbar_hal::{Endpoint, relay};
use smoltcp::iface::SocketHandle;
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::wire::IpCidr;

use super::*;

const PORT: u16 = 5672;

/// One end of a cable. It holds few frames, so that a full ring is routine.
#[derive(Default)]
struct Cable {
    arrived: VecDeque<Vec<u8>>,
    sent: Vec<Vec<u8>>,
}

impl Link for Cable {
    fn receive(&mut self, frame: &mut Vec<u8>) -> bool {
        self.arrived.pop_front().map(|arrived| *frame = arrived).is_some()
    }

    fn can_transmit(&mut self) -> bool {
        self.sent.len() < 32
    }

    fn transmit<R>(&mut self, length: usize, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        self.sent.push(vec![0; length]);
        fill(self.sent.last_mut().unwrap())
    }
}

fn far_socket() -> Socket<'static> {
    let buffer = || SocketBuffer::new(vec![0; 4096]);
    let mut socket = Socket::new(buffer(), buffer());
    socket.set_ack_delay(None);
    socket
}

/// Our stack, and clients on a plain smoltcp interface at the gateway's address.
struct Rig {
    stack: Stack<Cable>,
    listener: SocketId,
    cable: Cable,
    interface: Interface,
    clients: SocketSet<'static>,
    now_ns: u64,
    events: Vec<Event>,
}

impl Rig {
    fn new() -> Self {
        let mut stack = Stack::new(Cable::default(), [2, 0, 0, 0, 0, 1], 1);
        let listener = stack.listen(PORT).unwrap();
        let mut cable = Cable::default();
        let config = Config::new(EthernetAddress([2, 0, 0, 0, 0, 2]).into());
        let mut device = LinkDevice { link: &mut cable, arrived: None };
        let mut interface = Interface::new(config, &mut device, Instant::ZERO);
        interface.update_ip_addrs(|list| list.extend([IpCidr::new(GATEWAY.into(), 24)]));
        let clients = SocketSet::new(vec![]);
        Self { stack, listener, cable, interface, clients, now_ns: 0, events: vec![] }
    }

    fn connect(&mut self, from_port: u16) -> SocketHandle {
        self.connect_to(PORT, from_port)
    }

    fn connect_to(&mut self, port: u16, from_port: u16) -> SocketHandle {
        let mut socket = far_socket();
        socket.connect(self.interface.context(), (ADDRESS, port), from_port).unwrap();
        self.clients.add(socket)
    }

    /// A server at the gateway's address, for one connection.
    fn serve(&mut self, port: u16) -> SocketHandle {
        let mut socket = far_socket();
        socket.listen(port).unwrap();
        self.clients.add(socket)
    }

    fn client(&mut self, handle: SocketHandle) -> &mut Socket<'static> {
        self.clients.get_mut(handle)
    }

    fn accept(&mut self) -> SocketId {
        self.settle();
        self.stack.accept(self.listener).unwrap().0
    }

    /// Runs both ends until they are quiet. The clock stands still, so no retry hides a loss.
    fn settle(&mut self) {
        let now = instant(self.now_ns);
        loop {
            let mut device = LinkDevice { link: &mut self.cable, arrived: None };
            self.interface.poll_egress(now, &mut device, &mut self.clients);
            let quiet = self.cable.sent.is_empty();
            self.stack.link.arrived.extend(self.cable.sent.drain(..));
            if quiet && self.stack.deadline_ns() > self.now_ns {
                return;
            }
            self.stack.poll(self.now_ns, &mut self.events);
            for frame in mem::take(&mut self.stack.link.sent) {
                let mut device = LinkDevice { link: &mut self.cable, arrived: Some(&frame) };
                self.interface.poll_ingress_single(now, &mut device, &mut self.clients);
            }
        }
    }

    fn was_woken(&mut self, id: SocketId) -> bool {
        self.settle();
        self.events.drain(..).any(|event| matches!(event, Event::SocketReady(ready) if ready == id))
    }
}

#[test]
fn connections_that_arrive_together_are_accepted_up_to_the_limit_and_the_rest_are_reset() {
    let mut rig = Rig::new();
    let count = CONNECTIONS_MAX + 20;
    let clients: Vec<_> = (0..count).map(|index| rig.connect(1000 + index as u16)).collect();
    let listener = rig.listener;
    assert!(rig.was_woken(listener));
    let states: Vec<_> = clients.iter().map(|&client| rig.client(client).state()).collect();
    let count_of = |wanted| states.iter().filter(|&&state| state == wanted).count();
    assert_eq!((count_of(State::Established), count_of(State::Closed)), (CONNECTIONS_MAX, 20));

    let accepted: Vec<_> = (0..CONNECTIONS_MAX).map(|_| rig.accept()).collect();
    assert_eq!(rig.stack.accept(listener), Err(NetError::WouldBlock));
    assert_eq!(rig.stack.deadline_ns(), u64::MAX, "idle connections need no timer");
    rig.stack.close(accepted[0], 0);
    rig.connect(9000);
    rig.settle();
    assert_eq!(rig.stack.accept(listener).unwrap().1.to_string(), "10.0.2.2:9000");

    let other = rig.stack.listen(PORT + 1).unwrap();
    for index in 0..LISTENER_RESERVE + 5 {
        rig.connect_to(PORT + 1, 10_000 + index as u16);
    }
    rig.settle();
    assert_eq!(core::iter::from_fn(|| rig.stack.accept(other).ok()).count(), LISTENER_RESERVE);
    assert!(rig.stack.connect(&endpoint("10.0.2.2:7000")).is_ok());
}

#[test]
fn bytes_taken_before_a_close_all_reach_a_slow_reader() {
    let mut rig = Rig::new();
    let client = rig.connect(1000);
    let id = rig.accept();
    let bytes: Vec<_> = (0..100_000_u32).map(|index| (index % 251) as u8).collect();
    let taken = rig.stack.send(id, &bytes).unwrap();
    assert_eq!(rig.stack.send(id, &bytes), Err(NetError::WouldBlock));
    assert!(rig.was_woken(id));
    rig.stack.close(id, 0);
    assert!(!rig.stack.is_drained());

    let (mut received, mut buffer) = (Vec::<u8>::new(), [0; 4096]);
    while let Ok(count) = rig.client(client).recv_slice(&mut buffer) {
        assert!(count > 0);
        received.extend(&buffer[..count]);
        rig.settle();
    }
    assert_eq!(received, bytes[..taken]);
    rig.client(client).close();
    rig.settle();
    assert!(rig.stack.connections.is_empty());
    assert!(rig.stack.routes.is_empty());
    assert!(rig.stack.timers.is_empty());
}

#[test]
fn a_reader_is_woken_for_bytes_and_for_the_end() {
    let mut rig = Rig::new();
    let client = rig.connect(1000);
    let (id, mut buffer) = (rig.accept(), [0; 8]);
    assert_eq!(rig.stack.receive(id, &mut buffer), Err(NetError::WouldBlock));
    rig.client(client).send_slice(b"AMQP").unwrap();
    assert!(rig.was_woken(id));
    assert_eq!(rig.stack.receive(id, &mut buffer), Ok(4));
    assert_eq!(rig.stack.receive(id, &mut buffer), Err(NetError::WouldBlock));
    rig.client(client).close();
    assert!(rig.was_woken(id));
    assert_eq!(rig.stack.receive(id, &mut buffer), Err(NetError::Closed));
}

#[test]
fn a_reset_is_reported_and_its_port_can_connect_again_at_once() {
    let mut rig = Rig::new();
    let client = rig.connect(1000);
    let old = rig.accept();
    assert_eq!(rig.stack.receive(old, &mut [0]), Err(NetError::WouldBlock));
    rig.client(client).abort();
    assert!(rig.was_woken(old));
    assert!(matches!(rig.stack.receive(old, &mut [0]), Err(NetError::Failed(_))));

    let client = rig.connect(1000);
    let new = rig.accept();
    rig.stack.close(old, 0);
    rig.settle();
    rig.client(client).send_slice(b"A").unwrap();
    rig.settle();
    assert_eq!(rig.stack.receive(new, &mut [0]), Ok(1));
}

#[test]
fn a_peer_that_never_closes_is_dropped_in_the_end() {
    let mut rig = Rig::new();
    let client = rig.connect(1000);
    let id = rig.accept();
    rig.stack.close(id, 0);
    rig.settle();
    rig.now_ns = rig.stack.deadline_ns();
    assert_eq!(rig.now_ns, LINGER_TIME_MAX.total_micros() * 1000);
    rig.settle();
    assert!(rig.stack.connections.is_empty());
    assert!(rig.stack.lingering.is_empty());
    assert!(rig.client(client).recv_slice(&mut [0]).is_err());
}

#[test]
fn cut_and_damaged_frames_leave_nothing_behind() {
    let mut rig = Rig::new();
    rig.connect(1000);
    let id = rig.accept();
    rig.connect(1001);
    let mut device = LinkDevice { link: &mut rig.cable, arrived: None };
    rig.interface.poll_egress(Instant::ZERO, &mut device, &mut rig.clients);
    let opening = rig.cable.sent.pop().unwrap();
    for index in EthernetFrame::<&[u8]>::header_len()..opening.len() {
        let mut damaged = opening.clone();
        damaged[index] ^= 0x55;
        rig.stack.link.arrived.extend([opening[..index].to_vec(), damaged]);
    }
    rig.stack.poll(0, &mut rig.events);
    rig.settle();
    assert_eq!(rig.stack.connections.keys().collect::<Vec<_>>(), [&id]);
}

fn endpoint(text: &str) -> Endpoint {
    text.parse().unwrap()
}

fn failed<T>(cause: &str) -> Result<T, NetError> {
    Err(NetError::Failed(cause.into()))
}

#[test]
fn a_port_refuses_while_it_is_closed_and_serves_when_it_is_opened_again() {
    let mut rig = Rig::new();
    rig.connect(1000);
    let old = rig.accept();
    rig.stack.close(old, 0);
    rig.stack.close(rig.listener, 0);
    let refused = rig.connect(1001);
    rig.settle();
    assert_eq!(rig.client(refused).state(), State::Closed);

    rig.listener = rig.stack.listen(PORT).unwrap();
    let client = rig.connect(1002);
    rig.accept();
    assert_eq!(rig.client(client).state(), State::Established);
}

#[test]
fn a_connection_out_is_made_or_refused_and_leaves_nothing_behind() {
    let mut rig = Rig::new();
    let server = rig.serve(7000);
    let id = rig.stack.connect(&endpoint("10.0.2.2:7000")).unwrap();
    assert_eq!(rig.stack.send(id, b"hello"), Err(NetError::WouldBlock));
    assert!(rig.was_woken(id));
    assert_eq!(rig.stack.send(id, b"hello"), Ok(5));
    rig.settle();
    assert_eq!(rig.client(server).recv_slice(&mut [0; 9]), Ok(5));
    rig.client(server).close();

    let refused = rig.stack.connect(&endpoint("10.0.2.2:7001")).unwrap();
    assert_eq!(rig.stack.receive(refused, &mut [0]), Err(NetError::WouldBlock));
    assert!(rig.was_woken(refused));
    assert_eq!(rig.stack.receive(refused, &mut [0]), failed("Connection refused"));

    let unanswered = rig.stack.connect(&endpoint("10.0.2.99:7000")).unwrap();
    rig.settle();
    assert_eq!(rig.stack.send(unanswered, b"x"), Err(NetError::WouldBlock));
    for id in [id, refused, unanswered] {
        rig.stack.close(id, 0);
    }
    rig.settle();
    assert!(rig.stack.connections.is_empty());
    assert!(rig.stack.routes.is_empty());
    assert!(rig.stack.timers.is_empty());
}

#[test]
fn a_relay_is_asked_first_and_its_answer_is_kept_from_the_core() {
    let (mut rig, key, target) = (Rig::new(), [7; 16], endpoint("mq.example:5672"));
    for (answer, expected) in [
        (&b"\0AMQP"[..], Ok(4)),
        (b"\x07no such", failed("no such")),
        (b"\x07no", failed("the host's relay hung up")),
    ] {
        let (server, mut buffer) = (rig.serve(7000), [0; 100]);
        let id = rig.stack.connect_by_relay(7000, &key, &target).unwrap();
        rig.settle();
        let count = rig.client(server).recv_slice(&mut buffer).unwrap();
        assert_eq!(buffer[..count], relay::request(&key, &target).unwrap());
        assert_eq!(rig.stack.send(id, b"early"), Err(NetError::WouldBlock));
        for part in answer.chunks(1) {
            rig.client(server).send_slice(part).unwrap();
            rig.settle();
        }
        rig.client(server).close();
        assert!(rig.was_woken(id));
        assert_eq!(rig.stack.receive(id, &mut buffer), expected);
    }
}

#[test]
fn a_place_that_cannot_be_reached_is_refused_at_once_with_the_cause() {
    let mut stack = Rig::new().stack;
    let alone = Addressing::Static(Subnet::new(ADDRESS, 24, None).unwrap());
    for (addressing, target, cause) in [
        (Addressing::RELAYED, "mq.example:1", "looks up no names"),
        (Addressing::RELAYED, "[2001:db8::1]:1", "no IPv6"),
        (Addressing::RELAYED, "127.0.0.1:1", "no loopback"),
        (Addressing::RELAYED, "10.0.2.15:1", "no loopback"),
        (alone, "192.0.2.1:1", "no gateway"),
        (Addressing::Dhcp, "192.0.2.1:1", "no address yet"),
    ] {
        stack.set_addressing(addressing, |_| ());
        let refusal = stack.connect(&endpoint(target)).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{target}: {refusal}");
    }
}
