//! Whether a batch waits for a flush: the sync switches.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use highbar_runtime::ecb::Duration;
use highbar_store::Fault;
use highbar_store::layout::LaneKey;

use super::batch::Contents;
use crate::Qmgr;

/// How long confirmed work may stay unflushed, with a sync switch off.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

impl Qmgr {
    /// A replicated volume ignores the switches: partners may differ by one batch, and no more.
    pub(crate) fn skips_flush(&self, contents: Contents) -> bool {
        let controls = &self.ctka().controls;
        let mut flushed = Contents::all();
        flushed.set(Contents::UNITS, controls.syncs_data && controls.syncs_units);
        flushed.set(Contents::SINGLE_CALLS, controls.syncs_data && controls.syncs_single_calls);
        !contents.intersects(flushed) && !self.is_replicated()
    }

    pub(crate) fn is_for_channel(&self, key: LaneKey) -> bool {
        let catalog = self.0.catalog.borrow();
        key.lane.is_persistent()
            && catalog.queue(key.queue).is_some_and(|queue| queue.settings.is_transmission_queue)
    }

    /// The sync switches that are off, and that count.
    pub fn syncs_off(&self) -> Vec<&'static str> {
        if self.is_replicated() { Vec::new() } else { self.ctka().controls.syncs_off() }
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
            let interval = self.0.ecbs.sleep_for(FLUSH_INTERVAL);
            self.0.store.flush_log().await?;
            interval.await;
        }
    }
}
