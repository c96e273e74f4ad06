//! Opening and closing queues.

use core::cell::Cell;

use bitflags::bitflags;

use super::object::{Life, Object};
use super::{Qmgr, Reason};
use crate::layout::definition::Kind;
use crate::layout::{LaneId, ObjectId};

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct OpenOptions: u8 {
        const INPUT = 1;
        const OUTPUT = 2;
        /// Gets leave the messages where they are.
        const BROWSE = 4;
    }
}

/// An open queue. It cannot be deleted until this is dropped.
pub struct Handle {
    qmgr: Qmgr,
    pub(super) queue: ObjectId,
    pub(super) options: OpenOptions,
    /// For each lane, the number after the last that was browsed.
    pub(super) cursor: [Cell<u64>; LaneId::COUNT],
}

fn count_handle(queue: &mut Object, options: OpenOptions, change: i64) {
    let counts = &mut queue.counts;
    for (option, count) in [
        (OpenOptions::INPUT, &mut counts.input_handles),
        (OpenOptions::OUTPUT, &mut counts.output_handles),
        (OpenOptions::BROWSE, &mut counts.browse_handles),
    ] {
        if options.contains(option) {
            *count = count.strict_add_signed(change);
        }
    }
}

impl Qmgr {
    pub fn open(&self, name: &str, options: OpenOptions) -> Result<Handle, Reason> {
        self.check_serving()?;
        let catalog = &mut *self.0.catalog.borrow_mut();
        let found =
            catalog.find(Kind::LocalQueue, name).filter(|queue| queue.life == Life::Defined);
        let id = found.ok_or(Reason::UnknownObjectName)?.id;
        let queue = catalog.get_mut(id).expect("it was just found");
        if queue.definition.kind != Kind::LocalQueue {
            return Err(Reason::ObjectTypeError);
        }
        if options.contains(OpenOptions::INPUT)
            && queue.settings.exclusive_input
            && queue.counts.input_handles > 0
        {
            return Err(Reason::InputIsExclusive);
        }
        count_handle(queue, options, 1);
        Ok(Handle { qmgr: self.clone(), queue: id, options, cursor: Default::default() })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(queue) = self.qmgr.0.catalog.borrow_mut().get_mut(self.queue) {
            count_handle(queue, self.options, -1);
            if !queue.has_readers() {
                // Otherwise an idle queue would keep the wakers of ECBs that have ended.
                queue.getters.wake_all();
            }
        }
    }
}
