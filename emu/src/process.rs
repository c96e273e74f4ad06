//! An emulator's process: how it starts, how it is told to stop, and what its end means.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::RawFd;
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::{anyhow, bail};
use highbar_linux::Child;
use highbar_s390x::{facilities, wait_code};
use rustix::fs::{MemfdFlags, memfd_create};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::disk;

/// With less than this free, a failure is likely to have come from a full file system.
const NEARLY_FULL_BYTES: u64 = 4 << 20;

pub struct Emulator {
    program: String,
    pub child: Child,
}

impl Emulator {
    /// `package` is what Debian calls the program.
    pub fn spawn(command: Command, inherited: Vec<RawFd>, package: &str) -> anyhow::Result<Self> {
        let program = command.get_program().display().to_string();
        match Child::spawn(command, inherited) {
            Ok(child) => Ok(Self { program, child }),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                bail!("{program} is not on PATH; run emu/ipl, or install Debian's {package}")
            }
            Err(cause) => Err(anyhow!("cannot start {program}: {cause}")),
        }
    }

    /// What it means that the guest stopped with this wait code, or with none. If the guest has
    /// failed, it has said why on the console.
    pub fn conclude(mut self, code: Option<u64>, volume: &File) -> anyhow::Result<ExitCode> {
        let status = self.child.end()?;
        match code {
            Some(wait_code::STOPPED) => Ok(ExitCode::SUCCESS),
            Some(_) if disk::free_bytes(volume)? < NEARLY_FULL_BYTES => {
                bail!("the file system that holds the volume is full; make room and IPL again")
            }
            Some(wait_code::FAILED | wait_code::CRASHED) => Ok(ExitCode::FAILURE),
            Some(code) => match facilities::missing(code) {
                Some(name) => bail!("the guest's CPU lacks the {name} facility"),
                None => bail!("the machine stopped at address {code:#x}"),
            },
            None => bail!("{} ended while the queue manager was running ({status})", self.program),
        }
    }
}

enum News {
    Signal(i32),
    Ended(anyhow::Result<Option<u64>>),
}

/// Waits for the end of a run. From its creation on, SIGTERM and SIGINT ask the guest to stop.
pub struct Supervisor {
    reporter: Sender<News>,
    news: Receiver<News>,
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        let (reporter, news) = mpsc::channel();
        let (mut signals, sender) = (Signals::new([SIGTERM, SIGINT])?, reporter.clone());
        crate::spawn("signals", move || {
            let _ = signals.forever().try_for_each(|signal| sender.send(News::Signal(signal)));
        })?;
        Ok(Self { reporter, news })
    }

    /// Returns what `watch` does, on a thread of its own: the guest's wait code, `None` if the
    /// emulator ended under it, or why else it does not run. `quiesce` sends the guest the service
    /// processor's signal.
    pub fn run(
        self,
        watch: impl FnOnce() -> anyhow::Result<Option<u64>> + Send + 'static,
        quiesce: impl Fn(),
    ) -> anyhow::Result<Option<u64>> {
        let reporter = self.reporter;
        crate::spawn("watch", move || _ = reporter.send(News::Ended(watch())))?;
        let mut interrupted = false;
        loop {
            match self.news.recv()? {
                News::Signal(SIGINT) if interrupted => {
                    bail!("interrupted twice; the next IPL will recover from the log")
                }
                News::Signal(signal) => {
                    interrupted |= signal == SIGINT;
                    quiesce();
                }
                News::Ended(code) => return code,
            }
        }
    }
}

/// A file that an emulator can inherit, so that no path needs quoting and nothing needs removing.
pub fn memory_file(name: &str, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    Ok(file)
}
