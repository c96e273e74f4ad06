//! Which taker has each of a queue's message groups. None of it is stored.
//!
//! A group is known by its bucket, so two that share a bucket are one. Takers without selectors
//! share one cursor. Whichever meets a message that it may not have **sets it aside**: it notes
//! the place for the group's owner and goes on. That is no lease, so browsers and commands still
//! find the message.
//!
//! - Messages of a group are out with one taker only.
//! - Every grouped message behind the cursor that nobody holds is set aside. So a group's next
//!   message is the first of those or, if there is none, lies ahead of the cursor.
//! - A group with a resting message gives out no other.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::cmp::Reverse;
use core::ops::Range;

use highbar_store::layout::LaneId;
use highbar_store::layout::page::MessageHeader;

use super::cursor::{Cursor, Place, Releases};
use super::taker::{Claim, Taker};

/// Messages set aside. One that comes back from a taker is set aside whatever the limit.
const SET_ASIDE: Limit = Limit { each: 10_000, shared: 40_000 };
/// Groups that keep their owners while they have no message out or set aside. It is half of the
/// buckets, so that a taker that comes late still finds new groups free.
const REMEMBERED: Limit = Limit { each: 16_384, shared: 65_536 };
/// A queue can have this much of either, whatever the others have.
const ASSURED: usize = 16;
/// When all queues together near their limit, each that remembers more than this makes room.
const REMEMBERED_FAIRLY: usize = 1024;
/// In place of a taker's number.
const ANYONE: u64 = 0;

struct Limit {
    each: usize,
    shared: usize,
}

/// What all queues together have.
#[derive(Clone, Default)]
pub struct GroupTotals {
    set_aside: Rc<Cell<usize>>,
    remembered: Rc<Cell<usize>>,
}

/// One queue's part of a total. It is given back when dropped.
struct Part {
    total: Rc<Cell<usize>>,
    own: usize,
}

impl Part {
    fn set(&mut self, own: usize) {
        self.total.update(|total| total - self.own + own);
        self.own = own;
    }

    fn has_room(&self, limit: Limit) -> bool {
        self.own < ASSURED || (self.own < limit.each && self.total.get() < limit.shared)
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.set(0);
    }
}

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

    fn earliest() -> Self {
        let place = Place { lane: LaneId::new(0, false), number: 0 };
        Self { priority: Reverse(u8::MAX), stamp: 0, place }
    }
}

/// Why a taker may not have a group's messages.
#[derive(Clone, Copy)]
enum Bar {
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
    /// In each lane, from the first such message to the last.
    spans: Vec<(LaneId, Range<u64>)>,
}

impl Missed {
    fn bit(taker: &Taker) -> u64 {
        1 << (taker.number % u64::from(u64::BITS))
    }

    fn add(&mut self, bar: Bar, taker: &Taker, Place { lane, number }: Place) {
        taker.note_barred();
        self.bars[bar as usize] = true;
        self.takers |= Self::bit(taker);
        match self.spans.iter_mut().find(|(its, _)| *its == lane) {
            Some((_, span)) => *span = span.start.min(number)..span.end.max(number + 1),
            None => self.spans.push((lane, number..number + 1)),
        }
    }

    /// Makes its search meet them again, if it is one that passed them.
    pub fn send_back(&self, taker: &Taker) {
        if self.takers & Self::bit(taker) != 0 {
            for (lane, span) in &self.spans {
                taker.cursor.go_back_for(*lane, span.clone());
            }
        }
    }
}

/// By bucket.
type SetAside = BTreeSet<(u16, Turn)>;

#[derive(Default)]
struct Group {
    owner: Option<Rc<Taker>>,
    claim: Claim,
    /// Resting messages count as out too.
    out: u32,
    resting: u32,
    set_aside: u32,
    /// How often a message has come back. It wraps.
    returns: u32,
    missed: Option<Box<Missed>>,
    /// Its key among the idle.
    idle_since: u64,
}

impl Group {
    fn owner_number(&self) -> u64 {
        self.owner.as_ref().map_or(ANYONE, |owner| owner.number)
    }

