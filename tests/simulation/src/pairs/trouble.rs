//! What goes wrong, and what an operator does at the wrong moment.

use highbar_hal::Event;
use highbar_kernel::replica::{Command, DrRole, Mode, State, Status};
use highbar_sim::{LINKS, Mishap, Outage, ReadErrors, Route, SECOND_NS};

use super::{Estate, Order, Weather};
use crate::scale;

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Outage,
    OutageAtWrite,
    Restart,
    CleanStop,
    FailDisk,
    FailReads,
    Pause,
    Cut,
    CutOneWay,
    Isolate,
    Slow,
    Break,
    Heal,
    BadWitness,
    /// A machine misses more than the log holds, and trouble may strike as it catches up.
    Absence,
    HaCommand,
    DrCommand,
    Inspection,
}

/// Each round leaves some out, and makes others common.
const TROUBLES: &[(Trouble, u64)] = &[
    (Trouble::Outage, 6),
    (Trouble::OutageAtWrite, 10),
    (Trouble::Restart, 14),
    (Trouble::CleanStop, 2),
    (Trouble::FailDisk, 2),
    (Trouble::FailReads, 4),
    (Trouble::Pause, 6),
    (Trouble::Cut, 8),
    (Trouble::CutOneWay, 4),
    (Trouble::Isolate, 3),
    (Trouble::Slow, 3),
    (Trouble::Break, 4),
    (Trouble::Heal, 10),
    (Trouble::BadWitness, 4),
    (Trouble::Absence, 4),
    (Trouble::HaCommand, 6),
    (Trouble::DrCommand, 4),
    (Trouble::Inspection, 2),
];

fn is_synchronizing(status: &Status) -> bool {
    let replications = status.ha.iter().map(|ha| &ha.replication);
    let mut replications = replications.chain(status.dr.iter().map(|dr| &dr.replication));
    replications.any(|it| matches!(it.state, State::Synchronizing(_)))
}

impl Estate {
    pub(super) fn suffer(&mut self) {
        let weigh = |&(trouble, weight): &(Trouble, u64)| {
            (trouble, weight * self.random.pick(&[u64::from(weight >= 10), 1, 1, 4]))
        };
        let troubles: Vec<_> = TROUBLES.iter().map(weigh).collect();
        let busy_percent = self.random.pick(&[20, 70, 100]);
        for _ in 0..self.random.within(2..=14) {
            for node in self.layout.nodes() {
                if self.random.percent(busy_percent) {
                    self.posts[node].inbox.cancel_orders();
                    let steps = self.random.skewed(1..=20);
                    self.order(node, Order::Work(steps));
                }
            }
            self.pass_a_moment();
            let trouble = self.random.weighted(&troubles);
            self.strike(trouble);
            let detection_ns = self.layout.detection_ns();
            match self.random.percent(50) {
                true => self.pass_a_moment(),
                false => {
                    let duration_ns = self.random.within(detection_ns / 2..=5 * detection_ns / 2);
                    self.run_for(duration_ns);
                }
            }
        }
    }

    /// About as long as a few commits take.
    fn pass_a_moment(&mut self) {
        let commit_ns = self.layout.disk.latency_ns + self.layout.wire.latency_ns;
        let duration_ns = self.random.skewed(commit_ns / 8..=10 * commit_ns);
        self.run_for(duration_ns);
    }

    fn outage(&mut self) -> Outage {
        if self.random.percent(65) { Outage::PowerCut } else { Outage::Kill }
    }

    fn strike(&mut self, trouble: Trouble) {
        let (witness, detection_ns) = (self.layout.witness(), self.layout.detection_ns());
        let node = self.random.index(witness);
        let machines = witness + usize::from(self.layout.mode == Mode::Witness);
        let other = match self.layout.partner(node).filter(|_| self.random.percent(50)) {
            Some(partner) => partner,
            None => (node + 1 + self.random.index(machines - 1)) % machines,
        };
        self.trace(format_args!("trouble: {trouble:?} for machine {node}, or with {other}"));
        let (lan, simulator) = (self.cluster.lan.clone(), self.cluster.simulator(node).clone());
        let a_while_ns = self.random.within(detection_ns / 4..=3 * detection_ns);
        match trouble {
            Trouble::Outage => {
                let (machine, outage) = (self.random.pick(&[node, node, other]), self.outage());
                self.cluster.stop(machine, outage);
            }
            Trouble::OutageAtWrite => self.plan_outage(node, 8),
            Trouble::Restart if self.random.percent(20) => self.start(node),
            Trouble::Restart => self.start_all(),
            Trouble::CleanStop => self.ask_to_stop(node),
            Trouble::FailDisk => {
                let hang = Mishap::Hang { duration_ns: a_while_ns };
                let mishap = self.random.pick(&[Mishap::FailWrite, Mishap::FailFlushes(1), hang]);
                let changes = self.random.below(8);
                self.plan_mishap(node, mishap, changes);
            }
            // They wait for the next reads, which are often a resync's or an IPL's.
            Trouble::FailReads => simulator.plan_read_errors(Some(ReadErrors {
                after_reads: self.random.skewed(0..=20),
                duration_ns: a_while_ns.min(4 * SECOND_NS),
                percent: self.random.pick(&[30, 100]),
            })),
            Trouble::Pause => simulator.pause(a_while_ns),
            Trouble::Cut => lan.set_routes(node, other, Route::Cut),
            Trouble::CutOneWay => {
                let (from, to) = self.random.pick(&[(node, other), (other, node)]);
                let links = self.random.pick(&[&[0, 1][..], &[0], &[LINKS - 1]]);
                links.iter().for_each(|link| lan.set_route(from, to, *link, Route::Cut));
            }
            Trouble::Isolate => (0..machines).for_each(|it| lan.set_routes(node, it, Route::Cut)),
            Trouble::Slow => lan.set_routes(node, other, Route::Slow { delay_ns: a_while_ns / 3 }),
            Trouble::Break => {
                let percent = self.random.pick(&[40, 100]);
                lan.break_connections(node, other, percent, &mut self.random);
            }
            Trouble::Heal => {
                lan.heal();
                self.set_weather(Weather::default());
            }
            Trouble::BadWitness => self.spoil_weather(),
            Trouble::Absence => self.be_absent(node),
            Trouble::HaCommand => self.give_ha_command(node),
            Trouble::DrCommand if self.layout.has_dr() => {
                let command = self.random.pick(&[Command::MakeDrPrimary, Command::MakeDrSecondary]);
                self.issue(node, command);
            }
            Trouble::DrCommand => {}
            Trouble::Inspection => self.inspect(node),
        }
    }

