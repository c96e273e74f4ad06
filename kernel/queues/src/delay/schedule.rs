//! Which lane a delayed message first waits in, and when each queue is next to be visited.
//!
//! Only a queue manager that leads has a schedule, and none of it is stored.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use highbar_runtime::ecb::{Instant, WaitList, WallTime};
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{LaneId, LaneKey, ObjectId, PAYLOAD_BYTES};

use super::agenda::Agenda;
use crate::calls::route::Route;
use crate::catalog::Queue;
use crate::lane::{Lane, Stretch};
use crate::{HUNG_IO_AGE, OpenOptions, Qmgr, Reason, Ticket};

/// The last millisecond of the year 9999.
pub const DUE_TIME_MAX: WallTime = WallTime::from_millis(253_402_300_799_999);
/// Such a message costs about a run's read wherever it lies, so sorting it would gain nothing.
const LONG_BYTES: usize = 128 << 10;
/// How far from its place by due time a message may lie in the ordered lane. Producers with one
/// delay, but each with a clock of its own, are never quite in order.
const DISORDER_BYTES_MAX: usize = 2 << 20;
const STEPS_TO_TURN: u64 = 4;

/// Why messages that are due have not joined their queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    FullVolume,
    Unreadable,
    HungDisk,
    /// The next is too long for MQM or the log, or others hold the memory that it needs.
    Memory,
    /// The queue manager has stopped serving, or a command is emptying the queue.
    Interruption,
}

impl From<Reason> for Obstacle {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::StorageMediumFull => Self::FullVolume,
            Reason::TooMuchUncommitted | Reason::MessageTooBigForQmgr => Self::Memory,
            Reason::SpillLost => Self::Unreadable,
            _ => Self::Interruption,
        }
    }
}

/// A series of due times that are nearly in order.
#[derive(Clone, Copy, Default)]
struct Ascent {
    /// The latest: now, one step ago, and two steps ago.
    latest: [WallTime; 3],
    step_bytes: usize,
    steps: u64,
}

impl Ascent {
    fn admits(&mut self, due: WallTime, bytes: usize, step_bytes_max: usize) -> bool {
        if due < self.latest[2] {
            return false;
        }
        self.latest[0] = self.latest[0].max(due);
        self.step_bytes += bytes;
        if self.step_bytes >= step_bytes_max {
            let [now, before, _] = self.latest;
            *self = Self { latest: [now, now, before], step_bytes: 0, steps: self.steps + 1 };
        }
        true
    }
}

/// Chooses between the ordered lane and the unsorted one.
#[derive(Clone, Copy, Default)]
struct Gate {
    admitted: Ascent,
    /// The messages that it has just refused in a row. If they are many, it follows them instead,
    /// or one far-off message would shut it. Each time that takes twice as many, since each such
    /// series needs a run of its own in memory.
    refused: Ascent,
    turns: u32,
}

impl Gate {
    fn admits(&mut self, due: WallTime, bytes: usize, step_bytes_max: usize) -> bool {
        let is_admitted = self.admitted.admits(due, bytes, step_bytes_max);
        if is_admitted || !self.refused.admits(due, bytes, step_bytes_max) {
            self.refused = Ascent::default();
        } else if self.refused.steps >> self.turns >= STEPS_TO_TURN {
            (self.admitted, self.turns) = (core::mem::take(&mut self.refused), self.turns + 1);
        }
        is_admitted
    }
}

/// What one visit to a queue leaves for the next.
#[derive(Default)]
pub struct Plan {
    pub agendas: Vec<Agenda>,
    /// When the lanes are to be told how far the agendas have come.
    pub notes_at: Option<Instant>,
    /// Of the last message that was taken.
    pub ticket: Ticket,
}

