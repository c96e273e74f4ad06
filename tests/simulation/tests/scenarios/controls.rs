//! CTKA's controls on the log, on paging and on disk use: each does what it says.

use std::ops::Range;
use std::task::Waker;

use highbar_kernel::ecb::{Duration, wait_for};
use highbar_kernel::offline;
use highbar_kernel::qmgr::{
    self, Definition, Kind, OpenOptions, Qmgr, Reason, Unit, Value, attribute,
};
use highbar_kernel::system::System;
use highbar_sim::{DiskTraits, MILLISECOND_NS, Outage, Random, SECOND_NS};
use highbar_simulation::Body;

use crate::site::{K, M, Site, assert_exactly, drain, get, options, put, put_all};

const SMALL: &str = "MQM=16M LOG=4M MAXQ=16";

fn site(settings: &str) -> Site {
    Site::new(&format!("{SMALL} {settings}"))
}

impl Site {
    pub fn sleep(&self, duration_ns: u64) {
        self.run(async move |System { ecbs, .. }| {
            ecbs.sleep_for(Duration::from_nanos(duration_ns)).await
        });
    }

    /// Each in a batch of its own.
    fn put_singly(&self, ids: Range<u32>) {
        ids.for_each(|id| self.put("A", id..id + 1, K));
    }

    fn commit_singly(&self, ids: Range<u32>) {
        ids.for_each(|id| self.run(async move |System { qmgr, .. }| commit(&qmgr, id).await));
    }

    fn flushes_of(&self, work: impl FnOnce(&Self)) -> u64 {
        let before = self.qmgr.status().io.flushes;
        work(self);
        self.qmgr.status().io.flushes - before
    }

    fn limit(&self, queue: &'static str, kilobytes: i64, policy: i64) {
        let definition = Definition::new(Kind::LocalQueue, queue)
            .with(attribute::MAXMEM, Value::Number(kilobytes))
            .with(attribute::FULLPOL, Value::Number(policy));
        self.define(definition);
    }

    fn define(&self, definition: Definition) {
        self.run(async |System { qmgr, .. }| qmgr.define(definition).await).unwrap();
    }

    /// Puts until refused. Returns how many were confirmed, and why no more.
    fn fill(&self, queue: &'static str, length: usize) -> (u32, Reason) {
        self.run(async move |System { qmgr, .. }| {
            let handle = qmgr.open(queue, OpenOptions::OUTPUT).unwrap();
            let (mut id, mut ticket) = Default::default();
            loop {
                match put(&qmgr, &handle, Body { id, length }, true).await {
                    Ok(next) => (id, ticket) = (id + 1, next),
                    Err(reason) => {
                        qmgr.wait_for_ticket(ticket).await.unwrap();
                        return (id, reason);
                    }
                }
            }
        })
    }

    fn credit(&self, queue: &str) -> u32 {
        let handle = self.qmgr.open(queue, OpenOptions::OUTPUT).unwrap();
        self.qmgr.credit_allowed(Some(&handle), false, Waker::noop())
    }
}

async fn commit(qmgr: &Qmgr, id: u32) {
    let (handle, mut unit) = (qmgr.open("A", OpenOptions::OUTPUT).unwrap(), Unit::default());
    let bytes = Body { id, length: K }.bytes();
    let body = || qmgr::Body::Bytes(&bytes);
    wait_for(|waker| qmgr.put_in(&mut unit, &handle, &options(true), body(), waker)).await.unwrap();
    let ticket = wait_for(|waker| qmgr.commit(&mut unit, waker)).await.unwrap();
    qmgr.wait_for_ticket(ticket).await.unwrap();
}

#[test]
fn each_sync_switch_spares_the_flushes_of_its_own_kind_of_work_and_says_so() {
    for (setting, expected) in [
        ("", [10, 10, 1, 1]),
        ("SYNCNONTX=NO", [0, 10, 1, 1]),
        ("SYNCTX=NO", [10, 0, 1, 1]),
        ("DATASYNC=NO", [0, 0, 1, 1]),
    ] {
        let site = site(setting);
        let xmitq = Definition::new(Kind::LocalQueue, "B").with(attribute::USAGE, Value::Number(1));
        let flushes = [
            site.flushes_of(|site| site.put_singly(0..10)),
            site.flushes_of(|site| site.commit_singly(10..20)),
            site.flushes_of(|site| site.define(xmitq)),
            site.flushes_of(|site| site.put("B", 0..1, K)),
        ];
        assert_eq!(flushes, expected, "{setting}");
        assert_eq!(site.has_said(&format!("SYNCING IS OFF ({setting})")), !setting.is_empty());
    }
}

