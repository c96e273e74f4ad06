//! Keypoint A's controls on the log, on paging and on disk use.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;

use highbar_hal::{MILLISECOND_NS, SECOND_NS};
use highbar_runtime::ecb::{Duration, nanos};
use zerocopy::FromZeros;

use super::{M, MQM_BYTES, NONE, RECORD, Size, padded, unpadded};
use crate::layout::keypoint::{FOLDER_BYTES, StoredControls};

const MICROSECOND_NS: u64 = 1000;
const PERIODS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);
pub const QUEUE_BYTES_LEAST: u64 = 64 << 10;

const NO_YES: [&str; 2] = ["NO", "YES"];
const PREALLOCATIONS: [&str; 2] = ["RESERVE", "ZEROS"];
const DISK_POLICIES: [&str; 2] = ["FAIL", "BLOCK"];
const QUEUE_POLICIES: [&str; 3] = ["PAGE", "BLOCK", "FAIL"];

/// What happens when a queue reaches its memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FullPolicy {
    Page,
    Block,
    Fail,
}

impl FullPolicy {
    /// In the order in which they are stored.
    pub const ALL: [Self; 3] = [Self::Page, Self::Block, Self::Fail];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Controls {
    /// LOGPREALLOC=ZEROS.
    pub zeroes_log: bool,
    /// LOGDIR: where the log is wanted. `None`: in the volume.
    pub log_folder: Option<String>,
    pub batch_wait: Duration,
    /// `None`: as much as MQM and the log allow.
    pub batch_bytes: Option<u64>,
    pub io_depth: usize,
    /// SYNCTX.
    pub syncs_units: bool,
    /// SYNCNONTX.
    pub syncs_single_calls: bool,
    /// DATASYNC. Without it the other two count for nothing.
    pub syncs_data: bool,
    pub checkpoint_interval: Duration,
    /// QMAXMEM.
    pub queue_bytes_max: Option<u64>,
    pub queue_policy: FullPolicy,
    /// DISKMAX. 100 is no ceiling.
    pub disk_percent_max: u8,
    pub disk_scan: Duration,
    /// DISKFULL=BLOCK.
    pub disk_blocks: bool,
}

impl Default for Controls {
    fn default() -> Self {
        Self {
            zeroes_log: false,
            log_folder: None,
            batch_wait: Duration::ZERO,
            batch_bytes: None,
            // As on z/TPF.
            io_depth: 250,
            syncs_units: true,
            syncs_single_calls: true,
            syncs_data: true,
            checkpoint_interval: Duration::from_secs(5),
            queue_bytes_max: None,
            queue_policy: FullPolicy::Page,
            disk_percent_max: 100,
            disk_scan: Duration::from_secs(5),
            disk_blocks: false,
        }
    }
}

/// A time as a setting would give it, such as `500us`.
struct Span(Duration);

const TIME_UNITS: [(u64, &str); 3] =
    [(SECOND_NS, "s"), (MILLISECOND_NS, "ms"), (MICROSECOND_NS, "us")];

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span_ns = nanos(self.0);
        match TIME_UNITS.iter().find(|(unit, _)| span_ns > 0 && span_ns.is_multiple_of(*unit)) {
            Some((unit, name)) => write!(f, "{}{name}", span_ns / unit),
            None => write!(f, "{span_ns}"),
        }
    }
}

