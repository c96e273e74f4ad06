//! Keypoint A: the settings that size the system, and the rules that they must keep.

pub mod configurations;
pub mod controls;

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::mem::discriminant;
use core::ops::RangeInclusive;
use core::str::FromStr;

use highbar_hal::{Memory, SWB_BYTES};
use zerocopy::FromZeros;

use crate::layout::RECORD_BYTES;
use crate::layout::geometry::{FIXED_QCCRS_MAX, FULL_SIZE, Geometry};
use crate::layout::keypoint::{Keypoint, QMNAME_BYTES};
use configurations::{BASE, Change, Choice, Configurations, NONE, Sizes};
use controls::{Controls, LogFile};

const M: u64 = 1 << 20;
const G: u64 = 1 << 30;
const T: u64 = 1 << 40;
const RECORD: u64 = RECORD_BYTES as u64;

pub const MQM_BYTES: RangeInclusive<u64> = 2 * M..=9 * T;
pub const LOG_BYTES: RangeInclusive<u64> = M..=64 * G;
pub const VOLUME_BYTES: RangeInclusive<u64> = 4 * M..=10 * T;
/// The rest of the storage below the bar is for the image and its heap.
const SWB_COUNT: RangeInclusive<u64> = 256..=3 * G / 2 / SWB_BYTES as u64;
pub const DEFAULT_QMNAME: &str = "HIGHBAR";
pub const MAXQ: RangeInclusive<u64> = 16..=4_000_000;
/// At 1 KB each, so many take half of a guest's heap.
const DEFAULT_MAXQ: u32 = 500_000;
/// What a volume needs beside its log before it can take a put.
pub const POOL_BYTES_MIN: u64 = M;

const KEYS: [&str; 9] =
    ["QMNAME", "MQM", "SWB", "MQMSWPL", "MQMSWPT", "LOG", "VOLUME", "MAXQ", "PREFER"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ctka {
    pub qmname: String,
    /// This and `swb_count` are the base configuration's, until [`Self::fitted`] has chosen.
    pub mqm_bytes: u64,
    pub swb_count: u32,
    pub configurations: Configurations,
    pub choice: Option<Choice>,
    /// MQMSWPL: the sweeper starts when this much of MQM is in use.
    pub sweep_level_percent: u8,
    /// MQMSWPT: and stops at this much.
    pub sweep_target_percent: u8,
    /// `None`: it follows the volume's size.
    pub log_setting_bytes: Option<u64>,
    /// `None`: as much as the disk allows.
    pub volume_bytes: Option<u64>,
    /// MAXQ: how many objects can be defined.
    pub objects_max: u32,
    /// For how many QCCRs the fixed file has room. No operator sets it, and it limits nothing.
    pub fixed_qccrs: u32,
    pub controls: Controls,
    /// Where the last IPL left the log. No operator sets it: LOGDIR is where the next will put it.
    pub log_file: Option<LogFile>,
}

/// One `KEY=VALUE` whose value is possible for its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setting {
    Qmname(String),
    Mqm(u64),
    Swb(u32),
    SweepLevel(u8),
    SweepTarget(u8),
    Log(Option<u64>),
    Volume(Option<u64>),
    Maxq(u32),
    Prefer(Option<String>),
    /// For the memory configuration of this name.
    Named(String, Change),
    /// A key of [`Controls::fields`], and its value as that shows it.
    Control(&'static str, String),
    LogFile(Option<LogFile>),
}

/// Its text begins with the field or the line that is wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CtkaError(pub String);

/// A number of bytes as a setting would give it, such as `64M`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(T, 'T'), (G, 'G'), (M, 'M'), (1 << 10, 'K')];
        match units.into_iter().find(|(unit, _)| self.0 > 0 && self.0.is_multiple_of(*unit)) {
            Some((unit, letter)) => write!(f, "{}{letter}", self.0 / unit),
            None => write!(f, "{}", self.0),
        }
    }
}

