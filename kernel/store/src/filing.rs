//! Filing a lane: new runs go to the pool, and its index is copied where it changes.
//!
//! The checkpoint files persistent lanes and the sweeper nonpersistent ones, both with this.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::{Frame, SharedFrames};
use highbar_runtime::ecb::{WallTime, defer};
use zerocopy::FromZeros;

use super::index::entry_for_run;
use super::volume::Writes;
use super::{ExpiryBounds, Fault, Freed, IdChanges, Patience, Store, Tree};
use crate::layout::geometry::{Extent, FileAddress, Term};
use crate::layout::ids::IdAnchor;
use crate::layout::index::{IndexEntry, IndexNode, RemovedBits};
use crate::layout::page::Page;
use crate::layout::{self, Position, RecordId};
use crate::memory::RangeSet;

const RUNS_PER_TURN_MAX: usize = 16;
/// As for z/TPF's 31-bit checkpoint.
const PACKED_IOS_MAX: usize = 175;
/// Packed runs are on the heap until they are written.
const PACKED_RECORDS_MAX: usize = 2048;
/// What one filing reads for ID indexes that are behind, besides twice what it files: 32 MB.
const ID_READ_PAGES: usize = 8192;

/// Sealed pages, and which of their messages had been removed at the cut.
pub struct RunImage {
    pub pages: SharedFrames,
    pub numbers: Range<u64>,
    pub removed: RemovedBits,
    pub earliest_expiry: WallTime,
    pub latest_expiry: WallTime,
    pub may_have_ids: bool,
    /// Where it is, if it was filed directly.
    pub direct: Option<IndexEntry>,
}

/// What a compaction has decided for a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Replaced,
    /// It is not as sparse as it looked, or it is damaged.
    Kept,
}

/// By where each run starts.
#[derive(Default)]
pub struct Verdicts(BTreeMap<Position, Verdict>);

impl Verdicts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn replaced(&self) -> u64 {
        self.0.values().filter(|verdict| **verdict == Verdict::Replaced).count() as u64
    }

    pub(super) fn extend(&mut self, verdict: Option<(Position, Verdict)>) {
        self.0.extend(verdict);
    }

    fn first_under(&self, entry: &IndexEntry) -> Option<Verdict> {
        self.0.range(entry.start.get()..entry.end.get()).next().map(|(_, verdict)| *verdict)
    }
}

/// How a lane differs from its index.
pub struct LaneChanges {
    pub tree: Tree,
    pub index: Option<IndexEntry>,
    /// Every message below this is gone.
    pub floor: u64,
    /// Of messages that are in the index.
    pub removals: Rc<RangeSet>,
    pub expiry_bounds: ExpiryBounds,
    /// They follow everything in the index.
    pub runs: Vec<RunImage>,
    /// `None` if it is to have no ID index.
    pub ids: Option<IdChanges>,
    /// More runs, built as they are asked for. They go wherever `removals` or `verdicts` has left
    /// a gap.
    pub packed: Option<Box<dyn Iterator<Item = RunImage>>>,
    pub verdicts: Verdicts,
}

pub struct Filed {
    pub index: Option<IndexEntry>,
    /// Cleared messages, or some of the ID index, are left for the next filing.
    pub unpruned: bool,
    /// How many pool records the lane gained, or lost.
    pub records_change: i64,
}

pub struct Filing<'a> {
    pub(super) store: &'a Store,
    pub(super) writes: Writes<'a>,
    freed: Freed,
    prune_budget: usize,
    pub(super) id_read_budget: usize,
    pub(super) unpruned: bool,
    records_change: i64,
}

impl<'a> Filing<'a> {
    pub fn new(store: &'a Store) -> Self {
        assert!(store.roots_agree.get(), "the older root may reach records that count as free");
        let writes = Writes::new(&store.volume, store.writes_in_flight_max);
        let prune_budget = store.volume.proportions.pruned_nodes;
        let freed = Freed::default();
        Self {
            store,
            writes,
            freed,
            prune_budget,
            id_read_budget: ID_READ_PAGES,
            unpruned: false,
            records_change: 0,
        }
    }

