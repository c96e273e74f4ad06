//! The simulator as the core sees it.

use std::net::SocketAddr;

use highbar_hal::{
    Account, Clock, Console, Disk, DiskRequest, DiskTag, Endpoint, Event, Memory, MemoryShortage,
    NetError, Network, Processor, Proportions, Region, SocketId, Zone,
};

use crate::network::CONNECTIONS_MAX;
use crate::{MILLISECOND_NS, Simulator, Supply};

/// Every turn takes time, so that events pile up and even a spinning core reaches its deadlines.
const TURN_NS_MAX: u64 = 20_000;
const ZONE_BYTES_MAX: u64 = 1 << 30;
const DIGESTED_BYTES_MAX: usize = 32;

impl Simulator {
    pub(crate) fn turn_ns(&self) -> u64 {
        self.random.borrow_mut().within(1..=TURN_NS_MAX)
    }

    pub(crate) fn mix(&self, numbers: impl IntoIterator<Item = u64>) {
        let step = |digest: u64, number: u64| {
            (digest.rotate_left(5) ^ number).wrapping_mul(0x9E37_79B9_7F4A_7C15)
        };
        self.digest.update(|digest| numbers.into_iter().fold(step(digest, self.now_ns()), step));
    }
}

impl Clock for Simulator {
    fn monotonic_ns(&self) -> u64 {
        self.now_ns()
    }

    fn wall_ms(&self) -> u64 {
        self.wall_origin_ms.get() + self.now_ns() / MILLISECOND_NS
    }
}

impl Console for Simulator {
    fn write_line(&self, line: &str) {
        assert!(!line.contains(char::is_control), "a console line holds a control: {line:?}");
        if !self.is_down() {
            self.trace(format_args!("{line}"));
            self.console.borrow_mut().push(line.into());
        }
    }
}

impl Memory for Simulator {
    fn carve(&self, _: Zone, bytes: u64) -> Result<Region, MemoryShortage> {
        self.fits(0, bytes).map(|()| Region::on_heap(bytes as usize))
    }

    fn fits(&self, below_bar_bytes: u64, above_bar_bytes: u64) -> Result<(), MemoryShortage> {
        if below_bar_bytes.max(above_bar_bytes) > ZONE_BYTES_MAX {
            return Err(MemoryShortage("the simulator has 1G on either side of the bar".into()));
        }
        Ok(())
    }
}

impl Processor for Simulator {
    /// Outside a turn that the LAN has given, any other machines stand still meanwhile.
    fn wait(&self, deadline_ns: u64, events: &mut Vec<Event>) {
        if self.schedule.has_turn.take() {
            return self.wait_in_turn(deadline_ns, events);
        }
        self.schedule.deadline_ns.set(0);
        let network = &self.lan.network;
        let raised = !self.events.borrow().is_empty() || network.borrow().has_news(self.number);
        events.append(&mut self.events.borrow_mut());
        let earliest_ns = self.now_ns() + self.turn_ns();
        let mut next_ns = (if raised { 0 } else { deadline_ns })
            .min(self.alarm_ns.replace(u64::MAX))
            .min(self.disk.borrow().next_completion_ns())
            .min(network.borrow_mut().plan(self.now_ns()));
        assert!(next_ns < u64::MAX, "liveness: the machine waits for nothing, for ever");
        next_ns = next_ns.max(earliest_ns);

        if let Supply::FailsAt { time_ns, outage } = self.supply.get()
            && time_ns <= next_ns
        {
            self.lan.now_ns.update(|now_ns| now_ns.max(time_ns));
            return self.go_down(outage);
        }
        self.lan.now_ns.set(next_ns);
        self.disk.borrow_mut().complete(next_ns, events);
        network.borrow_mut().carry(next_ns);
        network.borrow_mut().take_news(self.number, events);
    }

    fn nonce(&self) -> u64 {
        self.random.borrow_mut().any()
    }
}

impl Disk for Simulator {
    fn provision(&self, records: u64) -> u64 {
        self.disk.borrow_mut().provision(records)
    }

    fn disk_use(&self) -> Option<highbar_hal::DiskUse> {
        self.disk.borrow().disk_use()
    }

    fn log_files(&self) -> Option<&dyn highbar_hal::LogFiles> {
        Some(self)
    }

    fn holes(&self) -> Option<&dyn highbar_hal::Holes> {
        Some(self)
    }

    fn proportions(&self) -> Option<Proportions> {
        self.medium().proportions
    }

    fn submit(&self, tag: DiskTag, request: DiskRequest) {
        if self.is_down() {
            return self.refuse(tag);
        }
        let (verb, record, frames) = match &request {
            DiskRequest::Read { record, frames } => ("read", *record, &frames[..]),
            DiskRequest::Write { record, frames } => ("write", *record, &frames[..]),
            DiskRequest::WriteDurably { record, frames } => ("write durably", *record, &frames[..]),
            DiskRequest::Flush => ("flush", 0, &[][..]),
        };
        self.trace(format_args!("disk: {verb} {record}+{}", frames.len()));
        // A record starts with its checksum, which stands for the rest.
        let written = frames.iter().filter(|_| !matches!(request, DiskRequest::Read { .. }));
        let starts = written.filter_map(|frame| frame.first_chunk().copied());
        self.mix([record, frames.len() as u64].into_iter().chain(starts.map(u64::from_be_bytes)));

        self.disk.borrow_mut().submit(tag, request, self.now_ns());
        if let Supply::FailsAfterChange { change, delay_ns, outage } = self.supply.get()
            && self.disk_counts().changes > change
        {
            self.supply.set(Supply::FailsAt { time_ns: self.now_ns() + delay_ns, outage });
        }
    }
}

impl Network for Simulator {
    fn listen(&self, address: SocketAddr) -> Result<(SocketId, SocketAddr), NetError> {
        self.lan.network.borrow_mut().listen(self.number, address)
    }

    fn accept(&self, listener: SocketId) -> Result<(SocketId, SocketAddr), NetError> {
        self.lan.network.borrow_mut().accept(listener)
    }

    /// A simulated machine has one account.
    fn peer_account(&self, _: SocketId) -> Account {
        Account::Owner
    }

    fn connect(&self, endpoint: &Endpoint) -> Result<SocketId, NetError> {
        if self.is_down() {
            return Err(NetError::Failed("the machine is down".into()));
        }
        self.lan.network.borrow_mut().dial(self.number, endpoint)
    }

    fn receive(&self, socket: SocketId, buffer: &mut [u8]) -> Result<usize, NetError> {
        self.lan.network.borrow().receive(socket, buffer)
    }

    fn send(&self, socket: SocketId, bytes: &[u8]) -> Result<usize, NetError> {
        let count = self.lan.network.borrow().send(socket, bytes)?;
        let start = bytes[..count].iter().take(DIGESTED_BYTES_MAX).map(|byte| u64::from(*byte));
        self.mix([socket.0, count as u64].into_iter().chain(start));
        Ok(count)
    }

    fn close(&self, socket: SocketId) {
        self.lan.network.borrow_mut().close(socket);
    }

    fn connections_max(&self) -> usize {
        CONNECTIONS_MAX
    }
}
