//! `highbar put` and `reload`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use highbar_client::amqp::Header;
use highbar_client::{Connection, DeliveryId, Sender, message};
use indicatif::ProgressBar;

use super::{Queue, unloaded};

const IN_FLIGHT_MAX: usize = 1000;
/// For a server that names no limit.
const MESSAGE_BYTES_MAX: u64 = 1 << 30;

#[derive(clap::Args, Debug)]
#[command(after_help = "The exit status is 0 only if the queue manager confirmed every message.")]
pub struct Args {
    #[command(flatten)]
    queue: Queue,

    /// Put each file as one message; without any, put each line of standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The messages need not survive a restart
    #[arg(long)]
    nonpersistent: bool,

    /// From 0, the lowest, to 9; the default is the queue's DEFPRTY, or 4 if that is 0
    #[arg(long, value_parser = clap::value_parser!(u8).range(0..=9))]
    priority: Option<u8>,
}

#[derive(clap::Args, Debug)]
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
    connection: Connection,
    sender: Sender,
    header: Header,
    bytes_max: u64,
    sent: usize,
    /// The place in the input, counted from 1, of each message that has no outcome yet.
    in_flight: BTreeMap<DeliveryId, usize>,
    accepted: usize,
    last_accepted: usize,
    first_refusal: Option<(usize, highbar_client::Error)>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // A mistyped name should stop the command before it has put anything.
    for path in &args.files {
        let metadata = path.metadata().with_context(|| format!("cannot read {path:?}"))?;
        ensure!(!metadata.is_dir(), "cannot read {path:?}: it is a folder");
    }
    let header =
        Header { durable: !args.nonpersistent, priority: args.priority, ..Header::default() };
    let mut putter = Putter::connect(&args.queue, header)?;
    let sent =
        if args.files.is_empty() { putter.send_lines() } else { putter.send_files(&args.files) };
    finish(putter, sent, |place| {
        args.files.get(place - 1).map_or(format!("line {place}"), |path| format!("{path:?}"))
    })
}

pub fn reload(ReloadArgs { queue, file, skip, partial }: ReloadArgs) -> anyhow::Result<ExitCode> {
    let open = || unloaded::Reader::open(&file).with_context(|| format!("cannot reload {file:?}"));
    // A bad file should stop the command before it has put anything.
    let (mut reader, mut message) = (open()?, Vec::new());
    let checked = std::iter::from_fn(|| {
        reader.next_into(&mut message).map(|more| more.then_some(())).transpose()
    })
    .try_for_each(|read| read);
    if !partial {
        checked.with_context(|| format!("cannot reload {file:?} without --partial"))?;
    }
    let count = reader.count.saturating_sub(skip);
    let (mut reader, mut putter) = (open()?, Putter::connect(&queue, Header::default())?);
    let progress = ProgressBar::new(count);
    let mut send_all = || {
        while count > 0 && reader.count < skip + count && putter.first_refusal.is_none() {
            ensure!(reader.next_into(&mut message)?, "the file changed while it was being read");
            if reader.count > skip {
                putter.send(putter.checked(&message)?)?;
                putter.wait_until_in_flight(IN_FLIGHT_MAX - 1)?;
                progress.inc(1);
            }
        }
        Ok(())
    };
    let sent = send_all();
    progress.finish_and_clear();
    let status = finish(putter, sent, |place| format!("message {}", skip + place as u64))?;
    writeln!(io::stdout(), "{count} messages reloaded")?;
    Ok(status)
}

