//! What the disk and the loopback interface allow, with no broker in the way.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use highbar_bench::Pattern;
use highbar_bench::drain::Times;
use highbar_tests::MIB;
use rustix::fs::{Advice, FallocateFlags, OFlags, fadvise, fallocate};

const RECORD_BYTES: usize = 4096;
const ROUND_TRIPS: usize = 5000;
/// A 1 KB message and its confirmation, near enough.
const QUESTION_BYTES: usize = 1100;
const ANSWER_BYTES: usize = 32;

/// A mebibyte of noise, since a host may skip zeros, at an address that `O_DIRECT` takes.
struct Buffer(Vec<u8>);

impl Buffer {
    fn new() -> Self {
        Self(Pattern::new(MIB as usize + RECORD_BYTES).with_body(0, <[u8]>::to_vec))
    }

    fn aligned(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().addr().wrapping_neg() % RECORD_BYTES;
        &mut self.0[start..start + MIB as usize]
    }
}

/// A file with no name, so that it goes when it is closed.
fn direct_file(folder: &Path, flags: OFlags) -> File {
    let (path, flags) = (folder.join("probe"), (flags | OFlags::DIRECT).bits() as i32);
    let file =
        File::options().read(true).write(true).create_new(true).custom_flags(flags).open(&path);
    let file = file.unwrap_or_else(|cause| panic!("cannot open {path:?} with O_DIRECT: {cause}"));
    fs::remove_file(path).unwrap();
    file
}

/// Bytes a second written to newly allocated space, with one flush at the end; and read back.
pub fn sequential_rates(folder: &Path, bytes: u64) -> [f64; 2] {
    let (file, mut buffer) = (direct_file(folder, OFlags::empty()), Buffer::new());
    let (bytes, buffer) = (bytes.next_multiple_of(MIB), buffer.aligned());
    // A file system without it is measured as it is.
    let _ = fallocate(&file, FallocateFlags::empty(), 0, bytes);
    let offsets = || (0..bytes).step_by(MIB as usize);

    let started = Instant::now();
    offsets().for_each(|offset| file.write_all_at(buffer, offset).unwrap());
    file.sync_data().unwrap();
    let written = Instant::now();
    offsets().for_each(|offset| file.read_exact_at(buffer, offset).unwrap());
    [written - started, written.elapsed()].map(|time| bytes as f64 / time.as_secs_f64())
}

/// Times flushed 4 KB overwrites, which go round a file as a log's do.
pub struct FlushProbe(File, Buffer);

impl FlushProbe {
    pub fn new(folder: &Path) -> Self {
        let (file, mut buffer) = (direct_file(folder, OFlags::DSYNC), Buffer::new());
        file.write_all_at(buffer.aligned(), 0).unwrap();
        Self(file, buffer)
    }

    /// `goes_on` is told how many there have been.
    pub fn time(&mut self, pause: Duration, goes_on: impl Fn(u64) -> bool) -> Times {
        let record = &self.1.aligned()[..RECORD_BYTES];
        let times = (0..).take_while(|done| goes_on(*done)).map(|done| {
            thread::sleep(pause);
            timed(|| self.0.write_all_at(record, done * RECORD_BYTES as u64 % MIB).unwrap())
        });
        Times::of(times.collect())
    }
}

/// Between two threads that block on TCP sockets.
pub fn round_trips() -> Times {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut asker = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut answerer, _) = listener.accept().unwrap();
    asker.set_nodelay(true).and(answerer.set_nodelay(true)).unwrap();
    thread::spawn(move || {
        while answerer.read_exact(&mut [0; QUESTION_BYTES]).is_ok() {
            answerer.write_all(&[0; ANSWER_BYTES]).unwrap();
        }
    });
    let mut ask = || {
        asker.write_all(&[0; QUESTION_BYTES]).unwrap();
        asker.read_exact(&mut [0; ANSWER_BYTES]).unwrap();
    };
    Times::of((0..ROUND_TRIPS).map(|_| timed(&mut ask)).collect())
}

/// Drops every file under `folder` from the page cache.
pub fn evict(folder: &Path) {
    // A running broker may remove a file at any moment.
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            evict(&path);
        } else if let Some(file) = path.is_file().then(|| File::open(&path).ok()).flatten() {
            file.sync_data().unwrap();
            fadvise(&file, 0, None, Advice::DontNeed).unwrap();
        }
    }
}

fn timed(work: impl FnOnce()) -> u64 {
    let started = Instant::now();
    work();
    started.elapsed().as_nanos() as u64
}
