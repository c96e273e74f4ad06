//! The terminal is the operator's console.

use std::io::Read;
use std::process::Command;
use std::time::Duration;
use std::{io, thread};

use highbar_tests::{Host, Process, Server, Setup, Usage};

use crate::{emulator_id, small};

#[test]
fn typed_commands_are_run_and_answered() {
    let setup = small();
    let mut server = setup.start();
    server.process.type_line("DEFINE QLOCAL(TYPED) DESCR('Zürich → 東京')");
    server.process.type_line("DISPLAY QLOCAL(TYPED) DESCR");
    server.process.wait_for("DESCR(Zürich → 東京)");
    assert!(server.mqsc("DISPLAY QLOCAL(TYPED) DESCR").contains("DESCR(Zürich → 東京)"));
}

#[test]
fn long_lines_arrive_whole_or_not_at_all() {
    let setup = small();
    let mut server = setup.start();
    let spaced = |spaces| format!("DEFINE QLOCAL(W{spaces}){}MAXDEPTH(7)", " ".repeat(spaces));
    server.process.type_line(&spaced(100_000));
    server.process.wait_for("line ignored: it is longer than");
    server.process.type_line(&spaced(20_000));
    server.process.type_line("DISPLAY QLOCAL(W20000) MAXDEPTH");
    server.process.wait_for("QUEUE(W20000)");
    assert_eq!(server.number("DISPLAY QLOCAL(W20000) MAXDEPTH", "MAXDEPTH"), 7);
    assert!(!server.mqsc("DISPLAY QLOCAL(*)").contains("W100000"));
}

#[test]
fn a_piped_script_is_run_to_its_last_line() {
    let setup = small();
    let mut server = setup.start();
    for number in 0..300 {
        server.process.type_line(&format!("ALTER QLOCAL(Q) DESCR('{number:<60}')"));
    }
    server.process.type_line("DISPLAY QLOCAL(Q) DESCR");
    server.process.close_input();
    server.process.wait_for("DESCR(299");
    server.stop();
}

#[test]
fn an_idle_guest_sleeps_whatever_its_input_is() {
    const WATCH: Duration = Duration::from_secs(3);
    let setups = [small(), small(), small(), small()];
    let redirections = ["", "", "</dev/null", "<&-"];
    let mut servers =
        Vec::from_iter(setups.iter().zip(redirections).map(|(setup, redirection)| {
            let (ipl, mut shell) = (setup.command(), Command::new("sh"));
            shell.args(["-c", &format!("exec \"$@\" {redirection}"), "sh"]);
            shell.arg(ipl.get_program()).args(ipl.get_args());
            Server::start(shell)
        }));
    servers[1].process.close_input();

    let cost = |server: &Server| {
        server.process.usage().processor + Usage::of(emulator_id(server)).processor
    };
    let before: Vec<_> = servers.iter().map(cost).collect();
    thread::sleep(WATCH);
    for (server, before) in servers.into_iter().zip(before) {
        let spent = cost(&server) - before;
        assert!(spent < WATCH / 20, "{spent:?} of processor time");
        assert_eq!(server.depth("Q"), 0);
        server.stop();
    }
}

#[test]
fn the_ready_line_is_on_standard_output_and_the_guest_outlives_its_reader() {
    let (setup, (mut reader, writer)) = (small(), io::pipe().unwrap());
    let mut command = setup.command();
    command.stdout(writer);
    let mut process = Process::spawn_reading(command, io::empty());
    let mut shown = Vec::new();
    let address = loop {
        let mut byte = [0];
        reader.read_exact(&mut byte).unwrap();
        shown.push(byte[0]);
        if let Some((_, rest)) = String::from_utf8_lossy(&shown).split_once("READY amqp://")
            && let Some(address) = rest.strip_suffix(['\n', ' '])
        {
            break address.parse().unwrap();
        }
    };
    drop(reader);
    process.type_line("DISPLAY QLOCAL(*) ALL");
    let server = Server { process, address, login: None };
    server.load("Q").send(0..10).assert_exactly(0..10);
    server.stop();
}

#[test]
fn mqm_is_above_the_bar_and_swbs_are_below_it() {
    let setup = Setup::new(Host::Qemu).set("MQM=100G").set("VOLUME=128M").queue("Q");
    let server = setup.start();
    let address = |name: &str| {
        let mut lines = server.process.transcript().iter();
        let rest = lines.find_map(|line| line.split_once(name)?.1.split_once("0x"));
        let digits = rest.unwrap().1.split(|each: char| !each.is_ascii_hexdigit()).next();
        u64::from_str_radix(digits.unwrap(), 16).unwrap()
    };
    assert!(address("MQM 100G at") >= 1 << 31);
    assert!(address("SWBs at") < 1 << 31);

    server.load("Q").send(0..100).assert_exactly(0..100);
    let resident_bytes = Usage::of(emulator_id(&server)).resident_peak_bytes;
    assert!(resident_bytes < 1 << 29, "storage was touched: {resident_bytes} bytes");
}

#[test]
fn the_guests_console_has_a_json_form_and_a_separate_log_is_refused() {
    let setup = small().argument("--log-format=json").set("DISKMAX=1");
    let mut process = Process::spawn(setup.command());
    process.wait_for(r#""id":"CIPL0001I","severity":"info","text":"z/Architecture"#);
    process.wait_for(r#""severity":"warning","text":"DISKMAX has no effect"#);
    process.wait_for(r#""text":"READY amqp://127.0.0.1:"#);
    process.type_line("STOP QMGR");
    process.wait().assert_success();

    let folder = format!("LOGDIR={}", setup.folder().display());
    let setup = setup.set(&folder);
    Process::run(setup.command(), "").assert_refusal("highbar run --set LOGDIR=NONE");
}
