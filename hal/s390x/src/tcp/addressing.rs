//! Where the machine's IPv4 address comes from.

use alloc::vec;
use core::fmt::{self, Arguments};
use core::net::Ipv4Addr;

use smoltcp::iface::{Interface, SocketHandle, SocketSet};
use smoltcp::socket::dhcpv4::{Event, Socket};
use smoltcp::time::Instant;
use smoltcp::wire::IpCidr;

use super::link::{Link, LinkDevice};
use super::{ADDRESS, GATEWAY, TIMER_MIN};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    Static(Subnet),
    Dhcp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    address: Ipv4Addr,
    prefix_bits: u8,
    gateway: Option<Ipv4Addr>,
}

impl Addressing {
    /// The private network between `highbar ipl` and its guest.
    pub const RELAYED: Self =
        Self::Static(Subnet { address: ADDRESS, prefix_bits: 24, gateway: Some(GATEWAY) });

    /// The address, the prefix's length and the gateway, with zeros for what there is not.
    pub fn encode(self) -> [u8; 9] {
        let Self::Static(Subnet { address, prefix_bits, gateway }) = self else { return [0; 9] };
        let [a, b, c, d] = address.octets();
        let [e, f, g, h] = gateway.map_or([0; 4], |gateway| gateway.octets());
        [a, b, c, d, prefix_bits, e, f, g, h]
    }

    pub fn decode(bytes: [u8; 9]) -> Option<Self> {
        let [a, b, c, d, prefix_bits, gateway @ ..] = bytes;
        let gateway = (gateway != [0; 4]).then(|| gateway.into());
        match bytes == [0; 9] {
            true => Some(Self::Dhcp),
            false => Subnet::new([a, b, c, d].into(), prefix_bits, gateway).ok().map(Self::Static),
        }
    }
}

impl Subnet {
    pub fn new(
        address: Ipv4Addr,
        prefix_bits: u8,
        gateway: Option<Ipv4Addr>,
    ) -> Result<Self, &'static str> {
        if !(1..=31).contains(&prefix_bits) {
            return Err("the prefix must be from 1 to 31 bits long");
        }
        let mask = u32::MAX << (32 - prefix_bits);
        let is_host = |candidate: Ipv4Addr| {
            // The first and last addresses are the network's own, unless there are only two.
            let is_edge = prefix_bits < 31 && [0, !mask].contains(&(candidate.to_bits() & !mask));
            !(is_edge || matches!(candidate.octets()[0], 0 | 127 | 224..))
        };
        let is_neighbour = |other: Ipv4Addr| {
            is_host(other) && other != address && (other.to_bits() ^ address.to_bits()) & mask == 0
        };
        if !is_host(address) {
            Err("no machine can have that address")
        } else if !gateway.is_none_or(is_neighbour) {
            Err("the gateway must be another machine in the same network")
        } else {
            Ok(Self { address, prefix_bits, gateway })
        }
    }
}

impl fmt::Display for Addressing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Static(subnet) = self else { return f.write_str("asking DHCP for an address") };
        write!(f, "{}/{}", subnet.address, subnet.prefix_bits)?;
        subnet.gateway.map_or(Ok(()), |gateway| write!(f, " via {gateway}"))
    }
}

pub(super) fn apply(interface: &mut Interface, addressing: Addressing) {
    interface.update_ip_addrs(|list| list.clear());
    interface.routes_mut().remove_default_ipv4_route();
    let Addressing::Static(Subnet { address, prefix_bits, gateway }) = addressing else { return };
    interface.update_ip_addrs(|list| list.extend([IpCidr::new(address.into(), prefix_bits)]));
    if let Some(gateway) = gateway {
        interface.routes_mut().add_default_ipv4_route(gateway).expect("room for one route");
    }
}

/// Gets an address by DHCP, and keeps it renewed.
pub(super) struct Lease {
    pub sockets: SocketSet<'static>,
    handle: SocketHandle,
    /// When it next has something to do.
    pub due: Instant,
    current: Addressing,
    say: fn(Arguments<'_>),
}

impl Lease {
    pub fn new(say: fn(Arguments<'_>)) -> Self {
        let mut sockets = SocketSet::new(vec![]);
        let handle = sockets.add(Socket::new());
        Self { sockets, handle, due: Instant::ZERO, current: Addressing::Dhcp, say }
    }

    pub fn poll(&mut self, interface: &mut Interface, link: &mut impl Link, now: Instant) {
        interface.poll_egress(now, &mut LinkDevice { link, arrived: None }, &mut self.sockets);
        let next = match self.sockets.get_mut::<Socket<'_>>(self.handle).poll() {
            None => self.current,
            Some(Event::Deconfigured) => Addressing::Dhcp,
            Some(Event::Configured(granted)) => Addressing::Static(Subnet {
                address: granted.address.address(),
                prefix_bits: granted.address.prefix_len(),
                gateway: granted.router.filter(|router| {
                    !(router.is_multicast() || router.is_broadcast() || router.is_unspecified())
                }),
            }),
        };
        if core::mem::replace(&mut self.current, next) != next {
            apply(interface, next);
            match next {
                Addressing::Dhcp => {
                    (self.say)(format_args!("CIPL0013W the lease has ended; {next}"))
                }
                Addressing::Static(_) => (self.say)(format_args!("CIPL0012I DHCP gave {next}")),
            }
        }
        self.due = interface.poll_at(now, &self.sockets).unwrap_or(now).max(now + TIMER_MIN);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subnet(address: &str, prefix_bits: u8, gateway: &str) -> Result<Subnet, &'static str> {
        Subnet::new(address.parse().unwrap(), prefix_bits, gateway.parse().ok())
    }

    #[test]
    fn an_address_survives_the_parameters() {
        let alone = Addressing::Static(subnet("192.0.2.0", 31, "").unwrap());
        for addressing in [Addressing::Dhcp, Addressing::RELAYED, alone] {
            assert_eq!(Addressing::decode(addressing.encode()), Some(addressing));
        }
        assert_eq!(Addressing::decode([0xff; 9]), None);
    }

    #[test]
    fn an_address_that_could_not_work_is_refused() {
        for (address, prefix_bits, gateway, cause) in [
            ("192.0.2.7", 0, "", "prefix"),
            ("192.0.2.7", 33, "", "prefix"),
            ("192.0.2.255", 24, "", "no machine"),
            ("224.0.0.1", 24, "", "no machine"),
            ("127.0.0.1", 8, "", "no machine"),
            ("192.0.2.7", 24, "192.0.3.1", "gateway"),
            ("192.0.2.7", 24, "192.0.2.7", "gateway"),
        ] {
            assert!(subnet(address, prefix_bits, gateway).unwrap_err().contains(cause));
        }
    }
}
