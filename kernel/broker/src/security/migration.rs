//! Format 1 kept the rules as a journal: a JSON message for each command, on a private queue.
//!
//! The journal is in force until the table has all of it. That may be long after IPL on a copy,
//! which waits for its leader, and on a volume that is too full to hold the rules twice.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;

use highbar_queues::migration::{self as queues, HOLDS_TABLE, give_up, store};
use highbar_queues::{
    AdminTurn, AttributeId, Definition, Kind, Qmgr, Reason, SECURITY_DIGEST, Value,
};
use serde::Deserialize;

use super::rules::{Change, Rules};
use super::{Security, stored};

pub const JOURNAL: &str = "SYSTEM.PRIVATE.SECURITY";
/// Of the queue manager: the journal's last entry. While it is there, the journal is in force.
const GENERATION: AttributeId = AttributeId(70);
/// No records have this digest, so the table counts as damaged, as the journal did.
const LOST: i64 = 1;

/// The changes of one command. A base holds all the rules, and makes those before it needless.
#[derive(Deserialize)]
struct Entry {
    generation: i64,
    is_base: bool,
    changes: Vec<Change>,
}

fn own_definition(qmgr: &Qmgr) -> Definition {
    qmgr.definition(Kind::QueueManager, "").expect("it is made at IPL and never deleted")
}

/// Whether the journal is in force, and not the table. A first entry was logged before its
/// generation was, so a crash could leave a journal that has none.
pub fn has_old_rules(qmgr: &Qmgr) -> bool {
    let own = own_definition(qmgr);
    let has_journal = || {
        queues::private_definition(qmgr, JOURNAL).is_some_and(|it| it.number(HOLDS_TABLE).is_none())
    };
    own.number(GENERATION).is_some() || own.number(SECURITY_DIGEST).is_none() && has_journal()
}

/// Gives a journal the generation that it lacks, so that only the last step ends it.
pub async fn keep_journal_in_force(qmgr: &Qmgr) -> Result<(), Reason> {
    let own = own_definition(qmgr);
    if has_old_rules(qmgr) && own.number(GENERATION).is_none() {
        qmgr.define(own.with(GENERATION, Value::Number(0))).await?;
    }
    Ok(())
}

/// `None` if the table is in force, and `Some(None)` if any part of the journal is missing.
pub async fn old_rules(qmgr: &Qmgr) -> Result<Option<Option<Rules>>, Reason> {
    if !has_old_rules(qmgr) {
        return Ok(None);
    }
    let confirmed = own_definition(qmgr).number(GENERATION).unwrap_or(0);
    let (mut rules, mut generation, mut number) = (Some(Rules::default()), 0_i64, 0);
    while let Some((lease, body)) = queues::read_next(qmgr, JOURNAL, number).await? {
        number = lease.place().number + 1;
        let Ok(entry) = serde_json::from_slice::<Entry>(&body) else {
            rules = None;
            continue;
        };
        if entry.is_base {
            rules = Some(Rules::default());
        } else if entry.generation != generation.saturating_add(1) {
            rules = None;
        }
        generation = entry.generation;
        if let Some(rules) = &mut rules {
            entry.changes.into_iter().for_each(|change| rules.apply(change));
        }
    }
    // On a copy, the leader's last step may have come meanwhile.
    Ok(has_old_rules(qmgr).then(|| rules.filter(|_| generation >= confirmed)))
}

/// If the journal is in force, puts the table in its place and returns true. The table has the
/// rules with `changes` made, so a password that these seal is never stored in the clear again.
pub async fn move_rules(qmgr: &Qmgr, _: &AdminTurn, changes: &[Change]) -> Result<bool, Reason> {
    let Some(mut rules) = old_rules(qmgr).await? else { return Ok(false) };
    keep_journal_in_force(qmgr).await?;
    if let Some(rules) = &mut rules {
        changes.iter().for_each(|change| rules.apply(change.clone()));
    }
    // An earlier attempt may have left some.
    stored::reset(qmgr).await?;
    store(qmgr, rules.iter().flat_map(as_changes).map(|it| stored::to_record(&it)).collect())
        .await?;

    let mut own = own_definition(qmgr);
    own.attributes.remove(&GENERATION);
    own.attributes.extend(rules.is_none().then_some((SECURITY_DIGEST, Value::Number(LOST))));
    qmgr.define(own).await?;
    give_up(qmgr, JOURNAL).await.map(|()| true)
}

/// 0.1.0 stored senders' passwords in the clear. They stay so on a machine that has no key.
pub async fn seal_clear_passwords(security: &Security, turn: &AdminTurn) {
    let (mut changes, mut names) = (Vec::new(), Vec::new());
    for (name, channel) in &security.rules().channels {
        let mut channel = channel.clone();
        let password = mem::take(&mut channel.sending.password).0;
        if !password.is_empty() && security.set_password(&mut channel.sending, &password).is_ok() {
            changes.push(Change::Channel(name.clone(), Some(channel)));
            names.push(name.clone());
        }
    }
    if !security.store_seals(turn, changes).await {
        return;
    }
    // This frees the pages that held them. A failure leaves those to a later compaction.
    _ = security.0.qmgr.compact_table().await;
    for name in names {
        let text = format_args!(
            "the PASSWORD of channel {name} is now sealed. Older backups and the volume's free \
             space may still hold it, so change it"
        );
        security.console().say_of_channel(id!("SECU0013W"), &name, text);
    }
}

/// The changes that make these rules from none.
fn as_changes(rules: &Rules) -> impl Iterator<Item = Change> {
    fn each<K: Clone, V: Clone>(
        map: &BTreeMap<K, V>,
        change: fn(K, Option<V>) -> Change,
    ) -> impl Iterator<Item = Change> {
        map.iter().map(move |(key, value)| change(key.clone(), Some(value.clone())))
    }
    let users = each(&rules.users, Change::User).chain(each(&rules.grants, Change::Grant));
    let channels = each(&rules.channels, Change::Channel);
    users.chain(channels).chain(each(&rules.channel_rules, Change::Rule))
}
