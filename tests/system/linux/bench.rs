//! `highbar bench`: what it counts and what it leaves behind, never how fast anything was.

use std::fs;

use highbar_tests::{Process, bench, check_small_bench, scratch_folder};
use rustix::process::Signal;

#[test]
fn a_small_run_measures_all_four_experiments() {
    let report = check_small_bench(&[]);
    assert_eq!(report["emulated"], false);
    assert!(report["direct_io"].is_boolean());
}

#[test]
fn a_run_that_is_interrupted_or_refused_leaves_the_users_files_as_they_were() {
    let folder = scratch_folder();
    let volume = folder.path().join("volume");
    fs::write(&volume, "precious").unwrap();

    let mut process = Process::spawn(bench(folder.path(), &["--only", "recovery", "--scale=.05"]));
    process.wait_for("recovery: 31-bit");
    process.signal(Signal::INT);
    process.wait().assert_refusal("interrupted");
    for (arguments, cause) in [
        (["--json", "volume"], "is not an earlier result"),
        (["--json", "missing/result.json"], "cannot write"),
        (["--svg", "volume"], "cannot make"),
        (["--scale", "NaN"], "from 0.001 to 1"),
        (["--only", "speed"], "checkpoint"),
    ] {
        Process::run(bench(folder.path(), &arguments), "").assert_refusal(cause);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(volume).unwrap(), "precious");
}
