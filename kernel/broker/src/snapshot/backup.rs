//! Writing a backup of a running queue manager.

use highbar_hal::Frame;
use highbar_queues::Qmgr;
use highbar_store::LogBatch;
use highbar_store::layout::keypoint::Keypoint;
use highbar_store::layout::log::{LogMark, LogRecord, RecordKind, Span};
use highbar_store::layout::page::MESSAGE_HEADER_BYTES;
use highbar_store::layout::qccr::BackoutSpan;
use highbar_store::layout::{self, LaneKey, PAYLOAD_BYTES, RecordId};
use zerocopy::IntoBytes;

use super::SnapshotError;
use super::contents::{Contents, Object, Piece};

/// What is gathered before it is handed on. A part is at most one run longer.
const PART_BYTES: usize = 128 << 10;
/// For an estimate.
const USUAL_DEFINITION_BYTES: u64 = 400;

/// Hands `sink` the file in parts, each of whole records. Returns how many messages it holds.
pub async fn back_up(
    qmgr: &Qmgr,
    mut sink: impl AsyncFnMut(&[u8]) -> Result<(), SnapshotError>,
) -> Result<u64, SnapshotError> {
    // As the next IPL will read it.
    let ctka = qmgr.alter_ctka(&[]).await.map_err(SnapshotError::Ctka)?;
    let (contents, ecbs) = (Contents::take(qmgr).await?, &qmgr.store().volume.ecbs);
    let (taken_ms, expected_blocks) =
        (ecbs.wall().into(), expected_blocks(&contents.objects).into());
    let (mut header, origin) = (Frame::on_heap(), ecbs.platform().nonce());
    *layout::view_mut(&mut header) = Keypoint { taken_ms, expected_blocks, ..ctka.to_keypoint() };
    let checksum = layout::seal(&mut header, RecordId::BACKUP, origin).into();
    let (mut end, mut part) = (LogMark { position: 0.into(), checksum }, header.to_vec());
    // Until the end a block is kept back, since it may turn out to be the last.
    let mut hand_on = async |batch: &mut LogBatch, is_end: bool| {
        if is_end || batch.bytes() >= PART_BYTES {
            batch.move_blocks(batch.blocks() - usize::from(!is_end), &mut end, origin, &mut part);
            sink(&part).await?;
            part.clear();
        }
        Ok::<_, SnapshotError>(())
    };
    let (mut batch, mut count) = (LogBatch::default(), 0);
    for object in &contents.objects {
        let definition = &object.encoded_definition();
        let record = LogRecord::for_object(RecordKind::Define, object.id, definition.len());
        batch.begin(record, Frame::on_heap);
        batch.append(definition, Frame::on_heap);
        hand_on(&mut batch, false).await?;
    }
    for object in &contents.objects {
        for anchor in object.lanes.anchors() {
            let key = object.tree(&anchor).key;
            let add_run = async |pieces: &[Piece<'_>]| {
                for &(start, bytes) in pieces {
                    if let Some((number, stored_bytes)) = start {
                        begin_message(&mut batch, object, key, number, stored_bytes);
                        count += 1;
                    }
                    batch.append(bytes, Frame::on_heap);
                }
                hand_on(&mut batch, false).await
            };
            contents.messages(object, &anchor, 0, add_run).await?;
        }
    }
    drop(contents);
    hand_on(&mut batch, true).await.map(|()| count)
}

fn expected_blocks(objects: &[Object]) -> u64 {
    let overhead_bytes = (size_of::<LogRecord>() + MESSAGE_HEADER_BYTES) as u64;
    let lanes = objects.iter().flat_map(|object| object.lanes.anchors());
    let bytes = lanes.map(|lane| lane.depth.get() * overhead_bytes + lane.body_bytes.get());
    bytes
        .fold(objects.len() as u64 * USUAL_DEFINITION_BYTES, u64::saturating_add)
        .div_ceil(PAYLOAD_BYTES as u64)
}

/// A backout count goes ahead of its message, so that the two can be loaded as one.
fn begin_message(batch: &mut LogBatch, object: &Object, key: LaneKey, number: u64, bytes: usize) {
    let backout = object.lanes.backouts().iter().find(|backout| {
        let numbers = backout.span.numbers(backout.first.get()).unwrap_or_default();
        backout.lane == key.lane.byte() && numbers.contains(&number)
    });
    if let Some(BackoutSpan { span, .. }) = backout {
        let record = LogRecord::for_lane(RecordKind::Backout, key, number, size_of::<Span>());
        batch.begin(record, Frame::on_heap);
        batch.append(Span { count: 1.into(), ..*span }.as_bytes(), Frame::on_heap);
    }
    batch.begin(LogRecord::for_lane(RecordKind::Put, key, number, bytes), Frame::on_heap);
}
