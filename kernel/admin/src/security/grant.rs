//! SET and DELETE AUTHREC, and DISPLAY ENTAUTH.

use alloc::string::String;
use alloc::vec::Vec;

use highbar_broker::security::rules::{ADMINISTRATORS, Change, Rules};
use highbar_broker::security::{Authority, Grant, Holder, ObjectType};
use highbar_broker::system::System;

use super::{Attribute, Plan, absent, object, one};
use crate::objects::{Target, warning};
use crate::reply::{Message, Reply, View};

pub fn set(rules: &Rules, grants: Vec<Grant>, added: Authority, removed: Authority) -> Plan {
    let text = format!("Authority set on {}: +{added} -{removed}", spelt(&grants));
    let mut reply = Reply::done(id!("AMQ8862I"), text);
    // Those that came as part of a set were not asked for by name.
    let is_set = added.contains(Authority::ALLMQI) || added.contains(Authority::ALLADM);
    let unused = if is_set { Authority::empty() } else { added & Authority::UNUSED };
    let unused: Vec<String> = unused.iter_names().map(|(name, _)| name.into()).collect();
    reply.messages.extend(warning(&unused));
    let change = |grant| {
        let held = Authority::from_bits_truncate(rules.grants.get(&grant).copied().unwrap_or(0));
        Change::Grant(grant, Some(((held - removed) | added).bits()))
    };
    Ok((grants.into_iter().map(change).collect(), reply))
}

pub fn delete(rules: &Rules, mut grants: Vec<Grant>, may_be_missing: bool) -> Plan {
    let asked = spelt(&grants);
    grants.retain(|grant| rules.grants.contains_key(grant));
    if grants.is_empty() {
        return absent(&format!("AUTHREC on {asked}"), may_be_missing);
    }
    let reply =
        Reply::done(id!("AMQ8863I"), format_args!("Authority record deleted: {}", spelt(&grants)));
    Ok((grants.into_iter().map(|grant| Change::Grant(grant, None)).collect(), reply))
}

/// Deletes the records whose profile is the very name of an object that has been deleted.
/// Returns a warning if they stay, as on a full volume: the object is gone all the same.
pub async fn forget_object(system: &System, object: &Target) -> Option<Message> {
    let is_its = |grant: &&Grant| {
        grant.object_type == ObjectType::of(object.kind) && grant.profile == object.name
    };
    let deletion = |grant: &Grant| Change::Grant(grant.clone(), None);
    let changes: Vec<_> =
        system.security.rules().grants.keys().filter(is_its).map(deletion).collect();
    if changes.is_empty() {
        return None;
    }
    let reason = system.security.change(&system.qmgr.admin_turn().await, changes).await.err()?;
    let text = format!("Its authority records stay until DELETE AUTHREC: {reason}.");
    Some(Message::new(id!("MQSC9049W"), text))
}

/// What a user or a group may do to one object, by all the records together.
pub fn effective(rules: &Rules, of: &Grant) -> Reply {
    let Grant { holder, object_type, profile: name } = of;
    let held = match holder {
        Holder::Principal(user) if rules.is_administrator(user) => Authority::all(),
        Holder::Principal(user) => rules.authority(user, *object_type, name),
        Holder::Group(group) if group == ADMINISTRATORS => Authority::all(),
        Holder::Group(_) => rules.held_by(holder.clone(), *object_type, name),
    };
    let mut attributes = attributes((of, &held.bits()));
    attributes[0].0 = "OBJNAME";
    Reply { view: Some(View::Authority), objects: [object(attributes)].into(), ..Reply::default() }
}

pub fn attributes((grant, bits): (&Grant, &u32)) -> Vec<Attribute> {
    let (kind, name) = grant.holder.keyword_and_name();
    Vec::from([
        one("PROFILE", profile(grant)),
        one("ENTITY", name),
        one("ENTTYPE", kind),
        one("OBJTYPE", grant.object_type.keyword()),
        one("AUTHLIST", Authority::from_bits_truncate(*bits)),
    ])
}

/// IBM MQ's name for the queue manager's is `self`.
pub fn profile(grant: &Grant) -> &str {
    if grant.profile.is_empty() { "self" } else { &grant.profile }
}

fn spelt(grants: &[Grant]) -> String {
    let holders = grants.iter().map(|grant| grant.holder.keyword_and_name());
    let holders: Vec<_> = holders.map(|(kind, name)| format!("{kind}({name})")).collect();
    let object = grants.first().map(|it| format!("{}({})", it.object_type.keyword(), profile(it)));
    format!("{} for {}", object.unwrap_or_default(), holders.join(" "))
}
