//! Reading a lane's index, and the runs that it points to.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};

use highbar_hal::Frame;
use highbar_runtime::ecb::DiskIo;
use zerocopy::{FromZeros, IntoBytes};

use super::{Copies, Damage, Expected, Patience, Pin, Place, Volume};
use crate::layout::geometry::{FileAddress, NODE_ENTRIES_MAX, Term};
use crate::layout::index::{IndexEntry, IndexNode, RUN_PAGES_MAX};
use crate::layout::page::Page;
use crate::layout::{self, Flaw, LaneKey, Position, Record, RecordId};
use crate::memory::Mqm;

const CACHED_NODES_MAX: usize = 4096;
/// The cache also keeps to this fraction of MQM.
const CACHE_SHARE: usize = 64;

/// Whose index it is.
#[derive(Clone)]
pub struct Tree {
    pub key: LaneKey,
    pub queue_name: Rc<str>,
}

impl Tree {
    pub fn term(&self) -> Term {
        Term::of(self.key.lane)
    }
}

/// Whether a lane's ID index may have so many more pool records.
type IdRoom = Box<dyn Fn(LaneKey, u64) -> bool>;

pub struct Indexes {
    pub(super) volume: Rc<Volume>,
    mqm: Rc<Mqm>,
    /// By the pool ordinal of the prime.
    cache: RefCell<BTreeMap<u64, Frame>>,
    long_term_records: Cell<u64>,
    short_term_records: Cell<u64>,
    /// How many times as many nodes its runs need as they would at the full fan-out.
    narrowness: u64,
    id_room: OnceCell<IdRoom>,
    /// What filings have been given for ID indexes, and have yet to take from the pool.
    pub planned_records: Cell<u64>,
}

impl Indexes {
    pub(super) fn new(volume: Rc<Volume>, mqm: Rc<Mqm>, long_term_records: u64) -> Self {
        let (long_term_records, short_term_records) = (Cell::new(long_term_records), Cell::new(0));
        let narrowness =
            (NODE_ENTRIES_MAX - 1).div_ceil(volume.proportions.node_entries - 1) as u64;
        let (cache, id_room, planned_records) = Default::default();
        Self {
            volume,
            mqm,
            cache,
            long_term_records,
            short_term_records,
            narrowness,
            id_room,
            planned_records,
        }
    }

    /// Until this is called, no ID index grows.
    pub fn allow_ids(&self, has_room: IdRoom) {
        self.id_room.get_or_init(|| has_room);
    }

    pub(super) fn may_add_ids(&self, key: LaneKey, records: u64) -> bool {
        self.id_room.get().is_some_and(|has_room| has_room(key, records))
    }

    /// Two copies of the nodes above so many runs, and as much again to copy those.
    pub fn records_above(&self, runs: u64) -> u64 {
        runs * self.narrowness / 7
    }

    /// How many pool records hold nodes, or lists of ID indexes.
    pub fn records(&self, term: Term) -> u64 {
        self.counter(term).get()
    }

    pub(super) fn counter(&self, term: Term) -> &Cell<u64> {
        match term {
            Term::Long => &self.long_term_records,
            Term::Short => &self.short_term_records,
        }
    }

    pub fn cached_entries(&self) -> usize {
        self.cache.borrow().len()
    }

    pub fn evict_all(&self) {
        self.cache.borrow_mut().clear();
    }

    pub(super) fn forget(&self, ordinal: u64) {
        self.cache.borrow_mut().remove(&ordinal);
    }

    pub(super) fn remember(&self, ordinal: u64, node: &Record) {
        let mut cache = self.cache.borrow_mut();
        if cache.len() >= CACHED_NODES_MAX.min(self.mqm.capacity() / CACHE_SHARE) {
            // Its neighbour in the pool is as good as a random choice, and costs no bookkeeping.
            let victim =
                cache.range(ordinal..).chain(cache.iter()).next().map(|(victim, _)| *victim);
            victim.and_then(|victim| cache.remove(&victim));
        }
        if let Some(mut entry) = self.mqm.try_take() {
            *entry = *node;
            cache.insert(ordinal, entry);
        }
    }

    pub fn locate(&self, tree: &Tree, node: &IndexEntry) -> Copies {
        let records =
            [node.address, node.duplicate].map(|at| self.volume.geometry.pool_record(at.ordinal()));
        let origin = self.volume.origin(tree.term());
        let expected = Expected { id: RecordId::INDEX, origin, checksum: node.checksum.get() };
        (records, expected, Place::Index { queue: tree.queue_name.clone() })
    }

    /// The entries of a node.
    pub async fn children(
        &self,
        tree: &Tree,
        node: &IndexEntry,
        pin: Option<&Pin<'_>>,
        patience: Patience,
    ) -> Result<Vec<IndexEntry>, Damage> {
        let decode = |record: &Record| Ok(IndexNode::children(record, node)?.to_vec());
        let located = (node.address.ordinal(), self.locate(tree, node));
        self.read_cached(located, pin, patience, decode).await
    }

