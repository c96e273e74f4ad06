//! Which taker has each of a queue's message groups. None of it is stored.
//!
//! A group is known by its bucket, so two that share a bucket are one. Takers without selectors
//! share one cursor. Whichever meets a message that it may not have **sets it aside**: it notes
//! the place for the group's owner and goes on. That is no lease, so browsers and commands still
//! find the message.
//!
//! When no more can be set aside, the groups of the taker that has the most begin to **lag**. The
//! cursor then only notes between which places their messages lie, and a **trail** goes through
//! those places again for whoever may have them.
//!
//! - Messages of a group are out with one taker only.
//! - Every grouped message behind the cursor that nobody holds is set aside, or is ahead of its
//!   group's trail. So a group's next message is the first that is set aside, or else on its trail,
//!   or else ahead of the cursor.
//! - A group with a resting message gives out no other.

mod buckets;
mod budget;
mod group;
mod trails;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::Rc;
use alloc::vec::Vec;

use highbar_store::layout::LaneId;
use highbar_store::layout::page::MessageHeader;

use self::buckets::Buckets;
pub use self::budget::GroupTotals;
use self::budget::Part;
pub use self::group::{ANYONE, Turn};
use self::group::{Group, Lag, Missed};
use self::trails::Trails;
use super::cursor::{Cursor, Place, Releases};
use super::spans::Spans;
use super::taker::{Claim, Taker};
use crate::lane::Lane;

/// So many entries of groups that are no longer idle are not worth a search.
const STALE_ENTRIES_MIN: usize = 16;

fn is_still_idle(groups: &Buckets<Group>, (since, bucket): (u64, u16)) -> bool {
    groups.get(bucket).is_some_and(|group| group.idle_since == since && group.is_idle())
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
    groups: Buckets<Group>,
    out: BTreeMap<Place, Out>,
    /// The message that was last taken, until any comes back.
    last_taken: Option<Place>,
    /// By [`Group::ready`], the bucket of each group that has a message set aside.
    ready: BTreeMap<u64, BTreeMap<Turn, u16>>,
    /// By [`Group::idle_since`], the longest idle first. A group that is taken again leaves its entry.
    idle: VecDeque<(u64, u16)>,
    idle_count: u64,
    trails: Trails,
    set_aside_part: Part,
    remembered_part: Part,
    lagging_part: Part,
    /// How many were set aside when there was no room for another, until an eighth have gone.
    jammed_at: Option<usize>,
    /// Since the last tick there has been no room for more groups to lag.
    is_full: bool,

    /// For the caller to act on: a taker may have a message now, and a search one that it missed.
    pub must_wake: bool,
    pub opened: Vec<(u16, Missed)>,
}

impl Groups {
    pub fn new(totals: &GroupTotals) -> Self {
        let (cursor, mut releases) = (Rc::<Cursor>::default(), Releases::default());
        releases.follow(&cursor);
        let [set_aside_part, remembered_part, lagging_part] = totals.parts();
        Self {
            cursor,
            releases,
            groups: Buckets::new(),
            out: BTreeMap::new(),
            last_taken: None,
            ready: BTreeMap::new(),
            idle: VecDeque::new(),
            idle_count: 0,
            trails: Trails::default(),
            set_aside_part,
            remembered_part,
            lagging_part,
            jammed_at: None,
            is_full: false,
            must_wake: false,
            opened: Vec::new(),
        }
    }

    /// The one way to change a group, which keeps all that follows from it in step.
    fn change(&mut self, bucket: u16, change: impl FnOnce(&mut Group)) {
        let group = self.groups.get_or_default(bucket);
        let (was_ready, was_set_aside) = (group.ready(), group.set_aside.len());
        let (terms, followed) = ((group.owner_number(), group.claim), group.follower());
        if group.is_idle() {
            self.remembered_part.set(self.remembered_part.own() - 1);
        }
        group.count(u64::strict_sub);
        change(group);
        if group.out == 0 && group.claim == Claim::Brief {
            group.owner = None;
        }
        group.count(u64::strict_add);

        let ready = group.ready();
        if ready != was_ready {
            if let Some((taker, turn)) = was_ready
                && let Some(turns) = self.ready.get_mut(&taker)
            {
                turns.remove(&turn);
            }
            ready.inspect(|(taker, turn)| {
                _ = self.ready.entry(*taker).or_default().insert(*turn, bucket)
            });
        }
        let is_news = ready.is_some() && ready.map(|it| it.0) != was_ready.map(|it| it.0);
        self.must_wake |= is_news || self.jammed_at.is_some();
        if group.follower() != followed {
            self.trails.note_change(bucket, [followed, group.follower()]);
            self.lagging_part.set(self.trails.group_count());
            self.must_wake = true;
        }
        let lifted =
            [group.resting == 0, group.out == 0, terms != (group.owner_number(), group.claim)];
        let opened = group.missed.take_if(|missed| missed.is_open(lifted));
        self.opened.extend(opened.map(|missed| (bucket, *missed)));

        let set_aside = self.set_aside_part.own() + group.set_aside.len() - was_set_aside;
        self.set_aside_part.set(set_aside);
        self.jammed_at.take_if(|count| set_aside <= *count * 7 / 8);
        if group.is_idle() {
            self.idle_count += 1;
            group.idle_since = self.idle_count;
            self.remember(bucket);
        } else if group.owner.is_none() && !group.has_waiting_messages() {
            self.groups.remove(bucket);
        }
    }

