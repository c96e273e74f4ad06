//! What a process has cost so far, by the kernel's account.

use std::fs;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time of all threads, in steps of one clock tick.
    pub processor: Duration,
    pub resident_bytes: u64,
    pub resident_peak_bytes: u64,
    /// Bytes passed to or from `read` and `write` calls, whether or not a cache served them.
    pub read_bytes: u64,
    pub written_bytes: u64,
    /// Bytes sent to a disk, or left in the page cache for one.
    pub device_written_bytes: u64,
}

impl Usage {
    pub fn of(process_id: u32) -> Self {
        let read = |name| fs::read_to_string(format!("/proc/{process_id}/{name}")).unwrap();
        let (stat, status, io) = (read("stat"), read("status"), read("io"));
        // The name may hold anything. `utime` and `stime` are the 12th and 13th fields after it.
        let times = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        let ticks: u32 = times.map(|time| time.parse::<u32>().unwrap()).sum();
        let tick = Duration::from_secs(1) / rustix::param::clock_ticks_per_second() as u32;
        Self {
            processor: tick * ticks,
            resident_bytes: field(&status, "VmRSS:") * 1024,
            resident_peak_bytes: field(&status, "VmHWM:") * 1024,
            read_bytes: field(&io, "rchar:"),
            written_bytes: field(&io, "wchar:"),
            device_written_bytes: field(&io, "write_bytes:"),
        }
    }
}

fn field(text: &str, label: &str) -> u64 {
    let rest = text.lines().find_map(|line| line.strip_prefix(label));
    let number = rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no {label} in /proc: the process has ended"))
}
