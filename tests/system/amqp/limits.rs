//! Each stated limit, and clients that are slow, silent or greedy.

use std::io::Write;
use std::thread;
use std::time::Duration;

use highbar_amqp::frame::{self, Layer};
use highbar_amqp::*;
use highbar_client::message;
use highbar_tests::{Host, MIB, Server, Setup};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::peer::*;
use crate::transactions::{accepted_in, coordinated, declare, discharge, request, within};
use crate::{start, start_with};

const LIMIT: &str = condition::RESOURCE_LIMIT_EXCEEDED;

fn start_small() -> (Setup, Server) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    start_with(Setup::new(Host::Linux).set("MQM=8M"))
}

#[track_caller]
fn assert_memory_stayed_bounded(server: &Server) {
    let peak_bytes = server.process.usage().resident_peak_bytes;
    assert!(peak_bytes < (8 + 64) * MIB, "{peak_bytes} bytes were resident");
}

fn assert_still_serves(server: &Server) {
    server.load("R").size(100_000).send(0..50).assert_exactly(0..50);
    server.load("R").size(100_000).drain().assert_exactly(0..50);
}

#[test]
fn a_message_of_the_stated_size_is_taken_and_one_byte_more_is_not() {
    let setup = Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=128M");
    let (_setup, server) = start_with(setup);
    let mut peer = Peer::open(&server);
    let limit = peer.attach(sender(0, "Q")).max_message_size as usize;
    let of_length = |bytes: usize| Section::Data(&vec![1; bytes - 8]).to_bytes();
    assert_rejected(peer.put(0, &of_length(limit + 1)), condition::MESSAGE_SIZE_EXCEEDED, "2031");
    assert_rejected(peer.put(0, &of_length(100 << 20)), condition::MESSAGE_SIZE_EXCEEDED, "2031");
    assert_eq!(peer.put(0, &of_length(limit)), ACCEPTED);
    assert_memory_stayed_bounded(&server);
}

#[test]
fn sessions_are_limited_for_each_connection_and_for_all() {
    let (_setup, server) = start();
    let begin_all = || {
        let mut peer = Peer::greet(&server, Open::default());
        (0..1024).for_each(|channel| peer.begin(channel));
        peer
    };
    let mut full: Vec<_> = (0..8).map(|_| begin_all()).collect();
    full.iter_mut().for_each(|peer| (0..1024).for_each(|_| _ = next_is!(peer, Begin)));
    let mut late = begin_all();
    let refusal = std::iter::repeat_with(|| late.next().0).find_map(|frame| match frame {
        Performative::End(end) => Some(end.error),
        _ => None,
    });
    assert_error(refusal.unwrap(), LIMIT, "8192 sessions");
    assert_still_serves(&server);
    full[0].begin(1024);
    full.remove(0).assert_closed_with(condition::FRAMING_ERROR, "channel-max of 1023");
}

#[test]
fn links_are_limited_and_refusals_must_be_answered() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    (0..4096).for_each(|handle| _ = peer.attach(sender(handle, "Q")));
    peer.begin(1);
    next_is!(peer, Begin);
    for handle in 0..64 {
        peer.send_on(1, &sender(handle, "Q"), &[]);
        assert_eq!(next_is!(peer, Attach).target, None);
        assert_error(next_is!(peer, Detach).error, LIMIT, "at most 4096 links");
    }
    peer.send_on(1, &sender(64, "Q"), &[]);
    next_is!(peer, Attach);
    next_is!(peer, Detach);
    peer.assert_closed_with(LIMIT, "unanswered");

    let mut peer = Peer::open(&server);
    peer.send(&sender(4096, "Q"));
    peer.assert_closed_with(condition::FRAMING_ERROR, "handle-max of 4095");
}

#[test]
fn units_of_work_are_limited() {
    let (_setup, server) = start();
    let mut peer = coordinated(&server);
    let txn_id = (0..1024).map(|_| declare(&mut peer)).min().unwrap();
    assert_rejected(request(&mut peer, &Declare::default()), LIMIT, "at most 1024 units of work");
    assert_eq!(request(&mut peer, &Discharge { txn_id, fail: true }), ACCEPTED);
    declare(&mut peer);
}

