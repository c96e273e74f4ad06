//! `highbar demo`.

use std::fs;
use std::path::Path;
use std::process::Command;

use highbar_tests::{Process, highbar, scratch_folder};
use rustix::process::Signal;

fn demo(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = highbar();
    command.current_dir(folder).arg("demo").args(arguments);
    command
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

#[test]
fn the_demo_checks_every_message_and_leaves_nothing_behind() {
    let folder = scratch_folder();
    for (arguments, verdict) in [
        (&["--messages", "20000", "--mqm", "8M"][..], "All 20,000 confirmed messages came back"),
        (&["--messages", "1", "--size", "9"], "All 1 confirmed"),
        (&["--messages", "9", "--size", "4000000", "--mqm", "32M"], "All 9 confirmed"),
    ] {
        let ended = Process::run(demo(folder.path(), arguments), "");
        let shown = ended.assert_success();
        assert!(shown.contains(verdict) && !shown.contains(['\x1b', '\r']), "{shown}");
        assert!(is_empty(folder.path()));
    }
}

#[test]
fn a_demo_that_is_interrupted_or_cannot_start_leaves_nothing_behind() {
    let folder = scratch_folder();
    let mut process = Process::spawn(demo(folder.path(), &["--messages", "1000000"]));
    process.wait_for("pile up");
    process.signal(Signal::INT);
    process.wait().assert_refusal("interrupted");
    Process::run(demo(folder.path(), &["--mqm", "lots"]), "").assert_refusal("MQM");
    assert!(is_empty(folder.path()));
}
