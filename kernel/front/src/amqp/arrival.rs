//! What an arriving message's first bytes decide: its put options, and how it is stored.

use alloc::borrow::Cow;
use alloc::vec::Vec;
use core::task::{Poll, ready};

use highbar_amqp::{Front, Header, Scanner, Timestamp, Value};
use highbar_broker::registry::OpenQueue;
use highbar_broker::security::{Authority, ObjectType};
use highbar_broker::services::envelope::{self, FRONT_BYTES_MAX, PRIORITY_IF_ABSENT};
use highbar_broker::services::transmission::DEAD_ANNOTATION;
use highbar_queues::{IdHash, PutOptions};

use super::context::Context;
use super::numbered::{self, NUMBER_ANNOTATION, UNNUMBERED};
use super::outlet::{Outlet, Target};
use super::receiver;
use super::refusal::Refusal;

const PRIORITY_MAX: u8 = 9;
/// Qpid JMS puts it on every message, and leaves the header out to mean NON_PERSISTENT.
const JMS_ANNOTATION: &str = "x-opt-jms-msg-type";

#[derive(Clone, Copy, Default)]
pub struct Arrival {
    message_id: IdHash,
    correlation_id: IdHash,
    /// It does not say, and DEFPSIST makes it so.
    is_made_durable: bool,
    /// DEFPRTY, if it has asked for that.
    given_priority: Option<u8>,
    /// What its `absolute-expiry-time` leaves it.
    time_left_ms: Option<u64>,
    /// A channel brings it for the dead-letter queue.
    is_dead: bool,
    /// What we have added to its annotations.
    added_bytes: i64,
    /// Its place in its producer's series, if it is in one.
    pub number: Option<u64>,
}

/// With what to store in place of the bytes that it was read from.
type Known<'a> = (Arrival, Cow<'a, [u8]>);

impl Arrival {
    /// `None` if more of the message is needed, and `Pending` while its queue is being made.
    #[inline]
    pub fn of<'a>(
        start: &'a [u8],
        is_whole: bool,
        outlet: &mut Outlet,
        context: &mut Context,
    ) -> Poll<Result<Option<Known<'a>>, Refusal>> {
        let Some(front) = Front::of(start, is_whole).map_err(Refusal::malformed_message)? else {
            return wait_for_more(start, "before its application properties");
        };
        let (mut stored, mut number) = (Cow::Borrowed(start), None);
        let is_channel = matches!(outlet, Outlet::Relay { is_channel: true, .. });
        let Target { queue, series } = if is_channel {
            let route = receiver::route(&front, context)?;
            if !route.goes_further {
                stored = Cow::Owned(envelope::arrived(&front, start));
            }
            ready!(outlet.choose_by_name(&route.queue, context))?
        } else {
            ready!(outlet.choose(&front, context))?
        };
        if series.is_some() {
            let annotation = front.annotation(NUMBER_ANNOTATION);
            if annotation != Some(UNNUMBERED) {
                number = numbered::number_of(&front, start, is_whole)?;
                if number.is_none() {
                    return wait_for_more(start, "before its body, if a property holds its number");
                }
            }
            if annotation.is_some() {
                stored = Cow::Owned(front.annotated(start, NUMBER_ANNOTATION, &[]));
            }
        }
        match queue.destination() {
            Some(destination) if is_channel && front.annotation(DEAD_ANNOTATION).is_none() => {
                receiver::check_hops(&front)?;
                rewrite(&mut stored, |now, start| {
                    envelope::passed_on(destination, &front, now, start)
                })?;
            }
            Some(destination) => {
                rewrite(&mut stored, |front, start| envelope::bound_for(destination, front, start))?
            }
            None => {}
        }
        let is_dead = is_channel && front.annotation(DEAD_ANNOTATION).is_some();
        // Any client can say that it is a channel.
        check_user(&front, queue, context)?;
        if is_dead {
            rewrite(&mut stored, |front, start| front.without_expiry(start))?;
        } else if !is_channel {
            check_not_delayed(&front, context)?;
        }
        let asks_for_defaults = front.annotation(Front::QUEUE_DEFAULTS).is_some();
        let is_made_durable = !front.states_durability()
            && !is_channel
            && queue.defaults().0
            && (asks_for_defaults || front.annotation(JMS_ANNOTATION).is_none());
        let given_priority =
            (asks_for_defaults && !front.states_priority()).then(|| queue.defaults().1);
        if asks_for_defaults {
            rewrite(&mut stored, |front, start| {
                front.annotated(start, Front::QUEUE_DEFAULTS, &[])
            })?;
        }
        if is_made_durable || given_priority.is_some() || front.has_delivery_annotations() {
            rewrite(&mut stored, |front, start| {
                front.relayed(start, is_made_durable, given_priority)
            })?;
        }
        // Some clients write zero for a message that never expires.
        let expiry_ms = front.absolute_expiry_time.map(|Timestamp(ms)| ms).filter(|ms| *ms != 0);
        let arrival = Self {
            message_id: envelope::hash(front.message_id),
            correlation_id: envelope::hash(front.correlation_id),
            is_made_durable,
            given_priority,
            time_left_ms: expiry_ms.map(|ms| {
                u64::try_from(ms).unwrap_or(0).saturating_sub(context.system.ecbs.wall_ms())
            }),
            is_dead,
            added_bytes: stored.len() as i64 - start.len() as i64,
            number,
        };
        Poll::Ready(Ok(Some((arrival, stored))))
    }

    /// Once the scanner has seen all of the message.
    #[inline]
    pub fn put_options(self, header: Header, scanner: &Scanner) -> PutOptions {
        let envelope_bytes = scanner.envelope_bytes().saturating_add_signed(self.added_bytes);
        let ttl_ms = header.ttl_ms.filter(|ttl_ms| *ttl_ms > 0).map(u64::from);
        PutOptions {
            persistent: Some(header.durable || self.is_made_durable),
            priority: header
                .priority
                .map(|priority| priority.min(PRIORITY_MAX))
                .or(self.given_priority),
            protocol_priority: PRIORITY_IF_ABSENT,
            time_to_live_ms: ttl_ms
                .into_iter()
                .chain(self.time_left_ms)
                .min()
                .filter(|_| !self.is_dead),
            envelope_bytes: envelope_bytes.try_into().unwrap_or(u32::MAX),
            message_id: self.message_id,
            correlation_id: self.correlation_id,
            after: None,
        }
    }
}

