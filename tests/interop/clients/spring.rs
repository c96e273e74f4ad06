//! A Spring Boot listener over Qpid JMS, with every default: a prefetch of 1,000 above all.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use highbar_client::amqp::Header;
use highbar_client::{Connection, message};
use highbar_tests::{Host, Process, Server, Setup, java, reserved_address};

const BOTHRESH: usize = 3;
/// The client asks for more only in steps, so it may hold fewer than its 1,000.
const PREFETCHED_AT_LEAST: u64 = 700;
/// The most that one connection may leave unsettled.
const UNSETTLED_MAX: u64 = 16_384;
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

fn setup(attributes: &str) -> Setup {
    let setup = Setup::new(Host::Linux).set("MQM=16M").option("--listen", reserved_address());
    setup.queue("BACKOUT").at_start(&format!("DEFINE QLOCAL(WORK) {attributes} REPLACE"))
}

fn with_backout_queue() -> Setup {
    setup(&format!("BOTHRESH({BOTHRESH}) BOQNAME(BACKOUT)"))
}

/// The numbers below `count`. Those that have an order for the listener start with it.
fn bodies(count: usize, orders: &[(usize, &str)]) -> Vec<String> {
    let mut bodies = Vec::from_iter((0..count).map(|number| number.to_string()));
    orders.iter().for_each(|(number, order)| bodies[*number] = format!("{order} {number}"));
    bodies
}

fn put(server: &Server, bodies: &[String]) {
    server.client(&["put", "WORK"], bodies.join("\n")).assert_success();
}

fn listener(server: &Server) -> Process {
    let mut command = java("tests/interop/spring", "Listener");
    command.env("HIGHBAR_URL", server.url());
    Process::spawn(command)
}

/// The bodies that the listener has been given, in order.
fn seen(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    let body = |line: &str| Some(line.strip_prefix("saw ")?.strip_suffix('.')?.to_owned());
    lines.into_iter().filter_map(|line| body(line.as_ref())).collect()
}

/// Closes the application in good order.
fn finish(mut listener: Process) -> Vec<String> {
    listener.close_input();
    let output = listener.wait().output;
    // Without these, the prefetch would be given back after each message and prove nothing.
    assert!(output.contains("transacted true, keeps its consumer true"), "{output}");
    seen(output.lines())
}

#[track_caller]
fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "it never came about that {what}");
        thread::sleep(POLL);
    }
}

fn held(server: &Server) -> u64 {
    server.number("DISPLAY QSTATUS(WORK) UNCOM", "UNCOM")
}

#[track_caller]
fn wait_with_full_prefetch(server: &Server, listener: &mut Process, body: &str) {
    listener.wait_for(&format!("saw {body}."));
    wait_until("the prefetch is full", || held(server) >= PREFETCHED_AT_LEAST);
}

#[test]
fn clean_restarts_of_the_listener_and_of_the_queue_manager_move_no_message() {
    let setup = with_backout_queue();
    let mut server = setup.start();
    let bodies = bodies(1500, &[10, 20, 30, 40, 50].map(|number| (number, "wait")));
    put(&server, &bodies);
    let mut listener = listener(&server);
    for number in [10, 20, 30, 40] {
        wait_with_full_prefetch(&server, &mut listener, &bodies[number]);
        listener.type_line("restart");
    }
    // Each of these stops catches the listener at work on the same message.
    for _ in 0..BOTHRESH {
        wait_with_full_prefetch(&server, &mut listener, &bodies[50]);
        server.stop();
        server = setup.start();
        listener.type_line("go");
    }
    wait_with_full_prefetch(&server, &mut listener, &bodies[50]);
    listener.type_line("go");
    wait_until("WORK is empty", || server.depth("WORK") == 0);
    assert_eq!(server.depth("BACKOUT"), 0);
    let mut seen = finish(listener);
    assert_eq!(seen.len(), bodies.len() + BOTHRESH);
    seen.dedup();
    assert_eq!(seen, bodies);
}

