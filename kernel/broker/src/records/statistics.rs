//! What the queue manager and each queue did in one interval.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_queues::attribute::{STATMQI, STATQ};
use highbar_queues::{Kind, QueueStatus, Traffic};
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
    /// By object ID, as a queue that is defined again counts from zero.
    queues: BTreeMap<u64, Sample>,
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
    fn of(QueueStatus { depth, counts, .. }: &QueueStatus) -> Self {
        let messages = |it: Traffic| it.persistent_messages + it.nonpersistent_messages;
        let bytes = |it: Traffic| it.persistent_bytes + it.nonpersistent_bytes;
        Self {
            puts: messages(counts.puts),
            put_bytes: bytes(counts.puts),
            persistent_puts: counts.puts.persistent_messages,
            gets: messages(counts.gets),
            get_bytes: bytes(counts.gets),
            expired: counts.expired_messages,
            depth: *depth,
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

/// Each local queue that has been used or holds a message, with its object ID.
fn samples(system: &System) -> Vec<(u64, String, Sample)> {
    let sample = |name: String| {
        let sample = Sample::of(&system.qmgr.queue_status(&name)?);
        (sample != Sample::default()).then_some((system.qmgr.queue_id(&name)?, name, sample))
    };
    system.qmgr.names(Kind::LocalQueue).into_iter().filter_map(sample).collect()
}

impl Interval {
    pub fn begin(system: &System) -> Self {
        Self::with(system, &samples(system))
    }

    fn with(system: &System, samples: &[(u64, String, Sample)]) -> Self {
        let queues = samples.iter().map(|(id, _, sample)| (*id, *sample)).collect();
        Self { started: system.ecbs.wall(), totals: system.registry.totals(), queues }
    }

    /// Writes its records and begins the next.
    pub async fn end(&mut self, switches: &Switches<'_>, outbox: &mut Outbox) {
        let (system, samples) = (switches.system, samples(switches.system));
        let ended = core::mem::replace(self, Self::with(system, &samples));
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
        let changed = samples.into_iter().filter_map(|(id, queue, sample)| {
            let earlier = ended.queues.get(&id).copied().unwrap_or_default();
            let change = sample.since(earlier);
            let is_wanted = (change != Sample::default() || earlier.depth > 0)
                && !super::is_record_queue(&queue)
                && switches.covers(&queue, STATQ);
            is_wanted.then_some(QueueRecord { queue, change, start_depth: earlier.depth })
        });
        for queues in changed.collect::<Vec<_>>().chunks(QUEUES_PER_RECORD_MAX) {
            outbox.send("queue_statistics", times.clone(), &QueuesRecord { queues }).await;
            defer().await;
        }
    }
}
