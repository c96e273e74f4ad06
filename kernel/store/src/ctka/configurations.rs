//! Keypoint A's memory configurations, and which of them an IPL takes.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::cmp::Reverse;

use highbar_hal::{MemoryShortage, SWB_BYTES};

use super::{CtkaError, Size, padded, unpadded};
use crate::layout::keypoint::{CONFIGURATION_NAME_BYTES, Keypoint, NAMED_CONFIGURATIONS_MAX};

/// The configuration that plain `MQM` and `SWB` describe. It always exists.
pub const BASE: &str = "BASE";
/// A setting's value that takes it away.
pub const NONE: &str = "NONE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sizes {
    pub mqm_bytes: u64,
    pub swb_count: u32,
}

impl Sizes {
    pub fn swb_bytes(self) -> u64 {
        u64::from(self.swb_count) * SWB_BYTES as u64
    }
}

/// Where a named configuration differs from [`BASE`]. It exists while either is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Named {
    mqm_bytes: Option<u64>,
    swb_count: Option<u32>,
}

/// What a setting does to the configuration that it names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Mqm(Option<u64>),
    Swb(Option<u32>),
    /// Nothing, but it must exist.
    Known,
    /// Nothing, but it must not exist yet.
    New,
    CopyOf(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Configurations {
    pub base: Sizes,
    named: BTreeMap<String, Named>,
    pub preferred: Option<String>,
}

/// The configuration that an IPL has taken from several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    pub name: String,
    pub sizes: Sizes,
    pub reason: String,
    /// It is the preferred one or none was preferred, and the machine holds it.
    pub is_as_wished: bool,
}

/// A configuration's name in capitals.
pub fn name(text: &str) -> Result<String, CtkaError> {
    let name = text.to_ascii_uppercase();
    let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_word && name.len() <= CONFIGURATION_NAME_BYTES && name != NONE {
        return Ok(name);
    }
    Err(CtkaError(format!(
        "{text:?} cannot name a memory configuration: give a letter and up to {} more letters or \
         digits, other than {NONE}",
        CONFIGURATION_NAME_BYTES - 1
    )))
}

impl Configurations {
    pub(super) fn new(base: Sizes) -> Self {
        Self { base, named: BTreeMap::new(), preferred: None }
    }

    fn all(&self) -> impl Iterator<Item = (&str, Sizes)> {
        let named = self.named.iter().map(|(name, named)| {
            let mqm_bytes = named.mqm_bytes.unwrap_or(self.base.mqm_bytes);
            let swb_count = named.swb_count.unwrap_or(self.base.swb_count);
            (name.as_str(), Sizes { mqm_bytes, swb_count })
        });
        [(BASE, self.base)].into_iter().chain(named)
    }

    fn find(&self, name: &str) -> Result<Sizes, CtkaError> {
        self.all().find(|(known, _)| *known == name).map(|(_, sizes)| sizes).ok_or_else(|| {
            let names = self.all().map(|(name, _)| name).collect::<Vec<_>>().join(", ");
            CtkaError(format!("{name} is not among the memory configurations, {names}"))
        })
    }

    pub(super) fn change(&mut self, name: &str, change: &Change) -> Result<(), CtkaError> {
        let mut named = self.named.get(name).copied().unwrap_or_default();
        match change {
            Change::Known => return self.find(name).map(drop),
            Change::New if self.find(name).is_err() => return Ok(()),
            Change::New => {
                return Err(CtkaError(format!("{name} is already a memory configuration")));
            }
            _ if name == BASE => {
                return Err(CtkaError(format!("{BASE} always exists; MQM and SWB change it")));
            }
            Change::Mqm(bytes) => named.mqm_bytes = *bytes,
            Change::Swb(count) => named.swb_count = *count,
            Change::CopyOf(original) => {
                let Sizes { mqm_bytes, swb_count } = self.find(original)?;
                named = Named { mqm_bytes: Some(mqm_bytes), swb_count: Some(swb_count) };
            }
        }
        self.named.insert(name.into(), named);
        self.named.retain(|_, named| *named != Named::default());
        Ok(())
    }

    pub(super) fn check(&self) -> Result<(), CtkaError> {
        if self.named.len() > NAMED_CONFIGURATIONS_MAX {
            return Err(CtkaError(format!(
                "{} memory configurations are impossible: there is room for {BASE} and \
                 {NAMED_CONFIGURATIONS_MAX} more",
                self.named.len() + 1
            )));
        }
        let Some(name) = &self.preferred else { return Ok(()) };
        let found = self.find(name).map(drop);
        found.map_err(|why| CtkaError(format!("PREFER={name} is impossible: {why}")))
    }

    /// The named configurations, as `--set` would take them.
    pub(super) fn fields(&self) -> Vec<(String, String)> {
        let fields = self.named.iter().flat_map(|(name, named)| {
            let mqm = named.mqm_bytes.map(|bytes| (format!("MQM.{name}"), Size(bytes).to_string()));
            let swb = named.swb_count.map(|count| (format!("SWB.{name}"), count.to_string()));
            mqm.into_iter().chain(swb)
        });
        fields.collect()
    }

