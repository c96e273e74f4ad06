//! A simulation proves little unless its machine is as unkind as it claims to be.

use std::collections::BTreeSet;

use highbar_hal::{Disk, DiskRequest, Frame, NetError, Network, Processor};

use super::*;

fn machine(seed: u64) -> Rc<Simulator> {
    let simulator = Simulator::new(Random::new(seed));
    simulator.provision(100);
    simulator
}

fn write(record: u64, byte: u8) -> DiskRequest {
    let mut frame = Frame::on_heap();
    frame.fill(byte);
    DiskRequest::Write { record, frames: vec![frame].into() }
}

fn succeeds(simulator: &Simulator, request: DiskRequest) -> bool {
    simulator.submit(DiskTag(0), request);
    let mut events = Vec::new();
    simulator.wait(u64::MAX, &mut events);
    matches!(events[..], [Event::DiskDone { result: Ok(_), .. }])
}

/// The different bytes in a record, each of whose sectors must be all one byte.
fn bytes_in(simulator: &Simulator, record: u64) -> BTreeSet<u8> {
    let contents = simulator.medium().get(record).map_or([0; _], |contents| **contents);
    let uniform = |sector: &&[u8]| assert!(sector.iter().all(|byte| *byte == sector[0]));
    contents.chunks(SECTOR_BYTES).inspect(uniform).map(|sector| sector[0]).collect()
}

#[test]
fn a_power_cut_keeps_flushed_writes_and_loses_reorders_or_tears_the_rest() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..200 {
        let simulator = machine(seed);
        for request in [write(0, 1), write(1, 1), DiskRequest::Flush, write(1, 2), write(1, 3)] {
            assert!(succeeds(&simulator, request));
        }
        simulator.go_down(Outage::PowerCut);
        assert_eq!(bytes_in(&simulator, 0), [1].into());
        outcomes.insert(bytes_in(&simulator, 1));
    }
    assert_eq!(outcomes.len(), 7, "every mixture of the three versions: {outcomes:?}");
}

#[test]
fn a_killed_process_leaves_its_writes_readable_but_not_durable() {
    let survives = |seed| {
        let simulator = machine(seed);
        assert!(succeeds(&simulator, write(0, 1)));
        simulator.go_down(Outage::Kill);
        simulator.switch_on();
        assert_eq!(bytes_in(&simulator, 0), [1].into());
        simulator.go_down(Outage::PowerCut);
        bytes_in(&simulator, 0) == [1].into()
    };
    assert!(!(0..20).all(survives));
}

#[test]
fn a_flush_that_is_retried_succeeds_and_saves_nothing() {
    let survives = |seed| {
        let simulator = machine(seed);
        assert!(succeeds(&simulator, write(0, 1)));
        simulator.plan_mishap(Mishap::FailFlushes(1), 0);
        assert!(!succeeds(&simulator, DiskRequest::Flush));
        assert!(succeeds(&simulator, DiskRequest::Flush));
        simulator.go_down(Outage::PowerCut);
        bytes_in(&simulator, 0) == [1].into()
    };
    assert!(!(0..20).all(survives));
}

#[test]
fn a_dropped_write_reports_success_and_a_full_disk_does_not() {
    let simulator = machine(0);
    simulator.plan_mishap(Mishap::DropWrite, 0);
    assert!(succeeds(&simulator, write(7, 1)));
    assert_eq!(bytes_in(&simulator, 7), [0].into());
    assert_eq!(simulator.harms()[0].record, 7);

    simulator.set_disk_traits(DiskTraits { capacity_records: 110, ..DiskTraits::default() });
    assert_eq!(simulator.provision(200), 110);
    assert!(succeeds(&simulator, write(109, 1)));
    assert!(!succeeds(&simulator, write(110, 1)));
}

#[test]
fn a_connection_carries_bytes_in_order_up_to_the_byte_at_which_it_breaks() {
    let simulator = machine(0);
    let (listener, _) = simulator.listen(([127, 0, 0, 1], 5672).into()).unwrap();
    let traits =
        WireTraits { buffer_bytes: 10, piece_bytes_max: 3, breaks_after_bytes: 77, latency_ns: 1 };
    let client = simulator.connect(traits).unwrap();
    let (server, _) = simulator.accept(listener).unwrap();
    let (bytes, mut sent, mut received) = (Vec::from_iter(0..200), 0, Vec::new());
    loop {
        sent += client.send(&bytes[sent..]).unwrap_or(0);
        assert!(sent <= received.len() + 10);
        let mut buffer = [0; 64];
        match simulator.receive(server, &mut buffer) {
            Ok(count) => received.extend(&buffer[..count]),
            Err(NetError::WouldBlock) => simulator.wait(u64::MAX, &mut Vec::new()),
            Err(_) => break,
        }
    }
    assert_eq!(bytes[..77], received);
}

#[test]
fn skewed_numbers_stay_in_range_and_reach_both_ends() {
    let mut random = Random::new(0);
    for range in [0..=0, 0..=9, 1..=1, 5..=20] {
        let drawn: BTreeSet<_> = (0..1000).map(|_| random.skewed(range.clone())).collect();
        assert_eq!(drawn, range.collect());
    }
}
