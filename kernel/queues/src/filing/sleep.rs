//! Which queues sleep, and when. `catalog/sleepers.rs` says what that means.
//!
//! A queue that has been left alone for a while, and has nothing in MQM, falls asleep by itself.
//! When too many lanes are awake, others are made to: their pages are filed and dropped. At the
//! limit, puts and gets wait for that, which takes the disk and never a client.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, Ref, RefCell};
use core::cmp::Reverse;
use core::task::{Poll, Waker};

use highbar_runtime::ecb::{Duration, Instant, WaitList, WallTime, defer};
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::{LaneKey, ObjectId};
use highbar_store::{Fault, Filing};

use crate::catalog::crowd::Crowd;
use crate::catalog::{Catalog, Life, Queue};
use crate::lane::{Lane, Readiness};
use crate::{Qmgr, Role, Wait, is_private};

/// Of the monitor. By then a queue's rates have fallen to nothing.
const IDLE_TICKS: u32 = 10;
/// In eighths of the limit: how many lanes a round aims to leave awake, and how many are few enough
/// to spare the disk, or a queue that is in steady use or has expired messages.
const TARGET: usize = 2;
const ENOUGH: usize = 3;
const LIMIT: usize = 8;
/// Queues in steady use may go so far beyond it, so that one who passes through many holds up none.
const STEADY_LIMIT: usize = 10;
/// Until their filing ends they count twice in the pool.
const FILED_ENTRIES_MAX: usize = 2048;
const FRUITLESS_PAUSE: Duration = Duration::from_millis(1);
/// For a queue whose expired messages have nowhere to go.
const STUCK_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Sleep {
    pub crowd: Rc<Crowd>,
    pub waiting: WaitList,
    held_since: Cell<Option<Instant>>,
    /// After each round one call goes ahead, though it may itself wake more than the limit.
    has_pass: Cell<bool>,
    /// The last round left too many awake, so steady use must wait its turn too.
    is_overrun: Cell<bool>,
    /// Queues that have slept with the records of dropped messages still to be freed.
    unpruned: RefCell<Vec<ObjectId>>,
    sleeps: Cell<u64>,
}

