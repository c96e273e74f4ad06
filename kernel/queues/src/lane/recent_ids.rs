//! The IDs of a lane's messages that are not filed yet. A search need not visit those messages,
//! and the next filing has their keys for the ID index.
//!
//! Only a lane with a backlog has any. They are taken from its pages some hundreds at a time.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;

use highbar_store::layout::ids::Key;
use highbar_store::layout::page::IdHash;
use highbar_store::{IdChanges, RunImage};

use super::Lane;
use super::run::Phase;

/// Of all lanes together: 15 MB.
pub const RECENT_IDS_MAX: usize = 3 << 19;
/// A lane with so many is filed, even if it is nonpersistent and MQM has room.
const LANE_IDS_MAX: usize = 1 << 19;
/// The same, once all lanes together have their most.
const CROWDING_IDS: usize = 1 << 14;
/// How much of a nonpersistent lane a checkpoint then files: 32 MB.
const CROWDING_ENTRIES: usize = 8192;
/// A search looks at fewer messages than this one by one.
const STEP_MESSAGES: u64 = 256;
const STEP_IDS_MAX: usize = 1 << 17;
/// A search reads a lane with fewer pool records than this.
const INDEXED_RECORDS_MIN: u64 = 32;
const CHUNK_IDS: usize = 4096;
const FILTER_WORDS: usize = CHUNK_IDS / 4;

#[derive(Clone)]
struct Chunk {
    first: u64,
    /// In order of number, which counts from `first`. A search blanks those that it finds gone.
    ids: Vec<(IdHash, u32)>,
    /// A Bloom filter, once the chunk is full.
    filter: Vec<u64>,
}

/// Where a filter has an ID: a word, and five bits of it.
fn filter_bits(id: IdHash) -> (usize, u64) {
    let mixed = u64::from(id.bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (0..5).fold(0, |bits, field| bits | 1 << (mixed >> (24 + 6 * field) & 63));
    ((mixed >> 54) as usize % FILTER_WORDS, bits)
}

impl Chunk {
    fn number(&self, at: usize) -> u64 {
        self.first + u64::from(self.ids[at].1)
    }

    fn last(&self) -> u64 {
        self.number(self.ids.len() - 1)
    }

    fn may_have(&self, (word, bits): (usize, u64)) -> bool {
        self.filter.get(word).is_none_or(|word| word & bits == bits)
    }

    fn close(&mut self) {
        self.filter = vec![0; FILTER_WORDS];
        for (word, bits) in self.ids.iter().map(|(id, _)| filter_bits(*id)) {
            self.filter[word] |= bits;
        }
    }
}

#[derive(Default)]
pub struct RecentIds {
    /// It has the IDs of every message that is not filed, up to this one.
    pub end: u64,
    /// None is empty. A filing shares them.
    chunks: VecDeque<Rc<Chunk>>,
    pub count: usize,
}

impl RecentIds {
    fn add(&mut self, id: IdHash, number: u64) {
        self.count += 1;
        if let Some(chunk) = self.chunks.back_mut().filter(|chunk| chunk.filter.is_empty())
            && let Ok(offset) = u32::try_from(number - chunk.first)
        {
            let chunk = Rc::make_mut(chunk);
            chunk.ids.push((id, offset));
            if chunk.ids.len() == CHUNK_IDS {
                chunk.close();
            }
        } else {
            let chunk = Chunk { first: number, ids: vec![(id, 0)], filter: Vec::new() };
            self.chunks.push_back(Rc::new(chunk));
        }
    }

    fn forget_before(&mut self, number: u64) {
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.last() < number) {
            self.count -= chunk.ids.len();
        }
    }

    /// The first message from `from` on that has one of the IDs, or else `end`.
    pub fn first(&mut self, ids: [IdHash; 2], from: u64, is_gone: impl Fn(u64) -> bool) -> u64 {
        let (passed, bits) =
            (self.chunks.partition_point(|it| it.last() < from), ids.map(filter_bits));
        for chunk in self.chunks.range_mut(passed..) {
            if !bits.iter().any(|bits| chunk.may_have(*bits)) {
                continue;
            }
            let mut at = chunk.ids.partition_point(|it| chunk.first + u64::from(it.1) < from);
            while let Some(further) = chunk.ids[at..].iter().position(|it| ids.contains(&it.0)) {
                at += further;
                if !is_gone(chunk.number(at)) {
                    return chunk.number(at);
                }
                Rc::make_mut(chunk).ids[at].0 = IdHash::NONE;
                at += 1;
            }
        }
        self.end
    }

    /// Those of the messages that are still in these runs.
    fn keys_in(&self, runs: &[RunImage]) -> impl Iterator<Item = Key> + use<> {
        let runs = Vec::from_iter(runs.iter().map(|run| (run.numbers.clone(), run.removed)));
        let mut runs = runs.into_iter().peekable();
        let mut is_live = move |number: u64| {
            while runs.next_if(|(numbers, _)| numbers.end <= number).is_some() {}
            runs.peek()
                .is_some_and(|(all, gone)| all.start <= number && !gone.get(number - all.start))
        };
        let ids = |chunk: Rc<Chunk>| {
            (0..chunk.ids.len()).map(move |at| (chunk.ids[at].0, chunk.number(at)))
        };
        let all = self.chunks.clone().into_iter().flat_map(ids);
        all.filter(move |(id, number)| *id != IdHash::NONE && is_live(*number))
            .map(|(id, number)| Key::new(id, number))
    }
}

