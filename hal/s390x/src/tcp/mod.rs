//! TCP over smoltcp.
//!
//! smoltcp scans every socket for every frame, and a listening socket takes one connection. So
//! each connection has a socket set of its own, made when its first segment arrives, and we pick
//! the set for each frame. Idle connections then cost no time, and any number may arrive at once.

mod addressing;
mod connection;
mod dial;
mod link;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use alloc::{format, vec};
use core::fmt::Arguments;
use core::mem;
use core::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use highbar_hal::{Event, NetError, SocketId};
use smoltcp::iface::{Config, Interface, PollResult, SocketSet};
use smoltcp::time::{Duration, Instant};
use smoltcp::wire::{EthernetAddress, EthernetFrame, EthernetProtocol};

use addressing::Lease;
pub use addressing::{Addressing, Subnet};
use connection::{Connection, Ends, Phase};
pub use dial::direct_address;
use link::LinkDevice;
pub use link::{ETHERNET_FRAME_BYTES_MAX, Link};

/// The addresses of QEMU's user-mode network.
pub const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);

/// One more is answered with a reset, unless its listener has room in its reserve.
pub const CONNECTIONS_MAX: usize = 512;
/// What a listener may have however many the others have, so that a crowd of clients cannot part
/// an HA pair or blind its monitoring.
const LISTENER_RESERVE: usize = 32;
/// One more displaces the oldest.
const LINGERING_MAX: usize = 512;
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(30);
const LINGER_TIME_MAX: Duration = Duration::from_secs(60);
const TIMER_MIN: Duration = Duration::from_millis(1);
const FRAMES_PER_POLL_MAX: usize = 256;

struct Listener {
    id: SocketId,
    backlog: VecDeque<SocketId>,
}

pub struct Stack<L> {
    pub link: L,
    interface: Interface,
    lease: Option<Lease>,
    frame: Vec<u8>,
    last_id: u64,
    /// Starts anywhere, so that a peer does not take us for the machine of before an IPL.
    port_counter: u16,
    /// By port.
    listeners: BTreeMap<u16, Listener>,
    connections: BTreeMap<SocketId, Connection>,
    routes: BTreeMap<Ends, SocketId>,
    lingering: BTreeSet<SocketId>,
    timers: BTreeSet<(Instant, SocketId)>,
    /// Connections that may have something to send.
    to_poll: BTreeSet<SocketId>,
}

fn instant(ns: u64) -> Instant {
    Instant::from_micros((ns / 1000) as i64)
}

impl<L: Link> Stack<L> {
    pub fn new(mut link: L, mac_address: [u8; 6], seed: u64) -> Self {
        let mut config = Config::new(EthernetAddress(mac_address).into());
        config.random_seed = seed;
        let mut device = LinkDevice { link: &mut link, arrived: None };
        let mut interface = Interface::new(config, &mut device, Instant::ZERO);
        addressing::apply(&mut interface, Addressing::RELAYED);
        let (frame, last_id, listeners, connections, routes) = Default::default();
        let (lingering, timers, to_poll) = Default::default();
        Self {
            link,
            interface,
            lease: None,
            frame,
            last_id,
            port_counter: seed as u16,
            listeners,
            connections,
            routes,
            lingering,
            timers,
            to_poll,
        }
    }

