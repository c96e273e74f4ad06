//! When a limit is near enough to be a finding.

use alloc::string::String;

use super::{Finding, FindingKind, Severity};

const NEARLY_PERCENT: u64 = 80;

/// Its count is the percentage in use.
pub fn of_limit(used: u64, most: u64, (text, advice): (String, String)) -> Finding {
    let percent = (used * 100).checked_div(most).unwrap_or(100);
    let severity = if used >= most { Severity::Critical } else { Severity::Warning };
    Finding { severity, ..Finding::new(FindingKind::Limit, percent, text, advice) }
}

pub fn is_near(used: u64, most: u64) -> bool {
    (used * 100).checked_div(most) >= Some(NEARLY_PERCENT)
}

pub fn if_nearly(
    used: u64,
    most: u64,
    words: impl FnOnce() -> (String, String),
) -> Option<Finding> {
    is_near(used, most).then(|| of_limit(used, most, words()))
}
