//! What has lately gone wrong on each queue, for the doctor.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::RefCell;

use highbar_runtime::ecb::{Duration, Instant};
use highbar_store::layout::ObjectId;

const REMEMBERED_TIME: Duration = Duration::from_secs(60);

/// The latest of each queue, and when it was.
pub struct Troubles<T>(RefCell<BTreeMap<ObjectId, (T, Instant)>>);

impl<T> Default for Troubles<T> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<T: Copy> Troubles<T> {
    /// Returns whether it is the first in a while, of which the console should hear.
    pub fn note(&self, queue: ObjectId, trouble: T, now: Instant) -> bool {
        self.0.borrow_mut().insert(queue, (trouble, now)).is_none()
    }

    pub fn of(&self, queue: ObjectId) -> Option<T> {
        self.0.borrow().get(&queue).map(|(trouble, _)| *trouble)
    }

    pub fn all(&self) -> Vec<(ObjectId, T)> {
        self.0.borrow().iter().map(|(queue, (trouble, _))| (*queue, *trouble)).collect()
    }

    pub fn forget_old(&self, now: Instant) {
        self.0.borrow_mut().retain(|_, (_, at)| now < *at + REMEMBERED_TIME);
    }
}
