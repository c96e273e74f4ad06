//! Holes in the volume's file. What is discarded is gone at once, and a write there fails until it
//! has been claimed again, so the core is caught if it discards too much or claims too little.

use std::ops::Range;

use highbar_hal::Holes;

use crate::Simulator;

impl Holes for Simulator {
    fn keep_holes_in(&self, records: u64) {
        let medium = &mut self.disk.borrow_mut().medium;
        medium.promised_records = records.min(medium.provisioned_records);
    }

    fn claim(&self, records: Range<u64>) -> u64 {
        self.disk.borrow_mut().claim(records)
    }

    fn discard(&self, records: Range<u64>) {
        if self.is_down() {
            return;
        }
        self.trace(format_args!("disk: discard {}+{}", records.start, records.end - records.start));
        self.mix([records.start, records.end]);
        let disk = &mut *self.disk.borrow_mut();
        disk.counts.records_discarded += records.end - records.start;
        let harms = disk.harms.iter_mut().filter(|harm| records.contains(&harm.record));
        harms.for_each(|harm| harm.overwritten = true);
        disk.medium.punch(records);
    }

    fn is_discarding(&self) -> bool {
        false
    }

    fn truncate(&self, records: u64) {
        let end = self.medium().provisioned_records;
        if records < end && !self.is_down() {
            self.discard(records..end);
            let medium = &mut self.disk.borrow_mut().medium;
            medium.fill(records..end);
            medium.provisioned_records = records;
            medium.promised_records = medium.promised_records.min(records);
        }
    }

    fn allocated_records(&self) -> u64 {
        self.medium().allocated_records()
    }
}
