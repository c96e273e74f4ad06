//! The volume: keypoint, roots, QCCRs, pool, indexes and log. It knows nothing of getters.
//!
//! Invariants:
//! - No write touches a record that either root can reach, or a log block after the cut that has
//!   been acknowledged.
//! - Nor does one touch a record that such a log block points to.
//! - A freed record is used again only when both roots are past it and no read holds it.
//! - Every pointer carries its target's checksum.
//! - A failed write or flush stops the volume. It is never retried into success.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[macro_use(id)]
extern crate highbar_hal;

mod anchor;
mod compaction;
pub mod ctka;
mod damage;
mod direct;
mod directory;
mod expiry;
mod filing;
mod fixed_file;
mod ids;
mod index;
mod kept;
pub mod layout;
mod log;
mod log_file;
mod log_reader;
pub mod memory;
mod pool;
mod pool_map;
mod qccrs;
mod reading;
mod returning;
mod spill;
mod unflushed;
mod volume;
pub mod walk;

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::{Cell, Ref, RefCell};

use highbar_hal::Frame;

pub use anchor::{OpenError, alter_ctka, read_ctka, read_ctka_quietly, read_root, write_ctka};
pub use compaction::Repacked;
pub use damage::{Damage, Place};
pub use direct::{DirectRun, DirectWrite};
pub use directory::Bits;
pub use expiry::ExpiryBounds;
pub use filing::{Filed, Filing, LaneChanges, RunImage, Verdicts};
pub use fixed_file::FixedFile;
pub use ids::{IDS_REBUILT, IdChanges, IdList, Lead};
pub use index::{Indexes, RunRead, Tree};
pub use kept::Kept;
pub use log::{LogBatch, Records, Sealed};
pub use log_file::{attach_any_log_file, attach_log_file};
pub use log_reader::{LogReader, PartialBatch};
pub use pool::{HAS_RUN_SHORT, Pin, Pool};
pub use qccrs::{Qccrs, StoredLeaf, StoredQccrs, StoredRecord};
pub use reading::{BRIEF_PATIENCE, Copies, Expected, Patience, WAY_FORWARD};
pub use spill::{Spill, Spilling};
pub use volume::{Fault, IoCounts, Volume};

use crate::ctka::controls::LogFile;
use crate::ctka::{Ctka, POOL_BYTES_MIN};
use crate::layout::RECORD_BYTES;
use crate::layout::fixed::Root;
use crate::layout::geometry::{Extent, FixedType, Term};
use crate::layout::lineage::Standing;
use crate::layout::log::LogMark;
use crate::memory::{Mqm, RangeSet};

pub struct Store {
    pub volume: Rc<Volume>,
    pub pool: Pool,
    pub indexes: Indexes,
    pub qccrs: Qccrs,
    /// As last published.
    root: RefCell<Box<Root>>,
    roots_agree: Cell<bool>,
    /// The pool records that only applied log records point to.
    logged_records: RefCell<RangeSet>,
    ring_prepared_end: Cell<u64>,
    log_file: RefCell<Option<LogFile>>,
    unflushed: unflushed::Unflushed,
    /// IODEPTH: for each checkpoint or sweep ECB.
    writes_in_flight_max: usize,
}

/// What a checkpoint records beside its QCCRs.
#[derive(Clone, Debug)]
pub struct Cut {
    pub log: LogMark,
    /// [`Store::logged_records`] at that point.
    pub logged_records: RangeSet,
    /// [`Qccrs::expected_bytes`] at that point.
    pub expected_bytes: u64,
    pub next_object: u64,
    pub next_stamp: u64,
    /// The queues no longer follow from anything that the log has held.
    pub starts_history: bool,
}

impl Store {
    /// Reads the root, the slot tables and the QCCRs. Writes nothing.
    pub async fn open(volume: Volume, ctka: &Ctka, mqm: Rc<Mqm>) -> Result<Self, OpenError> {
        let volume = Rc::new(volume);
        let (root, roots_agree) = anchor::read_root(&volume).await?;
        let log_file = attach_log_file(&volume, ctka, &root).await?;
        let qccrs = Qccrs::load(volume.clone(), &root).await?;
        let directory = FixedFile::load(volume.clone(), &root, FixedType::Directory).await?;
        Ok(Self {
            pool: Pool::new(volume.clone(), directory, &root, ctka.pool_records_max()),
            indexes: Indexes::new(volume.clone(), mqm, root.index_records.get()),
            qccrs,
            volume,
            root: RefCell::new(root),
            roots_agree: Cell::new(roots_agree),
            logged_records: RefCell::default(),
            ring_prepared_end: Cell::new(0),
            log_file: RefCell::new(log_file),
            unflushed: Default::default(),
            writes_in_flight_max: ctka.controls.io_depth,
        })
    }

