//! Findings on stream queues.

use highbar_broker::system::System;
use highbar_queues::Kind;
use highbar_queues::attribute::{STREAMQ, STRMQOS};

use super::{Finding, FindingKind, Findings, Severity};

pub fn examine(system: &System, findings: &mut Findings) {
    for (queue, reason) in system.qmgr.stream_troubles() {
        let Some(definition) = system.qmgr.definition(Kind::LocalQueue, &queue) else { continue };
        let Some(target) = definition.text(STREAMQ) else { continue };
        let (severity, fate) = match definition.number(STRMQOS) {
            Some(1) => (Severity::Critical, "Their puts were refused"),
            _ => (Severity::Warning, "Their originals were put"),
        };
        let text = format!(
            "In the last minute {target} has not taken copies from {queue}: {reason}. {fate}."
        );
        let advice = format!("Mend {target}, or make room on it.");
        let missed = system.qmgr.queue_status(&queue).map_or(0, |it| it.counts.missed_copies);
        let finding = Finding::new(FindingKind::Stream, missed, text, advice);
        findings.add(Finding { severity, queue: Some(queue), ..finding });
    }
}
