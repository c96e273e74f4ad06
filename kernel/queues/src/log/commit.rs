//! Group commit: work gathers in a batch while the one before it is flushed.
//!
//! Invariants:
//! - Nothing is applied, and so nothing is delivered or confirmed, before it is flushed.
//! - The state of the queues is therefore always the log up to `log_end`: a checkpoint may cut
//!   there at any time.
//! - While a standby is in sync, "flushed" means on both.
//! - Nonpersistent puts travel with the batch, unlogged, so that they overtake nothing.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell, RefMut};
use core::task::{Poll, Waker};

use highbar_hal::Frame;
use highbar_runtime::ecb::{Duration, Ecbs, WaitList, join, wait_for};
use highbar_store::layout::Flaw;
use highbar_store::layout::log::{LogMark, LogRecord, Span};
use highbar_store::memory::ChainReader;
use highbar_store::{Fault, LogBatch, Sealed};
use zerocopy::IntoBytes;

use super::backlog_batch::BacklogBatch;
use super::batch::{Batch, Contents, Note, OURS};
use super::overtaking::TICKET_STEP;
use crate::admission::demand::{Demand, Limits};
use crate::{Qmgr, Reason, Ticket, Wait};

/// Gets wait when this many batches are waiting for the log.
const BATCHES_WAITING_MAX: usize = 4;
/// How long removals that nobody waits for may gather. Without this, a consumer that settles each
/// message as it comes would keep the disk and a processor busy with the shortest of flushes.
const UNAWAITED_TIME: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Commits {
    /// More than one only if gets alone have overfilled a batch.
    waiting: RefCell<VecDeque<Batch>>,
    limits: Limits,
    pub backlog_batch: BacklogBatch,
    issued: Cell<Ticket>,
    applied: Cell<Ticket>,
    log_end: Cell<LogMark>,
    next_stamp: Cell<u64>,
    waits_for_log_space: Cell<bool>,
    writer: WaitList,
    /// The writer again, while it lets a batch gather.
    gatherer: WaitList,
    ticket_holders: WaitList,
    waiting_for_batch: WaitList,
}

impl Commits {
    pub fn new(limits: Limits, log_end: LogMark, next_stamp: u64) -> Self {
        Self { limits, log_end: log_end.into(), next_stamp: next_stamp.into(), ..Self::default() }
    }

    pub fn log_end(&self) -> LogMark {
        self.log_end.get()
    }

    pub fn waits_for_log_space(&self) -> bool {
        self.waits_for_log_space.get()
    }

    pub fn next_stamp(&self) -> u64 {
        self.next_stamp.get()
    }

    pub fn take_stamp(&self) -> u64 {
        self.next_stamp.replace(self.next_stamp() + 1)
    }

    /// For one that an earlier IPL, or a leader, may have given out.
    pub fn note_stamp(&self, stamp: u64) {
        self.next_stamp.update(|next| next.max(stamp + 1));
    }

    /// Completes once everything committed so far has.
    pub fn last_ticket(&self) -> Ticket {
        self.issued.get()
    }

    pub fn is_idle(&self) -> bool {
        self.issued == self.applied
    }

    pub fn take_batch(&self) -> Batch {
        self.waiting_for_batch.wake_all();
        self.waiting.borrow_mut().pop_front().expect("one is waiting")
    }

    pub fn backlog(&self) -> usize {
        self.waiting.borrow().len()
    }

    pub fn with_next_batch<T>(&self, look: impl FnOnce(&mut Batch) -> T) -> Option<T> {
        self.waiting.borrow_mut().front_mut().map(look)
    }

    fn is_full(&self, batch: &Batch) -> bool {
        let (bytes, limits) = (batch.bytes(), &self.limits);
        let is_all_backlog = batch.backlog.is_some() && batch.notes.is_empty();
        let backlog_bytes = self.backlog_batch.limit_bytes(limits.backlog_batch_bytes);
        bytes >= if is_all_backlog { backlog_bytes } else { limits.batch_bytes }
    }

    fn batch_is_full(&self) -> bool {
        self.waiting.borrow().front().is_some_and(|batch| self.is_full(batch))
    }

