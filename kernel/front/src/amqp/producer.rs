//! A link on which the peer sends: to a queue, to `$admin` or to the transaction coordinator.

use alloc::boxed::Box;
use core::task::{Poll, ready};

use highbar_amqp::{Attach, Flow, Transfer, condition};
use highbar_broker::registry::{Call, Waiter};
use highbar_broker::session::{
    NumberedUnit, Outlet, Parts, Receiver, Refusal, Session, TransactionId,
};
use highbar_hal::SECOND_NS;
use highbar_runtime::ecb::{Duration, Instant};

use super::context::Context;
use super::coordinator;
use super::limits::{
    COMMANDS_WAITING_MAX, MESSAGE_BYTES_PER_S_LEAST, MESSAGE_PAUSE, PRODUCER_CREDIT, RECHECK,
    STALL_TIME,
};
use super::receipt::{Answer, Receipt, Terms};
use super::replies::Verdict;
use super::window::Window;

/// The standard's limit on a delivery tag.
const TAG_BYTES_MAX: usize = 32;

pub enum Sink {
    Queue(Outlet),
    Admin,
    Coordinator,
}

pub struct Producer {
    pub sink: Sink,
    terms: Terms,
    delivery_count: u32,
    credit: u32,
    partial: Option<Box<Partial>>,
    /// A numbered message of one frame, while its commit waits.
    held: Option<Box<NumberedUnit>>,
    waiter: Waiter,
}

/// A message that comes in several frames.
struct Partial {
    receipt: Receipt,
    tag: heapless::Vec<u8, TAG_BYTES_MAX>,
    /// Once it is refused, the rest of it is dropped as it arrives.
    content: Result<Parts, Refusal>,
    /// The last frame is in `content`, and the put must be tried again.
    is_whole: bool,
    last_frame: Instant,
    /// When it will have fallen too far behind the slowest rate allowed.
    overdue_at: Instant,
}

impl Sink {
    /// Names the message that a refusal is about, as a relay must.
    fn explain(&self, refusal: Refusal, tag: &[u8]) -> Refusal {
        let Self::Queue(Outlet::Relay { .. }) = self else { return refusal };
        Refusal { message_tag: Some(tag[..tag.len().min(TAG_BYTES_MAX)].into()), ..refusal }
    }
}

impl Producer {
    pub fn new(sink: Sink, attach: &Attach<'_>) -> Self {
        Self {
            sink,
            terms: Terms::of(attach),
            delivery_count: attach.initial_delivery_count.unwrap_or(0),
            credit: 0,
            partial: None,
            held: None,
            waiter: Waiter::default(),
        }
    }

    /// The link of a sender channel.
    pub fn of_channel(
        receiver: Box<Receiver>,
        attach: &Attach<'_>,
        context: &mut Context,
    ) -> Box<Self> {
        (context.session.receiver, context.replies.batch_start) = (Some(receiver), None);
        let outlet = Outlet::Relay { open: Default::default(), series: None, is_channel: true };
        let mut producer = Box::new(Self::new(Sink::Queue(outlet), attach));
        producer.terms.is_channel = true;
        producer
    }

