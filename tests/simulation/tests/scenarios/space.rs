//! Space that comes back: to the pool by compaction, and from there to the file system.

use std::ops::Range;

use highbar_kernel::ecb::Duration;
use highbar_kernel::layout::page::Page;
use highbar_kernel::layout::{self, RecordId};
use highbar_kernel::offline;
use highbar_kernel::qmgr::{Lease, OpenOptions, Qmgr, Reason, Wait};
use highbar_kernel::system::System;
use highbar_sim::{DiskTraits, MILLISECOND_NS, Outage, Random, SECOND_NS};
use highbar_simulation::Rig;

use crate::expiry::put_expiring;
use crate::site::{K, Site, assert_exactly, get, put_all};

/// Takes all but every `step`th message, and returns the leases of those.
pub async fn sift(qmgr: &Qmgr, queue: &str, step: u32) -> Vec<Lease> {
    let (from, mut survivors) = (qmgr.open(queue, OpenOptions::INPUT).unwrap(), Vec::new());
    while let Some((id, lease)) = get(qmgr, &from).await {
        match id % step {
            0 => survivors.push(lease),
            _ => _ = qmgr.remove(lease),
        }
    }
    qmgr.wait_for_commits().await.unwrap();
    survivors
}

fn leave_every(site: &Site, step: u32) {
    site.run(async move |System { qmgr, .. }| drop(sift(&qmgr, "A", step).await));
}

fn wait(site: &Site, seconds: u64) {
    site.run(async move |System { ecbs, .. }| ecbs.sleep_for(Duration::from_secs(seconds)).await);
}

/// Returns how many were accepted.
fn fill(site: &Site, ids: Range<u32>, length: usize) -> u32 {
    let before = site.qmgr.queue_status("A").unwrap().depth;
    let refusal = site.run(async move |System { qmgr, .. }| {
        let outcome = put_all(&qmgr, "A", ids, length, true).await;
        qmgr.wait_for_commits().await.map(|()| outcome.err())
    });
    assert_eq!(refusal, Ok(Some(Reason::StorageMediumFull)));
    (site.qmgr.queue_status("A").unwrap().depth - before) as u32
}

fn pool_records(site: &Site) -> u64 {
    site.qmgr.queue_status("A").unwrap().pool_records
}

fn file_records(site: &Site) -> u64 {
    site.rig.simulator.medium().allocated_records()
}

fn audit(site: &Site) {
    site.run(async |System { qmgr, .. }| highbar_formats::audit(&qmgr).await).unwrap();
}

#[track_caller]
fn assert_survivors(site: &Site, count: u32, step: usize) {
    assert_eq!(site.drain("A"), Vec::from_iter((0..count).step_by(step)));
}

#[test]
fn nine_tenths_of_the_space_is_back_within_a_minute_of_199_in_200_being_taken() {
    for (count, length, persistent) in
        [(20_000, 64, true), (8000, K, false), (8000, K, true), (1000, 30 * K, true)]
    {
        let mut site = Site::new("MQM=2M LOG=4M MAXQ=16");
        wait(&site, 30);
        let empty = file_records(&site);
        site.run(async move |it| put_all(&it.qmgr, "A", 0..count, length, persistent).await)
            .unwrap();
        site.checkpoint();
        let full = pool_records(&site);
        leave_every(&site, 200);
        site.stop_and_start();
        wait(&site, 60);
        let (left, grown) = (pool_records(&site), file_records(&site).saturating_sub(empty));
        assert!(left.max(grown) <= full / 10, "{length} bytes: {left} and {grown} of {full}");
        assert_eq!(site.qmgr.queue_status("A").unwrap().sparse_records, 0);
        audit(&site);
        assert_survivors(&site, count, 200);
    }
}

