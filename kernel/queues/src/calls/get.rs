//! MQGET. A get is a lease in memory; only its outcome is logged.

use alloc::vec::Vec;
use core::ops::DerefMut;
use core::task::{Poll, Waker, ready};

use highbar_store::layout::index::RUN_MESSAGES_MAX;
use highbar_store::layout::log::RecordKind;
use highbar_store::layout::page::{IdHash, MESSAGE_HEADER_BYTES, MessageHeader};
use highbar_store::layout::{LaneId, LaneKey, Position};

use crate::catalog::cursor::{Cursor, Repeat};
use crate::catalog::{Lanes, Life, Queue};
use crate::lane::{Lane, Need, Next, Part};
use crate::log::apply::change_queue;
use crate::log::batch::Batch;
use crate::{Cause, Handle, Lease, OpenOptions, Place, Qmgr, Reason, Selection, Ticket, Wait};

/// A get that has dropped this many expired messages lets other ECBs run.
const EXPIRED_PER_GET_MAX: usize = 1024;
/// And so does one that has searched past this many.
const SEARCHED_PER_GET_MAX: usize = 4096;

pub enum Got {
    Message(Lease),
    Empty,
    /// There may be a message, but it is swept or the log is behind.
    NotYet,
}

/// The highest priority wins, and within it the earlier commit. A lane that is not resident
/// holds up those that it might beat.
fn choose(
    queue: &mut Queue,
    cursor: &Cursor,
    wanted: Option<[IdHash; 2]>,
) -> Option<(LaneId, Next)> {
    match cursor.repeat.get() {
        Repeat::Off => {}
        Repeat::Done => return None,
        Repeat::Due(place) => {
            return match queue.lanes.get_mut(&place.lane)?.next_available(place.number, None) {
                Next::Message { number, .. } if number != place.number => None,
                Next::End => None,
                next => Some((place.lane, next)),
            };
        }
    }
    let chosen = choose_from(&mut queue.lanes, |id, lane| cursor.from(id, lane), wanted);
    if chosen.is_none() && wanted.is_some() {
        cursor.find_none_in(queue.ready_lanes());
    }
    chosen
}

/// The same, given where to look in each lane.
#[inline]
pub(super) fn choose_from(
    lanes: &mut Lanes,
    from: impl Fn(LaneId, &Lane) -> u64,
    wanted: Option<[IdHash; 2]>,
) -> Option<(LaneId, Next)> {
    let mut best: Option<(LaneId, u64, MessageHeader)> = None;
    for (&id, lane) in lanes.iter_mut().rev().filter(|(id, _)| !id.is_waiting()) {
        if best.is_some_and(|(best, ..)| best.priority() > id.priority()) {
            break;
        }
        let next = match wanted {
            Some(ids) => lane.next_with_id(from(id, lane), ids),
            None => lane.next_available(from(id, lane), None),
        };
        match next {
            Next::Message { number, header } => {
                if best.is_none_or(|(.., best)| header.stamp < best.stamp) {
                    best = Some((id, number, header));
                }
            }
            Next::End => {}
            absent => return Some((id, absent)),
        }
    }
    best.map(|(id, number, header)| (id, Next::Message { number, header }))
}

/// Whether a search by ID has more than a run's worth of messages to read one by one.
fn lacks_id_index(queue: &Queue, cursor: &Cursor) -> bool {
    cursor.selection.get().is_some_and(|selection| selection != Selection::default())
        && queue.width.indexes_ids()
        && queue.ready_lanes().any(|lane| lane.unindexed_messages() > RUN_MESSAGES_MAX)
}

