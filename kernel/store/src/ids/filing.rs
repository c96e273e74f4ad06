//! Bringing a lane's ID index up to date, as the last part of filing the lane.
//!
//! No put is promised room for its keys. Where the pool has none to spare, the ID index stops short.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::{FRAMES_PER_REQUEST_MAX, Frame, SharedFrames};
use highbar_runtime::ecb::defer;
use zerocopy::FromZeros;

use super::merge::{Input, is_input, next_merge};
use super::{IDS_REBUILT, IdList};
use crate::layout::geometry::FileAddress;
use crate::layout::ids::{IdAnchor, Key, KeyPage, ListRecord, Table};
use crate::layout::ids::{LIST_TABLES_MAX, TABLE_NUMBERS_MAX, TABLE_PAGES_MAX};
use crate::layout::index::{IndexEntry, waste_of};
use crate::layout::kept::KeptLink;
use crate::layout::page::Page;
use crate::layout::{self, Flaw, PAYLOAD_BYTES, Position, RecordId};
use crate::{Fault, Filing, LaneChanges, Patience, Tree, heap_frames};

/// For each page of new keys. It is more than merging needs to keep up, at any depth.
const MERGED_PAGES_PER_PAGE: u64 = 12;
/// With more keys than this for each message that is left, and more pages than this besides, the
/// ID index is mostly of messages that have gone. It is then built again from the rest.
const STALE_FACTOR: u64 = 32;
/// Pages of keys are on the heap until they are written.
const RECORDS_IN_FLIGHT_MAX: usize = 2048;

/// What a lane knows of the IDs in its new runs.
pub struct IdChanges {
    pub depth: u64,
    pub end: u64,
    /// Of every message before `end` that the lane's index lacks, in order of number.
    pub keys: Box<dyn Iterator<Item = Key>>,
}

/// One lane's ID index, while it is changed.
struct Draft<'a, 'b> {
    filing: &'a mut Filing<'b>,
    tree: &'a Tree,
    tables: Vec<Table>,
    /// Every message below this has gone.
    head: u64,
    /// Every message below this has its keys in `tables`.
    end: u64,
    added_pages: u64,
    /// By a lack of room or a bad run, which another filing at once would meet too.
    is_stopped: bool,
}

impl Filing<'_> {
    /// `top` is the lane's new index, which gets the new anchor.
    pub(crate) async fn file_ids(
        &mut self,
        changes: &mut LaneChanges,
        former: IdAnchor,
        top: Option<&mut IndexEntry>,
    ) -> Result<(), Fault> {
        let wanted = changes.ids.take().zip(top.filter(|top| !top.is_run()));
        let (store, tree) = (self.store, &changes.tree);
        let (list, end) = match store.indexes.id_list(tree, former, None, Patience::Long).await {
            Ok(list) => (list, former.end.get()),
            Err(damage) => {
                store.volume.fault().map_or(Ok(()), Err)?;
                store.volume.report(&damage, "so is its duplicate; its records cannot be freed");
                (IdList::default(), 0)
            }
        };
        let head = wanted.as_ref().map_or(u64::MAX, |(_, top)| top.start.get().number);
        let (head, tables) = (head.max(changes.floor), list.tables.clone());
        let (end, added_pages, is_stopped) = (end.max(head), 0, false);
        let mut draft = Draft { filing: self, tree, tables, head, end, added_pages, is_stopped };
        draft.drop_tables(|table| table.numbers.end <= head).await;
        let Some((ids, top)) = wanted else { return draft.replace_list(&list).await.map(drop) };

        draft.update(changes.index, ids, waste_of(top)).await?;
        let is_behind = draft.end < top.starts().end && !draft.is_stopped;
        let list = draft.replace_list(&list).await?;
        top.replace_ids(IdAnchor { end: draft.end.into(), list, is_behind: is_behind.into() });
        self.unpruned |= is_behind;
        Ok(())
    }
}

impl Draft<'_, '_> {
    fn keys_per_page(&self) -> usize {
        self.filing.store.volume.proportions.id_page_keys
    }

    /// How much is sorted in one turn: 1 MB.
    fn step_pages(&self) -> usize {
        self.keys_per_page().div_ceil(2)
    }

    fn step_keys(&self) -> usize {
        self.step_pages() * self.keys_per_page()
    }

