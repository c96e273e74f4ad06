//! Chooses where a node and its queue managers listen.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::address::resolve;

const PORTS_TRIED_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PortPlan {
    /// `None` leaves it to the node.
    pub host: Option<IpAddr>,
    pub port: u16,
    /// Otherwise the next free port will do.
    pub is_firm: bool,
}

impl From<SocketAddr> for PortPlan {
    fn from(address: SocketAddr) -> Self {
        Self { host: Some(address.ip()), port: address.port(), is_firm: true }
    }
}

impl PortPlan {
    /// A port that is free on all of `hosts`. `taken` are in use, or will be.
    pub fn port_on(&self, hosts: &[IpAddr], taken: &[SocketAddr]) -> Result<u16> {
        let check = |address: SocketAddr| {
            if taken.iter().any(|other| overlap(address, *other)) {
                bail!("{address} belongs to another queue manager or link");
            }
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
            Ok(())
        };
        let is_free = |port: u16| hosts.iter().try_for_each(|host| check((*host, port).into()));
        let first = self.port.max(1);
        let tries = if self.is_firm { 1 } else { PORTS_TRIED_MAX };
        match (first..=u16::MAX).take(tries).find(|port| is_free(*port).is_ok()) {
            Some(port) => Ok(port),
            None => is_free(first).map(|()| first),
        }
    }

    pub fn address(&self, host: IpAddr, taken: &[SocketAddr]) -> Result<SocketAddr> {
        let host = self.host.unwrap_or(host);
        Ok((host, self.port_on(&[host], taken)?).into())
    }
}

fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let is_any = one.ip().is_unspecified() || other.ip().is_unspecified();
    one.port() == other.port() && (is_any || one.ip() == other.ip())
}

/// This machine's address on the route to `peer`. Nothing is sent.
pub fn facing(peer: SocketAddr) -> Result<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(peer).with_context(|| format!("there is no route to {}", peer.ip()))?;
    Ok(socket.local_addr()?.ip())
}

pub fn is_this_machine(host: IpAddr) -> bool {
    UdpSocket::bind((host, 0)).is_ok()
}

/// `HOST` or `HOST:PORT`.
pub fn with_default_port(text: &str, port: u16) -> Result<SocketAddr> {
    let found = match text.parse::<IpAddr>() {
        Ok(host) => Ok((host, port).into()),
        Err(_) if text.contains(':') && !text.ends_with(']') => listen_address(text),
        Err(_) => listen_address(&format!("{text}:{port}")),
    };
    found.map_err(anyhow::Error::msg).with_context(|| format!("the address {text:?}"))
}

/// It must be the same at the next start.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let address = Some(resolve(text)?).filter(|address| address.port() != 0);
    address.ok_or_else(|| "the port must not be 0".into())
}
