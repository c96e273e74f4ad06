//! What an arriving message's first bytes ask for, and what is stored in their place.

use alloc::borrow::Cow;

pub use highbar_amqp::extension::NUMBER_ANNOTATION;
use highbar_amqp::mq::JMS_TYPE_ANNOTATION;
use highbar_amqp::{
    ApplicationProperties, DecodeError, Edit, Front, Header, Scanner, Timestamp, Value,
};
use highbar_queues::{DUE_TIME_MAX, GroupTag, Handle, IdHash, PutOptions};
use highbar_runtime::ecb::{Duration, Ecbs, WallTime};

use super::{PRIORITY_IF_ABSENT, PRIORITY_MAX, group, hash, lifetime, routing};

/// For JMS, which cannot set annotations.
pub const NUMBER_PROPERTY: &str = "highbar_sequence";
/// In milliseconds from the put.
pub const DELAY_ANNOTATION: &str = "x-opt-delivery-delay";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Application,
    Channel { goes_further: bool },
}

/// A message's place in its producer's series.
#[derive(Clone, Copy)]
pub enum Number {
    Given(u64),
    Waived,
    Missing,
}

#[derive(Clone, Copy, Default)]
pub struct Arrival {
    message_id: IdHash,
    correlation_id: IdHash,
    group: GroupTag,
    /// It does not say, and DEFPSIST makes it so.
    is_made_durable: bool,
    /// DEFPRTY, if it has asked for that.
    given_priority: Option<u8>,
    /// What its `absolute-expiry-time` leaves it.
    time_left: Option<Duration>,
    /// A channel brings it for the dead-letter queue.
    is_dead: bool,
    /// What we have added to its annotations.
    added_bytes: i64,
    /// Its place in its producer's series, if it is in one.
    pub number: Option<u64>,
    pub due: Option<WallTime>,
}

impl Arrival {
    /// Also returns what to store in place of `start`. A message has a `number` if its address
    /// names a series.
    #[inline]
    pub fn of<'a>(
        (front, start): (&Front<'_>, &'a [u8]),
        (source, number): (Source, Option<Number>),
        queue: &Handle,
        ecbs: &Ecbs,
    ) -> (Self, Cow<'a, [u8]>) {
        let is_channel = source != Source::Application;
        let is_dead = is_channel && routing::is_dead(front);
        let asks_for_defaults = front.annotation(Front::QUEUE_DEFAULTS).is_some();
        let is_made_durable = !front.states_durability()
            && !is_channel
            && queue.defaults().0
            && (asks_for_defaults || front.annotation(JMS_TYPE_ANNOTATION).is_none());
        let given_priority =
            (asks_for_defaults && !front.states_priority()).then(|| queue.defaults().1);
        let has_number = number.is_some() && front.annotation(NUMBER_ANNOTATION).is_some();
        let destination = queue.destination();
        let is_routed =
            destination.is_some() || source == (Source::Channel { goes_further: false });
        let changes_header = is_made_durable || given_priority.is_some() || is_dead;
        let changes_annotations =
            has_number || is_routed || asks_for_defaults || front.has_delivery_annotations();
        let mut stored = Cow::Borrowed(start);
        let life_max = queue.life_max();
        if changes_header || changes_annotations || life_max.is_some() {
            let edit = Edit {
                durable: is_made_durable.then_some(true),
                priority: given_priority,
                drops_ttl: is_dead,
                drops_absolute_expiry: is_dead,
                drops_delivery_annotations: true,
                ..Edit::default()
            };
            let capped = life_max.and_then(|most| lifetime::capped(edit, front, most, ecbs.wall()));
            let edit = capped.unwrap_or(edit);
            let is_spent = |key: &str| {
                (has_number && key == NUMBER_ANNOTATION)
                    || (is_routed && key.starts_with(routing::REMOTE_PREFIX))
                    || key == Front::QUEUE_DEFAULTS
            };
            let came = Some(front).filter(|_| is_channel && !is_dead);
            let added = destination.into_iter().flat_map(|it| routing::annotations(it, came));
            stored = Cow::Owned(front.edited(start, edit, is_spent, added));
        }
        // Some clients write zero for a message that never expires.
        let expiry_ms = front.absolute_expiry_time.map(|Timestamp(ms)| ms).filter(|ms| *ms != 0);
        let arrival = Self {
            message_id: hash(front.message_id),
            correlation_id: hash(front.correlation_id),
            group: group::tag(front),
            is_made_durable,
            given_priority,
            time_left: expiry_ms
                .map(|ms| WallTime::from_millis(ms.try_into().unwrap_or(0)) - ecbs.wall()),
            is_dead,
            added_bytes: stored.len() as i64 - start.len() as i64,
            number: if let Some(Number::Given(number)) = number { Some(number) } else { None },
            due: None,
        };
        (arrival, stored)
    }

    /// Once the scanner has seen all of the message.
    #[inline]
    pub fn put_options(self, header: Header, scanner: &Scanner) -> PutOptions {
        let envelope_bytes = scanner.envelope_bytes().saturating_add_signed(self.added_bytes);
        let ttl = header.ttl_ms.filter(|ms| *ms > 0).map(|ms| Duration::from_millis(ms.into()));
        PutOptions {
            persistent: Some(header.durable || self.is_made_durable),
            priority: header
                .priority
                .map(|priority| priority.min(PRIORITY_MAX))
                .or(self.given_priority),
            protocol_priority: PRIORITY_IF_ABSENT,
            time_to_live: ttl.into_iter().chain(self.time_left).min().filter(|_| !self.is_dead),
            due: self.due.filter(|_| !self.is_dead),
            envelope_bytes: envelope_bytes.try_into().unwrap_or(u32::MAX),
            message_id: self.message_id,
            correlation_id: self.correlation_id,
            group: self.group,
            after: None,
        }
    }
}

