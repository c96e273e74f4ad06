//! A machine that exists only as a seed: virtual time, and a disk and network that misbehave.
//!
//! One [`Simulator`] lasts through many IPLs. After an [`Outage`] it is down: every request fails
//! and changes nothing, so that whatever was running can be left to end, or be dropped. Several
//! can share a [`Lan`].
#![forbid(unsafe_code)]

mod disk;
mod holes;
mod lan;
#[cfg(test)]
mod lan_tests;
mod log_files;
mod medium;
mod network;
mod platform;
mod random;
#[cfg(test)]
mod tests;
mod wire;

use std::cell::{Cell, Ref, RefCell};
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;

use highbar_hal::{DiskError, DiskTag, Event, Proportions};

pub use disk::{DiskCounts, DiskTraits, Harm, Mishap, ReadErrors};
pub use highbar_hal::{MILLISECOND_NS, SECOND_NS};
pub use lan::Lan;
pub use medium::{Contents, Medium, SECTOR_BYTES};
pub use network::LINKS;
pub use random::Random;
pub use wire::{ClientSocket, Route, WireTraits};

pub const AMQP_PORT: u16 = 5672;
const WALL_START_MS: u64 = 1_800_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Unflushed writes are lost, reordered and torn.
    PowerCut,
    /// The process ends. Completed writes stay in the cache, readable and still not durable.
    Kill,
}

#[derive(Clone, Copy)]
enum Supply {
    Steady,
    FailsAfterChange { change: u64, delay_ns: u64, outage: Outage },
    FailsAt { time_ns: u64, outage: Outage },
    Down,
}

pub struct Simulator {
    random: RefCell<Random>,
    lan: Rc<Lan>,
    number: usize,
    schedule: lan::Schedule,
    wall_origin_ms: Cell<u64>,
    alarm_ns: Cell<u64>,
    supply: Cell<Supply>,
    disk: RefCell<disk::Disk>,
    events: RefCell<Vec<Event>>,
    console: RefCell<Vec<String>>,
    digest: Cell<u64>,
    tracing: Cell<bool>,
}

impl Simulator {
    /// With a blank disk, and alone on its LAN.
    pub fn new(mut random: Random) -> Rc<Self> {
        Lan::new(random.fork()).add_machine(random)
    }

    fn on_lan(lan: Rc<Lan>, number: usize, mut random: Random) -> Self {
        Self {
            disk: RefCell::new(disk::Disk::new(random.fork())),
            random: RefCell::new(random),
            lan,
            number,
            schedule: lan::Schedule::default(),
            wall_origin_ms: Cell::new(WALL_START_MS),
            alarm_ns: Cell::new(u64::MAX),
            supply: Cell::new(Supply::Steady),
            events: RefCell::default(),
            console: RefCell::default(),
            digest: Cell::new(0),
            tracing: Cell::new(false),
        }
    }

    pub fn now_ns(&self) -> u64 {
        self.lan.now_ns()
    }

    /// 10.0.LINK.1 for the first machine on its LAN, 10.0.LINK.2 for the second, and so on.
    pub fn address(&self, link: usize, port: u16) -> SocketAddr {
        (network::address(self.number, link), port).into()
    }

    /// As an operator might, forwards or back.
    pub fn shift_wall_clock(&self, change_ms: i64) {
        self.wall_origin_ms.update(|origin| origin.strict_add_signed(change_ms));
    }

    /// Makes the next wait return by then, for the sake of a client outside the machine.
    pub fn wake_at(&self, time_ns: u64) {
        self.alarm_ns.update(|alarm_ns| alarm_ns.min(time_ns));
    }

    /// Delivers a console line or a request to stop.
    pub fn raise(&self, event: Event) {
        self.events.borrow_mut().push(event);
    }

    /// From outside the machines to [`AMQP_PORT`]. `None` if nothing listens.
    pub fn connect(&self, traits: WireTraits) -> Option<ClientSocket> {
        self.connect_to_port(AMQP_PORT, traits)
    }

    pub fn connect_to_port(&self, port: u16, traits: WireTraits) -> Option<ClientSocket> {
        self.lan.network.borrow_mut().admit_outsider(self.number, port, traits)
    }

    /// The lines written since the machine was last switched on.
    pub fn console(&self) -> Ref<'_, Vec<String>> {
        self.console.borrow()
    }

    /// Sums up when each request and send was made, and its bytes. Equal in a true replay.
    pub fn digest(&self) -> u64 {
        self.digest.get()
    }

    /// Prints the console, disk requests and calls of [`Simulator::trace`] to standard error.
    pub fn set_tracing(&self, tracing: bool) {
        self.tracing.set(tracing);
    }

    pub fn trace(&self, text: fmt::Arguments<'_>) {
        if self.tracing.get() {
            let name = self.lan.is_shared().then(|| format!("[{}] ", self.number));
            let name = name.unwrap_or_default();
            eprintln!(
                "{:4}.{:06} {name}{text}",
                self.now_ns() / SECOND_NS,
                self.now_ns() / 1000 % 1_000_000
            );
        }
    }
}

