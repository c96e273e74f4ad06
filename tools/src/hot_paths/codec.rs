//! The frame that carries a message, written and read.

use std::hint::black_box;

use criterion::Criterion;
use highbar_amqp::frame::{self, Frame, Layer};
use highbar_amqp::{Performative, Scanner, Transfer};
use highbar_client::message;

use crate::BODY_BYTES;

fn write_transfer(out: &mut Vec<u8>, delivery_id: u32, message: &[u8]) {
    let transfer = Transfer {
        delivery_id: Some(delivery_id),
        delivery_tag: Some(&delivery_id.to_be_bytes()),
        message_format: Some(0),
        ..Transfer::default()
    };
    let start = frame::write(out, Layer::Amqp, 0, &transfer);
    out.extend_from_slice(message);
    frame::finish(out, start);
}

pub fn benchmarks(criterion: &mut Criterion) {
    let message = message::persistent(&[7; BODY_BYTES]);
    let mut wire = Vec::new();
    criterion.bench_function("codec/write a 1 KB transfer", |bencher| {
        bencher.iter(|| {
            wire.clear();
            write_transfer(black_box(&mut wire), black_box(70_000), &message);
        });
    });

    wire.clear();
    write_transfer(&mut wire, 70_000, &message);
    let mut scanner = Scanner::default();
    criterion.bench_function("codec/read and check a 1 KB transfer", |bencher| {
        bencher.iter(|| {
            let frame = Frame::parse(black_box(&wire), u32::MAX).unwrap().unwrap();
            let (performative, message) = frame.decode::<Performative>().unwrap();
            (performative, scanner.check(message).unwrap())
        });
    });
}