#[test]
fn commands_are_limited_in_length_and_need_somewhere_to_reply() {
    let (_setup, server) = start();
    let mut peer = Peer::open(&server);
    let command = |text: &str| Section::Value(Value::String(text)).to_bytes();
    peer.attach(sender(0, "$admin"));
    assert_rejected(
        peer.put(0, &command("DISPLAY QMGR")),
        condition::PRECONDITION_FAILED,
        "attach a receiver",
    );
    peer.attach(receiver(1, source("$admin")));
    assert_error(
        peer.refusal_of(receiver(2, source("$admin"))),
        condition::RESOURCE_LOCKED,
        "already",
    );
    assert_rejected(
        peer.put(0, &command(&" ".repeat(128 << 10))),
        condition::MESSAGE_SIZE_EXCEEDED,
        "131072",
    );
    assert_rejected(
        peer.put(0, &message::persistent(b"HELP")),
        condition::DECODE_ERROR,
        "amqp-value string",
    );
}

#[test]
fn the_connection_past_the_limit_is_told_so_and_idle_ones_cost_little() {
    let (_setup, server) = start_small();
    let mut peers: Vec<_> = (0..4096).map(|_| Peer::open(&server)).collect();
    for peer in &mut peers {
        peer.attach(sender(0, "Q"));
        assert_eq!(peer.put(0, &message::nonpersistent(&[0; 20_000])), ACCEPTED);
    }
    Peer::greet(&server, Open::default()).assert_closed_with(LIMIT, "limit of 4096 connections");
    peers.drain(..2).for_each(Peer::close);
    assert_still_serves(&server);
    assert_memory_stayed_bounded(&server);
}

#[test]
fn a_peer_that_never_opens_is_dropped() {
    let (_setup, server) = start();
    let (mut silent, mut slow) = (Peer::connect(&server), Peer::connect(&server));
    slow.write(&frame::AMQP_PROTOCOL);
    slow.read_header();
    next_is!(slow, Open);
    slow.assert_closed_with(LIMIT, "within 10 s");
    silent.assert_hung_up();
}

#[test]
fn a_consumer_that_settles_nothing_holds_a_bounded_number_and_loses_none() {
    let (_setup, server) = start_small();
    server.load("Q").send(0..40_000).assert_exactly(0..40_000);
    let mut greedy = Peer::open(&server);
    greedy.attach(receiver(0, source("Q")));
    greedy.grant(0, 100_000, false);
    (0..16_384).for_each(|_| drop(greedy.receive()));
    greedy.assert_quiet();
    assert_still_serves(&server);
    greedy.vanish();
    server.load("Q").drain().assert_exactly(0..40_000);
    assert_memory_stayed_bounded(&server);
}

#[test]
fn a_peer_that_never_reads_is_no_longer_read() {
    let (_setup, server) = start_small();
    let mut peer = Peer::open(&server);
    let mut echo = Vec::new();
    frame::write(&mut echo, Layer::Amqp, 0, &Flow { echo: true, ..peer.session_flow() });
    let echoes = echo.repeat(MIB as usize / echo.len());
    peer.stream.set_write_timeout(Some(std::time::Duration::from_secs(1))).unwrap();
    assert!((0..200).any(|_| peer.stream.write_all(&echoes).is_err()));
    assert_still_serves(&server);
    assert_memory_stayed_bounded(&server);
}

fn stop_inside_a_frame(peers: &mut [Peer]) {
    let most_of_a_frame = [&b"\0\x01\0\0\x02\0\0\0"[..], &[0; 60_000]].concat();
    peers.iter_mut().for_each(|peer| peer.write(&most_of_a_frame));
}

#[test]
fn peers_that_stop_inside_a_frame_make_way_for_others() {
    let (_setup, server) = start_small();
    let mut stalled: Vec<_> = (0..400).map(|_| Peer::open(&server)).collect();
    stop_inside_a_frame(&mut stalled);
    assert_still_serves(&server);
    assert_memory_stayed_bounded(&server);
}

#[test]
fn a_message_that_waits_for_their_buffers_is_not_taken_for_a_slow_one() {
    let (_setup, server) = start_small();
    let mut stalled: Vec<_> = (0..400).map(|_| Peer::open(&server)).collect();
    let mut waiting = Peer::open(&server);
    waiting.attach(sender(0, "Q"));
    let whole = message::persistent(&[0; 60_000]);
    let (start, rest) = whole.split_at(100);
    // It begins first, so that it would be overdue before any of them is.
    let first = Transfer { more: true, ..waiting.first_transfer(0) };
    waiting.transfer(first, start, start.len());
    thread::sleep(Duration::from_millis(500));

    stop_inside_a_frame(&mut stalled);
    thread::sleep(Duration::from_millis(500));
    waiting.transfer(Transfer::default(), rest, rest.len());
    assert_eq!(next_is!(waiting, Disposition).state, Some(ACCEPTED));
    assert_eq!(server.depth("Q"), 1);
}

