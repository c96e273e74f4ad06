//! SET CHLAUTH, and DISPLAY CHLAUTH with MATCH(RUNCHECK).

use alloc::vec::Vec;

use highbar_broker::security::rules::{Change, Rule, RuleKey, RuleType, Rules, UserSource};
use highbar_broker::security::{Admission, Applicant, Authority, ObjectType, Security};

use super::{Attribute, Plan, one};
use crate::objects::not_found;
use crate::reply::{Message, Reply, yes_or_no};

const BLOCKED_MAX: usize = 1024;

#[derive(Debug, PartialEq)]
pub struct RuleEdit {
    pub key: RuleKey,
    pub action: Action,
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Add,
    Replace,
    Remove,
    RemoveAll,
}

impl RuleEdit {
    /// Whether what it adds is there already, or what it removes is gone.
    pub fn is_done(&self, rules: &Rules) -> bool {
        match (self.action, rules.channel_rules.get(&self.key)) {
            (Action::Add, Some(old)) => *old == self.rule,
            (Action::Remove, None) => true,
            (Action::Remove, Some(old)) => {
                self.key.kind.blocks()
                    && !self.rule.blocked.iter().any(|it| old.blocked.contains(it))
            }
            _ => false,
        }
    }
}

pub fn set(security: &Security, RuleEdit { key, action, mut rule }: RuleEdit) -> Plan {
    let rules = security.rules();
    let deed = if matches!(action, Action::Add | Action::Replace) { "set" } else { "removed" };
    let mut reply =
        Reply::done(id!("AMQ8877I"), format_args!("Channel authentication record {deed}: {key}"));
    if deed == "set" && !security.has_rules_enabled() {
        let text = "No rule is in force until ALTER QMGR CHLAUTH(ENABLED).";
        reply.messages.push(Message::new(id!("MQSC9048W"), text));
    }
    let stored = match (action, rules.channel_rules.get(&key)) {
        (Action::RemoveAll, _) => {
            let keys = rules.channel_rules.keys();
            let keys = keys.filter(|other| other.channel == key.channel && other.kind == key.kind);
            return Ok((keys.map(|key| Change::Rule(key.clone(), None)).collect(), reply));
        }
        (Action::Replace, _) | (Action::Add, None) => Some(rule),
        (Action::Add, Some(old)) if key.kind.blocks() && old.warns != rule.warns => {
            let warns = yes_or_no(old.warns);
            let text = format!(
                "{key} has WARN({warns}) for its whole list. Give the same, or ACTION(REPLACE)."
            );
            return Err(Reply::refusal(text));
        }
        (Action::Add, Some(old)) if key.kind.blocks() => {
            rule.blocked.retain(|item| !old.blocked.contains(item));
            Some(Rule { blocked: [old.blocked.clone(), rule.blocked].concat(), ..rule })
        }
        (Action::Add, Some(_)) => {
            let text = format!("That {key} already exists. Add ACTION(REPLACE).");
            return Err(Reply::failed(id!("AMQ8883E"), text));
        }
        (Action::Remove, Some(old)) if rule.blocked.iter().all(|it| old.blocked.contains(it)) => {
            let mut left = old.clone();
            left.blocked.retain(|item| !rule.blocked.contains(item));
            Some(left).filter(|left| !left.blocked.is_empty())
        }
        (Action::Remove, _) => {
            return Err(Reply::failed(id!("AMQ8884E"), format_args!("That {key} was not found.")));
        }
    };
    if stored.as_ref().is_some_and(|rule| rule.blocked.len() > BLOCKED_MAX) {
        return Err(Reply::refusal(format_args!("A list may have {BLOCKED_MAX} items.")));
    }
    Ok(([Change::Rule(key, stored)].into(), reply))
}

pub fn run_check(security: &Security, channel: &str, client: &Applicant) -> Result<Reply, Reply> {
    let judged = security.judge(client, channel).ok_or_else(|| not_found(channel))?;
    let mut judged = judged.map_err(|cause| format!("{cause}"));
    if let Some((key, false)) = security.address_block(client.address) {
        judged = Err(format!("blocked by {key}"));
    }
    let text = match judged {
        Ok(Admission { caller, .. }) => {
            let held = security.authority(&caller, ObjectType::QueueManager, "");
            match (held.contains(Authority::CONNECT), caller.user) {
                (true, user) => format!("The channel will run using MCAUSER({user})."),
                (false, user) => {
                    format!("The client would be refused: MCAUSER({user}) lacks CONNECT authority.")
                }
            }
        }
        Err(cause) => format!("The client would be refused: {cause}."),
    };
    Ok(Reply::done(id!("MQSC9041I"), text))
}

pub fn attributes((key, rule): (&RuleKey, &Rule)) -> Vec<Attribute> {
    let mut all = Vec::from([one("CHLAUTH", &key.channel), one("TYPE", key.kind.keyword())]);
    all.extend(match key.kind {
        RuleType::SubjectMap => Some(one("SSLPEER", &key.client)),
        RuleType::UserMap => Some(one("CLNTUSER", &key.client)),
        RuleType::AddressMap => None,
        RuleType::BlockUser => Some(("USERLIST", rule.blocked.clone())),
        RuleType::BlockAddress => Some(("ADDRLIST", rule.blocked.clone())),
    });
    if !key.kind.blocks() {
        all.push(one("ADDRESS", &key.address));
        match &rule.source {
            UserSource::NoAccess => all.push(one("USERSRC", "NOACCESS")),
            UserSource::Channel => all.push(one("USERSRC", "CHANNEL")),
            UserSource::Map(user) => all.extend([one("USERSRC", "MAP"), one("MCAUSER", user)]),
        }
        all.push(one("CHCKCLNT", rule.check.keyword()));
    }
    all.extend([one("WARN", yes_or_no(rule.warns)), one("DESCR", &rule.description)]);
    all
}
