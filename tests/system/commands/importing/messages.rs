//! Another broker's queue. A second Highbar stands for it here; `tests/interop/brokers/run` has real ones.

use std::collections::BTreeSet;

use highbar_client::amqp::{Encode, Header, Properties, Section, Value};
use highbar_client::message;
use highbar_tests::{Process, Server, Setup, highbar};
use rustix::process::Signal;

use crate::connections::{connect, eventually};
use crate::{get, put, setup};

fn start() -> (Setup, Server) {
    let setup = setup().set("VOLUME=128M").queue("Q");
    let server = setup.start();
    (setup, server)
}

fn spawn(source: &Server, target: &Server, arguments: &[&str]) -> Process {
    let mut command = highbar();
    command.args(["import", "Q", "--from", &source.url(), "--url", &target.url()]).args(arguments);
    Process::spawn(command)
}

fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

#[test]
fn messages_arrive_whole_and_in_order() {
    let ((_from, source), (_to, target)) = (start(), start());
    let mut elaborate = Header { durable: true, priority: Some(4), ..Header::default() }.to_bytes();
    let properties =
        Properties { message_id: Value::Ulong(7), to: Some("there"), ..Properties::default() };
    properties.encode(&mut elaborate);
    Section::Value(Value::Int(-1)).encode(&mut elaborate);
    // Each of the large ones fits a unit of work, but a batch of them does not.
    let mut messages = vec![elaborate];
    messages.extend((0..8).map(|number| message::persistent(&vec![number; 900_000])));
    messages.extend((0..600_u32).map(|number| message::persistent(&number.to_be_bytes())));
    messages.push(message::nonpersistent(b"last"));
    let mut connection = connect(&source, "filler");
    let sender = connection.sender("Q").unwrap();
    messages.iter().for_each(|message| _ = connection.send(sender, message).unwrap());
    while connection.outcome(sender).unwrap().is_some() {}

    let ended = spawn(&source, &target, &["--wait", "0"]).wait();
    assert!(ended.assert_success().contains("610 messages imported, 1 of them not durable"));
    assert_eq!(source.depth("Q"), 0);
    let mut connection = connect(&target, "reader");
    let receiver = connection.receiver("Q").unwrap();
    let arrived = connection.fetch(receiver, 1000).unwrap();
    assert!(arrived.iter().map(|delivery| &delivery.message).eq(&messages));
}

#[test]
fn a_refused_message_stays_at_the_source_with_those_after_it() {
    let ((_from, source), (_to, target)) = (start(), start());
    target.mqsc("ALTER QLOCAL(Q) MAXMSGL(10)");
    put(&source, "Q", "a\nb\nfar too long for it\nc\nd\n");
    let ended = spawn(&source, &target, &[]).wait();
    ended.assert_refusal("2030");
    ended.assert_refusal("2 messages imported, and the rest are still at the source");
    assert_eq!([get(&target, "Q"), get(&source, "Q")], ["a\nb\n", "far too long for it\nc\nd\n"]);

    spawn(&source, &target, &["--queue", "ABSENT"]).wait().assert_refusal("2085");
    spawn(&source, &source, &[]).wait().assert_refusal("the same broker");
}

#[test]
fn a_misspelt_name_fails_though_the_source_makes_a_queue_for_it() {
    let ((_from, source), (_to, target)) = (start(), start());
    source.mqsc("DEFINE QMODEL(ANY) ONDEMAND('**')");
    let from = format!("--from={}", source.url());
    let import = |address| target.client(&["import", address, &from, "--queue=Q", "--wait=0"], "");
    import("queue://QQ").assert_refusal("misspelt");
    assert_eq!(import("queue://Q").assert_success(), "0 messages imported\n");
}

#[test]
fn messages_go_through_an_alias_but_never_to_a_model() {
    let ((_from, source), (_to, target)) = (start(), start());
    target.mqsc("DEFINE QMODEL(MODEL)\nDEFINE QALIAS(ALIAS) TARGET(Q)");
    put(&source, "Q", "a\n");
    spawn(&source, &target, &["--queue", "MODEL"]).wait().assert_refusal("is a model queue");
    spawn(&source, &target, &["--queue", "ALIAS", "--wait", "0"]).wait().assert_success();
    assert_eq!(get(&target, "Q"), "a\n");
}

#[test]
fn an_interrupted_import_doubles_nothing_and_a_killed_queue_manager_loses_nothing() {
    const COUNT: usize = 4000;
    let ((_from, source), (to, target)) = (start(), start());
    put(&source, "Q", &numbers(COUNT / 2));
    let import = spawn(&source, &target, &["--wait", "600"]);
    eventually(|| (target.depth("Q") > 0).then_some(()));
    import.signal(Signal::INT);
    import.wait().assert_refusal("interrupted");
    assert_eq!(get(&target, "Q") + &get(&source, "Q"), numbers(COUNT / 2));

    // Stopped, it confirms nothing, so all that is sent to it must stay at the source.
    put(&source, "Q", "0\n");
    let import = spawn(&source, &target, &["--wait", "600"]);
    eventually(|| (target.depth("Q") == 1).then_some(()));
    target.process.signal(Signal::STOP);
    put(&source, "Q", &numbers(COUNT)[2..]);
    target.kill();
    import.wait().assert_refusal("still at the source");
    let target = to.start();
    spawn(&source, &target, &["--wait", "0"]).wait().assert_success();
    let arrived = get(&target, "Q");
    assert_eq!(BTreeSet::from_iter(arrived.lines()).len(), COUNT);
}
