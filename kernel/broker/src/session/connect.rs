//! Who a session is for, and whether it may begin and go on.

use alloc::rc::Rc;

use highbar_amqp::condition;
use highbar_queues::Reason;

use super::{Code, Quoted, Refusal, Session};
use crate::registry::{HeldWork, Identity, Origin};
use crate::security::rules::Switch;
use crate::security::{Authority, ObjectType, subject};

pub const COMMANDS_ONLY_KEY: &str = "commands-only";

impl Session {
    /// Admits the applicant to a channel, and enters it in the registry unless a limit forbids
    /// that. The origin in `identity` is replaced by what has been established.
    pub fn connect(&mut self, channel: &str, identity: Identity) -> Result<(), Refusal> {
        let (applicant, security) = (&self.applicant, &self.system.security);
        let caller = security.admit(applicant, channel).ok_or_else(|| {
            let cause = "no channel has that name";
            Refusal::coded(condition::NOT_FOUND, Code::UNKNOWN_CHANNEL_NAME, cause)
                .and(Quoted(channel))
        })??;
        let held = security.authority(&caller, ObjectType::QueueManager, "");
        let cipher = applicant.tls.as_ref().map_or("", |tls| tls.cipher.as_str());
        let origin = Origin {
            user: caller.user.clone(),
            channel: caller.channel.clone(),
            address: caller.address,
            cipher: cipher.into(),
            peer_name: applicant.subject().map(subject::spelt).unwrap_or_default().into(),
            is_operator: held.contains(Authority::DSP),
        };
        if let Some(channel) = security.rules().channels.get(channel) {
            self.message_bytes_max = channel.message_bytes_max;
        }
        (self.caller, self.program) = (Rc::new(caller), identity.appltag.clone());
        // Commands get in, or nobody could start it again.
        if !identity.is_commands_only {
            self.check_not_stopped()?;
        }
        self.enter(Identity { origin, ..identity })
    }

    pub(super) fn enter(&mut self, identity: Identity) -> Result<(), Refusal> {
        self.conn.enter(identity).map_err(|limit| {
            let cause = format_args!("{limit} is reached");
            Refusal::coded(condition::RESOURCE_LIMIT_EXCEEDED, Code::CHANNEL_NOT_AVAILABLE, cause)
        })
    }

    pub(super) fn check_not_stopped(&self) -> Result<(), Refusal> {
        let (name, rules) = (&*self.caller.channel, self.system.security.rules());
        if rules.channels.get(name).is_some_and(|it| it.switch == Switch::Stopped) {
            let cause = format_args!("channel {name} is stopped");
            return Err(Refusal::coded(condition::NOT_ALLOWED, Code::CHANNEL_NOT_AVAILABLE, cause));
        }
        Ok(())
    }

    pub(super) fn check_may_open(&self) -> Result<(), Refusal> {
        if self.conn.is_commands_only() {
            let cause = format_args!("a connection that is {COMMANDS_ONLY_KEY} cannot open queues");
            return Err(Refusal::new(condition::NOT_ALLOWED, cause));
        }
        Ok(())
    }

    /// Why an operator or the system wants it ended, if one does. A session that only gives
    /// commands outlasts a failed volume, so that the operator can ask about it.
    pub fn notice(&self, has_queue: impl FnOnce() -> bool) -> Option<Refusal> {
        let Self { system, waker, .. } = self;
        let forced = |code, cause| Refusal::coded(condition::CONNECTION_FORCED, code, cause);
        if self.conn.poll_stopped(waker).is_ready() {
            let cause = "an operator ended the connection with STOP CONN or STOP CHANNEL, and its \
                         uncommitted work was backed out";
            Some(forced(Code::CONNECTION_BROKEN, cause))
        } else if system.qmgr.poll_fault(waker).is_ready() && has_queue() {
            Some(Refusal::in_doubt(Reason::VolumeFailed))
        } else {
            let is_stopping = system.poll_stopping(waker).is_ready();
            is_stopping.then(|| forced(Code::Q_MGR_STOPPING, "the queue manager is stopping"))
        }
    }

    /// Once a turn.
    pub fn report_work(&mut self) {
        self.conn.set_work(HeldWork {
            unit_started: self.transactions.oldest_work_since(self.now),
            unit_bytes: self.transactions.staged_bytes(),
            unsettled: self.shares.unsettled.held(),
        });
    }

    /// Once it has given back all that it held.
    pub fn disconnect(&mut self) {
        self.conn.leave();
    }
}
