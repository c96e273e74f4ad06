//! The leader's side of replication: marking batches, and waiting for the standby's flush.
//!
//! One batch is under way at a time. So if the log has anything after an awaited batch, that batch
//! was committed; only the last can be in doubt.

use alloc::collections::VecDeque;
use core::cell::{Cell, RefCell};
use core::task::{Poll, Waker};

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::lineage::{Epoch, Lineage, Mark, MarkFlags, Point};
use highbar_store::layout::log::LogMark;
use highbar_store::{Fault, LogBatch, Records, Sealed};

use crate::log::batch::OURS;
use crate::{Qmgr, Reason, Wait};

/// Enough for the default log, if every batch is one block.
const LANDMARKS_MAX: usize = 1 << 17;
/// For a batch's mark, and for the batch that says that the standby was given up.
pub const MARK_BLOCKS: u64 = 2;

/// A batch that the leader has begun to log, and has not applied.
#[derive(Clone)]
pub struct Shipment {
    pub mark: Mark,
    pub records: Records,
}

/// Whether this volume writes the batches, and whom their commits wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Lead {
    #[default]
    No,
    Alone,
    /// With the sequence of the first batch that has waited for it.
    WithStandby(Option<u64>),
}

#[derive(Default)]
pub struct Shipping {
    lineage: RefCell<Lineage>,
    lead: Cell<Lead>,
    /// Of the epoch that the next batch begins.
    next_counter: Cell<Option<u64>>,
    acknowledged: Cell<u64>,
    in_flight: RefCell<Option<Shipment>>,
    is_halted: Cell<bool>,
    /// The ring must not be written over from this position on.
    retained: Cell<Option<u64>>,
    /// Where in the ring the batch after each sequence is, with no gap up to the last one applied.
    landmarks: RefCell<VecDeque<(u64, LogMark)>>,
    /// Whether the marks of the batch being applied have each followed the last. `None` before one.
    is_continuous: Cell<Option<bool>>,
    /// What the log waits for, other than its own disk.
    pub wait: Cell<Option<Wait>>,
    watchers: WaitList,
}

impl Shipping {
    /// At IPL, and at the end of a resync.
    pub fn restore(&self, lineage: Lineage) {
        self.lineage.replace(lineage);
    }

    pub fn reached(&self) -> Point {
        self.lineage.borrow().reached()
    }

    pub fn apply_mark(&self, mark: &Mark, ends_batch: bool) {
        let follows = mark.follows == self.reached().sequence && !mark.has(MarkFlags::OPAQUE);
        self.is_continuous.update(|so_far| Some(so_far.unwrap_or(true) && follows));
        let lineage = &mut *self.lineage.borrow_mut();
        lineage.advance(mark);
        if ends_batch {
            lineage.note_own_copy(mark);
        }
    }

    pub fn note_applied(&self, follows: u64, start: LogMark, end: LogMark, ring_blocks: u64) {
        if self.is_continuous.take() == Some(true) {
            let landmarks = &mut *self.landmarks.borrow_mut();
            landmarks.push_back((follows, start));
            let is_lost = |(_, mark): &(u64, LogMark)| mark.position + ring_blocks < end.position;
            while landmarks.len() > LANDMARKS_MAX || landmarks.front().is_some_and(is_lost) {
                landmarks.pop_front();
            }
        } else {
            self.forget_landmarks();
        }
        self.in_flight.take();
        self.watchers.wake_all();
    }

    async fn hold_log_until(&self, is_over: impl Fn() -> bool, cause: impl Fn() -> Wait) {
        let look = || {
            self.wait.set((!is_over()).then(&cause));
            self.wait.get().is_none().then_some(())
        };
        self.watchers.until(look).await;
    }

    pub fn forget_landmarks(&self) {
        self.landmarks.borrow_mut().clear();
    }
}

/// Keeps the ring from being written over, and so holds producers up once it is full.
pub struct Retention<'a>(&'a Shipping);

