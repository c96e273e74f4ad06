//! Takes messages from the transmission queue and writes them, a part at a time.

use alloc::string::String;
use core::task::{Poll, Waker, ready};

use highbar_amqp::client::Refusal;
use highbar_amqp::client::protocol::LinkId;
use highbar_queues::{Got, Lease, Reason};
use highbar_runtime::ecb::WallTime;

use super::{Conveyor, Sent, Unfinished};
use crate::channels::End;
use crate::channels::outgoing::Outgoing;
use crate::channels::outlook::Stage;
use crate::channels::reservation::Leave;
use crate::services::transmission::Tag;

const STEPS_PER_TURN: usize = 512;
/// With its transfer, it fits a frame of ours.
const PART_BYTES: usize = 63 << 10;
const BATCH_BYTES_MAX: u64 = 512 << 10;
/// What a refusal can make us send again.
const FLIGHT_BYTES_MAX: u64 = 16 << 20;
const LINKS_MAX: usize = 64;

impl Conveyor<'_> {
    pub(super) fn send(&mut self, waker: &Waker) -> Result<(), End> {
        for _ in 0..STEPS_PER_TURN {
            let step = match self.unfinished {
                _ if !self.wire.has_room() => Poll::Pending,
                Some(_) => self.send_part(waker),
                None => self.begin_message(waker),
            };
            if step?.is_pending() {
                return Ok(());
            }
        }
        waker.wake_by_ref();
        Ok(())
    }

    fn may_begin(&self, waker: &Waker) -> bool {
        let retry = self.caution.retry.as_ref();
        let may_open_batch = || {
            self.winding_down.is_none()
                && !self.is_inhibited
                && self.flight.len() < self.window
                && self.flight_bytes < FLIGHT_BYTES_MAX
                && retry.is_none_or(|it| it.wait.poll_elapsed(waker).is_ready())
        };
        self.setback.is_none() && (self.batch.0 > 0 || may_open_batch())
    }

    /// Ready with the length of `next`, once there is one that may be sent.
    fn poll_next(&mut self, waker: &Waker) -> Poll<Result<u64, Reason>> {
        let qmgr = &self.system.qmgr;
        if self.next.is_none() {
            match self.session.try_get(&self.queue, waker)? {
                Got::Message(lease) => self.next = Some(lease),
                // The message that was refused has expired, or been cleared.
                Got::Empty if self.flight.is_empty() => self.caution.retry = None,
                Got::Empty | Got::NotYet => {}
            }
        }
        let Some(next) = &self.next else { return Poll::Pending };
        match self.epoch.as_mut().map(|(_, it)| it.ask(next.place(), qmgr, &self.queue, waker)) {
            None | Some(Leave::Granted) => return Poll::Ready(Ok(next.length().into())),
            Some(Leave::Awaited) => {}
            Some(Leave::NeedsNewEpoch) => self.wind_down(End::Again),
        }
        Poll::Pending
    }

    fn begin_message(&mut self, waker: &Waker) -> Poll<Result<(), End>> {
        if !self.may_begin(waker) {
            return Poll::Pending;
        }
        if self.current.is_none() {
            ready!(self.poll_next(waker))?;
            self.current = self.next.take().map(Outgoing::new);
        }
        let current = self.current.as_mut().expect("it was just taken");
        ready!(current.poll_read(&self.system.qmgr, waker))?;
        let current = self.current.as_ref().expect("it is still there");
        let message = current.departure();
        let (oddities, address) = (self.plan.oddities(&message), self.plan.address(&message));
        if !self.caution.tolerated.contains(oddities) {
            if !self.flight.is_empty() {
                return Poll::Pending;
            }
            self.window = 1;
        }
        let Some(link) = self.link_to(address.as_deref()) else {
            let refusal = ready!(self.poll_attach(address));
            return self.refuse_current(refusal, Stage::Attach).map(Ok);
        };
        if !self.wire.protocol.can_send(link) {
            return Poll::Pending;
        }
        let mut part = self.plan.head(self.system, current, &message);
        let mut offset = current.start.0.len() as u32;
        let length = current.lease.length();
        let checked =
            self.wire.protocol.check_length(link, u64::from(length - offset) + part.len() as u64);
        let checked = checked.and_then(|()| self.check_own_limit(&current.lease));
        if let (Err(refusal), 0) = (checked, self.batch.0) {
            return self.refuse_current(refusal, Stage::Outcome).map(Ok);
        }
        let Outgoing { lease, letter, .. } = self.current.take().expect("it is still there");
        let room = PART_BYTES.saturating_sub(part.len());
        // What is swept follows in later parts.
        _ = self.session.poll_read_part((&lease, &mut offset), room, &mut part, waker)?;
        let ends_batch = self.add_to_batch(link, length, waker)?;
        let tag = Tag { place: lease.place(), ends_batch, resumes: self.flight.is_empty() };
        let more = offset < length;
        let id = self.wire.protocol.send_first_part(link, &tag.to_bytes(), &part, more)?;
        self.unfinished = more.then_some(Unfinished { id, offset });
        self.flight.insert(id, Sent { lease, link, ends_batch, oddities, letter });
        self.flight_bytes += u64::from(length);
        Poll::Ready(Ok(()))
    }

    fn check_own_limit(&self, lease: &Lease) -> Result<(), Refusal> {
        let most = self.plan.channel.message_bytes_max;
        if lease.length().saturating_sub(lease.put_options(WallTime::PAST).envelope_bytes) <= most {
            return Ok(());
        }
        Err(own_refusal(Reason::MessageTooBigForChannel))
    }

    /// Returns whether the batch ends with this message. It goes on only if the next is at hand.
    fn add_to_batch(&mut self, link: LinkId, length: u32, waker: &Waker) -> Result<bool, Reason> {
        let (messages, bytes) = (self.batch.0 + 1, self.batch.1 + u64::from(length));
        // A unit of work may be no longer than a message.
        let unit_bytes = self.wire.protocol.message_bytes_max(link).unwrap_or(u64::MAX);
        let message_bytes_max = self.plan.channel.message_bytes_max;
        let fits = |next_bytes: u64| {
            bytes + next_bytes <= BATCH_BYTES_MAX.min(unit_bytes / 2)
                && next_bytes <= message_bytes_max.into()
        };
        let goes_on = messages < self.plan.channel.sending.batch_messages as usize
            && self.flight.len() + 1 < self.window
            && self.winding_down.is_none()
            && self.poll_next(waker)?.map(fits) == Poll::Ready(true);
        self.batch = if goes_on { (messages, bytes) } else { (0, 0) };
        Ok(!goes_on)
    }

    fn send_part(&mut self, waker: &Waker) -> Poll<Result<(), End>> {
        let Unfinished { id, offset } = self.unfinished.as_mut().expect("the caller has looked");
        let Sent { lease, link, .. } = &self.flight[id];
        self.chunk.clear();
        ready!(self.session.poll_read_part((lease, offset), PART_BYTES, &mut self.chunk, waker))?;
        let more = *offset < lease.length();
        self.wire.protocol.send_next_part(*link, &self.chunk, more);
        if !more {
            (self.unfinished, self.chunk) = Default::default();
        }
        Poll::Ready(Ok(()))
    }

    /// The link for `current`, once it is attached.
    fn link_to(&self, address: Option<&str>) -> Option<LinkId> {
        match self.epoch {
            Some((link, _)) => Some(link),
            None => self.links.get(address?).filter(|(_, is_attached)| *is_attached).map(|it| it.0),
        }
    }

    /// Ready only if there can be no such link. A new one is attached only while nothing is on its
    /// way, as a broker may answer a bad address by ending the session.
    fn poll_attach(&mut self, address: Option<String>) -> Poll<Refusal> {
        let Some(address) = address else { return Poll::Ready(own_refusal(Reason::NoDestination)) };
        if self.flight.is_empty() && !self.links.contains_key(&address) {
            if self.links.len() == LINKS_MAX
                && let Some((_, (link, _))) = self.links.pop_first()
            {
                self.wire.protocol.detach(link);
            }
            match self.wire.protocol.attach_forwarder(&address) {
                Ok(link) => self.links.insert(address, (link, false)),
                Err(error) => return Poll::Ready(Refusal::new("", None, error)),
            };
        }
        Poll::Pending
    }
}

fn own_refusal(reason: Reason) -> Refusal {
    Refusal::new("", Some(reason.code()), reason)
}
