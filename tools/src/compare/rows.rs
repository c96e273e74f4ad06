//! The rows of the comparison, and the table and chart of each.

use clap::ValueEnum;
use highbar::bench::chart::{Bar, Chart, GREEN};
use highbar::bench::report::Section;
use highbar::bench::table::{Table, figure};
use serde_json::json;

use crate::brokers::ALL;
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
    /// Gets by correlation ID among 10,000,000 messages
    ById,
    /// 10,000,000 delayed messages
    Delays,
    /// 1,000,000 message groups
    Groups,
    /// 100,000 queues, each with ten priorities in use
    IdleQueues,
    /// The space of 2,000,000 x 1 KB, once 199 of every 200 have been taken
    Survivors,
}

struct Layout {
    name: &'static str,
    title: String,
    /// In both the table and the chart.
    charted: &'static [Figure],
    others: &'static [Figure],
}

impl Row {
    /// It is also measured at a tenth of its size.
    pub fn is_deep(self) -> bool {
        matches!(
            self,
            Self::ById | Self::Delays | Self::Groups | Self::IdleQueues | Self::Survivors
        )
    }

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
            Self::ById => (
                "by-id",
                format!("Get by correlation ID among {} x 256 B", count(sizes.searched)),
                &[BURIED_CPU, BURIED_READ],
                &[REPLY_CPU, REPLY_READ],
            ),
            Self::Delays => (
                "delays",
                format!("{} x 256 B, all delayed", count(sizes.delayed)),
                &ANY_TIME,
                &[
                    ONE_TIME[0],
                    ONE_TIME[1],
                    ONE_TIME[2],
                    ONE_TIME[3],
                    PLAIN_PUT_RATE,
                    PLAIN_GET_RATE,
                ],
            ),
            Self::Groups => (
                "groups",
                format!("{} groups of 3 x 256 B, and 4 consumers", count(sizes.groups)),
                &GROUPED,
                &[PLAIN_PUT_RATE, PLAIN_GET_RATE],
            ),
            Self::IdleQueues => (
                "idle-queues",
                format!("{} queues, each with ten priorities in use", count(sizes.idle_queues)),
                &[RESIDENT, IDLE_RESTART],
                &[DEFINE_TIME, PUT_RATE, DISPLAY_TIME, SCRAPE_TIME],
            ),
            Self::Survivors => (
                "survivors",
                format!("199 of every 200 are taken from {} x 1 KB", count(sizes.thinned)),
                &[SPACE_FULL, SPACE_LEFT],
                &[SPACE_TIME],
            ),
        };
        Layout { name, title, charted, others }
    }

    pub fn section(self, sizes: Sizes, figures: &Figures, mut notes: Vec<String>) -> Section {
        let Layout { name, title, charted, others } = self.layout(sizes);
        let names = [charted, others].concat();
        let has = |column: &str, name| !figures.values(column, name).is_empty();
        let tenths = ALL.each_ref().map(|broker| at_a_tenth(broker.name));
        let columns = ALL.iter().zip(&tenths).flat_map(|(broker, tenth)| {
            [tenth.as_str(), broker.name].map(|column| (column, broker.colour()))
        });
        let columns = columns.chain([(DISK, GREEN)]);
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
        Section { name, title, notes, targets: self.targets(sizes, figures), data, table, chart }
    }
}
