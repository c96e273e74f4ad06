//! Reads and writes, with the rule that the first failed write is the last write.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::fmt;
use core::task::{Poll, Waker};

use highbar_hal::{DiskRequest, Frame, Proportions, SharedFrames};
use highbar_runtime::console::Console;
use highbar_runtime::ecb::{DiskIo, Ecbs, WaitList};

use super::Damage;
use super::reading::Failures;
use crate::layout::geometry::{FULL_SIZE, GROUP_RECORDS, Geometry, Term};

/// Past this many, damaged records are still counted but no longer listed on the console.
const DAMAGE_REPORTS_MAX: usize = 10_000;

/// Why the volume has stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

/// Since IPL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IoCounts {
    pub reads: u64,
    pub records_read: u64,
    pub writes: u64,
    pub records_written: u64,
    pub flushes: u64,
    pub damaged_records: u64,
    pub failed_reads: u64,
}

pub struct Volume {
    pub ecbs: Ecbs,
    pub id: u64,
    pub ipl_nonce: u64,
    /// This IPL's nonce, or that of the IPL whose short-term records it has taken up.
    pub(super) short_term_origin: Cell<u64>,
    pub geometry: Geometry,
    pub proportions: Proportions,
    fault: RefCell<Option<Fault>>,
    fault_watchers: WaitList,
    counts: Cell<IoCounts>,
    /// Each record, and whether it was only that a read failed.
    reported: RefCell<BTreeSet<(u64, bool)>>,
    pub(super) failures: Failures,
    pub(super) quiet: bool,
}

impl Volume {
    pub fn new(ecbs: Ecbs, id: u64, qccrs: u32) -> Self {
        let proportions = ecbs.platform().proportions().unwrap_or(FULL_SIZE);
        // An index entry is checked against groups of full size, whatever the volume has.
        assert!(GROUP_RECORDS.is_multiple_of(proportions.group_records));
        let ipl_nonce = ecbs.platform().nonce();
        let (fault, fault_watchers, counts, reported) = Default::default();
        Self {
            ecbs,
            id,
            ipl_nonce,
            short_term_origin: Cell::new(ipl_nonce),
            geometry: Geometry { qccrs, group_records: proportions.group_records },
            proportions,
            fault,
            fault_watchers,
            counts,
            reported,
            failures: Failures::default(),
            quiet: false,
        }
    }

    /// Keeps damage off the console.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// What the header of a pool record must name as its origin.
    pub fn origin(&self, term: Term) -> u64 {
        match term {
            Term::Long => self.id,
            Term::Short => self.short_term_origin.get(),
        }
    }

    pub fn counts(&self) -> IoCounts {
        self.counts.get()
    }

    pub(super) fn count(&self, change: impl FnOnce(&mut IoCounts)) {
        let mut counts = self.counts.get();
        change(&mut counts);
        self.counts.set(counts);
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.borrow().clone()
    }

    pub fn has_failed(&self) -> bool {
        self.fault.borrow().is_some()
    }

    pub fn poll_fault(&self, waker: &Waker) -> Poll<Fault> {
        self.fault().map_or_else(|| self.fault_watchers.wait(waker), Poll::Ready)
    }

    /// Stops the volume for good. Only the first cause is kept.
    pub fn fail(&self, cause: String) -> Fault {
        self.fault_watchers.wake_all();
        self.fault.borrow_mut().get_or_insert(Fault(cause)).clone()
    }

    /// Tells the operator, once for each record until it is written again.
    pub fn report(&self, damage: &Damage, consequence: impl fmt::Display) {
        let mut reported = self.reported.borrow_mut();
        let key = (damage.record, damage.may_pass());
        if self.quiet || reported.contains(&key) {
            return;
        }
        self.count(|counts| counts.damaged_records += u64::from(!damage.may_pass()));
        if reported.len() < DAMAGE_REPORTS_MAX {
            reported.insert(key);
            let id = if damage.may_pass() { id!("HBAR0203W") } else { id!("HBAR0201E") };
            Console::new(self.ecbs.clone()).say(id, format!("{damage}; {consequence}"));
        }
    }

