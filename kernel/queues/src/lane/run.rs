//! Up to 64 pages of a lane, in MQM.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;

use highbar_hal::{Frame, SharedFrames};
use highbar_runtime::ecb::{Instant, WallTime};
use highbar_store::RunImage;
use highbar_store::layout::index::{IndexEntry, RUN_MESSAGES_MAX, RUN_PAGES_MAX, RemovedBits};
use highbar_store::layout::page::{MESSAGES_PER_PAGE_MAX, MessageHeader, Page, PageHeader};
use highbar_store::layout::{self, HEADER_BYTES, LaneKey, PAYLOAD_BYTES, Position, RecordId};
use zerocopy::FromBytes;

const NEAR_PAGES: usize = 4;

/// By where each starts. No two overlap. They are boxed, as a node has room for eleven.
pub type Runs = BTreeMap<Position, Box<Run>>;

pub struct Run {
    pub start: Position,
    pub end: Position,
    /// In order. Damaged ones are left out.
    pages: Rc<Vec<Frame>>,
    page_last_read: Cell<usize>,
    /// How many of the last pages have no checksum yet.
    unsealed_pages: usize,
    pub removed: RemovedBits,
    /// It may be too early.
    pub earliest_expiry: WallTime,
    latest_expiry: WallTime,
    pub may_have_ids: bool,
    pub phase: Phase,
    /// Where it is in the pool, if it was filed directly and no index has it yet.
    pub direct: Option<Box<IndexEntry>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its pages are being read. It is in the lane already, so that removals reach it.
    Loading,
    /// No getter has come to it. The sweeper leaves it alone until this time, or it could take
    /// back what a getter waited for before that getter runs.
    Unread {
        spared_until: Instant,
    },
    Read,
}

impl Run {
    pub fn new(start: Position) -> Self {
        Self::with_pages(start, Rc::default())
    }

    /// Frees its pages, and keeps its memory for [`Self::begin_at`] unless a filing shares that.
    pub fn into_spare(mut self: Box<Self>) -> Option<Box<Self>> {
        Rc::get_mut(&mut self.pages)?.clear();
        Some(self)
    }

    pub fn begin_at(&mut self, start: Position) {
        *self = Self::with_pages(start, self.pages.clone());
    }

    fn with_pages(start: Position, pages: Rc<Vec<Frame>>) -> Self {
        Self {
            start,
            end: start,
            pages,
            page_last_read: Cell::new(0),
            unsealed_pages: 0,
            removed: RemovedBits::NONE,
            earliest_expiry: WallTime::NEVER,
            latest_expiry: WallTime::PAST,
            may_have_ids: false,
            phase: Phase::Unread { spared_until: Instant::PAST },
            direct: None,
        }
    }

    pub fn loading(entry: &IndexEntry) -> Self {
        let (end, removed) = (entry.end.get(), entry.removed);
        let earliest_expiry = entry.earliest_expiry();
        Self {
            end,
            removed,
            earliest_expiry,
            may_have_ids: entry.address.may_have_ids(),
            phase: Phase::Loading,
            ..Self::new(entry.start.get())
        }
    }

    pub fn loaded(&mut self, pages: Vec<Frame>, spared_until: Instant) {
        (self.pages, self.phase) = (Rc::new(pages), Phase::Unread { spared_until });
    }

    pub fn entries(&self) -> usize {
        self.pages.len()
    }

    pub fn numbers(&self) -> Range<u64> {
        self.start.numbers_until(self.end)
    }

    /// The messages whose headers are in it.
    pub fn starts(&self) -> Range<u64> {
        self.start.next_start()..self.end.next_start()
    }

    pub fn is_removed(&self, number: u64) -> bool {
        self.removed.get(number - self.start.number)
    }

    pub fn mark_removed(&mut self, removed: &Range<u64>) {
        self.removed.mark(&self.numbers(), removed);
    }

    pub fn is_spent(&self) -> bool {
        self.removed.count() >= self.numbers().end - self.start.number
    }

    pub fn live_numbers(&self) -> impl Iterator<Item = u64> {
        self.numbers().filter(|number| !self.is_removed(*number))
    }

    /// A message that spans runs counts where it starts.
    pub fn message_count(&self) -> u64 {
        let continued = self.start.offset > 0 && !self.is_removed(self.start.number);
        let all = self.numbers().end - self.start.number;
        all.saturating_sub(self.removed.count() + u64::from(continued))
    }

    pub fn can_be_swept(&self, now: Instant) -> bool {
        match self.phase {
            Phase::Loading => false,
            Phase::Unread { spared_until } => spared_until <= now,
            Phase::Read => true,
        }
    }

    /// The bytes of one message from `position` on, a page at a time, as far as this run has them.
    pub fn bytes_from(&self, mut position: Position) -> impl Iterator<Item = &[u8]> {
        self.pages[self.page_of(position)..].iter().map_while(move |page| {
            let bytes = Page(page).bytes_from(position);
            position.offset = position.offset.checked_add(bytes.len() as u32)?;
            (!bytes.is_empty()).then_some(bytes)
        })
    }

