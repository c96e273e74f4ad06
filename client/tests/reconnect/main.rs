//! What our client does when its connection is lost.

mod proxy;

use std::net::TcpListener;
use std::process::Command;
use std::thread;
use std::time::Duration;

use highbar_client::{
    Access, Client, Connection, Error, Opening, Options, Queue, Search, Unit, message,
};
use highbar_tests::{Host, Process, Server, Setup, Signal};
use proxy::Proxy;

const PATIENCE: Duration = Duration::from_secs(120);

fn start() -> (Setup, Server) {
    let setup = Setup::new(Host::Linux).set("VOLUME=256M").queue("Q").queue("R");
    let server = setup.start();
    (setup, server)
}

fn connect(urls: &str) -> Client {
    Client::connect(Options { reconnect_for: Some(PATIENCE), ..urls.parse().unwrap() }).unwrap()
}

fn next(client: &mut Client, queue: Queue, unit: Unit) -> Option<String> {
    let received = client.get(queue, Search::default()).unwrap()?;
    if received.is_locked() {
        client.accept(&received, unit).unwrap();
    }
    Some(String::from_utf8(message::body(&received.message).unwrap().into()).unwrap())
}

#[test]
fn an_address_that_hangs_is_passed_over_and_one_that_is_slow_is_waited_for() {
    let (_setup, server) = start();
    let hung = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = format!("amqp://{},{}", hung.local_addr().unwrap(), server.url());
    let options = Options { timeout: Duration::MAX, ..urls.parse().unwrap() };
    let answering = || Connection::connect(&options).unwrap().url().port;
    assert_eq!(answering(), server.address.port());

    let brief = Options { timeout: Duration::from_millis(100), ..options.clone() };
    server.process.signal(Signal::STOP);
    assert!(matches!(Connection::connect(&brief), Err(Error::TimedOut { .. })));

    let refusing = Proxy::new(None);
    let slow_first = format!("{},{}", server.url(), refusing.url());
    let connecting = thread::spawn(move || Connection::connect(&slow_first.parse().unwrap()));
    thread::sleep(Duration::from_secs(5));
    server.process.signal(Signal::CONT);
    assert_eq!(connecting.join().unwrap().unwrap().url().port, server.address.port());
}

#[test]
fn puts_whose_replies_were_lost_arrive_once_and_in_order() {
    let (_setup, server) = start();
    let proxy = Proxy::new(Some(server.address));
    let mut client = connect(&proxy.url());
    let queue = client.open("Q", Access::Put).unwrap();
    let messages: Vec<_> =
        (0..3000).map(|it| message::persistent(format!("{it}").as_bytes())).collect();
    for part in [&messages[..1], &messages[1..1500], &messages[1500..]] {
        proxy.lose_next_reply();
        assert!(client.put_all(queue, part, Unit::Outside).iter().all(Result::is_ok));
    }
    assert_eq!(client.reconnections(), 3);
    let expected: String = (0..3000).map(|number| format!("{number}\n")).collect();
    assert!(server.client(&["get", "Q"], "").assert_success().starts_with(&expected));
    assert_eq!(server.number("DISPLAY QSTATUS(Q) GETS", "GETS"), 3000);
}

#[test]
fn such_a_put_is_not_sent_to_another_queue_manager_as_well() {
    let (_setup, server) = start();
    let elsewhere = Setup::new(Host::Linux).set("VOLUME=256M").set("QMNAME=OTHER").queue("Q");
    let other = elsewhere.start();
    let proxy = Proxy::new(Some(server.address));
    let mut client = connect(&proxy.url());
    let (queue, order) = (client.open("Q", Access::Put).unwrap(), message::persistent(b"x"));
    client.put(queue, &order, Unit::Outside).unwrap();
    proxy.send_new_clients_to(other.address);
    proxy.lose_next_reply();
    assert_eq!(client.put(queue, &order, Unit::Outside), Err(Error::InDoubt("the put")));
    assert_eq!((server.depth("Q"), other.depth("Q")), (2, 0));
    client.put(queue, &order, Unit::Outside).unwrap();
    assert_eq!(other.depth("Q"), 1);
}

#[test]
fn a_unit_of_maxumsgs_puts_commits_whatever_was_put_outside_it_meanwhile() {
    let (_setup, server) = start();
    let mut client = connect(&server.url());
    let (queue, order) = (client.open("Q", Access::Put).unwrap(), message::persistent(b"x"));
    for limit in [10_000, 40] {
        server.mqsc(&format!("ALTER QMGR MAXUMSGS({limit})"));
        for unit in [Unit::Inside, Unit::Outside].repeat(40) {
            client.put(queue, &order, unit).unwrap();
        }
        assert_eq!(client.commit(), Ok(()), "MAXUMSGS({limit})");
    }
    assert_eq!(server.depth("Q"), 160);
    let getter = client.open("Q", Access::Get).unwrap();
    for _ in 0..160 {
        assert_eq!(client.get(getter, Search::default()).unwrap().unwrap().message, order);
    }
}

#[test]
fn without_reconnection_such_a_put_is_in_doubt() {
    let (_setup, server) = start();
    let proxy = Proxy::new(Some(server.address));
    let mut client = Client::connect(proxy.url().parse().unwrap()).unwrap();
    let (queue, order) = (client.open("Q", Access::Put).unwrap(), message::persistent(b"x"));
    client.put(queue, &order, Unit::Outside).unwrap();
    proxy.lose_next_reply();
    assert!(matches!(client.put(queue, &order, Unit::Outside), Err(Error::InDoubt(_))));
    assert!(matches!(client.put(queue, &order, Unit::Outside), Err(Error::Network(_))));
    assert_eq!(server.depth("Q"), 2);
}

