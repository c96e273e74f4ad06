//! What is measured, and the values so far.

use std::collections::BTreeMap;

use highbar::bench::median;
use highbar::bench::table::figure;

/// Its name, with its unit, as a table shows it.
pub type Figure = &'static str;

pub const PUT_RATE: Figure = "Put: messages a second";
pub const PUT_CPU: Figure = "Put: broker CPU µs per message";
pub const PUT_MEDIAN: Figure = "Put: median latency, µs";
pub const PUT_P99: Figure = "Put: p99 latency, µs";
pub const GET_RATE: Figure = "Get: messages a second";
pub const GET_CPU: Figure = "Get: broker CPU µs per message";

pub const LATENCY: Figure = "Median latency, µs";
pub const LATENCY_P99: Figure = "p99 latency, µs";
pub const NEW_LATENCY: Figure = "Median latency while the store is new, µs";
pub const FLUSH: Figure = "Flushed 4 KB overwrite, median µs";
pub const ROUND_TRIP: Figure = "Loopback round trip, median µs";

pub const FILL_TIME: Figure = "Fill, s";
pub const WRITE_RATE: Figure = "All bytes written, MB/s";
pub const WRITTEN: Figure = "Bytes written per body byte";
pub const RESIDENT: Figure = "Peak resident MiB";

pub const DRAIN_TIME: Figure = "Drain, s";
pub const DRAIN_RATE: Figure = "Bodies delivered, or bytes read, MB/s";
pub const DRAIN_CPU: Figure = "Broker CPU µs per message";

pub const DEEP_RESTART: Figure = "From exec to the first message, ms";
pub const SHALLOW_RESTART: Figure = "The same at a hundredth of the depth, ms";
pub const CLIENT_TIME: Figure = "The client's own part of each, ms";

pub const IDLE_P99: Figure = "p99 latency when idle, µs";
pub const BUSY_P99: Figure = "p99 latency during the fill, µs";
pub const BUSY_MEDIAN: Figure = "Median latency during the fill, µs";
pub const BUSY_SAMPLES: Figure = "Samples during the fill";

pub const ONE_QUEUE_RATE: Figure = "One queue, 1,000 unsettled: messages a second";
pub const MANY_NARROW_RATE: Figure = "All queues, 1 unsettled on each: messages a second";
pub const MANY_WIDE_RATE: Figure = "All queues, 100 unsettled on each: messages a second";

pub const BURIED_CPU: Figure = "A message in the backlog: broker CPU µs";
pub const BURIED_READ: Figure = "A message in the backlog: KB read";
pub const REPLY_CPU: Figure = "A new reply, with its put: broker CPU µs";
pub const REPLY_READ: Figure = "A new reply: KB read";

pub const PLAIN_PUT_RATE: Figure = "Plain: puts a second";
pub const PLAIN_GET_RATE: Figure = "Plain: gets a second";

/// The rates of the fill and the drain, the peak of memory, and the restart between the two.
pub type Backlog = [Figure; 4];
pub const ONE_TIME: Backlog = [
    "One due time: puts a second",
    "One due time: gets a second",
    "One due time: peak resident MiB",
    "One due time: restart, ms",
];
pub const ANY_TIME: Backlog = [
    "Random times: puts a second",
    "Random times: gets a second",
    "Random times: peak resident MiB",
    "Random times: restart, ms",
];
pub const GROUPED: Backlog = [
    "Groups: puts a second",
    "Groups: gets a second",
    "Groups: peak resident MiB",
    "Groups: restart, ms",
];

pub const DEFINE_TIME: Figure = "Defining them, s";
pub const DISPLAY_TIME: Figure = "DISPLAY QLOCAL(*): µs per queue";
pub const SCRAPE_TIME: Figure = "/metrics: µs per queue";
pub const IDLE_RESTART: Figure = "From exec to a confirmed put, ms";

pub const SPACE_FULL: Figure = "The backlog's space, MiB";
pub const SPACE_LEFT: Figure = "Not yet back with the file system, MiB";
pub const SPACE_TIME: Figure = "After, s";

/// The column for what the disk and the loopback interface do with no broker.
pub const DISK: &str = "The disk alone";

/// The column for a broker's turn at a tenth of the size.
pub fn at_a_tenth(broker: &str) -> String {
    format!("{broker}, a tenth")
}

/// By column, then figure; a value for each round or kill.
#[derive(Default)]
pub struct Figures(BTreeMap<(String, Figure), Vec<f64>>);

impl Figures {
    pub fn record(&mut self, column: &str, name: Figure, value: f64) {
        eprintln!("  {column}: {name}: {}", figure(value));
        self.0.entry((column.into(), name)).or_default().push(value);
    }

    /// For a peak that a later process may have passed.
    pub fn raise(&mut self, column: &str, name: Figure, value: f64) {
        let recorded = self.0.get_mut(&(column.into(), name)).and_then(Vec::pop);
        self.record(column, name, recorded.map_or(value, |recorded| recorded.max(value)));
    }

    pub fn values(&self, column: &str, name: Figure) -> &[f64] {
        self.0.get(&(column.into(), name)).map_or(&[], Vec::as_slice)
    }

    /// Not a number if it was never measured.
    pub fn median(&self, column: &str, name: Figure) -> f64 {
        median(self.values(column, name).iter().copied())
    }
}
