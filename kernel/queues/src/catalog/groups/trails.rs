//! The trails of a queue, on which groups that lag catch up with the shared cursor.
//!
//! A taker follows every trail that has a group for it, and the cursor, in one walk. So trails
//! that cover the same messages cost it one look at each.

use alloc::collections::{BTreeMap, BTreeSet};

use highbar_store::layout::LaneId;

use super::group::ANYONE;
use crate::catalog::cursor::Place;
use crate::catalog::spans::Spans;

const TRAILS_MAX: u8 = 64;

#[derive(Default)]
struct Trail {
    /// What it has yet to go through.
    spans: Spans,
    buckets: BTreeSet<u16>,
    /// By a taker's number: of how many of those groups it may have the next message.
    takers: BTreeMap<u64, u32>,
    /// The number of the taker that had its first groups.
    made_for: u64,
}

impl Trail {
    fn is_for(&self, taker: u64) -> bool {
        self.takers.contains_key(&taker) || self.takers.contains_key(&ANYONE)
    }
}

/// Each lasts for as long as it has a group.
#[derive(Default)]
pub struct Trails(BTreeMap<u8, Trail>);

impl Trails {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn group_count(&self) -> usize {
        self.0.values().map(|trail| trail.buckets.len()).sum()
    }

    pub fn spans(&mut self, trail: u8) -> &mut Spans {
        &mut self.0.get_mut(&trail).expect("it has a group").spans
    }

    /// For the caller to add groups to. Those that leave a trail need a new one, or two trails
    /// could pass them to and fro for ever. Nor can they join one that the `walker` follows, which
    /// would lead it back to set the same messages aside.
    pub fn make(&mut self, made_for: u64, walker: u64, must_be_new: bool) -> Option<u8> {
        let can_join = |it: &Trail| !must_be_new && it.made_for == made_for && !it.is_for(walker);
        let old = self.0.iter().find(|(_, it)| can_join(it));
        old.map(|(number, _)| *number).or_else(|| {
            let number = (0..TRAILS_MAX).find(|number| !self.0.contains_key(number))?;
            self.0.insert(number, Trail { made_for, ..Trail::default() });
            Some(number)
        })
    }

    /// A group has another trail, or another taker for its next message.
    pub fn note_change(&mut self, bucket: u16, [old, new]: [Option<(u8, Option<u64>)>; 2]) {
        if let Some((number, taker)) = new {
            let trail = self.0.get_mut(&number).expect("it has been made");
            trail.buckets.insert(bucket);
            taker.into_iter().for_each(|taker| *trail.takers.entry(taker).or_default() += 1);
        }
        let Some((number, taker)) = old else { return };
        let trail = self.0.get_mut(&number).expect("it has the group");
        if let Some(taker) = taker {
            trail.takers.entry(taker).and_modify(|groups| *groups -= 1);
            trail.takers.retain(|_, groups| *groups > 0);
        }
        if new.is_none_or(|(new, _)| new != number) {
            trail.buckets.remove(&bucket);
        }
        if trail.buckets.is_empty() {
            self.0.remove(&number);
        }
    }

    /// Where the taker must look in a lane, for the sake of any trail.
    #[inline]
    pub fn from(&self, taker: u64, lane: LaneId) -> u64 {
        let followed = self.0.values().filter(|trail| trail.is_for(taker));
        followed.map(|trail| trail.spans.from(lane)).min().unwrap_or(u64::MAX)
    }

    /// Whether this trail has brought the taker to the message.
    pub fn leads_to(&self, trail: u8, taker: u64, place: Place) -> bool {
        self.0[&trail].is_for(taker) && self.0[&trail].spans.contains(place)
    }

    /// `None` passes all that is left.
    pub fn pass(&mut self, taker: u64, place: Option<Place>) {
        for trail in self.0.values_mut().filter(|trail| trail.is_for(taker)) {
            match place {
                Some(place) => trail.spans.pass(place),
                None => trail.spans = Spans::default(),
            }
        }
    }

    pub fn pass_all(&mut self) {
        self.0.values_mut().for_each(|trail| trail.spans = Spans::default());
    }

    /// A group on a trail that has come to its end.
    pub fn caught_up(&self) -> Option<u16> {
        self.0.values().find(|trail| trail.spans.is_empty())?.buckets.first().copied()
    }
}
