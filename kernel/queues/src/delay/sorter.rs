//! Sorting waiting messages by due time, so that each run is read once when they fall due.
//!
//! An agenda reads a run only once if all the runs that overlap it in time fit in MQM. So once the
//! unsorted lane has as much as fits, that much is copied in order to the sorted lane, where it makes
//! a **strand**. Once that lane has as many strands as fit, at a run for each, they are copied in
//! order to the merged lane. No message is sorted more than twice.
//!
//! None of this is needed for the order in which messages join their queue, so no strand is recorded,
//! and a sort may stop anywhere.

use highbar_runtime::ecb::{Duration, WallTime};
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::page::MESSAGE_HEADER_BYTES;
use highbar_store::layout::{LaneId, PAYLOAD_BYTES};

use super::schedule::Obstacle;
use super::visit::Visit;
use crate::admission::demand::Demand;
use crate::catalog::Queue;
use crate::lane::Stretch;

/// These two bound the entries of a sort's agenda.
const STRAND_MESSAGES_MAX: u64 = 1 << 17;
const STRANDS_MAX: usize = 256;
const STRANDS_MIN: usize = 4;
/// However many queues share MQM, each may leave this much unsorted.
pub const SHARE_ENTRIES_MIN: usize = 4 * RUN_PAGES_MAX;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Visit<'_> {
    /// Goes on until it has spent `budget_bytes`. Returns when there will be more to do.
    pub async fn sort(&mut self, budget_bytes: usize) -> WallTime {
        let schedules = &self.qmgr.0.delays.schedules;
        let begun = self.plan.agendas.iter().find(|it| it.is_being_sorted).map(|it| it.lane);
        let wanted = || self.with_queue(|queue| self.lane_to_sort(queue)).ok().flatten();
        let next = match begun.or_else(wanted) {
            None => WallTime::NEVER,
            Some(_) if !self.has_turn_to_sort() => return WallTime::NEVER,
            Some(lane) => match self.sort_some(lane, budget_bytes).await {
                Ok(false) => return self.wall,
                Ok(true) => self.wall,
                Err(_) => self.wall + RETRY_PAUSE,
            },
        };
        schedules.borrow_mut().leave_sorters(self.queue);
        next
    }

    /// If not, the queue is visited when its turn comes.
    fn has_turn_to_sort(&self) -> bool {
        let schedules = &mut *self.qmgr.0.delays.schedules.borrow_mut();
        if !schedules.sorters.contains(&self.queue) && schedules.queues.contains_key(&self.queue) {
            schedules.sorters.push_back(self.queue);
        }
        schedules.sorters.front() == Some(&self.queue)
    }

    fn lane_to_sort(&self, queue: &Queue) -> Option<LaneId> {
        let schedules = self.qmgr.0.delays.schedules.borrow();
        let fresh = &schedules.queues.get(&self.queue)?.fresh;
        let whole = self.qmgr.sorted_entries(queue);
        let share = (whole / schedules.weight.deep_queues.max(1)).max(SHARE_ENTRIES_MIN).min(whole);
        let is_ripe = |id: LaneId| {
            let lane = queue.lanes.get(&id).filter(|lane| lane.depth() > 0)?;
            id.sorts_into()?;
            // What an earlier sort has left behind is damaged.
            let planned = self.plan.agendas.iter().filter(|it| it.lane == id).map(|it| &it.numbers);
            let fresh = fresh.iter().filter(|(lane, _)| *lane == id).map(|(_, it)| &it.numbers);
            let start = planned.chain(fresh).next()?.start.max(lane.first_number());
            let span = lane.end().saturating_sub(start);
            let usual_bytes = lane.body_bytes() / lane.depth() + MESSAGE_HEADER_BYTES as u64;
            let strand =
                ((share * PAYLOAD_BYTES) as u64 / usual_bytes).clamp(1, STRAND_MESSAGES_MAX);
            let strands = match id == LaneId::unsorted(id.is_persistent()) {
                true => 1,
                false => (share / RUN_PAGES_MAX).clamp(STRANDS_MIN, STRANDS_MAX) as u64,
            };
            // A strand may have lost most of its messages, and still needs a run.
            Some(lane.depth() >= strand && span >= strands * strand)
        };
        // The sorted lane comes first, so it never grows much past its limit.
        queue.waiting_lanes().map(|lane| lane.key().lane).find(|id| is_ripe(*id) == Some(true))
    }

    /// Returns whether the sort has ended.
    async fn sort_some(&mut self, lane: LaneId, budget_bytes: usize) -> Result<bool, Obstacle> {
        let agenda = match self.plan.agendas.iter().position(|it| it.is_being_sorted) {
            Some(agenda) => self.check_room(RUN_PAGES_MAX).map(|()| agenda)?,
            None => self.begin_sort(lane).await?,
        };
        while self.plan.agendas[agenda].rank().is_some() {
            if self.spent_bytes >= budget_bytes {
                return Ok(false);
            }
            self.advance(agenda, lane.sorts_into()).await?;
        }
        self.qmgr.0.figures.delays_sorted.update(|count| count + 1);
        // Whether another is wanted shows only in the lanes.
        self.qmgr.wait_for_ticket(self.plan.ticket).await?;
        Ok(true)
    }

    fn check_room(&self, pages: usize) -> Result<(), Obstacle> {
        let demand = Demand { stored_bytes: pages * PAYLOAD_BYTES, lanes: 1, swbs: 0 };
        Ok(self.qmgr.check_pool_for_sort(demand)?)
    }

    /// Gives the messages that are to be sorted an agenda of their own, and returns that.
    async fn begin_sort(&mut self, lane: LaneId) -> Result<usize, Obstacle> {
        let pages = self.with_queue(|queue| self.qmgr.sorted_entries(queue))?;
        // Few of the originals' records come back before it ends.
        self.check_room(pages)?;
        self.take_fresh(|id, _| id == lane);
        let agenda = self.plan.agendas.iter().position(|it| it.lane == lane);
        let agenda = agenda.ok_or(Obstacle::Interruption)?;
        let all = Stretch::new(WallTime::PAST, self.plan.agendas[agenda].numbers.clone());
        self.await_puts(lane, all.numbers.end).await?;
        self.note_progress().await?;
        let end = match lane == LaneId::unsorted(lane.is_persistent()) {
            true => self.end_of_strand(lane, all, pages).await?,
            false => all.numbers.end,
        };
        let later = self.plan.agendas[agenda].split_off(end);
        self.plan.agendas[agenda].is_being_sorted = true;
        self.plan.agendas.extend(later);
        Ok(agenda)
    }

    /// The number after those of `all` that are in its first `pages`.
    async fn end_of_strand(&self, id: LaneId, all: Stretch, pages: usize) -> Result<u64, Obstacle> {
        let (end, mut left, mut taken, mut messages) = (all.numbers.end, alloc::vec![all], 0, 0);
        while let Some(stretch) = left.pop() {
            if stretch.run_pages == 0 {
                left.extend(self.parts_of(id, &stretch).await?.into_iter().rev());
                continue;
            }
            taken += stretch.run_pages;
            messages += stretch.numbers.end - stretch.numbers.start;
            if taken >= pages || messages >= STRAND_MESSAGES_MAX {
                return Ok(stretch.numbers.end);
            }
        }
        Ok(end)
    }
}