    /// Replaces [`Addressing::RELAYED`]. `say` tells the operator of each lease.
    pub fn set_addressing(&mut self, addressing: Addressing, say: fn(Arguments<'_>)) {
        addressing::apply(&mut self.interface, addressing);
        self.lease = (addressing == Addressing::Dhcp).then(|| Lease::new(say));
    }

    fn new_id(&mut self) -> SocketId {
        self.last_id += 1;
        SocketId(self.last_id)
    }

    pub fn listen(&mut self, port: u16) -> Result<SocketId, NetError> {
        if port == 0 || self.listeners.contains_key(&port) {
            return Err(NetError::Failed(format!("port {port} is not available")));
        }
        let id = self.new_id();
        self.listeners.insert(port, Listener { id, backlog: VecDeque::new() });
        Ok(id)
    }

    pub fn accept(&mut self, listener: SocketId) -> Result<(SocketId, SocketAddr), NetError> {
        let listener = self.listeners.values_mut().find(|known| known.id == listener);
        let id = listener.ok_or(NetError::Closed)?.backlog.pop_front();
        let id = id.ok_or(NetError::WouldBlock)?;
        Ok((id, self.connections[&id].ends.peer.into()))
    }

    pub fn receive(&mut self, id: SocketId, buffer: &mut [u8]) -> Result<usize, NetError> {
        let count = self.connections.get_mut(&id).ok_or(NetError::Closed)?.receive(buffer)?;
        self.to_poll.insert(id);
        Ok(count)
    }

    pub fn send(&mut self, id: SocketId, bytes: &[u8]) -> Result<usize, NetError> {
        let count = self.connections.get_mut(&id).ok_or(NetError::Closed)?.send(bytes)?;
        self.to_poll.insert(id);
        Ok(count)
    }

    pub fn close(&mut self, id: SocketId, now_ns: u64) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.socket().close();
            connection.phase = Phase::Lingering { until: instant(now_ns) + LINGER_TIME_MAX };
            self.to_poll.insert(id);
            if self.lingering.len() == LINGERING_MAX {
                self.forget(*self.lingering.first().expect("the set is full"));
            }
            self.lingering.insert(id);
            return;
        }
        let closed = self.listeners.extract_if(.., |_, listener| listener.id == id).next();
        for unaccepted in closed.into_iter().flat_map(|(_, listener)| listener.backlog) {
            self.close(unaccepted, now_ns);
        }
    }

    /// Whether every peer has acknowledged all that was sent to it.
    pub fn is_drained(&mut self) -> bool {
        let mut connections = self.connections.values_mut();
        connections.all(|each| each.has_ended() || each.socket().send_queue() == 0)
    }

    /// When [`Self::poll`] must next be called, if no interruption comes first.
    pub fn deadline_ns(&mut self) -> u64 {
        if !self.link.can_transmit() {
            u64::MAX
        } else if !self.to_poll.is_empty() || !self.frame.is_empty() {
            0
        } else {
            let timer = self.timers.first().map(|(due, _)| *due);
            let due = timer.into_iter().chain(self.lease.as_ref().map(|lease| lease.due)).min();
            due.map_or(u64::MAX, |due| (due.total_micros() as u64).saturating_mul(1000))
        }
    }

    /// Sends first and receives last, so that an acknowledgement can ride on the core's answer.
    pub fn poll(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        let now = instant(now_ns);
        if let Some(lease) = self.lease.as_mut().filter(|lease| lease.due <= now) {
            lease.poll(&mut self.interface, &mut self.link, now);
        }
        let due = self.timers.iter().take_while(|(due, _)| *due <= now);
        self.to_poll.extend(due.map(|(_, id)| id));
        while self.link.can_transmit()
            && let Some(id) = self.to_poll.pop_first()
        {
            self.transmit(id, now, events);
        }

        // A frame left here is one that has yet to be delivered, and it keeps us from sleeping.
        let mut frame = mem::take(&mut self.frame);
        for _ in 0..FRAMES_PER_POLL_MAX {
            if !frame.is_empty() {
                if !self.link.can_transmit() {
                    break;
                }
                self.deliver(&frame, now, events);
                frame.clear();
            }
            if !self.link.receive(&mut frame) {
                break;
            }
        }
        self.frame = frame;
    }

    fn transmit(&mut self, id: SocketId, now: Instant, events: &mut Vec<Event>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        let expired = connection.expiry().is_some_and(|until| until <= now);
        if expired {
            connection.socket().abort();
        } else if self.lingering.contains(&id) {
            connection.discard_input();
        }
        let mut device = LinkDevice { link: &mut self.link, arrived: None };
        let sockets = &mut connection.sockets;
        while self.interface.poll_egress(now, &mut device, sockets) != PollResult::None {}
        if connection.take_readiness() {
            events.push(Event::SocketReady(id));
        }
        if !self.link.can_transmit() {
            self.to_poll.insert(id);
        } else if connection.phase != Phase::Open && connection.has_ended() {
            self.forget(id);
        } else {
            let wanted = self.interface.poll_at(now, &connection.sockets);
            let due = wanted.into_iter().chain(connection.expiry()).min();
            let due = due.map(|due| due.max(now + TIMER_MIN));
            if let Some(old) = mem::replace(&mut connection.timer, due) {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(due.map(|due| (due, id)));
        }
    }

    fn deliver(&mut self, frame: &[u8], now: Instant, events: &mut Vec<Event>) {
        let id = Ends::of(frame).and_then(|(ends, opening)| self.route(ends, opening, now));
        let mut device = LinkDevice { link: &mut self.link, arrived: Some(frame) };
        let Some((id, connection)) = id.and_then(|id| Some((id, self.connections.get_mut(&id)?)))
        else {
            // With no socket to take a segment, smoltcp answers it with a reset.
            let mut none = SocketSet::new(vec![]);
            let sockets = self.lease.as_mut().map_or(&mut none, |lease| {
                lease.due = now;
                &mut lease.sockets
            });
            self.interface.poll_ingress_single(now, &mut device, sockets);
            let frame = EthernetFrame::new_checked(frame);
            if frame.is_ok_and(|frame| frame.ethertype() == EthernetProtocol::Arp) {
                // Whoever was waiting for this address is waiting on a timer.
                self.to_poll.extend(self.timers.iter().map(|(_, id)| id));
            }
            return;
        };
        self.interface.poll_ingress_single(now, &mut device, &mut connection.sockets);
        self.to_poll.insert(id);
        if connection.take_readiness() {
            events.push(Event::SocketReady(id));
        }
        if matches!(connection.phase, Phase::Handshake { .. }) && connection.socket().may_send() {
            connection.phase = Phase::Open;
            match self.listeners.get_mut(&connection.ends.local_port) {
                Some(listener) => {
                    listener.backlog.push_back(id);
                    events.push(Event::SocketReady(listener.id));
                }
                None => self.close(id, now.total_micros() as u64 * 1000),
            }
        }
    }

    /// The connection that a segment belongs to, made now if it opens one and there is room.
    fn route(&mut self, ends: Ends, opening: bool, now: Instant) -> Option<SocketId> {
        if let Some(&id) = self.routes.get(&ends) {
            // The peer may use a port again while we still hold its last connection.
            let replaceable =
                |old: &mut Connection| old.has_ended() || self.lingering.contains(&id);
            if !opening || !self.connections.get_mut(&id).is_some_and(replaceable) {
                return Some(id);
            }
        }
        let port = ends.local_port;
        if !opening || !self.listeners.contains_key(&port) || !self.has_room_at(port) {
            return None;
        }
        let id = self.new_id();
        self.connections.insert(id, Connection::incoming(ends, now + HANDSHAKE_TIME_MAX));
        if let Some(old) = self.routes.insert(ends, id)
            && self.lingering.contains(&old)
        {
            self.forget(old);
        }
        Some(id)
    }

    fn open_count(&self) -> usize {
        self.connections.len() - self.lingering.len()
    }

    fn has_room_at(&self, port: u16) -> bool {
        let first = Ends { local_port: port, peer: SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0) };
        let at_port = self.routes.range(first..).take_while(|(ends, _)| ends.local_port == port);
        let mut open = at_port.filter(|(_, id)| !self.lingering.contains(id));
        self.open_count() < CONNECTIONS_MAX || open.nth(LISTENER_RESERVE - 1).is_none()
    }

    fn forget(&mut self, id: SocketId) {
        let Some(connection) = self.connections.remove(&id) else { return };
        self.lingering.remove(&id);
        if let Some(due) = connection.timer {
            self.timers.remove(&(due, id));
        }
        if self.routes.get(&connection.ends) == Some(&id) {
            self.routes.remove(&connection.ends);
        }
    }
}
