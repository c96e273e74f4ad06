//! Authority records: who may do what to which objects.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use bitflags::bitflags;
use highbar_queues::{Kind, OpenOptions};
use serde::{Deserialize, Serialize};

bitflags! {
    /// By IBM MQ's names. The bits are stored, so they never change.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Authority: u32 {
        const ALTUSR = 1 << 0;
        const BROWSE = 1 << 1;
        const CHG = 1 << 2;
        const CLR = 1 << 3;
        const CONNECT = 1 << 4;
        const CRT = 1 << 5;
        const DLT = 1 << 6;
        const DSP = 1 << 7;
        const GET = 1 << 8;
        const INQ = 1 << 9;
        const PUT = 1 << 10;
        const PASSALL = 1 << 11;
        const PASSID = 1 << 12;
        const SET = 1 << 13;
        const SETALL = 1 << 14;
        const SETID = 1 << 15;
        const CTRL = 1 << 16;
        const CTRLX = 1 << 17;
        const SYSTEM = 1 << 18;
        /// Ours. A backup holds every message and password hash, so no set of authorities has it.
        const BACKUP = 1 << 19;
    }
}

impl Authority {
    pub const ALLMQI: Self = Self::ALTUSR
        .union(Self::BROWSE)
        .union(Self::CONNECT)
        .union(Self::GET)
        .union(Self::INQ)
        .union(Self::PUT)
        .union(Self::SET)
        .union(Self::CONTEXT);
    /// As in IBM MQ, this leaves out CRT.
    pub const ALLADM: Self = Self::CHG
        .union(Self::CLR)
        .union(Self::DLT)
        .union(Self::DSP)
        .union(Self::CTRL)
        .union(Self::CTRLX);
    const CONTEXT: Self = Self::PASSALL.union(Self::PASSID).union(Self::SETALL).union(Self::SETID);
    /// They are kept and shown, but nothing asks for them.
    pub const UNUSED: Self = Self::ALTUSR.union(Self::SYSTEM);

    /// One authority, or a set of them.
    pub fn named(word: &str) -> Option<Self> {
        match word {
            "NONE" => Some(Self::empty()),
            "ALLMQI" => Some(Self::ALLMQI),
            "ALLADM" => Some(Self::ALLADM),
            "ALL" => Some(Self::ALLMQI | Self::ALLADM | Self::SYSTEM),
            _ => Self::from_name(word),
        }
    }

    pub fn to_open(options: OpenOptions) -> Self {
        let mut needed = Self::empty();
        needed.set(Self::GET, options.contains(OpenOptions::INPUT));
        needed.set(Self::PUT, options.contains(OpenOptions::OUTPUT));
        needed.set(Self::BROWSE, options.contains(OpenOptions::BROWSE));
        needed
    }
}

impl fmt::Display for Authority {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.iter_names().map(|(name, _)| name).collect();
        out.write_str(&if names.is_empty() { "NONE".into() } else { names.join(",") })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ObjectType {
    QueueManager,
    Queue,
    Process,
    Channel,
}

impl ObjectType {
    pub const ALL: [Self; 4] = [Self::QueueManager, Self::Queue, Self::Process, Self::Channel];

    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::QueueManager => Self::QueueManager,
            Kind::Process => Self::Process,
            _ => Self::Queue,
        }
    }

    pub fn keyword(self) -> &'static str {
        match self {
            Self::QueueManager => "QMGR",
            Self::Queue => "QUEUE",
            Self::Process => "PROCESS",
            Self::Channel => "CHANNEL",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Holder {
    Principal(String),
    Group(String),
}

impl Holder {
    pub fn keyword_and_name(&self) -> (&'static str, &str) {
        match self {
            Self::Principal(name) => ("PRINCIPAL", name),
            Self::Group(name) => ("GROUP", name),
        }
    }
}

/// What an authority record is about. In this order, one holder's profiles of a type are adjacent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    pub holder: Holder,
    pub object_type: ObjectType,
    /// Empty for the queue manager.
    pub profile: String,
}
