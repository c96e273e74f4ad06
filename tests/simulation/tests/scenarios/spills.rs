//! Open units of work and half-arrived messages that do not fit in memory.

use std::ops::Range;
use std::task::Waker;

use highbar_kernel::admin::{Keyword, doctor};
use highbar_kernel::ecb::{Class, Duration, join, wait_for};
use highbar_kernel::layout::{self, RecordId};
use highbar_kernel::qmgr::{self, Got, OpenOptions, Qmgr, Reason, Staged, UNIT_ITEMS_MAX, Unit};
use highbar_kernel::system::System;
use highbar_sim::{ReadErrors, SECOND_NS};
use highbar_simulation::Body;

use crate::site::{K, Site, assert_exactly, drain, options, put_all};

const SMALL: &str = "MQM=2M LOG=4M VOLUME=24M";
/// Ten make nearly the largest unit.
const LENGTH: usize = 48 * K;

async fn stage(qmgr: &Qmgr, bytes: &[u8]) -> Result<Staged, Reason> {
    let mut staged = Staged::default();
    for part in bytes.chunks(20_000) {
        wait_for(|waker| qmgr.stage(&mut staged, part, waker)).await?;
    }
    Ok(staged)
}

/// Every other message comes in parts.
async fn add(qmgr: &Qmgr, unit: &mut Unit, body: Body) -> Result<(), Reason> {
    let (to, bytes) = (qmgr.open("A", OpenOptions::OUTPUT)?, body.bytes());
    let mut staged = None;
    if body.id % 2 == 1 {
        staged = Some(stage(qmgr, &bytes).await?);
    }
    wait_for(|waker| {
        let body = staged.as_mut().map_or(qmgr::Body::Bytes(&bytes), qmgr::Body::Staged);
        qmgr.put_in(unit, &to, &options(true), body, waker)
    })
    .await
}

async fn open_unit(qmgr: &Qmgr, ids: Range<u32>) -> Result<Unit, Reason> {
    let mut unit = Unit::default();
    for id in ids {
        add(qmgr, &mut unit, Body { id, length: LENGTH }).await?;
    }
    Ok(unit)
}

async fn open_units(qmgr: &Qmgr, count: u32) -> Vec<Unit> {
    let mut units = Vec::new();
    for index in 0..count {
        units.push(open_unit(qmgr, index * 10..index * 10 + 10).await.unwrap());
    }
    units
}

async fn commit(qmgr: &Qmgr, mut unit: Unit) -> Result<(), Reason> {
    qmgr.wait_for_ticket(wait_for(|waker| qmgr.commit(&mut unit, waker)).await?).await
}

async fn findings(system: &System) -> Vec<&'static str> {
    doctor::examine(system, u64::MAX).await.iter().map(|it| it.kind.keyword()).collect()
}

fn assert_nothing_is_left(site: &Site) {
    (0..3).for_each(|_| site.checkpoint());
    site.run(async |System { qmgr, .. }| highbar_formats::audit(&qmgr).await).unwrap();
    assert_eq!(site.qmgr.status().pool_records_in_use, 0);
    assert_eq!(site.qmgr.staging_use(), Default::default());
}

#[test]
fn units_that_fill_the_volume_hold_nobody_up_and_all_commit() {
    let site = Site::new(SMALL);
    let count = site.run(async |System { qmgr, .. }| {
        let mut units = open_units(&qmgr, 20).await;
        put_all(&qmgr, "B", 0..4, 480 * K, true).await.unwrap();
        assert_exactly(&drain(&qmgr, "B").await, 0..4);
        let refusal = loop {
            let first = units.len() as u32 * 10;
            match open_unit(&qmgr, first..first + 10).await {
                Ok(unit) => units.push(unit),
                Err(reason) => break reason,
            }
        };
        assert_eq!(refusal, Reason::StorageMediumFull);
        let count = units.len() as u32;
        for unit in units {
            commit(&qmgr, unit).await.unwrap();
        }
        count
    });
    assert!(count >= 25, "only {count} fit, as though each needed its room twice");
    assert_exactly(&site.drain("A"), 0..count * 10);
    assert_nothing_is_left(&site);
}

#[test]
fn half_arrived_messages_are_on_the_books_and_a_stop_leaks_none() {
    let mut site = Site::new(SMALL);
    let audit = site.run(async |System { qmgr, ecbs, .. }| {
        put_all(&qmgr, "B", 0..3, K, false).await.unwrap();
        let mut halves = Vec::new();
        for length in [400 * K; 6].into_iter().chain([100; 600]) {
            halves.push(stage(&qmgr, &vec![1; length]).await.unwrap());
        }
        let audit = highbar_formats::audit(&qmgr).await.unwrap();
        assert_eq!(audit.short_term_records, qmgr.staging_use().pool_records);
        let stall = async move {
            while let Ok(half) = stage(&qmgr, &[2; 30_000]).await {
                halves.push(half);
            }
            std::future::pending::<()>().await;
        };
        ecbs.create(Class::Background, "staller", stall).unwrap();
        audit
    });
    assert!(audit.short_term_records > 900, "{audit:?}");
    site.stop_and_start();
    assert_exactly(&site.drain("B"), 0..3);
    assert_nothing_is_left(&site);
}

