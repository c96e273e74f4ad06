//! Many clients at once.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::small;

const CONNECTIONS_MAX: usize = 512;
const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
/// An open frame from container "t", without which the queue manager would soon hang up.
const OPEN: [u8; 17] = *b"\x00\x00\x00\x11\x02\x00\x00\x00\x00\x53\x10\xc0\x04\x01\xa1\x01t";
const PATIENCE: Duration = Duration::from_secs(120);

fn greet(address: SocketAddr) -> TcpStream {
    let mut client = TcpStream::connect(address).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    // One that has been refused may already be closed.
    let _ = client.write_all(&[&AMQP_HEADER[..], &OPEN].concat());
    client
}

fn is_answered(mut client: &TcpStream) -> bool {
    let mut header = [0; 8];
    match client.read_exact(&mut header).map_err(|error| error.kind()) {
        Ok(()) => header == AMQP_HEADER,
        Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => false,
        Err(kind) => panic!("neither answered nor refused: {kind}"),
    }
}

#[test]
fn clients_that_arrive_together_are_each_answered_or_refused() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let setup = small().set("MQM=64M");
    let server = setup.start();
    let clients: Vec<_> = (0..CONNECTIONS_MAX + 100).map(|_| greet(server.address)).collect();
    assert_eq!(clients.iter().filter(|client| is_answered(client)).count(), CONNECTIONS_MAX);

    drop(clients);
    let deadline = Instant::now() + PATIENCE;
    while !is_answered(&greet(server.address)) {
        assert!(Instant::now() < deadline, "closed connections still count");
        thread::sleep(Duration::from_millis(50));
    }
    server.stop();
}

#[test]
fn producers_and_consumers_work_side_by_side() {
    const PAIRS: u64 = 8;
    let setup = (0..PAIRS).fold(small(), |setup, pair| setup.queue(&format!("Q{pair}")));
    let server = setup.start();
    let loads = (0..PAIRS).map(|pair| server.load(&format!("Q{pair}")).size(3000));
    let running = loads.flat_map(|load| [load.start_receiving(500), load.start_sending(0..500)]);
    for client in running.collect::<Vec<_>>() {
        client.finish().assert_exactly(0..500);
    }
}
