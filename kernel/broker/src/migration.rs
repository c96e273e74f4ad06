//! From format 1's three stores to the table. Only modules named `migration` know them.
//!
//! | Held | In format 1 |
//! |---|---|
//! | The rules | A journal of JSON messages on a private queue: see `security::migration` |
//! | Producers' series | Binary messages on another: see `services::duplicates::migration` |
//! | Senders' ledgers | A private definition each |
//!
//! A store may be longer than the log, and its volume full, so it moves in steps. Each step writes
//! to the table first and gives up the old form second, and may be repeated after a crash. No other
//! queue is read. A copy migrates nothing: it is sent its leader's steps.

use alloc::collections::BTreeMap;
use alloc::format;

use highbar_queues::migration::{self as queues, LEDGER_PREFIX, as_table, give_up, store};
use highbar_queues::{AttributeId, Definition, Kind, Qmgr, Reason, TableChange};
use twox_hash::XxHash3_64;

use crate::channels::ledger;
use crate::registry::Ledger;
use crate::security::migration as rules;
use crate::services::duplicates::migration::move_series;
use crate::system::System;

/// For a queue manager that has just begun to lead, before any client or channel can work.
pub async fn run(system: &System) -> Result<(), Reason> {
    let (qmgr, turn) = (&system.qmgr, system.qmgr.admin_turn().await);
    rules::keep_journal_in_force(qmgr).await?;
    // These come first, as on a full volume only the rules can wait for room.
    move_ledgers(qmgr).await?;
    move_series(qmgr).await?;
    rules::seal_clear_passwords(&system.security, &turn).await;
    match rules::move_rules(qmgr, &turn, &[]).await {
        // The journal stays in force, so the volume can be drained. Each change tries again.
        Err(Reason::StorageMediumFull) => Ok(()),
        Err(reason) => Err(reason),
        // A crash may have come between its last two steps.
        Ok(_) => give_up(qmgr, rules::JOURNAL).await,
    }
}

async fn move_ledgers(qmgr: &Qmgr) -> Result<(), Reason> {
    let mut old = queues::private_definitions(qmgr);
    old.retain(|it| it.name.starts_with(LEDGER_PREFIX) && *it != as_table(&it.name));
    if old.is_empty() {
        return Ok(());
    }
    let old_name =
        |name: &str| format!("{LEDGER_PREFIX}{:016X}", XxHash3_64::oneshot(name.as_bytes()));
    let names = qmgr.names(Kind::LocalQueue);
    let xmitqs: BTreeMap<_, _> = names.iter().map(|name| (old_name(name), name)).collect();
    let record = |old: &Definition| Some(ledger_record(xmitqs.get(&old.name)?, old));
    store(qmgr, old.iter().filter_map(record).collect()).await?;
    for definition in old {
        give_up(qmgr, &definition.name).await?;
    }
    Ok(())
}

fn ledger_record(xmitq: &str, old: &Definition) -> TableChange {
    let number = |id| old.number(AttributeId(id)).map(i64::cast_unsigned);
    let [queue_id, identity, epoch, numbering] =
        [1000, 1001, 1002, 1009].map(|id| number(id).unwrap_or(0));
    let spans = core::array::from_fn(|lane| {
        let [start, end] = [1010, 1011].map(|id| number(id + 2 * lane as u16).unwrap_or(0));
        start..end
    });
    let partner = old.text(AttributeId(1003)).unwrap_or_default().into();
    let ledger = Ledger { queue_id, identity, epoch, partner, partner_id: number(1004), spans };
    ledger::to_record(xmitq, &ledger, numbering)
}
