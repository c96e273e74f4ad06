//! The messages themselves: each lane's pages in order, then what only the log has.
//!
//! A message whose page is damaged is taken from the ring, if that has not yet written over it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;

use highbar_queues::Entry;
use highbar_store::layout::page::{Format, MESSAGE_HEADER_BYTES, MessageHeader, Page};
use highbar_store::layout::{LaneKey, ObjectId, Position};
use highbar_store::walk::{Assembly, pieces};

use super::SalvagedQueue;
use super::history::blocks_from;
use super::knowledge::{Knowledge, KnownLane, Pages};
use super::source::Source;
use crate::offline::loader::Loader;
use crate::offline::stream::Scanner;
use crate::offline::{Progress, ToolError, Watcher};

const LOST_STRETCHES_LISTED_MAX: usize = 20;

struct Copier<'a> {
    source: &'a Source,
    known: &'a Knowledge,
    loader: &'a mut Loader,
    watcher: Watcher<'a>,
    progress: Progress,
    /// Of each lane, the number below which every message is copied, gone or lost.
    reached: BTreeMap<LaneKey, u64>,
    queues: BTreeMap<ObjectId, SalvagedQueue>,
}

pub fn copy_messages(
    source: &Source,
    known: &Knowledge,
    loader: &mut Loader,
    watcher: Watcher<'_>,
) -> Result<Vec<SalvagedQueue>, ToolError> {
    let pages = known.lanes.values().flat_map(|lane| &lane.pages);
    let total = pages.map(|pages| pages.records.end - pages.records.start).sum();
    let queues = known.objects.iter().filter_map(|(id, object)| {
        let name = object.definition.as_ref()?.name.clone();
        Some((*id, SalvagedQueue { name, ..SalvagedQueue::default() }))
    });
    let mut copier = Copier {
        source,
        known,
        loader,
        watcher,
        progress: Progress { stage: "queues", done: 0, total },
        reached: known.lanes.keys().map(|key| (*key, 0)).collect(),
        queues: queues.collect(),
    };
    for (key, lane) in &known.lanes {
        copier.copy_pages(*key, lane)?;
    }
    let starts = known.lanes.keys().filter_map(|key| copier.search_start(*key, u64::MAX));
    if let Some(start) = starts.min() {
        copier.copy_logged(start, None)?;
    }
    for (key, lane) in &known.lanes {
        copier.advance(*key, lane.end);
    }
    let mut queues: Vec<_> = copier.queues.into_values().collect();
    queues.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Ok(queues)
}

