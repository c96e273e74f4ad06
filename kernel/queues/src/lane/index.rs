//! A lane's index in the pool, and the removals that it does not show yet.

use alloc::rc::Rc;
use core::ops::Range;

use highbar_runtime::ecb::WallTime;
use highbar_store::layout::Position;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::memory::RangeSet;
use highbar_store::{ExpiryBounds, Filed};

const GAPS_MAX: usize = 1024;

#[derive(Default)]
pub struct Index {
    pub root: Option<IndexEntry>,
    pub pool_records: u64,
    /// Of messages before the last cut, since that cut.
    pub removals: RangeSet,
    /// The removals that a filing is now merging into it.
    filing: Option<Rc<RangeSet>>,
    /// What passes have learnt since the last cut, and what a filing is now writing into it.
    pub expiry_bounds: ExpiryBounds,
    filing_bounds: ExpiryBounds,
    /// It may hold runs below the lane's floor, or its ID index needs a filing.
    pub unpruned: bool,
    /// Those that unsweep has come across. Only a cache.
    pub gaps: RangeSet,
}

impl Index {
    pub fn from_anchor(anchor: &LaneAnchor) -> Self {
        let (root, pool_records) = (anchor.index(), anchor.pool_records.get());
        let unpruned = root.is_some_and(|root| {
            root.numbers().start < anchor.floor.get() || root.ids().is_behind != 0
        });
        Self { root, pool_records, unpruned, ..Self::default() }
    }

    pub fn reaches(&self, position: Position) -> bool {
        self.root.is_some_and(|root| position < root.end.get())
    }

    pub fn is_being_filed(&self) -> bool {
        self.filing.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.root.is_none() && self.filing.is_none()
    }

    /// With these, its removed bits are exact.
    pub fn unfiled_removals(&self) -> impl Iterator<Item = &RangeSet> + Clone {
        [&self.removals].into_iter().chain(self.filing.as_deref())
    }

    pub fn earliest_expiry_under(&self, entry: &IndexEntry) -> WallTime {
        self.expiry_bounds.earliest_under(entry).max(self.filing_bounds.earliest_under(entry))
    }

    pub fn note_gap(&mut self, numbers: Range<u64>) {
        if self.gaps.range_count() >= GAPS_MAX {
            self.gaps = RangeSet::default();
        }
        self.gaps.insert(numbers);
    }

    pub fn clear(&mut self) {
        (self.removals, self.expiry_bounds, self.gaps) = Default::default();
        self.unpruned = !self.is_empty();
    }

    /// Returns the removals and the bounds so far.
    pub fn begin_filing(&mut self) -> (Rc<RangeSet>, ExpiryBounds) {
        assert!(self.filing.is_none());
        self.unpruned = false;
        self.filing_bounds = core::mem::take(&mut self.expiry_bounds);
        let removals = self.filing.insert(Rc::new(core::mem::take(&mut self.removals)));
        (removals.clone(), self.filing_bounds.clone())
    }

    /// A filing that merges no removals.
    pub fn begin_compaction(&mut self) -> Rc<RangeSet> {
        assert!(self.filing.is_none());
        self.filing.insert(Rc::default()).clone()
    }

    pub fn finish_filing(&mut self, filed: &Filed) {
        assert!(self.filing.take().is_some());
        self.filing_bounds = ExpiryBounds::default();
        // Messages from SWBs may have filled the gaps.
        (self.root, self.gaps) = (filed.index, RangeSet::default());
        self.pool_records = self.pool_records.saturating_add_signed(filed.records_change);
        self.unpruned = (self.unpruned || filed.unpruned) && self.root.is_some();
    }
}
