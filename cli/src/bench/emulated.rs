//! Runs a trial on the bare-metal image: a child `highbar ipl`, whose console carries the result.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use highbar_bench::console::Line;
use highbar_bench::{Finding, Trial};
use highbar_linux::{Child, own_command};

use super::progress::Progress;

pub const IMAGE_NAME: &str = "highbar-s390x-bench";
/// How soon an interrupt is noticed while the guest is silent.
const SILENCE: Duration = Duration::from_millis(250);
/// Console lines kept to explain a failure; enough for a dump.
const LINES_KEPT_MAX: usize = 200;

pub fn run(image: &Path, data: &Path, trial: &Trial, progress: &Progress) -> Result<Finding> {
    let commands = data.join("trial.json");
    fs::write(&commands, serde_json::to_vec(trial)?)?;
    let mut command = own_command()?;
    command.args(["ipl", "--on", "qemu", "--listen", "127.0.0.1:0", "--image"]).arg(image);
    command.arg("--data").arg(data).arg("--mqsc").arg(commands);
    let (mut child, mut read) =
        Child::with_console(command).context("cannot start the emulator")?;

    let (sender, lines) = mpsc::channel();
    thread::spawn(move || read.try_for_each(|line| sender.send(line)));
    let (mut json, mut others) = (String::new(), Vec::new());
    loop {
        progress.interrupt.check()?;
        match lines.recv_timeout(SILENCE) {
            Ok(line) => match Line::parse(&line) {
                Line::Progress { done, total } => progress.show(done, total)?,
                Line::PieceOfFinding(piece) => json += piece,
                Line::Other if others.len() < LINES_KEPT_MAX => others.push(line),
                Line::Other => {}
            },
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let console = others.join("\n  ");
    ensure!(child.wait()?.success(), "the guest failed:\n  {console}");
    serde_json::from_str(&json).with_context(|| format!("{image:?} gave no result:\n  {console}"))
}
