//! The sender channels: what each is doing, and what the operator wants of it.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::rc::Rc;
use alloc::string::String;
use core::cell::{Cell, OnceCell, RefCell};
use core::ops::Range;

use highbar_queues::{Place, Reason};
use highbar_runtime::ecb::{Instant, WaitList, WallTime};
use highbar_runtime::stream::Entrance;
use highbar_store::layout::LaneId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SenderState {
    /// Not started, idle past DISCINT, or swung.
    #[default]
    Inactive,
    Binding,
    Running,
    /// Connected, but the next message has been refused for now, or gets are disabled.
    Paused,
    Retrying,
    Stopping,
    Stopped,
}

impl SenderState {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Inactive => "INACTIVE",
            Self::Binding => "BINDING",
            Self::Running => "RUNNING",
            Self::Paused => "PAUSED",
            Self::Retrying => "RETRYING",
            Self::Stopping => "STOPPING",
            Self::Stopped => "STOPPED",
        }
    }
}

/// Counts are since IPL or RESET CHANNEL. `partner`, `product` and `last_error` hold the far end's
/// own words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SenderStatus {
    pub name: String,
    pub state: SenderState,
    /// When it came to that state.
    pub since: WallTime,
    /// Whether it has been started or stopped at all.
    pub is_current: bool,
    pub xmitq: String,
    pub depth: u64,
    /// The address in use, or else the whole list.
    pub conname: String,
    pub partner: String,
    pub product: String,
    pub cipher: String,
    pub subject: String,
    pub messages: u64,
    pub bytes: u64,
    pub batches: u64,
    pub dead_letters: u64,
    pub last_message: Option<WallTime>,
    /// Messages that the partner may or may not have committed.
    pub in_doubt: u64,
    /// Attempts that have failed in a row.
    pub failures: u64,
    /// The depth when the first of them did.
    pub depth_at_failure: u64,
    pub last_error: String,
    /// While it is paused for that: the far queue that is missing, or that it may not use.
    pub unusable_queue: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    AwaitTrigger,
    Run,
    /// Once what has been sent has its outcome.
    Stop,
    StopAtOnce,
}

#[derive(Default)]
pub struct Sender {
    pub status: RefCell<SenderStatus>,
    pub order: Cell<Order>,
    /// It is to try again now, with its retries counted afresh.
    pub is_prodded: Cell<bool>,
    pub has_ecb: Cell<bool>,
    /// Until then, the console is not told `last_error` again.
    pub quiet_until: Cell<Instant>,
}

/// Which messages of a transmission queue may have reached another Highbar.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    pub queue_id: u64,
    /// What the partner knows the queue by.
    pub identity: u64,
    pub epoch: u64,
    pub partner: String,
    /// `None` if it gave none, or if release 0.1.0 stored this.
    pub partner_id: Option<u64>,
    pub spans: [Range<u64>; LaneId::COUNT],
}

impl Ledger {
    pub fn doubts(&self, place: Place) -> bool {
        self.spans[place.lane_index()].contains(&place.number)
    }
}

#[derive(Default)]
pub struct Senders {
    /// Set once the queue manager serves.
    pub entrance: OnceCell<Entrance>,
    pub by_name: RefCell<BTreeMap<String, Rc<Sender>>>,
    /// By transmission queue. Each covers at least what its stored form does.
    pub ledgers: RefCell<BTreeMap<String, Ledger>>,
    /// The transmission queues whose ledgers someone is working on.
    pub claimed: RefCell<BTreeSet<String>>,
    /// The transmission queues that have an ECB to swing them.
    pub swinging: RefCell<BTreeSet<String>>,
    /// Rises whenever messages cease to be in doubt.
    pub resolutions: Cell<u64>,
    pub is_making_own_id: Cell<bool>,
    /// Why the queue manager's ID could not be stored, until a sender has been told.
    pub own_id_failure: Cell<Option<Reason>>,
    /// Woken by a change to an order, a state, a definition or `resolutions`.
    pub watchers: WaitList,
}
