//! Takes frames from the input and passes each to what it is for.

use alloc::boxed::Box;
use core::task::{Poll, ready};

use highbar_amqp::frame::{FRAME_BYTES_LEAST_MAX, Frame, HEAD_BYTES, Layer};
use highbar_amqp::{Begin, Open, Performative, Reader, Symbols, Value, condition, extension};
use highbar_broker::registry::Call;
use highbar_broker::session::{Parting, Refusal};

use super::{Connection, Pause, Phase, discharge};
use crate::amqp::attach::CAPABILITIES;

use crate::amqp::handshake::Handshake;
use crate::amqp::limits::{
    FRAME_BYTES_MAX, LINK_GROUPS, PEER_IDLE_TIME_OUT_LEAST_MS, REFUSALS_UNANSWERED_MAX, SILENCE_MAX,
};
use crate::amqp::link_group::{Link, LinkGroup, parting_of};
use crate::amqp::replies::Ending;

impl Connection {
    /// Acts on whole frames until none is left or input is paused. Returns the bytes used.
    pub(super) fn consume(&mut self, input: &[u8]) -> usize {
        let mut used = 0;
        while !self.is_ending() {
            if !self.context.discharges.is_empty()
                && discharge::carry_out(&mut self.groups, &mut self.context).is_pending()
            {
                self.pause = Some(Pause::QueueManager);
                return used;
            }
            if used < input.len()
                && (self.context.session.steps_left == 0 || !self.may_take_frame())
            {
                self.pause = Some(Pause::Backlog);
                return used;
            }
            match self.step(&input[used..]) {
                Poll::Ready(Ok(0)) => return used,
                Poll::Ready(Ok(bytes)) => {
                    used += bytes;
                    self.context.waiters.frame.end();
                    self.context.session.spend(1);
                    self.clocks.heard(self.context.session.now);
                }
                Poll::Ready(Err(refusal)) => self.refuse(refusal, Parting::Interrupted),
                Poll::Pending => {
                    // A producer has noted its own wait already.
                    let call = if self.phase == Phase::Open { Call::Open } else { Call::Connect };
                    self.context.session.note_wait(&mut self.context.waiters.frame, call, None);
                    self.pause = Some(Pause::QueueManager);
                    return used;
                }
            }
        }
        input.len()
    }

    /// Acts on one protocol header or frame and returns its length, or zero if it is not all there.
    #[inline]
    fn step(&mut self, input: &[u8]) -> Poll<Result<usize, Refusal>> {
        self.input_wanted = HEAD_BYTES;
        let Some(&head @ [size @ .., _, _, _, _]) = input.first_chunk::<HEAD_BYTES>() else {
            return Poll::Ready(Ok(0));
        };
        if let Phase::Handshake(handshake) = self.phase
            && handshake.expects_header()
        {
            self.phase = Phase::Handshake(handshake.on_header(head, &mut self.context)?);
            return Poll::Ready(Ok(HEAD_BYTES));
        }
        let frame = Frame::parse(input, FRAME_BYTES_MAX);
        let Some(frame) = frame.map_err(|fault| Refusal::new(condition::FRAMING_ERROR, fault))?
        else {
            self.input_wanted = u32::from_be_bytes(size) as usize;
            return Poll::Ready(Ok(0));
        };
        match self.phase {
            Phase::Handshake(handshake) if handshake != Handshake::Done => {
                self.phase =
                    Phase::Handshake(ready!(handshake.on_frame(&frame, &mut self.context))?);
            }
            _ if frame.layer == Layer::Sasl => {
                let cause = "a SASL frame came after the AMQP header";
                return Poll::Ready(Err(Refusal::new(condition::FRAMING_ERROR, cause)));
            }
            _ if frame.body.is_empty() => {}
            _ => ready!(self.on_frame(&frame))?,
        }
        Poll::Ready(Ok(frame.bytes))
    }

    #[inline]
    fn on_frame(&mut self, frame: &Frame<'_>) -> Poll<Result<(), Refusal>> {
        let mut reader = Reader::new(frame.body);
        let decoded = reader.read();
        let performative = decoded.as_ref().map_err(|error| {
            Refusal::new(condition::DECODE_ERROR, format_args!("malformed frame: {error}"))
        })?;
        let (channel, context) = (frame.channel, &mut self.context);
        let group = self.groups.get_mut(&channel);
        Poll::Ready(match (performative, group) {
            (Performative::Open(_), _) if channel != 0 => {
                Err(Refusal::new(condition::FRAMING_ERROR, "an open must be on channel 0"))
            }
            (Performative::Open(open), _) if self.phase != Phase::Open => self.on_open(open),
            _ if self.phase != Phase::Open => {
                Err(Refusal::illegal("the first frame is not an open"))
            }
            (Performative::Open(_), _) => Err(Refusal::illegal("the connection is already open")),
            (Performative::Close(close), _) => {
                self.peer_has_closed = true;
                self.close(None, parting_of(close.error));
                Ok(())
            }
            (Performative::Begin(begin), None) => self.on_begin(channel, begin),
            (_, None) => Err(Refusal::illegal(format_args!("channel {channel} has no session"))),
            (Performative::Begin(_), _) => {
                Err(Refusal::illegal(format_args!("channel {channel} already has a session")))
            }
            (Performative::End(end), Some(_)) => {
                self.on_end(channel, parting_of(end.error));
                Ok(())
            }
            (_, Some(group)) if group.ended => Ok(()),
            (Performative::Transfer(transfer), Some(group)) => {
                ready!(group.on_transfer(transfer, reader.rest(), context))
                    .or_else(|refusal| group.contain(refusal, context))
            }
            (Performative::Disposition(it), Some(group)) => group.on_disposition(it, context),
            (Performative::Flow(flow), Some(group)) => {
                group.on_flow(flow, context).or_else(|refusal| group.contain(refusal, context))
            }
            (Performative::Detach(detach), Some(group)) => {
                group.on_detach(detach, context).or_else(|refusal| group.contain(refusal, context))
            }
            (Performative::Attach(attach), Some(group)) => {
                ready!(group.on_attach(attach, context)).and_then(|()| self.check_unanswered())
            }
        })
    }

