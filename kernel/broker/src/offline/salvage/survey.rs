//! One pass over the volume, which takes note of every whole record that is its own.

use alloc::collections::BTreeMap;

use highbar_store::Expected;
use highbar_store::layout::geometry::Geometry;
use highbar_store::layout::index::{IndexEntry, IndexNode};
use highbar_store::layout::log::LogBlock;
use highbar_store::layout::packed_qccr::{self, PackedQccr, Unpacker};
use highbar_store::layout::page::Page;
use highbar_store::layout::{self, COUNT_MAX, LaneId, LaneKey, ObjectId, Record, RecordId};
use zerocopy::FromZeros;

use super::knowledge::{Blocks, Knowledge, Pages};
use super::source::Source;
use crate::offline::{Progress, Watcher, block_on};

pub fn read_every_record(source: &Source, known: &mut Knowledge, watcher: Watcher<'_>) {
    let (id, geometry) = (source.volume.id, source.volume.geometry);
    let (mut group, mut owned, mut orphans) = (None, None, Orphans::default());
    block_on(&source.volume.ecbs, follow_indexes(source, known));
    let ring = source.root.as_ref().map_or(0..0, |root| root.log_extent());
    let latest_tag = source.root.as_ref().map(|root| root.ipl_tag).filter(|tag| *tag != 0);
    let log_file = source.log_file_records.clone();
    let total = source.records + (log_file.end - log_file.start);
    for (done, (record, frame)) in
        (1..).zip(source.read(0..source.records).chain(source.read(log_file)))
    {
        watcher(Progress { stage: "survey", done, total });
        let header = layout::header(&frame);
        if header.origin != id || layout::check_whole(&frame).is_err() {
            continue;
        }
        if header.id == RecordId::LOG {
            learn_block(source, known, record, &frame);
        }
        if source.log_file_records.contains(&record) {
            continue;
        }
        let ordinal = geometry.pool_records(record);
        let (its_group, bit) = geometry.group_and_bit(ordinal);
        if group.replace(its_group) != group {
            owned = source.owned_in(its_group);
        }
        // The ring may still have what its records held before the log was moved there.
        let is_in_ring = ring.contains(&ordinal);
        let is_owned = owned.as_ref().map(|bits| bits.get(bit) && !is_in_ring);
        match header.id {
            RecordId::QCCR if !known.lost_ids.is_empty() => orphans.consider(&frame, known),
            RecordId::INDEX if is_owned != Some(false) => {
                learn_node(known, &frame, geometry, is_owned == Some(true));
            }
            // A free page was consumed or replaced, or the log has its messages or points to it.
            RecordId::PAGE if is_owned != Some(false) => {
                learn_page(known, record, &frame, is_owned == Some(true));
            }
            RecordId::PAGE if Some(Page(&frame).header().ipl_tag) == latest_tag => {
                known.unowned_pages.insert(record..record + 1);
            }
            _ => {}
        }
    }
    orphans.latest.values().for_each(|qccr| known.learn_qccr(&qccr.1, geometry, false));
    block_on(&source.volume.ecbs, follow_indexes(source, known));
    known.log.sort_unstable_by_key(|blocks| (blocks.positions.start, blocks.first_record));
    let mut reached = 0;
    known.log.retain_mut(|Blocks { positions, first_record }| {
        let repeated = u64::saturating_sub(reached, positions.start);
        (positions.start, *first_record) = (positions.start + repeated, *first_record + repeated);
        reached = reached.max(positions.end);
        positions.start < positions.end
    });
}

/// QCCRs that no root leads to. Only an object's latest counts: before a resync, its ID may have
/// been another's.
#[derive(Default)]
struct Orphans {
    unpacker: Unpacker,
    /// Each with its generation and, as format 1 has none, how much had been put and got.
    latest: BTreeMap<ObjectId, ((u64, u64), PackedQccr)>,
}

impl Orphans {
    fn consider(&mut self, record: &Record, known: &Knowledge) {
        for qccr in self.unpacker.decode(record).unwrap_or_default() {
            let activity = qccr.lanes.anchors().map(|it| 2 * it.end.get() - it.depth.get()).sum();
            let age = (packed_qccr::generation(record), activity);
            let is_orphan = known.lost_ids.contains(qccr.object.0)
                && known.objects.get(&qccr.object).is_none_or(|it| !it.is_checkpointed);
            if is_orphan && self.latest.get(&qccr.object).is_none_or(|(other, _)| *other < age) {
                self.latest.insert(qccr.object, (age, qccr));
            }
        }
    }
}

fn lane_key(queue: u64, lane: u8) -> Option<LaneKey> {
    let lane = LaneId::from_byte(lane).ok().filter(|lane| lane.is_persistent())?;
    Some(LaneKey { queue: ObjectId(queue), lane })
}

