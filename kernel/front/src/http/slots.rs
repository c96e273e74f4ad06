//! Who gets the room that there is for connections and for their work.

use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::task::{Poll, Waker};

use highbar_runtime::ecb::WaitList;

/// A place for each connection. When all are taken, the one that has been longest without an
/// admitted request loses its own, so silent or slow clients cannot keep others out.
pub struct Slots {
    most: usize,
    taken: RefCell<Vec<Weak<Slot>>>,
    clock: Rc<Cell<u64>>,
}

#[derive(Default)]
pub struct Slot {
    clock: Rc<Cell<u64>>,
    /// Whether it is answering a caller who was admitted, and since when that has been as it is.
    claim: Cell<(bool, u64)>,
    is_lost: Cell<bool>,
    holder: WaitList,
}

impl Slots {
    pub fn new(most: usize) -> Self {
        Self { most, taken: RefCell::default(), clock: Rc::default() }
    }

    pub fn take(&self) -> Rc<Slot> {
        let mut taken = self.taken.borrow_mut();
        taken.retain(|slot| slot.upgrade().is_some_and(|slot| !slot.is_lost.get()));
        if taken.len() >= self.most
            && let Some(weakest) =
                taken.iter().filter_map(Weak::upgrade).min_by_key(|slot| slot.claim.get())
        {
            weakest.is_lost.set(true);
            weakest.holder.wake_all();
        }
        let slot = Rc::new(Slot { clock: self.clock.clone(), ..Slot::default() });
        slot.set_busy(false);
        taken.push(Rc::downgrade(&slot));
        slot
    }
}

impl Slot {
    pub fn set_busy(&self, is_busy: bool) {
        self.claim.set((is_busy, self.clock.replace(self.clock.get() + 1)));
    }

    pub fn is_busy(&self) -> bool {
        self.claim.get().0
    }

    pub fn poll_lost(&self, waker: &Waker) -> Poll<()> {
        if self.is_lost.get() { Poll::Ready(()) } else { self.holder.wait(waker) }
    }
}

/// Leave for so many pieces of work at once.
pub struct Permits(Rc<(Cell<usize>, WaitList)>);

/// It is given back when it is dropped.
pub struct Permit(Rc<(Cell<usize>, WaitList)>);

impl Permits {
    pub fn new(count: usize) -> Self {
        Self(Rc::new((Cell::new(count), WaitList::default())))
    }

    pub fn try_take(&self) -> Option<Permit> {
        let (free, _) = &*self.0;
        free.set(free.get().checked_sub(1)?);
        Some(Permit(self.0.clone()))
    }

    pub async fn take(&self) -> Permit {
        let (_, waiting) = &*self.0;
        waiting.until(|| self.try_take()).await
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let (free, waiting) = &*self.0;
        free.update(|count| count + 1);
        waiting.wake_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_idle_loses_its_slot_and_a_busy_one_only_if_all_are() {
        let slots = Slots::new(2);
        let is_lost = |slot: &Rc<Slot>| slot.poll_lost(Waker::noop()).is_ready();
        let busy = slots.take();
        busy.set_busy(true);
        let [idle, next] = [slots.take(), slots.take()];
        assert_eq!([&busy, &idle, &next].map(is_lost), [false, true, false]);
        next.set_busy(true);
        drop(slots.take());
        assert_eq!([&busy, &next].map(is_lost), [true, false]);
        assert!(!is_lost(&slots.take()) && !is_lost(&next));
    }
}
