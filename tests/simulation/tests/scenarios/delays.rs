//! Delayed messages: never early, in order of due time, and neither lost nor doubled.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::task::Poll;

use highbar_hal::{Clock, Proportions};
use highbar_kernel::admin::{self, Keyword, doctor};
use highbar_kernel::ecb::{Duration, WallTime, join, wait_for};
use highbar_kernel::layout::geometry::FULL_SIZE;
use highbar_kernel::layout::page::Page;
use highbar_kernel::layout::{self, RecordId};
use highbar_kernel::offline::{self, BackupReader, Restore};
use highbar_kernel::qmgr::{
    self, Got, Handle, OpenOptions, PutOptions, Qmgr, Reason, TableChange, TableKind, Ticket, Unit,
};
use highbar_kernel::snapshot::back_up;
use highbar_kernel::system::System;
use highbar_sim::{Mishap, Outage, Random, SECOND_NS};
use highbar_simulation::{Body, Rig};

use crate::site::*;

const HOUR_MS: u64 = 3_600_000;

fn due_at(due: WallTime, persistent: bool) -> PutOptions {
    PutOptions { due: Some(due), ..options(persistent) }
}

async fn put_with(qmgr: &Qmgr, to: &Handle, body: Body, how: PutOptions) -> Result<Ticket, Reason> {
    let bytes = body.bytes();
    wait_for(|waker| qmgr.put(to, &how, qmgr::Body::Bytes(&bytes), waker)).await
}

/// Message `n` gets the `n`th delay. Returns the due times of those that were accepted.
pub async fn put_delayed(
    System { qmgr, ecbs, .. }: &System,
    queue: &str,
    delays_ms: impl IntoIterator<Item = u64>,
    (length, persistent): (usize, bool),
) -> Vec<WallTime> {
    let (handle, start) = (qmgr.open(queue, OpenOptions::OUTPUT).unwrap(), ecbs.wall());
    let mut times = Vec::new();
    for (id, delay_ms) in (0..).zip(delays_ms) {
        let due = start + Duration::from_millis(delay_ms);
        match put_with(qmgr, &handle, Body { id, length }, due_at(due, persistent)).await {
            Err(Reason::StorageMediumFull | Reason::QueueFull) => break,
            put => times.push(put.map(|_| due).unwrap()),
        }
    }
    qmgr.wait_for_commits().await.unwrap();
    times
}

/// Waits for so many messages, and returns when each came.
pub async fn receive(system: &System, queue: &str, count: usize) -> Vec<(u32, WallTime)> {
    let System { qmgr, ecbs, .. } = system;
    let (handle, mut arrivals) = (qmgr.open(queue, OpenOptions::INPUT).unwrap(), Vec::new());
    while arrivals.len() < count {
        if let Some((id, lease)) = get(qmgr, &handle).await {
            arrivals.push((id, ecbs.wall()));
            qmgr.remove(lease);
        } else {
            await_message(qmgr, &handle).await;
        }
    }
    qmgr.wait_for_commits().await.unwrap();
    arrivals
}

async fn await_message(qmgr: &Qmgr, handle: &Handle) {
    wait_for(|waker| match qmgr.get(handle, waker).unwrap() {
        Got::Message(_) => Poll::Ready(()),
        Got::Empty | Got::NotYet => Poll::Pending,
    })
    .await;
}

#[track_caller]
pub fn assert_in_turn(arrivals: &[(u32, WallTime)], due: &[WallTime]) {
    let mut expected: Vec<u32> = (0..due.len() as u32).collect();
    expected.sort_by_key(|id| due[*id as usize]);
    assert!(arrivals.iter().map(|it| it.0).eq(expected), "they are not in order of due time");
    assert!(arrivals.iter().all(|(id, time)| *time >= due[*id as usize]), "one is early");
}

#[track_caller]
fn assert_on_time(arrivals: &[(u32, WallTime)], due: &[WallTime]) {
    let latest = arrivals.iter().map(|(id, time)| *time - due[*id as usize]).max().unwrap();
    assert!(latest <= Duration::from_millis(100), "one is {latest:?} late");
}

/// Falling and scattered, so that all but the first few must be sorted.
pub fn scattered(count: u64, least_ms: u64, spread_ms: u64) -> impl Iterator<Item = u64> {
    (0..count).map(move |n| least_ms + spread_ms - n * 7919 % 101 * spread_ms / 101)
}

