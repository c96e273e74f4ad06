//! DEFINE, ALTER and DELETE USER.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::security::password::Hash;
use highbar_broker::security::rules::{Change, Rules, Secret, User};
use highbar_broker::security::{Holder, Security};

use super::{Attribute, CHANGED, Mode, Plan, absent, one};
use crate::reply::{Reply, yes_or_no};

#[derive(Debug, PartialEq)]
pub struct UserEdit {
    pub name: String,
    pub mode: Mode,
    /// An empty one takes the password away.
    pub password: Option<Secret>,
    pub rounds: u32,
    pub groups: Option<Vec<String>>,
    pub description: Option<String>,
}

impl UserEdit {
    pub(super) async fn hash(&self, security: &Security) -> Option<Hash> {
        let Secret(password) = self.password.as_ref().filter(|it| !it.0.is_empty())?;
        // A start-up script then changes no record, which it could not on a full volume.
        let old = security.rules().users.get(&self.name).and_then(|user| user.hash.clone());
        if let Some(old) = old.filter(|old| old.rounds == self.rounds)
            && security.is_hash_of(&old, password.as_bytes()).await
        {
            return Some(old);
        }
        Some(security.hash(password.as_bytes(), self.rounds).await)
    }
}

pub fn set(rules: &Rules, edit: UserEdit, hash: Option<Hash>) -> Plan {
    let UserEdit { name, mode, password, groups, description, .. } = edit;
    let old = mode.start("User", &name, rules.users.get(&name).cloned())?.unwrap_or_default();
    let user = User {
        description: description.unwrap_or(old.description),
        groups: groups.unwrap_or(old.groups),
        hash: if password.is_some() { hash } else { old.hash },
    };
    let reply = Reply::done(CHANGED, format_args!("User {}: {name}", mode.deed()));
    Ok(([Change::User(name, Some(user))].into(), reply))
}

/// Its authority goes with it, so that a later user of the same name does not inherit that.
pub fn delete(rules: &Rules, name: String, may_be_missing: bool) -> Plan {
    if !rules.users.contains_key(&name) {
        return absent(&name, may_be_missing);
    }
    let reply = Reply::done(CHANGED, format_args!("User deleted: {name}"));
    let holder = Holder::Principal(name.clone());
    let grants = rules.grants.keys().filter(|grant| grant.holder == holder);
    let changes = grants.map(|grant| Change::Grant(grant.clone(), None));
    Ok((changes.chain([Change::User(name, None)]).collect(), reply))
}

pub fn attributes((name, user): (&String, &User)) -> Vec<Attribute> {
    Vec::from([
        one("USER", name),
        one("DESCR", &user.description),
        ("GROUPS", user.groups.clone()),
        one("HASPWD", yes_or_no(user.hash.is_some())),
        one("ROUNDS", user.hash.as_ref().map_or(0, |hash| hash.rounds)),
    ])
}
