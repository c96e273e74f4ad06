//! The machine that a Linux process is.
//!
//! The dispatcher's thread sleeps only in `epoll`. Whatever can block for long (the disk, standard
//! output, standard input, looking up a name) has threads of its own, which ring a [`bell::Bell`]
//! when they have news.

mod bell;
mod capacity;
mod child;
mod command_socket;
mod console;
mod dial;
mod disk;
mod keyboard;
mod memory;
mod network;
mod operator;
mod peer;
mod volume;

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::SocketAddr;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use highbar_hal::console::Message;
use highbar_hal::{
    Account, Clock, Console, Disk, DiskError, DiskRequest, DiskTag, DiskUse, Endpoint, Event,
    Holes, LogFiles, Memory, MemoryShortage, NetError, Network, Processor, Region, SocketId, Zone,
    id,
};
use mio::{Events, Poll, Token};

use bell::Bell;
pub use child::{Child, own_command};
pub use command_socket::CommandSocket;
pub use console::{LAYOUT, Output, laid_out};
pub use dial::connect_within;
pub use keyboard::follow_keyboard;
pub use network::raise_file_limit;
pub use peer::account_of;
pub use volume::{CKD_MAGIC, VOLUME_FILE_NAME, Volume, VolumeError};

/// Sockets are numbered upwards from here, and a socket's number is its token.
const FIRST_SOCKET: u64 = 2;
const BELL: Token = Token(0);
const STOP_SIGNAL: Token = Token(1);
const EVENTS_PER_WAIT_MAX: usize = 256;
/// `epoll` rounds up to a millisecond, which is too coarse for a sleep shorter than this.
const SHORT_SLEEP_MAX: Duration = Duration::from_millis(20);

/// A [`highbar_hal::Platform`] whose disk is a [`Volume`] and whose console is standard output.
pub struct Linux {
    started: Instant,
    poll: RefCell<Poll>,
    ready: RefCell<Events>,
    bell: Arc<Bell>,
    // Dropped before the disk, so that the last lines do not wait for a hung one.
    console: Output,
    disk: RefCell<disk::Drives>,
    sockets: RefCell<network::Sockets>,
    operator: Option<operator::Operator>,
    command_socket: Option<CommandSocket>,
}

impl Linux {
    /// A machine for a tool: it leaves standard input and signals alone.
    pub fn new(volume: &Volume) -> io::Result<Self> {
        let poll = Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let bell = Arc::new(Bell::new(&registry, BELL)?);
        Ok(Self {
            started: Instant::now(),
            ready: RefCell::new(Events::with_capacity(EVENTS_PER_WAIT_MAX)),
            console: Output::start(io::stdout(), id!("LNUX0001W"))?,
            disk: RefCell::new(disk::Drives::start(volume, &bell)?),
            sockets: RefCell::new(network::Sockets::new(registry, bell.clone())),
            operator: None,
            command_socket: None,
            poll: RefCell::new(poll),
            bell,
        })
    }

    /// A machine for a queue manager. For the rest of the process's life, standard input is the
    /// operator's keyboard, and SIGTERM and SIGINT ask for a clean stop.
    pub fn with_operator(
        volume: &Volume,
        command_socket: Option<CommandSocket>,
    ) -> io::Result<Self> {
        let mut linux = Self { command_socket, ..Self::new(volume)? };
        let registry = linux.poll.get_mut().registry();
        let screen = linux.console.screen();
        linux.operator = Some(operator::Operator::attach(registry, &linux.bell, screen)?);
        Ok(linux)
    }

    /// How long `epoll` may sleep; `None` is for ever.
    fn timeout(&self, deadline_ns: u64) -> Option<Duration> {
        let sockets_due = self.sockets.borrow().next_deadline();
        let sockets_left = sockets_due.map(|due| due.saturating_duration_since(Instant::now()));
        let core_left = (deadline_ns != u64::MAX)
            .then(|| Duration::from_nanos(deadline_ns.saturating_sub(self.monotonic_ns())));
        sockets_left.into_iter().chain(core_left).min()
    }
}

impl Processor for Linux {
    fn wait(&self, deadline_ns: u64, events: &mut Vec<Event>) {
        let mut ready = self.ready.borrow_mut();
        let mut timeout = self.timeout(deadline_ns);
        if timeout != Some(Duration::ZERO) {
            if self.disk.borrow().is_worth_polling() {
                // The thread that is writing may need this processor.
                std::thread::yield_now();
                timeout = Some(Duration::ZERO);
            } else if !self.bell.may_sleep() {
                timeout = Some(Duration::ZERO);
            } else if let Some(short) = timeout.filter(|timeout| *timeout < SHORT_SLEEP_MAX) {
                sleep_exactly(&self.poll.borrow(), short);
                timeout = Some(Duration::ZERO);
            }
        }
        if let Err(error) = self.poll.borrow_mut().poll(&mut ready, timeout) {
            assert_eq!(error.kind(), io::ErrorKind::Interrupted, "epoll failed: {error}");
        }
        if self.bell.answer() {
            self.disk.borrow_mut().collect(events);
            self.sockets.borrow_mut().collect(events);
            if let Some(line) = self.operator.as_ref().and_then(|it| it.lines.try_recv().ok()) {
                events.push(Event::ConsoleLine(line));
                // Lines go one to a turn, and more may be waiting.
                self.bell.ring();
            }
        }
        let mut sockets = self.sockets.borrow_mut();
        for readiness in ready.iter() {
            match readiness.token() {
                BELL => {}
                STOP_SIGNAL => events.push(Event::StopRequested),
                _ => sockets.note(readiness, events),
            }
        }
        sockets.expire(events);
    }

