//! The client's side of AMQP 1.0, without I/O or a clock: one connection with one session.
//!
//! Give [`Protocol::receive`] whatever arrives, write out [`Protocol::output`], act on
//! [`Protocol::next_event`], and call [`Protocol::tick`] by the time that it last returned.
//! Links can be attached once [`Event::Opened`] has come. An `Err` from `receive` or `tick` ends
//! the connection. The same calls always give the same bytes.

mod attach;
mod incoming;
mod outgoing;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use super::{Error, Refusal};
use crate::frame::{self, FRAME_BYTES_LEAST_MAX};

#[derive(Clone, Debug)]
pub struct Settings {
    pub container_id: String,
    pub hostname: Option<String>,
    pub sign_in: SignIn,
    /// With `process_id`, what the server shows of this client. Empty for nothing.
    pub application: String,
    pub process_id: Option<u32>,
    pub channel: Option<String>,
    /// The name of the sender channel whose connection this is.
    pub sender: Option<String>,
    /// It will open no queue, and so is let in when the server is at its limit.
    pub commands_only: bool,
    /// It is an administrator's tool, which a standby admits.
    pub accepts_standby: bool,
    pub frame_bytes_max: u32,
    pub message_bytes_max: u64,
    /// The peer is given up after this much silence. Zero means never.
    pub idle_time_out_ms: u32,
}

#[derive(Clone)]
pub enum SignIn {
    NoSasl,
    Anonymous,
    Plain {
        user: String,
        password: String,
    },
    /// As whoever the TLS client certificate names.
    External,
    /// `External` if the server offers it, and otherwise `Anonymous`.
    WithoutPassword,
}

impl fmt::Debug for SignIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSasl => f.write_str("NoSasl"),
            Self::Anonymous => f.write_str("Anonymous"),
            Self::Plain { user, .. } => write!(f, "Plain({user:?})"),
            Self::External => f.write_str("External"),
            Self::WithoutPassword => f.write_str("WithoutPassword"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(u64);

/// Sent and received messages are numbered apart, each from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeliveryId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionId(Vec<u8>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub id: DeliveryId,
    /// Every section, as it was sent.
    pub message: Vec<u8>,
}

/// What the peer did with a message of ours.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    Rejected(Refusal),
    /// Released, modified, or settled with no outcome.
    NotTaken,
    Declared(TransactionId),
}

impl Outcome {
    /// `Ok` only for [`Outcome::Accepted`].
    pub fn into_result(self) -> Result<(), Error> {
        match self {
            Self::Accepted => Ok(()),
            Self::Rejected(refusal) => Err(Error::Refused(refusal)),
            Self::NotTaken | Self::Declared(_) => Err(Error::Refused(Refusal::default())),
        }
    }
}

/// What we do with a message of the peer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    Accept,
    Reject,
    /// Put it back as though it had never been delivered.
    Release,
    /// Put it back and count a failed delivery.
    BackOut,
    /// The same, and never send it on this link again.
    Decline,
}

/// What a receiver of Highbar's changes before it asks for a message.
#[derive(Clone, Copy, Debug, Default)]
pub struct NewSearch<'a> {
    /// Replaces the link's. Empty for none.
    pub selector: Option<&'a str>,
    /// A browse starts again at the head of the queue.
    pub rewinds: bool,
    /// A browse gets its last message again, or none.
    pub repeats: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Opened,
    Attached(LinkId),
    /// Messages on the link that still had no outcome are in doubt.
    Detached {
        link: LinkId,
        refusal: Option<Refusal>,
    },
    Outcome {
        link: LinkId,
        delivery: DeliveryId,
        outcome: Outcome,
    },
    Message {
        link: LinkId,
        delivery: Delivery,
    },
    /// The credit given with `drain` is used up, by messages or because there were no more.
    Drained(LinkId),
    /// Without a refusal, the peer has acted on everything that was sent before our close.
    Closed(Option<Refusal>),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    SaslProtocol,
    Sasl,
    AmqpProtocol,
    Opening,
    Open,
    Closing,
    Closed,
}

#[derive(Default)]
struct Link {
    /// Used again once the link has gone, as the peer allows only so many.
    handle: u32,
    /// What the peer calls its end.
    address: Option<String>,
    /// What the peer's attach had under [`crate::extension::POSITION`].
    position: Vec<u8>,
    /// And under [`crate::extension::QUEUE_MANAGER_ID`].
    queue_manager_id: Option<u64>,
    is_sender: bool,
    delivery_count: u32,
    credit: u32,
    draining: bool,
    /// Why the last search ended, if the peer refused it and kept the link.
    refused: Option<Refusal>,
    detaching: bool,
    /// The peer's limit. Zero means none.
    message_bytes_max: u64,
    partial: Option<Delivery>,
}

/// A frame that waits, in its turn, for the peer's session window.
struct Held {
    is_transfer: bool,
    bytes: Vec<u8>,
}

/// Adjacent deliveries that will be settled by one frame.
struct SettledRange {
    first: u32,
    last: u32,
    settlement: Settlement,
    transaction: Option<TransactionId>,
}

/// What the peer said of itself when it opened.
#[derive(Default)]
pub struct Peer {
    pub container_id: String,
    pub product: String,
    pub capabilities: BTreeSet<String>,
    /// It is an HA standby or a DR secondary.
    pub is_standby: bool,
    /// The hosts and ports to which it says to go if it fails.
    pub failover_servers: Vec<(String, u16)>,
}

