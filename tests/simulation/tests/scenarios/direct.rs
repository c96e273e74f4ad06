//! Backlogs whose bodies go straight to the pool.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use highbar_kernel::ecb::wait_for;
use highbar_kernel::layout::log::LogBlock;
use highbar_kernel::layout::page::Page;
use highbar_kernel::layout::{self, RECORD_BYTES, RecordId};
use highbar_kernel::offline;
use highbar_kernel::qmgr::{self, OpenOptions, PutOptions, Qmgr, Reason, Ticket};
use highbar_kernel::system::System;
use highbar_sim::{Contents, Outage, Random};
use highbar_simulation::{Body, Ending, Rig};

use crate::site::{K, Site, assert_exactly, drain, get, options, put, put_all};

const LENGTH: usize = 7 * K;

fn records_written(site: &Site) -> u64 {
    site.qmgr.status().io.records_written
}

fn direct_pages(site: &Site) -> Vec<(u64, Contents)> {
    let medium = site.rig.simulator.medium();
    let is_direct = |contents: &Contents| {
        layout::header(contents).id == RecordId::PAGE && Page(contents).header().ipl_tag != 0
    };
    medium.records().filter(|(_, it)| is_direct(it)).map(|(at, it)| (at, it.clone())).collect()
}

#[test]
fn a_stalled_queue_writes_each_body_once_and_restart_reads_none() {
    const COUNT: u32 = 10_000;
    let mut site = Site::new("MQM=64M");
    let before = records_written(&site);
    site.put("A", 0..COUNT, LENGTH);
    let body_records = (COUNT as usize * LENGTH / RECORD_BYTES) as u64;
    assert!(records_written(&site) - before <= body_records * 11 / 10);

    site.restart(Outage::PowerCut);
    assert!(site.qmgr.status().restart.records_read < body_records / 10);
    assert_exactly(&site.drain("A"), 0..COUNT);
}

#[test]
fn a_queue_whose_getter_keeps_up_uses_only_the_log() {
    let site = Site::new("MQM=64M");
    site.put("A", 0..100, LENGTH);
    assert_exactly(&site.drain("A"), 0..100);
    let filed = site.qmgr.status().runs_filed_directly;
    assert!(filed > 0);
    for round in 1..10 {
        site.put("A", round * 100..round * 100 + 100, LENGTH);
        assert_exactly(&site.drain("A"), round * 100..round * 100 + 100);
    }
    site.checkpoint();
    let status = site.qmgr.status();
    assert_eq!((status.runs_filed_directly, status.pool_records_in_use), (filed, 0));
}

/// Bursts that go directly, single puts that do not, gets and checkpoints.
async fn mixed_work(qmgr: &Qmgr, confirmed: &Cell<u32>) -> Result<(), Reason> {
    for round in 0..6 {
        for count in [30, 1] {
            put_all(qmgr, "A", confirmed.get()..confirmed.get() + count, LENGTH, true).await?;
            confirmed.update(|put| put + count);
        }
        if round % 3 == 1 {
            qmgr.checkpoint().await?;
        }
    }
    Ok(())
}

#[test]
fn a_power_cut_at_any_write_loses_no_directly_filed_message() {
    for write in 0.. {
        let mut site = Site::seeded(write, "MQM=8M VOLUME=32M");
        site.rig.simulator.plan_outage(Outage::PowerCut, write, write % 3 * 100_000);
        let confirmed = Rc::new(Cell::new(0));
        let report = confirmed.clone();
        let work = async move |system: System| mixed_work(&system.qmgr, &report).await;
        if site.rig.perform("the work", work) != Err(Ending::Down) {
            return assert!(write > 20 && site.qmgr.status().runs_filed_directly >= 6);
        }
        site.restart(Outage::PowerCut);
        let ids = site.run(async |System { qmgr, .. }| {
            let ids = drain(&qmgr, "A").await;
            qmgr.checkpoint().await.unwrap();
            highbar_formats::audit(&qmgr).await.unwrap();
            ids
        });
        assert!(ids.len() as u32 >= confirmed.get(), "write {write}");
        assert_exactly(&ids, 0..ids.len() as u32);
    }
}

