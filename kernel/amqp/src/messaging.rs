//! Termini, delivery states and transaction requests: parts 3 and 4 of the standard.

use crate::{Error, Map, Symbol, Symbols, Value};

/// The descriptor of a JMS selector in a source's filters, from Apache's registry.
pub const SELECTOR_FILTER: u64 = 0x0000_468C_0000_0004;

choice! {
    TargetKind {
        Node(Target<'a>),
        Coordinator(Coordinator<'a>),
    }
    Outcome {
        Accepted(Accepted),
        Rejected(Rejected<'a>),
        Released(Released),
        Modified(Modified<'a>),
    }
    DeliveryState {
        Accepted(Accepted),
        Rejected(Rejected<'a>),
        Released(Released),
        Modified(Modified<'a>),
        Received(Received),
        Declared(Declared<'a>),
        Transactional(TransactionalState<'a>),
    }
    /// The body of a message to a coordinator.
    TransactionRequest {
        Declare(Declare<'a>),
        Discharge(Discharge<'a>),
    }
}

composite! {
    Source<'a> = 0x28 "source" {
        address: Option<&'a str>,
        durable: u32 = 0,
        expiry_policy: Option<Symbol<'a>>,
        timeout_s: u32 = 0,
        dynamic: bool = false,
        dynamic_node_properties: Option<Map<'a>>,
        distribution_mode: Option<Symbol<'a>>,
        filter: Option<Map<'a>>,
        default_outcome: Option<Outcome<'a>>,
        outcomes: Symbols<'a>,
        capabilities: Symbols<'a>,
    }
    Target<'a> = 0x29 "target" {
        address: Option<&'a str>,
        durable: u32 = 0,
        expiry_policy: Option<Symbol<'a>>,
        timeout_s: u32 = 0,
        dynamic: bool = false,
        dynamic_node_properties: Option<Map<'a>>,
        capabilities: Symbols<'a>,
    }
    Received = 0x23 "received" {
        section_number: u32,
        section_offset: u64,
    }
    Accepted = 0x24 "accepted" {}
    Rejected<'a> = 0x25 "rejected" {
        error: Option<Error<'a>>,
    }
    Released = 0x26 "released" {}
    Modified<'a> = 0x27 "modified" {
        delivery_failed: bool = false,
        undeliverable_here: bool = false,
        message_annotations: Option<Map<'a>>,
    }
    Coordinator<'a> = 0x30 "coordinator" {
        capabilities: Symbols<'a>,
    }
    Declare<'a> = 0x31 "declare" {
        global_id: Value<'a>,
    }
    Discharge<'a> = 0x32 "discharge" {
        txn_id: &'a [u8],
        fail: bool = false,
    }
    Declared<'a> = 0x33 "declared" {
        txn_id: &'a [u8],
    }
    TransactionalState<'a> = 0x34 "transactional-state" {
        txn_id: &'a [u8],
        outcome: Option<Outcome<'a>>,
    }
}

impl<'a> From<Outcome<'a>> for DeliveryState<'a> {
    fn from(outcome: Outcome<'a>) -> Self {
        match outcome {
            Outcome::Accepted(state) => Self::Accepted(state),
            Outcome::Rejected(state) => Self::Rejected(state),
            Outcome::Released(state) => Self::Released(state),
            Outcome::Modified(state) => Self::Modified(state),
        }
    }
}

impl<'a> DeliveryState<'a> {
    /// The outcome that this state is, or that it holds for a transaction.
    pub fn outcome(self) -> Option<Outcome<'a>> {
        match self {
            Self::Accepted(state) => Some(Outcome::Accepted(state)),
            Self::Rejected(state) => Some(Outcome::Rejected(state)),
            Self::Released(state) => Some(Outcome::Released(state)),
            Self::Modified(state) => Some(Outcome::Modified(state)),
            Self::Transactional(state) => state.outcome,
            Self::Received(_) | Self::Declared(_) => None,
        }
    }
}
