//! Reading a lane's ID index.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;

use super::hunt::Hunt;
use crate::layout::geometry::{Extent, ID_PAGE_KEYS_MAX};
use crate::layout::ids::{IdAnchor, Key, KeyPage, ListRecord, Table};
use crate::layout::index::RUN_PAGES_MAX;
use crate::layout::kept::KeptLink;
use crate::layout::page::IdHash;
use crate::layout::{self, Flaw, Record, RecordId};
use crate::{Copies, Damage, Expected, Indexes, Patience, Pin, Place, Tree, heap_frames};

/// One lookup reads from so many at once. Only a hash that very many messages have is in more.
const TABLES_PER_LOOKUP_MAX: usize = 32;

#[derive(Default)]
pub struct IdList {
    pub tables: Vec<Table>,
    /// To its own records.
    pub links: Vec<KeptLink>,
}

impl IdList {
    pub fn own_extents(&self) -> impl Iterator<Item = Extent> {
        self.links.iter().flat_map(|link| link.copies).map(|copy| copy.extent(1))
    }

    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        self.own_extents().chain(self.tables.iter().map(Table::extent))
    }
}

/// What a lookup has found, from the number at which it began.
pub struct Lead {
    /// In order. Some may have gone.
    pub numbers: Vec<u64>,
    /// No other message before this has the hash.
    pub end: u64,
}

impl Indexes {
    pub fn locate_id_list(&self, tree: &Tree, link: KeptLink) -> Copies {
        let records = link.copies.map(|copy| self.volume.geometry.pool_record(copy.ordinal()));
        let (origin, checksum) = (self.volume.origin(tree.term()), link.checksum.get());
        let place = Place::Ids { queue: tree.queue_name.clone() };
        (records, Expected { id: RecordId::ID_LIST, origin, checksum }, place)
    }

    pub async fn id_list(
        &self,
        tree: &Tree,
        anchor: IdAnchor,
        pin: Option<&Pin<'_>>,
        patience: Patience,
    ) -> Result<IdList, Damage> {
        let (mut list, mut link) = (IdList::default(), anchor.list);
        while link.exists() {
            let decode = |record: &Record| {
                let record: &ListRecord = layout::view(record);
                Ok((record.tables()?, record.next))
            };
            let located = (link.copies[0].ordinal(), self.locate_id_list(tree, link));
            let (tables, next) = self.read_cached(located, pin, patience, decode).await?;
            list.tables.extend(tables);
            list.links.push(core::mem::replace(&mut link, next));
        }
        Ok(list)
    }

    pub(super) fn key_damage(&self, tree: &Tree, table: &Table, page: u64, flaw: Flaw) -> Damage {
        let record = self.volume.geometry.pool_record(table.address.ordinal() + page);
        Damage { record, place: Place::Ids { queue: tree.queue_name.clone() }, flaw }
    }

    fn check_keys(&self, tree: &Tree, table: &Table, record: &Record) -> Result<(), Flaw> {
        layout::check(record, RecordId::ID_KEYS, self.volume.origin(tree.term()))?;
        layout::ensure(KeyPage::of(record).nonce == table.nonce, Flaw::Stranger)
    }

    /// For a tool, which tries again where a read fails.
    pub async fn damage_in(&self, tree: &Tree, table: &Table) -> Vec<Damage> {
        let mut damages = Vec::new();
        for first in (0..table.pages).step_by(RUN_PAGES_MAX) {
            let pages = first..table.pages.min(first + RUN_PAGES_MAX as u64);
            if self.read_keys(tree, table, pages.clone()).await.is_ok() {
                continue;
            }
            for page in pages {
                let record = self.volume.geometry.pool_record(table.address.ordinal() + page);
                let read = self.volume.read_one(record).await;
                let flaw = read.and_then(|frame| self.check_keys(tree, table, &frame)).err();
                damages.extend(flaw.map(|flaw| self.key_damage(tree, table, page, flaw)));
            }
        }
        damages
    }

    /// The read starts at once, and is tried once.
    pub(super) fn read_keys(
        &self,
        tree: &Tree,
        table: &Table,
        pages: Range<u64>,
    ) -> impl Future<Output = Result<Vec<Frame>, Damage>> {
        let first = self.volume.geometry.pool_record(table.address.ordinal() + pages.start);
        let io = self.volume.read(first, heap_frames((pages.end - pages.start) as usize));
        async move {
            let damage = |page, flaw| self.key_damage(tree, table, page, flaw);
            let frames = io.await.map_err(|_| damage(pages.start, Flaw::Unreadable))?;
            for (page, frame) in pages.zip(&frames) {
                self.check_keys(tree, table, frame).map_err(|flaw| damage(page, flaw))?;
            }
            Ok(frames)
        }
    }

    /// The first messages from `from` on that have this hash, as many as a page or two tell of.
    pub async fn look_up(
        &self,
        tree: &Tree,
        anchor: IdAnchor,
        (id, from): (IdHash, u64),
        pin: &Pin<'_>,
    ) -> Result<Lead, Damage> {
        let list = self.id_list(tree, anchor, Some(pin), Patience::None).await?;
        let parts = list.tables.iter().filter_map(|it| Some((it.numbers_for(id, from)?, it)));
        let mut parts = Vec::from_iter(parts);
        parts.sort_unstable_by_key(|(numbers, _)| numbers.start);
        let end = parts.get(TABLES_PER_LOOKUP_MAX).map_or(anchor.end.get(), |it| it.0.start);

        let mut reads = Vec::new();
        for (numbers, table) in parts.into_iter().take(TABLES_PER_LOOKUP_MAX) {
            let wanted = Key::new(id, numbers.start)..Key::new(id, numbers.end);
            let hunt = Hunt::new(table.pages, table.keys.start.0..table.keys.end.0, wanted.start.0);
            let read = self.read_keys(tree, table, hunt.page..hunt.page + 1);
            reads.push((table, wanted, hunt, read));
        }
        let mut lead = Lead { numbers: Vec::new(), end };
        for (table, wanted, mut hunt, read) in reads {
            let mut frames = read.await?;
            while let range = KeyPage::of(&frames[0]).range()
                && !range.contains(&wanted.start)
            {
                if !hunt.go_on(range.start.0..range.end.0) {
                    return Err(self.key_damage(tree, table, hunt.page, Flaw::Stranger));
                }
                frames = self.read_keys(tree, table, hunt.page..hunt.page + 1).await?;
            }
            let page = KeyPage::of(&frames[0]);
            let known_end = wanted.end.min(page.range().end);
            lead.numbers.extend(page.keys(table, wanted.start..known_end).map(Key::number));
            if known_end < wanted.end || lead.numbers.len() >= ID_PAGE_KEYS_MAX {
                lead.end = known_end.number();
                break;
            }
        }
        // Whatever the records say, a search must get further.
        lead.end = lead.end.max(from + 1);
        lead.numbers.sort_unstable();
        Ok(lead)
    }
}
