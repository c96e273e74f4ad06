//! `highbar bench`: IBM's four experiments, 31-bit queues beside 64-bit ones.

pub mod chart;
mod checkpoint;
mod cpu;
mod drain;
mod emulated;
pub mod hardware;
mod hosted;
mod lab;
mod progress;
pub mod report;
pub mod table;

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use clap::ValueEnum;
use highbar_bench::Width;
use highbar_emu::locate_image;

use hardware::Hardware;
use lab::Lab;
use report::{Outputs, Report};

const QUICK_SCALE: Scale = Scale(0.01);
/// The size in IBM's experiments on deep queues.
const BODY_BYTES: u64 = 7 * 1024;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Where to make scratch volumes, in a new folder that is removed afterwards; use a real disk
    #[arg(long, value_name = "DIR", default_value = ".")]
    data: PathBuf,

    /// Run only these experiments
    #[arg(long, value_name = "EXPERIMENT", value_delimiter = ',')]
    only: Vec<Experiment>,

    /// Where the queue manager runs; under QEMU it is the bare-metal image, scaled as by --quick
    #[arg(long, value_name = "MACHINE", default_value = "linux")]
    on: Machine,

    /// The image for --on qemu; by default the installed one, or else one that is built
    #[arg(long, value_name = "FILE", env = "HIGHBAR_BENCH_IMAGE")]
    image: Option<PathBuf>,

    /// Take seconds, not half an hour: the same as --scale 0.01
    #[arg(long, conflicts_with = "scale")]
    quick: bool,

    /// The share of the full size to run, from 0.001 to 1
    #[arg(long, value_name = "FRACTION")]
    scale: Option<Scale>,

    #[command(flatten)]
    outputs: Outputs,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Machine {
    Linux,
    Qemu,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
enum Experiment {
    /// CPU per persistent put and get, by message size
    Cpu,
    /// Checkpoints of a stalled queue that keeps growing
    Checkpoint,
    /// Eight getters drain a backlog that is mostly swept
    Unsweep,
    /// The same, while eight putters add to it
    Recovery,
}

/// The share of the full size that is run.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Scale(f64);

impl Scale {
    pub fn of(self, full: u64, least: u64) -> u64 {
        ((full as f64 * self.0).round() as u64).max(least)
    }
}

impl FromStr for Scale {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let scale = text.parse().ok().filter(|scale| (0.001..=1.0).contains(scale));
        scale.map(Self).ok_or("give a fraction from 0.001 to 1")
    }
}

pub fn run(args: Args) -> Result<()> {
    let image = match args.on {
        Machine::Linux => None,
        Machine::Qemu => Some(args.image.map_or_else(|| locate_image(emulated::IMAGE_NAME), Ok)?),
    };
    let scale =
        args.scale.unwrap_or(if args.quick || image.is_some() { QUICK_SCALE } else { Scale(1.0) });
    let lab = Lab::open(&args.data, scale, image)?;
    let mut report = Report::new(args.outputs, Hardware::under(lab.folder.path()), scale);
    lab.describe(&mut report)?;
    report.begin()?;
    for experiment in Experiment::value_variants() {
        if args.only.is_empty() || args.only.contains(experiment) {
            report.add(match experiment {
                Experiment::Cpu => cpu::run(&lab),
                Experiment::Checkpoint => checkpoint::run(&lab),
                Experiment::Unsweep => drain::unsweep(&lab),
                Experiment::Recovery => drain::recovery(&lab),
            }?)?;
        }
    }
    report.finish();
    lab.folder.close().context("cannot remove the scratch volumes")
}

/// The middle value, or the mean of the middle two. Not a number if there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        count => values[(count - 1) / 2].midpoint(values[count / 2]),
    }
}

fn colour_of(width: Width) -> &'static str {
    if width == Width::Bits64 { chart::BLUE } else { chart::ORANGE }
}

/// By how many percent `new` is less than `old`.
fn reduction_percent(old: f64, new: f64) -> f64 {
    100.0 * (1.0 - new / old)
}

/// A reduction in words, so that no sign can be misread.
fn less_or_more(reduction_percent: f64) -> String {
    let direction = if reduction_percent < 0.0 { "more" } else { "less" };
    format!("{:.1}% {direction}", reduction_percent.abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_is_not_moved_by_an_outlier() {
        assert_eq!(median([900.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([900.0, 1.0, 2.0, 4.0]), 3.0);
        assert!(median([]).is_nan());
    }
}
