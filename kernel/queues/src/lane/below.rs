//! The messages of a 31-bit queue that are in SWBs, below the bar.
//!
//! They share their lane's numbers and index with its pages, so a queue changes kind without its
//! messages changing name or order, and both kinds look the same on the volume. A checkpoint files
//! them all again, and from then on that copy is used only by a restart. A sweep files some, and
//! from then on that copy is the only one.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::{SWB_BYTES, Swb};
use highbar_store::LaneChanges;
use highbar_store::layout::Position;
use highbar_store::layout::page::{IdHash, MESSAGE_HEADER_BYTES, MessageHeader, PAGE_FILL_BYTES};
use highbar_store::memory::{RangeSet, SwbPool};

use super::Lane;
use super::packer::{Packer, Stretch};
use super::run::Run;

/// Even an empty message takes one, so that the pool bounds their number.
pub fn swbs_for(header: &MessageHeader) -> usize {
    (header.body_bytes.get() as usize).div_ceil(SWB_BYTES).max(1)
}

pub struct SwbMessage {
    pub header: MessageHeader,
    blocks: Box<[Swb]>,
}

impl SwbMessage {
    /// The caller has checked that the pool has enough.
    fn new<'a>(
        header: MessageHeader,
        body: impl Iterator<Item = &'a [u8]>,
        swbs: &SwbPool,
    ) -> Self {
        let take = |_| swbs.take().expect("the SWBs were counted first");
        let mut blocks: Box<[Swb]> = (0..swbs_for(&header)).map(take).collect();
        let mut at = 0;
        for mut bytes in body {
            while !bytes.is_empty() {
                let room = &mut blocks[at / SWB_BYTES][at % SWB_BYTES..];
                let (part, rest) = bytes.split_at(bytes.len().min(room.len()));
                room[..part.len()].copy_from_slice(part);
                (at, bytes) = (at + part.len(), rest);
            }
        }
        Self { header, blocks }
    }

    /// The body from `offset` on, an SWB at a time.
    pub fn body_from(&self, offset: usize) -> impl Iterator<Item = &[u8]> {
        let length = self.header.body_bytes.get() as usize;
        (offset / SWB_BYTES..length.div_ceil(SWB_BYTES)).map(move |block| {
            let start = block * SWB_BYTES;
            &self.blocks[block][offset.saturating_sub(start)..(length - start).min(SWB_BYTES)]
        })
    }
}

#[derive(Default)]
pub struct Below {
    /// Shared only with a filing, which needs them as they were at its cut.
    messages: BTreeMap<u64, Rc<SwbMessage>>,
    by_id: BTreeSet<(IdHash, u64)>,
    present: RangeSet,
    /// Numbers that live here, or did until they were removed. The index's copy does not count.
    pub claimed: RangeSet,
    pub swbs: usize,
    stored_bytes: usize,
}

impl Below {
    pub fn get(&self, number: u64) -> Option<&SwbMessage> {
        self.messages.get(&number).map(|message| &**message)
    }

    /// The first message from `from` on, or the first with this message or correlation ID.
    pub fn first(&self, from: u64, id: Option<IdHash>) -> Option<(u64, MessageHeader)> {
        let from = match id {
            Some(id) => self.by_id.range((id, from)..=(id, u64::MAX)).next()?.1,
            None => from,
        };
        self.messages.range(from..).next().map(|(number, message)| (*number, message.header))
    }

    /// The most pages that filing them all can take. Each run and each gap may waste one.
    pub fn pages(&self) -> usize {
        let full = self.stored_bytes / PAGE_FILL_BYTES;
        full + full / 16 + self.messages.len() / 256 + self.present.range_count()
    }

    fn insert(&mut self, number: u64, message: SwbMessage) {
        self.by_id.extend(message.header.ids().map(|id| (id, number)));
        self.swbs += message.blocks.len();
        self.stored_bytes += message.header.stored_bytes();
        self.present.insert(number..number + 1);
        self.claimed.insert(number..number + 1);
        self.messages.insert(number, Rc::new(message));
    }

    pub fn remove(&mut self, numbers: &Range<u64>) {
        self.present.remove(numbers.clone());
        for (number, message) in self.messages.extract_if(numbers.clone(), |_, _| true) {
            message.header.ids().for_each(|id| _ = self.by_id.remove(&(id, number)));
            self.swbs -= message.blocks.len();
            self.stored_bytes -= message.header.stored_bytes();
        }
    }

    /// Drops the claims that a filing has just been told of and that no message needs.
    fn trim_claims(&mut self) {
        let claims = core::mem::take(&mut self.claimed);
        for claim in claims.overlapping(&(0..u64::MAX)) {
            if let Some((first, _)) = self.messages.range(claim.clone()).next() {
                self.claimed.insert(*first..claim.end);
            }
        }
    }

