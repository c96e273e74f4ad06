//! The follower's side of replication: logging a leader's batches, and applying them.
//!
//! A batch that the leader has not yet committed is logged, but held back as the **tail**. No
//! checkpoint passes it, so it can be dropped if the leader turns out never to have had it. After a
//! restart, either half of a pair may have one.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use highbar_store::ctka::Size;
use highbar_store::layout::lineage::{Mark, MarkFlags, Standing};
use highbar_store::layout::log::LogMark;
use highbar_store::layout::{Flaw, LaneKey, ObjectId, PAYLOAD_BYTES, RECORD_BYTES, ensure};
use highbar_store::memory::Chain;
use highbar_store::{Fault, LogBatch, Records};

use super::shipping::MARK_BLOCKS;
use crate::admission::demand::Demand;
use crate::calls::table::LEFT_BY_COMPACTION;
use crate::catalog::Life;
use crate::lane::Lane;
use crate::log::apply::OUT_OF_SEQUENCE;
use crate::log::survey::Survey;
use crate::{Qmgr, Reason, Role};

pub struct Tail {
    pub records: Records,
    pub end: LogMark,
    pub mark: Mark,
    /// That much has been promised.
    pub demand: Demand,
}

#[derive(Default)]
pub struct Following {
    pub tail: RefCell<Option<Tail>>,
    /// Replay met damage. The log beyond it goes up to this epoch, and has not been touched.
    pub lost_counter: Cell<Option<u64>>,
    /// QCCRs that cannot be read.
    pub lost_ordinals: RefCell<Vec<usize>>,
    /// It has taken a batch since it last led, so it has no nonpersistent messages.
    pub has_followed: Cell<bool>,
}

pub(crate) fn malformed(flaw: Flaw) -> String {
    format!("a batch from the leader cannot be used: {flaw}")
}

impl Qmgr {
    /// Lets applications and commands change the queues. A replicated volume must be leading.
    pub fn accept_changes(&self) {
        // Only a finished resync or an IPL makes half a copy whole.
        self.0.role.update(|role| if role == Role::Copy { Role::Active } else { role });
        self.0.following.has_followed.set(false);
        for queue in self.0.catalog.borrow_mut().iter_mut() {
            queue.lanes.values_mut().for_each(|lane| lane.offers.inherit(lane.end()));
        }
        self.remove_superseded_records();
        self.0.swb_sweeper.sweeper.wake_all();
    }

    pub fn volume_id(&self) -> u64 {
        self.0.store.volume.id
    }

    pub fn standing(&self) -> Standing {
        self.0.store.root().standing
    }

    /// `standing` is asked only once it is this caller's turn, so the last to be stored is the latest.
    pub async fn store_standing(&self, standing: impl FnOnce() -> Standing) -> Result<(), Fault> {
        let _turn = self.filing_turn().await;
        match standing() {
            standing if standing == self.standing() => Ok(()),
            standing => self.0.store.write_standing(standing).await,
        }
    }

    pub fn tail(&self) -> Option<Mark> {
        self.0.following.tail.borrow().as_ref().map(|tail| tail.mark)
    }

    pub fn lost_counter(&self) -> Option<u64> {
        self.0.following.lost_counter.get()
    }

    /// The leader has committed the tail, or this volume is to lead.
    pub fn settle_tail(&self) {
        let Some(Tail { records, end, demand, .. }) = self.0.following.tail.take() else { return };
        self.redeem(demand, 0);
        if let Err(flaw) = self.apply_logged(records.reader(), end, Vec::new()) {
            self.0.store.volume.fail(malformed(flaw));
        }
        drop(records);
        if self.0.role.get() != Role::Recovering {
            self.review_checkpoint();
        }
        self.review_memory();
    }

    /// Disowns whatever the log holds beyond what has been applied.
    pub async fn drop_tail(&self) -> Result<(), Fault> {
        let following = &self.0.following;
        if self.tail().is_some() || self.lost_counter().is_some() {
            let _turn = self.filing_turn().await;
            let nonce = self.0.ecbs.platform().nonce();
            self.0.store.resume_log_at(self.0.commits.log_end.get(), nonce).await?;
            following.tail.take().into_iter().for_each(|tail| self.redeem(tail.demand, 0));
            following.lost_counter.set(None);
        }
        Ok(())
    }

    /// How much a leader should gather into one batch for this volume, and the most that any
    /// message or unit of work here may be.
    pub fn batch_limits(&self) -> (usize, usize) {
        (self.0.limits.batch_bytes, self.0.limits.unit_bytes)
    }

    /// Adds to a batch that is arriving.
    pub async fn take_in(&self, batch: &mut Chain, bytes: &[u8]) -> Result<(), String> {
        self.wait_for_entries(batch.frame_count(), batch.frames_to_grow(bytes.len())).await?;
        batch.append(bytes, || self.0.mqm.take());
        Ok(())
    }

