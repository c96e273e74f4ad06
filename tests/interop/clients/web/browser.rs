//! The console in Chromium. The cases are in `tests/interop/node/console`, and ask for what only
//! the owner of the queue managers can do.

use highbar_tests::{Host, Pair, Process, Server, Setup, highbar, reserved_address};

use super::{Web, setup};
use crate::node;

fn cases(file: &str, variables: &[(&str, String)]) -> Process {
    let mut command = node(&format!("tests/interop/node/console/{file}"));
    command.env("HIGHBAR_BIN", highbar().get_program()).envs(variables.iter().cloned());
    Process::spawn(command)
}

fn when_asked(cases: &mut Process, deed: &str, act: impl FnOnce()) {
    cases.wait_for(&format!("PLEASE {deed}"));
    act();
    cases.type_line("done");
}

fn backlog(server: &Server, numbers: std::ops::Range<u64>) {
    server.load("DEEP").size(7168).send(numbers.clone()).assert_exactly(numbers);
}

#[test]
fn the_console_works_in_chromium() {
    let setup = setup(Host::Linux).tls().queue("DEEP");
    let server = setup.start();
    backlog(&server, 0..2500);
    let variables = [("HIGHBAR_URL", server.url()), ("CONSOLE", Web::of(&server).0.to_string())];
    cases("single.test.js", &variables).wait().assert_success();
}

#[test]
fn the_console_agrees_with_mqsc_through_a_failover() {
    let consoles = [reserved_address(), reserved_address()];
    let half = |at| Setup::new(Host::Linux).set("MQM=8M").queue("DEEP").option("--http", at);
    let mut pair = Pair::of(consoles.map(half));
    let (active, mut standby) = pair.start();
    backlog(&active, 0..1500);
    let first = Web::of(&active).0;
    let second = consoles.into_iter().find(|address| *address != first).unwrap();
    let variables = [
        ("FIRST_URL", active.url()),
        ("SECOND_URL", standby.url()),
        ("FIRST_CONSOLE", first.to_string()),
        ("SECOND_CONSOLE", second.to_string()),
    ];
    let (mut cases, mut rejoined) = (cases("pair.test.js", &variables), None);
    when_asked(&mut cases, "kill the first", || {
        active.kill();
        standby.wait_until_ready();
        backlog(&standby, 1500..1600);
    });
    when_asked(&mut cases, "restart the first", || rejoined = Some(pair.first.spawn()));
    cases.wait().assert_success();
}
