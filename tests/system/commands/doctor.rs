//! `highbar doctor`: each finding, provoked by a client, and none under a healthy load.

use highbar_client::message;
use highbar_tests::{Process, Server, highbar};
use serde_json::{Value, json};

use crate::connections::{assert_turned_away, connect, eventually, options};
use crate::{put, setup};

/// Also checks the exit status.
#[track_caller]
fn report(server: &Server, arguments: &[&str]) -> Value {
    let ended = server.client(&[&["doctor", "--json"], arguments].concat(), "");
    let report: Value = serde_json::from_str(&ended.output).unwrap_or_else(|_| panic!("{ended:?}"));
    let is_well = report["findings"] == json!([]);
    assert_eq!(ended.status.code(), Some(if is_well { 0 } else { 10 }));
    report
}

#[track_caller]
pub fn findings(server: &Server, arguments: &[&str]) -> Vec<Value> {
    report(server, arguments)["findings"].as_array().unwrap().clone()
}

#[track_caller]
pub fn assert_says(finding: &Value, phrases: &[&str]) {
    let said = finding.to_string();
    phrases.iter().for_each(|it| assert!(said.contains(it), "no {it:?} in {finding:#}"));
}

#[track_caller]
pub fn assert_only_finding(server: &Server, phrases: &[&str]) {
    let findings = findings(server, &[]);
    assert_eq!(findings.len(), 1, "{findings:#?}");
    assert_says(&findings[0], phrases);
}

#[test]
fn a_healthy_load_has_its_handles_summed_and_gives_no_finding() {
    let setup = setup().queue("IN").at_start("DEFINE QLOCAL(OUT) MAXDEPTH(1000)");
    let server = &setup.start();
    server.mqsc("ALTER QMGR MAXCHL(20)");
    let mut pool: Vec<_> = (0..3).map(|_| connect(server, "listener")).collect();
    let links = pool.iter_mut().map(|it| (it.receiver("IN").unwrap(), it.sender("OUT").unwrap()));
    let links: Vec<_> = links.collect();
    let mut shop = connect(server, "shop");
    let (requests, _spare) = (shop.sender("IN").unwrap(), shop.sender("IN").unwrap());
    for index in 0..60 {
        shop.put(requests, &message::nonpersistent(b"request")).unwrap();
        let (listener, (receiver, sender)) = (&mut pool[index % 3], links[index % 3]);
        listener.begin().unwrap();
        let request = listener.fetch(receiver, 1).unwrap().remove(0);
        listener.accept(request.id);
        listener.put(sender, &message::nonpersistent(b"reply")).unwrap();
        listener.commit().unwrap();
        // Neither can be kept for the next message, so neither is a fault.
        let selecting = shop.selecting("OUT", false, &format!("JMSCorrelationID = '{index}'"));
        shop.close_receiver(selecting.unwrap()).unwrap();
        let browser = shop.browser("OUT").unwrap();
        shop.close_receiver(browser).unwrap();
        // Nor is a monitor that only gives commands.
        connect(server, "monitor").close().unwrap();
    }

    let report = report(server, &[]);
    assert_eq!(report["findings"], json!([]));
    let sum = |it: &Value| {
        json!([
            it["QUEUE"],
            it["APPLTAG"],
            it["CONNS"],
            it["HANDLES"],
            it["IPPROCS"],
            it["OPPROCS"]
        ])
    };
    let sums: Vec<_> = report["handles"].as_array().unwrap().iter().map(sum).collect();
    let expected = json!([
        ["IN", "listener", 3, 3, 3, 0],
        ["IN", "shop", 1, 2, 0, 2],
        ["OUT", "listener", 3, 3, 0, 3]
    ]);
    assert_eq!(Value::from(sums), expected);
    let text = server.client(&["doctor"], "").output;
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(rows[2].ends_with(&["shop", "1", "2", "0", "2", "0"]), "{text}");
    assert!(text.ends_with("No findings.\n"), "{text}");
}

#[test]
fn a_connection_for_each_message_is_found() {
    let setup = setup().queue("Q");
    let server = &setup.start();
    for _ in 0..25 {
        let mut connection = connect(server, "servlet");
        let sender = connection.sender("Q").unwrap();
        connection.put(sender, &message::nonpersistent(b"one")).unwrap();
        connection.close().unwrap();
    }
    assert_only_finding(server, &["NOTPOOLED", "'servlet'", "127.0.0.1", "JmsPoolConnection"]);
    let ended = server.client(&["doctor"], "");
    assert!(ended.output.contains("WARNING NOTPOOLED\n") && ended.output.contains("  Advice: "));
    assert_eq!(ended.status.code(), Some(10));
}

