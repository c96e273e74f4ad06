//! Expired messages that no getter comes for, and the queues that keep them.

use std::ops::Range;

use highbar_kernel::admin;
use highbar_kernel::ecb::{Duration, wait_for};
use highbar_kernel::qmgr::{self, OpenOptions, PutOptions, Qmgr, Reason, SYSTEM_DEAD_LETTER_QUEUE};
use highbar_kernel::system::System;
use highbar_sim::Outage;
use highbar_simulation::Body;

use crate::site::{K, Site, assert_exactly, options};

const DAY_S: u64 = 86_400;

/// `life_s` gives each ID its time to live.
pub async fn put_expiring(
    qmgr: &Qmgr,
    queue: &str,
    (ids, length, persistent): (Range<u32>, usize, bool),
    life_s: impl Fn(u32) -> Option<u64>,
) -> Result<(), Reason> {
    let to = qmgr.open(queue, OpenOptions::OUTPUT)?;
    for id in ids {
        let time_to_live = life_s(id).map(Duration::from_secs);
        let (options, bytes) =
            (PutOptions { time_to_live, ..options(persistent) }, Body { id, length }.bytes());
        wait_for(|waker| qmgr.put(&to, &options, qmgr::Body::Bytes(&bytes), waker)).await?;
    }
    qmgr.wait_for_commits().await
}

fn put(
    site: &Site,
    messages: (Range<u32>, usize, bool),
    life_s: impl Fn(u32) -> Option<u64> + 'static,
) -> Result<(), Reason> {
    site.run(async move |System { qmgr, .. }| put_expiring(&qmgr, "A", messages, life_s).await)
}

fn wait(site: &Site, seconds: u64) {
    site.run(async move |System { ecbs, .. }| ecbs.sleep_for(Duration::from_secs(seconds)).await);
}

fn depth(site: &Site, queue: &str) -> u64 {
    site.qmgr.queue_status(queue).unwrap().depth
}

/// How many records are read meanwhile.
fn reads_in(site: &Site, seconds: u64) -> u64 {
    let before = site.qmgr.status().io.records_read;
    wait(site, seconds);
    site.qmgr.status().io.records_read - before
}

fn doctor(site: &Site) -> String {
    site.run(async |system| format!("{:?}", admin::execute(&system, "DISPLAY DOCTOR").await))
}

#[test]
fn they_go_from_behind_others_wherever_they_are_held() {
    for kind in ["64BIT(YES)", "64BIT(NO)"] {
        for (persistent, restarts) in [(true, false), (true, true), (false, false), (false, true)] {
            let mut site = Site::new("MQM=2M SWB=1024");
            site.command(&format!("ALTER QLOCAL(A) {kind}"));
            let life_s = |id| [None, Some(10), Some(20)][id as usize % 3];
            put(&site, (0..900, 3 * K, persistent), life_s).unwrap();
            wait(&site, 13);
            assert_eq!(depth(&site, "A"), 600, "{kind} {persistent}");
            if restarts {
                site.stop_and_start();
            }
            wait(&site, 13);
            assert_eq!(depth(&site, "A"), 300, "{kind} {persistent} {restarts}");
            assert!(site.drain("A").into_iter().eq((0..900).step_by(3)));
        }
    }
}

#[test]
fn only_the_runs_in_which_something_expires_are_read_and_each_once() {
    let mut site = Site::new("MQM=2M");
    let life_s = |id| match id {
        1000 | 2500 => Some(60),
        2000.. => Some(DAY_S),
        _ => None,
    };
    put(&site, (0..4000, 3 * K, true), life_s).unwrap();
    site.checkpoint();
    site.restart(Outage::PowerCut);
    // The return of free space reads the pool's directory once after an IPL.
    assert!(reads_in(&site, 30) <= 1);
    let reads = reads_in(&site, 60);
    assert!((2..=2 * 64 + 16).contains(&reads), "{reads} records");
    let status = site.qmgr.queue_status("A").unwrap();
    assert_eq!((status.depth, status.counts.expired_messages, status.mqm_entries), (3998, 2, 0));
    assert_eq!(reads_in(&site, 30), 0);
    site.restart(Outage::PowerCut);
    assert!(reads_in(&site, 30) <= 1);
}

#[test]
fn a_message_that_expires_while_it_is_leased_goes_when_it_comes_back() {
    let site = Site::new("");
    put(&site, (0..3, K, true), |id| (id == 1).then_some(5)).unwrap();
    site.run(async |System { ecbs, qmgr, .. }| {
        let from = qmgr.open("A", OpenOptions::INPUT).unwrap();
        let _held = [crate::site::get(&qmgr, &from).await, crate::site::get(&qmgr, &from).await];
        ecbs.sleep_for(Duration::from_secs(20)).await;
        assert_eq!(qmgr.queue_status("A").unwrap().depth, 3);
    });
    wait(&site, 2);
    assert_eq!(depth(&site, "A"), 2);
}