/// Only a checkpoint's index shows what is removed: one that a 31-bit sweep wrote leaves out
/// whatever was in SWBs. So a node counts if a QCCR leads to it, or if the root owns it.
async fn follow_indexes(source: &Source, known: &mut Knowledge) {
    let volume = &source.volume;
    while let Some((key, node, is_live)) = known.unread_nodes.pop() {
        let checksum = node.checksum.get();
        let expected = Expected { id: RecordId::INDEX, origin: volume.id, checksum };
        for address in [node.address, node.duplicate] {
            let record = volume.geometry.pool_record(address.ordinal());
            if let Ok(frame) = volume.read_copy(record, expected).await
                && let Ok(entries) = IndexNode::children(&frame, &node)
            {
                known.lane(key).learn_entries(node.start.get()..node.end.get(), entries, is_live);
                known.lane(key).learn_direct_runs(entries, volume.geometry, is_live);
                let nodes = entries.iter().filter(|entry| !entry.is_run());
                known.unread_nodes.extend(nodes.map(|node| (key, *node, is_live)));
                break;
            }
        }
    }
}

fn learn_node(
    known: &mut Knowledge,
    frame: &Record,
    geometry: Geometry,
    is_owned: bool,
) -> Option<()> {
    let node: &IndexNode = layout::view(frame);
    let entries = node.entries.get(..node.entry_count.get().into())?;
    let (start, end) = (entries.first()?.start, entries.last()?.end);
    let parent = IndexEntry { start, end, level: node.level, ..IndexEntry::new_zeroed() };
    let entries = IndexNode::children(frame, &parent).ok()?;
    let key = lane_key(node.queue.get(), node.lane)?;
    // One that a disk has put in the wrong place may be a sweep's, whose gaps are not removals.
    let is_owned = is_owned && known.lacks_index_for(key, start.get().numbers_until(end.get()));
    let lane = known.lane(key);
    lane.learn_direct_runs(entries, geometry, is_owned);
    if is_owned {
        lane.learn_entries(start.get()..end.get(), entries, true);
    }
    Some(())
}

/// A lost log block may be all that pointed to megabytes of whole pages. Those of earlier IPLs are
/// left alone, as some were never committed and are known to be absent.
pub fn read_unowned_pages(source: &Source, known: &mut Knowledge) {
    for records in core::mem::take(&mut known.unowned_pages).overlapping(&(0..source.records)) {
        for (record, frame) in source.read(records) {
            if layout::check(&frame, RecordId::PAGE, source.volume.id).is_ok() {
                learn_page(known, record, &frame, false);
            }
        }
    }
    // Nothing shows that those after the log's last were committed.
    for lane in known.lanes.values_mut() {
        let known_end = lane.logged_end.max(lane.checkpointed_end);
        if known_end < lane.end {
            lane.in_doubt.insert(known_end..lane.end);
        }
    }
}

fn learn_page(known: &mut Knowledge, record: u64, frame: &Record, is_live: bool) -> Option<()> {
    let page = Page(frame).check_contents().ok()?;
    let lane = known.lane(lane_key(page.header().queue.get(), page.header().lane)?);
    lane.end = lane.end.max(page.end().next_start());
    if is_live {
        lane.checkpointed_end = lane.checkpointed_end.max(page.end().next_start());
    }
    let ipl_tag = page.header().ipl_tag.get();
    let is_unvouched = ipl_tag != 0;
    match lane.pages.last_mut() {
        // The entry's word counts, and the page's own does not.
        _ if is_unvouched && lane.indexed_records.contains(record) => {}
        Some(last)
            if (last.positions.end, last.records.end) == (page.start(), record)
                && (last.ipl_tag, last.is_unvouched) == (ipl_tag, is_unvouched) =>
        {
            (last.positions.end, last.records.end) = (page.end(), record + 1);
        }
        _ => {
            let (positions, records) = (page.start()..page.end(), record..record + 1);
            lane.pages.push(Pages { positions, records, ipl_tag, is_unvouched });
        }
    }
    Some(())
}

fn learn_block(source: &Source, known: &mut Knowledge, record: u64, frame: &Record) {
    let block: &LogBlock = layout::view(frame);
    let position = block.follows.position.get();
    // As at restart, the root disowns what an earlier IPL left unfinished.
    let is_current = source.root.as_ref().is_none_or(|root| {
        let place = root.locate_block(source.volume.geometry, position);
        let is_in_place = place.is_some_and(|(place, _)| place == record);
        let is_owned = block.ipl_nonce == root.ipl_nonce
            || is_in_place && position < root.ipl_start.position.get();
        is_owned && position >= root.history_start.get()
    });
    let is_possible =
        position < COUNT_MAX && LogBlock::check(frame, source.volume.id, position).is_ok();
    match known.log.last_mut() {
        _ if !(is_current && is_possible) => {}
        Some(Blocks { positions, first_record })
            if positions.end == position
                && *first_record + position - positions.start == record =>
        {
            positions.end += 1;
        }
        _ => known.log.push(Blocks { positions: position..position + 1, first_record: record }),
    }
}