fn counts(site: &Site, queue: &str) -> (u64, u64) {
    let status = site.qmgr.queue_status(queue).unwrap();
    (status.depth, status.delayed_messages)
}

fn pass_time(site: &Site, ms: u64) {
    site.run(async move |system| system.ecbs.sleep_for(Duration::from_millis(ms)).await);
}

#[test]
fn each_comes_on_time_and_in_turn_whatever_the_order_of_the_puts() {
    for (persistent, width) in [(true, "YES"), (false, "YES"), (true, "NO")] {
        let site = Site::new("MQM=2M");
        site.command(&format!("ALTER QLOCAL(A) 64BIT({width})"));
        let (due, arrivals) = site.run(async move |system| {
            let due = put_delayed(&system, "A", scattered(400, 5000, 60_000), (8 * K, persistent));
            (due.await, receive(&system, "A", 400).await)
        });
        assert_in_turn(&arrivals, &due);
        assert_on_time(&arrivals, &due);
        assert_eq!(counts(&site, "A"), (0, 0));
    }
}

fn records_read(site: &Site) -> u64 {
    site.rig.simulator.disk_counts().records_read
}

#[test]
fn a_backlog_in_any_order_is_read_about_once_and_a_restart_reads_only_what_is_due() {
    const COUNT: u64 = 2000;
    const PAGES: u64 = COUNT * 4;
    type DelayMs = fn(u64) -> u64;
    let orders: [(DelayMs, bool); 5] = [
        (|n| n / 3, false),
        (|_| 0, false),
        (|n| n % 3 * 10_000 + n, true),
        (|n| COUNT - n, true),
        (|n| n * n * 7919 % 60_013, true),
    ];
    for (delay_ms, is_sorted) in orders {
        let mut site = Site::new("MQM=8M");
        let delays = (0..COUNT).map(move |n| 60_000 + delay_ms(n));
        let due = site.run(async |system| put_delayed(&system, "A", delays, (16_000, true)).await);
        pass_time(&site, 10_000);
        assert_eq!(site.qmgr.status().delays_sorted > 0, is_sorted);
        assert!(records_read(&site) <= if is_sorted { 3 * PAGES } else { 100 });
        site.checkpoint();
        site.restart(Outage::PowerCut);

        let before = records_read(&site);
        site.run(async |system| {
            let due = put_delayed(&system, "A", scattered(20, 100, 1000), (100, true)).await;
            let arrivals = receive(&system, "A", 20).await;
            assert_in_turn(&arrivals, &due);
            assert_on_time(&arrivals, &due);
        });
        assert_eq!(counts(&site, "A"), (0, COUNT));
        assert!(records_read(&site) - before < 200, "{}", records_read(&site) - before);

        let arrivals = site.run(async |system| receive(&system, "A", COUNT as usize).await);
        assert_in_turn(&arrivals, &due);
        let read = records_read(&site) - before;
        assert!(read < 5 * PAGES / 2, "{read} records were read for {PAGES} pages");
    }
}

#[test]
fn a_restart_in_the_midst_of_a_slow_drain_reads_only_the_run_that_is_due() {
    let mut site = Site::new("MQM=8M");
    let delays = (0..6000).map(|n| HOUR_MS + n * 7919 % 6007 * 60_000);
    let due = site.run(async |system| put_delayed(&system, "A", delays, (K, true)).await);
    site.rig.simulator.shift_wall_clock(101 * 60_000 + HOUR_MS.cast_signed() - 30_000);
    pass_time(&site, 10_000);
    let mut arrivals = site.run(async |system| receive(&system, "A", 100).await);
    site.checkpoint();
    site.restart(Outage::PowerCut);
    let (before, ready) = (records_read(&site), counts(&site, "A").0 as usize);
    arrivals.extend(site.run(async move |system| receive(&system, "A", ready + 1).await));
    assert_on_time(&arrivals[100 + ready..], &due);
    assert!(records_read(&site) - before < 300, "{}", records_read(&site) - before);
}

fn findings(site: &Site) -> Vec<(&'static str, Option<String>)> {
    let findings = site.run(async |system| doctor::examine(&system, u64::MAX).await);
    findings.iter().map(|it| (it.kind.keyword(), it.queue.as_deref().map(String::from))).collect()
}

