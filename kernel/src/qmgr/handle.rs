//! Opening and closing queues.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::Cell;

use bitflags::bitflags;

use super::object::{Life, Object};
use super::{Qmgr, Reason};
use crate::layout::definition::Kind;
use crate::layout::page::{IdHash, MessageHeader};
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

bitflags! {
    /// The kinds of get that z/TPF's own 64-bit queues cannot do.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct GetHabits: u8 {
        const BY_CORRELATION_ID = 1;
        const BY_MESSAGE_ID = 2;
        const BROWSE = 4;
        /// An application, not a channel, has read a transmission queue.
        const FROM_TRANSMISSION_QUEUE = 8;
    }
}

/// What `DISPLAY QL-name GETDIAG` shows, since IPL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GetDiagnostics {
    pub habits: GetHabits,
    /// The last program that showed one of them.
    pub program: Option<Rc<str>>,
}

/// Narrows a handle's gets to the messages that may have these IDs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    pub message_id: Option<IdHash>,
    pub correlation_id: Option<IdHash>,
}

impl Selection {
    pub(super) fn admits(&self, header: &MessageHeader) -> bool {
        self.message_id.is_none_or(|id| id == header.message_id)
            && self.correlation_id.is_none_or(|id| id == header.correlation_id)
    }
}

/// An open queue. It cannot be deleted until this is dropped.
pub struct Handle {
    qmgr: Qmgr,
    pub(super) queue: ObjectId,
    pub(super) options: OpenOptions,
    /// For each lane, the number after the last that was browsed or searched.
    pub(super) cursor: Box<[Cell<u64>; LaneId::COUNT]>,
    pub(super) selection: Option<Selection>,
    releases_seen: Cell<u64>,
    program: Option<Rc<str>>,
    is_internal: bool,
}

impl Handle {
    /// From now on a get only offers a message, as a browse does, and offers each once. The caller
    /// reads it, and takes it with [`Qmgr::lock`] if it is really wanted.
    pub fn select(&mut self, selection: Selection) {
        self.selection = Some(selection);
    }

    /// Names the application in diagnostics.
    pub fn set_program(&mut self, program: Rc<str>) {
        self.program = Some(program);
    }

    /// Keeps the queue manager's own work, and an administrator's, out of the diagnostics.
    pub fn set_internal(&mut self) {
        self.is_internal = true;
    }

    pub(super) fn takes_at_once(&self) -> bool {
        !self.options.contains(OpenOptions::BROWSE) && self.selection.is_none()
    }

    /// Notes the kind of get, and searches again if a message may have come back behind the cursor.
    pub(super) fn begin_get(&self, queue: &mut Object) {
        let (browses, selection) =
            (self.options.contains(OpenOptions::BROWSE), self.selection.unwrap_or_default());
        if !browses
            && self.selection.is_some()
            && self.releases_seen.replace(queue.releases) != queue.releases
        {
            self.cursor.iter().for_each(|number| number.set(0));
        }
        let mut habits = GetHabits::empty();
        habits.set(GetHabits::BY_CORRELATION_ID, selection.correlation_id.is_some());
        habits.set(GetHabits::BY_MESSAGE_ID, selection.message_id.is_some());
        habits.set(GetHabits::BROWSE, browses);
        habits.set(GetHabits::FROM_TRANSMISSION_QUEUE, queue.settings.is_transmission_queue);
        if !habits.is_empty() && !self.is_internal {
            queue.diagnostics.habits |= habits;
            queue.diagnostics.program.clone_from(&self.program);
        }
    }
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
        Ok(Handle {
            qmgr: self.clone(),
            queue: id,
            options,
            cursor: Default::default(),
            selection: None,
            releases_seen: Cell::new(0),
            program: None,
            is_internal: false,
        })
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