    async fn update(
        &mut self,
        former: Option<IndexEntry>,
        ids: IdChanges,
        waste_bytes: u64,
    ) -> Result<(), Fault> {
        let pages: u64 = self.tables.iter().map(|table| table.pages).sum();
        let is_stale = pages > STALE_FACTOR * (1 + ids.depth / self.keys_per_page() as u64);
        // Until compaction has packed the rest, building would read all that has gone too.
        if is_stale && waste_bytes / PAYLOAD_BYTES as u64 <= pages {
            self.start_afresh().await;
        }
        if let Some(former) = former {
            self.catch_up(former).await?;
        }
        if former.is_none_or(|former| self.end >= former.starts().end) {
            self.add(ids.keys, ids.end).await?;
        }
        let mut budget = MERGED_PAGES_PER_PAGE * self.added_pages;
        while budget > 0
            && !self.is_stopped
            && let Some(output) = next_merge(&mut self.tables)
        {
            budget = budget.saturating_sub(self.merge_step(output).await?);
        }
        Ok(())
    }

    async fn start_afresh(&mut self) {
        self.drop_tables(|_| true).await;
        self.end = self.head;
    }

    async fn drop_tables(&mut self, is_dropped: impl Fn(&Table) -> bool) {
        for table in Vec::from_iter(self.tables.extract_if(.., |table| is_dropped(table))) {
            self.filing.free_extent(self.tree.term(), table.extent(), false).await;
        }
    }

    fn check_room(&mut self, pages: u64) -> bool {
        // The list may need another record.
        self.is_stopped |= !self.filing.store.indexes.may_add_ids(self.tree.key, pages + 2);
        !self.is_stopped
    }

    /// Reads the runs whose keys no filing was told of: those of an earlier release, those that a
    /// crash left unread, and those of an ID index that has been dropped.
    async fn catch_up(&mut self, index: IndexEntry) -> Result<(), Fault> {
        let (store, mut keys, mut reached) = (self.filing.store, Vec::new(), self.end);
        let (mut runs, mut has_met_trouble) = (Vec::new().into_iter(), false);
        while reached < index.starts().end && self.filing.id_read_budget > 0 && !has_met_trouble {
            let Some(run) = runs.next() else {
                let (from, pin) = (Position::start_of(reached), store.pool.pin());
                let found = store.indexes.runs_from(self.tree, index, from, &pin).await;
                runs = found.unwrap_or_default().into_iter();
                has_met_trouble = runs.len() == 0;
                defer().await;
                continue;
            };
            let mut cost = 1;
            if run.address.may_have_ids() && run.starts().end > reached {
                cost = usize::from(run.record_count.get());
                if !self.check_room(1) || !self.read_run(&run, reached, &mut keys).await {
                    has_met_trouble = true;
                    break;
                }
            }
            self.filing.id_read_budget = self.filing.id_read_budget.saturating_sub(cost);
            reached = reached.max(run.starts().end);
            if keys.len() >= self.step_keys() {
                self.add(core::mem::take(&mut keys).into_iter(), reached).await?;
                if self.is_stopped {
                    return Ok(());
                }
            }
        }
        // What was read before a bad run is kept, so that it is not read again.
        self.add(keys.into_iter(), reached).await?;
        self.is_stopped |= has_met_trouble;
        Ok(())
    }

    /// Adds the keys of its messages from `from` on. Returns false if the disk fails to read a page,
    /// since that may yet be whole.
    async fn read_run(&self, run: &IndexEntry, from: u64, keys: &mut Vec<Key>) -> bool {
        let frames = heap_frames(run.record_count.get().into());
        let read = self.filing.store.indexes.read_run(self.tree, *run, frames);
        let (pages, damages) = read.finish(Patience::None).await;
        if damages.iter().any(|it| matches!(it.flaw, Flaw::Unreadable | Flaw::GivenUp)) {
            return false;
        }
        for damage in &damages {
            self.filing.store.volume.report(damage, "its messages cannot be delivered");
        }
        for (number, header) in pages.iter().flat_map(|page| Page(page).headers()) {
            if number >= from && !run.removed.get(number - run.start.get().number) {
                keys.extend(header.ids().map(|id| Key::new(id, number)));
            }
        }
        true
    }

    /// Takes all the keys up to the number `end`, in order of number.
    async fn add(&mut self, keys: impl Iterator<Item = Key>, end: u64) -> Result<(), Fault> {
        let numbers = self.end..end;
        let mut keys = keys.filter(|key| numbers.contains(&key.number())).peekable();
        while let Some(first) = keys.next() {
            let (mut segment, mut last) = (vec![first], first.number());
            while let Some(key) = keys.next_if(|key| {
                let fits = key.number() - first.number() < TABLE_NUMBERS_MAX;
                key.number() == last || (fits && segment.len() < self.step_keys())
            }) {
                segment.push(key);
                last = key.number();
            }
            segment.sort_unstable();
            self.end = first.number();
            match self.write_tables(self.end..last + 1, Key::ALL, segment).await? {
                0 => return Ok(()),
                pages => self.added_pages += pages,
            }
        }
        self.end = self.end.max(end);
        Ok(())
    }

