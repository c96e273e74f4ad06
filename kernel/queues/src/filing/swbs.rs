//! 31-bit queues: room in the SWB pool, their one sweeper ECB, their unsweep, and migration.
//!
//! A queue changes kind when its definition is applied: from then on puts go to the new kind of
//! memory. The sweeper then files whatever is in the old kind. Nothing about that is logged, since
//! every checkpoint has each message in the index whichever memory holds it.

use alloc::collections::BTreeSet;
use alloc::format;
use core::cell::{Cell, RefCell};
use core::task::{Poll, Waker};

use highbar_runtime::ecb::{Duration, WaitList, defer};
use highbar_store::layout::log::{LogRecord, RecordKind};
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{LaneKey, ObjectId};
use highbar_store::memory::ChainReader;
use highbar_store::{Fault, Filing};
use zerocopy::IntoBytes;

use crate::admission::demand::Demand;
use crate::catalog::Queue;
use crate::catalog::width::Width;
use crate::lane::{Lane, swbs_for};
use crate::{Qmgr, Ticket, Wait};

/// How much one filing sweeps, which is how long a checkpoint may have to wait for it.
const STEP_SWBS_MAX: usize = 16_384;
const BUSY_LANE_PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct SwbSweeper {
    /// Queues with messages in the wrong kind of memory.
    misplaced: RefCell<BTreeSet<ObjectId>>,
    sweeping: Cell<bool>,
    /// From the first migration to 31 bits on: the last batch that may have a put from before one.
    /// That was promised no pool for a checkpoint's copies, so its batch stays out of SWBs.
    unpromised: Cell<Option<Ticket>>,
    /// How many SWBs must be available before the puts that wait can go on.
    shortage_swbs: Cell<usize>,
    waiting: WaitList,
    sweeper: WaitList,
}

impl SwbSweeper {
    pub fn note_misplaced(&self, queue: ObjectId) {
        self.misplaced.borrow_mut().insert(queue);
        self.wake();
    }

    pub fn note_unpromised(&self, ticket: Ticket) {
        self.unpromised.update(|last| last.max(Some(ticket)));
    }

    pub fn wake(&self) {
        self.sweeper.wake_all();
    }

    /// At a checkpoint's cut. Returns whether puts and gets must wait for [`Self::release`].
    pub fn hold(&self, queue: &mut Queue) -> bool {
        let is_rewritten = |lane: &Lane| lane.key().lane.is_persistent() && lane.swbs.in_use > 0;
        queue.width.is_held = queue.width.uses_swbs() && queue.lanes.values().any(is_rewritten);
        queue.width.is_held
    }

    pub fn release(&self, queue: &mut Queue) {
        assert!(core::mem::take(&mut queue.width.is_held));
        queue.getters.wake_all();
        self.waiting.wake_all();
    }
}

impl Qmgr {
    /// What messages may still take. A quarter of the pool, or 4,096, is left for new ECBs.
    fn available_swbs(&self) -> usize {
        let pool = &self.0.swbs;
        (pool.capacity() - pool.in_use()).saturating_sub((pool.capacity() / 4).min(4096))
    }

    /// A longer message goes through MQM to the pool, and is read back the same way.
    fn fits_in_swbs(&self, swbs: usize) -> bool {
        swbs <= self.0.swbs.capacity() / 4
    }

    /// For `apply`. What a 31-bit queue cannot have in SWBs goes to MQM, for the sweeper to file.
    #[inline]
    pub(crate) fn append_to_lane(
        &self,
        lane: &mut Lane,
        width: Width,
        header: &MessageHeader,
        body: ChainReader<'_>,
    ) {
        if width.uses_swbs() && !lane.key().lane.is_waiting() {
            let swbs = swbs_for(header);
            let has_room = self.fits_in_swbs(swbs) && swbs <= self.available_swbs();
            let unpromised = self.0.swb_sweeper.unpromised.get();
            let is_promised = unpromised.is_none_or(|ticket| self.0.commits.is_complete(ticket));
            if has_room && is_promised && lane.can_append_to_swbs() && !self.is_copy() {
                return lane.append_to_swbs(header, body, &self.0.swbs);
            }
            self.0.swb_sweeper.note_misplaced(lane.key().queue);
        }
        lane.append(header, body, || self.0.mqm.take());
    }

