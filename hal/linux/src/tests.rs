//! The promises of the machine interface, against real files and sockets.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{FileExt, MetadataExt};

use highbar_hal::{Arena, DiskError, FRAME_BYTES, Frame};
use tempfile::TempDir;

use super::*;

const PATIENCE_NS: u64 = 60_000_000_000;

fn machine() -> (TempDir, Volume, Linux) {
    let folder = TempDir::new().unwrap();
    let volume = Volume::open_or_create(&folder.path().join("new/data")).unwrap();
    let linux = Linux::new(&volume).unwrap();
    (folder, volume, linux)
}

fn next_events(linux: &Linux) -> Vec<Event> {
    let deadline_ns = linux.monotonic_ns() + PATIENCE_NS;
    let mut events = Vec::new();
    while events.is_empty() {
        assert!(linux.monotonic_ns() < deadline_ns, "no event came");
        linux.wait(deadline_ns, &mut events);
    }
    events
}

fn perform(linux: &Linux, request: DiskRequest) -> Result<Vec<Frame>, DiskError> {
    linux.submit(DiskTag(7), request);
    match next_events(linux).pop() {
        Some(Event::DiskDone { tag: DiskTag(7), result }) => result,
        _ => panic!("expected the request's end"),
    }
}

fn frames(fills: &[u8]) -> Vec<Frame> {
    let filled = |&fill| {
        let mut frame = Frame::on_heap();
        frame.fill(fill);
        frame
    };
    fills.iter().map(filled).collect()
}

fn read(linux: &Linux, record: u64, count: usize) -> Vec<u8> {
    let request = DiskRequest::Read { record, frames: frames(&vec![0xee; count]) };
    perform(linux, request).unwrap().iter().flat_map(|frame| **frame).collect()
}

fn when_ready<T>(linux: &Linux, mut call: impl FnMut() -> Result<T, NetError>) -> Option<T> {
    loop {
        match call() {
            Err(NetError::WouldBlock) => drop(next_events(linux)),
            Err(NetError::Closed) => return None,
            result => return Some(result.unwrap()),
        }
    }
}

fn connect(linux: &Linux) -> (TcpStream, SocketId) {
    let (listener, address) = linux.listen("127.0.0.1:0".parse().unwrap()).unwrap();
    let client = TcpStream::connect(address).unwrap();
    let (socket, peer) = when_ready(linux, || linux.accept(listener)).unwrap();
    assert_eq!(peer, client.local_addr().unwrap());
    (client, socket)
}

#[test]
fn what_is_written_reads_back_and_past_the_end_are_zeros() {
    let (_folder, _volume, linux) = machine();
    perform(&linux, DiskRequest::Write { record: 0, frames: frames(&[1, 2]).into() }).unwrap();
    perform(&linux, DiskRequest::WriteDurably { record: 2, frames: frames(&[3]).into() }).unwrap();
    perform(&linux, DiskRequest::Flush).unwrap();
    let expected = [2, 3, 0, 0].map(|fill| [fill; FRAME_BYTES]).concat();
    assert!(read(&linux, 1, 4) == expected);
    assert!(read(&linux, 1 << 30, 1) == [0; FRAME_BYTES]);
}

#[test]
fn a_file_cut_inside_a_record_reads_as_zeros_from_the_cut() {
    let (_folder, volume, linux) = machine();
    volume.file().write_all_at(&[9; 5000], 0).unwrap();
    assert!(read(&linux, 0, 3) == [vec![9; 5000], vec![0; 3 * FRAME_BYTES - 5000]].concat());
}

#[test]
fn every_one_of_many_requests_ends_once() {
    let (_folder, _volume, linux) = machine();
    for record in 0..1000 {
        let frames = frames(&[record as u8]).into();
        linux.submit(DiskTag(record), DiskRequest::Write { record, frames });
    }
    let mut ended = Vec::new();
    while ended.len() < 1000 {
        for event in next_events(&linux) {
            let Event::DiskDone { tag, result: Ok(_) } = event else { panic!("a write failed") };
            ended.push(tag.0);
        }
    }
    ended.sort_unstable();
    assert_eq!(ended, Vec::from_iter(0..1000));
    assert!(read(&linux, 999, 1) == [999_u64 as u8; FRAME_BYTES]);
}