impl Size {
    pub fn parse(text: &str) -> Option<Self> {
        let (digits, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = match unit.trim().to_ascii_uppercase().as_str() {
            "" | "B" => 1,
            "K" | "KB" | "KIB" => 1 << 10,
            "M" | "MB" | "MIB" => M,
            "G" | "GB" | "GIB" => G,
            "T" | "TB" | "TIB" => T,
            _ => return None,
        };
        // Too many digits is still a size, and the range check has the better message for it.
        (!digits.is_empty()).then(|| Self(digits.parse().unwrap_or(u64::MAX).saturating_mul(unit)))
    }

    /// The next whole megabyte, for advice.
    pub fn rounded_up(bytes: u64) -> Self {
        Self(bytes.next_multiple_of(M))
    }
}

/// The error of each of these is the rule that `text` breaks.
fn size(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let (least, most) = (Size(*range.start()), Size(*range.end()));
    let bytes = Size::parse(text).map(|size| size.0).filter(|bytes| range.contains(bytes));
    let rule = || format!("give a whole number of K, M, G or T from {least} to {most}");
    bytes.map(|bytes| bytes / RECORD * RECORD).ok_or_else(rule)
}

fn number(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let rule = || format!("give a whole number from {} to {}", range.start(), range.end());
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(rule)
}

fn percent(text: &str, range: RangeInclusive<u64>) -> Result<u8, String> {
    number(text.trim_end_matches('%').trim_end(), range).map(|percent| percent as u8)
}

impl Setting {
    pub fn new(key: &str, value: &str) -> Result<Self, CtkaError> {
        let key = key.trim().to_ascii_uppercase();
        let value = value.trim();
        let unquoted = ['\'', '"'].iter().find_map(|q| value.strip_prefix(*q)?.strip_suffix(*q));
        let value = unquoted.unwrap_or(value);
        let refuse = |rule: String| CtkaError(format!("{key}={value:?} is impossible: {rule}"));
        let size = |range| size(value, range).map_err(refuse);
        let size_or_auto = |range| {
            if value.eq_ignore_ascii_case("AUTO") { Ok(None) } else { size(range).map(Some) }
        };
        let number = |range| number(value, range).map_err(refuse);
        let percent = |range| percent(value, range).map_err(refuse);
        let swbs = || number(SWB_COUNT).map(|count| count as u32);
        let is_set = !value.eq_ignore_ascii_case(NONE);
        let field = match key.split_once('.') {
            Some((field @ ("MQM" | "SWB"), BASE)) => field,
            Some((field @ ("MQM" | "SWB"), name)) => {
                let name = configurations::name(name)?;
                let change = match field {
                    "MQM" => Change::Mqm(is_set.then(|| size(MQM_BYTES)).transpose()?),
                    _ => Change::Swb(is_set.then(swbs).transpose()?),
                };
                return Ok(Self::Named(name, change));
            }
            _ => &key,
        };
        Ok(match field {
            "QMNAME" if is_name(value) => Self::Qmname(value.into()),
            "QMNAME" => {
                return Err(refuse(format!("give 1 to {QMNAME_BYTES} letters, digits or . / _ %")));
            }
            "MQM" => Self::Mqm(size(MQM_BYTES)?),
            "SWB" => Self::Swb(swbs()?),
            "MQMSWPL" => Self::SweepLevel(percent(2..=100)?),
            "MQMSWPT" => Self::SweepTarget(percent(1..=99)?),
            "LOG" => Self::Log(size_or_auto(LOG_BYTES)?),
            "VOLUME" => Self::Volume(size_or_auto(VOLUME_BYTES)?),
            "MAXQ" => Self::Maxq(number(MAXQ)? as u32),
            "PREFER" => Self::Prefer(is_set.then(|| configurations::name(value)).transpose()?),
            _ => {
                let mut controls = Controls::default();
                let keys = controls.fields().map(|(key, _)| key);
                let Some(place) = keys.iter().position(|known| *known == key) else {
                    let keys = [&KEYS[..], &keys].concat().join(", ") + ", MQM.name and SWB.name";
                    return Err(CtkaError(format!("{key:?} is not a CTKA field; they are {keys}")));
                };
                controls.set(&key, value).map_err(refuse)?;
                Self::Control(keys[place], controls.fields()[place].1.clone())
            }
        })
    }

    fn has_key_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Named(name, change), Self::Named(other_name, other_change)) => {
                name == other_name && discriminant(change) == discriminant(other_change)
            }
            (Self::Control(key, _), Self::Control(other_key, _)) => key == other_key,
            _ => discriminant(self) == discriminant(other),
        }
    }
}

