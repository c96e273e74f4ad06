//! The volume on an FBA or ECKD disk.
//!
//! A real control unit ends a write only when it is in nonvolatile storage, so there a flush has
//! nothing to do. Hercules ends it when the host's cache has it, and never syncs a disk's file. It
//! does sync a tape's, so its runner mounts the same file on a tape drive too, and a flush is
//! that drive's Synchronize command.

pub mod eckd;
pub mod fba;
#[cfg(test)]
mod tests;

use alloc::collections::VecDeque;
use alloc::format;
use alloc::vec::Vec;
use core::mem;

use eckd::Eckd;
use fba::Fba;
use highbar_hal::{DiskError, DiskRequest, DiskTag, Event, FRAMES_PER_REQUEST_MAX, Frame};

use super::device::{DISK_CHECKS_MAX, Device, Fault, Port};
use super::program::Program;
use super::sense::Family;

const SYNCHRONIZE: u8 = 0x43;
/// Five minutes: a host may have gigabytes to write.
const SYNC_CHECKS_MAX: u32 = 30;
const READ_ATTEMPTS_MAX: u32 = 3;
/// Keeps the two ends of a disk on different tracks.
pub const RECORDS_MIN: u64 = eckd::RECORDS_PER_CYLINDER;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Geometry {
    Fba(Fba),
    Eckd(Eckd),
}

impl Geometry {
    pub fn records(self) -> u64 {
        match self {
            Self::Fba(disk) => disk.records(),
            Self::Eckd(disk) => disk.records(),
        }
    }

    /// Moves adjacent records, which must be on the disk, to or from the frames at these addresses.
    ///
    /// Hercules keeps the track that was written last in a buffer. If it empties that because the
    /// program has ended, it hides a failure. So a write ends by reading from the far end of the
    /// disk, which empties the buffer while a failure is still a unit check.
    fn program(self, direction: Direction, record: u64, frames: &[u64]) -> Program {
        let mut program = Program::default();
        let touch: fn(&mut Program, u64) = match self {
            Self::Fba(disk) => {
                disk.define_extent(&mut program, direction);
                Fba::transfer(&mut program, direction, record, frames);
                Fba::touch
            }
            Self::Eckd(disk) => {
                disk.define_extent(&mut program, direction);
                Eckd::transfer(&mut program, direction, record, frames);
                Eckd::touch
            }
        };
        if direction == Direction::Write {
            let ends_early = record + (frames.len() as u64) < self.records() / 2;
            touch(&mut program, if ends_early { self.records() - 1 } else { 0 });
        }
        program
    }
}

struct Job {
    tag: DiskTag,
    request: DiskRequest,
    attempts: u32,
}

impl Job {
    fn parts(&self) -> (Direction, u64, &[Frame]) {
        match &self.request {
            DiskRequest::Read { record, frames } => (Direction::Read, *record, frames),
            DiskRequest::Write { record, frames }
            | DiskRequest::WriteDurably { record, frames } => (Direction::Write, *record, frames),
            DiskRequest::Flush => unreachable!("a flush is not a job"),
        }
    }
}

pub struct Dasd<P> {
    disk: Device<P>,
    geometry: Geometry,
    urgent: VecDeque<Job>,
    ordinary: VecDeque<Job>,
    running: Option<Job>,
    tape: Option<Device<P>>,
    awaiting_sync: Vec<DiskTag>,
    /// Those who were waiting when the tape's command started. It answers only for them.
    syncing: Vec<DiskTag>,
}

impl<P: Port> Dasd<P> {
    pub fn new(disk: P, geometry: Geometry, tape: Option<P>) -> Self {
        assert!(geometry.records() >= RECORDS_MIN);
        let family = if matches!(geometry, Geometry::Fba(_)) { Family::Fba } else { Family::Eckd };
        let disk = Device::new(disk, family, Some(DISK_CHECKS_MAX));
        let tape = tape.map(|tape| Device::new(tape, Family::Other, Some(SYNC_CHECKS_MAX)));
        let (urgent, ordinary, running, awaiting_sync, syncing) = Default::default();
        Self { disk, geometry, urgent, ordinary, running, tape, awaiting_sync, syncing }
    }

    pub fn records(&self) -> u64 {
        self.geometry.records()
    }