impl Lane {
    /// After puts. `has_room` tells whether all lanes together are below [`RECENT_IDS_MAX`].
    #[inline]
    pub fn review_ids(&mut self, has_room: bool) {
        let noted_end = self.recent_ids.as_ref().map_or(0, |recent| recent.end);
        let unnoted = self.end.saturating_sub(noted_end.max(self.pages.filed_end.number));
        if self.depth.min(unnoted) < STEP_MESSAGES || !self.can_index_ids() {
            return;
        }
        let count = self.note_ids(if has_room { STEP_IDS_MAX } else { 0 }).count;
        let most = if has_room { LANE_IDS_MAX } else { CROWDING_IDS };
        self.index.unpruned |= count >= most && !self.index.is_being_filed();
    }

    /// SWBs have an index of their own, and no search comes to a waiting lane.
    fn can_index_ids(&self) -> bool {
        self.swbs.in_use == 0 && !self.key().lane.is_waiting()
    }

    /// Stops once it has added about `most`.
    fn note_ids(&mut self, most: usize) -> &RecentIds {
        let first_unfiled = self.first_unfiled();
        let recent = self.recent_ids.get_or_insert_default();
        recent.forget_before(first_unfiled);
        let (from, most) = (recent.end.max(first_unfiled), recent.count + most);
        recent.end = self.end;
        for run in self.pages.unfiled_runs_from(from).filter(|run| run.may_have_ids) {
            if run.phase == Phase::Loading || recent.count >= most {
                recent.end = run.starts().start.max(from);
                break;
            }
            for (number, header) in run.live_headers_from(from) {
                header.ids().for_each(|id| recent.add(id, number));
            }
        }
        recent
    }

    fn first_unfiled(&self) -> u64 {
        self.pages.next_number(self.pages.filed_end).unwrap_or(self.end)
    }

    /// How many pages a filing must take, so that the IDs in memory stay few.
    pub(super) fn crowding_entries(&self) -> usize {
        let count = self.recent_ids.as_ref().map_or(0, |recent| recent.count);
        if self.index.unpruned && count >= CROWDING_IDS { CROWDING_ENTRIES } else { 0 }
    }

    /// For a filing that has cut these runs. `None` if the lane is to have no ID index.
    pub(super) fn id_changes(&mut self, runs: &[RunImage]) -> Option<IdChanges> {
        let pages = |run: &RunImage| match run.direct {
            Some(entry) => entry.record_count.get().into(),
            None => run.pages.len() as u64,
        };
        let records = self.index.pool_records + runs.iter().map(pages).sum::<u64>();
        let has_failed = self.finds.as_mut().is_some_and(|finds| finds.begin_filing());
        if has_failed || records < INDEXED_RECORDS_MIN || !self.can_index_ids() {
            return None;
        }
        let (depth, cut_end) = (self.depth, self.pages.cut_end.next_start());
        let recent = self.note_ids(CHUNK_IDS);
        Some(IdChanges {
            depth,
            end: recent.end.min(cut_end),
            keys: Box::new(recent.keys_in(runs)),
        })
    }

    /// For a filing that adds no message.
    pub(super) fn unchanged_ids(&self) -> Option<IdChanges> {
        let has_index = self.index.root.is_some_and(|root| root.ids().end > 0);
        let changes =
            || IdChanges { depth: self.depth, end: 0, keys: Box::new(core::iter::empty()) };
        (has_index && self.can_index_ids()).then(changes)
    }

    pub(super) fn finish_filing_ids(&mut self) {
        let first_unfiled = self.first_unfiled();
        self.recent_ids.take_if(|recent| {
            recent.forget_before(first_unfiled);
            recent.count == 0
        });
        if self.finds.as_mut().is_some_and(|finds| finds.finish_filing()) {
            self.index.unpruned |= self.index.root.is_some();
            self.finds.take_if(|finds| finds.is_empty());
        }
    }
}
