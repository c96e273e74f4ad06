//! Makes the connections that the guest asks for, with the host's names, routes and IPv6.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use highbar_hal::relay::{self, Key, REQUEST_HEAD_BYTES};

use crate::relay::{Counts, Relay, accept_all, join};

const REQUEST_TIME_MAX: Duration = Duration::from_secs(10);
/// The guest has usually given up long before.
const CONNECT_TIME_MAX: Duration = Duration::from_secs(60);

pub struct Outbound(Sender<TcpListener>);

impl Outbound {
    /// Its connections are made in the network namespace that the caller is in now.
    pub fn start(relay: &Relay) -> io::Result<Self> {
        let (sender, listeners) = mpsc::channel::<TcpListener>();
        let (key, delivering) = (relay.key, relay.delivering());
        crate::spawn("outbound", move || {
            let Ok(listener) = listeners.recv() else { return };
            accept_all(listener.incoming(), &delivering, |guest, counts| {
                crate::spawn("outbound-dial", move || _ = connect(guest, &key, counts))
            });
        })?;
        Ok(Self(sender))
    }

    /// Takes requests on `listener`, which may be in another namespace, and returns its port.
    pub fn serve(self, listener: TcpListener) -> io::Result<u16> {
        let port = listener.local_addr()?.port();
        self.0.send(listener).map_err(io::Error::other)?;
        Ok(port)
    }
}

/// Any program on the host may connect here. One without the key is told nothing.
fn connect(mut guest: TcpStream, key: &Key, counts: Counts) -> io::Result<()> {
    guest.set_read_timeout(Some(REQUEST_TIME_MAX))?;
    let mut head = [0; REQUEST_HEAD_BYTES];
    guest.read_exact(&mut head)?;
    let (port, host_bytes) = relay::requested(&head, key).ok_or(ErrorKind::PermissionDenied)?;
    let mut host = vec![0; host_bytes];
    guest.read_exact(&mut host)?;
    guest.set_read_timeout(None)?;

    let target = (&*String::from_utf8_lossy(&host), port);
    let made = highbar_linux::connect_within(target, CONNECT_TIME_MAX);
    guest.write_all(&relay::answer(made.as_ref().err().map(io::Error::to_string).as_deref()))?;
    join(made?, guest, counts)
}

#[cfg(test)]
mod tests {
    use highbar_hal::Endpoint;

    use super::*;

    fn loopback() -> TcpListener {
        TcpListener::bind("127.0.0.1:0").unwrap()
    }

    /// Asks a new relay for a connection to `port` on this host.
    fn ask(key: impl FnOnce(Key) -> Key, port: u16) -> TcpStream {
        let relay = Relay::new().unwrap();
        let outbound_port = Outbound::start(&relay).unwrap().serve(loopback()).unwrap();
        let mut guest = TcpStream::connect(("127.0.0.1", outbound_port)).unwrap();
        let target = Endpoint { host: "localhost".into(), port };
        guest.write_all(&relay::request(&key(relay.key), &target).unwrap()).unwrap();
        guest
    }

    fn all_from(mut stream: &TcpStream) -> Vec<u8> {
        let mut bytes = Vec::new();
        // A reset ends it too.
        let _ = stream.read_to_end(&mut bytes);
        bytes
    }

    #[test]
    fn the_guest_is_connected_by_name_or_told_why_not() {
        let server = loopback();
        let guest = ask(|key| key, server.local_addr().unwrap().port());
        server.accept().unwrap().0.write_all(b"hello").unwrap();
        assert_eq!(all_from(&guest), b"\0hello");

        // This port is ours, and nothing listens on it.
        let answer = all_from(&ask(|key| key, guest.local_addr().unwrap().port()));
        assert!(relay::answered(&answer).unwrap().0.unwrap_err().contains("refused"));
    }

    #[test]
    fn a_program_without_the_key_gets_no_connection() {
        let server = loopback();
        let stranger = ask(|key| key.map(|byte| !byte), server.local_addr().unwrap().port());
        assert_eq!(all_from(&stranger), b"");
        server.set_nonblocking(true).unwrap();
        assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}
