//! `highbar get`, `browse` and `unload`.
//!
//! A message is accepted only after it has been written, and flushed if it went to a file. So a
//! failure can leave a message both written and on the queue, but never in neither place.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use highbar_client::{Connection, Delivery, Error, Options, Receiver, Settlement, message};
use highbar_kernel::console::escape_controls;

use super::withheld::Watch;
use super::{Queue, parse_seconds, unloaded};
use crate::meter::Meter;

const BATCH_MESSAGES_MAX: u64 = 256;
/// Batches are sized to about this, going by the batch before.
const BATCH_BYTES: u64 = 8 << 20;

#[derive(clap::Args)]
struct Wanted {
    #[command(flatten)]
    queue: Queue,

    /// Only messages with this message ID; for one that is not a string, as ID:AMQP_ULONG:7
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,

    /// Only messages with this correlation ID
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,

    /// Only messages that pass this JMS selector, such as "region = 'EU' AND price > 100"
    #[arg(long, value_name = "CONDITION", conflicts_with_all = ["message_id", "correlation_id"])]
    selector: Option<String>,

    /// Stop after this many messages; otherwise go on until the queue is empty
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,

    /// When the queue is empty, wait this long for another message
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = parse_seconds)]
    wait: Duration,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    wanted: Wanted,

    /// Write each message to a new, numbered file here, not as a line to standard output
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct UnloadArgs {
    #[command(flatten)]
    wanted: Wanted,

    /// A file that does not exist yet
    #[arg(value_name = "FILE")]
    file: PathBuf,

    /// Take each message off the queue once it is safely in the file
    #[arg(long)]
    remove: bool,
}

enum Destination {
    Unloaded { file: unloaded::Writer, meter: Meter, total: Option<u64> },
    Lines(File),
    Files { folder: PathBuf, last_number: u64 },
}

pub fn get(args: Args) -> Result<()> {
    run(&args.wanted, false, || Destination::open(args.to.as_deref()))
}

pub fn browse(args: Args) -> Result<()> {
    let is_broken_pipe = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match run(&args.wanted, true, || Destination::open(args.to.as_deref())) {
        // As in `highbar browse Q | head`: the reader has seen enough, and nothing is at stake.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => Ok(()),
        other => other,
    }
}

pub fn unload(UnloadArgs { wanted, file, remove }: UnloadArgs) -> Result<()> {
    run(&wanted, !remove, || {
        let writer =
            unloaded::Writer::create(&file).with_context(|| format!("cannot create {file:?}"))?;
        Ok(Destination::Unloaded { file: writer, meter: Meter::new(), total: None })
    })
}

impl Wanted {
    fn attach(&self, connection: &mut Connection, browses: bool) -> Result<Receiver, Error> {
        let ids = [("JMSMessageID", &self.message_id), ("JMSCorrelationID", &self.correlation_id)];
        let term = |(name, id): (_, &Option<String>)| {
            Some(format!("{name} = '{}'", id.as_ref()?.replace('\'', "''")))
        };
        let by_ids = || ids.into_iter().filter_map(term).collect::<Vec<_>>().join(" AND ");
        let selector = self.selector.clone().unwrap_or_else(by_ids);
        connection.selecting(&self.queue.name, browses, &selector)
    }
}

