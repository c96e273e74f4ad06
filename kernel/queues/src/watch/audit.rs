//! A check that every pool record, MQM entry and SWB of a running system has exactly one owner.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_runtime::ecb::{Duration, defer};
use highbar_store::Damage;
use highbar_store::Tree;
use highbar_store::layout::geometry::{Extent, Term};
use highbar_store::layout::index::IndexEntry;
use highbar_store::memory::RangeSet;
use highbar_store::walk::IndexWalk;

use crate::lane::Load;
use crate::{Qmgr, Reason};

const PAUSE: Duration = Duration::from_millis(20);
/// Enough to outlast a disk that hangs, or a slow one that is freeing a cleared backlog.
const ATTEMPTS_MAX: u32 = 50_000;

/// What an audit found, when all was well.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Audit {
    pub runs: u64,
    pub short_term_records: u64,
    /// Of nodes, in the tallest index.
    pub index_levels: u8,
}

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    Stopped(#[from] Reason),
    #[error("the system never came to rest")]
    NeverAtRest,
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("pool records {0:?} have two owners")]
    TwoOwners(Extent),
    #[error("{0}")]
    Miscount(String),
}

fn agree<T: PartialEq + core::fmt::Debug>(what: &str, kept: T, found: T) -> Result<(), AuditError> {
    let miscount =
        || AuditError::Miscount(format!("{what}: {kept:?} is recorded, {found:?} found"));
    (kept == found).then_some(()).ok_or_else(miscount)
}

impl Qmgr {
    /// Waits for the system to rest, so no client may be putting or have a unit of work open. Reads
    /// every index node, and no message.
    pub async fn audit(&self) -> Result<Audit, AuditError> {
        let volume = &self.0.store.volume;
        for _ in 0..ATTEMPTS_MAX {
            self.check_volume()?;
            let (was_at_rest, io) = (self.is_at_rest(), volume.counts());
            // An ECB whose I/O has just ended holds its frames until it runs.
            defer().await;
            if was_at_rest && self.is_at_rest() && volume.counts() == io {
                self.audit_memory()?;
                let audit = self.audit_pool().await;
                if self.is_at_rest() && volume.counts().writes == io.writes {
                    return audit;
                }
            }
            self.0.ecbs.sleep_for(PAUSE).await;
        }
        Err(AuditError::NeverAtRest)
    }

    fn is_at_rest(&self) -> bool {
        let catalog = self.0.catalog.borrow();
        self.0.commits.is_idle()
            && self.tail().is_none()
            && self.0.ecbs.ios_in_flight() == 0
            && self.0.checkpoints.is_at_rest()
            && !catalog.lanes().any(|lane| lane.index.is_being_filed())
    }

    fn audit_memory(&self) -> Result<(), AuditError> {
        let (catalog, mqm) = (self.0.catalog.borrow(), &self.0.mqm);
        let (mut entries, mut load) = (self.0.store.indexes.cached_entries(), Load::default());
        for queue in catalog.queues() {
            agree("uncommitted puts", queue.counts.uncommitted_puts, 0)?;
            for lane in queue.lanes.values() {
                entries += lane.pages.resident_entries();
                load = load.replaced(Load::default(), lane.load());
            }
        }
        agree("SWBs in use", self.0.swbs.in_use(), self.0.ecbs.pooled_swbs() + load.swbs)?;
        if self.0.store.volume.counts().failed_reads > 0 {
            // A run with an unreadable record goes to the heap if MQM is full just then.
            entries = entries.min(mqm.arena().in_use());
        }
        agree("MQM entries in use", mqm.arena().in_use(), entries)?;
        agree("MQM entries promised", mqm.committed() - entries, 0)?;
        agree("pool records promised", self.0.admission.promised(), Default::default())?;
        agree("the checkpoint's load", self.0.load.get(), load)
    }

    /// Each lane's index, and how many pool records it is said to have.
    fn filed_lanes(&self) -> Vec<(Tree, Option<IndexEntry>, u64)> {
        let mut lanes = Vec::new();
        for queue in self.0.catalog.borrow().queues() {
            lanes.extend(queue.lanes.values().map(|lane| {
                let tree = Tree { key: lane.key(), queue_name: queue.name.clone() };
                (tree, lane.index.root, lane.index.pool_records)
            }));
        }
        lanes
    }

    async fn audit_pool(&self) -> Result<Audit, AuditError> {
        let (store, mut audit) = (&self.0.store, Audit::default());
        let (mut busy, mut owned, mut node_records) = (RangeSet::default(), RangeSet::default(), 0);
        let mut claim = |extent: Extent, term| {
            if busy.overlapping(&extent).next().is_some() {
                return Err(AuditError::TwoOwners(extent));
            }
            busy.insert(extent.clone());
            owned.insert(if term == Term::Long { extent } else { 0..0 });
            Ok(())
        };
        claim(store.root().log_extent(), Term::Long)?;
        let logged = store.logged_records();
        logged.overlapping(&(0..u64::MAX)).try_for_each(|extent| claim(extent, Term::Short))?;
        for (tree, index, pool_records) in self.filed_lanes() {
            let mut walk =
                IndexWalk::new(&store.indexes, &tree, index.as_slice(), IndexWalk::EVERY_NUMBER);
            let mut records = 0;
            while let Some((entry, read)) = walk.next().await {
                read?;
                for extent in entry.extents() {
                    records += extent.end - extent.start;
                    node_records += u64::from(!entry.is_run());
                    claim(extent, tree.term())?;
                }
                audit.runs += u64::from(entry.is_run());
                audit.index_levels = audit.index_levels.max(entry.level);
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
}
