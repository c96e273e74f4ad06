//! A proxy that stands for a long cable, which can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::reserved_address;

const READ_BYTES_MAX: usize = 256 << 10;
/// In each direction of each connection. Beyond this the sender waits, as for TCP's window.
const READS_IN_FLIGHT_MAX: usize = 1024;

pub struct Wire {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    is_cut: AtomicBool,
    /// A connection that has lived through a cut has lost bytes, and carries no more.
    cuts: AtomicU64,
    carried_bytes: AtomicU64,
}

impl Wire {
    /// Each direction has half of the delay.
    pub fn to(target: SocketAddr, round_trip: Duration) -> Self {
        let (address, state) = (reserved_address(), Arc::new(State::default()));
        let (listener, shared) = (TcpListener::bind(address).unwrap(), Arc::downgrade(&state));
        thread::spawn(move || {
            while let (Ok((near, _)), Some(state)) = (listener.accept(), shared.upgrade()) {
                let cuts = state.cuts.load(SeqCst);
                if let (false, Ok(far)) = (state.is_cut.load(SeqCst), TcpStream::connect(target)) {
                    for (from, to) in [(&near, &far), (&far, &near)] {
                        let ends = (from.try_clone().unwrap(), to.try_clone().unwrap());
                        carry(ends, round_trip / 2, state.clone(), cuts);
                    }
                }
            }
        });
        Self { address, state }
    }

    /// Its connections fall silent, and new ones are dropped.
    pub fn cut(&self) {
        self.state.is_cut.store(true, SeqCst);
        self.state.cuts.fetch_add(1, SeqCst);
    }

    pub fn mend(&self) {
        self.state.is_cut.store(false, SeqCst);
    }

    /// In both directions, so far.
    pub fn carried_bytes(&self) -> u64 {
        self.state.carried_bytes.load(SeqCst)
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        // Wakes the listener's thread, which ends once it finds the state gone.
        self.state = Arc::default();
        let _ = TcpStream::connect(self.address);
    }
}

fn carry(
    (mut from, mut to): (TcpStream, TcpStream),
    delay: Duration,
    state: Arc<State>,
    cuts: u64,
) {
    let (sender, in_flight) = mpsc::sync_channel::<(Instant, Vec<u8>)>(READS_IN_FLIGHT_MAX);
    thread::spawn(move || {
        let mut buffer = vec![0; READ_BYTES_MAX];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..count].into())).is_ok()
        {}
    });
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        for (due, bytes) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if state.cuts.load(SeqCst) != cuts {
                if state.is_cut.load(SeqCst) {
                    continue;
                }
                break;
            }
            state.carried_bytes.fetch_add(bytes.len() as u64, SeqCst);
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