    /// The preferred one if it fits, else the largest that does, else the smallest.
    /// `None` if there is only [`BASE`], which is then tried whatever its size.
    pub(super) fn choose(
        &self,
        fits: impl Fn(Sizes) -> Result<(), MemoryShortage>,
    ) -> Option<Choice> {
        if self.named.is_empty() {
            return None;
        }
        let choice = |(name, sizes): (&str, Sizes), reason, is_as_wished| {
            Some(Choice { name: name.into(), sizes, reason, is_as_wished })
        };
        let mut passed_over = String::new();
        if let Some(preferred) = self.all().find(|it| Some(it.0) == self.preferred.as_deref()) {
            match fits(preferred.1) {
                Ok(()) => return choice(preferred, "it is preferred".into(), true),
                Err(MemoryShortage(why)) => {
                    passed_over = format!("; {} is preferred, but {why}", preferred.0);
                }
            }
        }
        let mut by_size: Vec<_> = self.all().collect();
        by_size.sort_by_key(|(_, sizes)| Reverse(sizes.mqm_bytes + sizes.swb_bytes()));
        if let Some(&best) = by_size.iter().find(|(_, sizes)| fits(*sizes).is_ok()) {
            let reason = format!("it is the largest that fits{passed_over}");
            return choice(best, reason, passed_over.is_empty());
        }
        choice(*by_size.last()?, format!("none fits, and it is the smallest{passed_over}"), false)
    }

    pub(super) fn store(&self, keypoint: &mut Keypoint) {
        keypoint.mqm_bytes = self.base.mqm_bytes.into();
        keypoint.swb_count = self.base.swb_count.into();
        keypoint.preferred = padded(self.preferred.as_deref().unwrap_or_default());
        for (stored, (name, named)) in keypoint.configurations.iter_mut().zip(&self.named) {
            stored.name = padded(name);
            stored.mqm_bytes = named.mqm_bytes.unwrap_or(0).into();
            stored.swb_count = named.swb_count.unwrap_or(0).into();
        }
    }

    pub(super) fn load(keypoint: &Keypoint) -> Result<Self, CtkaError> {
        let (mqm_bytes, swb_count) = (keypoint.mqm_bytes.get(), keypoint.swb_count.get());
        let mut loaded = Self::new(Sizes { mqm_bytes, swb_count });
        loaded.preferred = Some(unpadded(&keypoint.preferred)).filter(|name| !name.is_empty());
        for stored in keypoint.configurations.iter().filter(|stored| stored.name[0] != 0) {
            let name = name(&unpadded(&stored.name))?;
            loaded.change(&name, &Change::Mqm(Some(stored.mqm_bytes.get()).filter(|n| *n > 0)))?;
            loaded.change(&name, &Change::Swb(Some(stored.swb_count.get()).filter(|n| *n > 0)))?;
        }
        Ok(loaded)
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::ctka;
    use super::*;

    const THREE: &str = "MQM=64M\nMQM.SMALL=8M\nSWB.SMALL=256\nmqm.big=4G\n";

    fn choose(settings: &str, machine_mb: u64) -> Option<(String, String)> {
        let fits = |sizes: Sizes| match sizes.mqm_bytes + sizes.swb_bytes() <= machine_mb << 20 {
            true => Ok(()),
            false => Err(MemoryShortage("it is too large".into())),
        };
        ctka(settings).unwrap().configurations.choose(fits).map(|it| (it.name, it.reason))
    }

    #[test]
    fn the_preferred_one_is_taken_and_else_the_best_fit() {
        for (preference, machine_mb, name, reason) in [
            ("", 8000, "BIG", "it is the largest that fits"),
            ("", 128, "BASE", "it is the largest that fits"),
            ("", 127, "SMALL", "it is the largest that fits"),
            ("", 1, "SMALL", "none fits, and it is the smallest"),
            ("PREFER=small", 8000, "SMALL", "it is preferred"),
            ("PREFER=BASE", 8000, "BASE", "it is preferred"),
            (
                "PREFER=BIG",
                128,
                "BASE",
                "it is the largest that fits; BIG is preferred, but it is too large",
            ),
        ] {
            let chosen = choose(&[THREE, preference].concat(), machine_mb);
            assert_eq!(chosen, Some((name.into(), reason.into())));
        }
        assert_eq!(choose("MQM=9T", 1), None);
    }

    #[test]
    fn a_configuration_goes_with_its_last_setting() {
        let settings = ["MQM.BIG=NONE", "MQM.SMALL=none"].map(|text| text.parse().unwrap());
        let altered = ctka(THREE).unwrap().altered(&settings);
        assert_eq!(altered, ctka("MQM=64M\nSWB.SMALL=256"));
    }

    #[test]
    fn what_cannot_be_stored_is_refused_by_name() {
        let eight: String = (1..=8).map(|number| format!("MQM.C{number}=8M\n")).collect();
        for (text, expected) in [
            (&eight[..], "9 memory configurations are impossible"),
            ("PREFER=BIG", "PREFER=BIG is impossible: BIG is not among"),
            ("MQM.TOOLONGNAME=8M", "line 1: \"TOOLONGNAME\" cannot name"),
            ("MQM.=8M", "line 1: \"\" cannot name"),
            ("MQM.BIG=10T", "line 1: MQM.BIG=\"10T\" is impossible"),
            ("LOG.BIG=8M", "line 1: \"LOG.BIG\" is not a CTKA field"),
            ("MQM.BASE=NONE", "line 1: MQM.BASE=\"NONE\" is impossible"),
            ("MQM.A=8M\nMQM.B=9M\nMQM.A=9M", "line 3: \"MQM.A=9M\" contradicts"),
        ] {
            let error = ctka(text).unwrap_err().0;
            assert!(error.starts_with(expected), "{text}: {error}");
        }
    }
}
