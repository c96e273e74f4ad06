//! What a guest of `highbar ipl` knows of the relay on its host. [`highbar_hal::relay`] has what
//! the two say on each connection.

use alloc::vec::Vec;
use core::net::SocketAddr;

/// A console line of this and an address tells the relay to let that address's clients in.
pub const LISTENING: &str = "CIPL0014I listening on ";
const FIRST_GUEST_PORT: u16 = 1001;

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
