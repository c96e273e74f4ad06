//! One turn of one queue with a mover, and how it reads that queue's waiting lanes.
//!
//! Nothing else takes a waiting message, but for CLEAR and DELETE. So a visit needs no leases: an
//! agenda passes each message once.

use alloc::vec::Vec;
use core::task::{Poll, Waker};

use highbar_runtime::ecb::{Duration, Instant, WallTime, wait_for};
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::{LaneId, LaneKey, ObjectId, PAYLOAD_BYTES, Position};
use highbar_store::{Patience, Tree};

use super::agenda::Agenda;
use super::schedule::{Obstacle, Plan, Schedule};
use crate::catalog::{Life, Queue};
use crate::lane::{Lane, Part, Stretch};
use crate::{Qmgr, Reason};

pub const RUN_BYTES: usize = RUN_PAGES_MAX * PAYLOAD_BYTES;
const RUNS_AHEAD_MAX: usize = 16;
/// How long before its first message is due a run may be read ahead.
const LEAD: Duration = Duration::from_secs(1);

pub type Outcome<T> = Poll<Result<T, Obstacle>>;

pub struct Visit<'a> {
    pub qmgr: &'a Qmgr,
    pub queue: ObjectId,
    pub plan: Plan,
    /// When it began. What falls due later is left for the next.
    pub wall: WallTime,
    pub now: Instant,
    /// What it has read and copied, or the like amount of other work.
    pub spent_bytes: usize,
    pub has_taken: bool,
    /// Of the message that is being copied.
    pub chunk: &'a mut Vec<u8>,
}

impl Qmgr {
    pub(super) fn check_moving(&self) -> Result<(), Reason> {
        self.check_serving().and(self.check_changeable())
    }
}

