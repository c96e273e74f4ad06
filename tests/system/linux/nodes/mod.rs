//! Nodes and the appliance's commands. Each node has a loopback address of its own.

mod clients;
mod group;
mod lone;
mod recovery;
mod released;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};
use std::{process, thread};

use highbar_tests::{Ended, Process, highbar, scratch_folder};
use serde_json::Value;
use tempfile::TempDir;

const SMALL: &str = "--set MQM=8M --set VOLUME=64M";
const SECRET: &str = "one-word-long-enough-not-to-be-stretched";
const PATIENCE: Duration = Duration::from_secs(120);

struct Node {
    supervisor: Option<Process>,
    folder: TempDir,
    host: String,
}

impl Node {
    fn unstarted() -> Self {
        static NODES: AtomicU8 = AtomicU8::new(1);
        let [_, _, high, low] = process::id().to_be_bytes();
        let host = format!("127.{}.{low}.{}", high | 1, NODES.fetch_add(1, Ordering::Relaxed));
        Self { supervisor: None, folder: scratch_folder(), host }
    }

    fn new() -> Self {
        let mut node = Self::unstarted();
        node.start();
        node
    }

    fn group() -> [Self; 2] {
        let [one, other] = [Self::new(), Self::new()];
        one.join(&other);
        [one, other]
    }

    fn join(&self, other: &Self) {
        self.ok(&format!("prepareha -s {SECRET} -a {} --listen {}", other.host, self.host));
        let links = format!("-a {} --listen {}", self.host, other.host);
        other.ok(&format!("crthagrp -s {SECRET} {links} --ha-mode pair"));
    }

    /// A group whose first node runs the HA queue manager QM, which has the queue Q.
    /// In manual mode, a busy machine cannot cause a takeover that the test does not expect.
    fn pair(mode: &str) -> [Self; 2] {
        let nodes = Self::group();
        nodes[0].ok(&format!("crtmqm -sx --ha-mode {mode} {SMALL} QM"));
        nodes[0].mqsc("DEFINE QLOCAL(Q)");
        nodes
    }

    fn command(&self, words: &str) -> process::Command {
        let mut command = highbar();
        command.args(words.split_whitespace()).env("HIGHBAR_NODE", self.folder.path());
        command
    }

    fn start(&mut self) {
        self.supervisor.insert(Process::spawn(self.command("node"))).wait_for("is ready");
    }

    /// Its queue managers die with it.
    fn kill(&mut self) {
        self.supervisor = None;
    }

    fn run(&self, words: &str, input: &str) -> Ended {
        Process::run(self.command(words), input)
    }

    #[track_caller]
    fn ok(&self, words: &str) -> String {
        self.run(words, "").assert_success().into()
    }

    #[track_caller]
    fn refuses(&self, words: &str, cause: &str) {
        self.run(words, "").assert_refusal(cause);
    }

    #[track_caller]
    fn mqsc(&self, script: &str) -> String {
        self.run("runmqsc QM", script).assert_success().into()
    }

    fn url(&self) -> String {
        format!("amqp://{}:5672", self.host)
    }

    #[track_caller]
    fn put(&self, lines: &str) {
        self.run(&format!("put Q --url {}", self.url()), lines).assert_success();
    }

    #[track_caller]
    fn browse(&self) -> String {
        self.ok(&format!("browse Q --url {}", self.url()))
    }

    fn report(&self) -> Value {
        serde_json::from_str(&self.ok("status QM --json")).unwrap()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Until the command's output, with single blanks, has each of the texts.
    #[track_caller]
    fn await_output(&self, words: &str, texts: &[&str]) {
        let began = Instant::now();
        loop {
            let output = self.run(words, "").output;
            let shown = output.split_whitespace().collect::<Vec<_>>().join(" ");
            if texts.iter().all(|text| shown.contains(text)) {
                return;
            }
            assert!(began.elapsed() < PATIENCE, "{words} never showed {texts:?}:\n{output}");
            thread::sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    fn await_status(&self, texts: &[&str]) {
        self.await_output("status QM", texts);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = std::fs::read_to_string(self.file("qmgrs/QM/console.log"));
            eprintln!("--- QM on {}\n{}", self.host, log.unwrap_or_default());
        }
    }
}
