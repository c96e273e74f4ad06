//! Reading a running queue manager as of one checkpoint, for a backup or a partner's resync.

mod backup;
pub(crate) mod contents;

use alloc::rc::Rc;
use alloc::string::String;
use core::fmt;

pub use backup::back_up;
use highbar_queues::Reason;
use highbar_store::{Damage, OpenError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SnapshotError {
    Busy,
    Refused(Reason),
    Ctka(OpenError),
    Damage(Damage),
    /// Puts come first, so a full volume does not keep freed records for a reader.
    Reclaimed,
    PartOfMessage {
        queue: Rc<str>,
    },
    /// Why whoever takes the backup has not taken a part.
    NotTaken(String),
}

impl fmt::Display for SnapshotError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy => {
                f.write_str("another backup is under way, or a partner is being resynchronized")
            }
            Self::Refused(reason) => write!(f, "{reason}"),
            Self::Ctka(error) => write!(f, "{error}"),
            Self::Damage(it) if it.may_pass() => write!(f, "{it}. Try again once the disk is well"),
            Self::Damage(it) => write!(f, "{it}. Stop the queue manager and run highbar verify"),
            Self::Reclaimed => f.write_str(
                "the volume ran short of space, and took back the records that it was reading",
            ),
            Self::PartOfMessage { queue } => write!(f, "queue {queue} holds part of a message"),
            Self::NotTaken(cause) => f.write_str(cause),
        }
    }
}
