//! Gives free records back to the host's file system, and claims them again.
//!
//! A hole is punched while [`Shared::space`] is locked, and a claim takes that lock once it has
//! struck its records off the list. So no hole appears in what has been claimed.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use super::Drive;
use super::worker::{Job, Operation, Shared};
use crate::lock;

/// The file system holds up writes while it punches, so each call is short: 16 MB.
const PUNCHED_RECORDS_MAX: u64 = 4096;

impl Shared {
    /// On a disk thread. It leaves the file to others for half of the time.
    pub fn punch_discarded(&self) {
        loop {
            let (space, began) = (lock(&self.space), Instant::now());
            let Some(records) = lock(&self.discards).pop_front() else { return };
            space.punch(records);
            drop(space);
            thread::sleep(began.elapsed());
        }
    }

    fn spare(&self, claimed: &Range<u64>) {
        let discards = &mut *lock(&self.discards);
        let around = |it: &Range<u64>| {
            [it.start..it.end.min(claimed.start), it.start.max(claimed.end)..it.end]
        };
        *discards = discards.iter().flat_map(around).filter(|it| !it.is_empty()).collect();
    }
}

impl Drive {
    pub fn keep_holes_in(&self, records: u64) {
        lock(&self.shared.discards).clear();
        let mut space = lock(&self.shared.space);
        space.count_as_allocated(records);
        self.shared.provisioned_records.store(space.records(), Ordering::Release);
    }

    pub fn claim(&self, records: Range<u64>) -> u64 {
        self.shared.spare(&records);
        let end = lock(&self.shared.space).claim(records.clone());
        self.shared.growths.fetch_add((end > records.start).into(), Ordering::AcqRel);
        end
    }

    pub fn discard(&self, Range { start, end }: Range<u64>) {
        let mut discards = lock(&self.shared.discards);
        if discards.is_empty() {
            let operation = Operation::Punch;
            self.background.push(Job { serial: u64::MAX, operation, poll_for: Duration::ZERO });
        }
        let starts = (start..end).step_by(PUNCHED_RECORDS_MAX as usize);
        discards.extend(starts.map(|start| start..end.min(start + PUNCHED_RECORDS_MAX)));
    }

    pub fn truncate(&self, records: u64) {
        let mut space = lock(&self.shared.space);
        space.truncate(records);
        self.shared.provisioned_records.store(space.records(), Ordering::Release);
    }
}
