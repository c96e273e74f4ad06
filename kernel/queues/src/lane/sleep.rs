//! A lane's side of sleep: whether it can, and the few numbers from which it is made again.
//!
//! What is not packed here is lost. That is only ever a cache, as [`Lane::readiness`] sees to.

use alloc::vec::Vec;

use highbar_runtime::ecb::{Instant, WallTime};
use highbar_store::Volume;
use highbar_store::layout::geometry::Term;
use highbar_store::layout::qccr::{BackoutSpan, LaneAnchor};
use highbar_store::layout::{LaneKey, ObjectId};

use super::Lane;
use super::expiry::Expiries;
use super::offers::Offers;
use super::reader::Reader;
use crate::packing::Series;

/// With more stretches of leases, and backed-out messages, it stays awake. So waking is always quick.
const READER_ITEMS_MAX: usize = 64;

/// The worst of several is the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Ready,
    /// The log, a checkpoint or a sweep to the pool will make it ready.
    AfterFiling,
    /// It is not worth waiting for.
    Busy,
}

/// Packs what lanes have beside their anchors, or unpacks it, for one after another.
#[derive(Default)]
pub struct LaneSeries {
    offers: Series<{ Offers::WORDS }>,
    rest: Series<3>,
}

impl LaneSeries {
    pub fn pack(&mut self, lane: &Lane, out: &mut Vec<u8>) {
        self.offers.pack(lane.offers.to_words(), out);
        let first_put = lane.known_first_put().flatten().map_or(0, |time| time.millis() + 1);
        let [due, pass] = lane.expiries.to_words();
        self.rest.pack([due, pass, first_put], out);
        lane.reader.pack(out);
    }

    /// The lane has just been made from its anchor.
    pub fn unpack(&mut self, lane: &mut Lane, bytes: &mut &[u8]) {
        // Whatever is below its floor, checkpoints had freed all that they could.
        lane.index.unpruned = false;
        lane.offers = Offers::from_words(lane.offers.logged_end, self.offers.unpack(bytes));
        let [due, pass, first_put] = self.rest.unpack(bytes);
        lane.expiries = Expiries::from_words([due, pass]);
        lane.first_put =
            first_put.checked_sub(1).map(|ms| (lane.gone(), WallTime::from_millis(ms)));
        lane.reader = Reader::unpack(bytes);
    }
}

impl Lane {
    /// `backouts` may have other lanes' too.
    pub fn restore(
        queue: ObjectId,
        anchor: &LaneAnchor,
        backouts: &[BackoutSpan],
        volume: &Volume,
    ) -> Self {
        let key = LaneKey { queue, lane: anchor.lane() };
        let mut lane = Self::from_anchor(key, volume.origin(Term::of(key.lane)), anchor);
        for backout in backouts.iter().filter(|backout| backout.lane == anchor.lane) {
            let numbers = backout.span.numbers(backout.first.get()).unwrap_or_default();
            lane.raise_backout_counts(numbers, backout.span.amount.get());
        }
        lane
    }

    /// Pages that are in the pool do not keep it awake.
    pub fn readiness(&self, now: Instant) -> Readiness {
        if self.swbs.in_use > 0
            || !self.quarantined.is_empty()
            || self.reader.items() > READER_ITEMS_MAX
            || self.pages.are_awaited(now)
            || self.finds.as_ref().is_some_and(|finds| now < finds.spared_until)
        {
            return Readiness::Busy;
        }
        let is_filed = self.next_number == self.end
            && self.pages.are_all_filed()
            && !self.index.is_being_filed()
            && !self.load().has_garbage();
        if is_filed { Readiness::Ready } else { Readiness::AfterFiling }
    }
}
