//! `highbar salvage`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use highbar_kernel::offline::{self, Loaded, SalvagedQueue};

use super::new_volume::{Changes, NewVolume};
use super::{Meter, Stopped, records_in, say};
use crate::password_key;

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    damaged: Stopped,

    /// Where the new volume goes [default: the --data folder's name with .salvaged added]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,

    #[command(flatten)]
    changes: Changes,
}

pub fn run(args: Args) -> Result<()> {
    let (damaged, linux) = args.damaged.open()?;
    let folder = match args.to {
        Some(folder) => folder,
        None => args.damaged.data.canonicalize()?.with_added_extension("salvaged"),
    };
    let (new, mut meter) = (NewVolume::create(&folder)?, Meter::new());
    let report = offline::salvage(
        linux,
        records_in(damaged.file())?,
        new.platform()?,
        &args.changes.settings,
        &mut move |progress| meter.show(progress),
    )
    .with_context(|| format!("cannot salvage {:?}", damaged.path()))?;
    // Damaged keys must not stand between an operator and the messages.
    match password_key::read(&args.damaged.data) {
        Ok(keys) => password_key::add(&folder, keys.concat().as_bytes())?,
        Err(cause) => say(format!("note: {cause:#}"))?,
    }
    new.publish()?;

    report.notes.iter().try_for_each(|note| say(format!("note: {note}")))?;
    report.queues.iter().filter(|queue| queue.recovered + queue.lost > 0).try_for_each(show)?;
    let Loaded { definitions, messages } = report.loaded;
    say(format!("salvaged to {folder:?}: definitions {definitions}, messages {messages}"))?;
    say(format!(
        "{:?} is unchanged. To use the new volume, start with --data {folder:?}, or move the old \
         folder aside and give the new one its name",
        damaged.path(),
    ))
}

fn show(queue: &SalvagedQueue) -> Result<()> {
    let SalvagedQueue { name, recovered, doubtful, lost, lost_numbers } = queue;
    let counts = format!("recovered {recovered}, lost {lost}, possible duplicates {doubtful}");
    say(format!("queue {name}: {counts}"))?;
    for (priority, numbers) in lost_numbers {
        let (first, last) = (numbers.start, numbers.end - 1);
        say(format!("  lost at priority {priority}: messages {first} to {last}"))?;
    }
    Ok(())
}
