//! The machine as the core sees it.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::net::SocketAddr;
use core::ptr::{self, NonNull};

use highbar_hal::lines::Lines;
use highbar_hal::relay::{KEY_FILE, Key};
use highbar_hal::{
    Clock, Console, Disk, DiskRequest, DiskTag, Endpoint, Event, Memory, MemoryShortage, NetError,
    Network, Processor, Region, SocketId, Zone,
};

use super::adapter::Adapter;
use super::channel;
use super::cpu::{self, psw};
use super::interruption::{self, Interruption};
use super::machine_check::MachineChecks;
use super::sclp::{self, Input};
use super::virtio_ccw;
use super::volume::Volume;
use crate::parameters::Parameters;
use crate::relayed::{COMMAND_SOCKET, Relayed, listening};
use crate::storage::FreeStorage;
use crate::tcp::{self, Stack};
use crate::tod;

/// Keeps the comparator's arithmetic far from overflow. The core allows an early return.
const SLEEP_MAX_NS: u64 = 60_000_000_000;
const INTERRUPTIONS_PER_POLL_MAX: usize = 16;
/// How long a stopping machine waits for clients to acknowledge its last bytes.
const DRAIN_TIME_MAX_NS: u64 = 2_000_000_000;

pub struct Machine {
    disk: RefCell<Volume>,
    usable_records: u64,
    network: RefCell<Stack<Adapter>>,
    relay: Option<(Relayed, Key)>,
    virtio_subchannels: Vec<u32>,
    machine_checks: RefCell<MachineChecks>,
    free: RefCell<FreeStorage>,
    lines: RefCell<Lines>,
    ipl_tod: u64,
    waited_ns: Cell<u64>,
    last_nonce: Cell<u64>,
}

impl Machine {
    pub(super) fn new(mut free: FreeStorage, parameters: &Parameters) -> Result<Self, String> {
        let devices = channel::discover();
        let virtio = devices.iter().filter(|found| found.unit.kind == virtio_ccw::BLOCK.kind);
        let ipl_tod = cpu::tod_clock();
        let seed = parameters.seed ^ ipl_tod;
        let disk = Volume::open(&devices, parameters, &mut free)?;
        let (adapter, mac_address) = Adapter::open(&devices, parameters.addressing, &mut free)?;
        let mut network = Stack::new(adapter, mac_address, seed);
        network.set_addressing(parameters.addressing, sclp::say);
        let key = parameters.files.get(KEY_FILE).and_then(|key| key.first_chunk().copied());
        Ok(Self {
            usable_records: parameters.usable_records.min(disk.records()),
            disk: disk.into(),
            network: network.into(),
            relay: parameters.relayed.clone().zip(key),
            virtio_subchannels: virtio.map(|found| found.subchannel.id).collect(),
            machine_checks: MachineChecks::enable().into(),
            free: free.into(),
            lines: RefCell::default(),
            ipl_tod,
            waited_ns: Cell::new(0),
            last_nonce: seed.into(),
        })
    }

    /// The time since IPL that the CPU has not spent in a wait.
    pub fn busy_ns(&self) -> u64 {
        self.monotonic_ns() - self.waited_ns.get()
    }

    fn sleep_until_interrupted(&self) -> Option<Interruption> {
        let started_ns = self.monotonic_ns();
        let taken = interruption::take(psw::IO | psw::EXTERNAL | psw::WAIT);
        self.waited_ns.update(|waited_ns| waited_ns + self.monotonic_ns() - started_ns);
        taken
    }

    /// Lets clients have what was sent to them, then enters a disabled wait with this code.
    pub fn stop(&self, wait_code: u64) -> ! {
        let deadline_ns = self.monotonic_ns() + DRAIN_TIME_MAX_NS;
        self.wait(0, &mut Vec::new());
        while !self.network.borrow_mut().is_drained() && self.monotonic_ns() < deadline_ns {
            self.wait(deadline_ns, &mut Vec::new());
        }
        cpu::disabled_wait(wait_code)
    }

    fn acknowledge(&self, interruption: Interruption) {
        match interruption {
            // The news itself is in the device's rings. Other drivers take their own status.
            Interruption::Io { subchannel } if self.virtio_subchannels.contains(&subchannel) => {
                let _ = channel::take_status(subchannel);
            }
            Interruption::ServiceSignal { parameter } => sclp::note_signal(parameter),
            _ => {}
        }
    }

    /// Interruptions are acknowledged before the rings are read, so whatever this misses will
    /// interrupt again.
    fn poll(&self, events: &mut Vec<Event>) {
        let pending = core::iter::from_fn(|| interruption::take(psw::IO | psw::EXTERNAL));
        pending.take(INTERRUPTIONS_PER_POLL_MAX).for_each(|taken| self.acknowledge(taken));
        self.machine_checks.borrow_mut().tell();

        let now_ns = self.monotonic_ns();
        self.disk.borrow_mut().poll(now_ns, events);
        let mut network = self.network.borrow_mut();
        network.poll(now_ns, events);
        network.link.poll(now_ns);

        if sclp::events_pending() {
            self.read_console(events);
        }
    }

    fn devices_deadline_ns(&self) -> u64 {
        let mut network = self.network.borrow_mut();
        network.deadline_ns().min(network.link.deadline_ns()).min(self.disk.borrow().deadline_ns())
    }

