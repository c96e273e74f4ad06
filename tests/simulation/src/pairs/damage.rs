//! Damage to one half of a pair that is in sync. The machine is restarted, so that it has to read it.

use highbar_kernel::layout::log::LogBlock;
use highbar_kernel::layout::{self, RECORD_BYTES, RecordId};
use highbar_sim::Contents;

use super::Estate;
use crate::Body;

/// How far from the end of the log a damaged block may be.
const LOG_BLOCKS_BACK_MAX: u64 = 8;

impl Estate {
    /// Returns whether it found something to damage.
    pub(super) fn damage_one_side(&mut self) -> bool {
        let node = self.random.index(self.layout.witness());
        let blocks_back = self.random.below(LOG_BLOCKS_BACK_MAX) as usize;
        match self.layout.partner(node) {
            Some(_) if self.random.percent(60) => self.damage_page(node),
            Some(_) => self.damage_log(node, blocks_back),
            None => false,
        }
    }

    /// Returns whether the first queue had a message to damage.
    pub fn damage_page(&mut self, node: usize) -> bool {
        let job = self.cluster.spawn(node, "checkpoint", async |it| it.qmgr.checkpoint().await);
        self.await_that("a checkpoint", |_| job.has_ended());
        let ids = self.browse(node).map_or(Vec::new(), |contents| contents.ids(0));
        let Some(id) = (!ids.is_empty()).then(|| self.random.pick(&ids)) else { return false };
        let marker = Body { id, length: 0 }.marker();
        let mut pages = self.records(node, RecordId::PAGE);
        pages.retain(|(_, contents)| contents.array_windows().any(|it| *it == marker));
        self.spoil(node, &pages, "pages damaged")
    }

    /// Returns whether the log had a block so far from its end.
    pub fn damage_log(&mut self, node: usize, blocks_back: usize) -> bool {
        let mut blocks = self.records(node, RecordId::LOG);
        blocks.sort_by_key(|(_, block)| layout::view::<LogBlock>(block).follows.position);
        let block = blocks.into_iter().nth_back(blocks_back);
        self.spoil(node, block.as_slice(), "log blocks damaged")
    }

    fn records(&self, node: usize, kind: RecordId) -> Vec<(u64, Contents)> {
        let medium = self.cluster.simulator(node).medium();
        let of_kind = medium.records().filter(|(_, contents)| layout::header(contents).id == kind);
        of_kind.map(|(record, contents)| (record, contents.clone())).collect()
    }

    fn spoil(&mut self, node: usize, records: &[(u64, Contents)], what: &'static str) -> bool {
        for (record, _) in records {
            let simulator = self.cluster.simulator(node);
            match self.random.percent(25) {
                true => simulator.make_unreadable(*record),
                false => simulator.flip_bit(*record, self.random.index(RECORD_BYTES * 8)),
            }
            self.books.count(what);
        }
        self.start(node);
        !records.is_empty()
    }
}
