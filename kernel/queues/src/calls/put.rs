//! MQPUT outside a unit of work, and the checks that every put passes.

use core::cell::RefMut;
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::{Duration, WallTime};
use highbar_store::layout::log::{LogRecord, RecordKind};
use highbar_store::layout::page::{
    GroupTag, IdHash, MESSAGE_BYTES_MAX, MESSAGE_HEADER_BYTES, MessageHeader,
};
use highbar_store::layout::template::SharedDefinition;
use highbar_store::layout::{LaneId, LaneKey, PAYLOAD_BYTES};
use zerocopy::IntoBytes;

use crate::admission::demand::Demand;
use crate::admission::staging::Waiver;
use crate::catalog::attribute::{CAPEXPRY, CUSTOM, STREAMQ};
use crate::catalog::{Life, Object};
use crate::delay::reserve::keeping;
use crate::log::batch::{Batch, Contents};
use crate::{DUE_TIME_MAX, Handle, Lease, OpenOptions, Qmgr, Reason, Staged, Ticket};

/// What a protocol may wrap around MAXMSGL bytes of data.
const ENVELOPE_BYTES_MAX: u64 = 1 << 20;
pub(crate) const PUT_OVERHEAD_BYTES: usize = size_of::<LogRecord>() + MESSAGE_HEADER_BYTES;
/// For the partly used frames at either end of a copy.
pub(crate) const SLACK_ENTRIES: usize = 4;

/// `None` takes the queue's default.
#[derive(Clone, Copy, Debug, Default)]
pub struct PutOptions {
    pub persistent: Option<bool>,
    pub priority: Option<u8>,
    /// What the client means by no priority. It stands unless DEFPRTY has been raised.
    pub protocol_priority: u8,
    pub time_to_live: Option<Duration>,
    /// No getter sees it before this time, which is [`DUE_TIME_MAX`] at the latest.
    pub due: Option<WallTime>,
    /// How much of the body is the protocol's headers, which MAXMSGL does not count.
    pub envelope_bytes: u32,
    pub message_id: IdHash,
    pub correlation_id: IdHash,
    pub group: GroupTag,
    /// The caller's latest ticket. Given this, a put may be committed ahead of other callers' work.
    pub after: Option<Ticket>,
}

impl Handle {
    /// How long a message that is put now may live, if CAPEXPRY limits that.
    #[inline]
    pub fn life_max(&self) -> Option<Duration> {
        let catalog = self.qmgr.0.has_put_rules.get().then(|| self.qmgr.0.catalog.borrow())?;
        life_max(self.route.steps(&catalog).chain(catalog.object(self.route.queue)))
    }
}

impl Lease {
    /// What a put needs to make the same message again.
    pub fn put_options(&self, now: WallTime) -> PutOptions {
        PutOptions {
            persistent: Some(self.persistent()),
            priority: Some(self.priority()),
            protocol_priority: 0,
            time_to_live: self.expiry().map(|expiry| expiry - now),
            due: None,
            envelope_bytes: match self.header.envelope_bytes.get() {
                u16::MAX => ENVELOPE_BYTES_MAX as u32,
                bytes => bytes.into(),
            },
            message_id: self.header.message_id,
            correlation_id: self.header.correlation_id,
            group: self.header.group,
            after: None,
        }
    }
}

/// MQM for its pages, and for the log's copy of what is not staged there already.
#[inline]
pub(crate) fn entries_for_put(demand: Demand, unstaged_bytes: usize) -> usize {
    demand.entries() + unstaged_bytes / PAYLOAD_BYTES + SLACK_ENTRIES
}

/// The lowest CAPEXPRY on a put's way.
#[inline]
fn life_max<'a>(way: impl Iterator<Item = &'a Object>) -> Option<Duration> {
    let tenths = way.filter_map(|object| object.settings.life_tenths_max).min();
    tenths.map(|tenths| Duration::from_millis(100 * u64::from(tenths)))
}

pub enum Body<'a> {
    Bytes(&'a [u8]),
    /// Emptied if the put succeeds.
    Staged(&'a mut Staged),
}

impl Body<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Staged(staged) => staged.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many of its bytes are not in MQM yet.
    pub(crate) fn unstaged_bytes(&self) -> usize {
        if let Self::Bytes(bytes) = self { bytes.len() } else { 0 }
    }

    /// Only in a turn in which [`Qmgr::poll_body`] was ready.
    pub(crate) fn drain(&mut self, mut sink: impl FnMut(&[u8])) {
        match self {
            Self::Bytes(bytes) => sink(bytes),
            Self::Staged(staged) => {
                let mut chain = staged.take_chain();
                chain.drain(chain.len(), sink);
            }
        }
    }
}

