//! Time-outs, heartbeats, and the account of what a connection holds.

use alloc::vec::Vec;

use highbar_amqp::frame::HEARTBEAT;
use highbar_broker::registry::Call;
use highbar_broker::session::{Parting, Refusal};
use highbar_queues::Wait;
use highbar_runtime::ecb::{Duration, Instant};

use super::{Connection, NextTurn, Pause, Phase};
use crate::amqp::context::Context;
use crate::amqp::limits::{
    HANDSHAKE_TIME, LINGER_TIME, LOGIN_TIME, RECHECK, SILENCE_MAX, STALL_TIME,
};
use crate::amqp::link_group::Link;

pub struct Clocks {
    connected: Instant,
    /// When a whole frame last came, or we last went back to listening for one.
    heard: Instant,
    spoke: Instant,
    heartbeat_interval: Duration,
    /// Since when the peer has left output, or the reply to a command, waiting.
    output_stuck_since: Option<Instant>,
    reply_stuck_since: Option<Instant>,
    next_check: Instant,
}

impl Clocks {
    pub fn new(now: Instant) -> Self {
        Self {
            connected: now,
            heard: now,
            spoke: now,
            heartbeat_interval: Duration::MAX,
            output_stuck_since: None,
            reply_stuck_since: None,
            next_check: Instant::NEVER,
        }
    }

    pub fn set_peer_idle_time_out(&mut self, time_out_ms: u32) {
        if time_out_ms > 0 {
            self.heartbeat_interval = Duration::from_millis(time_out_ms.into()) / 2;
        }
    }

    pub fn heard(&mut self, now: Instant) {
        self.heard = now;
    }

    pub fn spoke(&mut self, now: Instant, output_is_empty: bool) {
        self.spoke = now;
        self.output_stuck_since.take_if(|_| output_is_empty);
    }

    fn check_at(&mut self, time: Instant) {
        self.next_check = self.next_check.min(time);
    }

    /// If the deadline has not come, there will be a turn when it does.
    fn has_passed(&mut self, deadline: Instant, now: Instant) -> bool {
        if now < deadline {
            self.check_at(deadline);
        }
        now >= deadline
    }
}

impl Connection {
    pub(super) fn keep_up(&mut self) {
        let now = self.context.session.now;
        self.clocks.next_check = Instant::NEVER;
        let logs_in =
            self.context.login.is_some() || self.context.session.applicant.logged_in_as.is_some();
        let handshake_time = if logs_in { LOGIN_TIME } else { HANDSHAKE_TIME };
        match self.phase {
            Phase::Handshake(_)
                if self.clocks.has_passed(self.clocks.connected + handshake_time, now) =>
            {
                let seconds = handshake_time.as_secs();
                let cause = format_args!("no open frame came within {seconds} s");
                self.refuse(Refusal::over_limit(cause), Parting::Lost);
            }
            Phase::Open => {
                self.watch_links();
                self.send_heartbeat();
            }
            _ => {}
        }
        if !self.is_ending()
            && let Err(refusal) = self.watch_peer()
        {
            self.refuse(refusal, Parting::Lost);
        }
    }

    fn waits_for_buffer(&self) -> bool {
        self.pause.is_none() && self.input_room() == 0
    }

    fn watch_links(&mut self) {
        let waits_for_buffer = self.waits_for_buffer();
        let (context, mut reply_is_going) = (&mut self.context, false);
        for group in self.groups.values_mut() {
            let mut stalled = Vec::new();
            for (&handle, link) in &mut group.links {
                match link {
                    Link::Producer(producer) => {
                        if producer.is_held() {
                            producer.renew_credit(&group.window, context);
                        }
                        if waits_for_buffer {
                            producer.excuse_delay(context.session.now);
                        }
                        match producer.watch(context) {
                            Ok(again_at) => self.clocks.check_at(again_at),
                            Err(refusal) => stalled.push((handle, refusal)),
                        }
                    }
                    Link::Consumer(consumer) => {
                        reply_is_going |= consumer.is_sending_reply();
                        self.clocks
                            .check_at(consumer.getter().map_or(Instant::NEVER, |it| it.wake_at));
                    }
                    Link::Detached => {}
                }
            }
            for (handle, refusal) in stalled {
                group.detach_with(handle, refusal, context);
            }
        }
        self.clocks.reply_stuck_since = (reply_is_going || context.commands.has_reply())
            .then(|| self.clocks.reply_stuck_since.unwrap_or(context.session.now));
        let (system, session) = (&context.system, &context.session);
        if reply_is_going || context.commands.start(context.interpreter, system, session) {
            context.waiters.command.end();
        } else {
            system.qmgr.note_wait(Wait::Buffers);
            session.note_wait(&mut context.waiters.command, Call::Command, None);
            self.clocks.check_at(context.session.now + RECHECK);
        }
        if context.commands.has_sender {
            for group in self.groups.values_mut() {
                for link in group.links.values_mut() {
                    if let Link::Producer(producer) = link {
                        producer.renew_credit(&group.window, context);
                    }
                }
            }
        }
        self.clocks.check_at(context.session.probation.end());
        // Nothing wakes a consumer when other connections give deliveries back.
        let unsettled = &context.session.shares.unsettled;
        if unsettled.room() == 0 && !unsettled.is_at_own_limit() {
            self.clocks.check_at(context.session.now + RECHECK);
        }
    }

