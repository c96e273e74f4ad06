//! One simulated machine, and the core that is running on it.

use std::cell::Cell;
use std::rc::Rc;

use highbar_kernel::ctka::{Ctka, Setting};
use highbar_kernel::ecb::Class;
use highbar_kernel::ipl::{self, Exit, IplError, IplOptions, Machine};
use highbar_kernel::system::System;
use highbar_sim::{AMQP_PORT, Outage, Random, SECOND_NS, Simulator};

/// Nothing that is asked of the system may take longer, in virtual time or in turns.
const PATIENCE_NS: u64 = 3600 * SECOND_NS;
const TURNS_MAX: u64 = 3_000_000;

/// Why the core no longer runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Down,
    Exited(Exit),
}

pub fn ipl_options() -> IplOptions {
    IplOptions {
        listen: ([127, 0, 0, 1], AMQP_PORT).into(),
        http: None,
        startup_commands: Vec::new(),
        allow_anonymous_remote: false,
        entrance: Default::default(),
        replication: Default::default(),
    }
}

pub fn configure(simulator: &Rc<Simulator>, settings: &str) -> Result<Ctka, IplError> {
    let parse = |setting: &str| setting.parse().expect("a possible setting");
    let settings: Vec<Setting> = settings.split_whitespace().map(parse).collect();
    ipl::write_ctka(simulator.clone(), &settings)
}

pub struct Rig {
    pub simulator: Rc<Simulator>,
    machine: Option<Machine>,
}

impl Rig {
    pub fn new(random: Random) -> Self {
        Self { simulator: Simulator::new(random), machine: None }
    }

    /// Formats the volume or changes its CTKA. Settings are separated by spaces.
    pub fn configure(&self, settings: &str) -> Result<Ctka, IplError> {
        assert!(self.machine.is_none());
        configure(&self.simulator, settings)
    }

    /// Returns once it serves.
    pub fn ipl(&mut self) -> Result<System, Ending> {
        assert!(self.machine.is_none());
        self.machine = Some(Machine::ipl(self.simulator.clone(), ipl_options()));
        self.run_until("IPL", || self.machine().system())
    }

    fn machine(&self) -> &Machine {
        self.machine.as_ref().expect("an IPL comes first")
    }

    /// Turns the dispatcher until `outcome` has one. Panics if that seems to be never.
    pub fn run_until<T>(
        &self,
        what: impl std::fmt::Display,
        mut outcome: impl FnMut() -> Option<T>,
    ) -> Result<T, Ending> {
        let deadline_ns = self.simulator.now_ns() + PATIENCE_NS;
        for _ in 0..TURNS_MAX {
            if self.simulator.is_down() {
                return Err(Ending::Down);
            }
            if let Some(outcome) = outcome() {
                return Ok(outcome);
            }
            if let Some(exit) = self.machine().turn().filter(|_| !self.simulator.is_down()) {
                return Err(Ending::Exited(exit));
            }
            assert!(self.simulator.now_ns() < deadline_ns, "liveness: still waiting for {what}");
        }
        panic!("liveness: the dispatcher spins, waiting for {what}")
    }

    /// Runs `work` as an ECB, to its end.
    pub fn perform<T: 'static>(
        &self,
        what: &'static str,
        work: impl AsyncFnOnce(System) -> T + 'static,
    ) -> Result<T, Ending> {
        let system = self.machine().system().expect("it serves");
        let outcome = Rc::new(Cell::new(None));
        let (ecbs, report) = (system.ecbs.clone(), outcome.clone());
        let work = async move { report.set(Some(work(system).await)) };
        ecbs.create(Class::Client, what, work).expect("an ECB is free");
        self.run_until(what, || outcome.take())
    }

    /// Takes the machine down, unless it is already, and switches it on with no core running.
    pub fn restart(&mut self, outage: Outage) {
        self.simulator.go_down(outage);
        self.machine = None;
        self.simulator.switch_on();
    }
}

impl Drop for Rig {
    /// A core that has panicked may panic again as it is dropped, which would end the process.
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::mem::forget(self.machine.take());
        }
    }
}