    pub fn open_batch(&self) -> RefMut<'_, Batch> {
        self.batch_for(Contents::SINGLE_CALLS)
    }

    /// All that is added through one such borrow is applied together or not at all.
    pub fn batch_for(&self, contents: Contents) -> RefMut<'_, Batch> {
        self.gatherer.wake_all();
        RefMut::map(self.waiting.borrow_mut(), |waiting| {
            if waiting.back().is_none_or(|batch| self.is_full(batch)) {
                self.issued.update(|Ticket(last)| Ticket(last + TICKET_STEP));
                waiting.push_back(Batch { ticket: self.issued.get(), ..Batch::default() });
                self.writer.wake_all();
            }
            let batch = waiting.back_mut().expect("there is one now");
            batch.contents |= contents;
            batch
        })
    }

    pub fn is_complete(&self, ticket: Ticket) -> bool {
        ticket <= self.applied.get()
    }

    pub fn poll_room_for_puts(&self, waker: &Waker) -> Poll<()> {
        if self.batch_is_full() { self.waiting_for_batch.wait(waker) } else { Poll::Ready(()) }
    }

    pub fn poll_room_for_gets(&self, waker: &Waker) -> Poll<()> {
        let is_behind = self.backlog() >= BATCHES_WAITING_MAX;
        if is_behind { self.waiting_for_batch.wait(waker) } else { Poll::Ready(()) }
    }

    /// Lets more work join the first waiting batch, until it is full or its time has passed.
    async fn let_batch_gather(&self, ecbs: &Ecbs, batch_wait: Duration) {
        let is_unawaited = || {
            self.ticket_holders.is_empty()
                && self.waiting.borrow().iter().all(Batch::has_only_notes)
        };
        self.gather_while(ecbs, UNAWAITED_TIME, is_unawaited).await;
        self.gather_while(ecbs, batch_wait, || true).await;
    }

    async fn gather_while(&self, ecbs: &Ecbs, limit: Duration, may_wait: impl Fn() -> bool) {
        let is_due = || !may_wait() || self.batch_is_full();
        if !limit.is_zero() && !is_due() {
            ecbs.within(limit, self.gatherer.until(|| is_due().then_some(()))).await;
        }
    }
}

impl Qmgr {
    /// Gets and commands must work when MQM is full, and what they log is bounded.
    pub(crate) fn spare_frame(&self) -> Frame {
        self.0.mqm.try_take().unwrap_or_else(Frame::on_heap)
    }

    pub(crate) fn log_control_record(
        &self,
        batch: &mut LogBatch,
        record: LogRecord,
        payload: &[u8],
    ) {
        let new_frame = || self.spare_frame();
        batch.begin(record, new_frame);
        batch.append(payload, new_frame);
    }

    /// `Ok` once the commit is flushed and applied. After `Err` it is in doubt.
    pub fn poll_ticket(&self, ticket: Ticket, waker: &Waker) -> Poll<Result<(), Reason>> {
        if self.0.commits.is_complete(ticket) {
            return Poll::Ready(Ok(()));
        }
        self.check_volume()?;
        self.0.commits.gatherer.wake_all();
        self.because(Wait::Log, self.0.commits.ticket_holders.wait(waker))
    }

    pub async fn wait_for_ticket(&self, ticket: Ticket) -> Result<(), Reason> {
        wait_for(|waker| self.poll_ticket(ticket, waker)).await
    }

    /// Waits for everything that has been committed so far.
    pub async fn wait_for_commits(&self) -> Result<(), Reason> {
        self.wait_for_ticket(self.0.commits.last_ticket()).await
    }

