//! The messages of one queue, priority and persistence, numbered densely in order of commit.
//!
//! ```text
//!   floor            filed_end          cut_end            end
//!     | in the index     | being filed      | only in MQM     |
//! ```
//!
//! Invariants:
//! - Runs after `filed_end` are resident until they are spent, except that replay does not read
//!   those that were filed directly. Earlier ones may be swept.
//! - A resident run's removed bits are exact. The index's are exact with `removals` and `filing`.
//! - A message that `below` claims is there or nowhere, whatever the index says.
//! - A swept message has no structure of its own in memory.

mod below;
mod census;
mod delivery;
mod direct;
mod filing;
mod packer;
mod residence;
mod run;

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::Frame;
use highbar_store::layout::index::IndexEntry;
use highbar_store::layout::page::{MESSAGE_HEADER_BYTES, MessageHeader};
use highbar_store::layout::{LaneKey, Position};
use highbar_store::memory::RangeSet;
use zerocopy::IntoBytes;

pub use below::swbs_for;
pub use census::Census;
pub use delivery::{Next, Part};
pub use direct::DirectPacker;
use run::Run;

use super::offers::Offers;

/// Bounds the checksums that one lane can leave for a checkpoint's cut.
const UNSEALED_ENTRIES_MAX: usize = 2048;

pub struct Lane {
    key: LaneKey,
    origin: u64,
    /// For new pages. It is 0 except in a [`DirectPacker`].
    ipl_tag: u32,
    /// Every message below this has been cleared.
    floor: u64,
    end: u64,
    /// Ahead of `end` by the puts that are being logged.
    pub next_number: u64,
    /// The last batch that had a put for this lane.
    pub last_batch: u64,
    depth: u64,
    body_bytes: u64,

    runs: BTreeMap<Position, Run>,
    /// Whether the last run's last page can still be written.
    open: bool,
    /// Whether a message has been removed since its last filing began.
    has_been_read: bool,
    resident_entries: usize,
    unfiled_entries: usize,
    below: below::Below,
    /// What a sweep of SWBs is now filing.
    leaving_below: Vec<Range<u64>>,

    index: Option<IndexEntry>,
    pool_records: u64,
    filed_end: Position,
    cut_end: Position,
    /// Of messages before `cut_end`, since the last cut.
    removals: RangeSet,
    /// The removals that a filing is now merging into the index.
    filing: Option<Rc<RangeSet>>,
    /// The index may hold runs below the floor.
    unpruned: bool,

    /// What a getter need not look at: leased messages, and removed ones behind `frontier`.
    passed: RangeSet,
    frontier: u64,
    /// Gaps in the index that unsweep has come across. Only a cache.
    gaps: RangeSet,
    /// Messages in damaged records. They stay on the volume, for salvage or repair.
    quarantined: RangeSet,
    backout_counts: BTreeMap<u64, u32>,
    pub offers: Offers,
    /// Where the last get or read was. The sweeper spares what follows.
    reader_at: Position,
    /// Set while the lane waits for an unsweep ECB to read ahead.
    pub read_ahead_asked: bool,
    /// Whether any message in it may have an expiry.
    may_expire: bool,
    /// When its head may next have expired, by the wall clock.
    pub expiry_check_ms: u64,
}

/// What a lane adds to the work of the next checkpoint or sweep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub unfiled_persistent_entries: usize,
    pub unfiled_nonpersistent_entries: usize,
    pub unfiled_lanes: usize,
    /// A clean stop lists each that has been used.
    pub nonpersistent_lanes: usize,
    pub removal_ranges: usize,
    pub unpruned_lanes: usize,
    pub swbs: usize,
    /// The most pool records that one copy of the messages in those can take.
    pub swb_pages: usize,
}

impl Load {
    pub fn replace(&mut self, old: Self, new: Self) {
        let adjust = |field: fn(&Self) -> usize| field(self) + field(&new) - field(&old);
        *self = Self {
            unfiled_persistent_entries: adjust(|load| load.unfiled_persistent_entries),
            unfiled_nonpersistent_entries: adjust(|load| load.unfiled_nonpersistent_entries),
            unfiled_lanes: adjust(|load| load.unfiled_lanes),
            nonpersistent_lanes: adjust(|load| load.nonpersistent_lanes),
            removal_ranges: adjust(|load| load.removal_ranges),
            unpruned_lanes: adjust(|load| load.unpruned_lanes),
            swbs: adjust(|load| load.swbs),
            swb_pages: adjust(|load| load.swb_pages),
        };
    }

