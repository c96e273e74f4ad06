//! Sender channels into a broker that is not a Highbar. `tests/interop/brokers/run` has real ones.

use highbar_client::amqp::{Encode, Front, Properties, Reader, Section, Value};
use highbar_client::message;
use highbar_tests::Server;

use super::{await_status, conname, define_route, start_route};
use crate::connections::{connect, eventually};
use crate::doctor::assert_only_finding;
use crate::mock_broker::Mock;
use crate::{get, put, setup};

const DEAD: &str = "SYSTEM.DEAD.LETTER.QUEUE";

fn put_whole(server: &Server, messages: &[Vec<u8>]) {
    let mut connection = connect(server, "writer");
    let sender = connection.sender("R").unwrap();
    messages.iter().for_each(|message| connection.put(sender, message).unwrap());
}

fn numbered(numbers: std::ops::Range<u32>) -> Vec<Vec<u8>> {
    numbers.map(|number| message::nonpersistent(number.to_string().as_bytes())).collect()
}

fn with_user_id(property: &str, body: &[u8]) -> Vec<u8> {
    let mut message = Properties { user_id: Some(b"other"), ..Properties::default() }.to_bytes();
    let properties = [(property, Value::Int(1))].to_bytes();
    Section::ApplicationProperties(Reader::new(&properties).read().unwrap()).encode(&mut message);
    Section::Data(body).encode(&mut message);
    message
}

#[test]
fn another_broker_gets_a_link_for_each_queue_and_its_refusals_are_dead_letters() {
    let (near, broker) = (setup(), Mock::start("mock"));
    let near = near.start();
    define_route(&near, &conname(broker.address), "MRRTY(1) MRTMR(0) DESTERR(DEADQ)");
    for queue in ["OTHER", "NOLINK", "NOSESSION"] {
        near.mqsc(&format!("DEFINE QREMOTE({queue}) RNAME({queue}) RQMNAME(X)"));
    }
    let puts =
        [("NOSESSION", "a"), ("R", "1\nbad\nbusy"), ("NOLINK", "b"), ("X", "c"), ("OTHER", "2")];
    puts.iter().for_each(|(queue, lines)| put(&near, queue, lines));
    near.mqsc("START CHANNEL(OUT)");
    await_status(&near, &["STATUS(RUNNING)", "DEADMSGS(4)", "XQMSGSA(0)"]);
    assert_eq!(broker.state().arrivals, ["Q 1", "Q busy", "OTHER 2"]);
    assert_eq!(get(&near, DEAD), "a\nbad\nb\nc\n");
}

#[test]
fn a_missing_queue_pauses_the_channel_however_the_broker_says_so() {
    for queue in ["NOLINK", "NOSESSION"] {
        let (near, broker) = (setup(), Mock::start("mock"));
        let near = near.start();
        start_route(&near, &conname(broker.address), "MRRTY(0) MRTMR(20)");
        near.mqsc(&format!("DEFINE QREMOTE(LATER) RNAME({queue}) RQMNAME(X)"));
        put(&near, "LATER", "1\n2\n");
        put(&near, "R", "3\n");
        await_status(&near, &["STATUS(PAUSED)", "no such queue", "XQMSGSA(3)"]);
        assert_only_finding(&near, &[&format!("Define '{queue}' at the far end")]);
        broker.state().has_every_queue = true;
        await_status(&near, &["STATUS(RUNNING)", "DEADMSGS(0)", "XQMSGSA(0)"]);
        assert_eq!(broker.state().arrivals, [&format!("{queue} 1"), &format!("{queue} 2"), "Q 3"]);
        assert_eq!(near.stop().matches("CHNL0001I").count(), 1);
    }
}

#[test]
fn an_odd_message_that_ends_the_session_is_a_dead_letter_and_doubles_no_other() {
    let (near, broker) = (setup(), Mock::start("RabbitMQ"));
    let near = near.start();
    define_route(&near, &conname(broker.address), "");
    let plain = message::nonpersistent(b"annotated");
    let strange = [("strange", Value::Int(1))];
    let culprits = [
        ("no body", Properties::default().to_bytes()),
        ("user-id", with_user_id("own", b"signed")),
        ("annotation", Front::of(&plain, true).unwrap().unwrap().annotated(&plain, "x-", &strange)),
    ];
    for (round, (cause, culprit)) in (0..).zip(culprits) {
        let first = round * 40;
        put_whole(
            &near,
            &[numbered(first..first + 20), vec![culprit], numbered(first + 20..first + 40)]
                .concat(),
        );
        near.mqsc("START CHANNEL(OUT)");
        await_status(&near, &[cause, &format!("DEADMSGS({})", round + 1), "XQMSGSA(0)"]);
        near.mqsc("STOP CHANNEL(OUT)");
    }
    put_whole(&near, &[with_user_id("JMS_IBM_MQMD_PutApplType", b"120")]);
    near.mqsc("START CHANNEL(OUT)");
    await_status(&near, &["DEADMSGS(3)", "XQMSGSA(0)"]);
    let expected = Vec::from_iter((0..=120).map(|number| format!("/queues/Q {number}")));
    assert_eq!(broker.state().arrivals, expected);
}

