//! Several machines on one timeline.
//!
//! Their owner asks [`Lan::next_turn`] whose turn it is, and turns that machine's dispatcher once.
//! The wait in such a turn takes no time: it only tells the LAN when the machine is next due.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use highbar_hal::Event;

use crate::network::{LINKS, Network};
use crate::wire::Phase;
use crate::{Random, Route, Simulator, Supply, WireTraits};

pub struct Lan {
    pub(crate) now_ns: Cell<u64>,
    pub(crate) network: RefCell<Network>,
    machines: RefCell<Vec<Weak<Simulator>>>,
}

/// Where a machine stands in the order of turns.
#[derive(Default)]
pub(crate) struct Schedule {
    /// It has been given a turn, and has not yet waited.
    pub has_turn: Cell<bool>,
    /// What its dispatcher waits for, or 0 if that is not known.
    pub deadline_ns: Cell<u64>,
    /// It is still at its last turn, or is paused.
    pub busy_until_ns: Cell<u64>,
}

impl Lan {
    pub fn new(random: Random) -> Rc<Self> {
        let network = RefCell::new(Network::new(random));
        Rc::new(Self { now_ns: Cell::new(0), network, machines: RefCell::default() })
    }

    /// With a blank disk. Machines are numbered from 0, in the order that they are added.
    pub fn add_machine(self: &Rc<Self>, random: Random) -> Rc<Simulator> {
        let number = self.network.borrow_mut().add_host();
        let machine = Rc::new(Simulator::on_lan(self.clone(), number, random));
        self.machines.borrow_mut().push(Rc::downgrade(&machine));
        machine
    }

    pub fn now_ns(&self) -> u64 {
        self.now_ns.get()
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.machines.borrow().len() > 1
    }

    /// Lets time pass until a machine is due, and returns its number. `None` if `latest_ns` comes
    /// first. A machine that is down is never due, and one that runs no dispatcher always is.
    pub fn next_turn(&self, latest_ns: u64) -> Option<usize> {
        let machines = self.machines.borrow();
        loop {
            let carry_ns = self.network.borrow_mut().plan(self.now_ns());
            let living = machines.iter().filter_map(Weak::upgrade);
            let first = living.map(|it| (it.due_ns(), it)).min_by_key(|(due_ns, _)| *due_ns);
            let turn_ns = first.as_ref().map_or(u64::MAX, |(due_ns, _)| *due_ns);
            let next_ns = carry_ns.min(turn_ns).min(latest_ns);
            assert!(next_ns < u64::MAX, "liveness: every machine waits for nothing, for ever");
            self.now_ns.update(|now_ns| now_ns.max(next_ns));
            if next_ns == latest_ns {
                return None;
            } else if next_ns == carry_ns {
                self.network.borrow_mut().carry(self.now_ns());
            } else {
                let (_, machine) = first.expect("it is due");
                machine.begin_turn();
                return Some(machine.number);
            }
        }
    }

    /// For the connections that machines make from now on.
    pub fn set_wire_traits(&self, traits: WireTraits) {
        self.network.borrow_mut().traits = traits;
    }

    /// One way, on one link.
    pub fn set_route(&self, from: usize, to: usize, link: usize, route: Route) {
        self.network.borrow_mut().set_route(from, to, link, route);
    }

    /// Both ways, on every link.
    pub fn set_routes(&self, a: usize, b: usize, route: Route) {
        for link in 0..LINKS {
            self.set_route(a, b, link, route);
            self.set_route(b, a, link, route);
        }
    }

    /// Opens every route.
    pub fn heal(&self) {
        self.network.borrow_mut().open_routes();
    }

    /// Breaks the connections between two machines, each with this chance. Both ends are told.
    pub fn break_connections(&self, a: usize, b: usize, percent: u64, random: &mut Random) {
        let network = self.network.borrow();
        for wire in network.wires_between(a, b).filter(|_| random.percent(percent)) {
            wire.borrow_mut().phase = Phase::Broken;
        }
    }
}

impl Simulator {
    /// The machine runs nothing for this long, while its clock and its sockets go on.
    pub fn pause(&self, duration_ns: u64) {
        self.trace(format_args!("pauses for {} ms", duration_ns / crate::MILLISECOND_NS));
        self.schedule.busy_until_ns.set(self.now_ns().saturating_add(duration_ns));
    }

    fn due_ns(&self) -> u64 {
        let outage_ns = match self.supply.get() {
            Supply::Down => return u64::MAX,
            Supply::FailsAt { time_ns, .. } => time_ns,
            Supply::Steady | Supply::FailsAfterChange { .. } => u64::MAX,
        };
        let has_news =
            !self.events.borrow().is_empty() || self.lan.network.borrow().has_news(self.number);
        (if has_news { 0 } else { self.schedule.deadline_ns.get() })
            .min(self.alarm_ns.get())
            .min(self.disk.borrow().next_completion_ns())
            .min(outage_ns)
            .max(self.schedule.busy_until_ns.get())
    }

    fn begin_turn(&self) {
        self.schedule.has_turn.set(true);
        self.schedule.deadline_ns.set(0);
        self.schedule.busy_until_ns.set(self.now_ns() + self.turn_ns());
    }

    pub(crate) fn wait_in_turn(&self, deadline_ns: u64, events: &mut Vec<Event>) {
        let now_ns = self.now_ns();
        if let Supply::FailsAt { time_ns, outage } = self.supply.get()
            && time_ns <= now_ns
        {
            return self.go_down(outage);
        }
        self.alarm_ns.update(|alarm_ns| if alarm_ns <= now_ns { u64::MAX } else { alarm_ns });
        events.append(&mut self.events.borrow_mut());
        self.disk.borrow_mut().complete(now_ns, events);
        self.lan.network.borrow_mut().take_news(self.number, events);
        // Otherwise ECBs are about to run, and only the next wait can tell what they wait for.
        if events.is_empty() && deadline_ns > now_ns {
            self.schedule.deadline_ns.set(deadline_ns);
            self.schedule.busy_until_ns.set(now_ns);
        }
    }
}
