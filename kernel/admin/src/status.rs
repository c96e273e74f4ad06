//! The states that programs act on, and the words by which displays show them.

use highbar_broker::replica::{DrRole, HaRole, HaStatus, State};
use highbar_broker::system::System;
use highbar_queues::VolumeState;

pub trait Keyword: Copy + PartialEq + 'static {
    const WORDS: &[(Self, &str)];

    fn keyword(self) -> &'static str {
        Self::WORDS.iter().find(|(value, _)| *value == self).expect("each has a word").1
    }

    fn named(keyword: &str) -> Option<Self> {
        Self::WORDS.iter().find(|(_, word)| *word == keyword).map(|(value, _)| *value)
    }
}

/// Declares an enum with the word for each variant.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($variant),* }

        impl $crate::status::Keyword for $name {
            const WORDS: &[(Self, &str)] = &[$((Self::$variant, $word)),*];
        }
    };
}
pub(crate) use keywords;

keywords! {
    /// The STATUS of DISPLAY QMSTATUS.
    Condition {
        Running = "RUNNING",
        Quiescing = "QUIESCING",
        Standby = "STANDBY",
        Hung = "HUNG",
        Failed = "FAILED",
    }
}

impl Condition {
    pub fn of(system: &System) -> Self {
        let status = system.qmgr.status();
        match status.volume {
            VolumeState::Failed(_) => Self::Failed,
            VolumeState::Hung { .. } => Self::Hung,
            VolumeState::Running if !system.replica.is_serving() => Self::Standby,
            VolumeState::Running if status.serving => Self::Running,
            VolumeState::Running => Self::Quiescing,
        }
    }
}

keywords! {
    /// HASTATUS and DRSTATUS, in the MQ Appliance's words.
    CopyStatus {
        Normal = "Normal",
        Synchronizing = "Synchronization in progress",
        Partitioned = "Partitioned",
        Unavailable = "Remote unavailable",
        Suspending = "Suspending",
        Suspended = "Suspended",
        RemoteSuspended = "Remote suspended",
        Inactive = "Inactive",
    }
}

impl CopyStatus {
    pub(crate) fn of(state: &State) -> Self {
        match state {
            State::Normal => Self::Normal,
            State::Synchronizing(_) => Self::Synchronizing,
            State::Unavailable => Self::Unavailable,
            State::Inactive => Self::Inactive,
            State::Partitioned(_) => Self::Partitioned,
        }
    }

    /// Nothing hides a split.
    pub(crate) fn of_pair(ha: &HaStatus) -> Self {
        match Self::of(&ha.replication.state) {
            Self::Partitioned => Self::Partitioned,
            _ if ha.is_suspended && ha.is_waiting => Self::Suspended,
            _ if ha.is_suspended => Self::Suspending,
            _ if ha.partner_is_suspended && ha.partner_role.is_some() => Self::RemoteSuspended,
            other => other,
        }
    }
}

impl Keyword for HaRole {
    const WORDS: &[(Self, &str)] = &[(Self::Active, "Primary"), (Self::Standby, "Secondary")];
}

impl Keyword for DrRole {
    const WORDS: &[(Self, &str)] = &[(Self::Primary, "Primary"), (Self::Secondary, "Secondary")];
}