#[test]
fn without_syncs_a_power_cut_loses_only_the_latest_work_and_the_volume_opens() {
    let mut losses = 0;
    for seed in 0..24 {
        let folder = if seed % 2 == 0 { "NONE" } else { "/logs" };
        let settings = format!("MQM=4M LOG=2M MAXQ=16 DATASYNC=NO LOGDIR={folder}");
        let (mut site, mut random) = (Site::seeded(seed, &settings), Random::new(seed));
        site.checkpoint();
        let (mut confirmed, mut long_ago) = (0, 0);
        for _ in 0..random.within(1..=400) {
            // Batches of one block, of several, and long enough to be filed directly.
            let count = random.pick(&[1, 1, 1, 1, 1, 1, 1, 3, 3, 9, 9, 70]);
            site.put("A", confirmed..confirmed + count, K);
            confirmed += count;
            if random.below(400) == 0 {
                site.sleep(SECOND_NS + 10 * MILLISECOND_NS);
                long_ago = confirmed;
            }
        }
        site.rig.restart(Outage::PowerCut);
        let report = offline::verify(site.rig.simulator.clone(), &mut |_| {}).unwrap();
        assert!(report.is_whole(), "seed {seed}: {report:?}");
        site.restart(Outage::Kill);
        let kept = site.drain("A");
        assert_exactly(&kept, 0..kept.len() as u32);
        assert!(kept.len() as u32 >= long_ago, "seed {seed}");
        losses += u32::from((kept.len() as u32) < confirmed);
    }
    assert!(losses > 5, "the warning is true");
}

#[test]
fn unsynced_work_is_safe_after_a_kill_a_second_or_any_synced_work() {
    for seed in 0..12 {
        let mut site = Site::seeded(seed, &format!("{SMALL} SYNCNONTX=NO CKPTINT=3600s"));
        site.put_singly(0..9);
        match seed % 3 {
            0 => site.restart(Outage::Kill),
            1 => site.sleep(SECOND_NS + 10 * MILLISECOND_NS),
            _ => site.limit("B", 0, 0),
        }
        site.restart(Outage::PowerCut);
        assert_exactly(&site.drain("A"), 0..9);
    }
}

#[test]
fn a_batch_waits_for_batchwait_unless_it_reaches_batchsize() {
    let batches_of_a_trickle = |settings| {
        let site = site(settings);
        let before = site.qmgr.status().batches_logged;
        site.run(async |System { qmgr, ecbs, .. }| {
            let handle = qmgr.open("A", OpenOptions::OUTPUT).unwrap();
            for id in 0..100 {
                put(&qmgr, &handle, Body { id, length: K }, true).await.unwrap();
                ecbs.sleep_for(Duration::from_millis(2)).await;
            }
            ecbs.sleep_for(Duration::from_secs(1)).await;
        });
        let batches = site.qmgr.status().batches_logged - before;
        assert_exactly(&site.drain("A"), 0..100);
        batches
    };
    assert_eq!(batches_of_a_trickle(""), 100);
    assert_eq!(batches_of_a_trickle("BATCHWAIT=19ms"), 10);
    assert_eq!(batches_of_a_trickle("BATCHWAIT=1s"), 1);
    // With its headers, the fourth message fills a block.
    assert_eq!(batches_of_a_trickle("BATCHWAIT=1s BATCHSIZE=4K"), 25);

    let site = site("BATCHWAIT=1s BATCHSIZE=4K");
    let started_ns = site.rig.simulator.now_ns();
    site.put("A", 0..4, K);
    assert!(site.rig.simulator.now_ns() - started_ns < 10 * MILLISECOND_NS);
}

