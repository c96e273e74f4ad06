//! Gets by ID behind a backlog, with their reads counted.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::{Wake, Waker};

use highbar_hal::Proportions;
use highbar_kernel::ecb::{Duration, wait_for};
use highbar_kernel::layout::geometry::FULL_SIZE;
use highbar_kernel::layout::{self, RecordId};
use highbar_kernel::qmgr::{
    self, Got, Handle, IdHash, OpenOptions, PutOptions, Qmgr, Selection, Ticket,
};
use highbar_kernel::system::System;
use highbar_sim::{Outage, Random};
use highbar_simulation::{Body, Rig};

use crate::site::{Site, assert_exactly, get, options};

const DEPTH: u32 = 30_000;
/// 128 KB, which is half of a run.
const RECORDS_PER_GET_MAX: u64 = 32;

fn own_id(id: u32) -> IdHash {
    IdHash::of(&id.to_be_bytes())
}

/// A tenth of the messages have each.
fn shared_id(id: u32) -> IdHash {
    IdHash::of(&[(id % 10) as u8])
}

fn by_message(id: u32) -> Selection {
    Selection { message_id: Some([own_id(id); 2]), correlation_id: None }
}

fn by_correlation(id: u32) -> Selection {
    Selection { message_id: None, correlation_id: Some([shared_id(id); 2]) }
}

fn fill(site: &Site, ids: Range<u32>, length: usize, persistent: bool) {
    site.run(async move |System { qmgr, .. }| {
        let (handle, mut ticket) =
            (qmgr.open("A", OpenOptions::OUTPUT).unwrap(), Ticket::default());
        for id in ids {
            let (message_id, correlation_id) = (own_id(id), shared_id(id));
            let options = PutOptions { message_id, correlation_id, ..options(persistent) };
            let bytes = Body { id, length }.bytes();
            let put =
                wait_for(|waker| qmgr.put(&handle, &options, qmgr::Body::Bytes(&bytes), waker));
            ticket = put.await.unwrap();
        }
        qmgr.wait_for_ticket(ticket).await.unwrap();
    });
}

fn open(qmgr: &Qmgr, options: OpenOptions, selection: Selection) -> Handle {
    let mut handle = qmgr.open("A", options).unwrap();
    handle.select(selection);
    handle
}

/// Takes up to `most` messages by a new handle. Also returns how many records were read.
fn take(site: &Site, selection: Selection, most: usize) -> (Vec<u32>, u64) {
    let before = site.qmgr.status().io.records_read;
    let ids = site.run(async move |System { qmgr, .. }| {
        let (handle, mut ids) = (open(&qmgr, OpenOptions::INPUT, selection), Vec::new());
        let mut ticket = Ticket::default();
        while ids.len() < most
            && let Some((id, mut lease)) = get(&qmgr, &handle).await
        {
            assert!(wait_for(|waker| qmgr.lock(&mut lease, waker)).await);
            ticket = qmgr.remove(lease);
            ids.push(id);
        }
        qmgr.wait_for_ticket(ticket).await.unwrap();
        ids
    });
    rest(site, Duration::from_millis(50));
    (ids, site.qmgr.status().io.records_read - before)
}

fn rest(site: &Site, time: Duration) {
    site.run(async move |System { qmgr, .. }| qmgr.store().volume.ecbs.sleep_for(time).await);
}

#[track_caller]
fn assert_cheap(site: &Site, selection: Selection, expected: Option<u32>) {
    let (ids, records) = take(site, selection, 1);
    assert_eq!(ids.first().copied(), expected);
    assert!(records <= RECORDS_PER_GET_MAX, "{records} records read for {expected:?}");
}

fn audit(site: &Site) -> u64 {
    let audit = site.run(async |System { qmgr, .. }| highbar_formats::audit(&qmgr).await);
    audit.unwrap().id_tables
}

