//! A link on which the peer receives: from a queue, by browsing one, or from `$admin` or `$backup`.

use alloc::collections::BTreeMap;
use alloc::string::ToString;
use core::task::{Poll, ready};

use highbar_amqp::frame::{self, Layer, OpenTransfer};
use highbar_amqp::{
    Attach, Encode, Flow, Reader, SenderSettleMode, Symbol, Transfer, Value, condition, extension,
};
use highbar_broker::registry::{Call, Waiter};
use highbar_broker::session::{Code, Delivery, Getter, Outbound, Refusal};
use highbar_queues::{Reason, Wait};

use super::backup::Backup;
use super::context::Context;
use super::extensions;
use super::window::Window;

pub enum Origin {
    Queue(Getter),
    Admin,
    Backup(Backup),
}

pub struct Consumer {
    origin: Origin,
    handle: u32,
    sends_settled: bool,
    /// The peer's limit. Zero means none.
    message_bytes_max: u64,
    delivery_count: u32,
    credit: u32,
    drain: bool,
    owes_drain_answer: bool,
    /// A refusal that will pass ends only its credit, so that it keeps its lock and its cursor.
    pub keeps_link: bool,
    /// Such a refusal, which it has yet to be told of.
    refused: Option<Reason>,
    sending: Option<Outbound>,
    /// Of that message, once its first frame is out.
    delivery_id: Option<u32>,
    waiter: Waiter,
}

/// The parts of its group that a consumer records its sending in.
pub struct Sent<'a> {
    pub window: &'a mut Window,
    pub unsettled: &'a mut BTreeMap<u32, Delivery>,
}

impl Consumer {
    pub fn new(origin: Origin, attach: &Attach<'_>) -> Self {
        Self {
            sends_settled: match origin {
                Origin::Queue(Getter { takes: true, .. }) => {
                    attach.snd_settle_mode == SenderSettleMode::Settled
                }
                _ => attach.snd_settle_mode != SenderSettleMode::Unsettled,
            },
            origin,
            handle: attach.handle,
            message_bytes_max: attach.max_message_size,
            delivery_count: 0,
            credit: 0,
            drain: false,
            owes_drain_answer: false,
            keeps_link: false,
            refused: None,
            sending: None,
            delivery_id: None,
            waiter: Waiter::default(),
        }
    }

    pub fn getter(&mut self) -> Option<&mut Getter> {
        if let Origin::Queue(getter) = &mut self.origin { Some(getter) } else { None }
    }