#[test]
fn a_body_that_the_disk_does_not_give_back_holds_up_only_its_queue_and_is_reported() {
    for hangs in [false, true] {
        let mut site = Site::new("MQM=8M");
        let due = site.run(async |it| put_delayed(&it, "A", [20_000], (600 * K, true)).await);
        site.stop_and_start();
        site.put("C", 0..1, 100);
        if hangs {
            site.rig.simulator.shift_wall_clock(10_000);
            site.rig.simulator.plan_mishap(Mishap::Hang { duration_ns: 40 * SECOND_NS }, 0);
        } else {
            let is_late_page = |record: &layout::Record| {
                layout::header(record).id == RecordId::PAGE && Page(record).start().offset > 500_000
            };
            let medium = site.rig.simulator.medium().clone();
            let (record, _) = medium.records().find(|(_, it)| is_late_page(it)).unwrap();
            site.rig.simulator.make_unreadable(record);
        }
        site.run(async |system| {
            let due = put_delayed(&system, "B", scattered(20, 21_000, 1000), (100, false)).await;
            assert_on_time(&receive(&system, "B", 20).await, &due);
        });
        assert!(findings(&site).contains(&("OVERDUE", Some("A".into()))), "{:?}", findings(&site));
        if hangs {
            site.run(async move |it| assert_in_turn(&receive(&it, "A", 1).await, &due));
            assert_eq!(findings(&site), []);
        }
    }
}

#[test]
fn one_that_expires_first_fires_no_trigger_and_keeps_none_from_firing() {
    for expiry_queue in ["' '", "C"] {
        let site = Site::new("MQM=2M");
        site.command("DEFINE PROCESS(P)");
        let trigger = "TRIGGER TRIGTYPE(FIRST) INITQ(B) PROCESS(P)";
        site.command(&format!("ALTER QLOCAL(A) {trigger} EXPIRYQ({expiry_queue})"));
        site.run(async move |System { qmgr, ecbs, .. }| {
            let _monitor = qmgr.open("B", OpenOptions::INPUT).unwrap();
            let handle = qmgr.open("A", OpenOptions::OUTPUT).unwrap();
            let depth = |name| qmgr.queue_status(name).unwrap().depth;
            let how = due_at(ecbs.wall() + Duration::from_millis(HOUR_MS), true);
            let how = PutOptions { time_to_live: Some(Duration::from_millis(100)), ..how };
            put_with(&qmgr, &handle, Body { id: 0, length: 100 }, how).await.unwrap();
            ecbs.sleep_for(Duration::from_millis(200)).await;
            assert_eq!(depth("B"), 0);
            put(&qmgr, &handle, Body { id: 1, length: 100 }, true).await.unwrap();
            ecbs.sleep_for(Duration::from_secs(3)).await;
            assert_eq!(["A", "B", "C"].map(depth), [1, 1, (expiry_queue == "C").into()]);
        });
    }
}

#[test]
fn records_of_the_table_leave_the_room_that_moves_need() {
    for is_in_unit in [false, true] {
        let site = Site::new("MQM=4M LOG=4M VOLUME=14M MAXQ=16");
        site.run(async move |system| {
            let due = put_delayed(&system, "A", [600_000], (900 * K, true)).await;
            let qmgr = &system.qmgr;
            assert!(put_all(qmgr, "C", 0..10_000, 16 * K, true).await.is_err());
            for key in 0_u32.. {
                let (key, value) = (key.to_be_bytes().into(), Some(vec![0; 32 * K]));
                let changes = vec![TableChange { kind: TableKind::Ledger, key, value }];
                let mut unit = Unit::default();
                let changed = match is_in_unit {
                    true => {
                        let commit =
                            |waker: &_| qmgr.commit_with(&mut unit, changes.clone(), waker);
                        wait_for(commit).await.map(drop)
                    }
                    false => qmgr.change_table(changes).await,
                };
                if changed == Err(Reason::StorageMediumFull) {
                    break;
                }
            }
            assert_in_turn(&receive(&system, "A", 1).await, &due);
        });
    }
}

