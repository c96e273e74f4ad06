//! Restart, and a disk that fills or fails.

use std::task::Waker;

use highbar_hal::Frame;
use highbar_kernel::ecb::{Duration, wait_for};
use highbar_kernel::ipl::Exit;
use highbar_kernel::layout::log::LogBlock;
use highbar_kernel::layout::{self, RecordId};
use highbar_kernel::qmgr::{self, OpenOptions, Reason, Unit, VolumeState};
use highbar_kernel::store::Volume;
use highbar_kernel::system::System;
use highbar_sim::{DiskTraits, Mishap, Outage, SECOND_NS};
use highbar_simulation::{Body, Ending};

use crate::site::{K, Site, assert_exactly, drain, get, options, put, put_all};

#[test]
fn the_first_get_after_a_crash_costs_the_same_at_any_depth() {
    let cost = |depth| {
        let mut site = Site::new("MQM=16M LOG=4M");
        site.put("A", 0..depth, 256);
        let simulator = site.rig.simulator.clone();
        let (started_ns, read) = (simulator.now_ns(), simulator.disk_counts().records_read);
        site.restart(Outage::Kill);
        let first = site.run(async |System { qmgr, .. }| {
            get(&qmgr, &qmgr.open("A", OpenOptions::INPUT).unwrap()).await.unwrap().0
        });
        assert_eq!((first, site.qmgr.queue_status("A").unwrap().depth), (0, depth.into()));
        (simulator.now_ns() - started_ns, simulator.disk_counts().records_read - read)
    };
    let (shallow, deep) = (cost(10_000), cost(1_000_000));
    assert!(deep.0 <= 3 * shallow.0 && deep.1 <= 3 * shallow.1, "{shallow:?} and {deep:?}");
}

#[test]
fn a_long_recovery_shows_its_progress() {
    let mut site = Site::new("MQM=64M LOG=64M");
    // In batches too short to be filed directly.
    (0..200).for_each(|batch| site.put("A", batch * 50..batch * 50 + 50, K));
    let slow = DiskTraits { latency_ns: SECOND_NS, ..DiskTraits::default() };
    site.rig.simulator.set_disk_traits(slow);
    site.restart(Outage::Kill);
    let console = site.rig.simulator.console();
    assert!(console.iter().filter(|line| line.contains("restart has replayed")).count() >= 2);
}

#[test]
fn a_full_store_refuses_puts_by_name_and_restarts_and_drains() {
    let by_setting = Site::new("MQM=8M VOLUME=64M");
    let by_disk = Site::new("MQM=8M LOG=16M MAXQ=16");
    let full = DiskTraits { capacity_records: 0, ..DiskTraits::default() };
    by_disk.rig.simulator.set_disk_traits(full);

    for mut site in [by_setting, by_disk] {
        let (confirmed, reason) = site
            .run(async |System { qmgr, .. }| {
                let handle = qmgr.open("A", OpenOptions::OUTPUT).unwrap();
                let (mut id, mut ticket) = Default::default();
                loop {
                    match put(&qmgr, &handle, Body { id, length: 7 * K }, true).await {
                        Ok(next) => (id, ticket) = (id + 1, next),
                        Err(reason) => {
                            return qmgr.wait_for_ticket(ticket).await.map(|()| (id, reason));
                        }
                    }
                }
            })
            .unwrap();
        assert!(
            reason.to_string().starts_with("2192 MQRC_STORAGE_MEDIUM_FULL: the volume is full")
        );
        assert!(confirmed as usize * 7 > 42 * K, "{confirmed} messages leave much of it unused");

        site.restart(Outage::PowerCut);
        site.run(async |System { qmgr, .. }| {
            let more = put_all(&qmgr, "A", 0..100, 7 * K * 100, true).await;
            assert_eq!(more, Err(Reason::StorageMediumFull));
            let handle = qmgr.open("A", OpenOptions::INPUT).unwrap();
            qmgr.back_out(get(&qmgr, &handle).await.unwrap().1);
            qmgr.checkpoint().await.unwrap();
            let (id, lease) = get(&qmgr, &handle).await.unwrap();
            assert_eq!((id, lease.backout_count()), (0, 1));
        });
        assert_exactly(&site.drain("A"), 0..confirmed);
        site.put("A", 0..5000, 7 * K);
    }
}

