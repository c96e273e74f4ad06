//! How many lanes are awake, against how many may be.

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use highbar_runtime::ecb::WaitList;
use highbar_store::layout::ObjectId;

/// A display asks several times about one queue, so a copy is worth keeping for a moment.
const GLANCES_MAX: usize = 16;

#[derive(Default)]
pub struct Crowd {
    pub lanes_max: usize,
    /// A queue that has none counts as one.
    lanes: Cell<usize>,
    /// Those of queues that could not sleep whatever the disk did, when they were last counted.
    /// They do not count against the limit, or one client could hold up the others.
    pub busy_lanes: Cell<usize>,
    /// Sleeping queues that have been unpacked to be read.
    pub(super) glances: RefCell<Vec<ObjectId>>,
    /// Woken when there are too many of either.
    pub watcher: WaitList,
}

impl Crowd {
    pub fn new(lanes_max: usize) -> Self {
        Self { lanes_max, ..Self::default() }
    }

    pub fn lanes(&self) -> usize {
        self.lanes.get()
    }

    /// Whether more than so many eighths of the limit are awake.
    #[inline]
    pub fn exceeds(&self, eighths: usize) -> bool {
        self.lanes() > self.busy_lanes.get() + self.lanes_max * eighths / 8
    }

    /// From half on, queues are put to sleep while others wake.
    pub fn needs_thinning(&self) -> bool {
        self.exceeds(4)
    }

    pub fn has_many_glances(&self) -> bool {
        self.glances.borrow().len() > GLANCES_MAX
    }

    pub(super) fn add(&self, lanes: usize) {
        self.lanes.update(|all| all + lanes);
        if self.needs_thinning() {
            self.watcher.wake_all();
        }
    }

    pub(super) fn remove(&self, lanes: usize) {
        self.lanes.update(|all| all - lanes);
    }

    pub(super) fn note_glance(&self, queue: ObjectId) {
        self.glances.borrow_mut().push(queue);
        if self.has_many_glances() {
            self.watcher.wake_all();
        }
    }
}
