//! Limits too long to wait for, met by driving the server's state machine with a made-up clock.

use std::cell::Cell;
use std::rc::Rc;
use std::task::Waker;

use highbar_amqp::frame::{self, Frame};
use highbar_amqp::*;
use highbar_hal::SECOND_NS;
use highbar_kernel::ecb::{Class, Instant};
use highbar_kernel::front::amqp::{Connection, NextTurn, Shares};
use highbar_kernel::ipl::{IplOptions, Machine, write_ctka};
use highbar_kernel::qmgr::{Definition, Kind};
use highbar_linux::{Linux, Volume};
use highbar_tests::scratch_folder;

use crate::peer::{assert_error, framed, sender};

/// Runs `test` on a connection that, at time zero, has a link to the queue Q.
fn with_connection(test: impl FnOnce(&mut Connection)) {
    let folder = scratch_folder();
    let linux = Rc::new(Linux::new(&Volume::open_or_create(folder.path()).unwrap()).unwrap());
    write_ctka(linux.clone(), &["VOLUME=128M".parse().unwrap()]).unwrap();
    let listen = "127.0.0.1:0".parse().unwrap();
    let options = IplOptions {
        listen,
        startup_commands: Vec::new(),
        allow_anonymous_remote: false,
        replication: Default::default(),
        http: None,
        entrance: Default::default(),
    };
    let machine = Machine::ipl(linux, options);
    while machine.system().is_none() {
        assert_eq!(machine.turn(), None);
    }
    let system = machine.system().unwrap();
    let (qmgr, defined) = (system.qmgr.clone(), Rc::new(Cell::new(false)));
    let report = defined.clone();
    let define = async move {
        qmgr.define(Definition::new(Kind::LocalQueue, "Q")).await.unwrap();
        report.set(true);
    };
    system.ecbs.create(Class::Client, "TEST", define).unwrap();
    while !defined.get() {
        assert_eq!(machine.turn(), None);
    }

    let mut connection =
        Connection::new(system, |_, _, _| unreachable!(), Shares::default(), Instant::PAST);
    let frames =
        [framed(0, &Open::default()), framed(0, &Begin::default()), framed(0, &sender(0, "Q"))];
    turn(&mut connection, 0, &[&frame::AMQP_PROTOCOL[..], &frames.concat()].concat());
    test(&mut connection);
}

fn turn(connection: &mut Connection, second: u64, input: &[u8]) -> (&'static [u8], NextTurn) {
    connection.begin_turn(Instant::from_nanos(second * SECOND_NS), Waker::noop());
    connection.receive(input);
    connection.produce();
    let output = connection.output().to_vec().leak();
    connection.take_output(output.len());
    (output, connection.end_turn())
}

fn decoded(output: &[u8]) -> Performative<'_> {
    Frame::parse(output, u32::MAX).unwrap().expect("a frame").decode().unwrap().0
}

#[test]
fn two_minutes_without_a_whole_frame_end_a_connection() {
    with_connection(|connection| {
        let quiet_until =
            |second: u64| (&[][..], NextTurn::At(Instant::from_nanos(second * SECOND_NS)));
        assert_eq!(turn(connection, 119, &frame::HEARTBEAT), quiet_until(239));
        assert_eq!(turn(connection, 238, &frame::HEARTBEAT[..7]), quiet_until(239));
        let Performative::Close(close) = decoded(turn(connection, 239, &[]).0) else { panic!() };
        assert_error(close.error, condition::RESOURCE_LIMIT_EXCEEDED, "no frame came for 120 s");
        assert_eq!(turn(connection, 240, &[]).1, NextTurn::Never);
    });
}

#[test]
fn a_slow_message_is_kept_while_nobody_needs_its_memory_but_not_for_ever() {
    with_connection(|connection| {
        let (delivery_id, delivery_tag) = (Some(0), Some(&b"tag"[..]));
        let part =
            framed(0, &Transfer { delivery_id, delivery_tag, more: true, ..Transfer::default() });
        for second in [0, 59, 118] {
            assert!(turn(connection, second, &part).0.is_empty());
        }
        assert!(turn(connection, 177, &frame::HEARTBEAT).0.is_empty());
        let Performative::Detach(detach) = decoded(turn(connection, 178, &[]).0) else { panic!() };
        assert_error(detach.error, condition::RESOURCE_LIMIT_EXCEEDED, "half sent for 60 s");
    });
}