    /// Flushes batches that follow `sequence`, and returns the sequence that they reach. If the
    /// leader awaits them they become the tail, of which there must be none.
    pub async fn follow(
        &self,
        batches: Chain,
        sequence: u64,
        is_awaited: bool,
    ) -> Result<u64, String> {
        if !self.0.following.has_followed.replace(true) {
            self.drop_nonpersistent();
        }
        let mut records = LogBatch::of(batches).map_err(malformed)?;
        let survey = Survey::of(records.reader()).map_err(malformed)?;
        let last = self.check_continues(&survey, sequence).map_err(malformed)?;
        if records.blocks() as u64 + MARK_BLOCKS > self.0.store.log_blocks() {
            let log = Size(self.ctka().log_bytes());
            return Err(format!("LOG={log} is too small for the leader's batches"));
        }
        let flags = if is_awaited { MarkFlags::AWAITED } else { MarkFlags::empty() };
        let mark = Mark { follows: last.reaches.sequence, flags: flags.bits().into(), ..last };
        records.end_with(&mark, || self.spare_frame());

        let demand = self.make_room(&survey, records.blocks()).await?;
        let sealed = self.append(records).await.map_err(|fault| fault.0)?;
        self.0.commits.batches_logged.update(|count| count + 1);
        let tail = Tail { records: sealed.records, end: sealed.end, mark, demand };
        assert!(self.0.following.tail.replace(Some(tail)).is_none());
        if !is_awaited {
            self.settle_tail();
        }
        Ok(mark.reaches.sequence.get())
    }

    /// Nothing is logged that a restart could not apply. Returns the last mark.
    fn check_continues(&self, survey: &Survey, sequence: u64) -> Result<Mark, Flaw> {
        let catalog = self.0.catalog.borrow();
        // A unit of work may commit after its temporary queue has gone. Those puts are dropped.
        let has_gone = |id: ObjectId| match catalog.get(id) {
            Some(queue) => queue.life == Life::Deleted,
            None => id.0 < catalog.next_object && !self.has_lost_objects(),
        };
        let lanes_continue = survey.puts.iter().all(|(key, numbers)| {
            let end = catalog.lane(*key).map_or(0, Lane::end);
            key.lane.is_persistent() && (numbers.start == end || has_gone(key.queue))
        });
        ensure(lanes_continue && !survey.has_gaps, OUT_OF_SEQUENCE)?;
        let continues = survey.first_mark.is_some_and(|first| first.follows == sequence);
        let last = survey.last_mark.filter(|_| continues && survey.runs.is_empty());
        last.ok_or(Flaw::Malformed("a batch out of sequence"))
    }

    /// Finds QCCRs, pool and MQM for records that take `held` entries themselves, and promises them.
    pub(crate) async fn make_room(&self, survey: &Survey, held: usize) -> Result<Demand, String> {
        while let (is_short, may_free) = self.lacks_qccrs(survey)
            && is_short
        {
            if !may_free {
                return Err(Reason::TooManyObjects.to_string());
            }
            self.checkpoint().await.map_err(|reason| reason.to_string())?;
        }
        let is_table = |key: &LaneKey| self.table().lane == Some(*key);
        if survey.demand.lanes > 0 && survey.puts.keys().all(is_table) {
            let pool = self.admit_to_table(survey.demand, LEFT_BY_COMPACTION);
            pool.await.map_err(|reason| reason.to_string())?;
        } else if survey.demand.lanes > 0 {
            let pool = self.wait_unless_failed(|waker| {
                core::task::ready!(self.poll_ceiling(waker))?;
                self.poll_pool(survey.demand, waker)
            });
            pool.await.flatten().map_err(|reason| reason.to_string())?;
        }
        self.wait_for_removal_room().await?;
        self.wait_for_entries(held, survey.demand.entries()).await?;
        let mut promised = Demand::default();
        self.promise(&mut promised, survey.demand);
        Ok(promised)
    }

    /// Also whether a checkpoint could free one.
    fn lacks_qccrs(&self, survey: &Survey) -> (bool, bool) {
        let catalog = self.0.catalog.borrow();
        let new = survey.defined.iter().filter(|id| catalog.get(**id).is_none()).count() as u64;
        let is_short = new > 0 && new > catalog.free_ordinals();
        (is_short, is_short && catalog.has_deleted_objects())
    }

    pub(crate) async fn wait_for_removal_room(&self) -> Result<(), String> {
        let room = self.wait_unless_failed(|waker| self.poll_removal_room(waker));
        room.await.map_err(|reason| reason.to_string())
    }

    async fn wait_for_entries(&self, held: usize, more: usize) -> Result<(), String> {
        if held + more + self.0.limits.reserve_entries > self.0.mqm.capacity() {
            let batch = Size::rounded_up((held * PAYLOAD_BYTES + RECORD_BYTES) as u64);
            let mqm = Size(self.ctka().mqm_bytes);
            return Err(format!("MQM={mqm} is too small for a batch of {batch}"));
        }
        let memory = self.wait_unless_failed(|waker| self.poll_memory(more, waker));
        memory.await.map_err(|reason| reason.to_string())
    }
}
