//! Many objects: their QCCRs grow into the pool, are packed, and give their room back.

use std::collections::BTreeMap;
use std::ops::Range;

use highbar_formats::{Image, audit};
use highbar_hal::Proportions;
use highbar_kernel::layout::geometry::FULL_SIZE;
use highbar_kernel::layout::{self, RecordId};
use highbar_kernel::qmgr::attribute::MAXDEPTH;
use highbar_kernel::qmgr::{AttributeId, DEFINITIONS_TOGETHER_MAX, Definition, Kind, OpenOptions};
use highbar_kernel::qmgr::{Qmgr, Reason, Value};
use highbar_kernel::security::Caller;
use highbar_kernel::system::System;
use highbar_kernel::{admin, offline};
use highbar_sim::{Outage, Random};
use highbar_simulation::Rig;

use crate::site::{K, Site, drain, get, put_all};

const NOTE: AttributeId = AttributeId(999);

fn name(number: u32) -> String {
    format!("Q.{number}")
}

fn queue(number: u32, note_bytes: usize) -> Definition {
    let note = Value::Text("n".repeat(note_bytes));
    let queue = Definition::new(Kind::LocalQueue, &name(number)).with(NOTE, note);
    (1000..1020).fold(queue, |it, id| it.with(AttributeId(id), Value::Number(7)))
}

/// Returns how many were defined before the first refusal, and that.
async fn define(qmgr: &Qmgr, numbers: Range<u32>) -> (u32, Option<Reason>) {
    let (all, mut count) = (Vec::from_iter(numbers.map(|it| queue(it, 300))), 0);
    for some in all.chunks(DEFINITIONS_TOGETHER_MAX) {
        for outcome in qmgr.define_all(some).await {
            if let Err(reason) = outcome {
                return (count, Some(reason));
            }
            count += 1;
        }
    }
    (count, None)
}

impl Site {
    fn define_many(&self, numbers: Range<u32>) -> (u32, Option<Reason>) {
        self.run(async |System { qmgr, .. }| define(&qmgr, numbers).await)
    }

    fn qccr_pool_records(&self) -> u64 {
        self.run(async |System { qmgr, .. }| audit(&qmgr).await).unwrap().qccr_pool_records
    }

    fn verify_and_restart(&mut self) {
        self.rig.restart(Outage::PowerCut);
        assert_eq!(offline::verify(self.rig.simulator.clone(), &mut |_| {}).unwrap().findings, []);
        self.restart(Outage::PowerCut);
    }
}

#[test]
fn ten_thousand_queues_are_defined_kept_and_read_again_with_little_io() {
    let mut site = Site::new("MQM=16M LOG=16M");
    let (objects, before) = (site.qmgr.object_count(), site.qmgr.status().io);
    assert_eq!(site.define_many(0..10_000), (10_000, None));
    assert!(site.qmgr.status().io.flushes - before.flushes < 120);
    site.checkpoint();
    let records = site.qccr_pool_records();
    assert!((500..800).contains(&records), "{records}");

    site.put("Q.5000", 0..1, K);
    let before = site.qmgr.status().io;
    site.checkpoint();
    // A page, and twice each: the QCCRs, two tables, a directory page, its slot table and the root.
    assert_eq!(site.qmgr.status().io.records_written - before.records_written, 13);

    site.verify_and_restart();
    assert!(site.qmgr.status().io.reads < 100, "{:?}", site.qmgr.status().io);
    assert_eq!(site.qmgr.object_count(), objects + 10_000);
    assert_eq!(site.qmgr.definition(Kind::LocalQueue, "Q.9999"), Some(queue(9999, 300)));
    assert_eq!(site.drain("Q.5000"), [0]);
}

