//! Time-outs, heartbeats, and the account of what a connection holds.

use alloc::vec::Vec;

use highbar_amqp::frame::HEARTBEAT;
use highbar_broker::session::{Parting, Refusal};
use highbar_hal::{MILLISECOND_NS, SECOND_NS};

use super::{Connection, NextTurn, Pause, Phase};
use crate::amqp::limits::{HANDSHAKE_NS, LINGER_NS, LOGIN_NS, RECHECK_NS, SILENCE_NS, STALL_NS};
use crate::amqp::link_group::Link;

pub struct Clocks {
    connected_ns: u64,
    /// When a whole frame last came, or we last went back to listening for one.
    heard_ns: u64,
    spoke_ns: u64,
    heartbeat_interval_ns: u64,
    /// Since when the peer has left output, or the reply to a command, waiting.
    output_stuck_ns: Option<u64>,
    reply_stuck_ns: Option<u64>,
    next_check_ns: u64,
}

impl Clocks {
    pub fn new(now_ns: u64) -> Self {
        Self {
            connected_ns: now_ns,
            heard_ns: now_ns,
            spoke_ns: now_ns,
            heartbeat_interval_ns: u64::MAX,
            output_stuck_ns: None,
            reply_stuck_ns: None,
            next_check_ns: u64::MAX,
        }
    }

    pub fn set_peer_idle_time_out(&mut self, time_out_ms: u32) {
        if time_out_ms > 0 {
            self.heartbeat_interval_ns = u64::from(time_out_ms) * MILLISECOND_NS / 2;
        }
    }

    pub fn heard(&mut self, now_ns: u64) {
        self.heard_ns = now_ns;
    }

    pub fn spoke(&mut self, now_ns: u64, output_is_empty: bool) {
        self.spoke_ns = now_ns;
        self.output_stuck_ns.take_if(|_| output_is_empty);
    }

    fn check_at(&mut self, time_ns: u64) {
        self.next_check_ns = self.next_check_ns.min(time_ns);
    }

    /// If the deadline has not come, there will be a turn when it does.
    fn has_passed(&mut self, deadline_ns: u64, now_ns: u64) -> bool {
        if now_ns < deadline_ns {
            self.check_at(deadline_ns);
        }
        now_ns >= deadline_ns
    }
}

impl Connection {
    pub(super) fn keep_up(&mut self) {
        let now_ns = self.context.session.now_ns;
        self.clocks.next_check_ns = u64::MAX;
        let logs_in =
            self.context.login.is_some() || self.context.session.applicant.logged_in_as.is_some();
        let handshake_ns = if logs_in { LOGIN_NS } else { HANDSHAKE_NS };
        match self.phase {
            Phase::Handshake(_)
                if self.clocks.has_passed(self.clocks.connected_ns + handshake_ns, now_ns) =>
            {
                let seconds = handshake_ns / SECOND_NS;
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
                            producer.excuse_delay(context.session.now_ns);
                        }
                        match producer.watch(context) {
                            Ok(again_ns) => self.clocks.check_at(again_ns),
                            Err(refusal) => stalled.push((handle, refusal)),
                        }
                    }
                    Link::Consumer(consumer) => {
                        reply_is_going |= consumer.is_sending_reply();
                        self.clocks.check_at(consumer.getter().map_or(u64::MAX, |it| it.wake_ns));
                    }
                    Link::Detached => {}
                }
            }
            for (handle, refusal) in stalled {
                group.detach_with(handle, refusal, context);
            }
        }
        self.clocks.reply_stuck_ns = (reply_is_going || context.commands.has_reply())
            .then(|| self.clocks.reply_stuck_ns.unwrap_or(context.session.now_ns));
        let (system, session) = (&context.system, &context.session);
        if !reply_is_going && !context.commands.start(context.interpreter, system, session) {
            self.clocks.check_at(context.session.now_ns + RECHECK_NS);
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
        self.clocks.check_at(context.session.probation.end_ns());
        // Nothing wakes a consumer when other connections give deliveries back.
        let unsettled = &context.session.shares.unsettled;
        if unsettled.room() == 0 && !unsettled.is_at_own_limit() {
            self.clocks.check_at(context.session.now_ns + RECHECK_NS);
        }
    }

    fn send_heartbeat(&mut self) {
        let due_ns = self.clocks.spoke_ns.saturating_add(self.clocks.heartbeat_interval_ns);
        if self.output().is_empty() && self.context.session.now_ns >= due_ns {
            self.context.output.raw(&HEARTBEAT);
        }
    }

    fn watch_peer(&mut self) -> Result<(), Refusal> {
        let now_ns = self.context.session.now_ns;
        // Silence says nothing about a peer that we are not listening to.
        let is_our_delay = match self.pause {
            Some(Pause::QueueManager) => true,
            Some(Pause::Backlog) => self.output().is_empty(),
            None => self.waits_for_buffer(),
        };
        if is_our_delay {
            self.clocks.heard(now_ns);
        }
        if self.clocks.has_passed(self.clocks.heard_ns + SILENCE_NS, now_ns) {
            let seconds = SILENCE_NS / SECOND_NS;
            return Err(Refusal::over_limit(format_args!(
                "idle time-out: no frame came for {seconds} s"
            )));
        }
        let input_stuck_ns = (!self.input.is_empty()).then_some(self.clocks.heard_ns);
        let stuck = [input_stuck_ns, self.clocks.output_stuck_ns, self.clocks.reply_stuck_ns];
        let shares = &self.context.session.shares;
        if stuck.into_iter().flatten().min().is_some_and(|since_ns| now_ns >= since_ns + STALL_NS)
            && shares.holds_shared_buffers()
            && shares.buffers_are_short()
        {
            return Err(Refusal::over_limit(format_args!(
                "a frame was left half sent, or output unread, for {} s while buffers were short",
                STALL_NS / SECOND_NS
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

    pub fn end_turn(&mut self) -> NextTurn {
        let now_ns = self.context.session.now_ns;
        self.count_buffers();
        self.context.session.report_work();
        self.context.session.shares.replies.set(self.context.replies.len());
        let output_is_empty = self.output().is_empty();
        if !output_is_empty {
            self.clocks.output_stuck_ns.get_or_insert(now_ns);
        }
        let give_up_ns = match self.phase {
            // Hanging up while the peer is still sending could destroy the `close` on its way.
            Phase::Closed { .. }
                if output_is_empty && (self.peer_has_closed || self.peer_is_deaf) =>
            {
                Some(0)
            }
            Phase::Closed { since_ns } => Some(since_ns + LINGER_NS),
            Phase::Closing => self.clocks.output_stuck_ns.map(|since_ns| since_ns + LINGER_NS),
            _ => None,
        };
        if give_up_ns.is_some_and(|give_up_ns| self.clocks.has_passed(give_up_ns, now_ns)) {
            return NextTurn::Never;
        }
        if self.context.session.steps_left == 0
            || (self.pause == Some(Pause::Backlog) && self.may_take_frame())
            || (self.has_more_to_write && output_is_empty)
        {
            return NextTurn::Now;
        }
        if self.waits_for_buffer() {
            self.clocks.check_at(now_ns + RECHECK_NS);
        }
        if self.pause == Some(Pause::QueueManager)
            || self.context.session.shares.holds_shared_buffers()
        {
            self.clocks.check_at(now_ns + SECOND_NS);
        }
        if self.phase == Phase::Open && output_is_empty {
            self.clocks
                .check_at(self.clocks.spoke_ns.saturating_add(self.clocks.heartbeat_interval_ns));
        }
        NextTurn::At(self.clocks.next_check_ns)
    }
}
