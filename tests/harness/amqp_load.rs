//! Runs a [`Load`] through `amqp-load.c` instead: a client that nobody on this project wrote.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Load, Process, Report, compile_with_proton};

pub struct AmqpLoad(PathBuf);

impl AmqpLoad {
    pub fn compile(source: &Path) -> Self {
        Self(compile_with_proton(source))
    }

    /// Panics unless every message is accepted.
    pub fn send(&self, load: &Load, numbers: Range<u64>) -> Report {
        self.run("send", load, numbers)
    }

    /// Panics unless exactly these come, intact and in order. Only it can check its own bodies.
    pub fn receive(&self, load: &Load, numbers: Range<u64>) -> Report {
        self.run("receive", load, numbers)
    }

    fn run(&self, mode: &str, load: &Load, numbers: Range<u64>) -> Report {
        let count = numbers.end - numbers.start;
        let mut command = Command::new(&self.0);
        command.args(["--mode", mode, "--host", "127.0.0.1"]);
        command.args([format!("--first={}", numbers.start), format!("--count={count}")]);
        command.arg(format!("--timeout={}", load.time_limit.as_secs()));
        command.args(load.options.iter().map(|(key, value)| format!("--{key}={value}")));
        let ended = Process::spawn(command).wait_at_most(load.time_limit + crate::load::GRACE);
        let line: serde_json::Value = serde_json::from_str(ended.assert_success()).unwrap();
        let scaled = |key: &str, unit_ns| (line[key].as_f64().unwrap_or(0.0) * unit_ns) as u64;
        Report {
            runs: Vec::from([numbers]),
            started: count,
            elapsed_ns: scaled("seconds", 1e9),
            median_ns: scaled("p50_us", 1e3),
            p99_ns: scaled("p99_us", 1e3),
            ..Report::default()
        }
    }
}
