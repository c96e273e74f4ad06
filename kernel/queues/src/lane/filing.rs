//! A lane's side of a checkpoint or a sweep to the pool.

use alloc::rc::Rc;
use alloc::vec::Vec;

use highbar_store::layout::log::Span;
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::qccr::{BACKOUT_SPANS_MAX, BackoutSpan, LaneAnchor};
use highbar_store::layout::{COUNT_MAX, LaneKey, Position};
use highbar_store::memory::RangeSet;
use highbar_store::{Filed, LaneChanges, Tree};
use zerocopy::FromZeros;

use super::Lane;
use crate::offers::Offers;

impl Lane {
    pub fn from_anchor(key: LaneKey, origin: u64, anchor: &LaneAnchor) -> Self {
        let (end, floor) = (anchor.end.get(), anchor.floor.get());
        // The index tells only whether all of them expire. Looking would cost every restart a read.
        let may_expire =
            anchor.index().is_some_and(|index| index.latest_expiry_ms != MessageHeader::NEVER);
        Self {
            may_expire,
            offers: Offers::logged_to(anchor.offered_end()),
            expiry_check_ms: if may_expire { 0 } else { u64::MAX },
            floor,
            end,
            next_number: end,
            depth: anchor.depth.get(),
            body_bytes: anchor.body_bytes.get(),
            index: anchor.index(),
            pool_records: anchor.pool_records.get(),
            filed_end: Position::start_of(end),
            cut_end: Position::start_of(end),
            unpruned: anchor.index().is_some_and(|index| index.numbers().start < floor),
            ..Self::new(key, origin)
        }
    }

    /// As of now, except for the index and its size, which are as last filed.
    pub fn anchor(&self) -> LaneAnchor {
        let [_, offered @ ..] = self.offers.logged_end.min(COUNT_MAX - 1).to_be_bytes();
        LaneAnchor {
            lane: self.key.lane.byte(),
            offered,
            end: self.end.into(),
            floor: self.floor.into(),
            depth: self.depth.into(),
            body_bytes: self.body_bytes.into(),
            pool_records: self.pool_records.into(),
            index: self.index.unwrap_or_else(FromZeros::new_zeroed),
        }
    }

    /// Adds this lane's backout counts, from the head, for as long as a QCCR has room.
    pub fn add_backout_spans(&self, spans: &mut Vec<BackoutSpan>) {
        let lane = self.key.lane.byte();
        for (&number, &count) in &self.backout_counts {
            let full = spans.len() == BACKOUT_SPANS_MAX;
            match spans.last_mut() {
                Some(last)
                    if last.lane == lane
                        && last.span.extends(last.first.get(), number)
                        && last.span.amount == u64::from(count) =>
                {
                    last.span.count += 1;
                }
                _ if full => return,
                _ => {
                    let span = Span { count: 1.into(), amount: u64::from(count).into() };
                    spans.push(BackoutSpan { first: number.into(), span, lane, reserved: [0; _] });
                }
            }
        }
    }

    pub fn is_being_filed(&self) -> bool {
        self.filing.is_some()
    }

    pub fn has_nothing_filed(&self) -> bool {
        self.index.is_none() && self.filing.is_none()
    }

    /// Fixes what the next index will hold: the removals so far, and about `entries` of the
    /// oldest unfiled pages. Puts and gets go on while it is written.
    pub fn begin_filing(&mut self, queue_name: Rc<str>, entries: usize) -> LaneChanges {
        assert!(self.filing.is_none());
        assert_eq!(self.cut_end, self.filed_end);
        if self.reaches_last_run(entries) {
            self.close_page();
        }
        let (mut runs, mut taken) = (Vec::new(), 0);
        for (_, run) in self.runs.range_mut(self.filed_end..) {
            if taken >= entries {
                break;
            }
            taken += run.entries();
            self.cut_end = run.end;
            run.seal_pages(self.origin);
            runs.push(run.image());
        }
        self.withdraw_claimed_from_index();
        let removals = Rc::new(core::mem::take(&mut self.removals));
        self.filing = Some(removals.clone());
        (self.unpruned, self.has_been_read) = (false, false);
        let tree = Tree { key: self.key, queue_name };
        LaneChanges { tree, index: self.index, floor: self.floor, removals, runs, packed: None }
    }

    fn reaches_last_run(&self, entries: usize) -> bool {
        let last_entries = self.runs.last_key_value().map_or(0, |(_, run)| run.entries());
        entries > self.unfiled_entries.saturating_sub(last_entries)
    }

    pub fn finish_filing(&mut self, filed: &Filed) {
        assert!(self.filing.take().is_some());
        let now_filed = self.runs.range(self.filed_end..self.cut_end);
        self.unfiled_entries -= now_filed.map(|(_, run)| run.entries()).sum::<usize>();
        self.forget_direct_runs();
        self.filed_end = self.cut_end;
        self.index = filed.index;
        // Messages from SWBs may have filled them.
        self.gaps = RangeSet::default();
        self.finish_sweep_below();
        self.pool_records = self.pool_records.saturating_add_signed(filed.records_change);
        self.unpruned = (self.unpruned || filed.unpruned) && self.index.is_some();
    }
}