/// Make one with [`Self::new`], which writes its first bytes.
#[derive(Default)]
pub struct Protocol {
    settings: Settings,
    phase: Phase,
    input: Vec<u8>,
    output: Vec<u8>,
    output_written: usize,
    held: VecDeque<Held>,
    events: VecDeque<Event>,
    last_received_ms: u64,
    last_written_ms: u64,
    pub peer: Peer,
    peer_idle_time_out_ms: u32,
    peer_frame_bytes_max: u32,
    peer_window: u32,
    /// Why the peer ended the session, which we answer by closing. [`Event::Closed`] may follow.
    pub session_refusal: Option<Refusal>,
    next_incoming_id: u32,
    next_outgoing_id: u32,
    next_delivery_id: u32,
    links_attached: u64,
    free_handles: BTreeSet<u32>,
    links: BTreeMap<LinkId, Link>,
    peer_handles: BTreeMap<u32, LinkId>,
    unsettled: BTreeMap<u32, LinkId>,
    settled: Option<SettledRange>,
    /// Messages of the peer's whose outcomes it has yet to confirm.
    proposed: BTreeSet<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            container_id: "highbar-client".into(),
            hostname: None,
            sign_in: SignIn::Anonymous,
            application: String::new(),
            process_id: None,
            channel: None,
            sender: None,
            commands_only: false,
            accepts_standby: false,
            frame_bytes_max: 1 << 20,
            message_bytes_max: 1 << 30,
            idle_time_out_ms: 60_000,
        }
    }
}

impl Protocol {
    pub fn new(settings: Settings, now_ms: u64) -> Self {
        let mut protocol = Self {
            settings,
            last_received_ms: now_ms,
            last_written_ms: now_ms,
            peer_frame_bytes_max: FRAME_BYTES_LEAST_MAX,
            ..Self::default()
        };
        match protocol.settings.sign_in {
            SignIn::NoSasl => protocol.open(),
            _ => protocol.output.extend(frame::SASL_PROTOCOL),
        }
        protocol
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// What is waiting to be written. Report progress with [`Self::wrote`].
    pub fn output(&mut self) -> &[u8] {
        self.write_settled_range();
        &self.output[self.output_written..]
    }

    pub fn output_bytes(&self) -> usize {
        self.output.len() - self.output_written
    }

    pub fn wrote(&mut self, bytes: usize, now_ms: u64) {
        assert!(bytes <= self.output_bytes());
        self.output_written += bytes;
        self.last_written_ms = now_ms;
        if self.output_written >= self.output_bytes() {
            self.output.drain(..core::mem::take(&mut self.output_written));
        }
    }

    /// Sends heartbeats and watches for the peer's. Returns when to call again.
    pub fn tick(&mut self, now_ms: u64) -> Result<u64, Error> {
        let give_up_ms = match u64::from(self.settings.idle_time_out_ms) {
            0 => u64::MAX,
            _ if self.phase == Phase::Closed => u64::MAX,
            time_out_ms => self.last_received_ms.saturating_add(time_out_ms),
        };
        if now_ms >= give_up_ms {
            let after = Duration::from_millis(self.settings.idle_time_out_ms.into());
            return Err(Error::TimedOut { waiting_for: "any sign of the server", after });
        }
        Ok(self.keep_alive(now_ms).min(give_up_ms))
    }

    /// The half of [`Self::tick`] that is for a caller who is not reading at present.
    pub fn keep_alive(&mut self, now_ms: u64) -> u64 {
        if self.phase != Phase::Open || self.peer_idle_time_out_ms == 0 {
            return u64::MAX;
        }
        let interval_ms = u64::from(self.peer_idle_time_out_ms).div_ceil(2);
        if now_ms >= self.last_written_ms.saturating_add(interval_ms) {
            if self.output_bytes() == 0 {
                self.output.extend(frame::HEARTBEAT);
            }
            self.last_written_ms = now_ms;
        }
        self.last_written_ms.saturating_add(interval_ms)
    }

    /// Whether the link has credit and the session has room.
    pub fn can_send(&self, link: LinkId) -> bool {
        let usable = |link: &Link| link.is_sender && link.credit > 0 && !link.detaching;
        self.phase == Phase::Open
            && self.held.is_empty()
            && self.links.get(&link).is_some_and(usable)
    }

    /// Whether frames are waiting for room in the peer's session.
    pub fn is_held_up(&self) -> bool {
        !self.held.is_empty()
    }

    /// What a receiver channel answered to the attach of a sender channel.
    pub fn position(&self, link: LinkId) -> &[u8] {
        self.links.get(&link).map_or(&[], |link| &link.position)
    }

    pub fn queue_manager_id(&self, link: LinkId) -> Option<u64> {
        self.links.get(&link)?.queue_manager_id
    }

    /// The address at the peer's end, which names a dynamic queue.
    pub fn address(&self, link: LinkId) -> Option<&str> {
        self.links.get(&link)?.address.as_deref()
    }

    /// Whether the peer has yet to confirm what [`Self::propose`] asked for.
    pub fn is_proposed(&self, delivery: DeliveryId) -> bool {
        self.proposed.contains(&delivery.0)
    }

    /// How many more messages may cross the link.
    pub fn credit(&self, link: LinkId) -> u32 {
        self.links.get(&link).map_or(0, |link| link.credit)
    }

    /// Once a [`Self::search`] is drained: the peer's refusal, if that is what ended it.
    pub fn take_refusal(&mut self, link: LinkId) -> Option<Refusal> {
        self.links.get_mut(&link)?.refused.take()
    }

    /// The longest message that the peer takes on the link, if it has named a limit.
    pub fn message_bytes_max(&self, link: LinkId) -> Option<u64> {
        self.links.get(&link).map(|link| link.message_bytes_max).filter(|limit| *limit != 0)
    }
}
