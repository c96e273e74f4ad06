//! Puts, numbered so that the server can tell one that is sent again.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

use highbar_amqp::extension::NUMBER_ANNOTATION;
use highbar_amqp::{Front, Value, condition};

use super::{Client, Queue, Unit};
use crate::Error;

const UNCONFIRMED_MAX: usize = 1024;

/// One for all of a client's queues, so that a closed queue leaves nothing to remember.
pub struct Series {
    name: String,
    next: u64,
}

impl Series {
    pub fn new() -> Self {
        // A forked process has its parent's keys, but not its ID.
        let random = || RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        Self { name: format!("{:016x}{:016x}", random(), random()), next: 0 }
    }

    pub fn address_suffix(&self) -> String {
        format!("?producer={}", self.name)
    }
}

struct Batch<'a, M> {
    queue: Queue,
    unit: Unit,
    messages: &'a [M],
    first_number: u64,
    results: Vec<Result<(), Error>>,
    /// How many have been sent at least once.
    sent: usize,
    /// The queue manager that would know those again, if they went with their numbers.
    known_to: Option<String>,
}

impl Client {
    /// Returns once the server has accepted the message. A refusal leaves the unit of work as it
    /// was.
    pub fn put(&mut self, queue: Queue, message: &[u8], unit: Unit) -> Result<(), Error> {
        self.put_all(queue, &[message], unit).swap_remove(0)
    }

    /// Puts in order, many at a time, and gives the result of each.
    pub fn put_all<M: AsRef<[u8]>>(
        &mut self,
        queue: Queue,
        messages: &[M],
        unit: Unit,
    ) -> Vec<Result<(), Error>> {
        let (first_number, results) = (self.series.next, Vec::with_capacity(messages.len()));
        if unit == Unit::Outside {
            self.series.next += messages.len() as u64;
        }
        let mut batch =
            Batch { queue, unit, messages, first_number, results, sent: 0, known_to: None };
        let ended = self.persist(|this| this.send_rest(&mut batch));
        if let Err(error) = ended {
            if unit == Unit::Outside && self.broken.is_some() {
                batch.give_up_sent();
            }
            batch.results.resize(messages.len(), Err(error));
        }
        batch.results
    }

    fn send_rest<M: AsRef<[u8]>>(&mut self, batch: &mut Batch<'_, M>) -> Result<(), Error> {
        self.connection.catch_up()?;
        self.check(batch.unit)?;
        let link = self.link(batch.queue);
        let is_numbered = self.queues.get(&batch.queue).is_some_and(|opened| opened.is_numbered);
        let known_to = is_numbered.then(|| self.queue_manager());
        let cannot_resend =
            !is_numbered || known_to != batch.known_to || matches!(link, Err(Error::Refused(_)));
        if batch.unit == Unit::Outside && cannot_resend {
            batch.give_up_sent();
        }
        let (link, sent_before) = (link?, batch.sent);
        batch.known_to = known_to;
        let mut unconfirmed = VecDeque::new();
        while batch.results.len() < batch.messages.len() {
            let next = batch.results.len() + unconfirmed.len();
            if next < batch.messages.len() && unconfirmed.len() < UNCONFIRMED_MAX {
                let number = is_numbered.then(|| batch.number_of(next));
                let message = numbered(batch.messages[next].as_ref(), number);
                let id = self.connection.send_in(batch.unit, link, &message);
                if id.is_err() && self.connection.has_ended() {
                    return id.map(drop);
                }
                batch.sent = batch.sent.max(next + 1);
                unconfirmed.push_back(id);
                continue;
            }
            let Some(id) = unconfirmed.pop_front() else { break };
            let is_resent = batch.results.len() < sent_before;
            batch.results.push(match id.map(|id| self.connection.outcome_of(link, id)) {
                Ok(Err(error)) if self.connection.has_ended() => return Err(error),
                Ok(Ok(outcome)) => outcome.into_result().map_err(|error| match error {
                    // The server no longer knows whether it has had that number.
                    Error::Refused(refusal)
                        if is_resent && refusal.condition == condition::PRECONDITION_FAILED =>
                    {
                        IN_DOUBT
                    }
                    error => error,
                }),
                Ok(Err(error)) | Err(error) => Err(error),
            });
        }
        Ok(())
    }
}

const IN_DOUBT: Error = Error::InDoubt("the put");

impl<M> Batch<'_, M> {
    /// A put in a unit of work is never sent again, so it goes without. A number would count
    /// against MAXUMSGS, and puts outside the unit could make it too old to commit.
    fn number_of(&self, index: usize) -> Value<'static> {
        match self.unit {
            Unit::Inside => Value::Boolean(false),
            Unit::Outside => Value::Ulong(self.first_number + index as u64),
        }
    }

    fn give_up_sent(&mut self) {
        self.results.resize(self.sent.max(self.results.len()), Err(IN_DOUBT));
    }
}

/// A malformed message goes as it is, for the server to say what is wrong with it.
fn numbered<'a>(message: &'a [u8], number: Option<Value<'_>>) -> Cow<'a, [u8]> {
    match number.map(|number| (number, Front::of(message, true))) {
        Some((number, Ok(Some(front)))) => {
            front.annotated(message, NUMBER_ANNOTATION, &[(NUMBER_ANNOTATION, number)]).into()
        }
        _ => message.into(),
    }
}