    /// For a put that joins a batch with no promise of SWBs. Its unit may be older than a migration.
    #[inline]
    pub(crate) fn review_unpromised(&self, key: LaneKey, header: &MessageHeader, batch: Ticket) {
        if self.0.swb_sweeper.unpromised.get().is_some()
            && !key.lane.is_waiting()
            && self.fits_in_swbs(swbs_for(header))
            && self.0.catalog.borrow().shell(key.queue).is_some_and(|it| it.width.uses_swbs())
        {
            self.0.swb_sweeper.note_unpromised(batch);
        }
    }

    /// A put to a 31-bit queue waits while the queue is checkpointed, or SWBs are being freed.
    /// Returns how many it will take.
    pub(crate) fn poll_swbs(
        &self,
        queue: ObjectId,
        header: &MessageHeader,
        waker: &Waker,
    ) -> Poll<usize> {
        let catalog = self.0.catalog.borrow();
        let Some(queue) = catalog.queue(queue).filter(|queue| queue.width.uses_swbs()) else {
            return Poll::Ready(0);
        };
        let (state, swbs) = (&self.0.swb_sweeper, swbs_for(header));
        if queue.width.is_held {
            return self.because(Wait::Checkpoint, state.waiting.wait(waker));
        }
        if !self.fits_in_swbs(swbs) {
            return Poll::Ready(0);
        }
        let needed = swbs + self.0.admission.promised().swbs;
        if needed > self.available_swbs() && self.0.load.get().swbs > 0 {
            state.shortage_swbs.update(|shortage| shortage.max(needed));
            self.review_swbs();
            return self.because(Wait::Swbs, state.waiting.wait(waker));
        }
        Poll::Ready(swbs)
    }

    /// Call whenever SWBs have been taken or freed.
    pub(crate) fn review_swbs(&self) {
        let (state, in_messages) = (&self.0.swb_sweeper, self.0.load.get().swbs);
        if state.shortage_swbs.get() > 0
            && (state.shortage_swbs.get() <= self.available_swbs() || in_messages == 0)
        {
            state.shortage_swbs.set(0);
            state.waiting.wake_all();
        }
        let level = self.swb_percent(self.ctka().sweep_level_percent);
        if in_messages > 0
            && (in_messages > level
                || state.shortage_swbs.get() > 0
                || self.0.admission.is_short_of_pool())
        {
            state.sweeping.set(true);
            state.sweeper.wake_all();
        }
    }

    /// Of the SWBs that messages have or could have.
    fn swb_percent(&self, percent: u8) -> usize {
        (self.0.load.get().swbs + self.available_swbs()) * usize::from(percent) / 100
    }

    fn excess_swbs(&self) -> usize {
        let in_messages = self.0.load.get().swbs;
        if self.0.admission.is_short_of_pool() {
            // In SWBs a message needs pool for two checkpoints' copies; swept, for one.
            return in_messages;
        }
        let for_waiters =
            self.0.swb_sweeper.shortage_swbs.get().saturating_sub(self.available_swbs());
        let over_target =
            in_messages.saturating_sub(self.swb_percent(self.ctka().sweep_target_percent));
        over_target.max(for_waiters).min(in_messages)
    }

    /// The 31-bit sweeper's ECB.
    pub(crate) async fn sweep_swbs(&self) -> Result<(), Fault> {
        let state = &self.0.swb_sweeper;
        loop {
            let has_work = || state.sweeping.get() || !state.misplaced.borrow().is_empty();
            state.sweeper.until(|| (has_work() && !self.is_copy()).then_some(())).await;
            let misplaced = state.misplaced.borrow_mut().pop_first();
            if let Some(queue) = misplaced {
                self.vacate(queue).await?;
            }
            match self.fullest_lane().filter(|_| state.sweeping.get() && self.excess_swbs() > 0) {
                Some(key) if self.0.admission.is_short_of_pool() => {
                    self.file_swbs(key, usize::MAX).await?
                }
                Some(key) => self.file_swbs(key, self.excess_swbs().min(STEP_SWBS_MAX)).await?,
                None => state.sweeping.set(false),
            }
            self.review_memory();
            defer().await;
        }
    }

    fn fullest_lane(&self) -> Option<LaneKey> {
        let catalog = self.0.catalog.borrow();
        let lanes = catalog.lanes().map(|lane| (lane.swbs.in_use, lane.key()));
        lanes.max().filter(|(swbs, _)| *swbs > 0).map(|(_, key)| key)
    }

