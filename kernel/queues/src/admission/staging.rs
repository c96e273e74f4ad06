//! Room for what is not committed yet: messages that arrive in parts, and units of work.
//!
//! They share a fixed part of MQM, and past it the largest are spilled to the pool, where each has
//! had room since it was admitted. So whoever waits here waits for the disk, never for a client.

use core::cell::{Cell, RefCell};
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::{Duration, Instant, WaitList};
use highbar_store::layout::page::PAGE_FILL_BYTES;
use highbar_store::memory::Chain;

use super::demand::Demand;
use super::holders::{Holder, HolderId, Holders};
use crate::delay::reserve::keeping;
use crate::{Qmgr, Reason, Wait};

/// Each get of an open unit takes some of the heap, and so does each lane that it puts to and each
/// run of sequence numbers. A unit is refused more while the others have this many such items.
pub const UNIT_ITEMS_MAX: usize = 131_072;
/// The same for spills, which are up to 1 MB each.
const SPILLS_MAX: usize = 262_144;
/// How many of either one holder can always have.
const ASSURED_ITEMS: usize = 8;

#[derive(Default)]
pub struct Staging {
    pub holders: RefCell<Holders>,
    /// `Some` while there is a round of spills: the entries that it has taken from their holders.
    pub spilling_entries: Cell<Option<usize>>,
    pub unit_items: Cell<usize>,
    waived_records: Cell<usize>,
    /// Since when somebody has waited for the share.
    short_since: Cell<Option<Instant>>,
    pub waiting: WaitList,
    pub spiller: WaitList,
    pub restorer: WaitList,
}

/// What open units of work and half-arrived messages hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StagingUse {
    pub mqm_entries: u64,
    pub pool_records: u64,
    /// They count against [`UNIT_ITEMS_MAX`].
    pub unit_items: u64,
    /// For how long a put has waited for spills to be written.
    pub put_wait: Option<Duration>,
    /// The longest that a commit or a put has waited for its own to be read back.
    pub read_wait: Option<Duration>,
}

impl Staging {
    pub fn entries(&self) -> usize {
        self.holders.borrow().total().entries + self.spilling_entries.get().unwrap_or(0)
    }

    /// How many free pool records are needed in all, if accepted puts need `records`. Spills end
    /// before their puts are filed, so the two can have the same room.
    pub fn pool_needed_with(&self, records: u64) -> u64 {
        let total = self.holders.borrow().total();
        let given_back = total.spilled_records + self.waived_records.get();
        (records + total.uncovered_records as u64).saturating_sub(given_back as u64)
    }

    /// For a unit that has `own` and wants more.
    pub fn check_unit_items(&self, own: usize) -> Result<(), Reason> {
        let has_room = own < ASSURED_ITEMS || self.unit_items.get() - own < UNIT_ITEMS_MAX;
        if has_room { Ok(()) } else { Err(Reason::TooMuchUncommitted) }
    }
}

/// While it lasts, a staged message's room in the pool counts as free: the put needs it instead.
pub struct Waiver<'a>(&'a Staging);

impl Drop for Waiver<'_> {
    fn drop(&mut self) {
        self.0.waived_records.set(0);
    }
}

/// Bytes in MQM or in the pool, freed when this is dropped.
#[derive(Default)]
pub struct Staged {
    holder: Option<(Qmgr, HolderId)>,
    len: usize,
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some((qmgr, id)) = &self.holder {
            qmgr.remove_holder(*id);
            qmgr.review_memory();
        }
    }
}

impl Staged {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    fn look<T>(&self, look: impl FnOnce(&Holder) -> T) -> T {
        let Some((qmgr, id)) = &self.holder else { return look(&Holder::default()) };
        look(qmgr.0.staging.holders.borrow().get(*id).expect("it lasts as long as its owner"))
    }