#[test]
fn an_old_message_and_an_idle_unit_of_work_do_not_make_the_volume_grow() {
    const ROUND: u32 = 256;
    let mut site = Site::new("MQM=2M VOLUME=8M");
    site.put("A", 0..1, K);
    site.run(async |System { qmgr, .. }| {
        let (b, mut unit) = (qmgr.open("B", OpenOptions::OUTPUT).unwrap(), Unit::default());
        let bytes = Body { id: 0, length: K }.bytes();
        let body = || qmgr::Body::Bytes(&bytes);
        wait_for(|waker| qmgr.put_in(&mut unit, &b, &options(true), body(), waker)).await.unwrap();

        // Each round is a quarter of the volume.
        for round in 0..200 {
            let ids = round * ROUND..(round + 1) * ROUND;
            put_all(&qmgr, "C", ids.clone(), 8 * K, true).await.unwrap();
            assert_exactly(&drain(&qmgr, "C").await, ids);
        }
        qmgr.checkpoint().await.unwrap();
        let status = qmgr.status();
        assert_eq!((status.pool_records_in_use, status.log_blocks_in_use), (1, 0));
        let ticket = wait_for(|waker| qmgr.commit(&mut unit, waker)).await.unwrap();
        qmgr.wait_for_ticket(ticket).await.unwrap();
    });
    site.restart(Outage::PowerCut);
    assert_eq!([site.drain("A"), site.drain("B")], [[0], [0]]);
}

#[test]
fn a_disk_that_fails_or_hangs_stops_all_confirming_shows_it_and_ends_the_system() {
    for mishap in [Mishap::FailFlushes(u64::MAX), Mishap::Hang { duration_ns: u64::MAX }] {
        let mut site = Site::new("MQM=8M");
        let (simulator, qmgr) = (site.rig.simulator.clone(), site.qmgr.clone());
        site.put("A", 0..100, K);
        simulator.plan_mishap(mishap, 0);
        let started_ns = simulator.now_ns();
        let ticket = site.run(async |System { qmgr, .. }| {
            let handle = qmgr.open("A", OpenOptions::OUTPUT).unwrap();
            put(&qmgr, &handle, Body { id: 100, length: K }, true).await.unwrap()
        });

        let shows = || (qmgr.status().volume != VolumeState::Running).then_some(());
        site.rig.run_until("the status", shows).unwrap();
        assert!(simulator.now_ns() - started_ns <= 5 * SECOND_NS);
        let is_confirmed = || qmgr.poll_ticket(ticket, Waker::noop()) == Ok(()).into();
        let ending = site.rig.run_until("the exit", || is_confirmed().then_some(()));
        assert!(matches!(ending, Err(Ending::Exited(Exit::Failed(_)))), "{ending:?}");
        assert!(site.has_said("the volume has stopped"));
        assert_eq!(qmgr.open("A", OpenOptions::OUTPUT).err(), Some(Reason::VolumeFailed));

        site.restart(Outage::PowerCut);
        assert_exactly(&site.drain("A")[..100], 0..100);
    }
}

#[test]
fn an_unreadable_log_block_is_not_read_again_for_each_block_before_it() {
    let mut site = Site::new("MQM=16M LOG=4M");
    (0..40).for_each(|id| site.put("A", id..id + 1, 100));
    let simulator = site.rig.simulator.clone();
    let last_block = (simulator.medium().records())
        .filter(|(_, contents)| layout::header(contents).id == RecordId::LOG)
        .max_by_key(|(_, block)| layout::view::<LogBlock>(block).follows.position.get())
        .map(|(record, _)| record);
    site.rig.restart(Outage::Kill);
    simulator.make_unreadable(last_block.unwrap());
    assert!(matches!(site.rig.ipl(), Err(Ending::Exited(Exit::Failed(_)))));
    // It is tried for ten seconds.
    let failures = simulator.disk_counts().failures;
    assert!(failures <= 20, "{failures} reads have failed");
}

/// The log's ECB looks at the writes of directly filed runs only when it comes to their batch.
#[test]
fn no_flush_succeeds_after_a_failed_write_that_nobody_has_looked_at() {
    let site = Site::new("MQM=8M");
    let simulator = site.rig.simulator.clone();
    let flushed = site.run(async move |System { ecbs, .. }| {
        let volume = Volume::new(ecbs.clone(), 0, 16);
        simulator.plan_mishap(Mishap::FailFlushes(1), 0);
        let _unseen = volume.start_durable_write(0, vec![Frame::on_heap()].into());
        ecbs.sleep_for(Duration::from_millis(100)).await;
        volume.flush().await
    });
    assert_eq!(flushed.unwrap_err().0, "a write or flush failed: the flush failed");
}
