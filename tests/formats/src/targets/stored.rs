//! Records and log blocks, with their checksums put right so that the decoders behind are reached.

use highbar_kernel::ctka::Ctka;
use highbar_kernel::layout::fixed::Root;
use highbar_kernel::layout::geometry::{CTKA_RECORDS, ROOT_RECORDS};
use highbar_kernel::layout::log::{BlockFlags, LogBlock, LogMark};
use highbar_kernel::layout::{self, HEADER_BYTES, PAYLOAD_BYTES, RECORD_BYTES, Record, RecordId};
use highbar_kernel::offline::{describe_record, dump_map};

use crate::{Image, Rig, golden, restore};

const EDITS_MAX: usize = 8;
/// Larger volumes are valid, and only slow.
const VOLUME_BYTES_MAX: u64 = 16 << 20;

/// The input is edits to a golden volume: a record, an offset (2 bytes) and a byte to XOR in. An odd
/// byte at the end chooses the deep volume, which has the records that format 1 lacks.
/// Every tool and an IPL cope; what verify calls whole starts; and what salvage writes is whole.
pub fn volume(edits: &[u8]) -> bool {
    let mut image = if edits.len().is_multiple_of(2) { golden::volume() } else { deep_volume() };
    let records: Vec<u64> = image.0.keys().copied().collect();
    for &[record, high, low, bits] in edits.as_chunks().0.iter().take(EDITS_MAX) {
        let record = records[usize::from(record) % records.len()];
        // Most of a record's fields are near its start.
        let span = if high < 0xF0 { 512 } else { RECORD_BYTES - 8 };
        let offset = 8 + usize::from(u16::from_be_bytes([high, low])) % span;
        image.forge(record, |bytes| bytes[offset] ^= bits);
        assert!(!describe_record(&image.0[&record], None).concat().contains(char::is_control));
    }
    if !is_small(&image) {
        return false;
    }
    let _ = dump_map(image.mount());
    let is_whole = image.verify().is_ok_and(|report| report.is_whole());
    match Rig::ipl(image.mount()) {
        Ok(rig) => {
            let _ = rig.back_up();
            rig.drain();
            let _ = rig.run(rig.qmgr().checkpoint());
        }
        Err(cause) => assert!(!is_whole || cause.starts_with("CTKA"), "{cause}"),
    }
    if let Ok((_, salvaged)) = image.salvage() {
        assert_eq!(salvaged.verify().unwrap().findings, []);
    }
    is_whole
}

/// Without what nothing reads: zeros, which have no checksum to forge, and the log before the cut.
fn deep_volume() -> Image {
    let mut image = golden::deep_volume();
    image.0.retain(|_, it| layout::header(it).id != RecordId::LOG && **it != [0; RECORD_BYTES]);
    image
}

fn is_small(image: &Image) -> bool {
    let root: &Root = layout::view(&image.0[&ROOT_RECORDS[0]]);
    let is_small = |ctka: Ctka| {
        ctka.volume_bytes.is_some_and(|bytes| bytes <= VOLUME_BYTES_MAX)
            && ctka.mqm_bytes <= VOLUME_BYTES_MAX
            && ctka.fields().all(|(key, _)| !key.contains('.'))
            && ctka.swb_count < 1 << 16
    };
    root.pool_records <= VOLUME_BYTES_MAX / RECORD_BYTES as u64
        && Ctka::from_keypoint(layout::view(&image.0[&CTKA_RECORDS[0]])).ok().is_none_or(is_small)
}

pub fn edits() -> Vec<Vec<u8>> {
    let edit = |record| vec![record, 0, 63, 1, record, 0, 90, 0];
    let (records, deep) = (0..golden::volume().0.len() as u8, deep_volume());

    let rare = (0..=u8::MAX)
        .zip(deep.0.values())
        .filter(|(_, it)| layout::header(it).id != RecordId::PAGE);
    records.map(edit).chain(rare.map(|(record, _)| [edit(record), vec![0]].concat())).collect()
}

/// The input is log records. They are restored from a backup file, and replayed from a log block.
pub fn backup(stream: &[u8]) -> bool {
    let mut file = golden::BACKUP[..RECORD_BYTES].to_vec();
    let header = *layout::header(&golden::BACKUP.as_chunks().0[0]);
    let mut follows = LogMark { position: 0.into(), checksum: header.checksum };
    let mut payloads = stream.chunks(PAYLOAD_BYTES).peekable();
    while let Some(payload) = payloads.next() {
        let mut record = [0; RECORD_BYTES];
        fill(&mut record, payload, payloads.peek().is_none());
        layout::view_mut::<LogBlock>(&mut record).follows = follows;
        layout::seal(&mut record, RecordId::LOG, header.origin.get());
        follows = layout::view::<LogBlock>(&record).mark_after();
        assert!(!describe_record(&record, None).concat().contains(char::is_control));
        file.extend(record);
    }
    let mut volume = golden::volume();
    let last_block = *volume.records_of(RecordId::LOG).last().unwrap();
    volume
        .forge(last_block, |record| fill(record, &stream[..stream.len().min(PAYLOAD_BYTES)], true));
    Rig::ipl(volume.mount()).ok().inspect(|rig| drop(rig.drain()));

    let restored = restore(&file);
    restored.inspect(|image| assert_eq!(image.verify().unwrap().findings, [])).is_ok()
}

fn fill(record: &mut Record, payload: &[u8], is_last: bool) {
    record[HEADER_BYTES..][..payload.len()].copy_from_slice(payload);
    let block: &mut LogBlock = layout::view_mut(record);
    block.used_bytes = (payload.len() as u16).into();
    block.flags = if is_last { BlockFlags::ENDS_BATCH.bits() } else { 0 }.into();
}

pub fn streams() -> Vec<Vec<u8>> {
    let payload = |record: &Record| {
        record[HEADER_BYTES..][..layout::view::<LogBlock>(record).used_bytes.get().into()].to_vec()
    };
    let volume = golden::volume();
    let blocks = volume.records_of(RecordId::LOG).into_iter().map(|at| payload(&volume.0[&at]));
    let whole = golden::BACKUP.as_chunks().0[1..].iter().flat_map(payload).collect();
    blocks.filter(|block| block.len() < 1024).chain([whole]).collect()
}
