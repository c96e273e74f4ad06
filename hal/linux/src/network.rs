//! TCP sockets under edge-triggered `epoll`.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highbar_hal::{Account, Endpoint, Event, NetError, SocketId};
use mio::event::{self, Source};
use mio::net::{TcpListener, TcpStream, UnixListener};
use mio::{Interest, Registry, Token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::CommandSocket;
use crate::bell::Bell;
use crate::dial::Dials;

/// Closing a socket that has unread input resets it, which destroys what we last sent: often the
/// very error that explains the close. So a closed socket is read for a while first.
const LINGER: Duration = Duration::from_secs(2);
const LINGERING_MAX: usize = 64;
const DISCARD_BYTES: usize = 16 << 10;
const DISCARDS_PER_EVENT_MAX: usize = 64;
/// The volume's, the console's and the listeners' descriptors, with some to spare.
const OTHER_FILES: usize = 48;
/// A connection that could not be accepted raises no new edge, so the listener is tried again.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

pub struct Sockets {
    registry: Registry,
    next_id: u64,
    file_limit: usize,
    listeners: BTreeMap<SocketId, Listener>,
    connections: BTreeMap<SocketId, Connection>,
    dials: Dials,
    /// Oldest first, each with the time at which it is dropped.
    lingering: VecDeque<(Instant, SocketId, TcpStream)>,
    accept_retry: Option<Instant>,
}

enum Listener {
    Tcp(TcpListener),
    Commands(UnixListener),
}

impl Listener {
    fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept()?;
                stream.set_nodelay(true).map(|()| (stream, peer))
            }
            // Reading, writing and shutting down are the same for either kind of stream.
            Self::Commands(listener) => {
                let stream = OwnedFd::from(listener.accept()?.0);
                Ok((stream.into(), (Ipv4Addr::LOCALHOST, 0).into()))
            }
        }
    }
}

struct Connection {
    stream: TcpStream,
    /// A short read shows that the socket is empty, and saves the call that would say so.
    may_receive: bool,
    /// The end of the stream raises one edge, which may come before the last short read.
    peer_finished: bool,
}

impl Connection {
    fn new(stream: TcpStream) -> Self {
        Self { stream, may_receive: true, peer_finished: false }
    }
}

impl Sockets {
    pub fn new(registry: Registry, bell: Arc<Bell>) -> Self {
        Self {
            registry,
            next_id: crate::FIRST_SOCKET,
            file_limit: raise_file_limit(),
            listeners: BTreeMap::new(),
            connections: BTreeMap::new(),
            dials: Dials::new(bell),
            lingering: VecDeque::new(),
            accept_retry: None,
        }
    }

    pub fn connections_max(&self) -> usize {
        self.file_limit.saturating_sub(OTHER_FILES + LINGERING_MAX).max(1)
    }

    pub fn listen(&mut self, address: SocketAddr) -> Result<(SocketId, SocketAddr), NetError> {
        let mut listener = TcpListener::bind(address).map_err(translate)?;
        let bound = listener.local_addr().map_err(translate)?;
        let id = self.register(&mut listener, Interest::READABLE).map_err(translate)?;
        self.listeners.insert(id, Listener::Tcp(listener));
        Ok((id, bound))
    }

    pub fn listen_for_commands(&mut self, socket: &CommandSocket) -> Result<SocketId, NetError> {
        let listener = socket.listener().map_err(translate)?;
        listener.set_nonblocking(true).map_err(translate)?;
        let mut listener = UnixListener::from_std(listener);
        let id = self.register(&mut listener, Interest::READABLE).map_err(translate)?;
        self.listeners.insert(id, Listener::Commands(listener));
        Ok(id)
    }

    pub fn peer_account(&self, socket: SocketId) -> Account {
        self.connections.get(&socket).map_or(Account::Unknown, |it| crate::account_of(&it.stream))
    }

    pub fn accept(&mut self, listener: SocketId) -> Result<(SocketId, SocketAddr), NetError> {
        let accepted = self.listeners.get(&listener).ok_or(NetError::Closed)?.accept();
        let admitted = accepted.and_then(|(mut stream, peer)| {
            let id = self.register(&mut stream, Interest::READABLE | Interest::WRITABLE)?;
            self.connections.insert(id, Connection::new(stream));
            Ok((id, peer))
        });
        admitted.map_err(|error| {
            // Every failure here is a passing shortage, or one connection's own trouble.
            if error.kind() != ErrorKind::WouldBlock {
                self.accept_retry.get_or_insert_with(|| Instant::now() + ACCEPT_RETRY);
            }
            NetError::WouldBlock
        })
    }

    pub fn connect(&mut self, endpoint: &Endpoint) -> Result<SocketId, NetError> {
        let id = self.new_id();
        self.dials.begin(id, endpoint)?;
        self.advance_dial(id);
        Ok(id)
    }

