//! The ECB that moves each delayed message, once it is due, to the lane where getters find it.
//!
//! The copy and the removal of the original are in one batch, so a crash or a takeover neither
//! loses nor doubles it. The queue's attributes have no say: the message was accepted long ago.
//! Queues take turns, and one whose moves fail is left for a moment, so it holds up no other.

use alloc::vec::Vec;
use core::ops::Range;
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::{Duration, Sleep, WallTime, defer, wait_for};
use highbar_store::Fault;
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{LaneId, LaneKey, ObjectId, PAYLOAD_BYTES, Position};

use super::schedule::{Obstacle, Schedules, mixed_lanes};
use crate::admission::demand::Demand;
use crate::calls::put::{PUT_OVERHEAD_BYTES, entries_for_put};
use crate::catalog::Life;
use crate::lane::Next;
use crate::log::batch::Contents;
use crate::{Body, Lease, Qmgr, Reason, Staged};

/// What one visit to a queue may move, and look at in each mixed lane.
const MOVED_MESSAGES_MAX: usize = 1024;
const MOVED_BYTES_MAX: usize = 1 << 20;
const SEARCHED_MESSAGES_MAX: usize = 4096;
/// A longer message is copied through MQM, this much at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// How long each part of a visit waits for the disk. The read goes on while other queues have a turn.
const READ_PATIENCE: Duration = Duration::from_millis(20);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// So that it notices when the clock is set.
const SLEEP_MAX: Duration = Duration::from_secs(1);
/// After an IPL or a takeover, how long due messages wait for the mixed lanes to be read, in case
/// those have earlier ones.
const UNREAD_PATIENCE: Duration = Duration::from_secs(1);

type Outcome<T> = Poll<Result<T, Obstacle>>;

/// Finds nothing if it would have to wait beyond `patience`.
async fn look_within<T: Default>(
    patience: &Sleep,
    mut look: impl FnMut(&Waker) -> Outcome<T>,
) -> Result<T, Obstacle> {
    wait_for(|waker| match look(waker) {
        Poll::Pending => patience.poll_elapsed(waker).map(|()| Ok(T::default())),
        found => found,
    })
    .await
}

impl Qmgr {
    pub(crate) async fn move_delayed(&self) -> Result<(), Fault> {
        let (mut body, mut last_time) = (Vec::new(), WallTime::PAST);
        loop {
            let mut sleep = None;
            let queue = wait_for(|waker| {
                self.0.delays.mover.add(waker);
                let schedules = &mut *self.0.delays.schedules.borrow_mut();
                if schedules.next_visit().is_none() || self.check_moving().is_err() {
                    return Poll::Pending;
                }
                let now = self.0.ecbs.wall();
                // A queue that was to go on at once must not wait for the clock to catch up.
                if core::mem::replace(&mut last_time, now) > now {
                    schedules.visit_all_now();
                }
                let (time, queue) = schedules.next_visit().expect("it was just seen");
                if time <= now {
                    return Poll::Ready(queue);
                }
                let sleep = sleep.insert(self.0.ecbs.sleep_for((time - now).min(SLEEP_MAX)));
                if sleep.poll_elapsed(waker).is_ready() {
                    waker.wake_by_ref();
                }
                Poll::Pending
            })
            .await;
            drop(sleep);
            let obstacle = self.visit(queue, &mut body).await.err();
            last_time = last_time.max(self.plan_next_visit(queue, obstacle));
            defer().await;
        }
    }

    fn check_moving(&self) -> Result<(), Reason> {
        self.check_serving().and(self.check_changeable())
    }