#[test]
fn a_put_to_a_full_volume_waits_for_compaction() {
    let site = Site::new("MQM=2M VOLUME=12M MAXQ=16");
    let full = fill(&site, 0..u32::MAX, K);
    site.run(async |System { qmgr, .. }| {
        // Nothing is compacted for a snapshot, until a put needs the room.
        let snapshot = qmgr.snapshot();
        drop(sift(&qmgr, "A", 25).await);
        qmgr.checkpoint().await.unwrap();
        drop(snapshot);
    });
    let slow = DiskTraits { latency_ns: 2 * SECOND_NS, ..DiskTraits::default() };
    site.rig.simulator.set_disk_traits(slow);
    let cause = site.run(async move |system| {
        let put = put_all(&system.qmgr, "B", 0..1, 400 * K, true);
        let examine = async {
            system.ecbs.sleep_for(Duration::from_secs(6)).await;
            system.qmgr.take_wait()
        };
        let (put, cause) = highbar_kernel::ecb::join(put, examine).await;
        put.map(|()| cause)
    });
    assert_eq!(cause, Ok(Some(Wait::Compaction)));
    site.rig.simulator.set_disk_traits(DiskTraits::default());
    assert_exactly(&site.drain("B"), 0..1);
    let again = fill(&site, full..u32::MAX, K);
    assert!(again > full / 10 * 9, "{again} after {full}");
    assert!(site.drain("A").into_iter().eq((0..full).step_by(25).chain(full..full + again)));
}

#[test]
fn survivors_keep_their_leases_backout_counts_and_expiry() {
    for kind in ["64BIT(YES)", "64BIT(NO)"] {
        let site = Site::new("MQM=2M SWB=512 MAXQ=16");
        site.command(&format!("ALTER QLOCAL(A) {kind}"));
        site.run(async |System { qmgr, ecbs, .. }| {
            let life_s = |id| (id == 400).then_some(100);
            put_expiring(&qmgr, "A", (0..3000, K, true), life_s).await.unwrap();
            let mut searching = qmgr.open("A", OpenOptions::INPUT).unwrap();
            searching.select(Default::default());
            let mut held = Vec::new();
            while let Some((id, mut lease)) = get(&qmgr, &searching).await {
                highbar_kernel::ecb::wait_for(|waker| qmgr.lock(&mut lease, waker)).await;
                match id % 200 {
                    0 => held.push(lease),
                    _ => _ = qmgr.remove(lease),
                }
            }
            qmgr.back_out(held.remove(1));
            ecbs.sleep_for(Duration::from_secs(30)).await;
            assert!(qmgr.queue_status("A").unwrap().pool_records < 40);
            let from = qmgr.open("A", OpenOptions::INPUT).unwrap();
            let (id, lease) = get(&qmgr, &from).await.unwrap();
            assert_eq!((id, lease.backout_count()), (200, 1));
            assert!(get(&qmgr, &from).await.is_none(), "the others are still leased");
        });
        wait(&site, 80);
        assert_eq!(site.qmgr.queue_status("A").unwrap().counts.expired_messages, 1);
        assert!(site.drain("A").into_iter().eq((0..3000).step_by(200).filter(|id| *id != 400)));
    }
}

#[test]
fn a_steady_flow_in_order_is_neither_compacted_nor_discarded() {
    const STEP: u32 = 97;
    let site = Site::new("MQM=2M MAXQ=16 LOG=8M");
    site.put("A", 0..20 * STEP, 2 * K);
    let discarded = [0, 1].map(|half| {
        site.run(async move |System { qmgr, ecbs, .. }| {
            let from = qmgr.open("A", OpenOptions::INPUT).unwrap();
            for second in 40 * half..40 * (half + 1) {
                let first = (20 + second) * STEP;
                put_all(&qmgr, "A", first..first + STEP, 2 * K, true).await.unwrap();
                for _ in 0..STEP {
                    qmgr.remove(get(&qmgr, &from).await.unwrap().1);
                }
                ecbs.sleep_for(Duration::from_secs(1)).await;
                assert_eq!(qmgr.queue_status("A").unwrap().sparse_records, 0);
            }
        });
        site.rig.simulator.disk_counts().records_discarded
    });
    assert_eq!(discarded[0], discarded[1], "only what the pool had grown by too much");
    assert_eq!(site.qmgr.status().runs_compacted, 0);
}

