//! Names and addresses as other brokers' users write them, and queues that are made on first use.

use std::thread;

use highbar_amqp::*;
use highbar_tests::{Host, Server, Setup};

use crate::peer::*;
use crate::relay::{addressed, relay};
use crate::start_with;

fn start(script: &str) -> (Setup, Server) {
    start_with(Setup::new(Host::Linux).set("MQM=8M").set("MAXQ=64").at_start(script))
}

#[track_caller]
fn assert_not_found(server: &Server, address: &str) {
    let mut peer = Peer::open(server);
    assert_error(peer.refusal_of(sender(0, address)), condition::NOT_FOUND, "2085");
    assert_error(peer.refusal_of(receiver(1, source(address))), condition::NOT_FOUND, "2085");
    peer.attach(relay(2));
    assert_rejected(peer.put(2, &addressed(Some(address), "a")), condition::NOT_FOUND, "2085");
}

#[test]
fn each_brokers_spelling_reaches_the_queue_by_link_and_by_relay() {
    let (_setup, server) =
        start("DEFINE QLOCAL('new-orders:eu')\nDEFINE QALIAS('shop') TARGET('new-orders:eu')");
    let mut peer = Peer::open(&server);
    peer.attach(relay(0));
    for address in [
        "new-orders:eu",
        "queue://new-orders:eu",
        "/queues/new-orders%3Aeu",
        "new-orders:eu::new-orders:eu",
        "shop::new-orders:eu",
        "events::new-orders:eu",
        "amqp://localhost/new-orders:eu",
        "amqps://[::1]:5671/new-orders:eu",
    ] {
        fill(&server, address, &["linked"]);
        assert_eq!(peer.put(0, &addressed(Some(address), "relayed")), ACCEPTED);
        assert_eq!(contents(&server, address), ["linked:0", "relayed:0"], "{address}");
        server.mqsc("CLEAR QLOCAL('new-orders:eu')");
    }
    for address in ["queue://", "queue://NOPE", "/queues/%FF", "R::Q", "::", "amqp://Q"] {
        assert_not_found(&server, address);
    }
}

#[test]
fn a_queue_keeps_a_name_that_looks_like_an_address() {
    let (_setup, server) = start("DEFINE QLOCAL('/queues/Q')");
    fill(&server, "/queues/Q", &["a"]);
    assert_eq!((server.depth("/queues/Q"), server.depth("Q")), (1, 0));
}

#[test]
fn the_longest_name_survives_a_kill_and_a_dump() {
    let name = |letter: &str| format!("a-b:{}", letter.repeat(251));
    let [long, backout, initiation, swing] = ["w", "x", "y", "z"].map(name);
    let (setup, server) = start("");
    server.mqsc(&format!(
        "DEFINE QLOCAL('{long}') BOQNAME('{backout}') INITQ('{initiation}')
         DEFINE QREMOTE(FAR) RNAME('/exchanges/{long}/a%20key?x=1') RQMNAME(THERE)
         SET AUTHREC PROFILE('{long}') OBJTYPE(QUEUE) GROUP('staff') AUTHADD(PUT)"
    ));
    for (command, cause) in [
        (format!("DEFINE QLOCAL('{long}w')"), "1 to 255"),
        (format!("ALTER QLOCAL('{long}') SWINGTO('{swing}') PROCESS('{swing}')"), "1504 bytes"),
    ] {
        assert!(server.client(&["mqsc", "-e"], command).output.contains(cause), "{cause}");
    }
    fill(&server, &long, &["a"]);
    server.kill();
    let server = setup.start();
    assert!(server.mqsc(&format!("ZMQSC DISPLAY QL-'{long}'")).contains(&backout));
    assert_eq!(contents(&server, &long), ["a:0"]);

    let dump = |server: &Server| server.client(&["mqsc", "--dump"], "").assert_success().to_owned();
    let (_other_setup, other) = start("");
    other.mqsc(&dump(&server));
    assert_eq!(dump(&other), dump(&server));
}