#[test]
fn a_lost_unit_is_said_to_be_rolled_back_and_a_lost_commit_to_be_in_doubt() {
    let (_setup, server) = start();
    let proxy = Proxy::new(Some(server.address));
    let mut client = connect(&proxy.url());
    let (input, output) =
        (client.open("Q", Access::GetExclusive).unwrap(), client.open("R", Access::Put).unwrap());
    let bill = message::persistent(b"bill");
    server.client(&["put", "Q"], "order\n").assert_success();

    assert_eq!(next(&mut client, input, Unit::Inside).unwrap(), "order");
    proxy.lose_next_reply();
    assert_eq!(client.put(output, &bill, Unit::Inside), Err(Error::RolledBack));
    assert_eq!(client.put(output, &bill, Unit::Inside), Err(Error::RolledBack));
    assert_eq!(client.commit(), Err(Error::RolledBack));
    assert_eq!((server.depth("Q"), server.depth("R")), (1, 0));

    assert_eq!(next(&mut client, input, Unit::Inside).unwrap(), "order");
    client.put(output, &bill, Unit::Inside).unwrap();
    proxy.lose_next_reply();
    assert_eq!(client.commit(), Err(Error::InDoubt("the commit")));
    assert_eq!((server.depth("Q"), server.depth("R")), (0, 1));
    assert_eq!(client.commit(), Ok(()));
}

#[test]
fn a_message_from_a_lost_connection_cannot_be_accepted_on_the_next() {
    let (_setup, server) = start();
    let proxy = Proxy::new(Some(server.address));
    let mut client = connect(&proxy.url());
    server.client(&["put", "Q"], "a\nb\n").assert_success();
    let queue = client.open("Q", Access::GetExclusive).unwrap();
    let stale = client.get(queue, Search::default()).unwrap().unwrap();
    proxy.switch_to(Some(server.address));
    let again = client.get(queue, Search::default()).unwrap().unwrap();
    assert_eq!(client.accept(&stale, Unit::Outside), Err(Error::RolledBack));
    assert_eq!(server.depth("Q"), 2);
    proxy.lose_next_reply();
    assert!(matches!(client.accept(&again, Unit::Outside), Err(Error::InDoubt(_))));
    assert_eq!(next(&mut client, queue, Unit::Outside).unwrap(), "b");
}

#[test]
fn the_next_address_gets_the_links_and_a_browse_starts_again() {
    let (_setup, server) = start();
    let (first, second) = (Proxy::new(Some(server.address)), Proxy::new(Some(server.address)));
    let mut client = connect(&format!("{},{}", first.url(), second.url()));
    server.client(&["put", "Q"], "a\nb\n").assert_success();
    let (browser, replies) = (
        client.open("Q", Access::Browse).unwrap(),
        client.open_with(Opening::temporary()).unwrap(),
    );
    let name = client.name(replies).unwrap().to_owned();
    assert_eq!(next(&mut client, browser, Unit::Outside).unwrap(), "a");
    first.switch_to(None);
    assert_eq!(next(&mut client, browser, Unit::Outside).unwrap(), "a");
    server.client(&["put", &name], "reply\n").assert_success();
    assert_eq!(next(&mut client, replies, Unit::Outside).unwrap(), "reply");
}

#[test]
fn it_gives_up_in_time_and_does_not_undo_stop_conn() {
    let (_setup, server) = start();
    let proxy = Proxy::new(Some(server.address));
    let reconnect_for = Some(Duration::from_millis(200));
    let mut client =
        Client::connect(Options { reconnect_for, ..proxy.url().parse().unwrap() }).unwrap();
    proxy.switch_to(None);
    assert!(matches!(client.open("Q", Access::Put), Err(Error::Network(_))));
    assert!(client.broken().is_some());

    let options = Options {
        application: "victim".into(),
        reconnect_for: Some(PATIENCE),
        ..server.url().parse().unwrap()
    };
    let mut client = Client::connect(options).unwrap();
    let queue = client.open("Q", Access::Get).unwrap();
    let shown = server.mqsc("DISPLAY CONN(*) WHERE(APPLTAG EQ 'victim') PID");
    assert!(shown.contains(&format!("PID({})", std::process::id())), "{shown}");
    let id = shown.split_whitespace().rfind(|word| word.starts_with("CONN(")).unwrap();
    server.mqsc(&format!("STOP {id}"));
    let stopped = client.get(queue, Search { wait: PATIENCE, ..Search::default() });
    assert!(matches!(stopped, Err(Error::Closed(Some(_)))), "{stopped:?}");
    assert_eq!(client.reconnections(), 0);
}

#[test]
fn the_rust_example_runs() {
    let (_setup, server) = start();
    // Any `cargo test` that does not name one test target builds it.
    let mut example =
        Command::new(std::env::current_exe().unwrap().with_file_name("../examples/orders"));
    example.arg("Q").env("HIGHBAR_URL", server.url());
    assert!(Process::run(example, "").assert_success().contains("one tea"));
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn a_call_that_could_have_no_effect_is_refused() {
    let (_setup, server) = start();
    let mut client = connect(&server.url());
    let selecting = Opening { selector: "n = 1".into(), ..Opening::new("Q", Access::Put) };
    assert!(matches!(client.open_with(selecting), Err(Error::Usage(_))));
    let [out, browser] = [Access::Put, Access::Browse].map(|it| client.open("Q", it).unwrap());
    client.put(out, &message::persistent(b"stays"), Unit::Outside).unwrap();
    let browsed = client.get(browser, Search::default()).unwrap().unwrap();
    assert!(matches!(client.accept(&browsed, Unit::Outside), Err(Error::Usage(_))));
}