    async fn visit(&self, queue: ObjectId, body: &mut Vec<u8>) -> Result<(), Obstacle> {
        self.0.delays.schedules.borrow_mut().share_entries(&self.0.catalog.borrow());
        let patience = self.0.ecbs.sleep_for(READ_PATIENCE);
        look_within(&patience, |waker| self.poll_read_ends(queue, waker)).await?;
        for key in mixed_lanes(queue) {
            let mut left = SEARCHED_MESSAGES_MAX;
            look_within(&patience, |waker| self.poll_search(key, &mut left, waker)).await?;
        }
        let (mut messages, mut bytes, patience) = (0, 0, self.0.ecbs.sleep_for(READ_PATIENCE));
        while messages < MOVED_MESSAGES_MAX
            && bytes < MOVED_BYTES_MAX
            && let Some(lease) =
                look_within(&patience, |waker| self.poll_next_due(queue, waker)).await?
        {
            (messages, bytes) = (messages + 1, bytes + lease.length() as usize);
            let (key, number, due) = (lease.key, lease.number, lease.put_time());
            self.move_message(lease, body).await?;
            self.0.delays.schedules.borrow_mut().pass(key, (due, number));
        }
        Ok(())
    }

    /// Returns the time by which it planned.
    fn plan_next_visit(&self, queue: ObjectId, obstacle: Option<Obstacle>) -> WallTime {
        let (schedules, now) = (&mut *self.0.delays.schedules.borrow_mut(), self.0.ecbs.wall());
        let keys = mixed_lanes(queue);
        let agendas = keys.iter().filter_map(|key| schedules.agendas.get(key));
        let next = agendas.map(|it| it.search_time(now)).fold(schedules.next_due(queue), Ord::min);
        let Some(schedule) = schedules.queues.get_mut(&queue) else { return now };
        schedule.obstacle = obstacle;
        schedule.moves.retain(|(ticket, _)| !self.0.commits.is_complete(*ticket));
        let is_empty = next == WallTime::NEVER;
        if is_empty && schedule.moves.is_empty() {
            schedules.remove(queue);
        } else if is_empty || obstacle.is_some() {
            schedules.set_visit(queue, now + RETRY_PAUSE);
        } else {
            schedules.set_visit(queue, next.max(now));
        }
        now
    }

    /// The first of these messages of a lane, once it is committed and in memory.
    fn poll_look(
        &self,
        key: LaneKey,
        numbers: Range<u64>,
        waker: &Waker,
    ) -> Outcome<Option<(u64, MessageHeader)>> {
        self.check_moving()?;
        let catalog = &mut *self.0.catalog.borrow_mut();
        let queue = catalog.queue_mut(key.queue).filter(|queue| queue.life != Life::Deleted);
        let Some(queue) = queue else { return Poll::Ready(Ok(None)) };
        let lane = queue.lanes.get_mut(&key.lane).filter(|_| !numbers.is_empty());
        let Some(lane) = lane else { return Poll::Ready(Ok(None)) };
        match lane.next_available(numbers.start, None) {
            Next::Message { number, header } if number < numbers.end => {
                self.0.unsweeper.follow_reader(lane, Position::start_of(number));
                Poll::Ready(Ok(Some((number, header))))
            }
            Next::End if lane.end() < lane.next_number.min(numbers.end) => {
                ready!(self.poll_ticket(self.0.commits.last_ticket(), waker))?;
                Poll::Ready(Err(Obstacle::Interruption))
            }
            Next::Message { .. } | Next::End => Poll::Ready(Ok(None)),
            Next::Swept(position) if position.number >= numbers.end => Poll::Ready(Ok(None)),
            Next::Swept(position) if self.0.stalls.covers(key, position) => {
                Poll::Ready(Err(Obstacle::Unreadable))
            }
            absent => {
                self.wait_for_unsweep(queue, key, absent.swept_position(), waker);
                Poll::Pending
            }
        }
    }

    /// Learns how late each ordered lane ends, so that puts can join it again.
    fn poll_read_ends(&self, queue: ObjectId, waker: &Waker) -> Outcome<()> {
        let schedules = &mut *self.0.delays.schedules.borrow_mut();
        let lanes = schedules.queues.get_mut(&queue).into_iter().flat_map(|it| &mut it.ordered);
        for lane in lanes.filter(|lane| lane.latest.is_none()) {
            let key = LaneKey { queue, lane: lane.id };
            let end = self.0.catalog.borrow().lane(key).map_or(0, |lane| lane.next_number);
            let last = ready!(self.poll_look(key, end.saturating_sub(1)..end, waker));
            // Without its last message, the lane takes no more until it is empty.
            lane.latest = Some(last.ok().flatten().map_or(WallTime::NEVER, |it| it.1.put_time()));
        }
        Poll::Ready(Ok(()))
    }

