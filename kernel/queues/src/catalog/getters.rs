//! A queue's getters that wait. One that waits for an ID is not woken by other messages.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::task::Waker;

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::page::{IdHash, MessageHeader};

use super::cursor::Cursor;

#[derive(Default)]
pub struct Getters {
    /// Those that wait for any arrival, or for an unsweep.
    unselective: WaitList,
    /// From the first wait for an ID until the queue has no reader.
    seekers: Option<Box<Seekers>>,
}

#[derive(Default)]
struct Seekers {
    /// By hash, and then by the number of the wait.
    wakers: RefCell<BTreeMap<(IdHash, u64), Waker>>,
    last_wait: u64,
}

impl Getters {
    pub fn add(&self, waker: &Waker) {
        self.unselective.add(waker);
    }

    /// It takes the place of the cursor's last wait.
    pub fn add_seeker(&mut self, cursor: &Cursor, ids: [IdHash; 2], waker: &Waker) {
        self.end_wait(cursor);
        let Seekers { wakers, last_wait } = &mut **self.seekers.get_or_insert_default();
        *last_wait += 1;
        wakers.get_mut().extend(ids.map(|id| ((id, *last_wait), waker.clone())));
        cursor.wait.set(Some((ids, *last_wait)));
    }

    pub fn end_wait(&mut self, cursor: &Cursor) {
        if let Some(((ids, wait), seekers)) = cursor.wait.take().zip(self.seekers.as_mut()) {
            for id in ids {
                seekers.wakers.get_mut().remove(&(id, wait));
            }
        }
    }

    #[inline]
    pub fn has_seekers(&self) -> bool {
        self.seekers.as_ref().is_some_and(|seekers| !seekers.wakers.borrow().is_empty())
    }

    pub fn wake_all(&self) {
        self.wake_unselective();
        self.wake_every_seeker();
    }

    pub fn wake_unselective(&self) {
        self.unselective.wake_all();
    }

    /// For an arrival. The caller then wakes its seekers.
    #[inline]
    pub fn wake_in_rotation(&self) {
        self.unselective.wake_in_rotation();
    }

    pub fn wake_every_seeker(&self) {
        if let Some(seekers) = &self.seekers {
            seekers.wakers.take().into_values().for_each(Waker::wake);
        }
    }

    /// Rivals for one ID take turns.
    pub fn wake_seekers_of(&self, header: &MessageHeader) {
        let Some(seekers) = &self.seekers else { return };
        for id in header.ids() {
            let wakers = &mut *seekers.wakers.borrow_mut();
            let mut rivals =
                Vec::from_iter(wakers.extract_if((id, 0)..=(id, u64::MAX), |_, _| true));
            if rivals.len() > 1 {
                rivals.rotate_left(1);
            }
            rivals.into_iter().for_each(|(_, waker)| waker.wake());
        }
    }

    /// Gives back the memory of an empty list.
    pub fn trim(&mut self) {
        if self.unselective.is_empty() {
            self.unselective = WaitList::default();
        }
    }

    /// The last reader has gone. Otherwise an idle queue would keep the wakers of ECBs that have
    /// ended.
    pub fn clear(&mut self) {
        self.wake_all();
        self.seekers = None;
    }
}
