//! The log: what an IPL would replay, then the rest of the ring for proof that there was more.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use highbar_hal::Frame;

use super::{Check, Finding, Lane, Object, Remnant};
use crate::layout::log::LogBlock;
use crate::layout::{self, Flaw, LaneKey, PAYLOAD_BYTES, RecordId, ensure};
use crate::memory::{ChainReader, RangeSet};
use crate::offline::Progress;
use crate::qmgr::Entry;
use crate::store::LogReader;

impl Check<'_> {
    pub(super) async fn log(&mut self) {
        let mut reader = LogReader::new(self.store);
        let (cut, mut next_object) = {
            let root = self.store.root();
            (root.cut.position.get(), root.next_object.get())
        };
        let (mut position, mut batch) = (cut, Vec::new());
        let damage = loop {
            let mut frame = Frame::on_heap();
            match reader.next_block().await {
                Ok(Some(record)) => *frame = *record,
                other => break other.err(),
            }
            let block = *layout::view::<LogBlock>(&frame);
            batch.push(frame);
            if block.ends_batch() {
                let bytes = (batch.len() - 1) * PAYLOAD_BYTES + usize::from(block.used_bytes.get());
                if let Err(flaw) = self.replay(ChainReader::new(&batch, bytes), &mut next_object) {
                    break Some(reader.damage(position, flaw));
                }
                batch.clear();
                self.report.log_blocks = position + 1 - cut;
            }
            position += 1;
            self.show_log_progress(position);
        };

        let stop_flaw = damage.map(|damage| damage.flaw);
        let (whole, flushed_end) = self.search_ring(&mut reader, position).await;
        if stop_flaw.is_some() || flushed_end > position {
            for later in position..flushed_end.max(position + 1) {
                if later == position || !whole.contains(later) {
                    let flaw = reader.block_at(later).await.err().or(stop_flaw);
                    let damage = reader.damage(later, flaw.unwrap_or(Flaw::Stranger));
                    self.report.add(Finding::Lost(damage));
                }
            }
        } else if !batch.is_empty() || !whole.is_empty() || self.is_torn(position).await {
            let position = cut + self.report.log_blocks;
            self.report.remnants.push(Remnant::TornTail { position });
        }
    }

    /// The whole blocks from `from` on, and the position before which all had been flushed.
    async fn search_ring(&mut self, reader: &mut LogReader<'_>, from: u64) -> (RangeSet, u64) {
        let mut whole = RangeSet::default();
        let mut flushed_end = self.store.root().ipl_start.position.get().min(reader.ring_end());
        for position in from..reader.ring_end() {
            if let Ok(record) = reader.block_at(position).await {
                flushed_end = flushed_end.max(layout::view::<LogBlock>(record).durable_position());
                whole.insert(position..position + 1);
            }
            self.show_log_progress(position + 1);
        }
        (whole, flushed_end)
    }

    /// Whether the latest IPL began to write this block.
    async fn is_torn(&self, position: u64) -> bool {
        if self.store.log_blocks() == 0 {
            return false;
        }
        let frame = self.store.volume.read_one(self.store.locate_block(position).0).await;
        frame.is_ok_and(|frame| {
            let block: &LogBlock = layout::view(&frame);
            (block.header.id, block.follows.position.get()) == (RecordId::LOG, position)
                && block.ipl_nonce == self.store.root().ipl_nonce
        })
    }

    fn show_log_progress(&mut self, position: u64) {
        let done = position - self.store.root().cut.position.get();
        (self.watcher)(Progress { stage: "log", done, total: self.store.log_blocks() });
    }

    /// Follows a batch as `apply` would, in counts alone.
    fn replay(&mut self, mut records: ChainReader<'_>, next_object: &mut u64) -> Result<(), Flaw> {
        while records.remaining() > 0 {
            match Entry::decode(&mut records)? {
                Entry::Put { key, number, .. } => {
                    if let Some(lane) = self.lane(key) {
                        ensure(number == lane.end, Flaw::Malformed("a message out of sequence"))?;
                        (lane.end, lane.depth) = (lane.end + 1, lane.depth + 1);
                    }
                }
                Entry::Remove { key, numbers, .. } => {
                    if let Some(lane) = self.lane(key) {
                        let first = numbers.start.max(lane.floor);
                        let count = numbers.end.min(lane.end).saturating_sub(first);
                        let left = lane.depth.checked_sub(count);
                        lane.depth = left.ok_or(Flaw::Malformed("more gets than puts"))?;
                    }
                }
                Entry::Define { id, definition } if id.0 >= *next_object => {
                    *next_object = id.0 + 1;
                    let (kind, name) = (definition.kind, definition.name);
                    self.objects.insert(id, Object { kind, name, lanes: BTreeMap::new() });
                }
                Entry::Clear { id } => {
                    let queue = self.objects.get_mut(&id).into_iter();
                    for lane in queue.flat_map(|queue| queue.lanes.values_mut()) {
                        *lane = Lane { floor: lane.end, end: lane.end, ..Lane::default() };
                    }
                }
                Entry::Delete { id } => {
                    ensure(id.0 != 0, Flaw::Malformed("a deletion of the queue manager"))?;
                    self.objects.remove(&id);
                }
                Entry::Backout { .. } | Entry::Define { .. } | Entry::Unswept { .. } => {}
            }
        }
        Ok(())
    }

    fn lane(&mut self, key: LaneKey) -> Option<&mut Lane> {
        Some(self.objects.get_mut(&key.queue)?.lanes.entry(key.lane).or_default())
    }
}