impl Sleep {
    pub fn new(crowd: Rc<Crowd>) -> Self {
        Self { crowd, ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SleepUse {
    pub sleeping_queues: u64,
    pub awake_lanes: u64,
    /// How often a queue has fallen asleep since IPL.
    pub sleeps: u64,
    /// For how long a put or a get has waited for some to.
    pub wait: Option<Duration>,
}

fn set_unpruned(catalog: &mut Catalog, id: ObjectId, is_unpruned: bool) {
    for key in catalog.lane_keys(id).into_iter().filter(|key| !key.lane.is_persistent()) {
        catalog
            .change_lane(key, |lane| lane.index.unpruned = is_unpruned && !lane.index.is_empty());
    }
}

impl Qmgr {
    /// For reading. A caller that goes through many queues takes it afresh for each.
    pub(crate) fn catalog(&self) -> Ref<'_, Catalog> {
        if self.0.sleep.crowd.has_many_glances()
            && let Ok(mut catalog) = self.0.catalog.try_borrow_mut()
        {
            catalog.sleepers.end_glances();
        }
        self.0.catalog.borrow()
    }

    /// Ready while there is room for another queue to wake.
    #[inline]
    pub(crate) fn poll_awake_room(&self, waker: &Waker) -> Poll<()> {
        let sleep = &self.0.sleep;
        if !sleep.crowd.exceeds(LIMIT) || sleep.has_pass.take() || self.has_failed() {
            return Poll::Ready(());
        }
        sleep.held_since.update(|since| since.or(Some(self.0.ecbs.now())));
        sleep.crowd.watcher.wake_all();
        self.because(Wait::Sleep, sleep.waiting.wait(waker))
    }

    /// The same, if any of these queues sleeps.
    #[inline]
    pub(crate) fn poll_room_to_wake(
        &self,
        ids: impl IntoIterator<Item = ObjectId>,
        waker: &Waker,
    ) -> Poll<()> {
        let sleeps = |id| self.0.catalog.borrow().sleepers.packed(id).is_some();
        let must_wait = self.0.sleep.crowd.exceeds(LIMIT) && ids.into_iter().any(sleeps);
        if must_wait { self.poll_awake_room(waker) } else { Poll::Ready(()) }
    }

    /// The same for a client's put or get.
    #[inline]
    pub(crate) fn poll_room_to_use(&self, id: ObjectId, waker: &Waker) -> Poll<()> {
        let Sleep { crowd, is_overrun, .. } = &self.0.sleep;
        let is_steady = || {
            let catalog = self.0.catalog.borrow();
            catalog.shell(id).is_some_and(|queue| queue.activity.is_steady(catalog.tick))
        };
        if !crowd.exceeds(LIMIT) || !crowd.exceeds(STEADY_LIMIT) && !is_overrun.get() && is_steady()
        {
            return Poll::Ready(());
        }
        self.poll_awake_room(waker)
    }

    pub fn sleep_use(&self) -> SleepUse {
        let sleep = &self.0.sleep;
        SleepUse {
            sleeping_queues: self.0.catalog.borrow().sleepers.count() as u64,
            awake_lanes: sleep.crowd.lanes() as u64,
            sleeps: sleep.sleeps.get(),
            wait: sleep.held_since.get().map(|since| self.0.ecbs.now() - since),
        }
    }

    fn readiness(&self, queue: &Queue, now: Instant) -> Readiness {
        if queue.life != Life::Defined
            || is_private(&queue.name)
            || queue.takers_need_ticks()
            || self.0.stalls.has_any_on(queue.id)
            // A get may need reads in several lanes, and would lose the first while it waits.
            || self.0.finder.has_any_on(queue.id)
            || self.0.unsweeper.is_awaited_on(queue.id) && queue.resident_entries() > 0
            // Beside so many pages its lanes cost nothing, and the sweeper knows best what to keep.
            || queue.resident_entries() >= RUN_PAGES_MAX * queue.weight()
        {
            return Readiness::Busy;
        }
        let is_in_cut = queue.counts.checkpoints.in_progress;
        let own = if is_in_cut { Readiness::AfterFiling } else { Readiness::Ready };
        queue.lanes.values().map(|lane| lane.readiness(now)).fold(own, Ord::max)
    }

    /// It must be ready. The monitor will not see it again, so it has its last tick now.
    fn put_to_sleep(&self, catalog: &mut Catalog, id: ObjectId) {
        let (queue, wall) = (catalog.wake(id).expect("it is awake"), self.0.ecbs.wall());
        queue.tick(self.0.ecbs.now(), wall);
        (queue.counts.get_bytes_per_s, queue.returns.recent_offers) = (0, 0);
        self.review_depth(queue);
        self.review_quota(queue);
        self.note_last_reading(queue);
        let not_before = if self.is_expiry_held(id) { wall + STUCK_PAUSE } else { WallTime::PAST };
        let alarm = queue.next_expiry().max(not_before);
        catalog.put_to_sleep(id, alarm, self.0.store.qccrs.lanes(id));
        self.0.sleep.sleeps.update(|count| count + 1);
    }

    /// For a change that cannot wait, and may be one of thousands. A queue that it wakes goes back
    /// to sleep if many are awake.
    pub(crate) fn in_passing(&self, id: ObjectId, change: impl FnOnce(&mut Catalog)) {
        let catalog = &mut *self.0.catalog.borrow_mut();
        let was_asleep = catalog.sleepers.packed(id).is_some();
        change(catalog);
        if was_asleep {
            self.sleep_if_crowded(catalog, id);
        }
    }

    /// Whether as many are awake as a round would leave.
    pub(crate) fn is_crowded(&self) -> bool {
        self.0.sleep.crowd.exceeds(TARGET)
    }

    /// For an IPL or a stop, which goes through all the queues and has finished with this one.
    pub(crate) fn sleep_if_crowded(&self, catalog: &mut Catalog, id: ObjectId) {
        let is_ready = |queue| self.readiness(queue, self.0.ecbs.now()) == Readiness::Ready;
        if self.is_crowded() && catalog.awake_queue(id).is_some_and(is_ready) {
            self.put_to_sleep(catalog, id);
        }
    }

    /// The same for one whose nonpersistent lanes have just been cleared. Their records are freed later.
    pub(crate) fn sleep_unpruned_if_crowded(&self, catalog: &mut Catalog, id: ObjectId) {
        if self.is_crowded() {
            set_unpruned(catalog, id, false);
            self.0.sleep.unpruned.borrow_mut().push(id);
            self.sleep_if_crowded(catalog, id);
        }
    }

    fn wake_some_to_prune(&self) {
        let Sleep { crowd, unpruned, .. } = &self.0.sleep;
        while let Some(id) = unpruned.borrow_mut().pop_if(|_| !crowd.exceeds(LIMIT - TARGET)) {
            set_unpruned(&mut self.0.catalog.borrow_mut(), id, true);
        }
    }

    /// Replay cannot wait for a checkpoint, and needs none: what it leaves unfiled was all awake
    /// at once when it was logged.
    pub(crate) fn thin_out_for_replay(&self) {
        let crowd = &self.0.sleep.crowd;
        if crowd.needs_thinning() {
            self.thin_out();
            crowd.busy_lanes.set(crowd.lanes());
        }
    }

    /// Those that are ready, each with what `rank` makes of it. It also counts the busy lanes.
    fn ready_queues<K>(&self, rank: impl Fn(&Queue) -> K) -> Vec<(K, ObjectId)> {
        let (now, mut ready, mut busy_lanes) = (self.0.ecbs.now(), Vec::new(), 0);
        for queue in self.0.catalog.borrow().queues() {
            match self.readiness(queue, now) {
                Readiness::Ready => ready.push((rank(queue), queue.id)),
                Readiness::AfterFiling => {}
                Readiness::Busy => busy_lanes += queue.weight(),
            }
        }
        self.0.sleep.crowd.busy_lanes.set(busy_lanes);
        ready
    }

    /// At each tick of the monitor.
    pub(crate) fn let_idle_queues_sleep(&self) {
        let tick = self.0.catalog.borrow().tick;
        let is_idle =
            |it: &Queue| it.activity.idle_ticks(tick) >= IDLE_TICKS && it.resident_entries() == 0;
        for (_, id) in self.ready_queues(is_idle).into_iter().filter(|(is_idle, _)| *is_idle) {
            self.put_to_sleep(&mut self.0.catalog.borrow_mut(), id);
        }
        self.wake_some_to_prune();
        self.0.sleep.crowd.watcher.wake_all();
        self.review_sleep();
    }

    /// Puts queues to sleep, the longest idle first. Returns whether that was enough.
    fn thin_out(&self) -> bool {
        let (crowd, wall) = (&self.0.sleep.crowd, self.0.ecbs.wall());
        let tick = self.0.catalog.borrow().tick;
        let mut ready = self.ready_queues(|it| {
            let is_wanted = it.next_expiry() <= wall || it.activity.is_steady(tick);
            (is_wanted, Reverse(it.activity.idle_ticks(tick)))
        });
        ready.sort_unstable();
        for ((is_wanted, _), id) in ready {
            if crowd.exceeds(if is_wanted { ENOUGH } else { TARGET }) {
                self.put_to_sleep(&mut self.0.catalog.borrow_mut(), id);
            }
        }
        self.review_sleep();
        self.review_memory();
        !crowd.exceeds(ENOUGH)
    }

    fn review_sleep(&self) {
        let sleep = &self.0.sleep;
        if !sleep.crowd.exceeds(LIMIT) || sleep.has_pass.get() {
            sleep.held_since.set(None);
            sleep.waiting.wake_all();
        }
    }

    /// The sleep ECB. A round takes the cheaper steps first, and ends when one has been enough.
    pub(crate) async fn keep_few_awake(&self) -> Result<(), Fault> {
        let (sleep, volume) = (&self.0.sleep, &self.0.store.volume);
        let is_due = || {
            self.0.catalog.borrow_mut().sleepers.end_glances();
            sleep.crowd.needs_thinning() && self.0.role.get() != Role::Recovering
        };
        loop {
            sleep.crowd.watcher.until(|| is_due().then_some(())).await;
            let sleeps_before = sleep.sleeps.get();
            if !self.thin_out() && self.wait_for_commits().await.is_ok() {
                self.file_nonpersistent_pages().await?;
                if !self.thin_out() {
                    self.next_checkpoint().await;
                    self.thin_out();
                }
            }
            volume.fault().map_or(Ok(()), Err)?;
            sleep.has_pass.set(true);
            sleep.is_overrun.set(sleep.crowd.exceeds(LIMIT));
            self.review_sleep();
            match sleep.sleeps.get() == sleeps_before {
                true => self.0.ecbs.sleep_for(FRUITLESS_PAUSE).await,
                false => defer().await,
            }
        }
    }

    /// Those of the queues that could then sleep. Many lanes share each wait for the disk.
    async fn file_nonpersistent_pages(&self) -> Result<(), Fault> {
        let can_be_filed = |lane: &Lane| {
            lane.load().unfiled_nonpersistent_entries > 0 && !lane.index.is_being_filed()
        };
        let mut keys: Vec<LaneKey> = {
            let (catalog, now) = (self.0.catalog.borrow(), self.0.ecbs.now());
            let queues = catalog.queues().filter(|it| self.readiness(it, now) != Readiness::Busy);
            let lanes = queues.flat_map(|queue| queue.lanes.values());
            lanes.filter(|lane| can_be_filed(lane)).map(Lane::key).collect()
        };
        let begin = |key: LaneKey| {
            let catalog = &mut *self.0.catalog.borrow_mut();
            let queue = catalog.awake_queue(key.queue)?;
            let name = queue.lanes.get(&key.lane).is_some_and(can_be_filed).then_some(&queue.name);
            let name = name?.clone();
            catalog.change_lane(key, |lane| lane.begin_filing(name, FILED_ENTRIES_MAX))
        };
        while !keys.is_empty() {
            let (mut filing, mut lanes, mut entries) = (Filing::new(&self.0.store), Vec::new(), 0);
            while entries < FILED_ENTRIES_MAX
                && let Some(key) = keys.pop()
            {
                let Some(changes) = begin(key) else { continue };
                entries += changes.runs.iter().map(|run| run.pages.len()).sum::<usize>();
                lanes.push((key, filing.file_lane(changes).await?));
            }
            let freed = filing.finish().await?;
            for (key, filed) in &lanes {
                self.0.catalog.borrow_mut().change_lane(*key, |lane| lane.finish_filing(filed));
                self.0.compactor.consider(*key, filed.index);
            }
            self.0.store.retire(freed);
            self.review_memory();
        }
        Ok(())
    }

    /// Wakes queues in which a message has expired, for as long as few such are awake. Returns
    /// whether it has woken some and left others.
    pub(crate) fn wake_expiring_queues(&self) -> bool {
        let (catalog, wall) = (&mut *self.0.catalog.borrow_mut(), self.0.ecbs.wall());
        let is_expiring = |it: &&Queue| it.next_expiry() <= wall && !self.is_expiry_held(it.id);
        let awake: usize = catalog.queues().filter(is_expiring).map(Queue::weight).sum();
        let mut woken = 0;
        while let Some(id) = catalog.sleepers.first_due_by(wall) {
            if awake + woken > self.0.sleep.crowd.lanes_max * TARGET / 8 {
                return woken > 0;
            }
            woken += catalog.queue_mut(id).expect("it has an alarm").weight();
        }
        false
    }
}
