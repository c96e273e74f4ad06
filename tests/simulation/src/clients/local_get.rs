//! An ECB's gets, browses and settlements.

use std::task::Poll;

use highbar_kernel::ecb::{Duration, defer, wait_for};
use highbar_kernel::qmgr::{
    Claim, Got, Handle, IdHash, Lease, OpenOptions, Qmgr, Reason, Selection,
};
use highbar_sim::{MILLISECOND_NS, SECOND_NS};

use super::local::Opened;
use super::local_put::tag_of;
use super::{Local, Promise, Stopped};
use crate::model::{Getter, Id, Wanted, label};
use crate::plan::CORRELATIONS;
use crate::world::World;

/// A getter that waits must be woken well within this time of an arrival.
const WAKE_NS: u64 = 50 * MILLISECOND_NS;
/// Of each correlation ID.
const SIFTED_MAX: u64 = 400;

enum Found {
    Message(Id, Lease),
    /// It was cleared, taken or found damaged before it could be read, or it is a stray.
    Unreadable,
    Nothing,
}

/// Browses a queue that nobody else is using. `queue` is the one that the model has its messages on.
pub async fn contents(
    world: &World,
    qmgr: &Qmgr,
    name: &str,
    queue: usize,
) -> Result<Vec<Id>, Reason> {
    let (handle, mut found) = (qmgr.open(name, OpenOptions::BROWSE)?, Vec::new());
    'messages: loop {
        let next = wait_for(|waker| match qmgr.get(&handle, waker) {
            Ok(Got::NotYet) => Poll::Pending,
            other => Poll::Ready(other),
        });
        let Got::Message(lease) = next.await? else { return Ok(found) };
        let mut bytes = Vec::new();
        while let offset = bytes.len() as u32
            && offset < lease.length()
        {
            match wait_for(|waker| qmgr.read(&lease, offset, usize::MAX, &mut bytes, waker)).await {
                Err(Reason::MessageGone) if qmgr.has_expired(&lease) => continue 'messages,
                read => read?,
            };
        }
        found.extend(world.model().identify(queue, &bytes, tag_of(&lease)));
    }
}

impl Local {
    pub(super) async fn get_some(&mut self, queue: usize) -> Result<(), Stopped> {
        let Some(opened) = self.open(queue, OpenOptions::INPUT)? else { return Ok(()) };
        // It tells the model which delayed messages a get must find.
        if self.world.plan.delayed_percent > 0 {
            self.check_depth(queue);
        }
        let settles_at_once = self.random.percent(50);
        for _ in 0..self.random.skewed(1..=80) {
            let wait_ns = self.random.pick(&[0, 0, MILLISECOND_NS, 30 * MILLISECOND_NS, SECOND_NS]);
            if !self.get(&opened, wait_ns).await? {
                break;
            }
            if settles_at_once {
                self.accept_last()?;
            }
        }
        Ok(())
    }

    fn open_search(&mut self, queue: usize, wanted: Wanted) -> Result<Option<Opened>, Stopped> {
        let Some(mut opened) = self.open_anew(queue, OpenOptions::INPUT)? else { return Ok(None) };
        let (message_id, correlation_id) = match wanted {
            Wanted::Any => (None, None),
            Wanted::MessageId(hash) => (Some([hash; 2]), None),
            Wanted::Correlation(number) => (None, Some([IdHash::of(label(number).as_bytes()); 2])),
        };
        opened.handle.select(Selection { message_id, correlation_id });
        opened.getter.wanted = wanted;
        let claim = correlation_id.filter(|_| self.random.percent(50));
        let claim = claim.map_or(Claim::Brief, |[hash, _]| Claim::Selected(hash));
        opened.handle.taker().inspect(|taker| taker.set_claim(claim));
        Ok(Some(opened))
    }

    pub(super) async fn select_some(&mut self, queue: usize) -> Result<(), Stopped> {
        let wanted = Wanted::Correlation(self.random.skewed(0..=u64::from(CORRELATIONS) - 1) as u8);
        let Some(opened) = self.open_search(queue, wanted)? else { return Ok(()) };
        for _ in 0..self.random.skewed(1..=30) {
            let wait_ns = self.random.pick(&[0, 100 * MILLISECOND_NS]);
            if !self.get(&opened, wait_ns).await? {
                break;
            }
            self.world.count("gets by correlation ID");
        }
        Ok(())
    }

