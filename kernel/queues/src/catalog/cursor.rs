//! How far a browse or a search has come, so that it meets each message once.
//!
//! A search passes over messages that are leased. When one is released it goes back for that
//! message alone, and not for those after it.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::ops::Range;

use highbar_store::layout::LaneId;
use highbar_store::layout::page::{IdHash, MessageHeader};
use highbar_store::memory::RangeSet;

use crate::lane::Lane;

/// For each lane of a search. Past it, neighbouring ranges join, and what lies between is met again.
const RETURNED_RANGES_MAX: usize = 256;
/// For each lane. Past it the oldest is forgotten, and comes again if another getter returns it.
const DECLINED_RANGES_MAX: usize = 1024;
/// After so many messages with its ID, each within so many of the last, a search reads whole runs.
const STREAK_MESSAGES: u32 = 16;
const STREAK_GAP_MAX: u64 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub lane: LaneId,
    pub number: u64,
}

impl Place {
    pub fn lane_index(self) -> usize {
        self.lane.byte().into()
    }
}

/// Narrows a handle's gets to the messages that may have these IDs. Each has two hashes, which
/// may be the same, as an MQI's ID is one ID with or without the zeros that pad it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub message_id: Option<[IdHash; 2]>,
    pub correlation_id: Option<[IdHash; 2]>,
}

impl Selection {
    pub(crate) fn admits(&self, header: &MessageHeader) -> bool {
        self.message_id.is_none_or(|ids| ids.contains(&header.message_id))
            && self.correlation_id.is_none_or(|ids| ids.contains(&header.correlation_id))
    }
}

/// Whether gets are for the message under a browse's cursor alone.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Repeat {
    #[default]
    Off,
    Due(Place),
    Done,
}

#[derive(Clone, Copy, Default)]
struct KeptPlace {
    next: [u64; LaneId::COUNT],
    last: Option<Place>,
    leap: Option<(u8, u64)>,
}

#[derive(Default)]
pub struct Cursor {
    pub selection: Cell<Option<Selection>>,
    /// For each lane, the number after the last that was met.
    next: [Cell<u64>; LaneId::COUNT],
    pub last: Cell<Option<Place>>,
    /// The priority and stamp of the message that a browse last found by its ID. It has passed the
    /// earlier ones in both lanes of that priority.
    leap: Cell<Option<(u8, u64)>>,
    /// What those were when a browse last wanted a message.
    place: Cell<KeptPlace>,
    /// The IDs that it last found, where, and how many close together up to there.
    streak: Cell<Option<([IdHash; 2], Place, u32)>>,
    /// The IDs for which its getter last waited, and the number of that wait.
    pub wait: Cell<Option<([IdHash; 2], u64)>>,
    pub repeat: Cell<Repeat>,
    /// Its queue's count of changes, if the last get found nothing and the next would look alike.
    pub found_nothing: Cell<Option<u64>>,
    /// Messages before `next` which have been released since.
    returned: RefCell<BTreeMap<LaneId, RangeSet>>,
    is_following: Cell<bool>,
    /// Of the last grouped message that was offered, until another of its group comes back.
    pub offered_bucket: Cell<Option<u16>>,
    /// Messages that its getter never wants again.
    declined: RefCell<BTreeMap<LaneId, RangeSet>>,
}

impl Cursor {
    fn next(&self, lane: LaneId) -> &Cell<u64> {
        &self.next[usize::from(lane.byte())]
    }

    /// Where to look in a lane.
    #[inline]
    pub fn from(&self, id: LaneId, lane: &Lane) -> u64 {
        if self.is_following.get()
            && let Some(returned) = self.returned.borrow_mut().get_mut(&id)
        {
            while let Some(first) = first_in(returned) {
                match lane.skip_taken(first) {
                    untaken if untaken > first => returned.remove(first..untaken),
                    _ => return first,
                }
            }
        }
        self.next(id).get()
    }

    /// Moves past a message. False if it had been met already, or declined.
    pub fn pass(&self, lane: LaneId, number: u64) -> bool {
        let is_new = number >= self.next(lane).get();
        self.next(lane).update(|next| next.max(number + 1));
        self.last.set(Some(Place { lane, number }));
        let has_returned = self.returned.borrow_mut().get_mut(&lane).is_some_and(|returned| {
            let has_returned = returned.contains(number);
            returned.remove(0..number + 1);
            has_returned
        });
        (is_new || has_returned) && !self.has_declined(lane, number)
    }

