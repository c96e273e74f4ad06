//! The program behind `tools/simulate`.

use std::collections::BTreeMap;
use std::num::ParseIntError;
use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use highbar_kernel::replica::Mode;
use highbar_simulation::{Campaign, Outcome, pairs, workers};
use indicatif::{ProgressBar, ProgressStyle};

/// Runs the whole core on a simulated machine, from seeds.
#[derive(Parser)]
struct Options {
    /// One seed to replay with a trace, or a range such as 0..100000
    #[arg(value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// Run several machines, with HA in this mode and often DR
    #[arg(long, value_name = "MODE")]
    pairs: Option<Pairs>,
    /// Run workers that prefetch, fail, decline and die
    #[arg(long, conflicts_with = "pairs")]
    workers: bool,
    /// Stop after this many seeds have failed
    #[arg(long, default_value_t = 1)]
    failures: usize,
    /// [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Pairs {
    Witness,
    Pair,
    Manual,
    Any,
}

fn simulate(seed: u64, pairs: Option<Pairs>, workers: bool, tracing: bool) -> Outcome {
    let mode = match pairs {
        None if workers => return workers::simulate(seed, tracing),
        None => return highbar_simulation::simulate(seed, tracing),
        Some(Pairs::Witness) => Some(Mode::Witness),
        Some(Pairs::Pair) => Some(Mode::Pair),
        Some(Pairs::Manual) => Some(Mode::Manual),
        Some(Pairs::Any) => None,
    };
    pairs::simulate(seed, mode, tracing)
}

fn parse_seeds(text: &str) -> Result<Range<u64>, ParseIntError> {
    match text.split_once("..") {
        Some((start, end)) => Ok(start.parse()?..end.parse()?),
        None => text.parse().map(|seed: u64| seed..seed.saturating_add(1)),
    }
}

fn main() -> ExitCode {
    let Options { seeds, pairs, workers, failures, threads } = Options::parse();
    let count = seeds.end.saturating_sub(seeds.start);
    if count == 1 {
        let outcome = simulate(seeds.start, pairs, workers, true);
        println!("{}seed {} passed; digest {:016x}", outcome.tally, seeds.start, outcome.digest);
        return ExitCode::SUCCESS;
    }

    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} seeds, {eta} left");
    let bar = ProgressBar::new(count).with_style(style.expect("a valid template"));
    let started = Instant::now();
    std::panic::set_hook(Box::new(Campaign::note_panic));
    let quietly = |seed| simulate(seed, pairs, workers, false);
    let campaign = Campaign::run(quietly, seeds, threads, failures, |done| {
        bar.set_position(done);
        if bar.is_hidden() && done.is_multiple_of(10_000) {
            eprintln!("{done} of {count} seeds");
        }
    });
    bar.finish_and_clear();

    let mut by_check: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (seed, cause) in &campaign.failures {
        by_check.entry(cause.split(": ").next().unwrap_or(cause)).or_default().push((seed, cause));
    }
    for failures in by_check.values() {
        failures.iter().for_each(|(seed, cause)| println!("seed {seed} failed: {cause}"));
    }
    if let Some((seed, _)) = campaign.failures.first_key_value() {
        let mode = pairs.and_then(|pairs| pairs.to_possible_value());
        let flag = mode.map(|mode| format!("--pairs {} ", mode.get_name()));
        let flag = flag.or(workers.then(|| "--workers ".into())).unwrap_or_default();
        println!("{} passed. To see a failure: tools/simulate {flag}{seed}", campaign.passed);
        return ExitCode::FAILURE;
    }
    println!("{}{} seeds passed in {:.0?}", campaign.tally, campaign.passed, started.elapsed());
    ExitCode::SUCCESS
}