    fn advance_dial(&mut self, id: SocketId) {
        if let Some(stream) = self.dials.advance(id, &self.registry) {
            self.connections.insert(id, Connection::new(stream));
        }
    }

    /// Goes on with the connections whose names have been looked up.
    pub fn collect(&mut self, events: &mut Vec<Event>) {
        for id in self.dials.take_resolved() {
            self.advance_dial(id);
            events.push(Event::SocketReady(id));
        }
    }

    fn new_id(&mut self) -> SocketId {
        self.next_id += 1;
        SocketId(self.next_id - 1)
    }

    fn register(&mut self, socket: &mut impl Source, interest: Interest) -> io::Result<SocketId> {
        let id = self.new_id();
        self.registry.register(socket, Token(id.0 as usize), interest)?;
        Ok(id)
    }

    pub fn receive(&mut self, socket: SocketId, buffer: &mut [u8]) -> Result<usize, NetError> {
        let connection =
            self.connections.get_mut(&socket).ok_or_else(|| self.dials.why_unconnected(socket))?;
        if !connection.may_receive && !connection.peer_finished {
            return Err(NetError::WouldBlock);
        }
        match connection.stream.read(buffer).map_err(translate) {
            Ok(0) => Err(NetError::Closed),
            Ok(count) => {
                connection.may_receive = count == buffer.len();
                Ok(count)
            }
            Err(error) => {
                connection.may_receive = error != NetError::WouldBlock;
                Err(error)
            }
        }
    }

    pub fn send(&mut self, socket: SocketId, bytes: &[u8]) -> Result<usize, NetError> {
        let connection =
            self.connections.get_mut(&socket).ok_or_else(|| self.dials.why_unconnected(socket))?;
        connection.stream.write(bytes).map_err(translate)
    }

    pub fn close(&mut self, socket: SocketId) {
        // Another descriptor keeps it open, so closing this one would leave it in the `epoll` set.
        if let Some(Listener::Commands(mut listener)) = self.listeners.remove(&socket) {
            let _ = self.registry.deregister(&mut listener);
        }
        self.dials.abandon(socket);
        let Some(Connection { stream, .. }) = self.connections.remove(&socket) else { return };
        if stream.shutdown(Shutdown::Write).is_ok() && discard_input(&stream) {
            if self.lingering.len() == LINGERING_MAX {
                self.lingering.pop_front();
            }
            self.lingering.push_back((Instant::now() + LINGER, socket, stream));
        }
    }

    /// Takes in what `epoll` said about one socket.
    pub fn note(&mut self, readiness: &event::Event, events: &mut Vec<Event>) {
        let socket = SocketId(readiness.token().0 as u64);
        self.advance_dial(socket);
        if let Some(connection) = self.connections.get_mut(&socket) {
            connection.may_receive |= readiness.is_readable();
            connection.peer_finished |= readiness.is_read_closed() || readiness.is_error();
        } else if !self.listeners.contains_key(&socket) && !self.dials.contains(socket) {
            self.lingering.retain(|(_, id, stream)| *id != socket || discard_input(stream));
            return;
        }
        events.push(Event::SocketReady(socket));
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let lingering = self.lingering.front().map(|(until, ..)| *until);
        self.dials.timers().map(|(due, _)| due).chain(lingering).chain(self.accept_retry).min()
    }

    pub fn expire(&mut self, events: &mut Vec<Event>) {
        if self.next_deadline().is_none() {
            return;
        }
        let now = Instant::now();
        while self.lingering.pop_front_if(|(until, ..)| *until <= now).is_some() {}
        let due: Vec<_> = self.dials.timers().filter(|(due, _)| *due <= now).collect();
        for (_, id) in due {
            self.advance_dial(id);
            events.push(Event::SocketReady(id));
        }
        if self.accept_retry.take_if(|due| *due <= now).is_some() {
            events.extend(self.listeners.keys().copied().map(Event::SocketReady));
        }
    }
}

/// Returns whether the peer may still send more.
fn discard_input(mut stream: &TcpStream) -> bool {
    let mut sink = [0; DISCARD_BYTES];
    for _ in 0..DISCARDS_PER_EVENT_MAX {
        match stream.read(&mut sink) {
            Ok(0) => return false,
            Ok(_) => {}
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
    }
    true
}

fn translate(error: io::Error) -> NetError {
    match error.kind() {
        ErrorKind::WouldBlock => NetError::WouldBlock,
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => NetError::Closed,
        _ => NetError::Failed(error.to_string()),
    }
}

/// Raises the limit on open files as far as it goes, and returns the limit then in force.
pub fn raise_file_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = if raised.is_ok() { maximum } else { current };
    limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX)
}
