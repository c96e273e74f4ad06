//! What an arriving message's first bytes decide: its put options, and how it is stored.

use alloc::borrow::Cow;
use core::task::{Poll, ready};

use highbar_amqp::{Front, Header, Scanner};

use super::context::Context;
use super::numbered::{self, NUMBER_ANNOTATION, UNNUMBERED};
use super::outlet::{Outlet, Target};
use super::receiver;
use super::refusal::Refusal;
use crate::qmgr::{IdHash, PutOptions};
use crate::services::envelope::{self, FRONT_BYTES_MAX, PRIORITY_IF_ABSENT};

const PRIORITY_MAX: u8 = 9;

#[derive(Clone, Copy, Default)]
pub struct Arrival {
    message_id: IdHash,
    correlation_id: IdHash,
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
        let Target { queue, series } = if let Outlet::Relay { is_channel: true, .. } = outlet {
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
        if let Some(destination) = queue.destination() {
            // All that it needs has arrived, as only an annotation can have gone.
            let front = Front::of(&stored, true).map_err(Refusal::malformed_message)?;
            stored =
                Cow::Owned(envelope::bound_for(destination, &front.unwrap_or_default(), &stored));
        }
        let arrival = Self {
            message_id: envelope::hash(front.message_id),
            correlation_id: envelope::hash(front.correlation_id),
            added_bytes: stored.len() as i64 - start.len() as i64,
            number,
        };
        Poll::Ready(Ok(Some((arrival, stored))))
    }

    /// Once the scanner has seen all of the message.
    #[inline]
    pub fn put_options(self, header: Header, scanner: &Scanner) -> PutOptions {
        let envelope_bytes = scanner.envelope_bytes().saturating_add_signed(self.added_bytes);
        PutOptions {
            persistent: Some(header.durable),
            priority: header.priority.map(|priority| priority.min(PRIORITY_MAX)),
            protocol_priority: PRIORITY_IF_ABSENT,
            // Some clients write zero for a message that never expires.
            time_to_live_ms: header.ttl_ms.filter(|ttl_ms| *ttl_ms > 0).map(u64::from),
            envelope_bytes: envelope_bytes.try_into().unwrap_or(u32::MAX),
            message_id: self.message_id,
            correlation_id: self.correlation_id,
            after: None,
        }
    }
}

fn wait_for_more<T>(start: &[u8], part: &str) -> Poll<Result<Option<T>, Refusal>> {
    if start.len() < FRONT_BYTES_MAX {
        return Poll::Ready(Ok(None));
    }
    Poll::Ready(Err(Refusal::over_limit(format_args!(
        "a message may have at most {FRONT_BYTES_MAX} bytes {part}"
    ))))
}