impl Retention<'_> {
    pub fn advance_to(&self, position: u64) {
        self.0.retained.set(Some(position));
        self.0.watchers.wake_all();
    }
}

impl Drop for Retention<'_> {
    fn drop(&mut self) {
        self.0.retained.set(None);
        self.0.watchers.wake_all();
    }
}

/// For the log's ECB.
impl Qmgr {
    /// Returns the batches to apply, once they are committed.
    pub(crate) async fn log_and_ship(
        &self,
        mut records: LogBatch,
    ) -> Result<[Option<Sealed>; 2], Fault> {
        let (shipping, store) = (&self.0.shipping, &self.0.store);
        let blocks = records.blocks() as u64 + MARK_BLOCKS;
        self.wait_for_log_space(blocks).await?;
        let start = self.0.commits.log_end();
        let overwritten_end = (start.position.get() + blocks).saturating_sub(store.log_blocks());
        let may_write = || {
            !shipping.is_halted.get()
                && shipping.retained.get().is_none_or(|from| overwritten_end <= from)
        };
        let cause = || if shipping.is_halted.get() { Wait::Handover } else { Wait::CatchUp };
        shipping.hold_log_until(may_write, cause).await;

        let epoch = shipping.lineage.borrow().epoch();
        let mark = self.mark_after(epoch, shipping.reached(), records.bytes() as u64);
        records.end_with(&mark, || self.spare_frame());
        let sealed = store.seal(start, records);
        shipping.in_flight.replace(Some(Shipment { mark, records: sealed.records.clone() }));
        shipping.watchers.wake_all();
        store.append_to_log(&sealed).await?;

        let is_settled = || {
            !mark.has(MarkFlags::AWAITED) || mark.reaches.sequence <= shipping.acknowledged.get()
        };
        let is_given_up = || shipping.next_counter.get().is_some();
        shipping.hold_log_until(|| is_settled() || is_given_up(), || Wait::Partner).await;
        if is_settled() {
            return Ok([Some(sealed), None]);
        }
        // Were the batch still the last after a restart, a partner that lacks it could undo it.
        let mut proof = LogBatch::default();
        proof.end_with(&self.mark_after(Some(mark.epoch), mark.reaches, 0), || self.spare_frame());
        let proof = store.seal(sealed.end, proof);
        store.append_to_log(&proof).await?;
        Ok([Some(sealed), Some(proof)])
    }

    fn mark_after(&self, epoch: Option<Epoch>, start: Point, work_bytes: u64) -> Mark {
        let shipping = &self.0.shipping;
        let begun = shipping.next_counter.take().map(|counter| Epoch {
            counter: counter.into(),
            id: self.0.ecbs.platform().nonce().into(),
            start,
        });
        let reaches =
            Point { sequence: start.sequence + 1, work_bytes: start.work_bytes + work_bytes };
        let mut flags = MarkFlags::OWN;
        if let Lead::WithStandby(first) = shipping.lead.get() {
            flags |= MarkFlags::AWAITED;
            shipping.lead.set(Lead::WithStandby(first.or(Some(reaches.sequence.get()))));
        }
        let epoch = begun.or(epoch).expect("a leader begins with an epoch");
        let flags = flags.bits().into();
        Mark { epoch, follows: start.sequence, reaches, flags, reserved: [0; _] }
    }

    /// Makes the lineage own up to work that has been, or will be, logged with no marks.
    pub(crate) async fn mark_unshipped_work(&self) -> Result<(), Fault> {
        let (lineage, mut records) = (self.lineage(), LogBatch::default());
        let body_bytes: u64 = self.catalog().summaries().map(|(_, its)| its.body_bytes).sum();
        self.0.shipping.next_counter.set(Some(lineage.counter() + 1));
        let mark = self.mark_after(None, lineage.reached(), body_bytes + 1);
        let flags = (MarkFlags::OWN | MarkFlags::OPAQUE).bits().into();
        records.end_with(&Mark { flags, ..mark }, || self.spare_frame());
        let sealed = self.append(records).await?;
        self.apply_logged(sealed.records.reader(), sealed.end, <_>::default()).expect(OURS);
        Ok(())
    }
}

