//! Errors as clients are told them. AMQP's names for their kinds serve every protocol.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use core::fmt::{self, Display};

use highbar_amqp::{DecodeError, condition};
use highbar_queues::Reason;

use super::shares::Share;
use crate::security::Denial;
use crate::services::duplicates::Failure;

const DESCRIPTION_BYTES_MAX: usize = 360;
const QUOTED_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{description}")]
pub struct Refusal {
    pub condition: &'static str,
    pub description: String,
    /// MQ's reason code, with which the description begins too.
    pub reason: Option<u32>,
    /// The message's `user-id` is another's, and SETID would allow that.
    pub lacks_setid: bool,
    /// What the client calls the message that is refused, if it must be told.
    pub message_tag: Option<Box<[u8]>>,
}

/// One of MQ's reasons that the queues have no [`Reason`] for.
#[derive(Clone, Copy)]
pub struct Code(u32, &'static str);

impl Code {
    pub const BACKED_OUT: Self = Self(2003, "MQRC_BACKED_OUT");
    pub const CONNECTION_BROKEN: Self = Self(2009, "MQRC_CONNECTION_BROKEN");
    pub const TRUNCATED_MSG_FAILED: Self = Self(2080, "MQRC_TRUNCATED_MSG_FAILED");
    pub const Q_MGR_STOPPING: Self = Self(2162, "MQRC_Q_MGR_STOPPING");
    pub const SELECTOR_SYNTAX_ERROR: Self = Self(2459, "MQRC_SELECTOR_SYNTAX_ERROR");
    pub const CHANNEL_NOT_AVAILABLE: Self = Self(2537, "MQRC_CHANNEL_NOT_AVAILABLE");
    pub const UNKNOWN_CHANNEL_NAME: Self = Self(2540, "MQRC_UNKNOWN_CHANNEL_NAME");
    pub const STANDBY_Q_MGR: Self = Self(2543, "MQRC_STANDBY_Q_MGR");
}

impl Refusal {
    pub fn new(condition: &'static str, description: impl Display) -> Self {
        let mut description = description.to_string();
        description.truncate(description.floor_char_boundary(DESCRIPTION_BYTES_MAX));
        Self { condition, description, reason: None, lacks_setid: false, message_tag: None }
    }

    pub fn coded(condition: &'static str, Code(code, name): Code, cause: impl Display) -> Self {
        Self { reason: Some(code), ..Self::new(condition, format_args!("{code} {name}: {cause}")) }
    }

    pub fn not_offered(what: impl Display) -> Self {
        Self::new(condition::NOT_IMPLEMENTED, format_args!("{what} are not offered"))
    }

    pub fn illegal(cause: impl Display) -> Self {
        Self::new(condition::ILLEGAL_STATE, cause)
    }

    pub fn over_limit(cause: impl Display) -> Self {
        Self::new(condition::RESOURCE_LIMIT_EXCEEDED, cause)
    }

    pub fn too_many(things: &str, share: &Share) -> Self {
        let limit = share.limit;
        Self::over_limit(match share.is_at_own_limit() {
            true => format!("a connection may have at most {} {things}", limit.each),
            false => {
                format!("connections have used up the {} {things} that they share", limit.shared)
            }
        })
    }

    pub fn malformed_message(error: DecodeError) -> Self {
        Self::new(condition::DECODE_ERROR, format_args!("malformed message: {error}"))
    }

    pub fn in_doubt(reason: Reason) -> Self {
        Self::from(reason).and("whatever has not been confirmed is in doubt")
    }

    /// Adds to the description.
    pub fn and(self, detail: impl Display) -> Self {
        let longer = Self::new(self.condition, format_args!("{}: {detail}", self.description));
        Self { description: longer.description, ..self }
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        let condition = match reason.code() {
            2082 | 2085 | 2087 | 2152 | 2184 | 2196 => condition::NOT_FOUND,
            2052 => condition::RESOURCE_DELETED,
            2042 | 2100 => condition::RESOURCE_LOCKED,
            2001 | 2016 | 2043 | 2045 | 2051 | 2092 | 2161 | 2543 => condition::NOT_ALLOWED,
            2030 | 2031 | 2218 => condition::MESSAGE_SIZE_EXCEEDED,
            2024 | 2053 | 2071 | 2192 => condition::RESOURCE_LIMIT_EXCEEDED,
            _ => condition::INTERNAL_ERROR,
        };
        Self { reason: Some(reason.code()), ..Self::new(condition, reason) }
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self { reason: Some(Denial::REASON), ..Self::new(condition::UNAUTHORIZED_ACCESS, denial) }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(reason) => reason.into(),
            Failure::Overtaken => Self::new(
                condition::PRECONDITION_FAILED,
                "another put has meanwhile taken one of its sequence numbers, or made it too old",
            ),
        }
    }
}

/// A peer's text, made short and harmless.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.floor_char_boundary(QUOTED_BYTES_MAX));
        write!(f, "'{}{}'", shown.escape_debug(), if rest.is_empty() { "" } else { "..." })
    }
}
