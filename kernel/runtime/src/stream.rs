//! A connection's bytes, in the clear or through TLS, for whatever protocol is spoken over it.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::task::{Poll, Waker, ready};

use highbar_hal::{
    Account, Endpoint, NetError, TlsAcceptor, TlsBuffers, TlsConnector, TlsFacts, TlsSession,
    relay, tls_file,
};

use crate::ecb::{Ecbs, Socket, WallTime, wait_for};

/// The name of the keys of sender channels' passwords, in a data folder and among a machine's files.
pub const PASSWORD_KEY_FILE: &str = "password.key";
/// Among a machine's files, and empty, if passwords may cross the network without TLS.
pub const PLAINTEXT_PASSWORDS_FILE: &str = "allow-plaintext-passwords";
/// The first byte of a ClientHello's record.
const TLS_HANDSHAKE: u8 = 22;
const HANDSHAKE_READ_BYTES: usize = 4096;
/// The most of a peer's unfinished record or handshake message that is kept.
const INCOMING_BYTES_MAX: usize = 40 << 10;
/// The most that is encrypted at once, and so can be stuck in our buffer.
const OUTGOING_BYTES_MAX: usize = 64 << 10;

/// How many bytes a send or a receive has moved.
type Moved = Poll<Result<usize, NetError>>;

/// How clients reach a listener, and how we reach other machines.
#[derive(Clone, Default)]
pub struct Entrance {
    tls: Option<Rc<dyn TlsAcceptor>>,
    tls_is_optional: bool,
    connector: Option<Rc<dyn TlsConnector>>,
    /// If there is one, each connection starts with the preamble of [`relay`].
    relay_key: Option<relay::Key>,
    pub allows_plaintext_passwords: bool,
    pub password_keys: Rc<[u8]>,
}

impl Entrance {
    /// `files` are what the machine was given, and `tls` is what it has made of them.
    pub fn new(tls: Option<Rc<dyn TlsAcceptor>>, files: &BTreeMap<String, Vec<u8>>) -> Self {
        let relay_key = files.get(relay::KEY_FILE).and_then(|key| key.first_chunk().copied());
        Self {
            tls,
            tls_is_optional: files.contains_key(tls_file::OPTIONAL),
            connector: None,
            relay_key,
            allows_plaintext_passwords: files.contains_key(PLAINTEXT_PASSWORDS_FILE),
            password_keys: files.get(PASSWORD_KEY_FILE).map_or(&[][..], Vec::as_slice).into(),
        }
    }

    pub fn with_connector(self, connector: Option<Rc<dyn TlsConnector>>) -> Self {
        Self { connector, ..self }
    }

    pub fn offers_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// It is for the protocol to refuse a stream without TLS, as only it can say why.
    pub fn needs_tls(&self) -> bool {
        self.tls.is_some() && !self.tls_is_optional
    }

    /// Where a new connection really comes from, and whose it is if a relay has said so.
    pub async fn client(
        &self,
        socket: &Socket,
        peer: SocketAddr,
    ) -> Result<(SocketAddr, Account), NetError> {
        let Some(key) = &self.relay_key else { return Ok((peer, Account::Unknown)) };
        let mut preamble = [0; relay::PREAMBLE_BYTES];
        socket.receive_exactly(&mut preamble).await?;
        relay::client_of(&preamble, key)
            .ok_or_else(|| NetError::Failed("it did not come through the relay".into()))
    }

    /// Completes the TLS handshake, if we offer TLS and the client begins one.
    pub async fn accept(&self, socket: Socket, now: WallTime) -> Result<Stream, NetError> {
        let Some(acceptor) = &self.tls else { return Ok(Stream::plain(socket)) };
        let mut first = [0];
        wait_for(|waker| socket.poll_receive(&mut first, waker)).await?;
        if first != [TLS_HANDSHAKE] {
            return Ok(Stream { socket, layer: Layer::Peeked(first[0]) });
        }
        Stream::secured(socket, acceptor.accept(now.millis())?, &first).await
    }

    /// With TLS it returns after the handshake. Without, it returns at once, and the first send or
    /// receive tells whether the connection was made. The caller decides how long is too long.
    pub async fn dial(
        &self,
        ecbs: &Ecbs,
        endpoint: &Endpoint,
        use_tls: bool,
    ) -> Result<Stream, NetError> {
        if !use_tls {
            return ecbs.connect(endpoint).map(Stream::plain);
        }
        let connector = self.connector.as_ref().ok_or_else(|| {
            NetError::Failed("TLS: no authority is trusted; start with --tls-trust FILE".into())
        })?;
        let session = connector.connect(&endpoint.host, ecbs.platform().wall_ms())?;
        Stream::secured(ecbs.connect(endpoint)?, session, &[]).await
    }
}

pub struct Stream {
    socket: Socket,
    layer: Layer,
}

enum Layer {
    Plain,
    /// Plain, once this byte has been read.
    Peeked(u8),
    Tls(Box<Tls>),
}

struct Tls {
    session: Box<dyn TlsSession>,
    buffers: TlsBuffers,
    /// How many of the caller's bytes are in `outgoing`, and have not been reported as sent.
    encrypted_bytes: usize,
    /// What a read gives once `plain` is empty.
    end: Option<NetError>,
}

