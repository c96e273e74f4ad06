//! Errors as clients are told them.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use core::fmt::{self, Display};

use highbar_amqp::{DecodeError, Encode, Error, Reader, Symbol, Value, condition};
use highbar_queues::Reason;

use super::quota::Share;

/// With this much, any frame that carries an error fits the smallest frame size.
const DESCRIPTION_BYTES_MAX: usize = 360;
/// The standard's limit on a delivery tag.
pub const TAG_BYTES_MAX: usize = 32;
const QUOTED_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    condition: &'static str,
    description: String,
    /// An encoded map.
    info: Option<Box<[u8]>>,
}

impl Refusal {
    pub fn new(condition: &'static str, description: impl Display) -> Self {
        let mut description = description.to_string();
        description.truncate(description.floor_char_boundary(DESCRIPTION_BYTES_MAX));
        Self { condition, description, info: None }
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
        let limit = share.limit();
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

    /// Adds to the description.
    pub fn and(self, detail: impl Display) -> Self {
        Self::new(self.condition, format_args!("{}: {detail}", self.description))
    }

    /// Names the message that it is about, as a relay must.
    pub fn about(mut self, tag: &[u8]) -> Self {
        let tag = Value::Binary(&tag[..tag.len().min(TAG_BYTES_MAX)]);
        let info = [(Symbol("delivery-tag"), tag)].to_bytes();
        let room = DESCRIPTION_BYTES_MAX - info.len();
        self.description.truncate(self.description.floor_char_boundary(room));
        Self { info: Some(info.into()), ..self }
    }

    pub fn is(&self, condition: &str) -> bool {
        self.condition == condition
    }

    pub fn error(&self) -> Error<'_> {
        let info = self.info.as_ref().and_then(|info| Reader::new(info).read().ok());
        Error { info, ..Error::new(self.condition, &self.description) }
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
        Self::new(condition, reason)
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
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
