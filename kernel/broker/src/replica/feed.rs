//! The leader's end of a stream.
//!
//! A batch that the standby is awaited for is sent from memory, while it is being flushed here. All
//! others are read back from the log once they are committed, so a slow follower holds nothing up.

use alloc::rc::Rc;
use core::cell::Cell;
use core::convert::Infallible;
use core::task::Poll;

use highbar_hal::Frame;
use highbar_queues::{Retention, Shipment};
use highbar_runtime::ecb::{Duration, race, wait_for};
use highbar_store::layout::lineage::MarkFlags;
use highbar_store::layout::log::{LogBlock, LogMark};
use highbar_store::layout::{self, HEADER_BYTES, PAYLOAD_BYTES};

use super::election;
use super::link::Link;
use super::message::{Break, DATA_BYTES_MAX, Kind, Message, flush, receive, send, send_data};
use super::node::{Node, PATIENT_DETECTIONS};
use super::report::{Report, Tier};
use super::resync;
use super::role::{Service, Standby};
use super::side::{Meter, Side};

/// A follower that was no further behind than this has caught up.
const NEAR_BLOCKS: u64 = 512;
/// A standby that has not caught up after this many passes over the log, or resyncs, never will
/// unless producers are held up.
const PASSES_MAX: u32 = 3;
const RESYNCS_MAX: u32 = 2;
/// Lets batches gather for a follower that nobody waits for, which saves reads and its flushes.
const GATHERING_TIME: Duration = Duration::from_millis(5);

struct Outlet<'a> {
    node: &'a Node,
    side: &'a Side,
    link: &'a Link,
    /// How much the follower takes at once.
    batch_bytes: usize,
    /// Until it is accepted, the follower's sequences may mean other batches.
    is_accepted: Cell<bool>,
    holds_log: Cell<bool>,
}

/// How a follower is brought up to date.
struct Plan {
    from: u64,
    keeps_tail: bool,
    needs_resync: bool,
    is_rewrite: bool,
    needs_new_epoch: bool,
}

pub async fn feed(node: &Node, side: &Side, link: &Link, mut request: Message) -> Break {
    let mut hear = || {
        let (numbers, theirs) = (request.numbers()?, Rc::new(Report::decode(request.rest())?));
        node.hear(side, &theirs).map(|()| (numbers, theirs))
    };
    let ([batch_bytes, wants_resync], theirs) = match hear() {
        Ok(asked) => asked,
        Err(ending) => return ending,
    };
    let feed = &side.feed;
    feed.end();
    feed.follower.set(Some(theirs.facts.volume));
    feed.flushed.set(0);
    feed.meter.set(Meter::default());
    node.role.ticks_without_stream.update(|ticks| if side.tier == Tier::Ha { 0 } else { ticks });
    node.announce();

    let generation = feed.generation.get();
    let is_wanted = || {
        let is_same = |it: &Report| it.facts.incarnation == theirs.facts.incarnation;
        feed.generation.get() == generation
            && node.is_source(side.tier)
            && !node.qmgr.is_resyncing()
            && side.heard_if(node.ticks.get(), is_same).is_some()
    };
    let unwanted = wait_for(|waker| {
        if is_wanted() { node.changes.wait(waker) } else { Poll::Ready(Err(Break::Passing)) }
    });
    let (is_accepted, holds_log) = Default::default();
    let outlet =
        Outlet { node, side, link, batch_bytes: batch_bytes as usize, is_accepted, holds_log };
    let Err(ending) =
        race(unwanted, race(outlet.run(&theirs, wants_resync != 0), outlet.keep_alive())).await;
    if feed.generation.get() == generation {
        feed.end();
        node.announce();
    }
    if let Break::Refused(cause) = &ending {
        node.set_cause(side.tier, Break::Refused(cause.clone()).into_cause());
    }
    ending
}

