//! Users, authority records, channels and channel rules, and the changes that are made to them.
//!
//! These types are stored as JSON, so their fields and variants are never renamed.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::authority::{Authority, Grant, Holder, ObjectType};
use super::generic;
use super::password::Hash;

/// The user of this name, and every member of the group of this name, may do anything.
pub const ADMINISTRATORS: &str = "mqm";
pub const DEFAULT_CHANNEL: &str = "SYSTEM.DEF.AMQP";
/// In IBM MQ, the profile that holds the authority to create objects of a type.
pub const CLASS_PROFILE: &str = "@class";
pub const INSTANCES_MAX: u32 = 999_999_999;
/// No queue manager takes a longer one.
pub const MESSAGE_BYTES_MAX: u32 = 100 << 20;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub description: String,
    pub groups: Vec<String>,
    /// Without one the user can log in only with a certificate.
    pub hash: Option<Hash>,
}

/// Every kind speaks AMQP. SVRCONN is for scripts written for IBM's own clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChannelKind {
    Amqp,
    ServerConnection,
    Sender,
    Receiver,
}

impl ChannelKind {
    pub const ALL: [Self; 4] = [Self::Amqp, Self::ServerConnection, Self::Sender, Self::Receiver];

    pub fn keyword(self) -> &'static str {
        match self {
            Self::Amqp => "AMQP",
            Self::ServerConnection => "SVRCONN",
            Self::Sender => "SDR",
            Self::Receiver => "RCVR",
        }
    }

    pub fn joins_queue_managers(self) -> bool {
        matches!(self, Self::Sender | Self::Receiver)
    }

    /// The channel whose attributes a new one starts from.
    pub fn defaults(self) -> &'static str {
        match self {
            Self::Amqp => DEFAULT_CHANNEL,
            Self::ServerConnection => "SYSTEM.DEF.SVRCONN",
            Self::Sender => "SYSTEM.DEF.SENDER",
            Self::Receiver => "SYSTEM.DEF.RECEIVER",
        }
    }
}

/// A blank text asks for nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    pub kind: ChannelKind,
    pub description: String,
    /// MCAUSER: whose authority a client has that has not signed in as a user.
    pub agent_user: String,
    pub instances_max: u32,
    pub instances_per_client_max: u32,
    /// SSLCIPH
    pub cipher: String,
    /// SSLCAUTH, which counts only with a cipher.
    pub needs_certificate: bool,
    /// SSLPEER
    pub subject: String,
    #[serde(default)]
    pub switch: Switch,
    /// USEDLQ(NO)
    #[serde(default)]
    pub spares_dead_letter_queue: bool,
    /// MAXMSGL
    #[serde(default = "message_bytes_max")]
    pub message_bytes_max: u32,
    #[serde(default, skip_serializing_if = "Sending::is_default")]
    pub sending: Sending,
}

fn message_bytes_max() -> u32 {
    MESSAGE_BYTES_MAX
}

/// What START CHANNEL and STOP CHANNEL last said.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Switch {
    #[default]
    Unset,
    Started,
    Stopped,
}

/// The attributes that only a sender has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sending {
    pub conname: String,
    pub xmitq: String,
    pub user: String,
    /// In the clear. It is blank unless `migration` has had no key to seal it with.
    pub password: Secret,
    pub batch_messages: u32,
    pub short_retries: u32,
    pub short_wait_s: u32,
    pub long_retries: u32,
    pub long_wait_s: u32,
    pub message_retries: u32,
    pub message_wait_ms: u32,
    pub heartbeat_s: u32,
    pub disconnect_s: u32,
    /// DESTERR(DEADQ)
    #[serde(default)]
    pub gives_up_on_queue: bool,
    /// Once for each key that opens it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sealed_password: Vec<String>,
}

/// A password in the clear, which `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret(pub String);

impl core::fmt::Debug for Secret {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        out.write_str("********")
    }
}

impl Default for Sending {
    fn default() -> Self {
        Self {
            conname: String::new(),
            xmitq: String::new(),
            user: String::new(),
            password: Secret::default(),
            batch_messages: 50,
            short_retries: 600,
            short_wait_s: 1,
            long_retries: 999_999_999,
            long_wait_s: 30,
            message_retries: 10,
            message_wait_ms: 1000,
            heartbeat_s: 15,
            disconnect_s: 6000,
            gives_up_on_queue: false,
            sealed_password: Vec::new(),
        }
    }
}

impl Sending {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Channel {
    /// To everybody, even to those whom its limits do not count.
    pub fn is_closed(&self) -> bool {
        self.instances_max == 0 || self.instances_per_client_max == 0
    }

    pub fn new(kind: ChannelKind) -> Self {
        Self {
            kind,
            description: String::new(),
            agent_user: String::new(),
            instances_max: INSTANCES_MAX,
            instances_per_client_max: INSTANCES_MAX,
            cipher: String::new(),
            needs_certificate: true,
            subject: String::new(),
            switch: Switch::Unset,
            spares_dead_letter_queue: false,
            message_bytes_max: MESSAGE_BYTES_MAX,
            sending: Sending::default(),
        }
    }
}

/// Of the three that map, the earlier here takes precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RuleType {
    SubjectMap,
    UserMap,
    AddressMap,
    BlockUser,
    BlockAddress,
}

