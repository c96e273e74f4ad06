//! The experiments that IBM published for z/TPF's 64-bit queues, with ECBs that each have a
//! session and no connection.
//!
//! A [`Trial`] is one IPL of a blank volume. This crate only measures: `highbar bench` chooses the
//! trials and judges what they find.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod checkpoint;
pub mod console;
pub mod cpu;
pub mod drain;
mod pattern;
mod queue;

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;

use highbar_hal::Platform;
use highbar_kernel::ecb::{Class, Ecbs};
use highbar_kernel::qmgr::Qmgr;
use highbar_kernel::system::System;
use serde::{Deserialize, Serialize};

pub use pattern::Pattern;

/// What a trial needs from its machine, beyond what the core does.
pub trait Observer {
    /// Processor time so far, of all that works for the queue manager.
    fn cpu_ns(&self) -> u64;

    /// Called a few times a second at most while CPU is measured. An error ends the trial.
    fn progress(&self, done: u64, total: u64) -> Result<(), Failure>;

    /// Drops whatever a cache below the queue manager holds of the volume.
    fn evict_volume(&self) {}
}

/// Why a trial has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure(pub String);

impl<T: Display> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self(cause.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Width {
    #[serde(rename = "31-bit")]
    Bits31,
    #[serde(rename = "64-bit")]
    Bits64,
}

impl Width {
    pub const BOTH: [Self; 2] = [Self::Bits31, Self::Bits64];

    /// Each goes first in every other round, so that a drift favours neither.
    pub fn order_in(round: u64) -> [Self; 2] {
        if round.is_multiple_of(2) { Self::BOTH } else { [Self::Bits64, Self::Bits31] }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Bits31 => "31-bit",
            Self::Bits64 => "64-bit",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Trial {
    Cpu(cpu::Plan),
    Checkpoint(checkpoint::Plan),
    Drain(drain::Plan),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    Cpu(Vec<cpu::Round>),
    Checkpoint(Vec<checkpoint::Point>),
    Drain(Box<drain::Drain>),
}

/// IPLs a formatted volume that holds no queue, and runs `trial` on it.
pub fn run(
    platform: Rc<dyn Platform>,
    observer: Rc<dyn Observer>,
    trial: Trial,
) -> Result<Finding, Failure> {
    let ecbs = Ecbs::new(platform);
    ecbs.clone().run("IPL", async move {
        let qmgr = Qmgr::start(&ecbs).await?;
        let rig = Rig { system: System::new(&ecbs, qmgr.clone()), ecbs, qmgr, observer };
        let application = rig.ecbs.clone().spawn(Class::Client, "bench", async move {
            Ok(match trial {
                Trial::Cpu(plan) => Finding::Cpu(cpu::run(&rig, &plan).await?),
                Trial::Checkpoint(plan) => Finding::Checkpoint(checkpoint::run(&rig, &plan).await?),
                Trial::Drain(plan) => Finding::Drain(drain::run(&rig, plan).await?.into()),
            })
        });
        application?.join().await
    })
}

#[derive(Clone)]
struct Rig {
    system: System,
    ecbs: Ecbs,
    qmgr: Qmgr,
    observer: Rc<dyn Observer>,
}
