//! Power cuts and flipped bits.

use std::cell::Cell;
use std::rc::Rc;

use highbar_formats::Image;
use highbar_kernel::ecb::wait_for;
use highbar_kernel::ipl::Exit;
use highbar_kernel::layout::index::IndexNode;
use highbar_kernel::layout::{self, RecordId};
use highbar_kernel::offline;
use highbar_kernel::qmgr::{
    self, Definition, Kind, OpenOptions, Qmgr, Reason, Unit, Value, attribute,
};
use highbar_kernel::system::System;
use highbar_sim::{Contents, Outage, Random};
use highbar_simulation::{Body, Ending, Rig};

use crate::site::{K, Site, assert_exactly, get, options, put_all};

const MOVED_PER_UNIT: u32 = 3;
const LENGTH: usize = 3 * K;

/// Puts on A and moves to B in units of work, and counts what is confirmed of each.
async fn put_and_move(qmgr: &Qmgr, confirmed: &Cell<(u32, u32)>) -> Result<(), Reason> {
    let (a, b) = (qmgr.open("A", OpenOptions::INPUT)?, qmgr.open("B", OpenOptions::OUTPUT)?);
    for round in 0..12 {
        put_all(qmgr, "A", round * 5..round * 5 + 5, LENGTH, true).await?;
        confirmed.update(|(put, moved)| (put + 5, moved));
        let mut unit = Unit::default();
        for _ in 0..MOVED_PER_UNIT {
            let (id, lease) = get(qmgr, &a).await.unwrap();
            unit.add_get(lease)?;
            let bytes = Body { id, length: LENGTH }.bytes();
            let body = || qmgr::Body::Bytes(&bytes);
            wait_for(|waker| qmgr.put_in(&mut unit, &b, &options(true), body(), waker)).await?;
        }
        qmgr.wait_for_ticket(wait_for(|waker| qmgr.commit(&mut unit, waker)).await?).await?;
        confirmed.update(|(put, moved)| (put, moved + MOVED_PER_UNIT));
        if round % 4 == 2 {
            qmgr.checkpoint().await?;
        }
    }
    Ok(())
}

#[test]
fn with_default_settings_a_power_cut_at_any_write_loses_nothing_confirmed() {
    for write in 0.. {
        for attempt in 0..3 {
            let mut site = Site::seeded(write * 3 + attempt, "");
            site.rig.simulator.plan_outage(Outage::PowerCut, write, attempt * 200_000);
            let confirmed = Rc::new(Cell::new((0, 0)));
            let report = confirmed.clone();
            let work = async move |system: System| put_and_move(&system.qmgr, &report).await;
            if site.rig.perform("the work", work) != Err(Ending::Down) && attempt == 0 {
                assert_eq!(confirmed.get(), (60, 36));
                return assert!(write > 50);
            }
            site.restart(Outage::PowerCut);
            let ((put, moved), a, b) = (confirmed.get(), site.drain("A"), site.drain("B"));
            let (on_b, in_all) = (b.len() as u32, (a.len() + b.len()) as u32);
            assert!(in_all >= put && on_b >= moved && on_b % MOVED_PER_UNIT == 0, "write {write}");
            assert_exactly(&[b, a].concat(), 0..in_all);
        }
    }
}

/// Backs every message of A out until BOTHRESH has sent it to B.
async fn poison_all(qmgr: &Qmgr) -> Result<(), Reason> {
    let a = qmgr.open("A", OpenOptions::INPUT)?;
    while let Some((id, lease)) = get(qmgr, &a).await {
        qmgr.back_out(lease);
        if id % 7 == 0 {
            qmgr.checkpoint().await?;
        }
    }
    while qmgr.queue_status("A").is_some_and(|a| a.depth > 0) {
        qmgr.checkpoint().await?;
    }
    Ok(())
}