#[derive(Default)]
pub struct Schedule {
    /// By persistence.
    gates: [Gate; 2],
    /// The latest messages of each lane, which no agenda has yet.
    pub fresh: Vec<(LaneId, Stretch)>,
    unsorted_bytes_since_visit: usize,
    /// A visit takes it away.
    plan: Plan,
    is_being_visited: bool,
    /// Its place in [`Schedules::visits`], once any visit has ended.
    next_visit: Option<WallTime>,
    /// How many messages each batch copies. Until it is applied they count twice.
    pub moves: Vec<(Ticket, u64)>,
    obstacle: Option<Obstacle>,
    weight: Weight,
}

/// What queues take of the memory that they share.
#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub agenda_entries: usize,
    /// Those with enough waiting to be worth sorting.
    pub deep_queues: usize,
}

impl Weight {
    fn replace(&mut self, old: Self, new: Self) {
        self.agenda_entries = self.agenda_entries + new.agenda_entries - old.agenda_entries;
        self.deep_queues = self.deep_queues + new.deep_queues - old.deep_queues;
    }
}

#[derive(Default)]
pub struct Schedules {
    pub queues: BTreeMap<ObjectId, Schedule>,
    visits: BTreeSet<(WallTime, ObjectId)>,
    /// Those that have a lane to sort. Only the first may, as a sort takes much of MQM.
    pub sorters: VecDeque<ObjectId>,
    pub weight: Weight,
    /// The latest time by which a visit was planned.
    last_time: WallTime,
    pub movers: WaitList,
}

#[derive(Default)]
pub struct Delays {
    pub schedules: RefCell<Schedules>,
    /// The most pool records that the copy of one waiting message can take.
    pub longest_records: Cell<u64>,
    paused: RefCell<Vec<Weak<ObjectId>>>,
    /// The last CLEAR. A message that was moved behind it in the log would outlast it.
    pub clearing: Cell<Option<(ObjectId, Ticket)>>,
}

impl Delays {
    pub fn is_paused(&self, queue: ObjectId) -> bool {
        self.paused.borrow().iter().any(|pause| pause.upgrade().is_some_and(|id| *id == queue))
    }
}

/// Damaged messages count, since the next IPL may be able to read them.
fn is_vacant(lane: &Lane) -> bool {
    lane.depth_to_come() + lane.damaged_messages() == 0
}

impl Schedules {
    pub fn next_visit(&mut self, now: WallTime) -> Option<(WallTime, ObjectId)> {
        // A queue that was to go on at once must not wait for a clock that has been set back.
        if core::mem::replace(&mut self.last_time, now) > now {
            for (_, queue) in self.visits.clone() {
                self.visit_by(queue, WallTime::PAST);
            }
        }
        self.visits.first().copied()
    }

    pub fn visit_by(&mut self, queue: ObjectId, time: WallTime) {
        let Some(schedule) = self.queues.get_mut(&queue) else { return };
        if schedule.next_visit.is_some_and(|planned| planned <= time) {
            return;
        }
        if let Some(former) = schedule.next_visit.replace(time) {
            self.visits.remove(&(former, queue));
        }
        if !schedule.is_being_visited {
            self.visits.insert((time, queue));
            self.movers.wake_all();
        }
    }

    pub fn begin_visit(&mut self, visit @ (_, queue): (WallTime, ObjectId)) -> Plan {
        self.visits.remove(&visit);
        let schedule = self.queues.get_mut(&queue).expect("its visits go with it");
        (schedule.is_being_visited, schedule.next_visit) = (true, None);
        schedule.unsorted_bytes_since_visit = 0;
        core::mem::take(&mut schedule.plan)
    }

    /// The queue is visited again by `next`, or when a message that has been put meanwhile is due.
    pub fn end_visit(
        &mut self,
        queue: ObjectId,
        (plan, weight, obstacle): (Plan, Weight, Option<Obstacle>),
        next: WallTime,
        now: WallTime,
    ) {
        let schedule = self.queues.get_mut(&queue).filter(|it| it.is_being_visited);
        let Some(schedule) = schedule else { return };
        self.weight.replace(core::mem::replace(&mut schedule.weight, weight), weight);
        (schedule.plan, schedule.obstacle, schedule.is_being_visited) = (plan, obstacle, false);
        let next = schedule.next_visit.take().map_or(next, |asked| asked.min(next));
        self.last_time = self.last_time.max(now);
        // Not before now, or it would go ahead of the queues that have been waiting for a turn.
        self.visit_by(queue, next.max(now));
    }

