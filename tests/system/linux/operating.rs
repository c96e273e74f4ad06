//! Signals, the console, and limits that the host sets.

use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::{fs, iter};

use highbar_tests::{Host, Load, Process, Server, Setup};
use rustix::process::Signal;

use crate::after_script;

fn small() -> Setup {
    Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=128M").queue("Q")
}

#[test]
fn sigterm_and_sigint_stop_it_cleanly_under_load() {
    for signal in [Signal::TERM, Signal::INT] {
        let setup = Setup::new(Host::Linux).set("MQM=8M").queue("Q");
        let server = setup.start();
        let producer = server.load("Q").start_sending(0..10_000_000);
        server.load("Q").receive(5000).assert_exactly(0..5000);
        server.process.signal(signal);
        server.process.wait().assert_success();
        let confirmed = producer.finish().count();

        let rest = setup.start().load("Q").drain();
        assert!(5000 + rest.count() >= confirmed, "{confirmed} were confirmed; {rest:?}");
        rest.assert_exactly(5000..5000 + rest.count());
    }
}

#[test]
fn the_console_runs_commands_and_can_stop_it() {
    let setup = small();
    let mut server = setup.start();
    server.load("Q").send(0..7).assert_exactly(0..7);
    server.process.type_line(&format!("CLEAR QLOCAL(Q){}", " ".repeat(100_000)));
    server.process.wait_for("line ignored");
    server.process.type_line("DISPLAY QLOCAL(Q) CURDEPTH");
    server.process.wait_for("CURDEPTH(7)");
    server.process.type_line("STOP QMGR");
    server.process.wait().assert_success();
}

/// Starts a queue manager, and returns its output unread from just after the READY line.
fn start_unread(setup: &Setup) -> (Process, Load, impl io::Read + use<>) {
    let (reader, writer) = io::pipe().unwrap();
    let mut command = setup.command();
    command.stdout(writer);
    let process = Process::spawn_reading(command, io::empty());
    let mut output = BufReader::new(reader);
    let ready = (&mut output).lines().map(Result::unwrap).find(|line| line.contains("READY"));
    let port = ready.unwrap().rsplit(':').next().unwrap().parse().unwrap();
    (process, Load::new(port, "Q"), output)
}

#[test]
fn a_console_that_is_closed_or_never_read_does_not_stop_it_serving() {
    for closed in [false, true] {
        let setup = small();
        let (mut process, load, output) = start_unread(&setup);
        let _kept_open = (!closed).then_some(output);
        // Far more output than a pipe holds.
        (0..2000).for_each(|_| process.type_line("HELP"));
        process.close_input();
        load.send(0..1000).assert_exactly(0..1000);
        load.drain().assert_exactly(0..1000);
        process.signal(Signal::TERM);
        process.wait().assert_success();
    }
}

#[test]
fn settings_are_remembered_and_set_overrides_the_file() {
    let setup = Setup::new(Host::Linux);
    let file = setup.folder().join("site.ctka");
    fs::write(&file, "QMNAME=FROM.FILE\r\nVOLUME=32M\r\nMQMSWPL=77\r\n").unwrap();
    let mut first = setup.command();
    first.args(["--set", "QMNAME=FROM.SET", "--ctka"]).arg(file);
    Server::start(first).kill();

    let shown = setup.start().mqsc("ZCTKA DISPLAY");
    assert!(shown.contains("FROM.SET") && shown.contains("77"), "{shown}");
}

#[test]
fn more_connections_than_the_file_limit_allows_leave_it_able_to_serve() {
    let setup = small();
    let server = Server::start(after_script(&[], "ulimit -n 128", &setup.command()));
    let crowd: Vec<_> =
        iter::repeat_with(|| TcpStream::connect(server.address)).take(300).collect();
    assert!(crowd.iter().all(Result::is_ok));
    drop(crowd);
    // The queue manager may turn a client away until it has seen the crowd leave.
    let served = (0..100).any(|_| server.load("Q").send(0..1).count() == 1);
    assert!(served);
    server.stop();
}
