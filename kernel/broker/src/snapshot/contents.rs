//! A running queue manager's definitions and persistent messages, as of one checkpoint.
//!
//! It reads the pool and takes no MQM, so it evicts nothing and holds no queue.

use alloc::vec::Vec;
use core::ops::Range;

use highbar_queues::{Qmgr, Snapshot};
use highbar_runtime::ecb::defer;
use highbar_store::layout::lineage::Lineage;
use highbar_store::layout::packed_lanes::PackedLanes;
use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::layout::template::SharedDefinition;
use highbar_store::layout::{LaneKey, ObjectId};
use highbar_store::walk::{Assembly, Found, IndexWalk, live_pieces};
use highbar_store::{Store, Tree};

use super::SnapshotError;

/// It shares its parts with the store's QCCR.
pub struct Object {
    pub id: ObjectId,
    definition: SharedDefinition,
    pub lanes: PackedLanes,
}

impl Object {
    pub fn encoded_definition(&self) -> Vec<u8> {
        self.definition.whole().encode().expect("it fitted when it was defined")
    }

    pub fn tree(&self, anchor: &LaneAnchor) -> Tree {
        let key = LaneKey { queue: self.id, lane: anchor.lane() };
        Tree { key, queue_name: self.definition.name.clone() }
    }
}

/// The first of a message starts with its header, and comes with its number and its stored length.
pub type Piece<'a> = (Option<(u64, usize)>, &'a [u8]);

pub struct Contents<'a> {
    store: &'a Store,
    snapshot: Snapshot<'a>,
    pub objects: Vec<Object>,
    pub lineage: Lineage,
    pub next_object: u64,
    pub log_position: u64,
}

impl<'a> Contents<'a> {
    pub async fn take(qmgr: &'a Qmgr) -> Result<Self, SnapshotError> {
        let mut snapshot = qmgr.snapshot().ok_or(SnapshotError::Busy)?;
        let _turn = snapshot.take().await.map_err(SnapshotError::Refused)?;
        let (store, mut objects, mut lineage) = (qmgr.store(), Vec::new(), None);
        if let Some(damage) = store.qccrs.lost().pop() {
            return Err(SnapshotError::Damage(damage));
        }
        store.qccrs.for_each(|qccr| {
            lineage = lineage.take().or(qccr.lineage.as_deref().cloned());
            if !qccr.is_deleted() {
                let (definition, lanes) = (qccr.definition.clone(), qccr.lanes.clone());
                objects.push(Object { id: qccr.object, definition, lanes });
            }
        });
        let (next_object, log_position) =
            (store.root().next_object.get(), store.root().cut.position.get());
        let lineage = lineage.unwrap_or_default();
        Ok(Self { store, snapshot, objects, lineage, next_object, log_position })
    }

    /// Hands `sink` the messages of a lane from `first` on, a run's pieces at a time.
    pub async fn messages<E: From<SnapshotError>>(
        &self,
        object: &Object,
        anchor: &LaneAnchor,
        first: u64,
        mut sink: impl AsyncFnMut(&[Piece<'_>]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (tree, first) = (object.tree(anchor), first.max(anchor.floor.get()));
        let disorder = || SnapshotError::PartOfMessage { queue: tree.queue_name.clone() };
        let mut walk = self.walk(&tree, anchor, first..u64::MAX).with_pages();
        let mut assembly = Assembly::default();
        while let Some((run, found)) = self.read(walk.next()).await? {
            let pages = match found {
                Found::Node => continue,
                Found::LostNode(damage) => Err(damage),
                Found::Run { pages, damages } => damages.into_iter().next().map_or(Ok(pages), Err),
            };
            let (pages, mut pieces) = (pages.map_err(SnapshotError::Damage)?, Vec::new());
            for (at, bytes) in live_pieces(&run, &pages, first) {
                let in_step = assembly.is_between_messages() == (at.offset == 0);
                let header = assembly.add(at, bytes).filter(|_| in_step).ok_or_else(disorder)?;
                pieces
                    .push(((at.offset == 0).then_some((at.number, header.stored_bytes())), bytes));
            }
            sink(&pieces).await?;
        }
        if assembly.is_between_messages() { Ok(()) } else { Err(disorder().into()) }
    }

    pub fn walk<'b>(
        &'b self,
        tree: &'b Tree,
        anchor: &LaneAnchor,
        wanted: Range<u64>,
    ) -> IndexWalk<'b> {
        let top = anchor.index().filter(|_| anchor.depth > 0);
        IndexWalk::new(&self.store.indexes, tree, top.as_slice(), wanted)
    }

    /// The pin is checked before a read, lest that be reported as damage; and after, lest it be
    /// believed.
    pub async fn read<T>(&self, read: impl Future<Output = T>) -> Result<T, SnapshotError> {
        let check =
            || if self.snapshot.is_broken() { Err(SnapshotError::Reclaimed) } else { Ok(()) };
        defer().await;
        check()?;
        let found = read.await;
        check().map(|()| found)
    }
}
