//! The volume file, and the lock that keeps it to one user.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

pub const VOLUME_FILE_NAME: &str = "volume";
/// Starts a volume that has been made into one of Hercules's ECKD disks.
pub const CKD_MAGIC: [u8; 8] = *b"CKD_P370";

/// A killed process keeps its lock until its last I/O ends, and a restart may come sooner.
const LOCK_WAIT: Duration = Duration::from_secs(2);
const LOCK_RETRY: Duration = Duration::from_millis(2);

/// A locked volume file. The lock lasts until every clone, and every machine that uses it, is gone.
#[derive(Clone, Debug)]
pub struct Volume(Arc<Locked>);

#[derive(Debug)]
struct Locked {
    file: File,
    path: PathBuf,
    writable: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum VolumeError {
    #[error("the volume {0:?} is in use by another process")]
    InUse(PathBuf),
    #[error(
        "the volume {0:?} is an ECKD disk, which only Hercules can use; run: highbar convert \
         --data {folder:?} --to flat",
        folder = .0.parent().unwrap_or(.0)
    )]
    Eckd(PathBuf),
    #[error("cannot open the volume {0:?}: {1}")]
    Unusable(PathBuf, io::Error),
}

impl Volume {
    /// Opens the volume in `directory` for this process alone, making an empty one if need be.
    pub fn open_or_create(directory: &Path) -> Result<Self, VolumeError> {
        Self::open_or_create_either(directory)?.flat()
    }

    /// The same for a caller that can also use an ECKD disk.
    pub fn open_or_create_either(directory: &Path) -> Result<Self, VolumeError> {
        let path = directory.join(VOLUME_FILE_NAME);
        Self::lock(create_durably(directory, &path), path, true)
    }

    /// Opens a stopped volume for a tool. Other readers are let in, a queue manager is not, and
    /// every write fails.
    pub fn open_read_only(directory: &Path) -> Result<Self, VolumeError> {
        let path = directory.join(VOLUME_FILE_NAME);
        Self::lock(open_regular(OpenOptions::new().read(true), &path), path, false)?.flat()
    }

    /// Opens a log's own file, with the same access as this volume. It is locked in the same way.
    pub(crate) fn open_log_file(&self, path: &Path) -> Result<Self, VolumeError> {
        let writable = self.is_writable();
        let opened = open_regular(OpenOptions::new().read(true).write(writable), path);
        Self::lock(opened, path.into(), writable)
    }

    fn lock(opened: io::Result<File>, path: PathBuf, writable: bool) -> Result<Self, VolumeError> {
        let file = opened.map_err(|cause| VolumeError::Unusable(path.clone(), cause))?;
        let attempt = if writable { File::try_lock } else { File::try_lock_shared };
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            match attempt(&file) {
                // Its last holder may have converted it, which puts another file in its place.
                Ok(()) if !has_name(&file, &path) => return Err(VolumeError::InUse(path)),
                Ok(()) => return Ok(Self(Arc::new(Locked { file, path, writable }))),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    thread::sleep(LOCK_RETRY);
                }
                Err(TryLockError::WouldBlock) => return Err(VolumeError::InUse(path)),
                Err(TryLockError::Error(cause)) => return Err(VolumeError::Unusable(path, cause)),
            }
        }
    }

    fn flat(self) -> Result<Self, VolumeError> {
        if self.is_eckd() { Err(VolumeError::Eckd(self.path().into())) } else { Ok(self) }
    }

    pub fn is_eckd(&self) -> bool {
        let mut start = [0; CKD_MAGIC.len()];
        self.file().read_exact_at(&mut start, 0).is_ok() && start == CKD_MAGIC
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The descriptor that holds the lock (an `flock`). A child that inherits it shares the lock.
    pub fn file(&self) -> &File {
        &self.0.file
    }

    /// Whether a machine's reads and writes of it use `O_DIRECT`.
    pub fn bypasses_page_cache(&self) -> io::Result<bool> {
        Ok(rustix::fs::fcntl_getfl(self.reopen(0)?)?.contains(rustix::fs::OFlags::DIRECT))
    }

    /// Gives a file of ours to those who can both read and write the volume, and to nobody else.
    pub fn share_access(&self, path: &Path) -> io::Result<()> {
        let volume = self.file().metadata()?;
        // Only root can give a file away, and only a member can give one to a group.
        let _ = chown(path, Some(volume.uid()), None);
        let has_group = chown(path, None, Some(volume.gid())).is_ok();
        let shared = [0o060, 0o006].into_iter().filter(|both| volume.mode() & both == *both);
        let mode = 0o600 | shared.filter(|_| has_group).sum::<u32>();
        fs::set_permissions(path, Permissions::from_mode(mode))
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.0.writable
    }

    /// Opens the file again with more `open(2)` flags, bypassing the page cache if it can.
    pub(crate) fn reopen(&self, flags: libc::c_int) -> io::Result<File> {
        let open = |flags| {
            let mut options = OpenOptions::new();
            options.read(true).write(self.0.writable).custom_flags(flags).open(self.path())
        };
        let file = match open(flags | libc::O_DIRECT) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => open(flags)?,
            // Records are smaller than such a file system's unit of direct I/O.
            Ok(file) if !takes_single_records(&file) => open(flags)?,
            opened => opened?,
        };
        let (ours, found) = (self.file().metadata()?, file.metadata()?);
        if (ours.dev(), ours.ino()) != (found.dev(), found.ino()) {
            return Err(io::Error::other("the volume file was replaced while it was locked"));
        }
        Ok(file)
    }
}

fn has_name(file: &File, path: &Path) -> bool {
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    file.metadata().map(identity).ok() == fs::metadata(path).map(identity).ok()
}

fn takes_single_records(file: &File) -> bool {
    use rustix::fs::{AtFlags, StatxFlags, statx};
    // Kernels before 6.1 leave the alignment at 0, and have no file system that needs more.
    statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        .map_or(true, |status| status.stx_dio_offset_align as usize <= highbar_hal::FRAME_BYTES)
}

fn open_regular(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    // Without O_NONBLOCK, a FIFO of that name would hang us. It means nothing to a regular file.
    let file = options.custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

pub(crate) fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// A flush of the file does not cover its name, or the names of new folders above it.
pub(crate) fn create_durably(directory: &Path, path: &Path) -> io::Result<File> {
    let directory = std::path::absolute(directory)?;
    let new_folders = directory.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(&directory)?;
    let mut options = OpenOptions::new();
    let file = open_regular(options.read(true).write(true).create(true).mode(0o600), path)?;
    // Empty, not new: whoever made it may have died before this point.
    if file.metadata()?.len() == 0 {
        file.sync_all()?;
        for folder in directory.ancestors().take(new_folders + 1) {
            File::open(folder)?.sync_all()?;
        }
    }
    Ok(file)
}
