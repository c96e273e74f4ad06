//! Faults that need QEMU's own devices.

use highbar_tests::{Ended, Host, Process, Setup, faults_image};

fn commit(fault: &str) -> Ended {
    let setup = Setup::new(Host::Qemu).set("VOLUME=16M").at_start(fault);
    let mut command = setup.command();
    command.arg("--image").arg(faults_image());
    Process::run(command, "")
}

#[test]
fn a_channel_report_is_told_to_the_operator_and_survived() {
    assert!(commit("machine check").assert_success().contains("CIPL0020W channel report"));
}

#[test]
fn data_cannot_be_run_on_a_cpu_that_can_forbid_it() {
    commit("run the stack").assert_refusal("protection exception");
}

#[test]
fn a_device_error_reaches_the_core() {
    commit("disk").assert_refusal("goes past the end of the disk, which has 4096");
}

#[test]
fn the_test_image_stops_cleanly_when_it_has_no_fault_to_commit() {
    assert!(commit("nothing").assert_success().contains("no such fault"));
}
