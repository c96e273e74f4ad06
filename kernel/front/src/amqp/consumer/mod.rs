//! A link on which the peer receives: from a queue, by browsing one, or from `$admin` or `$backup`.

mod sending;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::ToString;
use core::task::{Poll, ready};

use highbar_amqp::frame::{self, Layer, OpenTransfer};
use highbar_amqp::{Attach, Encode, Flow, Reader, Symbol, Transfer, Value, condition, extension};
use highbar_broker::registry::OpenQueue;
use highbar_queues::{Got, Lease, PlaceInLine, Reason};

use self::sending::Sending;
use super::backup::Backup;
use super::context::Context;
use super::extensions;
use super::refusal::Refusal;
use super::selector::Selector;
use super::session::Window;
use super::settle::{Action, Unsettled};

pub enum Origin {
    Queue(OpenQueue),
    Browse(OpenQueue),
    Admin,
    Backup(Backup),
}

pub struct Consumer {
    origin: Origin,
    pub selector: Option<Box<Selector>>,
    handle: u32,
    sends_settled: bool,
    default_action: Action,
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
    sending: Option<Sending>,
    declines: u32,
    /// While it has credit, and waits for its queue or for the log.
    place_in_line: Option<PlaceInLine>,
    /// When what it holds back may be sent.
    wake_ns: u64,
}

/// The parts of its session that a consumer records its sending in.
pub struct Sent<'a> {
    pub window: &'a mut Window,
    pub unsettled: &'a mut BTreeMap<u32, Unsettled>,
}

impl Consumer {
    pub fn new(
        origin: Origin,
        attach: &Attach<'_>,
        sends_settled: bool,
        default_action: Action,
    ) -> Self {
        Self {
            origin,
            selector: None,
            handle: attach.handle,
            sends_settled,
            default_action,
            message_bytes_max: attach.max_message_size,
            delivery_count: 0,
            credit: 0,
            drain: false,
            owes_drain_answer: false,
            keeps_link: false,
            refused: None,
            sending: None,
            declines: 0,
            place_in_line: None,
            wake_ns: u64::MAX,
        }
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
        if let Origin::Queue(queue) | Origin::Browse(queue) = &mut self.origin {
            extensions::search_anew(flow, queue, &mut self.selector, &context.shares)?;
        }
        self.keeps_link |= extensions::is_set(flow.properties, extension::KEEPS_LINK);
        self.credit = flow.credit_left(self.delivery_count).unwrap_or(self.credit);
        (self.drain, self.owes_drain_answer) = (flow.drain, flow.drain);
        // Another consumer may want the message that was waiting for the window.
        if self.credit == 0 && matches!(self.origin, Origin::Queue(_)) {
            self.sending.take_if(|sending| sending.delivery_id.is_none());
            self.place_in_line = None;
        }
        Ok(self.state())
    }

    pub fn buffer_bytes(&self) -> usize {
        self.sending.as_ref().map_or(0, Sending::buffer_bytes)
            + self.selector.as_ref().map_or(0, |selector| selector.buffer_bytes())
    }

    pub fn has_queue(&self) -> bool {
        !matches!(self.origin, Origin::Admin)
    }

    pub fn is_sending_reply(&self) -> bool {
        self.sending.is_some() && matches!(self.origin, Origin::Admin)
    }

    pub fn wake_ns(&self) -> u64 {
        self.wake_ns
    }

    /// Returns how many it has declined.
    pub fn decline(&mut self, lease: &Lease) -> u32 {
        if let Origin::Queue(queue) = &self.origin {
            queue.decline(lease);
        }
        self.declines = self.declines.saturating_add(1);
        self.declines
    }

    pub fn wind_up(self, context: &mut Context) {
        drop(self.sending);
        match &self.origin {
            Origin::Admin => context.commands.lose_receiver(),
            Origin::Queue(queue) => {
                context.replies.after(context.system.qmgr.withdraw_offers(queue))
            }
            Origin::Browse(_) | Origin::Backup(_) => {}
        }
    }

