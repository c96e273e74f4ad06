//! Which message a client's consumer may have, given groups, priorities and a single active one.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::task::{Poll, Waker, ready};

use highbar_store::layout::page::{GroupTag, IdHash, MESSAGE_HEADER_BYTES, MessageHeader};
use highbar_store::layout::{LaneId, LaneKey, Position};

use super::get::choose_from;
use crate::catalog::Queue;

use crate::catalog::groups::{Groups, Right, Turn};
use crate::catalog::takers::{Takers, Way};
use crate::lane::{Lane, Next, Part};
use crate::{Claim, Got, Handle, Lease, Place, Qmgr, ReadGroup, Taker, Wait};

/// A get that has passed this many messages of others' groups lets other ECBs run.
const PASSED_PER_GET_MAX: usize = 1024;
/// Of a message whose header does not have its group.
const FIRST_READ_BYTES: usize = 256;

enum Step {
    /// As [`choose_from`] returns it.
    Chosen(Option<(LaneId, Next)>),
    Again,
}

fn takers(takers: &mut Option<Box<Takers>>) -> &mut Takers {
    takers.as_mut().expect("a queue keeps them while it has one")
}

fn groups(queue: &mut Queue) -> &mut Groups {
    takers(&mut queue.takers).groups()
}

fn message(Place { lane, number }: Place, header: MessageHeader) -> Step {
    Step::Chosen(Some((lane, Next::Message { number, header })))
}

/// What a taker without a selector comes to next, unless the message that is `ready` is earlier.
fn look_ahead(queue: &mut Queue, taker: &Taker, ready: Option<Turn>) -> Option<(LaneId, Next)> {
    let groups = takers(&mut queue.takers).groups();
    let Some((lane, next)) =
        choose_from(&mut queue.lanes, |id, lane| groups.from(taker, id, lane), None)
    else {
        groups.pass_to_end(taker);
        return None;
    };
    let may_precede = |turn: Turn| match &next {
        Next::Message { number, header } => {
            Turn::of(Place { lane, number: *number }, header) < turn
        }
        _ if lane == turn.place.lane => {
            // What is swept here may be later, and yet hide an earlier one of the other persistence.
            let twin = LaneId::new(lane.priority(), !lane.is_persistent());
            let has_more = |it: &Lane| groups.from(taker, twin, it) < it.end();
            groups.from(taker, lane, &queue.lanes[&lane]) < turn.place.number
                || queue.lanes.get(&twin).is_some_and(has_more)
        }
        _ => lane.priority() >= turn.place.lane.priority(),
    };
    ready.is_none_or(may_precede).then_some((lane, next))
}

impl Qmgr {
    /// Makes an input handle's gets heed groups, priorities and a single active consumer.
    pub fn enrol(&self, handle: &mut Handle, priority: i32, read_group: ReadGroup) -> Rc<Taker> {
        let catalog = &mut *self.0.catalog.borrow_mut();
        let queue = catalog.queue_mut(handle.route.queue).expect("it has just been opened");
        let totals = || Box::new(Takers::new(self.0.group_totals.clone()));
        let takers = queue.takers.get_or_insert_with(totals);
        let taker = takers.join(priority, handle.cursor.clone(), read_group);
        queue.review_takers();
        handle.taker.insert(taker).clone()
    }

    /// As [`choose_from`]. A message that it returns has its group in its header.
    #[inline]
    pub(crate) fn choose_for(
        &self,
        queue: &mut Queue,
        taker: &Taker,
        wanted: Option<[IdHash; 2]>,
        waker: &Waker,
    ) -> Result<Option<(LaneId, Next)>, Got> {
        taker.note_get();
        if taker.take_change_of_terms()
            && let Some(groups) = &takers(&mut queue.takers).groups
        {
            groups.send_back(taker);
        }
        if !takers(&mut queue.takers).may_get(taker, queue.counts.leased_messages) {
            self.note_exclusion(queue, taker);
            return Ok(None);
        }
        for _ in 0..PASSED_PER_GET_MAX {
            let step = if takers(&mut queue.takers).groups.is_some() && !taker.searches() {
                let step = self.step_by_shared_cursor(queue, taker, waker);
                queue.tell_takers(|_| {});
                step
            } else {
                self.step_by_own_cursor(queue, taker, wanted, waker)
            };
            if let Step::Chosen(chosen) = step? {
                if chosen.is_none() && queue.counts.resting_messages > 0 {
                    self.note_wait(Wait::Backout);
                }
                return Ok(chosen);
            }
        }
        self.note_wait(Wait::Search);
        waker.wake_by_ref();
        Err(Got::NotYet)
    }

    /// Notes why the taker gets nothing, if its queue has a single active consumer.
    pub(super) fn note_exclusion(&self, queue: &Queue, taker: &Taker) {
        if taker.standing().is_standby {
            self.note_wait(Wait::ActiveConsumer);
        } else if queue.takers.as_ref().is_some_and(|takers| takers.is_handing_over) {
            self.note_wait(Wait::Predecessor);
        }
    }

