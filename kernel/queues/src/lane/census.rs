//! Where a lane's messages are now.

use core::ops::Add;

use super::Lane;
use super::run::{Phase, Run};

/// The three add up to the depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// In memory, and not in the pool. All of a 31-bit queue's that are in SWBs count here.
    pub resident: u64,
    /// In memory and in the pool, so that a sweep can drop them with no I/O.
    pub checkpointed: u64,
    /// Only in the pool.
    pub swept: u64,
}

impl Add for Census {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            resident: self.resident + other.resident,
            checkpointed: self.checkpointed + other.checkpointed,
            swept: self.swept + other.swept,
        }
    }
}

/// A message that spans runs counts where it starts.
fn messages_starting_in(run: &Run) -> u64 {
    let numbers = run.numbers();
    let continued = run.start.offset > 0 && !run.is_removed(numbers.start);
    (numbers.end - numbers.start).saturating_sub(run.removed.count() + u64::from(continued))
}

impl Lane {
    /// It visits each run that is in memory, so it is for displays and not for every put.
    pub fn census(&self) -> Census {
        let (mut resident, mut checkpointed) = (self.messages_below(), 0);
        for run in self.runs.values().filter(|run| run.phase != Phase::Loading) {
            let is_filed = run.start < self.filed_end || run.direct.is_some();
            *(if is_filed { &mut checkpointed } else { &mut resident }) +=
                messages_starting_in(run);
        }
        // Damaged messages are in their runs, but not in the depth.
        let resident = resident.min(self.depth());
        let checkpointed = checkpointed.min(self.depth() - resident);
        Census { resident, checkpointed, swept: self.depth() - resident - checkpointed }
    }
}
