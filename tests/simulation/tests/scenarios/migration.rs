//! The first IPL of volumes that release 0.1.0 wrote, with a power cut at each of its writes.

use std::process::Command;
use std::rc::Rc;

use highbar_hal::Disk;
use highbar_kernel::ctka::Setting;
use highbar_kernel::ecb::{Ecbs, wait_for};
use highbar_kernel::layout::{RECORD_BYTES, RecordId, header};
use highbar_kernel::offline;
use highbar_kernel::qmgr::migration::private_definitions;
use highbar_kernel::qmgr::{Body, Definition, Kind, OpenOptions, Qmgr, Reason, TableKind};
use highbar_kernel::security::rules::Change;
use highbar_kernel::system::System;
use highbar_sim::{Medium, Outage, Random};
use highbar_simulation::{Ending, Rig};

use crate::site::{K, put_all};
use crate::table::fill;

const RELEASE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../formats/golden/release-0.1.0.tar.gz");

fn released(part: &str) -> Medium {
    let file = format!("{part}/data/volume");
    let bytes = Command::new("tar").args(["-xzOf", RELEASE, &file]).output().unwrap().stdout;
    let rig = Rig::new(Random::new(0));
    assert_eq!(rig.simulator.provision(bytes.len() as u64 / 4096), 1536);
    let mut medium = rig.simulator.medium().clone();
    let records = (0..).zip(bytes.as_chunks::<RECORD_BYTES>().0);
    for (record, bytes) in records.filter(|(_, bytes)| **bytes != [0; _]) {
        medium.revert(record, Rc::new(*bytes));
    }
    medium
}

fn mount(medium: &Medium, seed: u64) -> Rig {
    let rig = Rig::new(Random::new(seed));
    rig.simulator.replace_medium(medium.clone());
    rig
}

/// By a bare queue manager, which leaves the old stores as they are.
fn changed(medium: &Medium, change: impl AsyncFnOnce(&Qmgr) + 'static) -> Medium {
    let rig = mount(medium, u64::MAX);
    let ecbs = Ecbs::new(rig.simulator.clone());
    ecbs.clone().run("the change", async move {
        let qmgr = Qmgr::start(&ecbs).await.unwrap();
        change(&qmgr).await;
        qmgr.checkpoint().await.unwrap();
    });
    rig.simulator.medium().clone()
}

/// With no room for a message or an object.
fn full(medium: &Medium) -> Medium {
    changed(medium, async |qmgr| {
        let queue = |number| Definition::new(Kind::LocalQueue, &format!("FILL.{number}"));
        qmgr.alter_ctka(&[Setting::Maxq(64)]).await.unwrap();
        for number in 0.. {
            if qmgr.define(queue(number)).await == Err(Reason::TooManyObjects) {
                break;
            }
        }
        fill(qmgr, "FILL.0").await;
    })
}

#[derive(Debug, PartialEq)]
struct Contents {
    is_closed: bool,
    users: Vec<String>,
    records: Vec<(TableKind, Vec<u8>, Vec<u8>)>,
    /// The private ones too, and the queue manager.
    objects: Vec<(Definition, u64)>,
}

impl Contents {
    fn of(System { qmgr, security, .. }: &System) -> Self {
        let mut records = Vec::new();
        for kind in TableKind::ALL {
            records
                .extend(qmgr.table().iter(kind).map(|(key, it)| (kind, key.to_vec(), it.to_vec())));
        }
        // The start makes the dead-letter queue, whose time of creation varies.
        let own = qmgr.definition(Kind::QueueManager, "");
        let mut queues = qmgr.names(Kind::LocalQueue);
        queues.retain(|name| name != "SYSTEM.DEAD.LETTER.QUEUE");
        let queues = queues.iter().filter_map(|name| qmgr.definition(Kind::LocalQueue, name));
        let objects = queues.chain(private_definitions(qmgr)).chain(own);
        let depth = |name: &str| qmgr.queue_status(name).map_or(0, |queue| queue.depth);
        Self {
            is_closed: security.is_damaged(),
            users: security.rules().users.keys().cloned().collect(),
            records,
            objects: objects.map(|it| (it.clone(), depth(&it.name))).collect(),
        }
    }

