//! The course of a seed: a format, some lives that end badly, and a last one that drains.

use std::rc::Rc;

use highbar_kernel::layout::RECORD_BYTES;
use highbar_kernel::layout::geometry::FULL_SIZE;
use highbar_sim::{DiskTraits, MILLISECOND_NS, Outage, Random, ReadErrors, SECOND_NS};

use crate::plan::{self, M, Plan};
use crate::world::World;
use crate::{Rig, Tally, scale};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub digest: u64,
    pub tally: Tally,
}

/// Runs one seed. Panics if the core breaks a promise.
pub fn simulate(seed: u64, tracing: bool) -> Outcome {
    let mut random = Random::new(seed);
    let rig = Rig::new(random.fork());
    let plan = Plan::new(scale::proportions(seed), &mut random);
    rig.simulator.set_proportions(plan.proportions);
    let world = World::new(rig.simulator.clone(), plan, seed % 2 == 1);
    world.simulator.set_tracing(tracing);
    world.simulator.trace(format_args!("{:#?}", world.plan));
    let mut seed = Seed {
        rig,
        world: world.clone(),
        random,
        disk_may_fail: false,
        work_may_be_undone: false,
        definitions_in_doubt: false,
        changes_per_life: 200,
    };
    seed.format();
    for life in 0..=world.plan.lives {
        let system = seed.recover();
        seed.live(system, life == world.plan.lives);
        seed.check_backup();
        seed.decay();
    }
    seed.verify();

    let counts = world.simulator.disk_counts();
    world.add("records written", counts.records_written);
    world.add("passing read errors", counts.passing_read_errors);
    world.add("records torn", counts.records_torn);
    world.add("records harmed", world.simulator.harms().len() as u64);
    world.tally.borrow_mut().absorb(&world.model().tally);
    Outcome { digest: world.simulator.digest(), tally: world.tally.take() }
}

pub struct Seed {
    pub rig: Rig,
    pub world: Rc<World>,
    pub random: Random,
    /// In this life.
    pub disk_may_fail: bool,
    /// By damage, as the next IPL to succeed will find.
    pub work_may_be_undone: bool,
    pub definitions_in_doubt: bool,
    /// A guess, so that outages fall anywhere in a life.
    pub changes_per_life: u64,
}

impl Seed {
    fn outage(&mut self) -> Outage {
        if self.random.percent(75) { Outage::PowerCut } else { Outage::Kill }
    }

    /// For one of the next writes or flushes, while it is under way or soon after.
    pub fn plan_outage(&mut self, changes_max: u64) {
        let (outage, latency_ns) = (self.outage(), self.world.plan.disk.latency_ns);
        let delay_ns = self.random.pick(&[0, latency_ns / 2, latency_ns, 3 * latency_ns]);
        let changes = self.random.within(0..=changes_max);
        self.world.simulator.plan_outage(outage, changes, self.random.within(0..=delay_ns));
    }

    /// They end before any reader's patience does, so the model allows them to cost nothing.
    pub fn plan_read_errors(&mut self, reads_max: u64) {
        if self.world.plan.misreading {
            self.world.simulator.plan_read_errors(Some(ReadErrors {
                after_reads: self.random.skewed(0..=reads_max),
                duration_ns: self.random.skewed(MILLISECOND_NS..=8 * SECOND_NS),
                percent: self.random.pick(&[10, 50, 100, 100]),
            }));
        }
    }

    pub fn restart(&mut self) {
        let outage = self.outage();
        self.world.model().excuses.keep_reports();
        self.rig.restart(outage);
        self.world.model().outage();
        self.disk_may_fail = false;
    }

    fn format(&mut self) {
        self.world.simulator.set_disk_traits(self.world.plan.disk);
        let settings = plan::first_settings(&mut self.random);
        self.world.simulator.trace(format_args!("format: {settings}"));
        while self.random.percent(10) {
            self.plan_outage(3);
            _ = self.rig.configure(&settings);
            self.world.add("outages in a format", self.world.simulator.is_down().into());
            self.restart();
        }
        let ctka = self.rig.configure(&settings).unwrap_or_else(|why| panic!("format: {why}"));
        if self.random.percent(if ctka.volume_bytes.is_some() { 10 } else { 50 }) {
            let capacity_bytes = ctka.least_volume_bytes() + self.random.below(4 * M);
            // Small groups take more of the disk for their heads.
            let pool_records = ctka.geometry().pool_records(capacity_bytes / RECORD_BYTES as u64);
            let geometry = scale::geometry(&self.world.simulator, ctka.fixed_qccrs);
            // The pool makes up for what a miniature's fixed file lacks.
            let for_qccrs = 4 * u64::from(FULL_SIZE.fixed_qccrs - ctka.fixed_qccrs);
            let capacity_records = geometry.volume_records(pool_records + for_qccrs);
            let traits = DiskTraits { capacity_records, ..self.world.plan.disk };
            self.world.simulator.set_disk_traits(traits);
            self.world.model().volume_may_fill = true;
        }
    }
}
