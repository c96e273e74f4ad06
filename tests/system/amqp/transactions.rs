//! Local transactions.

use highbar_amqp::*;
use highbar_client::message;
use highbar_tests::{Host, Server, Setup};

use crate::peer::*;
use crate::{start, start_with};

const COORDINATOR: u32 = 9;

pub fn coordinated(server: &Server) -> Peer {
    let mut peer = Peer::open(server);
    let target = Some(TargetKind::Coordinator(Coordinator::default()));
    peer.attach(Attach { target, ..sender(COORDINATOR, "") });
    peer
}

pub fn request(peer: &mut Peer, body: &impl Encode) -> DeliveryState<'static> {
    let mut message = Vec::new();
    Section::encode_value(body, &mut message);
    peer.put(COORDINATOR, &message)
}

pub fn declare(peer: &mut Peer) -> &'static [u8] {
    match request(peer, &Declare::default()) {
        DeliveryState::Declared(declared) => declared.txn_id,
        other => panic!("{other:?}"),
    }
}

pub fn discharge(peer: &mut Peer, txn_id: &[u8], fail: bool) -> DeliveryState<'static> {
    request(peer, &Discharge { txn_id, fail })
}

pub fn accepted_in(txn_id: &[u8]) -> DeliveryState<'_> {
    DeliveryState::Transactional(TransactionalState { txn_id, outcome: ACCEPTED.outcome() })
}

pub fn within(txn_id: &[u8]) -> Option<DeliveryState<'_>> {
    Some(DeliveryState::Transactional(TransactionalState { txn_id, outcome: None }))
}

fn put_in(peer: &mut Peer, txn_id: &[u8], text: &str) -> DeliveryState<'static> {
    peer.put_with(1, &message::persistent(text.as_bytes()), within(txn_id), 12)
}

/// A transaction that has taken "a" from Q, and put "A" on `to`.
fn moving(server: &Server, to: &str) -> (Peer, &'static [u8]) {
    let mut peer = coordinated(server);
    peer.attach(receiver(0, source("Q")));
    peer.attach(sender(1, to));
    let txn_id = declare(&mut peer);
    let received = peer.drain(0, 1).remove(0);
    peer.settle(received.id, accepted_in(txn_id));
    assert_eq!(put_in(&mut peer, txn_id, "A"), accepted_in(txn_id));
    (peer, txn_id)
}

#[test]
fn a_commit_is_all_at_once_and_survives_a_crash() {
    let (setup, server) = start();
    fill(&server, "Q", &["a", "b"]);
    let (mut peer, txn_id) = moving(&server, "R");
    assert!(contents(&server, "R").is_empty());
    peer.detach(0);
    assert_eq!(discharge(&mut peer, txn_id, false), ACCEPTED);
    server.kill();
    let server = setup.start();
    assert_eq!([contents(&server, "Q"), contents(&server, "R")], [["b:0"], ["A:0"]]);
}

#[test]
fn without_a_commit_everything_is_backed_out() {
    let (setup, server) = start();
    fill(&server, "Q", &["a", "b"]);
    let (mut peer, txn_id) = moving(&server, "R");
    assert_eq!(discharge(&mut peer, txn_id, true), ACCEPTED);
    assert_eq!(contents(&server, "Q"), ["a:1", "b:0"]);
    moving(&server, "R").0.vanish();
    let (mut peer, _) = moving(&server, "R");
    peer.detach(COORDINATOR);
    assert_eq!(contents(&server, "Q"), ["a:3", "b:0"]);
    let _open = moving(&server, "R");
    server.kill();
    let server = setup.start();
    assert_eq!((server.depth("Q"), server.depth("R")), (2, 0));
}

#[test]
fn a_disconnect_does_not_cancel_a_commit() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a"]);
    let (mut peer, txn_id) = moving(&server, "R");
    let (first, mut message) = (peer.first_transfer(COORDINATOR), Vec::new());
    Section::encode_value(&Discharge { txn_id, fail: false }, &mut message);
    peer.transfer(first, &message, 100);
    drop(peer);
    let mut watcher = Peer::open(&server);
    watcher.attach(receiver(0, source("R")));
    watcher.grant(0, 1, false);
    assert_eq!(watcher.receive().text(), "A");
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn a_transaction_with_a_refused_put_cannot_commit() {
    let (_setup, server) =
        start_with(Setup::new(Host::Linux).at_start("DEFINE QLOCAL(ONE) MAXDEPTH(1)"));
    fill(&server, "Q", &["a"]);
    let (mut peer, txn_id) = moving(&server, "ONE");
    assert_rejected(put_in(&mut peer, txn_id, "B"), condition::RESOURCE_LIMIT_EXCEEDED, "2053");
    assert_rejected(discharge(&mut peer, txn_id, false), condition::TRANSACTION_ROLLBACK, "2053");
    assert_eq!((contents(&server, "Q"), server.depth("ONE")), (vec!["a:1".into()], 0));
}