/// Power.
impl Simulator {
    /// The outage comes `delay_ns` after `changes` more writes and flushes have been let through
    /// and the next has been submitted.
    pub fn plan_outage(&self, outage: Outage, changes: u64, delay_ns: u64) {
        let change = self.disk_counts().changes + changes;
        self.supply.set(Supply::FailsAfterChange { change, delay_ns, outage });
    }

    pub fn cancel_outage(&self) {
        assert!(!self.is_down());
        self.supply.set(Supply::Steady);
    }

    /// Does nothing to a machine that is down already.
    pub fn go_down(&self, outage: Outage) {
        if !self.is_down() {
            self.trace(format_args!("down: {outage:?}"));
            self.supply.set(Supply::Down);
            self.lan.network.borrow_mut().go_down(self.number, outage);
            self.disk.borrow_mut().suffer(outage).into_iter().for_each(|tag| self.refuse(tag));
        }
    }

    fn refuse(&self, tag: DiskTag) {
        self.raise(Event::DiskDone { tag, result: Err(DiskError("the machine is down".into())) });
    }

    pub fn is_down(&self) -> bool {
        matches!(self.supply.get(), Supply::Down)
    }

    /// Whatever ran before must have been dropped. If it has not gone down, it is killed.
    pub fn switch_on(&self) {
        self.go_down(Outage::Kill);
        self.events.borrow_mut().clear();
        self.console.borrow_mut().clear();
        self.lan.network.borrow_mut().switch_on(self.number);
        self.schedule.deadline_ns.set(0);
        self.schedule.busy_until_ns.set(0);
        self.supply.set(Supply::Steady);
    }
}

/// The disk.
impl Simulator {
    pub fn set_disk_traits(&self, traits: DiskTraits) {
        self.disk.borrow_mut().traits = traits;
    }

    /// For a blank disk. They go wherever its medium does.
    pub fn set_proportions(&self, proportions: Option<Proportions>) {
        assert!(self.medium().records().next().is_none());
        self.disk.borrow_mut().medium.proportions = proportions;
    }

    pub fn disk_counts(&self) -> DiskCounts {
        self.disk.borrow().counts
    }

    pub fn medium(&self) -> Ref<'_, Medium> {
        Ref::map(self.disk.borrow(), |disk| &disk.medium)
    }

    pub fn replace_medium(&self, medium: Medium) -> Medium {
        std::mem::replace(&mut self.disk.borrow_mut().medium, medium)
    }

    /// It strikes after `changes` more writes and flushes, unless the machine goes down first.
    pub fn plan_mishap(&self, mishap: Mishap, changes: u64) {
        let after = self.disk_counts().changes + changes;
        self.disk.borrow_mut().mishap = Some((after, mishap));
    }

    /// In place of any that were planned before, or have begun. They outlast an outage.
    pub fn plan_read_errors(&self, errors: Option<ReadErrors>) {
        self.trace(format_args!("read errors: {errors:?}"));
        self.disk.borrow_mut().plan_read_errors(errors);
    }

    /// Whether no read will give what was written there, until it is written again.
    pub fn is_ruined(&self, record: u64) -> bool {
        self.medium().unreadable.contains(&record)
            || self.harms().iter().any(|harm| harm.record == record && !harm.overwritten)
    }

    /// The record must have been written.
    pub fn flip_bit(&self, record: u64, bit: usize) {
        self.trace(format_args!("bit {bit} of record {record} flips"));
        let disk = &mut *self.disk.borrow_mut();
        disk.note_harm(record);
        let mut contents = disk.medium.get(record).expect("a record that was written").clone();
        Rc::make_mut(&mut contents)[bit / 8] ^= 1 << (bit % 8);
        disk.medium.write(record, contents, true);
    }

    /// Reads of the record fail until it is written again.
    pub fn make_unreadable(&self, record: u64) {
        self.trace(format_args!("record {record} becomes unreadable"));
        let disk = &mut *self.disk.borrow_mut();
        disk.note_harm(record);
        disk.medium.unreadable.insert(record);
    }

    /// All that flips, bad sectors and dropped or misdirected writes have ever done.
    pub fn harms(&self) -> Ref<'_, Vec<Harm>> {
        Ref::map(self.disk.borrow(), |disk| &disk.harms)
    }
}