#[test]
fn removals_gather_for_two_milliseconds_unless_one_is_awaited() {
    let batches_and_ms_of_a_drain = |awaits_each: bool| {
        let site = site("");
        site.put("A", 0..100, K);
        let (before, began_ns) = (site.qmgr.status().batches_logged, site.rig.simulator.now_ns());
        site.run(async move |System { qmgr, ecbs, .. }| {
            let handle = qmgr.open("A", OpenOptions::INPUT).unwrap();
            while let Some((_, lease)) = get(&qmgr, &handle).await {
                let ticket = qmgr.remove(lease);
                ecbs.sleep_for(Duration::from_micros(250)).await;
                if awaits_each {
                    qmgr.wait_for_ticket(ticket).await.unwrap();
                }
            }
        });
        let took_ms = (site.rig.simulator.now_ns() - began_ns) / MILLISECOND_NS;
        site.sleep(10 * MILLISECOND_NS);
        assert!(site.drain("A").is_empty());
        (site.qmgr.status().batches_logged - before, took_ms)
    };
    let (batches, took_ms) = batches_and_ms_of_a_drain(false);
    assert!((5..=took_ms / 2 + 1).contains(&batches), "{batches} in {took_ms} ms");
    let (batches, took_ms) = batches_and_ms_of_a_drain(true);
    assert!(batches == 100 && took_ms < 150, "{batches} in {took_ms} ms");
}

#[test]
fn a_checkpoint_keeps_to_iodepth() {
    let depth_reached = |settings| {
        let site = site(settings);
        ["A", "B", "C"].into_iter().for_each(|queue| site.put(queue, 0..10, K));
        site.checkpoint();
        site.rig.simulator.disk_counts().writes_in_flight_max
    };
    assert_eq!([depth_reached("IODEPTH=1"), depth_reached("IODEPTH=3")], [1, 3]);
    assert!(depth_reached("") > 3);
}

#[test]
fn checkpoints_come_at_ckptint() {
    for (settings, expected) in [("", 2), ("CKPTINT=1s", 10), ("CKPTINT=60s", 0)] {
        let site = site(settings);
        let before = site.qmgr.status().checkpoints.completed;
        for id in 0..21 {
            site.put("A", id..id + 1, K);
            site.sleep(SECOND_NS / 2);
        }
        assert_eq!(site.qmgr.status().checkpoints.completed - before, expected, "{settings}");
    }
}

#[test]
fn logprealloc_zeros_writes_the_whole_log_once_and_loses_nothing_in_it() {
    let mut site = site("");
    site.put_singly(0..5);
    site.rig.restart(Outage::PowerCut);
    site.rig.configure("LOGPREALLOC=ZEROS").unwrap();
    let written_by_ipl = [(); 2].map(|()| {
        site.restart(Outage::PowerCut);
        site.qmgr.status().io.records_written
    });
    assert!(written_by_ipl[0] >= 1024 && written_by_ipl[1] < 10, "{written_by_ipl:?}");
    assert_exactly(&site.drain("A"), 0..5);
}

#[test]
fn a_paging_queue_keeps_to_its_limit_while_its_neighbour_stays_in_memory() {
    const LIMIT_ENTRIES: u64 = 256;
    for persistent in [true, false] {
        let site = Site::new("MQM=64M LOG=16M MAXQ=16 QMAXMEM=1M BATCHSIZE=128K CKPTINT=3600s");
        site.limit("B", 32 * K as i64, 0);
        site.run(async move |System { qmgr, ecbs, .. }| {
            let entries = |queue| qmgr.queue_status(queue).unwrap().mqm_entries;
            put_all(&qmgr, "B", 0..1000, 4 * K, persistent).await.unwrap();
            for first in (0..3000).step_by(50) {
                put_all(&qmgr, "A", first..first + 50, 4 * K, persistent).await.unwrap();
                assert!(entries("A") <= 2 * LIMIT_ENTRIES, "{} at {first}", entries("A"));
            }
            ecbs.sleep_for(Duration::from_secs(2)).await;
            assert!(entries("A") <= LIMIT_ENTRIES && entries("B") >= 1000);

            let handle = qmgr.open("A", OpenOptions::INPUT).unwrap();
            for expected in 0..3000 {
                let (id, lease) = get(&qmgr, &handle).await.unwrap();
                assert!(id == expected && entries("A") <= 2 * LIMIT_ENTRIES);
                qmgr.remove(lease);
            }
        });
    }
}

