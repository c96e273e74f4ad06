//! Many queues, of which few are awake at a time.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Poll;

use highbar_formats::audit;
use highbar_hal::Proportions;
use highbar_kernel::admin;
use highbar_kernel::ecb::{Duration, wait_for};
use highbar_kernel::layout::geometry::FULL_SIZE;
use highbar_kernel::qmgr::{self, Definition, Kind, OpenOptions, PutOptions, Qmgr};
use highbar_kernel::system::System;
use highbar_sim::{Outage, Random};
use highbar_simulation::{Body, Rig};

use crate::site::{Site, drain, get, options};

const QUEUES: u32 = 60;
const PRIORITIES: u32 = 4;
const AWAKE_LANES: usize = 32;
/// A call that is admitted just under the limit wakes its queue, and so may one after each round.
const AWAKE_LANES_MAX: u64 = AWAKE_LANES as u64 * 5 / 4 + 2 * PRIORITIES as u64;

fn name(queue: u32) -> String {
    format!("Q{queue:02}")
}

fn site() -> Site {
    let mut rig = Rig::new(Random::new(0));
    rig.simulator.set_proportions(Some(Proportions { awake_lanes: AWAKE_LANES, ..FULL_SIZE }));
    rig.configure("MQM=8M").unwrap();
    let site = Site { qmgr: rig.ipl().unwrap().qmgr, rig };
    site.run(async |System { qmgr, .. }| {
        for name in (0..QUEUES).map(name).chain(["A".into(), "B".into()]) {
            qmgr.define(Definition::new(Kind::LocalQueue, &name)).await.unwrap();
        }
    });
    site
}

async fn put_one(qmgr: &Qmgr, queue: &str, id: u32, options: PutOptions) {
    let (to, bytes) = (qmgr.open(queue, OpenOptions::OUTPUT).unwrap(), Body { id, length: 100 });
    let bytes = bytes.bytes();
    wait_for(|waker| qmgr.put(&to, &options, qmgr::Body::Bytes(&bytes), waker)).await.unwrap();
}

/// Goes round the queues once for each priority. Returns the most lanes that were awake.
fn fill(site: &Site, options: PutOptions) -> u64 {
    site.run(async move |System { qmgr, .. }| {
        let mut most = 0;
        for id in 0..QUEUES * PRIORITIES {
            let priority = Some((id / QUEUES) as u8);
            put_one(&qmgr, &name(id % QUEUES), id, PutOptions { priority, ..options }).await;
            most = qmgr.sleep_use().awake_lanes.max(most);
        }
        qmgr.wait_for_commits().await.unwrap();
        most
    })
}

fn drain_all(site: &Site) -> u64 {
    site.run(async |System { qmgr, .. }| {
        let mut most = 0;
        for queue in 0..QUEUES {
            let expected = (0..PRIORITIES).rev().map(|priority| priority * QUEUES + queue);
            assert_eq!(drain(&qmgr, &name(queue)).await, Vec::from_iter(expected));
            most = qmgr.sleep_use().awake_lanes.max(most);
        }
        most
    })
}

fn wait(site: &Site, seconds: u64) {
    site.run(async move |System { ecbs, .. }| ecbs.sleep_for(Duration::from_secs(seconds)).await);
}

fn check_books(site: &Site) {
    site.run(async |System { qmgr, .. }| audit(&qmgr).await).unwrap();
}

#[test]
fn few_lanes_are_awake_while_many_queues_are_filled_restarted_and_drained() {
    for persistent in [true, false] {
        let mut site = site();
        let most = fill(&site, options(persistent));
        assert!((AWAKE_LANES as u64 / 2..=AWAKE_LANES_MAX).contains(&most), "{most}");
        check_books(&site);
        if persistent {
            site.restart(Outage::PowerCut);
        } else {
            site.stop_and_start();
        }
        assert!(site.qmgr.sleep_use().awake_lanes <= AWAKE_LANES_MAX);
        assert_eq!(site.qmgr.total_depth(), u64::from(QUEUES * PRIORITIES));
        let most = drain_all(&site);
        assert!(most <= AWAKE_LANES_MAX, "{most}");
        check_books(&site);
    }
}

