//! Highbar beside other brokers: one machine, one run, one client. `tests/compare` runs it.
//!
//! To add a broker, add to `brokers::ALL`; to add a workload, add to [`WORKLOADS`].

mod brokers;

use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use clap::Parser;
use highbar_tests::{AmqpLoad, MIB, Report};

use brokers::{Broker, Instance};

/// Work that a broker puts off, such as a checkpoint, is part of what its messages cost.
const SETTLING: Duration = Duration::from_secs(6);
/// Lets a virtual machine compile, and a broker make its files, before the clock starts.
const WARM_UP_SHARE: u64 = 10;

struct Workload {
    name: &'static str,
    title: &'static str,
    messages: u64,
    body_bytes: u64,
    window: u64,
}

const WORKLOADS: [Workload; 2] = [
    Workload {
        name: "pipelined",
        title: "1 KB persistent, 1,000 unsettled",
        messages: 500_000,
        body_bytes: 1024,
        window: 1000,
    },
    Workload {
        name: "single",
        title: "1 KB persistent, one at a time",
        messages: 10_000,
        body_bytes: 1024,
        window: 1,
    },
];

const MEASURES: [&str; 7] = [
    "Put: messages a second",
    "Put: broker CPU µs per message",
    "Put: median latency µs",
    "Put: p99 latency µs",
    "Get: messages a second",
    "Get: broker CPU µs per message",
    "Peak resident MiB",
];
type Figures = [f64; MEASURES.len()];

#[derive(Parser)]
#[command(bin_name = "tests/compare", about = "Measures Highbar beside other brokers")]
struct Args {
    /// Run only this workload
    #[arg(long, value_parser = WORKLOADS.map(|workload| workload.name))]
    only: Option<String>,
    /// How often each broker is started afresh and measured; the table has medians
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Messages to a round, in place of each workload's own number
    #[arg(long, value_parser = clap::value_parser!(u64).range(WARM_UP_SHARE..))]
    messages: Option<u64>,
    /// Compile this amqp-load.c, and use it in place of tests/client/load.c
    #[arg(long, value_name = "FILE")]
    amqp_load: Option<PathBuf>,
}

fn main() {
    let args = Args::parse();
    let client = args.amqp_load.as_deref().map(AmqpLoad::compile);
    let wanted = |workload: &&Workload| args.only.as_ref().is_none_or(|only| only == workload.name);
    for workload in WORKLOADS.iter().filter(wanted) {
        let messages = args.messages.unwrap_or(workload.messages);
        let mut rounds = brokers::ALL.map(|_| Vec::new());
        // The brokers take turns, so that a slow spell of the disk does not fall on one alone.
        for round in 1..=args.rounds {
            for (Broker { name, start }, rounds) in brokers::ALL.iter().zip(&mut rounds) {
                let figures = measure(&start(), workload, messages, client.as_ref());
                eprintln!("{}, round {round}, {name}: {figures:.1?}", workload.name);
                rounds.push(figures);
            }
        }
        println!("\n{}: {messages} messages, median of {}\n", workload.title, args.rounds);
        print_table(&rounds.map(|rounds| medians(&rounds)));
    }
}

fn measure(
    broker: &Instance,
    workload: &Workload,
    messages: u64,
    client: Option<&AmqpLoad>,
) -> Figures {
    let load = broker.load.clone().size(workload.body_bytes).window(workload.window);
    let checked = |report: Report, count| {
        report.assert_exactly(0..count);
        report
    };
    let put = |count| match client {
        Some(client) => client.send(&load, 0..count),
        None => checked(load.send(0..count), count),
    };
    let get = |count| match client {
        Some(client) => client.receive(&load, 0..count),
        None => checked(load.receive(count), count),
    };
    let settled = || {
        thread::sleep(SETTLING);
        broker.process.usage()
    };

    drop((put(messages / WARM_UP_SHARE), get(messages / WARM_UP_SHARE)));
    let before = settled();
    let (puts, filled) = (put(messages), settled());
    let (gets, drained) = (get(messages), settled());

    let rate = |report: &Report| messages as f64 * 1e9 / report.elapsed_ns as f64;
    let each_us = |time: Duration| time.as_secs_f64() * 1e6 / messages as f64;
    [
        rate(&puts),
        each_us(filled.processor - before.processor),
        puts.median_ns as f64 / 1e3,
        puts.p99_ns as f64 / 1e3,
        rate(&gets),
        each_us(drained.processor - filled.processor),
        drained.resident_peak_bytes as f64 / MIB as f64,
    ]
}

fn medians(rounds: &[Figures]) -> Figures {
    std::array::from_fn(|measure| {
        let mut values: Vec<f64> = rounds.iter().map(|figures| figures[measure]).collect();
        values.sort_by(f64::total_cmp);
        (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
    })
}

/// Markdown. The first broker is Highbar, and each of the others gets a column of ratios to it.
fn print_table(figures: &[Figures]) {
    let shown = |value: f64| format!("{value:.*}", if value < 100.0 { 1 } else { 0 });
    let peers = brokers::ALL[1..].iter().map(|peer| format!(" {} | Ratio |", peer.name));
    println!("| | {} |{}", brokers::ALL[0].name, String::from_iter(peers));
    println!("|{}", "---|".repeat(2 * figures.len()));
    for (measure, name) in MEASURES.iter().enumerate() {
        let ours = figures[0][measure];
        let peers = figures[1..].iter().map(|theirs| theirs[measure]);
        let cells = peers.map(|theirs| format!(" {} | {:.2} |", shown(theirs), ours / theirs));
        println!("| {name} | {} |{}", shown(ours), String::from_iter(cells));
    }
}
