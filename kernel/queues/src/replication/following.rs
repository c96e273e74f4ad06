//! The follower's side of replication: logging a leader's batches, and applying them.
//!
//! A batch that the leader has not yet committed is logged, but held back as the **tail**. No
//! checkpoint passes it, so it can be dropped if the leader turns out never to have had it. After a
//! restart, either half of a pair may have one.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use highbar_store::ctka::Size;
use highbar_store::layout::lineage::{Mark, MarkFlags, Standing};
use highbar_store::layout::log::LogMark;
use highbar_store::layout::{Flaw, LaneKey, ObjectId, PAYLOAD_BYTES, RECORD_BYTES, ensure};
use highbar_store::memory::Chain;
use highbar_store::{Fault, LogBatch, Records};
use thiserror::Error;

use self::FollowError::Malformed;
use super::shipping::{Leader, MARK_BLOCKS};
use crate::admission::demand::Demand;
use crate::calls::table::LEFT_BY_COMPACTION;
use crate::catalog::Life;
use crate::lane::Lane;
use crate::log::apply::{OUT_OF_SEQUENCE, bytes_to_expect};
use crate::log::survey::Survey;
use crate::{Definition, Qmgr, Reason, Role};

pub struct Tail {
    pub records: Records,
    pub end: LogMark,
    pub mark: Mark,
    /// That much has been promised.
    pub demand: Demand,
}

/// What the log holds beyond the batches that have been applied.
pub enum Unapplied {
    Tail(Tail),
    /// Replay met damage. The log beyond it goes up to this epoch, and has not been touched.
    Lost(u64),
}

#[derive(Default)]
pub struct Following {
    unapplied: RefCell<Option<Unapplied>>,
    /// It has taken a batch since it last led, so it has no nonpersistent messages.
    has_followed: Cell<bool>,
    is_handed_out: Cell<bool>,
}

impl Following {
    pub fn hold_back(&self, unapplied: Unapplied) {
        assert!(self.unapplied.replace(Some(unapplied)).is_none(), "only the last is in doubt");
    }

    pub fn tail<T>(&self, ask: impl FnOnce(&Tail) -> T) -> Option<T> {
        let Some(Unapplied::Tail(tail)) = &*self.unapplied.borrow() else { return None };
        Some(ask(tail))
    }
}

/// Why this volume cannot take what a leader has sent.
#[derive(Debug, Error)]
pub enum FollowError {
    #[error("a batch from the leader cannot be used: {0}")]
    Malformed(Flaw),
    #[error(transparent)]
    Refused(#[from] Reason),
    #[error("{0}")]
    Volume(Fault),
    #[error("LOG={0} is too small for the leader's batches")]
    LogTooSmall(Size),
    #[error("MQM={mqm} is too small for a batch of {batch}")]
    MqmTooSmall { mqm: Size, batch: Size },
    #[error("the volume has no room for {0} beside the copy that it keeps meanwhile")]
    NoRoomForResync(Size),
    #[error("a queue that must be replaced is being browsed")]
    Browsed,
}

/// The power to change a copy: to log and apply a leader's batches, and to resync.
pub struct Follower {
    pub(super) qmgr: Qmgr,
}

impl Qmgr {
    /// Only the first caller gets them, and nobody if the volume is alone.
    pub fn take_replication(&self) -> Option<(Leader, Follower)> {
        let is_first = self.is_replicated() && !self.0.following.is_handed_out.replace(true);
        is_first.then(|| (Leader { qmgr: self.clone() }, Follower { qmgr: self.clone() }))
    }

    /// Lets applications and commands change the queues. A replicated volume must be leading.
    pub fn accept_changes(&self) {
        assert!(self.leads() || !self.is_replicated());
        // Only a finished resync or an IPL makes half a copy whole.
        self.0.role.update(|role| if role == Role::Copy { Role::Active } else { role });
        self.0.following.has_followed.set(false);
        self.0.catalog.borrow_mut().sleepers.note_takeover();
        for queue in self.0.catalog.borrow_mut().queues_mut() {
            queue.lanes.values_mut().for_each(|lane| lane.offers.inherit(lane.end()));
        }
        self.remove_superseded_records();
        self.schedule_all();
        self.0.rests.since.set(self.0.ecbs.now());
        self.0.swb_sweeper.wake();
    }