impl Visit<'_> {
    pub fn key(&self, lane: LaneId) -> LaneKey {
        LaneKey { queue: self.queue, lane }
    }

    pub fn with_queue<T>(&self, act: impl FnOnce(&mut Queue) -> T) -> Result<T, Obstacle> {
        self.qmgr.check_moving()?;
        let catalog = &mut *self.qmgr.0.catalog.borrow_mut();
        let queue = catalog.queue_mut(self.queue).filter(|queue| queue.life == Life::Defined);
        queue.map(act).ok_or(Obstacle::Interruption)
    }

    pub fn with_lane<T>(
        &self,
        id: LaneId,
        act: impl FnOnce(&mut Lane) -> T,
    ) -> Result<T, Obstacle> {
        self.with_queue(|queue| queue.lanes.get_mut(&id).map(act))?.ok_or(Obstacle::Interruption)
    }

    /// `None` if the queue has been deleted.
    pub fn with_schedule<T>(&self, act: impl FnOnce(&mut Schedule) -> T) -> Option<T> {
        self.qmgr.0.delays.schedules.borrow_mut().queues.get_mut(&self.queue).map(act)
    }

    /// Gives the agendas these of the messages that have been put since they were made.
    pub fn take_fresh(&mut self, is_wanted: impl Fn(LaneId, &Stretch) -> bool) {
        let taken = self.with_schedule(|schedule| {
            Vec::from_iter(schedule.fresh.extract_if(.., |(lane, fresh)| is_wanted(*lane, fresh)))
        });
        for (lane, fresh) in taken.into_iter().flatten() {
            let agendas = &mut self.plan.agendas;
            match agendas.iter_mut().find(|it| it.lane == lane && !it.is_being_sorted) {
                Some(agenda) => agenda.extend(fresh),
                None => agendas.push(Agenda::new(lane, fresh)),
            }
        }
    }

    /// Waits until the lane has every message below `end`.
    pub async fn await_puts(&self, lane: LaneId, end: u64) -> Result<(), Obstacle> {
        if self.with_lane(lane, |lane| lane.end())? < end {
            self.qmgr.wait_for_commits().await?;
        }
        Ok(())
    }

    /// Divides or opens the stretch that is next on an agenda.
    pub async fn open(&mut self, agenda: usize, stretch: Stretch) -> Result<(), Obstacle> {
        let lane = self.plan.agendas[agenda].lane;
        self.await_puts(lane, stretch.numbers.end).await?;
        if stretch.run_pages == 0 {
            let parts = self.parts_of(lane, &stretch).await?;
            self.plan.agendas[agenda].divide(parts);
            self.spent_bytes += RUN_BYTES / 4;
            return Ok(());
        }
        self.read_ahead(&self.plan.agendas[agenda])?;
        let (mut numbers, mut found) = (stretch.numbers, Vec::new());
        wait_for(|waker| {
            match self.with_lane(lane, |lane| lane.list(&mut numbers, &mut found, self.now))? {
                Ok(()) => Poll::Ready(Ok(())),
                Err(swept) => self.wait_for_run(lane, swept, waker),
            }
        })
        .await?;
        self.plan.agendas[agenda].open(found, numbers.start);
        self.spent_bytes += RUN_BYTES;
        Ok(())
    }

    /// As the first index node that divides the stretch does. They are in order of number.
    pub async fn parts_of(&self, id: LaneId, whole: &Stretch) -> Result<Vec<Stretch>, Obstacle> {
        let queue_name = self.with_queue(|queue| queue.name.clone())?;
        let (store, tree) = (&self.qmgr.0.store, Tree { key: self.key(id), queue_name });
        let (mut entries, unfiled, pin) = self.with_lane(id, |lane| {
            let unfiled = Vec::from_iter(lane.unfiled_parts(whole));
            (Vec::from_iter(lane.index.root), unfiled, store.pool.pin())
        })?;
        loop {
            let mut parts = Vec::new();
            self.with_lane(id, |lane| {
                entries.retain(|it| lane.filed_part(whole, it).map(|it| parts.push(it)).is_some());
            })?;
            let node = match entries[..] {
                [node] if !node.is_run() && unfiled.is_empty() => node,
                _ => return Ok([parts, unfiled].concat()),
            };
            match store.indexes.children(&tree, &node, Some(&pin), Patience::None).await {
                Ok(children) => entries = children,
                // Opened as if it were a run, it is left to unsweep, which reports and retries.
                Err(_) => return Ok([Stretch { run_pages: RUN_PAGES_MAX, ..whole.clone() }].into()),
            }
        }
    }

    fn read_ahead(&self, agenda: &Agenda) -> Result<(), Obstacle> {
        let room = self.with_queue(|queue| self.qmgr.sorted_entries(queue))? / RUN_PAGES_MAX / 2;
        let is_near = |it: &&Stretch| agenda.is_being_sorted || it.due <= self.wall + LEAD;
        let next = agenda.closed().take(room.min(RUNS_AHEAD_MAX)).take_while(is_near);
        self.with_lane(agenda.lane, |lane| {
            for Stretch { numbers, .. } in next.filter(|stretch| stretch.run_pages > 0) {
                let swept = lane.first_swept(Position::start_of(numbers.start), 1);
                if let Some((position, _)) = swept.filter(|(at, _)| at.number < numbers.end) {
                    self.qmgr.0.unsweeper.read_ahead(lane.key(), position);
                }
            }
        })
    }

    /// `swept` is `None` if the run is already being read.
    fn wait_for_run<T>(&self, lane: LaneId, swept: Option<Position>, waker: &Waker) -> Outcome<T> {
        let key = self.key(lane);
        if swept.is_some_and(|position| self.qmgr.0.stalls.covers(key, position)) {
            return Poll::Ready(Err(Obstacle::Unreadable));
        }
        self.with_queue(|queue| self.qmgr.wait_for_unsweep(queue, key, swept, waker))?;
        Poll::Pending
    }

    /// Adds to the chunk what one run has of a message. False if that is gone or damaged.
    pub async fn read(&mut self, id: LaneId, position: Position) -> Result<bool, Obstacle> {
        let (mut chunk, mut has_waited) = (core::mem::take(self.chunk), false);
        let read = wait_for(|waker| {
            let part = self.with_lane(id, |lane| {
                lane.pages.note_use(position, self.now);
                lane.read(position, RUN_BYTES, |bytes| chunk.extend_from_slice(bytes))
            });
            let swept = match part? {
                Part::Copied(_) => return Poll::Ready(Ok(true)),
                Part::Gone | Part::Damaged => return Poll::Ready(Ok(false)),
                Part::Swept => Some(position),
                Part::Loading => None,
            };
            has_waited = true;
            self.wait_for_run(id, swept, waker)
        })
        .await;
        self.spent_bytes += if has_waited { RUN_BYTES } else { 0 };
        *self.chunk = chunk;
        read
    }

    /// Has the index show how far the agendas have come, so that a run is not read again until more
    /// of it is due.
    pub async fn note_progress(&mut self) -> Result<(), Obstacle> {
        self.qmgr.wait_for_ticket(self.plan.ticket).await?;
        self.with_queue(|_| ())?;
        let (catalog, queue) = (&mut *self.qmgr.0.catalog.borrow_mut(), self.queue);
        for agenda in &mut self.plan.agendas {
            catalog.change_lane(LaneKey { queue, lane: agenda.lane }, |lane| {
                agenda.note_progress(|numbers, due| lane.raise_earliest_due(numbers, due));
            });
        }
        self.plan.notes_at = None;
        Ok(())
    }
}