impl Qmgr {
    /// The longest body that any queue could take, envelope included.
    pub fn message_bytes_max(&self) -> u32 {
        let allowed = self.0.catalog.borrow().qmgr().settings.data_bytes_max + ENVELOPE_BYTES_MAX;
        let fits = (self.0.limits.unit_bytes - PUT_OVERHEAD_BYTES) as u64;
        allowed.min(fits).min(MESSAGE_BYTES_MAX.into()) as u32
    }

    /// Call for each definition.
    pub(crate) fn note_put_rules(&self, definition: &SharedDefinition) {
        let has_any = definition.number(CAPEXPRY).is_some()
            || definition.text(CUSTOM).or(definition.text(STREAMQ)).is_some();
        self.0.has_put_rules.update(|had| had || has_any);
    }

    /// Puts and commits one message.
    pub fn put(
        &self,
        handle: &Handle,
        options: &PutOptions,
        mut body: Body<'_>,
        waker: &Waker,
    ) -> Poll<Result<Ticket, Reason>> {
        let (key, header) = self.check_put(handle, options, body.len())?;
        ready!(self.poll_room_to_use(key.queue, waker));
        ready!(self.poll_quotas(handle, body.len(), waker))?;
        let _waiver = ready!(self.poll_body(&body, waker))?;
        let admitted =
            self.poll_admission(key, &header, body.unstaged_bytes(), options.after, waker);
        let (mut batch, swbs) = ready!(admitted)?;
        self.add_put(&mut batch, key, header, swbs, |sink| body.drain(sink));
        if let Body::Staged(staged) = body {
            *staged = Staged::default();
        }
        Poll::Ready(Ok(batch.ticket))
    }