#[test]
fn a_sender_a_receiver_a_browser_and_a_relay_each_make_a_queue_that_lasts() {
    let (setup, server) = start("DEFINE QMODEL(M) ONDEMAND('app.**') MAXDEPTH(9)");
    let mut peer = Peer::open(&server);
    let answer = peer.attach(receiver(0, source("queue://app.read")));
    assert_eq!(answer.source.unwrap().address, Some("queue://app.read"));
    peer.attach(receiver(1, source("app.read")));
    let copy = Some(Symbol("copy"));
    peer.attach(receiver(2, Source { distribution_mode: copy, ..source("app.browsed") }));
    peer.attach(sender(3, "app.numbered?producer=p"));
    fill(&server, "app.sent", &["a"]);
    peer.attach(relay(4));
    for (name, part_bytes) in [("app.whole", 1000), ("app.parts", 3)] {
        assert_eq!(peer.put_with(4, &addressed(Some(name), "a"), None, part_bytes), ACCEPTED);
    }
    server.kill();
    let server = setup.start();
    for name in ["app.read", "app.browsed", "app.numbered"] {
        assert_eq!(server.number(&format!("DISPLAY QLOCAL('{name}')"), "MAXDEPTH"), 9);
    }
    for name in ["app.sent", "app.whole", "app.parts"] {
        assert_eq!(contents(&server, name), ["a:0"]);
    }
    assert_not_found(&server, "other");
}

#[test]
fn clients_that_come_together_share_one_new_queue() {
    let (_setup, server) = start("DEFINE QMODEL(M) ONDEMAND('**')");
    let mut peers: Vec<_> = (0..8).map(|_| Peer::open(&server)).collect();
    thread::scope(|scope| {
        for peer in &mut peers {
            scope.spawn(|| {
                peer.attach(sender(0, "jobs"));
                assert_eq!(peer.put(0, &addressed(None, "a")), ACCEPTED);
            });
        }
    });
    assert_eq!(server.depth("jobs"), 8);
}

#[test]
fn the_most_specific_pattern_decides_and_some_names_are_never_made() {
    let (_setup, server) = start(
        "DEFINE QMODEL(ANY) ONDEMAND('**') MAXDEPTH(1)
         DEFINE QMODEL(BIG) ONDEMAND('big.*') MAXDEPTH(2)
         DEFINE QMODEL(COPY) LIKE(BIG) MAXDEPTH(3)
         DEFINE QMODEL(NONE) ONDEMAND('fixed.**') PUT(DISABLED) GET(DISABLED)",
    );
    for (name, depth_max) in [("small", 1), ("big.one", 2)] {
        fill(&server, name, &["a"]);
        assert_eq!(server.number(&format!("DISPLAY QLOCAL('{name}')"), "MAXDEPTH"), depth_max);
    }
    for address in ["fixed.one", "SYSTEM.NEW", "AMQ.GONE", "a blank", "queue://queue://Q"] {
        assert_not_found(&server, address);
    }
    let refused = server.client(&["mqsc", "-e"], "ALTER QMODEL(ANY) DEFTYPE(TEMPDYN)");
    assert!(refused.output.contains("needs DEFTYPE(PERMDYN)"), "{refused:?}");
    server.mqsc("DELETE QMODEL(ANY)");
    assert_not_found(&server, "other");
}

#[test]
fn queues_on_demand_leave_room_for_the_operator() {
    let (_setup, server) = start("DEFINE QMODEL(M) ONDEMAND('**')");
    let mut peer = Peer::open(&server);
    peer.attach(relay(0));
    let mut outcomes = (0..64).map(|n| peer.put(0, &addressed(Some(&format!("N{n}")), "a")));
    let refusal = outcomes.find(|outcome| *outcome != ACCEPTED).unwrap();
    assert_rejected(refusal, condition::INTERNAL_ERROR, "the last eighth");
    server.mqsc("DEFINE QLOCAL(MINE)");
}