    fn change<T>(&mut self, qmgr: &Qmgr, change: impl FnOnce(&mut Holder) -> T) -> T {
        let holders = &mut *qmgr.0.staging.holders.borrow_mut();
        let (_, id) = self.holder.get_or_insert_with(|| (qmgr.clone(), holders.create()));
        holders.change(*id, change).expect("it lasts as long as its owner")
    }

    /// Adds the parts, and then all of `rest`. The caller has been admitted by [`Qmgr::poll_staging`].
    pub(crate) fn append<'a>(
        &mut self,
        qmgr: &Qmgr,
        parts: impl IntoIterator<Item = &'a [u8]>,
        rest: &mut Chain,
    ) {
        self.len += self.change(qmgr, |Holder { tail, .. }| {
            let before = tail.len();
            let mut append = |bytes: &[u8]| tail.append(bytes, || qmgr.0.mqm.take());
            parts.into_iter().for_each(&mut append);
            rest.drain(rest.len(), append);
            tail.len() - before
        });
        qmgr.review_staging();
    }

    /// So many pool records have been promised for what it holds.
    pub(crate) fn cover(&mut self, qmgr: &Qmgr, records: usize) {
        self.change(qmgr, |holder| holder.covered_records = records);
    }

    /// Only in a turn in which [`Qmgr::poll_whole`] was ready. It may take one more entry.
    pub(crate) fn take_chain(&mut self) -> Chain {
        let Some((qmgr, _)) = self.holder.clone() else { return Chain::default() };
        let holder = self.change(&qmgr, core::mem::take);
        assert!(holder.is_whole() && !holder.is_lost);
        let Holder { spills, mut restored, mut tail, .. } = holder;
        self.len = 0;
        if spills.is_empty() {
            return tail;
        }
        qmgr.0.store.free_spills(&spills);
        qmgr.0.staging.restorer.wake_all();
        tail.drain(tail.len(), |bytes| restored.append(bytes, || qmgr.0.mqm.take()));
        restored
    }
}

impl Qmgr {
    /// Adds the next part of a message.
    pub fn stage(
        &self,
        staged: &mut Staged,
        bytes: &[u8],
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        let has_spilled = staged.look(|holder| !holder.spills.is_empty());
        if has_spilled && self.is_at_disk_ceiling() && !self.ctka().controls.disk_blocks {
            return Poll::Ready(Err(Reason::DiskCeiling));
        }
        self.stage_leaving(self.records_kept_for_moves(), staged, bytes, waker)
    }

    /// The same whatever DISKMAX is, if `kept_records` of the pool stay free.
    pub(crate) fn stage_leaving(
        &self,
        kept_records: u64,
        staged: &mut Staged,
        bytes: &[u8],
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        self.check_volume()?;
        if staged.len() + bytes.len() > self.message_bytes_max() as usize {
            return Poll::Ready(Err(Reason::MessageTooBigForQmgr));
        }
        let entries = staged.look(|holder| holder.tail.frames_to_grow(bytes.len()));
        let demand = Demand { stored_bytes: entries * PAGE_FILL_BYTES, ..Demand::default() };
        ready!(self.poll_pool(keeping(demand, kept_records), waker))?;
        ready!(self.poll_staging(staged, bytes.len(), waker))?;
        staged.append(self, [bytes], &mut Chain::default());
        Poll::Ready(Ok(()))
    }

    /// Once this is `Ok`, the caller may append `bytes` at once. It has seen to the pool.
    pub(crate) fn poll_staging(
        &self,
        staged: &Staged,
        bytes: usize,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        let (entries, spills, is_lost) = staged.look(|holder| {
            (holder.tail.frames_to_grow(bytes), holder.spills.len(), holder.is_lost)
        });
        if is_lost {
            return Poll::Ready(Err(Reason::SpillLost));
        }
        if spills >= ASSURED_ITEMS && self.0.staging.holders.borrow().total().spills >= SPILLS_MAX {
            return Poll::Ready(Err(Reason::TooMuchUncommitted));
        }
        self.poll_share(entries, waker).map(Ok)
    }

