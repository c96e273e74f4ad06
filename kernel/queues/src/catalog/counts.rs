//! What a queue counts, for displays. Counts are since IPL.

use alloc::rc::Rc;

use bitflags::bitflags;
use highbar_runtime::ecb::{Duration, WallTime, nanos};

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

/// A count, as one number.
trait Word {
    /// Gives it to `exchange`, and takes what that returns.
    fn exchange(&mut self, exchange: &mut impl FnMut(u64) -> u64);
}

impl Word for u64 {
    fn exchange(&mut self, exchange: &mut impl FnMut(u64) -> u64) {
        *self = exchange(*self);
    }
}

impl Word for Duration {
    fn exchange(&mut self, exchange: &mut impl FnMut(u64) -> u64) {
        *self = Self::from_nanos(exchange(nanos(*self)));
    }
}

impl Word for Option<WallTime> {
    fn exchange(&mut self, exchange: &mut impl FnMut(u64) -> u64) {
        let word = self.map_or(0, |time| time.millis().saturating_add(1));
        *self = exchange(word).checked_sub(1).map(WallTime::from_millis);
    }
}

/// A field that is left out does not compile, as it would be lost whenever its queue slept.
macro_rules! words {
    ($name:ident { $($field:ident),* $(; $unkept:ident)? }) => {
        impl Word for $name {
            fn exchange(&mut self, exchange: &mut impl FnMut(u64) -> u64) {
                let Self { $($field,)* $($unkept: _)? } = self;
                $($field.exchange(exchange);)*
            }
        }
    };
}

words!(Traffic {
    persistent_messages,
    persistent_bytes,
    nonpersistent_messages,
    nonpersistent_bytes
});
words!(Tally { count, entries, last });
words!(CheckpointCounts { completed, last, longest, last_records_written; in_progress });
words!(QueueCounts {
    input_handles,
    output_handles,
    browse_handles,
    uncommitted_puts,
    leased_messages,
    resting_messages,
    puts,
    gets,
    expired_messages,
    dead_letters,
    missed_copies,
    duplicates_dropped,
    last_put,
    last_get,
    get_bytes_per_s,
    checkpoints,
    sweeps,
    swb_sweeps,
    aborted_sweeps,
    proactive_unsweeps,
    reactive_unsweeps,
    unsweep_waits
});

/// No fewer than there are, as each takes eight bytes or more.
const WORDS: usize = size_of::<QueueCounts>() / size_of::<u64>();

impl QueueCounts {
    pub(super) fn is_in_use(&self) -> bool {
        self.input_handles + self.browse_handles + self.output_handles + self.uncommitted_puts > 0
    }

    pub(super) fn to_words(mut self) -> [u64; WORDS] {
        let mut words = [0; WORDS];
        let mut places = words.iter_mut();
        self.exchange(&mut |word| core::mem::replace(places.next().expect("there is room"), word));
        words
    }

    pub(super) fn from_words(words: [u64; WORDS]) -> Self {
        let (mut counts, mut words) = (Self::default(), words.into_iter());
        counts.exchange(&mut |_| words.next().expect("there are enough"));
        counts
    }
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
