//! One TCP connection as its users see it: bytes in order, in any pieces, through bounded buffers,
//! until it breaks.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Read;
use std::rc::Rc;

use highbar_hal::NetError;

use crate::Random;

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

/// The state of the way from one machine to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    #[default]
    Open,
    /// Each piece takes this much longer.
    Slow { delay_ns: u64 },
    /// Nothing arrives and nobody is told. What was sent arrives once it is open again.
    Cut,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Server,
    Client,
}

impl End {
    pub const BOTH: [Self; 2] = [Self::Server, Self::Client];

    pub fn other(self) -> Self {
        if let Self::Server = self { Self::Client } else { Self::Server }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Dialling,
    Refused,
    Open,
    Broken,
}

/// The bytes on their way to one end.
#[derive(Default)]
struct Pipe {
    bytes: VecDeque<u8>,
    /// How many of them can be read.
    arrived: usize,
    route: Route,
    next_piece_ns: Option<u64>,
    close_is_coming: bool,
    close_has_arrived: bool,
    /// Its machine lost power, and so answers the next piece with a reset.
    reader_has_vanished: bool,
    reader_waits: bool,
    writer_waits: bool,
}

pub struct Wire {
    random: Random,
    traits: WireTraits,
    /// By the end that reads.
    pipes: [Pipe; 2],
    pub phase: Phase,
}

impl Wire {
    pub fn new(random: Random, traits: WireTraits, phase: Phase) -> Self {
        Self { random, traits, pipes: Default::default(), phase }
    }

    fn end_of_stream(&self) -> NetError {
        match self.phase {
            Phase::Refused => NetError::Failed("connection refused".into()),
            _ => NetError::Closed,
        }
    }

    fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Refused | Phase::Broken)
    }

    pub fn send(&mut self, from: End, bytes: &[u8]) -> Result<usize, NetError> {
        if self.is_over() || self.pipes[from as usize].close_has_arrived {
            return Err(self.end_of_stream());
        }
        let pipe = &mut self.pipes[from.other() as usize];
        let capacity = if self.phase == Phase::Open { self.traits.buffer_bytes } else { 0 };
        let count = bytes.len().min(capacity - pipe.bytes.len());
        pipe.writer_waits = count == 0;
        pipe.bytes.extend(&bytes[..count]);
        if count == 0 { Err(NetError::WouldBlock) } else { Ok(count) }
    }

    pub fn receive(&mut self, at: End, buffer: &mut [u8]) -> Result<usize, NetError> {
        let is_over = self.is_over();
        let pipe = &mut self.pipes[at as usize];
        let wanted = buffer.len().min(pipe.arrived);
        if wanted == 0 {
            let ended = is_over || (pipe.close_has_arrived && pipe.bytes.is_empty());
            pipe.reader_waits = !ended;
            return Err(if ended { self.end_of_stream() } else { NetError::WouldBlock });
        }
        let count = pipe.bytes.read(&mut buffer[..wanted]).expect("memory can be read");
        pipe.arrived -= count;
        Ok(count)
    }

    /// The other end learns of it after the last byte.
    pub fn close(&mut self, end: End) {
        self.pipes[end.other() as usize].close_is_coming = true;
    }

    /// What the server has sent arrives at once, so that a client hears all that was confirmed.
    pub fn close_on_outsider(&mut self) {
        let pipe = &mut self.pipes[End::Client as usize];
        pipe.close_has_arrived = true;
        pipe.arrived = if self.phase == Phase::Open { pipe.bytes.len() } else { pipe.arrived };
    }

    /// Some of what was on its way from this end never left it.
    pub fn vanish(&mut self, end: End) {
        self.pipes[end as usize].reader_has_vanished = true;
        let pipe = &mut self.pipes[end.other() as usize];
        let (least, most) = (pipe.arrived as u64, pipe.bytes.len() as u64);
        let some = self.random.within(least..=most);
        pipe.bytes.truncate(self.random.pick(&[least, some, most]) as usize);
    }

    pub fn set_route(&mut self, to: End, route: Route) {
        let pipe = &mut self.pipes[to as usize];
        if std::mem::replace(&mut pipe.route, route) != route {
            pipe.next_piece_ns = None;
        }
    }

    /// The extra time that a piece for this end would take. `None` if none can be sent.
    fn delay_ns(&self, to: End) -> Option<u64> {
        let pipe = &self.pipes[to as usize];
        let has_piece = match self.phase {
            Phase::Open => pipe.arrived < pipe.bytes.len() || pipe.close_is_coming,
            Phase::Dialling => to == End::Server,
            Phase::Refused | Phase::Broken => false,
        };
        let needs_answer = self.phase == Phase::Dialling || pipe.reader_has_vanished;
        match pipe.route {
            _ if !has_piece => None,
            _ if needs_answer && self.pipes[to.other() as usize].route == Route::Cut => None,
            Route::Open => Some(0),
            Route::Slow { delay_ns } => Some(delay_ns),
            Route::Cut => None,
        }
    }

    /// When it next needs [`Wire::carry`].
    pub fn plan(&mut self, now_ns: u64) -> u64 {
        let mut next_ns = u64::MAX;
        for end in End::BOTH {
            let delay_ns = self.delay_ns(end);
            let due_ns = &mut self.pipes[end as usize].next_piece_ns;
            *due_ns = delay_ns.map(|delay_ns| {
                let latencies = 0..=self.traits.latency_ns;
                due_ns.unwrap_or_else(|| now_ns + delay_ns + self.random.within(latencies))
            });
            next_ns = next_ns.min(due_ns.unwrap_or(u64::MAX));
        }
        if End::BOTH.into_iter().any(|end| self.owes_wake(end)) { now_ns } else { next_ns }
    }

    fn owes_wake(&self, end: End) -> bool {
        let (inward, outward) = (&self.pipes[end as usize], &self.pipes[end.other() as usize]);
        let readable = inward.arrived > 0 || (inward.close_has_arrived && inward.bytes.is_empty());
        let has_room = self.phase == Phase::Open && outward.bytes.len() < self.traits.buffer_bytes;
        (inward.reader_waits && (readable || self.is_over()))
            || (outward.writer_waits && (has_room || inward.close_has_arrived || self.is_over()))
    }

    pub fn take_wake(&mut self, end: End) -> bool {
        let owed = self.owes_wake(end);
        self.pipes[end as usize].reader_waits &= !owed;
        self.pipes[end.other() as usize].writer_waits &= !owed;
        owed
    }

    /// Returns whether a call has reached the server, which must now take it or refuse it.
    pub fn carry(&mut self, now_ns: u64) -> bool {
        for pipe in &mut self.pipes {
            if pipe.next_piece_ns.take_if(|due_ns| *due_ns <= now_ns).is_none() {
                continue;
            }
            match self.phase {
                Phase::Dialling => return true,
                Phase::Open if pipe.reader_has_vanished => self.phase = Phase::Broken,
                Phase::Open => {
                    let most = self.traits.piece_bytes_max as u64;
                    let piece =
                        if self.random.percent(70) { most } else { self.random.skewed(1..=most) };
                    let left = &mut self.traits.breaks_after_bytes;
                    let piece = piece.min((pipe.bytes.len() - pipe.arrived) as u64).min(*left);
                    pipe.arrived += piece as usize;
                    *left -= piece;
                    if *left == 0 {
                        self.phase = Phase::Broken;
                    } else if pipe.arrived == pipe.bytes.len() {
                        pipe.close_has_arrived |= std::mem::take(&mut pipe.close_is_coming);
                    }
                }
                Phase::Refused | Phase::Broken => {}
            }
        }
        false
    }
}

/// A connection from outside the machines. It never blocks, and is to be tried again after each turn.
pub struct ClientSocket(pub(crate) Rc<RefCell<Wire>>);

impl ClientSocket {
    pub fn send(&self, bytes: &[u8]) -> Result<usize, NetError> {
        self.0.borrow_mut().send(End::Client, bytes)
    }

    pub fn receive(&self, buffer: &mut [u8]) -> Result<usize, NetError> {
        self.0.borrow_mut().receive(End::Client, buffer)
    }

    /// Breaks the connection. Bytes that have not arrived never will.
    pub fn reset(&self) {
        self.0.borrow_mut().phase = Phase::Broken;
    }

    /// No real client could know this, but a model needs to.
    pub fn server_has_closed(&self) -> bool {
        self.0.borrow().pipes[End::Client as usize].close_has_arrived
    }
}

impl Drop for ClientSocket {
    fn drop(&mut self) {
        self.0.borrow_mut().pipes[End::Server as usize].close_has_arrived = true;
    }
}
