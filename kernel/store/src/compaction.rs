//! Finding sparse runs, and packing what is left in them into fewer pages, under the same numbers.
//!
//! It goes only by the removals that the index shows, and what it packs is filed only if the runs'
//! entries are still the same. So it needs no lock while it reads.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use highbar_hal::Frame;
use highbar_runtime::ecb::WallTime;
use zerocopy::IntoBytes;

use super::filing::{Verdict, Verdicts};
use super::walk::live_pieces;
use super::{Damage, Patience, Pin, RunImage, Store, Tree, heap_frames};
use crate::layout::index::{IndexEntry, RUN_MESSAGES_MAX, RUN_PAGES_MAX, RemovedBits, waste_of};
use crate::layout::page::{MESSAGE_HEADER_BYTES, MessageHeader, PAGE_FILL_BYTES, Page, PageHeader};
use crate::layout::{self, HEADER_BYTES, LaneKey, PAYLOAD_BYTES, Position, RecordId};

/// It leaves one of a Linux disk's readers to getters.
const RUNS_AHEAD_MAX: usize = 3;

/// What is to become of the first `entries` of a stretch of a leaf.
#[derive(Default)]
pub struct Repacked {
    pub entries: usize,
    pub verdicts: Verdicts,
    /// In place of those that are [`Verdict::Replaced`].
    pub runs: Vec<RunImage>,
    /// The disk has failed to read some run.
    pub has_unread: bool,
}

impl Repacked {
    pub fn pages(&self) -> usize {
        self.runs.iter().map(|run| run.pages.len()).sum()
    }

    /// What one run can come to, given that it is kept as it is if it is over half full.
    pub fn pages_max_of(run: &IndexEntry) -> usize {
        usize::from(run.record_count.get()) / 2 + 2
    }
}

impl Store {
    /// The entries of the first leaf that has waste and ends after `from`. If there is none below
    /// some node, the entries of that node. On damage, also the node that could not be read.
    pub async fn wasteful_leaf(
        &self,
        tree: &Tree,
        root: IndexEntry,
        from: Position,
        pin: &Pin<'_>,
    ) -> Result<Vec<IndexEntry>, (IndexEntry, Damage)> {
        let is_next = |it: &&IndexEntry| !it.is_run() && it.end.get() > from && waste_of(it) > 0;
        let mut entries = alloc::vec![root];
        while let Some(node) = entries.iter().find(is_next).copied() {
            let children = self.indexes.children(tree, &node, Some(pin), Patience::None).await;
            entries = children.map_err(|damage| (node, damage))?;
        }
        Ok(entries)
    }

    /// Packs those of `stretch` that are chosen, until it has `pages_max`. It reports no damage: a
    /// run may have been freed meanwhile, and if not, the getter that comes to it will.
    pub async fn repack(
        &self,
        tree: &Tree,
        stretch: &[(IndexEntry, bool)],
        pages_max: usize,
    ) -> Repacked {
        let (mut repacked, mut packer) = (Repacked::default(), Packer::new(tree.key));
        let mut unread = stretch.iter().filter(|(_, is_chosen)| *is_chosen).map(|(run, _)| {
            self.indexes.read_run(tree, *run, heap_frames(run.record_count.get().into()))
        });
        let mut reads = VecDeque::new();
        for (run, is_chosen) in stretch {
            reads.extend(unread.by_ref().take(RUNS_AHEAD_MAX - reads.len()));
            let mut verdict = None;
            if let Some(read) = reads.pop_front_if(|_| *is_chosen) {
                let (pages, damages) = read.finish(Patience::None).await;
                let pieces = live_pieces(run, &pages, 0);
                let bytes: usize = pieces.map(|(_, it)| MESSAGE_HEADER_BYTES + it.len()).sum();
                if damages.iter().any(Damage::may_pass) {
                    repacked.has_unread = true;
                } else if !damages.is_empty() || 2 * bytes > pages.len() * PAYLOAD_BYTES {
                    verdict = Some(Verdict::Kept);
                } else if packer.pages > 0 && packer.pages + bytes / PAGE_FILL_BYTES + 2 > pages_max
                {
                    break;
                } else {
                    packer.add_run(run, &pages);
                    verdict = Some(Verdict::Replaced);
                }
            }
            packer.is_open &= verdict == Some(Verdict::Replaced);
            repacked.verdicts.extend(verdict.map(|verdict| (run.start.get(), verdict)));
            repacked.entries += 1;
        }
        let origin = self.volume.origin(tree.term());
        let runs = packer.runs.into_iter().map(|run| run.seal(origin)).collect();
        Repacked { runs, ..repacked }
    }
}

struct Packer {
    key: LaneKey,
    runs: Vec<PackedRun>,
    pages: usize,
    /// Whether the last run may take what comes next.
    is_open: bool,
}

