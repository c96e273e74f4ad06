//! Why an IPL stopped.

use core::fmt;

use highbar_store::{Damage, OpenError, WAY_FORWARD};

/// Nothing stored has been lost by it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RestartError {
    Open(OpenError),
    LogDamage(Damage),
}

impl fmt::Display for RestartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open(error) => error.fmt(f),
            Self::LogDamage(damage) if damage.may_pass() => write!(f, "{damage}. {WAY_FORWARD}"),
            Self::LogDamage(damage) => write!(
                f,
                "{damage}. It is not the end of the log, so confirmed work may be missing; \
                 highbar salvage recovers every undamaged message"
            ),
        }
    }
}

impl<E: Into<OpenError>> From<E> for RestartError {
    fn from(error: E) -> Self {
        Self::Open(error.into())
    }
}

impl core::error::Error for RestartError {}