    /// For the group that has just become idle.
    fn remember(&mut self, bucket: u16) {
        let has_room = self.remembered_part.room() > 0;
        self.remembered_part.set(self.remembered_part.own() + 1);
        self.idle.push_back((self.idle_count, bucket));
        if !has_room {
            self.forget_longest_idle();
        }
        if self.idle.len() > 2 * self.remembered_part.own() + STALE_ENTRIES_MIN {
            self.tidy_idle();
        }
    }

    fn tidy_idle(&mut self) {
        self.idle.retain(|entry| is_still_idle(&self.groups, *entry));
        self.idle.shrink_to(2 * self.idle.len() + 2 * STALE_ENTRIES_MIN);
    }

    fn forget_longest_idle(&mut self) {
        while let Some(entry @ (_, bucket)) = self.idle.pop_front() {
            if is_still_idle(&self.groups, entry) {
                return self.change(bucket, |group| group.claim = Claim::Brief);
            }
        }
    }

    /// At each tick of the monitor.
    pub fn tick(&mut self) {
        if self.remembered_part.crowds_others() {
            (0..self.remembered_part.own() / 8).for_each(|_| self.forget_longest_idle());
        }
        if self.idle.capacity() > 4 * (self.remembered_part.own() + STALE_ENTRIES_MIN) {
            self.tidy_idle();
        }
        self.ready.retain(|_, turns| !turns.is_empty());
        // Another queue may have made room.
        (self.is_full, self.must_wake) = (false, self.must_wake || self.is_jammed());
    }

    /// Their groups pass on as soon as none of their messages is out.
    pub fn end_claims(&mut self, gives_up: impl Fn(&Taker) -> bool) {
        let claimed = self.groups.iter().filter(|(_, group)| group.claim != Claim::Brief);
        let ended = claimed.filter(|(_, group)| group.owner.as_deref().is_some_and(&gives_up));
        for bucket in Vec::from_iter(ended.map(|(bucket, _)| *bucket)) {
            self.change(bucket, |group| group.claim = Claim::Brief);
        }
    }

    pub fn has_messages_out(&self) -> bool {
        !self.out.is_empty()
    }

    pub fn is_jammed(&self) -> bool {
        self.jammed_at.is_some()
    }

    pub fn has_waiting_messages(&self) -> bool {
        self.set_aside_part.own() > 0 || !self.trails.is_empty()
    }

    pub fn have_trails(&self) -> bool {
        !self.trails.is_empty()
    }

    pub fn set_aside_count(&self) -> u64 {
        self.set_aside_part.own() as u64
    }

    /// For the message that the taker has come to, by its own cursor if it searches.
    pub fn right(&mut self, taker: &Taker, bucket: u16, place: Place) -> Right {
        let Some(group) = self.groups.get_mut(bucket) else { return Right::Free };
        match group.bar(taker) {
            Some(bar) => {
                if taker.searches() {
                    let missed = group.missed.get_or_insert_default();
                    missed.add(bar, taker, place);
                    taker
                        .revisits
                        .borrow_mut()
                        .give_up(bucket)
                        .inspect(|rest| missed.spans.join(rest));
                    group.owner.iter().for_each(|owner| owner.bars_search.set(true));
                }
                Right::Barred
            }
            None if !group.set_aside.is_empty() && !taker.searches() => Right::Barred,
            None if group.owner.is_none() => Right::Free,
            None => Right::Allowed,
        }
    }

    /// Makes its search meet again all that any group has kept from it.
    pub fn send_back(&self, taker: &Taker) {
        for (bucket, group) in self.groups.iter() {
            group.missed.iter().for_each(|missed| missed.send_back(*bucket, taker));
        }
    }

    /// The first message that is set aside for this taker, or with `None` for any, and its bucket.
    pub fn first_ready(&self, taker: Option<&Taker>) -> Option<(Turn, u16)> {
        let number = taker.map_or(ANYONE, |taker| taker.number);
        self.ready.get(&number)?.first_key_value().map(|(turn, bucket)| (*turn, *bucket))
    }

    fn buckets_with_set_aside(&self) -> Vec<u16> {
        self.ready.values().flat_map(BTreeMap::values).copied().collect()
    }

