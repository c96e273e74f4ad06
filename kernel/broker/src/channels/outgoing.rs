//! A message that has been taken, and what this partner needs it to look like.

use alloc::string::String;
use alloc::vec::Vec;
use core::task::{Poll, Waker};

use highbar_queues::{Lease, NAMESAKE, Qmgr, Reason};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Partner;
use super::outlook::Letter;
use crate::dead_letter;
use crate::message::departure::{Departure, Oddities};
use crate::message::reading::Start;
use crate::security::rules::Channel;
use crate::system::System;

/// All but what RFC 3986 calls unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Outgoing {
    pub lease: Lease,
    pub start: Start,
    /// It has been refused, and now goes to the partner's dead-letter queue.
    pub letter: Option<Letter>,
}

impl Outgoing {
    pub fn new(lease: Lease) -> Self {
        Self { lease, start: Start::default(), letter: None }
    }

    /// Reads `start`, which [`Self::departure`] needs.
    pub fn poll_read(&mut self, qmgr: &Qmgr, waker: &Waker) -> Poll<Result<(), Reason>> {
        self.start.poll_read_while(Departure::is_short, qmgr, &self.lease, waker)
    }

    pub fn departure(&self) -> Departure<'_> {
        Departure::of(&self.start, &self.lease)
    }
}

pub struct Plan<'a> {
    pub channel: &'a Channel,
    pub xmitq: &'a str,
    pub partner: &'a Partner,
    /// For Artemis: what the duplicate IDs of this transmission queue begin with.
    pub duplicate_identity: Option<u64>,
}

impl Plan<'_> {
    /// What another broker calls the message's queue.
    pub fn address(&self, message: &Departure<'_>) -> Option<String> {
        let queue = message.queue().filter(|_| !self.partner.is_highbar)?;
        Some(match self.partner.is_rabbitmq() && !queue.starts_with('/') {
            true => format!("/queues/{}", utf8_percent_encode(queue, ESCAPED)),
            false => queue.into(),
        })
    }

    /// Of the message as it is sent. A Highbar minds none of them.
    pub fn oddities(&self, message: &Departure<'_>) -> Oddities {
        if self.partner.is_highbar {
            return Oddities::empty();
        }
        let oddities = message.oddities(&self.channel.sending.user);
        if self.drops_user_id(message) { oddities - Oddities::USER_ID } else { oddities }
    }

    /// The MQI gives every message a `user-id` unasked, and RabbitMQ takes none but the channel's own.
    fn drops_user_id(&self, message: &Departure<'_>) -> bool {
        self.partner.is_rabbitmq()
            && message.oddities(&self.channel.sending.user).contains(Oddities::USER_ID)
            && message.is_from_mqi()
    }

    /// What is sent in place of the message's `start`.
    pub fn head(&self, system: &System, outgoing: &Outgoing, message: &Departure<'_>) -> Vec<u8> {
        let (own, now) = (&system.qmgr.ctka().qmname, system.ecbs.wall());
        if !self.partner.is_highbar {
            return message.for_other(self.drops_user_id(message), self.duplicate_identity, now);
        }
        // The partner would take its own name to mean a queue of its own.
        let origin = if self.partner.name == *own { NAMESAKE } else { own };
        let letter = outgoing.letter.as_ref().map(|Letter { code, text }| {
            let queue = message.queue().unwrap_or_default();
            dead_letter::annotations(system, (*code, text), queue, &outgoing.lease)
        });
        let letter = letter.as_ref().map(|it| (&it[..], dead_letter::PREFIX));
        message.for_highbar(letter, origin, now)
    }
}

impl Partner {
    pub(super) fn is_rabbitmq(&self) -> bool {
        self.product == "RabbitMQ"
    }

    pub(super) fn is_artemis(&self) -> bool {
        self.product.to_ascii_lowercase().contains("artemis")
    }
}
