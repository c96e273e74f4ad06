//! The authority of the other broker's roles, as authority records.

use std::collections::{BTreeMap, BTreeSet};

use highbar_kernel::security::rules::ADMINISTRATORS;
use highbar_kernel::security::{self, Authority, generic};
use highbar_kernel::services::dynamic::DEFAULT_MODEL;

use super::node::Node;

pub const ANY_QUEUE: &str = "**";
/// To open the model is to make a temporary queue.
pub const MAKES_TEMPORARY: Authority = Authority::GET.union(Authority::PUT);
const TEMPORARY_QUEUES: &str = "AMQ.*";
const OWN_QUEUES: &str = "SYSTEM.**";

/// What each role may do to one queue, or to the queues of one pattern.
#[derive(Clone, Default, PartialEq)]
pub struct Roles(BTreeMap<String, Authority>);

#[derive(Default)]
pub struct Grants {
    /// A role that a profile leaves out may do nothing there.
    profiles: BTreeMap<String, Roles>,
    /// They administer every queue and the queue manager.
    pub managers: Roles,
}

impl Roles {
    /// `list` has commas between its roles. `place` follows the authority in the report.
    pub fn read(list: &Node, authority: Authority, place: &str) -> anyhow::Result<Self> {
        let mut roles = Self::default();
        for role in list.text()?.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            if !security::is_name(role) {
                list.unsupported(format!("{role:?} cannot be a group's name, and is left out"));
            } else if role == ADMINISTRATORS {
                list.unsupported(format!("The group {role} may do anything, so it is left out"));
            } else {
                roles.0.insert(role.into(), authority);
            }
        }
        list.mapped(format!(
            "AUTHADD({authority}){place} for each role as a group; DEFINE USER its members"
        ));
        Ok(roles)
    }

    pub fn read_for_model(list: &Node) -> anyhow::Result<Self> {
        Self::read(list, MAKES_TEMPORARY, &format!(" on {DEFAULT_MODEL}"))
    }

    pub fn add(&mut self, more: Self) {
        for (role, authority) in more.0 {
            *self.0.entry(role).or_default() |= authority;
        }
    }

    /// Keeps only what `other` gives too.
    pub fn limit_to(&mut self, other: &Self) {
        self.0.iter_mut().for_each(|(role, authority)| *authority &= other.of(role));
    }

    fn of(&self, role: &str) -> Authority {
        self.0.get(role).copied().unwrap_or_default()
    }
}

impl Grants {
    pub fn set(&mut self, profile: &str, roles: Roles) {
        self.profiles.insert(profile.into(), roles);
    }

    pub fn set_temporary(&mut self, makers: Roles, users: Roles) {
        self.set(DEFAULT_MODEL, makers);
        self.set(TEMPORARY_QUEUES, users);
    }

    /// Gives the same to every role that has been named so far.
    pub fn everyone(&self, authority: Authority) -> Roles {
        Roles(self.groups().into_iter().map(|group| (group.clone(), authority)).collect())
    }

    fn groups(&self) -> BTreeSet<&String> {
        self.profiles.values().chain([&self.managers]).flat_map(|roles| roles.0.keys()).collect()
    }

    pub fn commands(&self) -> Vec<String> {
        let mut profiles = self.profiles.clone();
        // No pattern of the other broker's meant the queue manager's own queues.
        for profile in [ANY_QUEUE, OWN_QUEUES] {
            profiles.entry(profile.into()).or_default();
        }
        let mut lines = Vec::new();
        for group in self.groups() {
            let managing = self.managers.of(group);
            let of_qmgr = Authority::CONNECT | (managing - Authority::CRT);
            lines.push(format!("SET AUTHREC OBJTYPE(QMGR) GROUP('{group}') AUTHADD({of_qmgr})"));
            let held = |roles: &Roles| roles.of(group) | managing;
            let wide = profiles.iter().filter(|it| is_generic(it.0) && !held(it.1).is_empty());
            let wide: Vec<_> = wide.map(|(profile, _)| profile).collect();
            for (profile, roles) in &profiles {
                // A group has what its own most specific record gives, so NONE hides a wider one.
                let hides = |wider: &&String| {
                    generic::vagueness(profile) < generic::vagueness(wider)
                        && (is_generic(profile) || generic::profile_matches(wider, profile))
                };
                let authority = held(roles);
                if !authority.is_empty() || wide.iter().any(hides) {
                    lines.push(format!(
                        "SET AUTHREC PROFILE('{profile}') OBJTYPE(QUEUE) GROUP('{group}') \
                         AUTHADD({authority})"
                    ));
                }
            }
        }
        lines
    }
}

fn is_generic(profile: &str) -> bool {
    profile.contains(['*', '?'])
}