fn padded<const N: usize>(name: &str) -> [u8; N] {
    core::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

fn unpadded(stored: &[u8]) -> String {
    String::from_utf8_lossy(stored).trim_end_matches('\0').into()
}

/// Whether MQ would take this as the name of a queue or a queue manager.
pub fn is_name(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"./_%".contains(&byte);
    (1..=QMNAME_BYTES).contains(&text.len()) && text.bytes().all(allowed)
}

impl FromStr for Setting {
    type Err = CtkaError;

    fn from_str(text: &str) -> Result<Self, CtkaError> {
        let parts = text.split_once('=');
        let (key, value) = parts.ok_or_else(|| CtkaError(format!("{text:?} is not KEY=VALUE")))?;
        Self::new(key, value)
    }
}

/// A `#` in the middle of a path is part of it.
fn without_comment(line: &str) -> &str {
    let is_path =
        line.split('=').next().is_some_and(|key| key.trim().eq_ignore_ascii_case("LOGDIR"));
    let starts_comment = |before: &str| !is_path || before.ends_with([' ', '\t', '\'', '"']);
    let start = line.match_indices('#').find(|(at, _)| starts_comment(&line[..*at]));
    start.map_or(line, |(at, _)| &line[..at])
}

/// Reads one `KEY=VALUE` a line. `#` starts a comment, and so does `*` at the start of a line.
pub fn parse_file(bytes: &[u8]) -> Result<Vec<Setting>, CtkaError> {
    let text = highbar_text::decode(bytes).map_err(|error| CtkaError(error.to_string()))?;
    let mut settings: Vec<Setting> = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let line = without_comment(line).trim();
        if line.is_empty() || line.starts_with('*') {
            continue;
        }
        let setting = line.parse().map_err(|error| CtkaError(format!("line {number}: {error}")))?;
        if settings.iter().any(|other| other.has_key_of(&setting) && *other != setting) {
            return Err(CtkaError(format!("line {number}: {line:?} contradicts an earlier line")));
        }
        settings.push(setting);
    }
    Ok(settings)
}

impl Ctka {
    /// For a volume that is about to be formatted.
    pub fn new(settings: &[Setting]) -> Result<Self, CtkaError> {
        let mut ctka = Self {
            qmname: DEFAULT_QMNAME.into(),
            mqm_bytes: 0,
            swb_count: 0,
            configurations: Configurations::new(Sizes { mqm_bytes: 512 * M, swb_count: 65_536 }),
            choice: None,
            sweep_level_percent: 80,
            sweep_target_percent: 60,
            log_setting_bytes: None,
            volume_bytes: None,
            objects_max: DEFAULT_MAXQ,
            fixed_qccrs: FULL_SIZE.fixed_qccrs,
            controls: Controls::default(),
            log_file: None,
        };
        settings.iter().try_for_each(|setting| ctka.set(setting))?;
        ctka.check()
    }

    /// For a volume that exists.
    pub fn altered(&self, settings: &[Setting]) -> Result<Self, CtkaError> {
        let mut ctka = self.clone();
        settings.iter().try_for_each(|setting| ctka.set(setting))?;
        ctka.check()
    }

    /// With the sizes of the memory configuration that an IPL of this machine takes.
    pub fn fitted(self, machine: &dyn Memory) -> Self {
        let fits = |sizes: Sizes| machine.fits(sizes.swb_bytes(), sizes.mqm_bytes);
        let choice = self.configurations.choose(fits);
        self.using(choice)
    }

    fn using(self, choice: Option<Choice>) -> Self {
        let Sizes { mqm_bytes, swb_count } =
            choice.as_ref().map_or(self.configurations.base, |choice| choice.sizes);
        Self { mqm_bytes, swb_count, choice, ..self }
    }

