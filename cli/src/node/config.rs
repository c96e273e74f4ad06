//! What a node remembers of its HA group and its queue managers. Secrets have files of their own.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use anyhow::{Context, Result};
use highbar_kernel::admin::{Condition, CopyStatus, Keyword, Object};
use highbar_kernel::ctka;
use highbar_kernel::replica::{DrRole, HaRole};
use serde::{Deserialize, Serialize};

use crate::replication::Policy;

// In a queue manager's folder, where its options name them.
pub const DATA: &str = "data";
pub const HA_SECRET: &str = "ha.secret";
pub const DR_SECRET: &str = "dr.secret";

pub const NO_GROUP: &str = "this node is in no HA group: see prepareha and crthagrp";

/// A queue manager's name. Whoever it comes from, it has been checked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let rule = "a queue manager's name is 1 to 48 letters, digits and . / _ %";
        ctka::is_name(&text).then_some(Self(text)).ok_or(rule)
    }
}

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// Each supervisor's address on each link. Queue managers use other ports of the same hosts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub listen: Vec<SocketAddr>,
    pub peers: Vec<SocketAddr>,
    pub is_suspended: bool,
    /// What a new pair has unless it is told otherwise. Release 0.1.0 did not store it.
    #[serde(default)]
    pub policy: Policy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    pub name: Name,
    pub listen: SocketAddr,
    /// Those that its volume was made with, for making its copies.
    pub settings: Vec<String>,
    pub allows_anonymous: bool,
    /// Further options of `highbar run`, on this node only.
    pub options: Vec<String>,
    /// It starts with the supervisor.
    pub is_started: bool,
    /// What it showed just before it was ended, if it has not run since.
    pub ended_as: Displays,
    pub ha: Option<Ha>,
    pub dr: Option<Dr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ha {
    /// The same in both halves. The other node can touch only what it names with this.
    pub pair: String,
    pub port: u16,
    pub partner_port: Option<u16>,
    pub policy: Policy,
    pub is_preferred: bool,
    /// Whether to suspend it or to resume it when it next starts.
    pub suspend_at_start: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dr {
    pub listen: SocketAddr,
    pub peers: Vec<SocketAddr>,
    pub starts_as_secondary: bool,
}

/// Of DISPLAY QMSTATUS, HASTATUS and DRSTATUS.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Displays {
    pub qmstatus: Option<Object>,
    pub hastatus: Option<Object>,
    pub drstatus: Option<Object>,
}

impl Displays {
    pub fn condition(&self) -> Option<Condition> {
        Keyword::named(&shown(self.qmstatus.as_ref(), "STATUS"))
    }

    pub fn ha_role(&self) -> Option<HaRole> {
        Keyword::named(&self.ha("HAROLE"))
    }

    pub fn is_ha_primary(&self) -> bool {
        self.ha_role() == Some(HaRole::Active)
    }

    pub fn partner_is_primary(&self) -> bool {
        Keyword::named(&self.ha("PARTROLE")) == Some(HaRole::Active)
    }

    pub fn ha_is(&self, status: CopyStatus) -> bool {
        Keyword::named(&self.ha("HASTATUS")) == Some(status)
    }

    pub fn dr_role(&self) -> Option<DrRole> {
        Keyword::named(&self.dr("DRROLE"))
    }

    pub fn ha(&self, keyword: &str) -> String {
        shown(self.hastatus.as_ref(), keyword)
    }

    pub fn dr(&self, keyword: &str) -> String {
        shown(self.drstatus.as_ref(), keyword)
    }
}

/// Empty if it is not known.
fn shown(object: Option<&Object>, keyword: &str) -> String {
    object.and_then(|object| object.get(keyword)).map(ToString::to_string).unwrap_or_default()
}

pub fn at_port(hosts: &[SocketAddr], port: u16) -> Vec<SocketAddr> {
    hosts.iter().map(|host| SocketAddr::new(host.ip(), port)).collect()
}

impl Config {
    /// Release 0.1.0 made such pairs. They start once their group has been given a mode.
    pub fn lacks_ha_mode(&self) -> bool {
        self.ha.as_ref().is_some_and(|ha| !ha.policy.has_mode())
    }

    /// Everywhere that it listens.
    pub fn addresses(&self, group: Option<&Group>) -> Vec<SocketAddr> {
        let links = self.ha.as_ref().zip(group).map(|(ha, group)| at_port(&group.listen, ha.port));
        let others = [self.listen].into_iter().chain(self.dr.as_ref().map(|dr| dr.listen));
        others.chain(links.into_iter().flatten()).collect()
    }

    /// For `highbar run` in the queue manager's folder, less where clients connect.
    pub fn arguments(&self, group: Option<&Group>) -> Result<Vec<String>> {
        let mut all = vec![format!("--data={DATA}")];
        let mut add = |option: &str, addresses: &[SocketAddr]| {
            all.extend(addresses.iter().map(|address| format!("--{option}={address}")));
        };
        let mut more = Vec::new();
        if let Some(ha) = &self.ha {
            let unpaired = "its other half was never made: delete it, or use sethagrp -e --force";
            let (group, partner_port) = group.zip(ha.partner_port).context(unpaired)?;
            ha.policy.check_in_group()?;
            add("ha-listen", &at_port(&group.listen, ha.port));
            add("ha-peer", &at_port(&group.peers, partner_port));
            more.push(format!("--ha-secret-file={HA_SECRET}"));
            more.extend(ha.policy.arguments());
            more.extend(ha.is_preferred.then(|| "--ha-preferred".into()));
        }
        if let Some(dr) = &self.dr {
            add("dr-listen", &[dr.listen]);
            add("dr-peer", &dr.peers);
            more.push(format!("--dr-secret-file={DR_SECRET}"));
            more.extend(dr.starts_as_secondary.then(|| "--dr-secondary".into()));
        }
        more.extend(self.allows_anonymous.then(|| "--allow-anonymous-remote".into()));
        Ok([all, more, self.options.clone()].concat())
    }
}