    pub fn volume_id(&self) -> u64 {
        self.0.store.volume.id
    }

    pub fn standing(&self) -> Standing {
        self.0.store.root().standing
    }

    pub fn tail(&self) -> Option<Mark> {
        self.0.following.tail(|tail| tail.mark)
    }

    pub fn lost_counter(&self) -> Option<u64> {
        let Some(Unapplied::Lost(it)) = *self.0.following.unapplied.borrow() else { return None };
        Some(it)
    }

    pub fn has_lost_objects(&self) -> bool {
        self.0.store.qccrs.has_lost_any()
    }

    pub(crate) fn settle_tail(&self) {
        let is_tail = |it: &mut Unapplied| matches!(it, Unapplied::Tail(_));
        let tail = self.0.following.unapplied.borrow_mut().take_if(is_tail);
        let Some(Unapplied::Tail(Tail { records, end, demand, .. })) = tail else { return };
        self.apply_promised(demand, 0, move || {
            if let Err(flaw) = self.apply_logged(records.reader(), end, Vec::new()) {
                self.0.store.volume.fail(FollowError::Malformed(flaw).to_string());
            }
        });
    }
}

impl Follower {
    /// The leader has committed the tail, or this volume is to lead.
    pub fn settle_tail(&self) {
        self.qmgr.settle_tail();
    }

    /// `standing` is asked only once it is this caller's turn, so the last to be stored is the latest.
    pub async fn store_standing(&self, standing: impl FnOnce() -> Standing) -> Result<(), Fault> {
        let _turn = self.qmgr.filing_turn().await;
        match standing() {
            standing if standing == self.qmgr.standing() => Ok(()),
            standing => self.qmgr.0.store.write_standing(standing).await,
        }
    }

    /// Disowns whatever the log holds beyond what has been applied.
    pub async fn drop_tail(&self) -> Result<(), Fault> {
        let unapplied = &self.qmgr.0.following.unapplied;
        if unapplied.borrow().is_some() {
            let _turn = self.qmgr.filing_turn().await;
            let nonce = self.qmgr.0.ecbs.platform().nonce();
            self.qmgr.0.store.resume_log_at(self.qmgr.0.commits.log_end(), nonce).await?;
            if let Some(Unapplied::Tail(tail)) = unapplied.take() {
                self.qmgr.redeem(tail.demand, 0);
            }
        }
        Ok(())
    }

    /// How much a leader should gather into one batch for this volume, and the most that any
    /// message or unit of work here may be.
    pub fn batch_limits(&self) -> (usize, usize) {
        (self.qmgr.0.limits.batch_bytes, self.qmgr.0.limits.unit_bytes)
    }

    /// Adds to a batch that is arriving.
    pub async fn take_in(&self, batch: &mut Chain, bytes: &[u8]) -> Result<(), FollowError> {
        self.wait_for_entries(batch.frame_count(), batch.frames_to_grow(bytes.len())).await?;
        batch.append(bytes, || self.qmgr.0.mqm.take());
        Ok(())
    }

