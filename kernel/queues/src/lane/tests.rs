//! A lane by itself, with its pages on the heap and no volume.

use alloc::vec;
use alloc::vec::Vec;

use highbar_runtime::ecb::Instant;
use highbar_store::Filed;
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::page::{MESSAGE_HEADER_BYTES, PAGE_FILL_BYTES};
use highbar_store::layout::{LaneId, ObjectId};

use super::*;

const ORIGIN: u64 = 7;

fn key() -> LaneKey {
    LaneKey { queue: ObjectId(1), lane: LaneId::new(0, true) }
}

fn message(number: u64, length: usize) -> (MessageHeader, Vec<u8>) {
    let header = MessageHeader {
        body_bytes: (length as u32).into(),
        stamp: number.into(),
        expiry_ms: (1000 + number).into(),
        ..MessageHeader::default()
    };
    (header, (0..length).map(|at| (at % 251) as u8 ^ number as u8).collect())
}

fn put(lane: &mut Lane, length: usize) {
    let (header, body) = message(lane.end(), length);
    lane.append(&header, body.chunks(1000), Frame::on_heap);
}

fn lane_of(lengths: &[usize]) -> Lane {
    let mut lane = Lane::new(key(), ORIGIN);
    lengths.iter().for_each(|length| put(&mut lane, *length));
    lane
}

fn get(lane: &mut Lane) -> Option<u64> {
    let Next::Message { number, .. } = lane.next_available(0, None) else { return None };
    lane.reader.lease(number);
    Some(number)
}

fn body_of(lane: &Lane, number: u64) -> Vec<u8> {
    let mut body = Vec::new();
    loop {
        let position = Position { number, offset: (MESSAGE_HEADER_BYTES + body.len()) as u32 };
        let Part::Copied(_) = lane.read(position, 3000, |bytes| body.extend(bytes)) else {
            return body;
        };
    }
}

/// As a checkpoint would, but with an index of one entry for all that was filed.
fn finish_filing(lane: &mut Lane, end: u64) {
    let mut root = IndexEntry::new_zeroed();
    root.end = Position::start_of(end).into();
    lane.finish_filing(&Filed { index: Some(root), unpruned: false, records_change: 1 });
}

#[test]
fn bodies_come_back_whole_across_pages_and_runs() {
    let mut lengths = vec![0, 1, (RUN_PAGES_MAX + 3) * PAGE_FILL_BYTES];
    lengths.extend((0..200).map(|step| PAGE_FILL_BYTES - 100 + step));
    let mut lane = lane_of(&[]);
    for length in &lengths {
        let before = lane.pages.resident_entries();
        put(&mut lane, *length);
        let promised = (MESSAGE_HEADER_BYTES + length) / PAGE_FILL_BYTES + 1;
        assert!(lane.pages.resident_entries() - before <= promised, "{length} bytes");
    }
    for (number, length) in (0..).zip(lengths) {
        assert_eq!(get(&mut lane), Some(number));
        assert!(body_of(&lane, number) == message(number, length).1, "message {number}");
        lane.remove(number..number + 1, length as u64);
    }
    assert_eq!((lane.depth(), lane.body_bytes(), lane.pages.resident_entries()), (0, 0, 0));
    assert_eq!(lane.load(), Load::default());
}

#[test]
fn a_released_message_regains_its_place_and_a_removed_one_does_not() {
    let mut lane = lane_of(&[10; 4]);
    assert_eq!([(); 3].map(|()| get(&mut lane)), [Some(0), Some(1), Some(2)]);
    lane.remove(0..1, 10);
    lane.release(1);
    assert_eq!([(); 3].map(|()| get(&mut lane)), [Some(1), Some(3), None]);
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "a second lease")]
fn a_message_cannot_be_leased_twice() {
    let mut lane = lane_of(&[10]);
    get(&mut lane);
    lane.reader.lease(0);
}

#[test]
fn removals_from_a_log_may_name_anything() {
    let mut lane = lane_of(&[10; 3]);
    for numbers in [1..2, 1..2, 0..u64::MAX, 0..3, 9..10] {
        lane.remove(numbers, u64::MAX);
    }
    assert_eq!((lane.depth(), lane.body_bytes(), get(&mut lane)), (0, 0, None));
    put(&mut lane, 10);
    assert_eq!((lane.depth(), get(&mut lane)), (1, Some(3)));
}

#[test]
fn only_filed_pages_are_swept_and_removals_during_a_filing_wait_for_the_next() {
    let mut lane = lane_of(&[10; 3]);
    assert_eq!(lane.pages.sweep(lane.reader.at, usize::MAX, 0, Instant::PAST), 0);
    let changes = lane.begin_filing_from("Q".into(), 0);
    assert_eq!(
        changes.runs.iter().map(|run| (run.numbers.start, run.numbers.end)).next(),
        Some((0, 3))
    );
    lane.remove(0..1, 10);
    put(&mut lane, 10);
    finish_filing(&mut lane, 3);
    assert_eq!((lane.pages.resident_entries(), lane.pages.unfiled_entries()), (2, 1));

    assert_eq!(lane.pages.sweep(lane.reader.at, usize::MAX, 0, Instant::PAST), 1);
    let mut census = Census::default();
    lane.count_into(&mut census);
    assert_eq!(census, Census { resident: 1, checkpointed: 0, swept: 2 });
    assert_eq!(lane.first().swept_position(), Some(Position::start_of(1)));
    assert!(changes.removals.is_empty());
    assert!(lane.begin_filing_from("Q".into(), 0).removals.contains(0));
}

#[test]
fn a_clear_during_a_filing_leaves_the_records_for_the_next_to_free() {
    let mut lane = lane_of(&[10; 3]);
    lane.raise_backout_counts(0..3, 2);
    lane.begin_filing_from("Q".into(), 0);
    lane.clear();
    finish_filing(&mut lane, 3);
    assert_eq!((lane.depth(), lane.reader.backout_count(1), get(&mut lane)), (0, 0, None));
    assert!(lane.load().has_garbage());
}

#[test]
fn direct_filing_makes_the_pages_that_a_checkpoint_would() {
    let lengths = [5000, 0, 300_000, 17];
    let mut packer = DirectPacker::new(key(), 0, ORIGIN, 0);
    for (number, length) in (0..).zip(lengths) {
        let (header, body) = message(number, length);
        packer.add(&header, [&body[..]].into_iter(), Frame::on_heap);
    }
    let runs = lane_of(&lengths).begin_filing_from("Q".into(), 0).runs;
    let filed = runs.iter().flat_map(|run| run.pages.iter().map(|page| page.to_vec()));
    assert!(packer.take_pages().map(|page| page.to_vec()).eq(filed));
    let FiledPuts { body_bytes, last_stamp, earliest_expiry_ms } = packer.puts;
    assert_eq!([body_bytes, last_stamp, earliest_expiry_ms].map(u64::from), [305_017, 3, 1000]);
    assert_eq!((packer.numbers, packer.latest_expiry.millis()), (0..4, 1003));
}