/// The unit must be given: other brokers count these in nanoseconds and in milliseconds.
fn time(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, String> {
    let (digits, name) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let unit = TIME_UNITS.iter().find(|(_, unit)| unit.eq_ignore_ascii_case(name.trim()));
    let span_ns = match (digits.parse::<u64>(), unit) {
        (Ok(0), None) if name.is_empty() => Some(0),
        (Ok(count), Some((unit, _))) => count.checked_mul(*unit),
        _ => None,
    };
    span_ns.map(Duration::from_nanos).filter(|span| range.contains(span)).ok_or_else(|| {
        let (least, most) = (Span(*range.start()), Span(*range.end()));
        format!("give a whole number of us, ms or s, with its unit, from {least} to {most}")
    })
}

/// The place of `text` among `words`.
fn one_of(text: &str, words: &[&str]) -> Result<usize, String> {
    let place = words.iter().position(|word| word.eq_ignore_ascii_case(text));
    place.ok_or_else(|| format!("give {}", words.join(" or ")))
}

fn size_or(word: &str, text: &str, range: RangeInclusive<u64>) -> Result<Option<u64>, String> {
    if text.eq_ignore_ascii_case(word) {
        return Ok(None);
    }
    super::size(text, range).map(Some).map_err(|rule| format!("{rule}, or {word}"))
}

/// A relative path would change its meaning with the folder in which the system is started.
fn folder(text: &str) -> Result<Option<String>, String> {
    if text.eq_ignore_ascii_case(NONE) {
        return Ok(None);
    }
    let path = text.trim_end_matches(|last: char| last == '/' || last.is_whitespace());
    let is_possible = path.starts_with('/')
        && path.len() <= FOLDER_BYTES
        && !path.contains(char::is_control)
        && ![" #", "'#", "\"#"].iter().any(|comment| path.contains(comment));
    let rule =
        || format!("give a folder's absolute path, of at most {FOLDER_BYTES} bytes, or {NONE}");
    is_possible.then(|| Some(path.into())).ok_or_else(rule)
}

impl Controls {
    /// `key` must be one of those in [`Self::fields`]. The error is the rule that `value` breaks.
    pub(super) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let second_of = |words: [&str; 2]| one_of(value, &words).map(|place| place == 1);
        match key {
            "LOGPREALLOC" => self.zeroes_log = second_of(PREALLOCATIONS)?,
            "LOGDIR" => self.log_folder = folder(value)?,
            "BATCHWAIT" => self.batch_wait = time(value, Duration::ZERO..=Duration::from_secs(1))?,
            "BATCHSIZE" => self.batch_bytes = size_or("AUTO", value, RECORD..=4 * M)?,
            "IODEPTH" => self.io_depth = super::number(value, 1..=4096)? as usize,
            "SYNCTX" => self.syncs_units = second_of(NO_YES)?,
            "SYNCNONTX" => self.syncs_single_calls = second_of(NO_YES)?,
            "DATASYNC" => self.syncs_data = second_of(NO_YES)?,
            "CKPTINT" => self.checkpoint_interval = time(value, PERIODS)?,
            "QMAXMEM" => {
                self.queue_bytes_max = size_or(NONE, value, QUEUE_BYTES_LEAST..=*MQM_BYTES.end())?;
            }
            "QFULL" => self.queue_policy = FullPolicy::ALL[one_of(value, &QUEUE_POLICIES)?],
            "DISKMAX" => self.disk_percent_max = super::percent(value, 1..=100)?,
            "DISKSCAN" => self.disk_scan = time(value, PERIODS)?,
            "DISKFULL" => self.disk_blocks = second_of(DISK_POLICIES)?,
            _ => return Err("there is no such control".into()),
        }
        Ok(())
    }

    /// Each with its value, as `--set` would take it.
    pub fn fields(&self) -> [(&'static str, String); 14] {
        let word = |words: [&str; 2], is_second: bool| words[usize::from(is_second)].into();
        let size_or =
            |word: &str, bytes: Option<u64>| bytes.map_or(word.into(), |n| Size(n).to_string());
        [
            ("LOGPREALLOC", word(PREALLOCATIONS, self.zeroes_log)),
            ("LOGDIR", self.log_folder.clone().unwrap_or(NONE.into())),
            ("BATCHWAIT", Span(self.batch_wait).to_string()),
            ("BATCHSIZE", size_or("AUTO", self.batch_bytes)),
            ("IODEPTH", self.io_depth.to_string()),
            ("SYNCTX", word(NO_YES, self.syncs_units)),
            ("SYNCNONTX", word(NO_YES, self.syncs_single_calls)),
            ("DATASYNC", word(NO_YES, self.syncs_data)),
            ("CKPTINT", Span(self.checkpoint_interval).to_string()),
            ("QMAXMEM", size_or(NONE, self.queue_bytes_max)),
            ("QFULL", QUEUE_POLICIES[self.queue_policy as usize].into()),
            ("DISKMAX", self.disk_percent_max.to_string()),
            ("DISKSCAN", Span(self.disk_scan).to_string()),
            ("DISKFULL", word(DISK_POLICIES, self.disk_blocks)),
        ]
    }

    /// The keys of the sync switches that are off.
    pub fn syncs_off(&self) -> Vec<&'static str> {
        let switches = [
            ("SYNCTX", self.syncs_units),
            ("SYNCNONTX", self.syncs_single_calls),
            ("DATASYNC", self.syncs_data),
        ];
        switches.into_iter().filter(|(_, is_on)| !is_on).map(|(key, _)| key).collect()
    }

    pub(super) fn store(&self) -> StoredControls {
        let usual = Self::default();
        let unless = |value: u64, usual: u64| if value == usual { 0 } else { value };
        let period = |of: fn(&Self) -> Duration| unless(nanos(of(self)), nanos(of(&usual))).into();
        StoredControls {
            batch_wait_ns: nanos(self.batch_wait).into(),
            batch_bytes: self.batch_bytes.unwrap_or(0).into(),
            io_depth: unless(self.io_depth as u64, usual.io_depth as u64).into(),
            checkpoint_interval_ns: period(|it| it.checkpoint_interval),
            queue_bytes_max: self.queue_bytes_max.unwrap_or(0).into(),
            disk_scan_ns: period(|it| it.disk_scan),
            disk_percent_spared: 100 - self.disk_percent_max,
            disk_blocks: self.disk_blocks.into(),
            queue_policy: self.queue_policy as u8,
            zeroes_log: self.zeroes_log.into(),
            skips_unit_syncs: (!self.syncs_units).into(),
            skips_single_call_syncs: (!self.syncs_single_calls).into(),
            skips_data_syncs: (!self.syncs_data).into(),
            log_folder: padded(self.log_folder.as_deref().unwrap_or_default()),
            ..StoredControls::new_zeroed()
        }
    }

    /// The ranges are checked afterwards, with those of all other fields.
    pub(super) fn load(stored: &StoredControls) -> Self {
        let usual = Self::default();
        let if_set = |value: u64| (value != 0).then_some(value);
        let queue_policy = FullPolicy::ALL.get(usize::from(stored.queue_policy));
        Self {
            zeroes_log: stored.zeroes_log != 0,
            log_folder: Some(unpadded(&stored.log_folder)).filter(|path| !path.is_empty()),
            batch_wait: Duration::from_nanos(stored.batch_wait_ns.get()),
            batch_bytes: if_set(stored.batch_bytes.get()),
            io_depth: if_set(stored.io_depth.get()).map_or(usual.io_depth, |depth| depth as usize),
            syncs_units: stored.skips_unit_syncs == 0,
            syncs_single_calls: stored.skips_single_call_syncs == 0,
            syncs_data: stored.skips_data_syncs == 0,
            checkpoint_interval: if_set(stored.checkpoint_interval_ns.get())
                .map_or(usual.checkpoint_interval, Duration::from_nanos),
            queue_bytes_max: if_set(stored.queue_bytes_max.get()),
            queue_policy: queue_policy.copied().unwrap_or(usual.queue_policy),
            disk_percent_max: 100_u8.saturating_sub(stored.disk_percent_spared),
            disk_scan: if_set(stored.disk_scan_ns.get())
                .map_or(usual.disk_scan, Duration::from_nanos),
            disk_blocks: stored.disk_blocks != 0,
        }
    }
}

