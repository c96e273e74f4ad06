//! The machine that a run's figures belong to.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fmt, fs, thread};

use rustix::fs::{major, minor};
use serde::Serialize;

use crate::proc;

const UNKNOWN: &str = "unknown";

#[derive(Default, Serialize)]
pub struct Hardware {
    architecture: &'static str,
    processor: String,
    processors: usize,
    memory_bytes: u64,
    is_virtual: bool,
    kernel: String,
    file_system: String,
    device: String,
    /// Over the minute before the run. Much above 0, other work was moving the figures.
    load_average: Option<f64>,
}

impl Hardware {
    /// With the file system that holds `folder`.
    pub fn under(folder: &Path) -> Self {
        let cpu = |label| proc::field("/proc/cpuinfo", label);
        let (file_system, device) = mount_of(folder).unwrap_or((UNKNOWN.into(), UNKNOWN.into()));
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or(UNKNOWN.into());
        // Linux on Z gives a machine type and no name, and lists its hypervisors apart.
        let machine_type = || Some(format!("IBM Z {}", proc::field("/proc/sysinfo", "Type")?));
        Self {
            architecture: std::env::consts::ARCH,
            processor: cpu("model name").or_else(machine_type).unwrap_or(UNKNOWN.into()),
            processors: thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: proc::number("/proc/meminfo", "MemTotal").unwrap_or(0) << 10,
            is_virtual: cpu("flags").is_some_and(|flags| flags.contains("hypervisor"))
                || proc::field("/proc/sysinfo", "VM00 Name").is_some(),
            kernel: kernel.trim().into(),
            file_system,
            device,
            load_average: load.split(' ').next().and_then(|load| load.parse().ok()),
        }
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { architecture, processor, processors, kernel, file_system, device, .. } = self;
        let kind = if self.is_virtual { ", virtual" } else { "" };
        let gib = self.memory_bytes as f64 / f64::from(1 << 30);
        write!(f, "{processors} x {processor} ({architecture}{kind}), {gib:.0} GiB, ")?;
        write!(f, "Linux {kernel}, {file_system} on {device}")?;
        self.load_average.map_or(Ok(()), |load| write!(f, ", load {load:.1} at the start"))
    }
}

/// The type and source of the file system that holds `folder`.
fn mount_of(folder: &Path) -> Option<(String, String)> {
    let device = fs::metadata(folder).ok()?.dev();
    let device = format!("{}:{}", major(device), minor(device));
    let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
    let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&device))?;
    let mut words = mount.split_once(" - ")?.1.split(' ');
    Some((words.next()?.into(), words.next()?.into()))
}