    /// Sends until credit, the window, the queue, the turn or `output_bytes_max` ends it.
    pub fn send(
        &mut self,
        mut sent: Sent<'_>,
        output_bytes_max: usize,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        let mut share = None;
        self.wake_ns = u64::MAX;
        while context.steps_left > 0 && context.output.bytes.len() < output_bytes_max {
            if self.sending.is_none()
                && self.credit > 0
                && !(self.may_take(&mut share, context) && self.take_next(context)?.is_ready())
            {
                break;
            }
            let is_midway = self.sending.as_ref().is_some_and(|it| it.delivery_id.is_some());
            if self.credit == 0 && !is_midway {
                if core::mem::take(&mut self.owes_drain_answer) {
                    self.answer_drain(sent.window, context);
                }
                break;
            }
            if self.send_frame(&mut sent, output_bytes_max, context)?.is_pending() {
                break;
            }
            context.spend(1);
        }
        Ok(())
    }

    fn answer_drain(&mut self, window: &Window, context: &mut Context) {
        let refused = self.refused.take().map(|reason| {
            [(Symbol(extension::REFUSED), Value::String(&reason.to_string()))].to_bytes()
        });
        let properties = refused.as_ref().and_then(|it| Reader::new(it).read().ok());
        window.write_flow(Flow { properties, ..self.state() }, &mut context.output);
    }

    /// `share` is how many more it may take in this turn, once that is known.
    #[inline]
    fn may_take(&mut self, share: &mut Option<u64>, context: &Context) -> bool {
        let Origin::Queue(queue) = &self.origin else { return true };
        self.place_in_line = None;
        let share =
            share.get_or_insert_with(|| context.system.qmgr.share(queue).unwrap_or(u64::MAX));
        let Some(left) = share.checked_sub(1) else {
            // The others have been woken, so they come first.
            context.waker.wake_by_ref();
            return false;
        };
        *share = left;
        true
    }

