//! A disk that takes its time, finishes requests in any order, and has mishaps.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use highbar_hal::{
    DiskError, DiskRequest, DiskTag, DiskUse, Event, FRAME_BYTES, FRAMES_PER_REQUEST_MAX, Frame,
    LOG_FILE_FIRST_RECORD, SharedFrames,
};

use crate::log_files::Files;
use crate::medium::{Contents, Medium};
use crate::{Outage, Random};

/// A slow request takes up to this many times as long as the others.
const SLOW_FACTOR: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub struct DiskTraits {
    /// A request takes from a tenth of this up to this.
    pub latency_ns: u64,
    pub slow_percent: u64,
    /// What `provision` can promise.
    pub capacity_records: u64,
}

impl Default for DiskTraits {
    fn default() -> Self {
        Self { latency_ns: 500_000, slow_percent: 0, capacity_records: u64::MAX }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// A write reports success and changes nothing.
    DropWrite,
    /// A write reports success and lands on other records.
    MisdirectWrite,
    /// A write reports failure, and some of it may land.
    FailWrite,
    /// This many flushes and durable writes fail. What they should have saved stays readable until
    /// the machine goes down, but no later flush saves it.
    FailFlushes(u64),
    /// Nothing completes for this long.
    Hang { duration_ns: u64 },
}

/// A time in which reads fail, though every record is whole.
#[derive(Clone, Copy, Debug)]
pub struct ReadErrors {
    /// It begins once this many more reads have been made.
    pub after_reads: u64,
    pub duration_ns: u64,
    pub percent: u64,
}

/// A record that does not hold what its writer believes.
#[derive(Clone)]
pub struct Harm {
    pub record: u64,
    pub rightful: Contents,
    /// A later write has replaced it.
    pub overwritten: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskCounts {
    pub records_read: u64,
    pub records_written: u64,
    /// Writes and flushes, as they are submitted.
    pub changes: u64,
    pub records_torn: u64,
    pub records_discarded: u64,
    pub failures: u64,
    pub passing_read_errors: u64,
    /// The most plain writes that have been in flight together.
    pub writes_in_flight_max: u64,
}

struct Pending {
    tag: DiskTag,
    request: DiskRequest,
    barrier: u64,
    log_barrier: u64,
}

#[derive(Default)]
pub struct Disk {
    random: Random,
    pub traits: DiskTraits,
    pub medium: Medium,
    pub files: Files,
    pub counts: DiskCounts,
    pub harms: Vec<Harm>,
    /// By completion time, then order of submission.
    pending: BTreeMap<(u64, u64), Pending>,
    submitted: u64,
    /// It strikes once `counts.changes` has passed the number.
    pub mishap: Option<(u64, Mishap)>,
    hung_until_ns: u64,
    read_errors: Option<ReadErrors>,
    read_errors_end_ns: Option<u64>,
}

impl Disk {
    pub fn new(random: Random) -> Self {
        Self { random, ..Self::default() }
    }

    pub fn provision(&mut self, records: u64) -> u64 {
        let (promised, length) = (self.medium.promised_records, self.medium.provisioned_records);
        if records > promised {
            let mut reached = self.claim(promised..records);
            if reached == length {
                reached += (records - length).min(self.room_records());
                self.medium.provisioned_records = reached;
            }
            self.medium.promised_records = reached;
        }
        self.medium.promised_records
    }

    fn room_records(&self) -> u64 {
        self.traits.capacity_records.saturating_sub(self.medium.allocated_records())
    }

    /// Returns where the part that has room ends.
    pub fn claim(&mut self, Range { start, end }: Range<u64>) -> u64 {
        let end = end.min(self.medium.provisioned_records).max(start);
        for hole in self.medium.holes_in(&(start..end)) {
            let (from, to) = (hole.start.max(start), hole.end.min(end));
            let reached = from + (to - from).min(self.room_records());
            self.medium.fill(from..reached);
            if reached < to {
                return reached;
            }
        }
        end
    }

    /// The volume shares a file system of `capacity_records` with other people's files.
    pub fn disk_use(&self) -> Option<DiskUse> {
        let used_records = self.medium.allocated_records() + self.files.foreign_records;
        let total_bytes = self.traits.capacity_records.checked_mul(FRAME_BYTES as u64)?;
        Some(DiskUse { used_bytes: used_records * FRAME_BYTES as u64, total_bytes })
    }

