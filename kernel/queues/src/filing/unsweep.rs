//! Bringing swept messages back: ahead of the getter if possible, else while it waits.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::format;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::task::Waker;

use highbar_runtime::ecb::{Duration, WaitList, defer, wait_for};
use highbar_store::layout::index::{IndexEntry, RUN_PAGES_MAX};
use highbar_store::layout::{LaneId, LaneKey, ObjectId, Position};
use highbar_store::{Damage, Fault, Patience, Pin, RunRead, Tree};

use super::unreadable::{Failure, StallKey};
use crate::catalog::Queue;
use crate::lane::Lane;
use crate::{Qmgr, QueueCounts, Wait};

pub const UNSWEEP_ECBS: usize = 8;
const READS_PER_ECB_MAX: usize = 16;
/// The sweeper spares what lies ahead of only one of a lane's getters, so the others would lose a
/// long read ahead.
const LAGGING_ENTRIES_MAX: usize = 8 * RUN_PAGES_MAX;
/// How long the sweeper leaves a run alone for the getter that it was read for.
pub(super) const SPARED_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Request {
    /// A getter waits for this position.
    Reactive(LaneKey, Position),
    Proactive(LaneKey),
    /// Of a read that has failed. Nothing else reads there meanwhile.
    Retry(StallKey, Position),
}

#[derive(Default)]
pub struct Unsweeper {
    requests: RefCell<VecDeque<Request>>,
    /// The reactive requests that are queued or being served.
    awaited: RefCell<BTreeSet<(LaneKey, Position)>>,
    idle_ecbs: WaitList,
}

impl Unsweeper {
    /// Returns whether the reader has come to a new run.
    pub fn follow_reader(&self, lane: &mut Lane, position: Position) -> bool {
        lane.reader.at = position;
        let entered = lane.pages.enter(position);
        let read_ahead_asked = &mut lane.reader.read_ahead_asked;
        if entered && lane.index.root.is_some() && !core::mem::replace(read_ahead_asked, true) {
            self.requests.borrow_mut().push_back(Request::Proactive(lane.key()));
            self.idle_ecbs.wake_all();
        }
        entered
    }

    /// How many reads somebody has asked for, and has not had.
    pub fn awaited_count(&self) -> usize {
        self.awaited.borrow().len()
    }

    pub fn is_awaited_on(&self, queue: ObjectId) -> bool {
        let first = (LaneKey { queue, lane: LaneId::new(0, false) }, Position::default());
        self.awaited.borrow().range(first..).next().is_some_and(|(key, _)| key.queue == queue)
    }

    /// Has one run read, if that leaves an ECB or two for those who wait.
    pub fn read_ahead(&self, key: LaneKey, position: Position) {
        let awaited = &mut *self.awaited.borrow_mut();
        if awaited.len() + 2 < UNSWEEP_ECBS && awaited.insert((key, position)) {
            self.requests.borrow_mut().push_back(Request::Reactive(key, position));
            self.idle_ecbs.wake_all();
        }
    }

    pub fn request_retry(&self, stall: StallKey, from: Position) {
        self.requests.borrow_mut().push_back(Request::Retry(stall, from));
        self.idle_ecbs.wake_all();
    }
}

/// Where to look in which index.
struct Search {
    tree: Tree,
    index: IndexEntry,
    from: Position,
    entries: usize,
    reactive: bool,
    is_retry: bool,
}

enum Reads {
    Started(Vec<(IndexEntry, RunRead)>),
    /// The first run needs this many entries.
    NoMemory(usize),
}

impl Qmgr {
    /// `swept` is `None` if the run is already being read.
    pub(crate) fn wait_for_unsweep(
        &self,
        queue: &mut Queue,
        key: LaneKey,
        swept: Option<Position>,
        waker: &Waker,
    ) {
        queue.getters.add(waker);
        queue.counts.unsweep_waits += 1;
        self.note_wait(Wait::Unsweep);
        let unsweeper = &self.0.unsweeper;
        let swept = swept.filter(|position| !self.0.stalls.covers(key, *position));
        if let Some(position) =
            swept.filter(|position| unsweeper.awaited.borrow_mut().insert((key, *position)))
        {
            unsweeper.requests.borrow_mut().push_front(Request::Reactive(key, position));
            unsweeper.idle_ecbs.wake_all();
        }
    }

