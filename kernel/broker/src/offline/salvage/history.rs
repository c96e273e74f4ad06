//! What the whole blocks of the ring say, from the oldest on, however many lie bad between them.
//!
//! Nothing is taken away on the word of a batch that may never have been confirmed. A batch counts
//! as confirmed if its last flush is whole, or if the same IPL went on to write another.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_queues::Entry;
use highbar_store::layout::definition::Definition;
use highbar_store::layout::geometry::Geometry;
use highbar_store::layout::log::{LogBlock, LogMark};
use highbar_store::layout::{self, LaneId, LaneKey, ObjectId};

use super::knowledge::{Blocks, Knowledge};
use super::source::Source;
use crate::offline::stream::Scanner;
use crate::offline::{Progress, Watcher};

/// A lane's landmarks are about this far apart, which bounds the search for one of its puts.
const LANDMARK_BLOCKS: u64 = 256;

/// The blocks from `from` on, in order. Each is checked again, as the device may be failing.
pub fn blocks_from(
    source: &Source,
    log: Vec<Blocks>,
    from: u64,
) -> impl Iterator<Item = (u64, Frame)> {
    log.into_iter().flat_map(move |Blocks { positions, first_record }| {
        let record_of = |position: u64| first_record + position.saturating_sub(positions.start);
        source.read(record_of(from)..record_of(positions.end)).filter_map(move |(record, frame)| {
            let position = positions.start + (record - first_record);
            LogBlock::check(&frame, source.volume.id, position).ok()?;
            Some((position, frame))
        })
    })
}

enum Change {
    Remove(LaneKey, Range<u64>),
    Clear { id: ObjectId, below_stamp: u64 },
    Define { id: ObjectId, definition: Definition, is_after_cut: bool },
    Delete(ObjectId),
}

#[derive(Default)]
struct History {
    /// The root's, if there is one.
    cut: Option<u64>,
    /// Every block before this is known to have been flushed.
    flushed_end: u64,
    reached: Option<LogMark>,
    gaps: Vec<Range<u64>>,
    /// Whether no block is missing since one that began a flush.
    flush_is_whole: bool,
    /// The nonce of the block just read, if that ended a batch.
    ended_batch: Option<u64>,
    next_stamp: u64,
    unconfirmed: Vec<Change>,
    unconfirmed_puts: BTreeMap<LaneKey, Range<u64>>,
}

pub fn read_log(source: &Source, known: &mut Knowledge, watcher: Watcher<'_>) {
    let marks = source.root.as_ref().map(|root| (root.cut, root.ipl_start));
    let confirmed_end = marks.map_or(0, |(cut, start)| cut.position.max(start.position).get());
    let cut = marks.map(|(cut, _)| cut.position.get());
    let mut history = History { cut, flushed_end: confirmed_end, ..History::default() };
    let total = known.log.iter().map(|blocks| blocks.positions.end - blocks.positions.start).sum();
    let (mut scanner, geometry) = (Scanner::default(), source.volume.geometry);
    for (done, (position, frame)) in (1..).zip(blocks_from(source, known.log.clone(), 0)) {
        let block: &LogBlock = layout::view(&frame);
        history.begin_block(block, known);
        scanner.push(&frame);
        while let Some(entry) = scanner.next_entry().transpose() {
            match entry {
                Ok((position, entry)) => history.learn(position, entry, geometry, known),
                Err(_) => history.add_gap(position..position + 1),
            }
        }
        if position < confirmed_end || block.ends_batch() && history.flush_is_whole {
            history.flushed_end = history.flushed_end.max(position + 1);
            history.confirm(known);
        }
        watcher(Progress { stage: "log", done, total });
    }
    let end = history.reached_position().max(cut).map(|end| end.max(history.flushed_end));
    known.ends_in_bad_block = end.is_some_and(|end| source.is_bad_block(end));
    history.finish(known);
}

impl History {
    fn begin_block(&mut self, block: &LogBlock, known: &mut Knowledge) {
        let position = block.follows.position.get();
        if self.ended_batch == Some(block.ipl_nonce.get()) {
            self.confirm(known);
        }
        if self.reached != Some(block.follows) {
            self.flush_is_whole = false;
            self.add_gap(self.reached_position().unwrap_or(position)..position);
        }
        self.flush_is_whole |= block.unflushed_before == 0;
        self.flushed_end = self.flushed_end.max(block.durable_position());
        self.ended_batch = block.ends_batch().then_some(block.ipl_nonce.get());
        self.reached = Some(block.mark_after());
    }

    fn reached_position(&self) -> Option<u64> {
        self.reached.map(|mark| mark.position.get()).or(self.cut)
    }

    fn add_gap(&mut self, gap: Range<u64>) {
        if !gap.is_empty() && self.gaps.last() != Some(&gap) {
            self.gaps.push(gap);
        }
    }

