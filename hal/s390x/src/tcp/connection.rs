//! One TCP connection: a smoltcp socket, and who is waiting for it.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::mem;
use core::net::SocketAddrV4;

use highbar_hal::{NetError, relay};
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetFrame, EthernetProtocol, IpProtocol, Ipv4Packet, TcpPacket};

/// For each direction. The largest window that needs no scaling, which QEMU's network lacks.
const BUFFER_BYTES: usize = u16::MAX as usize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ends {
    pub local_port: u16,
    pub peer: SocketAddrV4,
}

impl Ends {
    /// Whose TCP segment a frame holds, and whether it asks for a new connection.
    pub fn of(frame: &[u8]) -> Option<(Self, bool)> {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        let packet = Ipv4Packet::new_checked(frame.payload()).ok()?;
        if frame.ethertype() != EthernetProtocol::Ipv4 || packet.next_header() != IpProtocol::Tcp {
            return None;
        }
        let segment = TcpPacket::new_checked(packet.payload()).ok()?;
        let peer = SocketAddrV4::new(packet.src_addr(), segment.src_port());
        Some((Self { local_port: segment.dst_port(), peer }, segment.syn() && !segment.ack()))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Handshake {
        until: Instant,
    },
    /// The core has it, or will when it next accepts.
    Open,
    /// The core has closed it, and what it sent is still being delivered.
    Lingering {
        until: Instant,
    },
}

/// How far a connection is from carrying the core's bytes.
enum Dial {
    /// TCP's handshake, after which comes the request to a relay, if there is one.
    Connecting(Option<Vec<u8>>),
    AwaitingAnswer,
    Failed(String),
    Made,
}

impl Dial {
    fn advance(&mut self, socket: &mut Socket<'_>) {
        *self = match (&*self, socket.state()) {
            (Self::Made | Self::Failed(_), _) => return,
            (Self::Connecting(_), State::SynSent | State::SynReceived) => return,
            (Self::Connecting(_), State::Closed) => Self::Failed("Connection refused".into()),
            (Self::Connecting(None), _) => Self::Made,
            (Self::Connecting(Some(request)), _) => {
                // The buffer is empty. If the relay has gone already, no answer comes.
                let _ = socket.send_slice(request);
                Self::AwaitingAnswer
            }
            (Self::AwaitingAnswer, state) => {
                let mut bytes = [0; relay::ANSWER_BYTES_MAX];
                let count = socket.peek_slice(&mut bytes).unwrap_or(0);
                match relay::answered(&bytes[..count]) {
                    Some((outcome, length)) => {
                        let _ = socket.recv_slice(&mut bytes[..length]);
                        outcome.map_or_else(Self::Failed, |()| Self::Made)
                    }
                    None if state == State::Established => return,
                    None => Self::Failed("the host's relay hung up".into()),
                }
            }
        }
    }
}

pub(super) struct Connection {
    /// Holds this one socket.
    pub sockets: SocketSet<'static>,
    handle: SocketHandle,
    pub ends: Ends,
    pub phase: Phase,
    /// Its entry among the stack's timers.
    pub timer: Option<Instant>,
    dial: Dial,
    awaits_bytes: bool,
    awaits_room: bool,
}

impl Connection {
    /// Ready to be shown the peer's first segment.
    pub fn incoming(ends: Ends, until: Instant) -> Self {
        let mut connection = Self::new(ends, Phase::Handshake { until }, Dial::Made);
        connection.socket().listen(ends.local_port).expect("a new socket, and a port other than 0");
        connection
    }

    /// Its socket has yet to be told to connect. `request` is for a relay.
    pub fn outgoing(ends: Ends, request: Option<Vec<u8>>) -> Self {
        Self::new(ends, Phase::Open, Dial::Connecting(request))
    }

    fn new(ends: Ends, phase: Phase, dial: Dial) -> Self {
        let buffer = || SocketBuffer::new(vec![0; BUFFER_BYTES]);
        let mut socket = Socket::new(buffer(), buffer());
        socket.set_nagle_enabled(false);
        // We already acknowledge only once for each batch of frames.
        socket.set_ack_delay(None);
        socket.set_congestion_control(CongestionControl::Reno);
        let mut sockets = SocketSet::new(vec![]);
        let (handle, timer) = (sockets.add(socket), None);
        Self { sockets, handle, ends, phase, timer, dial, awaits_bytes: false, awaits_room: false }
    }

    pub fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    fn check_made(&mut self) -> Result<(), NetError> {
        match &self.dial {
            Dial::Made => Ok(()),
            Dial::Failed(cause) => Err(NetError::Failed(cause.clone())),
            Dial::Connecting(_) | Dial::AwaitingAnswer => {
                // Room comes with the connection, and either call may then do better.
                (self.awaits_room, self.awaits_bytes) = (true, true);
                Err(NetError::WouldBlock)
            }
        }
    }

    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, NetError> {
        self.check_made()?;
        match self.socket().recv_slice(buffer) {
            Ok(0) => {
                self.awaits_bytes = true;
                Err(NetError::WouldBlock)
            }
            Ok(count) => Ok(count),
            Err(RecvError::Finished) => Err(NetError::Closed),
            Err(RecvError::InvalidState) => Err(NetError::Failed("reset by the peer".into())),
        }
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<usize, NetError> {
        self.check_made()?;
        match self.socket().send_slice(bytes) {
            Ok(0) => {
                self.awaits_room = true;
                Err(NetError::WouldBlock)
            }
            Ok(count) => Ok(count),
            Err(_) => Err(NetError::Closed),
        }
    }

    /// Whether a call that would have blocked now would not. Says so once.
    pub fn take_readiness(&mut self) -> bool {
        let socket = self.sockets.get_mut::<Socket<'_>>(self.handle);
        self.dial.advance(socket);
        if matches!(self.dial, Dial::Connecting(_) | Dial::AwaitingAnswer) {
            return false;
        }
        let readable = socket.can_recv() || !socket.may_recv();
        let writable = socket.can_send() || !socket.may_send();
        (readable && mem::take(&mut self.awaits_bytes))
            | (writable && mem::take(&mut self.awaits_room))
    }

    /// Keeps the window open, so that a peer that writes before it reads is not stuck.
    pub fn discard_input(&mut self) {
        while self.socket().recv(|bytes| (bytes.len(), !bytes.is_empty())) == Ok(true) {}
    }

    /// We skip TIME-WAIT. If our last acknowledgement is lost, the peer's retry gets a reset.
    pub fn has_ended(&mut self) -> bool {
        matches!(self.socket().state(), State::Closed | State::Listen | State::TimeWait)
    }

    pub fn expiry(&self) -> Option<Instant> {
        match self.phase {
            Phase::Handshake { until } | Phase::Lingering { until } => Some(until),
            Phase::Open => None,
        }
    }
}
