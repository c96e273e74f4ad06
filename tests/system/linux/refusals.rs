//! A start that cannot work says why, and harms nothing.

use std::fs;
use std::net::TcpListener;

use highbar_tests::{Ended, Host, Process, Setup, highbar};

/// A stopped volume with ten messages on `Q`.
fn stocked() -> Setup {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=32M").queue("Q");
    let server = setup.start();
    server.load("Q").send(0..10).assert_exactly(0..10);
    server.stop();
    setup
}

fn run_with(setup: &Setup, arguments: &[&str]) -> Ended {
    let mut command = highbar();
    command.current_dir(setup.folder()).args(["run", "--data", "data"]).args(arguments);
    if !arguments.contains(&"--listen") {
        command.args(["--listen", "127.0.0.1:0"]);
    }
    Process::run(command, "")
}

#[test]
fn bad_options_name_their_cause_and_leave_the_volume_untouched() {
    let setup = stocked();
    let volume = || fs::read(setup.data().join("volume")).unwrap();
    let before = volume();
    fs::write(setup.folder().join("typo.ctka"), "MQM=16M\nMQMSWLP=70\n").unwrap();
    fs::write(setup.folder().join("binary.ctka"), [0, 1, 2, 0xff, 0, 0, 0x1b]).unwrap();
    for (arguments, cause) in [
        (["--set", "MQM=10T"], "MQM"),
        (["--set", "MQM"], "KEY=VALUE"),
        (["--set", "COLOUR=red"], "COLOUR"),
        (["--set", "MQMSWPT=90"], "MQMSWPT"),
        (["--set", "LOG=32M"], "LOG"),
        (["--ctka", "typo.ctka"], "line 2"),
        (["--ctka", "binary.ctka"], "binary.ctka"),
        (["--ctka", "absent.ctka"], "absent.ctka"),
        (["--ctka", "data"], "directory"),
        (["--ctka", "/dev/zero"], "longer than"),
        (["--mqsc", "absent.mqsc"], "absent.mqsc"),
        (["--listen", "5672"], "HOST:PORT"),
        (["--listen", "127.0.0.1:65536"], "HOST:PORT"),
        (["--colour", "red"], "--colour"),
    ] {
        run_with(&setup, &arguments).assert_refusal(cause);
    }
    assert!(volume() == before);
    setup.start().load("Q").drain().assert_exactly(0..10);
}

#[test]
fn a_port_in_use_is_refused() {
    let setup = stocked();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let ended = run_with(&setup, &["--listen", &address]);
    ended.assert_refusal("in use");
    ended.assert_refusal(&address);
    setup.start().load("Q").drain().assert_exactly(0..10);
}

#[test]
fn a_second_user_of_a_volume_is_refused_and_the_first_goes_on() {
    let setup = stocked();
    let server = setup.start();
    run_with(&setup, &["--set", "QMNAME=SECOND"]).assert_refusal("in use");
    server.load("Q").drain().assert_exactly(0..10);
    server.stop();
    assert!(!setup.start().mqsc("DISPLAY QMGR").contains("SECOND"));
}

#[test]
fn listening_beyond_loopback_needs_the_flag() {
    run_with(&stocked(), &["--listen", "0.0.0.0:0"]).assert_refusal("not a loopback address");
}

#[test]
fn a_file_that_is_not_a_volume_is_never_formatted() {
    let setup = Setup::new(Host::Linux);
    fs::create_dir(setup.data()).unwrap();
    let (path, text) = (setup.data().join("volume"), "somebody's notes\n".repeat(1000));
    fs::write(&path, &text).unwrap();
    run_with(&setup, &[]).assert_refusal("volume");
    assert!(fs::read_to_string(path).unwrap() == text);
}

#[test]
fn a_data_path_that_is_a_file_is_refused() {
    let setup = Setup::new(Host::Linux);
    fs::write(setup.data(), "").unwrap();
    run_with(&setup, &[]).assert_refusal("cannot open the volume");
}