    fn count(&self, kind: TableKind) -> usize {
        self.records.iter().filter(|record| record.0 == kind).count()
    }

    /// One private queue is left, and it holds the records and nothing else.
    fn assert_no_old_store(&self) {
        let private = self.objects.iter().filter(|(it, _)| it.name.starts_with("SYSTEM.PRIVATE."));
        let private = Vec::from_iter(private.map(|(it, depth)| (it.attributes.len(), *depth)));
        assert_eq!(private, [(1, self.records.len() as u64)]);
    }
}

fn start(rig: &mut Rig) -> Result<Contents, Ending> {
    let system = rig.ipl()?;
    rig.perform("a checkpoint", async |System { qmgr, .. }| qmgr.checkpoint().await)?.unwrap();
    Ok(Contents::of(&system))
}

/// Returns what the volume then holds, wherever the power was cut.
fn migrate_with_a_cut_at_each_write(medium: &Medium) -> Contents {
    let expected = start(&mut mount(medium, 0)).unwrap();
    expected.assert_no_old_store();
    let mut torn = 0;
    for write in 0.. {
        for attempt in 0..3 {
            let mut rig = mount(medium, 1 + write * 3 + attempt);
            rig.simulator.plan_outage(Outage::PowerCut, write, attempt * 400_000);
            if start(&mut rig).is_ok() && attempt == 0 {
                assert!(write > 10 && torn > 0, "{write} writes, {torn} records torn");
                return expected;
            }
            // The power may fail again while the first is being made good.
            rig.restart(Outage::PowerCut);
            rig.simulator.plan_outage(Outage::PowerCut, (write * 7 + attempt) % 16, 0);
            _ = start(&mut rig);
            rig.restart(Outage::PowerCut);
            assert_eq!(start(&mut rig).unwrap(), expected, "write {write}, attempt {attempt}");
            rig.restart(Outage::PowerCut);
            let report = offline::verify(rig.simulator.clone(), &mut |_| {}).unwrap();
            assert!(
                report.is_whole() || expected.is_closed,
                "write {write}: {:?}",
                report.findings
            );
            torn += rig.simulator.disk_counts().records_torn;
        }
    }
    unreachable!()
}

#[test]
fn users_rules_and_series_survive_a_power_cut_at_each_write() {
    let killed = released("killed");
    for medium in [&killed, &released("stopped"), &full(&killed)] {
        let found = migrate_with_a_cut_at_each_write(medium);
        assert_eq!(found.users, ["admin", "banned", "certified", "orders"]);
        assert_eq!(TableKind::ALL.map(|kind| found.count(kind)), [4, 3, 4, 5, 0, 2]);
    }
}

#[test]
fn both_ends_of_a_channel_in_doubt_survive_a_power_cut_at_each_write() {
    for (part, kind) in [("sender", TableKind::Ledger), ("receiver", TableKind::Series)] {
        for medium in [released(part), full(&released(part))] {
            assert_eq!(migrate_with_a_cut_at_each_write(&medium).count(kind), 1);
        }
    }
}

#[test]
fn rules_that_were_lost_stay_lost() {
    let mut medium = released("stopped");
    let has_user = |page: &[u8]| page.array_windows().any(|it| it == b"\"banned\"");
    let pages =
        medium.records().filter(|(_, it)| header(it).id == RecordId::PAGE && has_user(&it[..]));
    for (record, mut page) in Vec::from_iter(pages.map(|(record, page)| (record, **page))) {
        page[100] ^= 1;
        medium.revert(record, Rc::new(page));
    }
    let found = migrate_with_a_cut_at_each_write(&medium);
    assert!(found.is_closed && found.users.is_empty());
}