#[test]
fn a_failing_queue_refuses_at_its_limit_until_it_is_drained() {
    let mut site = site("QMAXMEM=128K QFULL=FAIL");
    site.limit("B", 10, 0);
    site.limit("C", 0, 1);
    assert_eq!(site.fill("A", K), (128, Reason::QueueMemoryFull));
    assert_eq!(site.fill("B", K), (10, Reason::QueueMemoryFull));
    site.put("C", 0..1000, K);
    site.restart(Outage::PowerCut);
    assert_eq!(site.fill("A", K), (0, Reason::QueueMemoryFull));
    site.sleep(2 * SECOND_NS);
    assert!(site.has_said("queue A has reached its 128K: puts are refused"));
    assert_exactly(&site.drain("A"), 0..128);
    assert_eq!(site.fill("A", 200 * K).0, 1, "an empty queue takes any one message");
}

#[test]
fn a_blocking_queue_gives_credit_only_for_the_room_that_it_has() {
    let site = site("");
    site.limit("A", 64, 2);
    assert_eq!([site.credit("A"), site.credit("B")], [1, u32::MAX]);
    site.put("A", 0..60, K);
    assert_eq!(site.credit("A"), 4);
    site.put("A", 60..70, K);
    assert_eq!(site.credit("A"), 0);
    site.drain("A");
    assert_eq!(site.credit("A"), 64);
}

/// On a file system of 64M.
fn site_on_a_small_disk(settings: &str) -> Site {
    let mut site = site(settings);
    let disk = DiskTraits { capacity_records: (64 * M / (4 * K)) as u64, ..DiskTraits::default() };
    site.rig.simulator.set_disk_traits(disk);
    site.restart(Outage::Kill);
    site
}

#[test]
fn a_backlog_stops_at_diskmax_and_a_drain_makes_room_before_the_file_has_shrunk() {
    // The file has grown to 32M before the ceiling is set.
    let mut site = site_on_a_small_disk("VOLUME=32M");
    site.rig.restart(Outage::Kill);
    site.rig.configure("VOLUME=AUTO DISKMAX=25 CKPTINT=3600s DISKSCAN=3600s").unwrap();
    site.restart(Outage::Kill);
    for _ in 0..2 {
        let (confirmed, reason) = site.fill("A", 64 * K);
        assert_eq!(reason, Reason::DiskCeiling);
        // A quarter of the disk, less the log.
        assert!((10 * M..12 * M).contains(&(confirmed as usize * 64 * K)), "{confirmed}");
        assert_exactly(&site.drain("A"), 0..confirmed);
        site.sleep(2 * SECOND_NS);
    }
    assert_eq!(site.qmgr.disk_percent(), Some(50));
}

#[test]
fn other_peoples_files_stop_puts_at_the_next_scan_and_gets_go_on() {
    for (policy, fate) in [("FAIL", "refused"), ("BLOCK", "held")] {
        let site =
            site_on_a_small_disk(&format!("VOLUME=16M DISKMAX=90 DISKSCAN=10s DISKFULL={policy}"));
        site.rig.simulator.set_foreign_records((56 * M / (4 * K)) as u64);
        site.sleep(9 * SECOND_NS);
        site.put("A", 0..10, K);
        site.sleep(2 * SECOND_NS);
        match policy {
            "FAIL" => assert_eq!(site.fill("A", K), (0, Reason::DiskCeiling)),
            _ => assert_eq!(site.credit("A"), 0),
        }
        assert!(site.has_said(&format!("the disk has reached DISKMAX=90%: puts are {fate}")));
        assert_exactly(&site.run(async |System { qmgr, .. }| drain(&qmgr, "A").await), 0..10);
        site.limit("B", 0, 0);

        site.rig.simulator.set_foreign_records(0);
        site.sleep(10 * SECOND_NS);
        assert!(site.credit("A") > 0 && site.has_said("below DISKMAX=90% again"));
        site.put("A", 0..10, K);
    }
}
