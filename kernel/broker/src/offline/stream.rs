//! Reading log records outside the running log: backup files, and what salvage finds.

use alloc::vec::Vec;

use highbar_hal::Frame;
use highbar_queues::Entry;
use highbar_store::ctka::Ctka;
use highbar_store::layout::keypoint::Keypoint;
use highbar_store::layout::log::{LogBlock, LogMark, LogRecord};
use highbar_store::layout::page::{MESSAGE_BYTES_MAX, MESSAGE_HEADER_BYTES};
use highbar_store::layout::{self, Flaw, PAYLOAD_BYTES, RECORD_BYTES};
use highbar_store::layout::{Record, RecordId, ensure};
use highbar_store::memory::ChainReader;

use super::ToolError;

/// Turns blocks into records, holding only the blocks of the record that it is in. After a break
/// in the chain it picks up at the next record that starts.
#[derive(Default)]
pub struct Scanner {
    frames: Vec<Frame>,
    /// Of the first frame.
    position: u64,
    at: usize,
    end: usize,
    continues_after: Option<LogMark>,
}

impl Scanner {
    /// Takes a block that [`LogBlock::check`] has passed.
    pub fn push(&mut self, record: &Record) {
        let block: &LogBlock = layout::view(record);
        let used = usize::from(block.used_bytes.get());
        if self.continues_after.take() == Some(block.follows) {
            let spent = self.at / PAYLOAD_BYTES;
            self.frames.drain(..spent);
            self.position += spent as u64;
            (self.at, self.end) = (self.at % PAYLOAD_BYTES, self.end - spent * PAYLOAD_BYTES);
        } else {
            *self = Self { position: block.follows.position.get(), ..Self::default() };
            match usize::from(block.first_record_at.get()) {
                first if first < used => self.at = first,
                _ => return,
            }
        }
        let mut frame = Frame::on_heap();
        *frame = *record;
        self.frames.push(frame);
        self.end += used;
        self.continues_after = (!block.ends_batch()).then(|| block.mark_after());
    }

    /// The next record that is all there, with the position of the block in which it starts.
    pub fn next_entry(&mut self) -> Result<Option<(u64, Entry<'_>)>, Flaw> {
        let mut records = ChainReader::new(&self.frames, self.end);
        records.split(self.at)?;
        let Ok(record) = records.clone().read::<LogRecord>() else { return Ok(None) };
        let payload_bytes = record.payload_bytes.get() as usize;
        if payload_bytes > MESSAGE_HEADER_BYTES + MESSAGE_BYTES_MAX as usize {
            (self.at, self.continues_after) = (self.end, None);
            return Err(Flaw::Malformed("an impossible length"));
        }
        let Ok(mut bytes) = records.split(size_of::<LogRecord>() + payload_bytes) else {
            return Ok(None);
        };
        let position = self.position + (self.at / PAYLOAD_BYTES) as u64;
        self.at += bytes.remaining();
        Ok(Some((position, Entry::decode(&mut bytes)?)))
    }
}

/// Checks a backup file, a record at a time.
pub struct BackupReader {
    pub ctka: Ctka,
    pub expected_blocks: u64,
    origin: u64,
    follows: LogMark,
    scanner: Scanner,
    complete: bool,
}

impl BackupReader {
    pub fn new(first: &Record) -> Result<Self, ToolError> {
        if layout::header(first).id != RecordId::BACKUP {
            return Err(ToolError::new("it is not a Highbar backup"));
        }
        let header = Keypoint::check(first, RecordId::BACKUP).map_err(|flaw| damage(0, flaw))?;
        Ok(Self {
            ctka: Ctka::from_keypoint(header).map_err(ToolError::new)?,
            expected_blocks: header.expected_blocks.get(),
            origin: header.header.origin.get(),
            follows: LogMark { position: 0.into(), checksum: header.header.checksum },
            scanner: Scanner::default(),
            complete: false,
        })
    }

    /// Takes the next record of the file, and hands on each log record that ends in it.
    pub fn push(
        &mut self,
        record: &Record,
        mut sink: impl FnMut(Entry<'_>) -> Result<(), ToolError>,
    ) -> Result<(), ToolError> {
        if self.complete {
            return Err(ToolError::new("there is more after the end of the backup"));
        }
        let position = self.blocks();
        let damage = |flaw| damage(position + 1, flaw);
        let block = LogBlock::check(record, self.origin, position).map_err(damage)?;
        let in_step = block.follows == self.follows && (position > 0 || block.first_record_at == 0);
        ensure(in_step, Flaw::Stranger).map_err(damage)?;
        self.follows = block.mark_after();
        self.scanner.push(record);
        while let Some((_, entry)) = self.scanner.next_entry().map_err(damage)? {
            sink(entry)?;
        }
        if block.ends_batch() {
            ensure(self.scanner.at == self.scanner.end, layout::CUT_SHORT).map_err(damage)?;
            self.complete = true;
        }
        Ok(())
    }

    pub fn blocks(&self) -> u64 {
        self.follows.position.get()
    }

    pub fn is_complete(&self) -> bool {
        self.complete
    }
}

fn damage(record: u64, flaw: Flaw) -> ToolError {
    ToolError(match flaw {
        Flaw::Newer(newer) => format!("the backup {newer}"),
        _ => format!("the record at byte {} is damaged: {flaw}", record * RECORD_BYTES as u64),
    })
}
