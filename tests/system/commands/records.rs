//! Accounting and statistics records.

use highbar_client::{Connection, message};
use highbar_tests::Server;
use serde_json::{Value, json};

use crate::connections::{connect, eventually};
use crate::{assert_fails, get, put, setup};

const ACCOUNTING: &str = "SYSTEM.ADMIN.ACCOUNTING.QUEUE";
const STATISTICS: &str = "SYSTEM.ADMIN.STATISTICS.QUEUE";

/// Reads a queue of records through one connection, which makes no record of its own meanwhile.
struct Reader(Connection, highbar_client::Receiver);

impl Reader {
    fn new(server: &Server, queue: &str) -> Self {
        let mut connection = connect(server, "reader");
        let receiver = connection.receiver(queue).unwrap();
        Self(connection, receiver)
    }

    /// Passes over those that are not wanted.
    fn next(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(|| {
            let records = std::iter::from_fn(|| {
                let delivery = self.0.fetch(self.1, 1).unwrap().pop()?;
                self.0.accept(delivery.id);
                Some(serde_json::from_slice(&message::body(&delivery.message).unwrap()).unwrap())
            });
            records.into_iter().find(&is_wanted)
        })
    }
}

#[track_caller]
fn assert_has(record: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&record[key], value, "{key} in {record:#}");
    }
}

fn visit(server: &Server, application: &str, queues: &[&str]) {
    let mut connection = connect(server, application);
    queues.iter().for_each(|queue| _ = connection.sender(queue).unwrap());
    connection.close().unwrap();
}

#[test]
fn nothing_is_recorded_until_it_is_switched_on() {
    let setup = setup().queue("Q");
    let server = &setup.start();
    put(server, "Q", "m\n");
    server.mqsc("RESET QMGR TYPE(STATISTICS)");
    assert_fails(server, "DISPLAY QUEUE(SYSTEM.ADMIN.*)", "AMQ8147E");
    server.mqsc("ALTER QMGR ACCTMQI(ON) STATQ(ON)");
    assert_eq!(server.depth(STATISTICS), 0);
    assert_eq!(server.number(&format!("DISPLAY QLOCAL({ACCOUNTING})"), "MAXDEPTH"), 3000);
}

#[test]
fn a_connections_record_counts_all_that_it_did() {
    let setup = setup().queue("Q").at_start("ALTER QMGR ACCTMQI(ON) ACCTQ(ON)");
    let server = &setup.start();
    let (mut app, sent) = (connect(server, "app\n\"1\""), message::persistent(b"hello"));
    let sender = app.sender("Q").unwrap();
    (0..3).for_each(|_| app.put(sender, &sent).unwrap());
    app.close_sender(sender).unwrap();
    let (browser, receiver) = (app.browser("Q").unwrap(), app.receiver("Q").unwrap());
    assert_eq!(app.fetch(browser, 9).unwrap().len(), 3);
    for end in [Connection::commit, Connection::back_out] {
        app.begin().unwrap();
        let delivery = app.fetch(receiver, 1).unwrap().remove(0);
        app.accept(delivery.id);
        end(&mut app).unwrap();
    }
    app.close().unwrap();

    let record = Reader::new(server, ACCOUNTING).next(|_| true);
    let counts = json!({
        "opens": 3, "closes": 3, "puts": 3, "put_bytes": 3 * sent.len(), "gets": 2,
        "get_bytes": 2 * sent.len(), "browses": 3, "browse_bytes": 3 * sent.len(),
    });
    assert_has(&record, counts.clone());
    assert_has(&record["queues"][0], counts);
    let identity = json!({
        "type": "accounting", "sequence": 1, "appltag": "app\n\"1\"", "pid": std::process::id(),
        "conname": "127.0.0.1", "disconnected": true, "commits": 1, "backouts": 1,
    });
    assert_has(&record, identity);
    assert!(record["connected"].as_str() <= record["end"].as_str());
}

#[test]
fn a_long_connections_records_add_up() {
    let setup = setup().queue("Q").at_start("ALTER QMGR ACCTQ(ON) ACCTINT(1)");
    let server = &setup.start();
    let (mut app, mut reader) = (connect(server, "app"), Reader::new(server, ACCOUNTING));
    let sender = app.sender("Q").unwrap();
    let mut next = || reader.next(|record| record["appltag"] == "app");
    let first = next();
    assert_has(&first, json!({"opens": 1, "puts": 0, "disconnected": false}));
    app.put(sender, &message::nonpersistent(b"m")).unwrap();
    let second = next();
    assert_has(&second, json!({"opens": 0, "puts": 1, "conn": first["conn"]}));
    assert_has(&second["queues"][0], json!({"queue": "Q", "puts": 1}));
    app.close().unwrap();
    assert_has(&next(), json!({"puts": 0, "closes": 1, "disconnected": true}));
}

