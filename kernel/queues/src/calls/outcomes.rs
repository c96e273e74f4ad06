//! What a consumer can say of a message, other than that it is done with it.

use highbar_runtime::ecb::Instant;
use highbar_store::layout::log::RecordKind;

use crate::catalog::Queue;
use crate::catalog::attribute::backout_pause;
use crate::catalog::returns::{FIRST_RESTING_FAILURE, Pause};
use crate::{Cause, Caution, Handle, Lease, PlaceInLine, Poison, Qmgr};

impl Qmgr {
    /// `None` if the lease locks nothing, or its queue has gone.
    fn with_queue_of<T>(
        &self,
        lease: &mut Lease,
        change: impl FnOnce(&mut Queue, &mut Lease) -> T,
    ) -> Option<T> {
        let catalog = &mut *self.0.catalog.borrow_mut();
        catalog.queue_mut(lease.key.queue).filter(|_| lease.locks).map(|queue| change(queue, lease))
    }

    /// An application has failed on the message. It goes back with one more backout against it or,
    /// at BOTHRESH, is moved.
    pub fn back_out(&self, mut lease: Lease) {
        if !lease.locks {
            return;
        }
        self.count_backout(&mut lease);
        if self.is_due_to_move(&lease) {
            return self.divert(lease, Cause::BackoutThreshold);
        }
        let failures = lease.backout_count;
        let least = if self.is_past_threshold(&lease) { FIRST_RESTING_FAILURE } else { 0 };
        self.pace(lease, failures.max(least));
    }

    pub(crate) fn count_backout(&self, lease: &mut Lease) {
        // It is the end of the IPL that backs the work out.
        if self.is_copy() {
            return;
        }
        lease.backout_count = lease.backout_count.saturating_add(1);
        let (key, number, count) = (lease.key, lease.number, lease.backout_count.into());
        if let Some(lane) = self.0.catalog.borrow_mut().lane_mut(key) {
            lane.raise_backout_counts(number..number + 1, count);
        }
        if lease.persistent() && !self.0.store.volume.has_failed() {
            self.0.commits.open_batch().note(RecordKind::Backout, key, number, count);
        }
    }

    /// A consumer hands the message back, and blames nothing. Some do so when their application
    /// has failed, so it is paced if that goes on while the queue stands still.
    pub fn release(&self, mut lease: Lease) {
        let failures = self.with_queue_of(&mut lease, |queue, lease| {
            queue.returns.release(lease.place(), queue.counts.gets.messages())
        });
        self.pace(lease, failures.unwrap_or(0));
    }

    /// The consumer may have seen the message, and will say no more of it. Nothing is counted
    /// unless the caller goes on to [`Self::back_out`].
    pub fn doubt(&self, lease: &mut Lease, is_lost: bool) {
        self.with_queue_of(lease, |queue, lease| {
            queue.returns.doubt(lease.place(), is_lost);
            if let Some(lane) = queue.lanes.get_mut(&lease.key.lane) {
                lane.offers.doubtful_end = lane.offers.doubtful_end.max(lease.number + 1);
            }
        });
    }

    /// Whether it was backed out before the IPL or the takeover, and so may still have been resting.
    #[inline]
    pub(crate) fn may_owe_rest(&self, lease: &Lease) -> bool {
        let owes = |queue: &Queue| {
            let pause = backout_pause(&queue.definition, lease.backout_count);
            !queue.returns.knows(lease.place())
                && pause.is_some_and(|pause| self.0.ecbs.now() < self.0.rests.since.get() + pause)
        };
        lease.backout_count > 0
            && lease.locks
            && self.0.catalog.borrow().queue(lease.key.queue).is_some_and(owes)
    }

    /// How much of its pause had passed is not known, so it has the whole of it again.
    pub(crate) fn rest_again(&self, lease: Lease) {
        let failures = lease.backout_count;
        self.pace_from(self.0.rests.since.get(), lease, failures);
    }

    pub(crate) fn pace(&self, lease: Lease, failures: u32) {
        self.pace_from(self.0.ecbs.now(), lease, failures);
    }

    fn pace_from(&self, start: Instant, mut lease: Lease, failures: u32) {
        self.with_queue_of(&mut lease, |queue, lease| {
            let is_backed_out = failures > 0 && lease.backout_count > 0;
            let set = is_backed_out.then(|| backout_pause(&queue.definition, lease.backout_count));
            let set = set.flatten().map(|pause| Pause { end: start + pause, rests: true });
            let Some(mut pause) = set.or(Pause::usual(failures, start)) else { return };
            pause.rests &= self.0.rests.have_room();
            queue.returns.pace(lease.place(), lease.header, failures, pause);
            if pause.rests {
                self.0.rests.add(pause.end, queue.id, lease.place());
                lease.locks = false;
                queue.counts.leased_messages -= 1;
                queue.counts.resting_messages += 1;
                queue.tell_groups(|groups| groups.note_rest(lease.place()));
            }
        });
    }

    #[inline]
    pub fn caution(&self, lease: &Lease) -> Caution {
        let (catalog, Lease { key, number, .. }) = (self.0.catalog.borrow(), lease);
        let Some(queue) = catalog.queue(key.queue) else { return Caution::default() };
        let lane = queue.lanes.get(&key.lane);
        let may_have_been_sent = lane.is_some_and(|lane| *number < lane.offers.sent_end);
        queue.returns.caution(lease.place(), may_have_been_sent)
    }

    pub fn join_line(&self, handle: &Handle) -> Option<PlaceInLine> {
        Some(self.0.catalog.borrow().shell(handle.route.queue)?.returns.join_line())
    }

    /// How many messages a consumer that is not in the line may take before those that are have
    /// had their turn. `None` if it may take all.
    pub fn share(&self, handle: &Handle) -> Option<u64> {
        let catalog = self.0.catalog.borrow();
        let id = handle.route.queue;
        let consumers =
            1 + Some(catalog.shell(id)?.returns.idle_consumers()).filter(|it| *it > 0)?;
        let depth = Some(catalog.summary(id)?.depth).filter(|depth| *depth > 0)?;
        let counts = catalog.counts(id)?;
        let available = depth.saturating_sub(counts.leased_messages + counts.resting_messages);
        Some(available.div_ceil(consumers)).filter(|share| *share < available)
    }

    pub fn poison(&self, name: &str) -> Poison {
        self.with_queue(name, |queue| queue.returns.poison()).unwrap_or_default()
    }
}
