//! Taking a message out of a waiting lane: to its queue when it is due, or else to a sorted lane.
//!
//! The copy and the removal of the original are in one batch, so a crash or a takeover neither
//! loses nor doubles it. The queue's attributes have no say: the message was accepted long ago.

use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::{defer, wait_for};
use highbar_store::layout::log::RecordKind;
use highbar_store::layout::page::{MESSAGE_HEADER_BYTES, MessageHeader};
use highbar_store::layout::{LaneId, Position};
use zerocopy::FromBytes;

use super::agenda::Step;
use super::schedule::Obstacle;
use super::visit::{Outcome, RUN_BYTES, Visit};
use crate::admission::demand::Demand;
use crate::calls::put::{PUT_OVERHEAD_BYTES, entries_for_put};
use crate::log::batch::Contents;
use crate::{Body, Staged, Ticket};

/// What the work on a message counts as, besides its bytes.
const MESSAGE_COST_BYTES: usize = 512;

/// A message that is on its way.
#[derive(Clone, Copy)]
struct Move {
    from: LaneId,
    number: u64,
    /// `None` for the lane of its priority.
    to: Option<LaneId>,
    /// As it will be there.
    header: MessageHeader,
}

impl Visit<'_> {
    /// Takes an agenda's next step. A message goes to the waiting lane `to`, or else to its queue.
    pub async fn advance(&mut self, agenda: usize, to: Option<LaneId>) -> Result<(), Obstacle> {
        match self.plan.agendas[agenda].next().expect("the caller has seen it") {
            Step::Open(stretch) => self.open(agenda, stretch).await,
            Step::Take(message) => {
                self.spent_bytes += MESSAGE_COST_BYTES;
                self.take(self.plan.agendas[agenda].lane, message.number, to).await?;
                self.plan.agendas[agenda].pass();
                self.has_taken = true;
                Ok(())
            }
        }
    }

    /// After `Ok` the message is on its way, or else is gone or damaged.
    async fn take(
        &mut self,
        from: LaneId,
        number: u64,
        to: Option<LaneId>,
    ) -> Result<(), Obstacle> {
        self.chunk.clear();
        let is_there = self.read(from, Position::start_of(number)).await?;
        let stored = MessageHeader::read_from_prefix(self.chunk).ok().filter(|_| is_there);
        let Some((stored, _)) = stored else { return Ok(()) };
        let header = if to.is_some() { stored } else { stored.with_times_swapped() };
        let mut message = Move { from, number, to, header };
        if to.is_none() && header.expiry() <= self.wall {
            if !self.qmgr.keeps_expired(self.queue) {
                return self.drop_expired(&message).await;
            }
            // It joins its queue only to leave for another, so it has no life there.
            message.header.put_time_ms = header.expiry().into();
        }
        let mut staged = Staged::default();
        if !self.read_body(&message, &mut staged).await? {
            return Ok(());
        }
        let mut body = match staged.is_empty() {
            true => Body::Bytes(&self.chunk[MESSAGE_HEADER_BYTES..]),
            false => Body::Staged(&mut staged),
        };
        let admitted = wait_for(|waker| {
            let _waiver = ready!(self.qmgr.poll_body(&body, waker))?;
            self.poll_room(&message, body.unstaged_bytes(), waker)
        });
        if let Some((lane, swbs)) = admitted.await? {
            self.plan.ticket = self.commit(&message, lane, swbs, &mut body)?;
        }
        self.spent_bytes += header.stored_bytes();
        Ok(())
    }

    /// The chunk has the start of the message. A short one is finished there, and a long one's body
    /// is staged. False if it is gone or damaged.
    async fn read_body(&mut self, message: &Move, staged: &mut Staged) -> Result<bool, Obstacle> {
        let (qmgr, Move { from, number, header, .. }) = (self.qmgr, *message);
        let (stored_bytes, mut staged_bytes) = (header.stored_bytes(), 0);
        if header.body_bytes.get() as usize + PUT_OVERHEAD_BYTES > qmgr.0.limits.unit_bytes {
            return Err(Obstacle::Memory);
        }
        let is_long = stored_bytes > RUN_BYTES;
        if is_long {
            // Otherwise each try on a full volume would copy it.
            wait_for(|waker| self.poll_room(message, 0, waker)).await?;
        }
        loop {
            self.chunk.truncate(stored_bytes - staged_bytes);
            let offset = staged_bytes + self.chunk.len();
            if is_long {
                let part = &self.chunk[MESSAGE_HEADER_BYTES.saturating_sub(staged_bytes)..];
                wait_for(|waker| qmgr.stage_leaving(0, staged, part, waker)).await?;
                staged_bytes = offset;
                self.chunk.clear();
                defer().await;
            }
            if offset == stored_bytes {
                return Ok(true);
            }
            if !self.read(from, Position { number, offset: offset as u32 }).await? {
                return Ok(false);
            }
        }
    }

    /// Returns the lane that the message goes to, unless a CLEAR has taken it.
    fn poll_removal(&self, message: &Move, waker: &Waker) -> Outcome<Option<LaneId>> {
        let (shared, Move { from, number, to, header }) = (&self.qmgr.0, message);
        let is_cleared = |(id, ticket)| id == self.queue && !shared.commits.is_complete(ticket);
        if shared.delays.clearing.get().is_some_and(is_cleared)
            || shared.delays.is_paused(self.queue)
        {
            return Poll::Ready(Err(Obstacle::Interruption));
        }
        let lane = self.with_queue(|queue| {
            queue.lanes.get(from).filter(|lane| !lane.has_cleared(&(*number..number + 1)))?;
            let place = queue.settings.place_of(header.priority);
            Some(to.unwrap_or(LaneId::new(place, from.is_persistent())))
        })?;
        ready!(shared.commits.poll_room_for_gets(waker));
        self.qmgr.poll_spare_removal_room(waker).map(|()| Ok(lane))
    }

    /// The same, with how many SWBs the copy will take.
    fn poll_room(
        &self,
        message: &Move,
        unstaged_bytes: usize,
        waker: &Waker,
    ) -> Outcome<Option<(LaneId, usize)>> {
        let Some(lane) = ready!(self.poll_removal(message, waker))? else {
            return Poll::Ready(Ok(None));
        };
        let (qmgr, header) = (self.qmgr, &message.header);
        let mut demand = Demand { stored_bytes: header.stored_bytes(), lanes: 1, swbs: 0 };
        if lane.is_waiting() {
            qmgr.check_pool_for_sort(demand)?;
        } else {
            demand.swbs = ready!(qmgr.poll_swbs(self.queue, header, waker));
            ready!(qmgr.poll_pool_for_move(self.queue, demand, waker))?;
        }
        let entries = entries_for_put(demand, unstaged_bytes);
        qmgr.poll_batch(entries, waker).map(|()| Ok(Some((lane, demand.swbs))))
    }

    fn commit(
        &self,
        Move { from, number, header, .. }: &Move,
        to: LaneId,
        swbs: usize,
        body: &mut Body<'_>,
    ) -> Result<Ticket, Obstacle> {
        self.with_queue(|queue| queue.counts.uncommitted_puts += 1)?;
        let mut batch = self.qmgr.0.commits.batch_for(Contents::UNITS);
        self.qmgr.add_put(&mut batch, self.key(to), *header, swbs, |sink| body.drain(sink));
        batch.note(RecordKind::Remove, self.key(*from), *number, header.body_bytes.get().into());
        self.with_schedule(|schedule| match schedule.moves.last_mut() {
            Some((ticket, count)) if *ticket == batch.ticket => *count += 1,
            _ => schedule.moves.push((batch.ticket, 1)),
        });
        Ok(batch.ticket)
    }

    async fn drop_expired(&mut self, message: &Move) -> Result<(), Obstacle> {
        if wait_for(|waker| self.poll_removal(message, waker)).await?.is_some() {
            self.with_queue(|queue| queue.counts.expired_messages += 1)?;
            let (mut batch, body_bytes) =
                (self.qmgr.0.commits.open_batch(), message.header.body_bytes.get().into());
            batch.note(RecordKind::Remove, self.key(message.from), message.number, body_bytes);
            self.plan.ticket = batch.ticket;
        }
        Ok(())
    }
}
