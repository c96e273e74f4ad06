//! Messages that come back from a consumer.
//!
//! One that keeps coming back is paced. At first it keeps its place, and its next consumer waits
//! for it, so that a passing failure changes no order. Later it rests, and others go by.

use alloc::collections::BTreeMap;
use alloc::rc::Rc;

use highbar_store::layout::LaneId;
use highbar_store::layout::log::RecordKind;
use highbar_store::layout::page::MessageHeader;

use super::object::Object;
use super::{Cause, Handle, Kind, Lease, Qmgr};

/// The pause begins at this failure, and doubles with each.
const FIRST_PAUSED_FAILURE: u32 = 3;
const FIRST_PAUSE_NS: u64 = 10_000_000;
const PAUSE_NS_MAX: u64 = 10_000_000_000;
/// From this failure on a message rests. Before it, the pauses come to 1.27 s in all.
pub(super) const FIRST_RESTING_FAILURE: u32 = 10;
/// Releases run this far behind, so that those released along with a failing message outlast it.
const RELEASES_EXCUSED: u32 = 2;
/// The doctor is told of a message from this failure on.
const FIRST_REPORTED_FAILURE: u32 = 5;
/// On one queue. Past it, a message waits in its place.
const RESTING_MAX: usize = 65_536;

type Place = (LaneId, u64);

#[derive(Clone, Copy, Default)]
struct Setback {
    due_ns: u64,
    failures: u32,
    releases: u32,
    /// How many messages its queue had given up for good, at its last release.
    gets_at_release: Option<u64>,
    is_doubtful: bool,
    losses: u32,
}

/// What a queue remembers of its consumers. None of it is stored.
#[derive(Default)]
pub struct Returns {
    setbacks: BTreeMap<Place, Setback>,
    /// By when each is due. No getter sees them, but nobody has a lease on them.
    resting: BTreeMap<(u64, Place), MessageHeader>,
    /// Halved each second.
    pub recent_offers: u64,
    /// Each idle consumer has a clone.
    line: Rc<()>,
}

/// How a message that has just been leased must be sent.
#[derive(Clone, Copy, Default)]
pub struct Caution {
    pub due_ns: u64,
    /// How often it was out when a consumer was lost, of which it may have been the cause.
    pub losses: u32,
    pub may_have_been_sent: bool,
}

/// An idle consumer's claim to a share of the next messages.
pub struct PlaceInLine(#[allow(dead_code, reason = "it is only counted")] Rc<()>);

/// The messages of a queue that keep failing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Poison {
    pub messages: u64,
    pub failures_max: u32,
}

fn pause_ns(failures: u32) -> u64 {
    let doublings = failures.checked_sub(FIRST_PAUSED_FAILURE);
    doublings.map_or(0, |count| (FIRST_PAUSE_NS << count.min(16)).min(PAUSE_NS_MAX))
}

impl Returns {
    #[inline]
    pub fn forget(&mut self, lane: LaneId, number: u64) {
        self.setbacks.remove(&(lane, number));
    }

    pub fn clear(&mut self) {
        self.setbacks.clear();
    }
}

impl Object {
    /// Whether a consumer may have seen the message without giving it an outcome.
    #[inline]
    pub(super) fn is_doubtful(&self, lane: LaneId, number: u64) -> bool {
        self.lanes.get(&lane).is_some_and(|lane| lane.offers.is_inherited(number))
            || self.returns.setbacks.get(&(lane, number)).is_some_and(|it| it.is_doubtful)
    }

    /// Gives a message its place again.
    pub(super) fn give_back(&mut self, lane: LaneId, number: u64, header: &MessageHeader) {
        self.lanes.entry(lane).and_modify(|lane| lane.release(number));
        self.releases.note(lane, number, header);
        self.getters.wake_in_rotation();
    }

    pub(super) fn end_rests_due_by(&mut self, time_ns: u64) {
        while let Some(rest) = self.returns.resting.first_entry().filter(|it| it.key().0 <= time_ns)
        {
            let ((_, (lane, number)), header) = rest.remove_entry();
            self.counts.resting_messages -= 1;
            self.give_back(lane, number, &header);
        }
    }

    fn setback(&mut self, lease: &Lease) -> &mut Setback {
        self.returns.setbacks.entry((lease.key.lane, lease.number)).or_default()
    }

    fn rest(&mut self, lease: &mut Lease, due_ns: u64) -> bool {
        let has_room = self.returns.resting.len() < RESTING_MAX;
        if has_room {
            lease.locks = false;
            self.counts.leased_messages -= 1;
            self.counts.resting_messages += 1;
            self.returns.resting.insert((due_ns, (lease.key.lane, lease.number)), lease.header);
        }
        has_room
    }
}

