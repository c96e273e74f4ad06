//! A client's consumer, as its queue knows it. Channels and commands that get messages have none.

use alloc::rc::Rc;
use core::cell::Cell;

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::page::{GroupTag, IdHash};

use super::cursor::Cursor;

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
    pub groups: u32,
    /// The messages of those groups that have been passed over, and wait for it.
    pub set_aside: u32,
    /// For how long it has had such messages and asked for none.
    pub stalled_s: u32,
    /// No more can be set aside on its queue, and it has the most.
    pub blocks_others: bool,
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
        if !self.juniors.is_empty() {
            self.juniors.wake_all();
        }
    }

    /// Whether it goes through the queue by its own cursor.
    #[inline]
    pub(crate) fn searches(&self) -> bool {
        self.cursor.selection.get().is_some() || self.cursor.has_declined_any()
    }

    /// As an MQGET by correlation ID does.
    pub(crate) fn seeks_one_message(&self) -> bool {
        self.claim.get() == Claim::Brief && self.cursor.selection.get().is_some()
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
