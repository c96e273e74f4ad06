//! The one ECB that changes roles: it takes over, gives the standby up or waits for it, and steps down.

use alloc::rc::Rc;
use core::task::Poll;

use highbar_runtime::ecb::wait_for;

use super::election;
use super::node::{Node, PATIENT_DETECTIONS};
use super::report::{Report, Stage, Tier};
use super::witness::{Claim, Denial};

/// For the last report, and the last replies to clients, to be sent.
const PARTING_NS: u64 = 100_000_000;
const DEPOSED: &str = "the witness names the partner";

pub async fn govern(node: Rc<Node>) {
    loop {
        let revision = node.revision.get();
        if node.ticks.get() >= node.forced_until_tick.get() {
            node.recollection.is_forced.iter().for_each(|is_forced| is_forced.set(false));
        }
        match node.stage.get() {
            Stage::Waiting if node.should_take_over() => node.take_over().await,
            Stage::Waiting => {}
            Stage::Leading if node.qmgr.leads() => node.keep_leading().await,
            Stage::Leading if node.is_forced(Tier::Dr) => node.take_over().await,
            Stage::Leading => node.keep_leading_copies(),
            Stage::Leaving => return,
        }
        node.until(|| node.revision.get() != revision).await;
    }
}

impl Node {
    fn should_take_over(&self) -> bool {
        let partner = self.partner();
        if self.ha.is_none() || self.is_forced(Tier::Ha) || self.is_forced(Tier::Dr) {
            return !partner.is_some_and(|it| it.leads());
        }
        match partner {
            Some(theirs) => {
                !theirs.leads() && election::wins(&self.report(Tier::Ha), &theirs, self.mode)
            }
            None if self.ticks.get() < self.detection_ticks => false,
            None => election::wins_alone(&self.report(Tier::Ha), self.mode, self.was_in_sync.get()),
        }
    }

    async fn take_over(&self) {
        self.is_taking_over.set(true);
        self.stir();
        self.until(|| self.following.get().is_none()).await;
        // The stream may have brought more, or the partner may be back.
        let is_still_due = self.stage.get() == Stage::Leading || self.should_take_over();
        let has_failed = is_still_due && !self.begin_to_lead().await;
        self.is_taking_over.set(false);
        self.announce();
        if has_failed {
            self.ecbs.sleep_for(self.tick_ns).await;
        }
    }

    async fn begin_to_lead(&self) -> bool {
        let is_made_primary = self.is_forced(Tier::Dr);
        let is_forced = self.is_forced(Tier::Ha) || is_made_primary;
        if self.is_dr_secondary() && !is_made_primary {
            // No witness is asked here, and keeping a stale tail would make a split out of nothing.
            let is_stale = |it: Rc<Report>| election::is_tail_stale(&self.report(Tier::Ha), &it);
            let partner = self.ha.as_ref().and_then(|ha| ha.last_heard());
            if partner.is_some_and(is_stale) && self.qmgr.drop_tail().await.is_err() {
                return false;
            }
            self.qmgr.settle_tail();
        } else {
            let claim = Claim { as_standby: true, may_found: self.partner().is_some(), is_forced };
            let Ok(counter) = self.next_counter(claim).await else { return false };
            // A gap in the epochs is one that the partner has led. If forced, there is no telling.
            if is_forced || counter > 1 + self.report(Tier::Ha).with_tail().counter() {
                self.qmgr.drop_nonpersistent();
            }
            // While the witness was asked, the partner may have told of an order to be secondary.
            if is_made_primary && self.is_dr_secondary() {
                self.change_standing(|standing| standing.is_dr_secondary.set(0));
            }
            if self.store_standing().await.is_err() || self.qmgr.begin_epoch(counter).await.is_err()
            {
                return false;
            }
            let wait_ticks = if is_forced { 0 } else { self.ticks_to_wait_for_standby() };
            self.serves_by_tick.set(Some(self.ticks.get().saturating_add(wait_ticks)));
            self.console
                .say("REPL0010I", format_args!("this machine is active, in epoch {counter}"));
        }
        self.recollection.is_forced.iter().for_each(|is_forced| is_forced.set(false));
        if self.stage.get() == Stage::Waiting {
            self.stage.set(Stage::Leading);
        }
        true
    }

