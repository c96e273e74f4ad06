//! What a queue counts, for displays. Counts are since IPL.

use alloc::rc::Rc;

use bitflags::bitflags;
use highbar_runtime::ecb::{Duration, WallTime};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub persistent_messages: u64,
    pub persistent_bytes: u64,
    pub nonpersistent_messages: u64,
    pub nonpersistent_bytes: u64,
}

impl Traffic {
    pub fn messages(&self) -> u64 {
        self.persistent_messages + self.nonpersistent_messages
    }

    pub(crate) fn add(&mut self, persistent: bool, bytes: u32) {
        let (messages, total_bytes) = if persistent {
            (&mut self.persistent_messages, &mut self.persistent_bytes)
        } else {
            (&mut self.nonpersistent_messages, &mut self.nonpersistent_bytes)
        };
        *messages += 1;
        *total_bytes += u64::from(bytes);
    }
}

/// Of sweeps or unsweeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    pub entries: u64,
    pub last: Option<WallTime>,
}

impl Tally {
    pub(crate) fn record(&mut self, entries: usize, now: WallTime) {
        self.count += 1;
        self.entries += entries as u64;
        self.last = Some(now);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CheckpointCounts {
    /// Those that had something to write.
    pub completed: u64,
    pub last: Duration,
    pub longest: Duration,
    pub last_records_written: u64,
    pub in_progress: bool,
}

impl CheckpointCounts {
    pub(crate) fn record(&mut self, duration: Duration, records_written: u64) {
        self.completed += 1;
        (self.last, self.longest) = (duration, self.longest.max(duration));
        (self.last_records_written, self.in_progress) = (records_written, false);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueCounts {
    pub input_handles: u64,
    pub output_handles: u64,
    pub browse_handles: u64,
    /// In units of work, or on their way to the log.
    pub uncommitted_puts: u64,
    pub leased_messages: u64,
    /// Kept from getters for a while, as they keep failing.
    pub resting_messages: u64,
    pub puts: Traffic,
    pub gets: Traffic,
    pub expired_messages: u64,
    /// Moved off it to a backout or dead-letter queue.
    pub dead_letters: u64,
    /// For its STREAMQ, which were not made.
    pub missed_copies: u64,
    /// Accepted and not stored, as their numbers had been seen.
    pub duplicates_dropped: u64,
    pub last_put: Option<WallTime>,
    /// To the second.
    pub last_get: Option<WallTime>,
    pub get_bytes_per_s: u64,
    pub checkpoints: CheckpointCounts,
    pub sweeps: Tally,
    /// Of a 31-bit queue, in SWBs.
    pub swb_sweeps: Tally,
    /// Filings of nonpersistent messages that were all gone by the time they were written.
    pub aborted_sweeps: u64,
    pub proactive_unsweeps: Tally,
    pub reactive_unsweeps: Tally,
    /// Calls that found their message swept or still being read.
    pub unsweep_waits: u64,
}

bitflags! {
    /// The kinds of get that z/TPF's own 64-bit queues cannot do.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct GetHabits: u8 {
        const BY_CORRELATION_ID = 1;
        const BY_MESSAGE_ID = 2;
        const BROWSE = 4;
        /// An application, not a channel, has read a transmission queue.
        const FROM_TRANSMISSION_QUEUE = 8;
    }
}

/// What `DISPLAY QL-name GETDIAG` shows, since IPL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GetDiagnostics {
    pub habits: GetHabits,
    /// The last program that showed one of them.
    pub program: Option<Rc<str>>,
}
