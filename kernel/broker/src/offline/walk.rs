//! A lane as a checkpoint left it: its nodes and runs in order, and the messages in their pages.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use highbar_hal::Frame;
use highbar_store::layout::Position;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::page::{MessageHeader, Page};
use highbar_store::{Damage, Patience, RunRead, Store, Tree, heap_frames};
use zerocopy::FromBytes;

/// A megabyte of reads under way.
const RUNS_AHEAD_MAX: usize = 4;

pub enum Found {
    Node,
    /// Both copies are bad, so nothing under it is visited.
    LostNode(Damage),
    Run {
        pages: Vec<Frame>,
        damages: Vec<Damage>,
    },
}

/// Holds one path of the index, whatever the depth of the lane.
pub struct LaneWalk<'a> {
    store: &'a Store,
    tree: &'a Tree,
    /// The next is last.
    unvisited: Vec<IndexEntry>,
    reads: VecDeque<(IndexEntry, RunRead)>,
    first_wanted: u64,
}

impl<'a> LaneWalk<'a> {
    pub fn new(store: &'a Store, tree: &'a Tree, index: Option<IndexEntry>) -> Self {
        Self::from_number(store, tree, index, 0)
    }

    /// Leaves out whatever holds only earlier messages.
    pub fn from_number(
        store: &'a Store,
        tree: &'a Tree,
        index: Option<IndexEntry>,
        first_wanted: u64,
    ) -> Self {
        let unvisited = index.into_iter().filter(|it| it.numbers().end > first_wanted).collect();
        Self { store, tree, unvisited, reads: VecDeque::new(), first_wanted }
    }

    pub async fn next(&mut self) -> Option<(IndexEntry, Found)> {
        let indexes = &self.store.indexes;
        while self.reads.len() < RUNS_AHEAD_MAX
            && let Some(run) = self.unvisited.pop_if(|entry| entry.is_run())
        {
            let frames = heap_frames(run.record_count.get().into());
            self.reads.push_back((run, indexes.read_run(self.tree, run, frames)));
        }
        if let Some((run, read)) = self.reads.pop_front() {
            let (pages, damages) = read.finish(Patience::Brief).await;
            return Some((run, Found::Run { pages, damages }));
        }
        let node = self.unvisited.pop()?;
        let children = indexes.children(self.tree, &node, None, Patience::Brief).await;
        let is_wanted = |child: &IndexEntry| child.numbers().end > self.first_wanted;
        let children =
            children.map(|it| self.unvisited.extend(it.into_iter().rev().filter(is_wanted)));
        Some((node, children.map_or_else(Found::LostNode, |()| Found::Node)))
    }
}

/// What a page holds of each message from `from` on, and where in the lane that starts.
pub fn pieces(page: Page<'_>, from: Position) -> impl Iterator<Item = (Position, &[u8])> {
    let from = from.max(page.start());
    let positions = from.numbers_until(page.end()).map(move |n| Position::start_of(n).max(from));
    positions.map(move |at| (at, page.bytes_from(at))).filter(|(_, bytes)| !bytes.is_empty())
}

/// The same for a run's pages, less the messages that are removed or cleared.
pub fn live_pieces<'a>(
    run: &'a IndexEntry,
    pages: &'a [Frame],
    floor: u64,
) -> impl Iterator<Item = (Position, &'a [u8])> {
    let first = run.start.get().number;
    let all = pages.iter().flat_map(move |page| pieces(Page(page), Position::start_of(floor)));
    all.filter(move |(at, _)| !run.removed.get(at.number - first))
}

/// Follows one message from piece to piece.
#[derive(Default)]
pub struct Assembly {
    unfinished: Option<(Position, MessageHeader)>,
}

impl Assembly {
    /// The header of the piece's message, or `None` if an earlier piece of it is missing. A
    /// message that is left unfinished is forgotten.
    pub fn add(&mut self, at: Position, bytes: &[u8]) -> Option<MessageHeader> {
        let header = match self.unfinished.take() {
            _ if at.offset == 0 => MessageHeader::read_from_prefix(bytes).ok()?.0,
            unfinished => unfinished.filter(|(next, _)| *next == at)?.1,
        };
        let reached = at.offset as usize + bytes.len();
        if reached < header.stored_bytes() {
            self.unfinished = Some((Position { offset: reached as u32, ..at }, header));
        }
        (reached <= header.stored_bytes()).then_some(header)
    }

    pub fn is_between_messages(&self) -> bool {
        self.unfinished.is_none()
    }
}
