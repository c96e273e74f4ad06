//! The one ECB that changes roles, by carrying out what [`Situation::decide`] says.

use alloc::rc::Rc;
use alloc::string::ToString;
use core::task::Poll;

use highbar_runtime::ecb::wait_for;

use super::decision::{Action, DEPOSED, Situation};
use super::election;
use super::node::{Node, PARTING_TIME, PATIENT_DETECTIONS};
use super::report::{Report, Stage, Tier};
use super::role::{Intake, Service, Standby};
use super::side::Feed;
use super::witness::{Claim, Denial};

pub async fn govern(node: Rc<Node>) {
    loop {
        let revision = node.revision.get();
        if node.ticks.get() >= node.forced_until_tick.get() {
            node.end_orders();
        }
        if node.role.stage.get() == Stage::Leaving {
            return;
        }
        if let Service::DueBy(tick) = node.role.service()
            && (tick <= node.ticks.get() || node.role.standby.get().is_in_sync())
        {
            assert!(node.qmgr.leads());
            node.role.advance(Service::Starting);
            node.stir();
        }
        assert_eq!(node.role.standby.get().awaited().is_some(), node.leader.awaits_standby());
        if let Some(action) = node.situation().decide() {
            node.carry_out(action).await;
        }
        node.until(|| node.revision.get() != revision).await;
    }
}

impl Node {
    fn situation(&self) -> Situation {
        let feed = self.ha.as_ref().map(|ha| &ha.feed).filter(|feed| feed.is_caught_up.get());
        let (mine, witness) = (self.report(Tier::Ha), self.witness.as_ref());
        Situation {
            partner: self.partner(),
            is_early: self.ticks.get() < self.detection_ticks,
            was_in_sync: self.role.was_in_sync.get(),
            writes: self.qmgr.leads(),
            is_deposed: witness.is_some_and(|it| it.has_deposed(mine.lineage.counter())),
            is_made_ha_primary: self.memo(Tier::Ha).is_forced.get(),
            is_made_dr_primary: self.memo(Tier::Dr).is_forced.get(),
            is_made_dr_secondary: self.role.wants_dr_secondary.get(),
            standby: self.role.standby.get(),
            caught_up: feed.and_then(|feed| feed.follower.get()),
            is_stalled: self.role.ticks_without_stream.get() >= self.detection_ticks
                || self.role.ticks_without_flush.get() >= self.detection_ticks * PATIENT_DETECTIONS,
            wants_new_epoch: self.role.wants_new_epoch.get(),
            mine,
        }
    }

    async fn carry_out(&self, action: Action) {
        match action {
            Action::TakeOver => self.take_over().await,
            Action::StandBack => {
                let service = self.role.service();
                assert_eq!(service, Service::Withheld, "clients would outlast its lead");
                self.role.stage.set(Stage::Waiting);
                self.announce();
            }
            Action::BecomeSecondary => {
                self.come_to_rest().await;
                self.change_standing(|standing| standing.is_dr_secondary.set(1));
                self.step_down("it is now the DR secondary").await;
            }
            Action::StepDown(reason) => self.step_down(reason).await,
            Action::HandOver(reason) => {
                self.come_to_rest().await;
                self.role.advance(Service::HandedOver);
                self.step_down(reason).await;
            }
            Action::GoAlone => self.go_alone().await,
            Action::Await(volume) => {
                self.role.standby.set(Standby::Awaited(volume));
                self.leader.await_standby();
            }
            Action::Vouch(volume) if self.leader.standby_is_in_sync() => self.vouch(volume).await,
            Action::Vouch(_) => {}
        }
    }

    fn end_orders(&self) {
        self.recollection.memos.iter().for_each(|memo| memo.is_forced.set(false));
    }

    async fn take_over(&self) {
        self.role.intake.update(Intake::bar);
        self.stir();
        self.until(|| self.role.intake.get() == Intake::Barred).await;
        // The stream may have brought more, or the partner may be back.
        let is_still_due =
            self.role.stage.get() == Stage::Leading || self.situation().should_take_over();
        let has_failed = is_still_due && !self.begin_to_lead().await;
        assert_eq!(self.role.intake.replace(Intake::Idle), Intake::Barred, "a stream has begun");
        self.announce();
        if has_failed {
            self.ecbs.sleep_for(self.tick).await;
        }
    }

