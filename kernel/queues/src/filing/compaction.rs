//! The ECB that rewrites sparse runs, so that a few survivors do not pin a backlog's space.
//!
//! Each node of an index shows the waste under it, so a **pass** through a lane goes straight to
//! the leaves that have some, and no lane without waste is visited. The lanes take turns, a leaf
//! at a time. Nothing is logged: the next root has the new runs in place of the old, or a crash
//! leaves the old. A copy compacts its own volume, since no message changes.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::{Bound, Range};
use core::task::Poll;

use highbar_runtime::ecb::{Duration, Instant, WaitList, defer, wait_for};
use highbar_store::layout::index::{IndexEntry, waste_of, wastes};
use highbar_store::layout::page::PAGE_FILL_BYTES;
use highbar_store::layout::{LaneKey, PAYLOAD_BYTES, Position};
use highbar_store::{Fault, Filing, Repacked, Tree};

use crate::admission::demand::Demand;
use crate::calls::table::LEFT_BY_COMPACTION;
use crate::{Qmgr, Role};

/// Less is not worth a new copy of the nodes above it.
const WASTE_BYTES_MIN: u64 = 2 * PAYLOAD_BYTES as u64;
/// What one step packs on the heap: 1 MB.
const STEP_PAGES_MAX: usize = 256;
/// For a lane in which a pass has had to leave some runs.
const RETRY_PAUSE: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How it waits for a sweep of a nonpersistent lane.
const SWEEP_CHECK: Duration = Duration::from_millis(1);
const SWEEP_CHECKS_MAX: usize = 1000;

#[derive(Clone, Copy, Default)]
struct Pass {
    from: Position,
    /// Leases below this have lasted since an earlier pass, so they are not about to end.
    takes_leased_below: Position,
    /// After the last run that it has left for its leases.
    leased_end: Position,
    has_left_some: bool,
    has_lacked_room: bool,
}

impl Pass {
    fn again(leased_end: Position) -> (Self, bool) {
        (Self { takes_leased_below: leased_end, ..Self::default() }, false)
    }
}

enum Progress {
    Onward,
    Done,
    NoRoom,
}

#[derive(Default)]
pub struct Compactor {
    /// With each, whether the lane has been filed since the pass began.
    passes: RefCell<BTreeMap<LaneKey, (Pass, bool)>>,
    /// Until when, and the `leased_end` of the pass that did so.
    put_off: RefCell<BTreeMap<LaneKey, (Instant, Position)>>,
    next_recall: Cell<Instant>,
    /// Whoever needs the spare records more has a clone.
    pause: Rc<()>,
    pub runs_replaced: Cell<u64>,
    ecb: WaitList,
}

impl Compactor {
    /// Call for each lane at IPL, and whenever one has been filed.
    pub fn consider(&self, key: LaneKey, index: Option<IndexEntry>) {
        // Waiting messages are moved anyway.
        if index.is_some_and(|root| waste_of(&root) >= WASTE_BYTES_MIN) && !key.lane.is_waiting() {
            self.passes.borrow_mut().entry(key).and_modify(|it| it.1 = true).or_default();
            self.ecb.wake_all();
        }
    }

    /// No run is replaced until the result is dropped.
    pub fn pause(&self) -> Rc<()> {
        self.pause.clone()
    }

    fn next_after(&self, last: Option<LaneKey>, now: Instant) -> Option<(LaneKey, Pass)> {
        let passes = &mut *self.passes.borrow_mut();
        if now >= self.next_recall.get() {
            self.next_recall.set(now + CHECK_INTERVAL);
            let put_off = &mut *self.put_off.borrow_mut();
            let due = put_off.extract_if(.., |_, (due, _)| *due <= now);
            passes.extend(due.map(|(key, (_, end))| (key, Pass::again(end))));
        }
        let later =
            passes.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        later.chain(&*passes).next().map(|(key, (pass, _))| (*key, *pass))
    }

    fn note_step(&self, key: LaneKey, pass: Pass, progress: Progress, now: Instant) {
        let passes = &mut *self.passes.borrow_mut();
        let (_, was_filed) = passes.remove(&key).expect("only its ECB ends a pass");
        let (put_off, due) = (&mut *self.put_off.borrow_mut(), now + RETRY_PAUSE);
        match progress {
            Progress::Onward => _ = passes.insert(key, (pass, was_filed)),
            Progress::NoRoom => _ = put_off.insert(key, (due, Position::default())),
            Progress::Done => {
                if pass.has_left_some {
                    let (_, end) = put_off.entry(key).or_insert((due, pass.leased_end));
                    if *end == Position::default() {
                        *end = pass.leased_end;
                    }
                }
                passes.extend(was_filed.then(|| (key, Default::default())));
            }
        }
    }

