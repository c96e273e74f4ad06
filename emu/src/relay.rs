//! Carries clients' connections to the ports that the emulator forwards to the guest.
//!
//! QEMU could listen for clients itself, but its backlog holds one connection, so those that
//! arrive together would wait seconds for the host to retry them. It also lacks IPv6.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{iter, thread};

use highbar_hal::Account;
use highbar_hal::relay::{Key, preamble};
use highbar_linux::{account_of, raise_file_limit};
use highbar_s390x::relayed::{COMMAND_SOCKET, listening};

/// More than the guest takes, which resets the rest. Beyond this they are closed here.
const CONNECTIONS_MAX: usize = 4 * highbar_s390x::tcp::CONNECTIONS_MAX;
const BACKLOG_MAX: i32 = 4096;
const BUFFER_BYTES: usize = 64 * 1024;
const CONNECT_TIME_MAX: Duration = Duration::from_secs(30);
/// How long a client may keep its half open after the guest has closed.
const HALF_OPEN_TIME_MAX: Duration = Duration::from_secs(60);
const LAST_BYTES_WAIT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(10);

/// Counts by its clones.
type Count = Arc<()>;

/// What a connection counts in, for as long as it does.
pub struct Counts {
    open: Count,
    delivering: Option<Count>,
}

/// One of the host's listeners, whose connections are for the guest.
pub enum Listener {
    Clients(TcpListener),
    /// They prove themselves with a secret, so the guest expects no preamble.
    Partners(TcpListener),
    Commands(UnixListener),
}

impl Listener {
    /// By which the guest knows it.
    pub(crate) fn address(&self) -> io::Result<SocketAddr> {
        match self {
            Self::Clients(listener) | Self::Partners(listener) => listener.local_addr(),
            Self::Commands(_) => Ok(COMMAND_SOCKET),
        }
    }

    fn accept(&self) -> io::Result<TcpStream> {
        match self {
            Self::Clients(listener) | Self::Partners(listener) => Ok(listener.accept()?.0),
            // Reading, writing and shutting down are the same for either kind of stream.
            Self::Commands(listener) => Ok(OwnedFd::from(listener.accept()?.0).into()),
        }
    }

    fn preamble(&self, key: &Key, client: &TcpStream, accounts: &Accounts) -> io::Result<Vec<u8>> {
        Ok(match self {
            Self::Clients(_) => preamble(key, client.peer_addr()?, accounts.of(client)?).into(),
            Self::Partners(_) => Vec::new(),
            Self::Commands(_) => preamble(key, COMMAND_SOCKET, Account::Owner).into(),
        })
    }
}

/// Finds clients' accounts on a thread of its own. That stays in the host's network namespace,
/// where their sockets are, when the relay's other threads are in the guest's.
#[derive(Clone)]
struct Accounts(Sender<(TcpStream, Sender<Account>)>);

impl Accounts {
    fn start() -> io::Result<Self> {
        let (asker, questions) = mpsc::channel::<(TcpStream, Sender<Account>)>();
        crate::spawn("accounts", move || {
            questions.iter().for_each(|(client, answer)| _ = answer.send(account_of(&client)));
        })?;
        Ok(Self(asker))
    }

    fn of(&self, client: &TcpStream) -> io::Result<Account> {
        let (answer, answered) = mpsc::channel();
        self.0.send((client.try_clone()?, answer)).map_err(io::Error::other)?;
        answered.recv().map_err(io::Error::other)
    }
}

pub struct Relay {
    /// New at each IPL.
    pub key: Key,
    accounts: Accounts,
    /// Connections on which the guest's bytes may still be on their way to the client.
    delivering: Count,
    /// For each listener, the console line that opens it.
    openers: Vec<(String, Sender<()>)>,
}

impl Relay {
    pub fn new() -> io::Result<Self> {
        // Each connection takes two descriptors here, and one in an emulator started after this.
        raise_file_limit();
        let mut key = Key::default();
        File::open("/dev/urandom")?.read_exact(&mut key)?;
        Ok(Self {
            key,
            accounts: Accounts::start()?,
            delivering: Count::default(),
            openers: Vec::new(),
        })
    }

    pub fn delivering(&self) -> Weak<()> {
        Arc::downgrade(&self.delivering)
    }

