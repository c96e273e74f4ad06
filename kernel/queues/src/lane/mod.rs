//! The messages of one queue, priority and persistence, numbered densely in order of commit.
//!
//! Its messages are in MQM ([`Pages`]), in SWBs ([`SwbMessages`]) or in the pool ([`Index`]), and
//! [`Reader`] has its getters' state. None of those parts knows the lane. A swept message has no
//! structure of its own in memory.

mod age;
mod by_id;
mod compaction;
mod delivery;
mod expiry;
mod filing;
mod finds;
mod index;
mod kept;
mod offers;
mod packer;
mod pages;
mod reader;
mod recent_ids;
mod residence;
mod run;
mod sleep;
mod swb_messages;
#[cfg(test)]
mod tests;
mod waiting;
mod writer;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_runtime::ecb::WallTime;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::log::FiledPuts;
use highbar_store::layout::page::MessageHeader;
use highbar_store::layout::qccr::LaneAnchor;
use highbar_store::layout::{LaneKey, Position};
use highbar_store::memory::{RangeSet, SwbPool};
use zerocopy::FromZeros;

use self::expiry::Expiries;
use self::finds::Finds;
use self::index::Index;
use self::offers::Offers;
use self::pages::Pages;
use self::reader::Reader;
use self::recent_ids::RecentIds;
use self::swb_messages::{SwbMessage, SwbMessages};
use self::writer::PageWriter;
use crate::totals::running_total;
pub use delivery::{Next, Part};
pub use expiry::Expired;
pub use finds::Need;
pub use kept::KeptLanes;
pub use packer::DirectPacker;
pub use recent_ids::RECENT_IDS_MAX;
pub use sleep::{LaneSeries, Readiness};
pub use swb_messages::swbs_for;
pub use waiting::{Appointment, Stretch};

pub struct Lane {
    /// Every message below this has been cleared.
    floor: u64,
    end: u64,
    /// Ahead of `end` by the puts that are being logged.
    pub next_number: u64,
    /// The last batch that had a put for this lane.
    pub last_batch: u64,
    depth: u64,
    body_bytes: u64,
    pub pages: Pages,
    pub swbs: SwbMessages,
    pub index: Index,
    /// Messages in damaged records. They stay on the volume, for salvage or repair.
    quarantined: RangeSet,
    pub reader: Reader,
    pub offers: Offers,
    pub expiries: Expiries,
    recent_ids: Option<Box<RecentIds>>,
    finds: Option<Box<Finds>>,
    /// When its first message was put, and how many had gone before that one.
    first_put: Option<(u64, WallTime)>,
}

/// Where messages are now. The three add up to the depth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// In memory, and not in the pool. All of a 31-bit queue's that are in SWBs count here.
    pub resident: u64,
    /// In memory and in the pool, so that a sweep can drop them with no I/O.
    pub checkpointed: u64,
    /// Only in the pool.
    pub swept: u64,
}

/// What a lane adds to the work of the next checkpoint or sweep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub unfiled_persistent_entries: usize,
    pub unfiled_nonpersistent_entries: usize,
    pub unfiled_lanes: usize,
    /// A clean stop lists each that has been used.
    pub nonpersistent_lanes: usize,
    /// With the bounds on expiries, which wait for a filing in the same way.
    pub removal_ranges: usize,
    pub unpruned_lanes: usize,
    pub swbs: usize,
    /// The most pool records that one copy of the messages in those can take.
    pub swb_pages: usize,
    pub recent_ids: usize,
}

running_total!(Load:
    unfiled_persistent_entries, unfiled_nonpersistent_entries, unfiled_lanes, nonpersistent_lanes,
    removal_ranges, unpruned_lanes, swbs, swb_pages, recent_ids
);

impl Load {
    /// Whether a checkpoint would give pool records back.
    pub fn has_garbage(&self) -> bool {
        self.removal_ranges + self.unpruned_lanes > 0
    }
}

impl Lane {
    pub fn new(key: LaneKey, origin: u64) -> Self {
        Self::from_anchor(key, origin, &LaneAnchor::new_zeroed())
    }

    pub fn from_anchor(key: LaneKey, origin: u64, anchor: &LaneAnchor) -> Self {
        let end = anchor.end.get();
        let earliest_expiry = anchor.index().map_or(WallTime::NEVER, |it| it.earliest_expiry());
        Self {
            floor: anchor.floor.get(),
            end,
            next_number: end,
            last_batch: 0,
            depth: anchor.depth.get(),
            body_bytes: anchor.body_bytes.get(),
            pages: Pages::new(PageWriter::new(key, origin, 0), Position::start_of(end)),
            swbs: SwbMessages::default(),
            index: Index::from_anchor(anchor),
            quarantined: RangeSet::default(),
            reader: Reader::default(),
            offers: Offers::logged_to(anchor.offered_end()),
            expiries: Expiries::due_at(earliest_expiry),
            recent_ids: None,
            finds: None,
            first_put: None,
        }
    }

