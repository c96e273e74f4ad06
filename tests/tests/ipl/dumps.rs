//! Real faults, committed by a test image that shares the machine's code.

use std::path::PathBuf;
use std::sync::LazyLock;

use highbar_tests::{Ended, Host, Process, Setup};

static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| crate::build_image("highbar-s390x-faults"));

fn commit(fault: &str) -> Ended {
    let setup = Setup::new(Host::Qemu).set("VOLUME=16M").at_start(fault);
    let mut command = setup.command();
    command.arg("--image").arg(&*IMAGE);
    Process::run(command, "")
}

/// Returns the PSW's two halves and then the 16 registers.
#[track_caller]
fn dump(fault: &str, reason: &str) -> Vec<u64> {
    let ended = commit(fault);
    ended.assert_refusal(reason);
    let rows = ended.output.lines().skip_while(|line| !line.starts_with("PSW "));
    let words = rows.flat_map(|row| row.split_whitespace().skip(1));
    let values: Vec<_> = words.map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
    assert_eq!(values.len(), 18, "{}", ended.output);
    assert!((1 << 20..2 << 20).contains(&values[1]), "the PSW is outside the image");
    values
}

#[test]
fn a_program_check_shows_its_code_and_the_registers_as_they_were() {
    let values = dump("operation", "program check 0001, operation exception");
    assert_eq!(values[2 + 7], 0x0123_4567_89ab_cdef);
}

#[test]
fn a_store_through_a_null_pointer_is_refused() {
    dump("null", "program check 0004, protection exception");
}

#[test]
fn the_stack_is_guarded_against_frames_of_any_size() {
    dump("small frames", "stack overflow");
    dump("large frames", "stack overflow");
}

#[test]
fn a_machine_check_is_dumped() {
    dump("machine check", "system error: machine check 0040");
}

#[test]
fn a_panic_is_dumped_on_one_line_even_without_a_heap() {
    dump("panic", ": two lines");
    dump("heap", "memory allocation of 1125899906842624 bytes failed");
}

#[test]
fn a_device_error_reaches_the_core() {
    commit("disk").assert_refusal("goes past the end of the disk, which has 4096");
}

#[test]
fn the_test_image_stops_cleanly_when_it_has_no_fault_to_commit() {
    assert!(commit("nothing").assert_success().contains("no such fault"));
}