impl Qmgr {
    /// `None` if the lease locks nothing, or its queue has gone.
    fn with_queue_of<T>(
        &self,
        lease: &mut Lease,
        change: impl FnOnce(&mut Object, &mut Lease) -> T,
    ) -> Option<T> {
        let catalog = &mut *self.0.catalog.borrow_mut();
        catalog.get_mut(lease.key.queue).filter(|_| lease.locks).map(|queue| change(queue, lease))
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

    pub(super) fn count_backout(&self, lease: &mut Lease) {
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
            self.open_batch().note(RecordKind::Backout, key, number, count);
        }
    }

    /// A consumer hands the message back, and blames nothing. Some do so when their application
    /// has failed, so it is paced if that goes on while the queue stands still.
    pub fn release(&self, mut lease: Lease) {
        let releases = self.with_queue_of(&mut lease, |queue, lease| {
            let gets = Some(queue.counts.gets.messages());
            let setback = queue.setback(lease);
            if core::mem::replace(&mut setback.gets_at_release, gets) == gets {
                setback.releases = setback.releases.saturating_add(1);
                return setback.releases;
            }
            // One that has rested goes on resting, however well the others do.
            if setback.failures >= FIRST_RESTING_FAILURE { setback.releases } else { 0 }
        });
        self.pace(lease, releases.unwrap_or(0).saturating_sub(RELEASES_EXCUSED));
    }

    /// The consumer may have seen the message, and will say no more of it. Nothing is counted
    /// unless the caller goes on to [`Self::back_out`].
    pub fn doubt(&self, lease: &mut Lease, is_lost: bool) {
        self.with_queue_of(lease, |queue, lease| {
            let setback = queue.setback(lease);
            setback.is_doubtful = true;
            setback.losses = setback.losses.saturating_add(is_lost.into());
            queue.lanes.entry(lease.key.lane).and_modify(|lane| {
                lane.offers.doubtful_end = lane.offers.doubtful_end.max(lease.number + 1);
            });
        });
    }

    pub(super) fn pace(&self, mut lease: Lease, failures: u32) {
        let due_ns = self.0.ecbs.now_ns() + pause_ns(failures);
        self.with_queue_of(&mut lease, |queue, lease| {
            if failures >= FIRST_PAUSED_FAILURE {
                let rests = failures >= FIRST_RESTING_FAILURE && queue.rest(lease, due_ns);
                let setback = queue.setback(lease);
                setback.due_ns = if rests { 0 } else { due_ns };
                setback.failures = setback.failures.max(failures);
            }
        });
    }

    #[inline]
    pub fn caution(&self, lease: &Lease) -> Caution {
        let (catalog, Lease { key, number, .. }) = (self.0.catalog.borrow(), lease);
        let Some(queue) = catalog.get(key.queue) else { return Caution::default() };
        let setback = queue.returns.setbacks.get(&(key.lane, *number)).copied().unwrap_or_default();
        let lane = queue.lanes.get(&key.lane);
        let may_have_been_sent = lane.is_some_and(|lane| lane.offers.may_have_sent(*number));
        Caution { due_ns: setback.due_ns, losses: setback.losses, may_have_been_sent }
    }

    pub fn join_line(&self, handle: &Handle) -> Option<PlaceInLine> {
        let catalog = self.0.catalog.borrow();
        Some(PlaceInLine(catalog.get(handle.route.queue)?.returns.line.clone()))
    }

    /// How many messages a consumer that is not in the line may take before those that are have
    /// had their turn. `None` if it may take all.
    pub fn share(&self, handle: &Handle) -> Option<u64> {
        let catalog = self.0.catalog.borrow();
        let queue = catalog.get(handle.route.queue)?;
        let consumers = Some(Rc::strong_count(&queue.returns.line)).filter(|count| *count > 1)?;
        let taken = queue.counts.leased_messages + queue.counts.resting_messages;
        let available = queue.depth().saturating_sub(taken);
        Some(available.div_ceil(consumers as u64)).filter(|share| *share < available)
    }

    pub fn poison(&self, name: &str) -> Poison {
        let catalog = self.0.catalog.borrow();
        let queue = catalog.find(Kind::LocalQueue, name);
        let setbacks = queue.into_iter().flat_map(|queue| queue.returns.setbacks.values());
        let failures = setbacks
            .map(|it| it.failures.max(it.losses))
            .filter(|it| *it >= FIRST_REPORTED_FAILURE);
        failures.fold(Poison::default(), |poison, failures| Poison {
            messages: poison.messages + 1,
            failures_max: poison.failures_max.max(failures),
        })
    }
}