    /// Whether a checkpoint would give pool records back.
    pub fn has_garbage(&self) -> bool {
        self.removal_ranges + self.unpruned_lanes > 0
    }
}

impl Lane {
    pub fn new(key: LaneKey, origin: u64) -> Self {
        Self {
            key,
            origin,
            ipl_tag: 0,
            floor: 0,
            end: 0,
            next_number: 0,
            last_batch: 0,
            depth: 0,
            body_bytes: 0,
            runs: BTreeMap::new(),
            open: false,
            has_been_read: false,
            resident_entries: 0,
            unfiled_entries: 0,
            below: below::Below::default(),
            leaving_below: Vec::new(),
            index: None,
            pool_records: 0,
            filed_end: Position::default(),
            cut_end: Position::default(),
            removals: RangeSet::default(),
            filing: None,
            unpruned: false,
            passed: RangeSet::default(),
            frontier: 0,
            gaps: RangeSet::default(),
            quarantined: RangeSet::default(),
            backout_counts: BTreeMap::new(),
            offers: Offers::default(),
            reader_at: Position::default(),
            read_ahead_asked: false,
            may_expire: false,
            expiry_check_ms: u64::MAX,
        }
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Leased messages count; damaged ones do not.
    pub fn depth(&self) -> u64 {
        self.depth - self.damaged_messages()
    }

    pub fn damaged_messages(&self) -> u64 {
        self.quarantined.count().min(self.depth)
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes
    }

    pub fn pool_records(&self) -> u64 {
        self.pool_records
    }

    pub fn resident_entries(&self) -> usize {
        self.resident_entries
    }

    pub fn has_unfiled_pages(&self) -> bool {
        self.unfiled_entries > 0
    }

    pub fn load(&self) -> Load {
        let persistent_entries =
            if self.key.lane.is_persistent() { self.unfiled_entries } else { 0 };
        Load {
            unfiled_persistent_entries: persistent_entries,
            unfiled_nonpersistent_entries: self.unfiled_entries - persistent_entries,
            unfiled_lanes: usize::from(self.unfiled_entries + self.below.swbs > 0),
            nonpersistent_lanes: usize::from(self.end > 0 && !self.key.lane.is_persistent()),
            removal_ranges: self.removals.range_count(),
            unpruned_lanes: usize::from(self.unpruned),
            swbs: self.below.swbs,
            swb_pages: self.below.pages(),
        }
    }

    /// Takes at most one entry more than the message's size in whole pages.
    pub fn append<'a>(
        &mut self,
        header: &MessageHeader,
        body: impl Iterator<Item = &'a [u8]>,
        mut new_frame: impl FnMut() -> Frame,
    ) {
        let mut position = Position::start_of(self.end);
        self.run_with_room(MESSAGE_HEADER_BYTES, position, &mut new_frame)
            .write(header, header.as_bytes());
        position.offset += MESSAGE_HEADER_BYTES as u32;
        for mut bytes in body {
            while !bytes.is_empty() {
                let run = self.run_with_room(1, position, &mut new_frame);
                let (part, rest) = bytes.split_at(bytes.len().min(run.room_in_page()));
                run.write(header, part);
                (position, bytes) = (run.end, rest);
            }
        }
        self.count_appended(header);
    }

    /// For a resync, which leaves out messages that have gone.
    pub fn skip_to(&mut self, number: u64) {
        if number > self.end {
            self.close_page();
            (self.end, self.next_number) = (number, number);
        }
    }

    /// For a resync, which removes messages without knowing whether they were still here.
    pub fn recount(&mut self, depth: u64, body_bytes: u64) {
        (self.depth, self.body_bytes) = (depth, body_bytes);
    }

    fn count_appended(&mut self, header: &MessageHeader) {
        self.count_many(1, header.body_bytes.get().into(), header.expiry_ms.get());
    }

