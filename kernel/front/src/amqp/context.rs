//! The part of a connection that its sessions and links work with.

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::task::Waker;

use highbar_amqp::Scanner;
use highbar_broker::registry::{Conn, Origin};
use highbar_broker::security::{Applicant, Caller};
use highbar_broker::services::dynamic::Opening;
use highbar_broker::system::System;

use super::commands::{Commands, Interpreter};
use super::handshake::Login;
use super::output::Output;
use super::probation::Probation;
use super::quota::Shares;
use super::receiver::Receiver;
use super::replies::Replies;
use super::transaction::Transactions;

pub struct Context {
    pub system: System,
    pub interpreter: Interpreter,
    pub waker: Waker,
    pub now_ns: u64,
    /// What is left of this turn.
    pub steps_left: usize,
    pub shares: Shares,
    pub output: Output,
    pub replies: Replies,
    pub transactions: Transactions,
    pub probation: Probation,
    pub commands: Commands,
    /// For messages that come in one frame.
    pub scanner: Scanner,
    pub applicant: Applicant,
    pub login: Option<Login>,
    /// Nobody, until the connection is admitted.
    pub caller: Rc<Caller>,
    /// Filled in before the connection is registered.
    pub origin: Origin,
    /// Its channel's MAXMSGL.
    pub message_bytes_max: u32,
    pub conn: Conn,
    /// The application's tag, which names it in diagnostics.
    pub program: Rc<str>,
    /// The dynamic queue that an attach is waiting for.
    pub opening: Option<Opening>,
    /// While a sender channel has its link.
    pub receiver: Option<Box<Receiver>>,
}

impl Context {
    pub fn new(system: System, interpreter: Interpreter, shares: Shares, now_ns: u64) -> Self {
        Self {
            applicant: Applicant::in_process(),
            login: None,
            caller: Rc::new(Caller::nobody()),
            origin: Origin::default(),
            message_bytes_max: u32::MAX,
            conn: Conn::new(&system.registry),
            system,
            interpreter,
            waker: Waker::noop().clone(),
            now_ns,
            steps_left: 0,
            shares,
            output: Output::default(),
            replies: Replies::default(),
            transactions: Transactions::default(),
            probation: Probation::Idle,
            commands: Commands::default(),
            scanner: Scanner::default(),
            program: Rc::default(),
            opening: None,
            receiver: None,
        }
    }

    pub fn spend(&mut self, steps: usize) {
        self.steps_left = self.steps_left.saturating_sub(steps);
    }
}
