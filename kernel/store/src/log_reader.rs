//! Reading the log from the cut, and telling its end from damage.
//!
//! | The first bad block is                                | It is                  |
//! |-------------------------------------------------------|------------------------|
//! | before the place where the latest IPL began to write  | damage                 |
//! | before a block that says it had been flushed          | damage                 |
//! | one that the device goes on failing to read           | not known: IPL stops   |
//! | anywhere else                                         | a torn tail, or unused |
//!
//! Damage to the very last flush therefore looks like a tear.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;

use super::{Damage, Place, Records, Store, heap_frames};
use crate::layout::log::{FLUSH_BLOCKS_MAX, LogBlock, LogMark};
use crate::layout::{self, Flaw, PAYLOAD_BYTES, Record};

/// The rest of the bad block's flush, and the whole of the next.
const WITNESS_SEARCH_BLOCKS: u64 = 2 * FLUSH_BLOCKS_MAX as u64;

/// The blocks that have been read of a batch whose last is still to come.
#[derive(Default)]
pub struct PartialBatch(Vec<Frame>);

impl PartialBatch {
    pub fn blocks(&self) -> usize {
        self.0.len()
    }

    /// Copies the next block into `frame`. If that ends the batch, returns it and begins another.
    pub fn add(&mut self, record: &Record, mut frame: Frame) -> Option<Records> {
        let block: &LogBlock = layout::view(record);
        let bytes = self.0.len() * PAYLOAD_BYTES + usize::from(block.used_bytes.get());
        *frame = *record;
        self.0.push(frame);
        block.ends_batch().then(|| Records { frames: core::mem::take(&mut self.0).into(), bytes })
    }
}

pub struct LogReader<'a> {
    store: &'a Store,
    mark: LogMark,
    /// The cut moves if replay takes a checkpoint, but nothing is written to the ring meanwhile.
    ring_end: u64,
    window_start: u64,
    window: Vec<Frame>,
    /// The last window that could not be read. Its blocks are read one by one.
    failed_window: Range<u64>,
    /// The last block that was waited for in vain.
    unreadable: Option<u64>,
}

impl<'a> LogReader<'a> {
    pub fn new(store: &'a Store) -> Self {
        let mark = store.root().cut;
        let ring_end = mark.position.get() + store.log_blocks();
        let (window, failed_window) = (Vec::new(), 0..0);
        Self { store, mark, ring_end, window_start: 0, window, failed_window, unreadable: None }
    }

    /// The position after the last that the ring can hold.
    pub fn ring_end(&self) -> u64 {
        self.ring_end
    }

    /// The next block of the chain, or `None` at the end of the log.
    pub async fn next_block(&mut self) -> Result<Option<&Record>, Damage> {
        let (mark, position) = (self.mark, self.mark.position.get());
        if position >= self.ring_end {
            return Ok(None);
        }
        let ipl_start = self.store.root().ipl_start;
        let chained = self.block_at(position).await.and_then(|record| {
            let block: &LogBlock = layout::view(record);
            let after = block.mark_after();
            let rejoins = after.position != ipl_start.position || after == ipl_start;
            layout::ensure(block.follows == mark && rejoins, Flaw::Stranger).map(|()| after)
        });
        match chained {
            Ok(after) => {
                self.mark = after;
                Ok(Some(&self.window[(position - self.window_start) as usize]))
            }
            Err(flaw) => {
                let certain = position < ipl_start.position.get()
                    || matches!(flaw, Flaw::Unreadable | Flaw::Newer { .. });
                if certain || self.is_vouched_for(position, WITNESS_SEARCH_BLOCKS).await {
                    return Err(self.damage(position, flaw));
                }
                Ok(None)
            }
        }
    }

    pub fn damage(&self, position: u64, flaw: Flaw) -> Damage {
        Damage { record: self.store.locate_block(position).0, place: Place::Log { position }, flaw }
    }

    /// Whether one of the next `blocks` was written after the block at `position` was flushed.
    pub async fn is_vouched_for(&mut self, position: u64, blocks: u64) -> bool {
        for later in position + 1..self.ring_end.min(position.saturating_add(blocks)) {
            if let Ok(record) = self.block_at(later).await
                && layout::view::<LogBlock>(record).durable_position() > position
            {
                return true;
            }
        }
        false
    }

    /// After damage, the latest epoch in the rest of the log. All ones if that cannot be told.
    pub async fn last_epoch_counter(&mut self) -> u64 {
        let mut latest = None;
        for position in self.mark.position.get()..self.ring_end {
            if let Ok(record) = self.block_at(position).await {
                let counter = layout::view::<LogBlock>(record).epoch.get();
                latest = latest.max(Some(if counter == 0 { u64::MAX } else { counter }));
            }
        }
        latest.unwrap_or(u64::MAX)
    }

    /// A block that is whole and belongs at `position`, whatever comes before it.
    pub async fn block_at(&mut self, position: u64) -> Result<&Record, Flaw> {
        layout::ensure(self.unreadable != Some(position), Flaw::Unreadable)?;
        if !(self.window_start..self.window_start + self.window.len() as u64).contains(&position) {
            let (record, adjacent) = self.store.locate_block(position);
            let is_suspect = self.failed_window.contains(&position);
            let adjacent = if is_suspect { 1 } else { adjacent };
            let mut frames = core::mem::take(&mut self.window);
            frames.truncate(adjacent);
            frames.extend(heap_frames(adjacent - frames.len()));
            self.window_start = position;
            self.window = match self.store.volume.read(record, frames).await {
                Ok(frames) => frames,
                Err(_) => {
                    if !is_suspect {
                        self.failed_window = position..position + adjacent as u64;
                    }
                    let block = self.store.volume.read_one(record).await;
                    alloc::vec![block.inspect_err(|_| self.unreadable = Some(position))?]
                }
            };
        }
        let record = &*self.window[(position - self.window_start) as usize];
        let block = LogBlock::check(record, self.store.volume.id, position)?;
        // What an earlier IPL wrote but never finished may still lie here, whole and in place.
        let root = self.store.root();
        let current = position < root.ipl_start.position.get() || block.ipl_nonce == root.ipl_nonce;
        layout::ensure(current, Flaw::Stranger).map(|()| record)
    }
}
