//! One group: who has it, and who may have its next message.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use core::cmp::Reverse;

use highbar_store::layout::LaneId;
use highbar_store::layout::page::MessageHeader;

use crate::catalog::cursor::Place;
use crate::catalog::spans::Spans;
use crate::catalog::taker::{Claim, Taker};

/// In place of a taker's number.
pub const ANYONE: u64 = 0;
pub const NOBODY: u64 = u64::MAX;

/// A message's place in the order of delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    priority: Reverse<u8>,
    stamp: u64,
    pub place: Place,
}

impl Turn {
    pub fn of(place: Place, header: &MessageHeader) -> Self {
        Self { priority: Reverse(place.lane.priority()), stamp: header.stamp.get(), place }
    }

    pub fn earliest() -> Self {
        let place = Place { lane: LaneId::new(0, false), number: 0 };
        Self { priority: Reverse(u8::MAX), stamp: 0, place }
    }
}

/// Why a taker may not have a group's messages.
#[derive(Clone, Copy)]
pub enum Bar {
    Resting,
    Held,
    Claimed,
}

/// What searches have had to pass of one group. It does not grow with their number or the depth.
#[derive(Default)]
pub struct Missed {
    /// Whether one has been turned away by each [`Bar`].
    bars: [bool; 3],
    /// By [`Self::bit`]. A taker that only shares a bit goes back for nothing.
    takers: u64,
    pub spans: Spans,
}

impl Missed {
    fn bit(taker: &Taker) -> u64 {
        1 << (taker.number % u64::from(u64::BITS))
    }

    pub fn add(&mut self, bar: Bar, taker: &Taker, place: Place) {
        taker.note_barred();
        self.bars[bar as usize] = true;
        self.takers |= Self::bit(taker);
        self.spans.add(place);
    }

    /// Given which of the bars no longer hold.
    pub fn is_open(&self, lifted: [bool; 3]) -> bool {
        self.bars.into_iter().zip(lifted).any(|(barred, lifted)| barred && lifted)
    }

    /// Makes its search meet them again, if it is one that passed them.
    pub fn send_back(&self, bucket: u16, taker: &Taker) {
        if self.takers & Self::bit(taker) != 0 && taker.searches() {
            taker.revisits.borrow_mut().add(bucket, &self.spans, &taker.cursor);
        }
    }
}

/// The messages that a group has left to a trail.
pub struct Lag {
    pub trail: u8,
    /// Once the trail has come this far, the group has caught up.
    pub last: Turn,
    /// Only for displays, as it may miss one that leaves by another way.
    pub messages: u32,
}

#[derive(Default)]
pub struct Group {
    pub owner: Option<Rc<Taker>>,
    pub claim: Claim,
    /// Resting messages count as out too.
    pub out: u32,
    pub resting: u32,
    /// In order.
    pub set_aside: VecDeque<Turn>,
    /// How often a message has come back. It wraps.
    pub returns: u32,
    pub lag: Option<Box<Lag>>,
    pub missed: Option<Box<Missed>>,
    /// Tells its place among the idle from its earlier ones.
    pub idle_since: u64,
}

impl Group {
    pub fn owner_number(&self) -> u64 {
        self.owner.as_ref().map_or(ANYONE, |owner| owner.number)
    }

    pub fn has_waiting_messages(&self) -> bool {
        !self.set_aside.is_empty() || self.lag.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.owner.is_some() && self.out == 0 && !self.has_waiting_messages()
    }

    /// Which taker without a selector may have its next message.
    fn next_taker(&self) -> Option<u64> {
        let is_kept = self.out > 0 || self.claim == Claim::Whole;
        (self.resting == 0).then(|| if is_kept { self.owner_number() } else { ANYONE })
    }

    /// That taker, or [`NOBODY`], and that message, if it is set aside.
    #[inline]
    pub fn ready(&self) -> Option<(u64, Turn)> {
        self.set_aside.front().map(|turn| (self.next_taker().unwrap_or(NOBODY), *turn))
    }

    /// Its trail, if it lags, and that taker.
    pub fn follower(&self) -> Option<(u8, Option<u64>)> {
        self.lag.as_ref().map(|lag| (lag.trail, self.next_taker()))
    }

    /// For a message that no longer waits where it did.
    pub fn strike_off(&mut self, turn: Turn) {
        let was_set_aside =
            self.set_aside.binary_search(&turn).map(|at| self.set_aside.remove(at)).is_ok();
        if self.set_aside.len() < self.set_aside.capacity() / 4 {
            self.set_aside.shrink_to(2 * self.set_aside.len());
        }
        if let Some(lag) = self.lag.as_mut().filter(|lag| !was_set_aside && turn <= lag.last) {
            lag.messages = lag.messages.saturating_sub(1);
        }
    }

    pub fn put_aside(&mut self, turn: Turn) {
        if let Err(at) = self.set_aside.binary_search(&turn) {
            self.set_aside.insert(at, turn);
        }
    }

    pub fn bar(&self, taker: &Taker) -> Option<Bar> {
        let is_claimed = match self.claim {
            Claim::Brief => false,
            Claim::Selected(_) => self.claim == taker.claim(),
            Claim::Whole => !taker.seeks_one_message(),
        };
        match self.owner_number() {
            _ if self.resting > 0 => Some(Bar::Resting),
            owner if owner == taker.number => None,
            _ if is_claimed => Some(Bar::Claimed),
            _ => (self.out > 0).then_some(Bar::Held),
        }
    }

    /// Adds it to its owner's figures, or takes it from them.
    pub fn count(&self, apply: fn(u64, u64) -> u64) {
        let Some(owner) = &self.owner else { return };
        owner.change(|standing| {
            standing.groups = apply(standing.groups, 1);
            standing.set_aside = apply(standing.set_aside, self.set_aside.len() as u64);
            standing.lagging =
                apply(standing.lagging, self.lag.as_ref().map_or(0, |it| it.messages.into()));
        });
    }
}
