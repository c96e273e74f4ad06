//! The follower's end of a stream.
//!
//! It is given up only while it waits for the leader, never halfway through a write.

use alloc::rc::Rc;
use core::cell::Cell;
use core::convert::Infallible;
use core::task::Poll;

use highbar_runtime::ecb::{defer, race, wait_for};
use highbar_store::memory::Chain;

use super::link::Link;
use super::message::{Break, Kind, Message, refuse, send};
use super::node::Node;
use super::report::{Report, Stage, Tier};
use super::side::Side;
use super::{election, resync};

/// After either end has said that it cannot go on.
const REFUSED_DETECTIONS: u64 = 2;

pub struct Inlet<'a> {
    pub node: &'a Node,
    source: &'a Source<'a>,
    pub link: &'a Link,
    /// Otherwise damage that comes to light ends the stream, so that the next can repair it.
    is_repairing: Cell<bool>,
}

struct Source<'a> {
    side: &'a Side,
    incarnation: u64,
    /// Which of the side's addresses.
    index: usize,
}

pub async fn follow(node: Rc<Node>) {
    let recollection = &node.recollection;
    for attempt in 0.. {
        node.ecbs.sleep_until(recollection.follows_again_ns.get()).await;
        let source = node.changes.until(|| node.source(attempt)).await;
        let tier = source.side.tier;
        node.following.set(Some(tier));
        node.announce();

        let unwanted = async {
            node.until(|| !node.wants(&source)).await;
            Err(Break::Passing)
        };
        let ending = match race(node.connect(source.side, source.index), unwanted).await {
            Ok(link) => {
                let is_repairing = Cell::new(node.wants_repair());
                Inlet { node: &node, source: &source, link: &link, is_repairing }.run_to_end().await
            }
            Err(ending) => ending,
        };
        let pause_ns = match ending {
            Break::Passing | Break::Link(_) => node.tick_ns / 8,
            Break::Refused(_) | Break::Unable(_) => node.detection_ns() * REFUSED_DETECTIONS,
        };
        recollection.follows_again_ns.set(node.ecbs.now_ns() + pause_ns);
        node.set_cause(tier, ending.into_cause());
        if node.qmgr.is_drafting() && !node.qmgr.has_failed() {
            node.console.say(
                "REPL0030W",
                format_args!(
                    "{tier}: the resync was cut short, so the copy from before it is used"
                ),
            );
            node.ipl_again().await;
        }
        node.following.set(None);
        node.announce();
    }
}

impl Node {
    fn may_follow(&self, tier: Tier) -> bool {
        let is_in_role = match tier {
            Tier::Ha => self.stage.get() == Stage::Waiting && !self.is_suspended(),
            Tier::Dr => {
                self.stage.get() == Stage::Leading && self.is_dr_secondary() && !self.qmgr.leads()
            }
        };
        is_in_role && !self.is_taking_over.get() && !self.qmgr.has_failed()
    }

    fn source(&self, attempt: usize) -> Option<Source<'_>> {
        let side = self.sides().find(|side| self.may_follow(side.tier))?;
        let theirs = side.heard_if(self.ticks.get(), |it| it.is_source(side.tier))?;
        let mine = self.report(side.tier);
        if election::split(&mine, &theirs).bytes_here > 0 && !election::overrules(&theirs, &mine) {
            return None;
        }
        // In turn, as a link may carry heartbeats and yet not a stream.
        let count = side.links.len();
        let mut indexes = (0..count).map(|offset| (attempt + offset) % count);
        let index = indexes.find(|index| side.links[*index].get() == Some(theirs.facts.volume))?;
        Some(Source { side, incarnation: theirs.facts.incarnation, index })
    }

    fn wants(&self, source: &Source<'_>) -> bool {
        let is_it = |it: &Report| {
            it.facts.incarnation == source.incarnation && it.is_source(source.side.tier)
        };
        self.may_follow(source.side.tier) && source.side.heard_if(self.ticks.get(), is_it).is_some()
    }

    pub fn wants_repair(&self) -> bool {
        self.is_damaged() && !self.recollection.repair_has_failed.get()
    }

    /// What was sent on from here may no longer be this volume's history.
    pub fn end_feeds(&self) {
        self.sides().for_each(|side| side.feed.end());
        self.announce();
    }
}

