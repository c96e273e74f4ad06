//! A consumer's search for the messages that its JMS selector picks.
//!
//! The queue manager offers each message once, and only those whose IDs may be the wanted ones.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::Cell;
use core::pin::Pin;
use core::task::{self, Poll, ready};

use highbar_amqp::{Head, Map, SELECTOR_FILTER, Value, condition};
use highbar_broker::selector::{self, Message, WINDOW_BYTES};
use highbar_broker::services::envelope::{self, Start};
use highbar_queues::{Got, Handle, Lease, Qmgr, Reason, Selection};
use highbar_runtime::ecb::wait_for;

use super::context::Context;
use super::limits::SELECTOR_WORK_PER_STEP;
use super::quota::{Share, Shares};
use super::refusal::{Quoted, Refusal};

const DESCRIPTORS: [Value<'_>; 2] =
    [Value::Ulong(SELECTOR_FILTER), Value::Symbol("apache.org:selector-filter:string")];

pub struct Selector {
    search: Rc<Search>,
    _memory: Share,
    /// Of the message that was last offered. It ends with the message, if that is wanted.
    judging: Option<Judging>,
}

type Judging = Pin<Box<dyn Future<Output = Result<Option<Lease>, Reason>>>>;

struct Search {
    condition: selector::Selector,
    /// Not yet charged to the connection's turn.
    work: Cell<usize>,
    buffer_bytes: Cell<usize>,
}

impl Search {
    async fn judge(&self, qmgr: &Qmgr, lease: &Lease) -> Result<bool, Reason> {
        let (mut start, length) = (Start::default(), lease.length());
        let is_short = |bytes: &[u8]| matches!(Head::of(bytes, false, false), Ok(None));
        wait_for(|waker| {
            let read = start.poll_read_while(is_short, qmgr, lease, waker);
            self.buffer_bytes.set(start.0.capacity() + (2 * WINDOW_BYTES).min(length as usize));
            read
        })
        .await?;
        let read =
            &|offset, max, into: &mut _, waker: &_| qmgr.read(lease, offset, max, into, waker);
        let (delivery_count, work) = (lease.delivery_count(), &self.work);
        self.condition.judge(&Message { start: &start.0, length, read, delivery_count, work }).await
    }

    fn begin(self: Rc<Self>, qmgr: Qmgr, mut lease: Lease, takes: bool) -> Judging {
        Box::pin(async move {
            let is_wanted = match self.judge(&qmgr, &lease).await {
                Err(Reason::MessageGone | Reason::ObjectDamaged) => false,
                verdict => verdict?,
            };
            let is_ours =
                is_wanted && (!takes || wait_for(|waker| qmgr.lock(&mut lease, waker)).await);
            Ok(is_ours.then_some(lease))
        })
    }
}

impl Selector {
    /// `None` if the filters ask for nothing.
    pub fn of(filters: Option<Map<'_>>, shares: &Shares) -> Result<Option<Self>, Refusal> {
        let text = selector_in(filters.unwrap_or_default())?.unwrap_or_default();
        let parsed = selector::Selector::parse(text).map_err(|error| {
            let cause = format_args!("2459 MQRC_SELECTOR_SYNTAX_ERROR: {error}");
            Refusal::new(condition::INVALID_FIELD, cause).and(Quoted(text))
        });
        let Some(condition) = parsed? else { return Ok(None) };
        let mut memory = shares.selector_bytes.another();
        if condition.heap_bytes() > memory.room() {
            return Err(Refusal::over_limit("long selectors have used up the memory they share"));
        }
        memory.add(condition.heap_bytes());
        let search = Rc::new(Search { condition, work: Cell::new(0), buffer_bytes: Cell::new(0) });
        Ok(Some(Self { search, _memory: memory, judging: None }))
    }

    pub fn selection(&self) -> Selection {
        let [message_id, correlation_id] = self.search.condition.required_ids().map(|ids| {
            let mut hashes = ids.into_iter().map(envelope::hash);
            let first = hashes.next()?;
            let second = hashes.find(|hash| *hash != first).unwrap_or(first);
            hashes.all(|hash| hash == first || hash == second).then_some([first, second])
        });
        Selection { message_id, correlation_id }
    }

    pub fn buffer_bytes(&self) -> usize {
        self.judging.as_ref().map_or(0, |_| self.search.buffer_bytes.get())
    }

    /// The next message that is wanted, locked if `takes`.
    pub fn get(
        &mut self,
        queue: &Handle,
        takes: bool,
        context: &mut Context,
    ) -> Poll<Result<Got, Reason>> {
        while context.steps_left > 0 {
            context.spend(1);
            let (qmgr, waker) = (&context.system.qmgr, &context.waker);
            let judging = match &mut self.judging {
                Some(judging) => judging,
                None => match qmgr.get(queue, waker)? {
                    Got::Message(lease) => {
                        self.judging.insert(self.search.clone().begin(qmgr.clone(), lease, takes))
                    }
                    nothing => return Poll::Ready(Ok(nothing)),
                },
            };
            let polled = judging.as_mut().poll(&mut task::Context::from_waker(waker));
            context.spend(self.search.work.take() / SELECTOR_WORK_PER_STEP);
            let judged = ready!(polled);
            self.judging = None;
            if let Some(lease) = judged? {
                queue.keep_place();
                return Poll::Ready(Ok(Got::Message(lease)));
            }
        }
        context.waker.wake_by_ref();
        Poll::Pending
    }
}

fn selector_in(filters: Map<'_>) -> Result<Option<&str>, Refusal> {
    let malformed = |fault| Refusal::new(condition::DECODE_ERROR, fault).and("in source.filter");
    let mut found = None;
    for filter in filters {
        let (key, filter) = filter.map_err(malformed)?;
        let text = match filter {
            Value::Null => continue,
            Value::Described(filter)
                if DESCRIPTORS.contains(&filter.descriptor().map_err(malformed)?) =>
            {
                filter.value().map_err(malformed)?
            }
            _ => Value::Null,
        };
        let Value::String(text) = text else {
            let name = if let Value::Symbol(key) | Value::String(key) = key { key } else { "" };
            return Err(Refusal::not_offered("filters other than selectors").and(Quoted(name)));
        };
        if found.replace(text).is_some() {
            return Err(Refusal::not_offered("two selectors on one link").and("join them by AND"));
        }
    }
    Ok(found)
}