/// Which connections a CHLAUTH rule is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RuleKey {
    /// A generic name.
    pub channel: String,
    pub kind: RuleType,
    /// SSLPEER or CLNTUSER, for those maps.
    pub client: String,
    /// Blank for any.
    pub address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum UserSource {
    #[default]
    NoAccess,
    Channel,
    Map(String),
}

/// CHCKCLNT
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClientCheck {
    #[default]
    AsQueueManager,
    Required,
    RequiredOfAdministrators,
    /// Ours: a client that has proved nothing may come in as the mapped user.
    Optional,
}

impl ClientCheck {
    pub const ALL: [Self; 4] =
        [Self::AsQueueManager, Self::Required, Self::RequiredOfAdministrators, Self::Optional];

    pub fn keyword(self) -> &'static str {
        match self {
            Self::AsQueueManager => "ASQMGR",
            Self::Required => "REQUIRED",
            Self::RequiredOfAdministrators => "REQDADM",
            Self::Optional => "OPTIONAL",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub description: String,
    pub source: UserSource,
    pub check: ClientCheck,
    /// The users or the address patterns that a blocking rule refuses.
    pub blocked: Vec<String>,
    /// What it would refuse is only logged.
    pub warns: bool,
}

/// `None` deletes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    User(String, Option<User>),
    /// With the bits of an [`Authority`].
    Grant(Grant, Option<u32>),
    Channel(String, Option<Channel>),
    Rule(RuleKey, Option<Rule>),
}

#[derive(Default)]
pub struct Rules {
    pub users: BTreeMap<String, User>,
    pub grants: BTreeMap<Grant, u32>,
    /// The default channels are here only once they have been altered.
    pub channels: BTreeMap<String, Channel>,
    pub channel_rules: BTreeMap<RuleKey, Rule>,
}

impl Rules {
    pub fn apply(&mut self, change: Change) {
        fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        match change {
            Change::User(name, user) => set(&mut self.users, name, user),
            Change::Grant(grant, bits) => set(&mut self.grants, grant, bits),
            Change::Channel(name, channel) => set(&mut self.channels, name, channel),
            Change::Rule(key, rule) => set(&mut self.channel_rules, key, rule),
        }
    }

    pub fn already_has(&self, change: &Change) -> bool {
        match change {
            Change::User(name, user) => self.users.get(name) == user.as_ref(),
            Change::Grant(grant, bits) => self.grants.get(grant) == bits.as_ref(),
            Change::Channel(name, channel) => self.channels.get(name) == channel.as_ref(),
            Change::Rule(key, rule) => self.channel_rules.get(key) == rule.as_ref(),
        }
    }

    pub fn grows_by(&self, change: &Change) -> bool {
        match change {
            Change::User(name, user) => user.is_some() && !self.users.contains_key(name),
            Change::Grant(grant, bits) => bits.is_some() && !self.grants.contains_key(grant),
            Change::Channel(name, it) => it.is_some() && !self.channels.contains_key(name),
            Change::Rule(key, rule) => rule.is_some() && !self.channel_rules.contains_key(key),
        }
    }

    pub fn record_count(&self) -> usize {
        self.users.len() + self.grants.len() + self.channels.len() + self.channel_rules.len()
    }

    pub fn channel(&self, name: &str) -> Option<Channel> {
        let built_in = || ChannelKind::ALL.into_iter().find(|kind| kind.defaults() == name);
        self.channels.get(name).cloned().or_else(|| built_in().map(Channel::new))
    }

    fn groups_of(&self, user: &str) -> &[String] {
        self.users.get(user).map_or(&[], |user| &user.groups)
    }

    pub fn is_administrator(&self, user: &str) -> bool {
        user == ADMINISTRATORS || self.groups_of(user).iter().any(|group| group == ADMINISTRATORS)
    }

    /// The user and each of its groups bring what their most specific matching profile gives.
    pub fn authority(&self, user: &str, object_type: ObjectType, name: &str) -> Authority {
        let groups = self.groups_of(user).iter().cloned().map(Holder::Group);
        let holders = groups.chain([Holder::Principal(user.into())]);
        holders.map(|holder| self.held_by(holder, object_type, name)).collect()
    }

    pub fn held_by(&self, holder: Holder, object_type: ObjectType, name: &str) -> Authority {
        let first = Grant { holder, object_type, profile: String::new() };
        let class = self.grants.get(&Grant { profile: CLASS_PROFILE.into(), ..first.clone() });
        let class = Authority::from_bits_truncate(class.copied().unwrap_or(0)) & Authority::CRT;
        self.grants
            .range(&first..)
            .take_while(|(it, _)| it.holder == first.holder && it.object_type == object_type)
            .filter(|(grant, _)| generic::profile_matches(&grant.profile, name))
            .min_by_key(|(grant, _)| generic::vagueness(&grant.profile))
            .map_or(class, |(_, bits)| class | Authority::from_bits_truncate(*bits))
    }
}