#[test]
fn a_queues_own_switch_overrules_all_but_none() {
    let setup =
        setup().queue("Q").at_start("DEF QL(ON) ACCTQ(ON)").at_start("DEF QL(OFF) ACCTQ(OFF)");
    let server = &setup.start();
    server.mqsc("ALTER QMGR ACCTMQI(ON)");
    let mut reader = Reader::new(server, ACCOUNTING);
    for (switch, expected) in [("OFF", &["ON"][..]), ("ON", &["ON", "Q"]), ("NONE", &[])] {
        server.mqsc(&format!("ALTER QMGR ACCTQ({switch})"));
        visit(server, "app", &["Q", "ON", "OFF"]);
        let record = reader.next(|record| record["appltag"] == "app");
        let queues = record["queues"].as_array().unwrap().iter().map(|it| it["queue"].clone());
        assert_eq!(queues.collect::<Vec<_>>(), expected, "{switch}");
    }
}

#[test]
fn statistics_give_each_intervals_own_counts() {
    let setup = setup().queue("Q").queue("IDLE").at_start("ALTER QMGR STATMQI(ON) STATQ(ON)");
    let mut server = setup.start();
    let mut reader = Reader::new(&server, STATISTICS);
    put(&server, "Q", "a\nb\nc\n");
    server.process.type_line("RESET QMGR TYPE(STATISTICS)");
    assert_has(&reader.next(|_| true), json!({"type": "statistics", "connects": 2, "puts": 3}));
    let record = reader.next(|_| true);
    assert_eq!(record["queues"].as_array().unwrap().len(), 1, "{record}");
    assert_has(&record["queues"][0], json!({"queue": "Q", "puts": 3, "gets": 0, "depth": 3}));

    assert_eq!(get(&server, "Q"), "a\nb\nc\n");
    server.process.type_line("ALTER QMGR STATINT(1)");
    assert_has(&reader.next(|_| true), json!({"connects": 1, "puts": 0, "start": record["end"]}));
    let expected = json!({"puts": 0, "gets": 3, "start_depth": 3, "depth": 0});
    assert_has(&reader.next(|_| true)["queues"][0], expected);
}

#[test]
fn records_that_nobody_reads_stay_bounded_and_the_newest_are_kept() {
    let names: Vec<_> = (0..40).map(|number| format!("Q{number:047}")).collect();
    let queues: Vec<_> = names.iter().map(String::as_str).collect();
    let setup = queues.iter().fold(setup().set("VOLUME=32M"), |setup, queue| setup.queue(queue));
    let server = &setup.start();
    server.mqsc("ALTER QMGR ACCTQ(ON)");
    let kept_after = |visits: u64, queues: &[&str]| {
        (0..visits).for_each(|_| visit(server, "app", queues));
        visit(server, "last", &queues[..1]);
        let mut browsing = connect(server, "browser");
        let (browser, mut kept) = (browsing.browser(ACCOUNTING).unwrap(), Vec::<Value>::new());
        eventually(|| {
            for delivery in browsing.fetch(browser, 1000).unwrap() {
                let body = message::body(&delivery.message).unwrap();
                kept.push(serde_json::from_slice(&body).unwrap());
            }
            kept.last().filter(|record| record["appltag"] == "last").map(drop)
        });
        kept
    };
    server.mqsc(&format!("ALTER QLOCAL({ACCOUNTING}) MAXDEPTH(5) DEFPSIST(YES) ACCTQ(OFF)"));
    assert_eq!(kept_after(20, &queues[..1]).last().unwrap()["sequence"], 21);
    assert_eq!(server.depth(ACCOUNTING), 5);

    server.mqsc(&format!("ALTER QLOCAL({ACCOUNTING}) MAXDEPTH(999999) DEFPSIST(NO)"));
    server.mqsc(&format!("CLEAR QLOCAL({ACCOUNTING})"));
    let kept = kept_after(120, &queues);
    let record_bytes = kept[0].to_string().len() as u64;
    assert!(120 * record_bytes > 600 << 10);
    assert!((400 << 10..=520 << 10).contains(&(server.depth(ACCOUNTING) * record_bytes)));
    assert_has(&kept[0]["queues"][0], json!({"queue": "*", "opens": 8}));
    assert_eq!(kept.last().unwrap()["sequence"], 142);
}

#[test]
fn records_that_cannot_be_put_are_reported_and_leave_a_gap() {
    let setup = setup().queue("Q").at_start("ALTER QMGR ACCTQ(ON)");
    let mut server = setup.start();
    server.mqsc(&format!("ALTER QLOCAL({ACCOUNTING}) PUT(DISABLED)"));
    visit(&server, "lost", &["Q"]);
    assert!(server.process.wait_for("HBAR0701W").contains("2051"));
    server.mqsc(&format!("DELETE QLOCAL({ACCOUNTING})"));
    visit(&server, "kept", &["Q"]);
    eventually(|| server.client(&["browse", ACCOUNTING], "").status.success().then_some(()));
    let record = Reader::new(&server, ACCOUNTING).next(|_| true);
    assert_has(&record, json!({"appltag": "kept", "sequence": 2}));
}