/// Waits for every outcome. `name` says what a place in the input is to the user.
fn finish(
    mut putter: Putter,
    sent: anyhow::Result<()>,
    name: impl Fn(usize) -> String,
) -> anyhow::Result<ExitCode> {
    let settled = putter.wait_until_in_flight(0);
    let (place, cause) = match (putter.first_refusal.take(), sent, settled) {
        (None, Ok(()), Ok(())) => {
            // Everything is confirmed. Failing now would invite a script to put it all again.
            let _ = putter.connection.close();
            return Ok(ExitCode::SUCCESS);
        }
        (Some((place, refusal)), ..) => (place, refusal.into()),
        (None, _, Err(cause)) => (putter.in_flight.values().min().map_or(1, |first| *first), cause),
        (None, Err(cause), Ok(())) => (putter.sent + 1, cause),
    };
    let mut tally = format!("{} put", putter.accepted);
    if putter.last_accepted > place {
        tally +=
            &format!(", some of them later in the input, up to {}", name(putter.last_accepted));
    }
    if !putter.in_flight.is_empty() {
        tally += &format!(", {} in doubt", putter.in_flight.len());
    }
    bail!("{}: {cause:#}; {tally}", name(place))
}

impl Putter {
    fn connect(queue: &Queue, header: Header) -> anyhow::Result<Self> {
        let mut connection = queue.url.connect()?;
        let sender = connection.sender(&queue.name)?;
        Ok(Self {
            bytes_max: connection
                .message_bytes_max(sender)
                .unwrap_or(u64::MAX)
                .min(MESSAGE_BYTES_MAX),
            connection,
            sender,
            header,
            sent: 0,
            in_flight: BTreeMap::new(),
            accepted: 0,
            last_accepted: 0,
            first_refusal: None,
        })
    }

    /// Text goes as a string, which other clients expect, and anything else as bytes.
    fn send_lines(&mut self) -> anyhow::Result<()> {
        let in_flight_max = if io::stdin().is_terminal() { 1 } else { IN_FLIGHT_MAX };
        let (mut input, mut line) = (BufReader::new(io::stdin()), Vec::new());
        while self.first_refusal.is_none() {
            if input.buffer().is_empty() {
                self.connection.flush()?;
            }
            line.clear();
            let read = input.by_ref().take(self.bytes_max + 1).read_until(b'\n', &mut line);
            if read.context("cannot read standard input")? == 0 {
                break;
            }
            let body = self.checked(line.strip_suffix(b"\n").unwrap_or(&line))?;
            self.send(&match str::from_utf8(body) {
                Ok(text) => message::text(self.header, text),
                Err(_) => message::data(self.header, body),
            })?;
            self.wait_until_in_flight(in_flight_max - 1)?;
        }
        Ok(())
    }

    fn send_files(&mut self, paths: &[PathBuf]) -> anyhow::Result<()> {
        for path in paths {
            let mut body = Vec::new();
            File::open(path)?.take(self.bytes_max + 1).read_to_end(&mut body)?;
            self.send(&message::data(self.header, self.checked(&body)?))?;
            self.wait_until_in_flight(IN_FLIGHT_MAX - 1)?;
            if self.first_refusal.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn checked<'a>(&self, body: &'a [u8]) -> anyhow::Result<&'a [u8]> {
        let limit = self.bytes_max;
        ensure!(
            body.len() as u64 <= limit,
            "2031 MQRC_MSG_TOO_BIG_FOR_Q_MGR: it is longer than {limit} bytes"
        );
        Ok(body)
    }

    fn send(&mut self, message: &[u8]) -> anyhow::Result<()> {
        let delivery = self.connection.send(self.sender, message)?;
        self.sent += 1;
        self.in_flight.insert(delivery, self.sent);
        Ok(())
    }

    fn wait_until_in_flight(&mut self, count: usize) -> anyhow::Result<()> {
        while self.in_flight.len() > count
            && let Some((delivery, outcome)) = self.connection.outcome(self.sender)?
        {
            let place = self.in_flight.remove(&delivery).context("an outcome for no message")?;
            match outcome.into_result() {
                Ok(()) => (self.accepted, self.last_accepted) = (self.accepted + 1, place),
                Err(refusal) => drop(self.first_refusal.get_or_insert((place, refusal))),
            }
        }
        Ok(())
    }
}
