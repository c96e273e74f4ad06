//! A log in a file of its own, through power cuts and operators' mistakes.

use highbar_kernel::ipl::Exit;
use highbar_kernel::offline;
use highbar_sim::Outage;
use highbar_simulation::Ending;

use crate::site::{K, Site, assert_exactly};

const APART: &str = "MQM=4M LOG=1M MAXQ=16 LOGDIR=/a";

impl Site {
    #[track_caller]
    fn assert_ipl_stops(&mut self, cause: &str) {
        self.rig.restart(Outage::Kill);
        let verified = offline::verify(self.rig.simulator.clone(), &mut |_| {});
        assert!(verified.unwrap_err().to_string().contains(cause));
        match self.rig.ipl().err() {
            Some(Ending::Exited(Exit::Failed(text))) => assert!(text.contains(cause), "{text}"),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_power_cut_at_any_write_of_a_move_loses_nothing() {
    for (from, to, files) in [
        ("LOGDIR=NONE", "LOGDIR=/a", 1),
        ("LOGDIR=/a", "LOGDIR=/b LOGPREALLOC=ZEROS", 1),
        ("LOGDIR=/a", "LOG=2M", 1),
        ("LOGDIR=/a", "LOGDIR=NONE", 0),
    ] {
        for changes in 0.. {
            let mut site = Site::seeded(changes, &format!("{APART} {from}"));
            site.put("A", 0..10, K);
            site.rig.restart(Outage::PowerCut);
            site.rig.configure(to).unwrap();
            site.rig.simulator.plan_outage(Outage::PowerCut, changes, 0);
            let was_cut = site.rig.ipl().is_err();
            site.restart(Outage::PowerCut);
            site.put("A", 10..20, K);
            site.restart(Outage::PowerCut);
            assert_exactly(&site.drain("A"), 0..20);
            if !was_cut {
                assert!(changes > 10, "{to}: the log has moved");
                assert_eq!(site.rig.simulator.copy_log_files().len(), files);
                break;
            }
        }
    }
}

#[test]
fn a_power_cut_at_any_write_of_a_checkpoint_leaves_a_log_that_is_accepted() {
    for changes in 0..24 {
        let mut site = Site::seeded(changes, APART);
        site.put("A", 0..10, K);
        site.rig.simulator.plan_outage(Outage::PowerCut, changes, 0);
        let _ = site.rig.perform("a checkpoint", async |system| system.qmgr.checkpoint().await);
        site.restart(Outage::PowerCut);
        assert_exactly(&site.drain("A"), 0..10);
    }
}

#[test]
fn a_missing_stale_or_foreign_log_stops_the_ipl_and_the_right_one_then_works() {
    let mut site = Site::new(APART);
    let simulator = site.rig.simulator.clone();
    site.put("A", 0..10, K);
    let (old_volume, of_an_earlier_ipl) = (simulator.medium().clone(), simulator.copy_log_files());
    site.restart(Outage::Kill);
    let before_a_checkpoint = simulator.copy_log_files();
    site.checkpoint();
    site.put("A", 10..20, K);
    site.rig.restart(Outage::Kill);

    let right = simulator.replace_log_files([].into());
    site.assert_ipl_stops("cannot be opened");
    for stale in [of_an_earlier_ipl, before_a_checkpoint] {
        simulator.replace_log_files(stale);
        site.assert_ipl_stops("is older than the volume");
    }
    let strangers = Site::seeded(1, APART).rig.simulator.copy_log_files().into_values();
    simulator.replace_log_files(right.keys().cloned().zip(strangers).collect());
    site.assert_ipl_stops("is not this volume's log");

    simulator.replace_log_files(right);
    let volume = simulator.replace_medium(old_volume);
    site.assert_ipl_stops("has been used with a later state");
    simulator.replace_medium(volume);
    site.restart(Outage::Kill);
    assert_exactly(&site.drain("A"), 0..20);
}

#[test]
fn a_copy_of_the_volume_cannot_take_a_log_that_the_original_has_used_since() {
    let mut site = Site::new(APART);
    let simulator = site.rig.simulator.clone();
    site.put("A", 0..10, K);
    site.checkpoint();
    site.rig.restart(Outage::Kill);
    let copy = simulator.medium().clone();
    site.restart(Outage::Kill);
    site.put("A", 10..20, K);
    site.rig.restart(Outage::Kill);

    let original = simulator.replace_medium(copy);
    site.assert_ipl_stops("has been used with a later state");
    simulator.replace_medium(original);
    site.restart(Outage::Kill);
    assert_exactly(&site.drain("A"), 0..20);
}

#[test]
fn the_room_that_the_log_has_left_counts_towards_the_most_that_the_pool_can_hold() {
    let [apart, within] = ["/a", "NONE"].map(|folder| {
        Site::new(&format!("MQM=4M LOG=1M MAXQ=16 VOLUME=16M LOGDIR={folder}"))
            .qmgr
            .pool_records_max()
    });
    assert_eq!(apart - within, 256);
}