    pub fn leave_sorters(&mut self, queue: ObjectId) {
        let Some(place) = self.sorters.iter().position(|other| *other == queue) else { return };
        self.sorters.remove(place);
        if let Some(&next) = self.sorters.front().filter(|_| place == 0) {
            self.visit_by(next, WallTime::PAST);
        }
    }

    pub fn remove(&mut self, queue: ObjectId) {
        let Some(schedule) = self.queues.remove(&queue) else { return };
        if let Some(time) = schedule.next_visit {
            self.visits.remove(&(time, queue));
        }
        self.weight.replace(schedule.weight, Weight::default());
        self.leave_sorters(queue);
    }
}

impl Qmgr {
    /// How much of its waiting lanes the sweeper spares while they are being read. For all queues
    /// but the one that sorts, that comes to half of MQMSWPT.
    pub(crate) fn kept_waiting_entries(&self, queue: &Queue) -> usize {
        let schedules = self.0.delays.schedules.borrow();
        let is_sorting = schedules.sorters.front() == Some(&queue.id);
        let sharers = if is_sorting { 1 } else { schedules.weight.deep_queues.max(1) };
        self.sorted_entries(queue) * 3 / 2 / sharers
    }

    /// How much of a queue's waiting lanes is sorted at a time.
    pub(super) fn sorted_entries(&self, queue: &Queue) -> usize {
        let share = self.0.limits.sweep_target_entries / 3;
        let share = self.paging_entries_max(queue).map_or(share, |most| share.min(most / 4));
        share.clamp(1, self.0.store.volume.proportions.sorted_pages)
    }

    /// For a waiting message that is about to be given its number. One that has no stamp is new,
    /// and its lane is still to be chosen.
    pub(crate) fn schedule_put(&self, key: LaneKey, header: &MessageHeader) -> LaneKey {
        let (catalog, due, bytes) =
            (self.0.catalog.borrow(), header.expiry(), header.stored_bytes());
        let Some(queue) = catalog.queue(key.queue) else { return key };
        self.keep_room_to_move(queue, bytes as u64);
        let schedules = &mut *self.0.delays.schedules.borrow_mut();
        let schedule = schedules.queues.entry(key.queue).or_default();
        let (mut lane, mut visit) = (key.lane, due);
        if header.stamp == 0 {
            let ordered = LaneId::ordered(lane.is_persistent());
            let gate = &mut schedule.gates[usize::from(lane.is_persistent())];
            if queue.lanes.get(&ordered).is_none_or(is_vacant) {
                *gate = Gate::default();
            }
            let step_bytes = DISORDER_BYTES_MAX.min(self.sorted_entries(queue) * PAYLOAD_BYTES / 8);
            if bytes >= LONG_BYTES || gate.admits(due, bytes, step_bytes) {
                lane = ordered;
            } else {
                schedule.unsorted_bytes_since_visit += bytes;
                // There may be enough to sort.
                if schedule.unsorted_bytes_since_visit >= step_bytes {
                    visit = WallTime::PAST;
                }
            }
        }
        let number = queue.lanes.get(&lane).map_or(0, |lane| lane.next_number);
        match schedule.fresh.iter_mut().find(|(id, _)| *id == lane) {
            Some((_, fresh)) => (fresh.due, fresh.numbers.end) = (fresh.due.min(due), number + 1),
            None => schedule.fresh.push((lane, Stretch::new(due, number..number + 1))),
        }
        schedules.visit_by(key.queue, visit);
        LaneKey { lane, ..key }
    }