#[test]
fn displays_show_a_sleeping_queue_as_it_was_and_neither_wake_nor_read_it() {
    let site = site();
    fill(&site, options(true));
    wait(&site, 30);
    let (before, reads) = (site.qmgr.sleep_use(), site.qmgr.status().io.records_read);
    assert!(before.sleeping_queues >= u64::from(QUEUES) - 4, "{before:?}");
    for command in ["DISPLAY QLOCAL(*) ALL", "DISPLAY QSTATUS(*) ALL", "DISPLAY DOCTOR"] {
        site.command(command);
    }
    assert_eq!((site.qmgr.sleep_use(), site.qmgr.status().io.records_read), (before, reads));
    let command = "DISPLAY QSTATUS(Q00) CURDEPTH PMSGS PBYTES SWPMSGS MSGAGE";
    let reply = site.run(async move |system| admin::execute(&system, command).await);
    let shown = ["CURDEPTH", "PMSGS", "PBYTES", "SWPMSGS", "MSGAGE"]
        .map(|keyword| reply.objects[0].get(keyword).unwrap().to_string());
    assert_eq!(shown, ["4", "4", "400", "4", "30"]);
    assert_eq!(site.qmgr.samples_after(0).last().unwrap().depth, 240);
}

#[test]
fn messages_expire_and_fall_due_on_queues_that_sleep() {
    for restarts in [false, true] {
        let mut site = site();
        let time_to_live = Some(Duration::from_secs(60));
        fill(&site, PutOptions { time_to_live, ..options(true) });
        let due = site.run(async |system| Some(system.ecbs.wall() + Duration::from_secs(90)));
        fill(&site, PutOptions { due, ..options(true) });
        if restarts {
            site.stop_and_start();
        }
        wait(&site, 40);
        assert!(site.qmgr.sleep_use().awake_lanes <= AWAKE_LANES as u64 / 2);
        assert_eq!(site.qmgr.total_depth(), u64::from(QUEUES * PRIORITIES));
        wait(&site, 30);
        assert_eq!(site.qmgr.total_depth(), 0);
        wait(&site, 30);
        drain_all(&site);
    }
}

#[test]
fn a_waiting_getter_and_a_backout_count_outlast_sleep() {
    let site = site();
    site.run(async |System { qmgr, ecbs, .. }| {
        let from = qmgr.open("A", OpenOptions::INPUT).unwrap();
        put_one(&qmgr, "A", 1, options(false)).await;
        qmgr.wait_for_commits().await.unwrap();
        qmgr.back_out(get(&qmgr, &from).await.unwrap().1);
        let (idle, is_woken) =
            (qmgr.open("B", OpenOptions::INPUT).unwrap(), Rc::new(Cell::new(false)));
        let (own, flag) = (qmgr.clone(), is_woken.clone());
        let getter = async move {
            wait_for(|waker| match own.get(&idle, waker).unwrap() {
                qmgr::Got::Message(_) => Poll::Ready(()),
                _ => Poll::Pending,
            })
            .await;
            flag.set(true);
        };
        ecbs.create(highbar_kernel::ecb::Class::Client, "getter", getter).unwrap();
        ecbs.sleep_for(Duration::from_secs(2)).await;
        for id in 0..QUEUES * PRIORITIES {
            put_one(&qmgr, &name(id % QUEUES), id, options(false)).await;
        }
        qmgr.wait_for_commits().await.unwrap();
        assert_eq!(qmgr.queue_status("A").unwrap().mqm_entries, 0, "it has been put to sleep");
        assert_eq!(get(&qmgr, &from).await.unwrap().1.backout_count(), 1);
        put_one(&qmgr, "B", 2, options(true)).await;
        ecbs.sleep_for(Duration::from_millis(500)).await;
        assert!(is_woken.get());
    });
}

#[test]
fn a_trigger_monitor_hears_of_every_sleeping_queue_that_has_messages() {
    let site = site();
    site.command("DEFINE PROCESS(P) APPLICID('serve')");
    for queue in 0..QUEUES {
        site.command(&format!("ALTER QLOCAL({}) TRIGGER INITQ(A) PROCESS(P)", name(queue)));
    }
    fill(&site, options(true));
    wait(&site, 15);
    site.run(async |System { qmgr, ecbs, .. }| {
        let _monitor = qmgr.open("A", OpenOptions::INPUT).unwrap();
        ecbs.sleep_for(Duration::from_secs(2)).await;
        assert_eq!(qmgr.queue_status("A").unwrap().depth, u64::from(QUEUES));
    });
}

