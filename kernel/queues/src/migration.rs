//! The queue manager's part in moving format 1's stores to the table. The broker leads it.

use alloc::vec::Vec;

use highbar_runtime::ecb::wait_for;
use highbar_store::layout::{LaneId, LaneKey};

use crate::calls::table::{LEFT_BY_COMPACTION, demand_of};
pub use crate::catalog::table::HOLDS_TABLE;
use crate::{Definition, Kind, Lease, Qmgr, Reason, TableChange, Value, is_private};

/// Followed by the hash of the transmission queue's name.
pub const LEDGER_PREFIX: &str = "SYSTEM.PRIVATE.SENT.";
/// A quarter of the least log holds this much, however short the records.
const BATCH_BYTES: usize = 32 << 10;

pub fn private_definition(qmgr: &Qmgr, name: &str) -> Option<Definition> {
    qmgr.with_queue(name, |queue| queue.definition.to_definition())
}

pub fn private_definitions(qmgr: &Qmgr) -> Vec<Definition> {
    let catalog = qmgr.0.catalog.borrow();
    let queues = catalog.named(Kind::LocalQueue).filter(|queue| is_private(&queue.name));
    queues.map(|queue| queue.definition.to_definition()).collect()
}

/// The first message from `number` on that is not damaged, in the one lane that format 1 used.
pub async fn read_next(
    qmgr: &Qmgr,
    name: &str,
    number: u64,
) -> Result<Option<(Lease, Vec<u8>)>, Reason> {
    let Some(queue) = qmgr.with_queue(name, |queue| queue.id) else { return Ok(None) };
    qmgr.read_next(LaneKey { queue, lane: LaneId::new(0, true) }, number).await
}

/// What a restore or a salvage keeps of a definition: no ledger, as they number messages afresh.
pub fn without_ledger(definition: Definition) -> Option<Definition> {
    match definition.name.starts_with(LEDGER_PREFIX) {
        true => definition.number(HOLDS_TABLE).map(|_| as_table(&definition.name)),
        false => Some(definition),
    }
}

/// A queue that holds the table, and nothing of an old store.
pub fn as_table(name: &str) -> Definition {
    Definition::new(Kind::LocalQueue, name).with(HOLDS_TABLE, Value::Number(1))
}

/// If MAXQ is used up, the table moves in with one of the old stores, in a lane of its own.
async fn find_queue_for_table(qmgr: &Qmgr) -> Result<(), Reason> {
    let defined = wait_for(|waker| qmgr.poll_table_queue(waker)).await;
    match (defined, private_definitions(qmgr).pop()) {
        (Err(Reason::TooManyObjects), Some(old)) => {
            qmgr.define(old.with(HOLDS_TABLE, Value::Number(1))).await
        }
        (defined, _) => defined,
    }
}

pub async fn remove(qmgr: &Qmgr, mut lease: Lease) {
    if wait_for(|waker| qmgr.lock(&mut lease, waker)).await {
        qmgr.remove(lease);
    }
}

/// Deletes an old store or, if the table has moved in with it, empties it.
pub async fn give_up(qmgr: &Qmgr, name: &str) -> Result<(), Reason> {
    let Some(definition) = private_definition(qmgr, name) else { return Ok(()) };
    if definition.number(HOLDS_TABLE).is_none() {
        return qmgr.delete_regardless(name).await;
    }
    let mut number = 0;
    while let Some((lease, _)) = read_next(qmgr, name, number).await? {
        number = lease.place().number + 1;
        remove(qmgr, lease).await;
    }
    if definition == as_table(name) { Ok(()) } else { qmgr.define(as_table(name)).await }
}

/// Stores records in as many batches as they need, or refuses them all for want of room. They may
/// take all that the table can have, as what they replace is about to be freed.
pub async fn store(qmgr: &Qmgr, changes: Vec<TableChange>) -> Result<(), Reason> {
    if changes.is_empty() {
        return Ok(());
    }
    find_queue_for_table(qmgr).await?;
    let demand = demand_of(&changes);
    if !qmgr.pool_has_room_leaving(demand, LEFT_BY_COMPACTION) {
        qmgr.checkpoint().await?;
    }
    if !qmgr.pool_has_room_leaving(demand, LEFT_BY_COMPACTION) {
        return Err(Reason::StorageMediumFull);
    }
    let (mut changes, mut batch, mut bytes) = (changes.into_iter().peekable(), Vec::new(), 0);
    while let Some(change) = changes.next() {
        bytes += change.stored_bytes().max(change.key.len());
        batch.push(change);
        if changes.peek().is_none_or(|next| bytes + next.stored_bytes() > BATCH_BYTES) {
            qmgr.change_table_leaving(LEFT_BY_COMPACTION, core::mem::take(&mut batch)).await?;
            bytes = 0;
        }
    }
    Ok(())
}
