//! The ECB that finds the expired messages for which no getter comes, wherever they lie.
//!
//! The lanes that are due take turns, a run at a time. `lane/expiry.rs` says how a pass finds those
//! runs. A swept one is read by itself and dropped again, so getters keep their pages.

use alloc::vec::Vec;
use core::ops::Range;
use core::task::{Poll, Waker, ready};

use highbar_runtime::ecb::{Duration, WallTime, defer, wait_for};
use highbar_store::layout::LaneKey;
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::{Fault, Patience, Tree};

use crate::lane::{Expired, Lane};
use crate::{Lease, Qmgr};

const INTERVAL: Duration = Duration::from_secs(1);
/// After each full run that is read, which leaves the disk to others: at most 128 MB/s.
const READ_PAUSE: Duration = Duration::from_millis(2);
/// For what the disk fails to read.
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// The removals from so many runs share a wait for the log.
const VISITS_UNRECORDED_MAX: usize = 64;

/// Where a pass goes next.
enum Lead {
    /// To the messages that start in one run.
    Run(Range<u64>),
    /// Further through the index.
    Onward,
    Swbs,
}

/// The earliest expiry that is left in a run, once its removals are logged.
struct Visited {
    key: LaneKey,
    numbers: Range<u64>,
    earliest: WallTime,
}

impl Qmgr {
    /// The expiry ECB.
    pub(crate) async fn drop_expired(&self) -> Result<(), Fault> {
        let (ecbs, mut visits, mut unpaced_pages) = (&self.0.ecbs, Vec::new(), 0);
        let mut next_look = ecbs.now() + INTERVAL;
        loop {
            ecbs.sleep_until(next_look).await;
            next_look = ecbs.now() + INTERVAL;
            let has_more = self.may_expire() && self.wake_expiring_queues();
            let mut lanes = self.lanes_due_to_expire();
            while !lanes.is_empty() && ecbs.now() < next_look {
                for key in core::mem::take(&mut lanes) {
                    let advanced = self.advance_pass(key, &mut visits, &mut unpaced_pages).await;
                    lanes.extend(advanced.map(|()| key));
                    if visits.len() >= VISITS_UNRECORDED_MAX {
                        self.record_visits(&mut visits).await;
                    }
                    defer().await;
                }
            }
            self.record_visits(&mut visits).await;
            if has_more {
                next_look = ecbs.now() + READ_PAUSE;
            }
        }
    }

    fn lanes_due_to_expire(&self) -> Vec<LaneKey> {
        let (catalog, now) = (self.0.catalog.borrow(), self.0.ecbs.wall());
        let lanes = self.may_expire().then(|| catalog.lanes()).into_iter().flatten();
        lanes.filter(|lane| lane.next_expiry() <= now).map(|lane| lane.key()).collect()
    }

    fn may_expire(&self) -> bool {
        self.check_serving().is_ok() && !self.is_copy()
    }

    /// `None` if the lane has gone, or its pass must wait.
    fn in_pass<T>(&self, key: LaneKey, act: impl FnOnce(&mut Lane, WallTime) -> T) -> Option<T> {
        if !self.may_expire() || self.is_expiry_stuck(key.queue) {
            return None;
        }
        Some(act(self.0.catalog.borrow_mut().lane_mut(key)?, self.0.ecbs.wall()))
    }

    /// It stops well short of the limits at which gets would wait.
    fn poll_expiry_room(&self, waker: &Waker) -> Poll<()> {
        ready!(self.0.commits.poll_room_for_puts(waker));
        ready!(self.poll_spare_removal_room(waker));
        self.0.diversions.poll_spare_room(waker)
    }

    /// `None` if the pass goes no further for now.
    async fn advance_pass(
        &self,
        key: LaneKey,
        visits: &mut Vec<Visited>,
        unpaced_pages: &mut usize,
    ) -> Option<()> {
        wait_for(|waker| self.poll_expiry_room(waker)).await;
        self.in_pass(key, |lane, _| lane.expiries.begin_or_resume_pass())?;
        match self.find_lead(key).await? {
            Lead::Run(numbers) => self.visit_run(key, numbers, (visits, unpaced_pages)).await,
            Lead::Onward => Some(()),
            Lead::Swbs => {
                let expired = self.in_pass(key, Lane::visit_swbs).filter(|it| !it.is_empty());
                expired.map(|expired| self.expire_all(key, expired))
            }
        }
    }

