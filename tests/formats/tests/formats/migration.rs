//! A volume of format 1 becomes one of format 2, wherever the power fails.

use highbar_formats::{Image, Rig, golden};
use highbar_kernel::layout::geometry::{CTKA_RECORDS, ROOT_RECORDS};
use highbar_kernel::layout::{self, RecordId};
use highbar_sim::Outage;

/// Of those copies that are whole.
fn versions(image: &Image, records: [u64; 2]) -> Vec<u16> {
    let whole = records.iter().filter_map(|record| layout::check_whole(&image.0[record]).ok());
    whole.map(|header| header.version.get()).collect()
}

/// The earlier release refuses a volume by CTKA, and must not meet anything of ours before that.
fn assert_anchors_come_first(before: &Image, after: &Image) {
    let changed = after.0.iter().filter(|(at, bytes)| before.0.get(at) != Some(bytes));
    let Some(last_changed) = changed.map(|(at, _)| *at).max() else { return };
    for records in [CTKA_RECORDS, ROOT_RECORDS].into_iter().filter(|it| it[1] < last_changed) {
        let versions = versions(after, records);
        assert!(versions.contains(&2) && !versions.contains(&1), "{records:?}: {versions:?}");
    }
}

#[test]
fn the_migration_survives_a_power_cut_at_every_write() {
    for before in [golden::volume(), golden::backlog_volume()] {
        assert_eq!(versions(&before, CTKA_RECORDS), [1, 1]);
        let contents = before.drain();
        for (writes, delay_ns) in (0..).flat_map(|it| [(it, 0), (it, 50_000), (it, 500_000)]) {
            let machine = before.mount();
            machine.plan_outage(Outage::PowerCut, writes, delay_ns);
            drop(Rig::ipl(machine.clone()));
            if !machine.is_down() && delay_ns == 0 {
                assert!(writes > 4, "each of the four anchors is written");
                break;
            }
            let after = Image::of(&machine);
            assert_anchors_come_first(&before, &after);
            let report = after.verify().unwrap();
            assert!(report.is_whole(), "cut after {writes} writes: {report:?}");
            assert_eq!(after.drain(), contents, "cut after {writes} writes");
        }
    }
}

#[test]
fn the_migration_happens_once_and_leaves_the_backlog_as_it_is() {
    let before = golden::backlog_volume();
    let migrates = |rig: &Rig| rig.machine.console().iter().any(|it| it.contains("HBAR0109I"));
    let rig = Rig::ipl(before.mount()).unwrap();
    assert!(migrates(&rig));
    let after = rig.kill();
    assert_eq!([CTKA_RECORDS, ROOT_RECORDS].map(|it| versions(&after, it)), [[2, 2], [2, 2]]);
    assert!(before.records_of(RecordId::PAGE).iter().all(|it| before.0[it] == after.0[it]));
    assert!(!migrates(&Rig::ipl(after.mount()).unwrap()));
}
