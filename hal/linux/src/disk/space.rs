//! Claims room in the host's file system before the core counts on it, and gives room back.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use highbar_hal::FRAME_BYTES;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::Volume;

const RECORD_BYTES: u64 = FRAME_BYTES as u64;
const RECORDS_MAX: u64 = i64::MAX as u64 / RECORD_BYTES;
const ZEROS_PER_WRITE_BYTES: u64 = 1 << 20;
/// The unit of `st_blocks`.
const SECTOR_BYTES: u64 = 512;

const PUNCH: FallocateFlags = FallocateFlags::PUNCH_HOLE.union(FallocateFlags::KEEP_SIZE);

/// Only if the file system can also fill them again without a write, which would race the core's.
pub fn can_have_holes(volume: &Volume) -> bool {
    let is_known = |flags, offset| {
        !matches!(fallocate(volume.file(), flags, offset, 1), Err(Errno::OPNOTSUPP | Errno::NOSYS))
    };
    volume.is_writable()
        && volume.file().metadata().is_ok_and(|found| {
            is_known(FallocateFlags::empty(), 0) && is_known(PUNCH, found.len().max(RECORD_BYTES))
        })
}

pub fn allocated_records(file: &File) -> u64 {
    file.metadata().map_or(0, |found| found.blocks() * SECTOR_BYTES / RECORD_BYTES)
}

/// The limit is on the offset of a write, so it applies inside a longer file too.
fn records_allowed() -> u64 {
    getrlimit(Resource::Fsize).current.map_or(u64::MAX, |max| max / RECORD_BYTES).min(RECORDS_MAX)
}

pub struct Space {
    file: File,
    writable: bool,
    /// Leading records that are allocated, or that the core claims for itself. The file's length
    /// says nothing: it may be sparse.
    records: u64,
}

impl Space {
    pub fn new(volume: &Volume) -> io::Result<Self> {
        Ok(Self { file: volume.file().try_clone()?, writable: volume.is_writable(), records: 0 })
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    /// Gets as near to `wanted` as the host allows.
    pub fn grow_to(&mut self, wanted: u64) {
        if wanted <= self.records {
            return;
        }
        if !self.writable {
            // Nothing will be written, and a tool should see all that is there.
            self.records = self.length_records();
            return;
        }
        self.records = self.claim(self.records..wanted);
    }

    /// Returns where the part that it has allocated ends.
    pub fn claim(&self, Range { start: mut reached, end }: Range<u64>) -> u64 {
        let wanted = end.min(records_allowed());
        let mut step = wanted.saturating_sub(reached);
        while step > 0 {
            if self.allocate(reached * RECORD_BYTES, step * RECORD_BYTES).is_ok() {
                reached += step;
            }
            step = step.div_ceil(2).min(step - 1).min(wanted - reached);
        }
        if reached < wanted {
            // Some file systems, when full, refuse even a range that is allocated already.
            reached = reached.max(self.records_if_dense().min(wanted));
        }
        reached
    }

    pub fn count_as_allocated(&mut self, records: u64) {
        self.records = records.min(self.length_records()).min(records_allowed());
    }

    /// If this or the next fails, the file only stays as large as it was.
    pub fn punch(&self, Range { start, end }: Range<u64>) {
        let _ = fallocate(&self.file, PUNCH, start * RECORD_BYTES, (end - start) * RECORD_BYTES);
    }

    pub fn truncate(&mut self, records: u64) {
        if records < self.length_records() {
            self.records = self.records.min(records);
            let _ = self.file.set_len(records * RECORD_BYTES);
        }
    }

    fn length_records(&self) -> u64 {
        self.file.metadata().map_or(0, |found| found.len() / RECORD_BYTES)
    }

    fn allocate(&self, offset: u64, bytes: u64) -> io::Result<()> {
        loop {
            match fallocate(&self.file, FallocateFlags::empty(), offset, bytes) {
                Err(Errno::INTR) => {}
                Err(Errno::OPNOTSUPP | Errno::NOSYS) => {
                    return fill_holes(&self.file, offset, offset + bytes);
                }
                result => return Ok(result?),
            }
        }
    }

    fn records_if_dense(&self) -> u64 {
        let found = self.file.metadata().ok();
        let dense = found.filter(|found| found.blocks() * SECTOR_BYTES >= found.len());
        dense.map_or(0, |found| found.len() / RECORD_BYTES)
    }
}

/// Allocates by writing zeros, and only where the file holds nothing.
fn fill_holes(file: &File, mut offset: u64, end: u64) -> io::Result<()> {
    let zeros = vec![0; ZEROS_PER_WRITE_BYTES as usize];
    // ENXIO means that there is nothing more of that kind before the end of the file.
    let find = |whence, otherwise| match seek(file, whence) {
        Err(Errno::NXIO) => Ok(otherwise),
        found => found,
    };
    while offset < end {
        offset = find(SeekFrom::Hole(offset), offset)?;
        let hole_end = find(SeekFrom::Data(offset), end)?.min(end);
        while offset < hole_end {
            let bytes = (hole_end - offset).min(ZEROS_PER_WRITE_BYTES);
            file.write_all_at(&zeros[..bytes as usize], offset)?;
            offset += bytes;
        }
    }
    // A network file system finds out that it is full only now.
    file.sync_data()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filling_holes_allocates_everything_and_changes_no_data() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"first", 0).unwrap();
        file.write_all_at(b"second", 3 << 20).unwrap();
        fill_holes(&file, 0, 5 << 20).unwrap();

        let found = file.metadata().unwrap();
        assert_eq!(found.len(), 5 << 20);
        assert!(found.blocks() * SECTOR_BYTES >= 5 << 20);
        let mut bytes = vec![1; 5 << 20];
        file.read_exact_at(&mut bytes, 0).unwrap();
        assert!(bytes.starts_with(b"first") && bytes[3 << 20..].starts_with(b"second"));
        assert_eq!(bytes.iter().filter(|&&byte| byte != 0).count(), 11);
    }
}
