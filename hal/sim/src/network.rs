//! TCP as its users see it: bytes in order, in any pieces, through bounded buffers, until it breaks.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::Read;
use std::rc::Rc;

use highbar_hal::{Event, NetError, SocketId};

use crate::Random;

pub const CONNECTIONS_MAX: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct WireTraits {
    /// Each piece takes up to this long.
    pub latency_ns: u64,
    /// Each way.
    pub buffer_bytes: usize,
    pub piece_bytes_max: usize,
    /// The connection breaks once this many bytes have arrived, counting both ways.
    pub breaks_after_bytes: u64,
}

impl Default for WireTraits {
    fn default() -> Self {
        let (buffer_bytes, piece_bytes_max) = (256 << 10, 64 << 10);
        Self { latency_ns: 50_000, buffer_bytes, piece_bytes_max, breaks_after_bytes: u64::MAX }
    }
}

#[derive(Clone, Copy)]
enum End {
    Server,
    Client,
}

impl End {
    fn other(self) -> Self {
        if let Self::Server = self { Self::Client } else { Self::Server }
    }
}

/// The bytes on their way to one end.
#[derive(Default)]
struct Pipe {
    bytes: VecDeque<u8>,
    /// How many of them can be read.
    arrived: usize,
    next_piece_ns: Option<u64>,
    writer_has_closed: bool,
    reader_waits: bool,
    writer_waits: bool,
}

pub struct Wire {
    random: Random,
    traits: WireTraits,
    /// By the end that reads.
    pipes: [Pipe; 2],
    broken: bool,
}

impl Wire {
    fn send(&mut self, from: End, bytes: &[u8]) -> Result<usize, NetError> {
        if self.broken || self.pipes[from as usize].writer_has_closed {
            return Err(NetError::Closed);
        }
        let pipe = &mut self.pipes[from.other() as usize];
        let count = bytes.len().min(self.traits.buffer_bytes - pipe.bytes.len());
        pipe.writer_waits = count == 0;
        pipe.bytes.extend(&bytes[..count]);
        if count == 0 { Err(NetError::WouldBlock) } else { Ok(count) }
    }

    fn receive(&mut self, at: End, buffer: &mut [u8]) -> Result<usize, NetError> {
        let pipe = &mut self.pipes[at as usize];
        let wanted = buffer.len().min(pipe.arrived);
        if wanted == 0 {
            let ended = self.broken || (pipe.writer_has_closed && pipe.bytes.is_empty());
            pipe.reader_waits = !ended;
            return Err(if ended { NetError::Closed } else { NetError::WouldBlock });
        }
        let count = pipe.bytes.read(&mut buffer[..wanted]).expect("memory can be read");
        pipe.arrived -= count;
        Ok(count)
    }

    fn close(&mut self, end: End) {
        self.pipes[end.other() as usize].writer_has_closed = true;
    }

    /// When it next needs [`Wire::carry`].
    fn plan(&mut self, now_ns: u64) -> u64 {
        let mut next_ns = if self.owes_wake(End::Server) { now_ns } else { u64::MAX };
        for pipe in &mut self.pipes {
            if pipe.arrived < pipe.bytes.len() && !self.broken {
                let latency = || now_ns + self.random.within(0..=self.traits.latency_ns);
                next_ns = next_ns.min(*pipe.next_piece_ns.get_or_insert_with(latency));
            }
        }
        if self.owes_wake(End::Client) { now_ns } else { next_ns }
    }

    fn owes_wake(&self, end: End) -> bool {
        let (inward, outward) = (&self.pipes[end as usize], &self.pipes[end.other() as usize]);
        let readable = inward.arrived > 0 || (inward.writer_has_closed && inward.bytes.is_empty());
        let writable = outward.bytes.len() < self.traits.buffer_bytes || inward.writer_has_closed;
        (inward.reader_waits && (readable || self.broken))
            || (outward.writer_waits && (writable || self.broken))
    }

    fn take_wake(&mut self, end: End) -> bool {
        let owed = self.owes_wake(end);
        self.pipes[end as usize].reader_waits &= !owed;
        self.pipes[end.other() as usize].writer_waits &= !owed;
        owed
    }

    fn carry(&mut self, now_ns: u64) {
        for pipe in &mut self.pipes {
            if pipe.next_piece_ns.take_if(|due_ns| *due_ns <= now_ns).is_some() && !self.broken {
                let most = self.traits.piece_bytes_max as u64;
                let piece =
                    if self.random.percent(70) { most } else { self.random.skewed(1..=most) };
                let left = &mut self.traits.breaks_after_bytes;
                let piece = piece.min((pipe.bytes.len() - pipe.arrived) as u64).min(*left);
                pipe.arrived += piece as usize;
                *left -= piece;
                self.broken = *left == 0;
            }
        }
    }
}