    /// One of the unsweep ECBs.
    pub(crate) async fn unsweep(&self) -> Result<(), Fault> {
        let unsweeper = &self.0.unsweeper;
        loop {
            let request =
                unsweeper.idle_ecbs.until(|| unsweeper.requests.borrow_mut().pop_front()).await;
            if let Request::Proactive(key) = request
                && let Some(lane) = self.0.catalog.borrow_mut().lane_mut(key)
            {
                lane.reader.read_ahead_asked = false;
            }
            while let Some(search) = self.plan_search(request) {
                if !self.unsweep_from(search).await {
                    break;
                }
                defer().await;
            }
            match request {
                Request::Reactive(key, position) => {
                    unsweeper.awaited.borrow_mut().remove(&(key, position));
                    self.wake_getters(key);
                }
                Request::Retry(stall @ (key, _), _) => {
                    self.0.stalls.end_retry(stall, &self.0.console);
                    self.wake_getters(key);
                }
                Request::Proactive(_) => {}
            }
        }
    }

    /// On the caller's own ECB, with no reading ahead. It makes one attempt.
    pub(crate) async fn unsweep_one_run(&self, key: LaneKey, position: Position) {
        if let Some(search) = self.plan_search(Request::Reactive(key, position)) {
            self.unsweep_from(Search { entries: 1, ..search }).await;
        }
    }

    fn wake_getters(&self, key: LaneKey) {
        if let Some(queue) = self.0.catalog.borrow().queue(key.queue) {
            queue.getters.wake_unselective();
        }
    }

    /// `None` if what the request wants is resident, on its way, gone, or left to a retry.
    fn plan_search(&self, request: Request) -> Option<Search> {
        let (Request::Reactive(key, _) | Request::Proactive(key) | Request::Retry((key, _), _)) =
            request;
        let catalog = self.0.catalog.borrow();
        let queue = catalog.queue(key.queue)?;
        let lane = queue.lanes.get(&key.lane)?;
        let entries = self.kept_entries(queue).min(queue.width.read_ahead_entries_max());
        let groups = queue.takers.as_ref().and_then(|takers| takers.groups.as_ref());
        let has_trails = groups.is_some_and(|groups| groups.have_trails());
        let entries = if has_trails { entries.min(LAGGING_ENTRIES_MAX) } else { entries };
        // Its next message may be anywhere, so its mover says which runs to read ahead.
        let entries = if key.lane.is_waiting() { 0 } else { entries };
        let (from, entries, reactive) = match request {
            Request::Reactive(_, position) => (lane.first_swept(position, 1)?.0, entries, true),
            Request::Retry(_, position) => (lane.first_swept(position, 1)?.0, 1, true),
            Request::Proactive(_) => {
                let (from, entries) = lane.first_swept(lane.reader.at, entries)?;
                (from, entries, false)
            }
        };
        let is_retry = matches!(request, Request::Retry(..));
        if !is_retry && self.0.stalls.covers(key, from) {
            return None;
        }
        let tree = Tree { key, queue_name: queue.name.clone() };
        Some(Search { tree, index: lane.index.root?, from, entries, reactive, is_retry })
    }

    /// Returns whether the request should be looked at again.
    async fn unsweep_from(&self, search: Search) -> bool {
        let (store, key) = (&self.0.store, search.tree.key);
        let pin = store.pool.pin();
        let found = store.indexes.runs_from(&search.tree, search.index, search.from, &pin).await;
        // A filing that ended meanwhile took removals with it that the old index does not show.
        let index = self.0.catalog.borrow_mut().lane_mut(key).and_then(|lane| lane.index.root);
        if index != Some(search.index) || pin.is_broken() {
            return true;
        }
        match found.map(|runs| self.start_reads(&search, &runs)) {
            Ok(Reads::Started(reads)) => {
                let only_gaps = reads.is_empty();
                self.review_memory();
                for (run, read) in reads {
                    self.finish_read(&search, &run, read, &pin).await;
                }
                self.0.catalog.borrow().queue(key.queue).inspect(|queue| self.review_weight(queue));
                only_gaps || !search.reactive
            }
            Ok(Reads::NoMemory(entries)) if search.reactive => {
                drop(pin);
                wait_for(|waker| self.poll_memory(entries, waker)).await;
                true
            }
            Ok(Reads::NoMemory(_)) => false,
            Err((node, first)) if first.may_pass() => {
                let positions = search.from.min(node.start.get())..node.end.get();
                let (from, records) = (search.from, store.indexes.locate(&search.tree, &node).0);
                let messages = node.numbers().end - from.max(node.start.get()).number;
                let records = records.into();
                let failure = Failure { positions, from, first, records, messages };
                self.note_failed_read(key, failure);
                false
            }
            Err((node, damage)) => {
                self.pass_over_node(&search, &node, &damage);
                true
            }
        }
    }