    fn read_console(&self, events: &mut Vec<Event>) {
        let (mut lines, mut dropped) = (self.lines.borrow_mut(), Vec::new());
        sclp::read_events(|input| match input {
            Input::Quiesce => events.push(Event::StopRequested),
            Input::Typed(bytes) => {
                for line in bytes.iter().filter_map(|&byte| lines.push(byte)) {
                    match line {
                        Ok(line) => events.push(Event::ConsoleLine(line)),
                        Err(fault) => dropped.push(fault),
                    }
                }
            }
        });
        for fault in dropped {
            sclp::say(format_args!("CIPL0004E line ignored: {fault}"));
        }
    }
}

impl Processor for Machine {
    fn wait(&self, deadline_ns: u64, events: &mut Vec<Event>) {
        let known = events.len();
        self.poll(events);
        if events.len() > known || sclp::events_pending() {
            return;
        }
        let deadline_ns = deadline_ns.min(self.devices_deadline_ns());
        let sleep_ns = deadline_ns.saturating_sub(self.monotonic_ns()).min(SLEEP_MAX_NS);
        if sleep_ns > 0 {
            cpu::set_clock_comparator(cpu::tod_clock().wrapping_add(tod::ns_to_units(sleep_ns)));
            // Asked only now, because a machine check ends a wait by way of the comparator.
            if !self.machine_checks.borrow().have_news()
                && let Some(taken) = self.sleep_until_interrupted()
            {
                self.acknowledge(taken);
            }
            self.poll(events);
        }
    }

    fn nonce(&self) -> u64 {
        // Any odd step visits every value before it repeats one.
        self.last_nonce.update(|nonce| nonce.wrapping_add(0x9e37_79b9_7f4a_7c15));
        self.last_nonce.get()
    }
}

impl Clock for Machine {
    fn monotonic_ns(&self) -> u64 {
        tod::units_to_ns(cpu::tod_clock().wrapping_sub(self.ipl_tod))
    }

    fn wall_ms(&self) -> u64 {
        tod::unix_ms(cpu::tod_clock_extended())
    }
}

impl Console for Machine {
    fn write_line(&self, line: &str) {
        sclp::say(format_args!("{line}"));
    }
}

impl Memory for Machine {
    fn carve(&self, zone: Zone, bytes: u64) -> Result<Region, MemoryShortage> {
        let address = self.free.borrow_mut().carve(zone, bytes)?;
        let base = NonNull::new(ptr::with_exposed_provenance_mut(address as usize));
        // SAFETY: the storage exists, and `FreeStorage` hands out each part of it once.
        Ok(unsafe { Region::new(base.expect("above the image"), bytes as usize, Box::new(|| ())) })
    }

    fn fits(&self, below_bar_bytes: u64, above_bar_bytes: u64) -> Result<(), MemoryShortage> {
        self.free.borrow().fits(below_bar_bytes, above_bar_bytes)
    }
}

impl Disk for Machine {
    fn provision(&self, records: u64) -> u64 {
        records.min(self.usable_records)
    }

    fn submit(&self, tag: DiskTag, request: DiskRequest) {
        self.disk.borrow_mut().submit(tag, request);
    }
}

impl Network for Machine {
    /// With a relay, `address` is the host's.
    fn listen(&self, address: SocketAddr) -> Result<(SocketId, SocketAddr), NetError> {
        let mut network = self.network.borrow_mut();
        let Some((relayed, _)) = &self.relay else {
            return Ok((network.listen(address.port())?, address));
        };
        let found = relayed.guest_ports().find(|(forwarded, _)| *forwarded == address);
        let (_, port) = found.ok_or(NetError::Failed("the host does not forward it".into()))?;
        let listener = network.listen(port)?;
        sclp::say(format_args!("{}", listening(address)));
        Ok((listener, address))
    }

    fn listen_for_commands(&self) -> Result<Option<SocketId>, NetError> {
        let relay = self.relay.as_ref().filter(|it| it.0.forwarded.contains(&COMMAND_SOCKET));
        relay.map(|_| self.listen(COMMAND_SOCKET).map(|(listener, _)| listener)).transpose()
    }

    fn accept(&self, listener: SocketId) -> Result<(SocketId, SocketAddr), NetError> {
        self.network.borrow_mut().accept(listener)
    }

    fn connect(&self, endpoint: &Endpoint) -> Result<SocketId, NetError> {
        let mut network = self.network.borrow_mut();
        match &self.relay {
            Some((relayed, key)) => network.connect_by_relay(relayed.outbound_port, key, endpoint),
            None => network.connect(endpoint),
        }
    }

    fn receive(&self, socket: SocketId, buffer: &mut [u8]) -> Result<usize, NetError> {
        self.network.borrow_mut().receive(socket, buffer)
    }

    fn send(&self, socket: SocketId, bytes: &[u8]) -> Result<usize, NetError> {
        self.network.borrow_mut().send(socket, bytes)
    }

    fn close(&self, socket: SocketId) {
        self.network.borrow_mut().close(socket, self.monotonic_ns());
    }

    fn connections_max(&self) -> usize {
        tcp::CONNECTIONS_MAX
    }
}