    pub fn ask_to_stop(&mut self, node: usize) {
        self.posts[node].is_asked_to_stop = true;
        self.cluster.simulator(node).raise(Event::StopRequested);
    }

    pub fn plan_mishap(&mut self, node: usize, mishap: Mishap, changes: u64) {
        if self.cluster.is_running(node) {
            self.posts[node].disk_may_fail = true;
            self.cluster.simulator(node).plan_mishap(mishap, changes);
        }
    }

    fn plan_outage(&mut self, node: usize, changes_max: u64) {
        if self.cluster.is_running(node) {
            let (outage, changes) = (self.outage(), self.random.within(0..=changes_max));
            let delay_ns = self.random.within(0..=2 * self.layout.disk.latency_ns);
            self.cluster.simulator(node).plan_outage(outage, changes, delay_ns);
        }
    }

    fn spoil_weather(&mut self) {
        let weather = Weather {
            delay_ns_max: self.random.pick(&[0, 1, 4]) * self.layout.detection_ns(),
            unanswered_percent: self.random.pick(&[0, 30, 70]),
            failed_percent: self.random.pick(&[0, 30, 100]),
        };
        self.trace(format_args!("{weather:?}"));
        self.set_weather(weather);
    }

    fn give_ha_command(&mut self, node: usize) {
        let takeovers = match self.layout.mode {
            Mode::Witness => 0,
            Mode::Pair => 2,
            Mode::Manual => 10,
        };
        let command = self.random.weighted(&[
            (Command::Suspend, 3),
            (Command::Resume, 3),
            (Command::SetPreferred, 3),
            (Command::ClearPreferred, 1),
            (Command::MakeHaPrimary, takeovers),
        ]);
        self.issue(node, command);
    }

    /// A DR secondary is sent only what is committed, so what it holds is a claim.
    fn inspect(&mut self, node: usize) {
        let (state, _) = self.check_volume(node);
        let dr = self.status(node).and_then(|status| status.dr);
        let history = &mut self.books.history.borrow_mut();
        if dr.is_some_and(|dr| dr.role == DrRole::Secondary) && !history.may_split {
            history.claim(state);
            self.books.count("DR secondaries inspected");
        }
    }

    fn be_absent(&mut self, node: usize) {
        let (outage, patience_ns) = (self.outage(), 4 * self.layout.detection_ns());
        self.cluster.stop(node, outage);
        if !self.run_while_not(patience_ns, |it| !it.serving().is_empty()) {
            return;
        }
        let leader = self.serving()[0];
        if self.layout.proportions.is_some() {
            self.order(leader, Order::Backlog);
        }
        for order in [Order::Work(8), Order::Flood, Order::Work(8)] {
            self.order(leader, order);
        }
        self.run_while_not(patience_ns, |it| it.resting_at(leader).is_some());
        self.start(node);
        let steps = self.random.skewed(1..=40);
        let is_catching_up = |it: &Self| it.status(node).is_some_and(|it| is_synchronizing(&it));
        if !self.run_while_not(patience_ns, is_catching_up) {
            return;
        }
        if !scale::deep_queues(self.cluster.simulator(leader)).is_empty() {
            self.books.count("at scale: resyncs");
        }
        self.order(leader, Order::Work(steps));
        for _ in 0..self.random.below(3) {
            self.pass_a_moment();
            self.inspect(node);
        }
        if self.random.percent(50) {
            let victim = self.random.pick(&[node, node, leader]);
            self.plan_outage(victim, 20);
            self.books.count("outages planned in a resync");
        }
    }
}