#[test]
fn a_message_that_is_leased_stays_so_while_its_queue_sleeps() {
    let site = site();
    fill(&site, options(true));
    site.run(async |System { qmgr, ecbs, .. }| {
        let mut held = Vec::new();
        for round in 1..=2 {
            for queue in 0..QUEUES {
                let from = qmgr.open(&name(queue), OpenOptions::INPUT).unwrap();
                let (id, lease) = get(&qmgr, &from).await.unwrap();
                assert_eq!(id, (PRIORITIES - round) * QUEUES + queue);
                held.push(lease);
            }
            ecbs.sleep_for(Duration::from_secs(2)).await;
            assert!(qmgr.sleep_use().awake_lanes <= AWAKE_LANES_MAX);
        }
        drop(held);
        assert!(qmgr.sleep_use().awake_lanes <= AWAKE_LANES_MAX, "all came back in one turn");
    });
    drain_all(&site);
}

#[test]
fn queues_that_cannot_sleep_hold_up_no_other() {
    let site = site();
    for queue in 0..QUEUES {
        site.command(&format!("ALTER QLOCAL({}) 64BIT(NO)", name(queue)));
    }
    fill(&site, options(false));
    assert!(site.qmgr.sleep_use().awake_lanes >= u64::from(QUEUES * PRIORITIES));
    wait(&site, 6);
    let checkpoints = site.qmgr.status().checkpoints.completed;
    site.put("A", 0..100, 100);
    assert_eq!(site.qmgr.status().checkpoints.completed, checkpoints);
    drain_all(&site);
}

#[test]
fn one_connections_idle_consumers_let_their_queues_sleep_and_the_last_gets_its_message() {
    let site = site();
    fill(&site, options(true));
    drain_all(&site);
    site.run(async |System { qmgr, ecbs, .. }| {
        let open = |queue| qmgr.open(&name(queue), OpenOptions::INPUT).unwrap();
        let consumers = Vec::from_iter((0..QUEUES).map(open));
        let turn = |waker: &_| {
            let has_one = |it: &_| matches!(qmgr.get(it, waker).unwrap(), qmgr::Got::Message(_));
            consumers.iter().position(has_one).map_or(Poll::Pending, Poll::Ready)
        };
        let serve = async |seconds| {
            for _ in 0..seconds {
                assert_eq!(ecbs.within(Duration::from_secs(1), wait_for(turn)).await, None);
            }
            qmgr.sleep_use()
        };
        let settled = serve(25).await;
        assert!(settled.sleeping_queues >= u64::from(QUEUES), "{settled:?}");
        assert_eq!(serve(15).await, settled);
        put_one(&qmgr, &name(QUEUES - 1), 0, options(true)).await;
        assert_eq!(wait_for(turn).await, QUEUES as usize - 1);
    });
}

#[test]
fn nonpersistent_messages_are_dropped_from_sleeping_queues_and_their_records_come_back() {
    let site = site();
    fill(&site, options(false));
    site.run(async |System { qmgr, .. }| qmgr.drop_nonpersistent());
    assert!(site.qmgr.sleep_use().awake_lanes <= AWAKE_LANES_MAX);
    assert_eq!(site.qmgr.total_depth(), 0);
    wait(&site, 30);
    let audit = site.run(async |System { qmgr, .. }| audit(&qmgr).await).unwrap();
    assert_eq!(audit.short_term_records, 0);
}

#[test]
fn a_backlog_expires_though_its_queue_is_made_to_sleep_during_every_read() {
    let rig = Rig::new(Random::new(0));
    let proportions = Proportions { awake_lanes: 2, node_entries: 3, ..FULL_SIZE };
    rig.simulator.set_proportions(Some(proportions));
    let site = Site::on(rig, "MQM=2M");
    site.run(async |System { qmgr, .. }| {
        for id in 0..40 {
            let (priority, time_to_live) = (Some(id as u8 % 4), Some(Duration::from_secs(60)));
            put_one(&qmgr, "A", id, PutOptions { priority, time_to_live, ..options(true) }).await;
            qmgr.wait_for_commits().await.unwrap();
            qmgr.checkpoint().await.unwrap();
        }
    });
    wait(&site, 90);
    assert_eq!(site.qmgr.queue_status("A").unwrap().counts.expired_messages, 40);
}
