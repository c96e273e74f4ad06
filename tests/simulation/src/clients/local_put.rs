//! An ECB's puts.

use highbar_hal::Clock;
use highbar_kernel::ecb::{Duration, WallTime, defer, wait_for};
use highbar_kernel::qmgr::{
    Body, GroupTag, Handle, IdHash, Lease, OpenOptions, PutOptions, Reason, Staged, Ticket,
};

use super::local::OpenUnit;
use super::{Local, Promise, Stopped};
use crate::model::{Draft, Id, label};

/// A message too short to name itself expires this far in the future, plus its ID.
const TAGGED_EXPIRY_MS: u64 = 1 << 46;
/// So that the tag survives a copy that keeps the time to live only roughly.
const TAG_STEP_MS: u64 = 1 << 20;

pub(super) fn tag_of(lease: &Lease) -> Option<Id> {
    let tag_ms = lease.expiry()?.millis().checked_sub(TAGGED_EXPIRY_MS - TAG_STEP_MS / 2)?;
    Some(Id((tag_ms / TAG_STEP_MS) as u32))
}

impl Local {
    pub(super) async fn put_some(&mut self, queue: usize, count_max: u64) -> Result<(), Stopped> {
        let count = self.random.skewed(1..=count_max);
        self.put_up_to(queue, count, 0).await
    }

    pub(super) async fn put_up_to(
        &mut self,
        queue: usize,
        count: u64,
        least_bytes: usize,
    ) -> Result<(), Stopped> {
        let Some(opened) = self.open(queue, OpenOptions::OUTPUT)? else { return Ok(()) };
        let one_by_one = self.random.percent(20);
        for _ in 0..count {
            let Some(id) = self.world.draft_at_least(least_bytes, queue, &mut self.random) else {
                break;
            };
            if self.put_with_copy(&opened.handle, id).await?.is_err() {
                break;
            }
            if one_by_one {
                self.await_ticket().await?;
            }
        }
        Ok(())
    }

    pub(super) async fn put_probe(&mut self) -> Result<(), Stopped> {
        let opened = self.open(0, OpenOptions::OUTPUT)?.expect("the queue is defined");
        let id = self.world.model().draft(Draft {
            data_bytes: 100,
            persistent: true,
            ..Draft::default()
        });
        let outcome = self.put_with_copy(&opened.handle, id).await?;
        let put = outcome.is_ok() || self.world.model().excuses.is_severe();
        assert!(put, "liveness: with every queue empty, a put gets {outcome:?}");
        self.await_ticket().await
    }

    /// As in a session, a put that has a copy is a unit of work.
    async fn put_with_copy(
        &mut self,
        handle: &Handle,
        id: Id,
    ) -> Result<Result<(), Reason>, Stopped> {
        let needs_unit = handle.is_streamed() && self.unit.is_none();
        if needs_unit {
            self.unit = Some(OpenUnit::default());
        }
        let outcome = self.put(handle, id).await;
        if self.allow(outcome)?.is_some() && needs_unit {
            self.commit().await?;
        }
        if needs_unit {
            self.back_out();
        }
        Ok(outcome)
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
        let missed = handle.is_streamed().then(|| (id, self.missed_copies(id)));
        let copy = self.qmgr.stream_copy(handle, |_| (Vec::new(), 0));
        let mut options = PutOptions {
            persistent: Some(draft.persistent).filter(|it| *it != queue.persistent_by_default),
            priority: Some(draft.priority).filter(|it| *it != queue.default_priority),
            time_to_live: draft.time_to_live_ms.map(Duration::from_millis),
            due: draft.due_ms.map(WallTime::from_millis),
            message_id: id.hash(),
            correlation_id: draft
                .correlation
                .map_or(IdHash::NONE, |it| IdHash::of(label(it).as_bytes())),
            group: match draft.group {
                // As release 0.1.0 stored it.
                _ if self.world.plan.amqp && self.random.percent(30) => GroupTag::UNKNOWN,
                Some(group) => GroupTag::of(label(group).as_bytes(), false),
                None => GroupTag::NONE,
            },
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
                    .put_with_copy(&mut open.unit, handle, &options, (body, copy.as_ref()), waker)
                    .map_ok(|()| None),
                None => self.qmgr.put(handle, &options, body, waker).map_ok(Some),
            }
        });
        match ticket.await? {
            Some(ticket) => {
                self.world.model().offer(id, None);
                self.expect(ticket, Promise::Put(id));
            }
            None => self.unit.iter_mut().for_each(|open| {
                open.work.puts.push(id);
                open.streamed.extend(missed);
            }),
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
