//! The cost of each checkpoint of a stalled queue, against its depth.

use anyhow::{Result, bail};
use highbar_bench::checkpoint::{Plan, Point};
use highbar_bench::{Finding, Trial, Width};
use highbar_hal::SWB_BYTES;
use highbar_kernel::ctka::Setting;
use serde::Serialize;

use super::chart::{Chart, Series};
use super::lab::{Lab, MIB};
use super::report::{Section, Target};
use super::table::{Table, figure};
use super::{BODY_BYTES, colour_of, median};

const FLAT_WITHIN: f64 = 0.2;
/// Beyond twice the messages' own: the reserves of a small pool would have it swept.
const SPARE_MEMORY_BYTES: u64 = 16 * MIB;

type Measure = fn(&Point) -> f64;

const RECORDS: Measure = |point| point.records_written as f64;
const MILLISECONDS: Measure = |point| point.elapsed_ns as f64 / 1e6;
const WITH_PUTS: Measure = |point| point.records_written_with_puts as f64;
const MEASURES: [(&str, &str, Measure); 3] = [
    ("4 KB records written", "I/O", RECORDS),
    ("4 KB records written, with the puts", "I/O with the puts", WITH_PUTS),
    ("Milliseconds", "Time", MILLISECONDS),
];

#[derive(Serialize)]
struct Queue {
    plan: Plan,
    rounds: Vec<Vec<Point>>,
}

impl Queue {
    /// The medians of the first and last fifth of the checkpoints, over all rounds.
    fn fifths(&self, measure: Measure) -> [f64; 2] {
        let count = self.plan.checkpoints as usize;
        [0..count / 5, count - count / 5..count].map(|fifth| {
            let points = self.rounds.iter().flat_map(|round| &round[fifth.clone()]);
            median(points.filter(|point| !point.was_split).map(measure))
        })
    }

    fn series(&self, measure: Measure) -> Series {
        let at = |index: usize| {
            let points = self.rounds.iter().map(|round| &round[index]);
            let value = median(points.filter(|point| !point.was_split).map(measure));
            value.is_finite().then_some((self.rounds[0][index].depth as f64, value))
        };
        let points = (0..self.plan.checkpoints as usize).filter_map(at).collect();
        Series { label: self.plan.width.name(), colour: colour_of(self.plan.width), points }
    }
}

fn measure(lab: &Lab) -> Result<[Queue; 2]> {
    let (messages_per_checkpoint, checkpoints) = (lab.scale.of(1000, 50), lab.scale.of(50, 10));
    let memory_bytes = 2 * messages_per_checkpoint * checkpoints * BODY_BYTES + SPARE_MEMORY_BYTES;
    let settings = [
        Setting::Mqm(memory_bytes.next_multiple_of(MIB)),
        Setting::Swb((memory_bytes / SWB_BYTES as u64) as u32),
    ];
    let mut queues = Width::BOTH.map(|width| Queue {
        plan: Plan { width, body_bytes: BODY_BYTES, messages_per_checkpoint, checkpoints },
        rounds: Vec::new(),
    });
    for round in 0..lab.scale.of(3, 1) {
        for width in Width::order_in(round) {
            let queue = &mut queues[width as usize];
            let label = format!("checkpoint: {}, round {}", width.name(), round + 1);
            match lab.run(&label, &settings, Trial::Checkpoint(queue.plan))? {
                (Finding::Checkpoint(points), _) => queue.rounds.push(points),
                _ => bail!("{label}: the result is of another trial"),
            }
        }
    }
    Ok(queues)
}

pub fn run(lab: &Lab) -> Result<Section> {
    let queues = measure(lab)?;
    let mut table = Table::new(["Median checkpoint", "First fifth", "Last fifth", "Ratio"]);
    let (mut chart, mut targets) = (Chart::default(), Vec::new());
    for (unit, subject, measure) in MEASURES {
        for queue in &queues {
            let [first, last] = queue.fifths(measure);
            let (width, ratio) = (queue.plan.width, last / first);
            let cells = [figure(first), figure(last), format!("{ratio:.2}")];
            table.row(format!("{unit}, {}", width.name()), cells);
            if width == Width::Bits64 {
                targets.push(Target::new(
                    &format!("{subject} flat in depth, within 20%"),
                    format!("last fifth {ratio:.2} times the first"),
                    ratio.is_finite().then(|| (ratio - 1.0).abs() <= FLAT_WITHIN),
                ));
            }
        }
        chart.lines(unit, "Messages on the queue", &queues.each_ref().map(|it| it.series(measure)));
    }
    let Plan { messages_per_checkpoint, checkpoints, .. } = queues[0].plan;
    let points = queues.iter().flat_map(|queue| queue.rounds.iter().flatten());
    let mut notes = vec![format!(
        "{checkpoints} checkpoints, each after {} more 7 KB messages, with nothing swept. Rounds: {}.",
        figure(messages_per_checkpoint as f64),
        queues[0].rounds.len(),
    )];
    if let split @ 1.. = points.filter(|point| point.was_split).count() {
        notes.push(format!("Left out: {split} whose work another checkpoint had begun."));
    }
    let title = "Checkpoint of a stalled queue".into();
    let data = serde_json::to_value(&queues)?;
    Ok(Section { name: "checkpoint", title, notes, targets, data, table, chart })
}
