//! Gives each trial a blank volume, shows its progress, and cleans up whatever happens.

use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use highbar_bench::{Finding, Trial};
use highbar_kernel::ctka::{Setting, Size};
use highbar_kernel::ipl::write_ctka;
use highbar_linux::{Linux, Volume};
use tempfile::TempDir;

use super::progress::Progress;
use super::report::Report;
use super::{Scale, emulated, hosted};
use crate::interrupt::Interrupt;
use crate::proc;

pub const MIB: u64 = 1 << 20;

pub struct Lab {
    pub scale: Scale,
    /// The bare-metal image, if trials are to run under QEMU.
    image: Option<PathBuf>,
    pub folder: TempDir,
    interrupt: Interrupt,
}

/// With what the host's kernel read from the device for the trial, where that is known.
pub type Outcome = (Finding, Option<u64>);

impl Lab {
    /// From now on a signal ends the run with an error, so that it still cleans up.
    pub fn open(data: &Path, scale: Scale, image: Option<PathBuf>) -> Result<Self> {
        let interrupt = Interrupt::catch()?;
        let folder = fs::create_dir_all(data)
            .and_then(|()| TempDir::with_prefix_in("highbar-bench-", data))
            .with_context(|| format!("cannot make a folder in {data:?}"))?;
        Ok(Self { scale, image, folder, interrupt })
    }

    /// Says how the volume is reached.
    pub fn describe(&self, report: &mut Report) -> Result<()> {
        if self.image.is_some() {
            report.emulated = true;
            report.notes.push(String::from(
                "Emulated: the s390x image runs under QEMU, and the host's page cache may serve \
                 its reads. CPU is the time that it does not spend waiting.",
            ));
            return Ok(());
        }
        report.optimised = !cfg!(debug_assertions);
        let folder = TempDir::new_in(&self.folder)?;
        let direct_io = Volume::open_or_create(folder.path())?.bypasses_page_cache()?;
        report.direct_io = Some(direct_io);
        report.notes.push(String::from(if direct_io {
            "The volume is open with O_DIRECT, which bypasses this machine's page cache."
        } else {
            "This file system refuses O_DIRECT, so the page cache is evicted before each drain."
        }));
        Ok(())
    }

    pub fn run(&self, label: &str, settings: &[Setting], trial: Trial) -> Result<Outcome> {
        let folder = TempDir::new_in(&self.folder)?;
        // The default log, scaled, so that a small trial still takes it round.
        let settings = [settings, &[Setting::Log(Some(self.scale.of(512, 8) * MIB))]].concat();
        let progress = Progress::start(label, self.interrupt.clone());
        let outcome = format(folder.path(), &settings).and_then(|()| match &self.image {
            Some(image) => Ok((emulated::run(image, folder.path(), &trial, &progress)?, None)),
            None => hosted::run(folder.path(), trial, progress.clone()),
        });
        progress.bar.finish_and_clear();
        folder.close()?;
        outcome.with_context(|| label.to_owned())
    }
}

fn format(folder: &Path, settings: &[Setting]) -> Result<()> {
    let linux = Linux::new(&Volume::open_or_create(folder)?)?;
    let ctka = write_ctka(Rc::new(linux), settings).map_err(|cause| anyhow!("{cause}"))?;
    let free_bytes = proc::number("/proc/meminfo", "MemAvailable").map_or(u64::MAX, |kb| kb << 10);
    ensure!(
        ctka.mqm_bytes <= free_bytes,
        "MQM={} is more than the {} of memory that is free; use --scale",
        Size(ctka.mqm_bytes),
        Size::rounded_up(free_bytes),
    );
    Ok(())
}