#[test]
fn a_checkpoint_in_replay_spares_the_runs_that_the_rest_of_the_log_points_to() {
    let mut site = Site::new("MQM=64M");
    let checkpoints = site.qmgr.status().checkpoints.completed;
    (0..150).for_each(|batch| site.put("B", batch * 4..batch * 4 + 4, LENGTH));
    site.put("A", 0..400, LENGTH);
    assert_eq!(site.qmgr.status().checkpoints.completed, checkpoints);

    site.rig.restart(Outage::PowerCut);
    site.rig.configure("MQM=2M").unwrap();
    site.qmgr = site.rig.ipl().unwrap().qmgr;
    assert!(site.qmgr.status().checkpoints.completed > 1);
    assert_exactly(&site.drain("A"), 0..400);
    assert_exactly(&site.drain("B"), 0..600);
}

/// The root does not know how far the pool had grown, so CTKA accepts the setting.
#[test]
fn a_volume_made_too_small_for_the_runs_of_its_log_says_so_and_loses_nothing() {
    let mut site = Site::new("MQM=512M LOG=4M MAXQ=16");
    site.put("A", 0..1200, 64 * K);
    site.rig.restart(Outage::PowerCut);
    site.rig.configure("VOLUME=72M").unwrap();
    assert!(site.rig.ipl().is_err());
    assert!(site.has_said("if VOLUME was made smaller"));

    site.rig.restart(Outage::PowerCut);
    site.rig.configure("VOLUME=AUTO").unwrap();
    site.qmgr = site.rig.ipl().unwrap().qmgr;
    assert_exactly(&site.drain("A"), 0..1200);
}

/// Pages that were never committed lie where the next IPL files other messages with the same
/// numbers. If the disk then loses that write, they are whole and in the right place.
#[test]
fn a_page_that_was_never_committed_does_not_pass_for_the_one_that_was() {
    let cut = |seed| {
        let mut site = Site::seeded(seed, "MQM=8M VOLUME=32M");
        site.checkpoint();
        // The first write is the pages, and the second would prepare or write the log.
        site.rig.simulator.plan_outage(Outage::PowerCut, 1, 0);
        let work = async |it: System| put_all(&it.qmgr, "A", 500..520, LENGTH, true).await;
        assert_eq!(site.rig.perform("the puts", work), Err(Ending::Down));
        site.restart(Outage::PowerCut);
        (direct_pages(&site), site)
    };
    // Whether any of them reaches the disk, and whether the log does, is up to the seed.
    let has_orphans = |(pages, site): &(Vec<_>, Site)| {
        !pages.is_empty() && site.qmgr.queue_status("A").unwrap().depth == 0
    };
    let (orphans, mut site) = (0..20).map(cut).find(has_orphans).unwrap();

    site.put("A", 0..20, LENGTH);
    site.checkpoint();
    site.rig.restart(Outage::PowerCut);
    let mut medium = site.rig.simulator.medium().clone();
    for (record, contents) in orphans {
        assert_eq!(Page(medium.get(record).unwrap()).start(), Page(&contents).start());
        medium.revert(record, contents);
    }
    let records = medium.records().last().unwrap().0 + 1;
    site.rig.simulator.replace_medium(medium);

    let (old, new) = (site.rig.simulator.clone(), Rig::new(Random::new(1)));
    assert!(!offline::verify(old.clone(), &mut |_| {}).unwrap().is_whole());
    let salvaged = offline::salvage(old, records, new.simulator.clone(), &[], &mut |_| {}).unwrap();
    assert_eq!((salvaged.queues[0].recovered, salvaged.queues[0].lost), (0, 20));

    site.qmgr = site.rig.ipl().unwrap().qmgr;
    let first = site.run(async |System { qmgr, .. }| {
        get(&qmgr, &qmgr.open("A", OpenOptions::INPUT).unwrap()).await.map(|(id, _)| id)
    });
    assert_eq!(first, None);
    assert!(site.has_said("is damaged"));
}

