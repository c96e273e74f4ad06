//! The ECBs that move each delayed message, once it is due, to the lane where getters find it.
//!
//! Queues take turns. One whose moves fail is left for a moment, and one that waits for the disk
//! holds only one of these ECBs, so neither holds up the others.

use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_runtime::ecb::{Duration, WallTime, defer, wait_for};
use highbar_store::Fault;
use highbar_store::layout::{LaneId, ObjectId, PAYLOAD_BYTES};

use super::agenda::Agenda;
use super::schedule::{Obstacle, Plan, Weight};
use super::sorter::SHARE_ENTRIES_MIN;
use super::visit::{RUN_BYTES, Visit};
use crate::Qmgr;
use crate::lane::Lane;

pub const MOVER_ECBS: usize = 4;
/// What one visit may spend on moves.
const BUDGET_BYTES: usize = 1 << 20;
/// For all queues together: 18 MB.
const AGENDA_ENTRIES_MAX: usize = 3 << 18;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// So that it notices when the clock is set.
const SLEEP_MAX: Duration = Duration::from_secs(1);
const NOTE_INTERVAL: Duration = Duration::from_secs(1);
/// A queue that has nothing due for this long closes its agendas.
const IDLE_TIME: Duration = Duration::from_secs(10);

impl Qmgr {
    /// One of the movers' ECBs.
    pub(crate) async fn move_delayed(&self) -> Result<(), Fault> {
        let chunk = &mut Vec::new();
        loop {
            let (queue, plan) = self.next_visit().await;
            let (wall, now) = (self.0.ecbs.wall(), self.0.ecbs.now());
            let (spent_bytes, has_taken) = (0, false);
            Visit { qmgr: self, queue, plan, wall, now, spent_bytes, has_taken, chunk }.run().await;
            defer().await;
        }
    }

    async fn next_visit(&self) -> (ObjectId, Plan) {
        let mut sleep = None;
        wait_for(|waker| {
            let (schedules, now) = (&mut *self.0.delays.schedules.borrow_mut(), self.0.ecbs.wall());
            let next = schedules.next_visit(now).filter(|_| self.check_moving().is_ok());
            if let Some(visit @ (time, queue)) = next {
                if time <= now {
                    ready!(self.poll_awake_room(waker));
                    return Poll::Ready((queue, schedules.begin_visit(visit)));
                }
                let sleep = sleep.insert(self.0.ecbs.sleep_for((time - now).min(SLEEP_MAX)));
                if sleep.poll_elapsed(waker).is_ready() {
                    waker.wake_by_ref();
                }
            }
            schedules.movers.wait(waker)
        })
        .await
    }
}

impl Visit<'_> {
    async fn run(mut self) {
        self.forget_cleared();
        let obstacle = self.move_due().await.err();
        self.plan.agendas.retain(|agenda| agenda.rank().is_some());
        // Short steps fill the time in which producers leave the dispatcher idle. But moves from an
        // unsorted backlog read far more than they take, so the sort must keep pace with them.
        let sort_time = self.sort(self.spent_bytes + self.spent_bytes.max(RUN_BYTES)).await;
        self.plan.agendas.retain(|agenda| agenda.rank().is_some());
        // If it is interrupted, the next visit tries again.
        _ = self.tidy().await;
        self.end(obstacle, sort_time);
    }

    fn forget_cleared(&mut self) {
        let catalog = self.qmgr.0.catalog.borrow();
        let Some(queue) = catalog.queue(self.queue) else { return };
        let is_left = |id: LaneId, numbers: &_| {
            queue.lanes.get(&id).is_some_and(|lane| !lane.has_cleared(numbers))
        };
        self.plan.agendas.retain(|agenda| is_left(agenda.lane, &agenda.numbers));
        self.with_schedule(|it| it.fresh.retain(|(lane, fresh)| is_left(*lane, &fresh.numbers)));
    }

    async fn move_due(&mut self) -> Result<(), Obstacle> {
        let wall = self.wall;
        self.take_fresh(|_, fresh| fresh.due <= wall);
        while self.spent_bytes < BUDGET_BYTES
            && let ranks = self.plan.agendas.iter().map(Agenda::rank).zip(0..)
            && let Some(((due, _), agenda)) = ranks.filter_map(|(rank, at)| Some((rank?, at))).min()
            && due <= wall
        {
            self.advance(agenda, None).await?;
        }
        Ok(())
    }

    fn next_due(&self) -> WallTime {
        let fresh = self.with_schedule(|it| it.fresh.iter().map(|(_, fresh)| fresh.due).min());
        let planned = self.plan.agendas.iter().map(Agenda::due);
        planned.chain(fresh.flatten()).min().unwrap_or(WallTime::NEVER)
    }

    fn entries(&self) -> usize {
        self.plan.agendas.iter().map(Agenda::entries).sum()
    }

    /// Notes the agendas' progress now and then, and closes them if they are idle or too large.
    async fn tidy(&mut self) -> Result<(), Obstacle> {
        let (schedules, due) = (&self.qmgr.0.delays.schedules, self.next_due());
        if self.spent_bytes > 0 {
            self.plan.notes_at.get_or_insert(self.now + NOTE_INTERVAL);
        }
        let entries = schedules.borrow().weight.agenda_entries.max(self.entries());
        // One that was closed while it still sought a message might never come to it.
        let is_over = entries > AGENDA_ENTRIES_MAX && (self.has_taken || due > self.wall);
        if is_over || self.plan.notes_at.is_some_and(|time| time <= self.now) {
            self.note_progress().await?;
            let is_sorting = schedules.borrow().sorters.front() == Some(&self.queue);
            let spare =
                self.plan.agendas.iter_mut().filter(|it| !(is_sorting && it.is_being_sorted));
            spare.filter(|_| is_over || due > self.wall + IDLE_TIME).for_each(Agenda::close);
        }
        Ok(())
    }

    fn end(self, obstacle: Option<Obstacle>, sort_time: WallTime) {
        let (shared, due, agenda_entries) = (&self.qmgr.0, self.next_due(), self.entries());
        let (wall, now) = (shared.ecbs.wall(), shared.ecbs.now());
        let is_landing = !shared.commits.is_complete(self.plan.ticket);
        self.with_schedule(|it| {
            it.moves.retain(|(ticket, _)| !shared.commits.is_complete(*ticket))
        });
        let bytes = self.with_queue(|it| it.waiting_lanes().map(Lane::body_bytes).sum::<u64>());
        let is_deep = bytes.is_ok_and(|bytes| bytes >= (SHARE_ENTRIES_MIN * PAYLOAD_BYTES) as u64);
        let is_gone = self.qmgr.check_moving().is_ok() && bytes.is_err();

        let schedules = &mut *shared.delays.schedules.borrow_mut();
        if is_gone || due == WallTime::NEVER && !is_landing {
            return schedules.remove(self.queue);
        }
        let notes_time = self.plan.notes_at.map_or(WallTime::NEVER, |time| wall + (time - now));
        let next = match obstacle.is_some() || due == WallTime::NEVER {
            true => (wall + RETRY_PAUSE).min(sort_time),
            false => due.min(sort_time).min(notes_time.max(wall + RETRY_PAUSE)),
        };
        let weight = Weight { agenda_entries, deep_queues: is_deep.into() };
        schedules.end_visit(self.queue, (self.plan, weight, obstacle), next, wall);
    }
}