impl Qmgr {
    /// Unless it returns a message, the waker is woken when there may be one.
    pub fn get(&self, handle: &Handle, waker: &Waker) -> Result<Got, Reason> {
        self.check_serving()?;
        if !handle.options.intersects(OpenOptions::INPUT | OpenOptions::BROWSE) {
            return Err(Reason::NotOpenForInput);
        }
        if self.is_still_empty(handle, waker) {
            return Ok(Got::Empty);
        }
        for _ in 0..EXPIRED_PER_GET_MAX {
            let has_room = self.poll_room_to_use(handle.route.queue, waker).is_ready();
            if !has_room || self.poll_outcome_room(waker).is_pending() {
                return Ok(Got::NotYet);
            }
            match self.lease_next(handle, waker)? {
                Got::Message(lease) if self.has_expired(&lease) => {
                    if !self.is_copy() {
                        self.expire_or_pass_over(handle, lease);
                    }
                }
                Got::Message(lease) if !handle.is_internal && self.is_due_to_move(&lease) => {
                    self.divert(lease, Cause::BackoutThreshold);
                }
                Got::Message(lease) if !handle.is_internal && self.may_owe_rest(&lease) => {
                    self.rest_again(lease);
                }
                got => return Ok(got),
            }
        }
        waker.wake_by_ref();
        Ok(Got::NotYet)
    }

    /// A connection asks for each of its consumers in every turn, which must not wake their queues.
    #[inline]
    fn is_still_empty(&self, handle: &Handle, waker: &Waker) -> bool {
        let Some(changes) = handle.cursor.found_nothing.get() else { return false };
        let catalog = self.0.catalog.borrow();
        let queue = catalog.sleepers.shell(handle.route.queue).filter(|queue| {
            let mut way = handle.route.steps(&catalog).chain([&***queue]);
            queue.activity.changes == changes && way.all(|it| it.settings.get_enabled)
        });
        let Some(queue) = queue else { return false };
        queue.getters.add(waker);
        if handle.taker.is_some() && queue.returns.has_resting() {
            self.note_wait(Wait::Backout);
        }
        handle.taker.iter().for_each(|taker| self.note_exclusion(queue, taker));
        true
    }

    /// For background work, which may go from queue to queue.
    pub(crate) fn poll_get_room(&self, waker: &Waker) -> Poll<()> {
        ready!(self.poll_awake_room(waker));
        self.poll_outcome_room(waker)
    }

    /// Ready unless the outcomes of earlier gets are piling up.
    fn poll_outcome_room(&self, waker: &Waker) -> Poll<()> {
        ready!(self.because(Wait::Log, self.0.commits.poll_room_for_gets(waker)));
        ready!(self.because(Wait::Checkpoint, self.poll_removal_room(waker)));
        self.because(Wait::Moves, self.0.diversions.poll_room(waker))
    }

    fn lease_next(&self, handle: &Handle, waker: &Waker) -> Result<Got, Reason> {
        let mut catalog = self.0.catalog.borrow_mut();
        let is_inhibited = handle.route.steps(&catalog).any(|alias| !alias.settings.get_enabled);
        let tick = catalog.tick;
        let queue = catalog.wake(handle.route.queue).filter(|queue| queue.life != Life::Deleted);
        let queue = queue.ok_or(Reason::QueueDeleted)?;
        if (is_inhibited || !queue.settings.get_enabled) && !handle.is_internal {
            return Err(Reason::GetInhibited);
        }
        handle.begin_get(queue);
        let found = self.search(queue, handle, waker);
        // One taker may wait for another, and that can end with no change to the queue.
        let is_idle = matches!(found, Err(Got::Empty)) && !queue.takers_need_ticks();
        if !is_idle {
            queue.activity.note_change(tick);
        }
        handle.cursor.found_nothing.set(is_idle.then_some(queue.activity.changes));
        let (key, number, header, entered_run) = match found {
            Ok(found) => found,
            Err(nothing) => {
                if matches!(nothing, Got::NotYet) && lacks_id_index(queue, &handle.cursor) {
                    // The next checkpoint takes it up, though nothing else has changed.
                    catalog.mark_changed(handle.route.queue);
                }
                return Ok(nothing);
            }
        };
        let locks = handle.takes_at_once();
        let place = Place { lane: key.lane, number };
        let (backout_count, is_doubtful) = queue.offer(place, locks);
        if locks && let Some(taker) = &handle.taker {
            queue.note_taken(taker, place, &header);
        }
        drop(catalog);
        if locks && entered_run {
            self.unsweep_to_swbs(key, number);
        }
        let qmgr = self.clone();
        Ok(Got::Message(Lease { qmgr, key, number, header, backout_count, is_doubtful, locks }))
    }

