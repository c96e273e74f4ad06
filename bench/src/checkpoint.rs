//! The checkpoints of a stalled queue that is a little deeper each time.

use alloc::vec::Vec;

use highbar_kernel::ecb::nanos;
use highbar_kernel::qmgr::Status;
use serde::{Deserialize, Serialize};

use crate::queue::Queue;
use crate::{Failure, Rig, Width};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub width: Width,
    pub body_bytes: u64,
    pub messages_per_checkpoint: u64,
    pub checkpoints: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Point {
    pub depth: u64,
    /// All that the volume was sent: pages, indexes, the fixed file and both roots.
    pub records_written: u64,
    pub elapsed_ns: u64,
    /// With the puts before it, which file a 64-bit backlog's pages themselves.
    pub records_written_with_puts: u64,
    /// The queue manager's timer started a checkpoint during the puts, so this one had less to do.
    pub was_split: bool,
}

pub(crate) async fn run(rig: &Rig, plan: &Plan) -> Result<Vec<Point>, Failure> {
    let queue = Queue::define(&rig.system, plan.width, plan.body_bytes).await?;
    let (mut putter, mut getter) = (queue.putter()?, queue.getter()?);
    rig.qmgr.checkpoint().await?;
    let mut points = Vec::new();
    for done in 0..plan.checkpoints {
        rig.observer.progress(done, plan.checkpoints)?;
        let Status { checkpoints, io, .. } = rig.qmgr.status();
        queue.fill(&mut putter, plan.messages_per_checkpoint).await?;

        let (before, started) = (rig.qmgr.status(), rig.ecbs.now());
        rig.qmgr.checkpoint().await?;
        points.push(Point {
            elapsed_ns: nanos(rig.ecbs.now() - started),
            depth: queue.status().depth,
            records_written: rig.qmgr.status().io.records_written - before.io.records_written,
            records_written_with_puts: rig.qmgr.status().io.records_written - io.records_written,
            was_split: before.checkpoints.in_progress
                || before.checkpoints.completed != checkpoints.completed,
        });
    }
    let counts = queue.status().counts;
    if counts.sweeps.count + counts.swb_sweeps.count > 0 {
        return Err("the queue was swept, so its checkpoints are not those of its depth".into());
    }
    queue.empty(&mut getter).await?;
    Ok(points)
}
