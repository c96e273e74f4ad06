//! Claims room in the host's file system before the core counts on it.

use std::fs::File;
use std::io;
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

pub struct Space {
    file: File,
    writable: bool,
    /// Leading records known to be allocated. The file's length says nothing: it may be sparse.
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
            self.records = self.file.metadata().map_or(0, |found| found.len() / RECORD_BYTES);
            return;
        }
        // The limit is on the offset of a write, so it applies inside a longer file too.
        let limit = getrlimit(Resource::Fsize).current.map_or(u64::MAX, |max| max / RECORD_BYTES);
        let wanted = wanted.min(limit).min(RECORDS_MAX);
        let mut step = wanted.saturating_sub(self.records);
        while step > 0 {
            if self.allocate(self.records * RECORD_BYTES, step * RECORD_BYTES).is_ok() {
                self.records += step;
            }
            step = step.div_ceil(2).min(step - 1).min(wanted - self.records);
        }
        if self.records < wanted {
            // Some file systems, when full, refuse even a range that is allocated already.
            self.records = self.records.max(self.records_if_dense().min(wanted));
        }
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