    #[inline]
    fn must_yield(&self, queue: &mut Queue, taker: &Taker, place: Place, waker: &Waker) -> bool {
        let yields = takers(&mut queue.takers).must_yield(taker, place, &queue.lanes, waker);
        if yields {
            self.note_wait(Wait::Priority);
            // The senior may be waiting for an ID, and must look before it is past the message.
            queue.getters.wake_every_seeker();
        }
        yields
    }

    #[inline]
    fn step_by_own_cursor(
        &self,
        queue: &mut Queue,
        taker: &Taker,
        wanted: Option<[IdHash; 2]>,
        waker: &Waker,
    ) -> Result<Step, Got> {
        let (selection, revisits) = (taker.cursor.selection.get(), &taker.revisits);
        let from = |id, lane: &_| taker.cursor.from(id, lane).min(revisits.borrow().from(id));
        let (place, mut header) = match choose_from(&mut queue.lanes, from, wanted) {
            Some((lane, Next::Message { number, header })) => (Place { lane, number }, header),
            None => {
                revisits.take();
                if wanted.is_some() {
                    taker.cursor.find_none_in(queue.ready_lanes());
                }
                return Ok(Step::Chosen(None));
            }
            absent => return Ok(Step::Chosen(absent)),
        };
        let is_admitted = selection.is_none_or(|selection| selection.admits(&header));
        let bucket = match is_admitted {
            true => self.bucket_of(queue, taker, place, &mut header, waker)?,
            false => None,
        };
        if !revisits.borrow().is_empty() {
            if revisits.borrow_mut().pass(bucket, place) {
                taker.cursor.go_back_for(place.lane, place.number..place.number + 1);
            } else if place.number < taker.cursor.from(place.lane, &queue.lanes[&place.lane]) {
                return Ok(self.pass_over(queue, place));
            }
        }
        let right = match bucket {
            _ if !is_admitted => Right::Allowed,
            None => Right::Free,
            Some(bucket) if taker.searches() => {
                taker.cursor.offered_bucket.set(Some(bucket));
                groups(queue).right(taker, bucket, place)
            }
            Some(_) => {
                // The queue's first grouped message. From now on the shared cursor serves.
                groups(queue);
                return Ok(Step::Again);
            }
        };
        Ok(match right {
            Right::Free if self.must_yield(queue, taker, place, waker) => Step::Chosen(None),
            Right::Free | Right::Allowed => message(place, header),
            Right::Barred => {
                taker.cursor.pass(place.lane, place.number);
                self.pass_over(queue, place)
            }
        })
    }

    /// Takes the earliest of what is set aside for the taker, on its trails and at the cursor.
    fn step_by_shared_cursor(
        &self,
        queue: &mut Queue,
        taker: &Taker,
        waker: &Waker,
    ) -> Result<Step, Got> {
        let [own, free] = [Some(taker), None].map(|whose| groups(queue).first_ready(whose));
        let free = free.filter(|(turn, _)| !self.must_yield(queue, taker, turn.place, waker));
        let (ready, mut way) = (own.into_iter().chain(free).min(), Way::Barred);
        match look_ahead(queue, taker, ready.map(|(turn, _)| turn)) {
            Some((lane, Next::Message { number, mut header })) => {
                let place = Place { lane, number };
                let bucket = self.bucket_of(queue, taker, place, &mut header, waker)?;
                let turn = Turn::of(place, &header);
                if takers(&mut queue.takers).groups().skip(taker, bucket, turn, &queue.lanes[&lane])
                {
                    return Ok(self.pass_over(queue, place));
                }
                match bucket.map(|bucket| (bucket, groups(queue).right(taker, bucket, place))) {
                    Some((barred, Right::Barred)) => {
                        if groups(queue).set_aside(barred, turn) {
                            groups(queue).pass(taker, bucket, turn);
                            return Ok(self.pass_over(queue, place));
                        }
                        way = takers(&mut queue.takers).make_way(taker);
                        if way == Way::Made {
                            return Ok(Step::Again);
                        }
                    }
                    None | Some((_, Right::Free))
                        if self.must_yield(queue, taker, place, waker) => {}
                    _ => {
                        groups(queue).pass(taker, bucket, turn);
                        return Ok(message(place, header));
                    }
                }
            }
            Some(absent) => return Ok(Step::Chosen(Some(absent))),
            None => {}
        }
        let Some((turn @ Turn { place, .. }, bucket)) = ready else {
            if groups(queue).has_waiting_messages() {
                self.note_wait(Wait::Group);
            }
            if way == Way::Soon {
                queue.getters.add(waker);
                return Err(Got::NotYet);
            }
            if taker.claim() == Claim::Brief {
                takers(&mut queue.takers).note_turned_away();
            }
            return Ok(Step::Chosen(None));
        };
        let lane = queue.lanes.get_mut(&place.lane).expect("lanes last as long as their queue");
        Ok(match lane.next_available(place.number, None) {
            Next::Message { number, mut header } if number == place.number => {
                self.bucket_of(queue, taker, place, &mut header, waker)?;
                message(place, header)
            }
            Next::Message { .. } | Next::End => {
                groups(queue).forget(bucket, turn);
                Step::Again
            }
            absent => Step::Chosen(Some((place.lane, absent))),
        })
    }

