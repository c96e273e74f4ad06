//! The numbers that one producer has had committed, and the record that holds them.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;

use highbar_queues::Ticket;
use highbar_store::memory::RangeSet;
use zerocopy::byteorder::big_endian as be;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::services::transmission::Position;

/// Runs of consecutive numbers. A producer that counts up by one needs one.
pub const RUNS_MAX: usize = 32;
const VERSION: u8 = 1;
/// A position comes between the runs and the name.
const VERSION_WITH_POSITION: u8 = 2;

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
    pub ticket: Ticket,
    /// Nothing is remembered of the numbers below it.
    pub floor: u64,
    pub numbers: RangeSet,
    /// Of a sender channel.
    pub position: Option<Box<Position>>,
}

/// Followed by the start and the end of each run, and then by the series' name.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct RecordHead {
    version: u8,
    run_count: u8,
    serial: be::U64,
    floor: be::U64,
}

fn runs(numbers: &RangeSet) -> impl Iterator<Item = Range<u64>> {
    numbers.overlapping(&(0..u64::MAX))
}

impl Series {
    pub fn standing(&self, number: u64) -> Standing {
        match self.numbers.contains(number) {
            true => Standing::Seen(self.ticket),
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

    pub fn to_record(&self, name: &str) -> Vec<u8> {
        let head = RecordHead {
            version: if self.position.is_some() { VERSION_WITH_POSITION } else { VERSION },
            run_count: self.numbers.range_count() as u8,
            serial: self.serial.into(),
            floor: self.floor.into(),
        };
        let mut record = head.as_bytes().to_vec();
        for run in runs(&self.numbers) {
            record.extend_from_slice([run.start, run.end].map(be::U64::new).as_bytes());
        }
        record.extend_from_slice(self.position.as_deref().map_or(&[], Position::as_bytes));
        record.extend_from_slice(name.as_bytes());
        record
    }

    pub fn from_record(record: &[u8]) -> Option<(&str, Self)> {
        let (head, rest) = RecordHead::ref_from_prefix(record).ok()?;
        let (runs, name) =
            <[[be::U64; 2]]>::ref_from_prefix_with_elems(rest, head.run_count.into()).ok()?;
        let mut series =
            Self { serial: head.serial.get(), floor: head.floor.get(), ..Self::default() };
        runs.iter().for_each(|[start, end]| series.numbers.insert(start.get()..end.get()));
        let name = match head.version {
            VERSION => name,
            VERSION_WITH_POSITION => {
                let (position, name) = Position::read_from_prefix(name).ok()?;
                series.position = Some(Box::new(position));
                name
            }
            _ => return None,
        };
        Some((str::from_utf8(name).ok()?, series))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_has_the_same_bytes_on_every_machine() {
        let mut series = Series { serial: 0x0102, floor: 3, ..Series::default() };
        series.numbers.insert(5..0x0607);
        let record = b"\x01\x01\0\0\0\0\0\0\x01\x02\0\0\0\0\0\0\0\x03\
                       \0\0\0\0\0\0\0\x05\0\0\0\0\0\0\x06\x07Q";
        assert_eq!(series.to_record("Q"), record);
        assert_eq!(Series::from_record(record), Some(("Q", series)));
        assert!(
            (0..record.len() - 1).all(|length| Series::from_record(&record[..length]).is_none())
        );
    }
}
