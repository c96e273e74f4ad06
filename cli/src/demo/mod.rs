//! `highbar demo`: a stalled consumer, a backlog far larger than memory, a crash, and a drain.

mod progress;
mod queue_manager;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use highbar_client::{Connection, message};
use indicatif::{HumanBytes, HumanCount};

use crate::interrupt::Interrupt;
use crate::meter::say;
use progress::each_message;
use queue_manager::QueueManager;

const QUEUE: &str = "ORDERS";
const WINDOW_MESSAGES_MAX: u64 = 1000;
const WINDOW_BYTES_MAX: u64 = 8 << 20;
const NUMBER_BYTES: usize = size_of::<u64>();
const BODY_BYTES_MAX: u64 = 4_000_000;
const MESSAGES_MAX: u64 = 999_000_000;
const DELIVERY_WAIT: Duration = Duration::from_secs(60);

#[derive(clap::Args, Debug)]
pub struct Args {
    /// How many messages to confirm before the crash
    #[arg(long, default_value_t = 100_000, value_parser = between(1, MESSAGES_MAX))]
    messages: u64,

    /// The length of each message's body
    #[arg(long, value_name = "BYTES", default_value_t = 7168)]
    #[arg(value_parser = between(NUMBER_BYTES as u64, BODY_BYTES_MAX))]
    size: u64,

    /// The queue manager's memory for messages
    #[arg(long, value_name = "SIZE", default_value = "16M")]
    mqm: String,

    /// Where to make the temporary volume; use a real disk
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,
}

fn between(least: u64, most: u64) -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(least..=most)
}

impl Args {
    fn window(&self) -> u64 {
        (WINDOW_BYTES_MAX / self.size).clamp(2, WINDOW_MESSAGES_MAX)
    }
}

pub fn run(args: Args) -> Result<()> {
    let interrupt = Interrupt::catch()?;
    // Declared before any queue manager, so that it is removed after they have ended.
    let folder = tempfile::TempDir::with_prefix_in("highbar-demo-", &args.dir)
        .with_context(|| format!("cannot make a folder in {:?}", args.dir))?;

    say(format_args!("1. A queue manager starts with MQM={} for messages.", args.mqm));
    let first = QueueManager::start(folder.path(), &args.mqm, QUEUE)?;

    say("2. Its consumer stalls, and persistent messages pile up.");
    let mut stalled = Connection::open(&first.url)?;
    let receiver = stalled.receiver(QUEUE)?;
    stalled.grant(receiver, 1);
    stalled.flush()?;
    let mut producer = Connection::open(&first.url)?;
    let sent = fill(&mut producer, &args, &interrupt).map_err(|error| first.explain(error))?;
    say(format_args!(
        "   The backlog is {}; the process never held more than {}.",
        HumanBytes(args.messages * args.size),
        HumanBytes(first.counter("status", "VmHWM")? * 1024),
    ));

    say(format_args!("3. kill -9, with {} more in flight.", sent - args.messages));
    drop(first);
    drop((stalled, producer));

    let started = Instant::now();
    let second = QueueManager::start(folder.path(), &args.mqm, QUEUE)?;
    let (seconds, read_bytes) = (started.elapsed().as_secs_f64(), second.counter("io", "rchar")?);
    say(format_args!("4. It is back in {seconds:.2} s, having read {}.", HumanBytes(read_bytes)));

    say("5. A new consumer drains the queue and checks every byte.");
    let consumer = Connection::open(&second.url)?;
    let received = drain(consumer, &args, &interrupt).map_err(|error| second.explain(error))?;
    ensure!(received <= sent, "{received} messages came out, but only {sent} went in");
    say(format_args!(
        "All {} confirmed messages came back intact and in order, and {} of those in flight.",
        HumanCount(args.messages),
        received - args.messages,
    ));

    drop(second);
    folder.close().context("cannot remove the temporary volume")
}

/// Returns how many were sent. It keeps the window full to the end, so the crash is mid-stream.
fn fill(connection: &mut Connection, args: &Args, interrupt: &Interrupt) -> Result<u64> {
    let sender = connection.sender(QUEUE)?;
    let mut body = vec![0; args.size as usize];
    let mut sent = 0;
    each_message("confirmed", args, interrupt, |confirmed| {
        if sent - confirmed <= args.window() / 2 {
            while sent - confirmed < args.window() {
                write_body(&mut body, sent);
                connection.send(sender, &message::persistent(&body))?;
                sent += 1;
            }
        }
        let (_, outcome) = connection.outcome(sender)?.context("nothing is in flight")?;
        outcome.into_result().with_context(|| format!("message {confirmed} was refused"))
    })?;
    Ok(sent)
}

/// Returns how many came.
fn drain(mut connection: Connection, args: &Args, interrupt: &Interrupt) -> Result<u64> {
    let receiver = connection.receiver(QUEUE)?;
    let mut expected = vec![0; args.size as usize];
    let mut check = |number, message: &[u8]| {
        write_body(&mut expected, number);
        ensure!(*message::body(message)? == *expected, "message {number} is not what was sent");
        Ok(())
    };
    let half_window = args.window() / 2;
    connection.grant(receiver, half_window as u32);
    each_message("checked", args, interrupt, |number| {
        if number % half_window == 0 {
            connection.grant(receiver, connection.credit(receiver) + half_window as u32);
        }
        let delivery = connection.receive(receiver, DELIVERY_WAIT)?;
        let delivery =
            delivery.with_context(|| format!("confirmed message {number} never came"))?;
        check(number, &delivery.message)?;
        connection.accept(delivery.id);
        Ok(())
    })?;

    let mut received = args.messages;
    for delivery in connection.fetch(receiver, args.window() as u32)? {
        check(received, &delivery.message)?;
        connection.accept(delivery.id);
        received += 1;
    }
    connection.close()?;
    Ok(received)
}

/// The number, then words that depend on both it and their place.
fn write_body(body: &mut [u8], number: u64) {
    let step = (2 * number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, tail) = body.as_chunks_mut::<NUMBER_BYTES>();
    for (word, place) in words.iter_mut().zip(0..) {
        *word = number.wrapping_add(step.wrapping_mul(place)).to_be_bytes();
    }
    tail.copy_from_slice(&step.to_be_bytes()[..tail.len()]);
}
