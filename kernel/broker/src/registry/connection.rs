//! One connection's entry.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::fmt;
use core::net::{IpAddr, SocketAddr};
use core::task::{Poll, Waker};

use highbar_queues::Handle;
use highbar_runtime::ecb::{Ecbs, Instant, WaitList, WallTime};

use super::{Counts, HandleRecord, Limit, OpenQueue, Registry, Usage};

/// An account names this many queues, and sums the rest under [`OTHER_QUEUES`].
const ACCOUNTED_QUEUES_MAX: usize = 32;
const OTHER_QUEUES: &str = "*";
/// Opening one of the last so many queues that a connection closed is a reopen.
const CLOSED_NAMES_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnId(pub u64);

impl fmt::Display for ConnId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016X}", self.0)
    }
}

/// What the queue manager has established about a client.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The one whose authority it has.
    pub user: Rc<str>,
    pub channel: Rc<str>,
    pub address: Option<SocketAddr>,
    /// Blank without TLS.
    pub cipher: Rc<str>,
    /// The subject of its certificate, if it has one.
    pub peer_name: Rc<str>,
    /// Its user may see who is connected.
    pub is_operator: bool,
}

impl Origin {
    pub fn host(&self) -> Option<IpAddr> {
        self.address.map(|address| address.ip().to_canonical())
    }
}

/// All but the origin is the client's own word.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub origin: Origin,
    pub appltag: Rc<str>,
    /// False if the tag is only the name of a client library, which any program may share.
    pub is_named: bool,
    /// Zero if it is not known.
    pub pid: u32,
    pub client_id: Rc<str>,
    pub product: Rc<str>,
    pub version: Rc<str>,
    /// It has promised to open no queue.
    pub is_commands_only: bool,
}

/// What a connection would give back if it ended now.
#[derive(Clone, Copy, Debug, Default)]
pub struct HeldWork {
    /// When the oldest of its units of work first held a message.
    pub unit_started: Option<Instant>,
    /// What they have put.
    pub unit_bytes: usize,
    /// Deliveries that await its outcome.
    pub unsettled: usize,
}

/// What a connection has done since its last account.
pub struct Account {
    pub since: WallTime,
    pub usage: Usage,
    /// By the local queue that each open came to.
    pub queues: BTreeMap<Rc<str>, Counts>,
}

pub struct ConnRecord {
    pub id: ConnId,
    pub identity: Identity,
    pub connected_wall: WallTime,
    pub connected: Instant,
    pub(super) is_reserved: bool,
    work: Cell<HeldWork>,
    is_stopped: Cell<bool>,
    own_ecb: WaitList,
    tally: RefCell<Tally>,
}

#[derive(Default)]
struct Tally {
    /// By number.
    handles: BTreeMap<u64, Rc<HandleRecord>>,
    last_handle: u64,
    /// Leaves out the handles that are open.
    usage: Usage,
    last_message: Option<Instant>,
    closed_names: VecDeque<Rc<str>>,
    accounted: Usage,
    accounted_until: WallTime,
    unaccounted: BTreeMap<Rc<str>, Counts>,
}

fn add_to_account(queues: &mut BTreeMap<Rc<str>, Counts>, handle: &HandleRecord) {
    let has_room = queues.len() < ACCOUNTED_QUEUES_MAX || queues.contains_key(&handle.queue);
    let counts = handle.take_unaccounted();
    if counts != Counts::default() {
        let name = if has_room { handle.queue.clone() } else { OTHER_QUEUES.into() };
        *queues.entry(name).or_default() += counts;
    }
}

impl ConnRecord {
    pub(super) fn new(id: ConnId, identity: Identity, is_reserved: bool, ecbs: &Ecbs) -> Self {
        let connected_wall = ecbs.wall();
        Self {
            id,
            identity,
            connected_wall,
            connected: ecbs.now(),
            is_reserved,
            work: Cell::default(),
            is_stopped: Cell::new(false),
            own_ecb: WaitList::default(),
            tally: RefCell::new(Tally { accounted_until: connected_wall, ..Tally::default() }),
        }
    }

    pub fn work(&self) -> HeldWork {
        self.work.get()
    }

    /// In the order in which they were opened.
    pub fn handles(&self) -> Vec<Rc<HandleRecord>> {
        self.tally.borrow().handles.values().cloned().collect()
    }