    fn send_heartbeat(&mut self) {
        let due = self.clocks.spoke + self.clocks.heartbeat_interval;
        if self.output().is_empty() && self.context.session.now >= due {
            self.context.output.raw(&HEARTBEAT);
        }
    }

    fn watch_peer(&mut self) -> Result<(), Refusal> {
        let now = self.context.session.now;
        // Silence says nothing about a peer that we are not listening to.
        let is_our_delay = match self.pause {
            Some(Pause::QueueManager) => true,
            Some(Pause::Backlog) => self.output().is_empty(),
            None => self.waits_for_buffer(),
        };
        if is_our_delay {
            self.clocks.heard(now);
        }
        if self.clocks.has_passed(self.clocks.heard + SILENCE_MAX, now) {
            let seconds = SILENCE_MAX.as_secs();
            return Err(Refusal::over_limit(format_args!(
                "idle time-out: no frame came for {seconds} s"
            )));
        }
        let input_stuck_since = (!self.input.is_empty()).then_some(self.clocks.heard);
        let stuck =
            [input_stuck_since, self.clocks.output_stuck_since, self.clocks.reply_stuck_since];
        let shares = &self.context.session.shares;
        if stuck.into_iter().flatten().min().is_some_and(|since| now >= since + STALL_TIME)
            && shares.holds_shared_buffers()
            && shares.buffers_are_short()
        {
            return Err(Refusal::over_limit(format_args!(
                "a frame was left half sent, or output unread, for {} s while buffers were short",
                STALL_TIME.as_secs()
            )));
        }
        Ok(())
    }

    pub(super) fn count_unsettled(&mut self) {
        let unsettled = self.groups.values().map(|group| group.unsettled.len());
        let held = self.context.session.transactions.leases_held() + unsettled.sum::<usize>();
        self.context.session.shares.unsettled.set(held);
    }

    fn count_buffers(&mut self) {
        let links = self.groups.values().flat_map(|group| group.links.values());
        let in_links = links.map(|link| match link {
            Link::Producer(producer) => producer.buffer_bytes(),
            Link::Consumer(consumer) => consumer.buffer_bytes(),
            Link::Detached => 0,
        });
        let context = &mut self.context;
        let elsewhere = self.input.capacity()
            + context.output.bytes.capacity()
            + context.commands.buffer_bytes();
        context.session.shares.buffer_bytes.set(in_links.sum::<usize>() + elsewhere);

        // All of a frame is set aside at once, so that whoever holds part of one can finish it.
        let missing = self.input_wanted.saturating_sub(self.input.capacity());
        if !self.input.is_empty()
            && (1..=context.session.shares.buffer_bytes.room()).contains(&missing)
        {
            self.input.reserve_exact(self.input_wanted - self.input.len());
            context.session.shares.buffer_bytes.add(missing);
            context.session.waker.wake_by_ref();
        }
    }

    fn note_transfer_waits(&mut self) {
        let (lacks_buffer, is_unread) = (self.waits_for_buffer(), !self.output().is_empty());
        let Context { system, session, waiters, .. } = &mut self.context;
        if self.pause != Some(Pause::QueueManager) {
            waiters.frame.end();
        }
        for (waiter, waits, cause) in [
            (&mut waiters.input, lacks_buffer, Wait::Buffers),
            (&mut waiters.output, is_unread, Wait::Client),
        ] {
            if waits {
                system.qmgr.note_wait(cause);
                session.note_wait(waiter, Call::Transfer, None);
            } else {
                waiter.end();
            }
        }
    }

    pub fn end_turn(&mut self) -> NextTurn {
        let now = self.context.session.now;
        self.count_buffers();
        self.context.session.report_work();
        self.note_transfer_waits();
        self.context.session.shares.replies.set(self.context.replies.len());
        let output_is_empty = self.output().is_empty();
        if !output_is_empty {
            self.clocks.output_stuck_since.get_or_insert(now);
        }
        let give_up_at = match self.phase {
            // Hanging up while the peer is still sending could destroy the `close` on its way.
            Phase::Closed { .. }
                if output_is_empty && (self.peer_has_closed || self.peer_is_deaf) =>
            {
                Some(Instant::PAST)
            }
            Phase::Closed { since } => Some(since + LINGER_TIME),
            Phase::Closing => self.clocks.output_stuck_since.map(|since| since + LINGER_TIME),
            _ => None,
        };
        if give_up_at.is_some_and(|give_up_at| self.clocks.has_passed(give_up_at, now)) {
            return NextTurn::Never;
        }
        if self.context.session.steps_left == 0
            || (self.pause == Some(Pause::Backlog) && self.may_take_frame())
            || (self.has_more_to_write && output_is_empty)
        {
            return NextTurn::Now;
        }
        if self.waits_for_buffer() {
            self.clocks.check_at(now + RECHECK);
        }
        if self.pause == Some(Pause::QueueManager)
            || self.context.session.shares.holds_shared_buffers()
        {
            self.clocks.check_at(now + Duration::from_secs(1));
        }
        if self.phase == Phase::Open && output_is_empty {
            self.clocks.check_at(self.clocks.spoke + self.clocks.heartbeat_interval);
        }
        NextTurn::At(self.clocks.next_check)
    }
}