    fn nonce(&self) -> u64 {
        // Each `RandomState` has a new key, derived from the kernel's random numbers.
        RandomState::new().hash_one((SystemTime::now(), std::process::id()))
    }
}

impl Clock for Linux {
    fn monotonic_ns(&self) -> u64 {
        self.started.elapsed().as_nanos() as u64
    }

    fn wall_ms(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
    }
}

impl Console for Linux {
    fn write_line(&self, line: &str) {
        self.console.write(Message::row(line));
    }

    fn write_message(&self, message: Message<'_>) {
        self.console.write(message);
    }
}

impl Disk for Linux {
    fn provision(&self, records: u64) -> u64 {
        self.disk.borrow().provision(records)
    }

    fn provision_ahead(&self, records: u64) {
        self.disk.borrow().provision_ahead(records);
    }

    fn submit(&self, tag: DiskTag, request: DiskRequest) {
        self.disk.borrow_mut().submit(tag, request);
    }

    fn hasten(&self, tag: DiskTag) {
        self.disk.borrow().hasten(tag);
    }

    fn disk_use(&self) -> Option<DiskUse> {
        self.disk.borrow().disk_use()
    }

    fn log_files(&self) -> Option<&dyn LogFiles> {
        Some(self)
    }

    fn holes(&self) -> Option<&dyn Holes> {
        self.disk.borrow().can_have_holes().then_some(self)
    }
}

impl Holes for Linux {
    fn keep_holes_in(&self, records: u64) {
        self.disk.borrow().keep_holes_in(records);
    }

    fn claim(&self, records: Range<u64>) -> u64 {
        self.disk.borrow().claim(records)
    }

    fn discard(&self, records: Range<u64>) {
        self.disk.borrow().discard(records);
    }

    fn is_discarding(&self) -> bool {
        self.disk.borrow().is_discarding()
    }

    fn truncate(&self, records: u64) {
        self.disk.borrow().truncate(records);
    }

    fn allocated_records(&self) -> u64 {
        self.disk.borrow().allocated_records()
    }
}

impl LogFiles for Linux {
    fn attach(&self, path: &str) -> Result<u64, DiskError> {
        self.disk.borrow_mut().attach_log(path.as_ref()).map_err(disk_error)
    }

    fn create(&self, path: &str, records: u64) -> Result<(), DiskError> {
        self.disk.borrow_mut().create_log(path.as_ref(), records).map_err(disk_error)
    }

    fn remove(&self, path: &str) -> Result<(), DiskError> {
        self.disk.borrow_mut().remove_log(path.as_ref()).map_err(disk_error)
    }
}

fn disk_error(cause: io::Error) -> DiskError {
    DiskError(cause.to_string())
}

impl Memory for Linux {
    fn carve(&self, _: Zone, bytes: u64) -> Result<Region, MemoryShortage> {
        memory::carve(bytes)
    }

    fn fits(&self, below_bar_bytes: u64, above_bar_bytes: u64) -> Result<(), MemoryShortage> {
        capacity::fits(below_bar_bytes + above_bar_bytes)
    }
}

impl Network for Linux {
    fn listen(&self, address: SocketAddr) -> Result<(SocketId, SocketAddr), NetError> {
        self.sockets.borrow_mut().listen(address)
    }

    fn accept(&self, listener: SocketId) -> Result<(SocketId, SocketAddr), NetError> {
        self.sockets.borrow_mut().accept(listener)
    }

    fn peer_account(&self, socket: SocketId) -> Account {
        self.sockets.borrow().peer_account(socket)
    }

    fn listen_for_commands(&self) -> Result<Option<SocketId>, NetError> {
        let listen = |socket| self.sockets.borrow_mut().listen_for_commands(socket);
        self.command_socket.as_ref().map(listen).transpose()
    }

    fn connect(&self, endpoint: &Endpoint) -> Result<SocketId, NetError> {
        self.sockets.borrow_mut().connect(endpoint)
    }

    fn receive(&self, socket: SocketId, buffer: &mut [u8]) -> Result<usize, NetError> {
        self.sockets.borrow_mut().receive(socket, buffer)
    }

    fn send(&self, socket: SocketId, bytes: &[u8]) -> Result<usize, NetError> {
        self.sockets.borrow_mut().send(socket, bytes)
    }

    fn close(&self, socket: SocketId) {
        self.sockets.borrow_mut().close(socket);
    }

    fn connections_max(&self) -> usize {
        self.sockets.borrow().connections_max()
    }
}

/// Returns early if `poll` has an event, or a signal comes.
fn sleep_exactly(poll: &Poll, less_than_a_second: Duration) {
    let mut epoll = libc::pollfd { fd: poll.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: less_than_a_second.subsec_nanos().into() };
    // SAFETY: both pointers are to locals that outlive the call, and a null mask changes none.
    unsafe { libc::ppoll(&raw mut epoll, 1, &raw const timeout, std::ptr::null()) };
}

/// No thread here leaves shared state half changed, so a poisoned lock is as good as any.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Starts a thread that nobody joins.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

fn ignore_signal(signal: libc::c_int) {
    // SAFETY: ignoring a signal installs no code and touches no memory of ours.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

#[cfg(test)]
mod tests;
