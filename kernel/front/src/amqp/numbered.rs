//! Puts by a producer that numbers its messages, so that it can send again what is in doubt.
//!
//! The address asks for this, not the message, so a message that is forwarded or reloaded as it
//! is cannot be taken for a duplicate.

use alloc::boxed::Box;
use alloc::format;
use alloc::rc::Rc;
use core::task::{Poll, ready};

use highbar_amqp::{Front, Head, Value, condition};
use highbar_broker::registry::OpenQueue;
use highbar_broker::services::duplicates::{Claims, Failure, RUNS_MAX, Standing};
use highbar_queues::{Body, PutOptions, Unit};

use super::context::Context;
use super::refusal::{Quoted, Refusal};
use super::transaction::TransactionId;

/// It is for one hop, and is not stored.
pub const NUMBER_ANNOTATION: &str = "x-opt-highbar-sequence";
/// In place of a number there, for a message that will never be sent again.
pub const UNNUMBERED: Value<'static> = Value::Boolean(false);
/// For JMS, which cannot set annotations.
const NUMBER_PROPERTY: &str = "highbar_sequence";
const PRODUCER_BYTES_MAX: usize = 64;

/// Puts and gets with the numbers of the puts.
#[derive(Default)]
pub struct Work {
    pub unit: Unit,
    pub claims: Claims,
}

pub struct Put<'a> {
    pub queue: &'a OpenQueue,
    pub options: &'a PutOptions,
    pub series: &'a Rc<str>,
    pub number: u64,
}

/// Splits `QUEUE?producer=NAME` into the queue's name and the series'. That has the user in it, so
/// that nobody can have another's messages dropped.
pub fn split<'a>(
    address: &'a str,
    context: &Context,
) -> Result<(&'a str, Option<Rc<str>>), Refusal> {
    let Some((queue, option)) = address.split_once('?') else { return Ok((address, None)) };
    let is_name = |name: &str| {
        (1..=PRODUCER_BYTES_MAX).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:/%".contains(&byte))
    };
    if !option.strip_prefix("producer=").is_some_and(is_name) {
        let cause = format_args!(
            "an address may end only in ?producer=NAME, with 1 to {PRODUCER_BYTES_MAX} letters, \
             digits or . _ - : / %"
        );
        return Err(Refusal::new(condition::INVALID_FIELD, cause).and(Quoted(address)));
    }
    let name = context.system.qmgr.queue_name(queue);
    Ok((queue, Some(format!("{name}?{option} {}", context.caller.user).into())))
}

/// `None` if more of the message is needed.
pub fn number_of(front: &Front<'_>, start: &[u8], is_whole: bool) -> Result<Option<u64>, Refusal> {
    let given = match front.annotation(NUMBER_ANNOTATION) {
        None => match Head::of(start, is_whole, true).map_err(Refusal::malformed_message)? {
            Some(head) => head.application_property(NUMBER_PROPERTY),
            None => return Ok(None),
        },
        annotated => annotated,
    };
    let number = given.and_then(Value::integer).filter(|it| (0..=i64::MAX.into()).contains(it));
    number.map(|number| Some(number as u64)).ok_or_else(|| {
        let cause = format_args!(
            "a message to an address with ?producer= needs an integer from 0 to 2^63-1 in the \
             property {NUMBER_PROPERTY} or the annotation {NUMBER_ANNOTATION}"
        );
        Refusal::new(condition::PRECONDITION_FAILED, cause)
    })
}

impl Put<'_> {
    /// Stores the message unless it is a duplicate. Outside a transaction it has a unit of work of
    /// its own, which waits in `held` while this is `Pending`.
    pub fn carry_out(
        &self,
        body: Body<'_>,
        transaction: Option<TransactionId>,
        held: &mut Option<Box<Work>>,
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        if ready!(self.is_duplicate(context))? {
            return Poll::Ready(Ok(()));
        }
        let Context { system, transactions, replies, shares, waker, now_ns, .. } = context;
        let work = match transaction {
            Some(id) => transactions.work(id)?,
            None => held.get_or_insert_default(),
        };
        if !work.claims.has(self.series, self.number) {
            let bytes = body.len();
            let put = system.qmgr.put_in(&mut work.unit, self.queue, self.options, body, waker);
            ready!(shares.note_if_waiting(put, *now_ns))?;
            work.claims.add(self.series, self.number);
            self.queue.count_put(bytes, *now_ns);
        }
        if transaction.is_none() {
            let Work { unit, claims } = work;
            replies.after(ready!(shares.duplicates.commit(&system.qmgr, unit, claims, waker))?);
        }
        Poll::Ready(Ok(()))
    }

    fn is_duplicate(&self, context: &mut Context) -> Poll<Result<bool, Refusal>> {
        let Context { system, shares, replies, waker, .. } = context;
        let standing = ready!(shares.duplicates.standing(system, self.series, self.number, waker))?;
        Poll::Ready(match standing {
            Standing::New => Ok(false),
            Standing::Seen(ticket) => {
                replies.after(ticket);
                // Ever more seldom, so that a producer cannot flood the console.
                if let count @ 1.. = self.queue.count_duplicate()
                    && count == 10_u64.pow(count.ilog10())
                {
                    let text = format_args!(
                        "number {} of {} was dropped as a duplicate, which makes {count} for that \
                         queue. A producer that numbers from the start again needs a new name",
                        self.number,
                        Quoted(self.series),
                    );
                    system.console.say("HBAR0408W", text);
                }
                Ok(true)
            }
            Standing::TooOld => {
                let cause = format_args!(
                    "sequence number {} is too old to tell if it is a duplicate: only the last \
                     {RUNS_MAX} runs of consecutive numbers are remembered",
                    self.number
                );
                Err(Refusal::new(condition::PRECONDITION_FAILED, cause))
            }
        })
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(reason) => reason.into(),
            Failure::Overtaken => Self::new(
                condition::PRECONDITION_FAILED,
                "another put has meanwhile taken one of its sequence numbers, or made it too old",
            ),
        }
    }
}
