//! When the standby of a pair takes over. There is no default, as each choice has a price.

use anyhow::{Context, Result, bail, ensure};
use highbar_hal::Endpoint;
use highbar_kernel::replica::{self, DETECTION_MS};
use serde::{Deserialize, Serialize};

const WITNESSES_MAX: usize = 9;
/// One line, as a node passes it on and logs it.
const CHOICES: &str = "an HA pair needs --ha-witness or --ha-mode, because two machines cannot \
    tell a dead partner from a cut cable. With --ha-witness HOST:PORT, etcd decides which half \
    serves. With --ha-mode manual, an operator does. With --ha-mode pair, the standby takes over \
    by itself, so a cut network leaves both serving, and one side's work must then be discarded";

/// Both halves must have the same.
#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// How a takeover is decided; a pair needs this or --ha-witness
    #[arg(long, value_name = "MODE")]
    ha_mode: Option<Mode>,

    /// The client addresses of an etcd cluster that decides a takeover, with commas between
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    ha_witness: Vec<String>,

    /// How long the other half may be silent before it counts as failed [default: 1500]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(100..=600_000))]
    ha_detection_ms: Option<u64>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// By itself, when the partner is silent; a cut network can leave both active
    Pair,
    /// By itself, when etcd agrees; --ha-witness implies it
    Witness,
    /// By an operator
    Manual,
}

impl Policy {
    pub fn has_mode(&self) -> bool {
        self.ha_mode.is_some() || !self.ha_witness.is_empty()
    }

    /// With what it leaves unsaid taken from `defaults`. A mode and its witnesses go together.
    pub fn or(&self, defaults: &Self) -> Self {
        let ha_detection_ms = self.ha_detection_ms.or(defaults.ha_detection_ms);
        Self { ha_detection_ms, ..if self.has_mode() { self } else { defaults }.clone() }
    }

    /// The mode and its witnesses.
    pub fn read(&self) -> Result<(replica::Mode, Vec<Endpoint>)> {
        let count = self.ha_witness.len();
        let mode = match (self.ha_mode, count) {
            (None, 0) => bail!(CHOICES),
            (Some(Mode::Pair), 0) => replica::Mode::Pair,
            (Some(Mode::Manual), 0) => replica::Mode::Manual,
            (Some(Mode::Witness), 0) => bail!("--ha-mode witness needs --ha-witness"),
            (Some(Mode::Witness) | None, _) => replica::Mode::Witness,
            (Some(_), _) => bail!("--ha-witness goes only with --ha-mode witness"),
        };
        ensure!(count <= WITNESSES_MAX, "--ha-witness takes at most {WITNESSES_MAX} addresses");
        let read = |text: &String| {
            let address = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
            ensure!(!address.contains("://"), "--ha-witness {text:?}: only plain HTTP is offered");
            let address = address.parse().map_err(anyhow::Error::msg);
            address.with_context(|| format!("--ha-witness {text:?}"))
        };
        Ok((mode, self.ha_witness.iter().map(read).collect::<Result<_>>()?))
    }

    /// For a node, which has one more way to be told.
    pub fn check_in_group(&self) -> Result<()> {
        ensure!(
            self.has_mode(),
            "{CHOICES}. To choose once for the whole group, give one of these to sethagrp"
        );
        self.read().map(drop)
    }

    pub fn detection_ms(&self) -> u64 {
        self.ha_detection_ms.unwrap_or(DETECTION_MS)
    }

    /// As it would be typed.
    pub fn arguments(&self) -> Vec<String> {
        let mode = self.ha_mode.map(|mode| format!("--ha-mode={mode:?}").to_lowercase());
        let detection = self.ha_detection_ms.map(|ms| format!("--ha-detection-ms={ms}"));
        let witnesses = self.ha_witness.iter().map(|address| format!("--ha-witness={address}"));
        mode.into_iter().chain(detection).chain(witnesses).collect()
    }
}