    /// What is confirmed before the standby is in sync has one copy, and stops it from taking over.
    fn ticks_to_wait_for_standby(&self) -> u64 {
        let is_fresh_pair = self.ha.is_some() && self.qmgr.lineage().reached().work_bytes == 0;
        let is_near = |it: Rc<Report>| it.facts.stage == Stage::Waiting && !it.is_suspended();
        match self.partner().is_some_and(is_near) {
            _ if is_fresh_pair => u64::MAX,
            true => self.detection_ticks / 2,
            false => 0,
        }
    }

    /// After `Ok`, the witness names no standby.
    async fn next_counter(&self, claim: Claim) -> Result<u64, Denial> {
        let partner = self.ha.as_ref().and_then(|ha| ha.last_heard());
        let reports = [self.report(Tier::Ha)].into_iter().chain(partner.as_deref().cloned());
        let counter = 1 + reports.map(|it| it.with_tail().counter()).max().unwrap_or(0);
        let Some(witness) = &self.witness else { return Ok(counter) };
        witness.begin_epoch(claim, counter).await.inspect_err(|denial| self.note_denial(denial))
    }

    fn note_denial(&self, denial: &Denial) {
        let cause = match denial {
            Denial::NotNamed => "the witness does not name this volume as up to date".into(),
            Denial::Unknown(cause) => cause.clone(),
        };
        self.set_cause(Tier::Ha, Some(cause));
    }

    /// For the leader of a DR secondary. It has no clients, and so can step down with no IPL.
    fn keep_leading_copies(&self) {
        let is_outranked = self.partner().is_some_and(|theirs| {
            let mine = self.report(Tier::Ha);
            let is_relieved = self.side(Tier::Ha).feed.is_caught_up.get()
                && election::reason_to_hand_over(&mine, &theirs, self.mode).is_some();
            is_relieved || election::yields(&mine, &theirs, false)
        });
        if is_outranked || self.is_suspended() || !self.is_dr_secondary() {
            self.stage.set(Stage::Waiting);
            self.announce();
        }
    }

    async fn keep_leading(&self) {
        let is_due = |tick| tick <= self.ticks.get() || self.standby.is_vouched_for.get();
        if self.serves_by_tick.get().is_some_and(is_due) {
            self.serves_by_tick.set(None);
            self.may_serve.set(true);
            self.stir();
        }
        if self.wants_dr_secondary.get() || self.is_dr_secondary() {
            self.come_to_rest().await;
            self.change_standing(|standing| standing.is_dr_secondary.set(1));
            return self.step_down("it is now the DR secondary").await;
        }
        let (Some(ha), standby, partner) = (&self.ha, &self.standby, self.partner()) else {
            return;
        };
        let mine = self.report(Tier::Ha);
        let is_deposed =
            self.witness.as_ref().is_some_and(|it| it.has_deposed(mine.lineage.counter()));
        let is_outranked =
            |theirs: &Report| election::yields(&mine, theirs, self.witness.is_some());
        if is_deposed {
            self.step_down(DEPOSED).await;
        } else if partner.as_deref().is_some_and(is_outranked) {
            self.step_down("the partner is to lead").await;
        } else if standby.wants_new_epoch.get() {
            self.go_alone().await;
        } else if !self.qmgr.awaits_standby() {
            if ha.feed.is_caught_up.get()
                && !self.has_lost(partner.as_deref(), ha.feed.follower.get())
            {
                standby.awaited.set(ha.feed.follower.get());
                self.qmgr.await_standby();
            }
        } else if self.has_lost(partner.as_deref(), standby.awaited.get()) {
            self.go_alone().await;
        } else if !standby.is_vouched_for.get() {
            self.vouch().await;
        } else if let Some(reason) =
            partner.and_then(|it| election::reason_to_hand_over(&mine, &it, self.mode))
            && ha.feed.is_caught_up.get()
        {
            self.come_to_rest().await;
            self.hands_over.set(true);
            self.step_down(reason).await;
        }
    }

