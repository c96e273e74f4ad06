//! The appliance's commands, and the steps that several of them take.

pub mod create;
pub mod display;
pub mod group;
pub mod managers;
pub mod recovery;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use highbar_kernel::admin::CopyStatus;
use highbar_kernel::replica::DrRole;

use super::config::{Config, Name};
use super::protocol::{Action, Report};
use super::say;
use super::session::{RETRY_PAUSE, Session, Side};

const PATIENCE: Duration = Duration::from_secs(90);

#[derive(clap::Args, Debug)]
pub struct Named {
    /// The queue manager
    #[arg(value_name = "QMNAME")]
    name: Name,
}

#[derive(clap::Args, Debug)]
pub struct NamedByOption {
    /// The queue manager
    #[arg(short = 'm', value_name = "QMNAME")]
    name: Name,
}

fn sides(config: &Config) -> &'static [Side] {
    if config.ha.is_some() { &[Side::Here, Side::Partner] } else { &[Side::Here] }
}

impl Session {
    /// The halves that can be reached. One that cannot is mentioned, with what that means.
    fn reachable(&self, config: &Config, so: &str) -> Result<&'static [Side]> {
        match config.ha.as_ref().map(|_| self.inspect(Side::Partner, config)) {
            Some(Err(cause)) => {
                say(format!("Warning: {cause:#}. {so}")).map(|()| &[Side::Here][..])
            }
            _ => Ok(sides(config)),
        }
    }

    /// Until this node's half is as wanted. It fails if the queue manager does, or ends.
    fn wait(
        &self,
        config: &Config,
        to_be: &str,
        is_so: impl Fn(&Report) -> bool,
    ) -> Result<Report> {
        let (name, began, mut earlier) = (&config.name, Instant::now(), None);
        loop {
            let report = self.inspect(Side::Here, config)?;
            if report.answers() && is_so(&report) {
                return Ok(report);
            }
            let has_failed = report.failures > *earlier.get_or_insert(report.failures);
            if let Some(failure) = report.failure.filter(|_| has_failed) {
                bail!("{name} failed: {failure}");
            }
            ensure!(report.is_kept, "{name} has ended");
            ensure!(began.elapsed() < PATIENCE, "{name} is not {to_be} yet: see status {name}");
            thread::sleep(RETRY_PAUSE);
        }
    }

    /// Starts the halves on `sides`, and waits until one leads. A queue manager that cannot start is
    /// left ended, so that it does not go on failing.
    fn start(&self, config: &Config, sides: &[Side], is_hidden: bool) -> Result<Report> {
        for side in sides {
            self.act::<()>(*side, config, Action::Start { is_hidden })?;
        }
        let mut started = self.wait(config, "started", |_| true);
        if sides.contains(&Side::Partner) && started.is_ok() {
            started = self.wait_for_leader(config);
        }
        let is_failing = |side| self.inspect(side, config).is_ok_and(|it| it.failure.is_some());
        if started.is_err() {
            for side in sides.iter().filter(|side| is_failing(**side)) {
                self.act::<()>(*side, config, Action::End)?;
            }
        }
        started
    }

    fn wait_for_leader(&self, config: &Config) -> Result<Report> {
        let has_leader = |report: &Report| {
            let displays = &report.displays;
            report.serves()
                || (displays.dr_role() == Some(DrRole::Secondary) && displays.is_ha_primary())
                || displays.partner_is_primary()
                || displays.ha_is(CopyStatus::Partitioned)
                || displays.ha_is(CopyStatus::Suspended)
        };
        let failure_there = || {
            let there = self.inspect(Side::Partner, config).ok()?;
            there.failure.clone().filter(|_| !there.answers())
        };
        let report =
            self.wait(config, "active", |it| has_leader(it) || failure_there().is_some())?;
        match failure_there().filter(|_| !has_leader(&report)) {
            Some(failure) => bail!("{} failed on the other node: {failure}", config.name),
            None => Ok(report),
        }
    }

    /// The standby goes first, so that it does not take over. Returns whether any was running.
    fn end(&self, config: &Config, sides: &[Side]) -> Result<bool> {
        let inspect = |side: &Side| Ok((*side, self.inspect(*side, config)?));
        let mut halves = sides.iter().map(inspect).collect::<Result<Vec<_>>>()?;
        halves.sort_by_key(|(_, report)| report.displays.is_ha_primary());
        for (side, _) in &halves {
            self.act::<()>(*side, config, Action::End)?;
        }
        Ok(halves.iter().any(|(_, report)| report.is_kept))
    }

    /// Ends the queue manager for `change`, and starts it again if it was running.
    fn while_ended<T>(
        &self,
        config: &Config,
        ended: &[Side],
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let was_running = self.end(config, ended)?;
        let (changed, config) = (change(), self.config(&config.name)?);
        let start =
            || self.start(&config, self.reachable(&config, "Only this half starts.")?, false);
        let started = was_running.then(start).transpose();
        let changed = changed?;
        started.context("the change is made, but the queue manager did not start again")?;
        Ok(changed)
    }

    /// The other half goes first: this one is what the command can be given again for.
    fn delete(&self, config: &Config, sides: &[Side]) -> Result<()> {
        sides.iter().rev().try_for_each(|side| self.act(*side, config, Action::Delete))
    }
}
