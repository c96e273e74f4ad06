//! The reads that a search by ID waits for: pages of the ID index, and then the message's own.
//!
//! What they find stays with its lane until newer finds need the memory.

use alloc::boxed::Box;
use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::Rc;
use core::cell::{Cell, RefCell};
use core::task::Waker;

use highbar_runtime::ecb::{WaitList, defer};
use highbar_store::layout::page::IdHash;
use highbar_store::layout::{LaneId, LaneKey, ObjectId, Position, RECORD_BYTES};
use highbar_store::{Fault, IDS_REBUILT, Tree};

use super::unsweep::SPARED_TIME;
use crate::Qmgr;
use crate::admission::demand::Demand;
use crate::lane::{Lane, Need};

pub const FIND_ECBS: usize = 4;
const REQUESTS_MAX: usize = 4096;
/// Of a longer message, the rest is read with its runs.
const EXCERPT_BYTES_MAX: usize = 192 << 10;
const FINDS_BYTES_MAX: usize = 4 << 20;
/// What any find takes, in its lane and here.
const FIND_BYTES: usize = 256;

type Request = (LaneKey, Need);

#[derive(Default)]
pub struct Finder {
    requests: RefCell<VecDeque<Request>>,
    /// For the requests that are queued or being served.
    waiters: RefCell<BTreeMap<Request, WaitList>>,
    waiting_for_room: WaitList,
    /// With their sizes, the oldest first.
    finds: RefCell<VecDeque<(Request, usize)>>,
    finds_bytes: Cell<usize>,
    idle_ecbs: WaitList,
}

impl Finder {
    pub fn has_any_on(&self, queue: ObjectId) -> bool {
        let first = (LaneKey { queue, lane: LaneId::new(0, false) }, Need::Lead(IdHash::NONE, 0));
        self.waiters.borrow().range(first..).next().is_some_and(|((key, _), _)| key.queue == queue)
    }

    pub fn wait_for(&self, request: Request, waker: &Waker) {
        let mut waiters = self.waiters.borrow_mut();
        let is_full = waiters.len() >= REQUESTS_MAX;
        match waiters.entry(request) {
            Entry::Occupied(known) => known.get().add(waker),
            Entry::Vacant(_) if is_full => self.waiting_for_room.add(waker),
            Entry::Vacant(new) => {
                new.insert(WaitList::default()).add(waker);
                self.requests.borrow_mut().push_back(request);
                self.idle_ecbs.wake_all();
            }
        }
    }
}

impl Qmgr {
    /// Lets filings give ID indexes the pool that no put has been promised.
    pub(crate) fn allow_id_indexes(&self) {
        let shared = Rc::downgrade(&self.0);
        self.0.store.indexes.allow_ids(Box::new(move |key, records| {
            shared.upgrade().map(Self).is_some_and(|qmgr| {
                let stored_bytes = records as usize * RECORD_BYTES;
                let is_64_bit = qmgr
                    .0
                    .catalog
                    .borrow()
                    .shell(key.queue)
                    .is_some_and(|it| it.width.indexes_ids());
                is_64_bit && qmgr.pool_has_room(Demand { stored_bytes, ..Demand::default() })
            })
        }));
    }

    /// One of the finder's ECBs.
    pub(crate) async fn find(&self) -> Result<(), Fault> {
        let finder = &self.0.finder;
        loop {
            let request @ (key, need) =
                finder.idle_ecbs.until(|| finder.requests.borrow_mut().pop_front()).await;
            let name = self.0.catalog.borrow().object(key.queue).map(|queue| queue.name.clone());
            if let Some(tree) = name.map(|queue_name| Tree { key, queue_name }) {
                let found = match need {
                    Need::Lead(id, from) => self.look_up(&tree, id, from).await,
                    Need::Message(id, number) => self.excerpt(&tree, id, number).await,
                };
                found.inspect(|(find, bytes)| self.keep_find((key, *find), FIND_BYTES + bytes));
                self.in_lane(key, |lane| lane.spare_finds(self.0.ecbs.now() + SPARED_TIME));
            }
            finder.waiters.borrow_mut().remove(&request).inspect(WaitList::wake_all);
            finder.waiting_for_room.wake_all();
            defer().await;
        }
    }

    fn in_lane<T>(&self, key: LaneKey, act: impl FnOnce(&mut Lane) -> T) -> Option<T> {
        self.0.catalog.borrow_mut().lane_mut(key).map(act)
    }

    /// Returns what it has left with the lane, and its size. Searches ask again after `None`.
    async fn look_up(&self, tree: &Tree, id: IdHash, from: u64) -> Option<(Need, usize)> {
        let store = &self.0.store;
        let anchor =
            self.in_lane(tree.key, |lane| lane.id_anchor()).filter(|it| from < it.end.get())?;
        let pin = store.pool.pin();
        match store.indexes.look_up(tree, anchor, (id, from), &pin).await {
            _ if pin.is_broken() => None,
            Ok(lead) => {
                let bytes = 2 * size_of_val(&lead.numbers[..]);
                self.in_lane(tree.key, |lane| (lane.add_lead(id, from, lead), bytes))
            }
            Err(damage) => {
                store.volume.report(&damage, IDS_REBUILT);
                self.0.catalog.borrow_mut().change_lane(tree.key, Lane::distrust_ids);
                self.0.checkpoints.request();
                None
            }
        }
    }

    /// The same.
    async fn excerpt(&self, tree: &Tree, id: IdHash, number: u64) -> Option<(Need, usize)> {
        let (store, key) = (&self.0.store, tree.key);
        let (root, pin) = (self.in_lane(key, |lane| lane.index.root)??, store.pool.pin());
        let runs = store.indexes.runs_from(tree, root, Position::start_of(number), &pin).await;
        // A filing that ended meanwhile took removals with it that the old index does not show.
        if self.in_lane(key, |lane| lane.index.root)? != Some(root) || pin.is_broken() {
            return None;
        }
        let mut bytes = None;
        if let Ok(runs) = runs {
            self.in_lane(key, |lane| lane.begin_excerpt(id, number, &runs))?.then_some(())?;
            bytes = store.indexes.fetch(tree, root, (number, EXCERPT_BYTES_MAX), &pin).await;
        }
        let size = bytes.as_ref().map_or(0, |bytes| bytes.len());
        self.in_lane(key, |lane| lane.finish_excerpt(number, bytes.filter(|_| !pin.is_broken())))?;
        Some((Need::Message(id, number), size))
    }

    fn keep_find(&self, new: Request, bytes: usize) {
        let Finder { finds, finds_bytes, .. } = &self.0.finder;
        let finds = &mut *finds.borrow_mut();
        finds.push_back((new, bytes));
        finds_bytes.update(|total| total + bytes);
        while let Some(((key, find), bytes)) =
            finds.pop_front_if(|_| finds_bytes.get() > FINDS_BYTES_MAX)
        {
            finds_bytes.update(|total| total - bytes);
            // A queue that sleeps has forgotten them all.
            if self.0.catalog.borrow().awake_queue(key.queue).is_some() {
                self.in_lane(key, |lane| lane.forget_find(find));
            }
        }
    }
}
