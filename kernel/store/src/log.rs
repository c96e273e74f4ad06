//! Writing the recovery log.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::{Frame, SharedFrames};
use zerocopy::{FromZeros, IntoBytes};

use super::{Fault, Store, heap_frames};
use crate::layout::lineage::Mark;
use crate::layout::log::{BlockFlags, FLUSH_BLOCKS_MAX, LogBlock, LogMark, LogRecord, RecordKind};
use crate::layout::{self, Flaw, HEADER_BYTES, ObjectId, PAYLOAD_BYTES, RecordId};
use crate::memory::{Chain, ChainReader};

const SHORT_FLUSH_BLOCKS_MAX: u64 = 8;

/// Records that will be logged, and applied, together.
#[derive(Default)]
pub struct LogBatch {
    chain: Chain,
    /// For each block so far.
    first_record_at: Vec<u16>,
    names_runs: bool,
    epoch_counter: u64,
    /// The operator lets it be confirmed before it is flushed.
    pub skips_flush: bool,
}

impl LogBatch {
    /// Of records that were encoded elsewhere.
    pub fn of(mut chain: Chain) -> Result<Self, Flaw> {
        let (mut batch, bytes) = (Self::default(), chain.len());
        let mut records = chain.reader();
        while records.remaining() > 0 {
            batch.note_record_at(bytes - records.remaining());
            let record: LogRecord = records.read()?;
            records.split(record.payload_bytes.get() as usize)?;
        }
        Ok(Self { chain, ..batch })
    }

    pub fn is_empty(&self) -> bool {
        self.chain.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.chain.len()
    }

    pub fn blocks(&self) -> usize {
        self.chain.frame_count()
    }

    /// The caller appends the record's payload next.
    pub fn begin(&mut self, record: LogRecord, new_frame: impl FnMut() -> Frame) {
        self.note_record_at(self.chain.len());
        self.names_runs |= record.kind == RecordKind::Filed as u8;
        self.chain.append(record.as_bytes(), new_frame);
    }

    fn note_record_at(&mut self, offset: usize) {
        let (block, at) = (offset / PAYLOAD_BYTES, offset % PAYLOAD_BYTES);
        if self.first_record_at.len() <= block {
            self.first_record_at.resize(block, LogBlock::NO_RECORD_STARTS);
            self.first_record_at.push(at as u16);
        }
    }

    pub fn end_with(&mut self, mark: &Mark, mut new_frame: impl FnMut() -> Frame) {
        let record = LogRecord::for_object(RecordKind::Mark, ObjectId(0), size_of::<Mark>());
        self.begin(record, &mut new_frame);
        self.append(mark.as_bytes(), new_frame);
        self.epoch_counter = mark.epoch.counter.get();
    }

    pub fn append(&mut self, bytes: &[u8], new_frame: impl FnMut() -> Frame) {
        self.chain.append(bytes, new_frame);
    }

    pub fn reader(&mut self) -> ChainReader<'_> {
        self.chain.reader()
    }

    /// What a block's header says of the batch, which holds `bytes`.
    fn block_header(&self, index: usize, bytes: usize) -> LogBlock {
        let remaining = bytes - index * PAYLOAD_BYTES;
        let mut flags = BlockFlags::empty();
        flags.set(BlockFlags::ENDS_BATCH, remaining <= PAYLOAD_BYTES);
        flags.set(BlockFlags::NAMES_RUNS, self.names_runs);
        let first_record_at = self.first_record_at.get(index).copied();
        LogBlock {
            used_bytes: (remaining.min(PAYLOAD_BYTES) as u16).into(),
            first_record_at: first_record_at.unwrap_or(LogBlock::NO_RECORD_STARTS).into(),
            epoch: self.epoch_counter.into(),
            flags: flags.bits().into(),
            ..LogBlock::new_zeroed()
        }
    }

    /// Seals its first blocks onto a backup's file, whose one batch may be as long as the volume.
    /// The batch's last block ends the file.
    pub fn move_blocks(&mut self, count: usize, end: &mut LogMark, origin: u64, to: &mut Vec<u8>) {
        let (mut frame, bytes) = (Frame::on_heap(), self.bytes());
        for index in 0..count {
            let header = LogBlock { follows: *end, ..self.block_header(index, bytes) };
            let used = header.used_bytes.get().into();
            self.chain
                .drain(used, |payload| frame[HEADER_BYTES..][..used].copy_from_slice(payload));
            *end = seal_block(header, &mut frame, origin);
            to.extend_from_slice(&frame[..]);
        }
        self.first_record_at.drain(..count.min(self.first_record_at.len()));
    }

    /// For records that are applied without being logged.
    pub fn unlogged(self) -> Records {
        Records { bytes: self.bytes(), frames: self.chain.into_frames().into() }
    }
}

/// The records of a batch, ready to be applied.
#[derive(Clone)]
pub struct Records {
    pub frames: SharedFrames,
    pub bytes: usize,
}

impl Records {
    pub fn reader(&self) -> ChainReader<'_> {
        ChainReader::new(&self.frames, self.bytes)
    }
}

