//! Moves the messages of another AMQP 1.0 broker's queue to one of ours.
//!
//! A message is accepted at the source only after the queue manager has confirmed it. So a failure
//! can leave a message in both places, but never in neither.

use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use highbar_client::{
    Access, Client, Connection, Credentials, Delivery, Error, Receiver, Sender, Settlement, Tls,
    message,
};
use highbar_kernel::admin::Reply;
use highbar_kernel::layout::definition::is_name;
use highbar_kernel::qmgr::Qmgr;

use crate::interrupt::Interrupt;
use crate::messages::get::{next_batch, next_batch_messages};
use crate::messages::parse_seconds;
use crate::meter::Meter;
use crate::url::UrlOption;

/// How soon an interruption is noticed while no messages come.
const POLL: Duration = Duration::from_millis(250);
const DRAIN_REPEAT: Duration = Duration::from_secs(1);
const DRAIN_TRIES: u32 = 60;
const MULTICAST_HINT: &str = "on Artemis, give a multicast queue as ADDRESS::QUEUE";

// It has no `Debug`, as the URLs may hold passwords.
#[derive(clap::Args)]
#[group(id = "messages")]
pub struct Options {
    /// Move the messages at ADDRESS from this broker, as amqp[s]://[USER:PASSWORD@]HOST:PORT
    // Parsed late, because clap would repeat a bad value, password and all.
    #[arg(long, value_name = "URL")]
    pub from: Option<String>,

    /// Sign in there as this user
    #[arg(long, value_name = "USER", requires_all = ["from", "from_password_file"])]
    from_user: Option<String>,

    /// A file whose first line is that user's password
    #[arg(long, value_name = "FILE", requires = "from_user")]
    from_password_file: Option<PathBuf>,

    /// For amqps there, trust the authorities in this PEM file, and not the system's
    #[arg(long, value_name = "FILE", requires = "from")]
    from_tls_ca: Option<PathBuf>,

    /// Show this PEM certificate there; the file also holds its private key
    #[arg(long, value_name = "FILE", requires = "from")]
    from_tls_cert: Option<PathBuf>,

    /// The queue to put them on [default: the name in ADDRESS]
    #[arg(long, value_name = "QUEUE", requires = "from")]
    queue: Option<String>,

    /// Stop after this many messages
    #[arg(long, short = 'n', value_name = "N", requires = "from")]
    count: Option<u64>,

    /// Stop when none has come for this long
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = parse_seconds)]
    wait: Duration,

    /// Succeed if no message comes, though the broker may only have made a queue for a misspelt name
    #[arg(long, requires = "from")]
    may_be_empty: bool,

    #[command(flatten)]
    url: UrlOption,
}

impl Options {
    /// Nothing here comes from the environment, whose password is for Highbar.
    fn source(&self) -> Result<highbar_client::Options> {
        let look_up = |user| Credentials::look_up(user, self.from_password_file.as_deref());
        let (ca_file, certificate_file) = (self.from_tls_ca.clone(), self.from_tls_cert.clone());
        Ok(highbar_client::Options {
            credentials: self.from_user.clone().map(look_up).transpose()?,
            tls: Tls { ca_file, certificate_file, ..Tls::default() },
            ..self.from.as_deref().unwrap_or_default().parse().context("--from")?
        })
    }
}

struct Drain {
    source: Connection,
    receiver: Receiver,
    target: Connection,
    sender: Sender,
    confirmed: u64,
    not_durable: u64,
}

pub fn run(address: &str, options: &Options) -> Result<()> {
    let qualified = address.split_once("::").map_or(address, |(_, queue)| queue);
    let named = Qmgr::name_after_prefix(address).unwrap_or(qualified.into());
    let queue = options.queue.as_deref().unwrap_or(&named);
    ensure!(is_name(queue), "{queue:?} cannot be a queue's name here; give one with --queue");
    let (from, to) = (options.source()?, options.url.parse()?);
    let is_one_broker = sockets(&from).iter().any(|socket| sockets(&to).contains(socket));
    ensure!(!is_one_broker, "--from and --url name the same broker; use MOVE QLOCAL there");

    check_is_not_a_model(&to, queue)?;
    let mut target = Connection::connect(&to).context("the queue manager")?;
    let sender = target.sender(queue).with_context(|| format!("cannot put to {queue}"))?;
    let mut source = Connection::connect(&from).context("the other broker")?;
    let product = source.product();
    let hint = match product.contains("artemis") && !address.contains("::") {
        true => format!(" ({MULTICAST_HINT})"),
        false => String::new(),
    };
    let may_be_empty =
        options.may_be_empty || options.count == Some(0) || is_sure_of(&mut source, &named);
    let receiver =
        source.receiver(address).with_context(|| format!("cannot get from {address:?}{hint}"))?;
    let mut drain = Drain { source, receiver, target, sender, confirmed: 0, not_durable: 0 };
    let moved = drain.move_all(options, &Interrupt::catch_first()?);

    let Drain { mut source, confirmed, not_durable, .. } = drain;
    let closed = source.close_receiver(receiver).and_then(|()| source.close());
    let mut tally = format!("{confirmed} messages imported");
    if not_durable > 0 {
        tally += &format!(", {not_durable} of them not durable");
    }
    match (moved, closed) {
        (Ok(()), Ok(())) if confirmed == 0 && !may_be_empty => bail!(
            "no message came from {address:?}{hint}. The queue is empty, or the broker has just \
             made it because the name is misspelt; give --may-be-empty if the name is right"
        ),
        (Ok(()), Ok(())) => Ok(writeln!(io::stdout(), "{tally}")?),
        (Err(cause), Ok(())) => bail!("{cause:#}; {tally}, and the rest are still at the source"),
        (moved, Err(cause)) => {
            let cause = moved.err().unwrap_or(cause.into());
            bail!("{cause:#}; {tally}, of which the last may also still be at the source")
        }
    }
}

