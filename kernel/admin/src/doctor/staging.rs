//! Findings on what open units of work and half-arrived messages hold between them.

use highbar_broker::system::System;
use highbar_queues::UNIT_ITEMS_MAX;

use super::{Finding, FindingKind, Findings};

/// A healthy disk ends these waits in a fraction of this.
const WAIT_MAX_S: u64 = 5;
const WHO: &str = "DISPLAY CONN(*) WHERE(UOWSTATE EQ ACTIVE) shows who has units of work open.";

pub fn examine(system: &System, stalled_after_s: u64, findings: &mut Findings) {
    let held = system.qmgr.staging_use();
    let waits = [
        (held.put_wait, "Puts", "written to the pool"),
        (held.read_wait, "Commits and large puts", "read back from the pool"),
    ];
    for (wait, who, what) in waits {
        let wait_s = wait.map(|wait| wait.as_secs());
        let Some(wait_s) = wait_s.filter(|it| *it >= stalled_after_s.min(WAIT_MAX_S)) else {
            continue;
        };
        let text = format!(
            "{who} have waited {wait_s} s for uncommitted messages to be {what}. Those take {} \
             MQM entries and {} pool records.",
            held.mqm_entries, held.pool_records
        );
        let advice = format!(
            "See whether the disk is slow or failing. Commit more often, or raise MQM. {WHO}"
        );
        findings.add(Finding::new(FindingKind::Spill, wait_s, text, advice));
    }
    if let Some(finding) = Finding::if_near(held.unit_items, UNIT_ITEMS_MAX as u64) {
        let text = format!(
            "Open units of work hold {} gets and target queues, of the {UNIT_ITEMS_MAX} that they \
             share.",
            held.unit_items
        );
        let advice = format!("Commit more often. At the limit they get reason 2071. {WHO}");
        findings.add(Finding { text, advice, ..finding });
    }
}
