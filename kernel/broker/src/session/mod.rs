//! A client's only way to a queue, whatever protocol it speaks.
//!
//! - A session has a caller, whose authority every open checks (`connect`, `open`).
//! - Puts and gets are counted on the handle that they pass through (`put`, `get`).
//! - A message that a client holds is a lease, so however a session ends, the message goes back to
//!   its place unless the client asked otherwise (`settle`, `transaction`).
//! - Whatever a client can make us hold is counted against a limit (`limits`, `shares`).
//! - Nothing may be confirmed to the client until [`Session::ticket`] has completed.
//!
//! An ECB of this program has a [`LocalSession`], whose calls can be awaited.
//!
//! A call that returns `Pending` must be made again with the same arguments, once `waker` is woken.

mod connect;
mod get;
pub mod limits;
mod local;
mod mover;
mod numbered;
mod object;
mod open;
mod outbound;
mod outlet;
mod probation;
mod put;
mod receiver;
mod refusal;
mod search;
mod settle;
mod shares;
mod transaction;

use alloc::boxed::Box;
use alloc::rc::Rc;
use core::task::Waker;

pub use connect::COMMANDS_ONLY_KEY;
pub use get::Getter;
use highbar_queues::Ticket;
use highbar_runtime::ecb::{Instant, Job};
pub use local::LocalSession;
pub use mover::Mover;
pub use numbered::NumberedUnit;
pub use object::ContextUse;
pub use open::{Made, no_topics};
pub use outbound::Outbound;
pub use outlet::Outlet;
use probation::Probation;
pub use put::{Parts, Syncpoint};
pub use receiver::Receiver;
pub use refusal::{Code, Quoted, Refusal};
pub use search::Search;
pub use settle::{Action, Delivery, Parting};
pub use shares::Shares;
pub use transaction::{TransactionId, Transactions};

use crate::message::Scanner;
use crate::registry::{Call, Conn, OpenQueue, Party, Waiter};
use crate::security::{Applicant, Caller};
use crate::services::dynamic;
use crate::system::System;

pub struct Session {
    system: System,
    pub waker: Waker,
    pub now: Instant,
    /// What is left of this turn.
    pub steps_left: usize,
    pub shares: Shares,
    /// The latest that its work has drawn.
    pub ticket: Ticket,
    pub transactions: Transactions,
    pub probation: Probation,
    pub applicant: Applicant,
    /// Nobody, until it is admitted.
    caller: Rc<Caller>,
    /// Its channel's MAXMSGL.
    message_bytes_max: u32,
    conn: Conn,
    /// The application's tag, which names it in diagnostics.
    program: Rc<str>,
    /// For messages that come in one piece.
    scanner: Scanner,
    /// The dynamic queue that an open is waiting for, with the name that the client gave.
    opening: Option<(Box<str>, Job<dynamic::Opened>)>,
    /// While a sender channel puts through it.
    pub receiver: Option<Box<Receiver>>,
}

impl Session {
    pub fn new(system: System, shares: Shares, now: Instant) -> Self {
        Self {
            conn: Conn::new(&system.registry),
            system,
            waker: Waker::noop().clone(),
            now,
            steps_left: 0,
            shares,
            ticket: Ticket::default(),
            transactions: Transactions::default(),
            probation: Probation::Idle,
            applicant: Applicant::in_process(),
            caller: Rc::new(Caller::nobody()),
            message_bytes_max: u32::MAX,
            program: Rc::default(),
            scanner: Scanner::default(),
            opening: None,
            receiver: None,
        }
    }

    pub fn caller(&self) -> &Rc<Caller> {
        &self.caller
    }

    pub fn spend(&mut self, steps: usize) {
        self.steps_left = self.steps_left.saturating_sub(steps);
    }

    /// After a call that is pending, so that the doctor and the displays know why.
    pub fn note_wait(&self, waiter: &mut Waiter, call: Call, queue: Option<&OpenQueue>) {
        self.system.registry.waits().note(waiter, call, || Party {
            user: self.caller.user.clone(),
            conn: self.conn.id(),
            queue: queue.map(|queue| queue.local_name().clone()),
        });
    }

    fn draw(&mut self, ticket: Ticket) {
        self.ticket = self.ticket.max(ticket);
    }
}