fn rewrite(
    stored: &mut Cow<'_, [u8]>,
    change: impl FnOnce(&Front<'_>, &[u8]) -> Vec<u8>,
) -> Result<(), Refusal> {
    // All that it needs has arrived, as only sections of the front can have changed.
    let front = Front::of(stored, true).map_err(Refusal::malformed_message)?;
    *stored = Cow::Owned(change(&front.unwrap_or_default(), stored));
    Ok(())
}

/// Consumers take `user-id` for proof of who sent a message.
#[inline]
fn check_user(front: &Front<'_>, queue: &OpenQueue, context: &Context) -> Result<(), Refusal> {
    let Some(claimed) = front.user_id.filter(|id| !id.is_empty()) else { return Ok(()) };
    let Context { caller, applicant, system, .. } = context;
    let mut own = [&caller.user].into_iter().chain(&applicant.logged_in_as);
    if own.any(|name| name.as_bytes() == claimed) || system.security.is_administrator(caller) {
        return Ok(());
    }
    let held = |name: &str| system.security.authority(caller, ObjectType::Queue, name);
    let names = system.qmgr.guarded_names(queue.name());
    // An address that no longer leads anywhere needs the authority itself.
    let names = if names.is_empty() { [queue.name().into()].into() } else { names };
    let mut names = names.iter().filter(|name| !held(name).contains(Authority::SETALL));
    let allowed = names.try_for_each(|name| {
        system.security.check(caller, ObjectType::Queue, name, Authority::SETID)
    });
    allowed.map_err(|denial| Refusal::from(denial).and("the message's user-id is another user's"))
}

/// Such a message would be delivered early.
#[inline]
fn check_not_delayed(front: &Front<'_>, context: &Context) -> Result<(), Refusal> {
    for (key, value) in front.annotations() {
        let (key, start_ms) = match key {
            Value::Symbol(key @ "x-opt-delivery-delay") => (key, 0),
            Value::Symbol(key @ ("x-opt-delivery-time" | "x-opt-scheduled-enqueue-time")) => {
                (key, context.system.ecbs.wall_ms())
            }
            _ => continue,
        };
        let due_ms = match value {
            Value::Null => Some(0),
            Value::Timestamp(ms) => Some(ms.into()),
            other => other.integer(),
        };
        if due_ms.is_none_or(|due_ms| due_ms > start_ms.into()) {
            return Err(Refusal::not_offered("delivery delays").and(key));
        }
    }
    Ok(())
}

fn wait_for_more<T>(start: &[u8], part: &str) -> Poll<Result<Option<T>, Refusal>> {
    if start.len() < FRONT_BYTES_MAX {
        return Poll::Ready(Ok(None));
    }
    Poll::Ready(Err(Refusal::over_limit(format_args!(
        "a message may have at most {FRONT_BYTES_MAX} bytes {part}"
    ))))
}
