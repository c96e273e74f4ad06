//! Salvage keeps every undamaged message, and its report accounts for every difference.

use highbar_formats::{Contents, Image, Message, Rig, golden};
use highbar_kernel::layout::{self, RecordId};
use highbar_kernel::offline::{Finding, SalvageReport};
use highbar_kernel::qmgr::PutOptions;
use highbar_sim::Random;

use crate::history::{body, seeds, used};

#[track_caller]
fn salvage(volume: &Image) -> (SalvageReport, Contents) {
    let (report, salvaged) = volume.salvage().unwrap();
    assert_eq!(salvaged.verify().unwrap().findings, []);
    (report, salvaged.drain())
}

fn messages(contents: &Contents) -> Vec<&Message> {
    contents.values().flat_map(|(_, messages)| messages).collect()
}

/// Returns how many messages are missing. Any extra one must have been reported as doubtful.
#[track_caller]
fn compare(before: &Contents, (report, after): &(SalvageReport, Contents), case: &str) -> u64 {
    for (_, queue) in after.values().filter(|(_, queue)| queue.iter().all(|it| it.priority == 0)) {
        assert!(queue.is_sorted_by(|one, next| one.body < next.body), "{case}: order");
    }
    let same = |one: &Message, other: &Message| {
        (one.put_time, one.expiry, one.priority, &one.body)
            == (other.put_time, other.expiry, other.priority, &other.body)
    };
    let (before, after) = (messages(before), messages(after));
    let kept = before.iter().filter(|old| after.iter().any(|new| same(old, new))).count();
    let doubtful: u64 = report.queues.iter().map(|queue| queue.doubtful).sum();
    assert!((after.len() - kept) as u64 <= doubtful, "{case}: unreported duplicates: {report:?}");
    (before.len() - kept) as u64
}

fn lost(report: &SalvageReport) -> u64 {
    report.queues.iter().map(|queue| queue.lost).sum()
}

#[test]
fn a_whole_volume_is_copied_as_it_is() {
    for seed in seeds(12) {
        let volume = used(seed);
        let (report, contents) = salvage(&volume);
        assert_eq!(contents, volume.drain(), "seed {seed}");
        assert!(report.queues.iter().all(|it| it.lost + it.doubtful == 0), "{seed}: {report:?}");
        assert!(report.notes.is_empty(), "seed {seed}: {report:?}");
    }
    assert_eq!(salvage(&golden::volume()).1, golden::volume().drain());
}

#[test]
fn no_message_is_lost_with_every_copy_of_any_kinds_of_control_record() {
    use RecordId as Id;
    const KINDS: [Id; 7] =
        [Id::CTKA, Id::ROOT, Id::SLOT_TABLE, Id::QCCR, Id::QCCR_TABLE, Id::DIRECTORY, Id::INDEX];
    for seed in seeds(8) {
        let (volume, mut random) = (used(seed), Random::new(seed));
        let before = volume.drain();
        let some = KINDS.into_iter().filter(|_| random.percent(50)).collect();
        for kinds in KINDS.map(|kind| vec![kind]).into_iter().chain([some, KINDS.into()]) {
            let records: Vec<_> = kinds.iter().flat_map(|id| volume.records_of(*id)).collect();
            let case = format!("seed {seed}, {kinds:?}");
            assert_eq!(compare(&before, &salvage(&volume.damaged(&records)), &case), 0, "{case}");
        }
    }
}

#[test]
fn any_one_record_of_the_golden_volume_costs_nothing_unless_only_the_log_had_it() {
    let volume = golden::volume();
    let before = volume.drain();
    for (&record, bytes) in &volume.0 {
        let damaged = volume.damaged(&volume.copies_of(record));
        let salvaged = salvage(&damaged);
        if layout::header(bytes).id != RecordId::LOG {
            assert_eq!(salvaged.1, before, "record {record}");
        } else if !damaged.verify().unwrap().is_whole() {
            assert!(compare(&before, &salvaged, &format!("record {record}")) <= 2);
            assert!(salvaged.0.notes[0].starts_with("log blocks"), "{:?}", salvaged.0);
        }
    }
}

#[test]
fn damaged_pages_cost_exactly_what_is_reported() {
    let mut lost_in_all = 0;
    for seed in seeds(12) {
        let (volume, mut random) = (used(seed), Random::new(seed));
        let mut pages = volume.records_of(RecordId::PAGE);
        pages.retain(|_| random.percent(10));
        let (damaged, case) = (volume.damaged(&pages), format!("seed {seed}"));
        let salvaged = salvage(&damaged);
        assert_eq!(compare(&volume.drain(), &salvaged, &case), lost(&salvaged.0), "{case}");
        assert!(messages(&salvaged.1).len() >= messages(&damaged.drain()).len(), "{case}");
        lost_in_all += lost(&salvaged.0);
    }
    assert!(lost_in_all > 0);
}