    pub fn key(&self) -> LaneKey {
        self.pages.writer.key
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Leased messages count; damaged ones do not.
    pub fn depth(&self) -> u64 {
        self.depth - self.damaged_messages()
    }

    /// With the puts that are being logged.
    pub fn depth_to_come(&self) -> u64 {
        self.depth() + self.next_number - self.end
    }

    pub fn damaged_messages(&self) -> u64 {
        self.quarantined.count().min(self.depth)
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    /// Adds to `sum`. It visits each run in memory, so it is for displays and not for every put.
    pub fn count_into(&self, sum: &mut Census) {
        let [resident, checkpointed] = self.pages.message_counts();
        // Damaged messages are in their runs, but not in the depth.
        let resident = (resident + self.swbs.message_count()).min(self.depth());
        let checkpointed = checkpointed.min(self.depth() - resident);
        sum.resident += resident;
        sum.checkpointed += checkpointed;
        sum.swept += self.depth() - resident - checkpointed;
    }

    pub fn load(&self) -> Load {
        let unfiled_entries = self.pages.unfiled_entries();
        let persistent_entries = if self.key().lane.is_persistent() { unfiled_entries } else { 0 };
        Load {
            unfiled_persistent_entries: persistent_entries,
            unfiled_nonpersistent_entries: unfiled_entries - persistent_entries,
            unfiled_lanes: usize::from(unfiled_entries + self.swbs.in_use > 0),
            nonpersistent_lanes: usize::from(self.end > 0 && !self.key().lane.is_persistent()),
            removal_ranges: self.index.removals.range_count() + self.index.expiry_bounds.count(),
            unpruned_lanes: usize::from(self.index.unpruned),
            swbs: self.swbs.in_use,
            swb_pages: self.swbs.pages(),
            recent_ids: self.recent_ids.as_ref().map_or(0, |recent| recent.count),
        }
    }

    /// Takes at most one entry more than the message's size in whole pages.
    pub fn append<'a>(
        &mut self,
        header: &MessageHeader,
        body: impl Iterator<Item = &'a [u8]>,
        new_frame: impl FnMut() -> Frame,
    ) {
        self.pages.append((self.end, header), body, new_frame);
        self.count_appended(header);
    }

    /// Once a message has gone to MQM for want of SWBs, those after it follow until its page is
    /// sealed. Going to and fro would take a page each time, which is more than was promised.
    pub fn can_append_to_swbs(&self) -> bool {
        !self.pages.writer.is_open
    }

    pub fn append_to_swbs<'a>(
        &mut self,
        header: &MessageHeader,
        body: impl Iterator<Item = &'a [u8]>,
        swbs: &SwbPool,
    ) {
        assert!(self.can_append_to_swbs());
        self.swbs.insert(self.end, SwbMessage::new(*header, body, swbs));
        self.count_appended(header);
    }

    pub fn append_filed(
        &mut self,
        messages: u64,
        puts: &FiledPuts,
        runs: impl Iterator<Item = (IndexEntry, Option<Vec<Frame>>)>,
    ) {
        self.pages.append_filed(runs);
        self.count_many(messages, puts.body_bytes.get(), puts.earliest_expiry_ms.into());
    }

    /// For a resync, which leaves out messages that have gone.
    pub fn skip_to(&mut self, number: u64) {
        if number > self.end {
            self.pages.close_page();
            (self.end, self.next_number) = (number, number);
        }
    }

    /// For a resync, which removes messages without knowing whether they were still here.
    pub fn recount(&mut self, depth: u64, body_bytes: u64) {
        (self.depth, self.body_bytes) = (depth, body_bytes);
    }

    fn count_appended(&mut self, header: &MessageHeader) {
        if self.depth == 0 {
            self.first_put = Some((self.end, header.put_time()));
        }
        self.count_many(1, header.body_bytes.get().into(), header.expiry());
    }

    fn count_many(&mut self, messages: u64, body_bytes: u64, earliest_expiry: WallTime) {
        self.expiries.note(earliest_expiry);
        self.end += messages;
        self.next_number = self.next_number.max(self.end);
        self.depth += messages;
        self.body_bytes += body_bytes;
    }

    /// Those of `numbers` that have been put and not cleared.
    fn existing(&self, numbers: Range<u64>) -> Range<u64> {
        numbers.start.max(self.floor)..numbers.end.min(self.end)
    }

    /// The counts saturate, since a resync and a log may name messages that have gone already.
    /// Our own gets cannot: see [`Reader::lease`].
    pub fn remove(&mut self, numbers: Range<u64>, body_bytes: u64) {
        let numbers = self.existing(numbers);
        if numbers.is_empty() {
            return;
        }
        self.depth = self.depth.saturating_sub(numbers.end - numbers.start);
        self.body_bytes =
            if self.depth == 0 { 0 } else { self.body_bytes.saturating_sub(body_bytes) };
        self.index.removals.insert(numbers.start..numbers.end.min(self.pages.cut_end.next_start()));
        self.reader.remove(&numbers);
        self.swbs.remove(&numbers);
        self.pages.remove(&numbers, self.end);
        self.finds.iter_mut().for_each(|finds| finds.remove(&numbers));
        self.recent_ids.take_if(|_| self.depth == 0);
        self.quarantined.remove(numbers);
    }

    /// Detaches every message at once. Later checkpoints free their records.
    pub fn clear(&mut self) {
        (self.floor, self.depth, self.body_bytes) = (self.end, 0, 0);
        self.pages.clear();
        self.swbs.clear();
        self.index.clear();
        self.finds.iter_mut().for_each(|finds| finds.remove(&(0..u64::MAX)));
        self.recent_ids = None;
        self.quarantined = RangeSet::default();
        self.reader.forget_backouts(0..u64::MAX);
    }

    pub fn raise_backout_counts(&mut self, numbers: Range<u64>, count: u64) {
        self.existing(numbers).for_each(|number| self.reader.raise_backout_count(number, count));
    }
}
