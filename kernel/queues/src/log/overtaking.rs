//! Short puts that are logged while a backlog's runs are on their way to the pool.
//!
//! The log is idle then, so a put to another queue need not wait for megabytes to be flushed. Its
//! batch takes a ticket just below the backlog's, and tickets still complete in order.

use alloc::vec::Vec;
use core::cell::{Cell, RefCell, RefMut};

use highbar_runtime::ecb::{WaitList, join};
use highbar_store::Fault;
use highbar_store::layout::{ObjectId, PAYLOAD_BYTES};

use super::batch::{Batch, Contents};
use crate::{Qmgr, Ticket};

/// From one ordinary batch's ticket to the next. Those between are for overtaking batches.
pub const TICKET_STEP: u64 = 1 << 12;
const BATCH_BYTES_MAX: usize = 16 * PAYLOAD_BYTES;

#[derive(Default)]
pub struct Overtaking {
    /// The ticket of the batch that is being filed, and the last one given out below it.
    tickets: Cell<Option<(Ticket, Ticket)>>,
    batch: RefCell<Option<Batch>>,
    /// Nothing overtakes a CLEAR: salvage takes the stamps logged before one to be older than it.
    last_clear: Cell<Ticket>,
    writer: WaitList,
}

impl Overtaking {
    pub fn open_before(&self, filing: Ticket) {
        self.tickets.set(Some((filing, Ticket(filing.0 - TICKET_STEP))));
    }

    pub fn note_clear(&self, ticket: Ticket) {
        self.last_clear.set(ticket);
    }

    pub fn batch(&self) -> RefMut<'_, Batch> {
        RefMut::map(self.batch.borrow_mut(), |batch| {
            batch.get_or_insert_with(|| {
                let (filing, Ticket(last)) = self.tickets.get().expect("it may overtake");
                let ticket = Ticket(last + 1);
                self.tickets.set(Some((filing, ticket)));
                self.writer.wake_all();
                Batch { contents: Contents::SINGLE_CALLS, ticket, ..Batch::default() }
            })
        })
    }
}

impl Qmgr {
    /// Nothing that the put must follow may be in a later batch: neither the caller's own work,
    /// whose last ticket is `after`, nor any put to the same queue.
    pub(crate) fn may_overtake(&self, queue: ObjectId, bytes: usize, after: Ticket) -> bool {
        let overtaking = &self.0.overtaking;
        overtaking.tickets.get().is_some_and(|(filing, last)| {
            let held_bytes = overtaking.batch.borrow().as_ref().map_or(0, Batch::bytes);
            let catalog = self.0.catalog.borrow();
            after.max(overtaking.last_clear.get()) < filing
                && last.0 + 1 < filing.0
                && held_bytes + bytes <= BATCH_BYTES_MAX
                && catalog.queue(queue).is_some_and(|queue| queue.counts.uncommitted_puts == 0)
        })
    }

    /// Logs overtaking batches until `filing` has ended and none is left.
    pub(crate) async fn let_puts_overtake<T>(
        &self,
        filing: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let overtaking = &self.0.overtaking;
        let filing = async {
            let outcome = filing.await;
            overtaking.tickets.set(None);
            outcome
        };
        let next = || match overtaking.batch.take() {
            None if overtaking.tickets.get().is_some() => None,
            batch => Some(batch),
        };
        let logging = async {
            while let Some(batch) = overtaking.writer.until(next).await {
                self.log_batch(batch, Vec::new()).await?;
            }
            Ok(())
        };
        let (filed, logged) = join(filing, logging).await;
        logged.and(filed)
    }
}