#[test]
fn an_open_for_each_message_is_found_and_one_for_each_batch_is_not() {
    let setup = setup().queue("Q").queue("BATCHES");
    let server = &setup.start();
    let mut connection = connect(server, "bean");
    for (queue, messages) in [("Q", 1), ("BATCHES", 10)] {
        for _ in 0..60 {
            let sender = connection.sender(queue).unwrap();
            for _ in 0..messages {
                connection.put(sender, &message::nonpersistent(b"one")).unwrap();
            }
            connection.close_sender(sender).unwrap();
        }
    }
    assert_only_finding(server, &["REOPENED", "'bean'", r#""QUEUE":"Q""#, "Keep the queue open"]);
}

#[test]
fn a_limit_on_connections_is_found_when_near_and_when_it_has_refused() {
    let setup = setup().queue("Q").at_start("ALTER QMGR MAXCHL(5)");
    let server = &setup.start();
    let mut pool: Vec<_> = (0..3).map(|_| connect(server, "app")).collect();
    assert!(findings(server, &[]).is_empty());
    pool.push(connect(server, "app"));
    assert_only_finding(server, &["WARNING", "4 connections", "MAXCHL(5)", "ALTER QMGR MAXCHL(n)"]);
    pool.push(connect(server, "app"));
    assert_turned_away(&options(server, "app"), "MAXCHL(5)");
    assert_only_finding(server, &["CRITICAL", "refused 1"]);
    pool.into_iter().for_each(|connection| connection.close().unwrap());
    assert_only_finding(server, &["WARNING", "0 connections", "refused 1"]);
}

#[test]
fn limits_on_depth_handles_objects_and_the_volume_are_found() {
    let setup = setup().set("VOLUME=32M").set("MAXQ=64").queue("BIG");
    let server = &setup.start();
    server.mqsc("DEFINE QLOCAL(Q) MAXDEPTH(5)");
    put(server, "Q", "1\n2\n3\n4\n");
    assert_only_finding(server, &["WARNING", "MAXDEPTH is 5", "ALTER QLOCAL('Q') MAXDEPTH(n)"]);
    server.mqsc("CLEAR QLOCAL(Q)");

    let mut leaky = connect(server, "leaky");
    (0..3300).for_each(|_| _ = leaky.sender("Q").unwrap());
    assert_only_finding(server, &["'leaky' has 3300 of the 4096 handles"]);
    leaky.close().unwrap();

    let each = |verb: &str| (0..48).map(|n| format!("{verb} QLOCAL(N{n})\n")).collect::<String>();
    server.mqsc(&each("DEFINE"));
    assert_only_finding(server, &["MAXQ allows 64"]);
    server.mqsc(&each("DELETE"));

    let sent = server.load("BIG").size(100_000).send(0..400);
    assert!(sent.error.contains("2192"), "{sent:?}");
    server.mqsc("CHECKPOINT QMGR");
    assert_only_finding(server, &["that VOLUME allows", "ZCTKA ALTER VOLUME"]);
}

#[test]
fn each_way_of_stalling_is_found_with_its_cause_and_a_moving_backlog_is_not() {
    let causes = [
        ("UNREAD", "Nobody has it open"),
        ("INHIBITED", "ALTER QLOCAL('INHIBITED') GET(ENABLED)"),
        ("DEAD", "REPLAY QLOCAL('DEAD')"),
        ("TRIGGERED", "trigger monitor"),
        ("IDLE", "'idle' has it open, but takes nothing"),
        ("HELD", "Look at 'hung'. If it has hung, STOP CONN("),
    ];
    let setup = causes.iter().fold(setup().queue("MOVING"), |setup, (queue, _)| setup.queue(queue));
    let server = &setup.start();
    server.mqsc("ALTER QL(INHIBITED) GET(DISABLED)\nALTER QL(TRIGGERED) TRIGGER");
    server.mqsc("ALTER QMGR DEADQ(DEAD)");
    put(server, "MOVING", &"m\n".repeat(1000));
    causes.iter().for_each(|(queue, _)| put(server, queue, "m\n"));
    let [mut idle, mut hung, mut slow] = ["idle", "hung", "slow"].map(|it| connect(server, it));
    idle.receiver("IDLE").unwrap();
    let (held, moving) = (hung.receiver("HELD").unwrap(), slow.receiver("MOVING").unwrap());
    hung.begin().unwrap();
    let delivery = hung.fetch(held, 1).unwrap().remove(0);
    hung.accept(delivery.id);
    hung.flush().unwrap();
    assert!(findings(server, &["--stalled-after", "3600"]).is_empty());

    let found = eventually(|| {
        let delivery = slow.fetch(moving, 1).unwrap().remove(0);
        slow.accept(delivery.id);
        slow.flush().unwrap();
        server.client(&["browse", "UNREAD"], "").assert_success();
        let mut found = findings(server, &["--stalled-after", "3"]);
        // Each browse is a short connection, and a fast machine makes many.
        found.retain(|it| !it.to_string().contains("NOTPOOLED"));
        let is_moving = found.iter().all(|it| it["QUEUE"] != "MOVING");
        (is_moving && found.len() == causes.len() + 1).then_some(found)
    });
    for (queue, cause) in causes {
        assert_says(found.iter().find(|it| it["QUEUE"] == queue).unwrap(), &["STALLED", cause]);
    }
    assert_says(found.last().unwrap(), &["LONGUOW", "'hung'", "STOP CONN("]);
}

#[test]
fn a_doctor_that_cannot_run_exits_20() {
    let setup = setup();
    let server = setup.start();
    assert_eq!(server.client(&["doctor", "--stalled-after", "soon"], "").status.code(), Some(20));
    let mut doctor = highbar();
    doctor.args(["doctor", "--url", "mqtt://127.0.0.1"]);
    assert_eq!(Process::run(doctor, "").status.code(), Some(20));
}