    /// False if there is no room.
    pub fn set_aside(&mut self, bucket: u16, turn: Turn) -> bool {
        if self.set_aside_part.room() > 0 {
            self.change(bucket, |group| {
                group.strike_off(turn);
                group.put_aside(turn);
            });
        } else if self
            .groups
            .get(bucket)
            .is_none_or(|it| it.set_aside.binary_search(&turn).is_err())
        {
            self.jammed_at = Some(self.set_aside_part.own());
            return false;
        }
        true
    }

    /// For a message that waited, and has gone by another way.
    pub fn forget(&mut self, bucket: u16, turn: Turn) {
        self.change(bucket, |group| group.strike_off(turn));
    }

    pub fn forget_all(&mut self) {
        for bucket in self.buckets_with_set_aside() {
            self.change(bucket, |group| group.set_aside = VecDeque::new());
        }
        self.trails.pass_all();
        self.end_spent_trails();
    }

    pub fn take(&mut self, taker: &Rc<Taker>, place: Place, header: &MessageHeader) {
        let Some(bucket) = header.group.bucket() else { return };
        let mut returns = 0;
        self.change(bucket, |group| {
            group.owner = Some(taker.clone());
            group.claim = if header.group.closes() { Claim::Brief } else { taker.claim() };
            group.out += 1;
            group.strike_off(Turn::of(place, header));
            returns = group.returns;
        });
        self.out.insert(place, Out { bucket, returns, is_resting: false });
        taker.note_taken();
        self.last_taken = Some(place);
    }

    /// Whether another message of its group has come back since this one was taken.
    pub fn would_overtake(&self, place: Place) -> bool {
        let has_returns =
            |out: &Out| self.groups.get(out.bucket).is_some_and(|it| it.returns != out.returns);
        self.last_taken != Some(place) && self.out.get(&place).is_some_and(has_returns)
    }

    pub fn note_rest(&mut self, place: Place) {
        let Some(out) = self.out.get_mut(&place).filter(|out| !out.is_resting) else { return };
        (out.is_resting, self.last_taken) = (true, None);
        let bucket = out.bucket;
        self.change(bucket, |group| {
            (group.resting, group.returns) = (group.resting + 1, group.returns.wrapping_add(1));
        });
    }

    pub fn note_return(&mut self, place: Place, header: &MessageHeader) {
        self.releases.note(place.lane, place.number, header);
        self.last_taken = None;
        let Some(Out { bucket, is_resting, .. }) = self.out.remove(&place) else { return };
        let (is_behind, turn) = (self.cursor.has_passed(place), Turn::of(place, header));
        // A search may have taken it from among others that the trail has yet to come to.
        let is_on_trail = self
            .trail_of(Some(bucket))
            .is_some_and(|it| self.trails.spans(it).from(place.lane) <= place.number);
        if is_behind && is_on_trail {
            self.leave_to_trail(bucket, turn);
        }
        self.change(bucket, |group| {
            (group.out, group.resting) = (group.out - 1, group.resting - u32::from(is_resting));
            group.returns = group.returns.wrapping_add(1);
            if is_behind && !is_on_trail {
                group.put_aside(turn);
            }
            if group.owner.as_ref().is_some_and(|owner| owner.claim() == Claim::Brief) {
                group.claim = Claim::Brief;
            }
        });
    }

    pub fn note_removal(&mut self, place: Place, header: &MessageHeader) {
        if let Some(Out { bucket, is_resting, .. }) = self.out.remove(&place) {
            self.change(bucket, |group| {
                (group.out, group.resting) = (group.out - 1, group.resting - u32::from(is_resting));
            });
        } else if let Some(bucket) = header.group.bucket() {
            self.forget(bucket, Turn::of(place, header));
        }
    }
}

/// The walk of a taker without a selector, by the cursor and the trails at once.
impl Groups {
    /// Where it must look in a lane.
    #[inline]
    pub fn from(&self, taker: &Taker, id: LaneId, lane: &Lane) -> u64 {
        self.cursor.from(id, lane).min(self.trails.from(taker.number, id))
    }

    fn trail_of(&self, bucket: Option<u16>) -> Option<u8> {
        let bucket = bucket.filter(|_| !self.trails.is_empty())?;
        Some(self.groups.get(bucket)?.lag.as_ref()?.trail)
    }

