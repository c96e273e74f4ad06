//! The two experiments that drain a swept backlog: without putters, and with them.

use anyhow::{Result, bail};
use highbar_bench::drain::{Drain, Plan, Times};
use highbar_bench::{Finding, Trial, Width};
use highbar_hal::{FRAME_BYTES, SWB_BYTES};
use highbar_kernel::ctka::Setting;
use serde::Serialize;

use super::chart::{Bar, Chart, GREEN, GREY};
use super::lab::{Lab, MIB};
use super::report::{Section, Target};
use super::table::{Table, figure};
use super::{BODY_BYTES, colour_of, less_or_more, reduction_percent};

const BACKLOG_MESSAGES: u64 = 325_000;
/// As MQM or as SWBs. The sweepers keep 60% to 80% of it in use: about 25,000 messages.
const MEMORY_MIB: u64 = 256;
const MEMORY_MIB_MIN: u64 = 4;
const ECBS: u64 = 8;
const GETTER_SLEEP_NS: u64 = 4_000_000;
const PUTTER_SLEEP_NS: u64 = 8_000_000;
const RESIDENT_RATIO_MAX: f64 = 1.5;
const OVER_IDEAL_PERCENT_MAX: f64 = 2.0;

#[derive(Serialize)]
struct Run {
    label: &'static str,
    #[serde(skip)]
    colour: &'static str,
    plan: Plan,
    drain: Drain,
    device_read_bytes: Option<u64>,
}

