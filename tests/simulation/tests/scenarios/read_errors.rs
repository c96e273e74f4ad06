//! A disk whose reads fail, for a while or for good.

use std::task::{Poll, Waker};

use highbar_kernel::admin::{self, Keyword, doctor};
use highbar_kernel::ecb::{Duration, wait_for};
use highbar_kernel::ipl::Exit;
use highbar_kernel::layout::page::Page;
use highbar_kernel::layout::{self, RecordId};
use highbar_kernel::qmgr::{GIVE_UP, Got, OpenOptions};
use highbar_kernel::snapshot::back_up;
use highbar_kernel::system::System;
use highbar_sim::{Outage, ReadErrors, SECOND_NS};
use highbar_simulation::Ending;

use crate::site::{K, Site, assert_exactly, drain, get};
use crate::watching;

/// With 3,000 swept messages on A.
fn with_backlog(attributes: &str) -> Site {
    let mut site = Site::new("MQM=8M");
    site.command(&format!("ALTER QLOCAL(A) {attributes}"));
    site.put("A", 0..3000, K);
    site.stop_and_start();
    site
}

fn fail_reads(site: &Site, seconds: u64) {
    let errors = ReadErrors { after_reads: 0, duration_ns: seconds * SECOND_NS, percent: 100 };
    site.rig.simulator.plan_read_errors(Some(errors));
}

fn records(site: &Site, is_wanted: impl Fn(&layout::Record) -> bool) -> Vec<u64> {
    let medium = site.rig.simulator.medium();
    medium.records().filter(|(_, contents)| is_wanted(contents)).map(|(record, _)| record).collect()
}

/// Takes messages until none has come for five seconds, though the queue is not called empty.
fn drain_until_held_up(site: &Site) -> Vec<u32> {
    site.run(async |System { qmgr, ecbs, .. }| {
        let (handle, mut ids) = (qmgr.open("A", OpenOptions::INPUT).unwrap(), Vec::new());
        while let Some(got) = ecbs.within(Duration::from_secs(5), get(&qmgr, &handle)).await {
            let (id, lease) = got.expect("the queue is not empty");
            ids.push(id);
            qmgr.remove(lease);
        }
        assert!(matches!(qmgr.get(&handle, Waker::noop()), Ok(Got::NotYet)));
        ids
    })
}

/// The doctor's findings and the health check's answer.
fn signs(site: &Site) -> (Vec<&'static str>, String) {
    let findings = site.run(async |system| doctor::examine(&system, u64::MAX).await);
    let health = watching::get(site, "/healthz");
    let health = format!("{} {}", &health[9..12], health.lines().last().unwrap());
    (findings.iter().map(|finding| finding.kind.keyword()).collect(), health)
}

#[test]
fn gets_wait_in_order_while_reads_fail_and_the_operator_is_told() {
    for kind in ["64BIT(YES)", "64BIT(NO)"] {
        let site = with_backlog(kind);
        watching::serve_http(&site);
        fail_reads(&site, 600);
        assert_eq!(drain_until_held_up(&site), [0_u32; 0]);
        assert_eq!(signs(&site), (vec!["UNREADABLE"], "503 UNREADABLE".into()));
        assert_eq!(site.qmgr.queue_status("A").unwrap().depth, 3000);

        assert_exactly(&site.drain("A"), 0..3000);
        let failures = site.rig.simulator.disk_counts().failures;
        assert!(failures < 3 * 600, "{failures} reads have failed in 600 s");
        assert_eq!(signs(&site), (vec![], "200 RUNNING".into()));
        assert_eq!(site.qmgr.status().io.damaged_records, 0);
    }
}

#[test]
fn a_sector_that_never_reads_holds_up_only_its_queue_and_costs_only_its_messages() {
    let site = with_backlog("64BIT(YES)");
    watching::serve_http(&site);
    let pages = records(&site, |it| {
        layout::header(it).id == RecordId::PAGE
            && Page(it).start().number <= 1000
            && 1000 < Page(it).end().number
    });
    site.rig.simulator.make_unreadable(pages[0]);
    let mut ids = drain_until_held_up(&site);
    assert!(site.has_said(&format!("record {} (messages of queue A) cannot be read", pages[0])));
    site.put("B", 0..20_000, K);
    assert_exactly(&site.drain("B"), 0..20_000);

    let unreadable = site.qmgr.queue_status("A").unwrap().unreadable_messages;
    assert!(site.run(async |system| admin::execute(&system, GIVE_UP).await).is_ok());
    ids.extend(site.drain("A"));
    let lost = Vec::from_iter((0..3000).filter(|id| !ids.contains(id)));
    assert!(ids.is_sorted() && lost.contains(&1000) && lost.len() <= 5, "{lost:?} are lost");
    assert_eq!(lost.len() as u64, unreadable);
    assert_eq!(signs(&site), (vec!["DAMAGED"], "503 DAMAGED".into()));
    site.command("CLEAR QLOCAL(A)");
    assert_eq!(signs(&site), (vec![], "200 RUNNING".into()));
}