    fn is_idle(&self) -> bool {
        self.owner.is_some() && self.out + self.set_aside == 0
    }

    /// Which taker without a selector may have its next message, if that is set aside.
    fn ready(&self, bucket: u16, set_aside: &SetAside) -> Option<(u64, Turn)> {
        if self.set_aside == 0 || self.resting > 0 {
            return None;
        }
        let (_, first) = set_aside.range((bucket, Turn::earliest())..).next()?;
        let is_kept = self.out > 0 || self.claim == Claim::Whole;
        Some((if is_kept { self.owner_number() } else { ANYONE }, *first))
    }

    fn bar(&self, taker: &Taker) -> Option<Bar> {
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
    fn count(&self, apply: fn(u32, u32) -> u32) {
        let Some(owner) = &self.owner else { return };
        owner.change(|standing| {
            standing.groups = apply(standing.groups, 1);
            standing.set_aside = apply(standing.set_aside, self.set_aside);
        });
    }
}

/// A grouped message that a taker holds, or that rests.
struct Out {
    bucket: u16,
    /// Its group's, when it was taken.
    returns: u32,
    is_resting: bool,
}

/// What a taker may do with a grouped message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Right {
    /// Nobody has its group.
    Free,
    Allowed,
    Barred,
}

pub struct Groups {
    pub cursor: Rc<Cursor>,
    releases: Releases,
    groups: BTreeMap<u16, Group>,
    out: BTreeMap<Place, Out>,
    set_aside: SetAside,
    /// Of each group that has one, by [`Group::ready`].
    ready: BTreeMap<(u64, Turn), u16>,
    /// The longest idle first.
    idle: BTreeMap<u64, u16>,
    idle_count: u64,
    set_aside_part: Part,
    remembered_part: Part,
    /// How many were set aside when there was no room for another, until an eighth have gone.
    jammed_at: Option<usize>,
    /// One that drains or takes single messages has been given none, though some are set aside.
    has_turned_away: bool,
    /// For the caller to act on: a taker may have a message now, and a search one that it missed.
    pub must_wake: bool,
    pub opened: Vec<Missed>,
}

impl Groups {
    pub fn new(totals: &GroupTotals) -> Self {
        let (cursor, mut releases) = (Rc::<Cursor>::default(), Releases::default());
        releases.follow(&cursor);
        Self {
            cursor,
            releases,
            groups: BTreeMap::new(),
            out: BTreeMap::new(),
            set_aside: BTreeSet::new(),
            ready: BTreeMap::new(),
            idle: BTreeMap::new(),
            idle_count: 0,
            set_aside_part: Part { total: totals.set_aside.clone(), own: 0 },
            remembered_part: Part { total: totals.remembered.clone(), own: 0 },
            jammed_at: None,
            has_turned_away: false,
            must_wake: false,
            opened: Vec::new(),
        }
    }

    /// The one way to change a group, which keeps all that follows from it in step.
    fn change(&mut self, bucket: u16, change: impl FnOnce(&mut Group, &mut SetAside)) {
        let group = self.groups.entry(bucket).or_default();
        let was_ready = group.ready(bucket, &self.set_aside);
        let terms = (group.owner_number(), group.claim);
        if group.is_idle() {
            self.idle.remove(&group.idle_since);
        }
        group.count(u32::strict_sub);
        change(group, &mut self.set_aside);
        if group.out == 0 && group.claim == Claim::Brief {
            group.owner = None;
        }
        group.count(u32::strict_add);

        let ready = group.ready(bucket, &self.set_aside);
        if ready != was_ready {
            was_ready.inspect(|key| _ = self.ready.remove(key));
            self.ready.extend(ready.map(|key| (key, bucket)));
        }
        let is_news = ready.is_some() && ready.map(|it| it.0) != was_ready.map(|it| it.0);
        self.must_wake |= is_news || self.jammed_at.is_some();
        let lifted =
            [group.resting == 0, group.out == 0, terms != (group.owner_number(), group.claim)];
        let opened = group.missed.take_if(|missed| {
            missed.bars.into_iter().zip(lifted).any(|(barred, lifted)| barred && lifted)
        });
        self.opened.extend(opened.map(|missed| *missed));

        self.set_aside_part.set(self.set_aside.len());
        self.jammed_at.take_if(|count| self.set_aside.len() <= *count * 7 / 8);
        self.has_turned_away &= !self.set_aside.is_empty();
        self.remembered_part.set(self.idle.len());
        if group.is_idle() {
            self.idle_count += 1;
            group.idle_since = self.idle_count;
            self.idle.insert(self.idle_count, bucket);
            match self.remembered_part.has_room(REMEMBERED) {
                true => self.remembered_part.set(self.idle.len()),
                false => self.forget_longest_idle(),
            }
        } else if group.owner.is_none() && group.set_aside == 0 {
            self.groups.remove(&bucket);
        }
    }

