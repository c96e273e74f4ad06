//! MQM and the SWB pool, and the plain structures that the rest is built from.
//!
//! The two pools are separate regions, so neither can starve the other.

mod chain;
mod range_set;

use alloc::format;
use core::cell::Cell;

use highbar_hal::{Arena, FRAME_BYTES, Frame, MemoryShortage, Platform, SWB_BYTES, Zone};

pub use chain::{Chain, ChainReader};
pub use range_set::RangeSet;

use crate::ctka::{Ctka, CtkaError, Size};

pub type SwbPool = Arena<SWB_BYTES>;

pub fn carve(
    platform: &dyn Platform,
    ctka: &Ctka,
) -> Result<(Arena<FRAME_BYTES>, SwbPool), CtkaError> {
    let impossible =
        |setting| move |MemoryShortage(why)| CtkaError(format!("{setting} is impossible: {why}"));
    let mqm = platform.carve(Zone::AboveBar, ctka.mqm_bytes);
    let mqm = mqm.map_err(impossible(format!("MQM={}", Size(ctka.mqm_bytes))))?;
    let swbs = platform.carve(Zone::BelowBar, u64::from(ctka.swb_count) * SWB_BYTES as u64);
    let swbs = swbs.map_err(impossible(format!("SWB={}", ctka.swb_count)))?;
    Ok((Arena::new(mqm), Arena::new(swbs)))
}

/// The 4 KB entries above the bar, less those promised to commits that are under way.
pub struct Mqm {
    arena: Arena<FRAME_BYTES>,
    promised: Cell<usize>,
}

impl Mqm {
    pub fn new(arena: Arena<FRAME_BYTES>) -> Self {
        Self { arena, promised: Cell::new(0) }
    }

    pub fn arena(&self) -> &Arena<FRAME_BYTES> {
        &self.arena
    }

    pub fn capacity(&self) -> usize {
        self.arena.capacity()
    }

    /// In use or promised.
    pub fn committed(&self) -> usize {
        self.arena.in_use() + self.promised.get()
    }

    pub fn available(&self) -> usize {
        self.capacity() - self.committed()
    }

    pub fn promise(&self, entries: usize) {
        assert!(entries <= self.available());
        self.promised.update(|promised| promised + entries);
    }

    /// Makes promised entries available, for the caller to take before anything else runs.
    pub fn redeem(&self, entries: usize) {
        self.promised.update(|promised| promised - entries);
    }

    pub fn try_take(&self) -> Option<Frame> {
        (self.available() > 0).then(|| self.arena.take()).flatten()
    }

    /// For a caller that has checked what is available.
    pub fn take(&self) -> Frame {
        self.try_take().expect("the entry was counted before it was taken")
    }
}