    /// Goes past a message that the taker has come to only for the sake of other groups, and
    /// returns whether it is such a one.
    #[inline]
    pub fn skip(&mut self, taker: &Taker, bucket: Option<u16>, turn: Turn, lane: &Lane) -> bool {
        if self.trails.is_empty() {
            return false;
        }
        let (trail, place) = (self.trail_of(bucket), turn.place);
        let is_at_cursor = self.cursor.from(place.lane, lane) <= place.number;
        if trail.map_or(is_at_cursor, |trail| self.trails.leads_to(trail, taker.number, place)) {
            return false;
        }
        self.trails.pass(taker.number, Some(place));
        if is_at_cursor && let Some(bucket) = bucket {
            self.cursor.pass(place.lane, place.number);
            self.leave_to_trail(bucket, turn);
        }
        self.end_spent_trails();
        true
    }

    /// Goes past a message that is set aside, or is about to be taken.
    #[inline]
    pub fn pass(&mut self, taker: &Taker, bucket: Option<u16>, turn: Turn) {
        self.cursor.pass(turn.place.lane, turn.place.number);
        if !self.trails.is_empty() {
            self.trails.pass(taker.number, Some(turn.place));
            let is_last = |bucket: &u16| {
                self.groups
                    .get(*bucket)
                    .and_then(|it| it.lag.as_ref())
                    .is_some_and(|lag| lag.last <= turn)
            };
            if let Some(bucket) = bucket.filter(is_last) {
                self.change(bucket, |group| group.lag = None);
            }
            self.end_spent_trails();
        }
    }

    /// The taker has found no message at all.
    #[inline]
    pub fn pass_to_end(&mut self, taker: &Taker) {
        self.trails.pass(taker.number, None);
        self.end_spent_trails();
    }

    fn end_spent_trails(&mut self) {
        while let Some(bucket) = self.trails.caught_up() {
            self.change(bucket, |group| group.lag = None);
        }
    }

    /// For a message of a group that lags. It changes nothing that [`Self::change`] keeps in step.
    fn leave_to_trail(&mut self, bucket: u16, turn: Turn) {
        let group = self.groups.get_mut(bucket).expect("it lags");
        // One that has come back must not be overtaken by those that are set aside.
        let later = group.set_aside.get(group.set_aside.partition_point(|it| *it < turn));
        if later.is_some_and(|it| it.place.lane.priority() == turn.place.lane.priority()) {
            return self.change(bucket, |group| group.put_aside(turn));
        }
        group.count(u64::strict_sub);
        let lag = group.lag.as_mut().expect("it lags");
        (lag.last, lag.messages) = (lag.last.max(turn), lag.messages.saturating_add(1));
        self.trails.spans(lag.trail).add(turn.place);
        group.count(u64::strict_add);
    }

    /// Gives a trail to the groups of some owners, in place of what is set aside for them. False if
    /// there is no room for that.
    pub fn let_lag(&mut self, made_for: u64, walker: u64, is_chosen: impl Fn(u64) -> bool) -> bool {
        if self.is_full {
            return false;
        }
        let (mut buckets, mut room) = (self.buckets_with_set_aside(), 0..self.lagging_part.room());
        let mut must_be_new = false;
        buckets.retain(|bucket| {
            let group = self.groups.get(*bucket).filter(|group| is_chosen(group.owner_number()));
            must_be_new |= group.is_some_and(|group| group.lag.is_some());
            group.is_some_and(|group| group.lag.is_some() || room.next().is_some())
        });
        let made = (!buckets.is_empty()).then(|| self.trails.make(made_for, walker, must_be_new));
        let Some(trail) = made.flatten() else {
            self.is_full = true;
            return false;
        };
        let mut spans = Spans::default();
        for bucket in buckets {
            if let Some(old) = self.trail_of(Some(bucket)) {
                spans.join(self.trails.spans(old));
            }
            self.change(bucket, |group| {
                let new = || Box::new(Lag { trail, last: Turn::earliest(), messages: 0 });
                let lag = group.lag.get_or_insert_with(new);
                lag.trail = trail;
                lag.messages = lag.messages.saturating_add(group.set_aside.len() as u32);
                for turn in core::mem::take(&mut group.set_aside) {
                    spans.add(turn.place);
                    lag.last = lag.last.max(turn);
                }
            });
        }
        self.trails.spans(trail).join(&spans);
        self.jammed_at = None;
        true
    }
}

#[cfg(test)]
mod tests {
    use highbar_store::layout::page::GroupTag;

    use super::budget::ASSURED;
    use super::*;

    #[test]
    fn any_number_of_groups_on_any_number_of_queues_stay_within_the_limits() {
        let totals = GroupTotals::new(10_000);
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
        let remembered = queues.each_ref().map(|it| it.groups.iter().count());
        assert_eq!(remembered, [16_384, 16_384, 16_384, 16_384, ASSURED, ASSURED]);
        assert_eq!(taker.standing().groups as usize, remembered.iter().sum());
        queues.iter_mut().for_each(Groups::tick);
        assert!(queues[5].remembered_part.room() > 0);
        drop(queues);
        assert_eq!(Groups::new(&totals).remembered_part.room(), 16_384);
    }
}