    /// Also returns whether the message is the first that a getter has come to in its run.
    fn search(
        &self,
        queue: &mut Queue,
        handle: &Handle,
        waker: &Waker,
    ) -> Result<(LaneKey, u64, MessageHeader, bool), Got> {
        if queue.width.is_held {
            self.note_wait(Wait::Checkpoint);
            queue.getters.add(waker);
            return Err(Got::NotYet);
        }
        let selection = handle.cursor.selection.get().unwrap_or_default();
        let wanted = selection.message_id.or(selection.correlation_id);
        for _ in 0..SEARCHED_PER_GET_MAX {
            let chosen = match &handle.taker {
                Some(taker) => self.choose_for(queue, taker, wanted, waker)?,
                None => choose(queue, &handle.cursor, wanted),
            };
            let Some((lane_id, next)) = chosen else {
                match wanted {
                    Some(ids) => queue.getters.add_seeker(&handle.cursor, ids, waker),
                    None => queue.getters.add(waker),
                }
                return Err(Got::Empty);
            };
            let key = LaneKey { queue: queue.id, lane: lane_id };
            let Next::Message { number, header } = next else {
                self.wait_for_read(queue, key, next, (&handle.cursor, wanted), waker);
                return Err(Got::NotYet);
            };
            let (place, position) = (Place { lane: lane_id, number }, Position::start_of(number));
            let lane = queue.lanes.get_mut(&lane_id).expect("it was just chosen");
            let found = wanted.filter(|ids| header.ids().any(|id| ids.contains(&id)));
            let entered_run = match found {
                // What follows it is not likely to be wanted, so nothing is read ahead.
                Some(ids) if !handle.cursor.is_in_streak(ids, place) => lane.pages.enter(position),
                _ => self.0.unsweeper.follow_reader(lane, position),
            };
            queue.got_bytes += header.stored_bytes() as u64;
            if handle.cursor.repeat.get() != Repeat::Off {
                handle.cursor.repeat.set(Repeat::Done);
                return Ok((key, number, header, entered_run));
            }
            if let Some(ids) = found {
                handle.cursor.note_find(ids, place);
                if handle.options.contains(OpenOptions::BROWSE) {
                    handle.cursor.leap_to(lane_id, header.stamp.get(), queue.ready_lanes());
                }
            }
            let is_due = (handle.takes_at_once() && !handle.cursor.has_declined_any())
                || (handle.cursor.pass(lane_id, number)
                    && !handle.cursor.has_leapt(lane_id, header.stamp.get()));
            if is_due && selection.admits(&header) {
                return Ok((key, number, header, entered_run));
            }
        }
        waker.wake_by_ref();
        Err(Got::NotYet)
    }

    fn wait_for_read(
        &self,
        queue: &mut Queue,
        key: LaneKey,
        next: Next,
        (cursor, wanted): (&Cursor, Option<[IdHash; 2]>),
        waker: &Waker,
    ) {
        let is_in_streak = |number| {
            wanted.is_some_and(|ids| cursor.is_in_streak(ids, Place { lane: key.lane, number }))
        };
        match next {
            Next::Sought(Need::Message(_, number)) if is_in_streak(number) => {
                self.wait_for_unsweep(queue, key, Some(Position::start_of(number)), waker);
            }
            Next::Sought(need) => {
                self.note_wait(Wait::Unsweep);
                self.0.finder.wait_for((key, need), waker);
            }
            _ => self.wait_for_unsweep(queue, key, next.swept_position(), waker),
        }
    }