    /// Nothing that it returns may be read until the filing is finished or published.
    pub async fn file_lane(&mut self, mut changes: LaneChanges) -> Result<Filed, Fault> {
        (self.unpruned, self.records_change) = (false, 0);
        let ids = changes.index.as_mut().map(|top| top.replace_ids(IdAnchor::new_zeroed()));
        self.id_read_budget += 2 * changes.runs.iter().map(|run| run.pages.len()).sum::<usize>();
        let mut added = Vec::new();
        let runs = core::mem::take(&mut changes.runs).into_iter().map(|run| (run, false));
        let packed = changes.packed.take().into_iter().flatten().map(|run| (run, true));
        for (count, (run, on_heap)) in runs.chain(packed).enumerate() {
            self.file_run(changes.tree.term(), &run, &mut added).await?;
            if on_heap {
                self.writes.wait_until_at_most(PACKED_IOS_MAX, PACKED_RECORDS_MAX).await?;
            }
            if (count + 1) % RUNS_PER_TURN_MAX == 0 {
                defer().await;
            }
        }
        if !changes.verdicts.is_empty() {
            added.iter_mut().for_each(IndexEntry::note_packed);
        }
        added.sort_unstable_by_key(|entry| entry.start.get());
        let mut entries = match changes.index {
            Some(root) => self.revise(&changes, root, added, true).await?,
            None => added,
        };
        while entries.len() > 1 {
            entries = self.write_nodes(&changes.tree, &entries).await?;
        }
        let mut index = entries.pop();
        if changes.ids.is_some() || ids.is_some_and(|ids| ids.list.exists()) {
            let ids = ids.unwrap_or_else(IdAnchor::new_zeroed);
            Box::pin(self.file_ids(&mut changes, ids, index.as_mut())).await?;
        }
        Ok(Filed { index, unpruned: self.unpruned, records_change: self.records_change })
    }

    pub fn records_written(&self) -> u64 {
        self.writes.records
    }

    /// Does not flush them.
    pub async fn wait_for_writes(&mut self) -> Result<(), Fault> {
        self.writes.wait_until_at_most(0, 0).await
    }

    pub async fn finish(mut self) -> Result<Freed, Fault> {
        self.wait_for_writes().await?;
        Ok(self.freed)
    }

    /// Writes the pages that still hold a message, in as many pieces as the pool's holes dictate.
    async fn file_run(
        &mut self,
        term: Term,
        run: &RunImage,
        entries: &mut Vec<IndexEntry>,
    ) -> Result<(), Fault> {
        if let Some(mut entry) = run.direct {
            for extent in entry.extents() {
                self.records_change += (extent.end - extent.start) as i64;
                self.store.adopt(extent).await;
            }
            entry.set_earliest_expiry(run.earliest_expiry);
            entries.push(IndexEntry { removed: run.removed, ..entry });
            return Ok(());
        }
        let is_removed = |number: u64| run.removed.get(number - run.numbers.start);
        let is_live =
            |frame: &&Frame| !Page(frame).start().numbers_until(Page(frame).end()).all(is_removed);
        let mut next = 0;
        while next < run.pages.len() {
            let live = run.pages[next..].iter().take_while(is_live).count();
            if live == 0 {
                next += 1;
                continue;
            }
            let extent = self.allocate(term, live as u64).await?;
            let pages = run.pages.slice(next..next + (extent.end - extent.start) as usize);
            next += pages.len();

            let mut entry = entry_for_run(&pages, FileAddress::new(term, extent.start));
            entry.latest_expiry_ms = run.latest_expiry.into();
            entry.address.note_ids(run.may_have_ids);
            for (bit, _) in (0..).zip(entry.numbers()).filter(|(_, number)| is_removed(*number)) {
                entry.removed.set(bit);
            }
            entry.find_earliest_expiry(&pages, run.earliest_expiry);
            entries.push(entry);
            self.write(extent.start, pages).await?;
        }
        Ok(())
    }