#[test]
fn they_make_room_on_a_full_volume() {
    let site = Site::new("MQM=2M LOG=1M VOLUME=8M MAXQ=16");
    let refusal = put(&site, (0..1000, 20 * K, true), |id| (id > 0).then_some(30)).unwrap_err();
    assert_eq!(refusal.code(), 2192);
    wait(&site, 35);
    site.put("A", 1..50, 20 * K);
    assert_exactly(&site.drain("A"), 0..50);
}

#[test]
fn those_that_no_queue_takes_stay_and_are_reported_and_do_not_hold_up_getters() {
    let site = Site::new("MQM=2M");
    site.command("ALTER QMGR EXPIRYQ(B)");
    site.command("ALTER QLOCAL(B) MAXDEPTH(10)");
    site.command(&format!("ALTER QLOCAL({SYSTEM_DEAD_LETTER_QUEUE}) MAXDEPTH(5)"));
    put(&site, (0..3000, 100, true), |id| (id % 2 == 0).then_some(5)).unwrap();
    wait(&site, 30);
    assert_eq!(["A", "B", SYSTEM_DEAD_LETTER_QUEUE].map(|it| depth(&site, it)), [2985, 10, 5]);
    let findings = doctor(&site);
    assert!(findings.contains("B has not taken expired messages of A: 2053"), "{findings}");
    assert!(findings.contains("They stay") && site.has_said("HBAR0440W"));
    assert!(site.drain("A").into_iter().eq((1..3000).step_by(2)));

    site.command("ALTER QLOCAL(B) MAXDEPTH(5000)");
    wait(&site, 90);
    assert_eq!(["A", "B"].map(|it| depth(&site, it)), [0, 1495]);
    assert_eq!(site.qmgr.queue_status("A").unwrap().counts.expired_messages, 1500);
    assert!(!doctor(&site).contains("expired messages"));
}

#[test]
fn an_expiry_queue_that_leads_back_drops_them() {
    let site = Site::new("");
    site.command("DEFINE QALIAS(BACK) TARGET(A)");
    site.command("ALTER QLOCAL(A) EXPIRYQ(BACK)");
    put(&site, (0..3, K, true), |_| Some(1)).unwrap();
    wait(&site, 3);
    assert_eq!(["A", SYSTEM_DEAD_LETTER_QUEUE].map(|it| depth(&site, it)), [0, 0]);
}

#[test]
fn a_message_does_not_circle_between_two_expiry_queues() {
    let site = Site::new("");
    site.command("ALTER QLOCAL(A) CAPEXPRY(50) EXPIRYQ(B)");
    site.command("ALTER QLOCAL(B) CAPEXPRY(100) EXPIRYQ(A)");
    site.run(async |System { qmgr, .. }| {
        let to = qmgr.open("A", OpenOptions::OUTPUT).unwrap();
        let data_section = || qmgr::Body::Bytes(b"\x00\x53\x75\xa0\x01x");
        wait_for(|waker| qmgr.put(&to, &options(true), data_section(), waker)).await.unwrap();
    });
    wait(&site, 9);
    assert_eq!(["A", "B"].map(|it| depth(&site, it)), [0, 1]);
    wait(&site, 60);
    assert_eq!(["A", "B"].map(|it| depth(&site, it)), [0, 0]);
}

#[test]
fn one_that_cannot_be_marked_stays_on_the_expiry_queue() {
    let site = Site::new("");
    site.command("ALTER QLOCAL(A) CAPEXPRY(50) EXPIRYQ(B)");
    site.command("ALTER QLOCAL(B) CAPEXPRY(100) EXPIRYQ(A)");
    site.put("A", 0..1, K);
    wait(&site, 60);
    let expired = |name| site.qmgr.queue_status(name).unwrap().counts.expired_messages;
    assert_eq!((["A", "B"].map(expired), site.drain("B")), ([1, 0], vec![0]));
}

#[test]
fn a_move_to_the_expiry_queue_has_nothing_read_ahead() {
    let mut site = Site::new("MQM=8M");
    site.command("ALTER QLOCAL(A) EXPIRYQ(B)");
    put(&site, (0..2000, 3 * K, true), |id| (id == 1000).then_some(60)).unwrap();
    site.checkpoint();
    site.restart(Outage::PowerCut);
    let _reader = site.qmgr.open("A", OpenOptions::INPUT).unwrap();
    let reads = reads_in(&site, 90);
    assert!(depth(&site, "B") == 1 && reads <= 2 * 64 + 16, "{reads} records");
}
