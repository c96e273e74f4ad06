//! The socket beside a volume, at which `highbar mqsc --data` reaches its queue manager.
//!
//! The file system is its only guard: whoever can connect has the console's authority.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::volume::{Volume, remove_if_present};

const FILE_NAME: &str = "mqsc.sock";
const BACKLOG: i32 = 64;

/// Dropping it removes the file.
pub struct CommandSocket {
    listener: UnixListener,
    path: PathBuf,
    /// While the volume is locked, the file can be no other queue manager's.
    _volume: Volume,
}

impl CommandSocket {
    pub fn beside(volume: &Volume) -> io::Result<Self> {
        let path = volume.path().with_file_name(FILE_NAME);
        remove_if_present(&path)?;
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        by_short_name(path.parent().unwrap_or(&path), |name| {
            Ok(rustix::net::bind(&socket, &SocketAddrUnix::new(name)?)?)
        })?;
        // Nobody can connect before `listen`, so the mode that the file began with does no harm.
        volume.share_access(&path)?;
        rustix::net::listen(&socket, BACKLOG)?;
        Ok(Self { listener: socket.into(), path, _volume: volume.clone() })
    }

    pub fn listener(&self) -> io::Result<UnixListener> {
        self.listener.try_clone()
    }

    pub fn connect(folder: &Path) -> io::Result<UnixStream> {
        by_short_name(folder, |name| UnixStream::connect(name))
    }
}

impl Drop for CommandSocket {
    fn drop(&mut self) {
        // One that stays refuses connections, and the next start replaces it.
        let _ = fs::remove_file(&self.path);
    }
}

/// A socket's address has room for about 100 bytes, and a folder's path may be longer.
fn by_short_name<T>(folder: &Path, act: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
    let flags = libc::O_PATH | libc::O_DIRECTORY;
    let folder =
        File::options().read(true).custom_flags(flags).open(Path::new(".").join(folder))?;
    act(&format!("/proc/self/fd/{}/{FILE_NAME}", folder.as_raw_fd()))
}
