//! The options of an IPL, and their way from a host to its guest.

use alloc::vec::Vec;
use core::net::SocketAddr;

use highbar_broker::replica;
use highbar_broker::security::WithoutUsers;
use highbar_hal::Endpoint;
use highbar_runtime::stream::Entrance;
use serde::{Deserialize, Serialize};

/// A guest is given these as JSON.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IplOptions {
    pub listen: SocketAddr,
    /// For the web console, metrics and health checks.
    pub http: Option<SocketAddr>,
    /// An MQSC script to run before serving, as it was in its file.
    #[serde(skip)]
    pub startup_commands: Vec<u8>,
    pub allow_anonymous_remote: bool,
    #[serde(skip)]
    pub entrance: Entrance,
    pub replication: replica::Options,
}

/// Who connects to a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callers {
    /// Rules go by their addresses, so a relay must name them.
    Clients,
    /// They prove themselves with a secret.
    Partners,
}

impl IplOptions {
    /// Leaves out the entrance and the start-up commands, but not replication's secrets.
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is a field's name")
    }

    pub fn decode(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }

    /// Every address that is listened on, with the option that gives it.
    pub fn listeners_mut(&mut self) -> Vec<(&'static str, Callers, &mut SocketAddr)> {
        let replica::Options { ha, dr } = &mut self.replication;
        let ha = ha.iter_mut().flat_map(|ha| &mut ha.peering.listen);
        let dr = dr.iter_mut().flat_map(|dr| &mut dr.peering.listen);
        [("--listen", Callers::Clients, &mut self.listen)]
            .into_iter()
            .chain(self.http.iter_mut().map(|address| ("--http", Callers::Clients, address)))
            .chain(ha.map(|address| ("--ha-listen", Callers::Partners, address)))
            .chain(dr.map(|address| ("--dr-listen", Callers::Partners, address)))
            .collect()
    }

    /// One on which clients could come from other machines.
    pub(super) fn remote_address(&self) -> Option<SocketAddr> {
        let mut addresses = [self.listen].into_iter().chain(self.http);
        addresses.find(|address| !address.ip().to_canonical().is_loopback())
    }

    pub(super) fn without_users(&self) -> WithoutUsers {
        match (self.allow_anonymous_remote, self.remote_address()) {
            (true, _) => WithoutUsers::Anyone,
            (false, None) => WithoutUsers::Owners,
            // It is meant for other machines, so a proxy of root's may stand in front of it.
            (false, Some(_)) => WithoutUsers::Nobody,
        }
    }

    /// Every machine that the options say to connect to.
    pub fn peers(&self) -> impl Iterator<Item = &Endpoint> {
        let replica::Options { ha, dr } = &self.replication;
        let ha = ha.iter().flat_map(|ha| ha.peering.peers.iter().chain(&ha.witnesses));
        ha.chain(dr.iter().flat_map(|dr| &dr.peering.peers))
    }
}
