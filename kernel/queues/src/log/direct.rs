//! Direct filing: a backlog's bodies are written once.
//!
//! A message that will outlast the next checkpoint would be written to the log and then to the
//! pool. When a batch has enough of those for one lane, they go to the pool first, flushed, and
//! the log only points to them. The log record is still what commits them.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use highbar_hal::Frame;
use highbar_runtime::ecb::millis;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::log::{FLUSH_BLOCKS_MAX, FiledPuts, LogRecord, RecordKind};
use highbar_store::layout::{LaneKey, PAYLOAD_BYTES};
use highbar_store::memory::ChainReader;
use highbar_store::{DirectRun, DirectWrite, Fault, LogBatch};
use zerocopy::IntoBytes;

use super::batch::{Batch, OURS};
use crate::catalog::Life;
use crate::lane::DirectPacker;
use crate::{Entry, Qmgr};

/// Less than this is not worth a second flush, a half-empty page and an index entry.
const LANE_BYTES_MIN: usize = 16 * PAYLOAD_BYTES;
/// What stays in the log is copied, and MQM has not been promised for that.
const REST_BYTES_MAX: usize = FLUSH_BLOCKS_MAX * PAYLOAD_BYTES;
/// Bounds the index entries of one batch, however fragmented the pool.
const BATCH_BLOCKS_MAX: usize = 8192;

/// A batch, and the puts that have been taken out of it.
pub struct DirectFiling {
    batch: Batch,
    packers: BTreeMap<LaneKey, DirectPacker>,
    write: DirectWrite,
}

impl Qmgr {
    /// Takes the first waiting batch, if some of it is to be filed directly.
    pub(crate) async fn start_filing(&self) -> Result<Option<DirectFiling>, Fault> {
        let commits = &self.0.commits;
        let chosen = commits.with_next_batch(|batch| self.choose_lanes(batch));
        let Some(mut packers) = chosen.filter(|packers| !packers.is_empty()) else {
            return Ok(None);
        };
        let mut batch = commits.take_batch();
        commits.backlog_batch.note_filing(batch.bytes());
        let mut all = core::mem::take(&mut batch.persistent);
        self.separate(all.reader(), &mut packers, &mut batch);
        drop(all);
        self.0.overtaking.open_before(batch.ticket);
        self.review_memory();
        let pages = packers.values_mut().flat_map(DirectPacker::take_pages).collect();
        Ok(Some(DirectFiling { batch, packers, write: self.0.store.start_direct(pages).await? }))
    }

    /// Once the runs are flushed, returns the batch with records that point to them, and the pages
    /// of each run in the order of those records.
    pub(crate) async fn finish_filing(
        &self,
        DirectFiling { mut batch, packers, write }: DirectFiling,
    ) -> Result<(Batch, Vec<Vec<Frame>>), Fault> {
        let runs = self.0.store.finish_direct(write).await?;
        self.0.figures.runs_filed_directly.update(|count| count + runs.len() as u64);
        let mut rest = &runs[..];
        for (key, packer) in &packers {
            let is_last = |run: &DirectRun| run.entry.end.get().number == packer.numbers.end;
            let count = 1 + rest.iter().position(is_last).expect("its pages were written");
            let own = rest.split_off(..count).expect("they were just counted");
            self.log_runs(&mut batch.persistent, *key, packer, own);
        }
        Ok((batch, runs.into_iter().map(|run| run.pages).collect()))
    }

