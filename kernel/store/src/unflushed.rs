//! Log writes that do not wait for a flush, because the operator has turned a sync switch off.
//!
//! Together they count as one flush of the log: each block says how many unflushed ones are before
//! it, and there are never more than a flush may have. So restart takes whatever a power cut leaves
//! of them for a torn tail, and keeps the whole batches before it.

use core::cell::Cell;

use highbar_hal::{DiskRequest, SharedFrames};

use super::{Fault, LogBatch, Store};
use crate::layout::log::FLUSH_BLOCKS_MAX;

/// Counts since IPL of the blocks that were written without a flush of their own.
#[derive(Default)]
pub struct Unflushed {
    written_blocks: Cell<usize>,
    flushed_blocks: Cell<usize>,
}

impl Unflushed {
    fn blocks(&self) -> usize {
        self.written_blocks.get() - self.flushed_blocks.get()
    }
}

impl Store {
    /// Must come before the batch is sealed, if any batch may have skipped its flush.
    pub async fn bound_unflushed(&self, next: &LogBatch) -> Result<(), Fault> {
        if self.unflushed.blocks() + next.blocks() > FLUSH_BLOCKS_MAX {
            self.flush_log().await?;
        }
        Ok(())
    }

    /// How many unflushed blocks a batch will follow. `None` if it is to be written durably.
    pub(super) fn unflushed_before(&self, batch: &LogBatch) -> Option<usize> {
        let earlier = self.unflushed.blocks();
        let fits = earlier + batch.blocks() <= FLUSH_BLOCKS_MAX;
        assert!(fits || earlier == 0);
        (earlier > 0 || batch.skips_flush && fits).then_some(earlier)
    }

    pub(super) async fn write_unflushed(
        &self,
        record: u64,
        frames: SharedFrames,
    ) -> Result<(), Fault> {
        let blocks = frames.len();
        self.volume.hastened(DiskRequest::Write { record, frames }).await?;
        self.unflushed.written_blocks.update(|written| written + blocks);
        Ok(())
    }

    /// Returns once all that has been logged so far is durable.
    pub async fn flush_log(&self) -> Result<(), Fault> {
        let written = self.unflushed.written_blocks.get();
        if self.unflushed.blocks() > 0 {
            self.volume.hastened(DiskRequest::Flush).await?;
            self.unflushed.flushed_blocks.update(|flushed| flushed.max(written));
        }
        Ok(())
    }
}
