//! A client's consumer, as its queue knows it. Channels and commands that get messages have none.

use alloc::rc::Rc;
use core::cell::{Cell, RefCell};

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::page::{GroupTag, IdHash};

use super::cursor::Cursor;
use super::revisits::Revisits;

/// A taker that has had this many grouped messages lately will soon have taken all that is set
/// aside for it. To wait for that costs less than to read its messages twice.
const BRISK_MESSAGES: u32 = 10_000;

/// Finds the group of a message whose header does not have it, given the message's start and
/// whether that is all of it. [`GroupTag::UNKNOWN`] asks for more.
pub type ReadGroup = fn(&[u8], bool) -> GroupTag;

/// Whom a taker keeps from its groups while it holds none of their messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Claim {
    /// Nobody.
    #[default]
    Brief,
    /// Takers with this same selector. Any other may want messages that it would leave.
    Selected(IdHash),
    Whole,
}

/// What displays show of a taker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub priority: i32,
    /// Another is its queue's single active consumer.
    pub is_standby: bool,
    pub groups: u64,
    /// The messages of those groups that have been passed over, and wait for it: those whose places
    /// are noted, and those of groups that lag.
    pub(crate) set_aside: u64,
    pub lagging: u64,
    /// For how long it has asked for no message while others passed over its groups.
    pub stalled_s: u32,
    /// No more can be passed over on its queue, and it has the most set aside.
    pub blocks_others: bool,
}

impl Standing {
    /// The messages of its groups that have been passed over.
    pub fn waiting_messages(&self) -> u64 {
        self.set_aside + self.lagging
    }
}

pub struct Taker {
    /// From 1, in the order in which they came.
    pub(crate) number: u64,
    pub(crate) cursor: Rc<Cursor>,
    pub(crate) read_group: ReadGroup,
    claim: Cell<Claim>,
    standing: Cell<Standing>,
    has_credit: Cell<bool>,
    /// Takers of a lower priority that have left a message for it.
    pub(crate) juniors: WaitList,
    /// For how many ticks they have waited since it last asked for one.
    pub(crate) awaited_s: Cell<u32>,
    /// Its [`Self::terms`] when a group first barred its search.
    barred_on: Cell<Option<(Claim, bool)>>,
    pub(crate) revisits: RefCell<Revisits>,
    /// Since it last asked for a message, another's search has had to pass one of its groups.
    pub(crate) bars_search: Cell<bool>,
    /// How many grouped messages it has taken since the last tick, and in the tick before.
    taken: Cell<[u32; 2]>,
}

impl Taker {
    pub(crate) fn new(number: u64, priority: i32, cursor: Rc<Cursor>, read: ReadGroup) -> Self {
        Self {
            number,
            cursor,
            read_group: read,
            claim: Cell::new(Claim::Whole),
            standing: Cell::new(Standing { priority, ..Standing::default() }),
            has_credit: Cell::new(false),
            juniors: WaitList::default(),
            awaited_s: Cell::new(0),
            barred_on: Cell::new(None),
            revisits: RefCell::default(),
            bars_search: Cell::new(false),
            taken: Cell::default(),
        }
    }

    #[inline]
    pub fn standing(&self) -> Standing {
        self.standing.get()
    }

    #[inline]
    pub(crate) fn change(&self, change: impl FnOnce(&mut Standing)) {
        let mut standing = self.standing.get();
        change(&mut standing);
        self.standing.set(standing);
    }

    pub fn set_claim(&self, claim: Claim) {
        self.claim.set(claim);
    }

    /// One that has declined a message must let others have it.
    pub(crate) fn claim(&self) -> Claim {
        if self.cursor.has_declined_any() { Claim::Brief } else { self.claim.get() }
    }

    #[inline]
    pub fn note_credit(&self, has_credit: bool) {
        if self.has_credit.replace(has_credit) && !has_credit {
            self.juniors.wake_all();
        }
    }

    pub(crate) fn has_credit(&self) -> bool {
        self.has_credit.get()
    }

    #[inline]
    pub(crate) fn note_get(&self) {
        self.change(|standing| standing.stalled_s = 0);
        self.awaited_s.set(0);
        self.bars_search.set(false);
        if !self.juniors.is_empty() {
            self.juniors.wake_all();
        }
    }

    /// Whether it goes through the queue by its own cursor.
    #[inline]
    pub(crate) fn searches(&self) -> bool {
        self.cursor.selection.get().is_some() || self.cursor.has_declined_any()
    }

    /// As an MQGET with a selector does, and any getter that asks for an ID.
    pub(crate) fn seeks_one_message(&self) -> bool {
        self.cursor.selection.get().is_some_and(|it| {
            self.claim.get() == Claim::Brief || it.message_id.or(it.correlation_id).is_some()
        })
    }

    /// Whether others have passed over messages of its groups.
    pub(crate) fn is_awaited(&self) -> bool {
        self.standing().waiting_messages() > 0 || self.bars_search.get() && !self.has_credit()
    }

    #[inline]
    pub(crate) fn note_taken(&self) {
        self.taken.update(|[now, before]| [now.saturating_add(1), before]);
    }

    pub(crate) fn age_takings(&self) {
        self.taken.update(|[now, _]| [0, now]);
    }

    pub(crate) fn has_taken_lately(&self) -> bool {
        self.taken.get() != [0; 2]
    }

    pub(crate) fn is_brisk(&self) -> bool {
        let [now, before] = self.taken.get();
        now.saturating_add(before) >= BRISK_MESSAGES
    }

    /// All about it that decides which groups bar it.
    fn terms(&self) -> (Claim, bool) {
        (self.claim(), self.seeks_one_message())
    }

    pub(crate) fn note_barred(&self) {
        self.barred_on.update(|terms| terms.or(Some(self.terms())));
    }

    /// True once after a change, such as a decline, that may have lifted the bars that it met.
    #[inline]
    pub(crate) fn take_change_of_terms(&self) -> bool {
        let has_changed = self.barred_on.get().is_some_and(|terms| terms != self.terms());
        if has_changed {
            self.barred_on.set(None);
        }
        has_changed
    }
}
