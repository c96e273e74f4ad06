//! What a search goes back for when a group that it had to pass comes free.
//!
//! It goes back for that group's messages alone, and keeps its place among them. So a group that
//! is taken and freed again and again is still walked once.

use alloc::collections::BTreeMap;

use highbar_store::layout::LaneId;

use super::cursor::{Cursor, Place};
use super::spans::Spans;

/// For any more, the search meets again every message that lies between a group's.
const GROUPS_MAX: usize = 256;

#[derive(Default)]
pub struct Revisits {
    /// By bucket.
    groups: BTreeMap<u16, Spans>,
    /// What has yet to be walked for any of them.
    all: Spans,
}

fn go_back_for_all(cursor: &Cursor, spans: &Spans) {
    spans.iter().for_each(|(lane, numbers)| cursor.go_back_for(lane, numbers));
}

impl Revisits {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    #[inline]
    pub fn from(&self, lane: LaneId) -> u64 {
        self.all.from(lane)
    }

    pub fn add(&mut self, bucket: u16, spans: &Spans, cursor: &Cursor) {
        if self.groups.len() >= GROUPS_MAX && !self.groups.contains_key(&bucket) {
            return go_back_for_all(cursor, spans);
        }
        self.groups.entry(bucket).or_default().join(spans);
        self.all.join(spans);
    }

    /// Moves past a message, and returns whether it is one to go back for.
    pub fn pass(&mut self, bucket: Option<u16>, place: Place) -> bool {
        self.all.pass(place);
        let spans = bucket.and_then(|bucket| self.groups.get_mut(&bucket));
        let is_wanted = spans.is_some_and(|spans| {
            let is_wanted = spans.contains(place);
            spans.pass(place);
            is_wanted
        });
        if self.all.is_empty() {
            self.groups.clear();
        } else if let Some(bucket) =
            bucket.filter(|it| self.groups.get(it).is_some_and(Spans::is_empty))
        {
            self.give_up(bucket);
        }
        is_wanted
    }

    /// Returns what is left of the group.
    pub fn give_up(&mut self, bucket: u16) -> Option<Spans> {
        let rest = self.groups.remove(&bucket);
        if self.groups.is_empty() {
            self.all = Spans::default();
        }
        rest
    }

    /// For a queue that no longer tells its groups apart.
    pub fn leave_to(&mut self, cursor: &Cursor) {
        go_back_for_all(cursor, &core::mem::take(self).all);
    }
}
