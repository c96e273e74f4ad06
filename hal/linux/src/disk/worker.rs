//! What a disk thread does.

use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{io, iter};

use highbar_hal::DiskError;

use super::job_queue::JobQueue;
use super::space::Space;
use super::transfer::Transfer;
use crate::bell::Bell;
use crate::{Volume, lock};

pub struct Job {
    pub serial: u64,
    pub operation: Operation,
    /// How long its worker then polls for the next.
    pub poll_for: Duration,
}

pub enum Operation {
    Read(Transfer),
    Write(Transfer),
    /// Only for a worker whose file is open with `O_DSYNC`.
    WriteDurably(Transfer),
    Flush,
    /// To this many records. It has no outcome: whoever needs the space asks again.
    Grow(u64),
    /// Works through the discards. It has no outcome either.
    Punch,
}

pub struct Outcome {
    pub serial: u64,
    pub result: Result<(), DiskError>,
}

pub struct Shared {
    /// Held so that the lock outlasts a write that is stuck in the kernel.
    pub volume: Volume,
    pub bell: Arc<Bell>,
    pub outcomes: Mutex<Vec<Outcome>>,
    /// The first failed write or flush. Linux forgets the data that it could not write, so a
    /// later flush would report success for it.
    pub failure: OnceLock<DiskError>,
    /// How often the file has grown, and how many of those growths are known to be durable.
    pub growths: AtomicU64,
    pub growths_synced: AtomicU64,
    pub space: Mutex<Space>,
    /// What `space` has promised, for whoever must not wait while it grows.
    pub provisioned_records: AtomicU64,
    /// Records that are yet to become holes.
    pub discards: Mutex<VecDeque<Range<u64>>>,
}

impl Shared {
    /// Blocks only if the file has yet to grow.
    pub fn provision(&self, records: u64) -> u64 {
        if records > self.provisioned_records.load(Ordering::Acquire) {
            let mut space = lock(&self.space);
            let before = space.records();
            space.grow_to(records);
            self.growths.fetch_add((space.records() > before).into(), Ordering::AcqRel);
            self.provisioned_records.store(space.records(), Ordering::Release);
        }
        self.provisioned_records.load(Ordering::Acquire)
    }
}

pub struct Worker {
    /// Opened for this worker alone. Linux reports a write-back error once to each open file, so
    /// on a shared one a flush could succeed while another thread held the error.
    pub file: File,
    pub shared: Arc<Shared>,
}

impl Worker {
    pub fn serve(self, queue: &JobQueue<Job>) {
        let (mut next, mut serials) = (queue.pop(Duration::ZERO), Vec::new());
        while let Some(Job { serial, mut operation, poll_for }) = next {
            serials.clear();
            serials.push(serial);
            // A checkpoint of many short lanes writes a page for each, side by side.
            if let Operation::Write(first) = &mut operation {
                let mut joins = |job: &mut Job| matches!(&job.operation, Operation::Write(it) if first.join(it));
                serials.extend(iter::from_fn(|| queue.pop_if(&mut joins)).map(|job| job.serial));
            }
            let is_awaited = !matches!(operation, Operation::Grow(_) | Operation::Punch);
            let result = self.perform(operation);
            if is_awaited {
                let outcome = |&serial| Outcome { serial, result: result.clone() };
                lock(&self.shared.outcomes).extend(serials.iter().map(outcome));
                self.shared.bell.ring();
            }
            next = queue.pop(poll_for);
        }
    }

    fn perform(&self, operation: Operation) -> Result<(), DiskError> {
        match operation {
            Operation::Read(transfer) => {
                transfer.read(&self.file).map_err(|cause| self.describe("read", &cause))
            }
            Operation::Write(transfer) => self.change("write", || transfer.write(&self.file)),
            Operation::WriteDurably(transfer) => self.change("write", || {
                transfer.write(&self.file)?;
                self.sync_growth().map(drop)
            }),
            // A tool may run the same recovery as a queue manager; it has nothing to flush.
            Operation::Flush if !self.shared.volume.is_writable() => Ok(()),
            Operation::Flush => self.change("flush", || match self.sync_growth()? {
                true => Ok(()),
                false => self.file.sync_data(),
            }),
            Operation::Grow(records) => {
                self.shared.provision(records);
                Ok(())
            }
            Operation::Punch => {
                self.shared.punch_discarded();
                Ok(())
            }
        }
    }

    fn change(&self, verb: &str, call: impl FnOnce() -> io::Result<()>) -> Result<(), DiskError> {
        if !self.shared.volume.is_writable() {
            return Err(self.describe(verb, &io::Error::other("it is open for reading only")));
        }
        if let Some(failure) = self.shared.failure.get() {
            return Err(failure.clone());
        }
        call().map_err(|cause| {
            self.shared.failure.get_or_init(|| self.describe(verb, &cause)).clone()
        })
    }

    /// Syncs the whole file if it has grown, and says whether it did. A data sync need not cover
    /// space that holds no data yet, and the dispatcher should not wait for a sync itself.
    fn sync_growth(&self) -> io::Result<bool> {
        let growths = self.shared.growths.load(Ordering::Acquire);
        if growths <= self.shared.growths_synced.load(Ordering::Acquire) {
            return Ok(false);
        }
        self.file.sync_all()?;
        self.shared.growths_synced.fetch_max(growths, Ordering::AcqRel);
        Ok(true)
    }

    fn describe(&self, verb: &str, cause: &io::Error) -> DiskError {
        DiskError(format!("cannot {verb} {:?}: {cause}", self.shared.volume.path()))
    }
}
