//! Where a node keeps things. Only its owner can read the files, or reach the supervisor.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use highbar_text::decode;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::config::{Config, Group, Name};

// In the node's own folder.
pub const GROUP: &str = "group.json";
pub const GROUP_SECRET: &str = "group.secret";

// In a queue manager's.
pub const CONFIG: &str = "config.json";
pub const SCRIPT: &str = "start.mqsc";
pub const CONSOLE_LOG: &str = "console.log";

const SOCKET: &str = "node.sock";
/// A socket's address has room for little more.
const SOCKET_PATH_BYTES_MAX: usize = 100;

#[derive(Clone)]
pub struct Folder {
    pub root: PathBuf,
}

impl Folder {
    pub fn at(path: &Path) -> Result<Self> {
        Ok(Self { root: std::path::absolute(path).with_context(|| format!("the node {path:?}"))? })
    }

    pub fn create(&self) -> Result<()> {
        for path in [self.run(), self.managers()] {
            create_private(&path).with_context(|| format!("cannot make the folder {path:?}"))?;
        }
        Ok(())
    }

    /// What lasts only as long as the supervisor.
    pub fn run(&self) -> PathBuf {
        self.root.join("run")
    }

    pub fn managers(&self) -> PathBuf {
        self.root.join("qmgrs")
    }

    /// A name may have a slash, or be `..`. As in MQ, those become `&` and `!`.
    pub fn manager(&self, name: &Name) -> PathBuf {
        let name = name.to_string().replace('/', "&");
        self.managers().join(name.strip_prefix('.').map_or(name.clone(), |rest| format!("!{rest}")))
    }

    pub fn with_socket<T>(&self, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.run().join(SOCKET);
        if path.as_os_str().len() <= SOCKET_PATH_BYTES_MAX {
            return act(&path);
        }
        let folder = File::open(self.run())?;
        act(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).as_ref())
    }

    pub fn group(&self) -> Result<Option<Group>> {
        read_json(&self.root.join(GROUP))
    }

    /// In order of name. A folder without a configuration is what a failed command left.
    pub fn configs(&self) -> Result<Vec<Config>> {
        let entries = match fs::read_dir(self.managers()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {:?}", self.managers()))?,
        };
        let mut configs = Vec::new();
        for path in entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()) {
            let config: Option<Config> = read_json(&path.join(CONFIG))?;
            configs.extend(config.filter(|config| self.manager(&config.name) == path));
        }
        configs.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(configs)
    }
}

pub fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o700))?;
    sync_parent(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    crate::password_key::write(path, bytes).with_context(|| format!("cannot write {path:?}"))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, (serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path).and_then(|()| sync_parent(path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {path:?}")),
    }
}

pub fn read_text(path: &Path) -> Result<Option<String>> {
    let unreadable = || format!("cannot read {path:?}");
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => decode(&bytes.with_context(unreadable)?).map(Some).with_context(unreadable),
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = read_text(path)?.map(|text| serde_json::from_str(&text));
    parsed.transpose().with_context(|| format!("{path:?} is damaged"))
}

/// 256 random bits, in hexadecimal.
pub fn new_secret() -> Result<String> {
    crate::password_key::new_key().context("cannot read /dev/urandom")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_the_node_or_to_another_name() {
        let node = Folder { root: "/node".into() };
        let place = |name: &str| node.manager(&name.parse().unwrap());
        let expected = ["QM.1", "!.", "!", "!.&..&etc", "&etc"].map(|it| node.managers().join(it));
        assert_eq!(["QM.1", "..", ".", "../../etc", "/etc"].map(place), expected);
        for bad in ["", "a&b", "!", "a b", "a\0", "-x", &"x".repeat(49)] {
            assert!(serde_json::from_value::<Name>(bad.into()).is_err(), "{bad:?}");
        }
    }
}