    /// What stands in for `entry` once the changes are made and `added` is sorted in: entries
    /// of its own level or, for the root, possibly of the level below.
    async fn revise(
        &mut self,
        changes: &LaneChanges,
        entry: IndexEntry,
        mut added: Vec<IndexEntry>,
        is_root: bool,
    ) -> Result<Vec<IndexEntry>, Fault> {
        let (numbers, verdict) = (entry.numbers(), changes.verdicts.first_under(&entry));
        if entry.is_run() {
            let mut run = entry;
            run.set_earliest_expiry(changes.expiry_bounds.earliest_under(&entry));
            run.removed.mark(&numbers, &(0..changes.floor));
            for removed in changes.removals.overlapping(&numbers) {
                run.removed.mark(&numbers, &removed);
            }
            if verdict == Some(Verdict::Kept) {
                run.note_packed();
            }
            let is_spent = run.removed.count() >= numbers.end - numbers.start;
            if !is_spent && verdict != Some(Verdict::Replaced) {
                added.insert(place_of(&run, &added), run);
            } else {
                self.free(&changes.tree, &entry).await;
            }
            return Ok(added);
        }

        let cleared = numbers.start < changes.floor;
        let is_changed = changes.removals.overlapping(&numbers).next().is_some()
            || changes.expiry_bounds.touch(&numbers)
            || verdict.is_some();
        if added.is_empty() && !is_changed && (!cleared || self.prune_budget == 0) {
            self.unpruned |= cleared;
            return Ok(vec![entry]);
        }
        self.prune_budget = self.prune_budget.saturating_sub(usize::from(cleared));
        let children = self.store.indexes.children(&changes.tree, &entry, None, Patience::Long);
        let children = match children.await {
            Ok(children) => children,
            Err(damage) => {
                self.store.volume.fault().map_or(Ok(()), Err)?;
                let cost = "so is its duplicate; its records cannot be freed";
                self.store.volume.report(&damage, cost);
                return self.step_over(changes, entry, added).await;
            }
        };
        let mut revised = Vec::new();
        for (index, child) in children.iter().enumerate() {
            let share = children.get(index + 1).map_or(added.len(), |next| place_of(next, &added));
            let added = added.drain(..share).collect();
            revised.extend(Box::pin(self.revise(changes, *child, added, false)).await?);
        }
        let collapses = is_root && revised.len() == 1;
        if revised == children && !collapses {
            return Ok(vec![entry]);
        }
        self.free(&changes.tree, &entry).await;
        if collapses {
            return Ok(revised);
        }
        let is_appended_to = revised.last().is_some_and(|last| last.end.get() > entry.end.get());
        let entries_max = self.store.volume.proportions.node_entries;
        let mut parents = Vec::new();
        for children in revised.chunks(entries_per_node(revised.len(), entries_max, is_appended_to))
        {
            parents.extend(self.write_nodes(&changes.tree, children).await?);
        }
        Ok(parents)
    }

    /// Keeps a damaged node, for salvage, until all its messages are gone.
    async fn step_over(
        &mut self,
        changes: &LaneChanges,
        node: IndexEntry,
        mut added: Vec<IndexEntry>,
    ) -> Result<Vec<IndexEntry>, Fault> {
        let mut after = added.split_off(place_of(&node, &added));
        for _ in 0..node.level {
            added = self.write_nodes(&changes.tree, &added).await?;
            after = self.write_nodes(&changes.tree, &after).await?;
        }
        // Entries cannot overlap, and those that can be read are worth more.
        let overlapped = added.last().is_some_and(|last| last.end.get() > node.start.get())
            || after.first().is_some_and(|first| first.start.get() < node.end.get());
        if node.numbers().end > changes.floor && !overlapped {
            added.push(node);
        }
        added.append(&mut after);
        Ok(added)
    }

    async fn write_nodes(
        &mut self,
        tree: &Tree,
        entries: &[IndexEntry],
    ) -> Result<Vec<IndexEntry>, Fault> {
        let (term, mut parents) = (tree.term(), Vec::new());
        for children in entries.chunks(self.store.volume.proportions.node_entries) {
            let mut parent = IndexEntry::new_zeroed();
            (parent.start, parent.end) = (children[0].start, children[children.len() - 1].end);
            (parent.level, parent.record_count) = (children[0].level + 1, 1.into());
            let expiries = children.iter().map(|child| child.latest_expiry_ms);
            parent.latest_expiry_ms = expiries.max().unwrap_or_default();
            let earliest = children.iter().map(IndexEntry::earliest_expiry).min();
            parent.set_earliest_expiry(earliest.unwrap_or_default());
            parent.set_waste(children);

            let mut frame = Frame::on_heap();
            let node: &mut IndexNode = layout::view_mut(&mut frame);
            node.entries[..children.len()].copy_from_slice(children);
            (node.entry_count, node.level) = ((children.len() as u16).into(), parent.level);
            (node.queue, node.lane) = (tree.key.queue.0.into(), tree.key.lane.byte());
            let origin = self.store.volume.origin(term);
            parent.checksum = layout::seal(&mut frame, RecordId::INDEX, origin).into();

            [parent.address, parent.duplicate] = self.write_twice(term, frame).await?;
            parents.push(parent);
        }
        Ok(parents)
    }

