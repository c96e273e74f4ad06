//! A message that has been taken, and what it looks like on the wire.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_amqp::{Encode, Head, Header, Value};

use super::Partner;
use super::refusals::Letter;
use crate::qmgr::Lease;
use crate::services::dead_letter;
use crate::services::envelope::{self, PRIORITY_IF_ABSENT, Start};
use crate::services::transmission::{DEAD_ANNOTATION, HOPS_ANNOTATION, ORIGIN_ANNOTATION, hops};
use crate::system::System;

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

    /// Its RNAME, once `start` is read.
    pub fn queue(&self) -> Option<&str> {
        envelope::destination(&self.start.front(&self.lease)?).map(|(queue, _)| queue)
    }

    fn asks_for_reply(&self) -> bool {
        let head = Head::of(&self.start.0, true, false).ok().flatten();
        head.is_some_and(|head| head.properties.reply_to.is_some())
    }

    /// What another broker calls that queue.
    pub fn address(&self, partner: &Partner) -> Option<String> {
        let queue = self.queue()?;
        Some(match partner.is_rabbitmq() && !queue.starts_with('/') {
            true => format!("/queues/{}", queue.replace('%', "%25").replace('/', "%2F")),
            false => queue.into(),
        })
    }

    /// What is sent in place of `start`. The bare message does not change by a byte.
    pub fn head(&self, system: &System, partner: &Partner) -> Vec<u8> {
        let start = &self.start.0;
        let front = || self.start.front(&self.lease);
        let annotated = match &self.letter {
            Some(Letter { code, text }) => front().map(|front| {
                let queue = self.queue().unwrap_or_default();
                let dead = dead_letter::annotations(system, (*code, text), queue, &self.lease);
                let added = [&dead[..], &[(DEAD_ANNOTATION, Value::Boolean(true))]].concat();
                front.annotated(start, dead_letter::PREFIX, &added)
            }),
            None if partner.is_highbar => front().map(|front| {
                let hops = (HOPS_ANNOTATION, Value::Uint(hops(&front).saturating_add(1)));
                let origin = (ORIGIN_ANNOTATION, Value::String(&system.qmgr.ctka().qmname));
                let lacks_origin = self.asks_for_reply() && front.annotation(origin.0).is_none();
                let added = &[hops, origin][..1 + usize::from(lacks_origin)];
                front.annotated(start, HOPS_ANNOTATION, added)
            }),
            None => front().map(|front| envelope::arrived(&front, start)),
        };
        let mut head = annotated.unwrap_or_else(|| start.clone());
        if let Ok((stored, header_bytes)) = Header::of(&head)
            && let header = self.header(stored, system.ecbs.wall_ms())
            && header != stored
        {
            head.splice(..header_bytes, header.to_bytes());
        }
        head
    }

    /// With the priority that DEFPRTY gave it, and less the time that it has waited here.
    fn header(&self, stored: Header, now_ms: u64) -> Header {
        let left_ms = |expiry_ms: u64| expiry_ms.saturating_sub(now_ms).clamp(1, u32::MAX.into());
        let given = Some(self.lease.priority()).filter(|it| *it != PRIORITY_IF_ABSENT);
        Header {
            priority: stored.priority.or(given),
            ttl_ms: self.lease.expiry_ms().map(|ms| left_ms(ms) as u32).or(stored.ttl_ms),
            ..stored
        }
    }
}

impl Partner {
    pub(super) fn is_rabbitmq(&self) -> bool {
        self.product == "RabbitMQ"
    }
}
