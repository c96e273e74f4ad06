//! The options of an IPL on their way from a host to its guest.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use highbar_broker::replica;
use highbar_hal::Endpoint;

use crate::ipl::IplOptions;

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

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(bytes)
            .map_err(|error| format!("the options are from another version of Highbar: {error}"))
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

    /// Every machine that the options say to connect to.
    pub fn peers(&self) -> impl Iterator<Item = &Endpoint> {
        let replica::Options { ha, dr } = &self.replication;
        let ha = ha.iter().flat_map(|ha| ha.peering.peers.iter().chain(&ha.witnesses));
        ha.chain(dr.iter().flat_map(|dr| &dr.peering.peers))
    }
}
