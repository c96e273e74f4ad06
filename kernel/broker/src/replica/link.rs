//! An encrypted connection that carries messages between two machines that share a secret.
//!
//! After the [`handshake`] each message is its length, as four big-endian bytes, then its
//! ciphertext and tag. Each direction of each connection has its own key and counts its messages,
//! so one that is changed, dropped, repeated or sent back ends the link.

mod frames;
mod handshake;
mod key;

use alloc::vec::Vec;
use core::cell::RefCell;
use core::task::{Poll, Waker, ready};

use highbar_hal::Endpoint;
use highbar_runtime::ecb::{Ecbs, Socket};

pub use frames::MESSAGE_BYTES_MAX;
use frames::{Incoming, Outgoing};
use handshake::End;
pub use handshake::LinkError;
pub use key::Key;

/// One ECB must do both its sending and its receiving. Closes when dropped.
pub struct Link {
    socket: Socket,
    outgoing: RefCell<Outgoing>,
    incoming: RefCell<Incoming>,
}

impl Link {
    /// The caller decides how long is too long.
    pub async fn dial(ecbs: &Ecbs, endpoint: &Endpoint, key: &Key) -> Result<Self, LinkError> {
        Self::open(ecbs, ecbs.connect(endpoint)?, key, End::Dialer).await
    }

    /// Holds no buffer until the other end has proved itself. The caller bounds the time.
    pub async fn accept(ecbs: &Ecbs, socket: Socket, key: &Key) -> Result<Self, LinkError> {
        Self::open(ecbs, socket, key, End::Acceptor).await
    }

    async fn open(ecbs: &Ecbs, socket: Socket, key: &Key, end: End) -> Result<Self, LinkError> {
        let [sending, receiving] = handshake::shake(ecbs, &socket, key, end).await?;
        let (outgoing, incoming) = (Outgoing::new(sending), Incoming::new(receiving));
        Ok(Self { socket, outgoing: outgoing.into(), incoming: incoming.into() })
    }

    /// Adds one message of at most [`MESSAGE_BYTES_MAX`]. The caller bounds the unsent bytes.
    pub fn queue(&self, parts: &[&[u8]]) {
        self.outgoing.borrow_mut().queue(parts);
    }

    pub fn unsent_bytes(&self) -> usize {
        self.outgoing.borrow().unsent().len()
    }

    pub fn poll_flush(&self, waker: &Waker) -> Poll<Result<(), LinkError>> {
        let mut outgoing = self.outgoing.borrow_mut();
        while !outgoing.unsent().is_empty() {
            let sent = ready!(self.socket.poll_send(outgoing.unsent(), waker))?;
            outgoing.advance(sent);
        }
        Poll::Ready(Ok(()))
    }

    /// What has come of a message is kept until the next call.
    pub fn poll_receive(&self, waker: &Waker) -> Poll<Result<Vec<u8>, LinkError>> {
        self.incoming.borrow_mut().poll_message(|room| self.socket.poll_receive(room, waker))
    }
}
