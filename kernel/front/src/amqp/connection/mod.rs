//! One AMQP connection, as a state machine that knows nothing of sockets.
//!
//! A turn is [`Connection::begin_turn`], [`Connection::receive`] with no more than
//! [`Connection::input_room`] bytes, [`Connection::produce`], taking what one can of
//! [`Connection::output`], and [`Connection::end_turn`].

mod discharge;
mod frames;
mod upkeep;

use alloc::vec::Vec;
use core::task::Waker;

use highbar_amqp::condition;
use highbar_amqp::frame::HEAD_BYTES;
use highbar_broker::registry::Call;
use highbar_broker::security::Applicant;
use highbar_broker::session::{Parting, Refusal, Session, Shares};
use highbar_broker::system::System;
use highbar_queues::{Reason, Ticket};
use highbar_runtime::ecb::Instant;

use super::commands::Interpreter;
use super::context::Context;

use super::handshake::Handshake;
use super::limits::STEPS_PER_TURN;
use super::link_group::{Link, LinkGroups};
use super::replies::{Ending, Replies};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Handshake(Handshake),
    Open,
    /// Our `close` waits for the replies before it.
    Closing,
    /// The output holds our last bytes.
    Closed {
        since: Instant,
    },
}

/// Why input is being left where it is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    /// The queue manager wakes this connection when it can go on.
    QueueManager,
    /// Until [`Connection::may_take_frame`].
    Backlog,
}

/// When a connection wants its next turn, if nothing wakes it sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextTurn {
    Now,
    At(Instant),
    Never,
}

pub struct Connection {
    context: Context,
    phase: Phase,
    groups: LinkGroups,
    /// Bytes not yet acted on. Unless input is paused, less than a frame.
    input: Vec<u8>,
    /// How long `input` must be before it is worth another look.
    input_wanted: usize,
    pause: Option<Pause>,
    channel_max: u16,
    /// What the peer did wrong, for the operator.
    complaint: Option<Refusal>,
    peer_has_closed: bool,
    peer_is_deaf: bool,
    /// The link that sent last goes last next time.
    last_sender: (u16, u32),
    has_more_to_write: bool,
    clocks: upkeep::Clocks,
}

impl Connection {
    pub fn new(system: System, interpreter: Interpreter, shares: Shares, now: Instant) -> Self {
        Self {
            context: Context::new(system, interpreter, shares, now),
            phase: Phase::Handshake(Handshake::FirstHeader),
            groups: LinkGroups::new(),
            input: Vec::new(),
            input_wanted: HEAD_BYTES,
            pause: None,
            channel_max: 0,
            complaint: None,
            peer_has_closed: false,
            peer_is_deaf: false,
            last_sender: (0, 0),
            has_more_to_write: false,
            clocks: upkeep::Clocks::new(now),
        }
    }

    pub(super) fn introduce(&mut self, applicant: Applicant, needs_tls: bool) {
        if needs_tls && applicant.tls.is_none() {
            self.phase = Phase::Handshake(Handshake::LacksTls);
        }
        self.context.session.applicant = applicant;
    }

    pub(super) fn take_complaint(&mut self) -> Option<Refusal> {
        self.complaint.take()
    }

    /// Picks up whatever was waiting. `waker` is woken when there is a reason for another turn.
    pub fn begin_turn(&mut self, now: Instant, waker: &Waker) {
        self.context.session.waker.clone_from(waker);
        (self.context.session.now, self.context.session.steps_left) = (now, STEPS_PER_TURN);
        self.has_more_to_write = false;
        self.write_replies();
        if self.pause.take().is_some() {
            self.receive(&[]);
        }
    }

    /// How many bytes [`Self::receive`] may be given now.
    pub fn input_room(&self) -> usize {
        let batch_bytes = self.context.session.shares.batch_bytes();
        match self.phase {
            Phase::Closing | Phase::Closed { .. } => batch_bytes,
            _ if self.pause.is_some() => 0,
            _ => batch_bytes.max(self.input.capacity()) - self.input.len(),
        }
    }

    /// Whole frames are acted on where they lie. Only what is left over is copied.
    pub fn receive(&mut self, mut bytes: &[u8]) {
        let mut kept = core::mem::take(&mut self.input);
        loop {
            let used = self.consume(&kept);
            kept.drain(..used);
            if kept.is_empty() && self.pause.is_none() {
                bytes = &bytes[self.consume(bytes)..];
            }
            if kept.is_empty() || bytes.is_empty() || self.pause.is_some() {
                break;
            }
            let (missing, rest) = bytes.split_at(bytes.len().min(self.input_wanted - kept.len()));
            kept.reserve_exact(missing.len());
            kept.extend_from_slice(missing);
            bytes = rest;
        }
        if self.is_ending() {
            return;
        }
        let left = kept.len() + bytes.len();
        kept.shrink_to(if left == 0 { 0 } else { left.max(self.input_wanted) });
        kept.reserve_exact(bytes.len());
        kept.extend_from_slice(bytes);
        self.input = kept;
    }

    /// Writes the outcomes that have come due and the messages that consumers have credit for.
    pub fn produce(&mut self) {
        let has_queue = || self.groups.values().any(|it| it.links.values().any(Link::has_queue));
        if !self.is_ending()
            && let Some(notice) = self.context.session.notice(has_queue)
        {
            self.close(Some(notice), Parting::Interrupted);
        }
        if self.phase == Phase::Open && !self.peer_is_deaf {
            self.send_messages();
        }
        self.keep_up();
        // A link that has just been detached may have left a transaction to roll back.
        if self.pause.is_none()
            && discharge::carry_out(&mut self.groups, &mut self.context).is_pending()
        {
            self.pause = Some(Pause::QueueManager);
        }
        self.write_replies();
    }