    fn count_many(&mut self, messages: u64, body_bytes: u64, earliest_expiry_ms: u64) {
        self.may_expire |= earliest_expiry_ms != MessageHeader::NEVER;
        self.expiry_check_ms = self.expiry_check_ms.min(earliest_expiry_ms);
        self.end += messages;
        self.next_number = self.next_number.max(self.end);
        self.depth += messages;
        self.body_bytes += body_bytes;
    }

    fn run_with_room(
        &mut self,
        bytes: usize,
        position: Position,
        new_frame: impl FnOnce() -> Frame,
    ) -> &mut Run {
        let open_run = self.runs.last_key_value().map(|(_, run)| run).filter(|_| self.open);
        if open_run.is_none_or(|run| run.room_in_page() < bytes) {
            let extends = open_run.is_some_and(|run| run.has_room_for_page_after(0));
            self.close_page();
            if !extends {
                self.runs.insert(position, Run::new(position));
            }
            let (key, ipl_tag) = (self.key, self.ipl_tag);
            self.last_run().add_page(key, ipl_tag, new_frame());
            self.open = true;
            self.resident_entries += 1;
            self.unfiled_entries += 1;
        }
        self.last_run()
    }

    fn last_run(&mut self) -> &mut Run {
        self.runs.last_entry().expect("the lane is open").into_mut()
    }

    /// A page is checksummed at once, while it is in the processor's cache, unless a getter is
    /// likely to take its messages before they are filed.
    fn close_page(&mut self) {
        let getter_keeps_up = self.has_been_read && self.resident_entries < UNSEALED_ENTRIES_MAX;
        if core::mem::take(&mut self.open) && !getter_keeps_up {
            let origin = self.origin;
            self.last_run().seal_pages(origin);
        }
    }

    fn note_new_head(&mut self) {
        if self.may_expire {
            self.expiry_check_ms = 0;
        }
    }

    /// Those of `numbers` that have been put and not cleared.
    fn existing(&self, numbers: Range<u64>) -> Range<u64> {
        numbers.start.max(self.floor)..numbers.end.min(self.end)
    }

    /// Each message is removed at most once. Returns how many went.
    pub fn remove(&mut self, numbers: Range<u64>, body_bytes: u64) -> u64 {
        let numbers = self.existing(numbers);
        if numbers.is_empty() {
            return 0;
        }
        self.depth = self.depth.saturating_sub(numbers.end - numbers.start);
        self.body_bytes =
            if self.depth == 0 { 0 } else { self.body_bytes.saturating_sub(body_bytes) };
        self.has_been_read = true;
        self.removals.insert(numbers.start..numbers.end.min(self.cut_end.next_start()));
        self.passed.remove(numbers.start.max(self.frontier)..numbers.end);
        self.quarantined.remove(numbers.clone());
        self.below.remove(&numbers);
        self.note_new_head();
        self.backout_counts.extract_if(numbers.clone(), |_, _| true).for_each(drop);

        let (from, to) = (Position::start_of(numbers.start), Position::start_of(numbers.end));
        let first = self.runs.range(..=from).next_back().map_or(from, |(start, _)| *start);
        let spent = self.runs.extract_if(first..to, |_, run| {
            run.mark_removed(&numbers);
            run.is_spent()
        });
        for (_, run) in spent {
            self.open &= run.end < Position::start_of(self.end);
            self.resident_entries -= run.entries();
            if run.start >= self.filed_end {
                self.unfiled_entries -= run.entries();
            }
        }
        numbers.end - numbers.start
    }

    /// Detaches every message at once. Later checkpoints free their records.
    pub fn clear(&mut self) {
        (self.floor, self.depth, self.body_bytes) = (self.end, 0, 0);
        self.runs.clear();
        self.below = below::Below::default();
        (self.open, self.resident_entries, self.unfiled_entries) = (false, 0, 0);
        (self.removals, self.gaps, self.quarantined) = Default::default();
        self.backout_counts.clear();
        self.unpruned = self.index.is_some() || self.filing.is_some();
    }

    pub fn backout_count(&self, number: u64) -> u32 {
        self.backout_counts.get(&number).copied().unwrap_or(0)
    }

    pub fn raise_backout_counts(&mut self, numbers: Range<u64>, count: u64) {
        for number in self.existing(numbers) {
            let stored = self.backout_counts.entry(number).or_default();
            *stored = u32::try_from(count).unwrap_or(u32::MAX).max(*stored);
        }
    }
}
