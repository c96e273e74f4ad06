//! What a machine is told about its partners. The rest is on the volume.

use alloc::vec::Vec;
use core::net::SocketAddr;

use highbar_hal::Endpoint;
use highbar_queues::Topology;
use serde::{Deserialize, Serialize};

/// How long a partner may be silent, by default.
pub const DETECTION_MS: u64 = 1500;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Options {
    pub ha: Option<HaOptions>,
    pub dr: Option<DrOptions>,
}

impl Options {
    pub fn topology(&self) -> Topology {
        match (&self.ha, &self.dr) {
            (Some(_), _) => Topology::Pair,
            (None, Some(_)) => Topology::OtherSite,
            (None, None) => Topology::Alone,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Peering {
    /// One or two.
    pub listen: Vec<SocketAddr>,
    /// For HA, the partner's address on each link. For DR, every member of the other site.
    pub peers: Vec<Endpoint>,
    pub secret: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HaOptions {
    pub peering: Peering,
    pub mode: Mode,
    /// Counts until an operator sets or clears the preferred location.
    pub is_preferred: bool,
    /// The members of an etcd cluster, for [`Mode::Witness`].
    pub witnesses: Vec<Endpoint>,
    pub detection_ms: u64,
    /// Where the partner tells its clients to find this machine, if not where it listens.
    pub advertised: Option<Endpoint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Pair,
    Witness,
    Manual,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DrOptions {
    pub peering: Peering,
    /// Counts only for a volume that has no role in DR yet.
    pub starts_as_secondary: bool,
}

/// Leaves out the secrets.
impl core::fmt::Debug for Options {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let (ha, dr) = (self.ha.is_some(), self.dr.is_some());
        out.debug_struct("Options").field("ha", &ha).field("dr", &dr).finish_non_exhaustive()
    }
}
