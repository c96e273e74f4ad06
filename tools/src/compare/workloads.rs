//! What each broker is put through. A workload starts its broker afresh, and panics if it fails.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use highbar::bench::Scale;
use highbar_tests::{MIB, Report, Usage};

use crate::brokers::{Broker, Instance, Role, await_port};
use crate::client::{Client, Flow, checked};
use crate::figures::*;
use crate::limits::{self, FlushProbe};

pub const PIPELINED: Flow<'_> = Flow { queue: "Q0", body_bytes: 1024, window: 1000 };
const SINGLE: Flow<'_> = Flow { window: 1, ..PIPELINED };
const BACKLOG: Flow<'_> = Flow { body_bytes: 7168, ..PIPELINED };
pub const DEEP: Flow<'_> = Flow { body_bytes: 256, ..PIPELINED };
const SECOND: Flow<'_> = Flow { queue: "Q1", ..SINGLE };
pub const BACKLOG_MQM: &str = "64M";
const OUR_KILLS: usize = 5;
/// Between one confirmation and the second queue's next message, and likewise for the disk probe.
const PAUSE_US: u64 = 1000;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Longer than Highbar's checkpoint interval: work that is put off is part of what messages cost.
const SETTLING_S: usize = 6;
const SETTLING_S_MAX: usize = 60;
const SETTLED_BYTES_PER_S: u64 = MIB;

#[derive(Clone, Copy)]
pub struct Sizes {
    /// Lets a virtual machine compile, and a broker make its files, before the clock starts.
    warm_up: u64,
    pub pipelined: u64,
    pub single: u64,
    pub backlog: u64,
    pub deep: u64,
    pub queues: u64,
    pub searched: u64,
    pub delayed: u64,
    pub groups: u64,
    pub idle_queues: u64,
    pub thinned: u64,
}

impl Sizes {
    pub fn at(scale: Scale) -> Self {
        Self {
            warm_up: scale.of(50_000, 100),
            pipelined: scale.of(500_000, 1),
            single: scale.of(5000, 100),
            backlog: scale.of(325_000, 1),
            deep: scale.of(3_000_000, 1),
            queues: scale.of(1000, 10),
            searched: scale.of(10_000_000, 1),
            delayed: scale.of(10_000_000, 1),
            groups: scale.of(1_000_000, 1),
            idle_queues: scale.of(100_000, 1),
            thinned: scale.of(2_000_000, 1),
        }
    }

    pub fn deep_tenth(self) -> Self {
        Self {
            searched: self.searched / 10,
            delayed: self.delayed / 10,
            groups: self.groups / 10,
            idle_queues: self.idle_queues / 10,
            thinned: self.thinned / 10,
            ..self
        }
    }
}

/// One broker's turn at one workload.
pub struct Turn<'a> {
    pub broker: &'static Broker,
    pub column: String,
    pub client: Client<'a>,
    pub sizes: Sizes,
    pub evicts: bool,
    pub figures: &'a mut Figures,
}

pub fn seconds(report: &Report) -> f64 {
    report.elapsed_ns as f64 / 1e9
}

pub fn rate(report: &Report) -> f64 {
    report.count() as f64 / seconds(report)
}

fn microseconds(ns: u64) -> f64 {
    ns as f64 / 1e3
}

pub fn cpu_us_each(before: Usage, after: Usage, messages: u64) -> f64 {
    (after.processor - before.processor).as_secs_f64() * 1e6 / messages as f64
}

fn settled(broker: &Instance) -> Usage {
    let mut usage = broker.usage();
    for second in 1..=SETTLING_S_MAX {
        thread::sleep(Duration::from_secs(1));
        let before = std::mem::replace(&mut usage, broker.usage()).device_written_bytes;
        if second >= SETTLING_S && usage.device_written_bytes - before < SETTLED_BYTES_PER_S {
            break;
        }
    }
    usage
}

