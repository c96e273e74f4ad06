//! The seven rows of the comparison: the figures of each, and its targets.

use clap::ValueEnum;
use highbar::bench::chart::{Bar, Chart, GREEN};
use highbar::bench::report::{Section, Target};
use highbar::bench::table::{Table, figure};
use serde_json::json;

use crate::brokers::{ALL, Role};
use crate::figures::*;
use crate::workloads::Sizes;

const NOT_FLUSHING: &str = "* It confirms a message before it is flushed.";

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Row {
    /// 1 KB persistent, 1,000 unsettled
    Pipelined,
    /// 1 KB persistent, one at a time
    Single,
    /// 325,000 x 7 KB with no consumer
    Fill,
    /// The drain of that backlog
    Drain,
    /// From kill -9 at 3,000,000 messages
    Restart,
    /// A second queue's latency during the fill
    SecondQueue,
    /// 1,000 queues and 1,000 connections
    ManyQueues,
}

struct Layout {
    name: &'static str,
    title: String,
    /// In both the table and the chart.
    charted: &'static [Figure],
    others: &'static [Figure],
}

impl Row {
    fn layout(self, sizes: Sizes) -> Layout {
        let count = |count: u64| figure(count as f64);
        let (name, title, charted, others): (_, _, &[Figure], &[Figure]) = match self {
            Self::Pipelined => (
                "pipelined",
                format!("{} x 1 KB persistent, 1,000 unsettled", count(sizes.pipelined)),
                &[PUT_RATE, PUT_CPU],
                &[PUT_MEDIAN, PUT_P99, GET_RATE, GET_CPU],
            ),
            Self::Single => (
                "single",
                format!("{} x 1 KB persistent, one at a time", count(sizes.single)),
                &[LATENCY],
                &[LATENCY_P99, NEW_LATENCY, FLUSH, ROUND_TRIP],
            ),
            Self::Fill => (
                "fill",
                format!("Fill of {} x 7 KB; Highbar has MQM=64M", count(sizes.backlog)),
                &[FILL_TIME, WRITTEN, RESIDENT],
                &[WRITE_RATE],
            ),
            Self::Drain => (
                "drain",
                format!("Drain of {} x 7 KB", count(sizes.backlog)),
                &[DRAIN_RATE],
                &[DRAIN_TIME, DRAIN_CPU],
            ),
            Self::Restart => (
                "restart",
                format!("Restart after kill -9 at {} x 256 B", count(sizes.deep)),
                &[DEEP_RESTART],
                &[SHALLOW_RESTART, CLIENT_TIME],
            ),
            Self::SecondQueue => (
                "second-queue",
                format!("A second queue during a fill of {} x 7 KB", count(sizes.backlog)),
                &[IDLE_P99, BUSY_P99],
                &[BUSY_MEDIAN, BUSY_SAMPLES],
            ),
            Self::ManyQueues => (
                "many-queues",
                format!("{} queues, each with its own connection", count(sizes.queues)),
                &[ONE_QUEUE_RATE, MANY_NARROW_RATE, MANY_WIDE_RATE],
                &[],
            ),
        };
        Layout { name, title, charted, others }
    }

    fn targets(self, figures: &Figures) -> Vec<Target> {
        use Bound::{AtLeast, AtMost};
        let ours = |name| figures.median(ALL[0].name, name);
        let to_disk = |name| ours(name) / figures.median(DISK, name);
        let rivals = |goal, name, bound| against_rivals(figures, goal, name, bound);
        let many = |goal, name| times(goal, ours(name) / ours(ONE_QUEUE_RATE), AtLeast(0.5));
        match self {
            Self::Pipelined => vec![
                rivals("4 times the better rival's rate", PUT_RATE, AtLeast(4.0)),
                rivals("A tenth of its CPU per message", PUT_CPU, AtMost(0.1)),
            ],
            Self::Single => {
                vec![times(
                    "Within 1.3 times a flush and a round trip",
                    to_disk(LATENCY),
                    AtMost(1.3),
                )]
            }
            Self::Fill => vec![
                times("80% of the disk's sequential rate", to_disk(WRITE_RATE), AtLeast(0.8)),
                times("At most 2.2 bytes written per body byte", ours(WRITTEN), AtMost(2.2)),
                times("Each body written once: at most 1.2", ours(WRITTEN), AtMost(1.2)),
            ],
            Self::Drain => {
                vec![rivals("3 times the better rival's rate", DRAIN_RATE, AtLeast(3.0))]
            }
            Self::Restart => vec![
                rivals("A fiftieth of the better rival's time", DEEP_RESTART, AtMost(0.02)),
                times(
                    "Within twice our time at a hundredth of the depth",
                    ours(DEEP_RESTART) / ours(SHALLOW_RESTART),
                    AtMost(2.0),
                ),
            ],
            Self::SecondQueue => {
                let (to_idle, to_disk) = (ours(BUSY_P99) / ours(IDLE_P99), to_disk(BUSY_P99));
                vec![Target::new(
                    "p99 within 3 times idle, or the disk's own",
                    format!("{} times idle, {} times the disk's", figure(to_idle), figure(to_disk)),
                    to_idle.is_finite().then_some(to_idle <= 3.0 || to_disk <= 1.0),
                )]
            }
            Self::ManyQueues => vec![
                many("Half the one-queue rate, 1 unsettled on each", MANY_NARROW_RATE),
                many("Half the one-queue rate, 100 unsettled on each", MANY_WIDE_RATE),
            ],
        }
    }

