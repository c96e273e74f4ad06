//! What a refusal means, and the last resort for a message that will never be taken.

use alloc::format;
use alloc::string::{String, ToString};

use highbar_amqp::client::Refusal;
use highbar_amqp::condition;

use super::{End, Partner};
use crate::qmgr::Lease;
use crate::services::dead_letter::{self, DeadLetter};
use crate::services::transfer::{Mover, Parcel};
use crate::system::System;

/// The reasons that waiting would not change.
const LASTING_REASONS: [u32; 15] =
    [2001, 2024, 2030, 2031, 2035, 2043, 2045, 2052, 2082, 2085, 2087, 2092, 2184, 2196, 2260];
/// Other brokers' conditions that it would not change, with the nearest reason.
const LASTING_CONDITIONS: [(&str, u32); 6] = [
    (condition::NOT_FOUND, 2085),
    (condition::UNAUTHORIZED_ACCESS, 2035),
    (condition::MESSAGE_SIZE_EXCEEDED, 2031),
    (condition::DECODE_ERROR, REJECTED),
    (condition::INVALID_FIELD, REJECTED),
    (condition::NOT_IMPLEMENTED, REJECTED),
];
/// MQFB_APPL_FIRST, as for a message that a consumer rejects.
const REJECTED: u32 = 65_536;
const TEXT_BYTES_MAX: usize = 400;

#[derive(Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Such as a full queue. It is tried again for as long as it takes.
    Passing,
    /// It is tried MRRTY times more.
    Unknown,
    Lasting,
}

/// Why a message is a dead letter.
#[derive(Clone)]
pub struct Letter {
    pub code: u32,
    pub text: String,
}

fn lasting_condition(refusal: &Refusal) -> Option<u32> {
    LASTING_CONDITIONS.iter().find(|(name, _)| *name == refusal.condition).map(|(_, code)| *code)
}

/// For a message that was released, not rejected.
pub fn not_taken() -> Refusal {
    Refusal { condition: String::new(), description: "the message was not taken".into() }
}

pub fn outlook(refusal: &Refusal, partner: &Partner) -> Outlook {
    match refusal.reason() {
        Some(reason) if LASTING_REASONS.contains(&reason) => Outlook::Lasting,
        Some(_) => Outlook::Passing,
        None if lasting_condition(refusal).is_some() => Outlook::Lasting,
        None if refusal.condition == condition::RESOURCE_LIMIT_EXCEEDED && !partner.is_highbar => {
            Outlook::Passing
        }
        // It gives no cause when a queue is full or down.
        None if partner.is_rabbitmq() && refusal.condition.is_empty() => Outlook::Passing,
        None => Outlook::Unknown,
    }
}

impl Letter {
    pub fn of(refusal: &Refusal) -> Self {
        let mut text = refusal.to_string();
        text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
        Self { code: refusal.reason().or(lasting_condition(refusal)).unwrap_or(REJECTED), text }
    }

    /// Moves a message to our own dead-letter queue, and returns that queue's name. It keeps its
    /// destination, so REPLAY sends it on its way again.
    pub async fn post(&self, system: &System, xmitq: &str, lease: Lease) -> Result<String, End> {
        let stuck =
            |cause: &str| End::Stuck(format!("{cause}, for a message refused with {}", self.text));
        let name = dead_letter::queue_name(system).filter(|name| name != xmitq);
        let name = name.ok_or_else(|| stuck("there is no dead-letter queue"))?;
        let unusable = |reason| stuck(&format!("{name} cannot be used ({reason})"));
        let target = dead_letter::open(system, &name).await.map_err(unusable)?;
        let added = dead_letter::annotations(system, (self.code, &self.text), xmitq, &lease);
        let (mut parcel, mut mover) = (Parcel::open(system, lease).await?, Mover::new(system));
        DeadLetter::mark(&mut parcel, &added);
        mover.add(parcel, &target).await.map_err(|(reason, _)| unusable(reason))?;
        mover.commit().await?;
        system.qmgr.count_dead_letter(xmitq);
        Ok(name)
    }
}
