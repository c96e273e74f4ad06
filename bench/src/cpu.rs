//! Processor time for a persistent put and its get.
//!
//! One ECB puts a burst, waits for its flush, gets it and waits for the removals' flush, again and
//! again. Both kinds of queue are on one volume, and take turns.

use alloc::vec::Vec;

use highbar_kernel::ecb::nanos;
use highbar_kernel::layout::RECORD_BYTES;
use serde::{Deserialize, Serialize};

use crate::queue::Queue;
use crate::{Failure, Rig, Width};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub body_bytes: u64,
    pub burst_messages: u64,
    pub bursts_per_round: u64,
    /// For each kind of queue.
    pub rounds: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Round {
    pub width: Width,
    pub messages: u64,
    pub cpu_ns: u64,
    pub elapsed_ns: u64,
    pub checkpoints: u64,
    pub records_written: u64,
}

pub(crate) async fn run(rig: &Rig, plan: &Plan) -> Result<Vec<Round>, Failure> {
    let queues = [
        Queue::define(&rig.system, Width::Bits31, plan.body_bytes).await?,
        Queue::define(&rig.system, Width::Bits64, plan.body_bytes).await?,
    ];
    // A file system charges for the first write to each block, so the log goes round once.
    let log_records = rig.qmgr.ctka().log_bytes() / RECORD_BYTES as u64;
    while rig.qmgr.status().io.records_written < log_records {
        rig.observer.progress(0, plan.rounds)?;
        for width in Width::BOTH {
            take_round(rig, plan, width, &queues[width as usize]).await?;
        }
    }
    let mut rounds = Vec::new();
    for round in 0..plan.rounds {
        for width in Width::order_in(round) {
            rounds.push(take_round(rig, plan, width, &queues[width as usize]).await?);
        }
        rig.observer.progress(round + 1, plan.rounds)?;
    }
    Ok(rounds)
}

async fn take_round(rig: &Rig, plan: &Plan, width: Width, queue: &Queue) -> Result<Round, Failure> {
    let (mut putter, mut getter) = (queue.putter()?, queue.getter()?);
    let (before, gets_before) = (rig.qmgr.status(), queue.gets());
    let (started, cpu_before_ns) = (rig.ecbs.now(), rig.observer.cpu_ns());
    for _ in 0..plan.bursts_per_round {
        queue.fill(&mut putter, plan.burst_messages).await?;
        queue.empty(&mut getter).await?;
    }
    // Or the next round would pay for what this one has put off.
    rig.qmgr.checkpoint().await?;
    let cpu_ns = rig.observer.cpu_ns() - cpu_before_ns;
    let after = rig.qmgr.status();
    Ok(Round {
        width,
        messages: queue.gets() - gets_before,
        cpu_ns,
        elapsed_ns: nanos(rig.ecbs.now() - started),
        checkpoints: after.checkpoints.completed - before.checkpoints.completed,
        records_written: after.io.records_written - before.io.records_written,
    })
}
