//! Backlogs and paging.

use std::task::Waker;

use highbar_client::protocol::{Event, Protocol, Settings};
use highbar_kernel::ecb::Duration;
use highbar_kernel::qmgr::{Got, OpenOptions};
use highbar_kernel::system::System;
use highbar_sim::{MILLISECOND_NS, Mishap, SECOND_NS, WireTraits};
use highbar_simulation::Body;

use crate::site::{K, M, Site, assert_exactly, drain, put, put_all};

#[test]
fn puts_keep_their_pace_as_a_backlog_grows_to_ten_times_mqm() {
    const TENTH: u32 = 16 * 1024;
    let tenths = Site::new("MQM=16M").run(async |System { qmgr, ecbs, .. }| {
        let (handle, mut tenths) = (qmgr.open("A", OpenOptions::OUTPUT).unwrap(), Vec::new());
        for tenth in 0..10 {
            let (started, mut checkpoint_records) = (ecbs.now(), 0);
            for id in tenth * TENTH..(tenth + 1) * TENTH {
                let before = qmgr.status().checkpoints;
                put(&qmgr, &handle, Body { id, length: K }, true).await.unwrap();
                let after = qmgr.status().checkpoints;
                let sat_through = after.completed - before.completed > before.in_progress.into();
                assert!(!sat_through, "put {id} waited for a whole checkpoint");
                checkpoint_records = after.last_records_written.max(checkpoint_records);
            }
            tenths.push((ecbs.now() - started, checkpoint_records));
        }
        tenths
    });
    let ((first, first_records), (last, last_records)) = (tenths[0], tenths[9]);
    assert!(last <= 2 * first, "{tenths:?}");
    assert!(first_records > 0 && last_records <= first_records * 5 / 4, "{tenths:?}");
}

#[test]
fn a_burst_of_large_nonpersistent_messages_is_slowed_and_comes_back_intact() {
    let site = Site::new("MQM=32M");
    let batches = site.qmgr.status().batches_logged;
    site.run(async |System { qmgr, .. }| put_all(&qmgr, "A", 0..200, 4 * M, false).await).unwrap();
    let queue = site.qmgr.queue_status("A").unwrap();
    assert!(queue.mqm_entries <= 32 * 256);
    assert!(queue.pool_records >= (800 - 32) * 256, "the rest is in the pool, not on the heap");
    assert_eq!(site.qmgr.status().batches_logged, batches, "none is logged");
    assert_exactly(&site.drain("A"), 0..200);
}

#[test]
fn a_consumer_that_settles_nothing_and_vanishes_costs_no_memory_and_no_order() {
    const COUNT: u32 = 40_000;
    let site = Site::new("MQM=4M");
    let simulator = &site.rig.simulator;
    site.put("A", 0..COUNT, K);

    let socket = simulator.connect(WireTraits::default()).unwrap();
    let mut client = Protocol::new(Settings::default(), 0);
    let (mut buffer, mut received) = (vec![0; 64 * K], 0);
    let end_ns = simulator.now_ns() + 3 * SECOND_NS;
    let hoard = || {
        while let Ok(count) = socket.receive(&mut buffer) {
            client.receive(&buffer[..count], 0).unwrap();
        }
        while let Some(event) = client.next_event() {
            received += u64::from(matches!(event, Event::Message { .. }));
            if event == Event::Opened {
                let link = client.attach_receiver("A").unwrap();
                client.grant(link, 100_000, false);
            }
        }
        let sent = socket.send(client.output()).unwrap_or(0);
        client.wrote(sent, 0);
        (simulator.now_ns() > end_ns).then_some(())
    };
    site.rig.run_until("the consumer", hoard).unwrap();
    assert_eq!(site.qmgr.queue_status("A").unwrap().counts.leased_messages, received);
    assert!((8 * 1024..COUNT.into()).contains(&received), "more than MQM holds, but not all");

    site.put("B", 0..10_000, K);
    assert_exactly(&site.drain("B"), 0..10_000);

    socket.reset();
    let vanished_ns = simulator.now_ns();
    site.rig.run_until("the server", || socket.server_has_closed().then_some(())).unwrap();
    assert!(simulator.now_ns() - vanished_ns < MILLISECOND_NS);
    assert_exactly(&site.drain("A"), 0..COUNT);
}

#[test]
fn a_queue_cleared_during_an_unsweep_fills_and_drains_again_and_leaks_nothing() {
    const COUNT: u32 = 1000;
    let site = Site::new("MQM=2M VOLUME=32M");
    for round in 0..20 {
        let simulator = site.rig.simulator.clone();
        let ids = site.run(async move |System { qmgr, ecbs, .. }| {
            put_all(&qmgr, "A", 0..COUNT, 4 * K, round % 2 == 0).await.unwrap();
            qmgr.checkpoint().await.unwrap();
            let handle = qmgr.open("A", OpenOptions::INPUT).unwrap();
            let mut leases = Vec::new();
            while let Got::Message(lease) = qmgr.get(&handle, Waker::noop()).unwrap() {
                leases.push(lease);
            }
            assert!(leases.len() < COUNT as usize, "some are swept");
            // The unsweep's reads are then still out when the CLEAR is logged.
            simulator.plan_mishap(Mishap::Hang { duration_ns: MILLISECOND_NS }, 0);
            ecbs.sleep_for(Duration::from_nanos(round * 10_000 + 1)).await;
            qmgr.clear("A").await.unwrap();
            drop(leases);

            put_all(&qmgr, "A", COUNT..2 * COUNT, 4 * K, round % 4 < 2).await.unwrap();
            let ids = drain(&qmgr, "A").await;
            qmgr.checkpoint().await.unwrap();
            highbar_formats::audit(&qmgr).await.unwrap();
            ids
        });
        assert_exactly(&ids, COUNT..2 * COUNT);
        let status = site.qmgr.status();
        assert_eq!((status.mqm.in_use, status.pool_records_in_use), (0, 0), "round {round}");
    }
    assert!(site.qmgr.queue_status("A").unwrap().counts.reactive_unsweeps.count >= 20);
}
