//! What the records that salvage has read say about each object and lane.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_store::layout::definition::is_name;
use highbar_store::layout::definition::{Definition, Kind};
use highbar_store::layout::geometry::Geometry;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::packed_qccr::PackedQccr;
use highbar_store::layout::{LaneKey, ObjectId, Position};
use highbar_store::memory::RangeSet;

const NOTES_MAX: usize = 1000;

#[derive(Default)]
pub struct Knowledge {
    pub objects: BTreeMap<ObjectId, Object>,
    pub lanes: BTreeMap<LaneKey, KnownLane>,
    /// In order of position, once the survey is over.
    pub log: Vec<Blocks>,
    /// The tops of indexes that have yet to be read, and whether the root reaches them.
    pub unread_nodes: Vec<(LaneKey, IndexEntry, bool)>,
    /// No object below this ID exists without a QCCR, unless it is among `lost_ids`.
    pub catalog_end: u64,
    /// Those whose QCCRs may be lost. Any that no root reaches is then the best that there is.
    pub lost_ids: RangeSet,
    /// Every block from here to the end of the log is whole.
    pub unbroken_from: u64,
    /// Whether a block that an IPL would replay is lost.
    pub lacks_recent_log: bool,
    /// Whether the block after the last whole one is bad, and not merely old or blank.
    pub ends_in_bad_block: bool,
    /// Pages that the latest IPL filed directly, and that the root does not own.
    pub unowned_pages: RangeSet,
    pub notes: Vec<String>,
    pub notes_left_out: u64,
}

#[derive(Default)]
pub struct Object {
    pub definition: Option<Definition>,
    /// The root names its QCCR, and that is whole.
    pub is_checkpointed: bool,
    pub is_deleted: bool,
    /// Every message with a lower stamp has been cleared.
    pub cleared_stamp: u64,
}

#[derive(Default)]
pub struct KnownLane {
    /// After the highest number that anything names.
    pub end: u64,
    /// After the highest that is known to have been put before the root's cut.
    pub checkpointed_end: u64,
    pub gone: RangeSet,
    /// Those whose state at the cut is known.
    pub accounted: RangeSet,
    /// Those that the log's unfinished last batch puts or removes.
    pub in_doubt: RangeSet,
    pub backout_counts: BTreeMap<u64, u64>,
    pub pages: Vec<Pages>,
    /// Some of its puts in the log, as number and position: the first, and the first after a gap.
    pub landmarks: Vec<(u64, u64)>,
    pub logged_end: u64,
    /// Those whose bodies are in the log.
    pub logged: RangeSet,
    /// The records that the root's own index points to.
    pub indexed_records: RangeSet,
}

/// Adjacent records that hold adjacent bytes of a lane.
pub struct Pages {
    pub positions: Range<Position>,
    pub records: Range<u64>,
    pub ipl_tag: u32,
    /// They were filed directly, and were not found through an entry.
    pub is_unvouched: bool,
}

/// Adjacent records that hold consecutive log blocks.
#[derive(Clone)]
pub struct Blocks {
    pub positions: Range<u64>,
    pub first_record: u64,
}

impl KnownLane {
    pub fn remove(&mut self, numbers: Range<u64>) {
        if !numbers.is_empty() {
            self.backout_counts.extract_if(numbers.clone(), |_, _| true).for_each(drop);
            self.end = self.end.max(numbers.end);
            self.gone.insert(numbers);
        }
    }

    pub fn back_out(&mut self, numbers: Range<u64>, count: u64) {
        for number in numbers.filter(|number| !self.gone.contains(*number)) {
            let known = self.backout_counts.entry(number).or_default();
            *known = count.max(*known);
        }
    }

    /// Entries that are all there is in `span`. Whatever has a byte between them is gone.
    pub fn learn_entries(&mut self, span: Range<Position>, entries: &[IndexEntry], is_live: bool) {
        let mut reached = span.start;
        for entry in entries {
            self.learn_gap(reached..entry.start.get());
            reached = entry.end.get();
            if entry.is_run() {
                for (bit, number) in (0..).zip(entry.numbers()) {
                    if entry.removed.get(bit) {
                        self.remove(number..number + 1);
                    }
                }
            }
        }
        self.learn_gap(reached..span.end);
        self.end = self.end.max(span.end.next_start());
        if is_live && entries.iter().all(IndexEntry::is_run) {
            self.accounted.insert(span.start.numbers_until(span.end));
        }
    }

    /// A directly filed page may never have been committed. An entry that points to it was.
    pub fn learn_direct_runs(&mut self, entries: &[IndexEntry], geometry: Geometry, is_live: bool) {
        for run in entries.iter().filter(|entry| entry.is_run()) {
            let first = geometry.pool_record(run.address.ordinal());
            let (records, ipl_tag) =
                (first..first + u64::from(run.record_count.get()), run.ipl_tag);
            if is_live {
                self.indexed_records.insert(records.clone());
            }
            if ipl_tag != 0 {
                let (positions, ipl_tag) = (run.start.get()..run.end.get(), ipl_tag.get());
                self.end = self.end.max(positions.end.next_start());
                self.pages.push(Pages { positions, records, ipl_tag, is_unvouched: false });
            }
        }
    }

