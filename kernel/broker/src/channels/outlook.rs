//! What a refusal means: whether waiting can help, and whether it is about the message or its queue.

use alloc::string::{String, ToString};

use highbar_amqp::client::Refusal;
use highbar_amqp::condition;

use super::Partner;
use crate::dead_letter::REJECTED;
use crate::message::departure::Oddities;

const TEXT_BYTES_MAX: usize = 400;
/// Highbar's reasons that no wait would change for this message.
const MESSAGE_REASONS: [u32; 5] = [2024, 2030, 2031, 2218, 2260];
/// And those that every message for its queue would get.
const QUEUE_REASONS: [u32; 11] = [2001, 2035, 2043, 2045, 2052, 2082, 2085, 2087, 2092, 2184, 2196];
/// Other brokers' conditions, with the nearest reason.
const CONDITIONS: [(&str, Outlook, u32); 15] = [
    (condition::NOT_FOUND, Outlook::UnusableQueue, 2085),
    (condition::RESOURCE_DELETED, Outlook::UnusableQueue, 2052),
    (condition::UNAUTHORIZED_ACCESS, Outlook::UnusableQueue, 2035),
    (condition::MESSAGE_SIZE_EXCEEDED, Outlook::Lasting, 2031),
    (condition::DECODE_ERROR, Outlook::Lasting, REJECTED),
    (condition::INVALID_FIELD, Outlook::Lasting, REJECTED),
    (condition::NOT_IMPLEMENTED, Outlook::Lasting, REJECTED),
    (condition::RESOURCE_LIMIT_EXCEEDED, Outlook::Passing, REJECTED),
    (condition::RESOURCE_LOCKED, Outlook::Passing, REJECTED),
    (condition::CONNECTION_FORCED, Outlook::Passing, REJECTED),
    (condition::DETACH_FORCED, Outlook::Passing, REJECTED),
    ("com.microsoft:server-busy", Outlook::Passing, REJECTED),
    ("com.microsoft:timeout", Outlook::Passing, REJECTED),
    ("com.microsoft:operation-cancelled", Outlook::Passing, REJECTED),
    ("com.microsoft:entity-disabled", Outlook::Passing, REJECTED),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Such as a full queue. It is tried again for as long as it takes.
    Passing,
    /// It is missing, or we may not use it. The messages behind would fare no better.
    UnusableQueue,
    /// It is tried MRRTY times more.
    Unknown,
    Lasting,
}

/// What the far end answered with its refusal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The attach, so it had not seen the message.
    Attach,
    /// The message, by its outcome.
    Outcome,
    /// The message, by ending the link, the session or the connection.
    Ending,
}

fn known(refusal: &Refusal) -> Option<(Outlook, u32)> {
    let found = CONDITIONS.iter().find(|(name, ..)| *name == refusal.condition);
    found.map(|(_, outlook, reason)| (*outlook, *reason))
}

/// Why a message is a dead letter.
pub struct Letter {
    pub code: u32,
    pub text: String,
}

impl Letter {
    pub fn of(refusal: &Refusal) -> Self {
        let code = refusal.reason().or(known(refusal).map(|(_, reason)| reason));
        let mut text = refusal.to_string();
        text.truncate(text.floor_char_boundary(TEXT_BYTES_MAX));
        Self { code: code.unwrap_or(REJECTED), text }
    }
}

/// `oddities` are those of the message that the partner has never accepted.
pub fn outlook(refusal: &Refusal, stage: Stage, oddities: Oddities, partner: &Partner) -> Outlook {
    match refusal.reason() {
        Some(reason) if MESSAGE_REASONS.contains(&reason) => return Outlook::Lasting,
        Some(reason) if QUEUE_REASONS.contains(&reason) => return Outlook::UnusableQueue,
        Some(_) => return Outlook::Passing,
        None => {}
    }
    let is_about_user_id = partner.is_rabbitmq()
        && refusal.condition == condition::UNAUTHORIZED_ACCESS
        && oddities.contains(Oddities::USER_ID);
    match known(refusal).map(|(outlook, _)| outlook) {
        // A Highbar gives a reason with whatever passes.
        Some(Outlook::Passing) if partner.is_highbar => Outlook::Unknown,
        Some(Outlook::Passing) => Outlook::Passing,
        _ if stage == Stage::Attach => Outlook::UnusableQueue,
        _ if is_about_user_id => Outlook::Lasting,
        Some(outlook) => outlook,
        None if stage == Stage::Ending && !oddities.is_empty() => Outlook::Lasting,
        // It gives no cause when a queue is full or down.
        None if partner.is_rabbitmq() && refusal.condition.is_empty() => Outlook::Passing,
        None => Outlook::Unknown,
    }
}