    pub fn output(&self) -> &[u8] {
        self.context.output.pending()
    }

    /// The peer has taken this much of the output.
    pub fn take_output(&mut self, bytes: usize) {
        self.context.output.take(bytes);
        self.context.waiters.output.end();
        self.clocks.spoke(self.context.session.now, self.output().is_empty());
    }

    /// The peer has sent its last byte. It may still be reading, so it gets what it is owed.
    pub fn lose_input(&mut self) {
        self.peer_has_closed = true;
        let refusal = Refusal::new(condition::FRAMING_ERROR, "the stream ended without a close");
        self.close(Some(refusal), Parting::Lost);
    }

    /// Nothing more can be written. What the peer has already sent still counts.
    pub fn lose_output(&mut self) {
        self.peer_is_deaf = true;
        self.take_output(self.output().len());
    }

    /// Lends the connection a buffer for its output while `turn` runs.
    pub fn with_buffer<T>(&mut self, spare: &mut Vec<u8>, turn: impl FnOnce(&mut Self) -> T) -> T {
        let is_borrowed = self.context.output.borrow_buffer(spare);
        let result = turn(self);
        match is_borrowed {
            true => *spare = self.context.output.return_buffer(),
            false => self.context.output.release_if_empty(),
        }
        result
    }

    fn is_ending(&self) -> bool {
        matches!(self.phase, Phase::Closing | Phase::Closed { .. })
    }

    fn may_take_frame(&self) -> bool {
        let Context { session: Session { shares, .. }, replies, output, .. } = &self.context;
        !replies.has_ending()
            && replies.len() < shares.replies.held() + shares.replies.room()
            && output.answer_bytes() < shares.batch_bytes()
    }

    fn send_messages(&mut self) {
        // Input must not be able to use up the whole turn, every turn.
        self.context.session.steps_left = STEPS_PER_TURN;
        self.count_unsettled();
        let Session { probation, shares, now, .. } = &mut self.context.session;
        probation.review(shares.unsettled.held(), *now);
        let (last, output_bytes_max) = (self.last_sender, shares.batch_bytes() / 2);
        for after_last in [true, false] {
            for (&channel, group) in &mut self.groups {
                let wanted = |handle| ((channel, handle) > last) == after_last;
                if let Some(handle) = group.send(wanted, output_bytes_max, &mut self.context) {
                    self.last_sender = (channel, handle);
                }
            }
        }
        self.has_more_to_write |= self.context.output.bytes.len() >= output_bytes_max;
    }

    fn write_replies(&mut self) {
        let Context { system, session, replies, output, waiters, .. } = &mut self.context;
        let (Session { shares, waker, now, .. }, owed) = (&*session, replies.len());
        system.qmgr.take_wait();
        let written = replies.write_due(&system.qmgr, output, shares.batch_bytes(), waker);
        if replies.len() < owed {
            waiters.confirm.end();
        }
        session.note_wait(&mut waiters.confirm, Call::Confirm, None);
        self.has_more_to_write |= output.answer_bytes() >= shares.batch_bytes();
        if let Err(reason) = written {
            self.fail(reason);
        } else if self.phase == Phase::Closing && replies.len() == 0 {
            self.phase = Phase::Closed { since: *now };
        }
    }

    /// Whatever has no outcome yet may or may not be on the volume, so it gets none.
    fn fail(&mut self, reason: Reason) {
        self.abandon(Parting::Interrupted);
        (self.context.replies, self.context.session.ticket) =
            (Replies::default(), Ticket::default());
        self.context.end(Ending::Connection, Some(Refusal::in_doubt(reason)));
        self.phase = Phase::Closing;
        self.write_replies();
    }

    /// Closes because of something that the peer did.
    fn refuse(&mut self, refusal: Refusal, parting: Parting) {
        self.complaint = Some(refusal.clone());
        self.close(Some(refusal), parting);
    }

    fn close(&mut self, refusal: Option<Refusal>, parting: Parting) {
        match self.phase {
            Phase::Open => {}
            Phase::Handshake(Handshake::Done) => self.write_open(true),
            Phase::Handshake(_) => {
                self.context.login = None;
                return self.phase = Phase::Closed { since: self.context.session.now };
            }
            Phase::Closing | Phase::Closed { .. } => return,
        }
        self.abandon(parting);
        self.context.end(Ending::Connection, refusal);
        self.phase = Phase::Closing;
    }

    /// Gives back everything that the peer holds.
    fn abandon(&mut self, parting: Parting) {
        let (mut groups, context) = (core::mem::take(&mut self.groups), &mut self.context);
        // The links go last, since a queue's last consumer must find every message back.
        let held = groups.values().map(|group| group.unsettled.len()).sum();
        groups.values_mut().for_each(|group| group.give_back(None, held, parting, context));
        context.discharges.clear();
        context.session.back_out_all(parting);
        groups.values_mut().for_each(|group| group.end(parting, context));
        self.context.session.disconnect();
        self.context.session.shares.link_groups.set(0);
        (self.input, self.pause) = (Vec::new(), None);
    }
}
