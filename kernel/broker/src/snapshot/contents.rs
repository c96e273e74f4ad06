//! A running queue manager's definitions and persistent messages, as of one checkpoint.
//!
//! It reads the pool and takes no MQM, so it evicts nothing and holds no queue.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_queues::{Qmgr, Snapshot};
use highbar_runtime::ecb::defer;
use highbar_store::layout::lineage::Lineage;
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::qccr::{BackoutSpan, LaneAnchor, Qccr, QccrFlags};
use highbar_store::layout::{LaneKey, ObjectId};
use highbar_store::walk::{Assembly, Found, IndexWalk, PageWalk, live_pieces};
use highbar_store::{Store, Tree};

use super::SnapshotError;

/// A QCCR, in less memory.
pub struct Object {
    pub id: ObjectId,
    name: Rc<str>,
    pub definition: Vec<u8>,
    pub lanes: Vec<LaneAnchor>,
    pub backouts: Vec<BackoutSpan>,
}

impl Object {
    pub fn tree(&self, anchor: &LaneAnchor) -> Tree {
        Tree { key: LaneKey { queue: self.id, lane: anchor.lane() }, queue_name: self.name.clone() }
    }
}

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
        for ordinal in store.qccrs.ordinals() {
            let qccr = store.read_qccr(ordinal).await.map_err(SnapshotError::Damage)?;
            lineage = lineage.or(qccr.lineage);
            if !qccr.flags.contains(QccrFlags::DELETED) {
                let Qccr { object: id, definition, lanes, backouts, .. } = qccr;
                let name = definition.name.as_str().into();
                let definition = definition.encode().expect("it was decoded from as many bytes");
                objects.push(Object { id, name, definition, lanes, backouts });
            }
        }
        let (next_object, log_position) =
            (store.root().next_object.get(), store.root().cut.position.get());
        let lineage = lineage.unwrap_or_default();
        Ok(Self { store, snapshot, objects, lineage, next_object, log_position })
    }

    /// The messages of a lane from `first` on.
    pub fn messages<'b>(&'b self, tree: &'b Tree, anchor: &LaneAnchor, first: u64) -> Messages<'b> {
        let first = first.max(anchor.floor.get());
        let walk = self.walk(tree, anchor, first..u64::MAX).with_pages();
        Messages { contents: self, tree, first, walk, assembly: Assembly::default() }
    }

    /// The numbers below `end` that no message has any more. Finding them reads no page.
    pub fn gaps<'b>(&'b self, tree: &'b Tree, anchor: &LaneAnchor, end: u64) -> Gaps<'b> {
        let floor = anchor.floor.get();
        Gaps { contents: self, walk: self.walk(tree, anchor, floor..end), floor, reached: 0, end }
    }

    fn walk<'b>(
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
    async fn read<T>(&self, read: impl Future<Output = T>) -> Result<T, SnapshotError> {
        let check =
            || if self.snapshot.is_broken() { Err(SnapshotError::Reclaimed) } else { Ok(()) };
        defer().await;
        check()?;
        let found = read.await;
        check().map(|()| found)
    }
}

pub struct Messages<'a> {
    contents: &'a Contents<'a>,
    tree: &'a Tree,
    first: u64,
    walk: PageWalk<'a>,
    assembly: Assembly,
}

impl Messages<'_> {
    /// Hands `sink` what the next run holds, piece by piece. The first piece of a message starts
    /// with its header, and comes with that and its number. Returns false at the end.
    pub async fn next_run(
        &mut self,
        mut sink: impl FnMut(Option<(u64, MessageHeader)>, &[u8]),
    ) -> Result<bool, SnapshotError> {
        let disorder = || SnapshotError::PartOfMessage { queue: self.tree.queue_name.clone() };
        let (run, pages) = loop {
            match self.contents.read(self.walk.next()).await? {
                None if self.assembly.is_between_messages() => return Ok(false),
                None => return Err(disorder()),
                Some((_, Found::Node)) => {}
                Some((_, Found::LostNode(damage))) => return Err(SnapshotError::Damage(damage)),
                Some((run, Found::Run { pages, damages })) => match damages.into_iter().next() {
                    Some(damage) => return Err(SnapshotError::Damage(damage)),
                    None => break (run, pages),
                },
            }
        };
        for (at, bytes) in live_pieces(&run, &pages, self.first) {
            let in_step = self.assembly.is_between_messages() == (at.offset == 0);
            let header = self.assembly.add(at, bytes).filter(|_| in_step).ok_or_else(disorder)?;
            sink((at.offset == 0).then_some((at.number, header)), bytes);
        }
        Ok(true)
    }
}

pub struct Gaps<'a> {
    contents: &'a Contents<'a>,
    walk: IndexWalk<'a>,
    floor: u64,
    /// Every gap before this has been returned.
    reached: u64,
    end: u64,
}

impl Gaps<'_> {
    /// Those up to the end of the next run, which may be none. `None` once there are no more.
    pub async fn next_run(&mut self) -> Result<Option<Vec<Range<u64>>>, SnapshotError> {
        let mut gaps = Vec::new();
        while let Some((entry, read)) = self.contents.read(self.walk.next()).await? {
            read.map_err(SnapshotError::Damage)?;
            if !entry.is_run() {
                continue;
            }
            let numbers = entry.numbers();
            let wanted = numbers.start.max(self.floor)..numbers.end.min(self.end);
            for number in wanted.filter(|number| !entry.removed.get(number - numbers.start)) {
                gaps.extend((self.reached < number).then_some(self.reached..number));
                self.reached = number + 1;
            }
            return Ok(Some(gaps));
        }
        gaps.push(core::mem::replace(&mut self.reached, self.end)..self.end);
        Ok(Some(gaps).filter(|gaps| !gaps[0].is_empty()))
    }
}
