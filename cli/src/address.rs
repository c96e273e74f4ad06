//! HOST:PORT, as an option gives it.

use std::net::{SocketAddr, ToSocketAddrs};

/// Prefers IPv4 for a name such as `localhost`, as that is what clients and emulators try.
pub fn resolve(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|cause| format!("expected HOST:PORT: {cause}"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "that host has no address".into())
}