    fn stretches_from(&self, from: u64) -> Vec<Stretch> {
        let stretch = |claim: Range<u64>| {
            let messages = self.messages.range(claim.start.max(from)..claim.end);
            messages.map(|(number, message)| (*number, message.clone())).collect()
        };
        self.claimed.overlapping(&(from..u64::MAX)).map(stretch).collect()
    }

    /// Where the newest `swbs` SWBs' worth of messages begins.
    fn start_of_newest(&self, swbs: usize) -> u64 {
        let mut counted = 0;
        let mut newest_first = self.messages.iter().rev();
        let start = newest_first.find(|(_, message)| {
            counted += message.blocks.len();
            counted >= swbs
        });
        start.map_or(0, |(number, _)| *number)
    }
}

impl Lane {
    pub fn swbs(&self) -> usize {
        self.below.swbs
    }

    pub(super) fn messages_below(&self) -> u64 {
        self.below.messages.len() as u64
    }

    /// Once a message has gone to MQM for want of SWBs, those after it follow until its page is
    /// sealed. Going to and fro would take a page each time, which is more than was promised.
    pub fn can_append_below(&self) -> bool {
        !self.open
    }

    pub fn append_below<'a>(
        &mut self,
        header: &MessageHeader,
        body: impl Iterator<Item = &'a [u8]>,
        swbs: &SwbPool,
    ) {
        assert!(self.can_append_below());
        self.below.insert(self.end, SwbMessage::new(*header, body, swbs));
        self.count_appended(header);
    }

    /// The cut of a full-replace checkpoint, if the lane has messages in SWBs, or else of an
    /// incremental one.
    pub fn begin_checkpoint(&mut self, queue_name: Rc<str>) -> LaneChanges {
        self.begin_filing_from(queue_name, 0)
    }

    /// Starts to file the newest `swbs` SWBs' worth of messages, and everything in MQM.
    pub fn begin_sweep_below(&mut self, queue_name: Rc<str>, swbs: usize) -> LaneChanges {
        let from = if swbs == 0 { self.end } else { self.below.start_of_newest(swbs) };
        let leaving = self.below.claimed.overlapping(&(from..u64::MAX));
        self.leaving_below = leaving.map(|claim| claim.start.max(from)..claim.end).collect();
        self.begin_filing_from(queue_name, from)
    }

    fn begin_filing_from(&mut self, queue_name: Rc<str>, from: u64) -> LaneChanges {
        let mut changes = self.begin_filing(queue_name, usize::MAX);
        let stretches = self.below.stretches_from(from);
        if stretches.iter().any(|stretch| !stretch.is_empty()) {
            self.cut_end = Position::start_of(self.end);
            changes.packed = Some(Box::new(Packer::new(self.key, self.origin, stretches)));
        }
        changes
    }

    /// The removals that a filing is about to be given must cover the last checkpoint's copy.
    pub(super) fn withdraw_claimed_from_index(&mut self) {
        for claim in self.below.claimed.overlapping(&(0..self.cut_end.next_start())) {
            self.removals.insert(claim);
        }
        self.below.trim_claims();
    }

    pub(super) fn finish_sweep_below(&mut self) {
        for numbers in core::mem::take(&mut self.leaving_below) {
            self.below.remove(&numbers);
            self.below.claimed.remove(numbers);
        }
    }

    /// How many SWBs the resident run at `number` would take, if it can move to them. It cannot
    /// if it is not in the pool, is damaged, or shares a message with another run.
    pub fn swbs_to_unsweep(&self, number: u64) -> Option<usize> {
        let run =
            self.run_at(Position::start_of(number)).filter(|run| run.start < self.filed_end)?;
        let is_shared = |edge: Position| edge.offset > 0 && !run.is_removed(edge.number);
        if is_shared(run.start) || is_shared(run.end) || run.missing_numbers().next().is_some() {
            return None;
        }
        live_numbers(run)
            .map(|number| run.whole_message(number).map(|header| swbs_for(&header)))
            .sum()
    }

    /// Moves that run's messages to SWBs, and detaches them from the index. Returns their numbers.
    pub fn unsweep_below(&mut self, number: u64, swbs: &SwbPool) -> Vec<u64> {
        let start = self.run_at(Position::start_of(number)).expect("it was just measured").start;
        let run = self.runs.remove(&start).expect("it was just found");
        self.resident_entries -= run.entries();
        for number in live_numbers(&run) {
            let header = run.whole_message(number).expect("it was just measured");
            let body = run.bytes_from(Position { number, offset: MESSAGE_HEADER_BYTES as u32 });
            self.below.insert(number, SwbMessage::new(header, body, swbs));
        }
        self.below.claimed.insert(run.numbers());
        self.removals.insert(run.numbers());
        live_numbers(&run).collect()
    }

    pub fn message_below(&self, number: u64) -> Option<&SwbMessage> {
        self.below.get(number)
    }
}

fn live_numbers(run: &Run) -> impl Iterator<Item = u64> {
    run.numbers().filter(|number| !run.is_removed(*number))
}
