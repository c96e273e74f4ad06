//! NPMCLASS: what stops and crashes leave of nonpersistent messages.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::task::Poll;

use highbar_hal::{Clock, Event};
use highbar_kernel::ecb::{Class, wait_for};
use highbar_kernel::ipl::Exit;
use highbar_kernel::offline;
use highbar_kernel::qmgr::{Body, OpenOptions, Reason, Unit};
use highbar_kernel::system::System;
use highbar_sim::Outage;
use highbar_simulation::Ending;

use crate::site::{K, Site, assert_exactly, get, options, put_all};

fn put(site: &Site, queue: &'static str, ids: Range<u32>, length: usize) -> Result<(), Reason> {
    site.run(async move |System { qmgr, .. }| put_all(&qmgr, queue, ids, length, false).await)
}

/// Takes so many, each with whether it is persistent.
fn take(site: &Site, count: usize) -> Vec<(u32, bool)> {
    site.run(async move |System { qmgr, .. }| {
        let (handle, mut taken) = (qmgr.open("A", OpenOptions::INPUT).unwrap(), Vec::new());
        for _ in 0..count {
            let (id, lease) = get(&qmgr, &handle).await.unwrap();
            taken.push((id, lease.persistent()));
            qmgr.remove(lease);
        }
        qmgr.wait_for_commits().await.unwrap();
        taken
    })
}

fn assert_nothing_is_left(site: &Site) {
    (0..3).for_each(|_| site.checkpoint());
    site.run(async |System { qmgr, .. }| highbar_formats::audit(&qmgr).await).unwrap();
    assert_eq!(site.qmgr.status().pool_records_in_use, 0);
}

#[test]
fn a_clean_stop_keeps_them_in_their_order_and_a_crash_brings_none_back() {
    for kind in ["64BIT(YES)", "64BIT(NO)"] {
        let mut site = Site::new("MQM=2M SWB=1024");
        site.command(&format!("ALTER QLOCAL(A) {kind}"));
        let is_persistent = |id: u32| id / 100 % 3 == 1;
        let expected = |ids: Range<u32>| Vec::from_iter(ids.map(|id| (id, is_persistent(id))));
        for round in 0..2 {
            for first in (round * 3000..(round + 1) * 3000).step_by(100) {
                let work = async move |it: System| {
                    put_all(&it.qmgr, "A", first..first + 100, K, is_persistent(first)).await
                };
                site.run(work).unwrap();
            }
            site.stop_and_start();
            assert_eq!(take(&site, 2050), expected(round * 2050..(round + 1) * 2050));
        }
        site.restart(Outage::PowerCut);
        assert!(site.drain("A").into_iter().eq((4100..6000).filter(|id| is_persistent(*id))));
        assert_nothing_is_left(&site);
    }
}

#[test]
fn npmclass_normal_drops_them_and_frees_their_records() {
    let mut site = Site::new("MQM=2M");
    site.command("ALTER QLOCAL(B) NPMCLASS(NORMAL)");
    ["A", "B"].into_iter().for_each(|queue| put(&site, queue, 0..5000, K).unwrap());
    site.put("B", 5000..5001, K);
    site.stop_and_start();
    assert_exactly(&site.drain("A"), 0..5000);
    assert_eq!(site.drain("B"), [5000]);
    assert_nothing_is_left(&site);
}

#[test]
fn the_stop_and_the_ipl_cost_the_same_at_any_depth() {
    let cost = |depth| {
        let mut site = Site::new("MQM=2M LOG=1M");
        put(&site, "A", 0..depth, 64 * K).unwrap();
        let simulator = site.rig.simulator.clone();
        let (started_ns, before) = (simulator.monotonic_ns(), simulator.disk_counts());
        site.stop_and_start();
        let (took_ns, after) = (simulator.monotonic_ns() - started_ns, simulator.disk_counts());
        assert_eq!(take(&site, 1), [(0, false)]);
        assert_eq!(site.qmgr.queue_status("A").unwrap().depth, u64::from(depth) - 1);
        (
            took_ns,
            after.records_read - before.records_read,
            after.records_written - before.records_written,
        )
    };
    // The deep one reaches into three of the pool's groups.
    let (shallow, deep) = (cost(100), cost(4500));
    assert!(deep.0 <= 2 * shallow.0 && deep.1 <= shallow.1, "{shallow:?} and {deep:?}");
    assert!(deep.2 < 600, "{deep:?}: more is written than MQM holds");
}