#[test]
fn a_backlog_is_not_read() {
    let [shallow, deep] = [10, 600].map(|depth| {
        let medium = changed(&released("stopped"), async move |qmgr| {
            put_all(qmgr, "BACKLOG", 0..depth, 4 * K, true).await.unwrap();
        });
        let mut rig = mount(&medium, 0);
        let system = rig.ipl().unwrap();
        Contents::of(&system).assert_no_old_store();
        system.qmgr.status().io.records_read
    });
    // The backlog has 600 pages. Replay reads ahead by an amount that depends on where the log ends.
    assert!(deep < shallow + 60, "{shallow} and {deep}");
}

#[test]
fn rules_that_a_full_volume_cannot_hold_twice_stay_in_force_until_there_is_room() {
    let medium = full(&changed(&released("stopped"), async |qmgr| {
        let options = OpenOptions::OUTPUT | OpenOptions::PRIVATE;
        let journal = qmgr.open("SYSTEM.PRIVATE.SECURITY", options).unwrap();
        for number in 0..10 {
            let user =
                format!(r#"{{"description":"{}","groups":[],"hash":null}}"#, ".".repeat(80 * K));
            let (generation, is_base) = (1000 + number, number == 0);
            let entry = format!(
                r#"{{"generation":{generation},"is_base":{is_base},"changes":[{{"User":["u{number}",{user}]}}]}}"#
            );
            let body = || Body::Bytes(entry.as_bytes());
            let options = crate::site::options(true);
            wait_for(|waker| qmgr.put(&journal, &options, body(), waker)).await.unwrap();
        }
    }));
    let mut rig = mount(&medium, 0);
    let found = start(&mut rig).unwrap();
    assert_eq!((found.users.len(), found.count(TableKind::User)), (10, 0));
    let deleted = rig.perform("the commands", async |System { qmgr, security, .. }| {
        let turn = qmgr.admin_turn().await;
        let delete = || security.change(&turn, vec![Change::User("u0".into(), None)]);
        assert_eq!(delete().await, Err(Reason::StorageMediumFull));
        qmgr.clear("FILL.0").await.unwrap();
        delete().await
    });
    assert_eq!(deleted, Ok(Ok(())));
    rig.restart(Outage::PowerCut);
    let found = start(&mut rig).unwrap();
    found.assert_no_old_store();
    assert_eq!((found.users.len(), found.count(TableKind::User)), (9, 9));
}

#[test]
fn the_most_series_at_their_longest_move_on_a_full_volume() {
    const COUNT: u64 = 4094;
    let medium = full(&changed(&released("stopped"), async |qmgr| {
        let options = OpenOptions::OUTPUT | OpenOptions::PRIVATE;
        let series = qmgr.open("SYSTEM.PRIVATE.DUPLICATES", options).unwrap();
        for serial in 1000..1000 + COUNT {
            let numbers = [serial, 0].into_iter().chain(1..=64).flat_map(u64::to_be_bytes);
            let name = format!("ORDERS.{serial} orders").into_bytes();
            let record = Vec::from_iter([1, 32].into_iter().chain(numbers).chain(name));
            let options = crate::site::options(true);
            wait_for(|waker| qmgr.put(&series, &options, Body::Bytes(&record), waker))
                .await
                .unwrap();
        }
    }));
    let found = start(&mut mount(&medium, 0)).unwrap();
    found.assert_no_old_store();
    assert_eq!((found.count(TableKind::Series), found.users.len()), (COUNT as usize + 2, 4));
}

#[test]
fn a_released_volume_takes_more_objects_than_it_was_formatted_for() {
    let names = || (0..300).map(|number| format!("MORE.{number}"));
    let medium = changed(&released("killed"), async move |qmgr| {
        for name in names() {
            qmgr.define(Definition::new(Kind::LocalQueue, &name)).await.unwrap();
        }
    });
    let mut rig = mount(&medium, 0);
    assert_eq!(offline::verify(rig.simulator.clone(), &mut |_| {}).unwrap().findings, []);
    let qmgr = rig.ipl().unwrap().qmgr;
    assert!(qmgr.ctka().fixed_qccrs == 64 && names().all(|name| qmgr.has_queue(&name)));
}
