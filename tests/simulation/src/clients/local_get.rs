//! An ECB's gets, browses and settlements.

use std::task::Poll;

use highbar_kernel::ecb::{Duration, defer, wait_for};
use highbar_kernel::qmgr::{Got, Handle, IdHash, Lease, OpenOptions, Reason, Selection};
use highbar_sim::{MILLISECOND_NS, SECOND_NS};

use super::{Local, Promise, Stopped, tag_of};
use crate::model::{Getter, Id};

/// A getter that waits must be woken well within this time of an arrival.
const WAKE_NS: u64 = 50 * MILLISECOND_NS;

enum Found {
    Message(Id, Lease),
    /// It was cleared, taken or found damaged before it could be read.
    Unreadable,
    Nothing,
}

impl Local {
    pub(super) async fn get_some(&mut self, queue: usize) -> Result<(), Stopped> {
        let Some(handle) = self.open(queue, OpenOptions::INPUT)? else { return Ok(()) };
        let settles_at_once = self.random.percent(50);
        for _ in 0..self.random.skewed(1..=80) {
            let wait_ns = self.random.pick(&[0, 0, MILLISECOND_NS, 30 * MILLISECOND_NS, SECOND_NS]);
            if !self.get(&handle, Getter::new(queue), wait_ns).await? {
                break;
            }
            if settles_at_once && let Some((id, lease)) = self.held.pop() {
                self.accept(id, lease)?;
            }
        }
        Ok(())
    }

    pub(super) async fn select_some(&mut self, queue: usize) -> Result<(), Stopped> {
        let opened = self.qmgr.open(&self.world.plan.queues[queue].name, OpenOptions::INPUT);
        let Some(mut handle) = self.allow(opened)? else { return Ok(()) };
        let group = self.random.skewed(0..=7) as u8;
        handle.select(Selection {
            correlation_id: Some([IdHash::of(&[group]); 2]),
            message_id: None,
        });
        let getter = Getter { group: Some(group), ..Getter::new(queue) };
        for _ in 0..self.random.skewed(1..=30) {
            let wait_ns = self.random.pick(&[0, 100 * MILLISECOND_NS]);
            if !self.get(&handle, getter, wait_ns).await? {
                break;
            }
            self.world.count("selective gets");
        }
        Ok(())
    }

    pub(super) async fn drain_queue(&mut self, queue: usize) -> Result<(), Stopped> {
        let handle = self.open(queue, OpenOptions::INPUT)?.expect("the queue is defined");
        while self.get(&handle, Getter::new(queue), 0).await? {
            if let Some((id, lease)) = self.held.pop() {
                self.accept(id, lease)?;
            }
        }
        Ok(())
    }

    /// Returns whether there may be more.
    async fn get(
        &mut self,
        handle: &Handle,
        mut getter: Getter,
        wait_ns: u64,
    ) -> Result<bool, Stopped> {
        let found = self.find(handle, &mut getter, wait_ns, true).await;
        let found = self.allow(found);
        let model = &mut self.world.model();
        let more = matches!(found, Ok(Some(Found::Message(..) | Found::Unreadable)));
        let outcome = found.map(|found| match found {
            Some(Found::Message(id, lease)) => {
                model.deliver(getter, id, true);
                model.check_backout_count(id, lease.backout_count());
                self.world.count("messages got by ECBs");
                self.held.push((id, lease));
            }
            Some(Found::Nothing) => model.find_nothing(getter),
            Some(Found::Unreadable) | None => {}
        });
        if getter.hidden {
            model.reveal_getter(getter.queue);
        }
        outcome.map(|()| more)
    }

    pub(super) async fn browse(&mut self, queue: usize) -> Result<(), Stopped> {
        let opened = self.qmgr.open(&self.world.plan.queues[queue].name, OpenOptions::BROWSE);
        let Some(handle) = self.allow(opened)? else { return Ok(()) };
        let mut browse = self.world.model().begin_browse(queue);
        for _ in 0..self.random.skewed(1..=500) {
            let mut getter = Getter::new(queue);
            let found = self.find(&handle, &mut getter, 0, false).await;
            match self.allow(found)? {
                Some(Found::Message(id, _)) => {
                    self.world.model().browse(&mut browse, getter, Some(id))
                }
                Some(Found::Nothing) => {
                    self.world.model().browse(&mut browse, getter, None);
                    break;
                }
                // Its cursor has passed a message, and the model cannot tell which.
                Some(Found::Unreadable) | None => break,
            }
            self.world.count("messages browsed");
            if self.random.percent(20) {
                defer().await;
            }
        }
        Ok(())
    }

