//! Our own client library.

use std::net::TcpListener;
use std::time::Duration;

use highbar_client::protocol::{Settings, SignIn};
use highbar_client::{Connection, Error, Outcome, Settlement, Url, message};

use crate::peer::{PATIENCE, connect, contents, fill};
use crate::start;

#[test]
fn pipelined_messages_come_back_in_order_with_any_sign_in() {
    let (_setup, server) = start();
    let url: Url = format!("amqp://ann:secret@{}", server.address).parse().unwrap();
    let plain = SignIn::Plain { user: "ann".into(), password: "secret".into() };
    for sign_in in [SignIn::NoSasl, SignIn::Anonymous, SignIn::WithoutPassword, plain] {
        let settings = Settings { sign_in, frame_bytes_max: 512, ..Settings::default() };
        let mut connection = Connection::open_with(&url, settings, PATIENCE).unwrap();
        let (sender, receiver) =
            (connection.sender("Q").unwrap(), connection.receiver("Q").unwrap());
        let length =
            |number: usize| if number.is_multiple_of(1000) { 200_000 } else { number % 700 };
        let sent: Vec<_> = (0..5000)
            .map(|number| message::persistent(&vec![number as u8; length(number)]))
            .collect();
        let ids: Vec<_> =
            sent.iter().map(|message| connection.send(sender, message).unwrap()).collect();
        for id in ids {
            assert_eq!(connection.outcome(sender).unwrap(), Some((id, Outcome::Accepted)));
        }
        assert_eq!(connection.outcome(sender).unwrap(), None);
        let received = connection.fetch(receiver, 6000).unwrap();
        assert!(received.iter().map(|delivery| &delivery.message).eq(&sent));
        received.iter().for_each(|delivery| connection.accept(delivery.id));
        connection.close().unwrap();
        assert_eq!(server.depth("Q"), 0);
    }
}

#[test]
fn units_of_work_commit_and_back_out() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a", "b"]);
    let mut connection = connect(&server);
    let (receiver, sender) = (connection.receiver("Q").unwrap(), connection.sender("R").unwrap());
    for end in [Connection::back_out, Connection::commit] {
        connection.begin().unwrap();
        connection.grant(receiver, 1);
        let delivery = connection.receive(receiver, PATIENCE).unwrap().unwrap();
        connection.accept(delivery.id);
        connection.put(sender, &delivery.message).unwrap();
        end(&mut connection).unwrap();
    }
    let delivery = connection.fetch(receiver, 1).unwrap().remove(0);
    connection.settle(delivery.id, Settlement::BackOut);
    connection.close_receiver(receiver).unwrap();
    assert_eq!([contents(&server, "Q"), contents(&server, "R")], [["b:1"], ["a:1"]]);
}

#[test]
fn a_refusal_leaves_the_connection_usable() {
    let (_setup, server) = start();
    let mut connection = connect(&server);
    let Err(Error::Refused(refusal)) = connection.sender("NEW") else { panic!("NEW exists") };
    assert_eq!(refusal.condition, "amqp:not-found");
    (0..100).for_each(|_| {
        assert!(connection.command("DEFINE QLOCAL(NEW) REPLACE").unwrap().starts_with('{'))
    });
    let sender = connection.sender("NEW").unwrap();
    assert!(connection.put(sender, b"no message").unwrap_err().to_string().contains("malformed"));
    let receiver = connection.receiver("NEW").unwrap();
    connection.grant(receiver, 1);
    assert_eq!(connection.receive(receiver, Duration::from_millis(20)), Ok(None));
    server.stop();
    let stopped = connection.receive(receiver, PATIENCE).unwrap_err();
    assert!(stopped.to_string().contains("the queue manager is stopping"), "{stopped}");
}

#[test]
fn a_server_that_says_nothing_is_given_up() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = Url::from(listener.local_addr().unwrap());
    let opened = Connection::open_with(&url, Settings::default(), Duration::from_millis(100));
    assert!(matches!(opened, Err(Error::TimedOut { .. })));
}