    fn on_open(&mut self, open: &Open<'_>) -> Result<(), Refusal> {
        if open.max_frame_size < FRAME_BYTES_LEAST_MAX {
            let cause = format_args!("max-frame-size must be at least {FRAME_BYTES_LEAST_MAX}");
            return Err(Refusal::new(condition::INVALID_FIELD, cause));
        }
        if (1..PEER_IDLE_TIME_OUT_LEAST_MS).contains(&open.idle_time_out_ms) {
            let cause =
                format_args!("idle-time-out must be at least {PEER_IDLE_TIME_OUT_LEAST_MS} ms");
            return Err(Refusal::new(condition::INVALID_FIELD, cause));
        }
        self.context.output.frame_bytes_max = open.max_frame_size as usize;
        if let Some(notice) = self.context.standby_notice(open) {
            self.close(Some(notice), Parting::Interrupted);
            return Ok(());
        }
        self.context.connect(open)?;
        self.channel_max = open.channel_max.min(LINK_GROUPS.each as u16 - 1);
        self.clocks.set_peer_idle_time_out(open.idle_time_out_ms);
        self.write_open(false);
        self.phase = Phase::Open;
        Ok(())
    }

    /// `will_close` tells Qpid JMS to wait for the `close` and report its error.
    pub(super) fn write_open(&mut self, will_close: bool) {
        let servers = self.context.failover_servers().filter(|_| !will_close);
        let flag = |is_set: bool| is_set.then_some(Value::Boolean(true));
        let properties = extension::map(&[
            ("product", Some(Value::String("Highbar"))),
            ("version", Some(Value::String(env!("CARGO_PKG_VERSION")))),
            ("amqp:connection-establishment-failed", flag(will_close)),
            (extension::STANDBY, flag(!self.context.system.replica.is_serving())),
            (
                extension::FAILOVER_SERVERS,
                servers.as_ref().and_then(|it| Reader::new(it).value().ok()),
            ),
        ]);
        let open = Open {
            container_id: &self.context.system.qmgr.ctka().qmname,
            max_frame_size: FRAME_BYTES_MAX,
            channel_max: self.channel_max,
            idle_time_out_ms: (SILENCE_MAX / 2).as_millis() as u32,
            offered_capabilities: Symbols::Slice(CAPABILITIES),
            properties: Reader::new(&properties).read().ok(),
            ..Open::default()
        };
        self.context.output.frame(0, &open);
    }

    fn on_begin(&mut self, channel: u16, begin: &Begin<'_>) -> Result<(), Refusal> {
        if channel > self.channel_max {
            let cause =
                format!("channel {channel} is over the channel-max of {}", self.channel_max);
            return Err(Refusal::new(condition::FRAMING_ERROR, cause));
        }
        if begin.remote_channel.is_some() {
            return Err(Refusal::illegal("a begin answers a session that was never begun"));
        }
        let mut group = Box::new(LinkGroup::begin(channel, begin, &mut self.context.output));
        let share = &mut self.context.session.shares.link_groups;
        let refusal = (share.room() == 0).then(|| Refusal::too_many("sessions", share));
        share.add(1);
        if refusal.is_some() {
            group.ended = true;
            self.context.end(Ending::LinkGroup { channel }, refusal);
        }
        self.groups.insert(channel, group);
        self.check_unanswered()
    }

    fn on_end(&mut self, channel: u16, parting: Parting) {
        if let Some(mut group) = self.groups.remove(&channel).filter(|group| !group.ended) {
            group.end(parting, &mut self.context);
            self.context.end(Ending::LinkGroup { channel }, None);
        }
        self.context.session.shares.link_groups.set(self.groups.len());
    }

    /// A refused session or link is remembered until the peer answers, and so needs a bound too.
    fn check_unanswered(&self) -> Result<(), Refusal> {
        let shares = &self.context.session.shares;
        if shares.link_groups.room() > 0 && shares.links.room() > 0 {
            return Ok(());
        }
        let unanswered = self.groups.values().map(|group| {
            let links = group.links.values().filter(|link| matches!(link, Link::Detached));
            links.count() + usize::from(group.ended)
        });
        if unanswered.sum::<usize>() > REFUSALS_UNANSWERED_MAX {
            return Err(Refusal::over_limit(
                "too many refused sessions and links were left unanswered",
            ));
        }
        Ok(())
    }
}
