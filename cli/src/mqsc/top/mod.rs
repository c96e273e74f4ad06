//! `highbar top`: the web console's figures in a terminal, by way of MQSC.

mod frame;
mod screen;

use std::io::{self, IsTerminal};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use highbar_client::Connection;

use super::{connect, display::objects, print};
use crate::url::UrlOption;
use frame::{Figures, Order, Terminal};
use screen::Screen;

const QUEUES: &str = "DISPLAY QSTATUS(*) CURDEPTH CURBYTES RESMSGS CHKMSGS SWPMSGS PUTRATE \
                      GETRATE IPPROCS OPPROCS FULLIN EMPTYIN";
/// Beyond the longest rest between two askings.
const SILENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(after_help = "Keys: d, p, g and n sort by depth, puts, gets and name; q quits.")]
pub struct Args {
    #[command(flatten)]
    url: UrlOption,

    /// Seconds between refreshes
    #[arg(long, value_name = "SECONDS", default_value_t = 1,
          value_parser = clap::value_parser!(u64).range(1..=3600))]
    interval: u64,

    /// Print so many plain reports and end [default: one, unless the output is a terminal]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    /// Which queues come first
    #[arg(long, value_name = "ORDER", default_value = "depth")]
    sort: Order,
}

pub fn run(args: Args) -> Result<()> {
    let mut connection = connect(&args.url)?;
    let interval = Duration::from_secs(args.interval);
    if args.count.is_none() && io::stdout().is_terminal() && io::stdin().is_terminal() {
        return watch(args, connection, interval);
    }
    for report in 0..args.count.unwrap_or(1) {
        if report > 0 {
            thread::sleep(interval);
            print([String::new()])?;
        }
        print(ask(&mut connection)?.lines(args.sort, None))?;
    }
    Ok(())
}

fn ask(connection: &mut Connection) -> Result<Figures> {
    let mut qmgr = objects(connection, "DISPLAY QMSTATUS ALL")?.pop().unwrap_or_default();
    qmgr.0.extend(objects(connection, "DISPLAY USAGE ALL")?.into_iter().flat_map(|it| it.0));
    Ok(Figures { qmgr, queues: objects(connection, QUEUES)? })
}

/// The asking has a thread of its own, so that keys work while the queue manager does not answer.
fn watch(args: Args, mut first: Connection, interval: Duration) -> Result<()> {
    let (mut figures, mut order, mut trouble) = (ask(&mut first)?, args.sort, None);
    let (sender, answers) = std::sync::mpsc::sync_channel(1);
    drop(first);
    thread::spawn(move || {
        let mut kept = None;
        loop {
            let started = Instant::now();
            let mut answer = || {
                let mut connection = kept.take().map_or_else(|| connect(&args.url), Ok)?;
                ask(&mut connection).inspect(|_| kept = Some(connection))
            };
            if sender.send(answer()).is_err() {
                return;
            }
            // With very many queues, it leaves the queue manager most of its time.
            thread::sleep(interval.max(started.elapsed().min(Duration::from_secs(3)) * 4));
        }
    });
    let mut screen = Screen::take().context("cannot take over the terminal")?;
    let mut answered = Instant::now();
    loop {
        match answers.try_recv() {
            Ok(Ok(fresh)) => (figures, trouble, answered) = (fresh, None, Instant::now()),
            Ok(Err(error)) => trouble = Some(format!("No answer; trying again: {error:#}")),
            Err(_) if answered.elapsed() > interval + SILENCE => {
                trouble.get_or_insert_with(|| "No answer yet; these figures are old".into());
            }
            Err(_) => {}
        }
        let (columns, rows) = screen.size();
        screen.show(figures.lines(order, Some(Terminal { columns, rows, trouble: &trouble })))?;
        match screen.key()? {
            Some(screen::QUIT) => return Ok(()),
            Some(key) => order = Order::of_key(key).unwrap_or(order),
            None => {}
        }
    }
}