    pub fn root(&self) -> Ref<'_, Root> {
        Ref::map(self.root.borrow(), |root| &**root)
    }

    /// Must come before any other write. What was read may only have been in a cache, and the
    /// older root still reaches records that the newer one has freed.
    pub async fn make_roots_agree(&self) -> Result<(), Fault> {
        self.volume.flush().await?;
        if !self.roots_agree.replace(true) {
            let root = self.root.borrow().clone();
            anchor::repair_root(&self.volume, &root).await?;
        }
        Ok(())
    }

    /// Disowns whatever lies in the ring after `end`, by giving the blocks from there on a new nonce.
    pub async fn resume_log_at(&self, end: LogMark, nonce: u64) -> Result<(), Fault> {
        let tag = ((self.root().generation.get() + 1) as u32).max(1).into();
        self.change_root(|it| (it.ipl_start, it.ipl_nonce, it.ipl_tag) = (end, nonce.into(), tag))
            .await
    }

    pub async fn write_standing(&self, standing: Standing) -> Result<(), Fault> {
        self.change_root(|root| root.standing = standing).await
    }

    /// Moves or resizes the log, which must be empty. Returns false if the pool has no such room.
    pub async fn move_log(&self, records: u64, file: Option<LogFile>) -> Result<bool, Fault> {
        let mut root = self.root.borrow().clone();
        let in_pool = if file.is_none() { records } else { 0 };
        // A log that grows must leave the pool what it needs to drain and to take a put again.
        let growth = in_pool.saturating_sub(self.log_pool_records());
        let reserve = POOL_BYTES_MIN / RECORD_BYTES as u64
            + self.indexes.records(Term::Long)
            + self.qccrs.pool_reserve();
        if growth > 0 && !self.pool.ensure_free(growth + reserve) {
            return Ok(false);
        }
        let Some(extent) = self.pool.reallocate(root.log_extent(), in_pool).await else {
            return Ok(false);
        };
        (root.log_first_ordinal, root.log_records) = (extent.start.into(), records.into());
        (root.log_file_id, root.log_is_zeroed) = (file.as_ref().map_or(0, |it| it.id).into(), 0);
        self.log_file.replace(file);
        self.publish_root(root, Filing::new(self)).await.map(|_| true)
    }

    /// How much of the pool the log takes.
    pub fn log_pool_records(&self) -> u64 {
        let extent = self.root().log_extent();
        extent.end - extent.start
    }

    pub async fn note_log_zeroed(&self) -> Result<(), Fault> {
        self.change_root(|root| root.log_is_zeroed = 1).await
    }

    /// Makes everything filed part of the root. The caller then passes the result to
    /// [`Store::retire`], in the turn in which it stops using the old indexes.
    pub async fn publish(&self, mut filing: Filing<'_>, cut: Cut) -> Result<Freed, Fault> {
        let mut root = self.root.borrow().clone();
        assert!(root.cut.position <= cut.log.position);
        root.cut = cut.log;
        if cut.starts_history {
            root.history_start = cut.log.position;
        }
        (root.next_object, root.next_stamp) = (cut.next_object.into(), cut.next_stamp.into());
        let rewritten = self.write_qccrs(&mut filing, &mut root).await?;
        let mut freed = self.publish_root(root, filing).await?;
        self.finish_qccrs(rewritten, cut.expected_bytes);
        freed.extents.extend(self.take_unadopted(&cut.logged_records));
        Ok(freed)
    }

    async fn publish_root(
        &self,
        mut root: Box<Root>,
        mut filing: Filing<'_>,
    ) -> Result<Freed, Fault> {
        self.pool.write_directory(&mut filing.writes, &mut root).await?;
        root.index_records = self.indexes.records(Term::Long).into();
        let freed = filing.finish().await?;
        self.volume.flush().await?;
        self.replace_root(root).await?;
        self.pool.trim_directory_cache();
        Ok(freed)
    }

    async fn change_root(&self, change: impl FnOnce(&mut Root)) -> Result<(), Fault> {
        let mut root = self.root.borrow().clone();
        change(&mut root);
        self.replace_root(root).await
    }

    async fn replace_root(&self, mut root: Box<Root>) -> Result<(), Fault> {
        assert!(self.roots_agree.get());
        root.generation += 1;
        self.stamp_log_file(&root).await?;
        anchor::write_roots(&self.volume, &mut root).await?;
        let (generation, former) = (root.generation, self.root.replace(root));
        assert_eq!(former.generation + 1, generation, "two ECBs have written roots at once");
        Ok(())
    }

    /// Lets freed records be used again, once the reads that are under way have ended.
    pub fn retire(&self, Freed { extents, reached_by_generation }: Freed) {
        let is_past = reached_by_generation < Some(self.root().generation.get());
        assert!(is_past, "records would be used again before both roots are past them");
        extents.iter().for_each(|extent| self.indexes.forget(extent.start));
        self.pool.retire(extents);
    }
}

/// Pool records that no new index points to.
#[must_use]
#[derive(Default)]
pub struct Freed {
    extents: alloc::vec::Vec<Extent>,
    /// If some are long-term records, the root that was in force when they were freed.
    reached_by_generation: Option<u64>,
}

pub fn heap_frames(count: usize) -> alloc::vec::Vec<Frame> {
    (0..count).map(|_| Frame::on_heap()).collect()
}
