//! The ECB that gives the file system what the pool has not needed for a while.

use highbar_runtime::ecb::Duration;
use highbar_store::{Fault, HAS_RUN_SHORT};

use crate::admission::demand::Demand;
use crate::delay::reserve::keeping;
use crate::{Qmgr, Role};

/// How many looks that while takes.
const LOOKS: usize = 5;

impl Qmgr {
    pub(crate) async fn return_space(&self) -> Result<(), Fault> {
        let store = &self.0.store;
        // A steady flow needs the most just before each checkpoint, and must keep that.
        let proportions = store.volume.proportions;
        let checkpoints = self.ctka().controls.checkpoint_interval * proportions.idle_checkpoints;
        let pause = checkpoints.max(Duration::from_millis(proportions.idle_ms)) / LOOKS as u32;
        let mut peaks = [HAS_RUN_SHORT; LOOKS];
        loop {
            self.0.ecbs.sleep_for(pause).await;
            store.volume.fault().map_or(Ok(()), Err)?;
            // Until replay has ended, what the log points to looks free.
            if self.0.role.get() == Role::Recovering {
                continue;
            }
            // So that the peak covers all that has been promised, and the reserves.
            self.pool_has_room(keeping(Demand::default(), self.records_kept_for_moves()));
            peaks.rotate_left(1);
            peaks[LOOKS - 1] = store.pool.take_peak();
            if let Some(peak) = peaks.into_iter().max().filter(|peak| *peak != HAS_RUN_SHORT) {
                store.return_space(peak).await;
            }
        }
    }
}
