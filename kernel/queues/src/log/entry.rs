//! Log records, decoded.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_store::layout::definition::{DEFINITION_BYTES_MAX, Definition};
use highbar_store::layout::index::{IndexEntry, RemovedBits};
use highbar_store::layout::lineage::Mark;
use highbar_store::layout::log::{FiledPuts, LogRecord, RecordKind, Span};
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{COUNT_MAX, Flaw, LaneKey, ObjectId, PAYLOAD_BYTES, Position, ensure};
use highbar_store::memory::ChainReader;

/// `Unswept` is a second copy of a message that the root has too, so only salvage needs it. The
/// runs of `Filed` follow one another, and hold exactly its messages.
pub enum Entry<'a> {
    Put { key: LaneKey, number: u64, header: MessageHeader, body: ChainReader<'a> },
    Unswept { key: LaneKey, number: u64, header: MessageHeader, body: ChainReader<'a> },
    Filed { key: LaneKey, numbers: Range<u64>, puts: FiledPuts, runs: Vec<IndexEntry> },
    Remove { key: LaneKey, numbers: Range<u64>, body_bytes: u64 },
    Backout { key: LaneKey, numbers: Range<u64>, count: u64 },
    Offered { key: LaneKey, end: u64 },
    Define { id: ObjectId, definition: Definition },
    Delete { id: ObjectId },
    Clear { id: ObjectId, next_stamp: u64 },
    Mark(Mark),
}

impl<'a> Entry<'a> {
    /// Takes the next record off `records`.
    pub fn decode(records: &mut ChainReader<'a>) -> Result<Self, Flaw> {
        const WRONG_LENGTH: Flaw = Flaw::Malformed("a log record of the wrong length");
        let record: LogRecord = records.read()?;
        let (kind, key) = record.check()?;
        let (id, number) = (key.queue, record.number.get());
        let mut payload = records.split(record.payload_bytes.get() as usize)?;
        let entry = match kind {
            RecordKind::Put | RecordKind::Unswept => {
                let header: MessageHeader = payload.read()?;
                header.check()?;
                let body = payload.split(header.body_bytes.get() as usize)?;
                match kind {
                    RecordKind::Put => Self::Put { key, number, header, body },
                    _ => Self::Unswept { key, number, header, body },
                }
            }
            RecordKind::Filed => Self::decode_filed(key, number, &mut payload)?,
            RecordKind::Remove => {
                let span: Span = payload.read()?;
                Self::Remove { key, numbers: span.numbers(number)?, body_bytes: span.amount.get() }
            }
            RecordKind::Backout => {
                let span: Span = payload.read()?;
                Self::Backout { key, numbers: span.numbers(number)?, count: span.amount.get() }
            }
            RecordKind::Offered => Self::Offered { key, end: payload.read::<Span>()?.amount.get() },
            RecordKind::Define => {
                ensure(payload.remaining() <= DEFINITION_BYTES_MAX, WRONG_LENGTH)?;
                let bytes: Vec<u8> = payload.by_ref().flatten().copied().collect();
                Self::Define { id, definition: Definition::decode(&bytes)? }
            }
            RecordKind::Delete => Self::Delete { id },
            RecordKind::Clear => Self::Clear { id, next_stamp: number },
            RecordKind::Mark => {
                let mark: Mark = payload.read()?;
                mark.check().map(|()| Self::Mark(mark))?
            }
        };
        ensure(payload.remaining() == 0, WRONG_LENGTH).map(|()| entry)
    }

    fn decode_filed(key: LaneKey, first: u64, payload: &mut ChainReader<'_>) -> Result<Self, Flaw> {
        const CROOKED: Flaw = Flaw::Malformed("runs that do not fit their log record");
        let puts: FiledPuts = payload.read()?;
        let (mut runs, mut reached, mut pages) = (Vec::new(), Position::start_of(first), 0);
        while payload.remaining() > 0 {
            let run: IndexEntry = payload.read()?;
            run.check()?;
            let is_new = run.is_run() && run.removed == RemovedBits::NONE && run.ipl_tag != 0;
            ensure(is_new && run.start.get() == reached, CROOKED)?;
            (reached, pages) = (run.end.get(), pages + u64::from(run.record_count.get()));
            runs.push(run);
        }
        let is_possible = key.lane.is_persistent()
            && reached.offset == 0
            && puts.body_bytes < pages * PAYLOAD_BYTES as u64
            && puts.last_stamp < COUNT_MAX;
        ensure(is_possible, CROOKED)?;
        Ok(Self::Filed { key, numbers: first..reached.number, puts, runs })
    }
}
