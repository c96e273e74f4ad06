//! Opening and closing queues.

use alloc::collections::VecDeque;
use alloc::rc::Rc;
use core::cell::RefCell;
use core::task::{Poll, Waker};

use highbar_runtime::ecb::{Instant, WaitList};

use super::route::Route;
use crate::catalog::cursor::{Cursor, Repeat};
use crate::catalog::{Catalog, Object, Queue};
use crate::{Destination, GetHabits, Lease, OpenOptions, Qmgr, Reason, Selection, Taker};

/// An open queue. It cannot be deleted until this is dropped.
pub struct Handle {
    pub(super) qmgr: Qmgr,
    pub(crate) route: Route,
    pub(crate) options: OpenOptions,
    pub(crate) cursor: Rc<Cursor>,
    pub(crate) taker: Option<Rc<Taker>>,
    program: Option<Rc<str>>,
    pub(crate) is_internal: bool,
    /// CAPEXPRY does not apply to its puts.
    pub(crate) ignores_cap: bool,
    is_creator: bool,
}

/// Temporary queues whose creators have closed them.
#[derive(Default)]
pub struct Abandoned {
    names: RefCell<VecDeque<Rc<str>>>,
    service: WaitList,
}

impl Handle {
    /// From now on a get only offers a message, as a browse does, and offers each once. The caller
    /// reads it, and takes it with [`Qmgr::lock`] if it is really wanted.
    pub fn select(&mut self, selection: Selection) {
        self.cursor.found_nothing.take();
        self.cursor.selection.set(Some(selection));
    }

    /// Changes what later gets look for. A browse goes on from the last message that it wanted.
    pub fn reselect(&mut self, selection: Option<Selection>) {
        self.cursor.found_nothing.take();
        match self.cursor.selection.replace(selection) {
            _ if !self.options.contains(OpenOptions::BROWSE) => self.rewind(),
            Some(_) => self.cursor.return_to_place(),
            None => self.keep_place(),
        }
    }

    /// Notes that a browse wanted the message that it was last offered.
    pub fn keep_place(&self) {
        self.cursor.keep_place();
    }

    /// While it `repeats`, a browse meets only the last message that it wanted, and that once.
    pub fn set_repeating(&mut self, repeats: bool) {
        let mut repeat = Repeat::Off;
        if repeats && self.options.contains(OpenOptions::BROWSE) {
            self.reselect(self.cursor.selection.get());
            repeat = self.cursor.last.get().map_or(Repeat::Done, Repeat::Due);
        }
        if self.cursor.repeat.replace(repeat) != repeat {
            self.cursor.found_nothing.take();
        }
    }

    /// Moves the cursor back to the head of the queue.
    pub fn rewind(&self) {
        self.cursor.rewind();
    }

    pub fn is_selecting(&self) -> bool {
        self.cursor.selection.get().is_some()
    }

    /// Once it has been enrolled.
    #[inline]
    pub fn taker(&self) -> Option<&Rc<Taker>> {
        self.taker.as_ref()
    }

    /// Names the application in diagnostics.
    pub fn set_program(&mut self, program: Rc<str>) {
        self.program = Some(program);
    }

    /// If it was opened through a remote queue.
    pub fn destination(&self) -> Option<&Destination> {
        self.route.destination.as_ref()
    }

    /// Whether its queue will be gone after an IPL.
    pub fn is_temporary(&self) -> bool {
        let catalog = self.qmgr.0.catalog.borrow();
        catalog.queue(self.route.queue).is_some_and(|queue| queue.settings.is_temporary)
    }

    /// Makes closing this handle abandon its queue.
    pub fn into_creator(mut self) -> Self {
        self.is_creator = true;
        self
    }

    /// For an administrator's work: it stays out of the diagnostics, and gets poison messages and
    /// those of an inhibited queue.
    pub fn set_internal(&mut self) {
        self.is_internal = true;
        if let Some(queue) = self.qmgr.0.catalog.borrow_mut().queue_mut(self.route.queue) {
            queue.end_rests_due_by(Instant::NEVER);
        }
    }

    /// This handle never gets the message again. Others can, once it is given back.
    pub fn decline(&self, lease: &Lease) {
        self.cursor.decline(lease.key.lane, lease.number);
    }

    /// DEFPSIST and DEFPRTY, for a message that does not say.
    pub fn defaults(&self) -> (bool, u8) {
        let catalog = self.qmgr.0.catalog.borrow();
        let first = self.route.steps(&catalog).next().or(catalog.object(self.route.queue));
        let settings = first.map(|queue| &queue.settings);
        settings.map_or((false, 0), |it| (it.persistent_by_default, it.default_priority))
    }

