//! `highbar dump`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use highbar_emu::Image;
use highbar_emu::dump::{Dump, FILE_NAME};
use highbar_hal::LOG_FILE_FIRST_RECORD;
use highbar_kernel::offline::{self, Secret};

use super::{Stopped, records_in, say};

const BYTES_PER_LINE: usize = 32;

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    volume: Stopped,

    /// Record numbers, as verify and the console give them; with none, a map of the volume
    #[arg(value_name = "RECORD")]
    records: Vec<u64>,

    /// Show every byte too
    #[arg(long, requires = "records")]
    hex: bool,

    /// Show only a guest's last failure: the one kept in --data, or the one in this console log
    #[arg(long, value_name = "LOG", conflicts_with = "records")]
    failure: Option<Option<PathBuf>>,

    /// The boot image that failed; by default the one that `highbar ipl` would take
    #[arg(long, value_name = "FILE", env = "HIGHBAR_IMAGE")]
    image: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let kept = args.volume.data.join(FILE_NAME);
    if let Some(log) = args.failure {
        return show_failure(&log.unwrap_or(kept), args.image.as_deref());
    }
    let (volume, linux) = args.volume.open()?;
    if args.records.is_empty() {
        let map = offline::dump_map(linux.clone());
        map.with_context(|| format!("cannot map {:?}", volume.path()))?.iter().try_for_each(say)?;
        if kept.exists() {
            say(format!("The last failure, from {kept:?}:"))?;
            // An old dump from another image is no reason to fail a map.
            show_failure(&kept, args.image.as_deref()).or_else(|why| say(format!("{why:#}")))?;
        }
    }
    let count = records_in(volume.file())?;
    for record in args.records {
        ensure!(
            record < count || record >= LOG_FILE_FIRST_RECORD,
            "there is no record {record}: the volume has {count}, from 0"
        );
        let (fields, bytes) = offline::dump_record(linux.clone(), record)?;
        say(format!("record {record}"))?;
        fields.iter().try_for_each(|field| say(format!("  {field}")))?;
        match offline::secret_in(&bytes) {
            _ if !args.hex => {}
            Some(Secret::Hash) => {
                say("  its bytes are not shown, as they hold the hash of a password")?
            }
            Some(Secret::ChannelPassword) => {
                say("  its bytes are not shown, as they may hold a channel's password")?
            }
            None => bytes.chunks(BYTES_PER_LINE).enumerate().map(hex_line).try_for_each(say)?,
        }
    }
    Ok(())
}

/// Shows a guest's dump as it was printed, even if its calls then cannot be named.
fn show_failure(path: &Path, image: Option<&Path>) -> Result<()> {
    let read = || Dump::read(BufReader::new(File::open(path)?));
    let dump = read().with_context(|| format!("there is no dump in {path:?}"))?;
    dump.lines.iter().try_for_each(say)?;
    let calls = dump.backtrace(&image.map_or_else(Image::find, Image::read)?)?;
    say("")?;
    calls.iter().try_for_each(say)
}

fn hex_line((line, bytes): (usize, &[u8])) -> String {
    let word = |word: &[u8; 4]| format!("{:08x} ", u32::from_be_bytes(*word));
    let words: String = bytes.as_chunks().0.iter().map(word).collect();
    let shown = |byte: &u8| if byte.is_ascii_graphic() { char::from(*byte) } else { '.' };
    let text: String = bytes.iter().map(shown).collect();
    format!("  {:4}  {words} {text}", line * BYTES_PER_LINE)
}
