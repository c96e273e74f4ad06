//! A message that has been taken, and what it looks like on the wire.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::task::{Poll, Waker};

use bitflags::bitflags;
use highbar_amqp::client::Outline;
use highbar_amqp::{Encode, Front, Header, Value};
use highbar_queues::{Lease, NAMESAKE, Place, Qmgr, Reason};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use twox_hash::XxHash3_64;

use super::Partner;
use super::conveyor::Plan;
use super::refusals::Letter;
use crate::message::PRIORITY_IF_ABSENT;
use crate::message::reading::Start;
use crate::message::routing::{self, DEAD_ANNOTATION, HOPS_ANNOTATION, ORIGIN_ANNOTATION};
use crate::services::dead_letter;
use crate::system::System;

/// Artemis looks for it among the application properties only.
const DUPLICATE_ID: &str = "_AMQ_DUPL_ID";
const DUPLICATE_ID_PREFIX: &str = "highbar-";
/// So much of a message counts toward its duplicate ID.
const HASHED_BYTES: usize = 1024;
/// Of the application properties in which the MQI keeps its descriptor.
const DESCRIPTOR_PREFIX: &str = "JMS_IBM_MQMD_";
/// All but what RFC 3986 calls unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

bitflags! {
    /// What some brokers answer by ending the session, which loses the outcomes of earlier messages.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Oddities: u8 {
        const NO_BODY = 1;
        /// One that is not the channel's USERID.
        const USER_ID = 2;
        /// One that does not begin with `x-`.
        const ANNOTATION_KEY = 4;
    }
}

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

    /// Reads `start`, which the other methods need.
    pub fn poll_read(&mut self, qmgr: &Qmgr, waker: &Waker) -> Poll<Result<(), Reason>> {
        let is_short = |bytes: &[u8]| {
            bytes.len() < HASHED_BYTES || Outline::of(bytes, false).has_body.is_none()
        };
        self.start.poll_read_while(is_short, qmgr, &self.lease, waker)
    }

    fn front(&self) -> Option<Front<'_>> {
        self.start.front(&self.lease)
    }

    fn outline(&self) -> Outline<'_> {
        Outline::of(&self.start.0, self.start.0.len() == self.lease.length() as usize)
    }

    /// Its RNAME.
    pub fn queue(&self) -> Option<&str> {
        routing::destination(&self.front()?).map(|(queue, _)| queue)
    }

    /// Whether an application named that queue, and not a definition.
    pub fn is_ad_hoc(&self) -> bool {
        self.front().is_some_and(|front| front.annotation(routing::REMOTE_AD_HOC).is_some())
    }

    /// What another broker calls that queue.
    pub fn address(&self, partner: &Partner) -> Option<String> {
        let queue = self.queue()?;
        Some(match partner.is_rabbitmq() && !queue.starts_with('/') {
            true => format!("/queues/{}", utf8_percent_encode(queue, ESCAPED)),
            false => queue.into(),
        })
    }

    /// A Highbar minds none of them.
    pub fn oddities(&self, plan: &Plan<'_>) -> Oddities {
        let mut oddities = Oddities::empty();
        if !plan.partner.is_highbar {
            let outline = self.outline();
            let mut keys = outline.annotations.map_while(Result::ok).map(|(key, _)| key);
            let is_usual = |key| matches!(key, Value::Symbol(key) if key.starts_with("x-"));
            let keeps_user_id = !must_lose_user_id(&outline, plan);
            oddities.set(Oddities::NO_BODY, outline.has_body == Some(false));
            oddities.set(Oddities::USER_ID, has_foreign_user_id(&outline, plan) && keeps_user_id);
            oddities.set(Oddities::ANNOTATION_KEY, !keys.all(is_usual));
        }
        oddities
    }

    /// What is sent in place of `start`.
    pub fn head(&self, system: &System, plan: &Plan<'_>) -> Vec<u8> {
        let outline = self.outline();
        // The annotations come before whatever this changes.
        let start = self.adapted(&outline, plan).map_or(Cow::from(&self.start.0), Cow::from);
        let mut head = match (self.front(), &self.letter) {
            (None, _) => start.into_owned(),
            (Some(front), _) if !plan.partner.is_highbar => routing::arrived(&front, &start),
            (Some(front), letter) => {
                let (mut replaced, mut added) = (HOPS_ANNOTATION, Vec::new());
                if let Some(Letter { code, text }) = letter {
                    let queue = self.queue().unwrap_or_default();
                    added.extend(dead_letter::annotations(
                        system,
                        (*code, text),
                        queue,
                        &self.lease,
                    ));
                    added.push((DEAD_ANNOTATION, Value::Boolean(true)));
                    replaced = dead_letter::PREFIX;
                } else {
                    let hops = routing::hops(&front).saturating_add(1);
                    added.push((HOPS_ANNOTATION, Value::Uint(hops)));
                }
                if outline.properties.reply_to.is_some()
                    && front.annotation(ORIGIN_ANNOTATION).is_none()
                {
                    let own = &system.qmgr.ctka().qmname;
                    // The partner would take its own name to mean a queue of its own.
                    let origin = if plan.partner.name == *own { NAMESAKE } else { own };
                    added.push((ORIGIN_ANNOTATION, Value::String(origin)));
                }
                front.annotated(&start, replaced, &added)
            }
        };
        if let Ok((stored, header_bytes)) = Header::of(&head) {
            head.splice(..header_bytes, self.header(stored, system.ecbs.wall_ms()).to_bytes());
        }
        head
    }

    /// `start` with another bare message, if the partner needs one.
    fn adapted(&self, outline: &Outline<'_>, plan: &Plan<'_>) -> Option<Vec<u8>> {
        if must_lose_user_id(outline, plan) {
            return Some(outline.without_user_id());
        }
        let identity = plan.duplicate_identity.filter(|_| outline.has_body.is_some())?;
        let own =
            outline.application_entries().find(|(key, _)| *key == Value::String(DUPLICATE_ID));
        // One of ours is from an earlier journey, and would have this one taken for a repeat.
        let is_ours = |id| matches!(id, Value::String(id) if id.starts_with(DUPLICATE_ID_PREFIX));
        own.is_none_or(|(_, id)| is_ours(id))
            .then(|| outline.with_application_property(DUPLICATE_ID, &self.duplicate_id(identity)))
    }

    /// The same each time that the message is sent. Its place alone would not do: a volume that is
    /// put back, or copied, gives the same place to another message, which Artemis would drop.
    fn duplicate_id(&self, identity: u64) -> String {
        let (Place { lane, number }, start) = (self.lease.place(), &self.start.0);
        let hashed = &start[..start.len().min(HASHED_BYTES)];
        let hash = XxHash3_64::oneshot_with_seed(self.lease.put_time_ms(), hashed);
        format!("{DUPLICATE_ID_PREFIX}{identity:x}-{:x}-{number:x}-{hash:x}", lane.byte())
    }

    /// With what DEFPSIST and DEFPRTY gave it, and less the time that it has waited here.
    fn header(&self, stored: Header, now_ms: u64) -> Header {
        let given = Some(self.lease.priority()).filter(|it| *it != PRIORITY_IF_ABSENT);
        Header {
            durable: self.lease.persistent(),
            priority: stored.priority.or(given),
            ttl_ms: self.lease.time_left_ms(now_ms).or(stored.ttl_ms),
            ..stored
        }
    }
}

fn has_foreign_user_id(outline: &Outline<'_>, plan: &Plan<'_>) -> bool {
    outline.properties.user_id.is_some_and(|user| user != plan.channel.sending.user.as_bytes())
}

/// The MQI gives every message a `user-id` unasked, and RabbitMQ takes none but the channel's own.
fn must_lose_user_id(outline: &Outline<'_>, plan: &Plan<'_>) -> bool {
    let is_descriptor =
        |key| matches!(key, Value::String(key) if key.starts_with(DESCRIPTOR_PREFIX));
    plan.partner.is_rabbitmq()
        && has_foreign_user_id(outline, plan)
        && outline.application_entries().any(|(key, _)| is_descriptor(key))
}

impl Partner {
    pub(super) fn is_rabbitmq(&self) -> bool {
        self.product == "RabbitMQ"
    }

    pub(super) fn is_artemis(&self) -> bool {
        self.product.to_ascii_lowercase().contains("artemis")
    }
}