    /// Flushes batches that follow `sequence`, and returns the sequence that they reach. If the
    /// leader awaits them they become the tail, of which there must be none.
    pub async fn follow(
        &self,
        batches: Chain,
        sequence: u64,
        is_awaited: bool,
    ) -> Result<u64, FollowError> {
        assert!(self.qmgr.is_copy() && !self.qmgr.leads(), "a volume has one writer");
        if !self.qmgr.0.following.has_followed.replace(true) {
            self.qmgr.drop_nonpersistent();
        }
        let mut records = LogBatch::of(batches).map_err(Malformed)?;
        let survey = Survey::of(records.reader()).map_err(Malformed)?;
        let last = self.check_continues(&survey, sequence).map_err(Malformed)?;
        if records.blocks() as u64 + MARK_BLOCKS > self.qmgr.0.store.log_blocks() {
            return Err(FollowError::LogTooSmall(Size(self.qmgr.ctka().log_bytes())));
        }
        let flags = if is_awaited { MarkFlags::AWAITED } else { MarkFlags::empty() };
        let mark = Mark { follows: last.reaches.sequence, flags: flags.bits().into(), ..last };
        records.end_with(&mark, || self.qmgr.spare_frame());

        let demand = self.make_room(&survey, records.blocks()).await?;
        let sealed = self.qmgr.append(records).await.map_err(FollowError::Volume)?;
        self.qmgr.0.figures.batches_logged.update(|count| count + 1);
        let tail = Tail { records: sealed.records, end: sealed.end, mark, demand };
        self.qmgr.0.following.hold_back(Unapplied::Tail(tail));
        if !is_awaited {
            self.qmgr.settle_tail();
        }
        Ok(mark.reaches.sequence.get())
    }

    /// Nothing is logged that a restart could not apply. Returns the last mark.
    fn check_continues(&self, survey: &Survey, sequence: u64) -> Result<Mark, Flaw> {
        let catalog = self.qmgr.0.catalog.borrow();
        // A unit of work may commit after its temporary queue has gone. Those puts are dropped.
        let has_gone = |id: ObjectId| match catalog.object(id) {
            Some(queue) => queue.life == Life::Deleted,
            None => id.0 < catalog.next_object && !self.qmgr.has_lost_objects(),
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

    /// Finds pool and MQM for records that take `held` entries themselves, and promises them.
    pub(super) async fn make_room(
        &self,
        survey: &Survey,
        held: usize,
    ) -> Result<Demand, FollowError> {
        // MAXQ is for the leader to judge.
        let bytes =
            |(id, it): &(ObjectId, Definition)| bytes_to_expect(&self.qmgr.catalog(), *id, it);
        self.qmgr
            .admit_definitions(survey.defined.iter().map(bytes).sum(), LEFT_BY_COMPACTION)
            .await?;
        let is_table = |key: &LaneKey| self.qmgr.table().lane == Some(*key);
        if survey.demand.lanes > 0 && survey.puts.keys().all(is_table) {
            let pool = self.qmgr.admit_to_table(survey.demand, LEFT_BY_COMPACTION);
            pool.await?;
        } else if survey.demand.lanes > 0 {
            let pool = self.qmgr.wait_unless_failed(|waker| {
                core::task::ready!(self.qmgr.poll_ceiling(waker))?;
                self.qmgr.poll_pool(survey.demand, waker)
            });
            pool.await.flatten()?;
        }
        self.wait_for_removal_room().await?;
        self.wait_for_entries(held, survey.demand.entries()).await?;
        let mut promised = Demand::default();
        self.qmgr.promise(&mut promised, survey.demand);
        Ok(promised)
    }

    pub(super) async fn wait_for_removal_room(&self) -> Result<(), FollowError> {
        let room = self.qmgr.wait_unless_failed(|waker| {
            core::task::ready!(self.qmgr.poll_awake_room(waker));
            self.qmgr.poll_removal_room(waker)
        });
        Ok(room.await?)
    }

    async fn wait_for_entries(&self, held: usize, more: usize) -> Result<(), FollowError> {
        if held + more + self.qmgr.0.limits.reserve_entries > self.qmgr.0.mqm.capacity() {
            let batch = Size::rounded_up((held * PAYLOAD_BYTES + RECORD_BYTES) as u64);
            return Err(FollowError::MqmTooSmall { mqm: Size(self.qmgr.ctka().mqm_bytes), batch });
        }
        let memory = self.qmgr.wait_unless_failed(|waker| self.qmgr.poll_memory(more, waker));
        Ok(memory.await?)
    }
}
