//! The virtio block device.
//!
//! Virtio has no write that is durable by itself, so a durable write is a write and then a flush.
//! One flush runs at a time and answers only for those who were waiting when it started.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::format;
use alloc::vec::Vec;
use core::mem;

use highbar_hal::{
    DiskError, DiskRequest, DiskTag, Event, FRAME_BYTES, FRAMES_PER_REQUEST_MAX, Frame,
};
use zerocopy::little_endian as le;

use super::ring::{DEVICE_WRITES, Descriptor, INDIRECT, NEXT, Ring};

pub const FEATURE_FLUSH: u64 = 1 << 9;
pub const FEATURE_INDIRECT: u64 = 1 << 28;
pub const SECTORS_PER_RECORD: u64 = FRAME_BYTES as u64 / 512;
/// Leaves room for log writes beside the ordinary requests.
pub const RING_SIZE_MIN: usize = 2 * ORDINARY_IN_FLIGHT_MAX;

/// A device works through its requests in order, so a deeper queue would only delay the log.
const ORDINARY_IN_FLIGHT_MAX: usize = 64;

const READ: u32 = 0;
const WRITE: u32 = 1;
const FLUSH: u32 = 4;
const STATUS_OK: u8 = 0;
const STATUS_IO_ERROR: u8 = 1;
const STATUS_UNSUPPORTED: u8 = 2;
const STATUS_UNSET: u8 = 0xff;

/// The device reads the first 16 bytes and writes the last.
#[repr(C)]
struct Envelope {
    operation: le::U32,
    reserved: le::U32,
    sector: le::U64,
    status: u8,
}

enum Job {
    Transfer(DiskTag, DiskRequest),
    Flush(Vec<DiskTag>),
}

pub struct InFlight {
    job: Job,
    /// Where the job goes on, if it had more frames than one request can take.
    next_frame: Option<usize>,
    envelope: Box<Envelope>,
    _chain: Vec<Descriptor>,
}

pub struct Block {
    pub ring: Ring<InFlight>,
    /// Where the volume starts on the disk.
    first_record: u64,
    records: u64,
    urgent: VecDeque<Job>,
    ordinary: VecDeque<Job>,
    awaiting_flush: Vec<DiskTag>,
    flushing: bool,
}

impl Block {
    pub fn new(ring: Ring<InFlight>, records: u64) -> Self {
        assert!(ring.size() >= RING_SIZE_MIN);
        let (urgent, ordinary, awaiting_flush) = Default::default();
        Self { ring, first_record: 0, records, urgent, ordinary, awaiting_flush, flushing: false }
    }