    /// Counts a message for it that was not stored, and returns how many there have been.
    pub fn count_duplicate(&self) -> u64 {
        let catalog = &mut *self.qmgr.0.catalog.borrow_mut();
        catalog.queue_mut(self.route.queue).map_or(0, |queue| {
            queue.counts.duplicates_dropped += 1;
            queue.counts.duplicates_dropped
        })
    }

    pub(crate) fn takes_at_once(&self) -> bool {
        !self.options.contains(OpenOptions::BROWSE) && self.cursor.selection.get().is_none()
    }

    /// Notes the kind of get. A search that takes messages also wants those that come back.
    pub(crate) fn begin_get(&self, queue: &mut Queue) {
        let (browses, selection) =
            (self.options.contains(OpenOptions::BROWSE), self.cursor.selection.get());
        if (selection.is_some() || self.cursor.has_declined_any()) && !browses && !self.is_internal
        {
            queue.releases.follow(&self.cursor);
        }
        let selection = selection.unwrap_or_default();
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

fn count_handle(catalog: &mut Catalog, route: &Route, options: OpenOptions, change: i32) {
    for id in &route.through {
        let Some(Object { passing_handles, .. }) = catalog.object_mut(*id) else { continue };
        *passing_handles = passing_handles.strict_add_signed(change);
    }
    let Some(counts) = catalog.queue_mut(route.queue).map(|it| &mut *it.counts) else { return };
    for (option, count) in [
        (OpenOptions::INPUT, &mut counts.input_handles),
        (OpenOptions::OUTPUT, &mut counts.output_handles),
        (OpenOptions::BROWSE, &mut counts.browse_handles),
    ] {
        if options.contains(option) {
            *count = count.strict_add_signed(change.into());
        }
    }
}

impl Qmgr {
    /// Opens a local, alias or remote queue. A model is not opened but copied.
    pub fn open(&self, name: &str, options: OpenOptions) -> Result<Handle, Reason> {
        if !options.contains(OpenOptions::PRIVATE) {
            self.check_serving()?;
            if options.intersects(OpenOptions::INPUT | OpenOptions::OUTPUT) {
                self.check_changeable()?;
            }
        }
        let catalog = &mut *self.0.catalog.borrow_mut();
        let route = Route::resolve(catalog, &self.ctka().qmname, name, options)?;
        let queue = catalog.queue_mut(route.queue).expect("it was just found");
        if options.contains(OpenOptions::INPUT) {
            let exclusive = !queue.settings.is_shareable
                || options.contains(OpenOptions::EXCLUSIVE)
                || (queue.settings.exclusive_by_default && !options.contains(OpenOptions::SHARED));
            match queue.counts.input_handles {
                0 => self.0.triggers.note_first_getter(queue.id),
                _ if exclusive || queue.input_is_exclusive => return Err(Reason::InputIsExclusive),
                _ => {}
            }
            queue.input_is_exclusive = exclusive;
        }
        count_handle(catalog, &route, options, 1);
        Ok(Handle {
            qmgr: self.clone(),
            route,
            options,
            cursor: Default::default(),
            taker: None,
            program: None,
            is_internal: false,
            ignores_cap: false,
            is_creator: false,
        })
    }

    pub fn poll_abandoned(&self, waker: &Waker) -> Poll<Rc<str>> {
        let Abandoned { names, service } = &self.0.abandoned;
        names.borrow_mut().pop_front().map_or_else(|| service.wait(waker), Poll::Ready)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.qmgr.in_passing(self.route.queue, |catalog| self.close(catalog));
    }
}

impl Handle {
    fn close(&self, catalog: &mut Catalog) {
        let qmgr = &self.qmgr;
        count_handle(catalog, &self.route, self.options, -1);
        let Some(queue) = catalog.queue_mut(self.route.queue) else { return };
        queue.releases.forget(&self.cursor);
        if let Some(taker) = &self.taker {
            queue.tell_takers(|takers| takers.leave(taker));
            queue.review_takers();
        }
        queue.getters.end_wait(&self.cursor);
        if !queue.has_readers() {
            queue.getters.clear();
        }
        if self.is_creator {
            qmgr.0.abandoned.names.borrow_mut().push_back(queue.name.clone());
            qmgr.0.abandoned.service.wake_all();
        }
        if self.options.contains(OpenOptions::INPUT) && queue.settings.trigger.is_some() {
            qmgr.review_trigger_later(queue.id);
        }
    }
}
