//! Applying the log after the cut. Runs that it points to are not read.

use alloc::format;
use alloc::vec::Vec;
use core::task::Poll;

use highbar_hal::Frame;
use highbar_runtime::ecb::{Duration, wait_for};
use highbar_store::ctka::{CtkaError, Size};
use highbar_store::layout::lineage::MarkFlags;
use highbar_store::layout::log::LogBlock;
use highbar_store::layout::{self, Flaw, RECORD_BYTES};
use highbar_store::memory::ChainReader;
use highbar_store::{LogReader, OpenError, PartialBatch, Records};

use crate::Qmgr;
use crate::admission::demand::Demand;
use crate::log::survey::Survey;
use crate::replication::following::{Tail, Unapplied};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

impl Qmgr {
    /// A batch whose last block is missing was never confirmed, and is dropped. If a partner can
    /// make up for it, damage only ends the replay.
    pub(crate) async fn replay(&self, has_partner: bool) -> Result<(), OpenError> {
        let mut reader = LogReader::new(&self.0.store);
        let mut batch = PartialBatch::default();
        let mut next_report = self.0.ecbs.now() + PROGRESS_INTERVAL;
        let mut blocks = 0_u64;
        loop {
            let record = match reader.next_block().await {
                Ok(Some(record)) => record,
                Ok(None) => return Ok(()),
                Err(damage) if has_partner && !matches!(damage.flaw, Flaw::Newer { .. }) => {
                    self.settle_tail();
                    let cost = "what follows it must come from the partner";
                    self.0.store.volume.report(&damage, cost);
                    let counter = reader.last_epoch_counter().await;
                    self.0.following.hold_back(Unapplied::Lost(counter));
                    return Ok(());
                }
                Err(damage) => return Err(OpenError::LogDamage(damage)),
            };
            self.settle_tail();
            self.wait_for_replay_memory(batch.blocks(), 1).await?;
            blocks += 1;
            if let Some(records) = batch.add(record, self.0.mqm.take()) {
                self.replay_batch(&reader, records).await?;
                self.thin_out_for_replay();
            }
            if self.0.ecbs.now() >= next_report {
                next_report = self.0.ecbs.now() + PROGRESS_INTERVAL;
                let replayed = Size::rounded_up(blocks * RECORD_BYTES as u64);
                let text = format!("restart has replayed {replayed} of log");
                self.0.console.say(id!("HBAR0103I"), text);
            }
        }
    }

    async fn replay_batch(
        &self,
        reader: &LogReader<'_>,
        records: Records,
    ) -> Result<(), OpenError> {
        let last: LogBlock = *layout::view(&records.frames[records.frames.len() - 1]);
        let damage = |flaw| OpenError::LogDamage(reader.damage(last.follows.position.get(), flaw));
        let end = last.mark_after();
        let survey = self.prepare_batch(records.reader()).await.map_err(damage)?;
        self.wait_for_replay_memory(records.frames.len(), survey.demand.entries()).await?;
        let Some(mark) = survey.last_mark.filter(|mark| mark.has(MarkFlags::AWAITED)) else {
            return self.apply_logged(records.reader(), end, Vec::new()).map_err(damage);
        };
        let mut demand = Demand::default();
        self.promise(&mut demand, survey.demand);
        self.0.following.hold_back(Unapplied::Tail(Tail { records, end, mark, demand }));
        Ok(())
    }

    /// Also reserves the runs that the batch points to.
    async fn prepare_batch(&self, records: ChainReader<'_>) -> Result<Survey, Flaw> {
        let survey = Survey::of(records)?;
        for run in &survey.runs {
            self.0.store.reserve_direct(run).await?;
        }
        Ok(survey)
    }

    /// MQM may have shrunk since the log was written, so replay checkpoints and sweeps too.
    async fn wait_for_replay_memory(&self, held: usize, more: usize) -> Result<(), OpenError> {
        if held + more > self.0.mqm.capacity() {
            return Err(CtkaError(format!(
                "MQM={} is impossible for now: the log holds a unit of work that needs more. IPL \
                 once with the former MQM and stop cleanly",
                Size(self.ctka().mqm_bytes)
            ))
            .into());
        }
        if self.0.mqm.available() < more && !self.0.checkpoints.are_allowed() {
            self.reserve_all_runs().await?;
            self.0.checkpoints.allow();
        }
        let volume = &self.0.store.volume;
        let waited = wait_for(|waker| match volume.fault() {
            Some(fault) => Poll::Ready(Err(fault)),
            None => self.poll_memory(more, waker).map(Ok),
        });
        Ok(waited.await?)
    }

    /// A checkpoint must not write over a run that a later part of the log points to.
    async fn reserve_all_runs(&self) -> Result<(), OpenError> {
        let (mut reader, mut batch) = (LogReader::new(&self.0.store), PartialBatch::default());
        loop {
            let record = match reader.next_block().await {
                Ok(Some(record)) => record,
                Err(damage) if damage.may_pass() => return Err(OpenError::LogDamage(damage)),
                // Replay will come to any damage by itself.
                Ok(None) | Err(_) => return Ok(()),
            };
            let block = *layout::view::<LogBlock>(record);
            if block.names_runs()
                && let Some(records) = batch.add(record, Frame::on_heap())
            {
                let damage = |flaw| reader.damage(block.follows.position.get(), flaw);
                let prepared = self.prepare_batch(records.reader()).await;
                prepared.map_err(damage).map_err(OpenError::LogDamage)?;
            }
        }
    }
}