#[test]
fn a_full_volume_drains_though_another_queue_has_no_getter() {
    for (length, persistent, restarts) in
        [(K, true, false), (300 * K, true, true), (K, false, false)]
    {
        let mut site = Site::new("MQM=2M LOG=2M VOLUME=10M MAXQ=16");
        let [a, b] = site.run(async move |system| {
            let b = put_delayed(&system, "B", scattered(1000, HOUR_MS, 1000), (K, true)).await;
            let delays = scattered(u64::MAX, 2 * HOUR_MS, 1000);
            let a = put_delayed(&system, "A", delays, (length, persistent)).await;
            let filled = put_all(&system.qmgr, "C", 0..10_000, K, true).await;
            assert_eq!(filled, Err(Reason::StorageMediumFull));
            [a, b]
        });
        assert!(a.len() > 2);
        site.command("ALTER QLOCAL(A) PUT(DISABLED) MAXDEPTH(1)");
        if restarts {
            site.restart(Outage::PowerCut);
        }
        site.rig.simulator.shift_wall_clock(HOUR_MS.cast_signed() + 1000);
        pass_time(&site, 3000);
        let report = site.run(async |system| admin::execute(&system, "DISPLAY DOCTOR").await);
        let is_named = format!("{report:?}").contains("OVERDUE");
        assert_eq!(is_named, counts(&site, "B").1 > 0, "{report:?}");
        site.rig.simulator.shift_wall_clock(HOUR_MS.cast_signed());
        for (queue, due) in [("A", a), ("B", b)] {
            site.run(async move |it| assert_in_turn(&receive(&it, queue, due.len()).await, &due));
        }
    }
}

#[test]
fn they_count_toward_maxdepth_and_go_with_a_clear_or_a_purge() {
    let site = Site::new("MQM=8M");
    site.command("ALTER QLOCAL(A) MAXDEPTH(3000)");
    for purges in [false, true] {
        site.run(async move |system| {
            let System { qmgr, ecbs, .. } = &system;
            let due = put_delayed(&system, "A", scattered(4000, 5000, 0), (100, true)).await;
            assert_eq!((due.len(), qmgr.queue_status("A").unwrap().depth), (3000, 0));
            assert_eq!(qmgr.delete("A", false).await, Err(Reason::QueueNotEmpty));
            ecbs.sleep_for(due[0] - ecbs.wall() - Duration::from_millis(1)).await;
            while qmgr.queue_status("A").unwrap().counts.uncommitted_puts == 0 {
                ecbs.sleep_for(Duration::from_micros(10)).await;
            }
            if purges { qmgr.delete("A", true).await } else { qmgr.clear("A").await }.unwrap();
        });
        pass_time(&site, 1000);
        assert!(purges || counts(&site, "A") == (0, 0));
    }
    assert!(site.qmgr.queue_status("A").is_none());
}

#[test]
fn they_follow_the_wall_clock_when_it_is_set() {
    let site = Site::new("MQM=2M");
    site.run(async |system| put_delayed(&system, "A", [5000, HOUR_MS], (100, true)).await);
    site.rig.simulator.shift_wall_clock(-10_000);
    for (wait_ms, expected) in [(14_000, (0, 2)), (1100, (1, 1))] {
        pass_time(&site, wait_ms);
        assert_eq!(counts(&site, "A"), expected);
    }
    site.rig.simulator.shift_wall_clock(HOUR_MS.cast_signed());
    pass_time(&site, 1100);
    assert_eq!(counts(&site, "A"), (2, 0));
}

#[test]
fn one_that_expires_first_is_never_delivered_and_a_due_one_keeps_its_priority() {
    let site = Site::new("MQM=2M");
    site.run(async |System { qmgr, ecbs, .. }| {
        let handle = qmgr.open("A", OpenOptions::OUTPUT).unwrap();
        let after = |s| due_at(ecbs.wall() + Duration::from_secs(s), true);
        let short_lived = PutOptions { time_to_live: Some(Duration::from_secs(1)), ..after(3600) };
        let urgent = PutOptions { priority: Some(9), ..after(2) };
        for (id, how) in (0..).zip([short_lived, after(1), urgent]) {
            put_with(&qmgr, &handle, Body { id, length: 100 }, how).await.unwrap();
        }
    });
    pass_time(&site, 5000);
    assert_eq!((site.drain("A"), counts(&site, "A")), (vec![2, 1], (0, 0)));
    assert_eq!(site.qmgr.queue_status("A").unwrap().counts.expired_messages, 1);
}