#[test]
fn a_power_cut_at_any_write_leaves_a_poison_message_on_exactly_one_queue() {
    let a = |threshold, is_64_bit| {
        Definition::new(Kind::LocalQueue, "A")
            .with(attribute::BIT64, Value::Number(is_64_bit))
            .with(attribute::BOTHRESH, Value::Number(threshold))
            .with(attribute::BOQNAME, Value::Text("B".into()))
    };
    for write in 0.. {
        let (mut site, is_64_bit) = (Site::seeded(write, "MQM=8M VOLUME=32M"), write as i64 % 2);
        site.run(async move |system| system.qmgr.define(a(2, is_64_bit)).await).unwrap();
        site.put("A", 0..20, LENGTH);
        site.rig.simulator.plan_outage(Outage::PowerCut, write, 0);
        let ended = site.rig.perform("the work", async |system| poison_all(&system.qmgr).await);
        site.restart(Outage::PowerCut);

        site.run(async move |system| system.qmgr.define(a(0, is_64_bit)).await).unwrap();
        let (moved, left) = (site.drain("B"), site.drain("A"));
        assert_exactly(&[&moved[..], &left].concat(), 0..20);
        if ended != Err(Ending::Down) {
            return assert!(write > 20 && left.is_empty());
        }
    }
}

/// A and B each have 100 messages in the pool, and 10 more in as many batches of the log.
fn stopped_site() -> Site {
    let mut site = Site::new("MQM=8M VOLUME=32M");
    site.put("A", 0..100, K);
    site.put("B", 1000..1100, K);
    site.checkpoint();
    for id in 100..110 {
        site.put("A", id..id + 1, K);
        site.put("B", 1000 + id..1001 + id, K);
    }
    site.rig.restart(Outage::PowerCut);
    site
}

/// Flips a bit in the first record of this kind that holds these bytes.
fn flip(site: &Site, kind: RecordId, bytes: &[u8]) -> u64 {
    let simulator = &site.rig.simulator;
    let holds = |contents: &layout::Record| {
        layout::header(contents).id == kind && contents.windows(bytes.len()).any(|it| it == bytes)
    };
    let record = simulator.medium().records().find(|(_, contents)| holds(contents)).unwrap().0;
    simulator.flip_bit(record, 8 * 2000);
    record
}

#[test]
fn a_flipped_bit_in_a_pool_record_costs_only_its_messages_and_is_reported() {
    let mut site = stopped_site();
    let record = flip(&site, RecordId::PAGE, &Body { id: 50, length: K }.marker());
    site.restart(Outage::PowerCut);
    let ids = site.drain("A");
    let lost = Vec::from_iter((0..110).filter(|id| !ids.contains(id)));
    assert!(ids.is_sorted() && lost.contains(&50) && lost.len() <= 5, "{lost:?}");
    assert!(site.has_said(&format!("record {record} (messages of queue A) is damaged")));
    assert_eq!(site.qmgr.queue_status("A").unwrap().damaged_messages, lost.len() as u64);
    assert_exactly(&site.drain("B"), 1000..1110);
}

#[test]
fn a_flipped_bit_in_a_queues_anchor_costs_nothing_and_is_reported() {
    let mut site = stopped_site();
    let map = offline::dump_map(site.rig.simulator.clone()).unwrap();
    let line = map.iter().find(|line| line.ends_with("LocalQueue \"A\"")).unwrap();
    let record = line.trim_start().split(',').next().unwrap().parse().unwrap();
    site.rig.simulator.flip_bit(record, 8 * 2000);
    site.restart(Outage::PowerCut);
    assert!(site.has_said(&format!("record {record} (QCCRs from object 1)")));
    assert!(site.has_said("records of QCCRs that will be written again: 1"));
    site.checkpoint();
    site.rig.restart(Outage::PowerCut);
    assert_eq!(offline::verify(site.rig.simulator.clone(), &mut |_| {}).unwrap().findings, []);
    site.restart(Outage::PowerCut);
    assert_exactly(&site.drain("A"), 0..110);
    assert_exactly(&site.drain("B"), 1000..1110);
}

#[test]
fn a_flipped_bit_in_the_middle_of_the_log_is_not_taken_for_its_end() {
    let mut site = stopped_site();
    let record = flip(&site, RecordId::LOG, &Body { id: 105, length: K }.marker());
    let written = site.rig.simulator.disk_counts().records_written;
    let Err(Ending::Exited(Exit::Failed(cause))) = site.rig.ipl().map(drop) else {
        panic!("IPL went on");
    };
    assert!(cause.starts_with(&format!("record {record} (log block")), "{cause}");
    assert!(cause.contains("highbar salvage"), "{cause}");
    assert_eq!(site.rig.simulator.disk_counts().records_written, written);
}