    pub fn handle_count(&self) -> usize {
        self.tally.borrow().handles.len()
    }

    pub fn usage(&self) -> Usage {
        let tally = self.tally.borrow();
        let mut usage = tally.usage;
        tally.handles.values().for_each(|handle| usage.counts += handle.counts());
        usage
    }

    pub fn last_message(&self) -> Option<Instant> {
        let tally = self.tally.borrow();
        let of_open = tally.handles.values().filter_map(|handle| handle.last_message());
        of_open.chain(tally.last_message).max()
    }

    /// Asks the connection's ECB to end it.
    pub fn stop(&self) {
        self.is_stopped.set(true);
        self.own_ecb.wake_all();
    }

    pub fn accounted_until(&self) -> WallTime {
        self.tally.borrow().accounted_until
    }

    /// Ends one accounting interval and begins the next.
    pub fn take_account(&self, now: WallTime) -> Account {
        let (usage, tally) = (self.usage(), &mut *self.tally.borrow_mut());
        let mut queues = core::mem::take(&mut tally.unaccounted);
        tally.handles.values().for_each(|handle| add_to_account(&mut queues, handle));
        Account {
            since: core::mem::replace(&mut tally.accounted_until, now),
            usage: usage - core::mem::replace(&mut tally.accounted, usage),
            queues,
        }
    }

    pub(super) fn close(&self, handle: &HandleRecord) {
        let tally = &mut *self.tally.borrow_mut();
        tally.handles.remove(&handle.number);
        tally.usage.counts += handle.counts();
        tally.last_message = tally.last_message.max(handle.last_message());
        add_to_account(&mut tally.unaccounted, handle);
        if !tally.closed_names.contains(&handle.name) {
            tally.closed_names.truncate(CLOSED_NAMES_MAX - 1);
            tally.closed_names.push_front(handle.name.clone());
        }
    }
}

/// A connection's own end of its entry. Dropping it leaves the registry.
pub struct Conn {
    registry: Registry,
    /// From its `open` until its end.
    record: Option<Rc<ConnRecord>>,
}

impl Conn {
    pub fn new(registry: &Registry) -> Self {
        Self { registry: registry.clone(), record: None }
    }

    pub fn enter(&mut self, identity: Identity) -> Result<(), Limit> {
        self.leave();
        self.record = Some(self.registry.enter(identity)?);
        Ok(())
    }

    pub fn leave(&mut self) {
        if let Some(record) = self.record.take() {
            self.registry.leave(record);
        }
    }

    pub fn id(&self) -> Option<ConnId> {
        self.record.as_ref().map(|record| record.id)
    }

    pub fn is_commands_only(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.identity.is_commands_only)
    }

    /// Ready once an operator has stopped the connection.
    pub fn poll_stopped(&self, waker: &Waker) -> Poll<()> {
        match &self.record {
            Some(record) if record.is_stopped.get() => Poll::Ready(()),
            Some(record) => record.own_ecb.wait(waker),
            None => Poll::Pending,
        }
    }

    pub fn set_work(&self, work: HeldWork) {
        self.record.iter().for_each(|record| record.work.set(work));
    }

    pub fn count_commit(&self) {
        self.record.iter().for_each(|record| record.tally.borrow_mut().usage.commits += 1);
    }

    pub fn count_backout(&self) {
        self.record.iter().for_each(|record| record.tally.borrow_mut().usage.backouts += 1);
    }

    /// Enters a handle under the name that the client asked for. Outside the registry it is counted
    /// on all the same, but shown nowhere.
    pub fn track(&self, name: &str, handle: Handle) -> OpenQueue {
        let mut record = HandleRecord::new(name, &handle, &self.registry);
        let (connection, registry) = (self.record.clone(), self.registry.clone());
        let (record, is_reopen) = match &self.record {
            Some(connection) => {
                let tally = &mut *connection.tally.borrow_mut();
                tally.last_handle += 1;
                record.number = tally.last_handle;
                let is_reopen = tally.closed_names.contains(&record.name);
                (tally.handles.entry(record.number).or_insert(Rc::new(record)).clone(), is_reopen)
            }
            None => (Rc::new(record), false),
        };
        OpenQueue { handle, record, connection, registry, is_reopen }
    }
}

impl Drop for Conn {
    fn drop(&mut self) {
        self.leave();
    }
}
