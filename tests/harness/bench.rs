//! Runs `highbar bench` at a small size, and checks all in its report that is not a speed.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::{Process, highbar, scratch_folder};

const SCALE: &str = "0.004";
const BACKLOG_MESSAGES: u64 = 1300;
const RUN_TIME_MAX: Duration = Duration::from_secs(900);

/// Of one experiment's data.
type Check = fn(&[Value]);

/// The command, with `folder` as its current one.
pub fn bench(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = highbar();
    command.current_dir(folder).arg("bench").args(arguments);
    command
}

/// Returns the JSON report.
pub fn check_small_bench(arguments: &[&str]) -> Value {
    let folder = scratch_folder();
    let mut command = bench(folder.path(), arguments);
    command.args(["--scale", SCALE, "--data", "data", "--json", "all.json", "--svg", "charts"]);
    let ended = Process::spawn(command).wait_at_most(RUN_TIME_MAX);
    let shown = ended.assert_success();
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    let report: Value = serde_json::from_str(&read("all.json")).unwrap();
    assert_eq!(fs::read_dir(folder.path().join("data")).unwrap().count(), 0);
    assert!(number(&report["hardware"]["processors"]) > 0);

    let emulated = if report["emulated"] == true { "emulated, " } else { "" };
    let caveat = format!("{emulated}scaled to {SCALE} of full size");
    assert!(shown.contains(&format!("## Targets ({caveat}")), "{shown}");
    let checks: [(_, Check); 4] = [
        ("cpu", check_cpu),
        ("checkpoint", check_checkpoints),
        ("unsweep", check_unsweep),
        ("recovery", check_recovery),
    ];
    assert_eq!(list(&report["experiments"]).len(), checks.len());
    for (experiment, (name, check)) in list(&report["experiments"]).iter().zip(checks) {
        assert_eq!(experiment["name"], name);
        check(list(&experiment["data"]));
        assert!(list(&experiment["targets"]).len() >= 2);
        for target in list(&experiment["targets"]) {
            assert!(shown.contains(target["goal"].as_str().unwrap()), "{shown}");
        }
        let chart = read(&format!("charts/{name}.svg"));
        assert!(chart.contains(&caveat) && !chart.contains("NaN"), "{chart}");
    }
    report
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

fn check_cpu(sizes: &[Value]) {
    assert_eq!(sizes.len(), 5);
    for size in sizes {
        let widths: Vec<_> = list(&size["rounds"]).iter().map(|round| &round["width"]).collect();
        assert_eq!(widths, ["31-bit", "64-bit", "64-bit", "31-bit"]);
        let plan = |name| number(&size["plan"][name]);
        let messages = plan("burst_messages") * plan("bursts_per_round");
        for round in list(&size["rounds"]) {
            assert_eq!(round["messages"], messages);
            assert!(number(&round["cpu_ns"]) > 0 && number(&round["checkpoints"]) > 0);
            assert!(number(&round["records_written"]) * 4096 > messages * plan("body_bytes"));
        }
    }
}

fn check_checkpoints(queues: &[Value]) {
    let [full_replace, incremental] = queues else { panic!("{queues:?}") };
    let body_records = |messages: u64| messages * 7168 / 4096;
    for (queue, is_incremental) in [(full_replace, false), (incremental, true)] {
        let points = list(&queue["rounds"][0]);
        assert_eq!(points.len(), 10);
        for (point, depth) in points.iter().zip((50..).step_by(50)) {
            assert_eq!(point["depth"], depth);
            let records = number(&point["records_written"]);
            if is_incremental {
                assert!(records < 2 * body_records(50), "{point}");
            } else {
                assert!(records > body_records(depth) || point["was_split"] == true, "{point}");
            }
        }
    }
}

fn check_swept(run: &Value, label: &str) {
    let count = |name| number(&run["drain"][name]);
    assert_eq!(run["label"], label);
    assert!(count("swept_messages") > BACKLOG_MESSAGES / 2, "{run}");
    assert!(count("records_read") * 4096 >= count("swept_messages") * 7168, "{run}");
    assert_eq!(count("proactive_unsweeps") > 0, label == "64-bit", "{run}");
    assert_eq!(
        count("checked_messages"),
        BACKLOG_MESSAGES + number(&run["drain"]["puts"]["count"])
    );
}

fn check_unsweep(runs: &[Value]) {
    let [old, new, resident] = runs else { panic!("{runs:?}") };
    check_swept(old, "31-bit");
    check_swept(new, "64-bit");
    assert!(number(&old["drain"]["reactive_unsweeps"]) > 0);
    assert_eq!(resident["drain"]["swept_messages"], 0);
    assert_eq!(resident["drain"]["unsweep_waits"], 0);
    for run in runs {
        assert_eq!(run["drain"]["gets"]["count"], BACKLOG_MESSAGES);
    }
}

fn check_recovery(runs: &[Value]) {
    let [old, new] = runs else { panic!("{runs:?}") };
    for (run, label) in [(old, "31-bit"), (new, "64-bit")] {
        check_swept(run, label);
        assert!(number(&run["drain"]["puts"]["count"]) >= 8, "{run}");
        assert!(run["ideal_s"].is_f64(), "{run}");
    }
}
