//! The numbers that one producer has had committed, and the record that holds them.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_queues::Ticket;
use highbar_store::layout::COUNT_MAX;
use highbar_store::memory::RangeSet;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::services::transmission::Position;

/// Runs of consecutive numbers. A producer that counts up by one needs one.
pub const RUNS_MAX: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    New,
    /// Its message is safe once the ticket completes.
    Seen(Ticket),
    TooOld,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Series {
    /// Rises with each record, across all series. Zero for one that has none.
    pub serial: u64,
    /// Nothing is remembered of the numbers below it.
    pub floor: u64,
    pub numbers: RangeSet,
    /// Of a sender channel.
    pub position: Option<Box<Position>>,
}

/// Followed by the start and the end of each run, and then by the position if there is one.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RecordHead {
    run_count: u8,
    serial: be::U64,
    floor: be::U64,
}

fn runs(numbers: &RangeSet) -> impl Iterator<Item = Range<u64>> {
    numbers.overlapping(&(0..u64::MAX))
}

impl Series {
    pub fn standing(&self, number: u64, ticket: Ticket) -> Standing {
        match self.numbers.contains(number) {
            true => Standing::Seen(ticket),
            false if number < self.floor => Standing::TooOld,
            false => Standing::New,
        }
    }

    /// Adds all of the numbers, or none if any is not new.
    pub fn add_if_new(&mut self, numbers: &RangeSet) -> bool {
        let is_new = |run: Range<u64>| {
            run.start >= self.floor && self.numbers.overlapping(&run).count() == 0
        };
        if !runs(numbers).all(is_new) {
            return false;
        }
        runs(numbers).for_each(|run| self.numbers.insert(run));
        let excess = self.numbers.range_count().saturating_sub(RUNS_MAX);
        self.floor = runs(&self.numbers).take(excess).last().map_or(self.floor, |run| run.end);
        self.numbers.remove(0..self.floor);
        true
    }

    /// As it will be with a new serial.
    pub fn encode(&self, serial: u64) -> Vec<u8> {
        let run_count = self.numbers.range_count() as u8;
        let head = RecordHead { run_count, serial: serial.into(), floor: self.floor.into() };
        let mut record = head.as_bytes().to_vec();
        for run in runs(&self.numbers) {
            record.extend_from_slice([run.start, run.end].map(be::U64::new).as_bytes());
        }
        record.extend_from_slice(self.position.as_deref().map_or(&[], Position::as_bytes));
        record
    }

    pub fn decode(record: &[u8]) -> Option<Self> {
        let (head, rest) = RecordHead::ref_from_prefix(record).ok()?;
        let (runs, position) =
            <[[be::U64; 2]]>::ref_from_prefix_with_elems(rest, head.run_count.into()).ok()?;
        let mut numbers = RangeSet::default();
        runs.iter().for_each(|[start, end]| numbers.insert(start.get()..end.get()));
        let position = Position::read_from_bytes(position).ok().map(Box::new);
        let (serial, floor) = (head.serial.get(), head.floor.get());
        (serial < COUNT_MAX).then_some(Self { serial, floor, numbers, position })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_has_the_same_bytes_on_every_machine() {
        let mut series = Series { serial: 0x0102, floor: 3, ..Series::default() };
        series.numbers.insert(5..0x0607);
        let record = b"\x01\0\0\0\0\0\0\x01\x02\0\0\0\0\0\0\0\x03\
                       \0\0\0\0\0\0\0\x05\0\0\0\0\0\0\x06\x07";
        assert_eq!(series.encode(series.serial), record);
        assert_eq!(Series::decode(record), Some(series));
        assert!((0..record.len()).all(|length| Series::decode(&record[..length]).is_none()));
    }
}
