//! Writing a backup of a running queue manager.

use highbar_queues::Qmgr;
use highbar_store::layout::keypoint::Keypoint;
use highbar_store::layout::log::{LogRecord, RecordKind, Span};
use highbar_store::layout::page::MESSAGE_HEADER_BYTES;
use highbar_store::layout::qccr::BackoutSpan;
use highbar_store::layout::{LaneKey, PAYLOAD_BYTES};
use zerocopy::IntoBytes;

use super::ToolError;
use super::frozen::{Frozen, Object};
use super::stream::BackupWriter;

/// What is gathered before it is handed on. A part is at most one run longer.
const PART_BYTES: usize = 128 << 10;

/// Hands `sink` the file in parts, each of whole records. Returns how many messages it holds.
pub async fn back_up(
    qmgr: &Qmgr,
    mut sink: impl AsyncFnMut(&[u8]) -> Result<(), ToolError>,
) -> Result<u64, ToolError> {
    // As the next IPL will read it.
    let ctka = qmgr.alter_ctka(&[]).await.map_err(ToolError::new)?;
    let (frozen, ecbs) = (Frozen::take(qmgr).await?, &qmgr.store().volume.ecbs);
    let (taken_ms, expected_blocks) =
        (ecbs.wall_ms().into(), expected_blocks(&frozen.objects).into());
    let header = Keypoint { taken_ms, expected_blocks, ..ctka.to_keypoint() };
    let (mut writer, mut count) = (BackupWriter::new(&header, ecbs.platform().nonce()), 0);
    for Object { id, definition, .. } in &frozen.objects {
        writer.begin(LogRecord::for_object(RecordKind::Define, *id, definition.len()));
        writer.append(definition);
        hand_on(&mut writer, &mut sink).await?;
    }
    for object in &frozen.objects {
        for anchor in &object.lanes {
            let tree = object.tree(anchor);
            let mut messages = frozen.messages(&tree, anchor, 0);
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
    drop(frozen);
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
    sink: &mut impl AsyncFnMut(&[u8]) -> Result<(), ToolError>,
) -> Result<(), ToolError> {
    if writer.output.len() >= PART_BYTES {
        sink(&writer.output).await?;
        writer.output.clear();
    }
    Ok(())
}
