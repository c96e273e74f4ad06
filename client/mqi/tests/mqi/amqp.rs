//! C programs between AMQP senders and readers.

use std::time::Duration;

use highbar_client::amqp::{Encode, Properties, Reader, Section, Sections, Symbol, Value};
use highbar_client::{Access, Client, Search, Unit};
use highbar_tests::{Host, Process, Server, Setup};

use crate::program::case;
use crate::{conname, run, setup};

const NAMED: [(&str, Value<'_>); 2] =
    [("colour", Value::String("red & blue")), ("n", Value::Int(7))];
const TEXT: Section<'_> = Section::Value(Value::String("body"));

fn client(server: &Server) -> Client {
    Client::connect(server.url().parse().unwrap()).unwrap()
}

fn send(
    server: &Server,
    queue: &str,
    fields: Properties<'_>,
    named: &[(&str, Value<'_>)],
    body: &[Section<'_>],
) {
    let mut message = fields.to_bytes();
    Section::ApplicationProperties(Reader::new(&named.to_bytes()).read().unwrap())
        .encode(&mut message);
    body.iter().for_each(|section| section.encode(&mut message));
    let mut client = client(server);
    let queue = client.open(queue, Access::Put).unwrap();
    client.put(queue, &message, Unit::Outside).unwrap();
}

fn receive(server: &Server, queue: &str) -> Vec<u8> {
    let mut client = client(server);
    let queue = client.open(queue, Access::Get).unwrap();
    let search = Search { wait: Duration::from_secs(60), ..Search::default() };
    let received = client.get(queue, search).unwrap().unwrap();
    client.accept(&received, Unit::Outside).unwrap();
    client.close().unwrap();
    received.message
}

/// Takes the next message from R, and compares all that an MQMD does not decide.
#[track_caller]
fn expect(
    server: &Server,
    fields: Properties<'_>,
    named: &[(&str, Value<'_>)],
    body: &[Section<'_>],
) {
    let message = receive(server, "R");
    let mut sections = Sections::new(&message).map(Result::unwrap);
    let Some(Section::Properties(found)) = sections.find(|it| matches!(it, Section::Properties(_)))
    else {
        panic!("there are no properties");
    };
    let Properties { message_id, user_id, creation_time, .. } = found;
    assert_eq!(found, Properties { message_id, user_id, creation_time, ..fields });
    let Some(Section::ApplicationProperties(found)) = sections.next() else {
        panic!("there are no application properties");
    };
    let is_own = |(key, _): &_| !matches!(key, Value::String(key) if key.starts_with("JMS_IBM_"));
    let named: Vec<_> = named.iter().map(|(key, value)| (Value::String(key), *value)).collect();
    assert_eq!(found.map(Result::unwrap).filter(is_own).collect::<Vec<_>>(), named);
    assert_eq!(sections.collect::<Vec<_>>(), body);
}

fn grouped() -> Properties<'static> {
    let (subject, group_id, group_sequence) = (Some("order"), Some("g"), Some(2));
    Properties { subject, group_id, group_sequence, ..Properties::default() }
}

fn described() -> Properties<'static> {
    Properties {
        content_type: Some(Symbol("text/plain")),
        reply_to_group_id: Some("r"),
        ..grouped()
    }
}

#[test]
fn a_forwarded_message_keeps_its_properties_and_its_kind_of_body() {
    let setup = setup();
    let server = setup.start();
    let (map, list) = (NAMED.to_bytes(), [0xC0, 2, 1, 0x41]);
    let sequence = Section::Sequence(Reader::new(&list).read().unwrap());
    let bodies = [
        vec![TEXT],
        vec![Section::Data(b"bytes")],
        vec![Section::Value(Value::Binary(b"binary"))],
        vec![Section::Value(Value::Null)],
        vec![Section::Value(Reader::new(&map).read().unwrap())],
        vec![sequence, sequence],
    ];
    let named = [NAMED[0], ("when", Value::Timestamp(5)), ("not a name", Value::Uuid([1; 16]))];
    for forwarder in ["forward_plainly", "forward_with_headers"] {
        bodies.iter().for_each(|body| send(&server, "Q", described(), &named, body));
        run(forwarder, &server);
        for body in bodies.iter().flat_map(|body| [body, body]) {
            expect(&server, described(), &named, body);
        }
    }
}

#[test]
fn properties_go_with_all_context_but_not_with_a_new_message_or_a_reply() {
    let setup = setup();
    let server = setup.start();
    send(&server, "Q", described(), &NAMED, &[TEXT]);
    run("forward_other_data_with_all_context", &server);
    expect(&server, described(), &NAMED, &[Section::Value(Value::String("other"))]);
    expect(&server, Properties::default(), &[], &[TEXT]);
    expect(&server, Properties::default(), &[], &[TEXT]);
}

#[test]
fn an_mqrfh2_is_properties_to_amqp_and_properties_are_an_mqrfh2_on_request() {
    let setup = setup();
    let server = setup.start();
    for queue in ["Q", "SHOWN"] {
        send(&server, queue, grouped(), &NAMED, &[TEXT]);
    }
    run("put_and_get_a_header", &server);
    expect(&server, grouped(), &NAMED, &[TEXT]);
}

#[test]
fn an_id_matches_in_every_form_and_no_property_names_the_user() {
    for is_64_bit in ["YES", "NO"] {
        let setup = setup().at_start(&format!(
            "DELETE QALIAS(URGENT)\nDELETE QLOCAL(Q)\nZMQSC DEF QL-Q 64BIT-{is_64_bit}"
        ));
        let server = setup.start();
        let claim = [("JMS_IBM_MQMD_UserIdentifier", Value::String("root"))];
        send(&server, "Q", Properties::default(), &claim, &[TEXT]);
        let padded = [&b"order-17"[..], &[0; 16]].concat();
        let forms = [Value::Binary(&padded), Value::Binary(b"order-17"), Value::String("order-17")];
        for (correlation_id, number) in forms.into_iter().zip(b'0'..) {
            let fields = Properties { correlation_id, ..Properties::default() };
            send(&server, "Q", fields, &[], &[Section::Data(&[number])]);
        }
        run("match_an_id_in_every_form", &server);
    }
}

#[test]
fn a_server_answers_requesters_on_another_queue_manager() {
    // Both have a queue of this name, so a reply that lost its way would find one.
    let replies = format!("replies-{}", "x".repeat(60));
    let setups = ["QM1", "QM2"].map(|name| {
        let setup = Setup::new(Host::Linux).set(&format!("QMNAME={name}")).set("VOLUME=256M");
        setup.queue("Q").at_start(&format!("DEFINE QLOCAL('{replies}')"))
    });
    let [near, far] = setups.each_ref().map(Setup::start);
    for (from, to, name) in [(&near, &far, "QM2"), (&far, &near, "QM1")] {
        from.mqsc(&format!(
            "DEFINE QLOCAL({name}) USAGE(XMITQ)
DEFINE CHANNEL(OUT) CHLTYPE(SDR) CONNAME('{}') XMITQ({name})
START CHANNEL(OUT)",
            conname(to.address)
        ));
    }
    let mut command = case("serve", &far);
    command.arg("2");
    let program = Process::spawn(command);
    run("ask_another_queue_manager", &near);

    near.mqsc("DEFINE QREMOTE(FAR) RNAME(Q) RQMNAME(QM2)");
    let message_id = Value::String("request-1");
    let request = Properties { message_id, reply_to: Some(&replies), ..Properties::default() };
    send(&near, "FAR", request, &[], &[TEXT]);
    let reply = receive(&near, &replies);
    assert_eq!(Sections::new(&reply).properties().unwrap().correlation_id, message_id);
    program.wait().assert_success();
}

#[test]
fn a_programs_put_is_copied_to_the_stream_queue() {
    let setup = setup();
    let server = setup.start();
    server.mqsc("ALTER QLOCAL(R) STREAMQ(SHOWN) STRMQOS(MUSTDUP)");
    send(&server, "Q", described(), &NAMED, &[TEXT]);
    run("forward_other_data_with_all_context", &server);
    for _ in 0..2 {
        assert_eq!(receive(&server, "SHOWN"), receive(&server, "R"));
    }
}
