//! Highbar beside other brokers: one machine, one run, one client. `tools/compare` runs it.

mod brokers;
mod client;
mod deep;
mod figures;
mod jetstream;
mod limits;
mod rows;
mod targets;
mod workloads;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use clap::builder::PossibleValuesParser;
use highbar::bench::Scale;
use highbar::bench::hardware::Hardware;
use highbar::bench::report::{Outputs, Report};
use highbar_tests::{AmqpLoad, highbar, scratch_folder};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use brokers::{Broker, Role};
use client::Client;
use figures::{Figures, at_a_tenth};
use rows::Row;
use workloads::{Sizes, Turn};

const NOTE_CHARACTERS_MAX: usize = 200;

/// A workload, and the rows that it measures.
struct Stage {
    name: &'static str,
    rows: &'static [Row],
    run: fn(&mut Turn<'_>),
    /// Its target is our own limit, so only these are measured unless the user asks for all.
    only_for: Option<&'static [&'static str]>,
}

const OURS: &[&str] = &["highbar"];
const WITH_ARTEMIS: &[&str] = &["highbar", "artemis"];

impl Stage {
    const fn deep(
        name: &'static str,
        rows: &'static [Row],
        run: fn(&mut Turn<'_>),
        only_for: &'static [&'static str],
    ) -> Self {
        Self { name, rows, run, only_for: Some(only_for) }
    }

    fn is_deep(&self) -> bool {
        self.rows.iter().any(|row| row.is_deep())
    }
}

const STAGES: [Stage; 10] = [
    Stage {
        name: "1 KB messages",
        rows: &[Row::Pipelined, Row::Single],
        run: |turn| turn.small_messages(),
        only_for: None,
    },
    Stage {
        name: "fill and drain",
        rows: &[Row::Fill, Row::Drain],
        run: |turn| turn.backlog(),
        only_for: None,
    },
    Stage {
        name: "second queue",
        rows: &[Row::SecondQueue],
        run: |turn| turn.second_queue(),
        only_for: Some(&["highbar", "quorum", "artemis"]),
    },
    Stage {
        name: "many queues",
        rows: &[Row::ManyQueues],
        run: |turn| turn.many_queues(),
        only_for: Some(OURS),
    },
    Stage { name: "restart", rows: &[Row::Restart], run: |turn| turn.restarts(), only_for: None },
    Stage::deep("get by ID", &[Row::ById], |turn| turn.searches(), OURS),
    Stage::deep("delays", &[Row::Delays], |turn| turn.delays(), WITH_ARTEMIS),
    Stage::deep("groups", &[Row::Groups], |turn| turn.groups(), WITH_ARTEMIS),
    Stage::deep("idle queues", &[Row::IdleQueues], |turn| turn.idle_queues(), OURS),
    Stage::deep("survivors", &[Row::Survivors], |turn| turn.survivors(), OURS),
];

#[derive(Parser)]
#[command(bin_name = "tools/compare", about = "Measures Highbar beside other brokers")]
struct Args {
    /// Run only these rows
    #[arg(long, value_name = "ROW", value_delimiter = ',')]
    only: Vec<Row>,

    /// Run only these brokers
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(brokers::ALL.iter().map(|broker| broker.key)))]
    brokers: Vec<String>,

    /// Measure every AMQP broker in the second-queue and many-queues rows too, and Artemis at the
    /// full size of delays and groups; it is slow
    #[arg(long)]
    all_peers: bool,

    /// How often each broker is started afresh and measured; the tables have medians
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,

    /// The share of the full size to run, from 0.001 to 1
    #[arg(long, value_name = "FRACTION", default_value = "1")]
    scale: Scale,

    /// Drop each broker's files from the page cache before the drain
    #[arg(long)]
    evict: bool,

    /// How long one fill, drain or restart may take before it counts as failed
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=86_400))]
    time_limit: u64,

    /// Compile this amqp-load.c, and use it for the pipelined, single, fill and drain rows
    #[arg(long, value_name = "FILE")]
    amqp_load: Option<PathBuf>,

    #[command(flatten)]
    outputs: Outputs,
}

