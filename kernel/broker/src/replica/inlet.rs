//! What a follower reads its stream from, for as long as it wants that stream.
//!
//! A stream is given up only while it waits for the leader, never halfway through a write.

use core::cell::Cell;
use core::task::Poll;

use highbar_runtime::ecb::{defer, wait_for};

use super::link::Link;
use super::message::{Break, Kind, Message};
use super::node::Node;
use super::report::{Report, Stage, Tier};
use super::role::Intake;
use super::side::Side;

pub struct Inlet<'a> {
    pub node: &'a Node,
    pub source: &'a Source<'a>,
    pub link: &'a Link,
    /// Otherwise damage that comes to light ends the stream, so that the next can repair it.
    pub is_repairing: Cell<bool>,
}

pub struct Source<'a> {
    pub side: &'a Side,
    pub incarnation: u64,
    /// Which of the side's addresses.
    pub index: usize,
}

impl Node {
    pub fn may_follow(&self, tier: Tier) -> bool {
        let is_in_role = match tier {
            Tier::Ha => self.role.stage.get() == Stage::Waiting && !self.is_suspended(),
            Tier::Dr => {
                self.role.stage.get() == Stage::Leading
                    && self.is_dr_secondary()
                    && !self.qmgr.leads()
            }
        };
        let is_barred = matches!(self.role.intake.get(), Intake::Ending(_) | Intake::Barred);
        is_in_role && !is_barred && !self.qmgr.has_failed()
    }

    pub fn wants(&self, source: &Source<'_>) -> bool {
        let is_it = |it: &Report| {
            it.facts.incarnation == source.incarnation && it.is_source(source.side.tier)
        };
        self.may_follow(source.side.tier) && source.side.heard_if(self.ticks.get(), is_it).is_some()
    }
}

impl Inlet<'_> {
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
                _ = self.link.poll_flush(waker)?;
                if let Poll::Ready(bytes) = self.link.poll_receive(waker)? {
                    return Poll::Ready(Ok(bytes));
                }
                if node.ticks.get() - asked_tick >= side.silent_ticks_max {
                    let cause = "the leader's stream has fallen silent";
                    return Poll::Ready(Err(Break::Link(cause.into())));
                }
                has_waited = true;
                node.changes.wait(waker)
            });
            let mut message = Message::new(received.await?)?;
            if message.kind == Kind::Committed {
                let [committed] = message.numbers()?;
                if node.qmgr.tail().is_some_and(|tail| tail.reaches.sequence <= committed) {
                    node.follower.settle_tail();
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