impl Inlet<'_> {
    async fn run_to_end(&self) -> Break {
        let Err(ending) = self.run().await;
        if let Break::Unable(cause) = &ending {
            // Each can succeed where the other cannot: a resync in little memory, the log in little space.
            self.node.recollection.wants_resync.update(|wanted| !wanted);
            refuse(self.link, cause);
            let _ = self.link.poll_flush(core::task::Waker::noop());
        }
        ending
    }

    async fn run(&self) -> Result<Infallible, Break> {
        let (node, qmgr) = (self.node, &self.node.qmgr);
        let wants_resync = node.wants_repair() || node.recollection.wants_resync.get();
        let asked = [qmgr.batch_limits().0 as u64, wants_resync.into()];
        send(self.link, Kind::Follow, &asked, &node.report_to_send(self.source.side.tier));
        let [mut sequence, keeps_tail, needs_resync, is_rewrite] =
            self.receive().await?.of_kind(Kind::Accept)?.numbers()?;
        if keeps_tail == 0 || qmgr.lost_counter().is_some() {
            node.was_in_sync.update(|was| was && qmgr.lost_counter().is_none());
            qmgr.drop_tail().await.map_err(|fault| Break::Unable(fault.0))?;
        }
        if needs_resync != 0 {
            node.was_in_sync.set(false);
            qmgr.settle_tail();
            sequence =
                resync::take_difference(self, self.source.side.tier, is_rewrite != 0).await?;
            self.is_repairing.set(false);
            send(self.link, Kind::Flushed, &[sequence], &[]);
        }
        let mut batches = Chain::default();
        loop {
            let mut message = self.receive().await?;
            // The leader sends no more until it has committed the last.
            qmgr.settle_tail();
            match message.kind {
                Kind::Data => {
                    qmgr.take_in(&mut batches, message.rest()).await.map_err(Break::Unable)?
                }
                Kind::End => {
                    let ([is_awaited], goes_back) =
                        (message.numbers()?, sequence != qmgr.committed_sequence());
                    let flushed =
                        qmgr.follow(core::mem::take(&mut batches), sequence, is_awaited != 0);
                    sequence = flushed.await.map_err(Break::Unable)?;
                    send(self.link, Kind::Flushed, &[sequence], &[]);
                    if goes_back {
                        node.end_feeds();
                    }
                }
                _ => return Err(Break::unexpected()),
            }
        }
    }

    /// The next message that is more than a sign of life.
    pub async fn receive(&self) -> Result<Message, Break> {
        let (node, side) = (self.node, self.source.side);
        loop {
            let asked_tick = node.ticks.get();
            let mut has_waited = false;
            let received = wait_for(|waker| {
                if !node.wants(self.source) || node.wants_repair() && !self.is_repairing.get() {
                    return Poll::Ready(Err(Break::Passing));
                }
                if let Poll::Ready(Err(error)) = self.link.poll_flush(waker) {
                    return Poll::Ready(Err(error.into()));
                }
                match self.link.poll_receive(waker) {
                    Poll::Pending if node.ticks.get() - asked_tick >= side.silent_ticks_max => {
                        Poll::Ready(Err(Break::Link(
                            "the leader's stream has fallen silent".into(),
                        )))
                    }
                    Poll::Pending => {
                        has_waited = true;
                        node.changes.wait(waker)
                    }
                    Poll::Ready(bytes) => Poll::Ready(bytes.map_err(Break::from)),
                }
            });
            let mut message = Message::new(received.await?)?;
            if message.kind == Kind::Committed {
                let [committed] = message.numbers()?;
                if node.qmgr.tail().is_some_and(|tail| tail.reaches.sequence <= committed) {
                    node.qmgr.settle_tail();
                }
                continue;
            }
            // A leader that is always ahead must not keep the heartbeats from running.
            if !has_waited && message.kind != Kind::End {
                defer().await;
            }
            return Ok(message);
        }
    }
}
