//! The part of a connection that its links work with.

use alloc::vec::Vec;

use highbar_broker::session::Session;

use super::commands::{Commands, Interpreter};
use super::coordinator::Discharge;
use super::handshake::Login;
use super::output::Output;
use super::replies::Replies;

pub struct Context {
    pub session: Session,
    pub interpreter: Interpreter,
    pub output: Output,
    pub replies: Replies,
    pub discharges: Vec<Discharge>,
    pub commands: Commands,
    pub login: Option<Login>,
    /// The first delivery of a sender channel's open batch.
    pub batch_start: Option<u32>,
}

impl Context {
    pub fn new(session: Session, interpreter: Interpreter) -> Self {
        let (output, replies, discharges, commands, login, batch_start) = Default::default();
        Self { session, interpreter, output, replies, discharges, commands, login, batch_start }
    }
}
