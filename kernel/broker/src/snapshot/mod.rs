//! Reading a running queue manager as of one checkpoint, for a backup or a partner's resync.

mod backup;
pub(crate) mod contents;

use alloc::rc::Rc;
use alloc::string::String;

pub use backup::back_up;
use highbar_queues::Reason;
use highbar_store::{Damage, OpenError};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SnapshotError {
    #[error("another backup is under way, or a partner is being resynchronized")]
    Busy,
    #[error("{0}")]
    Refused(Reason),
    #[error("{0}")]
    Ctka(OpenError),
    #[error("{0}. {advice}", advice = advice(.0))]
    Damage(Damage),
    /// Puts come first, so a full volume does not keep freed records for a reader.
    #[error("the volume ran short of space, and took back the records that it was reading")]
    Reclaimed,
    #[error("queue {queue} holds part of a message")]
    PartOfMessage { queue: Rc<str> },
    /// Why whoever takes the backup has not taken a part.
    #[error("{0}")]
    NotTaken(String),
}

fn advice(damage: &Damage) -> &'static str {
    match damage.may_pass() {
        true => "Try again once the disk is well",
        false => "Stop the queue manager and run highbar verify",
    }
}