#[test]
fn a_spill_that_cannot_be_read_back_fails_only_its_own_commit() {
    for is_unreadable in [false, true] {
        let site = Site::new(SMALL);
        let simulator = site.rig.simulator.clone();
        site.run(async move |system| {
            let qmgr = &system.qmgr;
            let mut units = open_units(qmgr, 6).await;
            qmgr.store().volume.flush().await.unwrap();
            let marker = Body { id: 0, length: LENGTH }.marker();
            let holds_it = |it: &layout::Record| {
                layout::header(it).id == RecordId::SPILL
                    && it.array_windows().any(|it| *it == marker)
            };
            let record = simulator.medium().records().find(|(_, it)| holds_it(it)).unwrap().0;
            match is_unreadable {
                true => simulator.make_unreadable(record),
                false => simulator.flip_bit(record, 9000),
            }
            assert_eq!(commit(qmgr, units.remove(0)).await, Err(Reason::SpillLost));
            for unit in units {
                commit(qmgr, unit).await.unwrap();
            }
        });
        assert!(site.has_said("HBAR0450W"));
        assert_exactly(&site.drain("A"), 10..60);
        assert_nothing_is_left(&site);
    }
}

#[test]
fn a_commit_outlasts_failing_reads_which_the_doctor_names_and_one_that_is_given_up() {
    let site = Site::new(SMALL);
    let simulator = site.rig.simulator.clone();
    site.run(async move |system| {
        let (qmgr, mut units) = (&system.qmgr, open_units(&system.qmgr, 6).await);
        let errors = ReadErrors { after_reads: 0, duration_ns: 8 * SECOND_NS, percent: 100 };
        simulator.plan_read_errors(Some(errors));
        let examine = async {
            system.ecbs.sleep_for(Duration::from_secs(6)).await;
            findings(&system).await
        };
        assert_eq!(join(commit(qmgr, units.remove(0)), examine).await, (Ok(()), vec!["SPILL"]));

        let mut stuck = units.remove(1);
        assert!(qmgr.commit(&mut stuck, Waker::noop()).is_pending());
        for unit in [units.remove(0), stuck] {
            commit(qmgr, unit).await.unwrap();
        }
        assert_eq!(findings(&system).await, [""; 0]);
    });
    assert_exactly(&site.drain("A"), 0..30);
    assert_nothing_is_left(&site);
}

#[test]
fn gets_in_open_units_have_an_overall_limit_that_spares_a_modest_unit() {
    let site = Site::new(SMALL);
    site.run(async |system| {
        let qmgr = &system.qmgr;
        put_all(qmgr, "A", 0..20, 100, true).await.unwrap();
        let from = qmgr.open("A", OpenOptions::INPUT).unwrap();
        let get = |unit: &mut Unit| match qmgr.get(&from, Waker::noop()) {
            Ok(Got::Message(lease)) => unit.add_get(lease),
            _ => panic!("there is a message"),
        };
        let (mut greedy, mut modest) = (Unit::default(), Unit::default());
        (1..UNIT_ITEMS_MAX).for_each(|_| greedy.count_item(qmgr));
        get(&mut greedy).unwrap();
        (0..8).for_each(|_| get(&mut modest).unwrap());
        assert_eq!(get(&mut modest), Err(Reason::TooMuchUncommitted));
        assert_eq!(findings(&system).await, ["LIMIT"]);
        commit(qmgr, greedy).await.unwrap();
        get(&mut modest).unwrap();
        commit(qmgr, modest).await.unwrap();
    });
    assert_exactly(&site.drain("A"), 10..20);
    assert_nothing_is_left(&site);
}

#[test]
fn a_half_arrived_message_leaves_the_room_that_delayed_messages_need() {
    let site = Site::new("MQM=2M LOG=4M VOLUME=16M MAXQ=16");
    site.run(async |System { qmgr, ecbs, .. }| {
        let to = qmgr.open("A", OpenOptions::OUTPUT).unwrap();
        let due = Some(ecbs.wall() + Duration::from_secs(60));
        let (later, mut count) = (qmgr::PutOptions { due, ..options(true) }, 0);
        loop {
            let bytes = Body { id: count, length: 300 * K }.bytes();
            match wait_for(|waker| qmgr.put(&to, &later, qmgr::Body::Bytes(&bytes), waker)).await {
                Ok(_) => count += 1,
                Err(reason) => break assert_eq!(reason, Reason::StorageMediumFull),
            }
        }
        let mut halves = Vec::new();
        while let Ok(half) = stage(&qmgr, &[1; 20_000]).await {
            halves.push(half);
        }
        ecbs.sleep_for(Duration::from_secs(60)).await;
        let mut got = Vec::new();
        for _ in 0..count {
            ecbs.sleep_for(Duration::from_secs(10)).await;
            got.extend(drain(&qmgr, "A").await);
        }
        assert!(count > 10);
        assert_exactly(&got, 0..count);
    });
}
