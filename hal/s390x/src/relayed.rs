//! What a guest of `highbar ipl` knows of the relay on its host. [`highbar_hal::relay`] has what
//! the two say on each connection.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

/// Among the forwarded addresses, it stands for the socket of `highbar mqsc --data`.
pub const COMMAND_SOCKET: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
const FIRST_GUEST_PORT: u16 = 1001;

/// The console line that tells the relay to let an address's clients in.
pub fn listening(address: SocketAddr) -> String {
    let place = match address {
        COMMAND_SOCKET => "the socket of highbar mqsc --data".into(),
        _ => format!("{address}"),
    };
    format!("CIPL0014I listening on {place}")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relayed {
    /// The host's addresses whose connections are passed on to the guest.
    pub forwarded: Vec<SocketAddr>,
    /// Where, at the gateway, the relay takes requests to connect out.
    pub outbound_port: u16,
}

impl Relayed {
    /// The guest has one address, so the host's own ports would not do: two may be the same.
    pub fn guest_ports(&self) -> impl Iterator<Item = (SocketAddr, u16)> {
        self.forwarded.iter().copied().zip(FIRST_GUEST_PORT..=u16::MAX)
    }
}
