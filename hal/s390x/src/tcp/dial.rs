//! Connections that this machine opens.

use alloc::format;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};
use core::ops::RangeInclusive;

use highbar_hal::{Endpoint, NetError, SocketId, relay};

use super::connection::{Connection, Ends};
use super::{CONNECTIONS_MAX, GATEWAY, Link, Stack};

const LOCAL_PORTS: RangeInclusive<u16> = 49_152..=65_535;
/// Of both directions. It is above what the listeners can take, so clients cannot keep us in.
const ALL_CONNECTIONS_MAX: usize = 2 * CONNECTIONS_MAX;

fn refusal(cause: &str) -> NetError {
    NetError::Failed(cause.into())
}

/// Where an endpoint is for a guest that has no relay, or why it could never be reached.
pub fn direct_address(endpoint: &Endpoint) -> Result<SocketAddrV4, &'static str> {
    let address: Ipv4Addr = endpoint.host.parse().map_err(
        |_| "a guest on its own network looks up no names and has no IPv6: give an IPv4 address",
    )?;
    if matches!(address.octets()[0], 0 | 127 | 224..) {
        return Err("no other machine can have that address, and a guest has no loopback");
    }
    Ok(SocketAddrV4::new(address, endpoint.port))
}

impl<L: Link> Stack<L> {
    pub fn connect(&mut self, endpoint: &Endpoint) -> Result<SocketId, NetError> {
        self.dial(direct_address(endpoint).map_err(refusal)?, None)
    }

    /// The relay, at `port` of the gateway, makes the connection as its host would.
    pub fn connect_by_relay(
        &mut self,
        port: u16,
        key: &relay::Key,
        endpoint: &Endpoint,
    ) -> Result<SocketId, NetError> {
        let request =
            relay::request(key, endpoint).ok_or_else(|| refusal("the name is too long"))?;
        self.dial(SocketAddrV4::new(GATEWAY, port), Some(request))
    }

    fn dial(&mut self, peer: SocketAddrV4, request: Option<Vec<u8>>) -> Result<SocketId, NetError> {
        self.check_route(*peer.ip())?;
        if self.open_count() >= ALL_CONNECTIONS_MAX {
            return Err(refusal(&format!("this machine has {ALL_CONNECTIONS_MAX} connections")));
        }
        let ends = self.free_ends(peer);
        let mut connection = Connection::outgoing(ends, request);
        let begun = connection.socket().connect(self.interface.context(), peer, ends.local_port);
        begun.map_err(|_| refusal("that is no address to connect to"))?;
        let id = self.new_id();
        self.connections.insert(id, connection);
        self.routes.insert(ends, id);
        self.to_poll.insert(id);
        Ok(id)
    }

    /// smoltcp would wait for ever, and say nothing.
    fn check_route(&mut self, peer: Ipv4Addr) -> Result<(), NetError> {
        let mut has_gateway = false;
        self.interface.routes_mut().update(|routes| has_gateway = !routes.is_empty());
        match self.interface.ip_addrs().first() {
            None => Err(refusal("this machine has no address yet")),
            Some(own) if own.address() == peer.into() => Err(refusal("a guest has no loopback")),
            Some(own) if has_gateway || own.contains_addr(&peer.into()) => Ok(()),
            Some(_) => Err(refusal("it is in another network, and this machine has no gateway")),
        }
    }

    /// There are many more ports than connections and listeners, so the search ends.
    fn free_ends(&mut self, peer: SocketAddrV4) -> Ends {
        loop {
            self.port_counter = self.port_counter.wrapping_add(1);
            let local_port = LOCAL_PORTS.start() + self.port_counter % LOCAL_PORTS.len() as u16;
            let ends = Ends { local_port, peer };
            if !self.routes.contains_key(&ends) && !self.listeners.contains_key(&local_port) {
                return ends;
            }
        }
    }
}