    fn state(&self) -> Flow<'static> {
        Flow {
            handle: Some(self.terms.handle),
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.credit),
            ..Flow::default()
        }
    }

    pub fn on_flow(
        &mut self,
        flow: &Flow<'_>,
        window: &Window,
        context: &mut Context,
    ) -> Flow<'static> {
        // A sender may give credit up by advancing its count.
        let skipped =
            flow.delivery_count.map_or(0, |count| count.wrapping_sub(self.delivery_count));
        if skipped.cast_signed() > 0 {
            self.credit = self.credit.saturating_sub(skipped);
            self.delivery_count = self.delivery_count.wrapping_add(skipped);
            self.renew_credit(window, context);
        }
        self.state()
    }

    #[inline]
    pub fn renew_credit(&mut self, window: &Window, context: &mut Context) {
        let full = match &self.sink {
            Sink::Admin if self.partial.is_some() => return,
            Sink::Admin => COMMANDS_WAITING_MAX.saturating_sub(context.commands.waiting()),
            Sink::Queue(outlet) if self.credit < PRODUCER_CREDIT / 2 => {
                outlet.credit_allowed(&context.session).min(PRODUCER_CREDIT)
            }
            _ => PRODUCER_CREDIT,
        };
        if self.credit < full.div_ceil(2) {
            self.credit = full;
            self.waiter.end();
            window.write_flow(self.state(), &mut context.output);
        } else if self.is_held() {
            self.note_wait(context);
        }
    }

    fn note_wait(&mut self, context: &Context) {
        let queue = if let Sink::Queue(outlet) = &self.sink { outlet.queue() } else { None };
        context.session.note_wait(&mut self.waiter, Call::Put, queue);
    }

    /// Its queue, or the disk, is full, and the policy is BLOCK.
    pub fn is_held(&self) -> bool {
        self.credit == 0 && matches!(self.sink, Sink::Queue(_))
    }

    /// After `Pending`, the same frame must be offered again. An error ends the link.
    #[inline]
    pub fn on_transfer(
        &mut self,
        channel: u16,
        transfer: &Transfer<'_>,
        payload: &[u8],
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        context.system.qmgr.take_wait();
        let taken = self.take_frame(channel, transfer, payload, context);
        if taken.is_ready() {
            self.waiter.end()
        } else {
            self.note_wait(context)
        }
        taken
    }

    #[inline]
    fn take_frame(
        &mut self,
        channel: u16,
        transfer: &Transfer<'_>,
        payload: &[u8],
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        if self.partial.is_some() {
            return self.on_part(transfer, payload, context);
        }
        let mut receipt = Receipt::new(channel, self.terms, transfer)?;
        if self.credit == 0 {
            let cause = "a message came without credit";
            return Poll::Ready(Err(Refusal::new(condition::TRANSFER_LIMIT_EXCEEDED, cause)));
        }
        let (admitted, tag) =
            (receipt.admit(transfer, &context.session), transfer.delivery_tag.unwrap_or_default());
        if transfer.more || transfer.aborted {
            self.use_credit();
            self.partial = Some(Box::new(Partial {
                receipt,
                tag: tag.iter().copied().take(TAG_BYTES_MAX).collect(),
                content: admitted.map(|()| Parts::default()),
                is_whole: false,
                last_frame: context.session.now,
                overdue_at: context.session.now + STALL_TIME,
            }));
            return self.on_part(transfer, payload, context);
        }
        let session = &mut context.session;
        let verdict = match (admitted, &mut self.sink) {
            (Ok(()), Sink::Queue(outlet)) => {
                let put = session.put(outlet, payload, receipt.syncpoint(), &mut self.held);
                ready!(put).map(|()| Some(Verdict::Accepted))
            }
            (Ok(()), sink) => session
                .check_message(payload)
                .and_then(|_| request(sink, payload, receipt, context)),
            (Err(refusal), _) => Err(refusal),
        };
        self.held = None;
        self.use_credit();
        let verdict = verdict.map_err(|refusal| self.sink.explain(refusal, tag));
        Poll::Ready(receipt.answer(verdict, &mut context.session, &mut context.replies))
    }

    fn use_credit(&mut self) {
        self.credit -= 1;
        self.delivery_count = self.delivery_count.wrapping_add(1);
    }

    fn on_part(
        &mut self,
        transfer: &Transfer<'_>,
        payload: &[u8],
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        let Some(partial) = self.partial.as_mut().filter(|_| !transfer.aborted) else {
            self.partial = None;
            return Poll::Ready(Ok(()));
        };
        partial.receipt.follow(transfer)?;
        if let Err(refusal) = partial.receipt.admit(transfer, &context.session) {
            partial.content = Err(refusal);
        }
        let verdict = partial.take(&mut self.sink, payload, transfer.more, context);
        let earned_ns = payload.len() as u64 * SECOND_NS / MESSAGE_BYTES_PER_S_LEAST;
        let earned = Duration::from_nanos(earned_ns);
        partial.last_frame = context.session.now;
        partial.overdue_at = match verdict {
            Poll::Ready(_) => (partial.overdue_at + earned).min(context.session.now + STALL_TIME),
            // It is we who are slow.
            Poll::Pending => context.session.now + STALL_TIME,
        };
        let Some(verdict) = ready!(verdict) else { return Poll::Ready(Ok(())) };
        let verdict = verdict.map_err(|refusal| self.sink.explain(refusal, &partial.tag));
        let receipt = partial.receipt;
        self.partial = None;
        Poll::Ready(receipt.answer(verdict, &mut context.session, &mut context.replies))
    }

    pub fn buffer_bytes(&self) -> usize {
        let content = self.partial.as_ref().and_then(|partial| partial.content.as_ref().ok());
        let relayed = if let Sink::Queue(outlet) = &self.sink { outlet.buffer_bytes() } else { 0 };
        content.map_or(0, Parts::buffer_bytes) + relayed
    }

    /// The unit of work that a half-sent message belongs to.
    pub fn unfinished_in(&self) -> Option<TransactionId> {
        self.partial.as_ref()?.receipt.transaction
    }

    /// A unit of work must not commit without a message that was cut off.
    pub fn wind_up(&self, context: &mut Context) {
        context.session.receiver.take_if(|_| self.terms.is_channel);
        if let Some(id) = self.unfinished_in() {
            let cause = Refusal::illegal("a link ended in the middle of a message");
            context.session.transactions.doom(id, &cause);
        }
    }

    /// A message cannot arrive while there is no buffer to read it into. The excuse has an end,
    /// since this message may hold buffers itself.
    pub fn excuse_delay(&mut self, now: Instant) {
        if let Some(partial) = &mut self.partial {
            partial.overdue_at = (now + STALL_TIME).min(partial.last_frame + MESSAGE_PAUSE);
        }
    }

    /// Checks that a half-sent message is still arriving, or else that a relay's queues are still
    /// in use. Returns when to check again.
    pub fn watch(&mut self, context: &Context) -> Result<Instant, Refusal> {
        let Some(partial) = self.partial.as_ref().filter(|partial| partial.content.is_ok()) else {
            return Ok(match &mut self.sink {
                // A relay that is held must not forget the queue that holds it.
                Sink::Queue(outlet) if self.credit > 0 => outlet.close_idle(context.session.now),
                _ => Instant::NEVER,
            });
        };
        let Session { now, ref shares, .. } = context.session;
        if now < partial.overdue_at {
            return Ok(partial.overdue_at);
        }
        if self.buffer_bytes() > 0 && shares.buffers_are_short() {
            return Err(Refusal::over_limit(
                "a message was arriving too slowly, and others needed its memory",
            ));
        }
        if now >= partial.last_frame + MESSAGE_PAUSE {
            let seconds = MESSAGE_PAUSE.as_secs();
            return Err(Refusal::over_limit(format_args!(
                "a message was left half sent for {seconds} s"
            )));
        }
        Ok(now + RECHECK)
    }
}