type Figure = (&'static str, fn(&Run) -> f64);

fn microseconds(ns: u64) -> f64 {
    ns as f64 / 1e3
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / MIB as f64
}

const MEAN_GET: Figure = ("Mean get, µs", |run| microseconds(run.drain.gets.mean_ns));
const DRAIN: Figure = ("Drain, s", Run::seconds);
const CPU: Figure = ("CPU per message got, µs", |run| {
    microseconds(run.drain.cpu_ns) / run.drain.gets.count as f64
});
const IDEAL: Figure = ("Ideal drain, s", Run::ideal_s);
const GETS: [Figure; 15] = [
    ("Swept at the start", |run| run.drain.swept_messages as f64),
    ("Got and checked", |run| run.drain.checked_messages as f64),
    MEAN_GET,
    ("Median get, µs", |run| microseconds(run.drain.gets.median_ns)),
    ("p99 get, µs", |run| microseconds(run.drain.gets.p99_ns)),
    ("Longest get, µs", |run| microseconds(run.drain.gets.max_ns)),
    ("Reactive unsweeps", |run| run.drain.reactive_unsweeps as f64),
    ("Those after the first second", |run| run.drain.reactive_unsweeps_after_first_second as f64),
    ("Waits for an unsweep", |run| run.drain.unsweep_waits as f64),
    ("Read from the volume, MiB", |run| mebibytes(run.drain.records_read * FRAME_BYTES as u64)),
    ("Read from the device, MiB", |run| run.device_read_bytes.map_or(f64::NAN, mebibytes)),
    CPU,
    ("A getter's mean sleep, µs", |run| microseconds(run.drain.getter_sleeps.mean_ns)),
    DRAIN,
    IDEAL,
];
const PUTS: [Figure; 4] = [
    ("Ideal if no put were held up, s", Run::ideal_by_sleeps_alone_s),
    ("Put during the drain", |run| run.drain.puts.count as f64),
    ("A putter's mean sleep, µs", |run| microseconds(run.drain.putter_sleeps.mean_ns)),
    ("A putter's mean other time, µs", |run| microseconds(run.drain.puts.mean_ns)),
];

/// Of ECBs that would do nothing but sleep.
fn calls_per_s(ecbs: u64, sleeps: &Times) -> f64 {
    if ecbs == 0 { 0.0 } else { ecbs as f64 * 1e9 / sleeps.mean_ns as f64 }
}

impl Run {
    fn measure(lab: &Lab, width: Width, putters: u64, is_resident: bool) -> Result<Self> {
        let plan = Plan {
            width,
            body_bytes: BODY_BYTES,
            backlog_messages: lab.scale.of(BACKLOG_MESSAGES, 1),
            getters: ECBS,
            getter_sleep_ns: GETTER_SLEEP_NS,
            putters,
            putter_sleep_ns: PUTTER_SLEEP_NS,
        };
        let memory_bytes = lab.scale.of(MEMORY_MIB, MEMORY_MIB_MIN) * MIB;
        // Enough that the backlog stays below MQMSWPL.
        let roomy_bytes = (plan.backlog_messages * BODY_BYTES * 4 / 3).next_multiple_of(MIB);
        let settings = [
            Setting::Mqm(memory_bytes + if is_resident { roomy_bytes } else { 0 }),
            Setting::Swb((memory_bytes / SWB_BYTES as u64) as u32),
        ];
        let label = if is_resident { "64-bit, resident" } else { width.name() };
        let colour = if is_resident { GREEN } else { colour_of(width) };
        let name = format!("{}: {label}", if putters == 0 { "unsweep" } else { "recovery" });
        let (finding, device_read_bytes) = lab.run(&name, &settings, Trial::Drain(plan))?;
        let Finding::Drain(drain) = finding else {
            bail!("{name}: the result is of another trial")
        };
        if is_resident && drain.swept_messages > 0 {
            bail!("{name}: {} messages were swept", drain.swept_messages)
        }
        Ok(Self { label, colour, plan, drain: *drain, device_read_bytes })
    }

    fn seconds(&self) -> f64 {
        self.drain.elapsed_ns as f64 / 1e9
    }

    /// Were gets to take no time. Not a number if the getters would never gain on the putters.
    fn ideal_against(&self, puts_per_s: f64) -> f64 {
        let gain_per_s = calls_per_s(self.plan.getters, &self.drain.getter_sleeps) - puts_per_s;
        if gain_per_s > 0.0 { self.plan.backlog_messages as f64 / gain_per_s } else { f64::NAN }
    }

    /// Against the puts that did arrive, so that holding putters up earns no credit.
    fn ideal_s(&self) -> f64 {
        self.ideal_against(self.drain.puts.count as f64 / self.seconds())
    }

    fn ideal_by_sleeps_alone_s(&self) -> f64 {
        self.ideal_against(calls_per_s(self.plan.putters, &self.drain.putter_sleeps))
    }

    fn bar(&self, (_, value): Figure) -> Bar {
        Bar { label: self.label.into(), value: value(self), colour: self.colour }
    }
}

fn section(name: &'static str, title: &str, runs: &[Run], figures: &[Figure]) -> Section {
    let mut table = Table::new([""].into_iter().chain(runs.iter().map(|run| run.label)));
    for (name, value) in figures {
        table.row(*name, runs.iter().map(|run| figure(value(run))));
    }
    let summed_up = |run: &Run| {
        let mut data = serde_json::json!(run);
        data["ideal_s"] = run.ideal_s().into();
        data["ideal_by_sleeps_alone_s"] = run.ideal_by_sleeps_alone_s().into();
        data
    };
    Section {
        name,
        title: format!("{title}: {} x 7 KB", figure(runs[0].plan.backlog_messages as f64)),
        notes: vec![String::from(
            "A get is the lease, any wait, the copy of the body and the removal, but not the \
             removal's flush.",
        )],
        targets: Vec::new(),
        data: runs.iter().map(summed_up).collect(),
        table,
        chart: Chart::default(),
    }
}

pub fn unsweep(lab: &Lab) -> Result<Section> {
    let runs = [
        Run::measure(lab, Width::Bits31, 0, false)?,
        Run::measure(lab, Width::Bits64, 0, false)?,
        Run::measure(lab, Width::Bits64, 0, true)?,
    ];
    let mut section = section("unsweep", "Draining a swept queue", &runs, &GETS);
    for figure in [MEAN_GET, DRAIN] {
        section.chart.bars(figure.0, &[runs.iter().map(|run| run.bar(figure)).collect()]);
    }
    let late = runs[1].drain.reactive_unsweeps_after_first_second;
    let [_, swept_us, resident_us] = runs.each_ref().map(MEAN_GET.1);
    let ratio = swept_us / resident_us;
    section.targets = vec![
        Target::new("No reactive unsweep after the first second", late.to_string(), late == 0),
        Target::new(
            "Mean get within 1.5 times a resident queue's",
            format!("{ratio:.2} times: {} µs against {}", figure(swept_us), figure(resident_us)),
            ratio <= RESIDENT_RATIO_MAX,
        ),
    ];
    Ok(section)
}

pub fn recovery(lab: &Lab) -> Result<Section> {
    let runs = [
        Run::measure(lab, Width::Bits31, ECBS, false)?,
        Run::measure(lab, Width::Bits64, ECBS, false)?,
    ];
    let title = "Draining a swept queue while puts go on";
    let mut section = section("recovery", title, &runs, &[&GETS[..], &PUTS].concat());
    let [old, new] = &runs;
    let ideal = Bar { label: "Ideal for 64-bit".into(), colour: GREY, ..new.bar(IDEAL) };
    section.chart.bars(CPU.0, &[vec![old.bar(CPU), new.bar(CPU)]]);
    section.chart.bars(DRAIN.0, &[vec![old.bar(DRAIN), new.bar(DRAIN), ideal]]);
    section.notes.push(String::from(
        "A putter sleeps while its put is flushed. The ideal has gets that take no time, the \
         measured sleeps, and the puts that did arrive.",
    ));
    for run in runs.iter().filter(|run| run.drain.putters_gave_up) {
        let label = run.label;
        section.notes.push(format!("The {label} getters did not gain, so the putters stopped."));
    }
    let change = |(_, value): Figure| less_or_more(reduction_percent(value(old), value(new)));
    let over_percent = -reduction_percent(new.ideal_s(), new.seconds());
    section.targets = vec![
        Target::new("Report CPU per message (IBM: 72% less)", change(CPU), None),
        Target::new("Report drain time (IBM: 44% less)", change(DRAIN), None),
        Target::new(
            "Drain within 2% of the ideal",
            less_or_more(-over_percent),
            over_percent <= OVER_IDEAL_PERCENT_MAX && !new.drain.putters_gave_up,
        ),
    ];
    Ok(section)
}
