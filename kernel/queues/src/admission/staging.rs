//! MQM for what is not committed yet: messages that arrive in parts, and units of work.
//!
//! Only their owners can free these entries, so they share a fixed part of MQM. One at a time may
//! go beyond it, up to the limit on a unit, so that two large ones cannot block each other.

use core::cell::Cell;
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::{Duration, Instant, WaitList};
use highbar_store::memory::Chain;

use crate::{Qmgr, Reason};

const STAGING_WAIT_MAX: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Staging {
    shared_entries: Cell<usize>,
    overdraft_taken: Cell<bool>,
    waiting: WaitList,
}

impl Staging {
    /// So that those who have waited too long find out.
    pub fn wake_waiters(&self) {
        self.waiting.wake_all();
    }
}

/// Bytes in MQM, freed when this is dropped.
#[derive(Default)]
pub struct Staged {
    pub(crate) chain: Chain,
    account: Option<Account>,
    waiting_since: Option<Instant>,
}

/// What a [`Staged`] is charged with.
struct Account {
    qmgr: Qmgr,
    shared_entries: usize,
    has_overdraft: bool,
}

impl Drop for Account {
    fn drop(&mut self) {
        let staging = &self.qmgr.0.staging;
        staging.shared_entries.update(|entries| entries - self.shared_entries);
        staging.overdraft_taken.update(|taken| taken && !self.has_overdraft);
        staging.waiting.wake_all();
        self.qmgr.review_memory();
    }
}

impl Staged {
    pub fn len(&self) -> usize {
        self.chain.len()
    }

    pub fn is_empty(&self) -> bool {
        self.chain.is_empty()
    }

    /// Takes over the charge for bytes that have been moved here from `other`.
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        let Some(mut theirs) = other.account.take() else { return };
        let Some(ours) = &mut self.account else {
            self.account = Some(theirs);
            return;
        };
        ours.has_overdraft |= core::mem::take(&mut theirs.has_overdraft);
        ours.shared_entries += core::mem::take(&mut theirs.shared_entries);
        if ours.has_overdraft {
            theirs.shared_entries = core::mem::take(&mut ours.shared_entries);
        }
    }
}

impl Qmgr {
    /// Adds the next part of a message.
    pub fn stage(
        &self,
        staged: &mut Staged,
        bytes: &[u8],
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        self.check_volume()?;
        if staged.len() + bytes.len() > self.message_bytes_max() as usize {
            return Poll::Ready(Err(Reason::MessageTooBigForQmgr));
        }
        let entries = staged.chain.frames_to_grow(bytes.len());
        ready!(self.poll_staging(staged, entries, waker))?;
        staged.chain.append(bytes, || self.0.mqm.take());
        Poll::Ready(Ok(()))
    }

    /// Once this is `Ok`, `staged` has been charged with `entries` and must take them at once.
    pub(crate) fn poll_staging(
        &self,
        staged: &mut Staged,
        entries: usize,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        if entries == 0 {
            return Poll::Ready(Ok(()));
        }
        let staging = &self.0.staging;
        let new_account =
            || Account { qmgr: self.clone(), shared_entries: 0, has_overdraft: false };
        let account = staged.account.get_or_insert_with(new_account);
        let fits = staging.shared_entries.get() + entries <= self.0.limits.staging_entries;
        if !account.has_overdraft && !fits {
            if staging.overdraft_taken.replace(true) {
                let now = self.0.ecbs.now();
                if now - *staged.waiting_since.get_or_insert(now) > STAGING_WAIT_MAX {
                    staged.waiting_since = None;
                    return Poll::Ready(Err(Reason::StorageNotAvailable));
                }
                return staging.waiting.wait(waker);
            }
            account.has_overdraft = true;
            let returned = core::mem::take(&mut account.shared_entries);
            staging.shared_entries.update(|shared| shared - returned);
            staging.waiting.wake_all();
        }
        staged.waiting_since = None;
        ready!(self.poll_memory_for_put(entries, waker));
        if !account.has_overdraft {
            account.shared_entries += entries;
            staging.shared_entries.update(|shared| shared + entries);
        }
        Poll::Ready(Ok(()))
    }
}