    fn poll_search(&self, key: LaneKey, left: &mut usize, waker: &Waker) -> Outcome<()> {
        let Schedules { queues, agendas, .. } = &mut *self.0.delays.schedules.borrow_mut();
        let Some((schedule, agenda)) = queues.get_mut(&key.queue).zip(agendas.get_mut(&key)) else {
            return Poll::Ready(Ok(()));
        };
        let (now, wall) = (self.0.ecbs.now(), self.0.ecbs.wall());
        if now - *schedule.first_visit.get_or_insert(now) >= UNREAD_PATIENCE {
            agenda.stop_awaiting_unread();
        }
        while *left > 0
            && let Some(numbers) = agenda.wanted(wall)
        {
            let found = ready!(self.poll_look(key, numbers, waker))?;
            agenda.note_found(found.map(|(number, header)| (header.put_time(), number)));
            // Long messages cost reads, and not only looks.
            let pages = found.map_or(0, |(_, header)| header.stored_bytes() / PAYLOAD_BYTES);
            *left = left.saturating_sub(1 + pages);
        }
        Poll::Ready(Ok(()))
    }

    /// Offers the queue's message that was due first, or of several the one that was put first.
    fn poll_next_due(&self, queue: ObjectId, waker: &Waker) -> Outcome<Option<Lease>> {
        let (schedules, now) = (&mut *self.0.delays.schedules.borrow_mut(), self.0.ecbs.wall());
        let mut best: Option<Lease> = None;
        // A round that finds nothing has raised the bound of some lane.
        while best.is_none()
            && let due = schedules.next_due(queue)
            && due <= now
        {
            let mut offer = |key, (number, header): (u64, MessageHeader)| {
                if best.as_ref().is_none_or(|best| header.stamp < best.header.stamp) {
                    best = Some(Lease::offer(self, key, number, header));
                }
            };
            for key in mixed_lanes(queue) {
                let Some(agenda) = schedules.agendas.get_mut(&key) else { continue };
                if agenda.hides_any_due_by(due) {
                    return Poll::Ready(Ok(None));
                }
                while let Some(first @ (_, number)) = agenda.first().filter(|it| it.0 == due) {
                    if let Some(found) = ready!(self.poll_look(key, number..number + 1, waker))? {
                        offer(key, found);
                        break;
                    }
                    agenda.remove(first);
                }
            }
            let lanes = schedules.queues.get_mut(&queue).into_iter().flat_map(|it| &mut it.ordered);
            for lane in lanes.filter(|lane| lane.earliest == due) {
                let key = LaneKey { queue, lane: lane.id };
                let head = ready!(self.poll_look(key, lane.from..u64::MAX, waker))?;
                lane.earliest = head.map_or(WallTime::NEVER, |(_, header)| header.put_time());
                head.filter(|_| lane.earliest <= due).into_iter().for_each(|head| offer(key, head));
            }
        }
        Poll::Ready(Ok(best))
    }

