//! Between two lives: damage, new settings, and IPLs until one succeeds.

use highbar_kernel::ctka::Size;
use highbar_kernel::ipl::{Exit, IplError};
use highbar_kernel::offline::{self, Finding, Report};
use highbar_kernel::qmgr::Kind;
use highbar_kernel::system::System;

use crate::model::Keeping;
use crate::plan::{self, MQM_BYTES_MAX};
use crate::seed::Seed;
use crate::{Ending, damage};

const IPLS_MAX: usize = 100;

impl Seed {
    /// A volume may be salvaged whether it needs to be or not.
    pub fn decay(&mut self) {
        if self.world.plan.damaging && self.random.percent(50) {
            for _ in 0..self.random.skewed(1..=4) {
                damage::inflict(&self.world.simulator, &mut self.random);
            }
        }
        let plan = &self.world.plan;
        if self.random.percent(plan.tool_percent(if plan.damaging { 10 } else { 1 })) {
            self.salvage();
        }
    }

    pub fn recover(&mut self) -> System {
        for _ in 0..IPLS_MAX {
            self.plan_read_errors(60);
            let report = self.verify();
            let ending = match self.try_ipl() {
                Ok(system) => {
                    self.world.simulator.cancel_outage();
                    self.world.model().keeping = Keeping::None;
                    self.check_recovery(&system, &report);
                    return system;
                }
                Err(ending) => ending,
            };
            if ending == Ending::Down {
                let model = &mut self.world.model();
                model.keeping = model.keeping.min(Keeping::InDoubt);
            }
            self.restart();
            match ending {
                Ending::Down => self.world.count("outages in recovery"),
                Ending::Exited(Exit::Failed(cause)) => self.answer_refusal(&cause, &report),
                Ending::Exited(Exit::Stopped) => panic!("recovery: a stop that nobody asked for"),
            }
        }
        panic!("recovery: {IPLS_MAX} IPLs in a row have failed")
    }

    /// An outage alone leaves a whole volume, and damage no contradiction that it does not name.
    pub fn verify(&mut self) -> Report {
        let report = offline::verify(self.world.simulator.clone(), &mut |_| {});
        let excuses = &mut self.world.model().excuses;
        self.work_may_be_undone |= excuses.is_severe() || excuses.hides_in_log_tail();
        if excuses.is_severe() {
            return report.unwrap_or_default();
        }
        let report = report.unwrap_or_else(|error| panic!("verify: {error}"));
        for finding in &report.findings {
            let explained = excuses.is_harmed() && !matches!(finding, Finding::Contradiction(_));
            assert!(explained, "verify: {finding}");
        }
        self.world.count("volumes verified");
        self.world.count_at_scale("at scale: volumes verified");
        report
    }

    fn try_ipl(&mut self) -> Result<System, Ending> {
        if self.random.percent(15) {
            self.plan_outage(8);
        }
        if self.random.percent(10) {
            self.world.simulator.shift_wall_clock(self.random.within(0..=40_000) as i64 - 20_000);
        }
        if self.world.plan.resizing && self.random.percent(60) {
            let settings = plan::later_settings(&mut self.random);
            self.configure(&settings);
        }
        self.rig.ipl()
    }

    /// Does what the message tells the operator to.
    fn answer_refusal(&mut self, cause: &str, report: &Report) {
        let resizing = self.world.plan.resizing;
        if self.world.model().excuses.cover_stop(cause) {
            let noticed = !report.is_whole() || self.world.model().excuses.is_severe();
            assert!(noticed, "verify: a volume is called whole, but {cause}");
            self.world.count("IPLs stopped by damage");
            return self.salvage();
        } else if resizing && cause.starts_with("CTKA MQM=") {
            self.configure(&format!("MQM={}", Size(MQM_BYTES_MAX)));
        } else if resizing && cause.starts_with("CTKA LOG=") {
            self.configure("LOG=1M");
        } else {
            panic!("recovery: {cause}");
        }
        self.world.count("IPLs refused for a setting");
    }

    fn configure(&self, settings: &str) {
        self.world.simulator.trace(format_args!("set: {settings}"));
        match self.rig.configure(settings) {
            Ok(_) => self.world.count("changes of CTKA"),
            Err(IplError::Ctka(_)) => {}
            Err(_) if self.world.simulator.is_down() || self.world.model().excuses.is_severe() => {}
            Err(error) => panic!("recovery: {error}"),
        }
    }

    fn check_recovery(&mut self, system: &System, report: &Report) {
        let (model, undone) =
            (&mut self.world.model(), std::mem::take(&mut self.work_may_be_undone));
        if undone {
            self.world.count("IPLs after damage that may undo work");
            model.doubt_everything();
        }
        let in_doubt = std::mem::take(&mut self.definitions_in_doubt) || undone;
        self.world.records.borrow_mut().check_recovery(&self.world, system, in_doubt);
        for (index, queue) in self.world.plan.queues.iter().enumerate() {
            let found = system.qmgr.definition(Kind::LocalQueue, &queue.name);
            model.check_definition(index, found, in_doubt);
            let status = system.qmgr.queue_status(&queue.name);
            model.check_depth(index, status);
            let held = status.map_or(0, |it| it.depth + it.delayed_messages);
            let moving = status.map_or(0, |it| it.counts.uncommitted_puts);
            let summary = report.queues.iter().find(|summary| summary.name == queue.name);
            let foretold = summary.map_or(0, |summary| summary.depth);
            let is_right = (held..=held + moving).contains(&foretold);
            assert!(is_right || undone, "verify: {} has {held}, not {foretold}", queue.name);
        }
    }
}
