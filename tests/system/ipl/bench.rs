//! `highbar bench --on qemu`.

use highbar_tests::{Process, bench, bench_image, check_small_bench, faults_image, scratch_folder};

#[test]
fn the_bare_machine_runs_all_four_experiments_and_is_marked_as_emulated() {
    let report = check_small_bench(&["--on", "qemu", "--image", bench_image().to_str().unwrap()]);
    assert_eq!(report["emulated"], true);
}

#[test]
fn an_image_that_runs_no_trial_is_named_and_leaves_nothing_behind() {
    let folder = scratch_folder();
    let command = bench(folder.path(), &["--on=qemu", "--image", faults_image().to_str().unwrap()]);
    Process::run(command, "").assert_refusal("gave no result");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
