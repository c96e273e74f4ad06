//! Runs a trial in this process, on the Linux machine.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use highbar_bench::{Failure, Finding, Observer, Trial};
use highbar_linux::{Linux, Volume};
use rustix::fs::{Advice, fadvise};
use rustix::time::{ClockId, clock_gettime};

use super::progress::Progress;
use crate::proc;

struct Process {
    volume: Volume,
    progress: Progress,
}

impl Observer for Process {
    /// User and system time of every thread, so the disk's workers count.
    fn cpu_ns(&self) -> u64 {
        let spent = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime));
        spent.expect("it is not negative").as_nanos() as u64
    }

    fn progress(&self, done: u64, total: u64) -> Result<(), Failure> {
        Ok(self.progress.show(done, total)?)
    }

    fn evict_volume(&self) {
        // Whether the reads then reach the device is measured, not assumed.
        let _ = fadvise(self.volume.file(), 0, None, Advice::DontNeed);
    }
}

/// With how many bytes the host's kernel read from the device, where that is known.
pub fn run(data: &Path, trial: Trial, progress: Progress) -> Result<(Finding, Option<u64>)> {
    let volume = Volume::open_or_create(data)?;
    let linux = Rc::new(Linux::new(&volume).context("cannot start the volume's I/O")?);
    let device_read_bytes = || proc::number("/proc/self/io", "read_bytes");
    let before = device_read_bytes();
    let finding = highbar_bench::run(linux, Rc::new(Process { volume, progress }), trial);
    let finding = finding.map_err(|Failure(cause)| anyhow!(cause))?;
    Ok((finding, device_read_bytes().zip(before).map(|(after, before)| after - before)))
}