fn run(args: &Wanted, browses: bool, open: impl FnOnce() -> Result<Destination>) -> Result<()> {
    let mut options = Options { accepts_standby: browses, ..args.queue.url.parse()? };
    let mut connection = Connection::connect(&options)?;
    // A browse would start again at the head, and write everything twice.
    let has_other_address = options.urls.len() > 1 || !connection.failover_urls().is_empty();
    options.reconnect_for = args.queue.reconnect_limit(has_other_address).filter(|_| !browses);
    let mut receiver = args.attach(&mut connection, browses)?;
    let mut destination = open()?;
    let is_whole_queue = matches!(destination, Destination::Unloaded { .. })
        && (&args.message_id, &args.correlation_id, args.count) == (&None, &None, None);
    let mut passed_over = is_whole_queue && has_uncommitted(&mut connection, &args.queue.name)?;
    if let Destination::Unloaded { total, .. } = &mut destination {
        *total = match is_whole_queue && args.selector.is_none() {
            true => queue_status(&mut connection, &args.queue.name, "CURDEPTH")?,
            false => args.count,
        };
    }
    let (mut left, mut batch_messages) = (args.count.unwrap_or(u64::MAX), 1);
    let mut watch = Watch::new(&args.queue.name, args.wait, options.timeout);
    let delayed_before = if is_whole_queue { watch.delayed(&mut connection) } else { 0 };
    while left > 0 && !watch.has_given_up() {
        let count = batch_messages.min(left) as u32;
        let fetch = |connection: &mut _, count| watch.fetch(connection, receiver, count);
        let batch = match next_batch(fetch, &mut connection, receiver, count, args.wait) {
            Err(cause) if connection.has_ended() => {
                connection = connection.replace(&mut options, cause)?;
                receiver = args.attach(&mut connection, browses)?;
                let (url, warning) = (connection.url(), "the last messages may be written again");
                writeln!(io::stderr(), "highbar: reconnected to {url}; {warning}")?;
                continue;
            }
            batch => batch?,
        };
        if batch.is_empty() {
            break;
        }
        let written = destination.write(&batch);
        let settlement = if written.is_ok() { Settlement::Accept } else { Settlement::Release };
        batch.iter().for_each(|delivery| connection.settle(delivery.id, settlement));
        if let Err(error) = written {
            // However the connection ends, they go back.
            let _ = connection.close();
            return Err(error.context("the messages that were not written are still on the queue"));
        }
        left = left.saturating_sub(batch.len() as u64);
        batch_messages = next_batch_messages(&batch, batch_messages);
    }
    if let Destination::Unloaded { mut file, meter, .. } = destination {
        file.finish().context("cannot finish the file")?;
        drop(meter);
        writeln!(io::stdout(), "{} messages unloaded", file.count)?;
    }
    let in_doubt = "the last messages written may still be on the queue";
    connection.close_receiver(receiver).context(in_doubt)?;
    passed_over |= is_whole_queue && has_uncommitted(&mut connection, &args.queue.name)?;
    let all_available = watch.conclude(&mut connection);
    connection.close().context(in_doubt)?;
    let (delayed, queue) = (all_available?.max(delayed_before), &args.queue.name);
    if delayed > 0 && left > 0 {
        let note = format!("{queue} has {delayed} delayed messages, which are left out until due");
        ensure!(!is_whole_queue, "{note}. highbar backup copies them");
        writeln!(io::stderr(), "highbar: {note}")?;
    }
    let lack = "the file may lack messages that other programs had locked or not committed";
    ensure!(!passed_over, lack);
    Ok(())
}

fn has_uncommitted(connection: &mut Connection, queue: &str) -> Result<bool> {
    Ok(queue_status(connection, queue, "UNCOM")?.is_some_and(|count| count > 0))
}

/// `None` if the queue manager will not say.
fn queue_status(connection: &mut Connection, queue: &str, keyword: &str) -> Result<Option<u64>> {
    // The server has opened the queue, so its name has no quote in it.
    let reply = connection.command(&format!("DISPLAY QSTATUS('{queue}') {keyword}"))?;
    let reply: serde_json::Value = serde_json::from_str(&reply)?;
    Ok(reply["objects"][0][keyword].as_u64())
}

/// How many to ask for after `batch`, for which `count` were asked.
pub(crate) fn next_batch_messages(batch: &[Delivery], count: u64) -> u64 {
    let longest = batch.iter().map(|delivery| delivery.message.len() as u64).fold(1, u64::max);
    (BATCH_BYTES / longest).clamp(1, BATCH_MESSAGES_MAX.min(4 * count))
}