    /// Runs `act` with the medium that holds `record` in the volume's place.
    fn at<T>(&mut self, record: u64, act: impl FnOnce(&mut Self, u64) -> T) -> T {
        let Some(in_file) = record.checked_sub(LOG_FILE_FIRST_RECORD) else {
            return act(self, record);
        };
        let swap = |disk: &mut Self| {
            let file = disk.files.attached().expect("a log file is attached");
            std::mem::swap(&mut disk.medium, file);
        };
        swap(self);
        let outcome = act(self, in_file);
        swap(self);
        outcome
    }

    pub fn submit(&mut self, tag: DiskTag, request: DiskRequest, now_ns: u64) {
        self.counts.changes += u64::from(!matches!(request, DiskRequest::Read { .. }));
        if let Some(Mishap::Hang { duration_ns }) = self.due_mishap() {
            (self.hung_until_ns, self.mishap) = (now_ns.saturating_add(duration_ns), None);
        }
        let DiskTraits { latency_ns, slow_percent, .. } = self.traits;
        let factor = if self.random.percent(slow_percent) { SLOW_FACTOR } else { 1 };
        let done_ns = now_ns + self.random.within(latency_ns / 10..=latency_ns * factor);
        self.submitted += 1;
        let log_barrier = self.files.attached().map_or(0, |file| file.barrier());
        let pending = Pending { tag, request, barrier: self.medium.barrier(), log_barrier };
        self.pending.insert((done_ns, self.submitted), pending);
        if self.pending.len() as u64 > self.counts.writes_in_flight_max {
            let is_write = |it: &&Pending| matches!(it.request, DiskRequest::Write { .. });
            let writes = self.pending.values().filter(is_write).count() as u64;
            self.counts.writes_in_flight_max = self.counts.writes_in_flight_max.max(writes);
        }
    }

    fn due_mishap(&self) -> Option<Mishap> {
        self.mishap.filter(|(after, _)| self.counts.changes > *after).map(|(_, mishap)| mishap)
    }

    pub fn next_completion_ns(&self) -> u64 {
        let first = self.pending.first_key_value();
        first.map_or(u64::MAX, |((done_ns, _), _)| self.hung_until_ns.max(*done_ns))
    }

    /// A request acts only as it completes, which gives a race the most time to go wrong.
    pub fn complete(&mut self, now_ns: u64, events: &mut Vec<Event>) {
        while self.next_completion_ns() <= now_ns
            && let Some((_, Pending { tag, request, barrier, log_barrier })) =
                self.pending.pop_first()
        {
            let result = match request {
                DiskRequest::Read { .. } if self.read_fails(now_ns) => Err("the read failed"),
                DiskRequest::Read { record, frames } => {
                    self.at(record, |disk, record| disk.read(record, frames))
                }
                DiskRequest::Write { record, frames } => {
                    self.at(record, |disk, record| disk.write(record, &frames, false))
                }
                DiskRequest::WriteDurably { record, frames } => {
                    self.at(record, |disk, record| disk.write(record, &frames, true))
                }
                DiskRequest::Flush if self.flush_fails() => Err("the flush failed"),
                DiskRequest::Flush => {
                    self.medium.flush(barrier);
                    self.files.attached().into_iter().for_each(|file| file.flush(log_barrier));
                    Ok(Vec::new())
                }
            };
            self.counts.failures += u64::from(result.is_err());
            let result = result.map_err(|cause| DiskError(cause.into()));
            events.push(Event::DiskDone { tag, result });
        }
    }

    pub fn plan_read_errors(&mut self, errors: Option<ReadErrors>) {
        (self.read_errors, self.read_errors_end_ns) = (errors, None);
    }

    fn read_fails(&mut self, now_ns: u64) -> bool {
        let Some(errors) = &mut self.read_errors else { return false };
        if errors.after_reads > 0 {
            errors.after_reads -= 1;
            return false;
        }
        let end_ns =
            self.read_errors_end_ns.get_or_insert(now_ns.saturating_add(errors.duration_ns));
        let fails = now_ns < *end_ns && self.random.percent(errors.percent);
        self.counts.passing_read_errors += u64::from(fails);
        fails
    }