#[test]
fn a_full_volume_refuses_a_definition_and_still_files_every_backout_and_get() {
    let mut site = Site::new("MQM=8M LOG=1M VOLUME=8M");
    site.define_many(0..120);
    site.run(async |System { qmgr, .. }| {
        for number in 0..120 {
            put_all(&qmgr, &name(number), 0..64, 16, true).await.unwrap();
        }
        crate::table::fill(&qmgr, "A").await;
    });
    let dynamic = site.run(async |System { qmgr, .. }| {
        let mut count = 0;
        while qmgr.create(queue(5000 + count, 300)).await.is_ok() {
            count += 1;
        }
        count
    });
    let (more, refusal) = site.define_many(120..2000);
    assert!(
        dynamic >= 3 && more >= 3 && refusal == Some(Reason::StorageMediumFull),
        "{dynamic}, {more}, {refusal:?}"
    );
    site.run(async |System { qmgr, .. }| {
        qmgr.define(queue(0, 299)).await.unwrap();
        for number in 0..120 {
            let (handle, mut leases) = (qmgr.open(&name(number), OpenOptions::INPUT), Vec::new());
            while let Some((_, lease)) = get(&qmgr, handle.as_ref().unwrap()).await {
                leases.push(lease);
            }
            for (index, lease) in leases.into_iter().enumerate() {
                match index % 2 {
                    0 => _ = qmgr.remove(lease),
                    _ => qmgr.back_out(lease),
                }
            }
        }
    });
    site.checkpoint();
    site.verify_and_restart();
    assert_eq!(site.drain("Q.119").len(), 32);

    let held = site.qccr_pool_records();
    site.run(async |System { qmgr, .. }| {
        for number in 0..120 {
            qmgr.delete(&name(number), true).await.unwrap();
        }
    });
    site.checkpoint();
    assert!(site.qccr_pool_records() < held / 2, "{held}");
    assert_eq!(site.define_many(2000..2120), (120, None));
}

#[test]
fn maxq_is_a_limit_that_changes_at_once() {
    let mut site = Site::new("MQM=8M LOG=1M MAXQ=16");
    let room = 16 - site.qmgr.object_count() as u32;
    assert_eq!(site.define_many(0..20), (room, Some(Reason::TooManyObjects)));
    site.command("ZCTKA ALTER MAXQ-116");
    assert_eq!(site.define_many(100..300), (100, Some(Reason::TooManyObjects)));
    site.command("ZCTKA ALTER MAXQ-16");
    site.restart(Outage::PowerCut);
    assert_eq!(site.qmgr.object_count(), 116);
    assert_eq!(site.define_many(100..101), (1, None), "what exists can be altered");
    assert_eq!(site.define_many(400..401), (0, Some(Reason::TooManyObjects)));
}

#[test]
fn a_lost_record_costs_only_its_queues_and_salvage_finds_their_messages_at_any_later_time() {
    let mut site = Site::new("MQM=8M LOG=1M");
    site.define_many(0..100);
    site.put("Q.50", 0..3, K);
    site.put("Q.99", 3..6, K);
    site.checkpoint();
    let (objects, simulator) = (site.qmgr.object_count(), site.rig.simulator.clone());
    site.rig.restart(Outage::PowerCut);
    let image = Image::of(&simulator);
    for record in image.records_of(RecordId::QCCR) {
        if image.0[&record].array_windows().any(|it| it == b"Q.99") {
            simulator.flip_bit(record, 8 * layout::HEADER_BYTES);
        }
    }
    for more in 1..3 {
        site.restart(Outage::PowerCut);
        assert!(site.qmgr.has_lost_objects() && !site.qmgr.has_queue("Q.99"));
        assert!(site.qmgr.object_count() > objects - 31 && site.qmgr.has_queue("Q.50"));
        site.define_many(100 * more..100 * more + 40);
        site.checkpoint();
    }
    assert!(site.has_said("its objects are left out"));
    site.rig.restart(Outage::PowerCut);
    let (report, _) = Image::of(&simulator).salvage().unwrap();
    assert_eq!(report.loaded.messages, 6, "{report:?}");
}