impl Stream {
    pub fn peer_account(&self) -> Account {
        self.socket.peer_account()
    }

    pub fn plain(socket: Socket) -> Self {
        Self { socket, layer: Layer::Plain }
    }

    /// Completes the handshake of either end. `received` has already been read from the socket.
    pub async fn secured(
        socket: Socket,
        session: Box<dyn TlsSession>,
        received: &[u8],
    ) -> Result<Self, NetError> {
        let buffers = TlsBuffers::default();
        let mut tls = Box::new(Tls { session, buffers, encrypted_bytes: 0, end: None });
        tls.take_in(received);
        wait_for(|waker| tls.poll_handshake(&socket, waker)).await?;
        Ok(Self { socket, layer: Layer::Tls(tls) })
    }

    pub fn tls_facts(&self) -> Option<TlsFacts> {
        if let Layer::Tls(tls) = &self.layer { tls.session.facts() } else { None }
    }

    /// As [`Socket::poll_receive`]. `buffer` must not be empty, and all of it may be written.
    #[inline]
    pub fn poll_receive(&mut self, buffer: &mut [u8], waker: &Waker) -> Moved {
        match &mut self.layer {
            Layer::Plain => self.socket.poll_receive(buffer, waker),
            Layer::Tls(tls) => tls.poll_receive(&self.socket, buffer, waker),
            Layer::Peeked(byte) => {
                (buffer[0], self.layer) = (*byte, Layer::Plain);
                Poll::Ready(Ok(1))
            }
        }
    }

    /// Bytes count as sent only once the socket has them, so there is nothing to flush. After
    /// `Pending`, the next call's bytes must start with the same ones.
    #[inline]
    pub fn poll_send(&mut self, bytes: &[u8], waker: &Waker) -> Moved {
        match &mut self.layer {
            Layer::Tls(tls) => tls.poll_send(&self.socket, bytes, waker),
            _ => self.socket.poll_send(bytes, waker),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Layer::Tls(tls) = &mut self.layer {
            tls.session.close(&mut tls.buffers);
            // A peer that is not reading would not see it anyway.
            let _ = tls.poll_flush(&self.socket, Waker::noop());
        }
    }
}

impl Tls {
    fn poll_handshake(&mut self, socket: &Socket, waker: &Waker) -> Poll<Result<(), NetError>> {
        let flushed = self.poll_flush(socket, waker);
        if self.session.facts().is_some() {
            return flushed;
        }
        self.end.take().map_or(Ok(()), Err)?;
        ready!(flushed)?;
        let mut buffer = [0; HANDSHAKE_READ_BYTES];
        let bytes = ready!(socket.poll_receive(&mut buffer, waker))?;
        self.take_in(&buffer[..bytes]);
        waker.wake_by_ref();
        Poll::Pending
    }

    fn take_in(&mut self, received: &[u8]) {
        self.buffers.incoming.extend_from_slice(received);
        self.end = self.session.decrypt(&mut self.buffers).err();
        if self.end.is_none() && self.buffers.incoming.len() > INCOMING_BYTES_MAX {
            self.end = Some(NetError::Failed("TLS: a handshake message is too long".into()));
        }
        self.buffers.incoming.shrink_to_fit();
    }

    fn poll_receive(&mut self, socket: &Socket, buffer: &mut [u8], waker: &Waker) -> Moved {
        if self.buffers.plain.is_empty() && self.end.is_none() {
            let bytes = ready!(socket.poll_receive(buffer, waker))?;
            self.take_in(&buffer[..bytes]);
            // What cannot go now will go before the next data.
            let _ = self.poll_flush(socket, waker);
        }
        let plain = &mut self.buffers.plain;
        let bytes = plain.len().min(buffer.len());
        buffer[..bytes].copy_from_slice(&plain[..bytes]);
        *plain = plain[bytes..].to_vec();
        match &self.end {
            _ if bytes > 0 => Poll::Ready(Ok(bytes)),
            Some(end) => Poll::Ready(Err(end.clone())),
            // The socket may have more, and then will not wake us.
            None => {
                waker.wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn poll_send(&mut self, socket: &Socket, bytes: &[u8], waker: &Waker) -> Moved {
        if self.encrypted_bytes == 0 {
            let part = &bytes[..bytes.len().min(OUTGOING_BYTES_MAX)];
            self.session.encrypt(part, &mut self.buffers)?;
            self.encrypted_bytes = part.len();
        }
        let flushed = ready!(self.poll_flush(socket, waker));
        let sent_bytes = core::mem::take(&mut self.encrypted_bytes);
        Poll::Ready(flushed.map(|()| sent_bytes))
    }

    fn poll_flush(&mut self, socket: &Socket, waker: &Waker) -> Poll<Result<(), NetError>> {
        let outgoing = &mut self.buffers.outgoing;
        while !outgoing.is_empty() {
            let sent = ready!(socket.poll_send(outgoing, waker));
            outgoing.drain(..*sent.as_ref().unwrap_or(&outgoing.len()));
            sent?;
        }
        *outgoing = Vec::new();
        Poll::Ready(Ok(()))
    }
}
