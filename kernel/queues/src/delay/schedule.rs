//! Which lane a delayed message waits in, and when each queue next has one that is due.
//!
//! A waiting message's put time is its due time. It joins an ordered lane if that keeps the lane's
//! due times from falling, so the head of such a lane is its next. Any other joins the mixed lane.
//!
//! Only a queue manager that leads has a schedule, and none of it is stored.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::cmp::Reverse;

use highbar_runtime::ecb::{Instant, WaitList, WallTime};
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{LaneId, LaneKey, ObjectId};

use super::agenda::{Agenda, Appointment};
use crate::calls::route::Route;
use crate::catalog::{Catalog, Queue};
use crate::lane::Lane;
use crate::{OpenOptions, Qmgr, Reason, Ticket};

/// The last millisecond of the year 9999.
pub const DUE_TIME_MAX: WallTime = WallTime::from_millis(253_402_300_799_999);
/// Shared by all the mixed lanes: about 4 MB.
const AGENDA_ENTRIES_MAX: usize = 1 << 17;
const AGENDA_ENTRIES_MIN: usize = 8;
const CHANGES_PER_SHARING_MIN: usize = 64;

/// Why messages that are due have not joined their queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    FullVolume,
    Unreadable,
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

pub struct OrderedLane {
    pub id: LaneId,
    /// No message is left below this number, or is due before this time.
    pub from: u64,
    pub earliest: WallTime,
    /// `None` until its last message has been read. Meanwhile nothing joins it.
    pub latest: Option<WallTime>,
}

#[derive(Default)]
pub struct Schedule {
    pub ordered: Vec<OrderedLane>,
    /// Its place in [`Schedules::visits`].
    visit: Option<WallTime>,
    pub first_visit: Option<Instant>,
    /// How many persistent messages each batch moves. Until it is applied they count twice.
    pub moves: Vec<(Ticket, u64)>,
    pub obstacle: Option<Obstacle>,
}

#[derive(Default)]
pub struct Schedules {
    pub queues: BTreeMap<ObjectId, Schedule>,
    /// Of the mixed lanes.
    pub agendas: BTreeMap<LaneKey, Agenda>,
    /// Puts to those lanes and moves from them, since the entries were last shared out.
    changes: usize,
    visits: BTreeSet<(WallTime, ObjectId)>,
}

#[derive(Default)]
pub struct Delays {
    pub schedules: RefCell<Schedules>,
    /// The most pool records that the copy of one waiting message can take.
    pub longest_records: Cell<u64>,
    paused: RefCell<Vec<Weak<ObjectId>>>,
    /// The last CLEAR. A message that was moved behind it in the log would outlast it.
    pub clearing: Cell<Option<(ObjectId, Ticket)>>,
    pub mover: WaitList,
}

impl Delays {
    pub fn is_paused(&self, queue: ObjectId) -> bool {
        self.paused.borrow().iter().any(|pause| pause.upgrade().is_some_and(|id| *id == queue))
    }
}

pub fn mixed_lanes(queue: ObjectId) -> [LaneKey; 2] {
    [false, true].map(|persistent| LaneKey { queue, lane: LaneId::mixed(persistent) })
}

/// Damaged messages count, since the next IPL may be able to read them.
fn is_vacant(lane: &Lane) -> bool {
    lane.depth_to_come() + lane.damaged_messages() == 0
}

impl Schedules {
    pub fn next_visit(&self) -> Option<(WallTime, ObjectId)> {
        self.visits.first().copied()
    }

    /// No message that it knows of on the queue is due before this.
    pub fn next_due(&self, queue: ObjectId) -> WallTime {
        let ordered = self.queues.get(&queue).into_iter().flat_map(|schedule| &schedule.ordered);
        let mixed = mixed_lanes(queue).map(|key| Some(self.agendas.get(&key)?.first()?.0));
        let times = ordered.map(|lane| lane.earliest).chain(mixed.into_iter().flatten());
        times.min().unwrap_or(WallTime::NEVER)
    }

    /// The message has been moved, or never can be.
    pub fn pass(&mut self, key: LaneKey, message: Appointment) {
        let mut lanes = self.queues.get_mut(&key.queue).into_iter().flat_map(|it| &mut it.ordered);
        if let Some(lane) = lanes.find(|lane| lane.id == key.lane) {
            lane.from = message.1 + 1;
        } else if let Some(agenda) = self.agendas.get_mut(&key) {
            agenda.remove(message);
            self.changes += 1;
        }
    }

    pub fn set_visit(&mut self, queue: ObjectId, time: WallTime) {
        let Some(schedule) = self.queues.get_mut(&queue) else { return };
        if let Some(former) = schedule.visit.replace(time) {
            self.visits.remove(&(former, queue));
        }
        self.visits.insert((time, queue));
    }

    pub fn visit_all_now(&mut self) {
        for (_, queue) in core::mem::take(&mut self.visits) {
            self.set_visit(queue, WallTime::PAST);
        }
    }

    pub fn remove(&mut self, queue: ObjectId) {
        if let Some(time) = self.queues.remove(&queue).and_then(|schedule| schedule.visit) {
            self.visits.remove(&(time, queue));
        }
        for key in mixed_lanes(queue) {
            self.agendas.remove(&key);
        }
    }