/// For anyone to ask.
impl Qmgr {
    /// As far as it is committed.
    pub fn lineage(&self) -> Lineage {
        self.0.shipping.lineage.borrow().clone()
    }

    pub fn committed_sequence(&self) -> u64 {
        self.0.shipping.reached().sequence.get()
    }

    pub fn leads(&self) -> bool {
        self.0.shipping.lead.get() != Lead::No
    }
}

/// The power to lead: to begin epochs, to have commits wait for a standby, and to halt the log.
pub struct Leader {
    pub(super) qmgr: Qmgr,
}

impl Leader {
    fn shipping(&self) -> &Shipping {
        &self.qmgr.0.shipping
    }

    /// From now on this volume writes the batches, and waits for no standby. A batch that was in
    /// doubt, or was waiting, is committed.
    pub async fn begin_epoch(&self, counter: u64) -> Result<(), Reason> {
        let shipping = self.shipping();
        self.qmgr.settle_tail();
        self.qmgr.check_volume()?;
        shipping.lead.set(Lead::Alone);
        shipping.next_counter.set(Some(counter));
        shipping.watchers.wake_all();
        self.qmgr.0.commits.open_batch().needs_mark = true;
        self.qmgr.wait_for_commits().await
    }

    /// Until the next epoch, no batch that begins from now on is committed without the standby.
    pub fn await_standby(&self) {
        assert_eq!(self.shipping().lead.replace(Lead::WithStandby(None)), Lead::Alone);
        self.qmgr.0.commits.open_batch().needs_mark = true;
    }

    pub fn awaits_standby(&self) -> bool {
        matches!(self.shipping().lead.get(), Lead::WithStandby(_))
    }

    /// Whether the standby has all that was confirmed, and will have all that is.
    pub fn standby_is_in_sync(&self) -> bool {
        matches!(self.shipping().lead.get(), Lead::WithStandby(Some(first)) if first <= self.acknowledged())
    }

    /// The standby has flushed everything up to `sequence`.
    pub fn acknowledge(&self, sequence: u64) {
        self.shipping().acknowledged.set(sequence);
        self.shipping().watchers.wake_all();
    }

    pub fn acknowledged(&self) -> u64 {
        self.shipping().acknowledged.get()
    }

    /// No further batch is begun. Only an IPL undoes this.
    pub fn halt(&self) {
        self.shipping().is_halted.set(true);
    }

    pub fn shipment(&self) -> Option<Shipment> {
        self.shipping().in_flight.borrow().clone()
    }

    /// Wakes when a batch is begun or applied.
    pub fn poll_batches<T>(&self, waker: &Waker) -> Poll<T> {
        self.shipping().watchers.wait(waker)
    }

    /// The stretch of the ring that holds every committed batch after `sequence`, if one does.
    pub fn log_after(&self, sequence: u64) -> Option<(LogMark, LogMark)> {
        let (landmarks, end) = (self.shipping().landmarks.borrow(), self.qmgr.0.commits.log_end());
        if sequence == self.qmgr.committed_sequence() {
            return Some((end, end));
        }
        let found = landmarks.binary_search_by_key(&sequence, |(follows, _)| *follows).ok()?;
        Some((landmarks[found].1, end))
    }

    /// The ring has turned out not to have the block at `position`.
    pub fn forget_log_through(&self, position: u64) {
        self.shipping().landmarks.borrow_mut().retain(|(_, start)| start.position > position);
    }

    /// There is one at a time.
    pub fn retain_log_from(&self, position: u64) -> Retention<'_> {
        let retention = Retention(self.shipping());
        retention.advance_to(position);
        retention
    }
}
