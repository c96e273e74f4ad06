//! What is held against a message that comes back, how soon it comes again, and to whom.

use highbar_amqp::*;
use highbar_tests::{Host, Server, Setup};

use crate::peer::*;
use crate::{start, start_with};

/// With the queue JOBS, whose third backout moves a message to R.
fn start_with_threshold() -> (Setup, Server) {
    start_with(Setup::new(Host::Linux).at_start("DEFINE QLOCAL(JOBS) BOTHRESH(3) BOQNAME(R)"))
}

fn fill_numbered(server: &Server, queue: &str, count: usize) {
    let texts = Vec::from_iter((0..count).map(|number| number.to_string()));
    fill(server, queue, &Vec::from_iter(texts.iter().map(String::as_str)));
}

fn prefetching(server: &Server, queue: &str, credit: u32) -> Peer {
    let mut peer = Peer::open(server);
    peer.attach(receiver(0, source(queue)));
    peer.grant(0, credit, false);
    peer
}

#[test]
fn an_orderly_close_counts_nothing_whatever_the_default_outcome() {
    let (_setup, server) = start_with_threshold();
    fill(&server, "JOBS", &["a", "b", "c"]);
    let failed = modified(true, false).outcome();
    for (default_outcome, count) in [(None, 1), (None, 2), (failed, 1), (failed, 2)] {
        let attach = receiver(0, Source { default_outcome, ..source("JOBS") });
        holding(&server, attach, count).detach(0);
        let mut peer = holding(&server, attach, count);
        peer.send(&End::default());
        next_is!(peer, End);
        holding(&server, attach, count).close();
    }
    assert_eq!(contents(&server, "JOBS"), ["a:0", "b:0", "c:0"]);

    let default_outcome = ACCEPTED.outcome();
    holding(&server, receiver(0, Source { default_outcome, ..source("JOBS") }), 1).vanish();
    assert_eq!(contents(&server, "JOBS"), ["b:0", "c:0"]);
}

#[test]
fn what_was_out_at_a_stop_or_a_crash_is_redelivered_and_not_counted() {
    let (setup, mut server) = start_with_threshold();
    fill(&server, "JOBS", &["a", "b", "c"]);
    for round in 0..8 {
        let _peer = holding(&server, receiver(0, source("JOBS")), 1 + round / 4);
        if round % 2 == 0 {
            server.kill()
        } else {
            drop(server.stop())
        };
        server = setup.start();
        let second = if round < 4 { "b:0" } else { "b:1" };
        assert_eq!(contents(&server, "JOBS"), ["a:1", second, "c:0"], "round {round}");
    }
}

#[test]
fn a_lost_link_is_held_only_against_a_message_that_was_alone() {
    let (_setup, server) = start_with_threshold();
    fill(&server, "JOBS", &["a", "b", "c"]);
    for _ in 0..4 {
        holding(&server, receiver(0, source("JOBS")), 2).vanish();
    }
    assert_eq!(contents(&server, "JOBS"), ["a:1", "b:1", "c:0"]);
    for _ in 0..3 {
        holding(&server, receiver(0, source("JOBS")), 1).vanish();
    }
    await_depth(&server, "R", 1);
    assert_eq!(contents(&server, "JOBS"), ["b:1", "c:0"]);
}

#[test]
fn of_a_thousand_that_are_prefetched_only_the_one_that_kills_its_consumer_is_moved() {
    let (_setup, server) = start_with_threshold();
    fill_numbered(&server, "JOBS", 1000);
    // Its first outcomes die with it, so the server cannot tell how far it came.
    holding(&server, receiver(0, source("JOBS")), 1000).vanish();
    let (mut done, mut deaths) = (Vec::new(), 0);
    let mut peer = prefetching(&server, "JOBS", 1000);
    while done.len() < 999 {
        let message = peer.receive();
        if message.text() == "400" {
            peer.vanish();
            (peer, deaths) = (prefetching(&server, "JOBS", 1000), deaths + 1);
        } else {
            peer.settle(message.id, ACCEPTED);
            done.push(message.text().parse::<u32>().unwrap());
        }
    }
    assert_eq!((deaths, done), (3, (0..1000).filter(|it| *it != 400).collect()));
    await_depth(&server, "R", 1);
    assert_eq!(contents(&server, "R"), ["400:0"]);
}

#[test]
fn a_consumer_that_settles_in_batches_is_not_kept_waiting_by_suspects() {
    let (_setup, server) = start();
    fill_numbered(&server, "Q", 50);
    holding(&server, receiver(0, source("Q")), 50).vanish();
    let mut peer = prefetching(&server, "Q", 50);
    (0..50).for_each(|number| assert_eq!(peer.receive().text(), number.to_string()));
}