    /// The first page that ends after `position`. A search would touch six pages that are not in
    /// the processor's cache, so a getter goes on from where it was.
    fn page_of(&self, position: Position) -> usize {
        let hint = self.page_last_read.get();
        let is_passed = |page: &Frame| Page(page).end() <= position;
        let near = match self.pages.get(hint) {
            Some(page) if Page(page).start() <= position => &self.pages[hint..],
            _ => &[],
        };
        let found = near.iter().take(NEAR_PAGES).position(|page| !is_passed(page));
        let found = found.map_or_else(|| self.pages.partition_point(is_passed), |at| hint + at);
        self.page_last_read.set(found);
        found
    }

    pub fn header_of(&self, number: u64) -> Option<MessageHeader> {
        let bytes = self.bytes_from(Position::start_of(number)).next()?;
        MessageHeader::read_from_prefix(bytes).ok().map(|(header, _)| header)
    }

    /// Of the messages from `from` on that start in it and have not been removed.
    pub fn live_headers_from(&self, from: u64) -> impl Iterator<Item = (u64, MessageHeader)> {
        let pages = &self.pages[self.page_of(Position::start_of(from))..];
        let headers = pages.iter().flat_map(|page| Page(page).headers());
        headers.filter(move |(number, _)| *number >= from && !self.is_removed(*number))
    }

    /// Its header, if all of the message is here.
    pub fn whole_message(&self, number: u64) -> Option<MessageHeader> {
        let bytes: usize = self.bytes_from(Position::start_of(number)).map(<[u8]>::len).sum();
        self.header_of(number).filter(|header| header.stored_bytes() == bytes)
    }

    /// The messages that have a byte in a page that is missing.
    pub fn missing_numbers(&self) -> impl Iterator<Item = u64> {
        self.numbers_missing_from(&self.pages)
    }

    pub fn numbers_missing_from(&self, pages: &[Frame]) -> impl Iterator<Item = u64> {
        let ends = [self.start].into_iter().chain(pages.iter().map(|page| Page(page).end()));
        let starts = pages.iter().map(|page| Page(page).start()).chain([self.end]);
        let gaps = ends.zip(starts).filter(|(end, start)| end < start);
        gaps.flat_map(|(end, start)| end.numbers_until(start))
            .filter(|number| !self.is_removed(*number))
    }

    pub fn image(&self) -> RunImage {
        assert_eq!(self.unsealed_pages, 0);
        RunImage {
            pages: SharedFrames::new(self.pages.clone()),
            numbers: self.numbers(),
            removed: self.removed,
            earliest_expiry: self.earliest_expiry,
            latest_expiry: self.latest_expiry,
            may_have_ids: self.may_have_ids,
            direct: self.direct.as_deref().copied(),
        }
    }
}

/// Building. Only a lane's last run is built on, and only until its last page is sealed.
impl Run {
    fn unshared_pages(&mut self) -> &mut Vec<Frame> {
        Rc::get_mut(&mut self.pages).expect("a run is sealed before it is shared")
    }

    pub fn take_pages(&mut self) -> Vec<Frame> {
        core::mem::take(self.unshared_pages())
    }

    pub fn room_in_page(&self) -> usize {
        let used_bytes = |page: &Frame| usize::from(Page(page).header().used_bytes.get());
        self.pages.last().map_or(0, |page| PAYLOAD_BYTES - used_bytes(page))
    }

    pub fn has_room_for_page_after(&self, more_messages: u64) -> bool {
        let messages = self.numbers().end - self.start.number + more_messages;
        self.pages.len() < RUN_PAGES_MAX && messages + MESSAGES_PER_PAGE_MAX <= RUN_MESSAGES_MAX
    }

    pub fn add_page(&mut self, key: LaneKey, ipl_tag: u32, mut page: Frame) {
        layout::view_mut::<PageHeader>(&mut page).begin(key, ipl_tag, self.end);
        self.unshared_pages().push(page);
        self.unsealed_pages += 1;
    }

    /// Adds bytes of `message`, which must fit in the last page.
    pub fn write(&mut self, message: &MessageHeader, bytes: &[u8]) {
        let number = self.end.number;
        self.end.offset += bytes.len() as u32;
        if self.end.offset as usize == message.stored_bytes() {
            self.end = Position::start_of(number + 1);
        }
        self.earliest_expiry = self.earliest_expiry.min(message.expiry());
        self.latest_expiry = self.latest_expiry.max(message.expiry());
        self.may_have_ids |= message.has_ids();

        let end = self.end;
        let page = self.unshared_pages().last_mut().expect("a page was added first");
        let at = HEADER_BYTES + layout::view_mut::<PageHeader>(page).add(number, bytes.len(), end);
        page[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Makes the pages fit to be filed. Nothing is added to them afterwards.
    pub fn seal_pages(&mut self, origin: u64) {
        let count = core::mem::take(&mut self.unsealed_pages);
        if count == 0 {
            return;
        }
        for page in self.unshared_pages().iter_mut().rev().take(count) {
            let used = usize::from(Page(page).header().used_bytes.get());
            page[HEADER_BYTES + used..].fill(0);
            layout::seal(page, RecordId::PAGE, origin);
        }
    }
}
