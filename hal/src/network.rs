//! Non-blocking TCP.
//!
//! Readiness is edge-triggered: [`crate::Event::SocketReady`] is promised only after a call on
//! that socket has returned [`NetError::WouldBlock`], and may also come for no reason.

use alloc::string::String;
use core::fmt;
use core::net::SocketAddr;

/// A listener or a connection. Never reused while the machine runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SocketId(pub u64);

pub trait Network {
    /// Returns the listener and the address that clients should use. That differs from `address`
    /// if its port was 0, or if an emulator forwards connections.
    fn listen(&self, address: SocketAddr) -> Result<(SocketId, SocketAddr), NetError>;

    /// Returns a new connection and its peer's address.
    fn accept(&self, listener: SocketId) -> Result<(SocketId, SocketAddr), NetError>;

    /// Returns at least one byte, or an error. The end of the stream is [`NetError::Closed`].
    fn receive(&self, socket: SocketId, buffer: &mut [u8]) -> Result<usize, NetError>;

    /// Takes at least one byte, or returns an error. Nothing is held back to fill a segment.
    fn send(&self, socket: SocketId, bytes: &[u8]) -> Result<usize, NetError>;

    /// Gives up the socket. Bytes already taken are still delivered if the peer reads them.
    fn close(&self, socket: SocketId);

    /// The most connections that this machine can hold at once.
    fn connections_max(&self) -> usize;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NetError {
    WouldBlock,
    Closed,
    Failed(String),
}

impl fmt::Display for NetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WouldBlock => f.write_str("not ready"),
            Self::Closed => f.write_str("closed by the peer"),
            Self::Failed(cause) => f.write_str(cause),
        }
    }
}

impl core::error::Error for NetError {}