    /// For a put that cannot wait to see whether leases last. Returns whether there is work.
    fn hurry(&self) -> bool {
        let (passes, put_off) = (&mut *self.passes.borrow_mut(), &mut *self.put_off.borrow_mut());
        if passes.is_empty() {
            let leased = put_off.extract_if(.., |_, (_, end)| *end > Position::default());
            passes.extend(leased.map(|(key, (_, end))| (key, Pass::again(end))));
        }
        !passes.is_empty()
    }
}

fn demand_of(pages: usize) -> Demand {
    Demand { stored_bytes: pages * PAGE_FILL_BYTES, lanes: 1, swbs: 0 }
}

fn positions_of(first: &IndexEntry, last: &IndexEntry) -> Range<Position> {
    first.start.get()..last.end.get()
}

impl Qmgr {
    /// Call at IPL.
    pub(crate) fn find_sparse_lanes(&self) {
        let ids = self.catalog().queue_ids(|summary| summary.waste_bytes >= WASTE_BYTES_MIN);
        for id in ids {
            for lane in self.catalog().queue(id).iter().flat_map(|queue| queue.lanes.values()) {
                self.0.compactor.consider(lane.key(), lane.index.root);
            }
        }
    }

    /// For a put that finds no room. If this is true it waits, and is woken after each step.
    pub(crate) fn await_compaction(&self) -> bool {
        let compactor = &self.0.compactor;
        let may_help = self.has_whole_volume() && compactor.hurry();
        if may_help {
            compactor.ecb.wake_all();
        }
        may_help
    }

    fn has_whole_volume(&self) -> bool {
        matches!(self.0.role.get(), Role::Copy | Role::Active) && !self.has_failed()
    }

    /// A backup or a resync that is reading holds the old runs, so new ones would only add to them.
    fn may_compact(&self) -> bool {
        self.has_whole_volume()
            && Rc::strong_count(&self.0.compactor.pause) == 1
            && (self.0.admission.is_short_of_pool() || self.0.snapshots.try_pass().is_some())
    }

    /// The compaction ECB.
    pub(crate) async fn compact(&self) -> Result<(), Fault> {
        let (compactor, ecbs, mut last) = (&self.0.compactor, &self.0.ecbs, None);
        loop {
            let mut sleep = None;
            let (key, mut pass) = wait_for(|waker| {
                let next = compactor.next_after(last, ecbs.now());
                if let Some(next) = next.filter(|_| self.may_compact()) {
                    return Poll::Ready(next);
                }
                if (next.is_some() || !compactor.put_off.borrow().is_empty())
                    && sleep.insert(ecbs.sleep_for(CHECK_INTERVAL)).poll_elapsed(waker).is_ready()
                {
                    waker.wake_by_ref();
                }
                compactor.ecb.wait(waker)
            })
            .await;
            drop(sleep);
            wait_for(|waker| self.poll_awake_room(waker)).await;
            last = Some(key);
            let progress = self.compact_leaf(key, &mut pass).await?;
            compactor.note_step(key, pass, progress, ecbs.now());
            if compactor.passes.borrow().is_empty() {
                self.0.admission.wake_those_short_of_pool();
            }
            defer().await;
        }
    }

    /// The table is left to its own ECB, which has its records in memory.
    fn index_to_compact(&self, key: LaneKey) -> Option<(Tree, IndexEntry)> {
        let catalog = self.catalog();
        let queue = catalog.queue(key.queue).filter(|_| catalog.table.lane != Some(key))?;
        Some((
            Tree { key, queue_name: queue.name.clone() },
            queue.lanes.get(&key.lane)?.index.root?,
        ))
    }

    async fn compact_leaf(&self, key: LaneKey, pass: &mut Pass) -> Result<Progress, Fault> {
        let index = self.index_to_compact(key).filter(|(_, root)| pass.from < root.end.get());
        let (Some((tree, root)), store) = (index, &self.0.store) else { return Ok(Progress::Done) };
        let found = store.wasteful_leaf(&tree, root, pass.from, &store.pool.pin()).await;
        // The getter that comes to a damaged node reports it.
        let leaf = found.unwrap_or_else(|(node, damage)| {
            pass.has_left_some |= damage.may_pass();
            Vec::from([node])
        });
        let stretch = self.choose_runs(key, &leaf, pass);
        let Some((first, _)) = stretch.first() else {
            pass.from = leaf[leaf.len() - 1].end.get();
            return Ok(Progress::Onward);
        };
        let Some(pages_max) = self.pages_for_step(first) else {
            if core::mem::replace(&mut pass.has_lacked_room, true) {
                return Ok(Progress::NoRoom);
            }
            // It frees the runs that earlier steps have replaced.
            self.next_checkpoint().await;
            return Ok(Progress::Onward);
        };
        pass.has_lacked_room = false;
        let repacked = store.repack(&tree, &stretch, pages_max).await;
        let entries = Vec::from_iter(stretch[..repacked.entries].iter().map(|(run, _)| *run));
        pass.has_left_some |= repacked.has_unread;
        if repacked.verdicts.is_empty() || self.file_repacked(key, &entries, repacked, pass).await?
        {
            pass.from = entries[entries.len() - 1].end.get();
        }
        Ok(Progress::Onward)
    }