    fn forget_longest_idle(&mut self) {
        let (_, &bucket) = self.idle.first_key_value().expect("some are remembered");
        self.change(bucket, |group, _| group.claim = Claim::Brief);
    }

    pub fn make_room_for_other_queues(&mut self) {
        let Part { total, own } = &self.remembered_part;
        if total.get() > REMEMBERED.shared * 7 / 8 && *own > REMEMBERED_FAIRLY {
            (0..own / 8).for_each(|_| self.forget_longest_idle());
        }
    }

    /// Their groups pass on as soon as none of their messages is out.
    pub fn end_claims(&mut self, gives_up: impl Fn(&Taker) -> bool) {
        let claimed = self.groups.iter().filter(|(_, group)| group.claim != Claim::Brief);
        let ended = claimed.filter(|(_, group)| group.owner.as_deref().is_some_and(&gives_up));
        for bucket in Vec::from_iter(ended.map(|(bucket, _)| *bucket)) {
            self.change(bucket, |group, _| group.claim = Claim::Brief);
        }
    }

    pub fn has_messages_out(&self) -> bool {
        !self.out.is_empty()
    }

    pub fn is_jammed(&self) -> bool {
        self.jammed_at.is_some()
    }

    /// Whether what is set aside keeps any taker from working.
    pub fn is_in_the_way(&self) -> bool {
        self.is_jammed() || self.has_turned_away
    }

    pub fn note_turned_away(&mut self) {
        self.has_turned_away = !self.set_aside.is_empty();
    }

    /// For the message at the shared cursor, or at the taker's own if it searches.
    pub fn right(&mut self, taker: &Taker, bucket: u16, place: Place) -> Right {
        let Some(group) = self.groups.get_mut(&bucket) else { return Right::Free };
        match group.bar(taker) {
            Some(bar) => {
                if taker.searches() {
                    group.missed.get_or_insert_default().add(bar, taker, place);
                }
                Right::Barred
            }
            None if group.set_aside > 0 && !taker.searches() => Right::Barred,
            None if group.owner.is_none() => Right::Free,
            None => Right::Allowed,
        }
    }

    /// Makes its search meet again all that any group has kept from it.
    pub fn send_back(&self, taker: &Taker) {
        let all = self.groups.values().filter_map(|group| group.missed.as_deref());
        all.for_each(|missed| missed.send_back(taker));
    }

    /// The first message that is set aside for this taker, or with `None` for any, and its bucket.
    pub fn first_ready(&self, taker: Option<&Taker>) -> Option<(Turn, u16)> {
        let number = taker.map_or(ANYONE, |taker| taker.number);
        let (&(owner, turn), &bucket) = self.ready.range((number, Turn::earliest())..).next()?;
        (owner == number).then_some((turn, bucket))
    }

    /// False if there is no room.
    pub fn set_aside(&mut self, bucket: u16, turn: Turn) -> bool {
        if self.set_aside_part.has_room(SET_ASIDE) {
            self.change(bucket, |group, all| {
                group.set_aside += u32::from(all.insert((bucket, turn)))
            });
        } else if !self.set_aside.contains(&(bucket, turn)) {
            self.jammed_at = Some(self.set_aside.len());
            return false;
        }
        true
    }

