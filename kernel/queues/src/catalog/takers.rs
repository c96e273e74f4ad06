//! A queue's takers: which is active, which goes first, and when one must give up its groups.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::task::Waker;

use super::attribute::Settings;
use super::cursor::{Cursor, Place};
use super::groups::{ANYONE, GroupTotals, Groups};
use super::lanes::Lanes;
use super::taker::{Claim, ReadGroup, Taker};

/// A taker with credit may be unable to use it, as when its socket is full. Those of a lower
/// priority wait for it until the second tick.
const PRIORITY_PATIENCE_S: u32 = 2;
/// A taker whose groups are in others' way loses its claims if it asks for nothing for this long.
const CLAIM_PATIENCE_S: u32 = 10;

/// What comes of asking for room to pass another's message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Made,
    /// The taker that is in the way is brisk.
    Soon,
    Barred,
}

pub struct Takers {
    /// The highest priority first, and then in the order in which they came.
    members: Vec<Rc<Taker>>,
    last_number: u64,
    /// The number of the single active one, if the queue has such.
    active: Option<u64>,
    /// The one before it has gone, and a unit of work may still hold messages that it took.
    pub is_handing_over: bool,
    /// One that drains or takes single messages has been given none, though others' messages wait.
    has_turned_away: bool,
    /// From the first grouped message on.
    pub groups: Option<Box<Groups>>,
    totals: GroupTotals,
}

impl Takers {
    pub fn new(totals: GroupTotals) -> Self {
        let (members, last_number, active, is_handing_over, groups) = Default::default();
        Self {
            members,
            last_number,
            active,
            is_handing_over,
            has_turned_away: false,
            groups,
            totals,
        }
    }

    /// The caller must then call [`Self::review`].
    pub fn join(&mut self, priority: i32, cursor: Rc<Cursor>, read: ReadGroup) -> Rc<Taker> {
        self.last_number += 1;
        let taker = Rc::new(Taker::new(self.last_number, priority, cursor, read));
        let at = self.members.partition_point(|other| other.standing().priority >= priority);
        self.members.insert(at, taker.clone());
        taker
    }

    /// The caller must then call [`Self::review`].
    pub fn leave(&mut self, taker: &Taker) {
        self.members.retain(|other| other.number != taker.number);
        taker.note_credit(false);
        self.is_handing_over |= self.active.take_if(|active| *active == taker.number).is_some();
        if let Some(groups) = self.groups.as_mut().filter(|_| taker.standing().groups > 0) {
            groups.end_claims(|owner| owner.number == taker.number);
        }
    }

    pub fn groups(&mut self) -> &mut Groups {
        self.groups.get_or_insert_with(|| Box::new(Groups::new(&self.totals)))
    }

    /// After any change to the members or to the queue's definition. Returns whether waiting takers
    /// must look again.
    pub fn review(&mut self, settings: &Settings) -> bool {
        let before = (self.active, self.is_handing_over);
        let first = self.members.first().map(|taker| taker.number);
        self.active = self.active.or(first).filter(|_| settings.has_single_consumer);
        self.is_handing_over &= settings.has_single_consumer;
        let ended = self.groups.take_if(|_| !settings.keeps_groups);
        let ends_groups = ended.is_some();
        for taker in &self.members {
            taker.change(|standing| {
                standing.is_standby = self.active.is_some_and(|active| active != taker.number);
                if ends_groups {
                    (standing.groups, standing.set_aside, standing.lagging) = (0, 0, 0);
                }
            });
            if let Some(groups) = ended.as_ref().filter(|_| taker.searches()) {
                groups.send_back(taker);
                taker.revisits.borrow_mut().leave_to(&taker.cursor);
            }
        }
        self.review_claims();
        ends_groups || before != (self.active, self.is_handing_over)
    }

    fn review_claims(&mut self) {
        let Some(groups) = &mut self.groups else { return };
        let is_in_the_way = groups.is_jammed() || self.has_turned_away;
        let gives_up = |taker: &Taker| {
            let standing = taker.standing();
            let is_overdue = is_in_the_way && standing.stalled_s >= CLAIM_PATIENCE_S;
            is_overdue || standing.is_standby || taker.claim() == Claim::Brief
        };
        if self.members.iter().any(|taker| taker.standing().groups > 0 && gives_up(taker)) {
            groups.end_claims(gives_up);
        }
    }

    /// Whether [`Self::tick`] would do anything before the next get.
    pub fn need_ticks(&self) -> bool {
        self.groups.is_some() || self.members.iter().any(|taker| !taker.juniors.is_empty())
    }