    /// Ready while all of it is in memory.
    #[inline]
    pub(crate) fn poll_body(
        &self,
        body: &Body<'_>,
        waker: &Waker,
    ) -> Poll<Result<Option<Waiver<'_>>, Reason>> {
        match body {
            Body::Bytes(_) => Poll::Ready(Ok(None)),
            Body::Staged(staged) => self.poll_message(staged, waker).map_ok(Some),
        }
    }

    /// Ready once SWBs and pool are to be had for a put.
    pub(crate) fn poll_demand(
        &self,
        LaneKey { queue, lane }: LaneKey,
        header: &MessageHeader,
        lanes: usize,
        waker: &Waker,
    ) -> Poll<Result<Demand, Reason>> {
        let stored_bytes = header.stored_bytes();
        if lane.is_waiting() {
            // Only the commit tells whether each put joins the ordered lane or the unsorted one.
            let demand = Demand { stored_bytes, lanes: 2 * lanes, swbs: 0 };
            return self.poll_pool_for_delay(queue, demand, waker).map_ok(|()| demand);
        }
        let swbs = ready!(self.poll_swbs(queue, header, waker));
        let demand = Demand { stored_bytes, lanes, swbs };
        self.poll_pool(keeping(demand, self.records_kept_for_moves()), waker).map_ok(|()| demand)
    }

    /// Counts a put outside a unit of work, and returns its batch and how many SWBs it will take.
    pub(crate) fn poll_admission(
        &self,
        key: LaneKey,
        header: &MessageHeader,
        unstaged_bytes: usize,
        after: Option<Ticket>,
        waker: &Waker,
    ) -> Poll<Result<(RefMut<'_, Batch>, usize), Reason>> {
        let demand = ready!(self.poll_demand(key, header, 1, waker))?;
        let entries = entries_for_put(demand, unstaged_bytes);
        let overtakes = |after| self.may_overtake(key.queue, demand.stored_bytes, after);
        let batch = if after.is_some_and(overtakes) {
            ready!(self.poll_memory_for_put(entries, waker));
            self.0.commits.backlog_batch.note_short_put();
            self.0.overtaking.batch()
        } else {
            ready!(self.poll_batch(entries, waker));
            self.0.commits.open_batch()
        };
        self.count_put(key, header);
        Poll::Ready(Ok((batch, demand.swbs)))
    }

    /// Returns the lane that the message goes to, and its header without the stamp.
    pub(crate) fn check_put(
        &self,
        handle: &Handle,
        options: &PutOptions,
        body_bytes: usize,
    ) -> Result<(LaneKey, MessageHeader), Reason> {
        self.check_serving()?;
        let catalog = self.0.catalog.borrow();
        let queue = catalog.queue(handle.route.queue).filter(|queue| queue.life == Life::Defined);
        let queue = queue.ok_or(Reason::QueueDeleted)?;
        let settings = &queue.settings;
        let defaults = &handle.route.steps(&catalog).next().unwrap_or(&**queue).settings;
        let is_inhibited =
            handle.route.steps(&catalog).chain([&**queue]).any(|it| !it.settings.put_enabled);
        let data_bytes = (body_bytes as u64).saturating_sub(options.envelope_bytes.into());
        let too_big_for_qmgr = data_bytes > catalog.qmgr().settings.data_bytes_max
            || body_bytes > self.message_bytes_max() as usize;
        let held = queue.held_messages() + queue.counts.uncommitted_puts;
        let is_full = held >= settings.depth_max
            && held.saturating_sub(self.moves_under_way(queue.id)) >= settings.depth_max;
        let refusals = [
            (!handle.options.contains(OpenOptions::OUTPUT), Reason::NotOpenForOutput),
            (is_inhibited, Reason::PutInhibited),
            (too_big_for_qmgr, Reason::MessageTooBigForQmgr),
            (data_bytes > settings.data_bytes_max, Reason::MessageTooBigForQueue),
            (is_full, Reason::QueueFull),
        ];
        if let Some((_, reason)) = refusals.into_iter().find(|(refused, _)| *refused) {
            return Err(reason);
        }

        let priority = options.priority.unwrap_or(match defaults.default_priority {
            0 => options.protocol_priority,
            set => set,
        });
        let persistent = options.persistent.unwrap_or(defaults.persistent_by_default);
        let now = self.0.ecbs.wall();
        let life_max = life_max(handle.route.steps(&catalog).chain([&**queue]));
        let life_max = life_max.filter(|_| !handle.ignores_cap);
        if life_max.is_some_and(|most| options.due > Some(now + most)) {
            return Err(Reason::DelayPastExpiry);
        }
        let life = options.time_to_live.into_iter().chain(life_max).min();
        let expiry = life.map_or(WallTime::NEVER, |life| now + life);
        // One that expires before its time is looked at then.
        let (lane, put_time) = match options.due.map(|due| due.min(expiry).min(DUE_TIME_MAX)) {
            Some(due) if due > now => (LaneId::unsorted(persistent), due),
            _ => (LaneId::new(settings.place_of(priority), persistent), now),
        };
        let header = MessageHeader {
            body_bytes: (body_bytes as u32).into(),
            priority,
            envelope_bytes: options.envelope_bytes.try_into().unwrap_or(u16::MAX).into(),
            group: options.group,
            put_time_ms: put_time.into(),
            expiry_ms: expiry.into(),
            message_id: options.message_id,
            correlation_id: options.correlation_id,
            ..MessageHeader::default()
        };
        let header = if lane.is_waiting() { header.with_times_swapped() } else { header };
        Ok((LaneKey { queue: queue.id, lane }, header))
    }

    pub(crate) fn count_put(&self, key: LaneKey, header: &MessageHeader) {
        if let Some(queue) = self.0.catalog.borrow_mut().queue_mut(key.queue) {
            let counts = &mut queue.counts;
            counts.uncommitted_puts += 1;
            counts.puts.add(key.lane.is_persistent(), header.body_bytes.get());
            let is_delayed = key.lane.is_waiting();
            counts.last_put = Some(if is_delayed { self.0.ecbs.wall() } else { header.put_time() });
        }
    }

    /// Gives a message its place. The caller has been admitted with room for it.
    pub(crate) fn add_put(
        &self,
        batch: &mut Batch,
        key: LaneKey,
        mut header: MessageHeader,
        swbs: usize,
        body: impl FnOnce(&mut dyn FnMut(&[u8])),
    ) {
        let key = if key.lane.is_waiting() { self.schedule_put(key, &header) } else { key };
        let placed = self.0.catalog.borrow_mut().change_lane(key, |lane| {
            lane.next_number += 1;
            (lane.next_number - 1, core::mem::replace(&mut lane.last_batch, batch.ticket.0))
        });
        let (number, last_batch) = placed.expect("a queue with uncommitted puts is not deleted");
        let lanes = usize::from(last_batch != batch.ticket.0);
        if lanes > 0 {
            let is_first = batch.demand.lanes == 0 && key.lane.is_persistent();
            batch.backlog = (is_first && self.is_backlog(key)).then_some(key);
            if self.is_for_channel(key) {
                batch.contents |= Contents::PUTS_FOR_CHANNELS;
            }
        }
        let stored_bytes = header.stored_bytes();
        self.promise(&mut batch.demand, Demand { stored_bytes, lanes, swbs });
        if swbs == 0 {
            self.review_unpromised(key, &header, batch.ticket);
        }
        if key.lane.is_waiting() && header.stamp > 0 {
            // A sort and a restore keep the order of messages that are due together.
            self.0.commits.note_stamp(header.stamp.get());
        } else {
            header.stamp = self.0.commits.take_stamp().into();
        }

        let records =
            if key.lane.is_persistent() { &mut batch.persistent } else { &mut batch.nonpersistent };
        let new_frame = || self.0.mqm.take();
        records.begin(LogRecord::for_lane(RecordKind::Put, key, number, stored_bytes), new_frame);
        records.append(header.as_bytes(), new_frame);
        body(&mut |bytes| records.append(bytes, new_frame));
    }
}