    /// Puts the pages in order of position. Directly filed ones end where the log, a checkpoint or
    /// a later IPL has something else: from there on they were never committed.
    pub fn settle_pages(&mut self) {
        self.pages.sort_unstable_by_key(|pages| pages.ipl_tag.wrapping_neg());
        let mut later = self.logged.clone();
        for of_one_ipl in self.pages.chunk_by_mut(|one, other| one.ipl_tag == other.ipl_tag) {
            let numbers = |pages: &Pages| pages.positions.start.numbers_until(pages.positions.end);
            for pages in of_one_ipl.iter_mut().filter(|pages| pages.is_unvouched) {
                if let Some(rival) = later.overlapping(&numbers(pages)).next() {
                    pages.positions.end = Position::start_of(rival.start);
                }
            }
            of_one_ipl.iter().for_each(|pages| later.insert(numbers(pages)));
        }
        self.pages.sort_unstable_by_key(|it| (it.positions.start, it.records.start, it.ipl_tag));
    }

    fn learn_gap(&mut self, gap: Range<Position>) {
        if !gap.is_empty() {
            self.remove(gap.start.numbers_until(gap.end));
        }
    }

    fn may_have_messages(&self) -> bool {
        self.gone.skip(0) < self.end && !(self.pages.is_empty() && self.landmarks.is_empty())
    }
}

impl Knowledge {
    pub fn note(&mut self, text: String) {
        if self.notes.len() < NOTES_MAX {
            self.notes.push(text);
        } else {
            self.notes_left_out += 1;
        }
    }

    pub fn lane(&mut self, key: LaneKey) -> &mut KnownLane {
        self.objects.entry(key.queue).or_default();
        self.lanes.entry(key).or_default()
    }

    /// Whether some of these are in a part of the root's index that has not been read.
    pub fn lacks_index_for(&self, key: LaneKey, numbers: Range<u64>) -> bool {
        let is_checkpointed = self.objects.get(&key.queue).is_some_and(|it| it.is_checkpointed);
        let Some(lane) = self.lanes.get(&key) else { return !is_checkpointed };
        let mut first = numbers.start;
        while lane.accounted.contains(first) || lane.gone.contains(first) {
            first = lane.gone.skip(lane.accounted.skip(first));
        }
        first < numbers.end && (first < lane.checkpointed_end || !is_checkpointed)
    }

    /// `is_live` if the root names it. Any other may be from an earlier checkpoint, or a later.
    pub fn learn_qccr(&mut self, qccr: &PackedQccr, geometry: Geometry, is_live: bool) {
        for anchor in qccr.lanes.anchors() {
            let key = LaneKey { queue: qccr.object, lane: anchor.lane() };
            let node = anchor.index().filter(|top| !top.is_run());
            self.unread_nodes.extend(node.map(|node| (key, node, is_live)));
            let lane = self.lane(key);
            let (end, span) = (anchor.end.get(), Position::start_of(anchor.end.get()));
            lane.remove(0..anchor.floor.get());
            lane.learn_entries(Position::default()..span, anchor.index().as_slice(), is_live);
            lane.learn_direct_runs(anchor.index().as_slice(), geometry, is_live);
            if is_live {
                lane.checkpointed_end = end;
            }
            for backout in
                qccr.lanes.backouts().iter().filter(|backout| backout.lane == anchor.lane)
            {
                let numbers = backout.span.numbers(backout.first.get()).unwrap_or_default();
                lane.back_out(numbers, backout.span.amount.get());
            }
        }
        let object = self.objects.entry(qccr.object).or_default();
        (object.is_deleted, object.is_checkpointed) = (qccr.is_deleted(), is_live);
        object.definition = Some(qccr.definition.to_definition());
    }

    /// Forgets what does not exist, and returns the rest, each under a name of its own.
    pub fn settle_definitions(&mut self) -> Vec<(ObjectId, Definition)> {
        let stocked: BTreeSet<ObjectId> = (self.lanes.iter())
            .filter_map(|(key, lane)| lane.may_have_messages().then_some(key.queue))
            .collect();
        let (mut settled, mut names) = (Vec::new(), BTreeSet::new());
        // The newest first: of two with one name, the older was deleted.
        for (id, mut object) in core::mem::take(&mut self.objects).into_iter().rev() {
            let needs_qccr = id.0 < self.catalog_end && !self.lost_ids.contains(id.0);
            if object.is_deleted || needs_qccr && !object.is_checkpointed {
                continue;
            }
            let usable = object.definition.take().filter(|found| {
                let is_queue_manager = found.kind == Kind::QueueManager && found.name.is_empty();
                (is_queue_manager || found.kind != Kind::QueueManager && is_name(&found.name))
                    && names.insert((found.kind.namespace(), found.name.clone()))
            });
            let definition = match usable {
                Some(definition) => definition,
                None if stocked.contains(&id) => {
                    // An earlier salvage may have left a queue of that name.
                    let name = (id.0..u64::MAX)
                        .map(|number| format!("SALVAGED.{number}"))
                        .find(|name| names.insert((Kind::LocalQueue, name.clone())))
                        .unwrap_or_default();
                    self.note(format!(
                        "a queue has lost its name and attributes; it is now {name}"
                    ));
                    Definition::new(Kind::LocalQueue, &name)
                }
                None => continue,
            };
            if definition.kind == Kind::LocalQueue {
                object.definition = Some(definition.clone());
                self.objects.insert(id, object);
            }
            settled.push((id, definition));
        }
        self.lanes.retain(|key, _| self.objects.contains_key(&key.queue));
        settled.reverse();
        settled
    }
}
