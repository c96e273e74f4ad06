//! Moves bytes between a [`Protocol`] and a TCP socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::protocol::{Protocol, Settings};
use crate::{Error, Url};

const READ_BYTES: usize = 256 << 10;
/// A write that stalls this long gives way to a read, in case the peer is stalled in its own.
const WRITE_PATIENCE: Duration = Duration::from_millis(20);
/// The least that a socket accepts as a time-out.
const GLANCE: Duration = Duration::from_micros(1);
const KEEPER_INTERVAL: Duration = Duration::from_millis(250);

pub struct Wire {
    pub protocol: Protocol,
    stream: TcpStream,
    buffer: Vec<u8>,
    started: Instant,
}

/// A wire, and a thread that sends heartbeats on it while the application is busy elsewhere.
pub struct KeptWire {
    wire: Arc<Mutex<Wire>>,
    _ends_keeper_when_dropped: mpsc::Sender<()>,
}

impl KeptWire {
    pub fn connect(url: &Url, settings: Settings, timeout: Duration) -> Result<Self, Error> {
        let cannot = |error| Error::Network(format!("cannot connect to {url}: {error}"));
        let stream = connect(url, timeout.max(GLANCE)).map_err(cannot)?;
        let (protocol, buffer) = (Protocol::new(settings, 0), vec![0; READ_BYTES]);
        let wire = Arc::new(Mutex::new(Wire { protocol, stream, buffer, started: Instant::now() }));
        let (sender, receiver) = mpsc::channel();
        let kept = Arc::downgrade(&wire);
        let keeper = move || {
            while receiver.recv_timeout(KEEPER_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                if let Some(Ok(mut wire)) = kept.upgrade().as_ref().map(|wire| wire.try_lock()) {
                    let now_ms = wire.now_ms();
                    wire.protocol.keep_alive(now_ms);
                    wire.write();
                }
            }
        };
        thread::Builder::new().name("amqp-heartbeat".into()).spawn(keeper).map_err(cannot)?;
        Ok(Self { wire, _ends_keeper_when_dropped: sender })
    }

    pub fn lock(&self) -> MutexGuard<'_, Wire> {
        self.wire.lock().unwrap_or_else(PoisonError::into_inner)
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

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut | ErrorKind::Interrupted)
}

impl Wire {
    fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// Writes what the socket takes without a long wait. A failure is left for the next read to
    /// report, which first delivers the peer's reason if it gave one.
    pub fn write(&mut self) {
        let output = self.protocol.output();
        if !output.is_empty()
            && let Ok(bytes) = self.stream.write(output)
        {
            self.protocol.wrote(bytes, self.now_ms());
        }
    }

    /// Writes, then waits up to `wait` for something to read.
    pub fn exchange(&mut self, wait: Duration) -> Result<(), Error> {
        let now_ms = self.now_ms();
        let heartbeat_ms = self.protocol.keep_alive(now_ms) - now_ms;
        self.write();
        let wait = match self.protocol.output_bytes() {
            0 => wait.min(Duration::from_millis(heartbeat_ms)).min(KEEPER_INTERVAL).max(GLANCE),
            _ => GLANCE,
        };
        let read = self.stream.set_read_timeout(Some(wait));
        match read.and_then(|()| self.stream.read(&mut self.buffer)) {
            Ok(0) => Err(Error::Network("the connection was lost: the server hung up".into())),
            Ok(bytes) => self.protocol.receive(&self.buffer[..bytes], self.now_ms()),
            Err(error) if is_transient(&error) => self.protocol.tick(self.now_ms()).map(drop),
            Err(error) => Err(Error::Network(format!("the connection was lost: {error}"))),
        }
    }
}