    fn set(&mut self, setting: &Setting) -> Result<(), CtkaError> {
        match setting.clone() {
            Setting::Qmname(name) => self.qmname = name,
            Setting::Mqm(bytes) => self.configurations.base.mqm_bytes = bytes,
            Setting::Swb(count) => self.configurations.base.swb_count = count,
            Setting::SweepLevel(percent) => self.sweep_level_percent = percent,
            Setting::SweepTarget(percent) => self.sweep_target_percent = percent,
            Setting::Log(bytes) => self.log_setting_bytes = bytes,
            Setting::Volume(bytes) => self.volume_bytes = bytes,
            Setting::Maxq(count) => self.objects_max = count,
            Setting::Prefer(name) => self.configurations.preferred = name,
            Setting::Named(name, change) => self.configurations.change(&name, &change)?,
            Setting::Control(key, value) => self.controls.set(key, &value).map_err(CtkaError)?,
            Setting::LogFile(file) => self.log_file = file,
        }
        Ok(())
    }

    fn check(self) -> Result<Self, CtkaError> {
        for (key, value) in self.fields() {
            Setting::new(&key, &value)?;
        }
        self.configurations.check()?;
        let (level, target) = (self.sweep_level_percent, self.sweep_target_percent);
        if target >= level {
            return Err(CtkaError(format!(
                "MQMSWPT={target} is impossible: it must be below MQMSWPL={level}"
            )));
        }
        if let Some(bytes) = self.volume_bytes.filter(|bytes| *bytes < self.least_volume_bytes()) {
            return Err(CtkaError(format!(
                "VOLUME={} is impossible: with LOG={} it must be at least {}",
                Size(bytes),
                Size(self.log_bytes()),
                Size::rounded_up(self.least_volume_bytes()),
            )));
        }
        Ok(self.using(None))
    }

    /// Every field with its value, as `--set` would take it.
    pub fn fields(&self) -> impl Iterator<Item = (String, String)> + use<> {
        let size_or_auto =
            |bytes: Option<u64>| bytes.map_or("AUTO".into(), |n| Size(n).to_string());
        let Configurations { base, preferred, .. } = &self.configurations;
        let fixed = KEYS.map(String::from).into_iter().zip([
            self.qmname.clone(),
            Size(base.mqm_bytes).to_string(),
            base.swb_count.to_string(),
            self.sweep_level_percent.to_string(),
            self.sweep_target_percent.to_string(),
            size_or_auto(self.log_setting_bytes),
            size_or_auto(self.volume_bytes),
            self.objects_max.to_string(),
            preferred.clone().unwrap_or(NONE.into()),
        ]);
        let controls = self.controls.fields().map(|(key, value)| (key.into(), value));
        fixed.chain(controls).chain(self.configurations.fields())
    }

    /// A guest has one disk, so its volume must hold its log.
    pub fn check_log_is_in_volume(&self) -> Result<(), CtkaError> {
        let in_use = self.log_file.as_ref().map(|file| &file.folder);
        let Some(folder) = in_use.or(self.controls.log_folder.as_ref()) else { return Ok(()) };
        Err(CtkaError(format!(
            "LOGDIR={folder} is impossible: only highbar run can keep the log outside the volume. \
             To fold it back, start once with highbar run --set LOGDIR=NONE"
        )))
    }

    pub fn log_bytes(&self) -> u64 {
        let quarter = self.volume_bytes.map_or(u64::MAX, |bytes| bytes / 4 / RECORD * RECORD);
        self.log_setting_bytes.unwrap_or(quarter.min(512 * M))
    }

    pub fn least_volume_bytes(&self) -> u64 {
        self.geometry().volume_records((self.log_bytes() + POOL_BYTES_MIN) / RECORD) * RECORD
    }

    pub fn geometry(&self) -> Geometry {
        Geometry::full_size(self.fixed_qccrs)
    }

    /// The most pool records that `VOLUME` allows, the log's among them.
    pub fn pool_records_max(&self) -> u64 {
        self.geometry().pool_records(self.volume_bytes.unwrap_or(*VOLUME_BYTES.end()) / RECORD)
    }

    pub fn to_keypoint(&self) -> Keypoint {
        let mut keypoint = Keypoint::new_zeroed();
        keypoint.qmname = padded(&self.qmname);
        (keypoint.qccrs, keypoint.objects_max) = (self.fixed_qccrs.into(), self.objects_max.into());
        keypoint.log_bytes = self.log_setting_bytes.unwrap_or(0).into();
        keypoint.volume_bytes = self.volume_bytes.unwrap_or(0).into();
        self.configurations.store(&mut keypoint);
        keypoint.sweep_level_percent = self.sweep_level_percent;
        keypoint.sweep_target_percent = self.sweep_target_percent;
        keypoint.controls = self.controls.store();
        if let Some(LogFile { folder, id }) = &self.log_file {
            (keypoint.log_file_folder, keypoint.log_file_id) = (padded(folder), (*id).into());
        }
        keypoint
    }