    /// Clients wait in the host's backlog until the guest says that it listens. A connection to the
    /// guest that has not been made within `attempt` is tried afresh.
    pub fn forward(
        &mut self,
        host: Listener,
        guest: SocketAddr,
        attempt: Duration,
    ) -> io::Result<()> {
        if let Listener::Clients(listener) | Listener::Partners(listener) = &host {
            rustix::net::listen(listener, BACKLOG_MAX)?;
        }
        let (opener, opened) = mpsc::channel();
        self.openers.push((listening(host.address()?), opener));
        let (key, accounts, delivering) = (self.key, self.accounts.clone(), self.delivering());
        crate::spawn("relay", move || {
            let Some(()) = opened.into_iter().next() else { return };
            accept_all(iter::repeat_with(|| host.accept()), &delivering, |client, counts| {
                let preamble = host.preamble(&key, &client, &accounts)?;
                let mut guest = connect(guest, attempt)?;
                guest.write_all(&preamble)?;
                join(client, guest, counts)
            });
        })
    }

    /// What must be shown each of the console's lines.
    pub fn console_watcher(&self) -> impl Fn(&str) + Send + use<> {
        let openers = self.openers.clone();
        move |line| {
            for (_, opener) in openers.iter().filter(|(opening, _)| opening == line.trim_end()) {
                // This fails if the listener is open already.
                let _ = opener.send(());
            }
        }
    }

    /// Once the emulator has ended, gives clients a moment to take the guest's last bytes.
    pub fn finish(self) {
        let deadline = Instant::now() + LAST_BYTES_WAIT;
        while Arc::strong_count(&self.delivering) > 1 && Instant::now() < deadline {
            thread::sleep(PAUSE);
        }
    }
}

/// If `serve` fails it drops the socket, and that is how the other end is told.
pub fn accept_all(
    incoming: impl Iterator<Item = io::Result<TcpStream>>,
    delivering: &Weak<()>,
    serve: impl Fn(TcpStream, Counts) -> io::Result<()>,
) {
    let open = Count::default();
    for socket in incoming {
        match socket {
            Ok(socket) if Arc::strong_count(&open) <= CONNECTIONS_MAX => {
                _ = serve(socket, Counts { open: open.clone(), delivering: delivering.upgrade() });
            }
            Ok(_) => {}
            // Out of descriptors, most likely. The client stays in the backlog.
            Err(_) => thread::sleep(PAUSE),
        }
    }
}

fn connect(guest: SocketAddr, attempt: Duration) -> io::Result<TcpStream> {
    let deadline = Instant::now() + CONNECT_TIME_MAX;
    loop {
        match TcpStream::connect_timeout(&guest, attempt) {
            Err(error) if error.kind() == ErrorKind::TimedOut && Instant::now() < deadline => {}
            result => return result,
        }
    }
}

/// `client` is the far end, whichever of the two began the connection.
pub fn join(client: TcpStream, guest: TcpStream, counts: Counts) -> io::Result<()> {
    let Counts { open, delivering } = counts;
    // The command socket has no such option.
    let _ = client.set_nodelay(true);
    guest.set_nodelay(true)?;
    let sockets = Arc::new((client, guest));
    let (inbound, (sending, client_done)) = (sockets.clone(), mpsc::channel::<()>());
    crate::spawn("relay-out", move || {
        let (client, guest) = &*sockets;
        let delivered = copy(guest, client);
        drop(delivering);
        if delivered.is_ok() {
            let _ = client_done.recv_timeout(HALF_OPEN_TIME_MAX);
        }
        // This ends the other thread, if it is still there.
        let _ = (client.shutdown(Shutdown::Both), guest.shutdown(Shutdown::Both));
        drop(open);
    })?;
    crate::spawn("relay-in", move || {
        let (client, guest) = &*inbound;
        if copy(client, guest).is_err() {
            // Closing with bytes unread would reset the client, and lose what it has yet to read.
            let _ = io::copy(&mut &*client, &mut io::sink());
        }
        drop(sending);
    })
}

/// Passes on everything up to the end of `from`, and then the end. Fails if `to` takes no more.
fn copy(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match from.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return to.shutdown(Shutdown::Write),
            Ok(count) => to.write_all(&buffer[..count])?,
        }
    }
}
