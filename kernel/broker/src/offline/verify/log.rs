//! The log: what an IPL would replay, then the rest of the ring for proof that there was more.

use alloc::collections::BTreeMap;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_queues::Entry;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::log::LogBlock;
use highbar_store::layout::{self, Flaw, LaneKey, RecordId, ensure};
use highbar_store::memory::{ChainReader, RangeSet};
use highbar_store::walk::{Found, IndexWalk};
use highbar_store::{LogReader, PartialBatch, Tree};

use super::{Check, Finding, LaneCounts, Object, Remnant, Tally};
use crate::offline::Progress;

impl Check<'_> {
    pub(super) async fn log(&mut self) {
        let mut reader = LogReader::new(self.store);
        let cut = self.store.root().cut.position.get();
        let mut next_object = self.store.root().next_object.get();
        let (mut position, mut batch) = (cut, PartialBatch::default());
        let damage = loop {
            let record = match reader.next_block().await {
                Ok(Some(record)) => record,
                other => break other.err(),
            };
            if let Some(records) = batch.add(record, Frame::on_heap()) {
                if let Err(flaw) = self.replay(records.reader(), &mut next_object).await {
                    break Some(reader.damage(position, flaw));
                }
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
        } else if batch.blocks() > 0 || !whole.is_empty() || self.is_torn(position).await {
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
    async fn replay(
        &mut self,
        mut records: ChainReader<'_>,
        next_object: &mut u64,
    ) -> Result<(), Flaw> {
        while records.remaining() > 0 {
            match Entry::decode(&mut records)? {
                Entry::Put { key, number, .. } => self.append(key, number..number + 1)?,
                Entry::Filed { key, numbers, runs, .. } => {
                    self.append(key, numbers.clone())?;
                    self.direct_runs(key, numbers, &runs).await;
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
                Entry::Clear { id, .. } => {
                    let queue = self.objects.get_mut(&id).into_iter();
                    for lane in queue.flat_map(|queue| queue.lanes.values_mut()) {
                        (lane.floor, lane.depth, lane.damaged_messages) = (lane.end, 0, 0);
                    }
                }
                Entry::Delete { id } => {
                    ensure(id.0 != 0, Flaw::Malformed("a deletion of the queue manager"))?;
                    self.objects.remove(&id);
                }
                Entry::Backout { .. }
                | Entry::Offered { .. }
                | Entry::Define { .. }
                | Entry::Unswept { .. }
                | Entry::Mark(_) => {}
            }
        }
        Ok(())
    }

    fn append(&mut self, key: LaneKey, numbers: Range<u64>) -> Result<(), Flaw> {
        if let Some(lane) = self.lane(key) {
            ensure(numbers.start == lane.end, Flaw::Malformed("a message out of sequence"))?;
            (lane.end, lane.depth) = (numbers.end, lane.depth + numbers.end - numbers.start);
        }
        Ok(())
    }

    async fn direct_runs(&mut self, key: LaneKey, numbers: Range<u64>, runs: &[IndexEntry]) {
        let Some(queue) = self.objects.get(&key.queue) else { return };
        let tree = Tree { key, queue_name: queue.name.as_str().into() };
        let (store, mut tally) = (self.store, Tally::default());
        let mut walk = IndexWalk::new(&store.indexes, &tree, runs, numbers.clone()).with_pages();
        while let Some((run, Found::Run { pages, damages })) = walk.next().await {
            run.extents().for_each(|it| self.claim_for_log(it, &tree.queue_name));
            tally.add_run(&run, &pages, damages, 0, self.report);
        }
        let missing = (numbers.end - numbers.start).saturating_sub(tally.whole_messages);
        self.lane(key).into_iter().for_each(|lane| lane.damaged_messages += missing);
        if missing > 0 && !tally.damaged {
            let name = &tree.queue_name;
            self.report.contradiction(format!("queue {name}: its runs lack {missing} logged puts"));
        }
    }

    fn lane(&mut self, key: LaneKey) -> Option<&mut LaneCounts> {
        Some(self.objects.get_mut(&key.queue)?.lanes.entry(key.lane).or_default())
    }
}