    pub fn from_keypoint(keypoint: &Keypoint) -> Result<Self, CtkaError> {
        if keypoint.qccrs > FIXED_QCCRS_MAX {
            return Err(CtkaError("has an impossible size for the fixed file".into()));
        }
        let unless_zero = |bytes: u64| (bytes != 0).then_some(bytes);
        let ctka = Self {
            qmname: unpadded(&keypoint.qmname),
            mqm_bytes: 0,
            swb_count: 0,
            configurations: Configurations::load(keypoint)?,
            choice: None,
            sweep_level_percent: keypoint.sweep_level_percent,
            sweep_target_percent: keypoint.sweep_target_percent,
            log_setting_bytes: unless_zero(keypoint.log_bytes.get()),
            volume_bytes: unless_zero(keypoint.volume_bytes.get()),
            objects_max: unless_zero(keypoint.objects_max.get().into())
                .map_or(DEFAULT_MAXQ, |count| count as u32),
            fixed_qccrs: keypoint.qccrs.get(),
            controls: Controls::load(&keypoint.controls),
            log_file: unless_zero(keypoint.log_file_id.get())
                .map(|id| LogFile { folder: unpadded(&keypoint.log_file_folder), id }),
        };
        ctka.check()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn ctka(text: &str) -> Result<Ctka, CtkaError> {
        Ctka::new(&parse_file(text.as_bytes())?)
    }

    #[test]
    fn the_log_follows_the_volume_unless_it_is_set() {
        assert_eq!(ctka("").unwrap().log_bytes(), 512 * M);
        assert_eq!(ctka("VOLUME=128M").unwrap().log_bytes(), 32 * M);
        assert_eq!(ctka("VOLUME=4M").unwrap().log_bytes(), M);
        assert_eq!(ctka("VOLUME=128M\nLOG=2M").unwrap().log_bytes(), 2 * M);
    }

    #[test]
    fn a_file_may_be_written_loosely() {
        let loose =
            ctka("\u{feff}* sizes\r\n\tmqm = 9 tb # all of it\r\n\r\nQMNAME='qm.1'\r\nMQMSWPL=90%");
        assert_eq!(loose, ctka("MQM=9T\nQMNAME=qm.1\nMQMSWPL=90\n"));
        assert_eq!(loose.unwrap().mqm_bytes, 9 * T);
    }

    #[test]
    fn an_impossible_setting_names_its_field() {
        for (text, expected) in [
            ("MQM=10T", "line 1: MQM=\"10T\" is impossible"),
            ("MQM=1.5G", "line 1: MQM=\"1.5G\" is impossible"),
            ("MQM=99999999999999999999999T", "line 1: MQM="),
            ("\nSWB=-1", "line 2: SWB=\"-1\" is impossible"),
            ("QMNAME=a b", "line 1: QMNAME="),
            ("MQMSWPL=50", "MQMSWPT=60 is impossible: it must be below MQMSWPL=50"),
            ("VOLUME=64M\nLOG=64M", "VOLUME=64M is impossible: with LOG=64M"),
            ("MQN=8M", "line 1: \"MQN\" is not a CTKA field"),
            ("MQM 8M", "line 1: \"MQM 8M\" is not KEY=VALUE"),
            ("MQM=8M\nMQM=9M", "line 2: \"MQM=9M\" contradicts"),
        ] {
            let error = ctka(text).unwrap_err().0;
            assert!(error.starts_with(expected), "{text}: {error}");
        }
    }

    #[test]
    fn every_field_survives_the_keypoint() {
        let set = ctka(
            "QMNAME=A\nMQM=3M\nSWB=300\nMQMSWPL=9\nMQMSWPT=8\nLOG=2M\nVOLUME=9M\nMAXQ=17\n\
             MQM.EIGHTLET=4M\nSWB.EIGHTLET=400\nSWB.B=500\nPREFER=B",
        );
        assert_eq!(Ctka::from_keypoint(&set.clone().unwrap().to_keypoint()), set);
    }
}