#[test]
fn a_power_cut_at_any_write_of_a_compaction_loses_and_doubles_nothing() {
    const COUNT: u32 = 450;
    let (site, mut changes) = (Site::new("MQM=2M LOG=1M MAXQ=16"), 0);
    site.put("A", 0..COUNT, 3 * K);
    site.checkpoint();
    leave_every(&site, 20);
    let medium = site.rig.simulator.medium().clone();
    let mut site = site;
    loop {
        site.rig.restart(Outage::PowerCut);
        site.rig.simulator.replace_medium(medium.clone());
        site.restart(Outage::PowerCut);
        site.rig.simulator.plan_outage(Outage::PowerCut, changes, changes % 3 * MILLISECOND_NS / 5);
        let end_ns = site.rig.simulator.now_ns() + 12 * SECOND_NS;
        let is_over = || (site.rig.simulator.now_ns() > end_ns).then_some(());
        if site.rig.run_until("the compaction", is_over).is_ok() {
            assert!(pool_records(&site) < 30 && changes > 20, "{changes} writes");
            return;
        }
        site.rig.restart(Outage::PowerCut);
        assert!(offline::verify(site.rig.simulator.clone(), &mut |_| {}).unwrap().is_whole());
        site.restart(Outage::PowerCut);
        assert_survivors(&site, COUNT, 20);
        changes += 1;
    }
}

#[test]
fn salvage_finds_each_survivor_once_though_the_old_runs_are_still_there() {
    for lost in [&[][..], &[RecordId::DIRECTORY], &[RecordId::INDEX], &[RecordId::ROOT]] {
        let mut site = Site::new("MQM=2M LOG=1M MAXQ=16");
        site.put("A", 0..300, 9 * K);
        leave_every(&site, 7);
        wait(&site, 11);
        assert!(site.qmgr.status().runs_compacted > 0);
        site.rig.restart(Outage::PowerCut);
        let (old, new) = (site.rig.simulator.clone(), Rig::new(Random::new(1)));
        let kinds =
            Vec::from_iter(old.medium().records().map(|(at, it)| (at, layout::header(it).id)));
        kinds.iter().filter(|(_, id)| lost.contains(id)).for_each(|(at, _)| old.flip_bit(*at, 999));
        let records = kinds.last().unwrap().0 + 1;
        offline::salvage(old.clone(), records, new.simulator.clone(), &[], &mut |_| {}).unwrap();
        old.replace_medium(new.simulator.medium().clone());
        site.restart(Outage::PowerCut);
        assert_survivors(&site, 300, 7);
    }
}

#[test]
fn a_damaged_run_is_left_for_its_getter_and_is_not_read_again() {
    let mut site = Site::new("MQM=2M LOG=1M MAXQ=16");
    site.put("A", 0..1000, 3 * K);
    site.checkpoint();
    leave_every(&site, 20);
    let simulator = site.rig.simulator.clone();
    let damaged = (simulator.medium().records())
        .filter(|(_, it)| layout::header(it).id == RecordId::PAGE)
        .find_map(|(record, it)| (Page(it).end().number == 500).then_some(record));
    simulator.flip_bit(damaged.unwrap(), 9999);
    site.restart(Outage::PowerCut);
    wait(&site, 30);
    let reads = site.qmgr.status().io.reads;
    wait(&site, 30);
    assert_eq!(site.qmgr.status().io.reads, reads);
    assert!(pool_records(&site) < 64 + 64 && !site.has_said("is damaged"));
    assert!(site.drain("A").into_iter().eq((0..1000).step_by(20).filter(|id| *id != 500)));
    assert!(site.has_said("of queue A) is damaged"));
}

#[test]
fn a_snapshot_keeps_its_records_while_the_space_around_it_goes_back() {
    let site = Site::new("MQM=2M LOG=1M MAXQ=16");
    site.put("A", 0..2000, 3 * K);
    let messages = site.run(async |System { qmgr, ecbs, .. }| {
        let mut is_first = true;
        let slowly = async |_: &[u8]| {
            if std::mem::take(&mut is_first) {
                drop(sift(&qmgr, "A", 200).await);
                ecbs.sleep_for(Duration::from_secs(60)).await;
                assert_eq!(qmgr.status().runs_compacted, 0);
                assert!(qmgr.status().pool_records_returned > 0);
            }
            Ok(())
        };
        highbar_kernel::snapshot::back_up(&qmgr, slowly).await
    });
    assert_eq!(messages, Ok(2000));
    wait(&site, 10);
    assert!(pool_records(&site) < 20);
}

