//! The volume's disk: three queues of jobs, each with threads that make blocking calls.
//!
//! Durable writes, reads and background writes never wait for one another's threads. Frames cannot
//! leave the dispatcher's thread, so a request stays here while a worker uses its addresses.

mod drives;
mod holes;
mod job_queue;
mod lockstep;
mod space;
mod transfer;
mod worker;

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{io, mem};

use highbar_hal::{DiskError, DiskRequest, DiskTag};

use crate::bell::Bell;
use crate::{Volume, lock};
pub use drives::Drives;
use job_queue::JobQueue;
use transfer::Transfer;
use worker::{Job, Operation, Outcome, Shared, Worker};

/// Durable, read and background workers. A backlog's batch takes four of the first, and the log
/// must find one free.
const VOLUME_WORKERS: [usize; 3] = [6, 4, 4];
/// The log and its stamp are each written by one ECB.
const LOG_FILE_WORKERS: [usize; 3] = [2, 1, 2];
/// How long a stop waits for calls in progress before it takes the disk to be hung.
const STOP_WAIT: Duration = Duration::from_secs(2);

struct Drive {
    shared: Arc<Shared>,
    durable: Arc<JobQueue<Job>>,
    reads: Arc<JobQueue<Job>>,
    background: Arc<JobQueue<Job>>,
    lockstep: lockstep::Lockstep,
    /// By serial number, since nothing obliges the core's tags to be distinct.
    in_flight: BTreeMap<u64, (DiskTag, DiskRequest)>,
    next_serial: u64,
    /// Swapped with the workers' list, so that neither side allocates.
    collected: Vec<Outcome>,
    /// Nothing is sent; it disconnects when the last worker has ended.
    workers_alive: Receiver<()>,
}

impl Drive {
    fn start(volume: &Volume, bell: &Arc<Bell>, workers: [usize; 3]) -> io::Result<Self> {
        // A write past the file size limit must be an error, not the end of the process.
        crate::ignore_signal(libc::SIGXFSZ);
        let (alive, workers_alive) = mpsc::channel();
        let drive = Self {
            shared: Arc::new(Shared {
                volume: volume.clone(),
                bell: bell.clone(),
                outcomes: Mutex::default(),
                failure: OnceLock::new(),
                growths: Default::default(),
                growths_synced: Default::default(),
                space: Mutex::new(space::Space::new(volume)?),
                provisioned_records: Default::default(),
                discards: Mutex::default(),
            }),
            durable: Arc::default(),
            reads: Arc::default(),
            background: Arc::default(),
            lockstep: Default::default(),
            in_flight: BTreeMap::new(),
            next_serial: 0,
            collected: Vec::new(),
            workers_alive,
        };
        let started = [
            ("disk-durable", &drive.durable, workers[0], libc::O_DSYNC),
            ("disk-read", &drive.reads, workers[1], 0),
            ("disk-write", &drive.background, workers[2], 0),
        ]
        .into_iter()
        .flat_map(|(name, queue, count, flags)| std::iter::repeat_n((name, queue, flags), count))
        .try_for_each(|(name, queue, flags)| {
            let worker = Worker { file: volume.reopen(flags)?, shared: drive.shared.clone() };
            let (queue, alive) = (queue.clone(), alive.clone());
            crate::spawn(name, move || {
                worker.serve(&queue);
                drop(alive);
            })
        });
        drop(alive);
        started.map(|()| drive)
    }

    fn submit(&mut self, tag: DiskTag, mut request: DiskRequest) {
        let mut poll_for = Duration::ZERO;
        let (queue, operation) = match &mut request {
            DiskRequest::Read { record, frames } => {
                (&self.reads, Operation::Read(Transfer::filling(*record, frames)))
            }
            DiskRequest::Write { record, frames } => {
                (&self.background, Operation::Write(Transfer::emptying(*record, frames)))
            }
            DiskRequest::WriteDurably { record, frames } => {
                poll_for = self.lockstep.note_start(self.next_serial, frames.len(), Instant::now());
                (&self.durable, Operation::WriteDurably(Transfer::emptying(*record, frames)))
            }
            DiskRequest::Flush => (&self.background, Operation::Flush),
        };
        let serial = self.next_serial;
        self.next_serial += 1;
        self.in_flight.insert(serial, (tag, request));
        queue.push(Job { serial, operation, poll_for });
    }

    fn hasten(&self, tag: DiskTag) {
        let last = self.in_flight.last_key_value().filter(|(_, (its_tag, _))| *its_tag == tag);
        if let Some((serial, _)) = last {
            self.background.promote_last(|job| job.serial == *serial);
        }
    }

    fn collect(&mut self, mut ended: impl FnMut(DiskTag, DiskRequest, Result<(), DiskError>)) {
        mem::swap(&mut *lock(&self.shared.outcomes), &mut self.collected);
        for Outcome { serial, result } in self.collected.drain(..) {
            let (tag, request) = self.in_flight.remove(&serial).expect("a job ends once");
            self.lockstep.note_end(serial, Instant::now);
            ended(tag, request, result);
        }
    }
}

impl Drop for Drive {
    fn drop(&mut self) {
        lock(&self.shared.discards).clear();
        for queue in [&self.durable, &self.reads, &self.background] {
            queue.close();
        }
        if self.workers_alive.recv_timeout(STOP_WAIT) == Err(RecvTimeoutError::Timeout) {
            // The kernel may yet use these frames, so they and their regions are never released.
            mem::forget(mem::take(&mut self.in_flight));
        }
    }
}
