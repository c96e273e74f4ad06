//! The table: keyed records that commit in a batch, and can change on a full volume.
//!
//! Each record is a persistent message of one private queue, and a change puts the new one and
//! removes the old in one batch. So records are logged, checkpointed, shipped, verified, backed up
//! and salvaged as any message is. All of them are in memory too, from IPL on.
//!
//! Invariants:
//! - A leader's table changes as the change joins the log. A copy's changes in `apply`.
//! - The queue manager's definition has the digest of the security records, from the same batch.
//!   No such record can therefore be lost, or come back, unnoticed.
//! - A change leaves enough of the pool to move one run, so compaction can always give back what
//!   earlier changes took.

use alloc::format;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::cell::{Cell, Ref};
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::{Duration, WaitList, WallTime, wait_for};
use highbar_store::Fault;
use highbar_store::layout::LaneKey;
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::log::{LogRecord, RecordKind};
use highbar_store::layout::page::{Format, MessageHeader, PAGE_FILL_BYTES};

use super::put::SLACK_ENTRIES;
use crate::admission::demand::Demand;
use crate::catalog::QMGR_OBJECT;
use crate::catalog::table::{HOLDS_TABLE, Table, TableChange, TableRecord, body_bytes, head};
use crate::lane::Lane;
use crate::log::batch::{Batch, Contents, NOTE_BYTES};
use crate::{AttributeId, Definition, Kind, Lease, Qmgr, Reason, Value, Wait};

const QUEUE: &str = "SYSTEM.PRIVATE.TABLE";
/// Of the queue manager: what the digest of the security records must be.
pub const SECURITY_DIGEST: AttributeId = AttributeId(1201);
const TABLE_BYTES_MAX: usize = 64 << 20;
/// How much compaction moves in one batch.
const STEP_BYTES: usize = 16 * PAGE_FILL_BYTES;
/// Sweeps may overlap without end, so a change that finds no room waits only this long for them.
const SWEEP_WAIT_MAX: Duration = Duration::from_secs(10);

/// What each kind of work leaves of the spare records, all of which a put leaves.
pub const LEFT_BY_COMPACTION: u64 = 12;
const LEFT_BY_CHANGE: u64 = LEFT_BY_COMPACTION + RUN_PAGES_MAX as u64 + 12;
const LEFT_BY_GROWTH: u64 = LEFT_BY_CHANGE + 12;

#[derive(Default)]
pub struct TableKeeper {
    is_queue_wanted: Cell<bool>,
    /// Why the queue could not be defined, until a caller has been told.
    failure: Cell<Option<Reason>>,
    /// The table's ECB and its callers, who wake each other.
    waiting: WaitList,
}

pub fn demand_of(changes: &[TableChange]) -> Demand {
    let stored_bytes = changes.iter().map(TableChange::stored_bytes).sum();
    Demand { stored_bytes, lanes: usize::from(stored_bytes > 0), swbs: 0 }
}

/// MQM for its pages, and for its log records, which are up to half as long again.
pub fn entries_for(demand: Demand) -> usize {
    demand.entries() * 5 / 2 + SLACK_ENTRIES * demand.lanes
}

pub fn log_bytes_of(changes: &[TableChange]) -> usize {
    demand_of(changes).stored_bytes + changes.len() * (size_of::<LogRecord>() + NOTE_BYTES)
}