    /// The lanes have nothing more with its ID. A browse stays, as it is not told of what comes back.
    pub fn find_none_in<'a>(&self, lanes: impl Iterator<Item = &'a Lane>) {
        if self.is_following.get() {
            lanes.for_each(|lane| self.next(lane.key().lane).set(lane.end()));
            self.returned.borrow_mut().clear();
        }
    }

    /// A browse has found a message by its ID, and so is past all that come before it.
    pub fn leap_to<'a>(&self, to: LaneId, stamp: u64, lanes: impl Iterator<Item = &'a Lane>) {
        for lane in lanes.filter(|lane| lane.key().lane.priority() > to.priority()) {
            self.next(lane.key().lane).set(lane.end());
        }
        if !self.has_leapt(to, stamp) {
            self.leap.set(Some((to.priority(), stamp)));
        }
    }

    #[inline]
    pub fn has_leapt(&self, lane: LaneId, stamp: u64) -> bool {
        self.leap.get().is_some_and(|leap| leap.0 == lane.priority() && stamp < leap.1)
    }

    /// How many messages with these IDs it would have found close together, with this one.
    fn streak_at(&self, ids: [IdHash; 2], place: Place) -> u32 {
        let streak = self.streak.get().filter(|(its_ids, last, _)| {
            let is_close = (last.number..=last.number + STREAK_GAP_MAX).contains(&place.number);
            *its_ids == ids && last.lane == place.lane && is_close
        });
        streak.map_or(1, |(.., count)| count.saturating_add(1))
    }

    pub fn is_in_streak(&self, ids: [IdHash; 2], place: Place) -> bool {
        self.streak_at(ids, place) > STREAK_MESSAGES
    }

    pub fn note_find(&self, ids: [IdHash; 2], place: Place) {
        self.streak.set(Some((ids, place, self.streak_at(ids, place))));
    }

    pub fn decline(&self, lane: LaneId, number: u64) {
        let mut lanes = self.declined.borrow_mut();
        let declined = lanes.entry(lane).or_default();
        if declined.range_count() >= DECLINED_RANGES_MAX {
            let oldest = declined.overlapping(&(0..u64::MAX)).next();
            declined.remove(oldest.unwrap_or_default());
        }
        declined.insert(number..number + 1);
    }

    /// From then on it searches, so that no get has to step over them all again.
    #[inline]
    pub fn has_declined_any(&self) -> bool {
        !self.declined.borrow().is_empty()
    }

    fn has_declined(&self, lane: LaneId, number: u64) -> bool {
        self.declined.borrow().get(&lane).is_some_and(|declined| declined.contains(number))
    }

    pub fn keep_place(&self) {
        let next = self.next.each_ref().map(Cell::get);
        self.place.set(KeptPlace { next, last: self.last.get(), leap: self.leap.get() });
    }

    pub fn return_to_place(&self) {
        let KeptPlace { next: numbers, last, leap } = self.place.get();
        self.leap.set(leap);
        self.last.set(last);
        self.next.iter().zip(numbers).for_each(|(next, number)| next.set(number));
    }

    pub fn rewind(&self) {
        self.found_nothing.take();
        self.place.take();
        self.return_to_place();
        self.returned.borrow_mut().clear();
    }

    pub fn has_passed(&self, Place { lane, number }: Place) -> bool {
        number < self.next(lane).get()
    }

    /// Whether it has yet to come to the message, and will not skip it.
    pub fn will_meet(&self, place: Place, lane: &Lane) -> bool {
        let skips =
            |it: Selection| lane.header_at(place.number).is_some_and(|header| !it.admits(&header));
        self.from(place.lane, lane) <= place.number && !self.selection.get().is_some_and(skips)
    }

    /// Meets again those of these messages that it has passed.
    pub fn go_back_for(&self, lane: LaneId, numbers: Range<u64>) {
        let mut lanes = self.returned.borrow_mut();
        let returned = lanes.entry(lane).or_default();
        returned.insert(numbers.start..numbers.end.min(self.next(lane).get()));
        if returned.range_count() > RETURNED_RANGES_MAX {
            let all = || returned.overlapping(&(0..u64::MAX));
            let gaps = all().zip(all().skip(1)).map(|(before, after)| before.end..after.start);
            let narrowest = gaps.min_by_key(|gap| gap.end - gap.start);
            returned.insert(narrowest.expect("there are several ranges"));
        }
    }
}

fn first_in(set: &RangeSet) -> Option<u64> {
    set.overlapping(&(0..u64::MAX)).next().map(|range| range.start)
}

/// The searches of a queue that are told of each lease that is given up.
#[derive(Default)]
pub struct Releases(Vec<Rc<Cursor>>);

impl Releases {
    pub fn follow(&mut self, cursor: &Rc<Cursor>) {
        if !cursor.is_following.replace(true) {
            self.0.push(cursor.clone());
        }
    }

    pub fn forget(&mut self, cursor: &Rc<Cursor>) {
        if cursor.is_following.take() {
            self.0.retain(|other| !Rc::ptr_eq(other, cursor));
        }
    }

    pub fn note(&mut self, lane: LaneId, number: u64, header: &MessageHeader) {
        for cursor in &self.0 {
            if cursor.offered_bucket.get() == header.group.bucket() {
                cursor.offered_bucket.set(None);
            }
            if number < cursor.next(lane).get()
                && cursor.selection.get().is_none_or(|selection| selection.admits(header))
                && !cursor.has_declined(lane, number)
            {
                cursor.go_back_for(lane, number..number + 1);
            }
        }
    }
}
