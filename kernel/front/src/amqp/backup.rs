//! The link from `$backup`: the bytes of a backup file, in data messages.
//!
//! An ECB of its own reads the volume, one part ahead of the link.

use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::pin::pin;
use core::task::{Poll, Waker};

use highbar_amqp::{Encode, Section, condition};
use highbar_broker::registry::Call;
use highbar_broker::security::{Authority, Caller, ObjectType};
use highbar_broker::session::Refusal;
use highbar_broker::snapshot::{SnapshotError, back_up};
use highbar_broker::system::System;
use highbar_runtime::ecb::{Class, Ecbs, WaitList, wait_for};

use super::limits::BACKUP_STALL_TIME;

pub const BACKUP_ADDRESS: &str = "$backup";

/// Dropping it ends the backup.
pub struct Backup(Rc<Handover>);

#[derive(Default)]
struct Handover {
    part: RefCell<Option<Vec<u8>>>,
    outcome: RefCell<Option<Result<(), SnapshotError>>>,
    abandoned: Cell<bool>,
    reader: WaitList,
    link: WaitList,
}

impl Backup {
    pub fn start(system: &System, caller: &Caller) -> Result<Self, Refusal> {
        system.security.check(caller, ObjectType::QueueManager, "", Authority::BACKUP)?;
        let handover = Rc::new(Handover::default());
        let (own, user) = (handover.clone(), caller.user.clone());
        let System { ecbs, qmgr, console, registry, .. } = system.clone();
        let work = async move {
            let backup = pin!(back_up(&qmgr, async |bytes| own.offer(bytes, &ecbs).await));
            let outcome = registry.waits().watch(Call::Backup, &user, backup).await;
            match &outcome {
                Ok(messages) => {
                    console.say(id!("HBAR0500I"), format!("a backup has read {messages} messages"));
                }
                Err(cause) => {
                    console.say(id!("HBAR0501W"), format!("a backup has failed: {cause}"))
                }
            }
            own.outcome.replace(Some(outcome.map(drop)));
            own.link.wake_all();
        };
        system.ecbs.create(Class::Background, "BACKUP", work).map_err(Refusal::over_limit)?;
        Ok(Self(handover))
    }

    /// The next message, or `None` after the last.
    pub fn poll_part(&self, waker: &Waker) -> Poll<Result<Option<Vec<u8>>, Refusal>> {
        if let Some(part) = self.0.part.take() {
            self.0.reader.wake_all();
            return Poll::Ready(Ok(Some(part)));
        }
        match &*self.0.outcome.borrow() {
            Some(Ok(())) => Poll::Ready(Ok(None)),
            Some(Err(cause)) => Poll::Ready(Err(Refusal::new(condition::DETACH_FORCED, cause))),
            None => self.0.link.wait(waker),
        }
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        self.0.abandoned.set(true);
        self.0.reader.wake_all();
    }
}

impl Handover {
    /// A backup keeps pool records from being freed, so it does not wait long for its client.
    async fn offer(&self, bytes: &[u8], ecbs: &Ecbs) -> Result<(), SnapshotError> {
        let patience = ecbs.sleep_for(BACKUP_STALL_TIME);
        let room = wait_for(|waker| {
            if self.abandoned.get() {
                return Poll::Ready(Err(SnapshotError::NotTaken("its client has gone".into())));
            }
            if self.part.borrow().is_none() {
                return Poll::Ready(Ok(()));
            }
            self.reader.add(waker);
            patience.poll_elapsed(waker).map(|()| {
                let seconds = BACKUP_STALL_TIME.as_secs();
                Err(SnapshotError::NotTaken(format!("its client took nothing for {seconds} s")))
            })
        });
        room.await?;
        self.part.replace(Some(Section::Data(bytes).to_bytes()));
        self.link.wake_all();
        Ok(())
    }
}
