//! The rules as records of the table. Each key and each value is JSON.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use highbar_queues::{Kind, Qmgr, Reason, SECURITY_DIGEST, TableChange, TableKind, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::from_slice;

use super::rules::{Change, Rules};

/// So that a batch of deletions fits the least log.
const DELETIONS_PER_BATCH: usize = 1024;

pub fn to_record(change: &Change) -> TableChange {
    fn json(it: &impl Serialize) -> Vec<u8> {
        serde_json::to_vec(it).expect("there are no maps to have odd keys")
    }
    let (kind, key, value) = match change {
        Change::User(key, value) => (TableKind::User, json(key), value.as_ref().map(json)),
        Change::Grant(key, value) => (TableKind::Grant, json(key), value.as_ref().map(json)),
        Change::Channel(key, value) => (TableKind::Channel, json(key), value.as_ref().map(json)),
        Change::Rule(key, value) => (TableKind::ChannelRule, json(key), value.as_ref().map(json)),
    };
    TableChange { kind, key: key.into(), value }
}

/// `None` if a record has been lost, has come back, or is not understood.
pub fn read(qmgr: &Qmgr) -> Option<Rules> {
    fn each<K: Ord + DeserializeOwned, V: DeserializeOwned>(
        qmgr: &Qmgr,
        kind: TableKind,
    ) -> Option<BTreeMap<K, V>> {
        let parse = |key: &[u8], value| Some((from_slice(key).ok()?, from_slice(value).ok()?));
        qmgr.table().iter(kind).map(|(key, value)| parse(key, value)).collect()
    }
    qmgr.security_digest()?;
    Some(Rules {
        users: each(qmgr, TableKind::User)?,
        grants: each(qmgr, TableKind::Grant)?,
        channels: each(qmgr, TableKind::Channel)?,
        channel_rules: each(qmgr, TableKind::ChannelRule)?,
    })
}

/// Deletes every record. Until the last has gone the digest is wrong, so a crash leaves no part.
pub async fn reset(qmgr: &Qmgr) -> Result<(), Reason> {
    let expect_digest = async |digest: u64| {
        let own = qmgr.definition(Kind::QueueManager, "").expect("it is never deleted");
        qmgr.define(own.with(SECURITY_DIGEST, Value::Number(digest.cast_signed()))).await
    };
    // Also if it is wrong already: salvage may find the lost records, and they alone would match.
    if qmgr.security_digest() != Some(0) {
        let own = qmgr.definition(Kind::QueueManager, "").expect("it is never deleted");
        let stored = own.number(SECURITY_DIGEST).unwrap_or(0).cast_unsigned();
        expect_digest(stored.wrapping_add(1)).await?;
    }
    for kind in TableKind::ALL.into_iter().filter(|kind| kind.is_security()) {
        let keys: Vec<_> = qmgr.table().iter(kind).map(|(key, _)| key.clone()).collect();
        for keys in keys.chunks(DELETIONS_PER_BATCH) {
            let deletions =
                keys.iter().map(|key| TableChange { kind, key: key.clone(), value: None });
            qmgr.change_table(deletions.collect()).await?;
        }
    }
    expect_digest(0).await
}