    /// At each tick of the monitor.
    pub fn tick(&mut self) {
        let is_jammed = self.groups.as_ref().is_some_and(|groups| groups.is_jammed());
        let most = self.members.iter().map(|taker| taker.standing().set_aside).max();
        let has_search = self.members.iter().any(|taker| taker.searches());
        for taker in &self.members {
            let may_bar = taker.standing().groups > 0 && (has_search || self.has_turned_away);
            taker.bars_search.update(|bars| bars && may_bar);
            taker.change(|it| {
                it.stalled_s = if taker.is_awaited() { it.stalled_s.saturating_add(1) } else { 0 };
                it.blocks_others = is_jammed
                    && it.set_aside > 0
                    && Some(it.set_aside) == most
                    && !taker.is_brisk();
            });
            taker.age_takings();
            if !taker.juniors.is_empty() {
                taker.awaited_s.update(|waited_s| waited_s + 1);
                taker.juniors.wake_all();
            }
        }
        self.has_turned_away &= self.members.iter().any(|taker| taker.is_awaited());
        self.review_claims();
        self.groups.iter_mut().for_each(|groups| groups.tick());
    }

    /// A getter is being told that the queue is empty, so idle owners of groups are in its way.
    pub fn note_turned_away(&mut self) {
        self.has_turned_away = self.members.iter().any(|taker| taker.is_awaited());
    }

    /// For a taker that has found no room to set a message aside.
    pub fn make_way(&mut self, taker: &Taker) -> Way {
        let Self { members, groups: Some(groups), .. } = self else { return Way::Barred };
        let set_aside = |it: &&Rc<Taker>| it.standing().set_aside;
        let most = members.iter().max_by_key(set_aside).expect("the taker is one");
        // Of groups that are free, or whose owners have gone and left work open.
        let rest = groups.set_aside_count() - members.iter().map(|it| set_aside(&it)).sum::<u64>();
        let is_brisk = most.number != taker.number && most.is_brisk();
        let is_made = if rest > set_aside(&most) {
            groups
                .let_lag(ANYONE, taker.number, |owner| members.iter().all(|it| it.number != owner))
        } else if is_brisk && taker.has_taken_lately() {
            return Way::Soon;
        } else if is_brisk && set_aside(&most) < groups.set_aside_count() / 8 * 7 {
            // Several share these messages, and each would need a trail of its own through them.
            return Way::Barred;
        } else {
            groups.let_lag(most.number, taker.number, |owner| owner == most.number)
        };
        if is_made { Way::Made } else { Way::Barred }
    }

    /// `leased` counts the queue's messages that anyone holds.
    #[inline]
    pub fn may_get(&mut self, taker: &Taker, leased: u64) -> bool {
        self.is_handing_over &= leased > 0;
        !self.is_handing_over && !taker.standing().is_standby
    }

    /// Whether it must leave the message for a taker of a higher priority. If so, the waker is
    /// woken when that may have changed.
    #[inline]
    pub fn must_yield(&self, taker: &Taker, place: Place, lanes: &Lanes, waker: &Waker) -> bool {
        let priority = taker.standing().priority;
        let mut seniors = self.members.iter().take_while(|it| it.standing().priority > priority);
        let will_meet_it = |senior: &Taker| match senior.searches() {
            true => {
                senior.cursor.will_meet(place, &lanes[&place.lane])
                    || senior.revisits.borrow().from(place.lane) <= place.number
            }
            // Only a search goes past a jam.
            false => !(taker.searches() && self.groups.as_ref().is_some_and(|it| it.is_jammed())),
        };
        let senior = seniors.find(|senior| {
            senior.has_credit()
                && !senior.standing().is_standby
                && senior.awaited_s.get() < PRIORITY_PATIENCE_S
                && will_meet_it(senior)
        });
        senior.inspect(|senior| senior.juniors.add(waker)).is_some()
    }

    /// Acts on what has changed, and returns whether waiting takers must look again.
    #[inline]
    pub fn take_news(&mut self, leased: u64) -> bool {
        let has_handed_over = self.is_handing_over && leased == 0;
        self.is_handing_over &= !has_handed_over;
        let Some(groups) = &mut self.groups else { return has_handed_over };
        let has_opened = !groups.opened.is_empty();
        for (bucket, missed) in core::mem::take(&mut groups.opened) {
            self.members.iter().for_each(|taker| missed.send_back(bucket, taker));
        }
        core::mem::take(&mut groups.must_wake) || has_opened || has_handed_over
    }

    /// Whether it has nothing that a later taker would need to know.
    #[inline]
    pub fn is_spent(&self) -> bool {
        self.members.is_empty()
            && !self.is_handing_over
            && self.groups.as_ref().is_none_or(|groups| !groups.has_messages_out())
    }
}
