//! The subcommands that work on a whole volume. The work itself is in `highbar_kernel::offline`.

pub mod backup;
pub mod convert;
pub mod disk;
pub mod dump;
mod new_volume;
pub mod restore;
pub mod salvage;
pub mod verify;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result};
use highbar_kernel::console::escape_controls;
use highbar_kernel::layout::RECORD_BYTES;
use highbar_linux::{Linux, Volume};

use crate::meter::Meter;
pub(crate) use new_volume::sync_folders_above;

#[derive(clap::Args, Debug)]
pub struct Stopped {
    /// Where the volume lives; it is only read
    #[arg(long, value_name = "DIR", default_value = "./highbar-data")]
    data: PathBuf,
}

impl Stopped {
    fn open(&self) -> Result<(Volume, Rc<Linux>)> {
        let volume = Volume::open_read_only(&self.data)?;
        let linux = Linux::new(&volume).context("cannot start the volume's I/O")?;
        Ok((volume, Rc::new(linux)))
    }
}

/// How many records the file has room for.
fn records_in(file: &File) -> io::Result<u64> {
    Ok(file.metadata()?.len().div_ceil(RECORD_BYTES as u64))
}

/// Writes a line that may hold text from a damaged volume.
fn say(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", escape_controls(&text.to_string()))?)
}