struct PackedRun {
    pages: Vec<Frame>,
    first: u64,
    end: Position,
    messages: u8,
    removed: RemovedBits,
    ipl_tag: u32,
    earliest_expiry: WallTime,
    latest_expiry: WallTime,
}

impl Packer {
    fn new(key: LaneKey) -> Self {
        Self { key, runs: Vec::new(), pages: 0, is_open: false }
    }

    fn add_run(&mut self, source: &IndexEntry, pages: &[Frame]) {
        // Salvage takes a directly filed page for uncommitted if a page without its tag has any
        // part of the same message. So a message that goes on in another run keeps its tag.
        let is_shared = |edge: Position| {
            edge.offset > 0 && !source.removed.get(edge.number - source.start.get().number)
        };
        let shares = is_shared(source.start.get()) || is_shared(source.end.get());
        let ipl_tag = if shares { source.ipl_tag.get() } else { 0 };
        self.is_open &= ipl_tag == 0;
        for page in pages {
            for (mut at, mut bytes) in live_pieces(source, core::slice::from_ref(page), 0) {
                let is_last = at.number < Page(page).end().number;
                while !bytes.is_empty() {
                    let run = self.run_for(at, ipl_tag);
                    let (part, rest) = bytes.split_at(bytes.len().min(run.room_bytes()));
                    (at.offset, bytes) = (at.offset + part.len() as u32, rest);
                    let has_ended = is_last && rest.is_empty();
                    run.write(part, if has_ended { Position::start_of(at.number + 1) } else { at });
                    run.earliest_expiry = run.earliest_expiry.min(source.earliest_expiry());
                    run.latest_expiry = run.latest_expiry.max(source.latest_expiry_ms.into());
                }
            }
        }
        self.is_open &= ipl_tag == 0;
    }

    /// One that ends at `at`, and has room in its last page for a header if one comes next.
    fn run_for(&mut self, at: Position, ipl_tag: u32) -> &mut PackedRun {
        let joined = self.runs.last().filter(|run| self.is_open && run.can_reach(at));
        let needs_page = joined.is_none_or(|run| run.room_bytes() < run.bytes_needed_at(at));
        if joined.is_none_or(|run| needs_page && run.pages.len() == RUN_PAGES_MAX) {
            self.runs.push(PackedRun::new(at, ipl_tag));
        }
        let run = self.runs.last_mut().expect("there is one now");
        if needs_page {
            run.add_page(self.key);
        }
        (self.pages, self.is_open) = (self.pages + usize::from(needs_page), true);
        if run.end < at {
            run.removed.mark(&(run.first..at.number), &(run.end.number..at.number));
            run.write(MessageHeader::filler_for(at.number - run.end.number).as_bytes(), at);
        }
        run.messages += u8::from(at.offset == 0);
        run
    }
}

impl PackedRun {
    fn new(start: Position, ipl_tag: u32) -> Self {
        Self {
            pages: Vec::new(),
            first: start.number,
            end: start,
            messages: u8::from(start.offset > 0),
            removed: RemovedBits::NONE,
            ipl_tag,
            earliest_expiry: WallTime::NEVER,
            latest_expiry: WallTime::PAST,
        }
    }

    fn can_reach(&self, at: Position) -> bool {
        let takes_another = self.end.offset == 0
            && self.messages < u8::MAX
            && at.number - self.first < RUN_MESSAGES_MAX;
        if at.offset == 0 { takes_another } else { self.end == at }
    }

    /// A header is never cut, and a filler stays with the one that follows it.
    fn bytes_needed_at(&self, at: Position) -> usize {
        if at.offset > 0 { 1 } else { (1 + usize::from(self.end < at)) * MESSAGE_HEADER_BYTES }
    }

    fn room_bytes(&self) -> usize {
        let used_bytes = |page: &Frame| usize::from(Page(page).header().used_bytes.get());
        self.pages.last().map_or(0, |page| PAYLOAD_BYTES - used_bytes(page))
    }

    fn add_page(&mut self, key: LaneKey) {
        let mut page = Frame::on_heap();
        layout::view_mut::<PageHeader>(&mut page).begin(key, self.ipl_tag, self.end);
        self.pages.push(page);
    }

    fn write(&mut self, bytes: &[u8], end: Position) {
        let page = self.pages.last_mut().expect("a page was added first");
        let number = core::mem::replace(&mut self.end, end).number;
        let at = HEADER_BYTES + layout::view_mut::<PageHeader>(page).add(number, bytes.len(), end);
        page[at..][..bytes.len()].copy_from_slice(bytes);
    }

    fn seal(mut self, origin: u64) -> RunImage {
        self.pages.iter_mut().for_each(|page| _ = layout::seal(page, RecordId::PAGE, origin));
        RunImage {
            pages: self.pages.into(),
            numbers: self.first..self.end.next_start(),
            removed: self.removed,
            earliest_expiry: self.earliest_expiry,
            latest_expiry: self.latest_expiry,
            may_have_ids: true,
            direct: None,
        }
    }
}