    /// Divides the entries among the agendas by depth. That costs a visit to them all, so it waits
    /// for as many changes.
    pub fn share_entries(&mut self, catalog: &Catalog) {
        if self.changes < self.agendas.len().max(CHANGES_PER_SHARING_MIN) {
            return;
        }
        self.changes = 0;
        let depth = |key: &LaneKey| u128::from(catalog.lane(*key).map_or(0, Lane::depth_to_come));
        let total = self.agendas.keys().map(depth).sum::<u128>().max(1);
        for (key, agenda) in &mut self.agendas {
            let share = AGENDA_ENTRIES_MAX as u128 * depth(key) / total;
            agenda.limit_to((share as usize).max(AGENDA_ENTRIES_MIN));
        }
    }

    fn agenda(&mut self, key: LaneKey, unread_end: u64) -> &mut Agenda {
        self.changes += 1;
        self.agendas.entry(key).or_insert_with(|| Agenda::new(unread_end, AGENDA_ENTRIES_MIN))
    }

    /// Of the ordered lanes that can take it, the one that ends latest, which leaves the others
    /// free for shorter delays.
    fn place(&mut self, queue: &Queue, persistent: bool, due: WallTime) -> LaneId {
        let ordered = &mut self.queues.entry(queue.id).or_default().ordered;
        let latest = |id: LaneId| match queue.lanes.get(&id).is_none_or(is_vacant) {
            true => Some(WallTime::PAST),
            false => ordered.iter().find(|lane| lane.id == id)?.latest,
        };
        let ends = LaneId::ordered(persistent).filter_map(|id| Some((latest(id)?, Reverse(id))));
        let Some((_, Reverse(id))) = ends.filter(|(latest, _)| *latest <= due).max() else {
            let key = LaneKey { queue: queue.id, lane: LaneId::mixed(persistent) };
            let number = queue.lanes.get(&key.lane).map_or(0, |lane| lane.next_number);
            self.agenda(key, 0).note_put((due, number));
            return key.lane;
        };
        match ordered.iter_mut().find(|lane| lane.id == id) {
            Some(lane) => (lane.earliest, lane.latest) = (lane.earliest.min(due), Some(due)),
            None => ordered.push(OrderedLane { id, from: 0, earliest: due, latest: Some(due) }),
        }
        id
    }
}

impl Qmgr {
    /// Chooses the lane of a delayed message that is about to be given its number.
    pub(crate) fn schedule_put(&self, key: LaneKey, header: &MessageHeader) -> LaneKey {
        let (catalog, delays, due) = (self.0.catalog.borrow(), &self.0.delays, header.put_time());
        let Some(queue) = catalog.queue(key.queue) else { return key };
        self.keep_room_to_move(queue, header.stored_bytes() as u64);
        let schedules = &mut *delays.schedules.borrow_mut();
        schedules.share_entries(&catalog);
        let lane = schedules.place(queue, key.lane.is_persistent(), due);
        if schedules.queues[&key.queue].visit.is_none_or(|visit| due < visit) {
            schedules.set_visit(key.queue, due);
            delays.mover.wake_all();
        }
        LaneKey { lane, ..key }
    }

    /// When the queue manager begins to lead. It reads nothing.
    pub(crate) fn schedule_all(&self) {
        self.0.delays.schedules.take();
        let ids = self.catalog().queue_ids(|summary| summary.delayed_messages > 0);
        ids.into_iter().for_each(|id| self.schedule_afresh(&self.catalog(), id));
        let catalog = self.0.catalog.borrow();
        let schedules = &mut *self.0.delays.schedules.borrow_mut();
        schedules.changes += CHANGES_PER_SHARING_MIN;
        schedules.share_entries(&catalog);
    }

    /// Forgets all that was known of a queue's waiting messages.
    pub(crate) fn schedule_afresh(&self, catalog: &Catalog, id: ObjectId) {
        let Some(queue) = catalog.queue(id) else { return };
        let schedules = &mut *self.0.delays.schedules.borrow_mut();
        schedules.remove(id);
        for lane in queue.waiting_lanes().filter(|lane| !is_vacant(lane) && !self.is_copy()) {
            let (key, ordered) = (lane.key(), &mut schedules.queues.entry(id).or_default().ordered);
            if key.lane.is_mixed() {
                schedules.agenda(key, lane.next_number);
            } else {
                let earliest = WallTime::PAST;
                ordered.push(OrderedLane { id: key.lane, from: 0, earliest, latest: None });
            }
            self.keep_room_to_move(queue, lane.body_bytes());
            schedules.set_visit(id, WallTime::PAST);
            self.0.delays.mover.wake_all();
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
        self.0.delays.schedules.borrow().queues.get(&id)?.obstacle
    }

    /// How many messages wait for their time on the queue that a getter of this name would have.
    pub fn delayed_on(&self, name: &str) -> u64 {
        let catalog = self.0.catalog.borrow();
        let route = Route::resolve(&catalog, &self.ctka().qmname, name, OpenOptions::BROWSE);
        route.ok().and_then(|route| catalog.queue(route.queue)).map_or(0, Queue::delayed_messages)
    }
}
