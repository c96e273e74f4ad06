//! Who is connected, and which queues they hold. `session` writes it; displays, the doctor and
//! accounting read it.
//!
//! A message costs two additions to its handle. Every sum is made by whoever asks for it.

mod connection;
mod habits;
mod handle;
mod limits;
mod senders;
mod waits;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, Ref, RefCell};
use core::task::{Poll, Waker};

pub use connection::{Account, Conn, ConnId, ConnRecord, HeldWork, Identity, Origin};
pub use habits::{Application, BRIEF_TIME, Habits, REMEMBERED_TIME};
pub use handle::{Counts, HandleRecord, OpenQueue, Usage};
pub use limits::{Limit, Scope};
pub use senders::{Ledger, Order, Sender, SenderState, SenderStatus, Senders};
pub use waits::{Call, Party, Waiter, Waiting, Waits};

use highbar_queues::Qmgr;
use highbar_runtime::ecb::{Ecbs, WaitList};

use crate::security::Security;

/// What MAXCHL can be raised to.
pub const CONNECTIONS_MAX: usize = 4096;
/// Of one connection.
pub const HANDLES_MAX: usize = 4096;

/// Clones share one registry.
#[derive(Clone)]
pub struct Registry(Rc<Shared>);

struct Shared {
    ecbs: Ecbs,
    qmgr: Qmgr,
    security: Security,
    /// How many connections the machine has room for.
    capacity: Cell<usize>,
    last_id: Cell<u64>,
    connections: RefCell<BTreeMap<ConnId, Rc<ConnRecord>>>,
    /// Those of them that no limit counts.
    reserved: Cell<usize>,
    /// Connections that have ended and await their last accounting record.
    ended: RefCell<VecDeque<Rc<ConnRecord>>>,
    /// Those that found no room there, since the last that was taken.
    missed: Cell<u64>,
    statistics_are_due: Cell<bool>,
    /// Woken when a connection ends, or statistics fall due.
    watchers: WaitList,
    /// Its usage is that of the connections that have ended.
    totals: RefCell<Totals>,
    habits: RefCell<Habits>,
    senders: Senders,
    waits: Waits,
}

/// Of all connections since IPL.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub connects: u64,
    pub disconnects: u64,
    pub refusals: u64,
    pub usage: Usage,
}

/// A record that should be written now.
pub enum Due {
    /// `missed` counts other connections that have ended and will get none.
    LastAccount {
        conn: Rc<ConnRecord>,
        missed: u64,
    },
    Statistics,
}

impl Registry {
    pub fn new(ecbs: &Ecbs, qmgr: &Qmgr, security: &Security) -> Self {
        Self(Rc::new(Shared {
            ecbs: ecbs.clone(),
            qmgr: qmgr.clone(),
            security: security.clone(),
            capacity: Cell::new(CONNECTIONS_MAX),
            // So that an ID noted before a restart does not name another connection after it.
            last_id: Cell::new((ecbs.wall().millis() / 1000) << 32),
            connections: RefCell::default(),
            reserved: Cell::new(0),
            ended: RefCell::default(),
            missed: Cell::new(0),
            statistics_are_due: Cell::new(false),
            watchers: WaitList::default(),
            totals: RefCell::default(),
            habits: RefCell::default(),
            senders: Senders::default(),
            waits: Waits::new(ecbs, qmgr),
        }))
    }

    pub fn senders(&self) -> &Senders {
        &self.0.senders
    }

    pub fn waits(&self) -> &Waits {
        &self.0.waits
    }

    pub fn set_capacity(&self, connections: usize) {
        self.0.capacity.set(connections);
    }

    /// In the order in which they connected.
    pub fn connections(&self) -> Vec<Rc<ConnRecord>> {
        self.0.connections.borrow().values().cloned().collect()
    }

    pub fn connection_count(&self) -> usize {
        self.0.connections.borrow().len()
    }

    pub fn find(&self, id: ConnId) -> Option<Rc<ConnRecord>> {
        self.0.connections.borrow().get(&id).cloned()
    }

    pub fn totals(&self) -> Totals {
        let mut totals = *self.0.totals.borrow();
        self.0.connections.borrow().values().for_each(|record| totals.usage += record.usage());
        totals
    }

    pub fn habits(&self) -> Ref<'_, Habits> {
        self.0.habits.borrow_mut().age(self.0.ecbs.now());
        self.0.habits.borrow()
    }

    /// Ready once the connection has given back all that it held.
    pub fn poll_gone(&self, id: ConnId, waker: &Waker) -> Poll<()> {
        if self.find(id).is_some() { self.0.watchers.wait(waker) } else { Poll::Ready(()) }
    }

    pub fn end_statistics_interval(&self) {
        self.0.statistics_are_due.set(true);
        self.0.watchers.wake_all();
    }

    /// For the one ECB that writes records.
    pub fn poll_due(&self, waker: &Waker) -> Poll<Due> {
        if self.0.statistics_are_due.take() {
            return Poll::Ready(Due::Statistics);
        }
        match self.0.ended.borrow_mut().pop_front() {
            Some(conn) => Poll::Ready(Due::LastAccount { conn, missed: self.0.missed.take() }),
            None => self.0.watchers.wait(waker),
        }
    }

    fn note(&self, change: impl FnOnce(&mut Habits)) {
        let habits = &mut *self.0.habits.borrow_mut();
        habits.age(self.0.ecbs.now());
        change(habits);
    }

    fn enter(&self, identity: Identity) -> Result<Rc<ConnRecord>, Limit> {
        let shared = &self.0;
        let is_reserved = self.admit(&identity).inspect_err(|limit| {
            shared.totals.borrow_mut().refusals += 1;
            self.note(|habits| habits.note_refusal(&limit.scope));
        })?;
        shared.reserved.update(|count| count + usize::from(is_reserved));
        shared.last_id.update(|id| id.wrapping_add(1));
        let id = ConnId(shared.last_id.get());
        let record = Rc::new(ConnRecord::new(id, identity, is_reserved, &shared.ecbs));
        shared.connections.borrow_mut().insert(id, record.clone());
        shared.totals.borrow_mut().connects += 1;
        Ok(record)
    }

    fn leave(&self, record: Rc<ConnRecord>) {
        let shared = &self.0;
        shared.connections.borrow_mut().remove(&record.id);
        shared.reserved.update(|count| count - usize::from(record.is_reserved));
        let (usage, totals) = (record.usage(), &mut *shared.totals.borrow_mut());
        totals.disconnects += 1;
        totals.usage += usage;
        let life = shared.ecbs.now() - record.connected;
        self.note(|habits| habits.note_disconnect(&record.identity, &usage.counts, life));
        // Accounting falls this far behind only if the volume has stopped answering.
        if shared.ended.borrow().len() < CONNECTIONS_MAX {
            shared.ended.borrow_mut().push_back(record);
        } else {
            shared.missed.update(|count| count + 1);
        }
        shared.watchers.wake_all();
    }
}