#[test]
fn a_get_by_id_reads_a_few_pages_wherever_the_message_lies_and_after_a_restart() {
    for (persistent, depth, length) in [(true, DEPTH, 100), (false, DEPTH, 100), (true, 2000, 6000)]
    {
        let mut site = Site::new("MQM=2M");
        site.command("ALTER QLOCAL(A) NPMCLASS(HIGH)");
        fill(&site, 0..depth, length, persistent);
        site.checkpoint();
        // The sweeper may still be at work.
        rest(&site, Duration::from_secs(1));
        for round in 0..2 {
            assert_cheap(&site, by_message(depth + 9), None);
            for id in [depth / 2, 77, depth / 3, depth - 5].map(|id| id + round) {
                assert_cheap(&site, by_message(id), Some(id));
                assert_cheap(&site, by_message(id), None);
            }
            assert_cheap(&site, by_correlation(4), Some(4 + 10 * round));
            fill(&site, depth + round..depth + round + 1, length, persistent);
            assert_cheap(&site, by_message(depth + round), Some(depth + round));
            assert!(audit(&site) > 0);
            site.stop_and_start();
        }
        assert_eq!(site.drain("A").len() as u32, depth - 10);
        site.checkpoint();
        assert_eq!((audit(&site), site.qmgr.status().pool_records_in_use), (0, 0));
    }
}

#[test]
fn messages_that_share_an_id_come_in_order_and_those_that_have_gone_are_passed_once() {
    let site = Site::new("MQM=2M");
    fill(&site, 0..DEPTH, 100, true);
    site.checkpoint();
    let reads = site.qmgr.status().io.reads;
    let (ids, _) = take(&site, by_correlation(3), 2000);
    assert!(ids.into_iter().eq((3..20_000).step_by(10)));
    assert!(site.qmgr.status().io.reads - reads < 400, "so many are read by the run");
    site.checkpoint();
    assert_eq!(take(&site, by_correlation(3), 1).0, [20_003]);
    assert_cheap(&site, by_correlation(3), Some(20_013));
}

#[test]
fn what_a_crash_left_unindexed_is_indexed_with_no_search() {
    let mut site = Site::new("MQM=64M");
    fill(&site, 0..8000, 1000, true);
    assert!(site.qmgr.status().runs_filed_directly > 0);
    site.restart(Outage::PowerCut);
    rest(&site, Duration::from_secs(1));
    assert_eq!(site.qmgr.queue_status("A").unwrap().unindexed_messages, 0);
    assert_cheap(&site, by_message(4000), Some(4000));
}

#[test]
fn a_damaged_page_of_messages_does_not_stop_the_index() {
    let mut site = Site::new("MQM=64M");
    fill(&site, 0..8000, 1000, true);
    site.rig.restart(Outage::PowerCut);
    let medium = site.rig.simulator.medium().clone();
    let mut pages = medium.records().filter(|(_, it)| layout::header(it).id == RecordId::PAGE);
    site.rig.simulator.flip_bit(pages.nth(100).unwrap().0, 9000);
    site.qmgr = site.rig.ipl().unwrap().qmgr;
    rest(&site, Duration::from_secs(1));
    assert!(site.has_said("(messages of queue A) is damaged"));
    assert_cheap(&site, by_message(7000), Some(7000));
}

#[test]
fn the_keys_of_messages_that_have_gone_are_freed_though_a_few_survive() {
    let site = Site::new("MQM=2M");
    fill(&site, 0..DEPTH, 100, true);
    site.run(async |System { qmgr, .. }| {
        let (handle, mut survivors) = (qmgr.open("A", OpenOptions::INPUT).unwrap(), Vec::new());
        while let Some((id, lease)) = get(&qmgr, &handle).await {
            if id % 200 == 0 { survivors.push(lease) } else { _ = qmgr.remove(lease) }
        }
    });
    rest(&site, Duration::from_secs(60));
    let records = site.qmgr.status().pool_records_in_use;
    assert!(records < 100, "{records} records are in use, and the keys alone took 120");
    assert_cheap(&site, by_message(15_000), Some(15_000));
}