/// A batch in blocks that have their places in the ring.
pub struct Sealed {
    pub records: Records,
    pub end: LogMark,
    /// The first record of each, and its blocks.
    flushes: Vec<(u64, Range<usize>)>,
    joins_unflushed: bool,
    skips_flush: bool,
}

impl Store {
    pub fn log_blocks(&self) -> u64 {
        self.root().log_records.get()
    }

    /// How many blocks between the cut and `end` the next IPL would replay.
    pub fn log_blocks_in_use(&self, end: LogMark) -> u64 {
        end.position.get() - self.root().cut.position.get()
    }

    /// The record that holds a block, and how many blocks from there on lie side by side.
    pub fn locate_block(&self, position: u64) -> (u64, usize) {
        let located = self.root().locate_block(self.volume.geometry, position);
        let (record, adjacent) = located.expect("there is a log");
        (record, adjacent.min(FLUSH_BLOCKS_MAX as u64) as usize)
    }

    /// The first write to a block of a new file also flushes the file system's journal, which
    /// doubles the time of a short flush. So on the ring's first lap zeros go ahead of those.
    async fn prepare_ring(&self, position: u64, blocks: u64) -> Result<(), Fault> {
        let is_prepared =
            position + blocks <= self.ring_prepared_end.get() || self.root().log_is_zeroed != 0;
        if is_prepared || blocks > SHORT_FLUSH_BLOCKS_MAX || position >= self.log_blocks() {
            return Ok(());
        }
        let (record, adjacent) = self.locate_block(position);
        self.ring_prepared_end.set(position + adjacent as u64);
        self.volume.write_durably(record, heap_frames(adjacent).into()).await
    }

    /// Makes a batch into the blocks that follow `end`. The ring must have room.
    pub fn seal(&self, end: LogMark, mut batch: LogBatch) -> Sealed {
        assert!(self.log_blocks_in_use(end) + batch.blocks() as u64 <= self.log_blocks());
        let unflushed = self.unflushed_before(&batch);
        let bytes = batch.bytes();
        let mut frames = core::mem::take(&mut batch.chain).into_frames();
        let mut flushes = Vec::new();
        let mut mark = end;
        while let next = flushes.last().map_or(0, |(_, blocks): &(u64, Range<usize>)| blocks.end)
            && next < frames.len()
        {
            let (record, adjacent) = self.locate_block(mark.position.get());
            let blocks = next..frames.len().min(next + adjacent);
            for index in blocks.clone() {
                let unflushed_before = unflushed.map_or(index - next, |earlier| earlier + index);
                let header = LogBlock {
                    follows: mark,
                    ipl_nonce: self.root().ipl_nonce,
                    unflushed_before: (unflushed_before as u16).into(),
                    ..batch.block_header(index, bytes)
                };
                mark = seal_block(header, &mut frames[index], self.volume.id);
            }
            flushes.push((record, blocks));
        }
        Sealed {
            records: Records { frames: frames.into(), bytes },
            end: mark,
            flushes,
            joins_unflushed: unflushed.is_some(),
            skips_flush: batch.skips_flush,
        }
    }

    /// Writes it and, unless it may skip that, flushes it.
    pub async fn append_to_log(&self, batch: &Sealed) -> Result<(), Fault> {
        let frames = &batch.records.frames;
        let blocks = frames.len() as u64;
        self.prepare_ring(batch.end.position.get() - blocks, blocks).await?;
        for (record, blocks) in &batch.flushes {
            let frames = frames.slice(blocks.clone());
            match batch.joins_unflushed {
                false => self.volume.write_durably(*record, frames).await?,
                true => self.write_unflushed(*record, frames).await?,
            }
        }
        if !batch.skips_flush {
            self.flush_log().await?;
        }
        Ok(())
    }

    /// Some of the blocks that follow `from` and come before `end`, whether or not the cut has
    /// passed them. `None` if the ring no longer has them.
    pub async fn reread_log(&self, from: &mut LogMark, end: LogMark) -> Option<Vec<Frame>> {
        let (record, adjacent) = self.locate_block(from.position.get());
        let blocks = (end.position.get() - from.position.get()).min(adjacent as u64);
        let frames = match self.volume.read(record, heap_frames(blocks as usize)).await {
            Ok(frames) => frames,
            Err(_) => Vec::from([self.volume.read_one(record).await.ok()?]),
        };
        for frame in &frames {
            let block = LogBlock::check(frame, self.volume.id, from.position.get()).ok()?;
            *from = (block.follows == *from).then(|| block.mark_after())?;
        }
        Some(frames)
    }
}

/// Puts `header` on a frame that holds its payload. Returns the mark after that block.
fn seal_block(header: LogBlock, frame: &mut Frame, origin: u64) -> LogMark {
    frame[HEADER_BYTES + usize::from(header.used_bytes.get())..].fill(0);
    *layout::view_mut(frame) = header;
    layout::seal(frame, RecordId::LOG, origin);
    layout::view::<LogBlock>(frame).mark_after()
}
