//! How a call ends when it does not end well.

use std::fmt::Display;

use highbar_client::amqp::condition;
use highbar_client::{Error, Refusal};

use crate::constants::*;

/// An `Err` may be only a warning, of a call that has done its work.
pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug, PartialEq, Eq)]
pub struct Failure {
    pub completion: i32,
    pub reason: i32,
    /// For the trace. The MQI has nowhere to return it.
    pub cause: String,
}

pub fn failed(reason: i32, cause: impl Display) -> Failure {
    Failure { completion: MQCC_FAILED, reason, cause: cause.to_string() }
}

pub fn warning(reason: i32, cause: impl Display) -> Failure {
    Failure { completion: MQCC_WARNING, ..failed(reason, cause) }
}

pub fn require(holds: bool, reason: i32, cause: impl Display) -> Result {
    holds.then_some(()).or_fail(reason, cause)
}

pub trait OrFail<T> {
    fn or_fail(self, reason: i32, cause: impl Display) -> Result<T>;
}

impl<T> OrFail<T> for Option<T> {
    fn or_fail(self, reason: i32, cause: impl Display) -> Result<T> {
        self.ok_or_else(|| failed(reason, cause))
    }
}

/// Refuses any option outside `offered`, and more than one from any group of `alternatives`.
pub fn check_options(options: i32, offered: i32, alternatives: &[i32]) -> Result {
    let others = options & !alternatives.iter().fold(offered, |all, group| all | group);
    require(others == 0, MQRC_OPTIONS_ERROR, format_args!("option {others:#X} is not offered"))?;
    alternatives.iter().map(|group| options & group).try_for_each(|given| {
        let cause = format_args!("options {given:#X} exclude each other");
        require(given.count_ones() <= 1, MQRC_OPTIONS_ERROR, cause)
    })
}

pub fn reason_of(refusal: &Refusal) -> i32 {
    refusal.reason().map(u32::cast_signed).unwrap_or(match &*refusal.condition {
        condition::UNAUTHORIZED_ACCESS => MQRC_NOT_AUTHORIZED,
        condition::NOT_FOUND => MQRC_UNKNOWN_OBJECT_NAME,
        condition::RESOURCE_LIMIT_EXCEEDED => MQRC_RESOURCE_PROBLEM,
        condition::MESSAGE_SIZE_EXCEEDED => MQRC_MSG_TOO_BIG_FOR_Q_MGR,
        condition::TRANSACTION_ROLLBACK => MQRC_BACKED_OUT,
        condition::NOT_IMPLEMENTED => MQRC_FUNCTION_NOT_SUPPORTED,
        _ => MQRC_UNEXPECTED_ERROR,
    })
}

/// For a connection that was made. `connect` has its own reasons.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let reason = match &error {
            Error::Refused(refusal) => reason_of(refusal),
            Error::RolledBack => MQRC_BACKED_OUT,
            Error::InDoubt(_) => MQRC_CALL_INTERRUPTED,
            Error::Usage(_) => MQRC_UNEXPECTED_ERROR,
            _ => MQRC_CONNECTION_BROKEN,
        };
        failed(reason, error)
    }
}