#[test]
fn a_message_that_keeps_failing_holds_its_place_for_a_while_and_then_lets_others_by() {
    for (outcome, tries) in [(modified(true, false), 10), (RELEASED, 13)] {
        let (_setup, server) = start();
        fill(&server, "Q", &["bad", "good"]);
        let (mut peer, began) = (prefetching(&server, "Q", 1), std::time::Instant::now());
        for _ in 0..tries {
            let message = peer.receive();
            assert_eq!(message.text(), "bad");
            peer.settle(message.id, outcome);
            peer.grant(0, 1, false);
        }
        assert!(began.elapsed().as_millis() >= 1270);
        assert_eq!(peer.receive().text(), "good");
        assert_eq!(server.number("DISPLAY QSTATUS(Q) POISON", "POISON"), 1);
        assert_eq!(server.number("DISPLAY QSTATUS(Q) UNCOM", "UNCOM"), 2);
        let findings = server.mqsc("DISPLAY DOCTOR");
        assert!(findings.contains("POISON") && findings.contains("BOTHRESH(5)"), "{findings}");
        peer.grant(0, 1, false);
        assert_eq!(peer.receive().text(), "bad");
    }
}

#[test]
fn a_job_that_releases_what_it_has_prefetched_takes_its_messages_in_order() {
    let (_setup, server) = start();
    fill_numbered(&server, "Q", 40);
    let mut peer = Peer::open(&server);
    peer.attach(receiver(0, source("Q")));
    for number in 0..40 {
        let held = peer.drain(0, 40);
        assert_eq!((held[0].text(), held.len()), (number.to_string(), 40 - number));
        peer.settle(held[0].id, ACCEPTED);
        held[1..].iter().for_each(|message| peer.settle(message.id, RELEASED));
    }
}

#[test]
fn a_declined_message_goes_to_others_and_never_again_to_that_link() {
    let (_setup, server) = start();
    fill(&server, "Q", &["a", "b", "c"]);
    let mut peer = holding(&server, receiver(0, source("Q")), 2);
    peer.settle(0, modified(true, true));
    peer.settle(1, RELEASED);
    peer.assert_quiet();
    assert_eq!(contents(&server, "Q"), ["a:1", "b:0", "c:0"]);
    assert_eq!(Vec::from_iter(peer.drain(0, 5).iter().map(Message::text)), ["b", "c"]);
    assert_eq!(contents(&server, "Q"), ["a:1"]);
    assert!(peer.drain(0, 5).is_empty());
}

#[test]
fn declined_messages_hold_no_slot() {
    let (_setup, server) = start();
    server.load("Q").size(16).send(0..17_000).assert_exactly(0..17_000);
    let mut peer = Peer::open(&server);
    peer.attach(receiver(0, source("Q")));
    for first in (0..17_000).step_by(1000) {
        assert_eq!(peer.drain(0, 1000).len(), 1000);
        peer.dispose(first, first + 999, true, Some(modified(true, true)));
    }
    fill(&server, "Q", &["order"]);
    assert_eq!(Vec::from_iter(peer.drain(0, 5).iter().map(Message::text)), ["order"]);
    assert_eq!(server.number("DISPLAY QSTATUS(Q) UNCOM", "UNCOM"), 1);
}

#[test]
fn a_burst_is_shared_among_idle_consumers() {
    let (_setup, server) = start();
    let mut workers = [(); 3].map(|()| prefetching(&server, "Q", 1000));
    workers.iter_mut().for_each(Peer::assert_quiet);
    fill_numbered(&server, "R", 30);
    server.mqsc("MOVE QLOCAL(R) TOQLOCAL(Q)");
    let shares = workers.each_mut().map(|worker| worker.drain(0, 1000).len());
    assert_eq!(shares, [10; 3]);
}

#[test]
fn a_message_beside_the_poison_is_not_moved_with_it() {
    let setup = Setup::new(Host::Linux).at_start("DEFINE QLOCAL(OTHER) BOTHRESH(3) BOQNAME(R)");
    let (_setup, server) = start_with(setup.at_start("DEFINE QLOCAL(JOBS) LIKE(OTHER)"));
    fill(&server, "JOBS", &["poison"]);
    fill(&server, "OTHER", &["good"]);
    // One thread reads both queues, and its outcomes die with it.
    for _ in 0..3 {
        let mut peer = prefetching(&server, "JOBS", 10);
        assert_eq!(peer.receive().text(), "poison");
        peer.attach(receiver(1, source("OTHER")));
        peer.deliveries_received = 0;
        peer.grant(1, 10, false);
        server.wait_until_shown("DISPLAY QSTATUS(OTHER) UNCOM", "UNCOM(1)");
        peer.vanish();
    }
    let mut peer = prefetching(&server, "OTHER", 1);
    assert_eq!(peer.receive().delivery_count(), 1);
}

#[test]
fn a_consumer_that_dies_in_the_middle_of_a_batch_has_nothing_moved() {
    let (_setup, server) = start_with_threshold();
    server.mqsc("ALTER QLOCAL(JOBS) BOTHRESH(1)");
    fill_numbered(&server, "JOBS", 5);
    for _ in 0..3 {
        let mut peer = prefetching(&server, "JOBS", 10);
        (0..5).for_each(|number| assert_eq!(peer.receive().text(), number.to_string()));
        peer.vanish();
    }
    assert_eq!(contents(&server, "JOBS").len(), 5);
}
