//! Getters and browsers with JMS selectors. The language itself is tested beside its code.

use highbar_amqp::*;
use highbar_tests::{Host, Server, Setup};

use crate::peer::*;
use crate::{start, start_with};

const RELEASED: DeliveryState<'static> = DeliveryState::Released(Released {});

pub fn with_properties(properties: &[(&str, Value<'_>)], body: &str) -> Vec<u8> {
    let mut message = Header { durable: true, ..Header::default() }.to_bytes();
    let properties = properties.to_bytes();
    Section::ApplicationProperties(Reader::new(&properties).read().unwrap()).encode(&mut message);
    Section::Data(body.as_bytes()).encode(&mut message);
    message
}

/// Each has its number as the property `n`, and as its body, padded to `length`.
fn put_numbers(server: &Server, queue: &str, numbers: std::ops::Range<i32>, length: usize) {
    let mut connection = connect(server);
    let sender = connection.sender(queue).unwrap();
    for n in numbers {
        let message = with_properties(&[("n", Value::Int(n))], &format!("{n:<length$}"));
        connection.send(sender, &message).unwrap();
    }
    connection.close().unwrap();
}

fn selecting<'a>(queue: &'a str, selector: &str) -> Source<'a> {
    let mut filters = Vec::new();
    let map = Compound::map(&mut filters);
    Symbol("jms-selector").encode(&mut filters);
    filters.push(DESCRIBED);
    SELECTOR_FILTER.encode(&mut filters);
    selector.encode(&mut filters);
    map.end(&mut filters, 2);
    Source { filter: Reader::new(filters.leak()).read().ok(), ..source(queue) }
}

fn attached(server: &Server, source: Source<'_>) -> Peer {
    let mut peer = Peer::open(server);
    assert_eq!(peer.attach(receiver(0, source)).source.unwrap().filter, source.filter);
    peer
}

fn numbers(messages: &[Message]) -> Vec<i32> {
    messages.iter().map(|message| message.text().trim().parse().unwrap()).collect()
}

#[test]
fn a_selector_reaches_swept_messages_on_either_kind_of_queue_and_reads_them_once() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("SWB=4096");
    let (_setup, server) = start_with(setup.at_start("DEFINE QLOCAL(OLD) 64BIT(NO) REPLACE"));
    for queue in ["Q", "OLD"] {
        put_numbers(&server, queue, 0..2000, 8000);
        let source = selecting(queue, "n % 500 = 1 OR n >= 2000");
        let mut browser =
            attached(&server, Source { distribution_mode: Some(Symbol("copy")), ..source });
        assert_eq!(numbers(&browser.drain(0, 10)), [1, 501, 1001, 1501]);

        let mut rival = attached(&server, crate::peer::source(queue));
        assert_eq!(numbers(&rival.drain(0, 2)), [0, 1]);
        let mut getter = attached(&server, source);
        assert_eq!(numbers(&getter.drain(0, 10)), [501, 1001, 1501]);

        let records_read = || server.number("DISPLAY QMSTATUS ALL", "RECREAD");
        let before = records_read();
        // The queue takes 4,000 records.
        rival.dispose(0, 1, true, Some(RELEASED));
        rival.assert_quiet();
        put_numbers(&server, queue, 2000..2001, 0);
        assert_eq!(numbers(&browser.drain(0, 10)), [2000]);
        assert_eq!(numbers(&getter.drain(0, 10)), [1, 2000]);
        assert!(records_read() - before < 1000, "it read the queue again");
        assert_eq!(server.depth(queue), 2001);
    }
}

#[test]
fn a_waiting_getter_is_given_what_arrives_and_what_comes_back() {
    let (_setup, server) = start();
    put_numbers(&server, "Q", 0..2000, 0);
    let mut rival = attached(&server, selecting("Q", "n % 2 = 0"));
    assert_eq!(rival.drain(0, 2000).len(), 1000);
    let mut getter = attached(&server, selecting("Q", "JMSRedelivered OR n = 2001"));
    getter.grant(0, 2000, false);
    getter.assert_quiet();
    put_numbers(&server, "Q", 2000..2002, 0);
    assert_eq!(getter.receive().text(), "2001");
    // More separate stretches than a search remembers one by one.
    rival.vanish();
    let returned: Vec<_> = (0..1000).map(|_| getter.receive()).collect();
    assert!(numbers(&returned).into_iter().eq((0..2000).step_by(2)));
    getter.assert_quiet();
}

#[test]
fn no_message_is_too_long_or_too_costly_for_a_selector() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    peer.attach(sender(0, "Q"));
    for kilobytes in [3000, 300, 200] {
        let padding = "x".repeat(kilobytes << 10);
        let properties = [("padding", Value::String(&padding)), ("last", Value::Boolean(true))];
        assert_eq!(peer.put(0, &with_properties(&properties, &kilobytes.to_string())), ACCEPTED);
    }
    assert_eq!(numbers(&attached(&server, selecting("Q", "last IS NULL")).drain(0, 2)), [0; 0]);
    assert_eq!(
        numbers(&attached(&server, selecting("Q", "last NOT IN ('a')")).drain(0, 2)),
        [0; 0]
    );
    let mut getter = attached(&server, selecting("Q", "padding NOT LIKE '%xxy%' AND last"));
    assert_eq!(numbers(&getter.drain(0, 4)), [3000, 300, 200]);
}

#[test]
fn a_bad_selector_is_refused_with_its_position_and_long_ones_are_limited() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    let refusal = peer.refusal_of(receiver(0, selecting("Q", "colour = 'red' AND")));
    assert_error(refusal, condition::INVALID_FIELD, "at character 19, a name or a value");

    let long = selecting("Q", &format!("{}n = 0", "n+".repeat(5000)));
    let granted = (0..100).take_while(|handle| {
        peer.send(&receiver(*handle, long));
        next_is!(peer, Attach).source.is_some()
    });
    let granted = granted.count() as u32;
    assert_error(next_is!(peer, Detach).error, condition::RESOURCE_LIMIT_EXCEEDED, "selectors");
    peer.attach(receiver(granted + 1, selecting("Q", "n = 0")));
    peer.detach(0);
    peer.attach(receiver(0, long));
}

#[test]
fn the_command_line_takes_a_selector() {
    let (_setup, server) = start();
    put_numbers(&server, "Q", 0..5, 0);
    let get = |selector| server.client(&["get", "Q", "--selector", selector], "");
    assert_eq!(get("n BETWEEN 1 AND 2").assert_success(), "1\n2\n");
    get("n >").assert_refusal("at character 4");
    assert_eq!(server.depth("Q"), 3);
}
