//! STREAMQ: a copy of each put, for a second queue.
//!
//! A copy waits in its original's unit of work as a [`HeldCopy`] and its own first bytes. The rest
//! is taken from the original at the commit, so a copy never waits for a share of MQM by itself.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::rc::Rc;
use alloc::vec::Vec;

use core::task::{Poll, Waker, ready};

use highbar_store::ctka::controls::FullPolicy;
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::{LaneId, LaneKey, ObjectId};
use highbar_store::memory::Chain;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::put::PUT_OVERHEAD_BYTES;
use crate::admission::demand::Demand;
use crate::catalog::attribute::{STREAMQ, STRMQOS};
use crate::log::batch::Batch;
use crate::{Handle, OpenOptions, PutOptions, Qmgr, Reason};

/// What to put on a queue's STREAMQ: `start`, then the original from `replaced_bytes` on.
pub struct StreamCopy {
    target: Result<Handle, Reason>,
    is_required: bool,
    start: Vec<u8>,
    replaced_bytes: usize,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct HeldCopy {
    queue: be::U64,
    lane: u8,
    is_required: u8,
    swbs: be::U32,
    start_bytes: be::U32,
    replaced_bytes: be::U32,
    pub header: MessageHeader,
}

/// A copy for which there is room.
pub(super) struct Admitted<'a> {
    pub key: LaneKey,
    pub demand: Demand,
    pub held: HeldCopy,
    pub start: &'a [u8],
}

/// What a unit's copies will add to the log.
#[derive(Default)]
pub(super) struct Copies {
    pub required_bytes: usize,
    /// These do not count against its limits. If it has no room for them, all are left out.
    pub optional_bytes: usize,
    pub optional: Demand,
}

impl Copies {
    pub fn add(&mut self, Admitted { demand, held, .. }: &Admitted<'_>) {
        let log_bytes = PUT_OVERHEAD_BYTES + held.header.body_bytes.get() as usize;
        if held.is_required == 0 {
            self.optional_bytes += log_bytes;
            // The unit's own puts may come to rely on what is promised for the lane.
            self.optional = self.optional.plus(Demand { lanes: 0, ..*demand });
        } else {
            self.required_bytes += log_bytes;
        }
    }
}

/// What the admission of a copy must know of its unit.
pub(super) struct UnitRoom<'a> {
    pub puts_by_lane: &'a BTreeMap<LaneKey, u64>,
    pub optional_bytes: usize,
    /// Whether it can take one more put, and so many bytes of log.
    pub check: &'a dyn Fn(usize) -> Result<(), Reason>,
}

impl Handle {
    #[inline]
    pub fn is_streamed(&self) -> bool {
        self.qmgr.0.has_put_rules.get() && {
            let catalog = self.qmgr.0.catalog.borrow();
            catalog.object(self.route.queue).is_some_and(|it| it.definition.text(STREAMQ).is_some())
        }
    }
}

impl Qmgr {
    /// Opens a stream queue. Whoever named it had the authority, so a producer needs none.
    pub fn open_stream_queue(&self, name: &str) -> Result<Handle, Reason> {
        let target = self.open(name, OpenOptions::OUTPUT)?;
        if target.is_streamed() { Err(Reason::StreamIsChained) } else { Ok(target) }
    }

    /// The copy that a put needs, if any. Given the stream queue, `start_for` returns what stands
    /// there in place of how many of the message's first bytes.
    pub fn stream_copy(
        &self,
        original: &Handle,
        start_for: impl FnOnce(&Handle) -> (Vec<u8>, usize),
    ) -> Option<StreamCopy> {
        let (name, is_required) =
            self.0.catalog.borrow().object(original.route.queue).and_then(|queue| {
                let name = Rc::<str>::from(queue.definition.text(STREAMQ)?);
                Some((name, queue.definition.number(STRMQOS) == Some(1)))
            })?;
        let target = self.open_stream_queue(&name);
        let (start, replaced_bytes) = target.as_ref().map(start_for).unwrap_or_default();
        Some(StreamCopy { target, is_required, start, replaced_bytes })
    }

    /// Only once the original's fate is decided, as a put that waits is tried many times.
    pub(super) fn note_miss(&self, original: ObjectId, reason: Reason) {
        let catalog = &mut *self.0.catalog.borrow_mut();
        let Some(queue) = catalog.queue_mut(original) else { return };
        queue.counts.missed_copies += 1;
        if self.0.stream_misses.note(original, reason, self.0.ecbs.now()) {
            let text = format!("the STREAMQ of {} does not take its copies: {reason}", queue.name);
            self.0.console.say_of_queue(id!("HBAR0441W"), &queue.name, text);
        }
    }

    /// The queues of which a copy has lately not been made, and why.
    pub fn stream_troubles(&self) -> Vec<(Rc<str>, Reason)> {
        let (catalog, misses) = (self.0.catalog.borrow(), self.0.stream_misses.all());
        let name = |id| Some(catalog.queue(id)?.name.clone());
        misses.iter().filter_map(|(id, reason)| Some((name(*id)?, *reason))).collect()
    }

