//! CPU per persistent put and get, by message size.

use anyhow::{Result, bail};
use highbar_bench::cpu::{Plan, Round};
use highbar_bench::{Finding, Trial, Width};
use serde::Serialize;

use super::chart::{Bar, Chart};
use super::lab::{Lab, MIB};
use super::report::{Section, Target};
use super::table::{Table, figure};
use super::{Scale, colour_of, less_or_more, median, reduction_percent};

const SIZES_BYTES: [u64; 5] = [256, 1024, 4096, 16_384, 65_536];
const BURST_MESSAGES_MAX: u64 = 1000;
const BURST_BYTES_MAX: u64 = 4 * MIB;
/// As much as the log holds, so that every round has its share of checkpoints.
const ROUND_BYTES: u64 = 512 * MIB;
/// The ends of the range that IBM found.
const LEAST_PERCENT: f64 = 16.0;
const BEST_PERCENT: f64 = 33.0;

#[derive(Serialize)]
struct Size {
    plan: Plan,
    /// Medians, for 31-bit and then 64-bit.
    cpu_us_per_message: [f64; 2],
    reduction_percent: f64,
    rounds: Vec<Round>,
}

fn plan(body_bytes: u64, scale: Scale) -> Plan {
    let round_bytes = scale.of(ROUND_BYTES, body_bytes);
    let burst_messages = (BURST_BYTES_MAX.min(round_bytes) / body_bytes).min(BURST_MESSAGES_MAX);
    let bursts_per_round = round_bytes / body_bytes / burst_messages;
    Plan { body_bytes, burst_messages, bursts_per_round, rounds: scale.of(6, 2) }
}

fn cpu_us(rounds: &[Round], width: Width) -> impl Iterator<Item = f64> {
    let own = rounds.iter().filter(move |round| round.width == width);
    own.map(|round| round.cpu_ns as f64 / 1e3 / round.messages as f64)
}

fn measure(lab: &Lab, body_bytes: u64) -> Result<Size> {
    let plan = plan(body_bytes, lab.scale);
    let label = format!("cpu: {} messages", size_name(body_bytes));
    let (Finding::Cpu(rounds), _) = lab.run(&label, &[], Trial::Cpu(plan))? else {
        bail!("{label}: the result is of another trial")
    };
    let [old, new] = Width::BOTH.map(|width| median(cpu_us(&rounds, width)));
    let reduction_percent = reduction_percent(old, new);
    Ok(Size { plan, cpu_us_per_message: [old, new], reduction_percent, rounds })
}

fn size_name(bytes: u64) -> String {
    if bytes < 1024 { format!("{bytes} B") } else { format!("{} KB", bytes / 1024) }
}

pub fn run(lab: &Lab) -> Result<Section> {
    let sizes = SIZES_BYTES.into_iter().map(|bytes| measure(lab, bytes));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;

    let mut table = Table::new(["Body", "31-bit µs", "64-bit µs", "64-bit takes"]);
    let mut groups = Vec::new();
    for size in &sizes {
        let name = size_name(size.plan.body_bytes);
        let value = |width: Width| size.cpu_us_per_message[width as usize];
        let [old, new] = Width::BOTH.map(|width| {
            let (least, most) = range(cpu_us(&size.rounds, width));
            format!("{} ({} to {})", figure(value(width)), figure(least), figure(most))
        });
        table.row(&name, [old, new, less_or_more(size.reduction_percent)]);
        groups.push(Vec::from(Width::BOTH.map(|width| {
            let label = format!("{name}, {}", width.name());
            Bar { label, value: value(width), colour: colour_of(width) }
        })));
    }
    let mut chart = Chart::default();
    chart.bars("CPU µs per message", &groups);

    let (least, best) = range(sizes.iter().map(|size| size.reduction_percent));
    Ok(Section {
        name: "cpu",
        title: "CPU per persistent put and get".into(),
        notes: vec![format!(
            "Medians and ranges of {} alternating rounds, with the log's and checkpoints' work.",
            sizes[0].plan.rounds
        )],
        targets: vec![
            Target::new("16% less CPU at every size", less_or_more(least), least >= LEAST_PERCENT),
            Target::new("33% less CPU at the best size", less_or_more(best), best >= BEST_PERCENT),
        ],
        data: serde_json::to_value(&sizes)?,
        table,
        chart,
    })
}

fn range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::NAN, f64::NAN), |(least, most), value| (least.min(value), most.max(value)))
}