    fn has_lost(&self, partner: Option<&Report>, volume: Option<u64>) -> bool {
        let is_present = |it: &Report| {
            Some(it.facts.volume) == volume
                && it.facts.stage != Stage::Leaving
                && !it.is_suspended()
        };
        !partner.is_some_and(is_present)
            || self.standby.ticks_without_stream.get() >= self.detection_ticks
            || self.standby.ticks_without_flush.get() >= self.detection_ticks * PATIENT_DETECTIONS
    }

    async fn go_alone(&self) {
        let (standby, is_for_stream) = (&self.standby, self.standby.wants_new_epoch.get());
        // Even a swap that seems to fail may have cleared the standby's name.
        standby.is_vouched_for.set(false);
        self.announce();
        let may_found = self.partner().is_some_and(|it| !it.leads());
        let counter =
            match self.next_counter(Claim { as_standby: false, may_found, is_forced: false }).await
            {
                Ok(counter) => counter,
                Err(Denial::NotNamed) => return self.step_down(DEPOSED).await,
                Err(Denial::Unknown(_)) => return self.ecbs.sleep_for(self.tick_ns).await,
            };
        if !is_for_stream {
            self.side(Tier::Ha).feed.end();
        }
        if standby.awaited.take().is_some() {
            self.console.say(
                "REPL0011W",
                format_args!("this machine goes on without its standby, in epoch {counter}"),
            );
        }
        if self.qmgr.begin_epoch(counter).await.is_err() {
            return core::future::pending().await;
        }
        standby.wants_new_epoch.set(false);
        standby.ticks_without_flush.set(0);
        self.announce();
    }

    async fn vouch(&self) {
        let Some(volume) = self.standby.awaited.get().filter(|_| self.qmgr.standby_is_in_sync())
        else {
            return;
        };
        if let Some(witness) = &self.witness
            && let Err(denial) = witness.name_standby(volume, self.qmgr.lineage().counter()).await
        {
            self.note_denial(&denial);
            return match denial {
                Denial::NotNamed => self.step_down(DEPOSED).await,
                Denial::Unknown(_) => self.ecbs.sleep_for(self.tick_ns).await,
            };
        }
        self.standby.is_vouched_for.set(true);
        self.announce();
    }

    /// Commits nothing more, and gives the followers a while to get all that has been.
    async fn come_to_rest(&self) {
        self.close_doors();
        let is_sent = || {
            let is_behind = |feed: &super::side::Feed| {
                feed.follower.get().is_some() && feed.flushed.get() < self.qmgr.committed_sequence()
            };
            self.qmgr.shipment().is_none() && !self.sides().any(|side| is_behind(&side.feed))
        };
        let rest = wait_for(|waker| {
            self.changes.add(waker);
            if is_sent() { Poll::Ready(()) } else { self.qmgr.poll_batches(waker) }
        });
        self.ecbs.within(self.detection_ns(), rest).await;
    }

    fn close_doors(&self) {
        self.qmgr.halt();
        self.serves_by_tick.set(None);
        self.may_serve.set(false);
        self.is_serving.set(false);
    }

    async fn step_down(&self, reason: &str) {
        self.close_doors();
        self.console.say("REPL0012W", format_args!("this machine steps down: {reason}"));
        // If the volume has failed, the IPL will say so.
        let _ = self.store_standing().await;
        self.stage.set(Stage::Leaving);
        self.ipl_again().await;
    }

    pub async fn ipl_again(&self) {
        self.announce();
        self.ecbs.sleep_for(PARTING_NS).await;
        self.wants_ipl.set(true);
        self.stir();
        core::future::pending().await
    }

    pub async fn leave(&self) {
        if self.qmgr.leads() && !self.qmgr.has_failed() {
            self.come_to_rest().await;
        }
        self.close_doors();
        self.stage.set(Stage::Leaving);
        self.announce();
        self.ecbs.sleep_for(PARTING_NS).await;
    }
}
