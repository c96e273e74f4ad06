//! Files that an option names, and that are read whole.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Far above any real file, and low enough to refuse a device or a dump named by mistake.
const FILE_BYTES_MAX: u64 = 16 << 20;

pub fn read_file(option: &str, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the {option} file {path:?}"))?;
    ensure!(
        bytes.len() as u64 <= FILE_BYTES_MAX,
        "the {option} file {path:?} is longer than {FILE_BYTES_MAX} bytes"
    );
    Ok(bytes)
}