    /// Returns how many pages it wrote.
    async fn merge_step(&mut self, output: Range<u64>) -> Result<u64, Fault> {
        let (store, term) = (self.filing.store, self.tree.term());
        // The newest input may still be on its way to the disk.
        self.filing.wait_for_writes().await?;
        let inputs = self.tables.iter().filter(|table| is_input(table, &output));
        let mut inputs = Vec::from_iter(inputs.cloned().map(Input::new));
        let wanted = output.start.max(self.head)..output.end;
        let gathered = store.indexes.gather(self.tree, &mut inputs, wanted, self.step_pages());
        let (range, keys) = match gathered.await {
            Ok(gathered) => gathered,
            Err(damage) => {
                store.volume.report(&damage, IDS_REBUILT);
                self.start_afresh().await;
                return Ok(0);
            }
        };
        let written = self.write_tables(output.clone(), range.clone(), keys).await?;
        if written == 0 {
            return Ok(0);
        }
        self.tables.retain(|table| !is_input(table, &output));
        for input in inputs {
            let (spent, first) = (input.pages_before(range.end), input.table.address.ordinal());
            let mut table = input.table;
            if spent > 0 {
                self.filing.free_extent(term, first..first + spent, false).await;
            }
            if spent < table.pages {
                (table.address, table.pages) =
                    (FileAddress::new(term, first + spent), table.pages - spent);
                table.keys.start = table.keys.start.max(range.end);
                self.tables.push(table);
            }
        }
        Ok(written)
    }

    /// Takes keys in order. Returns how many pages it wrote, which is 0 only for lack of room.
    async fn write_tables(
        &mut self,
        numbers: Range<u64>,
        range: Range<Key>,
        mut keys: Vec<Key>,
    ) -> Result<u64, Fault> {
        // A message's two IDs may be the same.
        keys.dedup();
        let (store, term, per_page) = (self.filing.store, self.tree.term(), self.keys_per_page());
        let pages = keys.len().div_ceil(per_page).max(1);
        if !self.check_room(pages as u64) {
            return Ok(0);
        }
        let key_at = |page: usize| (page * per_page).min(keys.len());
        let start_of = |page| match page {
            0 => range.start,
            _ => keys.get(key_at(page)).map_or(range.end, |key| *key),
        };
        let (planned, mut next) = (&store.indexes.planned_records, 0);
        planned.update(|planned| planned + pages as u64);
        while next < pages {
            let wanted = TABLE_PAGES_MAX.min((pages - next) as u64);
            let extent = self.filing.allocate(term, wanted).await?;
            let own = next..next + (extent.end - extent.start) as usize;
            planned.update(|planned| planned - own.len() as u64);
            let table = Table {
                numbers: numbers.clone(),
                keys: start_of(own.start)..start_of(own.end),
                address: FileAddress::new(term, extent.start),
                pages: own.len() as u64,
                nonce: store.volume.ecbs.platform().nonce(),
            };
            next = own.end;
            let frames = own.map(|page| {
                let (mut frame, range) = (Frame::on_heap(), start_of(page)..start_of(page + 1));
                let keys = &keys[key_at(page)..key_at(page + 1)];
                KeyPage::encode(&mut frame, (self.tree.key, &table), range, keys);
                layout::seal(&mut frame, RecordId::ID_KEYS, store.volume.origin(term));
                frame
            });
            let frames = SharedFrames::from(Vec::from_iter(frames));
            for at in (0..frames.len()).step_by(FRAMES_PER_REQUEST_MAX) {
                let part = frames.slice(at..frames.len().min(at + FRAMES_PER_REQUEST_MAX));
                self.filing.write(extent.start + at as u64, part).await?;
            }
            self.tables.push(table);
        }
        self.filing.writes.wait_until_at_most(usize::MAX, RECORDS_IN_FLIGHT_MAX).await?;
        if keys.len() >= self.step_keys() / 8 {
            defer().await;
        }
        Ok(pages as u64)
    }

    /// A list's records count as index nodes, so puts leave room to copy them.
    async fn replace_list(&mut self, former: &IdList) -> Result<KeptLink, Fault> {
        let (store, term, mut link) = (self.filing.store, self.tree.term(), KeptLink::new_zeroed());
        if self.tables == former.tables {
            return Ok(former.links.first().map_or(link, |first| *first));
        }
        for extent in former.own_extents() {
            self.filing.free_extent(term, extent, true).await;
        }
        for tables in self.tables.chunks(LIST_TABLES_MAX.min(self.keys_per_page())).rev() {
            let mut frame = Frame::on_heap();
            ListRecord::encode(&mut frame, self.tree.key, tables, link);
            let origin = store.volume.origin(term);
            link.checksum = layout::seal(&mut frame, RecordId::ID_LIST, origin).into();
            link.copies = self.filing.write_twice(term, frame).await?;
        }
        Ok(link)
    }
}
