//! `highbar put` and `reload`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use highbar_client::amqp::{Front, Header};
use highbar_client::{Access, Client, Error, Unit, message};
use highbar_text::{Decoded, data_line};
use rustix::io::ioctl_fionread;

use super::{Queue, unloaded};
use crate::meter::Meter;

/// A batch is kept until it is confirmed, so that it can be sent again after a failover.
const BATCH_MESSAGES_MAX: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;
/// For a server that names no limit.
const MESSAGE_BYTES_MAX: u64 = 1 << 30;
const RAW_HINT: &str = "(--raw takes any bytes)";

#[derive(clap::Args)]
#[command(after_help = "The exit status is 0 only if the queue manager confirmed every message.")]
pub struct Args {
    #[command(flatten)]
    queue: Queue,

    /// Put each file as one message; without any, put each line of standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Keep every byte of a line but its line feed, whatever its encoding
    #[arg(long, conflicts_with = "files")]
    raw: bool,

    /// The messages need not survive a restart
    #[arg(long)]
    nonpersistent: bool,

    /// From 0, the lowest, to 9; the default is the queue's DEFPRTY, or 4 if that is 0
    #[arg(long, value_parser = clap::value_parser!(u8).range(0..=9))]
    priority: Option<u8>,
}

#[derive(clap::Args)]
#[command(after_help = "The exit status is 0 only if the queue manager confirmed every message.")]
pub struct ReloadArgs {
    #[command(flatten)]
    queue: Queue,

    /// What highbar unload wrote
    #[arg(value_name = "FILE")]
    file: PathBuf,

    /// Pass over this many messages, to go on from a reload that failed
    #[arg(long, value_name = "N", default_value = "0")]
    skip: u64,

    /// If the file is damaged or cut short, put the messages that come before the fault
    #[arg(long)]
    partial: bool,
}

struct Putter {
    client: Client,
    queue: highbar_client::Queue,
    header: Header,
    bytes_max: u64,
    batch: Vec<Vec<u8>>,
    batch_bytes: usize,
    tally: Tally,
}

/// Of the messages that came before the batch.
#[derive(Default)]
struct Tally {
    sent: usize,
    accepted: usize,
    in_doubt: usize,
    /// Places in the input are counted from 1.
    last_accepted: usize,
    first_failure: Option<(usize, Error)>,
}

pub fn run(args: Args) -> Result<()> {
    // A mistyped name should stop the command before it has put anything.
    for path in &args.files {
        let metadata = path.metadata().with_context(|| format!("cannot read {path:?}"))?;
        ensure!(!metadata.is_dir(), "cannot read {path:?}: it is a folder");
    }
    let header =
        Header { durable: !args.nonpersistent, priority: args.priority, ..Header::default() };
    let mut putter = Putter::connect(&args.queue, header)?;
    let sent = match (&args.files[..], args.raw) {
        ([], true) => putter.send_lines(io::stdin(), raw_line),
        ([], false) => putter.send_lines(Decoded::new(io::stdin().lock()), text_line),
        (files, _) => putter.send_files(files),
    };
    finish(putter, sent, |place| {
        args.files.get(place - 1).map_or(format!("line {place}"), |path| format!("{path:?}"))
    })
}

fn raw_line(line: &[u8]) -> Result<Option<&[u8]>> {
    Ok(Some(line.strip_suffix(b"\n").unwrap_or(line)))
}

fn text_line(line: &[u8]) -> Result<Option<&[u8]>> {
    let data = data_line(str::from_utf8(line)?).map_err(|it| anyhow!("{it} {RAW_HINT}"))?;
    Ok(data.map(str::as_bytes))
}

pub fn reload(ReloadArgs { queue, file, skip, partial }: ReloadArgs) -> Result<()> {
    let open = || unloaded::Reader::open(&file).with_context(|| format!("cannot reload {file:?}"));
    // A bad file should stop the command before it has put anything.
    let (mut reader, mut message, mut meter) = (open()?, Vec::new(), Meter::new());
    let checked = std::iter::from_fn(|| {
        meter.show_messages("check", reader.count, None);
        reader.next_into(&mut message).map(|more| more.then_some(())).transpose()
    })
    .try_for_each(|read| read);
    if !partial {
        checked.with_context(|| format!("cannot reload {file:?} without --partial"))?;
    }
    let count = reader.count.saturating_sub(skip);
    let (mut reader, mut putter) = (open()?, Putter::connect(&queue, Header::default())?);
    let mut send_all = || {
        while count > 0 && reader.count < skip + count && putter.tally.first_failure.is_none() {
            ensure!(reader.next_into(&mut message)?, "the file changed while it was being read");
            if reader.count > skip {
                // The time has gone on while it lay in the file, and it would expire on arrival.
                if let Ok(Some(front)) = Front::of(&message, true)
                    && front.absolute_expiry_time.is_some()
                {
                    message = front.without_absolute_expiry(&message);
                }
                putter.send(putter.checked(&message)?.into());
                meter.show_messages("reload", reader.count - skip, Some(count));
            }
        }
        Ok(())
    };
    let sent = send_all();
    drop(meter);
    finish(putter, sent, |place| format!("message {}", skip + place as u64))?;
    Ok(writeln!(io::stdout(), "{count} messages reloaded")?)
}