    /// Takes a message that was only offered or browsed. False if another getter was quicker.
    pub fn lock(&self, lease: &mut Lease, waker: &Waker) -> Poll<bool> {
        let catalog = &mut *self.0.catalog.borrow_mut();
        let Some(queue) = catalog.queue_mut(lease.key.queue).filter(|_| !lease.locks) else {
            return Poll::Ready(lease.locks);
        };
        let lane = queue.lanes.get_mut(&lease.key.lane).expect("lanes last as long as their queue");
        // The message after it might have to be read.
        if lane.skip_taken(lease.number) > lease.number {
            return Poll::Ready(false);
        }
        match lane.next_available(lease.number, None) {
            Next::Message { number, .. } if number == lease.number => {
                lease.locks = true;
                (lease.backout_count, lease.is_doubtful) = queue.offer(lease.place(), true);
                Poll::Ready(true)
            }
            Next::Message { .. } | Next::End => Poll::Ready(false),
            next => {
                self.wait_for_unsweep(queue, lease.key, next.swept_position(), waker);
                Poll::Pending
            }
        }
    }

    #[inline]
    pub fn has_expired(&self, lease: &Lease) -> bool {
        // No setting of the clock may revive one that expired before it was due.
        lease.expiry().is_some_and(|expiry| expiry <= self.0.ecbs.wall().max(lease.put_time()))
    }

    /// Appends up to `max` bytes of the body, from `offset`. Returns how many: 0 only at the end
    /// of the body or if `max` is 0.
    pub fn read(
        &self,
        lease: &Lease,
        offset: u32,
        max: usize,
        into: &mut Vec<u8>,
        waker: &Waker,
    ) -> Poll<Result<usize, Reason>> {
        let wanted = max.min(lease.length().saturating_sub(offset) as usize);
        let catalog = &mut *self.0.catalog.borrow_mut();
        let queue = catalog.queue_mut(lease.key.queue).ok_or(Reason::QueueDeleted)?;
        let mut copied = 0;
        while copied < wanted {
            let lane = queue.lanes.get_mut(&lease.key.lane).ok_or(Reason::MessageGone)?;
            let offset = (MESSAGE_HEADER_BYTES + copied) as u32 + offset;
            let position = Position { number: lease.number, offset };
            let swept =
                match lane.read(position, wanted - copied, |bytes| into.extend_from_slice(bytes)) {
                    Part::Copied(count) => {
                        // An expired message is read only to be moved, and no getter comes after it.
                        if !self.has_expired(lease) && lane.excerpt(lease.number).is_none() {
                            self.0.unsweeper.follow_reader(lane, position);
                        }
                        copied += count;
                        continue;
                    }
                    _ if copied > 0 => break,
                    Part::Gone => return Poll::Ready(Err(Reason::MessageGone)),
                    Part::Damaged => return Poll::Ready(Err(Reason::ObjectDamaged)),
                    Part::Swept => Some(position),
                    Part::Loading => None,
                };
            self.check_volume()?;
            self.wait_for_unsweep(queue, lease.key, swept, waker);
            return Poll::Pending;
        }
        Poll::Ready(Ok(copied))
    }

    /// Makes a get final. Until the ticket completes, a crash may bring the message back.
    pub fn remove(&self, lease: Lease) -> Ticket {
        self.discard(lease, true, || self.0.commits.open_batch());
        self.0.commits.last_ticket()
    }

    pub(crate) fn discard<B: DerefMut<Target = Batch>>(
        &self,
        mut lease: Lease,
        is_got: bool,
        batch: impl FnOnce() -> B,
    ) {
        if !core::mem::take(&mut lease.locks) {
            return;
        }
        let Lease { key, number, .. } = lease;
        let body_bytes = lease.length().into();
        let mut catalog = self.0.catalog.borrow_mut();
        if let Some(queue) = catalog.queue_mut(key.queue) {
            if is_got {
                queue.counts.gets.add(lease.persistent(), lease.length());
            }
            queue.counts.leased_messages -= 1;
            queue.returns.forget(lease.place());
            queue.tell_groups(|groups| groups.note_removal(lease.place(), &lease.header));
        }
        if lease.persistent() {
            batch().note(RecordKind::Remove, key, number, body_bytes);
        } else {
            change_queue(&mut catalog, key, |lane| lane.remove(number..number + 1, body_bytes));
            self.wake_held_producers();
            if self.0.admission.shortage_entries() > 0 {
                self.review_memory();
            }
        }
    }
}