    /// A leaf's entries from the first that is chosen to the last, each with whether it is.
    fn choose_runs(
        &self,
        key: LaneKey,
        leaf: &[IndexEntry],
        pass: &mut Pass,
    ) -> Vec<(IndexEntry, bool)> {
        let catalog = self.catalog();
        let Some(lane) = catalog.lane(key) else { return Vec::new() };
        let is_short = self.0.admission.is_short_of_pool();
        let judged = leaf.iter().zip(wastes(leaf)).map(|(run, waste)| {
            let is_due = run.is_run()
                && waste > 0
                && run.start.get() >= pass.from
                && !lane.is_unsettled(run)
                && !lane.has_swbs_in(&positions_of(run, run));
            // Consumers that share a queue settle out of order, which only looks like survival.
            let takes_leased = is_short || run.start.get() < pass.takes_leased_below;
            let is_early = is_due && !takes_leased && lane.has_leases_in(run);
            if is_early {
                (pass.has_left_some, pass.leased_end) = (true, run.end.get());
            }
            (*run, is_due && !is_early)
        });
        let mut stretch = Vec::from_iter(judged.skip_while(|(_, is_chosen)| !is_chosen));
        while let [(first, _), .., (last, is_chosen)] = &stretch[..]
            && (!is_chosen || lane.has_swbs_in(&positions_of(first, last)))
        {
            stretch.pop();
        }
        stretch
    }

    /// On a full volume it takes some of the spare records, for as little as one run.
    fn pages_for_step(&self, first: &IndexEntry) -> Option<usize> {
        if self.pool_has_room(demand_of(STEP_PAGES_MAX)) {
            return Some(STEP_PAGES_MAX);
        }
        Some(Repacked::pages_max_of(first))
            .filter(|pages| self.pool_has_room_leaving(demand_of(*pages), LEFT_BY_COMPACTION))
    }

    /// Returns false if the step should be taken again.
    async fn file_repacked(
        &self,
        key: LaneKey,
        entries: &[IndexEntry],
        repacked: Repacked,
        pass: &mut Pass,
    ) -> Result<bool, Fault> {
        let (store, is_persistent) = (&self.0.store, key.lane.is_persistent());
        let positions = positions_of(&entries[0], &entries[entries.len() - 1]);
        // A root must own all that one filing allocated, or none of it.
        let _turn = if is_persistent { Some(self.filing_turn().await) } else { None };
        let Some(tree) = self.confirm_unchanged(key, entries, &positions).await else {
            pass.has_left_some = true;
            return Ok(true);
        };
        let (demand, replaced) = (demand_of(repacked.pages()), repacked.verdicts.replaced());
        if !self.may_compact() || !self.pool_has_room_leaving(demand, LEFT_BY_COMPACTION) {
            return Ok(false);
        }
        let changes = (self.0.catalog.borrow_mut())
            .change_lane(key, |lane| lane.begin_compaction(tree.queue_name, repacked));
        self.0.admission.promise_pool(demand);
        let mut filing = Filing::new(store);
        let filed = filing.file_lane(changes.expect("it was just seen")).await?;
        let freed = filing.finish().await?;
        self.0.admission.release_pool(demand);

        let mut catalog = self.0.catalog.borrow_mut();
        catalog.change_lane(key, |lane| lane.finish_compaction(&filed, &positions));
        self.free_after_filing(&mut catalog, key, freed);
        drop(catalog);
        self.0.compactor.runs_replaced.update(|runs| runs + replaced);
        if replaced > 0 {
            self.0.admission.expect_room();
        }
        self.review_memory();
        Ok(true)
    }

    /// `Some` in a turn in which the index has these very entries, and can be filed.
    async fn confirm_unchanged(
        &self,
        key: LaneKey,
        entries: &[IndexEntry],
        positions: &Range<Position>,
    ) -> Option<Tree> {
        let store = &self.0.store;
        let is_busy = || self.catalog().lane(key).is_some_and(|it| it.index.is_being_filed());
        for _ in (0..SWEEP_CHECKS_MAX).take_while(|_| is_busy()) {
            self.0.ecbs.sleep_for(SWEEP_CHECK).await;
        }
        let (tree, root) = self.index_to_compact(key)?;
        let found = store.indexes.runs_from(&tree, root, positions.start, &store.pool.pin()).await;
        let catalog = self.catalog();
        let lane = catalog.lane(key).filter(|lane| lane.index.root == Some(root) && !is_busy())?;
        (found.ok()?.starts_with(entries) && !lane.has_swbs_in(positions)).then_some(tree)
    }
}
