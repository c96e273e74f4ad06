//! What verify found.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_store::Damage;

/// Past this many, findings are counted but not kept.
const FINDINGS_KEPT_MAX: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// What neither a clean stop nor a power cut can leave.
    pub findings: Vec<Finding>,
    pub findings_left_out: u64,
    /// What a power cut can leave, and the next IPL puts right.
    pub remnants: Vec<Remnant>,
    /// Local queues in order of name, as an IPL would find them.
    pub queues: Vec<QueueSummary>,
    /// Those that the root owns, the log's among them.
    pub pool_records: u64,
    /// What an IPL would replay.
    pub log_blocks: u64,
}

impl Report {
    pub fn is_whole(&self) -> bool {
        self.findings.is_empty()
    }

    pub(super) fn add(&mut self, finding: Finding) {
        if self.findings.len() < FINDINGS_KEPT_MAX {
            self.findings.push(finding);
        } else {
            self.findings_left_out += 1;
        }
    }

    pub(super) fn contradiction(&mut self, text: String) {
        self.add(Finding::Contradiction(text));
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Finding {
    /// One of two copies. The other is whole, so nothing is lost.
    #[error("{0}; its other copy is whole")]
    BadCopy(Damage),
    /// A record of which no whole copy is left.
    #[error("{0}; there is no whole copy")]
    Lost(Damage),
    /// Part of an ID index, which is derived from the messages.
    #[error("{0}; the ID index is built again when it is needed")]
    BadIds(Damage),
    /// Records that are each whole, and disagree.
    #[error("{0}")]
    Contradiction(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Remnant {
    /// One copy of the root or of CTKA has a wrong checksum. Decay looks the same.
    #[error("record {record} is torn; its copy is whole")]
    TornCopy { record: u64 },
    /// One copy of the root or of CTKA is a generation behind.
    #[error("record {record} is older than its copy")]
    OlderCopy { record: u64 },
    /// The log ends in part of a batch. Damage to the very last batch looks the same.
    #[error("the log ends in an unfinished batch, from block {position}")]
    TornTail { position: u64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueSummary {
    pub name: String,
    /// Persistent messages, damaged ones included.
    pub depth: u64,
    /// At most this many of them cannot be delivered.
    pub damaged_messages: u64,
}