#[test]
fn a_volume_whose_anchors_were_all_written_over_is_called_damaged_and_not_formatted() {
    let site = stopped_site();
    let simulator = &site.rig.simulator;
    let copy = |record| **simulator.medium().get(record).unwrap();
    let slot_table = copy(6);
    for record in 0..4 {
        let anchor = copy(record);
        let differs = |bit: &usize| (anchor[bit / 8] ^ slot_table[bit / 8]) >> (bit % 8) & 1 == 1;
        (0..8 * anchor.len()).filter(differs).for_each(|bit| simulator.flip_bit(record, bit));
    }
    let refusal = site.rig.configure("").unwrap_err().to_string();
    assert!(refusal.starts_with("record 0 (CTKA) is damaged"), "{refusal}");
}

#[test]
fn a_record_that_is_damaged_again_after_it_was_reused_is_reported_again() {
    let site = Site::new("MQM=2M VOLUME=16M");
    let damage_and_drain = |ids: std::ops::Range<u32>| {
        site.put("A", ids.clone(), 4 * K);
        site.checkpoint();
        let is_page =
            |(_, it): &(u64, &Rc<layout::Record>)| layout::header(it).id == RecordId::PAGE;
        let pages: Vec<u64> = site
            .rig
            .simulator
            .medium()
            .records()
            .filter(is_page)
            .map(|(record, _)| record)
            .collect();
        // Another bit each time, or a page that was not reused would be mended.
        pages
            .iter()
            .for_each(|page| site.rig.simulator.flip_bit(*page, 8 * 2000 + ids.start as usize));
        let lost = ids.len() - site.drain("A").len();
        site.run(async |System { qmgr, .. }| qmgr.clear("A").await).unwrap();
        site.checkpoint();
        lost as u64
    };
    let lost = [damage_and_drain(0..1000), damage_and_drain(1000..2000)];
    // Each message takes more than a page, so there are at least as many bad pages as losses.
    assert!(
        lost[1] > 400 && site.qmgr.status().io.damaged_records + 8 >= lost[0] + lost[1],
        "{lost:?}"
    );
}

#[test]
fn salvage_takes_nothing_away_on_the_word_of_a_stray_index_node() {
    let mut site = Site::new("MQM=64M LOG=4M VOLUME=64M");
    site.put("A", 0..500, LENGTH);
    site.checkpoint();
    site.rig.restart(Outage::PowerCut);
    let (disk, new) = (site.rig.simulator.clone(), Rig::new(Random::new(1)));
    let mut medium = disk.medium().clone();
    let is_node = |(_, it): &(u64, &Contents)| layout::header(it).id == RecordId::INDEX;
    let (record, mut stray) = medium.records().find(is_node).map(|(at, it)| (at, **it)).unwrap();
    let node: &mut IndexNode = layout::view_mut(&mut stray);
    node.entries.copy_within(2.., 1);
    node.entry_count -= 1;
    let origin = layout::header(&stray).origin.get();
    layout::seal(&mut stray, RecordId::INDEX, origin);
    medium.revert(record, Rc::new(stray));
    let records = medium.records().last().unwrap().0 + 1;
    disk.replace_medium(medium);

    let report = offline::salvage(disk, records, new.simulator.clone(), &[], &mut |_| {}).unwrap();
    assert_eq!(report.queues.iter().find(|it| it.name == "A").unwrap().recovered, 500);
}

#[test]
fn salvage_keeps_what_is_put_after_a_clear_and_a_crash() {
    let mut site = Site::new("MQM=2M");
    site.run(async |System { qmgr, .. }| put_all(&qmgr, "A", 0..10, K, false).await).unwrap();
    site.command("CLEAR QLOCAL(A)");
    site.restart(Outage::PowerCut);
    site.put("A", 0..3, K);
    site.rig.restart(Outage::PowerCut);
    let (report, _) = Image::of(&site.rig.simulator).salvage().unwrap();
    assert_eq!(report.queues.iter().find(|it| it.name == "A").unwrap().recovered, 3);
}
