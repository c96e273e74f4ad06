//! The stored format does not change by accident.

use highbar_formats::{Contents, Image, Rig, golden, restore};
use highbar_kernel::layout::{self, FORMAT_VERSION, RecordId};
use highbar_kernel::qmgr::{OpenOptions, Selection, attribute};

/// The simulator's wall clock starts here.
const WRITTEN_FROM_MS: u64 = 1_800_000_000_000;

#[track_caller]
fn assert_golden(contents: &Contents) {
    // Number, priority and backout count.
    let orders = [4, 5, 6, 7, 8, 9, 12, 13].map(|number| (number, 4, 0));
    let expected = [
        ("ALIAS", vec![]),
        ("CLEARED", vec![(203, 0, 0)]),
        ("LATE", vec![(400, 2, 0), (401, 2, 0)]),
        ("OLD", vec![(100, 0, 0), (102, 0, 0), (103, 0, 0)]),
        ("ORDERS", [&[(11, 9, 0), (1, 4, 2)], &orders[..]].concat()),
    ];
    assert!(contents.keys().eq(expected.iter().map(|(name, _)| name)), "{contents:?}");
    for (name, expected) in expected {
        let messages = &contents[name].1;
        let found = messages.iter().map(|it| (it.body.clone(), it.priority, it.backout_count));
        let expected = expected.into_iter().map(|it| (golden::body(it.0), it.1, it.2));
        assert!(found.eq(expected), "{name}: {messages:?}");
        for message in messages {
            assert!((WRITTEN_FROM_MS..WRITTEN_FROM_MS + 5000).contains(&message.put_time.millis()));
            let expiry = message.put_time + golden::TIME_TO_LIVE;
            assert_eq!(message.expiry, (message.priority == 9).then_some(expiry));
        }
    }
    assert_eq!(contents["ORDERS"].0.number(attribute::MAXDEPTH), Some(77));
    assert_eq!(contents["OLD"].0.number(attribute::BIT64), Some(0));
    assert_eq!(contents["ALIAS"].0.text(attribute::TARGET), Some("ORDERS"));
}

#[test]
fn the_golden_volume_opens_and_drains() {
    let volume = golden::volume();
    let report = volume.verify().unwrap();
    assert_eq!((&report.findings[..], &report.remnants[..]), (&[][..], &[][..]));
    assert!(report.log_blocks >= 5 && !volume.records_of(RecordId::INDEX).is_empty());
    assert_golden(&volume.drain());
}

#[test]
fn the_golden_backlog_opens_and_drains_and_so_does_its_recipe() {
    let second = Image::unpack(include_bytes!("../../golden/version-2-backlog.volume"));
    for volume in [golden::backlog_volume(), second, golden::build_backlog()] {
        let report = volume.verify().unwrap();
        assert!(report.is_whole() && report.log_blocks == 1, "{report:?}");
        assert_eq!(volume.records_of(RecordId::PAGE).len(), 2 * 18);
        let bodies =
            volume.drain()["BACKLOG"].1.iter().map(|it| it.body.clone()).collect::<Vec<_>>();
        assert_eq!(bodies, [0, 1].map(golden::backlog_body));
    }
}

#[test]
fn the_deep_golden_volume_keeps_its_survivors_ids_and_delays() {
    let volume = golden::deep_volume();
    assert_eq!(volume.verify().unwrap().findings, []);
    assert!(!volume.records_of(RecordId::ID_KEYS).is_empty());
    let rig = Rig::ipl(volume.mount()).unwrap();
    let delayed = rig.qmgr().queue_status("DEEP").unwrap().delayed_messages;
    assert_eq!(delayed, u64::from(golden::DELAYED_MESSAGES));

    let (last, mut queue) =
        (golden::DEEP_MESSAGES - 1, rig.qmgr().open("DEEP", OpenOptions::BROWSE).unwrap());
    for number in [golden::SHARING_AN_ID, last / 2 + 1] {
        let correlation_id = Some([golden::deep_id(number); 2]);
        queue.reselect(Some(Selection { message_id: None, correlation_id }));
        let found = rig.get(&queue).and_then(|lease| rig.read(&lease));
        assert_eq!(found.unwrap().body, golden::deep_body(number));
    }
    let is_left = |it: &u32| *it > last / 2 || it.is_multiple_of(golden::SURVIVES_ONE_IN);
    let expected = (0..=last).filter(is_left).map(golden::deep_body);
    assert!(rig.drain()["DEEP"].1.iter().map(|it| it.body.clone()).eq(expected));
}

#[test]
fn the_golden_backup_restores() {
    assert_golden(&restore(golden::BACKUP).unwrap().drain());
}

#[test]
fn the_golden_files_of_version_2_hold_the_same_and_a_record_of_the_table() {
    let volume = Image::unpack(include_bytes!("../../golden/version-2.volume"));
    for volume in [volume, restore(include_bytes!("../../golden/version-2.backup")).unwrap()] {
        assert_eq!(volume.verify().unwrap().findings, []);
        let rig = Rig::ipl(volume.mount()).unwrap();
        rig.run(rig.system.security.load(Default::default())).unwrap();
        rig.command("DISPLAY CHANNEL(GOLDEN.IN)");
        assert_golden(&rig.drain());
    }
}

#[test]
fn the_recipe_still_makes_those_contents() {
    assert_golden(&golden::build().drain());
}

/// With that change to CTKA, or to the header of a backup.
#[track_caller]
fn assert_refused(name: &str, mark: impl Fn(&mut layout::Record)) {
    let mut volume = golden::volume();
    volume.forge(0, &mark);
    let machine = volume.mount();
    let changes = machine.disk_counts().changes;
    assert!(Rig::ipl(machine.clone()).err().unwrap().contains(name));
    assert_eq!(machine.disk_counts().changes, changes);
    assert!(volume.verify().unwrap_err().to_string().contains(name));
    assert!(volume.salvage().err().unwrap().to_string().contains(name));

    let mut backup = golden::BACKUP.to_vec();
    let header = &mut backup.as_chunks_mut().0[0];
    mark(header);
    let checksum = layout::checksum(&header[8..]);
    header[..8].copy_from_slice(&checksum.to_be_bytes());
    assert!(restore(&backup).err().unwrap().to_string().contains(name));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let newer = FORMAT_VERSION + 1;
    let name =
        format!("format version {newer}, and this release reads only up to {FORMAT_VERSION}");
    assert_refused(&name, |record| record[18..20].copy_from_slice(&newer.to_be_bytes()));
}

#[test]
fn a_feature_that_has_only_room_is_refused_by_name() {
    let names = ["subscriptions", "in-doubt units", "a new kind"];
    for (bit, name) in names.into_iter().enumerate() {
        assert_refused(name, |record| record[855] = 1 << bit);
    }
}

#[test]
fn a_record_that_uses_such_room_is_named_and_not_read() {
    let first_format = layout::HEADER_BYTES + 5;
    let mut volume = golden::volume();
    for record in volume.records_of(RecordId::PAGE) {
        volume.forge(record, |record| record[first_format] = 3);
    }
    let findings = volume.verify().unwrap().findings;
    let name = "a new format of message";
    assert!(findings.iter().any(|it| it.to_string().contains(name)), "{findings:?}");
}