    /// Only queues the request: [`Self::poll`] starts it.
    pub fn submit(&mut self, tag: DiskTag, request: DiskRequest) {
        let queue = match request {
            DiskRequest::Flush => return self.awaiting_sync.push(tag),
            DiskRequest::WriteDurably { .. } => &mut self.urgent,
            _ => &mut self.ordinary,
        };
        queue.push_back(Job { tag, request, attempts: 0 });
    }

    /// When [`Self::poll`] must next be called, if no interruption comes first.
    pub fn deadline_ns(&self) -> u64 {
        self.disk.deadline_ns().min(self.tape.as_ref().map_or(u64::MAX, Device::deadline_ns))
    }

    /// Reports what has ended, and starts what is next.
    pub fn poll(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        loop {
            if let Some(outcome) = self.disk.poll(now_ns) {
                let job = self.running.take().expect("the program was a job's");
                self.finish(job, outcome.map(drop), events);
            }
            if !self.disk.is_idle() {
                break;
            }
            let Some(job) = self.urgent.pop_front().or_else(|| self.ordinary.pop_front()) else {
                break;
            };
            self.start(job, now_ns, events);
        }
        self.synchronize(now_ns, events);
    }

    fn start(&mut self, mut job: Job, now_ns: u64, events: &mut Vec<Event>) {
        let (direction, record, frames) = job.parts();
        assert!(frames.len() <= FRAMES_PER_REQUEST_MAX);
        if record.saturating_add(frames.len() as u64) > self.records() {
            let cause = format_args!("the disk has only {} records", self.records());
            return events.push(self.failure(&job, cause));
        }
        if frames.is_empty() {
            return self.finish(job, Ok(()), events);
        }
        let address = |frame: &Frame| frame.as_ptr().expose_provenance() as u64;
        let addresses: Vec<_> = frames.iter().map(address).collect();
        // SAFETY: frames stay put while their owner moves. A read's are the request's alone, and
        // nobody can change a write's. `finish` never frees them if the device is lost.
        unsafe { self.disk.begin(self.geometry.program(direction, record, &addresses), now_ns) };
        job.attempts += 1;
        self.running = Some(job);
    }

    fn finish(&mut self, job: Job, outcome: Result<(), Fault>, events: &mut Vec<Event>) {
        let tag = job.tag;
        match (outcome, job.parts().0) {
            (Ok(()), _) => match job.request {
                DiskRequest::WriteDurably { .. } => self.awaiting_sync.push(tag),
                request => events.push(request.done(tag, Ok(()))),
            },
            // Only a read. What a failed write has left on the disk is unknown.
            (Err(Fault::UnitCheck(sense)), Direction::Read)
                if sense.may_pass() && job.attempts < READ_ATTEMPTS_MAX =>
            {
                self.ordinary.push_front(job);
            }
            (Err(fault), _) => {
                events.push(self.failure(&job, format_args!("{fault}")));
                if self.disk.is_lost() {
                    mem::forget(job);
                }
            }
        }
    }

    fn failure(&self, job: &Job, cause: core::fmt::Arguments<'_>) -> Event {
        let ((direction, record, frames), number) = (job.parts(), self.disk.number());
        let what = if direction == Direction::Read { "read" } else { "write" };
        let count = frames.len();
        let text = format!(
            "device {number:04X} failed a {what} of {count} records at record {record}: {cause}"
        );
        Event::DiskDone { tag: job.tag, result: Err(DiskError(text)) }
    }

    fn synchronize(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        let mut answer = |tags: &mut Vec<DiskTag>, outcome: Result<(), DiskError>| {
            let result = || outcome.clone().map(|()| Vec::new());
            events.extend(tags.drain(..).map(|tag| Event::DiskDone { tag, result: result() }));
        };
        let Some(tape) = &mut self.tape else { return answer(&mut self.awaiting_sync, Ok(())) };
        loop {
            if let Some(outcome) = tape.poll(now_ns) {
                let number = tape.number();
                let explain = |fault| format!("device {number:04X} failed a flush: {fault}");
                answer(&mut self.syncing, outcome.map(drop).map_err(explain).map_err(DiskError));
            }
            if !tape.is_idle() || self.awaiting_sync.is_empty() {
                return;
            }
            mem::swap(&mut self.syncing, &mut self.awaiting_sync);
            let mut program = Program::default();
            program.discard(SYNCHRONIZE, 1);
            // SAFETY: the program names no storage.
            unsafe { tape.begin(program, now_ns) };
        }
    }
}