    pub fn section(self, sizes: Sizes, figures: &Figures, mut notes: Vec<String>) -> Section {
        let Layout { name, title, charted, others } = self.layout(sizes);
        let names = [charted, others].concat();
        let has = |column, name| !figures.values(column, name).is_empty();
        let columns =
            ALL.iter().map(|broker| (broker.name, broker.colour())).chain([(DISK, GREEN)]);
        let columns: Vec<_> =
            columns.filter(|(column, _)| names.iter().any(|name| has(column, name))).collect();

        let mut table = Table::new([""].into_iter().chain(columns.iter().map(|column| column.0)));
        let (mut chart, mut data) = (Chart::default(), json!({}));
        if matches!(self, Self::SecondQueue | Self::ManyQueues) {
            // Their panels are there to be compared with one another.
            let values = |name| columns.iter().map(move |(column, _)| figures.median(column, name));
            chart.bar_scale_min = charted.iter().copied().flat_map(values).fold(0.0, f64::max);
        }
        for name in names {
            table.row(name, columns.iter().map(|(column, _)| figure(figures.median(column, name))));
            let mut bars = Vec::new();
            for &(column, colour) in columns.iter().filter(|(column, _)| has(column, name)) {
                let value = figures.median(column, name);
                data[column][name] = json!({"median": value, "all": figures.values(column, name)});
                bars.push(Bar { label: column.into(), value, colour });
            }
            if charted.contains(&name) {
                chart.bars(name, &[bars]);
            }
        }
        if columns.iter().any(|(column, _)| column.ends_with('*')) {
            chart.footnote(NOT_FLUSHING);
            notes.insert(0, format!("\\{NOT_FLUSHING}"));
        }
        Section { name, title, notes, targets: self.targets(figures), data, table, chart }
    }
}

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

fn times(goal: &str, ratio: f64, bound: Bound) -> Target {
    let met = match bound {
        Bound::AtLeast(least) => ratio >= least,
        Bound::AtMost(most) => ratio <= most,
    };
    Target::new(goal, format!("{} times", figure(ratio)), ratio.is_finite().then_some(met))
}

/// One rival is enough to miss a target against, but it takes both to meet it.
fn against_rivals(figures: &Figures, goal: &str, name: Figure, bound: Bound) -> Target {
    let rivals = ALL.iter().filter(|broker| broker.role == Role::Rival);
    let (mut known, missing): (Vec<_>, Vec<_>) = rivals
        .map(|rival| (rival.name, figures.median(rival.name, name)))
        .partition(|(_, value)| value.is_finite());
    known.sort_by(|left, right| left.1.total_cmp(&right.1));
    let better = if let Bound::AtLeast(_) = bound { known.last() } else { known.first() };
    let Some((rival, theirs)) = better else {
        return Target::new(goal, "no rival was measured".into(), None);
    };
    let mut target = times(goal, figures.median(ALL[0].name, name) / theirs, bound);
    target.measured += &format!(" that of {rival}");
    for (rival, _) in missing {
        target.measured += &format!("; no figure for {rival}");
        target.met = target.met.filter(|met| !met);
    }
    target
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(rates_and_cpu: &[(usize, f64, f64)]) -> Vec<Option<bool>> {
        let mut figures = Figures::default();
        for &(broker, rate, cpu) in rates_and_cpu {
            figures.record(ALL[broker].name, PUT_RATE, rate);
            figures.record(ALL[broker].name, PUT_CPU, cpu);
        }
        Row::Pipelined.targets(&figures).iter().map(|target| target.met).collect()
    }

    #[test]
    fn each_target_is_set_against_the_better_of_the_two_that_flush() {
        let (ours, unflushed) = ((0, 400.0, 1.0), (4, 999.0, 0.1));
        assert_eq!(
            verdicts(&[ours, (1, 100.0, 20.0), (2, 50.0, 10.0), unflushed]),
            [Some(true); 2]
        );
        assert_eq!(verdicts(&[ours, (1, 101.0, 20.0), (2, 50.0, 9.0)]), [Some(false); 2]);
        assert_eq!(verdicts(&[ours, (1, 101.0, 20.0)]), [Some(false), None]);
        assert_eq!(verdicts(&[(1, 100.0, 20.0), (2, 50.0, 10.0)]), [None; 2]);
    }
}
