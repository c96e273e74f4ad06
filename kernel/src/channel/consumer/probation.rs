//! Finding the message that kills its consumer.
//!
//! Whatever was out when a link was lost is a suspect. Suspects are sent one at a time, so that if
//! a link is lost again there is only one to blame.

use alloc::collections::BTreeMap;

use crate::channel::limits::SECOND_NS;
use crate::channel::settle::Unsettled;

/// A consumer that settles in batches would wait for ever for its second message.
const PATIENCE_NS: u64 = SECOND_NS;

#[derive(Clone, Copy, Default)]
pub enum Probation {
    #[default]
    Idle,
    /// A suspect waits for the link's other deliveries to be answered.
    Clearing {
        until_ns: u64,
    },
    Alone {
        delivery_id: u32,
        until_ns: u64,
    },
    /// The consumer has outlasted our patience, so it gets suspects as it does other messages.
    Waived,
}

/// What may be done with a suspect.
pub enum Ruling {
    SendAlone,
    Send,
    WaitUntil(u64),
}

impl Probation {
    /// Until when the link must take no other message. One that drains has asked for more.
    #[inline]
    pub fn holds_until(
        &mut self,
        unsettled: &mut BTreeMap<u32, Unsettled>,
        drains: bool,
        now_ns: u64,
    ) -> Option<u64> {
        let Self::Alone { delivery_id, until_ns } = *self else { return None };
        *self = match unsettled.get_mut(&delivery_id).filter(|it| it.is_unanswered()) {
            Some(suspect) if now_ns >= until_ns => {
                suspect.was_alone = true;
                Self::Waived
            }
            Some(_) if !drains => return Some(until_ns),
            _ => Self::Idle,
        };
        None
    }

    pub fn rule(
        &mut self,
        holds_others: impl FnOnce() -> bool,
        drains: bool,
        now_ns: u64,
    ) -> Ruling {
        let until_ns = match *self {
            Self::Waived => return Ruling::Send,
            _ if !holds_others() => return Ruling::SendAlone,
            _ if drains => return Ruling::Send,
            Self::Clearing { until_ns } => until_ns,
            _ => now_ns + PATIENCE_NS,
        };
        if now_ns >= until_ns {
            *self = Self::Waived;
            return Ruling::Send;
        }
        *self = Self::Clearing { until_ns };
        Ruling::WaitUntil(until_ns)
    }

    pub fn sent_alone(delivery_id: u32, now_ns: u64) -> Self {
        Self::Alone { delivery_id, until_ns: now_ns + PATIENCE_NS }
    }
}
