//! Connections that are still being made.
//!
//! A name is looked up on a thread, as that can block for many seconds. Its addresses are tried in
//! turn, and one that is slow to answer is joined by the next, as in RFC 8305.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use highbar_hal::{Endpoint, NetError, SocketId};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Registry, Token};

use crate::bell::Bell;

/// Different names that are being looked up at once. Each has a thread.
const LOOKUPS_MAX: usize = 64;
const ADDRESSES_MAX: usize = 16;
const HEAD_START: Duration = Duration::from_millis(250);

/// A name, and its addresses with no ports.
type Lookup = (String, io::Result<Vec<SocketAddr>>);

pub struct Dials {
    dials: BTreeMap<SocketId, Dial>,
    lookups: BTreeSet<String>,
    reporter: Sender<Lookup>,
    answers: Receiver<Lookup>,
    bell: Arc<Bell>,
}

enum Dial {
    Resolving(Endpoint),
    Trying(Race),
    Failed(String),
}

struct Race {
    /// All are registered with the socket's token.
    attempts: Vec<TcpStream>,
    untried: VecDeque<SocketAddr>,
    next_start: Instant,
    last_failure: String,
}

impl Dials {
    pub fn new(bell: Arc<Bell>) -> Self {
        let (reporter, answers) = mpsc::channel();
        Self { dials: BTreeMap::new(), lookups: BTreeSet::new(), reporter, answers, bell }
    }

    /// Nothing is tried before [`Self::advance`].
    pub fn begin(&mut self, id: SocketId, endpoint: &Endpoint) -> Result<(), NetError> {
        let dial = match endpoint.host.parse::<IpAddr>() {
            Ok(address) => Dial::Trying(Race::new([SocketAddr::new(address, endpoint.port)])),
            Err(_) => self.look_up(&endpoint.host).map(|()| Dial::Resolving(endpoint.clone()))?,
        };
        self.dials.insert(id, dial);
        Ok(())
    }

    fn look_up(&mut self, name: &str) -> Result<(), NetError> {
        if self.lookups.contains(name) {
            return Ok(());
        }
        if self.lookups.len() == LOOKUPS_MAX {
            return Err(NetError::Failed(format!(
                "{LOOKUPS_MAX} names are being looked up already"
            )));
        }
        let (wanted, reporter, bell) = (name.to_owned(), self.reporter.clone(), self.bell.clone());
        let started = crate::spawn("resolver", move || {
            let found = (&*wanted, 0).to_socket_addrs().map(Iterator::collect);
            if reporter.send((wanted, found)).is_ok() {
                bell.ring();
            }
        });
        started.map_err(|error| NetError::Failed(format!("cannot look the name up: {error}")))?;
        self.lookups.insert(name.into());
        Ok(())
    }

    /// Takes in the lookups that have ended, and returns the sockets that were waiting for them.
    pub fn take_resolved(&mut self) -> Vec<SocketId> {
        let mut resolved = Vec::new();
        for (name, found) in self.answers.try_iter() {
            self.lookups.remove(&name);
            for (id, dial) in &mut self.dials {
                let Dial::Resolving(Endpoint { host, port }) = dial else { continue };
                if *host == name {
                    let with_port = |found: &SocketAddr| SocketAddr::new(found.ip(), *port);
                    *dial = match &found {
                        Ok(addresses) => Dial::Trying(Race::new(addresses.iter().map(with_port))),
                        Err(error) => Dial::Failed(error.to_string()),
                    };
                    resolved.push(*id);
                }
            }
        }
        resolved
    }

    /// Returns the connection once it is made, and then forgets the socket.
    pub fn advance(&mut self, id: SocketId, registry: &Registry) -> Option<TcpStream> {
        let dial = self.dials.get_mut(&id)?;
        let Dial::Trying(race) = dial else { return None };
        if let Some(winner) = race.take_winner() {
            self.dials.remove(&id);
            return Some(winner);
        }
        race.start_next(registry, Token(id.0 as usize));
        if race.attempts.is_empty() {
            *dial = Dial::Failed(std::mem::take(&mut race.last_failure));
        }
        None
    }

    pub fn contains(&self, id: SocketId) -> bool {
        self.dials.contains_key(&id)
    }

