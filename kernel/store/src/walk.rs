//! A lane as a checkpoint left it: its nodes and runs in order, and the messages in their pages.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use zerocopy::FromBytes;

use super::{Damage, Indexes, Patience, RunRead, Tree, heap_frames};
use crate::layout::Position;
use crate::layout::index::IndexEntry;
use crate::layout::page::{MessageHeader, Page};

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

/// Visits an index's entries in order, each node before what is under it. It holds one path of the
/// index, whatever the depth of the lane.
pub struct IndexWalk<'a> {
    indexes: &'a Indexes,
    tree: &'a Tree,
    /// The next is last.
    unvisited: Vec<IndexEntry>,
    wanted: Range<u64>,
}

impl<'a> IndexWalk<'a> {
    pub const EVERY_NUMBER: Range<u64> = 0..u64::MAX;

    /// Leaves out whatever holds none of the `wanted` messages.
    pub fn new(
        indexes: &'a Indexes,
        tree: &'a Tree,
        tops: &[IndexEntry],
        wanted: Range<u64>,
    ) -> Self {
        let mut walk = Self { indexes, tree, unvisited: Vec::new(), wanted };
        walk.visit_next(tops);
        walk
    }

    fn visit_next(&mut self, entries: &[IndexEntry]) {
        let Range { start, end } = self.wanted;
        let is_wanted = |it: &&IndexEntry| it.numbers().end > start && it.numbers().start < end;
        self.unvisited.extend(entries.iter().rev().filter(is_wanted));
    }

    /// An entry comes with damage if it is a node whose copies are both bad.
    pub async fn next(&mut self) -> Option<(IndexEntry, Result<(), Damage>)> {
        let entry = self.unvisited.pop()?;
        if entry.is_run() {
            return Some((entry, Ok(())));
        }
        let children = self.indexes.children(self.tree, &entry, None, Patience::Brief).await;
        Some((entry, children.map(|children| self.visit_next(&children))))
    }

    pub fn with_pages(self) -> PageWalk<'a> {
        PageWalk { index: self, reads: VecDeque::new() }
    }
}

/// The same walk, reading each run too.
pub struct PageWalk<'a> {
    index: IndexWalk<'a>,
    reads: VecDeque<(IndexEntry, RunRead)>,
}

impl PageWalk<'_> {
    pub async fn next(&mut self) -> Option<(IndexEntry, Found)> {
        while self.reads.len() < RUNS_AHEAD_MAX
            && let Some(run) = self.index.unvisited.pop_if(|entry| entry.is_run())
        {
            let frames = heap_frames(run.record_count.get().into());
            self.reads.push_back((run, self.index.indexes.read_run(self.index.tree, run, frames)));
        }
        if let Some((run, read)) = self.reads.pop_front() {
            let (pages, damages) = read.finish(Patience::Brief).await;
            return Some((run, Found::Run { pages, damages }));
        }
        let (node, read) = self.index.next().await?;
        Some((node, read.map_or_else(Found::LostNode, |()| Found::Node)))
    }
}

/// What a page holds of each message from `from` on, and where in the lane that starts.
pub fn pieces(page: Page<'_>, from: Position) -> impl Iterator<Item = (Position, &[u8])> {
    wanted_pieces(page, from, |_| true)
}

fn wanted_pieces(
    page: Page<'_>,
    from: Position,
    is_wanted: impl Fn(&u64) -> bool,
) -> impl Iterator<Item = (Position, &[u8])> {
    let from = from.max(page.start());
    let numbers = from.numbers_until(page.end()).filter(is_wanted);
    let positions = numbers.map(move |number| Position::start_of(number).max(from));
    positions.map(move |at| (at, page.bytes_from(at))).filter(|(_, bytes)| !bytes.is_empty())
}

/// The same for a run's pages, less the messages that are removed or cleared.
pub fn live_pieces<'a>(
    run: &'a IndexEntry,
    pages: &'a [Frame],
    floor: u64,
) -> impl Iterator<Item = (Position, &'a [u8])> {
    let first = run.start.get().number;
    let is_live = move |number: &u64| !run.removed.get(number - first);
    pages.iter().flat_map(move |page| wanted_pieces(Page(page), Position::start_of(floor), is_live))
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