impl Partial {
    /// Takes one frame's payload and, after the last, deals with the message.
    fn take(
        &mut self,
        sink: &mut Sink,
        payload: &[u8],
        more: bool,
        context: &mut Context,
    ) -> Poll<Option<Answer>> {
        if let (Ok(parts), false) = (&mut self.content, self.is_whole)
            && let Err(refusal) = match sink {
                Sink::Queue(outlet) => ready!(context.session.stage(outlet, parts, payload, more)),
                _ => context.session.gather(parts, payload),
            }
        {
            self.content = Err(refusal);
        }
        // A link that must end need not wait for the rest.
        if more && !(self.content.is_err() && self.receipt.refusal_ends_link()) {
            return Poll::Ready(None);
        }
        self.is_whole = true;
        Poll::Ready(Some(match (&mut self.content, &*sink) {
            (Ok(parts), Sink::Queue(outlet)) => {
                let put = context.session.put_parts(outlet, parts, self.receipt.syncpoint());
                ready!(put).map(|()| Some(Verdict::Accepted))
            }
            (Ok(parts), _) => {
                parts.request().and_then(|it| request(sink, it, self.receipt, context))
            }
            (Err(refusal), _) => Err(refusal.clone()),
        }))
    }
}

fn request(sink: &Sink, message: &[u8], receipt: Receipt, context: &mut Context) -> Answer {
    match sink {
        _ if receipt.transaction.is_some() => {
            Err(Refusal::not_offered("requests inside a transaction"))
        }
        Sink::Coordinator => coordinator::on_request(message, receipt, context),
        _ => context.commands.take(message, &mut context.session).map(|()| Some(Verdict::Accepted)),
    }
}
