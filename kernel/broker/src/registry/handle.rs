//! One open queue's entry, and what is counted on it.

use alloc::rc::Rc;
use core::cell::{Cell, OnceCell, RefCell};
use core::ops::{AddAssign, Deref, DerefMut, Sub};

use highbar_queues::{Handle, OpenOptions, Standing, Taker};
use highbar_runtime::ecb::Instant;
use serde::Serialize;

use super::{ConnRecord, Registry};
use crate::message::group;

/// A struct that is added and subtracted field by field.
macro_rules! counters {
    ($name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        pub struct $name {
            $($(#[$meta])* pub $field: $type,)*
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, more: Self) {
                $(self.$field += more.$field;)*
            }
        }

        impl Sub for $name {
            type Output = Self;

            fn sub(self, earlier: Self) -> Self {
                Self { $($field: self.$field - earlier.$field,)* }
            }
        }
    };
}

counters!(Counts {
    opens: u64,
    closes: u64,
    puts: u64,
    put_bytes: u64,
    /// Deliveries, whatever the client then did with them.
    gets: u64,
    get_bytes: u64,
    browses: u64,
    browse_bytes: u64,
});

counters!(Usage {
    #[serde(flatten)]
    counts: Counts,
    commits: u64,
    backouts: u64,
});

impl Counts {
    pub fn messages(&self) -> u64 {
        self.puts + self.gets + self.browses
    }

    pub fn delivered_bytes(&self) -> u64 {
        self.get_bytes + self.browse_bytes
    }
}

pub struct HandleRecord {
    /// Counts from 1 within its connection.
    pub number: u64,
    /// As the client gave it: perhaps an alias, a remote queue or a model.
    pub name: Rc<str>,
    /// The local queue that the name came to.
    pub queue: Rc<str>,
    pub options: OpenOptions,
    pub is_exclusive: bool,
    taker: OnceCell<Rc<Taker>>,
    opened: Instant,
    counts: RefCell<Counts>,
    accounted: Cell<Counts>,
    last_message: Cell<Instant>,
}

impl HandleRecord {
    pub(super) fn new(name: &str, handle: &Handle, registry: &Registry) -> Self {
        let opened = registry.0.qmgr.opened(handle);
        Self {
            number: 0,
            name: if *opened.queue == *name { opened.queue.clone() } else { name.into() },
            queue: opened.queue,
            options: opened.options,
            is_exclusive: opened.is_exclusive,
            taker: OnceCell::new(),
            opened: registry.0.ecbs.now(),
            counts: RefCell::new(Counts { opens: 1, ..Counts::default() }),
            accounted: Cell::default(),
            last_message: Cell::new(Instant::PAST),
        }
    }

    pub fn counts(&self) -> Counts {
        *self.counts.borrow()
    }

    /// If it is a client's consumer.
    pub fn standing(&self) -> Option<Standing> {
        self.taker.get().map(|taker| taker.standing())
    }

    pub(super) fn last_message(&self) -> Option<Instant> {
        (self.counts().messages() > 0).then(|| self.last_message.get())
    }

    pub(super) fn take_unaccounted(&self) -> Counts {
        self.counts() - self.accounted.replace(self.counts())
    }
}

/// A client's [`Handle`], in the registry for as long as it is open.
pub struct OpenQueue {
    pub(super) handle: Handle,
    pub(super) record: Rc<HandleRecord>,
    pub(super) connection: Option<Rc<ConnRecord>>,
    pub(super) registry: Registry,
    /// The connection had closed the same name, and could have kept it open instead.
    pub(super) is_reopen: bool,
}

impl OpenQueue {
    /// As the client gave it.
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// The local queue that the name came to.
    pub fn local_name(&self) -> &Rc<str> {
        &self.record.queue
    }

    /// Makes it one of its queue's consumers.
    pub fn enrol(&mut self, priority: i32) -> &Taker {
        self.record
            .taker
            .get_or_init(|| self.registry.0.qmgr.enrol(&mut self.handle, priority, group::read))
    }

    /// The client could not have kept this handle for its next message, so the doctor must not
    /// blame it for opening another.
    pub fn excuse(&mut self) {
        self.is_reopen = false;
    }

    #[inline]
    pub fn count_put(&self, bytes: usize, now: Instant) {
        let counts = &mut *self.record.counts.borrow_mut();
        counts.puts += 1;
        counts.put_bytes += bytes as u64;
        self.record.last_message.set(now);
    }

    #[inline]
    pub fn count_delivery(&self, bytes: usize, now: Instant) {
        let counts = &mut *self.record.counts.borrow_mut();
        let (messages, total_bytes) = match self.record.options.contains(OpenOptions::BROWSE) {
            true => (&mut counts.browses, &mut counts.browse_bytes),
            false => (&mut counts.gets, &mut counts.get_bytes),
        };
        *messages += 1;
        *total_bytes += bytes as u64;
        self.record.last_message.set(now);
    }
}

impl Deref for OpenQueue {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl DerefMut for OpenQueue {
    fn deref_mut(&mut self) -> &mut Handle {
        &mut self.handle
    }
}

impl Drop for OpenQueue {
    fn drop(&mut self) {
        let Self { record, connection: Some(connection), registry, .. } = &*self else { return };
        record.counts.borrow_mut().closes = 1;
        connection.close(record);
        // AMQP fixes a selector, and a browser's start, when the link is attached.
        let is_needless = self.is_reopen
            && !self.handle.is_selecting()
            && !record.options.contains(OpenOptions::BROWSE);
        if is_needless {
            let life = registry.0.ecbs.now() - record.opened;
            registry.note(|habits| habits.note_reopen(&connection.identity, record, life));
        }
    }
}