#[test]
fn a_short_put_goes_ahead_of_a_backlog_unless_it_must_follow() {
    Site::new("MQM=64M").run(async |System { qmgr, .. }| {
        let [a, b, c] = ["A", "B", "C"].map(|name| qmgr.open(name, OpenOptions::OUTPUT).unwrap());
        let mut tickets = Vec::new();
        for id in 0..1000 {
            tickets.push(put(&qmgr, &a, Body { id, length: LENGTH }, true).await.unwrap());
        }
        tickets.dedup();
        let [filing, waiting] = tickets[..] else { panic!("{tickets:?}") };
        let short = |to, after| {
            let options = PutOptions { after: Some(after), ..options(true) };
            qmgr.put(to, &options, qmgr::Body::Bytes(b"short"), Waker::noop())
        };
        assert_eq!(short(&a, Ticket::default()), Poll::Ready(Ok(waiting)));
        assert_eq!(short(&c, filing), Poll::Ready(Ok(waiting)));
        let Poll::Ready(Ok(express)) = short(&b, Ticket::default()) else { panic!("it waits") };
        qmgr.wait_for_ticket(express).await.unwrap();
        assert!(qmgr.poll_ticket(filing, Waker::noop()).is_pending());
        assert_eq!(["A", "B"].map(|name| qmgr.queue_status(name).unwrap().depth), [0, 1]);

        let mut tickets = Vec::new();
        for id in 1000..1500 {
            tickets.push(put(&qmgr, &a, Body { id, length: LENGTH }, true).await.unwrap());
        }
        let longest = tickets.chunk_by(Ticket::eq).map(<[_]>::len).max().unwrap();
        assert!((longest - 1) * LENGTH <= 512 << 10, "the backlog makes way: {longest}");
    });
}

#[test]
fn salvage_finds_the_runs_that_only_a_lost_log_block_points_to() {
    let mut site = Site::new("MQM=64M VOLUME=64M");
    site.put("A", 0..100, LENGTH);
    site.put("B", 0..1, K);
    site.rig.restart(Outage::PowerCut);
    let (old, new) = (site.rig.simulator.clone(), Rig::new(Random::new(1)));
    let names_runs = |(_, it): &(u64, &Contents)| {
        layout::header(it).id == RecordId::LOG && layout::view::<LogBlock>(it).names_runs()
    };
    let blocks: Vec<_> = old.medium().records().filter(names_runs).map(|(at, _)| at).collect();
    assert!(!blocks.is_empty());
    blocks.into_iter().for_each(|record| old.flip_bit(record, 1000));
    let records = old.medium().records().last().unwrap().0 + 1;
    let salvaged = offline::salvage(old, records, new.simulator.clone(), &[], &mut |_| {}).unwrap();
    assert!(salvaged.notes[0].contains("are lost"), "{salvaged:?}");
    let backlog = salvaged.queues.iter().find(|it| it.name == "A").unwrap();
    assert_eq!((backlog.recovered, backlog.lost), (100, 0));
}

/// Salvage takes a message for cleared if a later stamp was logged before the CLEAR.
#[test]
fn salvage_keeps_what_follows_a_clear_that_a_short_put_could_have_overtaken() {
    let mut site = Site::new("MQM=64M VOLUME=64M");
    site.run(async |System { qmgr, .. }| {
        let [a, b, c] = ["A", "B", "C"].map(|name| qmgr.open(name, OpenOptions::OUTPUT).unwrap());
        let body = |id| Body { id, length: LENGTH };
        let mut clear = pin!(qmgr.clear("C"));
        let mut nudge = || clear.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        // It waits for the commits before it, and is logged only when it is next polled.
        let before = put(&qmgr, &c, body(0), true).await.unwrap();
        assert!(nudge().is_pending());
        qmgr.wait_for_ticket(before).await.unwrap();
        for id in 0..1000 {
            put(&qmgr, &a, body(id), true).await.unwrap();
        }
        assert!(nudge().is_pending());
        put(&qmgr, &c, body(1), true).await.unwrap();
        let options = PutOptions { after: Some(Ticket::default()), ..options(true) };
        let short = wait_for(|waker| qmgr.put(&b, &options, qmgr::Body::Bytes(b"short"), waker));
        qmgr.wait_for_ticket(short.await.unwrap()).await.unwrap();
        clear.await.unwrap();
    });
    site.rig.restart(Outage::PowerCut);
    let (old, new) = (site.rig.simulator.clone(), Rig::new(Random::new(1)));
    let records = old.medium().records().last().unwrap().0 + 1;
    let salvaged = offline::salvage(old, records, new.simulator.clone(), &[], &mut |_| {}).unwrap();
    let recovered = |name| salvaged.queues.iter().find(|it| it.name == name).unwrap().recovered;
    assert_eq!(["A", "B", "C"].map(recovered), [1000, 1, 1]);
}
