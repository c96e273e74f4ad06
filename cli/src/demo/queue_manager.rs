//! The demo's queue manager: a real `highbar run`, in a process that can be killed.

use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use highbar_client::Url;
use highbar_linux::{Child, own_command};

use crate::proc;

/// Console lines kept to explain a failure. A healthy run shows only a handful.
const LINES_KEPT_MAX: usize = 100;

pub struct QueueManager {
    pub url: Url,
    process: Child,
    console: Receiver<String>,
}

impl QueueManager {
    /// Returns once it is serving, with `queue` defined.
    pub fn start(folder: &Path, mqm: &str, queue: &str) -> Result<Self> {
        let script = folder.join("start.mqsc");
        fs::write(&script, format!("DEFINE QLOCAL({queue}) REPLACE\n"))?;
        let mut command = own_command()?;
        command.args(["run", "--listen", "127.0.0.1:0", "--set", &format!("MQM={mqm}")]);
        command.arg("--data").arg(folder).arg("--mqsc").arg(script);
        let (process, mut lines) =
            Child::with_console(command).context("cannot start a queue manager")?;
        let mut shown = String::new();
        let url = loop {
            let Some(line) = lines.next() else { bail!("the queue manager did not start:{shown}") };
            match line.split_once("READY ").and_then(|(_, rest)| rest.split_whitespace().next()) {
                Some(url) => break url.parse()?,
                None => shown.extend(["\n  ", &line]),
            }
        };
        let (sender, console) = mpsc::sync_channel(LINES_KEPT_MAX);
        thread::spawn(move || lines.for_each(|line| drop(sender.try_send(line))));
        Ok(Self { url, process, console })
    }

    /// Adds what the console has shown since READY.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let shown: String = self.console.try_iter().map(|line| format!("\n  {line}")).collect();
        anyhow::anyhow!("{error:#}{shown}")
    }

    /// From one of the process's files in /proc.
    pub fn counter(&self, file: &str, label: &str) -> Result<u64> {
        let path = format!("/proc/{}/{file}", self.process.id());
        proc::number(&path, label).with_context(|| format!("cannot read {label} in {path}"))
    }
}