    /// What sending or receiving gives on a socket that has no connection.
    pub fn why_unconnected(&self, id: SocketId) -> NetError {
        match self.dials.get(&id) {
            Some(Dial::Resolving(_) | Dial::Trying(_)) => NetError::WouldBlock,
            Some(Dial::Failed(cause)) => NetError::Failed(cause.clone()),
            None => NetError::Closed,
        }
    }

    pub fn abandon(&mut self, id: SocketId) {
        self.dials.remove(&id);
    }

    /// When each socket that has addresses left must next be advanced.
    pub fn timers(&self) -> impl Iterator<Item = (Instant, SocketId)> {
        self.dials.iter().filter_map(|(id, dial)| match dial {
            Dial::Trying(race) if !race.untried.is_empty() => Some((race.next_start, *id)),
            _ => None,
        })
    }
}

/// The same race for a thread that may block. The stream that it returns blocks too.
pub fn connect_within(
    target: impl ToSocketAddrs,
    limit: Duration,
) -> io::Result<std::net::TcpStream> {
    let mut race = Race::new(target.to_socket_addrs()?);
    let (mut poll, deadline) = (Poll::new()?, Instant::now() + limit);
    while Instant::now() < deadline {
        if let Some(winner) = race.take_winner() {
            let stream = std::net::TcpStream::from(winner);
            return stream.set_nonblocking(false).map(|()| stream);
        }
        race.start_next(poll.registry(), Token(0));
        if race.attempts.is_empty() {
            return Err(io::Error::other(race.last_failure));
        }
        // Whatever ends the wait, every attempt is looked at again.
        let _ = poll.poll(&mut Events::with_capacity(ADDRESSES_MAX), Some(HEAD_START));
    }
    Err(ErrorKind::TimedOut.into())
}

impl Race {
    fn new(addresses: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self {
            attempts: Vec::new(),
            untried: addresses.into_iter().take(ADDRESSES_MAX).collect(),
            next_start: Instant::now(),
            last_failure: "the name has no address".into(),
        }
    }

    /// Drops the attempts that have failed.
    fn take_winner(&mut self) -> Option<TcpStream> {
        for attempt in std::mem::take(&mut self.attempts) {
            match is_connected(&attempt) {
                Ok(true) => return Some(attempt),
                Ok(false) => self.attempts.push(attempt),
                Err(error) => self.last_failure = error.to_string(),
            }
        }
        None
    }

    fn start_next(&mut self, registry: &Registry, token: Token) {
        let now = Instant::now();
        while (self.attempts.is_empty() || self.next_start <= now)
            && let Some(address) = self.untried.pop_front()
        {
            let started = TcpStream::connect(address).and_then(|mut attempt| {
                attempt.set_nodelay(true)?;
                registry.register(&mut attempt, token, Interest::READABLE | Interest::WRITABLE)?;
                self.attempts.push(attempt);
                Ok(())
            });
            match started {
                Ok(()) => self.next_start = now + HEAD_START,
                Err(error) => self.last_failure = error.to_string(),
            }
        }
    }
}

fn is_connected(attempt: &TcpStream) -> io::Result<bool> {
    attempt.take_error()?.map_or(Ok(()), Err)?;
    match attempt.peer_addr() {
        // With nobody listening on a local port, TCP may pick that port and connect it to itself.
        Ok(peer) if peer == attempt.local_addr()? => Err(ErrorKind::ConnectionRefused.into()),
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotConnected => Ok(false),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn addresses_that_refuse_or_never_answer_give_way_to_the_next() {
        let [silent, good] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [silent_address, good_address] = [&silent, &good].map(|it| it.local_addr().unwrap());
        // A listener whose backlog is full ignores whoever comes next.
        rustix::net::listen(&silent, 0).unwrap();
        let filler = std::net::TcpStream::connect(silent_address).unwrap();
        let refusing = filler.local_addr().unwrap();
        let addresses = [refusing, silent_address, good_address];
        let made = connect_within(&addresses[..], Duration::from_secs(60)).unwrap();
        assert_eq!(made.peer_addr().unwrap(), good_address);
        let failure = connect_within(&addresses[..2], HEAD_START).unwrap_err();
        assert_eq!(failure.kind(), ErrorKind::TimedOut);
    }
}
