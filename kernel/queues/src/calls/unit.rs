//! Units of work.
//!
//! A unit is staged, and logged whole when it commits, so an idle one cannot pin the log.
//! Its messages take their places then, which is commit order, not IBM MQ's put order.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::task::{Poll, Waker, ready};

use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{LaneId, LaneKey, ObjectId, PAYLOAD_BYTES};
use highbar_store::memory::Chain;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::put::{PUT_OVERHEAD_BYTES, SLACK_ENTRIES};
use super::stream::{Copies, StreamCopy, UnitRoom};
use super::table;
use crate::admission::demand::Demand;
use crate::delay::reserve::keeping;
use crate::log::batch::{Contents, NOTE_BYTES};
use crate::{Body, Handle, Lease, PutOptions, Qmgr, Reason, Staged, TableChange, Ticket};

/// Puts and gets that happen together or not at all. Dropping it backs it out, and counts a
/// backout against each message that it got.
#[derive(Default)]
pub struct Unit {
    /// Each put as a [`HeldPut`], its copy if it has one, and its body.
    staged: Staged,
    puts_by_lane: BTreeMap<LaneKey, u64>,
    put_count: usize,
    /// That much pool is promised.
    demand: Demand,
    copies: Copies,
    gets: Vec<Lease>,
    /// Its part of [`crate::UNIT_ITEMS_MAX`].
    items: usize,
    qmgr: Option<Qmgr>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct HeldPut {
    queue: be::U64,
    lane: u8,
    has_copy: u8,
    swbs: be::U32,
    header: MessageHeader,
}

impl Unit {
    pub fn is_empty(&self) -> bool {
        self.put_count + self.gets.len() == 0
    }

    pub fn has_gets(&self) -> bool {
        !self.gets.is_empty()
    }

    /// Of its puts, in MQM or in the pool.
    pub fn staged_bytes(&self) -> usize {
        self.staged.len()
    }

    /// For something on the heap that lasts as long as the unit.
    pub fn count_item(&mut self, qmgr: &Qmgr) {
        self.qmgr.get_or_insert_with(|| qmgr.clone());
        self.items += 1;
        qmgr.0.staging.unit_items.update(|items| items + 1);
    }

    /// For a unit that ends through no fault of its application's, so that no backout is counted.
    pub fn take_gets(&mut self) -> Vec<Lease> {
        core::mem::take(&mut self.gets)
    }

    /// After `Err` the message has been released.
    pub fn add_get(&mut self, lease: Lease) -> Result<(), Reason> {
        self.check_room(&lease.qmgr, 1, NOTE_BYTES)?;
        lease.qmgr.0.staging.check_unit_items(self.items)?;
        self.add_reserved_get(lease);
        Ok(())
    }

    /// For the get of a move whose put has been accepted. It may go one over the limits.
    pub fn add_reserved_get(&mut self, lease: Lease) {
        self.count_item(&lease.qmgr);
        self.gets.push(lease);
    }

    fn check_room(&self, qmgr: &Qmgr, more: usize, more_log_bytes: usize) -> Result<(), Reason> {
        let messages_max = qmgr.0.catalog.borrow().qmgr().settings.unit_messages_max;
        let log_bytes = self.staged.len()
            + self.put_count * (PUT_OVERHEAD_BYTES - size_of::<HeldPut>())
            + self.copies.required_bytes
            + self.gets.len() * NOTE_BYTES
            + self.demand.lanes.saturating_sub(1) * PAYLOAD_BYTES;
        let fits = ((self.put_count + self.gets.len() + more) as u64) <= messages_max
            && log_bytes + more_log_bytes <= qmgr.0.limits.unit_bytes;
        if fits { Ok(()) } else { Err(Reason::SyncpointLimitReached) }
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        for lease in self.gets.drain(..) {
            lease.qmgr.clone().back_out(lease);
        }
        let Some(qmgr) = &self.qmgr else { return };
        qmgr.0.admission.release_pool(self.demand);
        qmgr.0.staging.unit_items.update(|items| items - self.items);
        for (key, count) in &self.puts_by_lane {
            if let Some(queue) = qmgr.0.catalog.borrow_mut().queue_mut(key.queue) {
                queue.counts.uncommitted_puts -= count;
            }
        }
    }
}

impl Qmgr {
    /// After `Err` the unit is as it was.
    pub fn put_in(
        &self,
        unit: &mut Unit,
        handle: &Handle,
        options: &PutOptions,
        body: Body<'_>,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        self.put_with_copy(unit, handle, options, (body, None), waker)
    }