    fn state(&self) -> Flow<'static> {
        Flow {
            handle: Some(self.handle),
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.credit),
            drain: self.drain,
            ..Flow::default()
        }
    }

    pub fn on_flow(
        &mut self,
        flow: &Flow<'_>,
        context: &Context,
    ) -> Result<Flow<'static>, Refusal> {
        let mut properties = flow.properties.into_iter().flatten().flatten();
        if properties.any(|(key, value)| key == Value::Symbol("txn-id") && value != Value::Null) {
            return Err(Refusal::not_offered("transactional acquisitions (txn-id in a flow)"));
        }
        if let Some(getter) = self.getter() {
            extensions::search_anew(flow, getter, &context.session.shares)?;
        }
        self.keeps_link |= extension::is_set(flow.properties, extension::KEEPS_LINK);
        self.credit = flow.credit_left(self.delivery_count).unwrap_or(self.credit);
        (self.drain, self.owes_drain_answer) = (flow.drain, flow.drain);
        // Another consumer may want the message that was waiting for the window.
        if let (Origin::Queue(getter @ Getter { takes: true, .. }), 0) =
            (&mut self.origin, self.credit)
        {
            self.sending.take_if(|_| self.delivery_id.is_none());
            getter.place_in_line = None;
        }
        if let (Origin::Queue(getter), true) = (&self.origin, self.keeps_link) {
            getter.take_singly();
        }
        self.note_credit(context);
        Ok(self.state())
    }

    fn note_credit(&self, context: &Context) {
        if let Origin::Queue(getter) = &self.origin {
            context.session.note_credit(getter, self.credit);
        }
    }

    pub fn buffer_bytes(&self) -> usize {
        let in_getter = if let Origin::Queue(it) = &self.origin { it.buffer_bytes() } else { 0 };
        self.sending.as_ref().map_or(0, Outbound::buffer_bytes) + in_getter
    }

    pub fn has_queue(&self) -> bool {
        !matches!(self.origin, Origin::Admin)
    }

    pub fn is_sending_reply(&self) -> bool {
        self.sending.is_some() && matches!(self.origin, Origin::Admin)
    }

    pub fn wind_up(self, context: &mut Context) {
        drop(self.sending);
        match self.origin {
            Origin::Admin => context.commands.lose_receiver(),
            Origin::Queue(getter) => context.session.close(getter),
            Origin::Backup(_) => {}
        }
    }

    /// Sends until credit, the window, the queue, the turn or `output_bytes_max` ends it.
    pub fn send(
        &mut self,
        mut sent: Sent<'_>,
        output_bytes_max: usize,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        self.getter().into_iter().for_each(Getter::begin_turn);
        while context.session.steps_left > 0 && context.output.bytes.len() < output_bytes_max {
            context.system.qmgr.take_wait();
            if self.sending.is_none() && self.credit > 0 && self.take_next(context)?.is_pending() {
                self.note_wait(context);
                break;
            }
            if self.credit == 0 && self.delivery_id.is_none() {
                if core::mem::take(&mut self.owes_drain_answer) {
                    self.answer_drain(sent.window, context);
                }
                self.waiter.end();
                break;
            }
            if self.send_frame(&mut sent, output_bytes_max, context)?.is_pending() {
                self.note_wait(context);
                break;
            }
            self.waiter.end();
            context.session.spend(1);
        }
        if context.output.bytes.len() >= output_bytes_max {
            // Whatever it last waited for, it now waits for the client, as the connection shows.
            self.waiter.end();
        }
        self.note_credit(context);
        Ok(())
    }

    fn note_wait(&mut self, context: &Context) {
        let queue =
            if let Origin::Queue(getter) = &self.origin { Some(&getter.queue) } else { None };
        context.session.note_wait(&mut self.waiter, Call::Get, queue);
    }

    fn answer_drain(&mut self, window: &Window, context: &mut Context) {
        let refused = self.refused.take().map(|reason| {
            let code = (Symbol(extension::REASON), Value::Uint(reason.code()));
            [(Symbol(extension::REFUSED), Value::String(&reason.to_string())), code].to_bytes()
        });
        let properties = refused.as_ref().and_then(|it| Reader::new(it).read().ok());
        window.write_flow(Flow { properties, ..self.state() }, &mut context.output);
    }

    /// Takes a message to send or, for a drain that finds none, uses up the credit.
    fn take_next(&mut self, context: &mut Context) -> Poll<Result<(), Refusal>> {
        self.sending = match &mut self.origin {
            Origin::Queue(getter) => match ready!(context.session.get(getter, self.drain)) {
                Err(reason @ (Reason::GetInhibited | Reason::Quiescing)) if self.keeps_link => {
                    (self.refused, self.drain, self.owes_drain_answer) = (Some(reason), true, true);
                    None
                }
                got => got?,
            },
            Origin::Admin => match context.commands.take_reply() {
                None if !context.commands.is_idle() => return Poll::Pending,
                reply => reply.map(Outbound::of_bytes),
            },
            Origin::Backup(backup) => {
                ready!(backup.poll_part(&context.session.waker))?.map(Outbound::of_bytes)
            }
        };
        if self.sending.is_none() {
            if !self.drain {
                return Poll::Pending;
            }
            self.delivery_count = self.delivery_count.wrapping_add(self.credit);
            self.credit = 0;
        }
        Poll::Ready(Ok(()))
    }

    fn send_frame(
        &mut self,
        sent: &mut Sent<'_>,
        output_bytes_max: usize,
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        if sent.window.peer_room == 0 {
            return context.system.qmgr.because(Wait::Client, Poll::Pending);
        }
        let Some(sending) = &mut self.sending else { return Poll::Pending };
        let is_first = self.delivery_id.is_none();
        if let Origin::Queue(getter) = &mut self.origin
            && let Err(reason) = ready!(context.session.prepare(
                getter,
                sending,
                (self.credit, self.drain),
                is_first
            ))
        {
            return Poll::Ready(self.give_up(reason, sent.window, context));
        }
        if is_first && (1..sending.bytes_left() as u64).contains(&self.message_bytes_max) {
            return Poll::Ready(Err(too_long(sending.bytes_left(), self.message_bytes_max)));
        }
        let id = self.delivery_id.unwrap_or(sent.window.next_delivery_id);
        let transfer = Transfer {
            handle: self.handle,
            delivery_id: Some(id),
            delivery_tag: Some(&id.to_be_bytes()),
            message_format: Some(0),
            settled: self.sends_settled,
            ..Transfer::default()
        };
        let frame = OpenTransfer::begin(&mut context.output.bytes, sent.window.channel, &transfer);
        let frame_end = frame.start() + context.output.frame_bytes_max.min(output_bytes_max);
        let filled = sending.read(&mut context.output.bytes, frame_end, &context.session);
        if !frame.has_payload(&context.output.bytes) && sending.bytes_left() > 0 {
            frame.cancel(&mut context.output.bytes);
            return filled
                .map(|read| read.or_else(|reason| self.give_up(reason, sent.window, context)));
        }
        frame.end(&mut context.output.bytes, sending.bytes_left() > 0);
        sent.window.count_frame();
        if is_first {
            self.delivery_id = Some(id);
            sent.window.next_delivery_id = id.wrapping_add(1);
            self.delivery_count = self.delivery_count.wrapping_add(1);
            self.credit -= 1;
        }
        if let Some(message) = self.sending.take_if(|it| it.bytes_left() == 0) {
            self.delivery_id = None;
            if let Origin::Queue(getter) = &self.origin
                && let Some(delivery) = context.session.hand_over(getter, self.handle, message)
            {
                sent.unsettled.insert(id, delivery);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// The message cannot be read. If it is damaged or gone the link goes on without it.
    fn give_up(
        &mut self,
        reason: Reason,
        window: &mut Window,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        self.sending = None;
        if let delivery_id @ Some(_) = self.delivery_id.take() {
            let abort =
                Transfer { handle: self.handle, delivery_id, aborted: true, ..Transfer::default() };
            frame::write(&mut context.output.bytes, Layer::Amqp, window.channel, &abort);
            window.count_frame();
        }
        match reason {
            Reason::ObjectDamaged | Reason::MessageGone => Ok(()),
            _ => Err(reason.into()),
        }
    }
}

fn too_long(bytes: usize, bytes_max: u64) -> Refusal {
    let cause = format_args!(
        "the next message is {bytes} bytes, over the link's max-message-size of {bytes_max}; it \
         stays on the queue"
    );
    Refusal::coded(condition::MESSAGE_SIZE_EXCEEDED, Code::TRUNCATED_MSG_FAILED, cause)
}
