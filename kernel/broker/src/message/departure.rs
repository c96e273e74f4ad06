//! What a sender channel must know of a stored message, and what it sends in place of its start.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use bitflags::bitflags;
use highbar_amqp::mq::{DESCRIPTOR_PREFIX, ORIGIN_ANNOTATION};
use highbar_amqp::{ApplicationProperties, Edit, Front, Value};
use highbar_queues::{Lease, Place};
use highbar_runtime::ecb::WallTime;
use twox_hash::XxHash3_64;

use super::PRIORITY_IF_ABSENT;
use super::arrival::DELAY_ANNOTATION;
use super::reading::Start;
use super::routing::{self, DEAD_ANNOTATION, HOPS_ANNOTATION, REMOTE_PREFIX};

/// Artemis looks for it among the application properties only.
const DUPLICATE_ID: &str = "_AMQ_DUPL_ID";
const DUPLICATE_ID_PREFIX: &str = "highbar-";
/// So much of a message counts toward its duplicate ID.
const HASHED_BYTES: usize = 1024;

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

pub struct Departure<'a> {
    lease: &'a Lease,
    start: &'a [u8],
    /// Empty if it is not an AMQP message, which the partner will refuse.
    pub front: Front<'a>,
    /// `None` if they are longer than what is read of a message.
    application: Option<ApplicationProperties<'a>>,
}

impl<'a> Departure<'a> {
    /// Whether [`Self::of`] needs more of a message than this.
    pub fn is_short(start: &[u8]) -> bool {
        let read_on = |front| ApplicationProperties::of(&front, start, false).ok()?;
        start.len() < HASHED_BYTES
            || Front::of(start, false).ok().flatten().and_then(read_on).is_none()
    }

    pub fn of(start: &'a Start, lease: &'a Lease) -> Self {
        let (front, start) = (start.front(lease).unwrap_or_default(), &start.0[..]);
        let is_whole = start.len() == lease.length() as usize;
        let application = ApplicationProperties::of(&front, start, is_whole).ok().flatten();
        Self { lease, start, front, application }
    }

    /// Its RNAME.
    pub fn queue(&self) -> Option<&'a str> {
        routing::destination(&self.front).map(|(queue, _)| queue)
    }

    /// For a channel that has signed in as `user`.
    pub fn oddities(&self, user: &str) -> Oddities {
        let is_usual = |(key, _)| matches!(key, Value::Symbol(key) if key.starts_with("x-"));
        let mut oddities = Oddities::empty();
        oddities
            .set(Oddities::NO_BODY, self.application.as_ref().is_some_and(|it| !it.precede_body));
        oddities.set(Oddities::USER_ID, self.front.user_id.is_some_and(|id| id != user.as_bytes()));
        oddities.set(Oddities::ANNOTATION_KEY, !self.front.annotations().all(is_usual));
        oddities
    }

    pub fn is_from_mqi(&self) -> bool {
        let mut keys = self.application.iter().flat_map(|it| it.entries()).map(|(key, _)| key);
        keys.any(|key| matches!(key, Value::String(key) if key.starts_with(DESCRIPTOR_PREFIX)))
    }

    /// A message that goes to the partner's dead-letter queue has a `letter`: its annotations, and
    /// what their keys begin with. `origin` is what the partner must call us to send a reply.
    pub fn for_highbar(
        &self,
        letter: Option<(&[(&str, Value<'_>)], &str)>,
        origin: &str,
        now: WallTime,
    ) -> Vec<u8> {
        let Self { front, start, .. } = self;
        let hops = (HOPS_ANNOTATION, Value::Uint(routing::hops(front).saturating_add(1)));
        let mark = if letter.is_some() { (DEAD_ANNOTATION, Value::Boolean(true)) } else { hops };
        let (annotations, replaced) = letter.unwrap_or((&[], HOPS_ANNOTATION));
        let needs_origin =
            front.properties().reply_to.is_some() && front.annotation(ORIGIN_ANNOTATION).is_none();
        let origin = needs_origin.then_some((ORIGIN_ANNOTATION, Value::String(origin)));
        let added = annotations.iter().copied().chain([mark]).chain(origin);
        front.edited(start, self.header(now), |key| key.starts_with(replaced), added)
    }

    /// Given an `identity`, it gets an ID by which Artemis knows it if it comes again.
    pub fn for_other(&self, drops_user_id: bool, identity: Option<u64>, now: WallTime) -> Vec<u8> {
        let marked = identity.and_then(|identity| self.with_duplicate_id(identity));
        // The front comes before whatever that has changed.
        let start = marked.map_or(Cow::from(self.start), Cow::from);
        let edit = Edit { drops_user_id, ..self.header(now) };
        // It has waited here, and must not wait again there.
        let is_spent = |key: &str| key.starts_with(REMOTE_PREFIX) || key == DELAY_ANNOTATION;
        self.front.edited(&start, edit, is_spent, [])
    }

    /// The ID is the same each time that the message is sent. Its place alone would not do: a volume
    /// that is put back, or copied, gives the same place to another message, which Artemis would drop.
    fn with_duplicate_id(&self, identity: u64) -> Option<Vec<u8>> {
        // One of ours is from an earlier journey, and would have this one taken for a repeat.
        let is_ours = |id| matches!(id, Value::String(id) if id.starts_with(DUPLICATE_ID_PREFIX));
        let properties =
            self.application.as_ref().filter(|it| it.get(DUPLICATE_ID).is_none_or(is_ours))?;
        let Place { lane, number } = self.lease.place();
        let hashed = &self.start[..self.start.len().min(HASHED_BYTES)];
        let hash = XxHash3_64::oneshot_with_seed(self.lease.put_time().millis(), hashed);
        let id = format!("{DUPLICATE_ID_PREFIX}{identity:x}-{:x}-{number:x}-{hash:x}", lane.byte());
        Some(properties.with(self.start, DUPLICATE_ID, &id))
    }

    /// With what DEFPSIST and DEFPRTY gave it, and less the time that it has waited here.
    fn header(&self, now: WallTime) -> Edit {
        let given = Some(self.lease.priority()).filter(|it| *it != PRIORITY_IF_ABSENT);
        Edit {
            durable: Some(self.lease.persistent()),
            priority: given.filter(|_| !self.front.states_priority()),
            ttl_ms: self.lease.time_left_ms(now),
            ..Edit::default()
        }
    }
}