/// A client's end of a connection. It never blocks, and is to be tried again after each turn.
pub struct ClientSocket(Rc<RefCell<Wire>>);

impl ClientSocket {
    pub fn send(&self, bytes: &[u8]) -> Result<usize, NetError> {
        self.0.borrow_mut().send(End::Client, bytes)
    }

    pub fn receive(&self, buffer: &mut [u8]) -> Result<usize, NetError> {
        self.0.borrow_mut().receive(End::Client, buffer)
    }

    /// Breaks the connection. Bytes that have not arrived never will.
    pub fn reset(&self) {
        self.0.borrow_mut().broken = true;
    }

    /// No real client could know this, but a model needs to.
    pub fn server_has_closed(&self) -> bool {
        self.0.borrow().pipes[End::Client as usize].writer_has_closed
    }
}

impl Drop for ClientSocket {
    fn drop(&mut self) {
        self.0.borrow_mut().close(End::Client);
    }
}

pub struct Network {
    random: Random,
    last_id: u64,
    listener: Option<SocketId>,
    listener_waits: bool,
    unaccepted: VecDeque<SocketId>,
    wires: BTreeMap<SocketId, Rc<RefCell<Wire>>>,
}

impl Network {
    pub fn new(random: Random) -> Self {
        let (last_id, listener, listener_waits, unaccepted, wires) = Default::default();
        Self { random, last_id, listener, listener_waits, unaccepted, wires }
    }

    fn new_id(&mut self) -> SocketId {
        self.last_id += 1;
        SocketId(self.last_id)
    }

    pub fn listen(&mut self) -> Result<SocketId, NetError> {
        if self.listener.is_some() {
            return Err(NetError::Failed("the simulator has one port, and it is in use".into()));
        }
        let id = self.new_id();
        Ok(*self.listener.insert(id))
    }

    pub fn connect(&mut self, traits: WireTraits) -> Option<ClientSocket> {
        self.listener.filter(|_| self.wires.len() < CONNECTIONS_MAX)?;
        let wire =
            Wire { random: self.random.fork(), traits, pipes: <_>::default(), broken: false };
        let (id, wire) = (self.new_id(), Rc::new(RefCell::new(wire)));
        self.wires.insert(id, wire.clone());
        self.unaccepted.push_back(id);
        Some(ClientSocket(wire))
    }

    pub fn accept(&mut self) -> Result<SocketId, NetError> {
        self.listener_waits = self.unaccepted.is_empty();
        self.unaccepted.pop_front().ok_or(NetError::WouldBlock)
    }

    pub fn receive(&self, socket: SocketId, buffer: &mut [u8]) -> Result<usize, NetError> {
        self.wires.get(&socket).ok_or(NetError::Closed)?.borrow_mut().receive(End::Server, buffer)
    }

    pub fn send(&self, socket: SocketId, bytes: &[u8]) -> Result<usize, NetError> {
        self.wires.get(&socket).ok_or(NetError::Closed)?.borrow_mut().send(End::Server, bytes)
    }

    /// What the server has sent arrives at once, so that a client hears all that was confirmed.
    pub fn close(&mut self, socket: SocketId) {
        if self.listener.take_if(|listener| *listener == socket).is_some() {
            std::mem::take(&mut self.unaccepted).into_iter().for_each(|id| self.close(id));
        } else if let Some(wire) = self.wires.remove(&socket) {
            let wire = &mut *wire.borrow_mut();
            wire.close(End::Server);
            let pipe = &mut wire.pipes[End::Client as usize];
            pipe.arrived = if wire.broken { pipe.arrived } else { pipe.bytes.len() };
        }
    }

    pub fn close_all(&mut self) {
        let sockets: Vec<_> = self.wires.keys().copied().chain(self.listener).collect();
        sockets.into_iter().for_each(|socket| self.close(socket));
    }

    pub fn plan(&mut self, now_ns: u64) -> u64 {
        let knocking = self.listener_waits && !self.unaccepted.is_empty();
        let times = self.wires.values().map(|wire| wire.borrow_mut().plan(now_ns));
        times.chain(knocking.then_some(now_ns)).min().unwrap_or(u64::MAX)
    }

    pub fn carry(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        if !self.unaccepted.is_empty() && std::mem::take(&mut self.listener_waits) {
            events.extend(self.listener.map(Event::SocketReady));
        }
        for (id, wire) in &self.wires {
            let wire = &mut *wire.borrow_mut();
            wire.carry(now_ns);
            wire.take_wake(End::Client);
            if wire.take_wake(End::Server) {
                events.push(Event::SocketReady(*id));
            }
        }
    }
}
