//! Several simulated machines on one LAN, and what is running on each.

use std::cell::Cell;
use std::fmt::Display;
use std::rc::Rc;

use highbar_kernel::ctka::Ctka;
use highbar_kernel::ecb::{Class, Ecbs};
use highbar_kernel::ipl::{Exit, IplError, IplOptions, Machine};
use highbar_kernel::system::System;
use highbar_sim::{Lan, Outage, Random, SECOND_NS, Simulator};

/// Nothing that is asked of a cluster may take longer, in virtual time or in turns.
const PATIENCE_NS: u64 = 600 * SECOND_NS;
const TURNS_MAX: u64 = 5_000_000;

enum Program {
    Core(Machine),
    /// ECBs of the test's own, such as another project's server.
    Other(Ecbs),
}

struct Member {
    simulator: Rc<Simulator>,
    program: Option<Program>,
    exit: Option<Exit>,
}

/// A machine that runs nothing is down. One that goes down, or whose core exits, stays so until it
/// is started again.
pub struct Cluster {
    pub lan: Rc<Lan>,
    members: Vec<Member>,
}

impl Cluster {
    pub fn new(mut random: Random, machines: usize) -> Self {
        let lan = Lan::new(random.fork());
        let member = |_| {
            let simulator = lan.add_machine(random.fork());
            simulator.go_down(Outage::Kill);
            Member { simulator, program: None, exit: None }
        };
        Self { members: (0..machines).map(member).collect(), lan }
    }

    pub fn now_ns(&self) -> u64 {
        self.lan.now_ns()
    }

    pub fn simulator(&self, machine: usize) -> &Rc<Simulator> {
        &self.members[machine].simulator
    }

    /// Formats the volume or changes its CTKA. The other machines stand still meanwhile.
    pub fn configure(&mut self, machine: usize, settings: &str) -> Result<Ctka, IplError> {
        let simulator = self.switch_on(machine);
        let outcome = crate::rig::configure(&simulator, settings);
        simulator.go_down(Outage::Kill);
        outcome
    }

    fn switch_on(&mut self, machine: usize) -> Rc<Simulator> {
        self.stop(machine, Outage::Kill);
        self.members[machine].exit = None;
        self.simulator(machine).switch_on();
        self.simulator(machine).clone()
    }

    /// Begins an IPL. Whatever ran there is killed.
    pub fn start(&mut self, machine: usize, options: IplOptions) {
        let core = Machine::ipl(self.switch_on(machine), options);
        self.members[machine].program = Some(Program::Core(core));
    }

    /// Gives the machine a dispatcher with no core, for ECBs of the caller's own.
    pub fn start_other(&mut self, machine: usize) -> Ecbs {
        let ecbs = Ecbs::new(self.switch_on(machine));
        self.members[machine].program = Some(Program::Other(ecbs.clone()));
        ecbs
    }

    pub fn stop(&mut self, machine: usize, outage: Outage) {
        self.simulator(machine).go_down(outage);
        if let Some(Program::Other(ecbs)) = self.members[machine].program.take() {
            ecbs.end_all();
        }
    }

    pub fn is_running(&self, machine: usize) -> bool {
        !self.simulator(machine).is_down()
    }

    /// How its core ended, if it did so by itself.
    pub fn exit(&self, machine: usize) -> Option<&Exit> {
        self.members[machine].exit.as_ref()
    }

    /// `None` while it is down, or in IPL.
    pub fn system(&self, machine: usize) -> Option<System> {
        match &self.members[machine].program {
            Some(Program::Core(core)) if self.is_running(machine) => core.system(),
            _ => None,
        }
    }

    /// Runs the next turn that is due, and returns whose it was. `None` if `latest_ns` comes first.
    pub fn step(&mut self, latest_ns: u64) -> Option<usize> {
        let machine = self.lan.next_turn(latest_ns)?;
        let member = &mut self.members[machine];
        match member.program.as_ref().expect("a machine that runs nothing is down") {
            Program::Core(core) => member.exit = core.turn(),
            Program::Other(ecbs) => ecbs.turn(),
        }
        if member.simulator.is_down() {
            member.exit = None;
        }
        if member.exit.is_some() || member.simulator.is_down() {
            self.stop(machine, Outage::Kill);
        }
        Some(machine)
    }

    pub fn run_for(&mut self, duration_ns: u64) {
        let end_ns = self.now_ns() + duration_ns;
        while self.step(end_ns).is_some() {}
    }

    /// Runs turns until `outcome` has one. Panics if that seems to be never.
    pub fn run_until<T>(
        &mut self,
        what: impl Display,
        mut outcome: impl FnMut(&mut Self) -> Option<T>,
    ) -> T {
        let deadline_ns = self.now_ns() + PATIENCE_NS;
        for _ in 0..TURNS_MAX {
            if let Some(outcome) = outcome(self) {
                return outcome;
            }
            assert!(self.step(deadline_ns).is_some(), "liveness: still waiting for {what}");
        }
        panic!("liveness: the dispatchers spin, waiting for {what}")
    }

    /// Starts `work` as an ECB. The job ends with no outcome if the machine has no system.
    pub fn spawn<T: 'static>(
        &self,
        machine: usize,
        what: &'static str,
        work: impl AsyncFnOnce(System) -> T + 'static,
    ) -> Job<T> {
        let job = Job(Rc::new(Cell::new(None)));
        if let Some(system) = self.system(machine) {
            let (ecbs, report) = (system.ecbs.clone(), job.0.clone());
            let work = async move { report.set(Some(work(system).await)) };
            ecbs.create(Class::Client, what, work).expect("an ECB is free");
            self.simulator(machine).wake_at(0);
        }
        job
    }

    /// Runs `work` as an ECB, to its end. `None` if the IPL that it is part of ends first.
    pub fn perform<T: 'static>(
        &mut self,
        machine: usize,
        what: &'static str,
        work: impl AsyncFnOnce(System) -> T + 'static,
    ) -> Option<T> {
        let job = self.spawn(machine, what, work);
        self.run_until(what, |it| (job.has_ended() || !it.is_running(machine)).then_some(()));
        job.take()
    }
}

impl Drop for Cluster {
    /// A core that has panicked may panic again as it is dropped, which would end the process.
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::mem::forget(std::mem::take(&mut self.members));
        }
        (0..self.members.len()).for_each(|machine| self.stop(machine, Outage::Kill));
    }
}

/// An ECB that a test has started.
pub struct Job<T>(Rc<Cell<Option<T>>>);

impl<T> Job<T> {
    /// It has returned, or was dropped with its dispatcher.
    pub fn has_ended(&self) -> bool {
        Rc::strong_count(&self.0) == 1
    }

    pub fn take(&self) -> Option<T> {
        self.0.take()
    }
}