    /// Gets and reads one message. A getter that has to wait for the body is hidden meanwhile.
    async fn find(
        &mut self,
        handle: &Handle,
        getter: &mut Getter,
        wait_ns: u64,
        locks: bool,
    ) -> Result<Found, Reason> {
        let patience = self.crowd.system.ecbs.sleep_for(Duration::from_nanos(wait_ns));
        let mut was_empty = false;
        let lease = wait_for(|waker| {
            let model = &mut self.world.model();
            getter.asked = model.tick();
            if was_empty && locks && wait_ns > WAKE_NS {
                model.find_nothing(Getter {
                    asked: getter.asked.saturating_sub(WAKE_NS),
                    ..*getter
                });
            }
            was_empty = false;
            match self.qmgr.get(handle, waker)? {
                Got::Message(lease) => Poll::Ready(Ok::<_, Reason>(Some(lease))),
                Got::NotYet => Poll::Pending,
                Got::Empty => {
                    was_empty = true;
                    patience.poll_elapsed(waker).map(|()| Ok(None))
                }
            }
        });
        let Some(mut lease) = lease.await? else { return Ok(Found::Nothing) };
        if getter.group.is_some() && !wait_for(|waker| self.qmgr.lock(&mut lease, waker)).await {
            return Ok(Found::Unreadable);
        }

        let (world, mut bytes) = (self.world.clone(), Vec::new());
        let on_wait = || {
            if locks && !std::mem::replace(&mut getter.hidden, true) {
                world.model().hide_getter(getter.queue);
            }
        };
        match self.read(&lease, 0, &mut bytes, on_wait).await {
            Err(Reason::MessageGone | Reason::ObjectDamaged) => return Ok(Found::Unreadable),
            outcome => outcome?,
        }
        let model = self.world.model();
        let id = model.identify(&bytes, tag_of(&lease));
        let draft = model.draft_of(id);
        let as_put = (lease.persistent(), lease.priority()) == (draft.persistent, draft.priority);
        assert!(as_put, "content: {id:?} has another priority or persistence");
        Ok(Found::Message(id, lease))
    }

    async fn read(
        &mut self,
        lease: &Lease,
        from: u32,
        bytes: &mut Vec<u8>,
        mut on_wait: impl FnMut(),
    ) -> Result<(), Reason> {
        let piece = self.random.skewed(1000..=1 << 20) as usize;
        bytes.reserve((lease.length() - from) as usize);
        while let offset = from + bytes.len() as u32
            && offset < lease.length()
        {
            let read = wait_for(|waker| {
                let read = self.qmgr.read(lease, offset, piece, bytes, waker);
                if read.is_pending() {
                    on_wait();
                }
                read
            });
            assert!((1..=piece).contains(&read.await?), "content: a read of the wrong length");
        }
        Ok(())
    }

    /// The message may have been swept since it was leased.
    pub(super) async fn read_again(&mut self) -> Result<(), Stopped> {
        if self.held.is_empty() {
            return Ok(());
        }
        let (id, lease) = self.held.swap_remove(self.random.index(self.held.len()));
        let (from, mut bytes) = (self.random.within(0..=lease.length().into()) as u32, Vec::new());
        let read = self.read(&lease, from, &mut bytes, || {}).await;
        self.held.push((id, lease));
        let model = &mut self.world.model();
        match read {
            Ok(()) => assert!(bytes == model.bytes(id)[from as usize..], "content: {id:?} changed"),
            Err(Reason::MessageGone) => model.lose_lease(id, false),
            Err(Reason::ObjectDamaged) => model.lose_lease(id, true),
            Err(reason) => self.crowd.judge(reason)?,
        }
        Ok(())
    }

    pub(super) fn settle_some(&mut self) -> Result<(), Stopped> {
        let accepted_percent = self.random.pick(&[100, 100, 80, 30]);
        for _ in 0..self.random.within(0..=self.held.len() as u64) {
            let (id, lease) = self.held.swap_remove(self.random.index(self.held.len()));
            if self.random.percent(accepted_percent) {
                self.accept(id, lease)?;
                continue;
            }
            if self.random.percent(50) {
                self.world.model().count_backout(id, lease.backout_count());
                self.qmgr.back_out(lease);
            }
            self.world.model().release(id);
        }
        Ok(())
    }

    fn accept(&mut self, id: Id, lease: Lease) -> Result<(), Stopped> {
        let Some(open) = &mut self.unit else {
            self.world.model().begin_removal(id);
            self.expect(self.qmgr.remove(lease), Promise::Removal(id));
            return Ok(());
        };
        let backout_count = lease.backout_count();
        if let Err(reason) = open.unit.add_get(lease) {
            self.world.model().release(id);
            return self.crowd.judge(reason);
        }
        open.work.gets.push(id);
        open.backout_counts.push(backout_count);
        Ok(())
    }
}
