//! DISKMAX: a ceiling on how full the volume's file system may become.
//!
//! The file keeps its free records for a while, or on some file systems for good, so they count as
//! free space: a drain makes room at once. A scan turns what `df` says into a number of pool records,
//! and puts are held to that. Only what others write to the disk waits for a scan to be seen.

use alloc::format;
use core::cell::Cell;
use core::task::{Poll, Waker};

use highbar_hal::DiskUse;
use highbar_store::Fault;
use highbar_store::layout::RECORD_BYTES;

use crate::{Qmgr, Reason, Wait};

const RECORD: u64 = RECORD_BYTES as u64;

#[derive(Default)]
pub struct Ceiling {
    /// `None` if there is no ceiling.
    records_allowed: Cell<Option<u64>>,
    is_reported: Cell<bool>,
}

impl Qmgr {
    /// Makes the first scan. Returns whether more are needed.
    pub(crate) fn start_ceiling(&self) -> bool {
        if self.ctka().controls.disk_percent_max == 100 {
            return false;
        }
        self.scan_disk();
        if !self.has_disk_ceiling() {
            let text =
                "DISKMAX has no effect, as this machine sees no file system; VOLUME limits it";
            self.0.console.say(id!("HBAR0135W"), text);
        }
        self.has_disk_ceiling()
    }

    /// The scanner's ECB.
    pub(crate) async fn scan_disk_now_and_then(&self) -> Result<(), Fault> {
        loop {
            self.0.ecbs.sleep_for(self.ctka().controls.disk_scan).await;
            self.scan_disk();
        }
    }

    /// How many pool records, the log among them, fit under the ceiling as the disk is now.
    pub(crate) fn records_disk_allows(&self) -> Option<u64> {
        let provisioned_bytes = self.0.store.pool.allocated_records() * RECORD;
        let DiskUse { used_bytes, total_bytes } = self.0.ecbs.platform().disk_use()?;
        let ceiling_bytes = total_bytes / 100 * u64::from(self.ctka().controls.disk_percent_max);
        let allowed = ceiling_bytes.saturating_add(provisioned_bytes).saturating_sub(used_bytes);
        Some(allowed / RECORD)
    }

    fn scan_disk(&self) {
        let Some(allowed) = self.records_disk_allows() else { return };
        self.0.ceiling.records_allowed.set(Some(allowed));
        self.0.store.pool.grow_sparingly_beyond(allowed);
        self.review_ceiling();
    }

    pub(crate) fn has_disk_ceiling(&self) -> bool {
        self.0.ceiling.records_allowed.get().is_some()
    }

    /// Whether the pool would be at the ceiling with so many more records.
    fn reaches_ceiling_with(&self, records: usize) -> bool {
        self.0.ceiling.records_allowed.get().is_some_and(|allowed| {
            let load = self.0.load.get();
            let to_come = load.unfiled_nonpersistent_entries + load.swb_pages + records;
            let store = &self.0.store;
            store.pool.busy_records() + store.qccrs.pool_reserve() + to_come as u64 >= allowed
        })
    }

    pub fn is_at_disk_ceiling(&self) -> bool {
        self.reaches_ceiling_with(0)
    }

    /// For a put, or for a leader's: a standby that is refused falls out of sync.
    pub(crate) fn poll_ceiling(&self, waker: &Waker) -> Poll<Result<(), Reason>> {
        if self.is_at_disk_ceiling() {
            return Poll::Ready(Err(Reason::DiskCeiling));
        }
        if self.reaches_ceiling_with(self.0.load.get().unfiled_persistent_entries) {
            // Some of those are in the pool already, and some will never be. A checkpoint tells.
            return self.because(Wait::Checkpoint, self.0.checkpoints.request_and_wait(waker));
        }
        Poll::Ready(Ok(()))
    }

    /// How full the volume's file system is, as `df` would say.
    pub fn disk_percent(&self) -> Option<u64> {
        let DiskUse { used_bytes, total_bytes } = self.0.ecbs.platform().disk_use()?;
        Some(used_bytes.saturating_mul(100).div_ceil(total_bytes.max(1)))
    }

    pub(crate) fn review_ceiling(&self) {
        let (is_reached, controls) = (self.is_at_disk_ceiling(), &self.ctka().controls);
        if is_reached && (self.0.load.get().has_garbage() || self.0.store.has_logged_records()) {
            // Only a checkpoint frees the records of messages that have been got.
            self.0.checkpoints.request();
        }
        let most = controls.disk_percent_max;
        match (self.0.ceiling.is_reported.replace(is_reached), is_reached) {
            (false, true) => {
                let fate = if controls.disk_blocks { "held" } else { "refused" };
                let text = format!(
                    "the disk has reached DISKMAX={most}%: puts are {fate} until messages are got \
                     or space is freed"
                );
                self.0.console.say(id!("HBAR0136W"), text);
            }
            (true, false) => {
                let text = format!("the disk is below DISKMAX={most}% again");
                self.0.console.say(id!("HBAR0137I"), text);
            }
            _ => {}
        }
        self.wake_held_producers();
    }
}