#[test]
fn when_others_take_the_space_that_went_back_puts_are_refused_and_nothing_else_fails() {
    let mut site = Site::new("MQM=2M LOG=1M MAXQ=16");
    site.put("B", 0..1000, 8 * K);
    site.put("A", 0..500, 8 * K);
    site.command("CLEAR QLOCAL(B)");
    wait(&site, 30);
    let capacity_records = file_records(&site);
    assert!(capacity_records < 2200, "{capacity_records}");
    site.rig.simulator.set_disk_traits(DiskTraits { capacity_records, ..DiskTraits::default() });
    site.restart(Outage::PowerCut);
    let more = fill(&site, 500..u32::MAX, 8 * K);
    assert!((100..500).contains(&more), "{more}");
    site.restart(Outage::PowerCut);
    assert_exactly(&site.drain("A"), 0..500 + more);
    wait(&site, 30);
    site.put("A", 0..600, 8 * K);
    audit(&site);
}

#[test]
fn salvage_finds_survivors_whose_old_runs_have_been_partly_used_again() {
    for more in [3, 10, 40, 90] {
        let mut site = Site::new("MQM=8M LOG=4M MAXQ=16");
        site.put("A", 0..600, 3 * K);
        assert!(site.qmgr.status().runs_filed_directly > 0);
        site.checkpoint();
        leave_every(&site, 30);
        wait(&site, 11);
        site.put("B", 0..more, 3 * K);
        site.checkpoint();
        site.rig.restart(Outage::PowerCut);
        let (old, new) = (site.rig.simulator.clone(), Rig::new(Random::new(1)));
        let kinds =
            Vec::from_iter(old.medium().records().map(|(at, it)| (at, layout::header(it).id)));
        let lost = |id| [RecordId::DIRECTORY, RecordId::LOG].contains(id);
        kinds.iter().filter(|(_, id)| lost(id)).for_each(|(at, _)| old.flip_bit(*at, 999));
        let records = kinds.last().unwrap().0 + 1;
        offline::salvage(old.clone(), records, new.simulator.clone(), &[], &mut |_| {}).unwrap();
        old.replace_medium(new.simulator.medium().clone());
        site.restart(Outage::PowerCut);
        assert_survivors(&site, 600, 30);
    }
}

#[test]
fn leased_survivors_are_compacted_on_a_busy_queue_and_at_once_for_a_put_that_needs_room() {
    for is_busy in [true, false] {
        let site = Site::new("MQM=2M VOLUME=12M MAXQ=16");
        let full = fill(&site, 0..u32::MAX, K);
        site.run(async move |System { qmgr, ecbs, .. }| {
            let mut held = sift(&qmgr, "A", 25).await;
            qmgr.checkpoint().await.unwrap();
            ecbs.sleep_for(Duration::from_secs(1)).await;
            if !is_busy {
                return put_all(&qmgr, "B", 0..full / 2, K, true).await.unwrap();
            }
            for _ in 0..10 {
                qmgr.remove(held.pop().unwrap());
                ecbs.sleep_for(Duration::from_secs(2)).await;
            }
            assert!(qmgr.queue_status("A").unwrap().pool_records < u64::from(full) / 40);
        });
    }
}

#[test]
fn a_backlog_above_the_holes_drains_in_any_order_while_others_keep_the_disk_full() {
    let site = Site::new("MQM=2M LOG=1M MAXQ=16");
    site.put("B", 0..1000, 8 * K);
    site.put("A", 0..1500, 8 * K);
    site.command("CLEAR QLOCAL(B)");
    wait(&site, 30);
    let take_the_rest = || {
        let full = DiskTraits { capacity_records: file_records(&site), ..DiskTraits::default() };
        site.rig.simulator.set_disk_traits(full);
    };
    take_the_rest();
    let more = fill(&site, 1500..u32::MAX, 8 * K);
    for step in [5, 10, 50, 100] {
        leave_every(&site, step);
        for _ in 0..8 {
            site.checkpoint();
            take_the_rest();
            wait(&site, 1);
        }
    }
    assert!(pool_records(&site) < 100 && !site.qmgr.has_failed());
    audit(&site);
    assert_survivors(&site, 1500 + more, 100);
}