#[test]
fn any_other_message_that_ends_the_session_is_found_and_the_first_cause_is_shown() {
    let (near, broker) = (setup(), Mock::start("mock"));
    let near = near.start();
    define_route(&near, &conname(broker.address), "");
    put_whole(
        &near,
        &[numbered(0..200), vec![message::nonpersistent(b"fatal")], numbered(200..220)].concat(),
    );
    near.mqsc("START CHANNEL(OUT)");
    await_status(&near, &["STATUS(RUNNING)", "it is fatal", "DEADMSGS(1)", "XQMSGSA(0)"]);
    assert_eq!(get(&near, DEAD), "fatal\n");
    for number in 0..220 {
        let copies =
            broker.state().arrivals.iter().filter(|it| **it == format!("Q {number}")).count();
        assert!(copies == 1 || (copies == 2 && number < 200), "{copies} of {number}");
    }
    assert!(!near.stop().contains("later complaint"));
}

#[test]
fn azures_server_busy_is_waited_out() {
    let (near, broker) = (setup(), Mock::start("mock"));
    let near = near.start();
    broker.state().throttled = 4;
    start_route(&near, &conname(broker.address), "MRRTY(0) MRTMR(0)");
    put(&near, "R", "1\n2\n");
    await_status(&near, &["STATUS(RUNNING)", "server-busy", "DEADMSGS(0)", "XQMSGSA(0)"]);
    assert_eq!(broker.state().arrivals, ["Q 1", "Q 2"]);
}

#[test]
fn a_message_that_is_sent_again_after_kill_9_has_the_same_duplicate_id_for_artemis() {
    let (near_setup, broker) = (setup(), Mock::start("apache-activemq-artemis"));
    let near = near_setup.start();
    start_route(&near, &conname(broker.address), "");
    put(&near, "R", &"same\n".repeat(20));
    await_status(&near, &["XQMSGSA(0)"]);
    broker.state().withholds_outcomes = true;
    put(&near, "R", &"same\n".repeat(10));
    eventually(|| (broker.state().arrivals.len() == 30).then_some(()));
    near.kill();
    broker.state().withholds_outcomes = false;
    await_status(&near_setup.start(), &["XQMSGSA(0)"]);
    let state = broker.state();
    assert_eq!((state.arrivals.len(), state.repeats), (30, 10));
}

#[test]
fn rname_is_any_address_and_is_escaped_for_rabbitmq() {
    let long = "\u{e9}".repeat(127);
    let names = ["a-b:c d/e?f%", &long, "/exchanges/e/a-b"];
    let escaped =
        ["/queues/a-b%3Ac%20d%2Fe%3Ff%25", &format!("/queues/{}", "%C3%A9".repeat(127)), names[2]];
    for (product, addresses) in [("mock", names), ("RabbitMQ", escaped)] {
        let (near, broker) = (setup(), Mock::start(product));
        let near = near.start();
        start_route(&near, &conname(broker.address), "");
        for name in names {
            near.mqsc(&format!("ALTER QREMOTE(R) RNAME('{name}')"));
            put(&near, "R", "x\n");
        }
        await_status(&near, &["XQMSGSA(0)"]);
        assert_eq!(broker.state().arrivals, addresses.map(|address| format!("{address} x")));
    }
}

#[test]
fn a_foreign_user_id_is_not_blamed_for_a_revoked_permission_or_once_it_has_been_accepted() {
    let (near, broker) = (setup(), Mock::start("apache-activemq-artemis"));
    let near = near.start();
    broker.state().rejects_with = Some("amqp:unauthorized-access");
    start_route(&near, &conname(broker.address), "MRTMR(20)");
    put_whole(&near, &[with_user_id("own", b"1"), with_user_id("own", b"2")]);
    await_status(&near, &["STATUS(PAUSED)", "unauthorized", "XQMSGSA(2)"]);
    broker.state().rejects_with = None;
    await_status(&near, &["STATUS(RUNNING)", "XQMSGSA(0)"]);
    broker.state().detaches = 2;
    put_whole(&near, &[with_user_id("own", b"3")]);
    await_status(&near, &["a hiccup", "DEADMSGS(0)", "XQMSGSA(0)"]);
    assert_eq!(broker.state().arrivals, ["Q 1", "Q 2", "Q 3"]);
}

#[test]
fn an_address_that_is_deleted_under_an_open_link_pauses_the_channel() {
    let (near, broker) = (setup(), Mock::start("apache-activemq-artemis"));
    let near = near.start();
    broker.state().has_every_queue = true;
    start_route(&near, &conname(broker.address), "MRRTY(2) MRTMR(20)");
    near.mqsc("ALTER QREMOTE(R) RNAME(NOLINK)");
    put(&near, "R", "1\n");
    await_status(&near, &["XQMSGSA(0)"]);
    broker.state().has_every_queue = false;
    broker.state().rejects_with = Some("failed");
    put(&near, "R", "2\n3\n");
    await_status(&near, &["STATUS(PAUSED)", "no such queue", "XQMSGSA(2)"]);
    broker.state().rejects_with = None;
    broker.state().has_every_queue = true;
    await_status(&near, &["STATUS(RUNNING)", "DEADMSGS(0)", "XQMSGSA(0)"]);
    assert_eq!(broker.state().arrivals, ["NOLINK 1", "NOLINK 2", "NOLINK 3"]);
}