#[test]
fn a_transaction_with_a_half_sent_message_cannot_commit() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a"]);
    for detaches in [false, true] {
        let (mut peer, txn_id) = moving(&server, "R");
        let state =
            Some(DeliveryState::Transactional(TransactionalState { txn_id, outcome: None }));
        let first = Transfer { state, more: true, ..peer.first_transfer(1) };
        peer.transfer(first, &message::persistent(b"B"), 100);
        if detaches {
            peer.detach(1);
        }
        assert_rejected(
            discharge(&mut peer, txn_id, false),
            condition::TRANSACTION_ROLLBACK,
            "message",
        );
    }
    assert_eq!((server.depth("Q"), server.depth("R")), (1, 0));
}

#[test]
fn an_unsettled_delivery_stays_with_its_consumer_after_a_rollback() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a", "b"]);
    let mut peer = coordinated(&server);
    peer.attach(receiver(0, source("Q")));
    peer.drain(0, 2);
    let txn_id = declare(&mut peer);
    peer.dispose(0, 1, false, Some(accepted_in(txn_id)));
    assert_eq!(discharge(&mut peer, txn_id, true), ACCEPTED);
    assert!(contents(&server, "Q").is_empty());

    let txn_id = declare(&mut peer);
    peer.dispose(0, 1, false, Some(accepted_in(txn_id)));
    let (first, mut message) = (peer.first_transfer(COORDINATOR), Vec::new());
    Section::encode_value(&Discharge { txn_id, fail: false }, &mut message);
    peer.transfer(first, &message, 100);
    let settled = next_is!(peer, Disposition);
    assert_eq!(
        (settled.role, settled.first, settled.last, settled.settled),
        (Role::Sender, 0, Some(1), true)
    );
    assert_eq!(next_is!(peer, Disposition).state, Some(ACCEPTED));
    assert_eq!(server.depth("Q"), 0);
}

#[test]
fn unknown_and_distributed_transactions_are_refused() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a"]);
    let mut peer = coordinated(&server);
    peer.attach(sender(1, "R"));
    let ended = declare(&mut peer);
    assert_eq!(discharge(&mut peer, ended, false), ACCEPTED);
    assert_rejected(
        discharge(&mut peer, ended, false),
        condition::TRANSACTION_UNKNOWN_ID,
        "no such",
    );
    assert_rejected(put_in(&mut peer, b"other", "A"), condition::TRANSACTION_UNKNOWN_ID, "no such");
    assert_rejected(
        request(&mut peer, &Declare { global_id: Value::Binary(b"xid") }),
        condition::NOT_IMPLEMENTED,
        "XA",
    );
    peer.attach(receiver(0, source("Q")));
    peer.drain(0, 1);
    peer.settle(0, accepted_in(ended));
    peer.assert_closed_with(condition::TRANSACTION_UNKNOWN_ID, "no such");
    assert_eq!((server.depth("Q"), server.depth("R")), (1, 0));
}

#[test]
fn a_transaction_cannot_commit_without_a_get_that_its_link_has_lost() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a", &"too long".repeat(50)]);
    let mut peer = coordinated(&server);
    peer.attach(Attach { max_message_size: 100, ..receiver(0, source("Q")) });
    peer.attach(sender(1, "R"));
    let txn_id = declare(&mut peer);
    peer.grant(0, 2, false);
    let received = peer.receive();
    assert!(matches!(peer.next().0, Performative::Detach(_)));

    peer.settle(received.id, accepted_in(txn_id));
    put_in(&mut peer, txn_id, "A");
    let outcome = discharge(&mut peer, txn_id, false);
    assert_rejected(outcome, condition::TRANSACTION_ROLLBACK, "when its link was detached");
    assert_eq!((server.depth("Q"), server.depth("R")), (2, 0));
}