    pub fn read(&self, record: u64, frames: Vec<Frame>) -> DiskIo {
        self.count(|counts| {
            counts.reads += 1;
            counts.records_read += frames.len() as u64;
        });
        self.ecbs.start_io(DiskRequest::Read { record, frames })
    }

    fn start(&self, request: DiskRequest) -> Result<DiskIo, Fault> {
        self.fault().map_or(Ok(()), Err)?;
        if let DiskRequest::Write { record, frames }
        | DiskRequest::WriteDurably { record, frames } = &request
        {
            // Damage to what is written now will be news.
            let records = *record..record + frames.len() as u64;
            let reports = (records.start, false)..(records.end, false);
            self.reported.borrow_mut().extract_if(reports, |_| true).for_each(drop);
            self.failures.given_up.borrow_mut().remove(records);
            self.count(|counts| {
                counts.writes += 1;
                counts.records_written += frames.len() as u64;
            });
        }
        let flushes = u64::from(!matches!(request, DiskRequest::Write { .. }));
        self.count(|counts| counts.flushes += flushes);
        Ok(self.ecbs.start_io(request))
    }

    async fn finish(&self, io: DiskIo, what: &str) -> Result<(), Fault> {
        match (io.await, self.ecbs.failed_change()) {
            (Ok(_), None) => self.fault().map_or(Ok(()), Err),
            // A success after a failure proves nothing: the device may have dropped its cache.
            (Ok(_), Some(error)) => Err(self.fail(format!("a write or flush failed: {error}"))),
            (Err(error), _) => Err(self.fail(format!("{what} failed: {error}"))),
        }
    }

    pub async fn write_durably(&self, record: u64, frames: SharedFrames) -> Result<(), Fault> {
        self.finish_durable_write(self.start_durable_write(record, frames)?).await
    }

    pub fn start_durable_write(&self, record: u64, frames: SharedFrames) -> Result<DiskIo, Fault> {
        self.start(DiskRequest::WriteDurably { record, frames })
    }

    pub async fn finish_durable_write(&self, io: DiskIo) -> Result<(), Fault> {
        self.finish(io, "a flushed write").await
    }

    /// For a plain write or flush of the log, which clients wait for.
    pub async fn hastened(&self, request: DiskRequest) -> Result<(), Fault> {
        let io = self.start(request)?;
        io.hasten();
        self.finish(io, "a write or flush of the log").await
    }

    pub async fn flush(&self) -> Result<(), Fault> {
        self.finish(self.start(DiskRequest::Flush)?, "a flush").await
    }
}

/// Writes that overlap.
pub struct Writes<'a> {
    volume: &'a Volume,
    in_flight_max: usize,
    in_flight: VecDeque<(DiskIo, usize)>,
    records_in_flight: usize,
    pub records: u64,
}

impl<'a> Writes<'a> {
    pub fn new(volume: &'a Volume, in_flight_max: usize) -> Self {
        Self { volume, in_flight_max, in_flight: VecDeque::new(), records_in_flight: 0, records: 0 }
    }

    pub async fn start(&mut self, record: u64, frames: SharedFrames) -> Result<(), Fault> {
        self.wait_until_at_most(self.in_flight_max - 1, usize::MAX).await?;
        let records = frames.len();
        self.records += records as u64;
        self.records_in_flight += records;
        let io = self.volume.start(DiskRequest::Write { record, frames })?;
        self.in_flight.push_back((io, records));
        Ok(())
    }

    pub async fn wait_until_at_most(&mut self, ios: usize, records: usize) -> Result<(), Fault> {
        while self.in_flight.len() > ios || self.records_in_flight > records {
            let (oldest, its_records) = self.in_flight.pop_front().expect("some are in flight");
            self.records_in_flight -= its_records;
            self.volume.finish(oldest, "a write").await?;
        }
        Ok(())
    }
}
