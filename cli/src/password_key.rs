//! The keys with which sender channels' passwords are sealed: a file beside the volume.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use highbar_client::amqp::id::to_hex;
use highbar_kernel::replica::{self, link::Key};
use highbar_kernel::stream::PASSWORD_KEY_FILE;
use highbar_linux::Volume;
use tempfile::NamedTempFile;

use crate::log_format::log;
use crate::offline::sync_folders_above;
use crate::small_file::read_file;

const KEY_BYTES: usize = 32;
const KEYS_MAX: usize = 16;

/// The folder's own keys, of which the first is made now if there is none, and one for each secret
/// that is shared with a partner. Each is a line.
pub fn of_machine(volume: &Volume, replication: &replica::Options) -> Result<Vec<u8>> {
    let path = volume.path().with_file_name(PASSWORD_KEY_FILE);
    let make = || match path.is_symlink() {
        // Its disk may not be mounted yet, and a new key would take the place of the link.
        true => Err(io::Error::other("it is a link to a file that is missing")),
        false => {
            write(&path, (new_key()? + "\n").as_bytes()).and_then(|()| volume.share_access(&path))
        }
    };
    // A full disk must not keep a queue manager from starting and draining.
    if !path.exists()
        && let Err(cause) = make()
    {
        log(id!("HBAR0171W"), format_args!("{path:?} cannot be made: {cause}"));
    }
    let mut keys = read(path.parent().unwrap_or(&path))?;
    let ha = replication.ha.iter().map(|ha| &ha.peering);
    for peering in ha.chain(replication.dr.iter().map(|dr| &dr.peering)) {
        keys.push(to_hex(&Key::derive(&peering.secret, "passwords").digest(&[])) + "\n");
    }
    keys.sort();
    keys.dedup();
    Ok(keys.concat().into())
}

/// The lines of the folder's file, if it has one.
pub fn read(folder: &Path) -> Result<Vec<String>> {
    let path = folder.join(PASSWORD_KEY_FILE);
    if !path.exists() {
        return Ok(Vec::new());
    }
    let text = highbar_kernel::text::decode(&read_file("key", &path)?).unwrap_or_default();
    let keys: Vec<_> = text.split_whitespace().collect();
    let is_key =
        |it: &&str| it.len() == 2 * KEY_BYTES && it.chars().all(|it| it.is_ascii_hexdigit());
    ensure!(
        (1..=KEYS_MAX).contains(&keys.len()) && keys.iter().all(is_key),
        "{path:?} must hold 1 to {KEYS_MAX} lines of {} hexadecimal digits. Put a good copy there, \
         or remove it and set each sender channel's PASSWORD again",
        2 * KEY_BYTES
    );
    Ok(keys.iter().map(|key| format!("{key}\n")).collect())
}

/// Gives a new volume the keys of the one that it was made from, besides any in its folder.
pub fn add(folder: &Path, keys: &[u8]) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let own = read(folder)?.into_iter().filter(|key| !String::from_utf8_lossy(keys).contains(key));
    let all = [own.collect::<String>().as_bytes(), keys].concat();
    let path = folder.join(PASSWORD_KEY_FILE);
    write(&path, &all).with_context(|| format!("cannot write {path:?}"))
}

/// Replaces the file whole or not at all, with one of mode 0600.
pub fn write(path: &Path, keys: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(keys)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    sync_folders_above(&path)
}

/// 256 random bits, in hexadecimal.
pub fn new_key() -> io::Result<String> {
    let mut key = [0; KEY_BYTES];
    File::open("/dev/urandom")?.read_exact(&mut key)?;
    Ok(to_hex(&key))
}
