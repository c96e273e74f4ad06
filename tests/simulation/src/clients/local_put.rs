//! An ECB's puts.

use highbar_hal::Clock;
use highbar_kernel::ecb::{Duration, defer, wait_for};
use highbar_kernel::qmgr::{
    Body, Handle, IdHash, Lease, OpenOptions, PutOptions, Reason, Staged, Ticket,
};

use super::{Local, Promise, Stopped};
use crate::model::{Draft, Id};

/// A message too short to name itself expires this far in the future, plus its ID.
const TAGGED_EXPIRY_MS: u64 = 1 << 50;
/// So that the tag survives a copy that keeps the time to live only roughly.
const TAG_STEP_MS: u64 = 1 << 20;

pub fn tag_of(lease: &Lease) -> Option<Id> {
    let tag_ms = lease.expiry()?.millis().checked_sub(TAGGED_EXPIRY_MS - TAG_STEP_MS / 2)?;
    Some(Id((tag_ms / TAG_STEP_MS) as u32))
}

impl Local {
    pub(super) async fn put_some(&mut self, queue: usize, count_max: u64) -> Result<(), Stopped> {
        let Some(handle) = self.open(queue, OpenOptions::OUTPUT)? else { return Ok(()) };
        let one_by_one = self.random.percent(20);
        for _ in 0..self.random.skewed(1..=count_max) {
            let Some(id) = self.world.draft(queue, &mut self.random) else { break };
            let outcome = self.put(&handle, id).await;
            if self.allow(outcome)?.is_none() {
                break;
            }
            if one_by_one {
                self.await_ticket().await?;
            }
        }
        Ok(())
    }

    pub(super) async fn put_probe(&mut self) -> Result<(), Stopped> {
        let handle = self.open(0, OpenOptions::OUTPUT)?.expect("the queue is defined");
        let draft = Draft {
            queue: 0,
            data_bytes: 100,
            persistent: true,
            priority: 0,
            time_to_live_ms: None,
            group: None,
        };
        let id = self.world.model().draft(draft);
        let outcome = self.put(&handle, id).await;
        let put = self.allow(outcome)?.is_some() || self.world.model().excuses.is_severe();
        assert!(put, "liveness: with every queue empty, a put gets {outcome:?}");
        self.await_ticket().await
    }

    async fn put(&mut self, handle: &Handle, id: Id) -> Result<(), Reason> {
        let (draft, bytes) = {
            let model = self.world.model();
            (model.draft_of(id), model.bytes(id))
        };
        let mut staged = None;
        if self.random.percent(if bytes.len() > 20_000 { 50 } else { 5 }) {
            staged = Some(self.stage(&bytes).await?);
        }
        let queue = &self.world.plan.queues[draft.queue];
        let mut options = PutOptions {
            persistent: Some(draft.persistent).filter(|it| *it != queue.persistent_by_default),
            priority: Some(draft.priority).filter(|it| *it != queue.default_priority),
            time_to_live: draft.time_to_live_ms.map(Duration::from_millis),
            correlation_id: draft.group.map_or(IdHash::NONE, |group| IdHash::of(&[group])),
            after: self.random.percent(50).then(Ticket::default),
            ..PutOptions::default()
        };
        let ticket = wait_for(|waker| {
            if draft.data_bytes < crate::Body::NAMED_BYTES_MIN {
                let expiry_ms = TAGGED_EXPIRY_MS + u64::from(id.0) * TAG_STEP_MS;
                options.time_to_live =
                    Some(Duration::from_millis(expiry_ms - self.world.simulator.wall_ms()));
            }
            let body = staged.as_mut().map_or(Body::Bytes(&bytes), Body::Staged);
            match &mut self.unit {
                Some(open) => self
                    .qmgr
                    .put_in(&mut open.unit, handle, &options, body, waker)
                    .map_ok(|()| None),
                None => self.qmgr.put(handle, &options, body, waker).map_ok(Some),
            }
        });
        match ticket.await? {
            Some(ticket) => {
                self.world.model().offer(id, None);
                self.expect(ticket, Promise::Put(id));
            }
            None => self.unit.iter_mut().for_each(|open| open.work.puts.push(id)),
        }
        self.world.count("messages put by ECBs");
        Ok(())
    }

    async fn stage(&mut self, mut bytes: &[u8]) -> Result<Staged, Reason> {
        let mut staged = Staged::default();
        while !bytes.is_empty() {
            let length = (self.random.skewed(256..=128 << 10) as usize).min(bytes.len());
            let (part, rest) = bytes.split_at(length);
            wait_for(|waker| self.qmgr.stage(&mut staged, part, waker)).await?;
            bytes = rest;
            defer().await;
        }
        Ok(staged)
    }
}