    /// Files what a queue holds in the wrong kind of memory, and frees that memory.
    async fn vacate(&self, id: ObjectId) -> Result<(), Fault> {
        let keys = self.0.catalog.borrow().lane_keys(id);
        for key in keys {
            let swbs = self.0.catalog.borrow().queue(id).and_then(|queue| {
                queue.lanes.get(&key.lane).filter(|lane| queue.width.misplaces(lane))?;
                Some(if queue.width.uses_swbs() { 0 } else { usize::MAX })
            });
            if let Some(swbs) = swbs {
                self.file_swbs(key, swbs).await?;
            }
        }
        let catalog = &mut *self.0.catalog.borrow_mut();
        let Some(queue) = catalog.queue_mut(id) else { return Ok(()) };
        if queue.lanes.values().any(|lane| queue.width.misplaces(lane)) {
            self.0.swb_sweeper.note_misplaced(id);
            return Ok(());
        }
        if queue.width.uses_swbs() {
            let now = self.0.ecbs.now();
            for lane in queue.lanes.values_mut() {
                lane.pages.sweep(lane.reader.at, usize::MAX, 0, now);
            }
        }
        if let Some(bits) = queue.width.end_migration() {
            let text = format!("queue {} is now a {bits}-bit queue", queue.name);
            self.0.console.say_of_queue(id!("HBAR0401I"), &queue.name, text);
        }
        Ok(())
    }

    /// Files a lane's newest `swbs` SWBs' worth of messages, apart from any checkpoint.
    async fn file_swbs(&self, key: LaneKey, swbs: usize) -> Result<(), Fault> {
        // A root must own all that one filing allocated, or none of it.
        let persistent = key.lane.is_persistent();
        let _turn = if persistent { Some(self.filing_turn().await) } else { None };
        let (changes, swbs_before) = {
            let catalog = &mut *self.0.catalog.borrow_mut();
            let Some(queue) = catalog.queue(key.queue) else { return Ok(()) };
            let name = queue.name.clone();
            let begin = |lane: &mut Lane| {
                (!lane.index.is_being_filed()).then(|| lane.begin_swb_sweep(name, swbs))
            };
            (catalog.change_lane(key, begin).flatten(), self.0.load.get().swbs)
        };
        let Some(changes) = changes else {
            self.0.ecbs.sleep_for(BUSY_LANE_PAUSE).await;
            return Ok(());
        };
        let mut filing = Filing::new(&self.0.store);
        let filed = filing.file_lane(changes).await?;
        let freed = filing.finish().await?;

        let catalog = &mut *self.0.catalog.borrow_mut();
        catalog.change_lane(key, |lane| lane.finish_filing(&filed));
        if let Some(queue) = catalog.queue_mut(key.queue).filter(|_| swbs > 0) {
            queue.counts.swb_sweeps.record(swbs.min(swbs_before), self.0.ecbs.wall());
        }
        self.free_after_filing(catalog, key, freed);
        self.0.compactor.consider(key, filed.index);
        Ok(())
    }

    /// Moves the run that a getter has come to into SWBs, if there is room; else it is read where
    /// it is. As on z/TPF, its persistent messages leave the swept copy and are logged again.
    pub(crate) fn unsweep_to_swbs(&self, key: LaneKey, number: u64) {
        let catalog = &mut *self.0.catalog.borrow_mut();
        let queue = catalog.queue(key.queue).filter(|queue| queue.width.uses_swbs());
        let Some(swbs) = queue.and_then(|it| it.lanes.get(&key.lane)?.swbs_to_unsweep(number))
        else {
            return;
        };
        let demand = Demand { stored_bytes: swbs * highbar_hal::SWB_BYTES, lanes: 1, swbs };
        let log_is_behind = key.lane.is_persistent() && self.0.commits.backlog() > 1;
        if swbs + self.0.admission.promised().swbs > self.available_swbs()
            || log_is_behind
            || !self.pool_has_room(demand)
        {
            return;
        }
        catalog.change_lane(key, |lane| {
            let numbers = lane.unsweep_to_swbs(number, &self.0.swbs);
            for number in numbers.into_iter().filter(|_| key.lane.is_persistent()) {
                let message = lane.swbs.get(number).expect("it was just moved");
                let bytes = message.header.stored_bytes();
                let record = LogRecord::for_lane(RecordKind::Unswept, key, number, bytes);
                let batch = &mut self.0.commits.open_batch().persistent;
                self.log_control_record(batch, record, message.header.as_bytes());
                message.body_from(0).for_each(|bytes| batch.append(bytes, || self.spare_frame()));
            }
        });
        self.review_swbs();
    }
}