    /// Leaves out the start of the disk, which holds what it was IPLed from.
    pub fn after(self, first_record: u64) -> Self {
        Self { first_record, records: self.records.saturating_sub(first_record), ..self }
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// Only queues the request: [`Self::poll`] starts it.
    pub fn submit(&mut self, tag: DiskTag, request: DiskRequest) {
        match request {
            DiskRequest::Flush => self.awaiting_flush.push(tag),
            DiskRequest::WriteDurably { .. } => self.urgent.push_back(Job::Transfer(tag, request)),
            _ => self.ordinary.push_back(Job::Transfer(tag, request)),
        }
    }

    /// Reports what has ended, and starts what there is room for.
    pub fn poll(&mut self, events: &mut Vec<Event>) {
        while let Some((done, _)) = self.ring.reclaim() {
            match (done.next_frame, done.envelope.status) {
                (Some(frame), STATUS_OK) => self.start(done.job, frame),
                (_, status) => self.finish(done.job, status, events),
            }
        }
        if !self.flushing && !self.awaiting_flush.is_empty() && !self.ring.is_full() {
            self.flushing = true;
            let tags = mem::take(&mut self.awaiting_flush);
            self.start(Job::Flush(tags), 0);
        }
        while !self.ring.is_full()
            && let Some(job) = self.urgent.pop_front()
        {
            self.start(job, 0);
        }
        while self.ring.in_flight() < ORDINARY_IN_FLIGHT_MAX
            && let Some(job) = self.ordinary.pop_front()
        {
            self.start(job, 0);
        }
    }

    fn start(&mut self, job: Job, first_frame: usize) {
        let (operation, record, frames) = job.parts();
        assert!(frames.len() <= FRAMES_PER_REQUEST_MAX);
        // Even an indirect chain may not be longer than the ring, and the envelope takes two links.
        let end = frames.len().min(first_frame + self.ring.size() - 2);
        let (next_frame, frames) = ((end < frames.len()).then_some(end), &frames[first_frame..end]);
        let skipped = if operation == FLUSH { 0 } else { self.first_record + first_frame as u64 };
        let record = record.saturating_add(skipped);
        let mut envelope = Box::new(Envelope {
            operation: operation.into(),
            reserved: 0.into(),
            // A record that overflows this is past the end of any disk, and the device says so.
            sector: record.saturating_mul(SECTORS_PER_RECORD).into(),
            status: STATUS_UNSET,
        });
        let mut chain = Vec::with_capacity(frames.len() + 2);
        chain.push(Descriptor::new(&raw const *envelope, mem::offset_of!(Envelope, status), 0));
        for frame in frames {
            let flags = if operation == READ { DEVICE_WRITES } else { 0 };
            let part = Descriptor::new(frame.as_ptr(), FRAME_BYTES, flags);
            match &mut chain[1..] {
                [.., last] if last.address + u64::from(last.length) == part.address => {
                    last.length += part.length;
                }
                _ => chain.push(part),
            }
        }
        for (next, part) in (1_u16..).zip(&mut chain) {
            part.flags |= NEXT;
            part.next = next.into();
        }
        chain.push(Descriptor::new(&raw mut envelope.status, 1, DEVICE_WRITES));
        let table = Descriptor::new(chain.as_ptr(), size_of_val(&chain[..]), INDIRECT);
        // SAFETY: the chain, the envelope and the frames all stay put while their owners move.
        // A read's frames are the request's alone, and nobody can change a write's.
        unsafe { self.ring.lend(table, InFlight { job, next_frame, envelope, _chain: chain }) };
    }

    fn finish(&mut self, job: Job, status: u8, events: &mut Vec<Event>) {
        let outcome = if status == STATUS_OK { Ok(()) } else { Err(self.explain(&job, status)) };
        match job {
            Job::Flush(tags) => {
                self.flushing = false;
                let result = || outcome.clone().map(|()| Vec::new());
                events.extend(tags.iter().map(|&tag| Event::DiskDone { tag, result: result() }));
            }
            Job::Transfer(tag, DiskRequest::WriteDurably { .. }) if outcome.is_ok() => {
                self.awaiting_flush.push(tag);
            }
            Job::Transfer(tag, request) => events.push(request.done(tag, outcome)),
        }
    }

    fn explain(&self, job: &Job, status: u8) -> DiskError {
        let (operation, record, frames) = job.parts();
        let what = match operation {
            READ => format!("a read of {} records at record {record}", frames.len()),
            WRITE => format!("a write of {} records at record {record}", frames.len()),
            _ => "a flush".into(),
        };
        DiskError(match status {
            _ if record.saturating_add(frames.len() as u64) > self.records => {
                format!("{what} goes past the end of the disk, which has {}", self.records)
            }
            STATUS_IO_ERROR => format!("the virtio disk reported an I/O error for {what}"),
            STATUS_UNSUPPORTED => format!("the virtio disk does not support {what}"),
            _ => format!("the virtio disk gave status {status} for {what}"),
        })
    }
}

impl Job {
    fn parts(&self) -> (u32, u64, &[Frame]) {
        use DiskRequest::{Flush, Read, Write, WriteDurably};
        match self {
            Self::Transfer(_, Read { record, frames }) => (READ, *record, frames),
            Self::Transfer(_, Write { record, frames } | WriteDurably { record, frames }) => {
                (WRITE, *record, frames)
            }
            Self::Transfer(_, Flush) | Self::Flush(_) => (FLUSH, 0, &[]),
        }
    }
}

#[cfg(test)]
mod tests {
    use highbar_hal::{Arena, Region};

    use super::super::ring::device::{Device, Part, number, storage};
    use super::*;

    struct Rig(Block, Device);

    impl Rig {
        fn new() -> Self {
            let ring = Ring::new(512);
            let device = Device::of(&ring);
            Self(Block::new(ring, 1000), device)
        }

        fn write(&mut self, tag: u64, durably: bool) {
            let (record, frames) = (tag, vec![Frame::on_heap()].into());
            let request = match durably {
                true => DiskRequest::WriteDurably { record, frames },
                false => DiskRequest::Write { record, frames },
            };
            self.0.submit(DiskTag(tag), request);
        }

