//! Operators' commands. Each only records a wish, which the governor carries out, so that none is
//! left half done if its caller goes away.

use alloc::format;
use alloc::string::String;

use super::Command;
use super::node::Node;
use super::report::{Stage, Tier};
use super::side::Side;

const NO_HA: &str = "this queue manager is not in an HA pair";
const NO_DR: &str = "this queue manager has no DR";
const NOT_ACTIVE: &str = "this is the HA standby: enter the command on the active half";

impl Node {
    pub async fn obey(&self, command: Command) -> Result<(), String> {
        if self.stage.get() == Stage::Leaving {
            return Err(super::STEPPING_DOWN.into());
        }
        let ha = self.ha.as_ref().ok_or(NO_HA);
        match command {
            Command::MakeDrPrimary => return self.make_dr_primary().await,
            Command::MakeDrSecondary => return self.make_dr_secondary().await,
            Command::MakeHaPrimary => return self.make_ha_primary(ha?).await,
            _ => _ = ha?,
        }
        let is_relieved = self.standby.is_vouched_for.get()
            && self.partner().is_some_and(|it| !it.is_suspended());
        if command == Command::Suspend && self.qmgr.leads() && !is_relieved {
            return Err("no standby is in sync, so nothing could take over".into());
        }
        self.change_standing(|standing| match command {
            Command::SetPreferred => standing.preferred.set(self.qmgr.volume_id()),
            Command::ClearPreferred => standing.preferred.set(0),
            _ => standing.is_suspended = (command == Command::Suspend).into(),
        });
        self.store_standing().await
    }

    async fn make_ha_primary(&self, ha: &Side) -> Result<(), String> {
        if self.is_suspended() {
            return Err("this machine is suspended: resume it first".into());
        }
        if self.qmgr.lost_counter().is_some() {
            return Err(
                "this volume's log is damaged: highbar salvage recovers its messages".into()
            );
        }
        let is_waiting = self.stage.get() == Stage::Waiting;
        if is_waiting && ha.partition.get().is_none() && !self.has_no_source(ha).await {
            return Err(
                "the partner is active: suspend it, or make this the preferred location".into()
            );
        }
        self.name_winner(ha)?;
        if self.stage.get() != Stage::Waiting {
            return Ok(());
        }
        let has_taken_over = || {
            self.is_serving.get() || self.is_dr_secondary() && self.stage.get() == Stage::Leading
        };
        self.force(Tier::Ha, has_taken_over).await
    }

    async fn make_dr_primary(&self) -> Result<(), String> {
        if self.dr.is_none() && !self.is_dr_secondary() {
            return Err(NO_DR.into());
        }
        self.check_is_active().await?;
        if let Some(dr) = &self.dr {
            if self.is_dr_secondary() && !self.has_no_source(dr).await {
                return Err("the other site is primary: make it secondary first".into());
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
            return Err("this site has no copy yet: its first synchronization has not ended".into());
        }
        self.force(Tier::Dr, || self.is_serving.get()).await
    }

    async fn make_dr_secondary(&self) -> Result<(), String> {
        self.dr.as_ref().ok_or(NO_DR)?;
        self.check_is_active().await?;
        if self.qmgr.leads() {
            self.recollection.winner_rank[Tier::Dr as usize].set(0);
            self.wants_dr_secondary.set(true);
            self.stir();
            self.until(|| self.stage.get() == Stage::Leaving).await;
        }
        if self.is_dr_secondary() { self.store_standing().await } else { Err(NOT_ACTIVE.into()) }
    }

    async fn check_is_active(&self) -> Result<(), String> {
        // Just after an IPL, it may be about to be.
        let is_decided =
            self.until(|| self.stage.get() != Stage::Waiting || self.following.get().is_some());
        self.ecbs.within(self.detection_ns() + self.tick_ns, is_decided).await;
        if self.stage.get() == Stage::Leading { Ok(()) } else { Err(NOT_ACTIVE.into()) }
    }

    /// A partner that has only just failed is given the time to be missed.
    async fn has_no_source(&self, side: &Side) -> bool {
        let is_gone = || side.heard_if(self.ticks.get(), |it| it.is_source(side.tier)).is_none();
        let patience_ns = self.tick_ns * (side.silent_ticks_max + 1);
        self.ecbs.within(patience_ns, self.until(is_gone)).await.is_some()
    }

    /// Does nothing unless the operator can have seen that there is a split.
    fn name_winner(&self, side: &Side) -> Result<(), String> {
        if side.partition.get().is_some() {
            let own = &self.recollection.winner_rank[side.tier as usize];
            let theirs = side.heard(self.ticks.get()).map_or(0, |it| it.facts.winner_rank);
            if theirs > own.get() {
                return Err("the partner has already been named the winner".into());
            }
            own.update(|rank| rank.max(theirs.saturating_add(1)));
            self.console.say(
                "REPL0013I",
                format_args!("{}: this side has been named the winner", side.tier),
            );
            self.announce();
        }
        Ok(())
    }

    async fn force(&self, tier: Tier, is_done: impl Fn() -> bool) -> Result<(), String> {
        let is_forced = &self.recollection.is_forced[tier as usize];
        is_forced.set(true);
        self.forced_until_tick.set(self.ticks.get() + self.patience_ns() / self.tick_ns);
        self.stir();
        // A resync that is cut short is undone by an IPL, and the takeover follows that.
        let is_over = || {
            is_done()
                || self.qmgr.is_drafting()
                || !is_forced.get() && self.stage.get() != Stage::Leading
        };
        self.ecbs.within(2 * self.patience_ns(), self.until(is_over)).await;
        if is_done() || self.qmgr.is_drafting() || self.qmgr.leads() {
            return Ok(());
        }
        let cause = self.recollection.causes[Tier::Ha as usize].borrow().clone();
        Err(format!(
            "it could not take over: {}",
            cause.as_deref().unwrap_or("the partner is active")
        ))
    }
}
