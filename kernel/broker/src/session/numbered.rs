//! Puts by a producer that numbers its messages, so that it can send again what is in doubt.
//!
//! The address asks for this, not the message, so a message that is forwarded or reloaded as it
//! is cannot be taken for a duplicate.

use alloc::rc::Rc;
use core::task::{Poll, ready};

use highbar_amqp::condition;
use highbar_queues::{Handle, Qmgr, Reason, Unit};

use super::{Quoted, Refusal, Session};
use crate::message::arrival::{NUMBER_ANNOTATION, NUMBER_PROPERTY};
use crate::services::duplicates::{self, Claims, RUNS_MAX, Standing};

const PRODUCER_BYTES_MAX: usize = 64;

/// A unit of work, with the numbers of its puts.
#[derive(Default)]
pub struct NumberedUnit {
    pub(super) unit: Unit,
    pub(super) claims: Claims,
}

impl NumberedUnit {
    /// Adds a message with `put`, unless the unit has its number already.
    pub(super) fn add(
        &mut self,
        qmgr: &Qmgr,
        number: Option<(&Rc<str>, u64)>,
        put: impl FnOnce(&mut Unit) -> Poll<Result<(), Reason>>,
    ) -> Poll<Result<(), Reason>> {
        if number.is_none_or(|(series, number)| !self.claims.has(series, number)) {
            ready!(put(&mut self.unit))?;
            if number.is_some_and(|(series, number)| self.claims.add(series, number)) {
                self.unit.count_item(qmgr);
            }
        }
        Poll::Ready(Ok(()))
    }
}

pub fn number_missing() -> Refusal {
    let cause = format_args!(
        "a message to an address with ?producer= needs an integer from 0 to 2^63-1 in the property \
         {NUMBER_PROPERTY} or the annotation {NUMBER_ANNOTATION}"
    );
    Refusal::new(condition::PRECONDITION_FAILED, cause)
}

impl Session {
    /// Splits `QUEUE?producer=NAME` into the queue's name and the series'. That has the user in it, so
    /// that nobody can have another's messages dropped.
    pub(super) fn split_series<'a>(
        &self,
        address: &'a str,
    ) -> Result<(&'a str, Option<Rc<str>>), Refusal> {
        let Some((queue, option)) = address.split_once('?') else { return Ok((address, None)) };
        let is_name = |name: &str| {
            (1..=PRODUCER_BYTES_MAX).contains(&name.len())
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"._-:/%".contains(&byte))
        };
        if !option.strip_prefix("producer=").is_some_and(is_name) {
            let cause = format_args!(
                "an address may end only in ?producer=NAME, with 1 to {PRODUCER_BYTES_MAX} letters, \
                 digits or . _ - : / %"
            );
            return Err(Refusal::new(condition::INVALID_FIELD, cause).and(Quoted(address)));
        }
        let name = self.system.qmgr.queue_name(queue);
        Ok((queue, Some(format!("{name}?{option} {}", self.caller.user).into())))
    }

    pub(super) fn is_duplicate(
        &mut self,
        queue: &Handle,
        (series, number): (&Rc<str>, u64),
    ) -> Result<bool, Refusal> {
        let system = &self.system;
        match duplicates::standing(&system.qmgr, series, number) {
            Standing::New => Ok(false),
            Standing::Seen(ticket) => {
                self.ticket = self.ticket.max(ticket);
                // Ever more seldom, so that a producer cannot flood the console.
                if let count @ 1.. = queue.count_duplicate()
                    && count == 10_u64.pow(count.ilog10())
                {
                    let text = format_args!(
                        "number {number} of {} was dropped as a duplicate, which makes {count} for \
                         that queue. A producer that numbers from the start again needs a new name",
                        Quoted(series),
                    );
                    system.console.say(id!("HBAR0408W"), text);
                }
                Ok(true)
            }
            Standing::TooOld => {
                let cause = format_args!(
                    "sequence number {number} is too old to tell if it is a duplicate: only the \
                     last {RUNS_MAX} runs of consecutive numbers are remembered"
                );
                Err(Refusal::new(condition::PRECONDITION_FAILED, cause))
            }
        }
    }
}