    /// For a message that was set aside, and has gone by another way.
    pub fn forget(&mut self, bucket: u16, turn: Turn) {
        self.change(bucket, |group, all| group.set_aside -= u32::from(all.remove(&(bucket, turn))));
    }

    pub fn forget_all(&mut self) {
        while let Some(&(bucket, turn)) = self.set_aside.first() {
            self.forget(bucket, turn);
        }
    }

    pub fn take(&mut self, taker: &Rc<Taker>, place: Place, header: &MessageHeader) {
        let Some(bucket) = header.group.bucket() else { return };
        let mut returns = 0;
        self.change(bucket, |group, all| {
            group.owner = Some(taker.clone());
            group.claim = if header.group.closes() { Claim::Brief } else { taker.claim() };
            group.out += 1;
            if group.set_aside > 0 {
                group.set_aside -= u32::from(all.remove(&(bucket, Turn::of(place, header))));
            }
            returns = group.returns;
        });
        self.out.insert(place, Out { bucket, returns, is_resting: false });
    }

    /// Whether another message of its group has come back since this one was taken.
    pub fn would_overtake(&self, place: Place) -> bool {
        self.out.get(&place).is_some_and(|out| self.groups[&out.bucket].returns != out.returns)
    }

    pub fn note_rest(&mut self, place: Place) {
        let Some(out) = self.out.get_mut(&place).filter(|out| !out.is_resting) else { return };
        out.is_resting = true;
        let bucket = out.bucket;
        self.change(bucket, |group, _| {
            (group.resting, group.returns) = (group.resting + 1, group.returns.wrapping_add(1));
        });
    }

    pub fn note_return(&mut self, place: Place, header: &MessageHeader) {
        self.releases.note(place.lane, place.number, header);
        let Some(Out { bucket, is_resting, .. }) = self.out.remove(&place) else { return };
        let is_behind = self.cursor.has_passed(place);
        self.change(bucket, |group, all| {
            (group.out, group.resting) = (group.out - 1, group.resting - u32::from(is_resting));
            group.returns = group.returns.wrapping_add(1);
            group.set_aside +=
                u32::from(is_behind && all.insert((bucket, Turn::of(place, header))));
            if group.owner.as_ref().is_some_and(|owner| owner.claim() == Claim::Brief) {
                group.claim = Claim::Brief;
            }
        });
    }

    pub fn note_removal(&mut self, place: Place, header: &MessageHeader) {
        if let Some(Out { bucket, is_resting, .. }) = self.out.remove(&place) {
            self.change(bucket, |group, _| {
                (group.out, group.resting) = (group.out - 1, group.resting - u32::from(is_resting));
            });
        } else if let Some(bucket) = header.group.bucket() {
            self.forget(bucket, Turn::of(place, header));
        }
    }
}

#[cfg(test)]
mod tests {
    use highbar_store::layout::page::GroupTag;

    use super::*;

    #[test]
    fn any_number_of_groups_on_any_number_of_queues_stay_within_the_limits() {
        let totals = GroupTotals::default();
        let taker = Rc::new(Taker::new(1, 0, Rc::default(), |_, _| GroupTag::NONE));
        let mut queues = [(); 6].map(|()| Groups::new(&totals));
        for groups in &mut queues {
            for number in 0..25_000_u64 {
                let group = GroupTag::of(&number.to_be_bytes(), false);
                let place = Place { lane: LaneId::new(0, true), number };
                let header = MessageHeader { group, ..MessageHeader::default() };
                groups.take(&taker, place, &header);
                groups.note_removal(place, &header);
            }
        }
        let remembered = queues.each_ref().map(|it| it.groups.len());
        assert_eq!(remembered, [16_384, 16_384, 16_384, 16_384, ASSURED, ASSURED]);
        assert_eq!(taker.standing().groups as usize, totals.remembered.get());
        queues.iter_mut().for_each(Groups::make_room_for_other_queues);
        assert!(queues[5].remembered_part.has_room(REMEMBERED));
        drop(queues);
        assert_eq!(totals.remembered.get(), 0);
    }
}
