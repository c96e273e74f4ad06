//! What a command asks of its supervisor, and one supervisor of another. It travels as JSON.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use highbar_kernel::admin::Condition;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::addresses::PortPlan;
use super::config::{Config, Displays, Group, Name};
use crate::replication::Policy;

/// The longest holds a start-up script.
pub const MESSAGE_BYTES_MAX: usize = 40 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Gives an [`Overview`].
    Describe,
    /// Gives the new [`Config`].
    Create(Box<Plan>),
    Act {
        name: Name,
        pair: Option<String>,
        action: Action,
    },
    /// Waits for the other node's [`Request::Adopt`].
    Prepare {
        group: Group,
        secret: String,
        seconds: u32,
    },
    Join {
        group: Group,
        secret: String,
    },
    /// Replaces the secret that people typed with a random one.
    Adopt {
        secret: String,
    },
    Ungroup,
    MarkSuspended(bool),
    /// For the group's new pairs, and for those that have no mode.
    SetPolicy(Policy),
    /// For the other node of the group.
    Partner(Box<Request>),
    Stop,
}

/// Those that change a queue manager's [`Config`] give the new one, and apply at its next start.
#[derive(Clone, Serialize, Deserialize)]
pub enum Action {
    /// Gives a [`Report`].
    Inspect,
    /// Hidden, it listens where no client looks for it.
    Start {
        is_hidden: bool,
    },
    End,
    Delete,
    /// Gives the reply, as JSON.
    Command(String),
    /// A command that must succeed, and may be repeated.
    Order(String),
    SetDrRole {
        is_primary: bool,
    },
    Suspend(bool),
    SetOptions(Vec<String>),
    AddHa(HaPlan),
    SetPartnerPort(u16),
    RemoveHa,
    AddDr(DrPlan),
    RemoveDr,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub name: Name,
    pub listen: PortPlan,
    pub settings: Vec<String>,
    pub script: Option<String>,
    pub allows_anonymous: bool,
    pub ha: Option<HaPlan>,
    pub dr: Option<DrPlan>,
    /// What other nodes on the same machine use.
    pub taken: Vec<SocketAddr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HaPlan {
    pub pair: String,
    pub secret: String,
    pub policy: Policy,
    pub is_preferred: bool,
    pub partner_port: Option<u16>,
    pub taken: Vec<SocketAddr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DrPlan {
    pub listen: PortPlan,
    pub peers: Vec<SocketAddr>,
    pub secret: String,
    pub is_secondary: bool,
    pub taken: Vec<SocketAddr>,
}

#[derive(Serialize, Deserialize)]
pub struct Overview {
    pub group: Option<Group>,
    pub configs: Vec<Config>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    pub config: Config,
    /// The supervisor is running it, or is about to run it again.
    pub is_kept: bool,
    pub process_id: Option<u32>,
    /// Why it last failed, if it has since it was started.
    pub failure: Option<String>,
    pub failures: u64,
    /// Empty while it does not answer.
    pub displays: Displays,
}

impl Overview {
    pub fn addresses(&self) -> Vec<SocketAddr> {
        let group = self.group.as_ref();
        let own = group.into_iter().flat_map(|group| group.listen.iter().copied());
        own.chain(self.configs.iter().flat_map(|config| config.addresses(group))).collect()
    }
}

impl Report {
    pub fn of_ended(config: Config) -> Self {
        let displays = Displays::default();
        Self { config, is_kept: false, process_id: None, failure: None, failures: 0, displays }
    }

    pub fn answers(&self) -> bool {
        self.displays.qmstatus.is_some()
    }

    pub fn serves(&self) -> bool {
        self.answers() && self.displays.condition() != Some(Condition::Standby)
    }

    /// What it shows, or else what it showed when it was ended.
    pub fn last_known(&self) -> &Displays {
        if self.is_kept { &self.displays } else { &self.config.ended_as }
    }
}

pub type Answer = Result<serde_json::Value>;

pub fn answer(value: impl Serialize) -> Answer {
    Ok(serde_json::to_value(value)?)
}

pub fn encode_answer(answer: Answer) -> Vec<u8> {
    let answer = answer.map_err(|error| format!("{error:#}"));
    serde_json::to_vec(&answer).expect("JSON values and text can be written")
}

pub fn decode_answer<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let answer: Result<T, String> =
        serde_json::from_slice(bytes).context("the supervisor's answer cannot be understood")?;
    answer.map_err(|cause| anyhow::Error::msg(highbar_kernel::admin::printable(&cause)))
}

pub fn decode_request<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).context("the supervisor cannot understand the request")
}

/// Whether a keypoint A setting can go to another node, and into a command that is pasted there.
/// A path cannot: it means nothing there, or is not ours to choose.
pub fn is_portable(setting: &str) -> bool {
    setting.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"=._%".contains(&byte))
}
