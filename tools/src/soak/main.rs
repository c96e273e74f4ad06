//! Runs that take too long for CI. `tools/soak --help` lists them.

mod replication;

use std::time::{Duration, Instant};

use clap::Parser;
use highbar_tests::{Host, MIB, Setup, crash_repeatedly, fail_over_repeatedly};

#[derive(Parser)]
#[command(bin_name = "tools/soak")]
enum Soak {
    /// Kill a loaded queue manager again and again, and account for every confirmed message
    Kill {
        #[arg(long, default_value_t = 200)]
        rounds: u64,
        /// The most that a round lasts
        #[arg(long, default_value_t = 1000)]
        longest_ms: u64,
        /// Kill `highbar ipl` rather than `highbar run`
        #[arg(long)]
        qemu: bool,
    },
    /// Compare the cost of a 256-byte message in a backlog with that in one a tenth as deep
    Depth {
        #[arg(long, default_value_t = 30_000_000, value_parser = clap::value_parser!(u64).range(10..))]
        messages: u64,
    },
    /// Partition, pause and kill an HA pair under JMS transactions. It needs root
    Failover {
        #[arg(long, default_value_t = 50)]
        failovers: usize,
    },
    /// Measure what HA and DR cost, and how long a failover takes
    Replication {
        /// The share of the full number of messages
        #[arg(long, default_value_t = 1.0)]
        scale: f64,
    },
}

fn main() {
    match Soak::parse() {
        Soak::Kill { rounds, longest_ms, qemu } => {
            let host = if qemu { Host::Qemu } else { Host::Linux };
            // Small, so that a short round sweeps, checkpoints and wraps the log.
            let setup = Setup::new(host).set("MQM=8M").set("LOG=16M");
            let tally =
                crash_repeatedly(setup, rounds, Duration::from_millis(longest_ms), |done| {
                    if done % 10 == 0 {
                        println!("{done} of {rounds} rounds");
                    }
                });
            assert!(tally.confirmed > 0, "no round lasted long enough to confirm anything");
            println!("nothing confirmed was lost: {tally:?}");
        }
        Soak::Depth { messages } => {
            let (shallow, deep) = (costs(messages / 10), costs(messages));
            println!("| | {} messages | {messages} messages | Ratio |", messages / 10);
            println!("|---|---|---|---|");
            for ((name, shallow), (_, deep)) in shallow.into_iter().zip(deep) {
                println!("| {name} | {shallow:.2} | {deep:.2} | {:.2} |", deep / shallow);
            }
        }
        Soak::Failover { failovers } => {
            assert!(rustix::process::geteuid().is_root(), "only root can make network namespaces");
            let mut done = 0;
            let account = fail_over_repeatedly(failovers, |failover| {
                done += 1;
                println!("{done} of {failovers}: {:?}, {:.1?}", failover.fault, failover.takeover);
            });
            println!("{account}");
        }
        Soak::Replication { scale } => replication::measure(scale),
    }
}

/// Fills a queue, kills the queue manager, restarts it and drains the queue.
fn costs(messages: u64) -> [(&'static str, f64); 7] {
    let setup = Setup::new(Host::Linux).set("MQM=64M").queue("Q");
    let limit = Duration::from_secs(3 * 3600);
    let server = setup.start();
    println!("filling with {messages} messages");
    let fill = server.load("Q").size(256).time_limit(limit).send(0..messages);
    fill.assert_exactly(0..messages);
    let filling = server.process.usage();
    server.kill();

    let started = Instant::now();
    let server = setup.start();
    let restart = started.elapsed();
    println!("draining");
    let drain = server.load("Q").size(256).time_limit(limit).receive(messages);
    drain.assert_exactly(0..messages);
    let draining = server.process.usage();
    server.stop();

    let each_us = |time: Duration| time.as_secs_f64() * 1e6 / messages as f64;
    let mebibytes = |bytes: u64| bytes as f64 / MIB as f64;
    [
        ("Fill: µs per message", each_us(Duration::from_nanos(fill.elapsed_ns))),
        ("Fill: CPU µs per message", each_us(filling.processor)),
        ("Fill: peak resident MiB", mebibytes(filling.resident_peak_bytes)),
        ("Restart after kill -9: ms", restart.as_secs_f64() * 1e3),
        ("Drain: µs per message", each_us(Duration::from_nanos(drain.elapsed_ns))),
        ("Drain: CPU µs per message", each_us(draining.processor)),
        ("Drain: peak resident MiB", mebibytes(draining.resident_peak_bytes)),
    ]
}
