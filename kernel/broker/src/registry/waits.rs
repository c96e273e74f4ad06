//! Every client's call that waits, with its cause.

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::RefCell;
use core::future::poll_fn;
use core::pin::Pin;

use highbar_queues::{Qmgr, Wait};
use highbar_runtime::ecb::{Ecbs, Instant};

use super::connection::ConnId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Connect,
    Open,
    /// A producer that has no credit waits to put too.
    Put,
    Get,
    Commit,
    /// For the outcome of work that has been taken.
    Confirm,
    /// For a connection's bytes to be read or written.
    Transfer,
    Command,
    Backup,
}

/// Who waits, as far as that is known.
#[derive(Clone, Default)]
pub struct Party {
    pub user: Rc<str>,
    pub conn: Option<ConnId>,
    pub queue: Option<Rc<str>>,
}

#[derive(Clone)]
pub struct Waiting {
    pub call: Call,
    pub cause: Wait,
    pub since: Instant,
    pub party: Party,
}

type Slot = RefCell<Option<Waiting>>;

/// For whatever makes one call at a time. It takes no memory until it first waits.
#[derive(Default)]
pub struct Waiter(Option<Rc<Slot>>);

impl Waiter {
    /// Its call has ended, or has made progress.
    #[inline]
    pub fn end(&self) {
        if let Some(slot) = &self.0 {
            slot.take();
        }
    }
}

pub struct Waits {
    ecbs: Ecbs,
    qmgr: Qmgr,
    slots: RefCell<Vec<Weak<Slot>>>,
}

impl Waits {
    pub(super) fn new(ecbs: &Ecbs, qmgr: &Qmgr) -> Self {
        Self { ecbs: ecbs.clone(), qmgr: qmgr.clone(), slots: RefCell::default() }
    }

    /// After a call that is pending. If it noted no cause, it only waits for something to do.
    pub fn note(&self, waiter: &mut Waiter, call: Call, party: impl FnOnce() -> Party) {
        let Some(cause) = self.qmgr.take_wait() else { return waiter.end() };
        let waiting = &mut *waiter.0.get_or_insert_with(|| self.new_slot()).borrow_mut();
        match waiting.as_mut().filter(|it| it.call == call) {
            Some(waiting) if waiting.cause == cause => {}
            // A command may be long, and shows its progress only by waiting for something else.
            Some(waiting) if !waiting.cause.is_turn() && waiting.party.conn.is_some() => {
                waiting.cause = cause
            }
            _ => *waiting = Some(Waiting { call, cause, since: self.ecbs.now(), party: party() }),
        }
    }

    fn new_slot(&self) -> Rc<Slot> {
        let (slots, slot) = (&mut *self.slots.borrow_mut(), Rc::<Slot>::default());
        if slots.len() == slots.capacity() {
            slots.retain(|slot| slot.strong_count() > 0);
            slots.reserve(slots.len());
        }
        slots.push(Rc::downgrade(&slot));
        slot
    }

    /// Notes the waits of a call that has an ECB of its own.
    pub async fn watch<T>(
        &self,
        call: Call,
        user: &Rc<str>,
        mut work: Pin<&mut impl Future<Output = T>>,
    ) -> T {
        let mut waiter = Waiter::default();
        poll_fn(|context| {
            self.qmgr.take_wait();
            let poll = work.as_mut().poll(context);
            if poll.is_pending() {
                self.note(&mut waiter, call, || Party { user: user.clone(), ..Party::default() });
            }
            poll
        })
        .await
    }

    /// The longest first.
    pub fn all(&self) -> Vec<Waiting> {
        let slots = self.slots.borrow();
        let waiting = slots.iter().filter_map(|slot| slot.upgrade()?.borrow().clone());
        let mut all = Vec::from_iter(
            waiting.map(|it| Waiting { cause: self.qmgr.root_cause(it.cause), ..it }),
        );
        all.sort_by_key(|it| it.since);
        all
    }
}