        /// The tags that have ended, each with its error or "".
        fn poll(&mut self) -> Vec<(u64, String)> {
            let mut events = Vec::new();
            self.0.poll(&mut events);
            let ended = |event| match event {
                Event::DiskDone { tag, result } => {
                    (tag.0, result.err().map(|error| error.0).unwrap_or_default())
                }
                _ => panic!("not a disk event"),
            };
            events.into_iter().map(ended).collect()
        }

        fn expect(&mut self, operation: u64, sector: u64) -> (u64, Vec<Part>) {
            let (head, parts) = self.1.take().expect("a request");
            let header = parts[0].address;
            assert_eq!((number(header, 4), number(header + 8, 8)), (operation, sector));
            (head, parts)
        }

        fn answer(&mut self, (head, parts): (u64, Vec<Part>), status: u8) -> Vec<(u64, String)> {
            storage(parts.last().unwrap().address, 1)[0] = status;
            self.1.give_back(head, 1);
            self.poll()
        }
    }

    #[test]
    fn a_durable_write_ends_only_with_a_flush_that_started_after_it() {
        let mut rig = Rig::new();
        rig.write(1, true);
        rig.write(2, true);
        assert_eq!(rig.poll(), []);
        let (first, second) = (rig.expect(1, 8), rig.expect(1, 16));
        assert_eq!(rig.answer(first, 0), []);
        let flush = rig.expect(4, 0);
        rig.0.submit(DiskTag(3), DiskRequest::Flush);
        assert_eq!(rig.answer(second, 0), []);
        assert_eq!(rig.answer(flush, 0), [(1, "".into())]);

        let flush = rig.expect(4, 0);
        let error = "the virtio disk reported an I/O error for a flush";
        assert_eq!(rig.answer(flush, 1), [(3, error.into()), (2, error.into())]);
    }

    #[test]
    fn a_failed_durable_write_is_not_flushed_into_success() {
        let mut rig = Rig::new();
        rig.write(5, true);
        rig.poll();
        let write = rig.expect(1, 40);
        let error = "the virtio disk reported an I/O error for a write of 1 records at record 5";
        assert_eq!(rig.answer(write, 1), [(5, error.into())]);
        assert!(rig.1.take().is_none());
    }

    #[test]
    fn a_durable_write_overtakes_a_backlog_of_others() {
        let mut rig = Rig::new();
        (0..900).for_each(|tag| rig.write(tag, false));
        rig.poll();
        for tag in 0..ORDINARY_IN_FLIGHT_MAX as u64 {
            rig.expect(1, tag * 8);
        }
        rig.write(999, true);
        rig.poll();
        rig.expect(1, 999 * 8);
    }

    #[test]
    fn a_request_longer_than_the_ring_goes_in_parts_after_the_boot_area() {
        let ring = Ring::new(256);
        let device = Device::of(&ring);
        let mut rig = Rig(Block::new(ring, 1000).after(100), device);
        let frames: Vec<_> = (0..256).map(|_| Frame::on_heap()).collect();
        rig.0.submit(DiskTag(1), DiskRequest::WriteDurably { record: 3, frames: frames.into() });
        rig.poll();
        for (record, count) in [(103, 254), (357, 2)] {
            let request = rig.expect(1, record * 8);
            let bytes = request.1.iter().map(|part| part.length).sum::<usize>();
            assert_eq!(bytes, 17 + count * FRAME_BYTES);
            assert_eq!(rig.answer(request, 0), []);
        }
        let flush = rig.expect(4, 0);
        assert_eq!((rig.answer(flush, 0), rig.0.records()), (vec![(1, "".into())], 900));
    }

    #[test]
    fn a_read_scatters_and_merges_adjacent_frames() {
        let arena = Arena::<FRAME_BYTES>::new(Region::on_heap(4 * FRAME_BYTES));
        let mut frames: Vec<_> = (0..4).map(|_| arena.take().unwrap()).collect();
        frames.remove(2);
        let mut rig = Rig::new();
        rig.0.submit(DiskTag(1), DiskRequest::Read { record: 3, frames });
        rig.poll();
        let (_, parts) = rig.expect(0, 24);
        let shape: Vec<_> = parts.iter().map(|part| (part.length, part.writable)).collect();
        assert_eq!(shape, [(16, false), (8192, true), (4096, true), (1, true)]);
        assert_eq!(parts[2].address as usize, arena.base_address() + 3 * FRAME_BYTES);
    }
}