    fn learn(
        &mut self,
        position: u64,
        entry: Entry<'_>,
        geometry: Geometry,
        known: &mut Knowledge,
    ) {
        let is_after_cut = self.cut.is_some_and(|cut| position >= cut);
        match entry {
            Entry::Put { key, number, header, .. } if key.lane.is_persistent() => {
                known.lane(key).logged.insert(number..number + 1);
                self.learn_puts(position, key, number..number + 1, header.stamp.get(), known);
            }
            Entry::Filed { key, numbers, puts, runs } => {
                known.lane(key).learn_direct_runs(&runs, geometry, false);
                self.learn_puts(position, key, numbers, puts.last_stamp.get(), known);
            }
            Entry::Put { .. } | Entry::Unswept { .. } | Entry::Offered { .. } | Entry::Mark(_) => {}
            Entry::Remove { key, numbers, .. } => {
                self.unconfirmed.push(Change::Remove(key, numbers))
            }
            Entry::Backout { key, numbers, count } => known.lane(key).back_out(numbers, count),
            Entry::Define { id, definition } => {
                self.unconfirmed.push(Change::Define { id, definition, is_after_cut });
            }
            Entry::Delete { id } => self.unconfirmed.push(Change::Delete(id)),
            Entry::Clear { id, next_stamp } => {
                let [first, last] = [LaneId::new(0, true), LaneId::unsorted(true)]
                    .map(|lane| LaneKey { queue: id, lane });
                for (key, lane) in known.lanes.range(first..=last) {
                    let checkpointed_end = if is_after_cut { lane.checkpointed_end } else { 0 };
                    let end = lane.logged_end.max(checkpointed_end);
                    self.unconfirmed.push(Change::Remove(*key, 0..end));
                }
                let below_stamp = self.next_stamp.max(next_stamp);
                self.unconfirmed.push(Change::Clear { id, below_stamp });
            }
        }
    }

    fn learn_puts(
        &mut self,
        position: u64,
        key: LaneKey,
        numbers: Range<u64>,
        last_stamp: u64,
        known: &mut Knowledge,
    ) {
        let (lane, gap_end) = (known.lane(key), self.gaps.last().map_or(0, |gap| gap.end));
        let is_far = |last: u64| last < gap_end || last + LANDMARK_BLOCKS <= position;
        if lane.landmarks.last().is_none_or(|(_, last)| is_far(*last)) {
            lane.landmarks.push((numbers.start, position));
        }
        lane.logged_end = lane.logged_end.max(numbers.end);
        lane.end = lane.end.max(numbers.end);
        self.unconfirmed_puts.entry(key).or_insert(numbers.clone()).end = numbers.end;
        self.next_stamp = self.next_stamp.max(last_stamp + 1);
    }

    fn confirm(&mut self, known: &mut Knowledge) {
        self.unconfirmed_puts.clear();
        for change in self.unconfirmed.drain(..) {
            match change {
                Change::Remove(key, numbers) => known.lane(key).remove(numbers),
                Change::Clear { id, below_stamp } => {
                    known.objects.entry(id).or_default().cleared_stamp = below_stamp;
                }
                Change::Define { id, definition, is_after_cut } => {
                    let object = known.objects.entry(id).or_default();
                    if is_after_cut || !object.is_checkpointed {
                        object.definition = Some(definition);
                    }
                }
                Change::Delete(id) => known.objects.entry(id).or_default().is_deleted = true,
            }
        }
    }

    fn finish(mut self, known: &mut Knowledge) {
        self.add_gap(self.reached_position().unwrap_or(0)..self.flushed_end);
        for gap in self.gaps.iter().filter(|gap| gap.start < self.flushed_end) {
            known.unbroken_from = gap.end;
            let first = gap.start.max(self.cut.unwrap_or(0));
            if first < gap.end {
                known.lacks_recent_log = true;
                known.note(format!(
                    "log blocks {first} to {} are lost, and with them any puts, gets and commands \
                     that only they held",
                    gap.end - 1,
                ));
            }
        }
        let is_unfinished = !(self.unconfirmed.is_empty() && self.unconfirmed_puts.is_empty());
        if is_unfinished || known.ends_in_bad_block {
            let text = "the log's last batch is torn or damaged: its whole puts are kept, and its \
                        gets are undone";
            known.note(text.into());
        }
        for (key, numbers) in self.unconfirmed_puts {
            known.lane(key).in_doubt.insert(numbers);
        }
        for change in self.unconfirmed {
            match change {
                Change::Remove(key, numbers) => known.lane(key).in_doubt.insert(numbers),
                Change::Define { id, definition, .. } => {
                    known.objects.entry(id).or_default().definition.get_or_insert(definition);
                }
                Change::Clear { .. } | Change::Delete(_) => {}
            }
        }
    }
}