    /// For a sealed record that counts as a node.
    pub(super) async fn write_twice(
        &mut self,
        term: Term,
        frame: Frame,
    ) -> Result<[FileAddress; 2], Fault> {
        let (frames, mut copies) = (SharedFrames::from(vec![frame]), [FileAddress::NONE; 2]);
        for address in &mut copies {
            *address = FileAddress::new(term, self.allocate(term, 1).await?.start);
            self.write(address.ordinal(), frames.clone()).await?;
        }
        self.store.indexes.counter(term).update(|records| records + 2);
        self.store.indexes.remember(copies[0].ordinal(), &frames[0]);
        Ok(copies)
    }

    pub(super) async fn allocate(&mut self, term: Term, wanted: u64) -> Result<Extent, Fault> {
        let extent = self.store.pool.allocate(term, wanted).await?;
        self.records_change += (extent.end - extent.start) as i64;
        Ok(extent)
    }

    pub(super) async fn write(&mut self, ordinal: u64, frames: SharedFrames) -> Result<(), Fault> {
        self.writes.start(self.store.volume.geometry.pool_record(ordinal), frames).await
    }

    /// For a record that no index has.
    pub(super) async fn free_long_term(&mut self, extent: Extent) {
        self.freed.reached_by_generation = Some(self.store.root().generation.get());
        self.store.pool.disown(extent.clone()).await;
        self.freed.extents.push(extent);
    }

    async fn free(&mut self, tree: &Tree, entry: &IndexEntry) {
        for extent in entry.extents() {
            self.free_extent(tree.term(), extent, !entry.is_run()).await;
        }
    }

    pub(super) async fn free_extent(&mut self, term: Term, extent: Extent, is_node: bool) {
        if extent.end > self.store.pool.records() {
            return;
        }
        if term == Term::Long {
            self.freed.reached_by_generation = Some(self.store.root().generation.get());
            self.store.pool.disown(extent.clone()).await;
        } else {
            self.store.pool.load_groups(extent.clone()).await;
        }
        if is_node {
            self.store.indexes.counter(term).update(|records| records.saturating_sub(1));
        }
        self.records_change -= (extent.end - extent.start) as i64;
        self.freed.extents.push(extent);
    }
}

/// How a node that has outgrown its record is split. One that grows at its end is left full, as
/// nothing more will come to it. One that grows within, as a 31-bit queue's can, is split evenly:
/// left full, it would shed a node of one entry at each filing.
fn entries_per_node(entries: usize, entries_max: usize, is_appended_to: bool) -> usize {
    if is_appended_to || entries <= entries_max {
        return entries_max;
    }
    entries.div_ceil(entries.div_ceil(entries_max))
}

/// How many of `entries` come before `entry`.
fn place_of(entry: &IndexEntry, entries: &[IndexEntry]) -> usize {
    entries.partition_point(|other| other.start.get() < entry.start.get())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of the nodes, after 300 filings that each add an entry to the first or the last.
    fn grow(is_appended_to: bool) -> Vec<usize> {
        let mut nodes = vec![31];
        for _ in 0..300 {
            let at = if is_appended_to { nodes.len() - 1 } else { 0 };
            let entries = vec![(); nodes[at] + 1];
            let parts = entries.chunks(entries_per_node(entries.len(), 31, is_appended_to));
            nodes.splice(at..=at, parts.map(<[()]>::len));
        }
        nodes
    }

    #[test]
    fn a_backlog_fills_its_nodes_and_growth_within_leaves_them_half_full() {
        assert_eq!(grow(true), [&[31; 10][..], &[21]].concat());
        assert!(grow(false).iter().all(|entries| (16..=31).contains(entries)));
    }
}