/// Whether a link to `queue` proves that it existed. Most brokers make one for any name.
fn is_sure_of(source: &mut Connection, queue: &str) -> bool {
    let exists = |reply: String| Reply::from_json(&reply).is_ok_and(|reply| reply.is_ok());
    match &*source.product() {
        "RabbitMQ" => true,
        "Highbar" if is_name(queue) => {
            source.command(&format!("DISPLAY QUEUE('{queue}') TYPE")).is_ok_and(exists)
        }
        _ => false,
    }
}

/// Opening a model makes a queue, which may go, with its messages, when the import ends.
fn check_is_not_a_model(to: &highbar_client::Options, queue: &str) -> Result<()> {
    let mut client = Client::connect(to.clone()).context("the queue manager")?;
    let opened =
        client.open(queue, Access::Put).with_context(|| format!("cannot put to {queue}"))?;
    let is_itself = client.name(opened) == Some(queue);
    client.close().context("the queue manager")?;
    ensure!(is_itself, "{queue} is a model queue; name a local one with --queue");
    Ok(())
}

fn sockets(options: &highbar_client::Options) -> Vec<SocketAddr> {
    let found = options.urls.iter().flat_map(|url| (&*url.host, url.port).to_socket_addrs());
    found.flatten().collect()
}

/// Artemis passes over a drain that comes just after its answer to the last, so this asks again.
fn fetch(source: &mut Connection, receiver: Receiver, count: u32) -> Result<Vec<Delivery>, Error> {
    let mut credit = count;
    for _ in 0..DRAIN_TRIES {
        if credit > 0 {
            source.begin_fetch(receiver, credit)?;
        }
        if let Some(batch) = source.end_fetch(receiver, DRAIN_REPEAT)? {
            return Ok(batch);
        }
        credit = source.credit(receiver);
    }
    Err(Error::TimedOut { waiting_for: "a drain", after: DRAIN_TRIES * DRAIN_REPEAT })
}

impl Drain {
    fn move_all(&mut self, options: &Options, interrupt: &Interrupt) -> Result<()> {
        let (count, mut batch_messages) = (options.count.unwrap_or(u64::MAX), 1);
        let (mut last_heard, mut meter) = (Instant::now(), Meter::new());
        while self.confirmed < count {
            interrupt.check()?;
            let wanted = batch_messages.min(count - self.confirmed) as u32;
            // A broker that is reading pages from disk may say that it has nothing.
            let (receiver, wait) = (self.receiver, options.wait.min(POLL));
            let fetch = |source: &mut _, count| fetch(source, receiver, count).map(Some);
            let batch = next_batch(fetch, &mut self.source, receiver, wanted, wait)
                .context("the other broker")?;
            if !batch.is_empty() {
                self.move_batch(&batch)?;
                meter.show_messages("import", self.confirmed, options.count);
                (batch_messages, last_heard) =
                    (next_batch_messages(&batch, batch_messages), Instant::now());
            } else if last_heard.elapsed() >= options.wait {
                break;
            }
        }
        Ok(())
    }

    fn move_batch(&mut self, batch: &[Delivery]) -> Result<()> {
        let before = self.confirmed;
        let put = match self.put_as_one(batch) {
            Ok(()) => {
                self.confirmed += batch.len() as u64;
                Ok(())
            }
            // The unit may only have been too large. If not, this finds the message at fault.
            Err(Error::Refused(_)) => batch.iter().try_for_each(|delivery| {
                self.target.put(self.sender, &delivery.message).map(|()| self.confirmed += 1)
            }),
            Err(error) => Err(error),
        };
        let (confirmed, rest) = batch.split_at((self.confirmed - before) as usize);
        for delivery in confirmed {
            self.not_durable +=
                u64::from(!message::header(&delivery.message).is_ok_and(|it| it.durable));
            self.source.accept(delivery.id);
        }
        rest.iter().for_each(|delivery| self.source.settle(delivery.id, Settlement::Release));
        match put {
            Err(Error::Refused(refusal)) => bail!("the queue manager refused a message: {refusal}"),
            Err(error) => bail!("{error}, so {} more may or may not have been put", rest.len()),
            Ok(()) => self.source.flush().context("the other broker"),
        }
    }

    /// In a unit of work, so that no message overtakes one that is refused.
    fn put_as_one(&mut self, batch: &[Delivery]) -> Result<(), Error> {
        self.target.begin()?;
        let mut result =
            batch.iter().try_for_each(|it| self.target.send(self.sender, &it.message).map(drop));
        while let Some((_, outcome)) = self.target.outcome(self.sender)? {
            result = result.and(outcome.into_result());
        }
        match result {
            Ok(()) => self.target.commit(),
            Err(error) => self.target.back_out().and(Err(error)),
        }
    }
}