/// `None` if more of the message is needed.
pub fn number(
    front: &Front<'_>,
    start: &[u8],
    is_whole: bool,
) -> Result<Option<Number>, DecodeError> {
    let given = match front.annotation(NUMBER_ANNOTATION) {
        Some(Value::Boolean(false)) => return Ok(Some(Number::Waived)),
        None => match ApplicationProperties::of(front, start, is_whole)? {
            Some(properties) => properties.get(NUMBER_PROPERTY),
            None => return Ok(None),
        },
        annotated => annotated,
    };
    let number = given.and_then(Value::integer).filter(|it| (0..=i64::MAX.into()).contains(it));
    Ok(Some(number.map_or(Number::Missing, |number| Number::Given(number as u64))))
}

/// The latest time for which an annotation asks. `Err` is the key of one whose value is no time.
///
/// What a channel brings has waited out its delay, and has been judged, where it was put.
#[inline]
pub fn due_time<'a>(
    front: &Front<'a>,
    source: Source,
    ecbs: &Ecbs,
) -> Result<Option<WallTime>, &'a str> {
    let (mut latest, is_channel) = (None, source != Source::Application);
    for (key, value) in front.annotations() {
        let (key, due_ms) = match (key, value) {
            (_, Value::Null) => continue,
            (Value::Symbol(key @ DELAY_ANNOTATION), _) if !is_channel => {
                // Part of the clock's present millisecond has passed.
                let start_ms = i128::from(ecbs.wall().millis()) + 1;
                (key, value.integer().map(|ms| if ms > 0 { start_ms + ms } else { 0 }))
            }
            (Value::Symbol(key @ ("x-opt-delivery-time" | "x-opt-scheduled-enqueue-time")), _) => (
                key,
                if let Value::Timestamp(ms) = value { Some(ms.into()) } else { value.integer() },
            ),
            _ => continue,
        };
        let due = due_ms.and_then(|ms| ms.max(0).try_into().ok()).map(WallTime::from_millis);
        match due.filter(|due| *due <= DUE_TIME_MAX) {
            None if !is_channel => return Err(key),
            due => latest = latest.max(due),
        }
    }
    Ok(latest)
}

/// How JMS marks a topic, or a temporary one, which may share its name with a queue.
pub fn is_for_topic(front: &Front<'_>) -> bool {
    matches!(front.annotation("x-opt-jms-dest"), Some(Value::Byte(1 | 3)))
}
