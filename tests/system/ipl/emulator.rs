//! How `highbar ipl` starts, refuses to start, and ends.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;

use highbar_tests::{Host, Process, Server, boot_image};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{signal_emulator, small};

#[test]
fn sigterm_and_ctrl_c_each_stop_the_guest_cleanly() {
    let setup = small();
    let server = setup.start();
    server.load("Q").send(0..100).assert_exactly(0..100);
    assert!(server.stop().contains("queue manager stopped"));

    // A terminal signals the whole process group.
    let mut command = setup.command();
    command.process_group(0);
    let server = Server::start(command);
    assert_eq!(server.depth("Q"), 100);
    kill_process_group(Pid::from_raw(server.process.id() as i32).unwrap(), Signal::INT).unwrap();
    assert!(server.process.wait().assert_success().contains("queue manager stopped"));
}

#[test]
fn a_stop_asked_for_during_the_ipl_is_not_lost() {
    let setup = small();
    let mut process = Process::spawn(setup.command());
    process.wait_for("CIPL0001I");
    process.signal(Signal::TERM);
    process.wait().assert_success();
}

#[test]
fn the_emulator_ends_when_its_parent_is_killed() {
    let setup = small();
    // This waits for the end of standard error, which the emulator shares.
    setup.start().kill();
    setup.start().stop();
}

#[test]
fn an_emulator_that_is_told_to_quit_is_not_a_clean_stop() {
    let setup = small();
    let server = setup.start();
    signal_emulator(&server, Signal::TERM);
    server.process.wait().assert_refusal("ended while the queue manager was running");
}

#[test]
fn a_volume_or_a_port_in_use_is_refused_and_its_user_is_undisturbed() {
    let setup = small();
    let server = setup.start();
    setup.assert_refused("in use by another process");
    let setup = setup.on(Host::Linux);
    setup.assert_refused("in use by another process");
    assert_eq!(server.depth("Q"), 0);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let cause = format!("{address}: Address already in use");
    small().argument(&format!("--listen={address}")).assert_refused(&cause);
}

#[test]
fn the_guest_refuses_an_address_that_others_can_reach_and_that_fails_the_command() {
    small().argument("--listen=0.0.0.0:0").assert_refused("is not a loopback address");
}

#[test]
fn what_is_missing_is_named() {
    small().argument("--dasd=eckd").assert_refused("--dasd needs --on hercules");
    small().argument("--image=/no/such/image").assert_refused("/no/such/image");

    let setup = small();
    let not_an_image = setup.folder().join("notes");
    fs::write(&not_an_image, "text").unwrap();
    let mut command = setup.command();
    command.arg("--image").arg(not_an_image);
    Process::run(command, "").assert_refusal("is not a usable s390x image");

    let mut command = setup.command();
    command.arg("--image").arg(boot_image()).env("PATH", setup.folder());
    Process::run(command, "").assert_refusal("qemu-system-s390x is not on PATH");
}