#[test]
fn setting_the_clock_back_does_not_revive_one_that_expired_before_its_time() {
    for expiry_queue in ["' '", "C"] {
        let site = Site::new("MQM=2M");
        site.command(&format!("ALTER QLOCAL(A) EXPIRYQ({expiry_queue})"));
        site.run(async |System { qmgr, ecbs, .. }| {
            let handle = qmgr.open("A", OpenOptions::OUTPUT).unwrap();
            let how = due_at(ecbs.wall() + Duration::from_millis(HOUR_MS), true);
            let how = PutOptions { time_to_live: Some(Duration::from_millis(100)), ..how };
            put_with(&qmgr, &handle, Body { id: 0, length: 100 }, how).await.unwrap();
        });
        pass_time(&site, 150);
        site.rig.simulator.shift_wall_clock(-10_000);
        assert!(site.drain("A").is_empty());
        pass_time(&site, 100);
        assert_eq!(
            (counts(&site, "A"), counts(&site, "C").0),
            ((0, 0), (expiry_queue == "C").into())
        );
    }
}

#[test]
fn a_clean_stop_a_backup_and_a_salvage_keep_them_with_their_due_times() {
    let mut site = Site::new("MQM=2M");
    let [kept, due] = [("B", false), ("A", true)].map(|(queue, persistent)| {
        let delays = scattered(200, 600_000, 60_000);
        site.run(async move |system| put_delayed(&system, queue, delays, (K, persistent)).await)
    });
    let file = site.run(async |System { qmgr, .. }| {
        let mut file = Vec::new();
        let sink = async |part: &[u8]| {
            file.extend_from_slice(part);
            Ok(())
        };
        back_up(&qmgr, sink).await.unwrap();
        file
    });
    site.stop_and_start();
    let copies = [1, 2].map(|seed| Rig::new(Random::new(seed)));
    let [restored, salvaged] = copies.each_ref().map(|rig| rig.simulator.clone());
    let old = site.rig.simulator.clone();
    for new in [&restored, &salvaged] {
        new.shift_wall_clock(old.wall_ms().cast_signed() - new.wall_ms().cast_signed());
    }
    let (first, rest) = file.as_chunks().0.split_first().unwrap();
    let mut restore = Restore::begin(BackupReader::new(first).unwrap(), restored, &[]).unwrap();
    rest.iter().for_each(|record| restore.push(record).unwrap());
    restore.finish().unwrap();
    let records = old.medium().records().last().map_or(0, |(record, _)| record + 1);
    let copy = Rig::new(Random::new(3));
    copy.simulator.replace_medium(old.medium().clone());
    offline::salvage(copy.simulator.clone(), records, salvaged, &[], &mut |_| {}).unwrap();

    site.run(async move |it| assert_in_turn(&receive(&it, "B", 200).await, &kept));
    for mut rig in copies {
        rig.restart(Outage::PowerCut);
        rig.ipl().unwrap();
        let arrivals = rig.perform("the copy", async |it| receive(&it, "A", 200).await).unwrap();
        assert_in_turn(&arrivals, &due);
    }
}

/// What the applications know.
#[derive(Default)]
struct Model {
    /// Of every message that may have been put.
    due: Vec<WallTime>,
    /// Persistent and confirmed, and never seen by a getter.
    owed: BTreeSet<u32>,
    /// Backed out, or got with a confirmation.
    gone: BTreeSet<u32>,
    /// Got in this life, with no confirmation yet.
    got: BTreeSet<u32>,
}

