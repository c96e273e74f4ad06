//! Makes the volume file into the guest's disk.
//!
//! A guest cannot grow its disk or claim room in the host's file system. So the file is made as
//! long as it could ever need to be, with holes, and the guest is told how much of it the host
//! has room for now. It then refuses puts before the host refuses writes.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use highbar_hal::FRAME_BYTES;
use rustix::fs::fstatvfs;
use rustix::process::{Resource, getrlimit};

const RECORD_BYTES: u64 = FRAME_BYTES as u64;
/// The unit of `st_blocks`.
const SECTOR_BYTES: u64 = 512;
/// Left free for the file system's own records and for other programs.
const SPARE_BYTES_MAX: u64 = 1 << 30;
const SPARE_SHARE: u64 = 16;

pub fn free_bytes(volume: &File) -> io::Result<u64> {
    let system = fstatvfs(volume)?;
    Ok(system.f_bavail.saturating_mul(system.f_frsize))
}

fn usable_bytes(allocated_bytes: u64, free_bytes: u64, limit_bytes: u64) -> u64 {
    let spare_bytes = (free_bytes / SPARE_SHARE).min(SPARE_BYTES_MAX);
    allocated_bytes.saturating_add(free_bytes - spare_bytes).min(limit_bytes)
}

/// Returns how many records the guest may use.
pub fn prepare(volume: &File, volume_bytes: Option<u64>) -> io::Result<u64> {
    let found = volume.metadata()?;
    let limits = volume_bytes.into_iter().chain(getrlimit(Resource::Fsize).current);
    let limit_bytes = limits.min().unwrap_or(u64::MAX);
    let allocated_bytes = (found.blocks() * SECTOR_BYTES).min(found.len());
    let mut records =
        usable_bytes(allocated_bytes, free_bytes(volume)?, limit_bytes) / RECORD_BYTES;
    while records * RECORD_BYTES > found.len() {
        match volume.set_len(records * RECORD_BYTES) {
            Ok(()) => break,
            // A file system may have more room than it allows one file.
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                records = (records / 2).max(found.len() / RECORD_BYTES);
            }
            Err(error) => return Err(error),
        }
    }
    // QEMU skips a flush unless it has itself written something. The guest's first flush is meant
    // for what a killed predecessor left in the host's cache, so that one has to be made here.
    volume.sync_all()?;
    Ok(records)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    const MB: u64 = 1 << 20;

    #[test]
    fn the_guest_is_promised_no_more_than_the_host_has() {
        assert_eq!(usable_bytes(10 * MB, 160 * MB, u64::MAX), 160 * MB);
        assert_eq!(usable_bytes(10 * MB, 160 * MB, 128 * MB), 128 * MB);
        assert_eq!(usable_bytes(10 * MB, 0, 128 * MB), 10 * MB);
        assert_eq!(usable_bytes(0, 1 << 40, u64::MAX), (1 << 40) - (1 << 30));
    }

    #[test]
    fn a_volume_grows_sparsely_and_never_shrinks() {
        let volume = tempfile::tempfile().unwrap();
        volume.write_all_at(b"kept", 0).unwrap();
        assert_eq!(prepare(&volume, Some(16 * MB)).unwrap(), 4096);
        assert_eq!(prepare(&volume, Some(MB)).unwrap(), 256);

        let (found, mut start) = (volume.metadata().unwrap(), [0; 4]);
        assert_eq!(found.len(), 16 * MB);
        assert!(found.blocks() * SECTOR_BYTES < MB);
        volume.read_exact_at(&mut start, 0).unwrap();
        assert_eq!(&start, b"kept");
    }
}