    /// For a put that has itself been admitted, with that `Demand`. The inner `Err` is why the put
    /// goes on without its copy.
    pub(super) fn poll_copy<'a>(
        &self,
        unit: &UnitRoom<'_>,
        copy: Option<&'a StreamCopy>,
        original: (LaneKey, &MessageHeader, &PutOptions, Demand),
        waker: &Waker,
    ) -> Poll<Result<Option<Result<Admitted<'a>, Reason>>, Reason>> {
        let Some(copy) = copy else { return Poll::Ready(Ok(None)) };
        Poll::Ready(match self.poll_room_for_copy(unit, copy, original, waker) {
            Poll::Pending if !copy.is_required => Ok(Some(Err(Reason::StreamIsBusy))),
            Poll::Ready(Err(reason)) if copy.is_required => {
                self.note_miss(original.0.queue, reason);
                Err(reason)
            }
            admitted => Ok(Some(ready!(admitted))),
        })
    }

    fn poll_room_for_copy<'a>(
        &self,
        unit: &UnitRoom<'_>,
        copy: &'a StreamCopy,
        (original_key, original, options, original_demand): (
            LaneKey,
            &MessageHeader,
            &PutOptions,
            Demand,
        ),
        waker: &Waker,
    ) -> Poll<Result<Admitted<'a>, Reason>> {
        let StreamCopy { target, is_required, start, replaced_bytes } = copy;
        let target = target.as_ref().map_err(|reason| *reason)?;
        let original_bytes = original.body_bytes.get() as usize;
        let body_bytes = original_bytes - replaced_bytes + start.len();
        let envelope_bytes = options.envelope_bytes.saturating_add(start.len() as u32);
        let options = PutOptions {
            persistent: Some(original_key.lane.is_persistent()),
            priority: Some(original.priority),
            time_to_live: None,
            envelope_bytes: envelope_bytes.saturating_sub(*replaced_bytes as u32),
            ..*options
        };
        let (key, header) = self.check_put(target, &options, body_bytes)?;
        let other_copies_bytes = if *is_required { 0 } else { unit.optional_bytes };
        let held_bytes = size_of::<HeldCopy>() + start.len();
        let both_bytes = 2 * PUT_OVERHEAD_BYTES + original_bytes + held_bytes + body_bytes;
        (unit.check)(other_copies_bytes + both_bytes)?;
        // No producer's credit depends on this queue, so BLOCK can only refuse.
        let quota = self.quota(&self.opened(target).queue);
        if quota.is_some_and(|it| it.policy != FullPolicy::Page && it.held_bytes >= it.bytes_max) {
            return Poll::Ready(Err(Reason::QueueMemoryFull));
        }
        if *is_required {
            ready!(self.poll_quotas(target, body_bytes, waker))?;
        }
        let lanes = usize::from(!unit.puts_by_lane.contains_key(&key));
        let demand = ready!(self.poll_demand(key, &header, lanes, waker))?;
        ready!(self.poll_pool(original_demand.plus(demand), waker))?;
        let held = HeldCopy {
            queue: key.queue.0.into(),
            lane: key.lane.byte(),
            is_required: (*is_required).into(),
            swbs: (demand.swbs as u32).into(),
            start_bytes: (start.len() as u32).into(),
            replaced_bytes: (*replaced_bytes as u32).into(),
            header,
        };
        Poll::Ready(Ok(Admitted { key, demand, held, start }))
    }

    /// Takes a copy off the front of `chain`, where its original's body follows.
    pub(super) fn add_copy(
        &self,
        batch: &mut Batch,
        chain: &mut Chain,
        original: ObjectId,
        has_room_for_optional: bool,
    ) {
        let held: HeldCopy = chain.reader().read().expect("we wrote it");
        chain.drain(size_of::<HeldCopy>(), |_| {});
        let lane = LaneId::from_byte(held.lane).expect("we wrote it");
        let key = LaneKey { queue: ObjectId(held.queue.get()), lane };
        let [swbs, start_bytes, replaced_bytes, body_bytes] =
            [held.swbs, held.start_bytes, held.replaced_bytes, held.header.body_bytes]
                .map(|number| number.get() as usize);
        if held.is_required != 0 || has_room_for_optional {
            self.add_put(batch, key, held.header, swbs, |sink| {
                let mut bytes = chain.reader();
                let [start, _, rest] = [start_bytes, replaced_bytes, body_bytes - start_bytes]
                    .map(|count| bytes.split(count).expect("we wrote it"));
                start.chain(rest).for_each(sink);
            });
        } else {
            self.note_miss(original, Reason::SyncpointLimitReached);
            if let Some(queue) = self.0.catalog.borrow_mut().queue_mut(key.queue) {
                queue.counts.uncommitted_puts -= 1;
            }
        }
        chain.drain(start_bytes, |_| {});
    }
}
