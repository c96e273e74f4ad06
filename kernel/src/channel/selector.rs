//! A consumer's search for the messages that its JMS selector picks.
//!
//! The queue manager offers each message once, and only those whose IDs may be the wanted ones.

use core::task::{Poll, ready};

use highbar_amqp::{Head, Map, SELECTOR_FILTER, Value, condition};

use super::context::Context;
use super::limits::SELECTOR_WORK_PER_STEP;
use super::quota::{Share, Shares};
use super::refusal::{Quoted, Refusal};
use crate::qmgr::{Got, Handle, Lease, Reason, Selection};
use crate::selector;
use crate::services::envelope::{self, Start};

const DESCRIPTORS: [Value<'_>; 2] =
    [Value::Ulong(SELECTOR_FILTER), Value::Symbol("apache.org:selector-filter:string")];

pub struct Selector {
    condition: selector::Selector,
    _memory: Share,
    /// A message that is being read, to see if it is wanted.
    offered: Option<(Lease, Start)>,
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
        Ok(Some(Self { condition, _memory: memory, offered: None }))
    }

    pub fn selection(&self) -> Selection {
        let [message_id, correlation_id] = self.condition.required_ids().map(|ids| {
            let mut hashes = ids.into_iter().map(envelope::hash);
            let first = hashes.next()?;
            let second = hashes.find(|hash| *hash != first).unwrap_or(first);
            hashes.all(|hash| hash == first || hash == second).then_some([first, second])
        });
        Selection { message_id, correlation_id }
    }

    pub fn buffer_bytes(&self) -> usize {
        self.offered.as_ref().map_or(0, |(_, start)| start.0.capacity())
    }

    /// The next message that is wanted, locked if `takes`.
    pub fn get(
        &mut self,
        queue: &Handle,
        takes: bool,
        context: &mut Context,
    ) -> Poll<Result<Got, Reason>> {
        let reads_properties = self.condition.reads_application_properties();
        while context.steps_left > 0 {
            context.spend(1);
            let (qmgr, waker) = (&context.system.qmgr, &context.waker);
            let (lease, start) = match &mut self.offered {
                Some(offered) => offered,
                None => match qmgr.get(queue, waker)? {
                    Got::Message(lease) => self.offered.insert((lease, Start::default())),
                    nothing => return Poll::Ready(Ok(nothing)),
                },
            };
            let is_short =
                |bytes: &[u8]| matches!(Head::of(bytes, false, reads_properties), Ok(None));
            match ready!(start.poll_read_while(is_short, qmgr, lease, waker)) {
                Ok(()) | Err(Reason::MessageGone | Reason::ObjectDamaged) => {}
                Err(reason) => return Poll::Ready(Err(reason)),
            }
            let head =
                Head::of(&start.0, start.0.len() == lease.length() as usize, reads_properties);
            let verdict =
                head.ok().flatten().map(|head| self.condition.judge(&head, lease.delivery_count()));
            let is_wanted = verdict.as_ref().is_some_and(|verdict| verdict.is_selected);
            let is_ours = is_wanted && (!takes || ready!(qmgr.lock(lease, waker)));
            let work = start.0.len() + verdict.map_or(0, |verdict| verdict.work);
            context.spend(work / SELECTOR_WORK_PER_STEP);
            if let Some((lease, _)) = self.offered.take().filter(|_| is_ours) {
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
