//! When a batch is written, and whether it waits for a flush: BATCHWAIT and the sync switches.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_store::Fault;
use highbar_store::layout::LaneKey;

use super::batch::{Batch, Contents};
use crate::Qmgr;

/// How long confirmed work may stay unflushed, with a sync switch off.
const FLUSH_INTERVAL_NS: u64 = 1_000_000_000;
/// How long removals that nobody waits for may gather. Without this, a consumer that settles each
/// message as it comes would keep the disk and a processor busy with the shortest of flushes.
const UNAWAITED_NS: u64 = 2_000_000;

impl Qmgr {
    /// Lets more work join the first waiting batch, until it is full or its time has passed.
    pub(crate) async fn let_batch_gather(&self) {
        self.gather_while(UNAWAITED_NS, || self.batch_is_unawaited()).await;
        self.gather_while(self.ctka().controls.batch_wait_ns, || true).await;
    }

    async fn gather_while(&self, limit_ns: u64, may_wait: impl Fn() -> bool) {
        let is_due = || !may_wait() || self.batch_is_full();
        if limit_ns > 0 && !is_due() {
            let due = self.0.commits.gatherer.until(|| is_due().then_some(()));
            self.0.ecbs.within(limit_ns, due).await;
        }
    }

    fn batch_is_unawaited(&self) -> bool {
        let commits = &self.0.commits;
        commits.ticket_holders.is_empty()
            && commits.waiting.borrow().iter().all(Batch::has_only_notes)
    }

    /// A replicated volume ignores them: partners may differ by one batch, and no more.
    fn heeds_sync_switches(&self) -> bool {
        !self.0.commits.is_replicated.get()
    }

    pub(crate) fn skips_flush(&self, contents: Contents) -> bool {
        let controls = &self.ctka().controls;
        let mut flushed = Contents::all();
        flushed.set(Contents::UNITS, controls.syncs_data && controls.syncs_units);
        flushed.set(Contents::SINGLE_CALLS, controls.syncs_data && controls.syncs_single_calls);
        !contents.intersects(flushed) && self.heeds_sync_switches()
    }

    pub(crate) fn is_for_channel(&self, key: LaneKey) -> bool {
        let catalog = self.0.catalog.borrow();
        key.lane.is_persistent()
            && catalog.get(key.queue).is_some_and(|queue| queue.settings.is_transmission_queue)
    }

    /// The sync switches that are off, and that count.
    pub fn syncs_off(&self) -> Vec<&'static str> {
        if self.heeds_sync_switches() { self.ctka().controls.syncs_off() } else { Vec::new() }
    }

    /// What the operator risks, if a sync switch is off.
    pub fn sync_warning(&self) -> Option<String> {
        let off = self.syncs_off();
        (!off.is_empty()).then(|| {
            format!(
                "SYNCING IS OFF ({}=NO): work is confirmed before it is flushed. A power cut or a \
                 crash of the host can LOSE CONFIRMED MESSAGES, or bring back ones that were got, \
                 from about the last second",
                off.join("=NO, ")
            )
        })
    }

    pub(crate) fn announce_syncs(&self) {
        if let Some(warning) = self.sync_warning() {
            self.0.console.say(id!("HBAR0133W"), warning);
        } else if !self.ctka().controls.syncs_off().is_empty() {
            let text = "the sync switches have no effect on a replicated volume: all is flushed";
            self.0.console.say(id!("HBAR0134W"), text);
        }
    }

    /// The ECB that bounds how long confirmed work stays unflushed.
    pub(crate) async fn flush_now_and_then(&self) -> Result<(), Fault> {
        loop {
            let interval = self.0.ecbs.sleep_for(FLUSH_INTERVAL_NS);
            self.0.store.flush_log().await?;
            interval.await;
        }
    }
}
