//! `highbar backup`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use highbar_client::{Connection, DEFAULT_TIMEOUT, message};
use highbar_kernel::offline::{BackupReader, Loaded, Progress};
use highbar_kernel::qmgr::Entry;
use tempfile::NamedTempFile;

use super::new_volume::sync_folders_above;
use super::{Meter, say};
use crate::url::UrlOption;

const SOURCE: &str = "$backup";
const PARTS_AHEAD: u32 = 32;

#[derive(clap::Args)]
pub struct Args {
    /// Where the backup goes; it appears only once it is complete
    file: PathBuf,

    /// Replace the file if there is one
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    url: UrlOption,
}

pub fn run(args: Args) -> Result<()> {
    let Loaded { definitions, messages } =
        back_up(&args).with_context(|| format!("no backup was written to {:?}", args.file))?;
    say(format!("backed up to {:?}: definitions {definitions}, messages {messages}", args.file))
}

fn back_up(Args { file, force, url }: &Args) -> Result<Loaded> {
    if let Ok(found) = file.symlink_metadata() {
        ensure!(found.is_file(), "that is not a regular file");
        ensure!(*force, "it exists; --force replaces it");
    }
    let folder = std::path::absolute(file)?.parent().map(Path::to_owned).unwrap_or_default();
    let mut unfinished = NamedTempFile::with_prefix_in("unfinished-", folder)?;
    let held = receive(url.connect_to_read()?, &mut unfinished)?;
    unfinished.as_file().sync_all()?;
    let persisted =
        if *force { unfinished.persist(file) } else { unfinished.persist_noclobber(file) };
    persisted.map_err(|failure| failure.error)?;
    sync_folders_above(file)?;
    Ok(held)
}

/// Checks each record as restore will, before it is written.
fn receive(mut connection: Connection, file: &mut impl Write) -> Result<Loaded> {
    let source = connection.receiver(SOURCE)?;
    let (mut reader, mut held, mut meter) = (None, Loaded::default(), Meter::new());
    while !reader.as_ref().is_some_and(BackupReader::is_complete) {
        if connection.credit(source) <= PARTS_AHEAD / 2 {
            connection.grant(source, PARTS_AHEAD);
        }
        let part = connection.receive(source, DEFAULT_TIMEOUT)?;
        let part = part.context("the queue manager has stopped sending")?;
        connection.accept(part.id);
        let bytes = message::body(&part.message)?;
        let (records, rest) = bytes.as_chunks();
        ensure!(rest.is_empty(), "what the server sent is not a Highbar backup");
        for record in records {
            match &mut reader {
                None => reader = Some(BackupReader::new(record)?),
                Some(reader) => {
                    let (done, total) = (reader.blocks(), reader.expected_blocks);
                    meter.show(Progress { stage: "backup", done, total });
                    reader.push(record, |entry| {
                        held.definitions += u64::from(matches!(entry, Entry::Define { .. }));
                        held.messages += u64::from(matches!(entry, Entry::Put { .. }));
                        Ok(())
                    })?;
                }
            }
        }
        file.write_all(&bytes)?;
    }
    // The backup is complete, whatever becomes of the connection.
    let _ = connection.close();
    Ok(held)
}
