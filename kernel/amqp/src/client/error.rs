//! What can go wrong for a client.

use alloc::string::{String, ToString};
use core::fmt;
use core::time::Duration;

use crate::{DecodeError, Map, Value, extension};

/// An error in the peer's own words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Refusal {
    pub condition: String,
    pub description: String,
    reason: Option<u32>,
    /// See [`extension::LACKS_SETID`].
    pub lacks_setid: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    Url(&'static str),
    /// An option, a variable or a file that one names cannot be used.
    Settings(String),
    /// A table of endpoints has no entry for this queue manager.
    NotInTable(String),
    Network(String),
    /// The handshake failed, perhaps over a certificate, or a record was damaged.
    Tls(String),
    Authentication(String),
    TimedOut {
        waiting_for: &'static str,
        after: Duration,
    },
    /// The peer broke the protocol.
    Protocol(String),
    /// The peer refused a link, a message or a commit. The connection is still usable.
    Refused(Refusal),
    /// The peer closed the connection.
    Closed(Option<Refusal>),
    /// The queue manager that answered has this name, not the one that was asked for.
    WrongQueueManager(String),
    /// The connection was lost, and the unit of work or the lock on a message went with it.
    RolledBack,
    /// The connection was lost before the reply, so this may or may not have happened.
    InDoubt(&'static str),
    /// The call makes no sense in the connection's present state.
    Usage(&'static str),
}

impl Refusal {
    /// One that our own end makes.
    pub fn new(condition: &str, reason: Option<u32>, description: impl ToString) -> Self {
        let (condition, description) = (condition.into(), description.to_string());
        Self { condition, description, reason, lacks_setid: false }
    }

    pub(super) fn told(condition: &str, description: &str, info: Option<Map<'_>>) -> Self {
        let (reason, lacks_setid) = match extension::find(info, extension::REASON) {
            Some(Value::Uint(reason)) => {
                (Some(reason), extension::is_set(info, extension::LACKS_SETID))
            }
            // A partner that has yet to be upgraded tells both only so. Without them, a channel
            // would make dead letters of messages that should wait.
            _ => {
                let code = description.split_once(" MQRC_").and_then(|(code, _)| code.parse().ok());
                (code, code == Some(2035) && description.contains("the message's user-id"))
            }
        };
        Self { lacks_setid, ..Self::new(condition, reason, description) }
    }

    /// MQ's reason code.
    pub fn reason(&self) -> Option<u32> {
        self.reason
    }
}

impl From<crate::Error<'_>> for Refusal {
    fn from(error: crate::Error<'_>) -> Self {
        Self::told(error.condition.0, error.description.unwrap_or_default(), error.info)
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Protocol(error.to_string())
    }
}

/// Control characters are escaped, since the text comes from outside and goes to a terminal.
impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match (&*self.description, &*self.condition) {
            ("", "") => "refused without a reason".into(),
            (only, "") | ("", only) => only.into(),
            (description, condition) => format!("{description} ({condition})"),
        };
        text.chars().try_for_each(|character| match character.is_control() {
            true => write!(f, "{}", character.escape_default()),
            false => write!(f, "{character}"),
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(cause) => write!(f, "{cause}; a URL is amqp[s]://[USER:PASSWORD@]HOST:PORT"),
            Self::Settings(cause) | Self::Network(cause) => f.write_str(cause),
            Self::NotInTable(name) if name.is_empty() => {
                f.write_str("the table has no default queue manager, so one must be named")
            }
            Self::NotInTable(name) => write!(f, "the table has no queue manager {name:?}"),
            Self::Tls(cause) => write!(f, "TLS failed: {cause}"),
            Self::Authentication(cause) => write!(f, "could not sign in: {cause}"),
            Self::TimedOut { waiting_for, after } => {
                write!(f, "gave up waiting for {waiting_for} after {after:?}")
            }
            Self::Protocol(cause) => write!(f, "the server does not follow AMQP 1.0: {cause}"),
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Closed(Some(refusal)) => write!(f, "the server closed the connection: {refusal}"),
            Self::Closed(None) => f.write_str("the connection is closed"),
            Self::WrongQueueManager(name) => write!(f, "another queue manager answered: {name:?}"),
            Self::RolledBack => {
                f.write_str("the connection was lost, and the work was rolled back")
            }
            Self::InDoubt(what) => write!(f, "the connection was lost, and {what} is in doubt"),
            Self::Usage(cause) => f.write_str(cause),
        }
    }
}

impl core::error::Error for Error {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Encode, Reader, Symbol};

    #[test]
    fn the_reason_is_that_in_the_info_unless_the_peer_gives_none_there() {
        let info = [(Symbol(extension::REASON), Value::Uint(2051))].to_bytes();
        let reason = |description, info| Refusal::told("", description, info).reason();
        assert_eq!(reason("2053 MQRC_Q_FULL: full", Reader::new(&info).read().ok()), Some(2051));
        assert_eq!(reason("2053 MQRC_Q_FULL: full", None), Some(2053));
        assert_eq!(reason("full", None), None);
    }

    #[test]
    fn a_partner_without_info_is_understood_to_want_setid() {
        let lacks_setid = |description| Refusal::told("", description, None).lacks_setid;
        assert!(lacks_setid("2035 MQRC_NOT_AUTHORIZED: the message's user-id is another user's"));
        assert!(!lacks_setid("2035 MQRC_NOT_AUTHORIZED: user app lacks PUT authority"));
    }
}