/// `fetch` returns `None` if there is no use in waiting.
pub(crate) fn next_batch(
    mut fetch: impl FnMut(&mut Connection, u32) -> Result<Option<Vec<Delivery>>, Error>,
    connection: &mut Connection,
    receiver: Receiver,
    count: u32,
    wait: Duration,
) -> Result<Vec<Delivery>, Error> {
    let Some(batch) = fetch(connection, count)? else { return Ok(Vec::new()) };
    if !batch.is_empty() || wait.is_zero() {
        return Ok(batch);
    }
    connection.grant(receiver, 1);
    Ok(match connection.receive(receiver, wait)? {
        Some(delivery) => vec![delivery],
        // Takes the credit back, so that no message is sent to us only to be backed out.
        None => fetch(connection, 1)?.unwrap_or_default(),
    })
}

impl Destination {
    fn open(folder: Option<&Path>) -> Result<Self> {
        let Some(folder) = folder else {
            return Ok(Self::Lines(io::stdout().as_fd().try_clone_to_owned()?.into()));
        };
        let highest_number = || -> io::Result<u64> {
            fs::create_dir_all(folder)?;
            // A folder that has just been made is safe only once its parents are flushed.
            for parent in folder.canonicalize()?.ancestors().skip(1) {
                let _ = File::open(parent).and_then(|parent| parent.sync_all());
            }
            let number = |entry: fs::DirEntry| {
                entry.file_name().to_str()?.strip_suffix(".msg")?.parse().ok()
            };
            Ok(fs::read_dir(folder)?.flatten().filter_map(number).max().unwrap_or(0))
        };
        let last_number =
            highest_number().with_context(|| format!("cannot use the folder {folder:?}"))?;
        Ok(Self::Files { folder: folder.into(), last_number })
    }

    fn write(&mut self, batch: &[Delivery]) -> Result<()> {
        let bodies = || {
            let bodies = batch.iter().map(|delivery| message::body(&delivery.message));
            bodies.collect::<Result<Vec<_>, _>>().context("a message is malformed")
        };
        match self {
            Self::Unloaded { file, meter, total } => {
                meter.show_messages("unload", file.count + batch.len() as u64, *total);
                let added = batch.iter().try_for_each(|delivery| file.add(&delivery.message));
                added.and_then(|()| file.flush()).context("cannot write to the file")
            }
            Self::Lines(output) => {
                write_lines(output, &bodies()?).context("cannot write to standard output")
            }
            Self::Files { folder, last_number } => {
                for body in bodies()? {
                    *last_number = last_number.saturating_add(1);
                    let path = folder.join(format!("{last_number:010}.msg"));
                    write_file(&path, &body).with_context(|| format!("cannot write {path:?}"))?;
                }
                let flushed = File::open(&folder).and_then(|folder| folder.sync_all());
                flushed.with_context(|| format!("cannot flush the folder {folder:?}"))
            }
        }
    }
}

fn write_file(path: &Path, body: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(body).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(path)))
}

fn write_lines(output: &File, bodies: &[impl AsRef<[u8]>]) -> io::Result<()> {
    let (is_terminal, mut writer) = (output.is_terminal(), BufWriter::new(output));
    for body in bodies {
        match is_terminal {
            true => writer.write_all(harmless(body.as_ref()).as_bytes())?,
            false => writer.write_all(body.as_ref())?,
        }
        writer.write_all(b"\n")?;
    }
    writer.flush()?;
    if output.metadata()?.is_file() { output.sync_data() } else { Ok(()) }
}

/// Spells out whatever is not printable, so that a message cannot drive the terminal.
fn harmless(body: &[u8]) -> String {
    let shown = body.utf8_chunks().map(|chunk| {
        let between_tabs: Vec<_> = chunk.valid().split('\t').map(escape_controls).collect();
        format!("{}{}", between_tabs.join("\t"), chunk.invalid().escape_ascii())
    });
    shown.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_message_cannot_drive_the_terminal() {
        assert_eq!(super::harmless(b"\xc3\xa9\t\x1b[2J\n\xff"), "é\t\\u{1b}[2J\\n\\xff");
    }
}