    /// Reads one path of the index at most.
    async fn find_lead(&self, key: LaneKey) -> Option<Lead> {
        let (store, root) = (&self.0.store, self.in_pass(key, |lane, _| lane.index.root)?);
        let due = self.in_pass(key, |lane, now| lane.first_due_among(root.as_slice(), now))?;
        let Some(mut entry) = due else {
            return Some(self.in_pass(key, Lane::first_due_unfiled)?.map_or(Lead::Swbs, Lead::Run));
        };
        let queue_name = self.0.catalog.borrow().queue(key.queue)?.name.clone();
        let (tree, pin) = (Tree { key, queue_name }, store.pool.pin());
        while !entry.is_run() {
            let children = store.indexes.children(&tree, &entry, Some(&pin), Patience::None).await;
            let due = self.in_pass(key, |lane, now| match children {
                // A filing has ended meanwhile.
                _ if lane.index.root != root || pin.is_broken() => None,
                Ok(children) => lane.first_due_among(&children, now),
                // The getter that comes to it reports it.
                Err(damage) => {
                    let retry = if damage.may_pass() { now + RETRY_PAUSE } else { WallTime::NEVER };
                    lane.expiries.pass(entry.starts().end, retry);
                    None
                }
            })?;
            let Some(child) = due else { return Some(Lead::Onward) };
            entry = child;
        }
        Some(Lead::Run(entry.starts()))
    }

    async fn visit_run(
        &self,
        key: LaneKey,
        numbers: Range<u64>,
        (visits, unpaced_pages): (&mut Vec<Visited>, &mut usize),
    ) -> Option<()> {
        let look = || self.in_pass(key, |lane, now| lane.visit(numbers.clone(), now));
        let mut visit = look()?;
        let absent = visit.as_ref().err().copied();
        let mut pages = RUN_PAGES_MAX;
        if let Some(Some(position)) = absent {
            self.unsweep_one_run(key, position).await;
            visit = look()?;
            let run_pages = |lane: &mut Lane, _| Some(lane.pages.run_at(position)?.entries());
            pages = self.in_pass(key, run_pages)?.filter(|_| visit.is_ok()).unwrap_or(pages);
        }
        match visit {
            Ok((expired, earliest)) => {
                // Messages that are to be moved are read again, and come back if the move fails.
                let are_moved = !expired.is_empty() && self.keeps_expired(key.queue);
                if let Some(Some(position)) = absent.filter(|_| !are_moved) {
                    self.in_pass(key, |lane, _| lane.pages.drop_if_unread(position.number));
                    self.review_memory();
                }
                self.expire_all(key, expired);
                if !are_moved && earliest > self.0.ecbs.wall() {
                    visits.push(Visited { key, numbers, earliest });
                }
            }
            Err(Some(position)) if self.0.stalls.covers(key, position) => {
                self.in_pass(key, |lane, now| lane.expiries.pass(numbers.end, now + RETRY_PAUSE));
            }
            Err(_) => {}
        }
        *unpaced_pages += if absent.is_some() { pages } else { 0 };
        if *unpaced_pages >= RUN_PAGES_MAX {
            *unpaced_pages -= RUN_PAGES_MAX;
            self.0.ecbs.sleep_for(READ_PAUSE).await;
        }
        Some(())
    }

    fn expire_all(&self, key: LaneKey, expired: Expired) {
        for (number, header) in expired {
            self.expire(Lease::offer(self, key, number, header));
        }
    }

    async fn record_visits(&self, visits: &mut Vec<Visited>) {
        if !visits.is_empty() && self.wait_for_commits().await.is_ok() && !self.is_copy() {
            let catalog = &mut *self.0.catalog.borrow_mut();
            for Visited { key, numbers, earliest } in visits.drain(..) {
                catalog.change_lane(key, |lane| lane.raise_earliest_expiry(numbers, earliest));
            }
        }
        visits.clear();
    }
}
