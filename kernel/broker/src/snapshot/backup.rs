//! Writing a backup of a running queue manager.

use alloc::vec::Vec;

use highbar_hal::Frame;
use highbar_queues::Qmgr;
use highbar_store::layout::keypoint::Keypoint;
use highbar_store::layout::log::{BlockFlags, LogBlock, LogMark, LogRecord, RecordKind, Span};
use highbar_store::layout::page::MESSAGE_HEADER_BYTES;
use highbar_store::layout::qccr::BackoutSpan;
use highbar_store::layout::{self, HEADER_BYTES, LaneKey, PAYLOAD_BYTES, RecordId};
use zerocopy::{FromZeros, IntoBytes};

use super::SnapshotError;
use super::contents::{Contents, Object};

/// What is gathered before it is handed on. A part is at most one run longer.
const PART_BYTES: usize = 128 << 10;

/// Hands `sink` the file in parts, each of whole records. Returns how many messages it holds.
pub async fn back_up(
    qmgr: &Qmgr,
    mut sink: impl AsyncFnMut(&[u8]) -> Result<(), SnapshotError>,
) -> Result<u64, SnapshotError> {
    // As the next IPL will read it.
    let ctka = qmgr.alter_ctka(&[]).await.map_err(SnapshotError::Ctka)?;
    let (contents, ecbs) = (Contents::take(qmgr).await?, &qmgr.store().volume.ecbs);
    let (taken_ms, expected_blocks) =
        (ecbs.wall_ms().into(), expected_blocks(&contents.objects).into());
    let header = Keypoint { taken_ms, expected_blocks, ..ctka.to_keypoint() };
    let (mut writer, mut count) = (BackupWriter::new(&header, ecbs.platform().nonce()), 0);
    for Object { id, definition, .. } in &contents.objects {
        writer.begin(LogRecord::for_object(RecordKind::Define, *id, definition.len()));
        writer.append(definition);
        hand_on(&mut writer, &mut sink).await?;
    }
    for object in &contents.objects {
        for anchor in &object.lanes {
            let tree = object.tree(anchor);
            let mut messages = contents.messages(&tree, anchor, 0);
            while messages
                .next_run(|start, bytes| {
                    if let Some((number, header)) = start {
                        begin_message(&mut writer, object, tree.key, number, header.stored_bytes());
                        count += 1;
                    }
                    writer.append(bytes);
                })
                .await?
            {
                hand_on(&mut writer, &mut sink).await?;
            }
        }
    }
    drop(contents);
    sink(&writer.finish()).await.map(|()| count)
}

fn expected_blocks(objects: &[Object]) -> u64 {
    let overhead_bytes = (size_of::<LogRecord>() + MESSAGE_HEADER_BYTES) as u64;
    let lanes = objects.iter().flat_map(|object| &object.lanes);
    let bytes = lanes.map(|lane| lane.depth.get() * overhead_bytes + lane.body_bytes.get());
    let definitions = objects.iter().map(|object| object.definition.len() as u64);
    bytes.chain(definitions).fold(0, u64::saturating_add).div_ceil(PAYLOAD_BYTES as u64)
}

/// A backout count goes ahead of its message, so that the two can be loaded as one.
fn begin_message(
    writer: &mut BackupWriter,
    object: &Object,
    key: LaneKey,
    number: u64,
    stored_bytes: usize,
) {
    let backout = object.backouts.iter().find(|backout| {
        let numbers = backout.span.numbers(backout.first.get()).unwrap_or_default();
        backout.lane == key.lane.byte() && numbers.contains(&number)
    });
    if let Some(BackoutSpan { span, .. }) = backout {
        writer.begin(LogRecord::for_lane(RecordKind::Backout, key, number, size_of::<Span>()));
        writer.append(Span { count: 1.into(), ..*span }.as_bytes());
    }
    writer.begin(LogRecord::for_lane(RecordKind::Put, key, number, stored_bytes));
}

async fn hand_on(
    writer: &mut BackupWriter,
    sink: &mut impl AsyncFnMut(&[u8]) -> Result<(), SnapshotError>,
) -> Result<(), SnapshotError> {
    if writer.output.len() >= PART_BYTES {
        sink(&writer.output).await?;
        writer.output.clear();
    }
    Ok(())
}

/// Fills log blocks as they come, since the one batch of a backup may be as long as the volume.
struct BackupWriter {
    origin: u64,
    follows: LogMark,
    block: Frame,
    used: usize,
    first_record_at: u16,
    /// Whole records of the file, for the caller to take.
    output: Vec<u8>,
}

impl BackupWriter {
    fn new(header: &Keypoint, origin: u64) -> Self {
        let mut block = Frame::on_heap();
        *layout::view_mut(&mut block) = header.clone();
        let checksum = layout::seal(&mut block, RecordId::BACKUP, origin).into();
        let (follows, output) = (LogMark { position: 0.into(), checksum }, block.to_vec());
        let first_record_at = LogBlock::NO_RECORD_STARTS;
        Self { origin, follows, block, used: 0, first_record_at, output }
    }

    /// The caller appends the record's payload next.
    fn begin(&mut self, record: LogRecord) {
        self.make_room();
        self.first_record_at = self.first_record_at.min(self.used as u16);
        self.append(record.as_bytes());
    }

    fn append(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            self.make_room();
            let (part, rest) = bytes.split_at(bytes.len().min(PAYLOAD_BYTES - self.used));
            self.block[HEADER_BYTES + self.used..][..part.len()].copy_from_slice(part);
            (self.used, bytes) = (self.used + part.len(), rest);
        }
    }

    fn finish(mut self) -> Vec<u8> {
        self.seal(BlockFlags::ENDS_BATCH);
        self.output
    }

    /// A full block waits until more comes, since it may turn out to be the last.
    fn make_room(&mut self) {
        if self.used == PAYLOAD_BYTES {
            self.seal(BlockFlags::empty());
        }
    }

    fn seal(&mut self, flags: BlockFlags) {
        let header = LogBlock {
            used_bytes: (self.used as u16).into(),
            first_record_at: self.first_record_at.into(),
            follows: self.follows,
            flags: flags.bits().into(),
            ..LogBlock::new_zeroed()
        };
        self.follows = header.seal(&mut self.block, self.origin);
        self.output.extend_from_slice(&self.block[..]);
        (self.used, self.first_record_at) = (0, LogBlock::NO_RECORD_STARTS);
    }
}
