//! Sockets that wake the one ECB that uses them.

use core::net::SocketAddr;
use core::task::{Poll, Waker};

use highbar_hal::{Account, Endpoint, NetError, SocketId};

use super::{Ecbs, wait_for};

/// Closes when dropped.
pub struct Socket {
    ecbs: Ecbs,
    id: SocketId,
}

impl Ecbs {
    pub fn socket(&self, id: SocketId) -> Socket {
        Socket { ecbs: self.clone(), id }
    }

    /// The first send or receive tells whether the connection was made.
    pub fn connect(&self, endpoint: &Endpoint) -> Result<Socket, NetError> {
        self.platform().connect(endpoint).map(|id| self.socket(id))
    }
}

impl Socket {
    pub fn poll_accept(&self, waker: &Waker) -> Poll<Result<(Socket, SocketAddr), NetError>> {
        let accepted = self.ecbs.platform().accept(self.id);
        self.or_wait(accepted.map(|(id, peer)| (self.ecbs.socket(id), peer)), waker)
    }

    pub fn peer_account(&self) -> Account {
        self.ecbs.platform().peer_account(self.id)
    }

    pub fn poll_receive(&self, buffer: &mut [u8], waker: &Waker) -> Poll<Result<usize, NetError>> {
        self.or_wait(self.ecbs.platform().receive(self.id, buffer), waker)
    }

    pub fn poll_send(&self, bytes: &[u8], waker: &Waker) -> Poll<Result<usize, NetError>> {
        self.or_wait(self.ecbs.platform().send(self.id, bytes), waker)
    }

    pub async fn receive_exactly(&self, mut buffer: &mut [u8]) -> Result<(), NetError> {
        while !buffer.is_empty() {
            let count = wait_for(|waker| self.poll_receive(buffer, waker)).await?;
            buffer = &mut buffer[count..];
        }
        Ok(())
    }

    pub async fn send_all(&self, mut bytes: &[u8]) -> Result<(), NetError> {
        while !bytes.is_empty() {
            let count = wait_for(|waker| self.poll_send(bytes, waker)).await?;
            bytes = &bytes[count..];
        }
        Ok(())
    }

    fn or_wait<T>(&self, outcome: Result<T, NetError>, waker: &Waker) -> Poll<Result<T, NetError>> {
        if !matches!(outcome, Err(NetError::WouldBlock)) {
            return Poll::Ready(outcome);
        }
        let mut sockets = self.ecbs.0.sockets.borrow_mut();
        sockets.entry(self.id).or_insert_with(|| waker.clone()).clone_from(waker);
        Poll::Pending
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.ecbs.0.sockets.borrow_mut().remove(&self.id);
        self.ecbs.platform().close(self.id);
    }
}
