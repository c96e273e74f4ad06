//! Why a call cannot go on yet.
//!
//! Whatever makes a call wait notes its cause, and whoever made the call takes the note before it
//! calls anything else. So the cause need not be carried through every `Poll` between them.

use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;

use crate::Qmgr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    /// For a batch to be committed. [`Qmgr::root_cause`] tells it from the next four.
    Log,
    LogSpace,
    /// For a standby to flush the batch.
    Partner,
    /// For a partner that is catching up to read the log.
    CatchUp,
    Handover,
    Checkpoint,
    Pool,
    /// For sparse runs to be compacted, on a full volume.
    Compaction,
    Memory,
    Swbs,
    Spill,
    Unsweep,
    /// For other queues to be put to sleep, so that this one may wake.
    Sleep,
    /// For messages to be moved to backout, dead-letter or expiry queues.
    Moves,
    /// For another's change to a definition.
    Command,
    /// A queue is at its memory limit, with the policy PAGE or BLOCK.
    Paging,
    QueueLimit,
    DiskCeiling,
    /// The connection, or all together, may hold no more deliveries.
    Unsettled,
    SharedUnsettled,
    Buffers,
    /// The client takes no more of what it is sent.
    Client,
    Search,
    /// A message that was out when a consumer was lost must be sent alone.
    Suspect,
    /// For the single active consumer before it to have settled all.
    Predecessor,
    ActiveConsumer,
    Priority,
    Group,
    /// For the pause after a message has failed.
    Backout,
    Login,
    Listener,
}

impl Wait {
    /// Whether the call only waits its turn among consumers, as it may for ever.
    pub fn is_turn(self) -> bool {
        matches!(self, Self::ActiveConsumer | Self::Priority | Self::Group | Self::Backout)
    }
}

impl Qmgr {
    #[inline]
    pub fn note_wait(&self, cause: Wait) {
        self.0.last_wait.set(Some(cause));
    }

    /// The last cause that was noted. It may be another caller's, unless it was taken before the
    /// call too.
    #[inline]
    pub fn take_wait(&self) -> Option<Wait> {
        self.0.last_wait.take()
    }

    /// Notes the cause if the call is pending.
    #[inline]
    pub fn because<T>(&self, cause: Wait, poll: Poll<T>) -> Poll<T> {
        if poll.is_pending() {
            self.note_wait(cause);
        }
        poll
    }

    pub async fn awaiting<T>(&self, cause: Wait, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| self.because(cause, work.as_mut().poll(context))).await
    }

    /// Whoever waits for the log is not woken when the log itself comes to wait for something else.
    pub fn root_cause(&self, cause: Wait) -> Wait {
        match cause {
            Wait::Log if self.0.commits.waits_for_log_space() => Wait::LogSpace,
            Wait::Log => self.0.shipping.wait.get().unwrap_or(cause),
            _ => cause,
        }
    }
}