    /// One request may overshoot the share, so that small ones cannot starve a large one.
    pub(crate) fn poll_share(&self, entries: usize, waker: &Waker) -> Poll<()> {
        let staging = &self.0.staging;
        if entries == 0 {
            return Poll::Ready(());
        }
        if staging.entries() >= self.0.limits.staging_entries {
            staging.short_since.update(|since| since.or(Some(self.0.ecbs.now())));
            return self.because(Wait::Spill, staging.waiting.wait(waker));
        }
        self.poll_memory_for_put(entries, waker)
    }

    /// Ready while all of it is in MQM.
    pub(crate) fn poll_whole(&self, staged: &Staged, waker: &Waker) -> Poll<Result<(), Reason>> {
        let (Some((_, id)), staging) = (&staged.holder, &self.0.staging) else {
            return Poll::Ready(Ok(()));
        };
        let (is_lost, has_spilled, is_whole) =
            staged.look(|holder| (holder.is_lost, !holder.spills.is_empty(), holder.is_whole()));
        if has_spilled {
            staging.holders.borrow_mut().ask(*id, self.0.ecbs.now());
            staging.waiting.add(waker);
        }
        if !is_whole {
            staging.restorer.wake_all();
            return self.because(Wait::Spill, Poll::Pending);
        }
        Poll::Ready(if is_lost { Err(Reason::SpillLost) } else { Ok(()) })
    }

    /// The same for a message, just before its put is admitted.
    pub(crate) fn poll_message(
        &self,
        staged: &Staged,
        waker: &Waker,
    ) -> Poll<Result<Waiver<'_>, Reason>> {
        ready!(self.poll_whole(staged, waker))?;
        let staging = &self.0.staging;
        staging.waived_records.set(staged.look(Holder::charge).uncovered_records);
        Poll::Ready(Ok(Waiver(staging)))
    }

    pub(crate) fn remove_holder(&self, id: HolderId) {
        let spills = self.0.staging.holders.borrow_mut().remove(id);
        self.0.store.free_spills(&spills);
        if self.0.staging.holders.borrow().first_in_line().is_some() {
            self.0.staging.restorer.wake_all();
        }
    }

    /// How many entries should be spilled. It begins an eighth short of the share, so that puts
    /// seldom wait, and lower if somebody wants more than the rest of MQM.
    pub(crate) fn staging_excess(&self) -> usize {
        let (share, entries) = (self.0.limits.staging_entries, self.0.staging.entries());
        let spared = self.0.mqm.capacity().saturating_sub(self.0.admission.shortage_entries());
        let level = spared.min(share - share / 8);
        if entries > level { entries - level + share / 8 } else { 0 }
    }

    pub(crate) fn review_staging(&self) {
        let staging = &self.0.staging;
        if staging.entries() < self.0.limits.staging_entries && staging.short_since.take().is_some()
        {
            staging.waiting.wake_all();
        }
        if self.staging_excess() > 0 {
            staging.spiller.wake_all();
        }
    }

    /// At each tick of the monitor.
    pub(crate) fn tick_staging(&self) {
        let staging = &self.0.staging;
        if staging.holders.borrow().first_in_line().is_some() {
            staging.holders.borrow_mut().tick();
            staging.waiting.wake_all();
            staging.restorer.wake_all();
        }
    }

    pub fn staging_use(&self) -> StagingUse {
        let (staging, now) = (&self.0.staging, self.0.ecbs.now());
        let holders = staging.holders.borrow();
        StagingUse {
            mqm_entries: staging.entries() as u64,
            pool_records: holders.total().spilled_records as u64,
            unit_items: staging.unit_items.get() as u64,
            put_wait: staging.short_since.get().map(|since| now - since),
            read_wait: holders.first_in_line().map(|(_, since)| now - since),
        }
    }
}
