//! The follower's end of a stream.

use alloc::rc::Rc;
use core::cell::Cell;
use core::convert::Infallible;

use highbar_runtime::ecb::race;
use highbar_store::memory::Chain;

use super::inlet::{Inlet, Source};
use super::message::{Break, Kind, refuse, send};
use super::node::Node;
use super::role::Intake;
use super::{election, resync};

/// After either end has said that it cannot go on.
const REFUSED_DETECTIONS: u32 = 2;

pub async fn follow(node: Rc<Node>) {
    let recollection = &node.recollection;
    for attempt in 0.. {
        node.ecbs.sleep_until(recollection.follows_again_at.get()).await;
        let source = node.changes.until(|| node.source(attempt)).await;
        let tier = source.side.tier;
        assert_eq!(node.role.intake.replace(Intake::Following(tier)), Intake::Idle);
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
        let pause = match ending {
            Break::Passing | Break::Link(_) => node.tick / 8,
            Break::Refused(_) | Break::Unable(_) => node.detection() * REFUSED_DETECTIONS,
        };
        recollection.follows_again_at.set(node.ecbs.now() + pause);
        node.set_cause(tier, ending.into_cause());
        if node.qmgr.is_resyncing() && !node.qmgr.has_failed() {
            node.console.say(
                id!("REPL0030W"),
                format_args!(
                    "{tier}: the resync was cut short, so the copy from before it is used"
                ),
            );
            node.ipl_again().await;
        }
        node.role.intake.update(Intake::end_stream);
        node.announce();
    }
}

impl Node {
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
        let node @ Node { qmgr, follower, .. } = self.node;
        let wants_resync = node.wants_repair() || node.recollection.wants_resync.get();
        let asked = [follower.batch_limits().0 as u64, wants_resync.into()];
        send(self.link, Kind::Follow, &asked, &node.report_to_send(self.source.side.tier));
        let [mut sequence, keeps_tail, needs_resync, is_rewrite] =
            self.receive().await?.of_kind(Kind::Accept)?.numbers()?;
        if keeps_tail == 0 || qmgr.lost_counter().is_some() {
            node.role.was_in_sync.update(|was| was && qmgr.lost_counter().is_none());
            follower.drop_tail().await.map_err(|fault| Break::Unable(fault.0))?;
        }
        if needs_resync != 0 {
            node.role.was_in_sync.set(false);
            follower.settle_tail();
            sequence = resync::take_difference(self, is_rewrite != 0).await?;
            self.is_repairing.set(false);
            send(self.link, Kind::Flushed, &[sequence], &[]);
        }
        let mut batches = Chain::default();
        loop {
            let mut message = self.receive().await?;
            // The leader sends no more until it has committed the last.
            follower.settle_tail();
            match message.kind {
                Kind::Data => follower.take_in(&mut batches, message.rest()).await?,
                Kind::End => {
                    let ([is_awaited], goes_back) =
                        (message.numbers()?, sequence != qmgr.committed_sequence());
                    let flushed =
                        follower.follow(core::mem::take(&mut batches), sequence, is_awaited != 0);
                    sequence = flushed.await?;
                    send(self.link, Kind::Flushed, &[sequence], &[]);
                    if goes_back {
                        node.end_feeds();
                    }
                }
                _ => return Err(Break::unexpected()),
            }
        }
    }
}