async fn produce(system: &System, model: &RefCell<Model>, mut random: Random) {
    let System { qmgr, ecbs, .. } = system;
    let handle = qmgr.open("A", OpenOptions::OUTPUT).unwrap();
    for _ in 0..12 {
        let (mut unit, is_unit, mut sent) = (Unit::default(), random.percent(40), Vec::new());
        for _ in 0..random.within(1..=12) {
            let delay_ms = [0, 20, 2000, random.within(1..=3000)][random.within(0..=3) as usize];
            let (due, persistent) =
                (ecbs.wall() + Duration::from_millis(delay_ms), random.percent(80));
            let length =
                if is_unit || random.percent(95) { random.skewed(8..=20_000) } else { 300_000 };
            let body = Body { id: model.borrow().due.len() as u32, length: length as usize };
            model.borrow_mut().due.push(due);
            let (how, bytes) = (due_at(due, persistent), body.bytes());
            let put = wait_for(|waker| match is_unit {
                true => qmgr.put_in(&mut unit, &handle, &how, qmgr::Body::Bytes(&bytes), waker),
                false => qmgr.put(&handle, &how, qmgr::Body::Bytes(&bytes), waker).map_ok(drop),
            });
            put.await.unwrap();
            sent.push((body.id, persistent));
        }
        if is_unit && random.percent(25) {
            model.borrow_mut().gone.extend(sent.iter().map(|it| it.0));
            continue;
        }
        let ticket = wait_for(|waker| qmgr.commit(&mut unit, waker)).await.unwrap();
        qmgr.wait_for_ticket(ticket).await.unwrap();
        {
            let Model { owed, got, gone, .. } = &mut *model.borrow_mut();
            sent.retain(|(id, persistent)| *persistent && !got.contains(id) && !gone.contains(id));
            owed.extend(sent.iter().map(|it| it.0));
        }
        ecbs.sleep_for(Duration::from_millis(random.skewed(0..=500))).await;
    }
}

/// Ends when nothing has come for longer than any delay.
async fn consume(System { qmgr, ecbs, .. }: &System, model: &RefCell<Model>) {
    let handle = qmgr.open("A", OpenOptions::INPUT).unwrap();
    while ecbs.within(Duration::from_secs(6), await_message(qmgr, &handle)).await.is_some() {
        while let Some((id, lease)) = get(qmgr, &handle).await {
            let model = &mut *model.borrow_mut();
            assert!(ecbs.wall() >= model.due[id as usize], "message {id} is early");
            assert!(!model.gone.contains(&id), "message {id} has come back");
            assert!(model.got.insert(id), "message {id} is doubled");
            qmgr.remove(lease);
            model.owed.remove(&id);
        }
        qmgr.wait_for_commits().await.unwrap();
        let Model { got, gone, .. } = &mut *model.borrow_mut();
        gone.append(got);
    }
}

#[test]
fn power_cuts_lose_none_double_none_and_bring_none_early() {
    let seeds = std::env::var("HIGHBAR_SEEDS").map_or(10, |seeds| seeds.parse().unwrap());
    let mut sorts = 0;
    for seed in 0..seeds {
        println!("seed {seed}");
        let (rig, mut random) = (Rig::new(Random::new(seed)), Random::new(seed));
        let sorted_pages = random.pick(&[1, 4, FULL_SIZE.sorted_pages]);
        rig.simulator.set_proportions(Some(Proportions { sorted_pages, ..FULL_SIZE }));
        let mut site = Site::on(rig, "MQM=2M MAXQ=16");
        site.command(&format!("ALTER QLOCAL(A) 64BIT({})", random.pick(&["YES", "YES", "NO"])));
        let model = Rc::new(RefCell::new(Model::default()));
        for is_last in [false, false, false, true] {
            if !is_last {
                let (writes, delay_ns) = (random.within(0..=150), random.skewed(0..=1_000_000));
                site.rig.simulator.plan_outage(Outage::PowerCut, writes, delay_ns);
            }
            let (own, has_getter, fork) = (model.clone(), random.percent(70), random.fork());
            _ = site.rig.perform("a life", async move |system| {
                let getter = async {
                    if has_getter || is_last {
                        consume(&system, &own).await;
                    }
                };
                join(produce(&system, &own, fork), getter).await;
            });
            sorts += site.qmgr.status().delays_sorted;
            site.rig.restart(Outage::PowerCut);
            let report = offline::verify(site.rig.simulator.clone(), &mut |_| {}).unwrap();
            assert!(report.is_whole(), "{:?}", report.findings);
            site.qmgr = site.rig.ipl().unwrap().qmgr;
            model.borrow_mut().got.clear();
        }
        assert_eq!((&model.borrow().owed, counts(&site, "A")), (&BTreeSet::new(), (0, 0)));
    }
    assert!(sorts > seeds, "only {sorts} sorts");
}
