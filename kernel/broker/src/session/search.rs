//! A consumer's search for the messages that its JMS selector picks.
//!
//! The queue manager offers each message once, and only those whose IDs may be the wanted ones.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::cell::Cell;
use core::pin::Pin;
use core::task::{self, Poll, ready};

use highbar_amqp::condition;
use highbar_queues::{Claim, Got, Handle, IdHash, Lease, Qmgr, Reason, Selection, Taker};
use highbar_runtime::ecb::wait_for;

use super::limits::SELECTOR_WORK_PER_STEP;
use super::shares::Share;
use super::{Code, Quoted, Refusal, Session, Shares};
use crate::message::hash;
use crate::message::reading::Start;
use crate::message::window::{Message, WINDOW_BYTES};
use crate::selector::Selector;

pub struct Search {
    judge: Rc<Judge>,
    pub(super) claim: Claim,
    _memory: Share,
    /// Of the message that was last offered. It ends with the message, if that is wanted.
    judging: Option<Judging>,
}

type Judging = Pin<Box<dyn Future<Output = Result<Option<Lease>, Reason>>>>;

struct Judge {
    condition: Selector,
    /// Not yet charged to the connection's turn.
    work: Cell<usize>,
    buffer_bytes: Cell<usize>,
}

impl Judge {
    async fn is_wanted(&self, qmgr: &Qmgr, lease: &Lease) -> Result<bool, Reason> {
        let (mut start, length) = (Start::default(), lease.length());
        wait_for(|waker| {
            let read = start.poll_read(qmgr, lease, waker);
            self.buffer_bytes.set(start.0.capacity() + (2 * WINDOW_BYTES).min(length as usize));
            read
        })
        .await?;
        let read =
            &|offset, max, into: &mut _, waker: &_| qmgr.read(lease, offset, max, into, waker);
        let (delivery_count, work) = (lease.delivery_count(), &self.work);
        self.condition.judge(&Message { start: &start.0, length, read, delivery_count, work }).await
    }

    /// A browser has no `taker`.
    fn begin(self: Rc<Self>, qmgr: Qmgr, mut lease: Lease, taker: Option<Rc<Taker>>) -> Judging {
        Box::pin(async move {
            let is_wanted = match self.is_wanted(&qmgr, &lease).await {
                Err(Reason::MessageGone | Reason::ObjectDamaged) => false,
                verdict => verdict?,
            };
            let is_ours = match taker.filter(|_| is_wanted) {
                Some(taker) => wait_for(|waker| qmgr.lock_for(&taker, &mut lease, waker)).await,
                None => is_wanted,
            };
            Ok(is_ours.then_some(lease))
        })
    }
}

impl Search {
    /// `None` if the selector asks for nothing.
    pub fn of(text: &str, shares: &Shares) -> Result<Option<Self>, Refusal> {
        let parsed = Selector::parse(text).map_err(|error| {
            Refusal::coded(condition::INVALID_FIELD, Code::SELECTOR_SYNTAX_ERROR, error)
                .and(Quoted(text))
        });
        let Some(condition) = parsed? else { return Ok(None) };
        let mut memory = shares.selector_bytes.another();
        if condition.heap_bytes() > memory.room() {
            return Err(Refusal::over_limit("long selectors have used up the memory they share"));
        }
        memory.add(condition.heap_bytes());
        let judge = Rc::new(Judge { condition, work: Cell::new(0), buffer_bytes: Cell::new(0) });
        let claim = Claim::Selected(IdHash::of(text.as_bytes()));
        Ok(Some(Self { judge, claim, _memory: memory, judging: None }))
    }

    pub(super) fn selection(&self) -> Selection {
        let [message_id, correlation_id] = self.judge.condition.required_ids().map(|ids| {
            let mut hashes = ids.into_iter().map(hash);
            let first = hashes.next()?;
            let second = hashes.find(|hash| *hash != first).unwrap_or(first);
            hashes.all(|hash| hash == first || hash == second).then_some([first, second])
        });
        Selection { message_id, correlation_id }
    }

    pub fn buffer_bytes(&self) -> usize {
        self.judging.as_ref().map_or(0, |_| self.judge.buffer_bytes.get())
    }

    /// The next message that is wanted, locked unless the queue is only browsed.
    pub(super) fn get(
        &mut self,
        queue: &Handle,
        session: &mut Session,
    ) -> Poll<Result<Got, Reason>> {
        while session.steps_left > 0 {
            session.spend(1);
            let (qmgr, waker) = (&session.system.qmgr, &session.waker);
            let judging = match &mut self.judging {
                Some(judging) => judging,
                None => match qmgr.get(queue, waker)? {
                    Got::Message(lease) => self.judging.insert(self.judge.clone().begin(
                        qmgr.clone(),
                        lease,
                        queue.taker().cloned(),
                    )),
                    nothing => return Poll::Ready(Ok(nothing)),
                },
            };
            let polled = judging.as_mut().poll(&mut task::Context::from_waker(waker));
            session.spend(self.judge.work.take() / SELECTOR_WORK_PER_STEP);
            let judged = ready!(polled);
            self.judging = None;
            if let Some(lease) = judged? {
                queue.keep_place();
                return Poll::Ready(Ok(Got::Message(lease)));
            }
        }
        session.waker.wake_by_ref();
        Poll::Pending
    }
}
