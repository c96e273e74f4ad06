//! Commands that come to `$admin`.
//!
//! Each runs in an ECB of its own, so that a disconnect cannot stop it half-way. The next starts
//! only when the reply before it is on its way, which keeps replies in order and bounds memory.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::pin::Pin;

use highbar_amqp::{Encode, Properties, Section, Sections, condition};
use highbar_broker::security::Caller;
use highbar_broker::session::{Refusal, Session};
use highbar_broker::system::System;
use highbar_runtime::ecb::Class;

use super::limits::COMMANDS_WAITING_MAX;

/// Runs a command and gives its reply. The command processor is a layer above this one.
pub type Interpreter = fn(System, Rc<Caller>, String) -> Pin<Box<dyn Future<Output = String>>>;

struct Command {
    text: String,
    /// The sections of the reply that come before its body.
    reply: Vec<u8>,
}

#[derive(Default)]
pub struct Commands {
    pub has_sender: bool,
    pub has_receiver: bool,
    waiting: VecDeque<Command>,
    /// Where the running command leaves its reply.
    running: Option<Rc<RefCell<Option<Vec<u8>>>>>,
}

impl Commands {
    pub fn waiting(&self) -> u32 {
        self.waiting.len() as u32
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.waiting.is_empty()
    }

    pub fn has_reply(&self) -> bool {
        self.running.as_ref().is_some_and(|reply| reply.borrow().is_some())
    }

    pub fn take_reply(&mut self) -> Option<Vec<u8>> {
        let reply = self.running.as_ref()?.take()?;
        self.running = None;
        Some(reply)
    }

    /// Commands that have not started never will.
    pub fn lose_receiver(&mut self) {
        *self = Self { has_sender: self.has_sender, ..Self::default() };
    }

    pub fn buffer_bytes(&self) -> usize {
        let reply =
            self.running.as_ref().and_then(|reply| reply.borrow().as_ref().map(Vec::capacity));
        let waiting = self.waiting.iter().map(|command| command.text.len() + command.reply.len());
        waiting.sum::<usize>() + reply.unwrap_or(0)
    }

    pub fn take(&mut self, message: &[u8], session: &mut Session) -> Result<(), Refusal> {
        if !self.has_receiver {
            let cause = "attach a receiver to $admin, for the replies, before sending a command";
            return Err(Refusal::new(condition::PRECONDITION_FAILED, cause));
        }
        if self.waiting() >= COMMANDS_WAITING_MAX {
            let cause = format_args!("{COMMANDS_WAITING_MAX} commands are waiting");
            return Err(Refusal::over_limit(cause));
        }
        let sections = Sections::new(message);
        let correlation_id =
            sections.clone().properties().map_err(Refusal::malformed_message)?.message_id;
        let text: &str = sections.value().map_err(|error| {
            Refusal::new(condition::DECODE_ERROR, "a command must be an amqp-value string")
                .and(error)
        })?;
        session.charge_buffer(message.len())?;
        let reply = Properties { correlation_id, ..Properties::default() }.to_bytes();
        self.waiting.push_back(Command { text: text.into(), reply });
        Ok(())
    }

    /// Returns false if a command has to wait for memory or for an ECB.
    pub fn start(&mut self, interpreter: Interpreter, system: &System, session: &Session) -> bool {
        let Some(command) = self.waiting.front().filter(|_| self.running.is_none()) else {
            return true;
        };
        let Session { shares, waker, .. } = session;
        // A reply can be of any length, and is charged only when it exists.
        if shares.buffer_bytes.is_overdrawn() {
            return false;
        }
        let slot = Rc::new(RefCell::new(None));
        let (mut reply, waker, finished) = (command.reply.clone(), waker.clone(), slot.clone());
        let answer = interpreter(system.clone(), session.caller().clone(), command.text.clone());
        let work = async move {
            Section::encode_value(&answer.await.as_str(), &mut reply);
            finished.replace(Some(reply));
            waker.wake();
        };
        let started = system.ecbs.create(Class::Client, "command", work).is_ok();
        if started {
            self.waiting.pop_front();
            self.running = Some(slot);
        }
        started
    }
}
