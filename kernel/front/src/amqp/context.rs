//! The part of a connection that its links work with.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::pin::Pin;

use highbar_broker::registry::Waiter;
use highbar_broker::session::{Refusal, Session, Shares, TransactionId};
use highbar_broker::system::System;
use highbar_runtime::ecb::Instant;

use super::commands::{Commands, Interpreter};
use super::output::Output;
use super::receipt::Receipt;
use super::replies::{Ending, Replies, Settlement};

pub struct Context {
    pub system: System,
    pub session: Session,
    pub interpreter: Interpreter,
    pub output: Output,
    pub replies: Replies,
    pub discharges: Vec<Discharge>,
    pub commands: Commands,
    pub login: Option<Login>,
    pub waiters: Waiters,
}

/// For the waits of a connection that are not those of one link.
#[derive(Default)]
pub struct Waiters {
    /// For a frame to be acted on.
    pub frame: Waiter,
    pub commit: Waiter,
    pub confirm: Waiter,
    pub input: Waiter,
    pub output: Waiter,
    pub command: Waiter,
}

/// A password being checked. It gives the user, if the password is right.
type Login = Pin<Box<dyn Future<Output = Option<Rc<str>>>>>;

/// A discharge under way. No input is taken until it is done.
pub struct Discharge {
    pub id: TransactionId,
    pub commits: bool,
    /// `None` if its coordinator link has gone.
    pub receipt: Option<Receipt>,
    /// What to tell consumers that have left its deliveries unsettled.
    pub settlements: Vec<Settlement>,
}

impl Context {
    pub fn new(system: System, interpreter: Interpreter, shares: Shares, now: Instant) -> Self {
        let session = Session::new(system.clone(), shares, now);
        let (output, replies, discharges, commands, login, waiters) = Default::default();
        Self { system, session, interpreter, output, replies, discharges, commands, login, waiters }
    }

    pub fn reply(&mut self, settlement: Settlement) {
        self.replies.settle(self.session.ticket, settlement);
    }

    pub fn end(&mut self, ending: Ending, refusal: Option<Refusal>) {
        self.replies.end(self.session.ticket, ending, refusal);
    }
}
