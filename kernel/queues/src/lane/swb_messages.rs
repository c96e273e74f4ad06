//! The messages of a 31-bit queue that are in SWBs, below the bar.
//!
//! They share their lane's numbers and index with its pages, so a queue changes kind without its
//! messages changing name or order, and both kinds look the same on the volume. A checkpoint files
//! them all again, and from then on that copy is used only by a restart. A sweep files some, and
//! from then on that copy is the only one.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_hal::{SWB_BYTES, Swb};
use highbar_runtime::ecb::WallTime;
use highbar_store::layout::page::{IdHash, MessageHeader, PAGE_FILL_BYTES};
use highbar_store::memory::{RangeSet, SwbPool};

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
    pub fn new<'a>(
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

/// Messages in order, with no number between them that the index holds.
pub type Stretch = VecDeque<(u64, Rc<SwbMessage>)>;

#[derive(Default)]
pub struct SwbMessages {
    /// Shared only with a filing, which needs them as they were at its cut.
    messages: BTreeMap<u64, Rc<SwbMessage>>,
    by_id: BTreeSet<(IdHash, u64)>,
    /// Only those that expire.
    by_expiry: BTreeSet<(WallTime, u64)>,
    present: RangeSet,
    /// Numbers that live here, or did until they were removed. The index's copy does not count.
    pub claimed: RangeSet,
    /// The claims that a sweep is now filing.
    leaving: Vec<Range<u64>>,
    pub in_use: usize,
    stored_bytes: usize,
}

impl SwbMessages {
    pub fn get(&self, number: u64) -> Option<&SwbMessage> {
        self.messages.get(&number).map(|message| &**message)
    }

    pub fn message_count(&self) -> u64 {
        self.messages.len() as u64
    }

    /// The first message from `from` on, or the first with this message or correlation ID.
    pub fn first(&self, from: u64, id: Option<IdHash>) -> Option<(u64, MessageHeader)> {
        let from = match id {
            Some(id) => self.by_id.range((id, from)..=(id, u64::MAX)).next()?.1,
            None => from,
        };
        self.messages.range(from..).next().map(|(number, message)| (*number, message.header))
    }

    /// Those that expire, the soonest first.
    pub fn by_expiry(&self) -> impl Iterator<Item = (u64, MessageHeader)> {
        self.by_expiry.iter().map(|(_, number)| (*number, self.messages[number].header))
    }

    /// The most pages that filing them all can take. Each run and each gap may waste one.
    pub fn pages(&self) -> usize {
        let full = self.stored_bytes / PAGE_FILL_BYTES;
        full + full / 16 + self.messages.len() / 256 + self.present.range_count()
    }

    pub fn insert(&mut self, number: u64, message: SwbMessage) {
        self.by_id.extend(message.header.ids().map(|id| (id, number)));
        if message.header.expiry() != WallTime::NEVER {
            self.by_expiry.insert((message.header.expiry(), number));
        }
        self.in_use += message.blocks.len();
        self.stored_bytes += message.header.stored_bytes();
        self.present.insert(number..number + 1);
        self.claimed.insert(number..number + 1);
        self.messages.insert(number, Rc::new(message));
    }

    pub fn remove(&mut self, numbers: &Range<u64>) {
        self.present.remove(numbers.clone());
        for (number, message) in self.messages.extract_if(numbers.clone(), |_, _| true) {
            message.header.ids().for_each(|id| _ = self.by_id.remove(&(id, number)));
            self.by_expiry.remove(&(message.header.expiry(), number));
            self.in_use -= message.blocks.len();
            self.stored_bytes -= message.header.stored_bytes();
        }
    }

    pub fn clear(&mut self) {
        *self = Self { leaving: core::mem::take(&mut self.leaving), ..Self::default() };
    }

    pub fn begin_sweep(&mut self, from: u64) {
        let claims = self.claimed.overlapping(&(from..u64::MAX));
        self.leaving = claims.map(|claim| claim.start.max(from)..claim.end).collect();
    }

    pub fn finish_sweep(&mut self) {
        for numbers in core::mem::take(&mut self.leaving) {
            self.remove(&numbers);
            self.claimed.remove(numbers);
        }
    }

    /// Drops the claims that a filing has just been told of and that no message needs.
    pub fn trim_claims(&mut self) {
        let claims = core::mem::take(&mut self.claimed);
        for claim in claims.overlapping(&(0..u64::MAX)) {
            if let Some((first, _)) = self.messages.range(claim.clone()).next() {
                self.claimed.insert(*first..claim.end);
            }
        }
    }

    pub fn stretches_from(&self, from: u64) -> Vec<Stretch> {
        let stretch = |claim: Range<u64>| {
            let messages = self.messages.range(claim.start.max(from)..claim.end);
            messages.map(|(number, message)| (*number, message.clone())).collect()
        };
        let stretches = self.claimed.overlapping(&(from..u64::MAX)).map(stretch);
        stretches.filter(|stretch: &Stretch| !stretch.is_empty()).collect()
    }

    /// Where the newest `swbs` SWBs' worth of messages begins.
    pub fn start_of_newest(&self, swbs: usize) -> u64 {
        let mut counted = 0;
        let mut newest_first = self.messages.iter().rev();
        let start = newest_first.find(|(_, message)| {
            counted += message.blocks.len();
            counted >= swbs
        });
        start.map_or(0, |(number, _)| *number)
    }
}