    /// Takes a message to send or, for a drain that finds none, uses up the credit.
    fn take_next(&mut self, context: &mut Context) -> Poll<Result<(), Refusal>> {
        let got = match &self.origin {
            Origin::Queue(_) if !self.sends_settled && context.shares.unsettled.room() == 0 => {
                return Poll::Pending;
            }
            Origin::Queue(queue) | Origin::Browse(queue) => {
                let takes = matches!(self.origin, Origin::Queue(_));
                let got = match &mut self.selector {
                    Some(selector) => ready!(selector.get(queue, takes, context)),
                    None => context.system.qmgr.get(queue, &context.waker),
                };
                match got {
                    Err(reason @ (Reason::GetInhibited | Reason::Quiescing)) if self.keeps_link => {
                        (self.refused, self.drain, self.owes_drain_answer) =
                            (Some(reason), true, true);
                        Got::Empty
                    }
                    got => got?,
                }
            }
            Origin::Admin => {
                self.sending = context.commands.take_reply().map(Sending::of_bytes);
                if self.sending.is_some() {
                    return Poll::Ready(Ok(()));
                }
                if context.commands.is_idle() { Got::Empty } else { Got::NotYet }
            }
            Origin::Backup(backup) => match ready!(backup.poll_part(&context.waker))? {
                Some(part) => {
                    self.sending = Some(Sending::of_bytes(part));
                    return Poll::Ready(Ok(()));
                }
                None => Got::Empty,
            },
        };
        let taken_from = if let Origin::Queue(queue) = &self.origin { Some(queue) } else { None };
        let qmgr = &context.system.qmgr;
        match got {
            Got::Message(lease) => {
                let caution = taken_from.map(|_| qmgr.caution(&lease));
                self.sending = Some(Sending::of_message(lease, caution));
            }
            Got::Empty if self.drain => {
                self.delivery_count = self.delivery_count.wrapping_add(self.credit);
                self.credit = 0;
            }
            Got::Empty | Got::NotYet => {
                self.join_line(context);
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn join_line(&mut self, context: &Context) {
        if let (Origin::Queue(queue), None) = (&self.origin, &self.selector) {
            self.place_in_line = context.system.qmgr.join_line(queue);
        }
    }

    /// Ready once the message that has been taken may be sent, or has been given up.
    #[inline]
    fn heed_caution(&mut self, context: &mut Context) -> Poll<Result<(), Reason>> {
        let Some(Sending { lease: slot, caution: heeded @ Some(_), suspect, .. }) =
            &mut self.sending
        else {
            return Poll::Ready(Ok(()));
        };
        let Context { system, shares, probation, waker, now_ns, .. } = context;
        let wait_ns = heeded.map(|it| it.due_ns).filter(|due_ns| *due_ns > *now_ns).or_else(|| {
            // One that drains has asked for whatever there is.
            let is_exempt = self.sends_settled || self.drain;
            let held = shares.unsettled.held();
            (!is_exempt).then(|| probation.holds_back(*suspect, held, &shares.dock, *now_ns))?
        });
        if let Some(wait_ns) = wait_ns {
            self.wake_ns = wait_ns;
            return Poll::Pending;
        }
        if let Some(lease) = slot
            && system.qmgr.poll_offer(lease, self.credit, waker)?.is_pending()
        {
            self.join_line(context);
            return Poll::Pending;
        }
        self.place_in_line = None;
        if let Some(lease) = slot.take_if(|lease| system.qmgr.has_expired(lease)) {
            system.qmgr.expire(lease);
        }
        *heeded = None;
        Poll::Ready(slot.as_ref().map(drop).ok_or(Reason::MessageGone))
    }

    fn send_frame(
        &mut self,
        sent: &mut Sent<'_>,
        output_bytes_max: usize,
        context: &mut Context,
    ) -> Poll<Result<(), Refusal>> {
        if sent.window.peer_room == 0 {
            return Poll::Pending;
        }
        if let Err(reason) = ready!(self.heed_caution(context)) {
            return Poll::Ready(self.give_up(reason, sent.window, context));
        }
        let Some(sending) = &mut self.sending else { return Poll::Pending };
        if let Err(reason) = ready!(sending.renew_header(context)) {
            return Poll::Ready(self.give_up(reason, sent.window, context));
        }
        let is_first = sending.delivery_id.is_none();
        if is_first && (1..sending.bytes_left() as u64).contains(&self.message_bytes_max) {
            return Poll::Ready(Err(too_long(sending.bytes_left(), self.message_bytes_max)));
        }
        let id = sending.delivery_id.unwrap_or(sent.window.next_delivery_id);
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
        let filled = sending.fill(frame_end, context);
        if !frame.has_payload(&context.output.bytes) && sending.bytes_left() > 0 {
            frame.cancel(&mut context.output.bytes);
            return filled
                .map(|read| read.or_else(|reason| self.give_up(reason, sent.window, context)));
        }
        frame.end(&mut context.output.bytes, sending.bytes_left() > 0);
        sent.window.count_frame();
        if is_first {
            sending.delivery_id = Some(id);
            sent.window.next_delivery_id = id.wrapping_add(1);
            self.delivery_count = self.delivery_count.wrapping_add(1);
            self.credit -= 1;
        }
        if let Some(Sending { lease: Some(lease), suspect, .. }) =
            self.sending.take_if(|it| it.bytes_left() == 0)
        {
            self.hand_over(lease, id, sent, context);
            if let Some(suspect) = suspect.filter(|_| !self.sends_settled) {
                let Context { shares, probation, now_ns, .. } = context;
                probation.begin(suspect, shares.unsettled.held(), &shares.dock, *now_ns);
            }
        }
        Poll::Ready(Ok(()))
    }

    fn hand_over(&self, lease: Lease, id: u32, sent: &mut Sent<'_>, context: &mut Context) {
        if let Origin::Queue(queue) | Origin::Browse(queue) = &self.origin {
            queue.count_delivery(lease.length() as usize, context.now_ns);
        }
        match self.origin {
            Origin::Queue(_) if self.sends_settled => Action::Remove.apply(lease, context),
            Origin::Queue(_) => {
                context.shares.unsettled.add(1);
                sent.unsettled.insert(id, Unsettled::new(self.handle, lease, self.default_action));
            }
            Origin::Browse(_) | Origin::Admin | Origin::Backup(_) => {}
        }
    }

    /// The message cannot be read. If it is damaged or gone the link goes on without it.
    fn give_up(
        &mut self,
        reason: Reason,
        window: &mut Window,
        context: &mut Context,
    ) -> Result<(), Refusal> {
        if let Some(Sending { delivery_id: delivery_id @ Some(_), .. }) = self.sending.take() {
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

impl Window {
    fn count_frame(&mut self) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        self.peer_room -= 1;
    }
}

fn too_long(bytes: usize, bytes_max: u64) -> Refusal {
    let cause = format_args!(
        "2080 MQRC_TRUNCATED_MSG_FAILED: the next message is {bytes} bytes, over the link's \
         max-message-size of {bytes_max}; it stays on the queue"
    );
    Refusal::new(condition::MESSAGE_SIZE_EXCEEDED, cause)
}
