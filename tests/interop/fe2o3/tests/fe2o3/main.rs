//! fe2o3-amqp, which shares no code with Highbar.

mod client;

use client::{Client, durable, next, unique_name};
use fe2o3_amqp::transaction::{
    Controller, Transaction, TransactionDischarge, TransactionPosting, TransactionRetirement,
};
use fe2o3_amqp::types::messaging::{
    ApplicationProperties, Body, Message, Modified, Outcome, Properties, Source, Target,
};
use fe2o3_amqp::types::primitives::{Binary, Value};
use fe2o3_amqp::{Sender, Session};
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;

#[tokio::test]
async fn a_message_of_many_frames_comes_back_whole() {
    let mut client = Client::connect().await;
    let queue = client.queue("", &[]).await;
    let bytes: Binary = (0..300_000_u32).map(|at| (at % 251) as u8).collect::<Vec<_>>().into();
    let sent = Message::builder()
        .properties(Properties::builder().message_id(7_u64).subject("thé").build())
        .application_properties(ApplicationProperties::builder().insert("count", -3_i16).build())
        .data(bytes.clone())
        .build();
    let mut sender = client.sender(&queue).await;
    assert!(sender.send(sent.clone()).await.unwrap().is_accepted());
    let mut receiver = client.receiver(&queue).await;
    receiver.set_credit(1).await.unwrap();
    let back = receiver.recv::<Body<Value>>().await.unwrap().into_message();
    assert_eq!(back.properties, sent.properties);
    assert_eq!(back.application_properties, sent.application_properties);
    assert!(back.body.try_as_data().unwrap().eq([&bytes]));
    client.close().await;
}

#[tokio::test]
async fn each_outcome_has_its_effect_in_any_order() {
    let mut client = Client::connect().await;
    let queue = client.queue("", &["accepted", "rejected", "released", "failed"]).await;
    let mut receiver = client.receiver(&queue).await;
    receiver.set_credit(4).await.unwrap();
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(next(&mut receiver).await);
    }
    let failed = Modified {
        delivery_failed: Some(true),
        undeliverable_here: None,
        message_annotations: None,
    };
    receiver.modify(&held[3], failed).await.unwrap();
    receiver.reject(&held[1], None).await.unwrap();
    receiver.release(&held[2]).await.unwrap();
    receiver.accept(&held[0]).await.unwrap();
    receiver.close().await.unwrap();
    assert_eq!(client.browse(&queue).await, ["released:0", "failed:1"]);
    client.close().await;
}

#[tokio::test]
async fn a_move_is_undone_by_rollback_and_made_by_commit() {
    let mut client = Client::connect().await;
    let (from, to) = (client.queue("", &["a", "b"]).await, client.queue("", &[]).await);
    let (mut receiver, mut sender) = (client.receiver(&from).await, client.sender(&to).await);
    let controller = Controller::attach(&mut client.session, unique_name()).await.unwrap();
    for backouts in 0..2 {
        let transaction = Transaction::declare(&controller, None).await.unwrap();
        receiver.set_credit(1).await.unwrap();
        let delivery = next(&mut receiver).await;
        assert_eq!(delivery.message().header.as_ref().unwrap().delivery_count, backouts);
        let outcome = transaction.post(&mut sender, durable(delivery.body())).await.unwrap();
        assert!(outcome.is_accepted());
        transaction.accept(&mut receiver, &delivery).await.unwrap();
        match backouts {
            0 => transaction.rollback().await.unwrap(),
            _ => transaction.commit().await.unwrap(),
        }
    }
    assert_eq!([client.browse(&from).await, client.browse(&to).await], [["b:0"], ["a:0"]]);
    client.close().await;
}

#[tokio::test]
async fn a_selector_picks_by_property() {
    let mut client = Client::connect().await;
    let queue = client.queue("", &["plain"]).await;
    let mut red = durable("red");
    red.application_properties = Some(ApplicationProperties::builder().insert("hue", 0_u8).build());
    let mut sender = client.sender(&queue).await;
    assert!(sender.send(red).await.unwrap().is_accepted());
    let descriptor = Descriptor::Name("apache.org:selector-filter:string".into());
    let selector = Described { descriptor, value: Value::from("hue < 10") };
    let source = Source::builder().address(&queue).add_to_filter("selector", selector);
    let mut receiver = client.receiver(source.build()).await;
    receiver.set_credit(9).await.unwrap();
    let delivery = next(&mut receiver).await;
    assert_eq!(delivery.body(), "red");
    receiver.accept(&delivery).await.unwrap();
    assert_eq!(client.browse(&queue).await, ["plain:0"]);
    client.close().await;
}

#[tokio::test]
async fn a_reply_reaches_a_dynamic_queue_by_the_anonymous_relay() {
    let (mut requester, mut server) = (Client::connect().await, Client::connect().await);
    let mut replies = requester.receiver(Source::builder().dynamic(true).build()).await;
    let address = replies.source().clone().unwrap().address.unwrap();
    let mut reply = durable("reply");
    reply.properties = Some(Properties::builder().to(address).build());
    let mut relay = server.sender(Target::default()).await;
    assert!(relay.send(reply).await.unwrap().is_accepted());
    replies.set_credit(1).await.unwrap();
    assert_eq!(next(&mut replies).await.body(), "reply");
    requester.close().await;
    server.close().await;
}

#[tokio::test]
async fn a_drain_sends_what_there_is_and_leaves_no_credit() {
    let mut client = Client::connect().await;
    let queue = client.queue("", &["a"]).await;
    let mut receiver = client.receiver(&queue).await;
    receiver.set_credit(5).await.unwrap();
    let delivery = next(&mut receiver).await;
    receiver.accept(&delivery).await.unwrap();
    receiver.drain().await.unwrap();
    client.put(&queue, &["late"]).await;
    assert_eq!(client.browse(&queue).await, ["late:0"]);
    client.close().await;
}

#[tokio::test]
async fn refusals_are_readable_and_the_connection_goes_on() {
    let mut client = Client::connect().await;
    // The client detaches a refused link twice, which can undo the next attach of that session.
    let mut apart = Session::begin(&mut client.connection).await.unwrap();
    let refusal = Sender::attach(&mut apart, unique_name(), "MISSPELT").await.unwrap_err();
    assert!(format!("{refusal:?}").contains("2085"), "{refusal:?}");
    let full = client.queue("MAXDEPTH(1)", &["a"]).await;
    let mut sender = client.sender(&full).await;
    let outcome = sender.send(durable("b")).await.unwrap();
    assert!(matches!(outcome, Outcome::Rejected(_)) && format!("{outcome:?}").contains("2053"));
    client.close().await;
}