#[test]
fn after_a_failed_write_nothing_is_called_durable_but_reads_go_on() {
    let (_folder, _volume, linux) = machine();
    perform(&linux, DiskRequest::Write { record: 0, frames: frames(&[1]).into() }).unwrap();
    let impossible = DiskRequest::Write { record: u64::MAX, frames: frames(&[1]).into() };
    let failure = perform(&linux, impossible).err().unwrap();
    assert_eq!(perform(&linux, DiskRequest::Flush).err().as_ref(), Some(&failure));
    let durable = DiskRequest::WriteDurably { record: 0, frames: frames(&[2]).into() };
    assert_eq!(perform(&linux, durable).err(), Some(failure));
    assert!(read(&linux, 0, 1) == [1; FRAME_BYTES]);
}

#[test]
fn provisioning_allocates_inside_a_sparse_file_and_keeps_its_data_and_length() {
    let (_folder, volume, linux) = machine();
    volume.file().set_len(1 << 30).unwrap();
    perform(&linux, DiskRequest::Write { record: 5, frames: frames(&[5]).into() }).unwrap();
    assert_eq!(linux.provision(1024), 1024);
    assert_eq!(linux.provision(10), 1024);
    let found = volume.file().metadata().unwrap();
    assert_eq!(found.len(), 1 << 30);
    assert!((4 << 20..5 << 20).contains(&(found.blocks() * 512)));
    assert!(read(&linux, 5, 1) == [5; FRAME_BYTES]);
}

#[test]
fn discarded_records_go_back_to_the_file_system_unless_they_are_claimed_first() {
    const RECORDS: u64 = 3 * 4096;
    let (_folder, volume, linux) = machine();
    assert_eq!(linux.provision(RECORDS + 1000), RECORDS + 1000);
    let holes = linux.holes().expect("the tests' file system punches holes");
    holes.truncate(RECORDS);
    assert_eq!(volume.file().metadata().unwrap().len(), RECORDS * FRAME_BYTES as u64);
    holes.discard(10..RECORDS);
    assert_eq!(holes.claim(RECORDS - 10..RECORDS), RECORDS);
    let write = DiskRequest::Write { record: RECORDS - 1, frames: frames(&[5]).into() };
    perform(&linux, write).unwrap();
    while holes.is_discarding() {
        std::thread::yield_now();
    }
    // As at the next IPL. It waits for the last hole, and fills none.
    holes.keep_holes_in(RECORDS);
    assert_eq!(linux.provision(RECORDS + 10), RECORDS + 10);
    assert!((30..100).contains(&holes.allocated_records()), "{}", holes.allocated_records());
    assert!(read(&linux, RECORDS - 1, 1) == [5; FRAME_BYTES]);
}

#[test]
fn a_volume_has_one_writer_or_many_readers() {
    let (folder, volume, linux) = machine();
    let data = folder.path().join("new/data");
    drop(volume);
    assert!(matches!(Volume::open_read_only(&data), Err(VolumeError::InUse(_))));
    drop(linux);

    let readers = [(); 2].map(|()| Volume::open_read_only(&data).unwrap());
    assert!(matches!(Volume::open_or_create(&data), Err(VolumeError::InUse(_))));
    let write = DiskRequest::Write { record: 0, frames: frames(&[1]).into() };
    let refusal = perform(&Linux::new(&readers[0]).unwrap(), write).err().unwrap();
    assert!(refusal.0.contains("reading only"), "{refusal}");
    assert!(matches!(Volume::open_read_only(folder.path()), Err(VolumeError::Unusable(..))));
}

#[test]
fn memory_is_carved_or_refused_with_a_cause() {
    let arena = Arena::<FRAME_BYTES>::new(memory::carve(1 << 30).unwrap());
    assert_eq!(arena.capacity(), 1 << 18);
    assert!(*arena.take().unwrap() == [0; FRAME_BYTES]);
    assert!(memory::carve(1 << 62).err().unwrap().0.contains("will not map"));
}

