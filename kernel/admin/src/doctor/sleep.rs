//! The finding on work that waits for queues to be put to sleep.

use highbar_broker::system::System;
use highbar_queues::SleepUse;

use super::{Finding, FindingKind, Findings};

/// A healthy disk ends the wait in a fraction of this.
const WAIT_MAX_S: u64 = 5;

pub fn examine(system: &System, stalled_after_s: u64, findings: &mut Findings) {
    let SleepUse { awake_lanes, wait: Some(wait), .. } = system.qmgr.sleep_use() else { return };
    let wait_s = wait.as_secs();
    if wait_s >= stalled_after_s.min(WAIT_MAX_S) {
        let text = format!(
            "Puts and gets have waited {wait_s} s for queues to be checkpointed and put to sleep, \
             as {awake_lanes} lanes are awake."
        );
        let advice = "See whether the disk is slow or failing. Fewer queues, or fewer priorities \
                      on each, in use at one time need less of it.";
        findings.add(Finding::new(FindingKind::Limit, wait_s, text, advice));
    }
}
