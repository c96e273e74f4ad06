//! How much MQM and log each kind of work may take, and how much some puts will.

use highbar_store::ctka::Ctka;
use highbar_store::layout::index::RUN_PAGES_MAX;
use highbar_store::layout::log::FLUSH_BLOCKS_MAX;
use highbar_store::layout::page::PAGE_FILL_BYTES;
use highbar_store::layout::{PAYLOAD_BYTES, RECORD_BYTES};

/// Shares of MQM and of the log.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    /// What one message or unit of work may take, with its log records.
    pub unit_bytes: usize,
    /// A batch takes no more puts once it is this long.
    pub batch_bytes: usize,
    /// The same for one that is all for one backlog, and so will be filed directly. Every flush has
    /// a price, and these need not fit one flush of the log.
    pub backlog_batch_bytes: usize,
    /// For all staged messages and units of work. The largest fits, with room to spare for others.
    pub staging_entries: usize,
    /// What puts leave for unsweep.
    pub reserve_entries: usize,
    pub sweep_level_entries: usize,
    pub sweep_target_entries: usize,
}

impl Limits {
    pub fn new(ctka: &Ctka) -> Self {
        let entries = ctka.mqm_bytes as usize / RECORD_BYTES;
        let blocks = ctka.log_bytes() as usize / RECORD_BYTES;
        let percent = |percent: u8| entries * usize::from(percent) / 100;
        let asked_blocks =
            ctka.controls.batch_bytes.map_or(usize::MAX, |bytes| bytes as usize / RECORD_BYTES);
        let batch_blocks = (entries / 16).min(blocks / 8).min(asked_blocks);
        Self {
            unit_bytes: entries.min(blocks) / 4 * PAYLOAD_BYTES,
            // Most of one flush, so that the last put seldom spills into a second.
            batch_bytes: batch_blocks.min(FLUSH_BLOCKS_MAX - 16) * PAYLOAD_BYTES,
            backlog_batch_bytes: batch_blocks.min(4 * FLUSH_BLOCKS_MAX - 16) * PAYLOAD_BYTES,
            staging_entries: entries / 8 * 3,
            reserve_entries: (entries / 16).max(RUN_PAGES_MAX),
            sweep_level_entries: percent(ctka.sweep_level_percent),
            sweep_target_entries: percent(ctka.sweep_target_percent),
        }
    }
}

/// What some puts will add to their lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    pub stored_bytes: usize,
    pub lanes: usize,
    /// If they go to 31-bit queues.
    pub swbs: usize,
}

impl Demand {
    /// The most pages that they can take.
    pub fn entries(self) -> usize {
        self.stored_bytes / PAGE_FILL_BYTES + self.lanes
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            stored_bytes: self.stored_bytes + other.stored_bytes,
            lanes: self.lanes + other.lanes,
            swbs: self.swbs + other.swbs,
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            stored_bytes: self.stored_bytes - other.stored_bytes,
            lanes: self.lanes - other.lanes,
            swbs: self.swbs - other.swbs,
        }
    }
}