impl Qmgr {
    /// Must not be held across any other call.
    pub fn table(&self) -> Ref<'_, Table> {
        Ref::map(self.0.catalog.borrow(), |catalog| &catalog.table)
    }

    /// Changes whenever a security record does. `None` if one has been lost, or has come back.
    pub fn security_digest(&self) -> Option<u64> {
        let catalog = self.0.catalog.borrow();
        let stored = catalog.qmgr().definition.number(SECURITY_DIGEST).unwrap_or(0);
        Some(catalog.table.digest).filter(|digest| *digest == stored.cast_unsigned())
    }

    /// Makes all of the changes, or none, and returns once they are flushed. Whoever changes a
    /// security record holds the administrators' turn, as others who alter the queue manager do.
    pub async fn change_table(&self, changes: Vec<TableChange>) -> Result<(), Reason> {
        let growth_bytes: isize = changes.iter().map(|it| self.table().growth_bytes(it)).sum();
        if growth_bytes <= 0 {
            self.change_table_leaving(LEFT_BY_CHANGE, changes).await
        } else if self.table().stored_bytes + growth_bytes.cast_unsigned() <= TABLE_BYTES_MAX {
            let left_records = LEFT_BY_GROWTH + self.records_kept_for_wanted_moves();
            self.change_table_leaving(left_records, changes).await
        } else {
            Err(Reason::TableFull)
        }
    }

    pub(crate) async fn change_table_leaving(
        &self,
        spare_records: u64,
        changes: Vec<TableChange>,
    ) -> Result<(), Reason> {
        if log_bytes_of(&changes) > self.0.limits.unit_bytes {
            return Err(Reason::SyncpointLimitReached);
        }
        wait_for(|waker| self.poll_table_queue(waker)).await?;
        let is_security = changes.iter().any(|change| change.kind.is_security());
        let _turn = if is_security { Some(self.catalog_turn().await?) } else { None };
        let demand = demand_of(&changes);
        if demand.lanes > 0 && self.admit_to_table(demand, spare_records).await.is_err() {
            self.compact_table().await?;
            self.admit_to_table(demand, spare_records).await?;
        }
        let ticket = {
            let mut batch = self.0.commits.batch_for(Contents::DEFINITIONS);
            if is_security {
                self.add_security_changes(&mut batch, changes)?;
            } else {
                self.add_table_changes(&mut batch, changes);
            }
            batch.ticket
        };
        self.wait_for_ticket(ticket).await
    }

    /// Ready once the table has its queue. That is defined when it is first needed: two new copies
    /// that each made one as they started would count as having diverged.
    pub(crate) fn poll_table_queue(&self, waker: &Waker) -> Poll<Result<(), Reason>> {
        self.check_changeable()?;
        if self.table().lane.is_some() {
            return Poll::Ready(Ok(()));
        }
        self.0.table_keeper.failure.take().map_or(Ok(()), Err)?;
        if !self.0.table_keeper.is_queue_wanted.replace(true) {
            self.0.table_keeper.waiting.wake_all();
        }
        self.because(Wait::Log, self.0.table_keeper.waiting.wait(waker))
    }

    /// After `Ok` there is MQM and pool for `demand`, until the caller next waits.
    pub(crate) async fn admit_to_table(&self, demand: Demand, spare: u64) -> Result<(), Reason> {
        let entries = entries_for(demand);
        let has_room = || self.pool_has_room_leaving(demand, spare);
        let is_filing = || self.0.catalog.borrow().lanes().any(|it| it.index.is_being_filed());
        let mut _pause = None;
        for is_last in [false, true] {
            // A sweep's pages count twice until it ends, and a checkpoint does not wait for it.
            let deadline = self.0.ecbs.now() + SWEEP_WAIT_MAX;
            let may_wait = || is_last && !self.has_failed() && self.0.ecbs.now() < deadline;
            while may_wait() && !has_room() && is_filing() {
                self.0.ecbs.sleep_for(Duration::from_millis(1)).await;
            }
            self.wait_unless_failed(|waker| self.poll_batch(entries, waker)).await?;
            // No change is refused for the sake of a backup.
            if has_room() || is_last && self.0.store.pool.break_pins() && has_room() {
                return Ok(());
            }
            if !is_last {
                // Otherwise sparse runs could take again the spare records that this gives back.
                _pause = Some(self.0.compactor.pause());
                self.checkpoint().await?;
            }
        }
        Err(Reason::StorageMediumFull)
    }

    /// The stored digest moves by as much as the records' does, so a mismatch stays one.
    fn add_security_changes(
        &self,
        batch: &mut Batch,
        changes: Vec<TableChange>,
    ) -> Result<(), Reason> {
        let own = self.0.catalog.borrow().qmgr().definition.to_definition();
        let mismatch = own.number(SECURITY_DIGEST).unwrap_or(0).cast_unsigned();
        let mismatch = mismatch.wrapping_sub(self.table().digest);
        let encode = || {
            let digest = self.table().digest.wrapping_add(mismatch).cast_signed();
            let own = own.clone().with(SECURITY_DIGEST, Value::Number(digest));
            own.encode().ok_or(Reason::DefinitionTooLong)
        };
        encode()?;
        self.add_table_changes(batch, changes);
        let own = encode().expect("one number is as long as another");
        let record = LogRecord::for_object(RecordKind::Define, QMGR_OBJECT, own.len());
        self.log_control_record(&mut batch.persistent, record, &own);
        Ok(())
    }

    /// The caller has been admitted with room for them.
    pub(crate) fn add_table_changes(&self, batch: &mut Batch, changes: Vec<TableChange>) {
        for TableChange { kind, key, value } in changes {
            let mut catalog = self.0.catalog.borrow_mut();
            let lane = catalog.table.lane.expect("the caller has waited for it");
            if let Some((number, body_bytes)) = catalog.table.remove(kind, &key) {
                batch.note(RecordKind::Remove, lane, number, body_bytes);
                catalog.table.deletions[kind as usize] += u64::from(value.is_none());
            }
            let Some(value) = value else { continue };
            let number = catalog.lane(lane).map_or(0, |lane| lane.next_number);
            drop(catalog);
            let header = MessageHeader {
                body_bytes: (body_bytes(&key, &value) as u32).into(),
                format: Format::TABLE,
                put_time_ms: self.0.ecbs.wall().into(),
                expiry_ms: WallTime::NEVER.into(),
                ..MessageHeader::default()
            };
            let body = [&head(kind, &key)[..], &key, &value];
            self.count_put(lane, &header);
            self.add_put(batch, lane, header, 0, |sink| body.into_iter().for_each(sink));
            let record = TableRecord { value, ticket: batch.ticket, number };
            self.0.catalog.borrow_mut().table.insert(kind, key, record);
        }
    }

    /// Stores every record again, which frees each run that also holds what is no longer wanted.
    pub async fn compact_table(&self) -> Result<(), Reason> {
        self.checkpoint().await?;
        let Some(lane) = self.table().lane else { return Ok(()) };
        let end = self.0.catalog.borrow().lane(lane).map_or(0, |lane| lane.end());
        let oldest = || self.table().rewrites(end).next();
        while let Some(oldest) = oldest() {
            let mut left = oldest.stored_bytes().max(STEP_BYTES);
            let demand = Demand { stored_bytes: left, lanes: 1, swbs: 0 };
            self.admit_to_table(demand, LEFT_BY_COMPACTION).await?;
            let fits = |change: &TableChange| {
                left.checked_sub(change.stored_bytes()).map(|rest| left = rest).is_some()
            };
            let step = self.table().rewrites(end).take_while(fits).collect();
            self.add_table_changes(&mut self.0.commits.batch_for(Contents::DEFINITIONS), step);
        }
        self.checkpoint().await
    }

    /// The table's ECB. It defines the queue, and compacts it once half of its records are waste.
    pub(crate) async fn keep_table(&self) -> Result<(), Fault> {
        let (keeper, mut compact_records) = (&self.0.table_keeper, 0);
        let records = || {
            let catalog = self.0.catalog.borrow();
            let lane = catalog.table.lane.and_then(|lane| catalog.lane(lane));
            lane.map_or(0, |lane| lane.index.pool_records)
        };
        loop {
            let is_due = || {
                let pages = (self.table().stored_bytes / PAGE_FILL_BYTES) as u64;
                // However tightly it was packed, compaction may leave it a little longer.
                self.0.admission.leave_for_table(pages / 8);
                let is_wasteful = records() > 2 * pages.max(compact_records) + RUN_PAGES_MAX as u64;
                keeper.is_queue_wanted.get()
                    || is_wasteful && self.check_serving().and(self.check_changeable()).is_ok()
            };
            wait_for(|waker| {
                keeper.waiting.add(waker);
                if is_due() { Poll::Ready(()) } else { self.0.checkpoints.wait_for_end(waker) }
            })
            .await;
            if keeper.is_queue_wanted.get() {
                let queue = Definition::new(Kind::LocalQueue, QUEUE);
                let defined = self.define(queue.with(HOLDS_TABLE, Value::Number(1))).await;
                keeper.failure.set(defined.err());
                keeper.is_queue_wanted.set(false);
                keeper.waiting.wake_all();
            } else {
                // What it cannot free, such as a damaged run, is not waste to be tried again.
                _ = self.compact_table().await;
                compact_records = records();
            }
        }
    }

    /// At IPL, after replay. What is damaged is left out.
    pub(crate) async fn load_table(&self) -> Result<(), Fault> {
        let Some(lane) = self.table().lane else { return Ok(()) };
        let (mut table, mut number) = (Table::default(), 0);
        let fail = |cause| self.0.store.volume.fail(format!("the table cannot be read: {cause}"));
        while let Some((lease, body)) =
            self.read_next(lane, number).await.map_err(|reason| fail(reason.to_string()))?
        {
            table.note_put(lease.number, &body).map_err(|flaw| fail(flaw.to_string()))?;
            number = lease.number + 1;
        }
        table.lane = Some(lane);
        self.0.catalog.borrow_mut().table = table;
        if let Some(lost @ 1..) = self.0.catalog.borrow().lane(lane).map(Lane::damaged_messages) {
            let text = format_args!(
                "up to {lost} records of the table are damaged. If one was a sender channel's or a \
                 numbering producer's, messages that were in doubt may arrive twice"
            );
            self.0.console.say(id!("HBAR0206E"), text);
        }
        Ok(())
    }

    /// Offers the lane's first message from `number` on that is not damaged, with its body.
    pub(crate) async fn read_next(
        &self,
        lane: LaneKey,
        mut number: u64,
    ) -> Result<Option<(Lease, Vec<u8>)>, Reason> {
        while let Some(lease) = wait_for(|waker| self.offer_in(lane, number, waker)).await? {
            let mut body = Vec::new();
            let whole = wait_for(|waker| {
                while ready!(self.read(&lease, body.len() as u32, usize::MAX, &mut body, waker))?
                    > 0
                {}
                Poll::Ready(Ok(()))
            });
            match whole.await {
                Err(Reason::ObjectDamaged | Reason::MessageGone) => number = lease.number + 1,
                read => return read.map(|()| Some((lease, body))),
            }
        }
        Ok(None)
    }

    /// Salvage may have brought them back. They must not outlast the records that replaced them.
    pub(crate) fn remove_superseded_records(&self) {
        let table = &mut self.0.catalog.borrow_mut().table;
        let Some(lane) = table.lane else { return };
        for (number, body_bytes) in core::mem::take(&mut table.superseded) {
            self.0.commits.open_batch().note(RecordKind::Remove, lane, number, body_bytes);
        }
    }
}
