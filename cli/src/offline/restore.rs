//! `highbar restore`.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use highbar_kernel::layout::{RECORD_BYTES, Record};
use highbar_kernel::offline::{BackupReader, Loaded, Progress, Restore};

use super::new_volume::{Changes, NewVolume};
use super::{Meter, say};

const READ_BYTES: usize = 1 << 20;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// What highbar backup wrote
    file: PathBuf,

    /// Where the new volume goes; there must be none there yet
    #[arg(long, value_name = "DIR", default_value = "./highbar-data")]
    data: PathBuf,

    #[command(flatten)]
    changes: Changes,
}

pub fn run(args: Args) -> Result<()> {
    let Loaded { definitions, messages } =
        restore(&args).with_context(|| format!("cannot restore {:?}", args.file))?;
    say(format!("restored to {:?}: definitions {definitions}, messages {messages}", args.data))
}

fn restore(args: &Args) -> Result<Loaded> {
    let mut file = BufReader::with_capacity(READ_BYTES, File::open(&args.file)?);
    let first = next_record(&mut file)?.context("it is empty")?;
    let reader = BackupReader::new(&first)?;
    let (new, mut meter) = (NewVolume::create(&args.data)?, Meter::new());
    let mut progress = Progress { stage: "restore", done: 0, total: reader.expected_blocks };
    let mut restore = Restore::begin(reader, new.platform()?, &args.changes.settings)?;
    while let Some(record) = next_record(&mut file)? {
        restore.push(&record)?;
        progress.done += 1;
        meter.show(progress);
    }
    let loaded = restore.finish()?;
    new.publish().map(|()| loaded)
}

fn next_record(file: &mut impl Read) -> Result<Option<Record>> {
    let mut bytes = Vec::with_capacity(RECORD_BYTES);
    file.take(RECORD_BYTES as u64).read_to_end(&mut bytes)?;
    match Record::try_from(&bytes[..]) {
        Ok(record) => Ok(Some(record)),
        Err(_) if bytes.is_empty() => Ok(None),
        Err(_) => bail!("it is cut short or is no backup: it ends in the middle of a record"),
    }
}