#[test]
fn a_bad_log_block_costs_only_the_messages_that_have_a_byte_in_it() {
    let rig = Rig::format(0, "MQM=8M\nVOLUME=64M");
    // Its puts are never filed directly.
    rig.command("DEFINE QLOCAL(Q) 64BIT(NO)");
    rig.checkpoint();
    for serials in [0..100, 100..101] {
        rig.put("Q", PutOptions::default(), serials.map(|serial| body(serial, 928))).unwrap();
    }
    let volume = rig.kill();
    let damaged = volume.damaged(&volume.records_of(RecordId::LOG)[3..4]);
    assert!(Rig::ipl(damaged.mount()).err().unwrap().contains("highbar salvage"));
    assert!(matches!(damaged.verify().unwrap().findings[..], [Finding::Lost(_)]));

    // Each put takes 1,000 bytes, and the block held bytes 8,064 to 12,095 of the batch.
    let (report, contents) = salvage(&damaged);
    let expected = (0..8).chain(13..101).map(|serial| body(serial, 928));
    assert!(contents["Q"].1.iter().map(|it| it.body.clone()).eq(expected), "{contents:?}");
    let queue = &report.queues[0];
    assert_eq!(
        (queue.recovered, queue.doubtful, &queue.lost_numbers[..]),
        (96, 8, &[(0, 8..13)][..])
    );
}

#[test]
fn a_get_in_a_torn_last_batch_takes_nothing_away() {
    let rig = Rig::format(0, "MQM=8M\nVOLUME=64M");
    rig.command("DEFINE QLOCAL(Q)");
    rig.put("Q", PutOptions::default(), (0..600).map(|serial| body(serial, 0))).unwrap();
    rig.settle("Q", 600, |index| (index % 2 == 0).then_some(true));
    let mut volume = rig.kill();
    volume.0.remove(&volume.records_of(RecordId::LOG).pop().unwrap());
    let (report, contents) = salvage(&volume);
    assert_eq!((contents["Q"].1.len(), &contents), (600, &volume.drain()));
    assert!(report.queues[0].doubtful > 0 && report.notes[0].contains("torn"), "{report:?}");
}

#[test]
fn a_backlog_ten_times_mqm_is_salvaged_from_under_a_wiped_start() {
    let rig = Rig::format(0, "MQM=2M\nLOG=1M\nVOLUME=64M\nMAXQ=16");
    rig.command("DEFINE QLOCAL(Q)");
    rig.put("Q", PutOptions::default(), (0..2000).map(|serial| body(serial, 10_000))).unwrap();
    let mut volume = rig.kill();
    volume.0.retain(|record, _| !(2..72).contains(record));
    let (report, contents) = salvage(&volume);
    let salvaged = contents["Q"].1.iter().map(|it| it.body.clone());
    assert!(salvaged.eq((0..2000).map(|serial| body(serial, 10_000))), "{report:?}");
}

#[test]
fn with_no_control_record_left_pages_that_were_never_committed_give_way_to_those_that_were() {
    let rig = Rig::format(0, "MQM=8M\nVOLUME=64M\nMAXQ=16");
    rig.command("DEFINE QLOCAL(Q)");
    rig.checkpoint();
    rig.put("Q", PutOptions::default(), [body(1, 100_000)]).unwrap();
    let mut volume = rig.kill();
    volume.0.remove(&volume.records_of(RecordId::LOG).pop().unwrap());
    let uncommitted = volume.records_of(RecordId::PAGE).into_iter().map(|at| volume.0[&at].clone());
    let uncommitted: Vec<_> = uncommitted.collect();

    let rig = Rig::ipl(volume.mount()).unwrap();
    rig.put("Q", PutOptions::default(), [body(2, 100_000)]).unwrap();
    let mut volume = rig.kill();
    let log = volume.records_of(RecordId::LOG);
    // In the ring's place, they are found before the others.
    volume.0.extend((log[0]..).zip(uncommitted));
    let kinds = [RecordId::ROOT, RecordId::DIRECTORY, RecordId::LOG];
    let contents = salvage(&volume.damaged(&kinds.map(|id| volume.records_of(id)).concat())).1;
    assert!(contents["Q"].1.iter().map(|it| &it.body).eq([&body(2, 100_000)]));
}

#[test]
fn a_nameless_queue_is_not_merged_into_one_that_an_earlier_salvage_named() {
    let rig = Rig::format(0, "MQM=2M\nLOG=1M\nVOLUME=64M\nMAXQ=16");
    for (serial, queue) in (0..).zip(["Q", "SALVAGED.1"]) {
        rig.command(&format!("DEFINE QLOCAL({queue})"));
        rig.put(queue, PutOptions::default(), [body(serial, 0)]).unwrap();
    }
    let volume = rig.kill();
    let contents = salvage(&volume.damaged(&volume.records_of(RecordId::LOG)[..1])).1;
    let bodies = contents.values().map(|(_, messages)| messages[0].body.clone());
    assert!(bodies.eq([body(1, 0), body(0, 0)]), "{contents:?}");
}