impl Copier<'_> {
    fn copy_pages(&mut self, key: LaneKey, lane: &KnownLane) -> Result<(), ToolError> {
        let (source, mut from) = (self.source, Position::default());
        let (mut assembly, mut message) = (Assembly::default(), Vec::new());
        // Each with where its unread pages start, and their first record.
        let heads = lane.pages.iter().enumerate();
        let mut unread = BTreeSet::from_iter(
            heads.map(|(index, it)| (it.positions.start, index, it.records.start)),
        );
        while let Some((start, index, first)) = unread.pop_first() {
            let Pages { positions, records, ipl_tag, .. } = &lane.pages[index];
            let records = first..records.end;
            let done = self.progress.done;
            self.progress.done += records.end - records.start;
            from = from.max(Position::start_of(lane.gone.skip(from.max(start).number)));
            if from >= positions.end {
                continue;
            }
            for (record, frame) in source.read(records.clone()) {
                (self.watcher)(Progress { done: done + record - records.start, ..self.progress });
                // An old entry's records may have been used again.
                let page = Page::check(&frame, source.volume.id, key, *ipl_tag).ok();
                let is_within =
                    |it: &Page| positions.start <= it.start() && it.end() <= positions.end;
                let Some(page) = page.filter(is_within) else { continue };
                // What the gap held may have been compacted into other pages.
                if from < page.start() && unread.first().is_some_and(|it| it.0 < page.start()) {
                    unread.insert((page.start(), index, record));
                    self.progress.done -= records.end - record;
                    break;
                }
                for (at, bytes) in pieces(page, from).filter(|it| !lane.gone.contains(it.0.number))
                {
                    let Some(header) = assembly.add(at, bytes) else { continue };
                    message.truncate(at.offset as usize);
                    message.extend_from_slice(bytes);
                    if assembly.is_between_messages() {
                        if let Some(start) = self.search_start(key, at.number) {
                            self.copy_logged(start, Some((key, at.number)))?;
                        }
                        let body = [&message[MESSAGE_HEADER_BYTES..]].into_iter();
                        self.copy(key, at.number, header, body)?;
                    }
                }
                from = from.max(page.end());
            }
        }
        Ok(())
    }

    /// Where in the log to look for the lane's next messages below `end`, if it may have any.
    fn search_start(&self, key: LaneKey, end: u64) -> Option<u64> {
        let lane = &self.known.lanes[&key];
        let next = lane.gone.skip(self.reached[&key]).max(lane.landmarks.first()?.0);
        let passed = || lane.landmarks.iter().take_while(|(number, _)| *number <= next).last();
        (next < end.min(lane.logged_end)).then(passed)?.map(|(_, position)| *position)
    }

    /// Copies the puts from `start` on: all of them, or those of one lane below a number.
    fn copy_logged(&mut self, start: u64, only: Option<(LaneKey, u64)>) -> Result<(), ToolError> {
        let (known, mut scanner) = (self.known, Scanner::default());
        let total = known.log.last().map_or(0, |blocks| blocks.positions.end - start);
        for (position, frame) in blocks_from(self.source, known.log.clone(), start) {
            scanner.push(&frame);
            while let Some(entry) = scanner.next_entry().transpose() {
                let Ok((_, Entry::Put { key, number, header, body })) = entry else { continue };
                match only {
                    None => self.copy(key, number, header, body)?,
                    Some((wanted, end)) if key == wanted => {
                        if number < end {
                            self.copy(key, number, header, body)?;
                        }
                        if number + 1 >= end.min(known.lanes[&key].logged_end) {
                            return Ok(());
                        }
                    }
                    Some(_) => {}
                }
            }
            if only.is_none() {
                (self.watcher)(Progress { stage: "replay", done: position + 1 - start, total });
            }
        }
        Ok(())
    }

    /// Copies a message unless it is gone, or its lane is already past it.
    fn copy<'b>(
        &mut self,
        key: LaneKey,
        number: u64,
        header: MessageHeader,
        body: impl Iterator<Item = &'b [u8]>,
    ) -> Result<(), ToolError> {
        let known = self.known;
        let Some(lane) = known.lanes.get(&key) else { return Ok(()) };
        if number < self.reached[&key] || lane.gone.contains(number) {
            return Ok(());
        }
        let is_filler = header.format == Format::FILLER;
        let is_cleared = !is_filler && header.stamp < known.objects[&key.queue].cleared_stamp;
        // Whatever is missing before a cleared message was cleared with it.
        if !is_cleared {
            self.advance(key, number);
        }
        if !is_cleared && !is_filler {
            let backout_count = lane.backout_counts.get(&number).copied().unwrap_or(0);
            self.loader.put(key, header, body, backout_count)?;
            let queue = self.queues.entry(key.queue).or_default();
            queue.recovered += 1;
            queue.doubtful += u64::from(!is_certain(known, lane, number));
        }
        self.reached.insert(key, number + 1);
        Ok(())
    }

    /// Counts as lost whatever is not gone between the last message copied and `end`.
    fn advance(&mut self, key: LaneKey, end: u64) {
        let (gone, queue) =
            (&self.known.lanes[&key].gone, self.queues.entry(key.queue).or_default());
        let mut start = gone.skip(self.reached[&key]);
        while start < end {
            let next_gone = gone.overlapping(&(start..end)).next();
            let lost: Range<u64> = start..next_gone.map_or(end, |gone| gone.start);
            queue.lost += lost.end - lost.start;
            start = gone.skip(lost.end);
            if queue.lost_numbers.len() < LOST_STRETCHES_LISTED_MAX {
                queue.lost_numbers.push((key.lane.priority(), lost));
            }
        }
    }
}

/// Whether its put was confirmed, and any get of it would have been seen.
fn is_certain(known: &Knowledge, lane: &KnownLane, number: u64) -> bool {
    let since_cut = lane.accounted.contains(number) && !known.lacks_recent_log;
    let first_unbroken = lane.landmarks.partition_point(|(_, at)| *at < known.unbroken_from);
    let since_put = lane.landmarks.get(first_unbroken).is_some_and(|(first, _)| *first <= number);
    (since_cut || since_put) && !lane.in_doubt.contains(number)
}