#[test]
fn a_checkpoint_waits_for_its_reads_and_brings_back_no_message_that_was_got() {
    let mut site = with_backlog("64BIT(YES)");
    site.run(async |System { qmgr, .. }| {
        let handle = qmgr.open("A", OpenOptions::INPUT).unwrap();
        for _ in 0..500 {
            qmgr.remove(get(&qmgr, &handle).await.unwrap().1);
        }
        qmgr.wait_for_commits().await.unwrap();
    });
    // Replay has the removals, and no node in its cache.
    site.restart(Outage::PowerCut);
    fail_reads(&site, 40);
    site.checkpoint();
    assert!(site.has_said("checkpoints wait for it"));
    site.restart(Outage::PowerCut);
    assert_exactly(&site.drain("A"), 500..3000);
    site.run(async |System { qmgr, .. }| highbar_formats::audit(&qmgr).await).unwrap();
}

#[test]
fn an_ipl_that_cannot_read_a_qccr_stops_and_leaves_no_queue_out() {
    let mut site = with_backlog("64BIT(YES)");
    site.put("A", 3000..3010, K);
    site.rig.restart(Outage::Kill);
    let (simulator, whole) = (site.rig.simulator.clone(), site.rig.simulator.medium().clone());
    let qccrs = records(&site, |it| layout::header(it).id == RecordId::QCCR);
    qccrs.into_iter().for_each(|record| simulator.make_unreadable(record));
    let Err(Ending::Exited(Exit::Failed(cause))) = site.rig.ipl() else { panic!("it serves") };
    assert!(cause.contains("cannot be read. Start again once the disk is well"), "{cause}");

    simulator.replace_medium(whole);
    fail_reads(&site, 5);
    site.restart(Outage::Kill);
    assert_exactly(&site.drain("A"), 0..3010);
}

#[test]
fn a_backup_and_a_move_outlast_reads_that_fail() {
    let site = with_backlog("64BIT(YES)");
    fail_reads(&site, 5);
    let backup = async |it: System| back_up(&it.qmgr, async |_: &[u8]| Ok(())).await;
    assert_eq!(site.run(backup), Ok(3000));
    fail_reads(&site, 5);
    let before = site.rig.simulator.disk_counts().passing_read_errors;
    site.command("MOVE QLOCAL(A) TOQLOCAL(B)");
    assert!(site.rig.simulator.disk_counts().passing_read_errors > before);
    assert_exactly(&site.run(async |it| drain(&it.qmgr, "B").await), 0..3000);
}

#[test]
fn a_rejected_message_that_cannot_be_read_stays_and_holds_up_no_other_dead_letter() {
    let mut site = Site::new("MQM=8M");
    site.put("A", 0..1, 1000 * K);
    site.stop_and_start();
    let pages = records(&site, |it| {
        layout::header(it).id == RecordId::PAGE && Page(it).start().offset > 900_000
    });
    site.rig.simulator.make_unreadable(pages[0]);
    site.put("B", 1..2, K);
    site.run(async |System { qmgr, ecbs, .. }| {
        for name in ["A", "B"] {
            let handle = qmgr.open(name, OpenOptions::INPUT).unwrap();
            let unread = wait_for(|waker| match qmgr.get(&handle, waker).unwrap() {
                Got::Message(lease) => Poll::Ready(lease),
                _ => Poll::Pending,
            });
            qmgr.reject(unread.await, None);
        }
        ecbs.sleep_for(Duration::from_secs(5)).await;
    });
    let depth = |name| site.qmgr.queue_status(name).unwrap().depth;
    assert_eq!(["A", "B", "SYSTEM.DEAD.LETTER.QUEUE"].map(depth), [1, 0, 1]);
    assert!(site.has_said("a message stays on A, as the disk fails to read it"));
}