impl Turn<'_> {
    fn is_ours(&self) -> bool {
        self.broker.role == Role::Ours
    }

    pub fn record(&mut self, figure: Figure, value: f64) {
        self.figures.record(&self.column, figure, value);
    }

    pub fn start(&self, queues: u64, mqm: Option<&str>) -> Instance {
        self.broker.start(&Vec::from_iter((0..queues).map(|index| format!("Q{index}"))), mqm)
    }

    pub fn start_warm(&self, queues: u64, mqm: Option<&str>) -> Instance {
        let broker = self.start(queues, mqm);
        drop(self.put_and_get(&broker, PIPELINED, self.sizes.warm_up));
        broker
    }

    /// Returns the report of the puts.
    fn put_and_get(&self, broker: &Instance, flow: Flow<'_>, messages: u64) -> Report {
        let puts = self.client.put(broker, flow, 0..messages);
        drop(self.client.get(broker, Flow { window: PIPELINED.window, ..flow }, 0..messages));
        puts
    }

    /// For the workloads that need what only tests/harness/load.c can do.
    pub fn use_own_client(&mut self) {
        self.client.amqp_load = None;
    }

    /// One at a time comes both before and after the pipelined messages: a file system charges
    /// for the first write to each block.
    pub fn small_messages(&mut self) {
        let (broker, messages) = (self.start_warm(1, None), self.sizes.pipelined);
        let first = self.put_and_get(&broker, SINGLE, self.sizes.single / 5);
        self.record(NEW_LATENCY, microseconds(first.median_ns));

        let before = broker.usage();
        let (puts, filled) = (self.client.put(&broker, PIPELINED, 0..messages), settled(&broker));
        self.record(PUT_RATE, rate(&puts));
        self.record(PUT_CPU, cpu_us_each(before, filled, messages));
        self.record(PUT_MEDIAN, microseconds(puts.median_ns));
        self.record(PUT_P99, microseconds(puts.p99_ns));
        let gets = self.client.get(&broker, PIPELINED, 0..messages);
        self.record(GET_RATE, rate(&gets));
        self.record(GET_CPU, cpu_us_each(filled, broker.usage(), messages));

        let single = self.put_and_get(&broker, SINGLE, self.sizes.single);
        self.record(LATENCY, microseconds(single.median_ns));
        self.record(LATENCY_P99, microseconds(single.p99_ns));
        if self.is_ours() {
            let mut probe = FlushProbe::new(broker.folder());
            let flush_ns = probe.time(Duration::ZERO, |done| done < self.sizes.single).median_ns;
            let trip_ns = limits::round_trips().median_ns;
            for (name, ns) in
                [(FLUSH, flush_ns), (ROUND_TRIP, trip_ns), (LATENCY, flush_ns + trip_ns)]
            {
                self.figures.record(DISK, name, microseconds(ns));
            }
        }
    }

    pub fn backlog(&mut self) {
        let (broker, messages) = (self.start_warm(1, Some(BACKLOG_MQM)), self.sizes.backlog);
        let body_bytes = (messages * BACKLOG.body_bytes) as f64;
        let before = broker.usage();
        let written =
            |usage: Usage| (usage.device_written_bytes - before.device_written_bytes) as f64;
        let (puts, filled) = (self.client.put(&broker, BACKLOG, 0..messages), broker.usage());
        self.record(FILL_TIME, seconds(&puts));
        self.record(WRITE_RATE, written(filled) / 1e6 / seconds(&puts));
        let filled = settled(&broker);
        self.record(WRITTEN, written(filled) / body_bytes);
        self.record(RESIDENT, filled.resident_peak_bytes as f64 / MIB as f64);

        if self.evicts {
            limits::evict(broker.folder());
        }
        let gets = self.client.get(&broker, BACKLOG, 0..messages);
        self.record(DRAIN_TIME, seconds(&gets));
        self.record(DRAIN_RATE, body_bytes / 1e6 / seconds(&gets));
        self.record(DRAIN_CPU, cpu_us_each(filled, broker.usage(), messages));
        if self.is_ours() {
            // While the volume is still there, or the probe would be given its blocks.
            let [write, read] = limits::sequential_rates(broker.folder(), body_bytes as u64);
            self.figures.record(DISK, WRITE_RATE, write / 1e6);
            self.figures.record(DISK, DRAIN_RATE, read / 1e6);
        }
    }

    /// Each kill has a new store, so each finds as much unfinished as a fill leaves.
    pub fn restarts(&mut self) {
        self.use_own_client();
        if !self.is_ours() {
            return self.restart(DEEP_RESTART, self.sizes.deep);
        }
        for _ in 0..OUR_KILLS {
            self.restart(DEEP_RESTART, self.sizes.deep);
            self.restart(SHALLOW_RESTART, self.sizes.deep / 100);
        }
    }

    /// A broker that has just been started may listen before its queues are back.
    pub fn first_success(
        &self,
        broker: &Instance,
        try_one: impl Fn(&Instance) -> Report,
    ) -> Report {
        let deadline = Instant::now() + self.client.time_limit;
        await_port(broker.port, deadline);
        loop {
            let report = try_one(broker);
            if report.count() + report.corrupt > 0 || Instant::now() > deadline {
                return checked(report, 0..1);
            }
            thread::sleep(RETRY_PAUSE);
        }
    }

    fn restart(&mut self, figure: Figure, messages: u64) {
        let mut broker = self.start(1, None);
        drop(self.client.put(&broker, DEEP, 0..messages));
        broker.kill();
        let started = broker.restart();
        drop(self.first_success(&broker, |broker| self.client.try_get(broker, DEEP, 0..1)));
        let restarted = Instant::now();
        self.record(figure, (restarted - started).as_secs_f64() * 1e3);
        if self.is_ours() {
            drop(self.client.get(&broker, DEEP, 1..2));
            self.record(CLIENT_TIME, restarted.elapsed().as_secs_f64() * 1e3);
        }
    }

    /// A fill of its own, so that neither the second queue nor the probe slows the one that is timed.
    pub fn second_queue(&mut self) {
        self.use_own_client();
        let mut broker = self.start_warm(2, Some(BACKLOG_MQM));
        let (second, samples) =
            (self.client.load(&broker, SECOND).pause_us(PAUSE_US), self.sizes.single / 2);
        let idle = checked(second.send(0..samples), 0..samples);
        self.record(IDLE_P99, microseconds(idle.p99_ns));

        let pause = Duration::from_micros(PAUSE_US);
        let mut probe = self.is_ours().then(|| FlushProbe::new(broker.folder()));
        if let Some(idle) = probe.as_mut().map(|it| it.time(pause, |done| done < samples)) {
            self.figures.record(DISK, IDLE_P99, microseconds(idle.p99_ns));
        }
        let (is_filling, backlog) = (&AtomicBool::new(true), 0..self.sizes.backlog);
        let fill = self.client.load(&broker, BACKLOG).start_sending(backlog.clone());
        let second = second.start_sending(samples..i64::MAX as u64);
        let deadline = Instant::now() + self.client.time_limit;
        let goes_on = |_| is_filling.load(Ordering::Relaxed) && Instant::now() < deadline;
        let (fill, flushes) = thread::scope(|scope| {
            let flushes = scope.spawn(|| probe.map(|mut probe| probe.time(pause, goes_on)));
            let fill = fill.finish();
            is_filling.store(false, Ordering::Relaxed);
            // That ends the second queue's client, which then reports.
            broker.kill();
            (fill, flushes.join().unwrap())
        });
        let (_, busy) = (checked(fill, backlog), second.finish());
        assert!(busy.refused == 0 && busy.count() > 0, "the second queue failed: {}", busy.error);
        let own = (self.broker.name, busy.count(), busy.median_ns, busy.p99_ns);
        let disk = flushes.map(|it| (DISK, it.count, it.median_ns, it.p99_ns));
        for (column, samples, median_ns, p99_ns) in [own].into_iter().chain(disk) {
            self.figures.record(column, BUSY_P99, microseconds(p99_ns));
            self.figures.record(column, BUSY_MEDIAN, microseconds(median_ns));
            self.figures.record(column, BUSY_SAMPLES, samples as f64);
        }
    }

    pub fn many_queues(&mut self) {
        self.use_own_client();
        let (queues, messages) = (self.sizes.queues, self.sizes.pipelined);
        let broker = self.start(queues, None);
        // A whole run, or only the first of the three would find the store new.
        drop(self.put_and_get(&broker, PIPELINED, messages));
        let one = self.put_and_get(&broker, PIPELINED, messages);
        self.record(ONE_QUEUE_RATE, rate(&one));
        for (figure, window) in [(MANY_NARROW_RATE, 1), (MANY_WIDE_RATE, 100)] {
            let flow = Flow { queue: "Q", window, ..PIPELINED };
            let load = self.client.load(&broker, flow).connections(queues);
            let puts = checked(load.send(0..messages), 0..messages);
            drop(checked(load.window(100).receive(messages), 0..messages));
            self.record(figure, rate(&puts));
        }
    }
}