    /// A record is cached only under a pin that is still current, since nothing would evict one
    /// that was retired while it was being read.
    pub(super) async fn read_cached<T>(
        &self,
        (ordinal, copies): (u64, Copies),
        pin: Option<&Pin<'_>>,
        patience: Patience,
        decode: impl Fn(&Record) -> Result<T, Flaw>,
    ) -> Result<T, Damage> {
        if let Some(cached) = self.cache.borrow().get(&ordinal)
            && layout::header(cached).checksum == copies.1.checksum
            && let Ok(decoded) = decode(cached)
        {
            return Ok(decoded);
        }
        let decode = |record: &Record| {
            let decoded = decode(record)?;
            if pin.is_some_and(Pin::is_current) {
                self.remember(ordinal, record);
            }
            Ok(decoded)
        };
        self.volume.read_duplicated(copies, patience, decode).await
    }

    /// The first run that ends after `from`, and those after it in the same node. On damage,
    /// also returns the entry of the node that could not be read.
    pub async fn runs_from(
        &self,
        tree: &Tree,
        root: IndexEntry,
        from: Position,
        pin: &Pin<'_>,
    ) -> Result<Vec<IndexEntry>, (IndexEntry, Damage)> {
        let mut entries = alloc::vec![root];
        loop {
            entries.retain(|entry| entry.end.get() > from);
            match entries.first().copied().filter(|entry| !entry.is_run()) {
                Some(node) => {
                    let children = self.children(tree, &node, Some(pin), Patience::None).await;
                    entries = children.map_err(|damage| (node, damage))?;
                }
                None => return Ok(entries),
            }
        }
    }

    /// Starts to read a run into as many frames as it has records.
    pub fn read_run(&self, tree: &Tree, run: IndexEntry, frames: Vec<Frame>) -> RunRead {
        assert_eq!(frames.len(), usize::from(run.record_count.get()));
        let first_record = self.volume.geometry.pool_record(run.address.ordinal());
        let io = self.volume.read(first_record, frames);
        let (volume, mqm) = (self.volume.clone(), self.mqm.clone());
        RunRead { volume, mqm, tree: tree.clone(), run, first_record, io }
    }
}

/// It shows no expiry and no removal.
pub(super) fn entry_for_run(pages: &[Frame], address: FileAddress) -> IndexEntry {
    let (first, last) = (Page(&pages[0]).header(), Page(&pages[pages.len() - 1]).header());
    IndexEntry {
        start: first.start,
        end: last.end,
        address,
        checksum: run_checksum(pages).into(),
        record_count: (pages.len() as u16).into(),
        ipl_tag: first.ipl_tag,
        ..IndexEntry::new_zeroed()
    }
}

/// The checksum that a run's index entry carries.
fn run_checksum(pages: &[Frame]) -> u64 {
    let checksums: heapless::Vec<_, RUN_PAGES_MAX> =
        pages.iter().map(|page| layout::header(page).checksum).collect();
    layout::checksum(checksums.as_bytes())
}

pub struct RunRead {
    volume: Rc<Volume>,
    mqm: Rc<Mqm>,
    tree: Tree,
    run: IndexEntry,
    first_record: u64,
    io: DiskIo,
}

impl RunRead {
    /// The pages that are whole, in order, and the damage to the others.
    pub async fn finish(self, patience: Patience) -> (Vec<Frame>, Vec<Damage>) {
        let Self { volume, mqm, tree, run, first_record, io } = self;
        let records = first_record..first_record + u64::from(run.record_count.get());
        let mut copies: Vec<Result<Frame, Flaw>> = Vec::new();
        match io.await {
            Ok(frames) => copies.extend(frames.into_iter().map(Ok)),
            // One bad sector fails a whole request, but need not cost the whole run.
            Err(_) => {
                volume.count(|counts| counts.failed_reads += 1);
                // The sweeper sees only MQM, and would let such runs pile up on the heap.
                let new_frame = || mqm.try_take().unwrap_or_else(Frame::on_heap);
                let mut retries = patience.into();
                for record in records.clone() {
                    copies.push(volume.read_into(record, new_frame, &mut retries).await);
                }
            }
        }

        let origin = volume.origin(tree.term());
        let place = Place::Page { queue: tree.queue_name };
        let damage = |record, flaw| Damage { record, place: place.clone(), flaw };
        let (mut pages, mut damages) = (Vec::with_capacity(copies.len()), Vec::new());
        let (mut reached, mut after_damage) = (run.start.get(), false);
        for (record, copy) in records.zip(copies) {
            let checked = copy.and_then(|frame| {
                let page = Page::check(&frame, origin, tree.key, run.ipl_tag.get())?;
                let follows = page.start() == reached || (after_damage && page.start() > reached);
                layout::ensure(follows && page.end() <= run.end.get(), Flaw::Stranger)?;
                reached = page.end();
                Ok(frame)
            });
            after_damage = checked.is_err();
            match checked {
                Ok(frame) => pages.push(frame),
                Err(flaw) => damages.push(damage(record, flaw)),
            }
        }
        // Each page vouches for its own bytes, so those of a run that is only incomplete are kept.
        if damages.is_empty() && run_checksum(&pages) != run.checksum.get() {
            damages.push(damage(first_record, Flaw::Stranger));
        }
        (pages, damages)
    }
}