#[test]
fn a_full_volume_keeps_them_too() {
    for kind in ["64BIT(YES)", "64BIT(NO)"] {
        let mut site = Site::new("MQM=2M LOG=1M VOLUME=8M MAXQ=16");
        site.command(&format!("ALTER QLOCAL(A) {kind}"));
        let mut count = 0;
        for length in [20 * K, 100] {
            while put(&site, "A", count..count + 1, length)
                .inspect_err(|it| assert_eq!(it.code(), 2192))
                .is_ok()
            {
                count += 1;
            }
        }
        (0..2).for_each(|_| site.stop_and_start());
        assert_exactly(&site.drain("A"), 0..count);
        assert_nothing_is_left(&site);
    }
}

#[test]
fn a_power_cut_at_any_write_of_the_stop_or_the_ipl_keeps_all_or_none() {
    let mut outcomes = Vec::new();
    for changes in 0.. {
        let mut site = Site::seeded(changes, "MQM=2M");
        put(&site, "A", 0..2500, K).unwrap();
        site.stop_and_start();
        take(&site, 10);
        put(&site, "A", 2500..2600, K).unwrap();
        let simulator = site.rig.simulator.clone();
        simulator.plan_outage(Outage::PowerCut, changes, 0);
        simulator.raise(Event::StopRequested);
        let before = simulator.disk_counts().changes;
        if site.rig.run_until("the stop", || None::<()>) == Err(Ending::Exited(Exit::Stopped)) {
            site.rig.restart(Outage::PowerCut);
            let left = changes.saturating_sub(simulator.disk_counts().changes - before);
            simulator.plan_outage(Outage::PowerCut, left, 0);
            if site.rig.ipl().is_ok() {
                break;
            }
        }
        site.rig.restart(Outage::PowerCut);
        let report = offline::verify(simulator, &mut |_| {}).unwrap();
        assert!(report.is_whole(), "after {changes} writes: {:?}", report.findings);
        site.restart(Outage::PowerCut);
        let ids = site.drain("A");
        assert_exactly(&ids, if ids.is_empty() { 0..0 } else { 10..2600 });
        assert_nothing_is_left(&site);
        outcomes.push(ids.is_empty());
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false), "{outcomes:?}");
}

#[test]
fn a_commit_is_not_confirmed_once_a_stop_has_found_nothing_to_keep() {
    let (mut site, is_confirmed) = (Site::new("MQM=2M"), Rc::new(Cell::new(false)));
    let confirm = is_confirmed.clone();
    site.run(async move |system| {
        let System { ecbs, qmgr, .. } = system.clone();
        let (to, mut unit) = (qmgr.open("A", OpenOptions::OUTPUT).unwrap(), Unit::default());
        let put =
            wait_for(|it| qmgr.put_in(&mut unit, &to, &options(false), Body::Bytes(b"x"), it));
        put.await.unwrap();
        let straggler = async move {
            // The stop wakes every ECB, and then takes the checkpoint that this waits for.
            wait_for(|_| if qmgr.status().serving { Poll::Pending } else { Poll::Ready(()) }).await;
            qmgr.checkpoint().await.unwrap();
            let ticket = wait_for(|waker| qmgr.commit(&mut unit, waker)).await.unwrap();
            // Only an urgent ECB runs again in the last turn.
            let watch = async move { confirm.set(qmgr.wait_for_ticket(ticket).await.is_ok()) };
            ecbs.create(Class::Urgent, "watcher", watch).unwrap();
        };
        system.ecbs.create(Class::Client, "straggler", straggler).unwrap();
    });
    site.stop_and_start();
    assert_eq!(site.qmgr.queue_status("A").unwrap().depth, u64::from(is_confirmed.get()));
}
