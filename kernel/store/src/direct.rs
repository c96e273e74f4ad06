//! Runs that are filed before they are committed, and that the log points to in place of a copy.
//!
//! | Its records are      | From                                | Until                          |
//! |----------------------|-------------------------------------|--------------------------------|
//! | busy                 | the write, or replay's first sight  | the log record is applied      |
//! | logged               | then                                | a cut passes the log record    |
//! | owned by the root    | then, if the run still has messages | it is freed like any other run |

use alloc::vec::Vec;

use highbar_hal::{FRAMES_PER_REQUEST_MAX, Frame, SharedFrames};
use highbar_runtime::ecb::DiskIo;

use super::index::entry_for_run;
use super::{Fault, Store};
use crate::layout::geometry::{Extent, FileAddress, Term};
use crate::layout::index::{IndexEntry, RUN_MESSAGES_MAX, RUN_PAGES_MAX};
use crate::layout::page::Page;
use crate::layout::{Flaw, ensure};
use crate::memory::RangeSet;

pub struct DirectRun {
    pub entry: IndexEntry,
    pub pages: Vec<Frame>,
}

/// Pages on their way to the pool.
pub struct DirectWrite {
    pages: SharedFrames,
    entries: Vec<IndexEntry>,
    writes: Vec<DiskIo>,
}

impl Store {
    /// Takes sealed pages, lane after lane. The pool must have room.
    pub async fn start_direct(&self, pages: Vec<Frame>) -> Result<DirectWrite, Fault> {
        assert!(self.roots_agree.get(), "the older root may reach records that count as free");
        let pages = SharedFrames::from(pages);
        let (mut entries, mut writes, mut next) = (Vec::new(), Vec::new(), 0);
        while next < pages.len() {
            let wanted = (pages.len() - next).min(FRAMES_PER_REQUEST_MAX);
            // The root does not own them until a checkpoint adopts them.
            let extent = self.pool.allocate(Term::Short, wanted as u64).await?;
            let written = pages.slice(next..next + (extent.end - extent.start) as usize);
            next += written.len();
            let (mut rest, mut ordinal) = (&written[..], extent.start);
            while let Some(run) = rest.split_off(..run_length(rest)).filter(|run| !run.is_empty()) {
                entries.push(entry_for_run(run, FileAddress::new(Term::Long, ordinal)));
                ordinal += run.len() as u64;
            }
            let record = self.volume.geometry.pool_record(extent.start);
            writes.push(self.volume.start_durable_write(record, written)?);
        }
        Ok(DirectWrite { pages, entries, writes })
    }

    /// Returns once they are all flushed.
    pub async fn finish_direct(&self, write: DirectWrite) -> Result<Vec<DirectRun>, Fault> {
        let DirectWrite { pages, entries, writes } = write;
        for write in writes {
            self.volume.finish_durable_write(write).await?;
        }
        let mut pages = pages.into_frames().expect("the device is done with them").into_iter();
        let run = |entry: IndexEntry| {
            let pages = pages.by_ref().take(entry.record_count.get().into()).collect();
            DirectRun { entry, pages }
        };
        Ok(entries.into_iter().map(run).collect())
    }

    /// Keeps replay's checkpoints off a run that the log points to.
    pub async fn reserve_direct(&self, run: &IndexEntry) -> Result<(), Flaw> {
        let reserved = self.pool.reserve(run.address.extent(run.record_count.get().into())).await;
        ensure(reserved, Flaw::Malformed("a run beyond the end of the volume"))
    }

    /// Call when the log record that points to it is applied.
    pub fn note_logged(&self, run: &IndexEntry) {
        run.extents().for_each(|extent| self.logged_records.borrow_mut().insert(extent));
    }

    pub fn logged_records(&self) -> RangeSet {
        self.logged_records.borrow().clone()
    }

    pub fn has_logged_records(&self) -> bool {
        !self.logged_records.borrow().is_empty()
    }

    /// Gives a run to the next root.
    pub(super) async fn adopt(&self, extent: Extent) {
        self.logged_records.borrow_mut().remove(extent.clone());
        self.pool.assign(extent, true).await;
    }

    /// Those of `passed` whose messages were all gone before a checkpoint came to them.
    pub(super) fn take_unadopted(&self, passed: &RangeSet) -> Vec<Extent> {
        let logged = &mut *self.logged_records.borrow_mut();
        let mut unadopted = Vec::new();
        for extent in passed.overlapping(&(0..u64::MAX)) {
            let within = |part: Extent| part.start.max(extent.start)..part.end.min(extent.end);
            unadopted.extend(logged.overlapping(&extent).map(within));
            logged.remove(extent);
        }
        unadopted
    }
}

/// How many of these pages can share an index entry with the first.
fn run_length(pages: &[Frame]) -> usize {
    let Some(first) = pages.first().map(|page| Page(page)) else { return 0 };
    let lane = |page: Page<'_>| (page.header().queue, page.header().lane);
    let belongs = |page: &Page<'_>| {
        lane(*page) == lane(first)
            && page.end().next_start() - first.start().number <= RUN_MESSAGES_MAX
    };
    pages.iter().take(RUN_PAGES_MAX).map(|page| Page(page)).take_while(belongs).count()
}