    /// Has unsweep read ahead of a taker that goes past a message.
    fn pass_over(&self, queue: &mut Queue, place: Place) -> Step {
        let lane = queue.lanes.get_mut(&place.lane).expect("it was just chosen");
        self.0.unsweeper.follow_reader(lane, Position::start_of(place.number));
        Step::Again
    }

    #[inline]
    fn bucket_of(
        &self,
        queue: &mut Queue,
        taker: &Taker,
        place: Place,
        header: &mut MessageHeader,
        waker: &Waker,
    ) -> Result<Option<u16>, Got> {
        if !queue.settings.keeps_groups {
            return Ok(None);
        }
        if header.group == GroupTag::UNKNOWN {
            header.group = self.read_group(queue, taker, place, header, waker)?;
        }
        Ok(header.group.bucket())
    }

    /// It stays unknown for a message that is damaged, and so will not be delivered.
    fn read_group(
        &self,
        queue: &mut Queue,
        taker: &Taker,
        Place { lane, number }: Place,
        header: &MessageHeader,
        waker: &Waker,
    ) -> Result<GroupTag, Got> {
        let (length, mut start) = (header.body_bytes.get() as usize, Vec::new());
        let mut group = GroupTag::UNKNOWN;
        while group == GroupTag::UNKNOWN && start.len() < length {
            let position = Position { number, offset: (MESSAGE_HEADER_BYTES + start.len()) as u32 };
            let more = start.len().max(FIRST_READ_BYTES).min(length - start.len());
            match queue.lanes[&lane].read(position, more, |bytes| start.extend_from_slice(bytes)) {
                Part::Copied(_) => group = (taker.read_group)(&start, start.len() == length),
                Part::Gone | Part::Damaged => break,
                absent => {
                    let (key, is_swept) =
                        (LaneKey { queue: queue.id, lane }, matches!(absent, Part::Swept));
                    self.wait_for_unsweep(queue, key, is_swept.then_some(position), waker);
                    return Err(Got::NotYet);
                }
            }
        }
        Ok(group)
    }

    /// As [`Self::lock`], for a message that was offered to a taker's search.
    pub fn lock_for(&self, taker: &Rc<Taker>, lease: &mut Lease, waker: &Waker) -> Poll<bool> {
        let (id, place, header) = (lease.key.queue, lease.place(), lease.header);
        if let Some(queue) = self.0.catalog.borrow_mut().queue_mut(id)
            && let Some(groups) = queue.takers.as_mut().and_then(|takers| takers.groups.as_mut())
            && let Some(bucket) = header.group.bucket()
        {
            // While the message was judged, its group may have gone to another,
            if groups.right(taker, bucket, place) == Right::Barred {
                return Poll::Ready(false);
            }
            // or an earlier one of the group may have come back.
            if taker.cursor.offered_bucket.get() != Some(bucket) {
                taker.cursor.go_back_for(place.lane, place.number..place.number + 1);
                return Poll::Ready(false);
            }
        }
        let is_locked = ready!(self.lock(lease, waker));
        if is_locked && let Some(queue) = self.0.catalog.borrow_mut().queue_mut(id) {
            queue.note_taken(taker, place, &header);
        }
        Poll::Ready(is_locked)
    }

    /// A getter is being told that the queue is empty, so idle owners of groups are in its way.
    pub fn note_turned_away(&self, handle: &Handle) {
        if handle.taker.as_ref().is_some_and(|it| !it.standing().is_standby)
            && let catalog = &mut *self.0.catalog.borrow_mut()
            && catalog.shell(handle.route.queue).is_some_and(Queue::takers_need_ticks)
            && let Some(queue) = catalog.queue_mut(handle.route.queue)
        {
            queue.tell_takers(Takers::note_turned_away);
        }
    }

    /// Whether a message that has yet to be sent must go back, behind another of its group.
    #[inline]
    pub fn would_overtake(&self, lease: &Lease) -> bool {
        lease.header.group.bucket().is_some() && {
            let catalog = self.0.catalog.borrow();
            let takers = catalog.queue(lease.key.queue).and_then(|queue| queue.takers.as_ref());
            let groups = takers.and_then(|takers| takers.groups.as_ref());
            groups.is_some_and(|groups| groups.would_overtake(lease.place()))
        }
    }
}