#[test]
fn peers_that_stop_inside_a_message_hold_nobody_up_and_can_go_on() {
    let (_setup, server) = start_small();
    let mut probe = Peer::open(&server);
    let large =
        message::persistent(&vec![0; probe.attach(sender(0, "Q")).max_message_size as usize - 100]);
    let (start, rest) = large.split_at(large.len() - 100);
    // Together they hold more than MQM.
    let mut stalled = Vec::new();
    for _ in 0..=8 * MIB as usize / large.len() {
        let mut peer = Peer::open(&server);
        peer.attach(sender(0, "Q"));
        let first = Transfer { more: true, ..peer.first_transfer(0) };
        peer.transfer(first, start, 60_000);
        peer.assert_quiet();
        stalled.push(peer);
    }
    assert_eq!(probe.put(0, &large), ACCEPTED);
    assert!(server.number("DISPLAY USAGE", "UOWPOOLS") > 0);
    for peer in &mut stalled {
        peer.transfer(Transfer::default(), rest, rest.len());
        assert_eq!(next_is!(peer, Disposition).state, Some(ACCEPTED));
    }
    assert_eq!(server.depth("Q"), 1 + stalled.len() as u64);
    assert_eq!(server.number("DISPLAY USAGE", "UOWPOOLS"), 0);
}

#[test]
fn open_transactions_of_many_times_mqm_hold_nobody_up_and_all_commit() {
    let (_setup, server) = start_with(Setup::new(Host::Linux).set("MQM=8M").set("VOLUME=128M"));
    let message = message::persistent(&[7; 100_000]);
    let open = |_| {
        let mut peer = coordinated(&server);
        peer.attach(sender(0, "Q"));
        let txn_id = declare(&mut peer);
        for _ in 0..18 {
            assert_eq!(peer.put_with(0, &message, within(txn_id), 60_000), accepted_in(txn_id));
        }
        (peer, txn_id)
    };
    let units = Vec::from_iter((0..32).map(open));
    server.load("R").size(1_500_000).send(0..4).assert_exactly(0..4);
    server.load("R").size(1_500_000).drain().assert_exactly(0..4);
    for (mut peer, txn_id) in units {
        assert_eq!(discharge(&mut peer, txn_id, false), ACCEPTED);
    }
    assert_eq!(server.depth("Q"), 32 * 18);
    assert_memory_stayed_bounded(&server);
}

#[test]
fn thousands_of_queues_with_several_priorities_fit_the_fixed_allowance() {
    let (_setup, server) = start_small();
    let define = String::from_iter((0..4000).map(|index| format!("DEFINE QLOCAL(Q{index})\n")));
    server.mqsc(&define);
    let mut peer = coordinated(&server);
    for first in (0..4000).step_by(50) {
        let txn_id = declare(&mut peer);
        for index in first..first + 50 {
            peer.attach(sender(0, &format!("Q{index}")));
            for priority in 0..4 {
                let header =
                    Header { durable: true, priority: Some(priority), ..Header::default() };
                let put = peer.put_with(0, &message::data(header, &[0; 100]), within(txn_id), 1000);
                assert_eq!(put, accepted_in(txn_id));
            }
            peer.detach(0);
        }
        assert_eq!(discharge(&mut peer, txn_id, false), ACCEPTED);
    }
    server.mqsc("CHECKPOINT QMGR");
    assert_eq!(server.depth("Q3999"), 4);
    assert_memory_stayed_bounded(&server);
}

#[test]
fn many_large_messages_at_once_all_get_through_a_small_memory() {
    let (_setup, server) = start_small();
    let load = server.load("Q").size(900_000);
    let producers: Vec<_> =
        (0..24).map(|index| load.start_sending(index * 4..index * 4 + 4)).collect();
    for (index, producer) in (0..).zip(producers) {
        producer.finish().assert_exactly(index * 4..index * 4 + 4);
    }
    assert_eq!(load.drain().count(), 96);
    assert_memory_stayed_bounded(&server);
}