    /// The log's ECB.
    pub(crate) async fn write_log(&self) -> Result<(), Fault> {
        let (commits, mut filing) = (&self.0.commits, None);
        loop {
            if filing.is_none() {
                commits.writer.until(|| (commits.backlog() > 0).then_some(())).await;
                commits.let_batch_gather(&self.0.ecbs, self.ctka().controls.batch_wait).await;
                filing = self.start_filing().await?;
            }
            let Some(started) = filing.take() else {
                self.log_batch(commits.take_batch(), Vec::new()).await?;
                continue;
            };
            let (batch, filed_pages) = self.let_puts_overtake(self.finish_filing(started)).await?;
            // A batch with runs changes no definition, so the next can be judged, and its runs
            // keep the disk busy, before this one is applied.
            let (logged, next) =
                join(self.log_batch(batch, filed_pages), self.start_filing()).await;
            filing = logged.and(next)?;
        }
    }

    /// Logs, applies and confirms it. `filed_pages` is for [`Self::apply`].
    pub(crate) async fn log_batch(
        &self,
        mut batch: Batch,
        mut filed_pages: Vec<Vec<Frame>>,
    ) -> Result<(), Fault> {
        let commits = &self.0.commits;
        for Note { kind, key, first, span } in batch.notes {
            let record = LogRecord::for_lane(kind, key, first, size_of::<Span>());
            let records = match key.lane.is_persistent() {
                true => &mut batch.persistent,
                false => &mut batch.nonpersistent,
            };
            self.log_control_record(records, record, span.as_bytes());
        }
        batch.persistent.skips_flush = !batch.needs_mark && self.skips_flush(batch.contents);
        let logged = if batch.persistent.is_empty() && !batch.needs_mark {
            [None, None]
        } else if self.leads() {
            self.log_and_ship(batch.persistent).await?
        } else {
            [Some(self.append(batch.persistent).await?), None]
        };

        self.apply_promised(batch.demand, batch.redeemed_entries, || {
            self.apply(batch.nonpersistent.unlogged().reader(), Vec::new()).expect(OURS);
            for Sealed { records, end, .. } in logged.into_iter().flatten() {
                let filed_pages = core::mem::take(&mut filed_pages);
                self.apply_logged(records.reader(), end, filed_pages).expect(OURS);
                self.0.figures.batches_logged.update(|count| count + 1);
            }
            let last = commits.applied.replace(batch.ticket);
            assert!(last <= batch.ticket, "tickets complete in order");
            commits.ticket_holders.wake_all();
        });
        Ok(())
    }

    /// Runs `apply` with the room that was promised for it. It must drop the records that it applies,
    /// since whoever waits for their memory is woken next.
    pub(crate) fn apply_promised<T>(
        &self,
        demand: Demand,
        redeemed_entries: usize,
        apply: impl FnOnce() -> T,
    ) -> T {
        self.redeem(demand, redeemed_entries);
        let outcome = apply();
        self.review_all();
        outcome
    }

    /// Flushes records after the last that were applied.
    pub(crate) async fn append(&self, records: LogBatch) -> Result<Sealed, Fault> {
        self.wait_for_log_space(records.blocks() as u64).await?;
        self.0.store.bound_unflushed(&records).await?;
        let sealed = self.0.store.seal(self.0.commits.log_end(), records);
        self.0.store.append_to_log(&sealed).await.map(|()| sealed)
    }

    /// Applies the batch that lies between `log_end` and `end`.
    pub(crate) fn apply_logged(
        &self,
        records: ChainReader<'_>,
        end: LogMark,
        filed_pages: Vec<Vec<Frame>>,
    ) -> Result<(), Flaw> {
        let follows = self.0.shipping.reached().sequence.get();
        self.apply(records, filed_pages)?;
        let start = self.0.commits.log_end.replace(end);
        assert!(start.position <= end.position, "the log is applied in order");
        self.0.shipping.note_applied(follows, start, end, self.0.store.log_blocks());
        Ok(())
    }

    /// A checkpoint needs no log, and empties it, so this always ends.
    pub(crate) async fn wait_for_log_space(&self, blocks: u64) -> Result<(), Fault> {
        let store = &self.0.store;
        while store.log_blocks_in_use(self.0.commits.log_end()) + blocks > store.log_blocks() {
            self.0.commits.waits_for_log_space.set(true);
            self.next_checkpoint().await;
            store.volume.fault().map_or(Ok(()), Err)?;
        }
        self.0.commits.waits_for_log_space.set(false);
        Ok(())
    }
}