impl Outlet<'_> {
    async fn run(&self, theirs: &Report, wants_resync: bool) -> Result<Infallible, Break> {
        let (node, feed) = (self.node, &self.side.feed);
        let mut plan = self.plan(theirs, wants_resync)?;
        while plan.needs_new_epoch {
            node.role.wants_new_epoch.set(true);
            node.stir();
            node.until(|| !node.role.wants_new_epoch.get()).await;
            plan = self.plan(theirs, wants_resync)?;
        }
        let Plan { mut from, keeps_tail, needs_resync, is_rewrite, .. } = plan;
        let terms = [from, keeps_tail.into(), needs_resync.into(), is_rewrite.into()];
        send(self.link, Kind::Accept, &terms, &[]);
        self.is_accepted.set(true);
        self.note_flushed(if needs_resync { 0 } else { from });

        let mut retention = None;
        if needs_resync {
            feed.awaits_root.set(true);
            feed.resyncs.update(|count| count.saturating_add(1));
            self.holds_log.set(self.side.tier == Tier::Ha && feed.resyncs.get() > RESYNCS_MAX);
            let retain = |position| {
                retention = self.holds_log.get().then(|| node.leader.retain_log_from(position))
            };
            from = resync::send_difference(node, self.link, feed, self.batch_bytes, retain).await?;
        }
        race(self.ship(from, retention), self.hear_flushes()).await
    }

    fn plan(&self, theirs: &Report, wants_resync: bool) -> Result<Plan, Break> {
        let (Node { qmgr, leader, role, .. }, tier) = (self.node, self.side.tier);
        let mine = self.node.report(tier);
        let is_rewrite = election::split(&mine, theirs).bytes_there > 0;
        if is_rewrite && !election::overrules(&mine, theirs) {
            return Err(Break::Passing);
        }
        let (my_log, their_log) = (mine.with_tail(), theirs.with_tail());
        let from = their_log.common(&my_log, false).sequence.get();
        let is_prefix = from == their_log.reached().sequence.get();
        let is_behind = from < qmgr.committed_sequence();
        let needs_resync =
            is_rewrite || wants_resync || is_behind && leader.log_after(from).is_none();

        // Commits must not wait for a resync, nor may the witness go on naming a volume that lacks work.
        let is_as_awaited = role.standby.get().awaited() == Some(theirs.facts.volume)
            && theirs.facts.lost_counter.is_none();
        let must_give_up = leader.awaits_standby() && (needs_resync || is_behind || !is_as_awaited);
        // If it has led since, only the witness can tell whether this machine still does.
        let may_be_deposed = !is_prefix
            && theirs.lineage.counter() >= mine.lineage.counter()
            && theirs.lineage.epoch() != mine.lineage.epoch();
        let needs_new_epoch = tier == Tier::Ha && qmgr.leads() && (must_give_up || may_be_deposed);
        let keeps_tail = is_prefix && !is_rewrite;
        Ok(Plan { from, keeps_tail, needs_resync, is_rewrite, needs_new_epoch })
    }

    async fn keep_alive(&self) -> Result<Infallible, Break> {
        let (node, mut stalled_ticks, mut done_bytes) = (self.node, 0, 0);
        loop {
            let tick = node.ecbs.sleep_for(node.tick);
            wait_for(|waker| match self.link.poll_flush(waker) {
                Poll::Ready(Err(error)) => Poll::Ready(Err(error)),
                _ => tick.poll_elapsed(waker).map(Ok),
            })
            .await?;
            let is_blocked = self.link.unsent_bytes() > 0;
            if !is_blocked {
                let committed =
                    if self.is_accepted.get() { node.qmgr.committed_sequence() } else { 0 };
                send(self.link, Kind::Committed, &[committed], &[]);
            }
            let before = core::mem::replace(&mut done_bytes, self.side.feed.meter.get().done_bytes);
            stalled_ticks = if is_blocked && before == done_bytes { stalled_ticks + 1 } else { 0 };
            if self.holds_log.get() && stalled_ticks >= node.detection_ticks * PATIENT_DETECTIONS {
                return Err(Break::Link("the standby has stopped reading".into()));
            }
        }
    }

    async fn hear_flushes(&self) -> Result<Infallible, Break> {
        loop {
            let [sequence] = receive(self.link).await?.of_kind(Kind::Flushed)?.numbers()?;
            self.note_flushed(sequence);
            if self.side.feed.awaits_root.take() {
                self.node.announce();
            }
        }
    }

    fn note_flushed(&self, sequence: u64) {
        let node = self.node;
        self.side.feed.flushed.set(sequence);
        if self.side.tier == Tier::Ha {
            node.leader.acknowledge(sequence);
        }
        let is_new_standby = matches!(node.role.standby.get(), Standby::Awaited(_));
        let may_serve = matches!(node.role.service(), Service::Starting | Service::Open);
        if is_new_standby || !may_serve && node.qmgr.leads() {
            node.stir();
        }
    }

    async fn ship(
        &self,
        mut sent: u64,
        mut retention: Option<Retention<'_>>,
    ) -> Result<Infallible, Break> {
        let (Node { qmgr, leader, ecbs, .. }, tier) = (self.node, self.side.tier);
        let mut passes = 0_u32;
        loop {
            let live = wait_for(|waker| {
                if sent < qmgr.committed_sequence() {
                    return Poll::Ready(None);
                }
                self.note_caught_up(&mut retention);
                let is_next = |it: &Shipment| {
                    tier == Tier::Ha && it.mark.has(MarkFlags::AWAITED) && it.mark.follows == sent
                };
                let next = leader.shipment().filter(is_next);
                next.map_or_else(|| leader.poll_batches(waker), |it| Poll::Ready(Some(it)))
            });
            if let Some(shipment) = live.await {
                self.ship_live(&shipment).await?;
                sent = shipment.mark.reaches.sequence.get();
                continue;
            }
            if self.side.feed.is_caught_up.get() && !(tier == Tier::Ha && qmgr.leads()) {
                ecbs.sleep_for(GATHERING_TIME).await;
            }
            let (start, end) = leader.log_after(sent).ok_or(Break::Passing)?;
            sent = qmgr.committed_sequence();
            self.ship_logged(start, end, retention.as_ref()).await?;
            passes = passes.saturating_add(1);
            if end.position - start.position <= NEAR_BLOCKS
                || tier == Tier::Ha && passes >= PASSES_MAX
            {
                self.note_caught_up(&mut retention);
            }
        }
    }

    fn note_caught_up(&self, retention: &mut Option<Retention<'_>>) {
        if !self.side.feed.is_caught_up.replace(true) {
            *retention = None;
            self.holds_log.set(false);
            self.side.feed.resyncs.set(0);
            self.node.announce();
        }
    }

    async fn ship_live(&self, shipment: &Shipment) -> Result<(), Break> {
        let mut records = shipment.records.reader();
        loop {
            let part = records.split(records.remaining().min(DATA_BYTES_MAX))?;
            send_data(self.link, part);
            if records.remaining() == 0 {
                send(self.link, Kind::End, &[true.into()], &[]);
                return flush(self.link).await;
            }
            flush(self.link).await?;
        }
    }

    async fn ship_logged(
        &self,
        mut at: LogMark,
        end: LogMark,
        retention: Option<&Retention<'_>>,
    ) -> Result<(), Break> {
        let (Node { qmgr, leader, ecbs, .. }, feed) = (self.node, &self.side.feed);
        let total_bytes = (end.position - at.position).get() * PAYLOAD_BYTES as u64;
        feed.meter.update(|meter| match meter.total_bytes {
            0 => Meter { started: ecbs.now(), done_bytes: 0, total_bytes },
            _ => Meter { total_bytes: meter.done_bytes + total_bytes, ..meter },
        });
        let block = |frame: &Frame| *layout::view::<LogBlock>(frame);
        let mut gathered_bytes = 0;
        while at.position < end.position {
            let Some(frames) = qmgr.store().reread_log(&mut at, end).await else {
                // It was written over, or is damaged. The follower asks again, and gets a resync.
                leader.forget_log_through((at.position + 1).get());
                return Err(Break::Passing);
            };
            retention.inspect(|it| it.advance_to(at.position.get()));
            let mut rest = &frames[..];
            while !rest.is_empty() {
                let ends_part = |frame: &Frame| {
                    gathered_bytes += usize::from(block(frame).used_bytes.get());
                    let is_last = block(frame).mark_after() == end;
                    block(frame).ends_batch() && (is_last || gathered_bytes >= self.batch_bytes / 2)
                };
                let last = rest.iter().position(ends_part);
                let length = last.map_or(rest.len(), |last| last + 1);
                let part = rest.split_off(..length).expect("it was just counted");
                let used = |frame: &Frame| usize::from(block(frame).used_bytes.get());
                send_data(self.link, part.iter().map(|it| &it[HEADER_BYTES..][..used(it)]));
                if last.is_some() {
                    send(self.link, Kind::End, &[false.into()], &[]);
                    gathered_bytes = 0;
                }
            }
            feed.count(frames.len() * PAYLOAD_BYTES);
            drop(frames);
            flush(self.link).await?;
        }
        Ok(())
    }
}