    /// After `Ok` the message has been moved, or else is gone or damaged.
    async fn move_message(&self, mut lease: Lease, chunk: &mut Vec<u8>) -> Result<(), Obstacle> {
        let (length, mut staged) = (lease.length() as usize, Staged::default());
        if length + PUT_OVERHEAD_BYTES > self.0.limits.unit_bytes {
            return Err(Obstacle::Memory);
        }
        chunk.clear();
        if length > CHUNK_BYTES {
            // Otherwise each try on a full volume would copy it.
            wait_for(|waker| self.poll_room_for_move(&lease, 0, waker)).await?;
        }
        while let offset = staged.len() + chunk.len()
            && offset < length
        {
            let read = wait_for(|waker| {
                let read = self.read(&lease, offset as u32, CHUNK_BYTES, chunk, waker);
                self.unless_unreadable(&lease, read)
            });
            match read.await? {
                Err(Reason::MessageGone | Reason::ObjectDamaged) => return Ok(()),
                read => read?,
            };
            if length > CHUNK_BYTES {
                wait_for(|waker| self.stage_leaving(0, &mut staged, chunk, waker)).await?;
                chunk.clear();
                defer().await;
            }
        }
        let mut body =
            if staged.is_empty() { Body::Bytes(chunk) } else { Body::Staged(&mut staged) };
        let admitted = wait_for(|waker| {
            let _waiver = ready!(self.poll_body(&body, waker))?;
            let admitted = ready!(self.poll_room_for_move(&lease, body.unstaged_bytes(), waker))?;
            let locked = self.lock(&mut lease, waker);
            self.unless_unreadable(&lease, locked).map_ok(|is_ours| is_ours.then_some(admitted))
        });
        if let Some((key, swbs)) = admitted.await? {
            self.commit_move(lease, key, swbs, &mut body);
        }
        Ok(())
    }

    fn unless_unreadable<T>(&self, lease: &Lease, progress: Poll<T>) -> Outcome<T> {
        match progress {
            Poll::Pending if self.is_unreadable(lease) => Poll::Ready(Err(Obstacle::Unreadable)),
            progress => progress.map(Ok),
        }
    }

    /// Returns the lane that the message goes to, and how many SWBs it will take.
    fn poll_room_for_move(
        &self,
        Lease { key, header, .. }: &Lease,
        unstaged_bytes: usize,
        waker: &Waker,
    ) -> Outcome<(LaneKey, usize)> {
        self.check_moving()?;
        let lane = {
            let catalog = self.0.catalog.borrow();
            let queue = catalog.queue(key.queue).filter(|queue| queue.life == Life::Defined);
            let is_cleared = |(id, ticket)| id == key.queue && !self.0.commits.is_complete(ticket);
            let is_cleared = self.0.delays.clearing.get().is_some_and(is_cleared);
            let queue = queue.filter(|queue| !is_cleared && !self.0.delays.is_paused(queue.id));
            let place = queue.ok_or(Obstacle::Interruption)?.settings.place_of(header.priority);
            LaneId::new(place, key.lane.is_persistent())
        };
        ready!(self.poll_get_room(waker));
        let swbs = ready!(self.poll_swbs(key.queue, header, waker));
        let demand = Demand { stored_bytes: header.stored_bytes(), lanes: 1, swbs };
        ready!(self.poll_pool_for_move(key.queue, demand, waker))?;
        let entries = entries_for_put(demand, unstaged_bytes);
        self.poll_batch(entries, waker).map(|()| Ok((LaneKey { lane, ..*key }, swbs)))
    }

    fn commit_move(&self, lease: Lease, key: LaneKey, swbs: usize, body: &mut Body<'_>) {
        if let Some(queue) = self.0.catalog.borrow_mut().queue_mut(key.queue) {
            queue.counts.uncommitted_puts += 1;
        }
        let mut batch = self.0.commits.batch_for(Contents::UNITS);
        let mut header = lease.header;
        if header.expiry() <= header.put_time() {
            // It is moved before its time, only to expire. No setting of the clock may revive it.
            header.expiry_ms = WallTime::from_millis(1).into();
        }
        self.add_put(&mut batch, key, header, swbs, |sink| body.drain(sink));
        self.discard(lease, false, || &mut *batch);
        let schedules = &mut *self.0.delays.schedules.borrow_mut();
        let schedule = schedules.queues.get_mut(&key.queue).filter(|_| key.lane.is_persistent());
        let Some(schedule) = schedule else { return };
        match schedule.moves.last_mut() {
            Some((ticket, count)) if *ticket == batch.ticket => *count += 1,
            _ => schedule.moves.push((batch.ticket, 1)),
        }
    }
}
