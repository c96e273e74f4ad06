//! The table on a full volume, and what it holds of the pool.

use highbar_kernel::admin;
use highbar_kernel::layout::{RecordId, header};
use highbar_kernel::qmgr::{Qmgr, Reason, TableChange, TableKind};
use highbar_kernel::system::System;
use highbar_sim::{Outage, Random};
use highbar_simulation::Rig;

use crate::site::{K, Site, drain, put_all};

fn record(key: u32, fill: u8, bytes: usize) -> TableChange {
    TableChange {
        kind: TableKind::Ledger,
        key: key.to_be_bytes().into(),
        value: Some(vec![fill; bytes]),
    }
}

/// Until not even the shortest put is accepted.
pub async fn fill(qmgr: &Qmgr, queue: &str) {
    for length in [64 * K, 3 * K, 20] {
        let refused = put_all(qmgr, queue, 0..u32::MAX, length, true).await;
        assert_eq!(refused, Err(Reason::StorageMediumFull));
    }
}

/// The worst case: each change is left alone on a page of its own.
async fn change_one_by_one(qmgr: &Qmgr, keys: u32, fill: u8) {
    for key in 0..keys {
        qmgr.change_table(vec![record(key * 7 % keys, fill, 1000)]).await.unwrap();
        qmgr.checkpoint().await.unwrap();
    }
}

fn with_records(keys: u32) -> Site {
    let site = Site::new("MQM=2M LOG=1M VOLUME=6M");
    site.run(async move |System { qmgr, .. }| {
        for first in (0..keys).step_by(100) {
            let records = (first..first + 100).map(|key| record(key, 0, 1000));
            qmgr.change_table(records.collect()).await.unwrap();
        }
    });
    site
}

#[test]
fn on_a_full_volume_records_change_without_end_and_only_growth_is_refused() {
    let mut site = with_records(400);
    let added = site.run(async |System { qmgr, .. }| {
        fill(&qmgr, "A").await;
        change_one_by_one(&qmgr, 400, 1).await;
        // Puts take whatever compaction has freed.
        fill(&qmgr, "A").await;
        let mut added = 0;
        let refusal = loop {
            match qmgr.change_table(vec![record(400 + added, 2, 1000)]).await {
                Ok(()) => added += 1,
                Err(reason) => break reason,
            }
        };
        assert!(refusal == Reason::StorageMediumFull && added >= 64, "{refusal} after {added}");
        change_one_by_one(&qmgr, 400, 2).await;
        added
    });
    site.restart(Outage::PowerCut);
    let table = site.qmgr.table();
    assert_eq!(table.iter(TableKind::Ledger).len(), 400 + added as usize);
    assert!(table.iter(TableKind::Ledger).all(|(_, value)| value == [2; 1000]));
}

#[test]
fn scattered_changes_do_not_pin_the_pool() {
    let site = with_records(400);
    site.run(async |System { qmgr, .. }| change_one_by_one(&qmgr, 400, 1).await);
    // The records take 105 pages. Left as they were written, they would take 400.
    let records = site.qmgr.status().pool_records_in_use;
    assert!(records < 300, "{records}");
}

#[test]
fn growth_past_the_limit_is_refused_by_name() {
    Site::new("MQM=64M LOG=64M").run(async |System { qmgr, .. }| {
        for key in 0..7 {
            qmgr.change_table(vec![record(key, 0, 9000 * K)]).await.unwrap();
        }
        let refused = qmgr.change_table(vec![record(7, 0, 9000 * K)]).await;
        assert_eq!(refused, Err(Reason::TableFull));
        qmgr.change_table(vec![record(6, 1, 9000 * K)]).await.unwrap();
    });
}

/// Compaction takes nearly all of the records that puts leave spare for replay.
#[test]
fn a_full_volume_restarts_and_drains_after_a_power_cut_at_each_write_of_a_compaction() {
    let site = with_records(800);
    let depth = site.run(async |System { qmgr, .. }| {
        fill(&qmgr, "A").await;
        for key in 800.. {
            if qmgr.change_table(vec![record(key, 0, 1000)]).await.is_err() {
                break;
            }
        }
        qmgr.queue_status("A").unwrap().depth
    });
    let records = site.qmgr.table().iter(TableKind::Ledger).len();
    let medium = site.rig.simulator.medium().clone();
    for write in 0.. {
        let mut rig = Rig::new(Random::new(write));
        rig.simulator.replace_medium(medium.clone());
        rig.ipl().unwrap();
        rig.simulator.plan_outage(Outage::PowerCut, write, 0);
        let compact = async |System { qmgr, .. }| qmgr.compact_table().await;
        if rig.perform("the compaction", compact) == Ok(Ok(())) {
            return assert!(write > 20, "{write}");
        }
        rig.restart(Outage::PowerCut);
        assert_eq!(rig.ipl().unwrap().qmgr.table().iter(TableKind::Ledger).len(), records);
        let drained = rig.perform("the drain", async |System { qmgr, .. }| {
            qmgr.change_table(vec![record(0, 1, 1000)]).await.unwrap();
            qmgr.checkpoint().await.unwrap();
            drain(&qmgr, "A").await.len() as u64
        });
        assert_eq!(drained, Ok(depth), "write {write}");
    }
}

#[test]
fn a_damaged_ledger_is_reported() {
    let mut site = with_records(100);
    site.checkpoint();
    let medium = site.rig.simulator.medium().clone();
    let (page, _) = medium.records().find(|(_, it)| header(it).id == RecordId::PAGE).unwrap();
    site.rig.simulator.flip_bit(page, 800);
    site.restart(Outage::PowerCut);
    let lost = 100 - site.qmgr.table().iter(TableKind::Ledger).len();
    assert!(lost > 0 && site.has_said(&format!("up to {lost} records of the table")), "{lost}");
    let doctor = site.run(async |system| admin::execute(&system, "DISPLAY DOCTOR").await);
    assert!(format!("{doctor:?}").contains(&format!("Up to {lost} records")), "{doctor:?}");
    assert_eq!(site.qmgr.media_trouble(), None);
}

#[test]
fn damaged_security_records_are_trouble_only_until_they_are_replaced() {
    let mut site = Site::new("");
    site.command("DEFINE CHANNEL(APP) CHLTYPE(SVRCONN)");
    site.checkpoint();
    let medium = site.rig.simulator.medium().clone();
    let (page, _) = medium.records().find(|(_, it)| header(it).id == RecordId::PAGE).unwrap();
    site.rig.simulator.flip_bit(page, 800);
    site.restart(Outage::PowerCut);
    assert_eq!(site.qmgr.media_trouble(), Some("DAMAGED"));
    site.command("RESET SECURITY");
    assert_eq!(site.qmgr.media_trouble(), None);
    site.restart(Outage::PowerCut);
    assert_eq!(site.qmgr.media_trouble(), None);
}