    fn read(&mut self, first: u64, mut frames: Vec<Frame>) -> Result<Vec<Frame>, &'static str> {
        assert!((1..=FRAMES_PER_REQUEST_MAX).contains(&frames.len()));
        if self.medium.unreadable.range(first..first + frames.len() as u64).next().is_some() {
            return Err("a sector is unreadable");
        }
        self.counts.records_read += frames.len() as u64;
        for (record, frame) in (first..).zip(&mut frames) {
            match self.medium.get(record) {
                Some(contents) => frame.copy_from_slice(&contents[..]),
                None => frame.fill(0),
            }
        }
        Ok(frames)
    }

    fn write(
        &mut self,
        first: u64,
        frames: &SharedFrames,
        durably: bool,
    ) -> Result<Vec<Frame>, &'static str> {
        assert!((1..=FRAMES_PER_REQUEST_MAX).contains(&frames.len()));
        let count = frames.len() as u64;
        let has_holes = !self.medium.holes_in(&(first..first + count)).is_empty();
        if has_holes || first + count > self.medium.provisioned_records {
            return Err("no space was provisioned there");
        }
        self.counts.records_written += count;
        let mut target = first;
        match self.due_mishap() {
            Some(Mishap::FailFlushes(_)) if durably => {
                self.write_some(first, frames);
                self.flush_fails();
                return Err("the flush failed");
            }
            Some(Mishap::FailWrite) => {
                self.mishap = None;
                self.write_some(first, frames);
                return Err("the write failed");
            }
            Some(mishap @ (Mishap::DropWrite | Mishap::MisdirectWrite)) => {
                self.mishap = None;
                for (record, rightful) in (first..).zip(frames.iter().map(contents_of)) {
                    self.harms.push(Harm { record, rightful, overwritten: false });
                }
                if mishap == Mishap::DropWrite {
                    return Ok(Vec::new());
                }
                let written = self.medium.records().last().map_or(0, |(record, _)| record);
                target = self.random.within(0..=written.saturating_sub(count));
                (target..target + count).for_each(|record| self.note_harm(record));
            }
            _ => {
                let covers = |harm: &&mut Harm| (first..first + count).contains(&harm.record);
                self.harms.iter_mut().filter(covers).for_each(|harm| harm.overwritten = true);
            }
        }
        for (record, frame) in (target..).zip(frames.iter()) {
            self.medium.write(record, contents_of(frame), durably);
        }
        Ok(Vec::new())
    }

    fn write_some(&mut self, first: u64, frames: &SharedFrames) {
        let percent = self.random.pick(&[0, 50, 100, 100]);
        for (record, frame) in (first..).zip(frames.iter()) {
            if self.random.percent(percent) {
                self.medium.write(record, contents_of(frame), false);
            }
        }
    }

    fn flush_fails(&mut self) -> bool {
        let Some(Mishap::FailFlushes(count)) = self.due_mishap() else { return false };
        self.mishap = (count > 1).then(|| (0, Mishap::FailFlushes(count - 1)));
        self.medium.doom_cache();
        true
    }

    pub fn note_harm(&mut self, record: u64) {
        let rightful = self.medium.get(record).cloned();
        self.harms.extend(rightful.map(|rightful| Harm { record, rightful, overwritten: false }));
    }

    /// Returns the tags of the requests that will never complete.
    pub fn suffer(&mut self, outage: Outage) -> Vec<DiskTag> {
        let mut tags = Vec::new();
        for Pending { tag, request, .. } in std::mem::take(&mut self.pending).into_values() {
            if let DiskRequest::Write { record, frames }
            | DiskRequest::WriteDurably { record, frames } = request
            {
                self.at(record, |disk, record| disk.write_some(record, &frames));
            }
            tags.push(tag);
        }
        if outage == Outage::PowerCut || self.medium.is_cache_doomed() {
            self.counts.records_torn += self.medium.lose_cache(&mut self.random);
            for file in self.files.by_path.values_mut() {
                self.counts.records_torn += file.lose_cache(&mut self.random);
            }
        }
        (self.mishap, self.hung_until_ns) = (None, 0);
        tags
    }
}

fn contents_of(frame: &Frame) -> Contents {
    // By way of a slice, so that the bytes are copied once and not through the stack.
    Rc::<[u8]>::from(&frame[..]).try_into().expect("a frame is a record long")
}