#[test]
fn a_search_of_resident_messages_meets_few_of_them() {
    let site = Site::new("MQM=16M");
    fill(&site, 0..DEPTH, 100, false);
    let handle = open(&site.qmgr, OpenOptions::BROWSE, by_message(DEPTH - 1000));
    // A get that passes 4,096 messages gives up its turn.
    assert!(matches!(site.qmgr.get(&handle, Waker::noop()), Ok(Got::Message(_))));
    assert!(matches!(site.qmgr.get(&handle, Waker::noop()), Ok(Got::Empty)));
    assert_eq!(site.qmgr.status().pool_records_in_use, 0);
}

#[test]
fn a_damaged_id_index_costs_no_message_and_is_built_again() {
    let mut site = Site::new("MQM=2M");
    fill(&site, 0..DEPTH, 100, true);
    site.checkpoint();
    site.restart(Outage::PowerCut);
    let is_keys = |contents| layout::header(contents).id == RecordId::ID_KEYS;
    let medium = site.rig.simulator.medium().clone();
    for (record, _) in medium.records().filter(|(_, contents)| is_keys(contents)) {
        site.rig.simulator.flip_bit(record, 900);
    }
    assert_eq!(take(&site, by_message(DEPTH - 1), 1).0, [DEPTH - 1]);
    assert!(site.has_said("(ID index of queue A) is damaged"));
    rest(&site, Duration::from_secs(2));
    assert_cheap(&site, by_message(DEPTH - 2), Some(DEPTH - 2));
    assert!(audit(&site) > 0);
    assert_exactly(&site.drain("A"), 0..DEPTH - 2);
}

#[test]
fn messages_without_ids_and_small_queues_have_no_id_index() {
    let site = Site::new("MQM=2M");
    site.put("A", 0..4000, 1000);
    site.checkpoint();
    assert_eq!(site.qmgr.status().io.records_read, site.qmgr.status().restart.records_read);
    assert_cheap(&site, by_message(7), None);
    site.command("CLEAR QLOCAL(A)");
    site.checkpoint();
    for first in [0, 100, 200] {
        fill(&site, first..first + 100, 100, true);
        site.checkpoint();
    }
    assert_eq!(audit(&site), 0);
}

#[test]
fn a_browse_goes_on_from_the_message_that_it_found_by_id_in_either_lane() {
    let site = Site::new("MQM=2M");
    for first in (0..3000).step_by(500) {
        fill(&site, first..first + 500, 100, first % 1000 == 0);
    }
    site.run(async |System { qmgr, .. }| {
        let mut handle = open(&qmgr, OpenOptions::BROWSE, by_message(2250));
        assert_eq!(get(&qmgr, &handle).await.unwrap().0, 2250);
        handle.keep_place();
        handle.reselect(None);
        assert_eq!(get(&qmgr, &handle).await.unwrap().0, 2251);
    });
}

struct Wakes(AtomicU32);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn a_reply_wakes_only_its_own_requester() {
    let site = Site::new("MQM=2M");
    let requesters = Vec::from_iter((0..1000).map(|id| {
        let handle = open(&site.qmgr, OpenOptions::INPUT, by_message(id));
        let wakes = Arc::new(Wakes(AtomicU32::new(0)));
        assert!(matches!(site.qmgr.get(&handle, &wakes.clone().into()), Ok(Got::Empty)));
        (handle, wakes)
    }));
    fill(&site, 500..501, 100, true);
    // These are filed directly.
    fill(&site, 700..800, 2000, true);
    let woken = (0..).zip(&requesters).filter(|(_, it)| it.1.0.load(Ordering::Relaxed) > 0);
    assert!(woken.map(|(id, _)| id).eq([500].into_iter().chain(700..800)));
}

#[test]
fn a_search_through_several_lanes_ends_though_queues_are_made_to_sleep() {
    let rig = Rig::new(Random::new(0));
    rig.simulator.set_proportions(Some(Proportions { awake_lanes: 2, ..FULL_SIZE }));
    let mut site = Site::on(rig, "MQM=2M");
    for priority in 0..4 {
        site.command(&format!("ALTER QLOCAL(A) DEFPRTY({priority})"));
        fill(&site, priority * 500..(priority + 1) * 500, 1000, true);
    }
    site.stop_and_start();
    assert_eq!(take(&site, by_message(250), 1).0, [250]);
}