/// In miniature, so that the tables split and join over several levels.
#[test]
fn objects_of_any_size_come_and_go_under_power_cuts() {
    for seed in 0..6 {
        let (mut rig, mut random) = (Rig::new(Random::new(seed)), Random::new(!seed));
        let node_entries = random.pick(&[3, 4, FULL_SIZE.node_entries]);
        rig.simulator.set_proportions(Some(Proportions { node_entries, ..FULL_SIZE }));
        rig.configure("MQM=8M LOG=1M").unwrap();
        let mut site = Site { qmgr: rig.ipl().unwrap().qmgr, rig };
        let mut defined = BTreeMap::new();
        for round in 0..8 {
            let mut step = || {
                let note_bytes = random.skewed(1..=1250) as usize;
                let is_deletion = random.percent(if round % 4 == 3 { 90 } else { 15 });
                (random.below(150) as u32, Some(note_bytes).filter(|_| !is_deletion))
            };
            let steps = Vec::from_iter((0..100).map(|_| step()));
            for (number, note_bytes) in steps.clone() {
                _ = match note_bytes {
                    Some(bytes) => defined.insert(number, bytes),
                    None => defined.remove(&number),
                };
            }
            site.run(async |System { qmgr, .. }| {
                for (number, note_bytes) in steps {
                    let Some(bytes) = note_bytes else {
                        _ = qmgr.delete(&name(number), true).await;
                        continue;
                    };
                    qmgr.define(queue(number, bytes)).await.unwrap();
                    put_all(&qmgr, &name(number), 0..(number % 2), 16, true).await.unwrap();
                }
            });
            site.rig.simulator.plan_outage(Outage::PowerCut, random.below(60), 0);
            _ = site.rig.perform("a checkpoint", async |it: System| it.qmgr.checkpoint().await);
            site.verify_and_restart();
            for number in 0..150 {
                let found = site.qmgr.definition(Kind::LocalQueue, &name(number));
                assert_eq!(found, defined.get(&number).map(|it| queue(number, *it)), "seed {seed}");
            }
        }
        site.qccr_pool_records();
        site.run(async |System { qmgr, .. }| {
            for number in defined.into_keys() {
                assert_eq!(drain(&qmgr, &name(number)).await.is_empty(), number % 2 == 0);
            }
        });
    }
}

#[test]
fn defines_in_a_list_share_flushes_and_each_has_the_outcome_that_it_has_alone() {
    let dependent = [
        "DEFINE QLOCAL(X) MAXDEPTH(7)",
        "DEFINE QLOCAL(X)",
        "DEFINE QALIAS(X)",
        "DEFINE QLOCAL(Y) LIKE(X)",
        "DEFINE QLOCAL(SYSTEM.DEFAULT.LOCAL.QUEUE) REPLACE MAXDEPTH(9)",
        "DEFINE QLOCAL(Z)",
        "DEFINE QALIAS(TO.Z) TARGET(Z)",
        "DEFINE QLOCAL(Z) REPLACE STREAMQ(TO.Z)",
        "DEFINE PROCESS(Z)",
    ];
    let plain = (0..200).map(|number| format!("DEFINE QLOCAL(N{number})"));
    let commands = Vec::from_iter(dependent.map(String::from).into_iter().chain(plain));
    let ask = |site: &Site, request: String| {
        site.run(async move |it| admin::answer(&it, &Caller::console(), &request).await)
    };
    let [alone, mut together] = [(); 2].map(|()| Site::new("MQM=8M LOG=1M MAXQ=200"));
    let replies = Vec::from_iter(commands.iter().map(|it| ask(&alone, it.clone())));
    assert!(replies.last().unwrap().contains("2102"));
    let flushes = together.qmgr.status().io.flushes;
    assert_eq!(ask(&together, format!("{commands:?}")), format!("[{}]", replies.join(",")));
    assert!(together.qmgr.status().io.flushes - flushes < 10);

    together.restart(Outage::PowerCut);
    assert_eq!(together.qmgr.names(Kind::LocalQueue), alone.qmgr.names(Kind::LocalQueue));
    let depth = |name| together.qmgr.definition(Kind::LocalQueue, name)?.number(MAXDEPTH);
    assert_eq!(["Y", "Z"].map(depth), [Some(7), Some(9)]);
    let refusal = ask(&together, r#"["DEFINE QLOCAL(X) REPLACE", "DELETE QLOCAL(Y)"]"#.into());
    assert!(refusal.contains("None of these has run") && depth("X") == Some(7), "{refusal}");
}
