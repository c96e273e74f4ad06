//! A running queue manager's definitions and persistent messages, as of one checkpoint.
//!
//! It reads the pool and takes no MQM, so it evicts nothing and holds no queue.

use alloc::format;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_queues::{Qmgr, Snapshot};
use highbar_runtime::ecb::defer;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::lineage::Lineage;
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::qccr::{BackoutSpan, LaneAnchor, QccrFlags};
use highbar_store::layout::{LaneKey, ObjectId};
use highbar_store::{Damage, Patience, Store, Tree};

use super::ToolError;
use super::walk::{Assembly, Found, LaneWalk, live_pieces};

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

pub struct Frozen<'a> {
    store: &'a Store,
    snapshot: Snapshot<'a>,
    pub objects: Vec<Object>,
    pub lineage: Lineage,
    pub next_object: u64,
    pub log_position: u64,
}

impl<'a> Frozen<'a> {
    pub async fn take(qmgr: &'a Qmgr) -> Result<Self, ToolError> {
        let busy =
            || ToolError::new("another backup is under way, or a partner is being resynchronized");
        let mut snapshot = qmgr.snapshot().ok_or_else(busy)?;
        let _turn = snapshot.take().await.map_err(ToolError::new)?;
        let (store, mut objects, mut lineage) = (qmgr.store(), Vec::new(), None);
        for ordinal in store.qccrs.ordinals() {
            let qccr = store.read_qccr(ordinal).await.map_err(damaged)?;
            lineage = lineage.or(qccr.lineage);
            if !qccr.flags.contains(QccrFlags::DELETED) {
                objects.push(Object {
                    id: qccr.object,
                    name: qccr.definition.name.as_str().into(),
                    definition: qccr
                        .definition
                        .encode()
                        .expect("it was decoded from as many bytes"),
                    lanes: qccr.lanes,
                    backouts: qccr.backouts,
                });
            }
        }
        let (next_object, log_position) =
            (store.root().next_object.get(), store.root().cut.position.get());
        Ok(Self {
            store,
            snapshot,
            objects,
            lineage: lineage.unwrap_or_default(),
            next_object,
            log_position,
        })
    }

    /// The messages of a lane from `first` on.
    pub fn messages<'b>(&'b self, tree: &'b Tree, anchor: &LaneAnchor, first: u64) -> Messages<'b> {
        let (index, first) =
            (anchor.index().filter(|_| anchor.depth > 0), first.max(anchor.floor.get()));
        let walk = LaneWalk::from_number(self.store, tree, index, first);
        Messages { frozen: self, tree, first, walk, assembly: Assembly::default() }
    }

    /// The numbers below `end` that no message has any more. Finding them reads no page.
    pub fn gaps<'b>(&'b self, tree: &'b Tree, anchor: &LaneAnchor, end: u64) -> Gaps<'b> {
        let unvisited = anchor.index().filter(|_| anchor.depth > 0).into_iter().collect();
        Gaps { frozen: self, tree, unvisited, floor: anchor.floor.get(), reached: 0, end }
    }

    /// The pin is checked before a read, lest that be reported as damage; and after, lest it be
    /// believed.
    async fn read<T>(&self, read: impl Future<Output = T>) -> Result<T, ToolError> {
        const BROKEN: &str =
            "the volume ran short of space, and took back the records that it was reading";
        let check = || if self.snapshot.is_broken() { Err(ToolError::new(BROKEN)) } else { Ok(()) };
        defer().await;
        check()?;
        let found = read.await;
        check().map(|()| found)
    }
}

fn damaged(damage: Damage) -> ToolError {
    ToolError(match damage.may_pass() {
        true => format!("{damage}. Try again once the disk is well"),
        false => format!("{damage}. Stop the queue manager and run highbar verify"),
    })
}

pub struct Messages<'a> {
    frozen: &'a Frozen<'a>,
    tree: &'a Tree,
    first: u64,
    walk: LaneWalk<'a>,
    assembly: Assembly,
}

impl Messages<'_> {
    /// Hands `sink` what the next run holds, piece by piece. The first piece of a message starts
    /// with its header, and comes with that and its number. Returns false at the end.
    pub async fn next_run(
        &mut self,
        mut sink: impl FnMut(Option<(u64, MessageHeader)>, &[u8]),
    ) -> Result<bool, ToolError> {
        let disorder =
            || ToolError(format!("queue {} holds part of a message", self.tree.queue_name));
        let (run, pages) = loop {
            match self.frozen.read(self.walk.next()).await? {
                None if self.assembly.is_between_messages() => return Ok(false),
                None => return Err(disorder()),
                Some((_, Found::Node)) => {}
                Some((_, Found::LostNode(damage))) => return Err(damaged(damage)),
                Some((run, Found::Run { pages, damages })) => match damages.into_iter().next() {
                    Some(damage) => return Err(damaged(damage)),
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
    frozen: &'a Frozen<'a>,
    tree: &'a Tree,
    /// The next is last.
    unvisited: Vec<IndexEntry>,
    floor: u64,
    /// Every gap before this has been returned.
    reached: u64,
    end: u64,
}

impl Gaps<'_> {
    /// Those up to the end of the next run, which may be none. `None` once there are no more.
    pub async fn next_run(&mut self) -> Result<Option<Vec<Range<u64>>>, ToolError> {
        let mut gaps = Vec::new();
        while let Some(entry) = self.unvisited.pop().filter(|it| it.numbers().start < self.end) {
            let numbers = entry.numbers();
            if numbers.end <= self.floor {
                continue;
            }
            if !entry.is_run() {
                let indexes = &self.frozen.store.indexes;
                let children = indexes.children(self.tree, &entry, None, Patience::Brief);
                let children = self.frozen.read(children).await?.map_err(damaged)?;
                self.unvisited.extend(children.into_iter().rev());
                continue;
            }
            let wanted = numbers.start.max(self.floor)..numbers.end.min(self.end);
            for number in wanted.filter(|number| !entry.removed.get(number - numbers.start)) {
                gaps.extend((self.reached < number).then_some(self.reached..number));
                self.reached = number + 1;
            }
            return Ok(Some(gaps));
        }
        self.unvisited.clear();
        gaps.push(core::mem::replace(&mut self.reached, self.end)..self.end);
        Ok(Some(gaps).filter(|gaps| !gaps[0].is_empty()))
    }
}
