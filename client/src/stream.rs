//! A TCP socket, with TLS over it if the URL asks for that.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::Duration;

use rustls::ClientConnection;

use crate::{Error, Options, Url};

/// A write that stalls this long gives way to a read, in case the peer is stalled in its own.
const WRITE_PATIENCE: Duration = Duration::from_millis(20);

pub struct Stream {
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
}

/// It has no `write_vectored`, which would raise SIGPIPE in a C program that links us.
struct Socket(TcpStream);

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream {
    /// The TLS handshake goes on during the first reads.
    pub fn connect(url: &Url, options: &Options, patience: Duration) -> Result<Self, Error> {
        let session = || options.tls.session(&url.host, &options.cipher_suites).map(Box::new);
        let tls = url.uses_tls.then(session).transpose()?;
        let socket = connect(url, patience.max(Duration::from_millis(1)))
            .map_err(|error| Error::Network(format!("cannot connect to {url}: {error}")))?;
        Ok(Self { socket: Socket(socket), tls })
    }

    pub fn cut(&self) {
        let _ = self.socket.0.shutdown(Shutdown::Both);
    }

    /// Whether bytes that [`Self::write`] took have yet to reach the socket.
    pub fn is_behind(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Returns how much it took without a long wait. A failure is left for the next read to
    /// report, which first delivers the peer's reason if it gave one.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        let Some(tls) = &mut self.tls else {
            return if bytes.is_empty() { 0 } else { self.socket.write(bytes).unwrap_or(0) };
        };
        let mut taken = 0;
        loop {
            taken += tls.writer().write(&bytes[taken..]).unwrap_or(0);
            if !tls.wants_write() || !matches!(tls.write_tls(&mut self.socket), Ok(1..)) {
                return taken;
            }
        }
    }

    /// Returns 0 if nothing comes within `wait`.
    pub fn read(&mut self, buffer: &mut [u8], wait: Duration) -> Result<usize, Error> {
        let Socket(socket) = &mut self.socket;
        let Some(tls) = &mut self.tls else {
            return read_within(socket, wait, |socket| socket.read(buffer));
        };
        if tls.wants_read() && read_within(socket, wait, |socket| tls.read_tls(socket))? > 0 {
            // The alert tells the server why, for its log.
            let processed = tls.process_new_packets().map_err(crate::tls::failed);
            processed.inspect_err(|_| _ = tls.write_tls(&mut self.socket))?;
        }
        outcome(tls.reader().read(buffer))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            self.write(&[]);
        }
    }
}

fn connect(url: &Url, timeout: Duration) -> io::Result<TcpStream> {
    let mut result = Err(io::Error::other("the host has no address"));
    for address in (&*url.host, url.port).to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    let stream = result?;
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(WRITE_PATIENCE))?;
    Ok(stream)
}

fn read_within(
    socket: &mut TcpStream,
    wait: Duration,
    read: impl FnOnce(&mut TcpStream) -> io::Result<usize>,
) -> Result<usize, Error> {
    // The shortest time-out that a socket keeps is a whole tick of the kernel's clock.
    outcome(if wait.is_zero() {
        let read = socket.set_nonblocking(true).and_then(|()| read(socket));
        socket.set_nonblocking(false).and(read)
    } else {
        socket.set_read_timeout(Some(wait)).and_then(|()| read(socket))
    })
}

fn outcome(read: io::Result<usize>) -> Result<usize, Error> {
    use ErrorKind::{Interrupted, TimedOut, WouldBlock};
    match read {
        Ok(0) => Err(Error::Network("the connection was lost: the server hung up".into())),
        Ok(bytes) => Ok(bytes),
        Err(error) if matches!(error.kind(), WouldBlock | TimedOut | Interrupted) => Ok(0),
        Err(error) => Err(Error::Network(format!("the connection was lost: {error}"))),
    }
}