#[test]
fn a_message_that_halts_the_jvm_is_moved_and_the_999_prefetched_with_it_are_processed() {
    let setup = with_backout_queue();
    let server = setup.start();
    let bodies = bodies(1000, &[(0, "wait"), (10, "halt")]);
    put(&server, &bodies);
    let (mut running, mut all, mut halts) = (listener(&server), BTreeSet::new(), 0);
    wait_with_full_prefetch(&server, &mut running, &bodies[0]);
    running.type_line("go");
    loop {
        wait_until("it halts or ends its work", || {
            running.has_ended() || server.depth("WORK") == 0
        });
        if !running.has_ended() {
            break;
        }
        let ended = running.wait();
        assert_eq!(ended.status.code(), Some(3), "{}", ended.output);
        all.extend(seen(ended.output.lines()));
        halts += 1;
        // The first halt cannot be laid to any one message.
        assert!(halts <= BOTHRESH + 1, "it has halted {halts} times");
        running = listener(&server);
    }
    all.extend(finish(running));
    assert_eq!(server.client(&["get", "BACKOUT"], "").assert_success(), "halt 10\n");
    assert_eq!(all, BTreeSet::from_iter(bodies));
    assert!(halts >= BOTHRESH, "it was moved after {halts} halts");
}

#[test]
fn the_listener_goes_on_however_many_messages_expire_in_its_prefetch() {
    const TTL_MS: u32 = 250;
    const ROUNDS_MAX: usize = 200;
    let setup = setup("");
    let server = setup.start();
    let mut listener = listener(&server);
    let mut connection = Connection::open(&server.url().parse().unwrap()).unwrap();
    let sender = connection.sender("WORK").unwrap();
    let stale = message::text(Header { ttl_ms: Some(TTL_MS), ..Header::default() }, "stale");
    let (mut prefetched, mut rounds) = (0, 0);
    loop {
        connection.put(sender, &message::text(Header::default(), "wait")).unwrap();
        listener.wait_for("saw wait.");
        // On a busy machine, some reach the listener in time.
        let in_time = seen(listener.transcript()).iter().filter(|body| *body == "stale").count();
        if prefetched > UNSETTLED_MAX + in_time as u64 {
            break;
        }
        let before = held(&server);
        (0..1000).for_each(|_| _ = connection.send(sender, &stale).unwrap());
        while connection.outcome(sender).unwrap().is_some() {}
        prefetched += held(&server).saturating_sub(before);
        thread::sleep(Duration::from_millis(TTL_MS.into()));
        listener.type_line("go");
        rounds += 1;
        assert!(rounds < ROUNDS_MAX, "only {prefetched} were prefetched");
    }
    listener.type_line("go");
    put(&server, &["fresh".into()]);
    listener.wait_for("saw fresh.");
    // Spring gives up a stalled consumer after a minute, and a new connection would hide the stall.
    let connections = listener.transcript().iter().filter(|it| it.contains("connected to server"));
    assert_eq!(connections.count(), 1);
    wait_until("WORK is empty", || server.depth("WORK") == 0);
    finish(listener);
}

#[test]
fn a_message_that_the_listener_throws_on_neither_spins_nor_holds_up_the_rest() {
    const WATCH: Duration = Duration::from_secs(3);
    const TRIES_MAX: usize = 30;
    let setup = setup("");
    let server = setup.start();
    let bodies = bodies(300, &[(10, "throw")]);
    put(&server, &bodies);
    let mut listener = listener(&server);
    listener.wait_for("saw 299.");
    thread::sleep(WATCH);
    let (failed, rest): (Vec<_>, Vec<_>) =
        finish(listener).into_iter().partition(|body| *body == bodies[10]);
    assert_eq!(rest, [&bodies[..10], &bodies[11..]].concat());
    assert!((2..=TRIES_MAX).contains(&failed.len()), "it was tried {} times", failed.len());
    assert_eq!(server.depth("WORK"), 1);
}
