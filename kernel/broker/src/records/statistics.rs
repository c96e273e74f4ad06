//! What the queue manager and each queue did in one interval.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_queues::attribute::{STATMQI, STATQ};
use highbar_queues::{QueueCounts, Traffic};
use highbar_runtime::ecb::{WallTime, defer};
use serde::Serialize;

use super::Switches;
use super::outbox::Outbox;
use crate::registry::{Totals, Usage};
use crate::system::System;

/// As in MQ. More queues take more records.
const QUEUES_PER_RECORD_MAX: usize = 100;

/// The counts with which the current interval began.
pub struct Interval {
    pub started: WallTime,
    totals: Totals,
    /// Those that had been used or held a message, in order of object ID, as a queue that is defined
    /// again counts from zero.
    queues: Vec<(u64, Sample)>,
}

#[derive(Serialize)]
struct QmgrRecord {
    connects: u64,
    disconnects: u64,
    refusals: u64,
    connections: usize,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
struct Sample {
    puts: u64,
    put_bytes: u64,
    persistent_puts: u64,
    gets: u64,
    get_bytes: u64,
    expired: u64,
    depth: u64,
}

#[derive(Serialize)]
struct QueueRecord {
    queue: String,
    #[serde(flatten)]
    change: Sample,
    start_depth: u64,
}

#[derive(Serialize)]
struct QueuesRecord<'a> {
    queues: &'a [QueueRecord],
}

impl Sample {
    fn of(depth: u64, counts: &QueueCounts) -> Self {
        let messages = |it: Traffic| it.persistent_messages + it.nonpersistent_messages;
        let bytes = |it: Traffic| it.persistent_bytes + it.nonpersistent_bytes;
        Self {
            puts: messages(counts.puts),
            put_bytes: bytes(counts.puts),
            persistent_puts: counts.puts.persistent_messages,
            gets: messages(counts.gets),
            get_bytes: bytes(counts.gets),
            expired: counts.expired_messages,
            depth,
        }
    }

    /// The depth stays as it is now.
    fn since(self, earlier: Self) -> Self {
        Self {
            puts: self.puts - earlier.puts,
            put_bytes: self.put_bytes - earlier.put_bytes,
            persistent_puts: self.persistent_puts - earlier.persistent_puts,
            gets: self.gets - earlier.gets,
            get_bytes: self.get_bytes - earlier.get_bytes,
            expired: self.expired - earlier.expired,
            depth: self.depth,
        }
    }
}

impl Interval {
    pub fn begin(system: &System) -> Self {
        Self::begin_with(system, |_, _, _| {})
    }

    /// `note` is given each queue's ID, name and sample, in order of name.
    fn begin_with(system: &System, mut note: impl FnMut(u64, &str, Sample)) -> Self {
        let mut queues = Vec::new();
        system.qmgr.visit_counts(|id, name, depth, counts| {
            let sample = Sample::of(depth, counts);
            if sample != Sample::default() {
                queues.push((id, sample));
                note(id, name, sample);
            }
        });
        queues.sort_unstable_by_key(|(id, _)| *id);
        Self { started: system.ecbs.wall(), totals: system.registry.totals(), queues }
    }

    /// Writes its records and begins the next.
    pub async fn end(&mut self, switches: &Switches<'_>, outbox: &mut Outbox) {
        let mut changed = Vec::new();
        let next = Self::begin_with(switches.system, |id, queue, sample| {
            let found = self.queues.binary_search_by_key(&id, |(id, _)| *id);
            let earlier = found.map(|index| self.queues[index].1).unwrap_or_default();
            let change = sample.since(earlier);
            if (change != Sample::default() || earlier.depth > 0)
                && !super::is_record_queue(queue)
                && switches.covers(queue, STATQ)
            {
                changed.push(QueueRecord {
                    queue: queue.into(),
                    change,
                    start_depth: earlier.depth,
                });
            }
        });
        let ended = core::mem::replace(self, next);
        let times = ended.started..self.started;
        if switches.is_on(STATMQI) {
            let record = QmgrRecord {
                connects: self.totals.connects - ended.totals.connects,
                disconnects: self.totals.disconnects - ended.totals.disconnects,
                refusals: self.totals.refusals - ended.totals.refusals,
                connections: (self.totals.connects - self.totals.disconnects) as usize,
                usage: self.totals.usage - ended.totals.usage,
            };
            outbox.send("statistics", times.clone(), &record).await;
        }
        for queues in changed.chunks(QUEUES_PER_RECORD_MAX) {
            outbox.send("queue_statistics", times.clone(), &QueuesRecord { queues }).await;
            defer().await;
        }
    }
}