    /// The same, with what [`Self::stream_copy`] gave.
    pub fn put_with_copy(
        &self,
        unit: &mut Unit,
        handle: &Handle,
        options: &PutOptions,
        (mut body, copy): (Body<'_>, Option<&StreamCopy>),
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        let (key, header) = self.check_put(handle, options, body.len())?;
        unit.check_room(self, 1, PUT_OVERHEAD_BYTES + body.len())?;
        self.0.staging.check_unit_items(unit.items)?;
        ready!(self.poll_room_to_use(key.queue, waker));
        ready!(self.poll_quotas(handle, body.len(), waker))?;
        let _waiver = ready!(self.poll_body(&body, waker))?;
        let lanes = usize::from(!unit.puts_by_lane.contains_key(&key));
        let demand = ready!(self.poll_demand(key, &header, lanes, waker))?;
        let room = UnitRoom {
            puts_by_lane: &unit.puts_by_lane,
            optional_bytes: unit.copies.optional_bytes,
            check: &|log_bytes| unit.check_room(self, 1, log_bytes),
        };
        let copy = ready!(self.poll_copy(&room, copy, (key, &header, options, demand), waker))?;
        let (miss, copy) = match copy.transpose() {
            Ok(copy) => (None, copy),
            Err(reason) => (Some(reason), None),
        };
        let copy_parts = copy.as_ref().map(|copy| [copy.held.as_bytes(), copy.start]);
        let copy_bytes: usize = copy_parts.iter().flatten().map(|part| part.len()).sum();
        if let Body::Staged(_) = body {
            ready!(self.poll_memory_for_put(SLACK_ENTRIES, waker));
        }
        // Each put finds pool for what those before it spill. Its own record or two beyond `demand`
        // lie within what a lane is promised for its index, which is not needed until the commit.
        let more_bytes = size_of::<HeldPut>() + copy_bytes + body.unstaged_bytes();
        ready!(self.poll_staging(&unit.staged, more_bytes, waker))?;

        let held = HeldPut {
            queue: key.queue.0.into(),
            lane: key.lane.byte(),
            has_copy: copy.is_some().into(),
            swbs: (demand.swbs as u32).into(),
            header,
        };
        let (bytes, mut chain) = match &mut body {
            Body::Bytes(bytes) => (*bytes, Chain::default()),
            Body::Staged(staged) => (&[][..], staged.take_chain()),
        };
        let parts = [held.as_bytes()].into_iter().chain(copy_parts.into_iter().flatten());
        unit.staged.append(self, parts.chain([bytes]), &mut chain);
        if let Body::Staged(staged) = body {
            *staged = Staged::default();
        }
        miss.into_iter().for_each(|reason| self.note_miss(key.queue, reason));
        self.count_put(key, &header);
        if let Some(copy) = &copy {
            self.count_put(copy.key, &copy.held.header);
            self.0.admission.promise_pool(copy.demand);
            unit.demand = unit.demand.plus(copy.demand);
            *unit.puts_by_lane.entry(copy.key).or_default() += 1;
            unit.copies.add(copy);
            if copy.demand.lanes > 0 {
                unit.count_item(self);
            }
        }
        self.0.admission.promise_pool(demand);
        unit.demand = unit.demand.plus(demand);
        unit.staged.cover(self, unit.demand.entries());
        unit.put_count += 1;
        *unit.puts_by_lane.entry(key).or_default() += 1;
        if lanes > 0 {
            unit.count_item(self);
        }
        Poll::Ready(Ok(()))
    }

    /// Leaves the unit empty, unless it is `Pending` or `Err`.
    pub fn commit(&self, unit: &mut Unit, waker: &Waker) -> Poll<Result<Ticket, Reason>> {
        self.commit_with(unit, Vec::new(), waker)
    }

    /// Changes the table in the same batch. Each change is admitted as one more put would be.
    pub fn commit_with(
        &self,
        unit: &mut Unit,
        changes: Vec<TableChange>,
        waker: &Waker,
    ) -> Poll<Result<Ticket, Reason>> {
        self.check_volume()?;
        let records = table::demand_of(&changes);
        if !changes.is_empty() {
            assert!(changes.iter().all(|it| !it.kind.is_security()), "those need their digest");
            let puts = changes.iter().filter(|change| change.value.is_some()).count();
            unit.check_room(self, puts, table::log_bytes_of(&changes))?;
            ready!(self.poll_table_queue(waker))?;
            ready!(self.poll_pool(keeping(records, self.records_kept_for_moves()), waker))?;
        }
        let keys = unit.puts_by_lane.keys().chain(unit.gets.iter().map(|lease| &lease.key));
        ready!(self.poll_room_to_wake(keys.map(|key| key.queue), waker));
        ready!(self.poll_whole(&unit.staged, waker))?;
        let Copies { required_bytes, optional_bytes, optional } = unit.copies;
        let has_room_for_optional = optional_bytes == 0
            || unit.check_room(self, 0, optional_bytes + table::log_bytes_of(&changes)).is_ok();
        let (demand, copied_bytes) = match has_room_for_optional {
            true => (unit.demand, required_bytes + optional_bytes),
            false => (unit.demand.minus(optional), required_bytes),
        };
        if unit.put_count + changes.len() > 0 {
            // A log record's header is longer than a held put's.
            let growth =
                unit.put_count * (PUT_OVERHEAD_BYTES - size_of::<HeldPut>()) / PAYLOAD_BYTES;
            let entries = demand.entries()
                + growth
                + copied_bytes.div_ceil(PAYLOAD_BYTES)
                + table::entries_for(records);
            ready!(self.poll_batch(entries + 2 * SLACK_ENTRIES, waker));
        }
        let mut batch = self.0.commits.batch_for(Contents::UNITS);
        self.0.admission.release_pool(core::mem::take(&mut unit.demand));
        let mut chain = unit.staged.take_chain();
        for _ in 0..unit.put_count {
            let held: HeldPut = chain.reader().read().expect("we wrote it");
            chain.drain(size_of::<HeldPut>(), |_| {});
            let lane = LaneId::from_byte(held.lane).expect("we wrote it");
            let key = LaneKey { queue: ObjectId(held.queue.get()), lane };
            if held.has_copy != 0 {
                self.add_copy(&mut batch, &mut chain, key.queue, has_room_for_optional);
            }
            let body_bytes = held.header.body_bytes.get() as usize;
            let swbs = held.swbs.get() as usize;
            self.add_put(&mut batch, key, held.header, swbs, |sink| chain.drain(body_bytes, sink));
        }
        for lease in unit.gets.drain(..) {
            self.discard(lease, true, || &mut *batch);
        }
        self.add_table_changes(&mut batch, changes);
        unit.puts_by_lane.clear();
        *unit = Unit::default();
        Poll::Ready(Ok(batch.ticket))
    }
}