/// A log that is not in its volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogFile {
    pub folder: String,
    /// Chosen when the file is made, so that no other volume's log has its name. Never zero.
    pub id: u64,
}

impl LogFile {
    /// It does not end in `.log`, which tools that rotate and prune logs would take for theirs.
    pub fn path(&self) -> String {
        format!("{}/recovery-log-{:016x}", self.folder, self.id)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::super::Ctka;
    use super::super::tests::ctka;
    use super::*;

    #[test]
    fn a_volume_from_before_these_fields_has_the_defaults() {
        assert!(Controls::default().store().as_bytes().iter().all(|byte| *byte == 0));
        assert_eq!(Controls::load(&StoredControls::new_zeroed()), Controls::default());
    }

    #[test]
    fn every_control_is_read_shown_and_stored() {
        let set = ctka(
            "LOGPREALLOC=zeros\nLOGDIR='/srv/my log#1/' # fast\nBATCHWAIT=744 US\nBATCHSIZE=490k\n\
             IODEPTH=1\nSYNCTX=no\nSYNCNONTX=NO\nDATASYNC=No\nCKPTINT=60000ms\nQMAXMEM=10M\n\
             QFULL=fail\nDISKMAX=90%\nDISKSCAN=1500ms\nDISKFULL=BLOCK#held",
        )
        .unwrap();
        assert_eq!(
            set.controls.fields().map(|(_, value)| value).join(","),
            "ZEROS,/srv/my log#1,744us,488K,1,NO,NO,NO,60s,10M,FAIL,90,1500ms,BLOCK"
        );
        assert_eq!(Ctka::from_keypoint(&set.to_keypoint()), Ok(set));
    }

    #[test]
    fn an_impossible_control_gets_its_rule() {
        for (text, expected) in [
            ("BATCHWAIT=744000", "with its unit, from 0 to 1s"),
            ("BATCHWAIT=99999999999999999s", "with its unit, from 0 to 1s"),
            ("CKPTINT=0", "from 100ms to 3600s"),
            ("DISKSCAN=1.5s", "a whole number of us, ms or s"),
            ("LOGDIR=data/journal", "absolute path"),
            ("LOGDIR=/", "absolute path"),
            ("LOGDIR='/a #b'", "absolute path"),
            ("BATCHSIZE=4000", "from 4K to 4M, or AUTO"),
            ("QFULL=DROP", "give PAGE or BLOCK or FAIL"),
            ("DATASYNC=false", "give NO or YES"),
            ("DISKMAX=0", "from 1 to 100"),
            ("IODEPTH=1\nDISKMAX=5\nIODEPTH=2", "line 3: \"IODEPTH=2\" contradicts"),
        ] {
            let error = ctka(text).unwrap_err().0;
            assert!(error.contains(expected), "{text}: {error}");
        }
        assert!(ctka("CKPTINT=1s\nCKPTINT=1000ms").is_ok());
    }
}
