//! What becomes of an expired message: it is dropped, or diverted to an expiry queue.
//!
//! If neither that queue nor the dead-letter queue takes one, its own queue is **stuck** for a
//! while. Its expired messages then stay where they are, and getters pass over them.

use alloc::format;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_runtime::ecb::Instant;
use highbar_store::layout::ObjectId;

use super::divert::RETRY_PAUSE;
use super::route::Route;
use crate::catalog::Catalog;
use crate::catalog::attribute::EXPIRYQ;
use crate::{Cause, Handle, Lease, OpenOptions, Qmgr, Reason};

#[derive(Clone, Copy)]
pub struct Refusal {
    reason: Reason,
    /// [`Instant::PAST`] if the dead-letter queue took the message.
    stuck_until: Instant,
}

/// An expiry queue that has lately refused a message.
pub struct ExpiryTrouble {
    pub queue: Rc<str>,
    pub expiry_queue: String,
    pub reason: Reason,
    /// The dead-letter queue did not take it either.
    pub is_stuck: bool,
}

impl Qmgr {
    /// `None` if it leads back to the queue, where the message would be delivered after all.
    pub(crate) fn expiry_queue<'a>(&self, catalog: &'a Catalog, id: ObjectId) -> Option<&'a str> {
        let own = catalog.queue(id)?.definition.text(EXPIRYQ);
        let name = own.or_else(|| catalog.qmgr().definition.text(EXPIRYQ))?;
        let route = Route::resolve(catalog, &self.ctka().qmname, name, OpenOptions::OUTPUT);
        (!route.is_ok_and(|route| route.queue == id)).then_some(name)
    }

    pub(crate) fn keeps_expired(&self, queue: ObjectId) -> bool {
        self.expiry_queue(&self.0.catalog.borrow(), queue).is_some()
    }

    pub(crate) fn is_expiry_stuck(&self, queue: ObjectId) -> bool {
        self.is_expiry_held(queue) && self.keeps_expired(queue)
    }

    /// The same, but for a change of EXPIRYQ. The caller may have the catalog.
    pub(crate) fn is_expiry_held(&self, queue: ObjectId) -> bool {
        let refusal = self.0.expiry_refusals.of(queue);
        refusal.is_some_and(|refusal| self.0.ecbs.now() < refusal.stuck_until)
    }

    /// A lease that locks nothing must have been offered in this turn, or another may have it.
    pub fn expire(&self, mut lease: Lease) {
        let is_kept = self.keeps_expired(lease.key.queue);
        if let Some(queue) = self.0.catalog.borrow_mut().queue_mut(lease.key.queue) {
            let locks = !core::mem::replace(&mut lease.locks, true);
            (lease.backout_count, _) = queue.offer(lease.place(), locks);
        }
        if is_kept {
            self.divert(lease, Cause::Expired);
        } else {
            self.discard_expired(lease);
        }
    }

    /// Whatever its queue's EXPIRYQ is. The lease must lock it.
    pub fn discard_expired(&self, lease: Lease) {
        if let Some(queue) = self.0.catalog.borrow_mut().queue_mut(lease.key.queue) {
            queue.counts.expired_messages += 1;
        }
        self.discard(lease, false, || self.0.commits.open_batch());
    }

    /// For the message that a get has just come to.
    pub(crate) fn expire_or_pass_over(&self, handle: &Handle, mut lease: Lease) {
        if !self.is_expiry_stuck(lease.key.queue) {
            return self.expire(lease);
        }
        handle.decline(&lease);
        // No other getter has seen the lease. Were they told, they would pass it to and fro.
        if core::mem::take(&mut lease.locks)
            && let Some(queue) = self.0.catalog.borrow_mut().queue_mut(lease.key.queue)
        {
            queue.counts.leased_messages -= 1;
            let lane = queue.lanes.get_mut(&lease.key.lane);
            lane.expect("lanes last as long as their queue").release(lease.number);
            // Its group goes on without it.
            queue.tell_groups(|groups| groups.note_removal(lease.place(), &lease.header));
        }
    }

    /// For a handle that is to put an expired message which cannot be marked as a dead letter. With
    /// CAPEXPRY it could go from one expiry queue to another for ever, so there it does not expire.
    pub fn spare_unmarked(&self, target: &mut Handle) {
        target.ignores_cap = self.keeps_expired(target.route.queue);
    }

    /// The expiry queue has not taken this message.
    pub fn note_expiry_refusal(&self, lease: &Lease, reason: Reason) {
        let (catalog, id) = (self.0.catalog.borrow(), lease.key.queue);
        let refusal = Refusal { reason, stuck_until: Instant::PAST };
        if self.0.expiry_refusals.note(id, refusal, self.0.ecbs.now())
            && let Some((queue, target)) = catalog.queue(id).zip(self.expiry_queue(&catalog, id))
        {
            let name = &queue.name;
            let text = format!("{target} does not take the expired messages of {name}: {reason}");
            self.0.console.say_of_queue(id!("HBAR0440W"), name, text);
        }
    }

    /// No other queue has taken it either.
    pub(crate) fn note_expiry_stuck(&self, queue: ObjectId) {
        let (refusals, now) = (&self.0.expiry_refusals, self.0.ecbs.now());
        // If no queue has refused it, it could not be read.
        let reason = refusals.of(queue).map_or(Reason::ObjectDamaged, |refusal| refusal.reason);
        refusals.note(queue, Refusal { reason, stuck_until: now + RETRY_PAUSE }, now);
    }

    pub fn expiry_troubles(&self) -> Vec<ExpiryTrouble> {
        let (catalog, refusals) = (self.0.catalog.borrow(), self.0.expiry_refusals.all());
        let troubles = refusals.iter().filter_map(|(id, refusal)| {
            Some(ExpiryTrouble {
                queue: catalog.queue(*id)?.name.clone(),
                expiry_queue: self.expiry_queue(&catalog, *id)?.into(),
                reason: refusal.reason,
                is_stuck: refusal.stuck_until != Instant::PAST,
            })
        });
        troubles.collect()
    }
}
