//! A queue's memory limit, and what a put meets at that limit or at the disk's ceiling.
//!
//! BLOCK never makes a call wait: that would hold up the gets on the same connection, which may be
//! the very ones that make room. The channel withholds the producer's credit instead.

use alloc::format;
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::WaitList;
use highbar_store::ctka::Size;
use highbar_store::ctka::controls::{FullPolicy, QUEUE_BYTES_LEAST};
use highbar_store::layout::RECORD_BYTES;

use crate::catalog::{Object, Queue};
use crate::{Handle, OpenOptions, Qmgr, Reason, Wait};

/// The most credit that a producer has where BLOCK applies, and so how far it can overshoot.
const BLOCKING_CREDIT_MAX: u32 = 100;

#[derive(Default)]
pub struct Quotas {
    held_producers: WaitList,
}

/// A queue's limit, and how much of it the committed messages take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub bytes_max: u64,
    pub policy: FullPolicy,
    pub held_bytes: u64,
}

impl Qmgr {
    fn quota_of(&self, queue: &Queue) -> Option<Quota> {
        let (bytes_max, policy) = queue.limit(&self.ctka().controls)?;
        Some(Quota { bytes_max, policy, held_bytes: queue.body_bytes() })
    }

    pub fn quota(&self, name: &str) -> Option<Quota> {
        self.with_queue(name, |queue| self.quota_of(queue))?
    }

    /// How much of MQM the queue may keep, if its policy is PAGE.
    pub(crate) fn paging_entries_max(&self, queue: &Queue) -> Option<usize> {
        let quota = self.quota_of(queue).filter(|quota| quota.policy == FullPolicy::Page)?;
        Some(quota.bytes_max.max(QUEUE_BYTES_LEAST) as usize / RECORD_BYTES)
    }

    /// For an application's put.
    pub(crate) fn poll_quotas(
        &self,
        handle: &Handle,
        body_bytes: usize,
        waker: &Waker,
    ) -> Poll<Result<(), Reason>> {
        if handle.options.contains(OpenOptions::PRIVATE) {
            return Poll::Ready(Ok(()));
        }
        if let Err(reason) = ready!(self.poll_ceiling(waker))
            && !self.ctka().controls.disk_blocks
        {
            return Poll::Ready(Err(reason));
        }
        let catalog = &mut *self.0.catalog.borrow_mut();
        let queue = catalog.queue_mut(handle.route.queue).ok_or(Reason::QueueDeleted)?;
        let Some(quota) = self.quota_of(queue) else { return Poll::Ready(Ok(())) };
        let puts = queue.counts.uncommitted_puts.saturating_sub(self.moves_under_way(queue.id));
        let bytes = queue.intake.bytes_of(puts);
        if quota.policy == FullPolicy::Fail && quota.held_bytes + bytes >= quota.bytes_max {
            return Poll::Ready(Err(Reason::QueueMemoryFull));
        }
        queue.intake.admit(puts, body_bytes as u64);
        self.review_weight(queue);
        // What is filed can be dropped at once. For the rest, the producer waits for the disk.
        if self.paging_entries_max(queue).is_some_and(|most| queue.unfiled_entries() > most) {
            return self.because(Wait::Paging, self.0.admission.wait_for_memory(waker));
        }
        Poll::Ready(Ok(()))
    }

    /// How many puts a producer may have credit for. At 0, `waker` is woken when to ask again.
    /// A relay's next message may be for any queue; `queue` is where its last one went.
    pub fn credit_allowed(&self, queue: Option<&Handle>, is_relay: bool, waker: &Waker) -> u32 {
        let catalog = self.catalog();
        let disk_blocks = self.ctka().controls.disk_blocks && self.has_disk_ceiling();
        let blocks = |it: &&Object| {
            it.limit(&self.ctka().controls).is_some_and(|(_, policy)| policy == FullPolicy::Block)
        };
        let object = queue.and_then(|handle| catalog.object(handle.route.queue)).filter(blocks);
        let queue = object.and_then(|object| catalog.queue(object.id));
        let limited = queue.and_then(|it| Some((it, self.quota_of(it)?)));
        let credit = match limited {
            _ if disk_blocks && self.is_at_disk_ceiling() => 0,
            Some((queue, quota)) => credit_within(queue, quota),
            None if disk_blocks || is_relay && catalog.lookups.blocking > 0 => BLOCKING_CREDIT_MAX,
            None => u32::MAX,
        };
        if credit == 0 {
            self.0.quotas.held_producers.add(waker);
            let is_disk = disk_blocks && self.is_at_disk_ceiling();
            self.note_wait(if is_disk { Wait::DiskCeiling } else { Wait::QueueLimit });
        }
        credit
    }

    /// Call when messages have gone, or a definition has changed.
    pub(crate) fn wake_held_producers(&self) {
        self.0.quotas.held_producers.wake_all();
    }

    /// At each tick of the monitor.
    pub(crate) fn review_quotas(&self) {
        self.review_ceiling();
        self.0.catalog.borrow_mut().queues_mut().for_each(|queue| self.review_quota(queue));
    }

    pub(crate) fn review_quota(&self, queue: &mut Queue) {
        self.review_weight(queue);
        let quota = self.quota_of(queue).filter(|quota| quota.policy != FullPolicy::Page);
        let is_reported = queue.intake.is_reported_full;
        let name = &queue.name;
        match quota {
            Some(quota) if !is_reported && quota.held_bytes >= quota.bytes_max => {
                let fate = if quota.policy == FullPolicy::Block { "held" } else { "refused" };
                let limit = Size(quota.bytes_max);
                let text = format!("queue {name} has reached its {limit}: puts are {fate}");
                self.0.console.say_of_queue(id!("HBAR0138W"), name, text);
            }
            _ if is_reported && quota.is_none_or(|it| it.held_bytes < it.bytes_max / 2) => {
                let text = format!("queue {name} has room again");
                self.0.console.say_of_queue(id!("HBAR0139I"), name, text);
            }
            _ => return,
        }
        queue.intake.is_reported_full = !is_reported;
    }
}

/// Puts in a unit of work are left out: one that is longer than the limit could never end.
fn credit_within(queue: &Queue, quota: Quota) -> u32 {
    let being_logged = queue.lanes.values().map(|lane| lane.next_number - lane.end()).sum();
    let room =
        quota.bytes_max.saturating_sub(quota.held_bytes + queue.intake.bytes_of(being_logged));
    let messages = match queue.intake.bytes_of(1) {
        0 => room.min(1),
        each => room.div_ceil(each),
    };
    messages.min(BLOCKING_CREDIT_MAX.into()) as u32
}