    fn choose_lanes(&self, batch: &mut Batch) -> BTreeMap<LaneKey, DirectPacker> {
        let (bytes, blocks) = (batch.persistent.bytes(), batch.persistent.blocks());
        if bytes < LANE_BYTES_MIN || blocks > BATCH_BLOCKS_MAX {
            return BTreeMap::new();
        }
        let mut shares = shares_of(batch.persistent.reader());
        shares.retain(|key, share| share.bytes >= LANE_BYTES_MIN && self.is_backlog(*key));
        let rest_bytes = bytes - shares.values().map(|share| share.bytes).sum::<usize>();
        // Until the batch is applied, its pages count both as promised and as in use.
        if shares.is_empty() || rest_bytes > REST_BYTES_MAX || !self.pool_has_room(batch.demand) {
            return BTreeMap::new();
        }
        let (origin, tag) = (self.0.store.volume.id, self.0.store.root().ipl_tag.get());
        let packer = |key, first| (key, DirectPacker::new(key, first, origin, tag));
        shares.into_iter().map(|(key, share)| packer(key, share.first)).collect()
    }

    /// Whether a message put now will still be there at the next checkpoint, by its getters' rate.
    pub(crate) fn is_backlog(&self, key: LaneKey) -> bool {
        self.0.catalog.borrow().queue(key.queue).is_some_and(|queue| {
            let ahead_bytes = queue.lanes.get(&key.lane).map_or(0, |lane| lane.body_bytes());
            let interval_ms = millis(self.ctka().controls.checkpoint_interval);
            // A partner is sent the log, and so needs the bodies there.
            !self.leads()
                && queue.life == Life::Defined
                && queue.width.may_file_directly()
                // A trigger looks at each arrival.
                && queue.settings.trigger.is_none()
                && ahead_bytes >= queue.get_bytes_per_s().saturating_mul(interval_ms) / 1000
        })
    }

    /// Hands the chosen lanes' puts to their packers, and the other records to `batch`.
    fn separate(
        &self,
        mut records: ChainReader<'_>,
        packers: &mut BTreeMap<LaneKey, DirectPacker>,
        batch: &mut Batch,
    ) {
        let mut new_page = || {
            self.0.mqm.redeem(1);
            batch.redeemed_entries += 1;
            self.0.mqm.take()
        };
        while records.remaining() > 0 {
            let mut raw = records.clone();
            if let Entry::Put { key, header, body, .. } = Entry::decode(&mut records).expect(OURS)
                && let Some(packer) = packers.get_mut(&key)
            {
                packer.add(&header, body, &mut new_page);
                continue;
            }
            let record: LogRecord = raw.read().expect(OURS);
            batch.persistent.begin(record, || self.spare_frame());
            for bytes in raw.split(record.payload_bytes.get() as usize).expect(OURS) {
                batch.persistent.append(bytes, || self.spare_frame());
            }
        }
    }

    fn log_runs(&self, log: &mut LogBatch, key: LaneKey, from: &DirectPacker, runs: &[DirectRun]) {
        let payload_bytes = size_of::<FiledPuts>() + runs.len() * size_of::<IndexEntry>();
        let record = LogRecord::for_lane(RecordKind::Filed, key, from.numbers.start, payload_bytes);
        self.log_control_record(log, record, from.puts.as_bytes());
        for run in runs {
            let mut entry = IndexEntry { latest_expiry_ms: from.latest_expiry.into(), ..run.entry };
            entry.address.note_ids(from.has_ids);
            entry.find_earliest_expiry(&run.pages, from.puts.earliest_expiry_ms.into());
            log.append(entry.as_bytes(), || self.spare_frame());
        }
    }
}

/// A lane's puts in one batch.
#[derive(Clone, Copy)]
struct Share {
    first: u64,
    bytes: usize,
}

/// None, if the batch changes a queue as a whole: the order of its records then matters.
fn shares_of(mut records: ChainReader<'_>) -> BTreeMap<LaneKey, Share> {
    let mut shares = BTreeMap::new();
    while let before @ 1.. = records.remaining() {
        match Entry::decode(&mut records).expect(OURS) {
            Entry::Put { key, number, .. } => {
                let share = shares.entry(key).or_insert(Share { first: number, bytes: 0 });
                share.bytes += before - records.remaining();
            }
            Entry::Unswept { .. } => {}
            _ => return BTreeMap::new(),
        }
    }
    shares
}
