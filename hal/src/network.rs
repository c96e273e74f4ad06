//! Non-blocking TCP.
//!
//! Readiness is edge-triggered: [`crate::Event::SocketReady`] is promised only after a call on
//! that socket has returned [`NetError::WouldBlock`], and may also come for no reason.

use alloc::string::{String, ToString};
use core::fmt;
use core::net::SocketAddr;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

const HOST_BYTES_MAX: usize = 253;
const NO_PORT: &str = "the port must be from 1 to 65535";

/// A listener or a connection. Never reused while the machine runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId(pub u64);

/// Where to connect. Only the machine knows what a name stands for, and that may change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Endpoint {
    /// A name or an address, with no brackets.
    pub host: String,
    pub port: u16,
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(address) = text.parse::<SocketAddr>() {
            return (address.port() != 0).then(|| address.into()).ok_or(NO_PORT);
        }
        let (host, port) = text.rsplit_once(':').ok_or("expected HOST:PORT")?;
        let is_name = (1..=HOST_BYTES_MAX).contains(&host.len())
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        let port = port.parse().ok().filter(|port| *port != 0).ok_or(NO_PORT)?;
        is_name.then(|| Self { host: host.into(), port }).ok_or("the host is no name or address")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// Whose program is at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// It is on another machine, or this one cannot tell.
    Unknown,
    /// The account that runs the queue manager, root, or a member of the service's group.
    Owner,
    /// With its user ID.
    Other(u32),
}

pub trait Network {
    /// Returns the listener and the address that clients should use. That differs from `address`
    /// if its port was 0, or if an emulator forwards connections.
    fn listen(&self, address: SocketAddr) -> Result<(SocketId, SocketAddr), NetError>;

    /// Returns a new connection and its peer's address.
    fn accept(&self, listener: SocketId) -> Result<(SocketId, SocketAddr), NetError>;

    /// Of a connection that was accepted.
    fn peer_account(&self, _: SocketId) -> Account {
        Account::Unknown
    }

    /// A listener that only those who can open the volume can reach, if the machine has one.
    fn listen_for_commands(&self) -> Result<Option<SocketId>, NetError> {
        Ok(None)
    }

    /// Begins a connection. Until it is made, sending and receiving give [`NetError::WouldBlock`];
    /// if it cannot be, they give the cause. The caller decides how long is too long.
    fn connect(&self, endpoint: &Endpoint) -> Result<SocketId, NetError>;

    /// Returns at least one byte, or an error. The end of the stream is [`NetError::Closed`].
    fn receive(&self, socket: SocketId, buffer: &mut [u8]) -> Result<usize, NetError>;

    /// Takes at least one byte, or returns an error. Nothing is held back to fill a segment.
    fn send(&self, socket: SocketId, bytes: &[u8]) -> Result<usize, NetError>;

    /// Gives up the socket. Bytes already taken are still delivered if the peer reads them.
    fn close(&self, socket: SocketId);

    /// The most connections that this machine can hold at once.
    fn connections_max(&self) -> usize;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NetError {
    #[error("not ready")]
    WouldBlock,
    #[error("closed by the peer")]
    Closed,
    #[error("{0}")]
    Failed(String),
}