#[test]
fn memory_that_is_made_ready_ahead_keeps_what_is_written_to_it() {
    let arena = Arena::<FRAME_BYTES>::new(memory::carve(25 << 20).unwrap());
    let numbered = |(number, mut frame): (u8, Frame)| {
        frame.fill(number);
        frame
    };
    let numbers = (1..=u8::MAX).cycle();
    let frames: Vec<_> =
        numbers.clone().zip(std::iter::from_fn(|| arena.take())).map(numbered).collect();
    assert_eq!(frames.len(), arena.capacity());
    assert!(numbers.zip(&frames).all(|(number, frame)| **frame == [number; FRAME_BYTES]));
}

#[test]
fn the_end_of_a_stream_is_seen_after_a_short_read() {
    let (_folder, _volume, linux) = machine();
    let (mut client, socket) = connect(&linux);
    client.write_all(b"last words").unwrap();
    drop(client);
    // Uses up the edge before the bytes are read.
    drop(next_events(&linux));
    let mut buffer = [0; 100];
    assert_eq!(when_ready(&linux, || linux.receive(socket, &mut buffer)), Some(10));
    assert_eq!(when_ready(&linux, || linux.receive(socket, &mut buffer)), None);
}

#[test]
fn bytes_taken_before_a_close_arrive_even_if_input_was_left_unread() {
    let (_folder, _volume, linux) = machine();
    let (mut client, socket) = connect(&linux);
    client.write_all(b"never read").unwrap();
    let mut taken = 0;
    while let Ok(count) = linux.send(socket, &[1; 1 << 16]) {
        taken += count;
    }
    linux.close(socket);
    client.write_all(b"nor this").unwrap();
    assert_eq!(client.read_to_end(&mut Vec::new()).unwrap(), taken);
}

#[test]
fn a_port_in_use_is_refused_with_its_cause() {
    let (_folder, _volume, linux) = machine();
    let (_, address) = linux.listen("127.0.0.1:0".parse().unwrap()).unwrap();
    let refusal = linux.listen(address).unwrap_err().to_string();
    assert!(refusal.contains("in use"), "{refusal}");
}

#[test]
fn a_connection_is_made_by_address_or_by_name() {
    let (_folder, _volume, linux) = machine();
    let (listener, address) = linux.listen("127.0.0.1:0".parse().unwrap()).unwrap();
    for host in ["127.0.0.1", "localhost"] {
        let near = linux.connect(&Endpoint { host: host.into(), port: address.port() }).unwrap();
        assert_eq!(when_ready(&linux, || linux.send(near, b"hello")), Some(5));
        let (far, _) = when_ready(&linux, || linux.accept(listener)).unwrap();
        assert_eq!(when_ready(&linux, || linux.receive(far, &mut [0; 9])), Some(5));
        assert_eq!(linux.send(far, b"bye"), Ok(3));
        linux.close(far);
        assert_eq!(when_ready(&linux, || linux.receive(near, &mut [0; 9])), Some(3));
        assert_eq!(when_ready(&linux, || linux.receive(near, &mut [0; 9])), None);
    }
}

#[test]
fn a_connection_that_cannot_be_made_gives_its_cause_to_every_call() {
    let (_folder, _volume, linux) = machine();
    // This port is ours, and nothing listens on it.
    let (client, _) = connect(&linux);
    let port = client.local_addr().unwrap().port();
    // The second name is refused before any server is asked.
    for (host, cause) in [("localhost", "refused"), ("nul\0", "NUL")] {
        let socket = linux.connect(&Endpoint { host: host.into(), port }).unwrap();
        while linux.receive(socket, &mut [0]) == Err(NetError::WouldBlock) {
            drop(next_events(&linux));
        }
        let failure = linux.send(socket, b"x").unwrap_err();
        assert_eq!(linux.receive(socket, &mut [0]).as_ref(), Err(&failure));
        let is_clear = matches!(&failure, NetError::Failed(text) if text.contains(cause));
        assert!(is_clear, "{failure}");
    }
}

#[test]
fn a_port_can_be_listened_on_again_while_its_old_connections_linger() {
    let (_folder, _volume, linux) = machine();
    let mut address = "127.0.0.1:0".parse().unwrap();
    let mut clients = Vec::new();
    for _ in 0..3 {
        let listener;
        (listener, address) = linux.listen(address).unwrap();
        clients.push(TcpStream::connect(address).unwrap());
        linux.close(when_ready(&linux, || linux.accept(listener)).unwrap().0);
        linux.close(listener);
    }
}
