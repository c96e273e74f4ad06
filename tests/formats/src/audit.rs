//! A check that every pool record, MQM entry and SWB of a running system has exactly one owner.

use std::fmt::Debug;
use std::time::Duration;

use highbar_kernel::ecb::defer;
use highbar_kernel::layout::geometry::{Extent, Term};
use highbar_kernel::memory::RangeSet;
use highbar_kernel::qmgr::{Books, Qmgr};
use highbar_kernel::store::walk::IndexWalk;
use highbar_kernel::store::{Patience, Store};

const PAUSE: Duration = Duration::from_millis(20);
/// Enough to outlast a disk that hangs, or a slow one with a miniature volume to tidy.
const ATTEMPTS_MAX: u32 = 500_000;

/// What an audit found, when all was well.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Audit {
    pub runs: u64,
    pub short_term_records: u64,
    /// What the fixed file had no room for.
    pub qccr_pool_records: u64,
    /// Of nodes, in the tallest index.
    pub index_levels: u8,
    pub id_tables: u64,
}

fn agree<T: PartialEq + Debug>(what: &str, kept: T, found: T) -> Result<(), String> {
    let miscount = || format!("{what}: {kept:?} is recorded, {found:?} found");
    (kept == found).then_some(()).ok_or_else(miscount)
}

/// Waits for the system to rest, so no client may be putting or have a unit of work open. Reads
/// every index node, and no message.
pub async fn audit(qmgr: &Qmgr) -> Result<Audit, String> {
    let volume = &qmgr.store().volume;
    for _ in 0..ATTEMPTS_MAX {
        if let Some(fault) = volume.fault() {
            return Err(format!("the volume has stopped: {fault}"));
        }
        let (was_at_rest, io) = (qmgr.books().is_some(), volume.counts());
        // An ECB whose I/O has just ended holds its frames until it runs.
        defer().await;
        // The ECB that moves expired messages has a unit of work of its own.
        let is_still =
            |it: &Books| was_at_rest && volume.counts() == io && it.uncommitted_puts == 0;
        if let Some(books) = qmgr.books().filter(is_still) {
            audit_memory(qmgr, &books)?;
            let audit = audit_pool(qmgr.store(), books).await;
            if qmgr.books().is_some() && volume.counts().writes == io.writes {
                return audit;
            }
        }
        volume.ecbs.sleep_for(PAUSE).await;
    }
    let uncommitted = qmgr.books().map(|books| books.uncommitted_puts);
    Err(format!("the system never came to rest; uncommitted puts: {uncommitted:?}"))
}

fn audit_memory(qmgr: &Qmgr, books: &Books) -> Result<(), String> {
    let (store, status) = (qmgr.store(), qmgr.status());
    let load = books.lane_loads.iter().copied().reduce(|sum, it| sum.replaced(<_>::default(), it));
    let (load, ecb_swbs) = (load.unwrap_or_default(), store.volume.ecbs.pooled_swbs());
    agree("SWBs in use", status.swbs.in_use as usize, ecb_swbs + load.swbs)?;
    let in_use = status.mqm.in_use as usize;
    let mut entries =
        books.resident_entries + books.staged_entries + store.indexes.cached_entries();
    if status.io.failed_reads > 0 {
        // A run with an unreadable record goes to the heap if MQM is full just then.
        entries = entries.min(in_use);
    }
    agree("MQM entries in use", in_use, entries)?;
    agree("MQM entries promised", books.committed_entries - entries, 0)?;
    agree("pool records promised", books.promised_pool, Default::default())?;
    agree("the checkpoint's load", books.load, load)
}

async fn audit_pool(store: &Store, books: Books) -> Result<Audit, String> {
    let mut audit = Audit::default();
    let (mut busy, mut owned, mut node_records) = (RangeSet::default(), RangeSet::default(), 0);
    let mut claim = |extent: Extent, term| {
        if busy.overlapping(&extent).next().is_some() {
            return Err(format!("pool records {extent:?} have two owners"));
        }
        busy.insert(extent.clone());
        owned.insert(if term == Term::Long { extent } else { 0..0 });
        Ok(())
    };
    claim(store.root().log_extent(), Term::Long)?;
    for extent in store.qccrs.pool_extents() {
        audit.qccr_pool_records += 1;
        claim(extent, Term::Long)?;
    }
    let logged = store.logged_records();
    logged.overlapping(&(0..u64::MAX)).try_for_each(|extent| claim(extent, Term::Short))?;
    books.spills.into_iter().try_for_each(|extent| claim(extent, Term::Short))?;
    for (tree, index, pool_records) in books.indexes {
        let mut walk =
            IndexWalk::new(&store.indexes, &tree, index.as_slice(), IndexWalk::EVERY_NUMBER);
        let mut records = 0;
        while let Some((entry, read)) = walk.next().await {
            read.map_err(|damage| damage.to_string())?;
            for extent in entry.extents() {
                records += extent.end - extent.start;
                node_records += u64::from(!entry.is_run());
                claim(extent, tree.term())?;
            }
            audit.runs += u64::from(entry.is_run());
            audit.index_levels = audit.index_levels.max(entry.level);
        }
        if let Some(top) = index {
            let list = store.indexes.id_list(&tree, top.ids(), None, Patience::Brief).await;
            let list = list.map_err(|damage| damage.to_string())?;
            for extent in list.extents() {
                records += extent.end - extent.start;
                claim(extent, tree.term())?;
            }
            node_records += list.own_extents().count() as u64;
            audit.id_tables += list.tables.len() as u64;
        }
        agree(&format!("pool records of {}", tree.queue_name), pool_records, records)?;
    }

    let (marked_busy, marked_owned) = store.pool.list().await;
    let nodes = store.indexes.records(Term::Long) + store.indexes.records(Term::Short);
    audit.short_term_records = busy.count() - owned.count() - logged.count();
    agree("index records", nodes, node_records)?;
    agree("the count of busy pool records", store.pool.busy_records(), marked_busy.count())?;
    agree("busy pool records", marked_busy, busy)?;
    agree("pool records of the root", marked_owned, owned).map(|()| audit)
}
