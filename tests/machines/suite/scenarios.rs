//! What every machine must do. The client is Qpid Proton, and it checks every byte.

use std::thread;
use std::time::{Duration, Instant};

use highbar_tests::Server;

use crate::runner::{self, MQM_BYTES, Runner};

const BODY_BYTES: u64 = 7168;
const PATIENCE: Duration = Duration::from_secs(180);

fn messages_to_fill_mqm(times: u64) -> u64 {
    (times * MQM_BYTES).div_ceil(BODY_BYTES)
}

fn put(server: &Server, numbers: std::ops::Range<u64>) {
    server.load("Q").size(BODY_BYTES).send(numbers.clone()).assert_exactly(numbers);
}

fn drain(server: &Server, numbers: std::ops::Range<u64>) {
    server.load("Q").size(BODY_BYTES).drain().assert_exactly(numbers);
    assert_eq!(server.depth("Q"), 0);
}

/// It names its devices, serves, stops cleanly, and starts again with what it had.
pub fn ipl(runner: &Runner) {
    let setup = runner.setup().set("QMNAME=SCENARIO");
    let server = setup.start();
    put(&server, 0..20);
    let console = server.stop();
    let expected = ["queue manager SCENARIO: MQM 4M", "queue manager stopped"];
    for text in runner.announces.iter().chain(&expected) {
        assert!(console.contains(text), "no {text:?} in {console}");
    }
    drain(&setup.start(), 0..20);
}

/// What is typed is run, answered, and seen by clients, and it can stop the machine.
pub fn console(runner: &Runner) {
    let setup = runner.blank();
    let mut server = setup.start();
    server.process.type_line("DEFINE QLOCAL(TYPED) DESCR('Zürich, 100% [ok]')");
    server.process.type_line("DISPLAY QLOCAL(TYPED) DESCR");
    server.process.wait_for("DESCR(Zürich, 100% [ok])");
    assert!(server.mqsc("DISPLAY QLOCAL(TYPED) DESCR").contains("DESCR(Zürich, 100% [ok])"));
    server.process.type_line("STOP QMGR");
    assert!(server.process.wait().assert_success().contains("queue manager stopped"));
}

/// Five times MQM outlives a killed machine, and comes back whole and in order.
pub fn backlog(runner: &Runner) {
    let (setup, count) = (runner.setup(), messages_to_fill_mqm(5));
    let server = setup.start();
    put(&server, 0..count);
    runner.cut_power(server);
    let server = setup.start();
    assert_eq!(server.depth("Q"), count);
    drain(&server, 0..count);
}

/// Even nonpersistent messages, which no checkpoint files, leave memory and are read back.
pub fn sweep(runner: &Runner) {
    let (setup, count) = (runner.setup(), messages_to_fill_mqm(2));
    let server = setup.start();
    let status = |name| server.number("DISPLAY QSTATUS(Q) ALL", name);
    let load = server.load("Q").size(BODY_BYTES).nonpersistent();
    load.send(0..count).assert_exactly(0..count);
    assert!(status("SWEEPS") > 0);
    load.drain().assert_exactly(0..count);
    assert!(status("PROUNSWP") + status("REAUNSWP") > 0);
}

/// The machine dies in the middle of a stream of puts, and none that it confirmed is lost.
pub fn power_cut(runner: &Runner) {
    let setup = runner.setup().set("VOLUME=256M");
    let server = setup.start();
    // One at a time, so that all but the last of those on the queue have been confirmed.
    let producer = server.load("Q").size(500).window(1).start_sending(0..u32::MAX.into());
    let deadline = Instant::now() + PATIENCE;
    while server.depth("Q") <= 100 {
        assert!(Instant::now() < deadline, "the producer is stuck");
        thread::sleep(Duration::from_millis(20));
    }
    runner.cut_power(server);
    let confirmed = producer.finish().count();

    let received = setup.start().load("Q").size(500).drain();
    received.assert_exactly(0..received.count());
    assert!(confirmed >= 100 && (confirmed..=confirmed + 1).contains(&received.count()));
}

/// Definitions, gets and puts since the last checkpoint all come back, and come back once.
pub fn recovery(runner: &Runner) {
    let setup = runner.blank();
    let server = setup.start();
    server.mqsc("DEFINE QLOCAL(Q)\nDEFINE QLOCAL(GONE)");
    put(&server, 0..60);
    server.mqsc("CHECKPOINT QMGR\nDELETE QLOCAL(GONE)\nALTER QLOCAL(Q) MAXDEPTH(777)");
    server.load("Q").size(BODY_BYTES).receive(20).assert_exactly(0..20);
    // The log is written in order, so these confirm the gets too.
    put(&server, 60..80);
    runner.cut_power(server);
    runner.cut_power(setup.start());

    let server = setup.start();
    assert_eq!(server.number("DISPLAY QLOCAL(Q) MAXDEPTH", "MAXDEPTH"), 777);
    assert!(!server.mqsc("DISPLAY QLOCAL(*)").contains("GONE"));
    drain(&server, 20..80);
}

/// A keypoint that is impossible or damaged stops the IPL, by name.
pub fn bad_ctka(runner: &Runner) {
    runner.setup().set("MQM=10T").assert_refused("MQM");
    runner.setup().set("MQMSWPL=50").set("MQMSWPT=70").assert_refused("MQMSWPT");

    let setup = runner.setup().set("QMNAME=TO.BE.DAMAGED");
    setup.start().stop();
    assert!(runner::damage(&setup, "TO.BE.DAMAGED") >= 2);
    setup.assert_refused("CTKA");
}

/// A write that fails is reported and not confirmed, and what was confirmed is safe.
pub fn device_error(runner: &Runner) {
    let setup = runner.setup();
    let mut server = runner.start_breakable(&setup);
    put(&server, 0..20);
    runner.break_disk(&server);
    let late = server.load("Q").size(BODY_BYTES).start_sending(20..21);
    server.process.wait_for("the volume has stopped");
    assert_eq!(late.finish().count(), 0);
    server.process.signal(rustix::process::Signal::TERM);
    server.process.wait().assert_refusal("what was confirmed is safe");
    drain(&setup.start(), 0..20);
}

/// With nothing to do it takes under 5% of a host core.
pub fn idle(runner: &Runner) {
    const WATCH: Duration = Duration::from_secs(3);
    let setup = runner.setup();
    let server = setup.start();
    let before = runner::processor_time(&server);
    thread::sleep(WATCH);
    let spent = runner::processor_time(&server) - before;
    assert!(spent < WATCH / 20, "{spent:?} of processor time in {WATCH:?}");
    assert_eq!(server.depth("Q"), 0);
}