    pub(super) async fn seek_some(&mut self, queue: usize) -> Result<(), Stopped> {
        for _ in 0..self.random.skewed(1..=5) {
            let wanted =
                Wanted::MessageId(self.world.model().pick_message_id(queue, &mut self.random));
            let Some(opened) = self.open_search(queue, wanted)? else { break };
            let (held, records_read) = (self.held.len(), self.qmgr.status().io.records_read);
            self.get(&opened, 0).await?;
            if self.held.len() > held {
                let was_swept = self.qmgr.status().io.records_read > records_read;
                self.world.count("gets by message ID");
                self.world.add("gets by message ID from the pool", was_swept.into());
                if was_swept {
                    self.world.count_at_scale("at scale: gets by message ID");
                }
                self.accept_last()?;
            }
        }
        Ok(())
    }

    /// Takes every message that has a correlation ID, which leaves a few in each run.
    pub(super) async fn sift(&mut self, queue: usize) -> Result<(), Stopped> {
        self.checkpoint().await?;
        let mut taken = 0;
        for number in 0..CORRELATIONS {
            let Some(opened) = self.open_search(queue, Wanted::Correlation(number))? else { break };
            for _ in 0..SIFTED_MAX {
                if !self.get(&opened, 0).await? {
                    break;
                }
                self.accept_last()?;
                taken += 1;
            }
        }
        let status = self.qmgr.queue_status(&self.world.plan.queues[queue].name);
        let is_sparse =
            status.is_some_and(|it| it.pool_records > 0 && (1..taken).contains(&it.depth));
        self.world.add("queues sifted to sparse runs", is_sparse.into());
        Ok(())
    }

    pub(super) async fn drain_queue(&mut self, queue: usize) -> Result<(), Stopped> {
        let opened = self.open(queue, OpenOptions::INPUT)?.expect("the queue is defined");
        while self.get(&opened, 0).await? {
            self.accept_last()?;
        }
        Ok(())
    }

    /// Returns whether there may be more.
    async fn get(&mut self, opened: &Opened, wait_ns: u64) -> Result<bool, Stopped> {
        let mut getter = opened.getter;
        let found = self.find(&opened.handle, &mut getter, wait_ns, true).await;
        let found = self.allow(found);
        let lags = opened.handle.taker().is_some_and(|taker| taker.standing().lagging > 0);
        self.world.add("gets while the consumer's groups lagged", lags.into());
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
            Some(Found::Unreadable) | None => model.note_unknown_get(getter),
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
        let (mut was_empty, selects) = (false, getter.wanted != Wanted::Any);
        let note_credit = |getter: Getter, has_credit| {
            if let Some(taker) = handle.taker().filter(|_| !selects) {
                taker.note_credit(has_credit);
                self.world.model().note_credit(getter, has_credit);
            }
        };
        note_credit(*getter, true);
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
                    model.note_waiting(*getter);
                    patience.poll_elapsed(waker).map(|()| Ok(None))
                }
            }
        });
        let lease = lease.await;
        note_credit(*getter, false);
        let Some(mut lease) = lease? else { return Ok(Found::Nothing) };
        let lock = wait_for(|waker| match handle.taker() {
            _ if !selects => Poll::Ready(true),
            Some(taker) => self.qmgr.lock_for(taker, &mut lease, waker),
            None => self.qmgr.lock(&mut lease, waker),
        });
        if !lock.await {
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
        let Some(id) = model.identify(getter.queue, &bytes, tag_of(&lease)) else {
            self.qmgr.remove(lease);
            return Ok(Found::Unreadable);
        };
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
            // What comes before the data may have been edited.
            Ok(()) => {
                let data = model.body(id).bytes();
                assert!(
                    bytes.ends_with(&data) || data.ends_with(&bytes),
                    "content: {id:?} changed"
                );
            }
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

    fn accept_last(&mut self) -> Result<(), Stopped> {
        self.held.pop().map_or(Ok(()), |(id, lease)| self.accept(id, lease))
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