    /// When the queue manager begins to lead. It reads nothing.
    pub(crate) fn schedule_all(&self) {
        let ids = self.catalog().queue_ids(|it| it.delayed_messages > 0 && !self.is_copy());
        for id in ids {
            self.catalog().queue(id).inspect(|queue| self.schedule_queue(queue));
        }
    }

    fn schedule_queue(&self, queue: &Queue) {
        let schedules = &mut *self.0.delays.schedules.borrow_mut();
        schedules.remove(queue.id);
        for lane in queue.waiting_lanes().filter(|lane| !is_vacant(lane)) {
            let (id, schedule) = (lane.key().lane, schedules.queues.entry(queue.id).or_default());
            if id == LaneId::ordered(id.is_persistent())
                && let Some(root) = lane.index.root
            {
                let gate = &mut schedule.gates[usize::from(id.is_persistent())];
                gate.admitted.latest = [root.latest_expiry_ms.into(); _];
            }
            schedule.fresh.push((id, lane.as_stretch()));
            self.keep_room_to_move(queue, lane.body_bytes());
            // A sort may be owed, though nothing is due.
            let is_deep = lane.body_bytes() >= LONG_BYTES as u64;
            let visit = if is_deep { WallTime::PAST } else { lane.as_stretch().due };
            schedules.visit_by(queue.id, visit);
        }
    }

    /// No message of the queue is moved until the result is dropped. One on its way would have a
    /// DELETE refused.
    pub(crate) fn pause_moves(&self, name: &str) -> Option<Rc<ObjectId>> {
        let pause = Rc::new(self.with_queue(name, |queue| queue.id)?);
        let paused = &mut *self.0.delays.paused.borrow_mut();
        paused.retain(|pause| pause.strong_count() > 0);
        paused.push(Rc::downgrade(&pause));
        Some(pause)
    }

    /// How many of a queue's uncommitted puts are still among its waiting messages too.
    pub(crate) fn moves_under_way(&self, queue: ObjectId) -> u64 {
        let schedules = self.0.delays.schedules.borrow();
        let moves = schedules.queues.get(&queue).into_iter().flat_map(|schedule| &schedule.moves);
        moves.filter(|(ticket, _)| !self.0.commits.is_complete(*ticket)).map(|it| it.1).sum()
    }

    pub fn delay_obstacle(&self, name: &str) -> Option<Obstacle> {
        let id = self.with_queue(name, |queue| queue.id).filter(|_| !self.is_copy())?;
        let schedules = self.0.delays.schedules.borrow();
        let schedule = schedules.queues.get(&id)?;
        let is_late = |time| time + HUNG_IO_AGE <= self.0.ecbs.wall();
        let is_held = schedule.is_being_visited || schedule.next_visit.is_some_and(is_late);
        let is_hung = is_held && self.0.ecbs.oldest_io_age() >= HUNG_IO_AGE;
        is_hung.then_some(Obstacle::HungDisk).or(schedule.obstacle)
    }

    /// How many messages wait for their time on the queue that a getter of this name would have.
    pub fn delayed_on(&self, name: &str) -> u64 {
        let catalog = self.0.catalog.borrow();
        let route = Route::resolve(&catalog, &self.ctka().qmname, name, OpenOptions::BROWSE);
        route.ok().and_then(|route| catalog.queue(route.queue)).map_or(0, Queue::delayed_messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 messages reach the ordered lane, with 100 to a step.
    fn admitted(due_ms: fn(u64) -> u64) -> usize {
        let mut gate = Gate::default();
        (0..10_000).filter(|n| gate.admits(WallTime::from_millis(due_ms(*n)), 1, 100)).count()
    }

    #[test]
    fn the_ordered_lane_takes_what_is_nearly_in_order_even_behind_a_far_off_message() {
        assert_eq!(admitted(|n| n ^ 63), 10_000);
        assert_eq!(admitted(|n| if n == 0 { 1 << 40 } else { n }), 9600);
        assert!(admitted(|n| n * 7919 % 10_007) < 400);
        assert!(admitted(|n| n % 2 * 20_000 + n) < 5200);
    }
}