    async fn begin_to_lead(&self) -> bool {
        let is_made_primary = self.memo(Tier::Dr).is_forced.get();
        let is_forced = self.memo(Tier::Ha).is_forced.get() || is_made_primary;
        if self.is_dr_secondary() && !is_made_primary {
            // No witness is asked here, and keeping a stale tail would make a split out of nothing.
            let is_stale = |it: Rc<Report>| election::is_tail_stale(&self.report(Tier::Ha), &it);
            let partner = self.ha.as_ref().and_then(|ha| ha.last_heard());
            if partner.is_some_and(is_stale) && self.follower.drop_tail().await.is_err() {
                return false;
            }
            self.follower.settle_tail();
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
            if self.store_standing().await.is_err()
                || self.leader.begin_epoch(counter).await.is_err()
            {
                return false;
            }
            let wait_ticks = if is_forced { 0 } else { self.ticks_to_wait_for_standby() };
            self.role.advance(Service::DueBy(self.ticks.get().saturating_add(wait_ticks)));
            self.console
                .say(id!("REPL0010I"), format_args!("this machine is active, in epoch {counter}"));
        }
        self.end_orders();
        if self.role.stage.get() == Stage::Waiting {
            self.role.stage.set(Stage::Leading);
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
        self.set_cause(Tier::Ha, Some(denial.to_string()));
    }

    async fn heed(&self, denial: Denial) {
        match denial {
            Denial::NotNamed => self.step_down(DEPOSED).await,
            Denial::Unknown(_) => self.ecbs.sleep_for(self.tick).await,
        }
    }

    async fn go_alone(&self) {
        let is_for_stream = self.role.wants_new_epoch.get();
        // Even a swap that seems to fail may have cleared the standby's name.
        self.role.standby.update(|it| it.awaited().map_or(Standby::Absent, Standby::Awaited));
        self.announce();
        let may_found = self.partner().is_some_and(|it| !it.leads());
        let claim = Claim { as_standby: false, may_found, is_forced: false };
        let counter = match self.next_counter(claim).await {
            Ok(counter) => counter,
            Err(denial) => return self.heed(denial).await,
        };
        if !is_for_stream {
            self.side(Tier::Ha).feed.end();
        }
        if self.role.standby.take() != Standby::Absent {
            let text = format_args!("this machine goes on without its standby, in epoch {counter}");
            self.console.say(id!("REPL0011W"), text);
        }
        if self.leader.begin_epoch(counter).await.is_err() {
            return core::future::pending().await;
        }
        self.role.wants_new_epoch.set(false);
        self.role.ticks_without_flush.set(0);
        self.announce();
    }

    async fn vouch(&self, volume: u64) {
        if let Some(witness) = &self.witness
            && let Err(denial) = witness.name_standby(volume, self.qmgr.lineage().counter()).await
        {
            self.note_denial(&denial);
            return self.heed(denial).await;
        }
        self.role.standby.set(Standby::InSync(volume));
        self.announce();
    }

    /// Commits nothing more, and gives the followers a while to get all that has been.
    async fn come_to_rest(&self) {
        self.close_doors();
        let is_sent = || {
            let is_behind = |feed: &Feed| {
                feed.follower.get().is_some() && feed.flushed.get() < self.qmgr.committed_sequence()
            };
            self.leader.shipment().is_none() && !self.sides().any(|side| is_behind(&side.feed))
        };
        let rest = wait_for(|waker| {
            self.changes.add(waker);
            if is_sent() { Poll::Ready(()) } else { self.leader.poll_batches(waker) }
        });
        self.ecbs.within(self.detection(), rest).await;
    }

    fn close_doors(&self) {
        self.leader.halt();
        self.role.advance(Service::Closed);
    }

    async fn step_down(&self, reason: &str) {
        self.close_doors();
        self.console.say(id!("REPL0012W"), format_args!("this machine steps down: {reason}"));
        // If the volume has failed, the IPL will say so.
        let _ = self.store_standing().await;
        self.role.stage.set(Stage::Leaving);
        self.ipl_again().await;
    }

    pub async fn leave(&self) {
        if self.qmgr.leads() && !self.qmgr.has_failed() {
            self.come_to_rest().await;
        }
        self.close_doors();
        self.role.stage.set(Stage::Leaving);
        self.announce();
        self.ecbs.sleep_for(PARTING_TIME).await;
    }
}