impl Args {
    fn brokers_in(&self, stage: &Stage) -> Vec<&'static Broker> {
        let is_chosen = |broker: &&Broker| {
            self.brokers.is_empty() || self.brokers.iter().any(|key| key == broker.key)
        };
        let takes_part = |broker: &&Broker| {
            let is_for_all = self.all_peers && broker.speaks_amqp && !stage.is_deep();
            stage.only_for.is_none_or(|keys| is_for_all || keys.contains(&broker.key))
        };
        brokers::ALL.iter().filter(is_chosen).filter(takes_part).collect()
    }

    /// The columns of one broker's turns, and the size of each.
    fn turns(&self, stage: &Stage, broker: &Broker) -> Vec<(String, Sizes)> {
        let tenth = (at_a_tenth(broker.name), Sizes::at(self.scale).deep_tenth());
        let has_full = !stage.is_deep() || self.all_peers || broker.role == Role::Ours;
        let full = has_full.then(|| (broker.name.into(), Sizes::at(self.scale)));
        stage.is_deep().then_some(tenth).into_iter().chain(full).collect()
    }

    fn begin_report(&self) -> anyhow::Result<Report> {
        let hardware = Hardware::under(scratch_folder().path());
        let mut report = Report::new(self.outputs.clone(), hardware, self.scale);
        report.optimised = !Path::new(highbar().get_program()).ends_with("debug/highbar");
        report.notes = vec![
            String::from(match self.amqp_load {
                Some(_) => "The AMQP client is amqp-load.c in the first four rows, then load.c.",
                None => "The AMQP client is tests/harness/load.c.",
            }),
            "NATS does not speak AMQP, so its client differs.".into(),
            String::from(if self.evict {
                "Every broker's files are dropped from the page cache before the drain."
            } else {
                "The other brokers may drain from the page cache, which Highbar bypasses."
            }),
        ];
        report.begin()?;
        Ok(report)
    }
}

/// Returns why the turn failed, if it did.
fn take_turn(stage: &Stage, mut turn: Turn<'_>) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(|| (stage.run)(&mut turn))).err()?;
    let cause = panic.downcast_ref::<String>().map(String::as_str);
    let cause = cause.or(panic.downcast_ref::<&str>().copied()).unwrap_or("").lines().next();
    Some(cause.unwrap_or("").chars().take(NOTE_CHARACTERS_MAX).collect())
}

fn main() -> anyhow::Result<ExitCode> {
    let (args, started) = (Args::parse(), Instant::now());
    // Brokers and clients inherit it, and need it for a thousand connections.
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors })?;
    let amqp_load = args.amqp_load.as_deref().map(AmqpLoad::compile);
    let time_limit = Duration::from_secs(args.time_limit);
    let client = Client { amqp_load: amqp_load.as_ref(), time_limit };
    let (sizes, evicts) = (Sizes::at(args.scale), args.evict);
    let (mut report, mut status) = (args.begin_report()?, ExitCode::SUCCESS);

    let is_wanted = |row: &&Row| args.only.is_empty() || args.only.contains(row);
    for stage in STAGES.iter().filter(|stage| stage.rows.iter().any(|row| is_wanted(&row))) {
        let (mut figures, mut notes) = (Figures::default(), Vec::new());
        // The brokers take turns, so that a slow spell of the disk does not fall on one alone.
        for round in 1..=args.rounds {
            for broker in args.brokers_in(stage) {
                for (column, sizes) in args.turns(stage, broker) {
                    let (name, elapsed_s) = (column.clone(), started.elapsed().as_secs());
                    eprintln!("[{elapsed_s} s] {}, round {round}: {name}", stage.name);
                    let turn =
                        Turn { broker, column, client, sizes, evicts, figures: &mut figures };
                    if let Some(cause) = take_turn(stage, turn) {
                        notes.push(format!("{name} did not finish round {round}: {cause}"));
                        if broker.role == Role::Ours {
                            status = ExitCode::FAILURE;
                        }
                    }
                }
            }
        }
        for row in stage.rows.iter().filter(is_wanted) {
            report.add(row.section(sizes, &figures, notes.clone()))?;
        }
    }
    report.finish();
    Ok(status)
}