/// Waits for every outcome. `name` says what a place in the input is to the user.
fn finish(mut putter: Putter, sent: Result<()>, name: impl Fn(usize) -> String) -> Result<()> {
    putter.put_batch();
    let Tally { sent: count, accepted, in_doubt, last_accepted, first_failure } = putter.tally;
    let (place, cause) = match (first_failure, sent) {
        (None, Ok(())) => {
            // Everything is confirmed. Failing now would invite a script to put it all again.
            let _ = putter.client.close();
            return Ok(());
        }
        (Some((place, failure)), _) => (place, failure.into()),
        (None, Err(cause)) => (count + 1, cause),
    };
    let mut tally = format!("{accepted} put");
    if last_accepted > place {
        tally += &format!(", some of them later in the input, up to {}", name(last_accepted));
    }
    if in_doubt > 0 {
        tally += &format!(", {in_doubt} in doubt");
    }
    bail!("{}: {cause:#}; {tally}", name(place))
}

impl Putter {
    fn connect(queue: &Queue, header: Header) -> Result<Self> {
        let mut client = Client::connect(queue.url.parse()?)?;
        if let Some(limit) = queue.reconnect_limit(client.has_other_address()) {
            client.reconnect_for(limit);
        }
        let queue = client.open(&queue.name, Access::Put)?;
        let bytes_max = client.message_bytes_max(queue).unwrap_or(u64::MAX).min(MESSAGE_BYTES_MAX);
        let (batch, batch_bytes, tally) = Default::default();
        Ok(Self { client, queue, header, bytes_max, batch, batch_bytes, tally })
    }

    /// Text goes as a string, which other clients expect, and anything else as bytes.
    fn send_lines(
        &mut self,
        input: impl Read,
        body_of: fn(&[u8]) -> Result<Option<&[u8]>>,
    ) -> Result<()> {
        let (mut input, mut line) = (BufReader::new(input), Vec::new());
        loop {
            // What has been read does not wait for a line that has yet to be written.
            if !input.buffer().contains(&b'\n') && ioctl_fionread(io::stdin()).unwrap_or(0) == 0 {
                self.put_batch();
            }
            if self.tally.first_failure.is_some() {
                break;
            }
            line.clear();
            match input.by_ref().take(self.bytes_max + 1).read_until(b'\n', &mut line) {
                Ok(0) => break,
                Err(fault) if fault.kind() == ErrorKind::InvalidData => bail!("{fault} {RAW_HINT}"),
                read => read.context("cannot read standard input")?,
            };
            self.checked(line.strip_suffix(b"\n").unwrap_or(&line))?;
            let Some(body) = body_of(&line)? else { continue };
            self.send(match str::from_utf8(body) {
                Ok(text) => message::text(self.header, text),
                Err(_) => message::data(self.header, body),
            });
        }
        Ok(())
    }

    fn send_files(&mut self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            let mut body = Vec::new();
            File::open(path)?.take(self.bytes_max + 1).read_to_end(&mut body)?;
            self.send(message::data(self.header, self.checked(&body)?));
            if self.tally.first_failure.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn checked<'a>(&self, body: &'a [u8]) -> Result<&'a [u8]> {
        let (limit, reason) = (self.bytes_max, "2031 MQRC_MSG_TOO_BIG_FOR_Q_MGR");
        ensure!(body.len() as u64 <= limit, "{reason}: it is longer than {limit} bytes");
        Ok(body)
    }

    fn send(&mut self, message: Vec<u8>) {
        self.batch_bytes += message.len();
        self.batch.push(message);
        if self.batch.len() >= BATCH_MESSAGES_MAX || self.batch_bytes >= BATCH_BYTES {
            self.put_batch();
        }
    }

    fn put_batch(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        self.batch_bytes = 0;
        if batch.is_empty() {
            return;
        }
        let tally = &mut self.tally;
        for result in self.client.put_all(self.queue, &batch, Unit::Outside) {
            tally.sent += 1;
            let Err(failure) = result else {
                (tally.accepted, tally.last_accepted) = (tally.accepted + 1, tally.sent);
                continue;
            };
            let is_in_doubt = matches!(failure, Error::InDoubt(_));
            tally.in_doubt += usize::from(is_in_doubt);
            let cause = self.client.broken().filter(|_| is_in_doubt).cloned();
            tally.first_failure.get_or_insert((tally.sent, cause.unwrap_or(failure)));
        }
    }
}
