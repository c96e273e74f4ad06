//! Operators' commands. Each only records a wish, which the governor carries out, so that none is
//! left half done if its caller goes away.

use super::node::{Node, PATIENT_DETECTIONS};
use super::report::{Stage, Tier};
use super::side::Side;
use super::status::{Command, Refusal};

impl Node {
    pub async fn obey(&self, command: Command) -> Result<(), Refusal> {
        if self.role.stage.get() == Stage::Leaving {
            return Err(Refusal::SteppingDown);
        }
        let ha = self.ha.as_ref().ok_or(Refusal::NotConfigured);
        match command {
            Command::MakeDrPrimary => return self.make_dr_primary().await,
            Command::MakeDrSecondary => return self.make_dr_secondary().await,
            Command::MakeHaPrimary => return self.make_ha_primary(ha?).await,
            _ => _ = ha?,
        }
        let is_relieved = self.role.standby.get().is_in_sync()
            && self.partner().is_some_and(|it| !it.is_suspended());
        if command == Command::Suspend && self.qmgr.leads() && !is_relieved {
            return Err(Refusal::NoStandby);
        }
        self.change_standing(|standing| match command {
            Command::SetPreferred => standing.preferred.set(self.qmgr.volume_id()),
            Command::ClearPreferred => standing.preferred.set(0),
            _ => standing.is_suspended = (command == Command::Suspend).into(),
        });
        self.store_standing().await.map_err(Refusal::Volume)
    }

    async fn make_ha_primary(&self, ha: &Side) -> Result<(), Refusal> {
        if self.is_suspended() {
            return Err(Refusal::Suspended);
        }
        if self.qmgr.lost_counter().is_some() {
            return Err(Refusal::LogDamaged);
        }
        let is_waiting = self.role.stage.get() == Stage::Waiting;
        if is_waiting && ha.partition.get().is_none() && !self.has_no_source(ha).await {
            return Err(Refusal::PartnerActive);
        }
        self.name_winner(ha)?;
        if self.role.stage.get() != Stage::Waiting {
            return Ok(());
        }
        let has_taken_over = || {
            self.is_serving() || self.is_dr_secondary() && self.role.stage.get() == Stage::Leading
        };
        self.force(Tier::Ha, has_taken_over).await
    }

    async fn make_dr_primary(&self) -> Result<(), Refusal> {
        if self.dr.is_none() && !self.is_dr_secondary() {
            return Err(Refusal::NotConfigured);
        }
        self.check_is_active().await?;
        if let Some(dr) = &self.dr {
            if self.is_dr_secondary() && !self.has_no_source(dr).await {
                return Err(Refusal::OtherSitePrimary);
            }
            self.name_winner(dr)?;
        }
        if !self.is_dr_secondary() {
            return Ok(());
        }
        // Two new sites that are both secondary have nothing to wait for.
        let theirs = self.dr.as_ref().and_then(|dr| dr.heard(self.ticks.get()));
        let is_other_blank = theirs.is_some_and(|it| it.with_tail().reached().work_bytes == 0);
        if self.qmgr.lineage().epoch().is_none() && !is_other_blank {
            return Err(Refusal::NoCopy);
        }
        self.force(Tier::Dr, || self.is_serving()).await
    }

    async fn make_dr_secondary(&self) -> Result<(), Refusal> {
        self.dr.as_ref().ok_or(Refusal::NotConfigured)?;
        self.check_is_active().await?;
        if self.qmgr.leads() {
            self.memo(Tier::Dr).winner_rank.set(0);
            self.role.wants_dr_secondary.set(true);
            self.stir();
            self.until(|| self.role.stage.get() == Stage::Leaving).await;
        }
        self.is_dr_secondary().then_some(()).ok_or(Refusal::NotActive)?;
        self.store_standing().await.map_err(Refusal::Volume)
    }

    async fn check_is_active(&self) -> Result<(), Refusal> {
        // Just after an IPL, it may be about to be.
        let is_decided = self.until(|| {
            self.role.stage.get() != Stage::Waiting || self.role.intake.get().tier().is_some()
        });
        self.ecbs.within(self.detection() + self.tick, is_decided).await;
        if self.role.stage.get() == Stage::Leading { Ok(()) } else { Err(Refusal::NotActive) }
    }

    /// A partner that has only just failed is given the time to be missed.
    async fn has_no_source(&self, side: &Side) -> bool {
        let is_gone = || side.heard_if(self.ticks.get(), |it| it.is_source(side.tier)).is_none();
        let patience = self.silence(side) + self.tick;
        self.ecbs.within(patience, self.until(is_gone)).await.is_some()
    }

    /// Does nothing unless the operator can have seen that there is a split.
    fn name_winner(&self, side: &Side) -> Result<(), Refusal> {
        if side.partition.get().is_some() {
            let own = &self.memo(side.tier).winner_rank;
            let theirs = side.heard(self.ticks.get()).map_or(0, |it| it.facts.winner_rank);
            if theirs > own.get() {
                return Err(Refusal::PartnerNamed);
            }
            own.update(|rank| rank.max(theirs.saturating_add(1)));
            let text = format_args!("{}: this side has been named the winner", side.tier);
            self.console.say(id!("REPL0013I"), text);
            self.announce();
        }
        Ok(())
    }

    async fn force(&self, tier: Tier, is_done: impl Fn() -> bool) -> Result<(), Refusal> {
        let is_forced = &self.memo(tier).is_forced;
        is_forced.set(true);
        self.forced_until_tick.set(self.ticks.get() + self.detection_ticks * PATIENT_DETECTIONS);
        self.stir();
        // A resync that is cut short is undone by an IPL, and the takeover follows that.
        let is_over = || {
            is_done()
                || self.qmgr.is_resyncing()
                || !is_forced.get() && self.role.stage.get() != Stage::Leading
        };
        self.ecbs.within(2 * self.patience(), self.until(is_over)).await;
        if is_done() || self.qmgr.is_resyncing() || self.qmgr.leads() {
            return Ok(());
        }
        let cause = self.memo(Tier::Ha).cause.borrow().clone();
        Err(Refusal::NoTakeover(cause.unwrap_or_else(|| "the partner is active".into())))
    }
}
