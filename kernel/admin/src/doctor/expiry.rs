//! Findings on expiry queues.

use highbar_broker::system::System;
use highbar_queues::ExpiryTrouble;

use super::{Finding, FindingKind, Findings};
use crate::lexer::quote;

pub fn examine(system: &System, findings: &mut Findings) {
    for ExpiryTrouble { queue, expiry_queue, reason, is_stuck } in system.qmgr.expiry_troubles() {
        let fate = match is_stuck {
            true => "They stay, and count in its depth, but are not delivered.",
            false => "They went to the dead-letter queue.",
        };
        let text = format!(
            "In the last minute {expiry_queue} has not taken expired messages of {queue}: \
             {reason}. {fate}"
        );
        let advice = format!(
            "Mend {expiry_queue}, or make room on it. To have them dropped instead: \
             ALTER QLOCAL({name}) EXPIRYQ({name})",
            name = quote(&queue)
        );
        let depth = system.qmgr.queue_status(&queue).map_or(0, |status| status.depth);
        let finding = Finding::new(FindingKind::Expiry, depth, text, advice);
        findings.add(Finding { queue: Some(queue), ..finding });
    }
}
