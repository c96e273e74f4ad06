//! One file that is a whole KVM guest: a boot map for QEMU's firmware, the image with its
//! parameters, and then the queue volume.
//!
//! The map is the kind that zipl writes on a SCSI disk, in blocks of 512 bytes:
//!
//! | Block | Holds | Points to |
//! |---|---|---|
//! | 0 | The boot record, and our own label | The program table |
//! | 1 | The program table | Its one program's components |
//! | 2 | The components: one to load, and the PSW to start | The list of what to load |
//! | 3 | That list | The image |
//! | 4 to 7 | The keys of channels' passwords, for [`extract`] | |

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use anyhow::{Context, ensure};
use highbar_hal::FRAME_BYTES;
use highbar_s390x::parameters::Parameters;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::{Flat, Image};

const BLOCK_BYTES: usize = 512;
const MAGIC: &[u8] = b"zIPL";
const BOOT_RECORD_VERSION: u32 = 1;
const LOAD: u8 = 2;
const EXECUTE: u8 = 1;
/// A short PSW, disabled and with 31-bit addressing, but for its address.
const START_PSW: u64 = 0x0008_0000_8000_0000;

/// The volume's offset in bytes follows it, big-endian. The firmware reads neither.
const LABEL: &[u8; 8] = b"HBARDISK";
const LABEL_OFFSET: u64 = 256;
const KEYS_OFFSET: u64 = 4 * BLOCK_BYTES as u64;
const KEYS_BYTES_MAX: usize = 4 * BLOCK_BYTES;
const IMAGE_OFFSET: u64 = FRAME_BYTES as u64;
/// One block pointer reaches this far, and what the image leaves of it is a hole.
const VOLUME_OFFSET: u64 = 32 << 20;
const COPY_BYTES: usize = 1 << 20;

/// Writes `disk`, which must be empty, with a copy of `volume` and room for `volume_bytes` of it.
pub fn make(
    disk: &File,
    image: &Image,
    parameters: Parameters,
    volume: &File,
    volume_bytes: u64,
    keys: &[u8],
) -> anyhow::Result<()> {
    ensure!(keys.len() <= KEYS_BYTES_MAX, "the keys take more than {KEYS_BYTES_MAX} bytes");
    let volume_first_record = VOLUME_OFFSET / FRAME_BYTES as u64;
    let flat = image.flatten(&Parameters { volume_first_record, ..parameters })?;
    ensure!(
        IMAGE_OFFSET + flat.bytes.len() as u64 <= VOLUME_OFFSET,
        "the image and its start-up commands take more than {} MB",
        VOLUME_OFFSET >> 20
    );
    disk.set_len(VOLUME_OFFSET + volume_bytes.max(volume.metadata()?.len()))?;
    for (block, bytes) in (0..).zip(boot_map(&flat)) {
        disk.write_all_at(&bytes, block * BLOCK_BYTES as u64)?;
    }
    disk.write_all_at(&[*LABEL, VOLUME_OFFSET.to_be_bytes()].concat(), LABEL_OFFSET)?;
    disk.write_all_at(keys, KEYS_OFFSET)?;
    disk.write_all_at(&flat.bytes, IMAGE_OFFSET)?;
    copy_data((volume, 0), (disk, VOLUME_OFFSET))?;
    Ok(disk.sync_all()?)
}

/// Copies a boot disk's volume to `volume`, which must be empty. Returns the keys.
pub fn extract(disk: &File, volume: &File) -> anyhow::Result<Vec<u8>> {
    let mut label = [[0; 8]; 2];
    let read = disk.read_exact_at(label.as_flattened_mut(), LABEL_OFFSET);
    ensure!(read.is_ok() && label[0] == *LABEL, "it is not a raw disk from highbar disk make");
    let offset = u64::from_be_bytes(label[1]);
    let length = seek(disk, SeekFrom::End(0))?.checked_sub(offset).filter(|length| *length > 0);
    volume.set_len(length.context("it has been cut short")?)?;
    copy_data((disk, offset), (volume, 0))?;
    volume.sync_all()?;
    let mut keys = vec![0; KEYS_BYTES_MAX];
    disk.read_exact_at(&mut keys, KEYS_OFFSET)?;
    keys.retain(|byte| *byte != 0);
    Ok(keys)
}

/// Whether QEMU has the disk open. It shows that with locks on some bytes of the file.
pub fn is_in_use(disk: &File) -> bool {
    // SAFETY: zeros are a valid `flock`, and mean the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as _;
    // SAFETY: the descriptor is open, and the call only fills in `lock`.
    let result = unsafe { libc::fcntl(disk.as_raw_fd(), libc::F_GETLK, &raw mut lock) };
    result == 0 && i32::from(lock.l_type) != libc::F_UNLCK
}

/// To `count` adjacent blocks.
fn pointer(block: u64, count: usize) -> Vec<u8> {
    let more = u16::try_from(count - 1).expect("the image is within the boot area");
    let size = BLOCK_BYTES as u16;
    [&block.to_be_bytes()[..], &size.to_be_bytes(), &more.to_be_bytes(), &[0; 4]].concat()
}

/// The start of each block. Zeros follow, and end each list.
fn boot_map(flat: &Flat) -> [Vec<u8>; 4] {
    let component = |pointer: &[u8], kind: u8, address: u64| {
        [pointer, &[0; 7], &[kind], &address.to_be_bytes()].concat()
    };
    let load = component(&pointer(3, 1), LOAD, flat.load_address);
    let execute = component(&[0; 16], EXECUTE, START_PSW | flat.entry);
    [
        [MAGIC, &BOOT_RECORD_VERSION.to_be_bytes(), &[0; 8], &pointer(1, 1)].concat(),
        [MAGIC, &[0; 12], &pointer(2, 1)].concat(),
        [MAGIC, &[0; 28], &load, &execute].concat(),
        pointer(IMAGE_OFFSET / BLOCK_BYTES as u64, flat.bytes.len() / BLOCK_BYTES),
    ]
}

/// Copies from an offset to the end, except for holes and zeros.
fn copy_data((from, start): (&File, u64), (to, to_start): (&File, u64)) -> io::Result<()> {
    let (mut offset, mut buffer) = (start, vec![0; COPY_BYTES]);
    loop {
        offset = match seek(from, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => return Ok(()),
            // A block device knows of no holes.
            Err(Errno::INVAL) => offset,
            found => found?,
        };
        let count = from.read_at(&mut buffer, offset)?;
        if count == 0 {
            return Ok(());
        }
        if buffer[..count].iter().any(|byte| *byte != 0) {
            to.write_all_at(&buffer[..count], offset - start + to_start)?;
        }
        offset += count as u64;
    }
}