    fn start_reads(&self, search: &Search, runs: &[IndexEntry]) -> Reads {
        let (catalog, mqm) = (&mut *self.0.catalog.borrow_mut(), &self.0.mqm);
        let queue = catalog.queue_mut(search.tree.key.queue).expect("its index was just seen");
        let lane = queue.lanes.get_mut(&search.tree.key.lane).expect("its index was just seen");
        let (mut reads, mut after, mut taken) = (Vec::new(), search.from, 0);
        for run in runs {
            if reads.len() == READS_PER_ECB_MAX || taken >= search.entries.max(1) {
                break;
            }
            if lane.note_run(core::mem::replace(&mut after, run.end.get()), run) {
                let wanted = search.from.max(run.start.get());
                if !search.is_retry && self.0.stalls.covers(search.tree.key, wanted) {
                    break;
                }
                let entries = usize::from(run.record_count.get());
                let awaited = search.reactive && reads.is_empty();
                // Reading ahead leaves enough for a getter that waits.
                if mqm.available() < entries + if awaited { 0 } else { RUN_PAGES_MAX } {
                    if reads.is_empty() {
                        return Reads::NoMemory(entries);
                    }
                    break;
                }
                lane.begin_loading(run);
                let frames = (0..entries).map(|_| mqm.take()).collect();
                reads.push((*run, self.0.store.indexes.read_run(&search.tree, *run, frames)));
                taken += entries;
            }
        }
        if taken > 0 {
            let QueueCounts { reactive_unsweeps, proactive_unsweeps, .. } = &mut *queue.counts;
            let tally = if search.reactive { reactive_unsweeps } else { proactive_unsweeps };
            tally.record(taken, self.0.ecbs.wall());
        }
        Reads::Started(reads)
    }

    async fn finish_read(&self, search: &Search, run: &IndexEntry, read: RunRead, pin: &Pin<'_>) {
        let (pages, damages) = read.finish(Patience::None).await;
        let (unread, damages): (Vec<_>, Vec<_>) = damages.into_iter().partition(Damage::may_pass);
        if let Some(lane) = self.0.catalog.borrow_mut().lane_mut(search.tree.key) {
            let messages =
                if unread.is_empty() { 0 } else { lane.messages_missing_from(run, &pages) };
            if pin.is_broken() {
                lane.pages.abandon_loading(run);
            } else if messages > 0 {
                lane.pages.abandon_loading(run);
                let (from, first) = (run.start.get(), unread[0].clone());
                drop(pages);
                let records = unread.iter().map(|damage| damage.record).collect();
                let failure =
                    Failure { positions: from..run.end.get(), from, first, records, messages };
                self.note_failed_read(search.tree.key, failure);
            } else {
                let lost = lane.finish_loading(run, pages, self.0.ecbs.now() + SPARED_TIME);
                for damage in &damages {
                    let cost = format!("its run has {lost} messages that cannot be delivered");
                    self.0.store.volume.report(damage, cost);
                }
            }
        }
        self.wake_getters(search.tree.key);
        self.review_memory();
    }

    fn pass_over_node(&self, search: &Search, node: &IndexEntry, damage: &Damage) {
        if let Some(lane) = self.0.catalog.borrow_mut().lane_mut(search.tree.key) {
            let numbers = lane.quarantine_under(node, search.from);
            let count = numbers.end.saturating_sub(numbers.start);
            let cost = format!("so is its duplicate; up to {count} messages cannot be delivered");
            self.0.store.volume.report(damage, cost);
        }
    }
}
